/* SPDX-License-Identifier: BSD-2-Clause */
/* What the weft provider offers that libfabric has no name for. See fi_weft(7). */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <rdma/fi_domain.h>

/* The native address format, in fi_info.addr_format. The top bit marks a provider's own value. */
#define FI_ADDR_WEFT 0x80005746U
/* The length of every native address. Its bytes are opaque, and the same on any architecture. */
#define FI_WEFT_ADDR_LEN 40

/* The protocol, in fi_ep_attr.protocol. */
#define FI_PROTO_WEFT 0x80005746U

/*
 * Calls on regions, described in weft_memory(7):
 *
 *	struct fi_weft_ops_mr *ops;
 *	fi_open_ops(&domain->fid, FI_WEFT_MR_OPS, 0, (void **)&ops, NULL);
 */
#define FI_WEFT_MR_OPS "weft_mr_ops"

struct fi_weft_ops_mr {
	size_t size; /* of this structure, which may grow */

	/*
	 * Opens a window: a new, random key to @len bytes at @offset into @mr. @access is
	 * FI_REMOTE_READ, FI_REMOTE_WRITE or both, as far as @mr has them. @flags is 0.
	 * fi_mr_key() or fi_mr_raw_attr() gives the key, and fi_close() revokes it.
	 */
	int (*window_open)(struct fid_mr *mr, uint64_t offset, size_t len, uint64_t access,
			   uint64_t flags, struct fid_mr **window, void *context);
};

#endif
