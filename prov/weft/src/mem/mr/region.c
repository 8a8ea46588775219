/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/region.h"

#include <rdma/fabric.h>

#include "base/iov.h"

enum weft_page_state weft_region_probe(const struct weft_region *region, bool to_write)
{
	enum weft_page_state worst = WEFT_PAGES_USABLE;

	for (size_t i = 0; i < region->count; i++)
		worst = (enum weft_page_state)weft_max(worst,
						       weft_pages_probe(region->iov[i], to_write));
	return worst;
}

static bool within(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

bool weft_region_contains(const struct weft_region *region, struct iovec range)
{
	for (size_t i = 0; i < region->count; i++) {
		const uintptr_t start = (uintptr_t)region->iov[i].iov_base;

		if ((uintptr_t)range.iov_base >= start &&
		    within((uintptr_t)range.iov_base - start, range.iov_len,
			   region->iov[i].iov_len))
			return true;
	}
	return false;
}

enum weft_nak weft_region_check_state(const struct weft_region *region, const void *ep)
{
	if (!region->root->enabled)
		return WEFT_NAK_DISABLED;
	return region->root->ep && region->root->ep != ep ? WEFT_NAK_OTHER_EP : WEFT_NAK_NONE;
}

enum weft_nak weft_region_check_pages(const struct weft_region *region, struct iovec range,
				      bool to_write)
{
	const struct weft_region *root = region->root;

	if ((root->probe_pages || root->monitored) && !weft_pages_fault_in(range, to_write))
		return WEFT_NAK_HOLE;
	if (root->monitored && weft_remap_changed(&root->remap, range))
		return WEFT_NAK_REMAPPED;
	return WEFT_NAK_NONE;
}

struct iovec weft_spans_at(const struct weft_span *spans, size_t count, size_t offset)
{
	for (size_t i = 0; i < count; offset -= spans[i++].len) {
		const struct weft_region *region = spans[i].region;
		struct iovec rest;

		if (offset >= spans[i].len)
			continue;
		rest = weft_iov_at(region->iov, region->count, spans[i].offset + offset);
		rest.iov_len = weft_min(rest.iov_len, spans[i].len - offset);
		return rest;
	}
	return (struct iovec){ 0 };
}

static enum weft_nak check_span(struct weft_span span, bool to_write)
{
	enum weft_nak nak = WEFT_NAK_NONE;

	if (weft_unlikely(weft_span_backend(&span))) {
		const struct weft_range stored = weft_span_stored_range(&span);

		if (to_write &&
		    !weft_mr_backend_write_aligned(weft_span_backend(&span),
						   weft_span_root_offset(&span), span.len))
			return WEFT_NAK_PART_BLOCK;
		span = (struct weft_span){ span.region->root, stored.start,
					   stored.end - stored.start };
	}
	for (size_t done = 0; !nak && done < span.len;) {
		const struct iovec segment = weft_spans_at(&span, 1, done);

		nak = weft_region_check_pages(span.region, segment, to_write);
		done += segment.iov_len;
	}
	return nak;
}

enum weft_nak weft_region_check_access(const struct weft_region *region, const void *ep,
				       struct weft_initiator initiator,
				       const struct weft_rma_iov *target, uint64_t rights,
				       struct weft_span *span)
{
	enum weft_nak nak;

	if (!region || ((target->secret || region->raw_only) && target->secret != region->secret))
		return WEFT_NAK_NO_KEY;
	/*
	 * Check the ACL first, so that an unauthorized peer learns nothing of the region's size or
	 * state.
	 */
	if (!weft_mr_acl_allows(region->root->acl, initiator))
		return WEFT_NAK_AUTH_KEY;
	nak = weft_region_check_state(region, ep);
	if (nak)
		return nak;
	if ((region->access & rights) != rights)
		return WEFT_NAK_RIGHT;
	if (rights == WEFT_REMOTE_FLUSH && target->len == WEFT_WHOLE_REGION) {
		*span = (struct weft_span){ region, 0, region->len };
		return WEFT_NAK_NONE;
	}
	if (target->addr < region->base_addr ||
	    !within(target->addr - region->base_addr, target->len, region->len))
		return WEFT_NAK_RANGE;

	*span = (struct weft_span){ region, target->addr - region->base_addr, target->len };
	/* A flush accesses no page, so it must not fault any in. */
	return rights == WEFT_REMOTE_FLUSH ? WEFT_NAK_NONE :
					     check_span(*span, rights & FI_REMOTE_WRITE);
}
