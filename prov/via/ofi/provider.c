/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The library's one export. fi_prov_ini runs in every libfabric process, under the core's lock and
 * even if another provider is wanted, so it starts nothing and opens nothing.
 */
#include "ofi/provider.h"

#include <rdma/providers/fi_prov.h>
#include <via/library.h>
#include <via/log.h>
#include <via/settings.h>

#include "core/helper.h"
#include "ops/ep.h"

FI_EXT_INI
{
	bool embedded = via_library_is_embedded();

	via_provider.version = FI_VERSION(0, 2);
	via_provider.getinfo = via_getinfo;
	via_provider.fabric = via_fabric_open;
	via_provider.cleanup = via_helper_exit;

	/*
	 * libfabric's core skips a provider that is older than the version the application asks
	 * for. A core that is embedded in the program does not tell us its version, so in that case
	 * claim every 2.x version.
	 */
	via_provider.fi_version = via_max(fi_version(), embedded ? FI_VERSION(2, UINT16_MAX) : 0u);
	if (embedded)
		via_log_directly();
	via_settings_define();
	via_ops_init();
	return &via_provider;
}
