/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/region.h"

#include <rdma/fabric.h>

#include "base/iov.h"

enum weft_pages weft_region_survey(const struct weft_region *region, bool to_write)
{
	enum weft_pages worst = WEFT_PAGES_USABLE;

	for (size_t i = 0; i < region->count; i++)
		worst = (enum weft_pages)weft_max(worst,
						  weft_pages_survey(region->pieces[i], to_write));
	return worst;
}

static bool within(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

bool weft_region_holds(const struct weft_region *region, struct iovec range)
{
	for (size_t i = 0; i < region->count; i++) {
		const uintptr_t start = (uintptr_t)region->pieces[i].iov_base;

		if ((uintptr_t)range.iov_base >= start &&
		    within((uintptr_t)range.iov_base - start, range.iov_len,
			   region->pieces[i].iov_len))
			return true;
	}
	return false;
}

enum weft_refusal weft_region_check_state(const struct weft_region *region, const void *ep)
{
	if (!region->root->enabled)
		return WEFT_REFUSED_DISABLED;
	return region->root->ep && region->root->ep != ep ? WEFT_REFUSED_OTHER_EP : WEFT_ADMITTED;
}

enum weft_refusal weft_region_check_pages(const struct weft_region *region, struct iovec range,
					  bool to_write)
{
	const struct weft_region *root = region->root;

	if ((root->checked || root->watched) && !weft_pages_ready(range, to_write))
		return WEFT_REFUSED_HOLE;
	if (root->watched && weft_remap_changed(&root->remap, range))
		return WEFT_REFUSED_REMAPPED;
	return WEFT_ADMITTED;
}

struct iovec weft_spans_at(const struct weft_span *spans, size_t count, size_t offset)
{
	for (size_t i = 0; i < count; offset -= spans[i++].len) {
		const struct weft_region *region = spans[i].region;
		struct iovec rest;

		if (offset >= spans[i].len)
			continue;
		rest = weft_iov_at(region->pieces, region->count, spans[i].offset + offset);
		rest.iov_len = weft_min(rest.iov_len, spans[i].len - offset);
		return rest;
	}
	return (struct iovec){ 0 };
}

static enum weft_refusal check_span(struct weft_span span, bool to_write)
{
	enum weft_refusal refusal = WEFT_ADMITTED;

	if (weft_unlikely(weft_span_medium(&span))) {
		const struct weft_range stored = weft_span_stored(&span);

		if (to_write &&
		    !weft_medium_takes(weft_span_medium(&span), weft_span_start(&span), span.len))
			return WEFT_REFUSED_PART_BLOCK;
		span = (struct weft_span){ span.region->root, stored.start,
					   stored.end - stored.start };
	}
	for (size_t done = 0; !refusal && done < span.len;) {
		const struct iovec piece = weft_spans_at(&span, 1, done);

		refusal = weft_region_check_pages(span.region, piece, to_write);
		done += piece.iov_len;
	}
	return refusal;
}

enum weft_refusal weft_region_admit(const struct weft_region *region, const void *ep,
				    struct weft_visitor visitor, const struct weft_target *target,
				    uint64_t rights, struct weft_span *span)
{
	enum weft_refusal refusal;

	if (!region || ((target->secret || region->raw_only) && target->secret != region->secret))
		return WEFT_REFUSED_NO_KEY;
	/* It comes first, so that an outsider learns nothing of the region's size or state. */
	if (!weft_audience_admits(region->root->audience, visitor))
		return WEFT_REFUSED_AUTH_KEY;
	refusal = weft_region_check_state(region, ep);
	if (refusal)
		return refusal;
	if ((region->access & rights) != rights)
		return WEFT_REFUSED_RIGHT;
	if (rights == WEFT_REMOTE_FLUSH && target->len == WEFT_WHOLE_REGION) {
		*span = (struct weft_span){ region, 0, region->len };
		return WEFT_ADMITTED;
	}
	if (target->addr < region->first ||
	    !within(target->addr - region->first, target->len, region->len))
		return WEFT_REFUSED_RANGE;

	*span = (struct weft_span){ region, target->addr - region->first, target->len };
	/* A flush touches no page, so it must not bring any in. */
	return rights == WEFT_REMOTE_FLUSH ? WEFT_ADMITTED :
					     check_span(*span, rights & FI_REMOTE_WRITE);
}
