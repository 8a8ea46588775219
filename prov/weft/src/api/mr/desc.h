/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Local descriptors.
 *
 * weft needs none, and before 1.22 a program could pass anything where none was needed. So a
 * descriptor is no pointer, but a number that names its domain and that no pointer resembles. With
 * FI_MR_LOCAL it is looked up, and held against the buffer. Without, only its domain is checked.
 */
#ifndef WEFT_API_MR_DESC_H
#define WEFT_API_MR_DESC_H

#include "api/objects.h"

/* From the top: a byte that no address has, the domain's number, and the region's. */
#define WEFT_DESC_MARK UINT64_C(0xd5)
#define WEFT_DESC_SERIAL_BITS 36

struct weft_api_mr;

void weft_descs_init(struct weft_domain *domain);
void weft_descs_fini(struct weft_domain *domain);

/* These two need the domain's names. The first sets the region's descriptor. */
void weft_desc_add(struct weft_api_mr *mr);
void weft_desc_remove(const struct weft_api_mr *mr);

/* @access is what the call will do with the buffers, with FI_INJECT if it only copies them. */
int weft_descs_check(const struct weft_api_ep *ep, const struct iovec *iov, void *const *descs,
		     size_t count, uint64_t access);

WEFT_INLINE bool weft_is_desc(const void *value)
{
	return (uintptr_t)value >> 56 == WEFT_DESC_MARK;
}

/* Some programs pass a descriptor where an array of them belongs, and most providers never look. */
WEFT_INLINE void *weft_desc_at(void *const *descs, size_t index)
{
	return !descs || weft_unlikely(weft_is_desc(descs)) ? (void *)descs : descs[index];
}

/* Whether weft_descs_check() is sure to pass it. */
WEFT_INLINE bool weft_desc_skips_check(const struct weft_api_ep *ep, const void *desc)
{
	return weft_likely(!ep->needs_descs) &&
	       (weft_likely(!desc) ||
		(uintptr_t)desc >> WEFT_DESC_SERIAL_BITS == ep->domain->desc_tag);
}

#endif
