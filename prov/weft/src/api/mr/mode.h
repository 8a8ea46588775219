/* SPDX-License-Identifier: BSD-2-Clause */
/* Which registration mode is in force: none, unless FI_WEFT_MR_MODE or an old program says so. */
#ifndef WEFT_API_MR_MODE_H
#define WEFT_API_MR_MODE_H

#include <rdma/fabric.h>

/* Reads FI_WEFT_MR_MODE. */
int weft_mr_mode_load(void);
int weft_mr_mode_forced(void);

/* Sets the modes in @info. Returns 0; or logs, and returns the bits that @hints do not allow. */
int weft_mr_mode_negotiate(struct fi_info *info, const struct fi_info *hints, uint32_t version);
/* The bits in force for a domain opened with @attr. */
int weft_mr_mode_of(const struct fi_domain_attr *attr);

#endif
