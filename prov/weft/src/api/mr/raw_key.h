/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Raw keys (fi_mr_raw_attr() and fi_mr_map_raw()). A raw key is a region's key followed by a secret
 * that the target checks, each 8 bytes and little-endian.
 *
 * Mapping a raw key returns a random 64-bit handle, which stands for it in the domain's RMA and
 * atomic calls.
 */
#ifndef WEFT_API_MR_RAW_KEY_H
#define WEFT_API_MR_RAW_KEY_H

#include "api/objects.h"

#define WEFT_RAW_KEY_LEN (2 * sizeof(uint64_t))

void weft_raw_keys_init(struct weft_domain *domain);
void weft_raw_keys_fini(struct weft_domain *domain);

int weft_raw_key_get(const struct weft_region *region, const struct fi_mr_raw_attr *attr);
int weft_raw_key_map(struct weft_domain *domain, const struct fi_mr_map_raw *map);
int weft_raw_key_unmap(struct weft_domain *domain, uint64_t key);

/*
 * Replaces each mapped handle in @targets with its key and secret. With FI_MR_RAW, returns
 * -FI_ENOKEY for a key that is not mapped.
 */
int weft_raw_keys_resolve(struct weft_domain *domain, struct weft_rma_iov *targets, size_t count);

/* Returns whether the domain uses no raw keys, so that keys go on the wire unchanged. */
WEFT_INLINE bool weft_raw_keys_unused(const struct weft_domain *domain)
{
	return !atomic_load_explicit(&domain->uses_raw_keys, memory_order_relaxed);
}

#endif
