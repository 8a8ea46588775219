/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Partitions in fi_getinfo(): each appears as a domain whose name holds the PKey, such as
 * "weft.8001".
 */
#ifndef WEFT_API_INFO_PKEY_H
#define WEFT_API_INFO_PKEY_H

#include <rdma/fabric.h>
#include <stdbool.h>

/* Returns the PKey in a domain name such as "weft.8001"; 0 for any other name, and for NULL. */
uint16_t weft_pkey_from_domain_name(const char *name);
/* Returns the PKey in the domain name of @info, or 0. */
uint16_t weft_info_pkey(const struct fi_info *info);
/*
 * Returns the domain name for @pkey, which is "weft" for 0. The caller frees it. Returns NULL if
 * out of memory.
 */
char *weft_domain_name(uint16_t pkey);

/*
 * Completes @info, the result of fi_getinfo() for @hints, which may be NULL. Returns -FI_ENODATA if
 * @info names a partition that the process may not join. If the application is only enumerating
 * domains, appends a copy of the first entry for each partition.
 */
int weft_info_list_partitions(struct fi_info *info, const struct fi_info *hints);

#endif
