/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The path cache of one interface: the station at which each neighbour is.
 *
 * A path that is in use is confirmed now and then, and serves meanwhile. Time is in ticks of a
 * second, which the caller gives.
 *
 * Threads: the caller serializes all calls, and the callbacks make none.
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
/* In ticks. */
#define PATH_FRESH 10
#define PATH_IDLE 60

struct paths;

struct path_callbacks {
	/* Asks the station that had @ip; or with NULL, everybody. */
	void (*query)(struct paths *paths, const struct ipaddr *ip,
		      const struct peer_addr *peer_addr);
	/* A packet that was held goes to @station; or with NULL, nobody has answered. */
	void (*release)(struct paths *paths, const struct packet *packet,
			const struct peer_addr *peer_addr);
	/* One has been dropped for another reason. */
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

/* The station of @ip, until the next call; or NULL, and then @packet is held or dropped. */
const struct peer_addr *paths_find(struct paths *paths, const struct ipaddr *ip,
				   const struct packet *packet);

/* Each returns whether a path that may be in use has changed. Only @create adds one. */
bool paths_learn(struct paths *paths, const struct ipaddr *ip, const struct peer_addr *peer_addr,
		 bool create);
bool paths_forget(struct paths *paths, const struct ipaddr *ip, const struct peer_addr *peer_addr);

/* Each is to be confirmed at its next use. */
void paths_mark_stale(struct paths *paths);
void paths_tick(struct paths *paths);

#endif
