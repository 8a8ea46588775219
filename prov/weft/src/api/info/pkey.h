/* SPDX-License-Identifier: BSD-2-Clause */
/* Partitions as fi_getinfo() shows them: each is a domain, with a name such as "weft.8001". */
#ifndef WEFT_API_INFO_PKEY_H
#define WEFT_API_INFO_PKEY_H

#include <rdma/fabric.h>
#include <stdbool.h>

/* 0 for any other name, and for NULL. */
uint16_t weft_pkey_from_domain_name(const char *name);
/* The PKey in the name of its domain, or 0. */
uint16_t weft_info_pkey(const struct fi_info *info);
/* The plain name for 0. It is to be freed, and is NULL if memory is short. */
char *weft_domain_name(uint16_t pkey);

/*
 * Finishes the list that answers @hints, which may be NULL. It gives -FI_ENODATA for a partition
 * that the caller may not use. If the caller only inquires, it appends the first entry again for
 * each partition.
 */
int weft_info_list_partitions(struct fi_info *info, const struct fi_info *hints);

#endif
