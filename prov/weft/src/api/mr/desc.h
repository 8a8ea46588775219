/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Local memory descriptors, as fi_mr_desc() returns them.
 *
 * weft needs no descriptors, and before libfabric 1.22 a program could pass any value where none
 * was needed. So a descriptor is not a pointer, but a number that identifies its domain and that no
 * pointer resembles. With FI_MR_LOCAL, its region is looked up and checked against the buffer.
 * Otherwise only its domain is checked.
 */
#ifndef WEFT_API_MR_DESC_H
#define WEFT_API_MR_DESC_H

#include "api/objects.h"

/*
 * A descriptor, from the top: 8 bits of WEFT_DESC_MARK, which no address has there; 20 bits of
 * domain number; 36 bits of region serial number.
 */
#define WEFT_DESC_MARK UINT64_C(0xd5)
#define WEFT_DESC_SERIAL_BITS 36

struct weft_api_mr;

void weft_descs_init(struct weft_domain *domain);
void weft_descs_fini(struct weft_domain *domain);

/* Assign a region its descriptor, and withdraw it. The caller holds the domain's lookup_mutex. */
void weft_desc_add(struct weft_api_mr *mr);
void weft_desc_remove(const struct weft_api_mr *mr);

/*
 * Checks the descriptor of each nonempty buffer in @iov. @access is the right that the call needs,
 * plus FI_INJECT if it only copies the buffers. Returns 0, or logs and returns a negative errno.
 */
int weft_descs_check(const struct weft_api_ep *ep, const struct iovec *iov, void *const *descs,
		     size_t count, uint64_t access);

WEFT_INLINE bool weft_is_desc(const void *value)
{
	return (uintptr_t)value >> 56 == WEFT_DESC_MARK;
}

/*
 * Returns descs[index], or NULL without @descs. Some programs pass a descriptor in place of the
 * array, which most providers never read; that descriptor is then returned.
 */
WEFT_INLINE void *weft_desc_at(void *const *descs, size_t index)
{
	return !descs || weft_unlikely(weft_is_desc(descs)) ? (void *)descs : descs[index];
}

/*
 * Returns true if weft_descs_check() is certain to accept @desc, so that a fast path may skip it.
 */
WEFT_INLINE bool weft_desc_skips_check(const struct weft_api_ep *ep, const void *desc)
{
	return weft_likely(!ep->needs_descs) &&
	       (weft_likely(!desc) ||
		(uintptr_t)desc >> WEFT_DESC_SERIAL_BITS == ep->domain->desc_tag);
}

#endif
