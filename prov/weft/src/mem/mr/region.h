/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registered memory regions, and the access check for RMA and atomic operations.
 *
 * A region is a list of iovecs that peers see as one contiguous range. A memory window is a region
 * whose iovecs are cut from another region's, its root. A window has its own key and rights, and
 * shares everything else with its root. If the root has blocks, peers see a different layout from
 * the one in memory, and a window has no iovecs.
 *
 * Threads: every engine of the domain reads a region, so changing one requires stopping them all.
 */
#ifndef WEFT_MEM_MR_REGION_H
#define WEFT_MEM_MR_REGION_H

#include "mem/monitor/remap.h"
#include "mem/mr/acl.h"
#include "mem/mr/backend.h"
#include "mem/nak.h"
#include "mem/page_probe.h"

#define WEFT_REGION_IOV_MAX 64
/* The access right to flush a region; used alongside libfabric's FI_REMOTE_* bits. */
#define WEFT_REMOTE_FLUSH (1ULL << 60)
/* The length with which a flush covers the whole region. */
#define WEFT_WHOLE_REGION UINT64_MAX

struct weft_cntr;

struct weft_region {
	uint64_t key;
	uint64_t base_addr; /* remote address of the region's first byte */
	size_t len;
	struct weft_cntr *cntr;
	const struct weft_region *root; /* a memory window's parent; otherwise the region itself */
	size_t root_offset; /* byte offset of a memory window in its root */
	/* The root's backend; NULL if plain copies may access the memory. */
	struct weft_mr_backend *backend;
	const struct iovec *iov;
	size_t count;
	uint64_t access;
	uint64_t secret; /* the second half of the raw key; never 0 */
	const void *ep; /* the only endpoint that may use the region, or NULL for any */
	struct weft_mr_acl *acl; /* peers allowed access; NULL allows any peer */
	bool raw_only;
	bool enabled;
	bool probe_pages; /* not fully mapped at registration, so each access probes its pages */
	bool monitored;
	struct weft_remap remap;
};

/* The remote range that an initiator asks to access, not yet checked. */
struct weft_rma_iov {
	uint64_t key;
	uint64_t secret; /* the second half of a raw key; 0 for an ordinary key */
	uint64_t addr;
	uint64_t len;
};

/* A range of a region that has passed the access check. */
struct weft_span {
	const struct weft_region *region;
	size_t offset;
	size_t len;
};

/* Probes the pages of every iovec, and returns the worst result. */
enum weft_page_state weft_region_probe(const struct weft_region *region, bool to_write);
/* Returns whether one of the region's iovecs contains all of @range. */
bool weft_region_contains(const struct weft_region *region, struct iovec range);

/* Returns WEFT_NAK_NONE if @region is enabled, and not bound to an endpoint other than @ep. */
enum weft_nak weft_region_check_state(const struct weft_region *region, const void *ep);
/* Returns WEFT_NAK_NONE unless a page of @range is found to be inaccessible or remapped. */
enum weft_nak weft_region_check_pages(const struct weft_region *region, struct iovec range,
				      bool to_write);
/*
 * The access check for a remote operation: key, ACL, state, rights, bounds and pages. @region is
 * the one that has @target's key, or NULL. Returns WEFT_NAK_NONE and fills *@span, or returns the
 * NAK code.
 */
enum weft_nak weft_region_check_access(const struct weft_region *region, const void *ep,
				       struct weft_initiator initiator,
				       const struct weft_rma_iov *target, uint64_t rights,
				       struct weft_span *span);

/*
 * Returns the contiguous bytes that start at @offset in a list of spans, or an empty iovec if
 * @offset is past the end.
 */
struct iovec weft_spans_at(const struct weft_span *spans, size_t count, size_t offset);

static inline struct weft_mr_backend *weft_span_backend(const struct weft_span *span)
{
	return span->region->backend;
}

/* Returns the span's offset in the root region, which is the offset that the backend takes. */
static inline size_t weft_span_root_offset(const struct weft_span *span)
{
	return span->region->root_offset + span->offset;
}

/* Returns the range of stored bytes that @span touches. The span's region must have a backend. */
static inline struct weft_range weft_span_stored_range(const struct weft_span *span)
{
	return weft_mr_backend_stored_range(weft_span_backend(span), weft_span_root_offset(span),
					    span->len);
}

#endif
