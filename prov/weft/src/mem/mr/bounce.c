/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/bounce.h"

#include <stdlib.h>

#include "base/copy.h"

/* What is left, from @offset on, of the span that holds it. */
static struct weft_span rest_at(const struct weft_span *spans, size_t offset)
{
	while (offset >= spans->len)
		offset -= spans++->len;
	return (struct weft_span){ spans->region, spans->offset + offset, spans->len - offset };
}

static bool have_room(struct weft_stage *stage)
{
	if (!stage->bytes)
		stage->bytes = malloc(WEFT_MEDIUM_RUN);
	return stage->bytes;
}

/* @rest starts with what the stage holds. *@len becomes how much is taken. */
static enum weft_refusal gather(struct weft_stage *stage, struct weft_span rest,
				const uint8_t *from, size_t *len)
{
	struct weft_medium *medium = weft_span_medium(&rest);
	const size_t at = weft_span_start(&rest);
	const size_t run = weft_medium_run(medium, at, rest.len);

	*len = weft_min(*len, run - stage->len);
	if (*len == run)
		return weft_medium_write(medium, at, from, run);
	if (!have_room(stage))
		return WEFT_REFUSED_NO_MEMORY;
	weft_copy(stage->bytes + stage->len, from, *len);
	stage->len += *len;
	if (stage->len < run)
		return WEFT_ADMITTED;
	stage->len = 0;
	return weft_medium_write(medium, at, stage->bytes, run);
}

enum weft_refusal weft_stage_write(struct weft_stage *stage, const struct weft_span *spans,
				   size_t offset, const uint8_t *from, size_t len)
{
	enum weft_refusal refusal = WEFT_ADMITTED;

	for (size_t done = 0; !refusal && done < len;) {
		const struct weft_span rest = rest_at(spans, offset + done - stage->len);
		size_t part = len - done;

		if (weft_unlikely(weft_span_medium(&rest))) {
			refusal = gather(stage, rest, from + done, &part);
		} else {
			const struct iovec place = weft_spans_at(&rest, 1, 0);

			part = weft_min(part, place.iov_len);
			weft_copy_exact(place.iov_base, from + done, part);
		}
		done += part;
	}
	return refusal;
}

enum weft_refusal weft_stage_read(struct weft_stage *stage, const struct weft_span *spans,
				  size_t offset, struct iovec *bytes)
{
	const struct weft_span rest = rest_at(spans, offset);
	struct weft_medium *medium = weft_span_medium(&rest);
	enum weft_refusal refusal = WEFT_ADMITTED;

	if (weft_likely(!medium)) {
		*bytes = weft_spans_at(&rest, 1, 0);
		return WEFT_ADMITTED;
	}
	if (!have_room(stage))
		return WEFT_REFUSED_NO_MEMORY;
	if (offset - stage->start >= stage->len) {
		stage->start = offset;
		stage->len = weft_medium_run(medium, weft_span_start(&rest), rest.len);
		refusal = weft_medium_read(medium, weft_span_start(&rest), stage->bytes,
					   stage->len);
	}
	*bytes = (struct iovec){ stage->bytes + (offset - stage->start),
				 stage->len - (offset - stage->start) };
	return refusal;
}
