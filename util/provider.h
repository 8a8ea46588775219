/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finding and loading weft.
 *
 * Unless FI_PROVIDER_PATH is set, the provider that was installed with the tool is the one used.
 */
#ifndef WEFTCTL_PROVIDER_H
#define WEFTCTL_PROVIDER_H

#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft.h>

#include "output.h"

#define API_VERSION FI_VERSION(1, 17)

struct provider {
	struct fid_fabric *fabric;
	struct fi_weft_ops_fabric *ops;
	struct fi_weft_ops_partition *partitions;
};

/* Returns the directory of the provider that was installed with the tool, or NULL. */
const char *provider_install_dir(void);

/*
 * Returns hints that select weft and accept every mode that FI_WEFT_MR_MODE can demand, or NULL if
 * out of memory.
 */
struct fi_info *provider_hints(void);
/*
 * Calls fi_getinfo() with provider_hints(), and returns its result. @errmsg receives weft's
 * warnings about bad variables, and may be empty.
 */
int provider_getinfo(char errmsg[TEXT_MAX]);

/*
 * Loads weft and opens its fabric. Must precede any other call to libfabric. On failure it returns
 * false, with the reason in @errmsg.
 */
bool provider_open(struct provider *provider, char errmsg[TEXT_MAX]);
void provider_close(struct provider *provider);

/* Returns whether FI_WEFT_DEVICES allows @device. */
bool provider_allows(const struct provider *provider, const char *device);

#endif
