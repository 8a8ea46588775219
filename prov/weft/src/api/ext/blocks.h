/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of FI_WEFT_MR_OPS for block regions (T10-DIF and AES-XTS; see weft_blocks(7)), and for
 * the owner's reads and writes of a block region or a persistent region.
 */
#ifndef WEFT_API_EXT_BLOCKS_H
#define WEFT_API_EXT_BLOCKS_H

#include "api/mr/mr.h"

/*
 * Checks @attr for a region of @len stored bytes, and allocates the codec that it describes. The
 * caller passes the codec on to weft_mr_backend_open().
 */
int weft_blocks_create_codec(const struct fi_weft_block_attr *attr, size_t len,
			     struct weft_codec **out);

int weft_blocks_get_bad_block(struct fid_mr *fid, struct fi_weft_bad_block *out);
int weft_blocks_read(struct fid_mr *fid, uint64_t offset, void *buf, size_t len);
int weft_blocks_write(struct fid_mr *fid, uint64_t offset, const void *buf, size_t len);

#endif
