/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor`: the GPUs and their driver. */
#include "../gpu.h"
#include "doctor.h"

static void check_device(int ordinal)
{
	char name[128] = "";
	int device = 0, error;
	size_t size = 0;

	if ((error = GPU(cuDeviceGet, &device, ordinal)) ||
	    (error = GPU(cuDeviceGetName, name, sizeof(name) - 1, device)) ||
	    (error = GPU(cuDeviceTotalMem, &size, device)))
		finding(WARNING, "GPU", "see what nvidia-smi says", "device %d does not answer: %s",
			ordinal, gpu_error_name(error));
	else
		finding(FINE, "GPU", NULL, "device %d is %s, with %zu MiB", ordinal, name,
			(size_t)(size / VIA_MIB));
}

bool check_gpus(void)
{
	char reason[GPU_REASON_MAX];
	enum gpu_state state = gpu_start(reason);
	int version, count = 0;

	if (state == GPU_ABSENT)
		finding(NOTE, "GPU", NULL, "%s", reason);
	if (state == GPU_BROKEN)
		finding(WARNING, "GPU", "see what nvidia-smi says; host memory needs no driver",
			"%s", reason);
	if (state != GPU_READY)
		return false;
	if (!GPU(cuDriverGetVersion, &version))
		finding(gpu_is_emulated() ? NOTE : FINE, "GPU", NULL, "%s driver for CUDA %d.%d",
			gpu_is_emulated() ? "an emulated" : "the", version / 1000,
			version % 1000 / 10);
	GPU(cuDeviceGetCount, &count);
	for (int ordinal = 0; ordinal < count; ordinal++)
		check_device(ordinal);
	return true;
}
