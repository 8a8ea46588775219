/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions of blocks, and the owner's access to a medium, of <rdma/fi_ext_weft.h>. */
#ifndef WEFT_API_EXT_BLOCKS_H
#define WEFT_API_EXT_BLOCKS_H

#include "api/mr/mr.h"

/* Checks @attr against a region of @len stored bytes. The codec is for weft_mr_backend_open(). */
int weft_blocks_create_codec(const struct fi_weft_block_attr *attr, size_t len,
			     struct weft_codec **out);

int weft_blocks_get_bad_block(struct fid_mr *fid, struct fi_weft_bad_block *out);
int weft_blocks_read(struct fid_mr *fid, uint64_t offset, void *buf, size_t len);
int weft_blocks_write(struct fid_mr *fid, uint64_t offset, const void *buf, size_t len);

#endif
