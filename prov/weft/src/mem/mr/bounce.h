/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moving the bytes of an access to or from its spans, in order, whatever their regions are.
 *
 * A medium takes and gives them in runs, but packets come in any size. So those bytes rest here.
 */
#ifndef WEFT_MEM_MR_BOUNCE_H
#define WEFT_MEM_MR_BOUNCE_H

#include "mem/mr/region.h"

/* One serves one access. It starts as zeros, and the owner frees bytes. */
struct weft_mr_bounce {
	uint8_t *bytes;
	size_t start; /* in the access, of what it holds */
	size_t len;
};

/* Each call goes on from the last. All has been placed once the spans are full. */
enum weft_nak weft_mr_bounce_write(struct weft_mr_bounce *bounce, const struct weft_span *spans,
				   size_t offset, const uint8_t *from, size_t len);
/* Gives some of the bytes from @offset on, which lies inside the spans. */
enum weft_nak weft_mr_bounce_read(struct weft_mr_bounce *bounce, const struct weft_span *spans,
				  size_t offset, struct iovec *bytes);

#endif
