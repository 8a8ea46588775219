/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * As libfabric starts, several of its providers examine every RDMA adapter, whatever FI_PROVIDER
 * says. In a guest that takes longer than most tests do, so this stub shows libfabric.so no
 * adapters.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **(*real)(int *) = dlvsym(RTLD_NEXT, __func__, "IBVERBS_1.1");
	Dl_info caller;

	if (!dladdr(__builtin_return_address(0), &caller) ||
	    !strstr(caller.dli_fname, "libfabric.so"))
		return real(num_devices);
	if (num_devices)
		*num_devices = 0;
	errno = ENOSYS;
	return NULL;
}
