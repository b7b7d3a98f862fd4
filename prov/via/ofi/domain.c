/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain. */
#include "core/waiting.h"

#include "ofi/endpoint.h"
#include "ofi/nic.h"
#include <via/library.h>

/* FI_MR_BASIC, and FI_REG_MR as a flag of fi_domain_bind: 2.x no longer has their names. */
enum { MR_LEGACY_BASIC = 1 };
#define REPORT_REGISTRATIONS (UINT64_C(1) << 59)

static int domain_close(struct fid *fid)
{
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	int result;

	if (!via_fid_object_may_close(&domain->object, &result))
		return result;
	via_domain_clear(&domain->core);
	via_library_free_info(domain->info);
	via_fid_object_clear(&domain->object);
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	struct via_fid_eq *eq = via_fid_cast(via_fid_eq, other);
	int error;

	if (other->fclass != FI_CLASS_EQ || domain->eq)
		return -FI_EINVAL;
	error = via_fid_object_use(&domain->object, &eq->object);
	if (error)
		return error;
	domain->eq = eq;
	domain->registration_eq = flags & REPORT_REGISTRATIONS ? eq : NULL;
	return 0;
}

static int map_raw_key(const struct fi_mr_map_raw *map)
{
	if (map->key_size != sizeof(*map->key))
		return -FI_EINVAL;
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

static int domain_control(struct fid *fid, int command, void *argument)
{
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);

	switch (command) {
	case FI_MAP_RAW_MR:
		return argument ? map_raw_key(argument) : -FI_EINVAL;
	case FI_UNMAP_KEY:
		return 0;
	case FI_QUEUE_WORK:
		return argument ? via_fid_queue_work(domain, argument) : -FI_EINVAL;
	case FI_CANCEL_WORK:
		return argument && via_triggers_drop(&domain->core, argument) ? 0 : -FI_ENOENT;
	case FI_FLUSH_WORK:
		via_triggers_flush(&domain->core,
				   argument ? &via_fid_cast(via_fid_counter, argument)->core
					    : NULL);
		return 0;
	default:
		return -FI_ENOSYS;
	}
}

static int domain_endpoint2(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			    uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : via_fid_ep_open(domain, info, ep, context);
}

static struct fi_ops fid_ops = {
	.size = sizeof(fid_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = domain_control,
	.ops_open = via_fid_extension_open,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = via_fid_av_open,
	.cq_open = via_fid_cq_open,
	.endpoint = via_fid_ep_open,
	.scalable_ep = via_fid_scalable_open,
	.cntr_open = via_fid_counter_open,
	.poll_open = via_fid_poll_set_open,
	.stx_ctx = via_fid_shared_tx_open,
	.srx_ctx = via_fid_shared_rx_open,
	.query_atomic = via_fid_atomic_query,
	.query_collective = via_fid_collective_query,
	.endpoint2 = domain_endpoint2,
};

static unsigned region_flags(const struct via_fid_domain *domain)
{
	int mode = domain->info->domain_attr->mr_mode;

	return (mode & (MR_LEGACY_BASIC | FI_MR_VIRT_ADDR) ? VIA_REGION_VIRTUAL : 0) |
	       (mode & (MR_LEGACY_BASIC | FI_MR_PROV_KEY) ? VIA_REGION_FRESH_KEY : 0) |
	       (domain->core.settings.adopt ? VIA_REGION_ADOPT : 0);
}

int via_fid_key_import(struct via_key *key, const uint8_t *bytes, size_t size)
{
	if (!bytes || !size)
		return 0;
	if (size > VIA_KEY_MAX)
		return -FI_EINVAL;
	key->size = size;
	memcpy(key->bytes, bytes, size);
	return 0;
}

int via_fid_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
			void *context)
{
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct via_fid_domain *domain = attr ? calloc(1, sizeof(*domain)) : NULL;
	struct via_key key;
	int error;

	if (!domain)
		return attr ? -FI_ENOMEM : -FI_EINVAL;
	domain->fid = (struct fid_domain){ { FI_CLASS_DOMAIN, context, &fid_ops },
					   &domain_ops,
					   &via_fid_registration_ops };
	domain->fabric = via_fid_cast(via_fid_fabric, fabric);
	via_fid_object_init(&domain->object, &domain->fabric->object);
	via_fid_guard_against_forks(&domain->object, &domain->fid.fid, false);
	error = via_domain_init(&domain->core, attr->threading == FI_THREAD_DOMAIN,
				attr->data_progress == FI_PROGRESS_AUTO);
	via_fid_name_domain(&domain->core.settings, attr);
	key = domain->core.settings.job_key;
	if (!error)
		error = via_fid_key_import(&key, attr->auth_key, attr->auth_key_size);
	via_domain_set_key(&domain->core, &key);
	explicit_bzero(&key, sizeof(key));
	if (!error && info->caps & FI_HMEM)
		error = via_domain_take_devices(&domain->core);
	if (!error && !(domain->info = via_library_copy_info(info)))
		error = -FI_ENOMEM;
	if (error) {
		domain_close(&domain->fid.fid);
		return error;
	}
	domain->region_flags = region_flags(domain);
	if (domain->core.settings.report_to.count)
		via_waiting_start_timing(via_now_ns());
	*opened = &domain->fid;
	return 0;
}
