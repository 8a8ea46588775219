/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies the data of one RMA access to or from its spans, in order, for regions with or without a
 * backend.
 *
 * A backend reads and writes whole chunks, but packets come in any size, so a backend's data passes
 * through a bounce buffer.
 */
#ifndef WEFT_MEM_MR_BOUNCE_H
#define WEFT_MEM_MR_BOUNCE_H

#include "mem/mr/region.h"

/* The bounce buffer of one access. Zero-initialise it; the owner frees "bytes". */
struct weft_mr_bounce {
	uint8_t *bytes;
	size_t start; /* for a read, offset in the access of the buffered bytes */
	size_t len;
};

/*
 * Writes @len bytes at @offset in the access. Each call must continue where the last ended. All
 * data has reached the region once the spans are full.
 */
enum weft_nak weft_mr_bounce_write(struct weft_mr_bounce *bounce, const struct weft_span *spans,
				   size_t offset, const uint8_t *from, size_t len);
/* Points *@bytes at some of the data from @offset on, which must lie inside the spans. */
enum weft_nak weft_mr_bounce_read(struct weft_mr_bounce *bounce, const struct weft_span *spans,
				  size_t offset, struct iovec *bytes);

#endif
