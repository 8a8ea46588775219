/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * NAK codes: why a target rejects a remote access. The codes go on the wire, so rows may only be
 * appended.
 *
 * Inside weft a NAK code can be used wherever an errno can. The application sees the code as
 * prov_errno, and the errno of its row as err.
 */
#ifndef WEFT_MEM_NAK_H
#define WEFT_MEM_NAK_H

#include <rdma/fi_errno.h>

#include "base/compiler.h"

/* clang-format off */
#define WEFT_NAK_ROWS(X) /* name, errno, text */ \
	X(NO_KEY, FI_ENOKEY, "the target's domain has no region with that key") \
	X(RANGE, FI_EACCES, "the access reaches outside the region") \
	X(RIGHT, FI_EACCES, "the region was not registered for that access") \
	X(ALIGNMENT, FI_EINVAL, "the target of the atomic is not aligned for its datatype") \
	X(HOLE, FI_EFAULT, "that part of the region is not mapped for the access") \
	X(REMAPPED, FI_EFAULT, "the region's pages have been remapped with no fi_mr_refresh") \
	X(DISABLED, FI_EOPBADSTATE, "the region has not been enabled with fi_mr_enable") \
	X(OTHER_EP, FI_EACCES, "the region is bound to another endpoint (FI_MR_ENDPOINT)") \
	X(CLOSED, FI_ENOKEY, "the region was closed during the transfer") \
	X(NO_CAPS, FI_EOPNOTSUPP, "the target endpoint lacks the capabilities for that access") \
	X(NO_CQ, FI_ENOCQ, "the target has no receive queue for the remote CQ data") \
	X(CQ_FULL, FI_EOVERRUN, "the target has too many unread completions for more CQ data") \
	X(NO_MEMORY, FI_ENOMEM, "the target is out of memory") \
	X(SHORT_RECV, FI_ETRUNC, "the tagged atomic reaches outside the receive's buffer") \
	X(DISCARDED, FI_ECANCELED, "the target discarded the tagged atomic") \
	X(AUTH_KEY, FI_EACCES, "the region is for another authorization key, or another peer") \
	X(VOLATILE, FI_EOPNOTSUPP, "the region was registered without FI_RMA_PMEM") \
	X(FAULT, FI_EIO, "the region's pages cannot be faulted in: a full disk, an I/O error or a hole") \
	X(TRUNCATED, FI_EIO, "the region's file has been removed, or ends before that part") \
	X(SYNC_IO, FI_EIO, "a sync of the region has failed") \
	X(SYNC_SPACE, FI_ENOSPC, "a sync of the region has failed for lack of space") \
	X(SUPPRESSED, FI_ECANCELED, "an earlier write or flush has failed, or its connection ended") \
	X(BLOCKS_ATOMIC, FI_EOPNOTSUPP, "a region with integrity or encryption takes no atomics") \
	X(PART_BLOCK, FI_EINVAL, "a write that carries protection information needs whole blocks") \
	X(GUARD, FI_ECRC, "a block's guard does not match its data") \
	X(APP_TAG, FI_ECRC, "a block has the wrong application tag") \
	X(REF_TAG, FI_ECRC, "a block has the wrong reference tag") \
	X(CIPHER, FI_EIO, "the target's cipher failed") \
	X(INTERRUPTED, FI_EIO, "the write was interrupted by a DMA fault: any of it may have landed") \
	X(EXITING, FI_ECONNRESET, "the target's process is exiting")
/* clang-format on */

#define WEFT_NAK_NAME(name, ...) WEFT_NAK_##name,

enum weft_nak {
	WEFT_NAK_NONE,
	WEFT_NAK_BASE = 4096, /* NAK codes start above every errno */
	WEFT_NAK_ROWS(WEFT_NAK_NAME) WEFT_NAK_END
};

static inline bool weft_is_nak(uint64_t code)
{
	return code > WEFT_NAK_BASE && code < WEFT_NAK_END;
}

/* Return the errno, and the description, of @code, which is a NAK code or a positive errno. */
int weft_nak_errno(int code);
const char *weft_nak_strerror(int code);

#endif
