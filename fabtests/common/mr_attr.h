/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * struct fi_mr_attr at the length that it has in libfabric 2.0. A program that asks for
 * fi_version() must pass that length, whichever headers it was built with.
 */
#ifndef WEFT_COMMON_MR_ATTR_H
#define WEFT_COMMON_MR_ATTR_H

#include <rdma/fi_domain.h>

union full_mr_attr {
	struct fi_mr_attr attr;
	struct {
		char as_in_1_17[offsetof(struct fi_mr_attr, device) + sizeof(uint64_t)];
		void *hmem_data;
		size_t page_size;
		const struct fid_mr *base_mr;
		size_t sub_mr_cnt;
	};
};

static inline const struct fi_mr_attr *fill_mr_attr(union full_mr_attr *full,
						    const struct fi_mr_attr *attr,
						    const struct fid_mr *base)
{
	full->attr = *attr;
	full->base_mr = base;
	return &full->attr;
}

/* Both macros yield a full-length copy of *@attr, valid until the end of the enclosing block. */
#define SUB_MR_ATTR(attr, base) fill_mr_attr(&(union full_mr_attr){ .as_in_1_17 = "" }, attr, base)
#define FULL_MR_ATTR(attr) SUB_MR_ATTR(attr, NULL)

#endif
