/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The path cache of one interface, its equivalent of an ARP table: maps each neighbour's IP address
 * to the fabric address of the neighbour's daemon.
 *
 * A path that is in use is revalidated periodically, and stays usable meanwhile. Time is in ticks
 * of one second, which the caller supplies with paths_tick().
 *
 * Threads: the caller serializes all calls, and the callbacks must not call back into the cache.
 */
#ifndef IPD_FABRIC_PATH_CACHE_H
#define IPD_FABRIC_PATH_CACHE_H

#include <sys/queue.h>

#include "ipd/packet/wire.h"

#define PATHS_RESOLVED_MAX 16384
#define PATHS_UNRESOLVED_MAX 256
#define PATH_HELD_MAX 64
#define PATH_HELD_BYTES_MAX ((size_t)128 << 10)
#define PATH_QUERIES 3
/* In ticks: how long a path needs no revalidation, and how long an unused path is kept. */
#define PATH_FRESH 10
#define PATH_IDLE 60

struct paths;

struct path_callbacks {
	/*
	 * Sends a who-has query for @ip: to its last known owner @peer_addr, or with NULL to all.
	 */
	void (*query)(struct paths *paths, const struct ipaddr *ip,
		      const struct peer_addr *peer_addr);
	/* Sends a held packet to @peer_addr. NULL means that resolution timed out. */
	void (*release)(struct paths *paths, const struct packet *packet,
			const struct peer_addr *peer_addr);
	/* Counts a packet that was dropped for any reason but a resolution timeout. */
	void (*drop)(struct paths *paths);
};

struct path_list {
	TAILQ_HEAD(, path) lru;
	size_t count;
};

struct paths {
	const struct path_callbacks *callbacks;
	void *tree;
	struct path_list resolved;
	struct path_list unresolved;
	uint64_t ticks;
};

void paths_init(struct paths *paths, const struct path_callbacks *calls);
void paths_clear(struct paths *paths);

/*
 * Returns the fabric address for @ip, valid until the next call. If @ip is unresolved, returns
 * NULL, and holds a copy of @packet or drops it.
 */
const struct peer_addr *paths_find(struct paths *paths, const struct ipaddr *ip,
				   const struct packet *packet);

/*
 * paths_learn() updates a path, and adds a new one only with @create. paths_forget() removes a path
 * if it leads to @peer_addr. Both return whether a resolved path changed.
 */
bool paths_learn(struct paths *paths, const struct ipaddr *ip, const struct peer_addr *peer_addr,
		 bool create);
bool paths_forget(struct paths *paths, const struct ipaddr *ip, const struct peer_addr *peer_addr);

/* Makes every path be revalidated at its next use. */
void paths_mark_stale(struct paths *paths);
void paths_tick(struct paths *paths);

#endif
