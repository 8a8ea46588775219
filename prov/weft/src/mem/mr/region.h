/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registered memory, and what may be done with it.
 *
 * A region is a list of pieces that peers see end to end. A window is a region whose pieces are
 * cut from another's: it has a key and rights of its own, and shares the rest with its root.
 * If the root has blocks, what peers see is not what its pieces hold, and a window has no pieces.
 *
 * Threads: a region is read by every engine of its domain, so whoever changes one stops them all.
 */
#ifndef WEFT_MEM_MR_REGION_H
#define WEFT_MEM_MR_REGION_H

#include "mem/monitor/remap.h"
#include "mem/mr/acl.h"
#include "mem/mr/backend.h"
#include "mem/nak.h"
#include "mem/page_probe.h"

#define WEFT_REGION_IOV_MAX 64
/* A right, beside libfabric's. */
#define WEFT_REMOTE_FLUSH (1ULL << 60)
/* As a target's length, with that right. */
#define WEFT_WHOLE_REGION UINT64_MAX

struct weft_cntr;

struct weft_region {
	uint64_t key;
	uint64_t base_addr; /* the address that peers give for its first byte */
	size_t len;
	struct weft_cntr *cntr;
	const struct weft_region *root; /* itself, unless it is a window */
	size_t root_offset; /* in its root */
	struct weft_mr_backend *backend; /* the root's; NULL if plain copies reach it */
	const struct iovec *iov;
	size_t count;
	uint64_t access;
	uint64_t secret; /* the second half of its raw key; never 0 */
	const void *ep; /* the only endpoint that may use it, or NULL */
	struct weft_mr_acl *acl; /* NULL for any peer */
	bool raw_only;
	bool enabled;
	bool probe_pages; /* not all of it was mapped, so each access asks the kernel */
	bool monitored;
	struct weft_remap remap;
};

/* Where a peer wants to go. */
struct weft_rma_iov {
	uint64_t key;
	uint64_t secret; /* 0 unless the key is raw */
	uint64_t addr;
	uint64_t len;
};

/* Where it may. */
struct weft_span {
	const struct weft_region *region;
	size_t offset;
	size_t len;
};

/* The worst that is found of any piece. */
enum weft_page_state weft_region_probe(const struct weft_region *region, bool to_write);
/* Whether one of its pieces holds all of @range. */
bool weft_region_contains(const struct weft_region *region, struct iovec range);

/* Whether the endpoint may use it at all. */
enum weft_nak weft_region_check_state(const struct weft_region *region, const void *ep);
enum weft_nak weft_region_check_pages(const struct weft_region *region, struct iovec range,
				      bool to_write);
/* Makes every check of a peer's access. @region is the one with the target's key, or NULL. */
enum weft_nak weft_region_check_access(const struct weft_region *region, const void *ep,
				       struct weft_initiator initiator,
				       const struct weft_rma_iov *target, uint64_t rights,
				       struct weft_span *span);

/* The contiguous bytes that start @offset into a list of spans; none if that is past its end. */
struct iovec weft_spans_at(const struct weft_span *spans, size_t count, size_t offset);

static inline struct weft_mr_backend *weft_span_backend(const struct weft_span *span)
{
	return span->region->backend;
}

/* As its medium counts. */
static inline size_t weft_span_root_offset(const struct weft_span *span)
{
	return span->region->root_offset + span->offset;
}

/* It has a medium. */
static inline struct weft_range weft_span_stored_range(const struct weft_span *span)
{
	return weft_mr_backend_stored_range(weft_span_backend(span), weft_span_root_offset(span),
					    span->len);
}

#endif
