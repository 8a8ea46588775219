/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/bounce.h"

#include <stdlib.h>

#include "base/copy.h"

/* Returns the remainder, from @offset on, of the span that contains @offset. */
static struct weft_span rest_at(const struct weft_span *spans, size_t offset)
{
	while (offset >= spans->len)
		offset -= spans++->len;
	return (struct weft_span){ spans->region, spans->offset + offset, spans->len - offset };
}

static bool alloc_buffer(struct weft_mr_bounce *bounce)
{
	if (!bounce->bytes)
		bounce->bytes = malloc(WEFT_MR_BACKEND_CHUNK);
	return bounce->bytes;
}

/*
 * Buffers data until a chunk is complete, and then writes the chunk to the backend. @rest starts at
 * the first buffered byte. Sets *@len to the number of bytes consumed.
 */
static enum weft_nak gather(struct weft_mr_bounce *bounce, struct weft_span rest,
			    const uint8_t *from, size_t *len)
{
	struct weft_mr_backend *backend = weft_span_backend(&rest);
	const size_t at = weft_span_root_offset(&rest);
	const size_t chunk = weft_mr_backend_chunk_len(backend, at, rest.len);

	*len = weft_min(*len, chunk - bounce->len);
	if (*len == chunk)
		return weft_mr_backend_write(backend, at, from, chunk);
	if (!alloc_buffer(bounce))
		return WEFT_NAK_NO_MEMORY;
	weft_copy(bounce->bytes + bounce->len, from, *len);
	bounce->len += *len;
	if (bounce->len < chunk)
		return WEFT_NAK_NONE;
	bounce->len = 0;
	return weft_mr_backend_write(backend, at, bounce->bytes, chunk);
}

enum weft_nak weft_mr_bounce_write(struct weft_mr_bounce *bounce, const struct weft_span *spans,
				   size_t offset, const uint8_t *from, size_t len)
{
	enum weft_nak nak = WEFT_NAK_NONE;

	for (size_t done = 0; !nak && done < len;) {
		const struct weft_span rest = rest_at(spans, offset + done - bounce->len);
		size_t part = len - done;

		if (weft_unlikely(weft_span_backend(&rest))) {
			nak = gather(bounce, rest, from + done, &part);
		} else {
			const struct iovec dest = weft_spans_at(&rest, 1, 0);

			part = weft_min(part, dest.iov_len);
			weft_copy_exact(dest.iov_base, from + done, part);
		}
		done += part;
	}
	return nak;
}

enum weft_nak weft_mr_bounce_read(struct weft_mr_bounce *bounce, const struct weft_span *spans,
				  size_t offset, struct iovec *bytes)
{
	const struct weft_span rest = rest_at(spans, offset);
	struct weft_mr_backend *backend = weft_span_backend(&rest);
	enum weft_nak nak = WEFT_NAK_NONE;

	if (weft_likely(!backend)) {
		*bytes = weft_spans_at(&rest, 1, 0);
		return WEFT_NAK_NONE;
	}
	if (!alloc_buffer(bounce))
		return WEFT_NAK_NO_MEMORY;
	if (offset - bounce->start >= bounce->len) {
		bounce->start = offset;
		bounce->len = weft_mr_backend_chunk_len(backend, weft_span_root_offset(&rest),
							rest.len);
		nak = weft_mr_backend_read(backend, weft_span_root_offset(&rest), bounce->bytes,
					   bounce->len);
	}
	*bytes = (struct iovec){ bounce->bytes + (offset - bounce->start),
				 bounce->len - (offset - bounce->start) };
	return nak;
}
