/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An address vector's table. An fi_addr_t is an index into it, for maps as well as tables.
 *
 * The table of a named one is this process's copy of a shared table, and every call brings it up to
 * date first. User ids are never shared.
 *
 * Threads: any. Data calls come here only when they first use a peer, unless it has a name.
 */
#ifndef WEFT_PROTO_AV_AV_H
#define WEFT_PROTO_AV_AV_H

#include <pthread.h>

#include "base/net/host.h"
#include "proto/av/shared_table.h"

#define WEFT_AV_MAX (UINT32_MAX - 1)
#define WEFT_AV_CONTEXT_BITS_MAX 32

struct weft_av_entry {
	struct weft_addr addr; /* version 0 if the entry is free */
	uint32_t key; /* the index of its authorization key, or 0 without FI_AV_AUTH_KEY */
	uint32_t next; /* in its bucket: an index plus one, or 0 */
};
static_assert(sizeof(struct weft_av_entry) == 48, "an address that is never used costs little");

/* User ids by index. */
struct weft_av_ids {
	fi_addr_t *ids;
	size_t size;
};

/* What is kept for each entry of a named address vector. */
struct weft_av_history {
	uint64_t stamp; /* of the slot that it is a copy of */
	uint64_t removal; /* the value of removals when it was last freed */
};

struct weft_av {
	pthread_mutex_t mutex;
	const struct weft_host *host;
	uint32_t format;
	uint32_t context_bits; /* of an fi_addr_t, at the top, that name a receive context */
	struct weft_av_entry *entries;
	uint32_t *buckets;
	uint32_t *holes; /* free entries below top, as a heap with the lowest first */
	uint32_t hole_count;
	uint32_t top;
	size_t size; /* of all three arrays; a power of two */
	_Atomic uint32_t inserts; /* tells a reader whether a failed search is worth repeating */

	bool user_ids_only; /* an entry with no user id has FI_ADDR_NOTAVAIL for one, not its index
			     */
	struct weft_av_ids ids;
	struct weft_av_ids key_ids;

	struct weft_shared_av *shared; /* NULL unless it has a name; and then there are no holes */
	struct weft_av_history *history;
	uint32_t first_free; /* no entry below it is */
	_Atomic uint64_t removals;
};

void weft_av_init(struct weft_av *av, const struct weft_host *host, uint32_t format);
void weft_av_fini(struct weft_av *av);
/* Follows weft_av_init(). From then on, inserting and removing need the lock of the commons. */
int weft_av_attach_shared(struct weft_av *av, const struct weft_shared_av_attr *attr);

/* These two use the lowest free index. */
int weft_av_insert_as(struct weft_av *av, const struct weft_addr *addr, fi_addr_t id,
		      fi_addr_t *index);
int weft_av_insert(struct weft_av *av, const struct weft_addr *addr, uint32_t key,
		   fi_addr_t *index);
/* These two give false for an index that is not in use. */
bool weft_av_remove(struct weft_av *av, fi_addr_t index);
bool weft_av_get(struct weft_av *av, fi_addr_t index, struct weft_av_entry *copy);
/* The lowest index whose entry reaches the endpoint at @addr with @key, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_av_find(struct weft_av *av, const struct weft_addr *addr, uint32_t key);

/* What a completion gives as the source for an entry, and for a key. */
fi_addr_t weft_av_id(struct weft_av *av, fi_addr_t index);
fi_addr_t weft_av_key_id(struct weft_av *av, uint32_t key);
/* -FI_EINVAL for an index that is not in use. */
int weft_av_set_id(struct weft_av *av, fi_addr_t index, fi_addr_t id);
int weft_av_set_key_id(struct weft_av *av, uint32_t key, fi_addr_t id);

/* These two are for a named one. The first takes no lock unless another process has changed it. */
void weft_av_refresh(struct weft_av *av);
/* Whether the entry has been freed since removals had the value @since. */
bool weft_av_removed(struct weft_av *av, fi_addr_t index, uint64_t since);

WEFT_INLINE uint64_t weft_av_context(const struct weft_av *av, fi_addr_t addr)
{
	return addr >> 1 >> (63 - av->context_bits);
}

WEFT_INLINE fi_addr_t weft_av_index(const struct weft_av *av, fi_addr_t addr)
{
	return addr & UINT64_MAX >> av->context_bits;
}

#endif
