/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Raw keys: a region's key and a secret that the target checks, each 8 bytes, little-endian.
 *
 * Mapping one gives a random number that stands for it in this domain's calls.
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

/* Gives each target the key and the secret that its key stands for. */
int weft_raw_keys_resolve(struct weft_domain *domain, struct weft_rma_iov *targets, size_t count);

/* Whether keys can go on the wire as they are. */
WEFT_INLINE bool weft_raw_keys_unused(const struct weft_domain *domain)
{
	return !atomic_load_explicit(&domain->uses_raw_keys, memory_order_relaxed);
}

#endif
