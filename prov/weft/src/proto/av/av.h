/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The table of an address vector (AV). An fi_addr_t is an index into the table, for FI_AV_MAP as
 * well as FI_AV_TABLE.
 *
 * A named AV's table is this process's copy of a shared table (shared_table.h). Each call that
 * reads or changes addresses first brings the copy up to date. User ids are never shared.
 *
 * Threads: any thread may call. Data calls need an unnamed AV only when they first use a peer.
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
	uint32_t next; /* the next entry in the hash bucket: its index plus one, or 0 */
};
static_assert(sizeof(struct weft_av_entry) == 48, "an address that is never used costs little");

/* User ids by index. */
struct weft_av_ids {
	fi_addr_t *ids;
	size_t size;
};

/* The additional state of each entry in a named AV. */
struct weft_av_history {
	uint64_t stamp; /* the stamp of the shared slot that the entry copies; 0 if free */
	uint64_t removal; /* av->removals when the entry was last freed */
};

struct weft_av {
	pthread_mutex_t mutex;
	const struct weft_host *host;
	uint32_t format; /* the application's address format */
	uint32_t context_bits; /* how many top bits of an fi_addr_t select a receive context */
	struct weft_av_entry *entries;
	uint32_t *buckets; /* hash chains by address and key: an index plus one, or 0 */
	uint32_t *holes; /* a min-heap of the free indexes below top; unused in a named AV */
	uint32_t hole_count;
	uint32_t top; /* entries from this index up have never been used */
	size_t size; /* the length of entries, buckets, holes and history; a power of two */
	_Atomic uint32_t inserts; /* changes whenever repeating a search could give a new result */

	bool user_ids_only; /* the default user id is FI_ADDR_NOTAVAIL, not the entry's index */
	struct weft_av_ids ids; /* user ids of addresses */
	struct weft_av_ids key_ids; /* user ids of authorization keys */

	struct weft_shared_av *shared; /* NULL unless the AV is named */
	struct weft_av_history *history; /* named AV: one per entry */
	uint32_t first_free; /* named AV: no entry below this index is free */
	_Atomic uint64_t removals; /* named AV: the number of entries freed so far */
};

void weft_av_init(struct weft_av *av, const struct weft_host *host, uint32_t format);
void weft_av_fini(struct weft_av *av);
/*
 * Makes a newly initialized AV a named one. From then on, inserting and removing need
 * weft_av_segment_lock(). Returns 0 or a negative error.
 */
int weft_av_attach_shared(struct weft_av *av, const struct weft_shared_av_attr *attr);

/* Like weft_av_insert() with key 0, and gives the entry the user id @id. */
int weft_av_insert_as(struct weft_av *av, const struct weft_addr *addr, fi_addr_t id,
		      fi_addr_t *index);
/* Inserts @addr at the lowest free index. Returns 0, -FI_ENOSPC or -FI_ENOMEM. */
int weft_av_insert(struct weft_av *av, const struct weft_addr *addr, uint32_t key,
		   fi_addr_t *index);
/* Frees an entry. Returns false if @index is not in use. */
bool weft_av_remove(struct weft_av *av, fi_addr_t index);
/* Copies an entry to @copy. Returns false if @index is not in use. */
bool weft_av_get(struct weft_av *av, fi_addr_t index, struct weft_av_entry *copy);
/* Returns the lowest index whose entry reaches @addr with @key, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_av_find(struct weft_av *av, const struct weft_addr *addr, uint32_t key);

/* Returns the source address that a completion reports for the entry at @index. */
fi_addr_t weft_av_id(struct weft_av *av, fi_addr_t index);
/* Returns the source address that a completion reports for an unknown sender with @key. */
fi_addr_t weft_av_key_id(struct weft_av *av, uint32_t key);
/* Sets an entry's user id. Returns 0, -FI_ENOMEM, or -FI_EINVAL if @index is not in use. */
int weft_av_set_id(struct weft_av *av, fi_addr_t index, fi_addr_t id);
/* Sets the user id of an authorization key. Returns 0 or -FI_ENOMEM. */
int weft_av_set_key_id(struct weft_av *av, uint32_t key, fi_addr_t id);

/* Brings a named AV's copy up to date. Takes no lock unless the shared table has changed. */
void weft_av_refresh(struct weft_av *av);
/* Whether an entry of a named AV has been freed since av->removals had the value @since. */
bool weft_av_removed(struct weft_av *av, fi_addr_t index, uint64_t since);

/* Returns the receive context that fi_rx_addr() has encoded in @addr. */
WEFT_INLINE uint64_t weft_av_context(const struct weft_av *av, fi_addr_t addr)
{
	return addr >> 1 >> (63 - av->context_bits);
}

/* Returns the table index in @addr, without the receive context. */
WEFT_INLINE fi_addr_t weft_av_index(const struct weft_av *av, fi_addr_t addr)
{
	return addr & UINT64_MAX >> av->context_bits;
}

#endif
