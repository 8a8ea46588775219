/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The mr_mode bits in force. weft needs none, but enforces those in FI_WEFT_MR_MODE, and honors an
 * old program's FI_MR_BASIC.
 */
#ifndef WEFT_API_MR_MODE_H
#define WEFT_API_MR_MODE_H

#include <rdma/fabric.h>

/* Reads FI_WEFT_MR_MODE, whose bits weft_mr_mode_forced() then returns. */
int weft_mr_mode_load(void);
int weft_mr_mode_forced(void);

/*
 * Sets mr_mode in @info. Returns 0; or logs and returns the forced bits that @hints do not allow.
 */
int weft_mr_mode_negotiate(struct fi_info *info, const struct fi_info *hints, uint32_t version);
/* Returns the mr_mode bits in force for a domain opened with @attr. */
int weft_mr_mode_of(const struct fi_domain_attr *attr);

#endif
