/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/fabric/path_cache.h"

#include <search.h>
#include <stdlib.h>

struct held {
	STAILQ_ENTRY(held) entry;
	struct packet packet;
	uint8_t bytes[];
};

struct path {
	struct ipaddr ip; /* must be first: the search tree's key */
	struct peer_addr peer_addr; /* queues is 0 while the path is unresolved */
	TAILQ_ENTRY(path) entry;
	STAILQ_HEAD(, held) held;
	size_t held_count;
	size_t held_bytes;
	uint64_t used;
	uint64_t stale; /* tick from which a use triggers revalidation */
	uint64_t last_query;
	unsigned int queries; /* queries sent since the last reply */
};

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct ipaddr));
}

static struct path *look_up(const struct paths *paths, const struct ipaddr *ip)
{
	struct path *const *found = tfind(ip, &paths->tree, compare);

	return found ? *found : NULL;
}

static struct path_list *list_of(struct paths *paths, const struct path *path)
{
	return path->peer_addr.queues ? &paths->resolved : &paths->unresolved;
}

static void unlink_path(struct path_list *list, struct path *path)
{
	TAILQ_REMOVE(&list->lru, path, entry);
	list->count--;
}

static void release(struct paths *paths, struct path *path, bool resolved_or_failed)
{
	struct held *next;

	for (struct held *held = STAILQ_FIRST(&path->held); held; held = next) {
		next = STAILQ_NEXT(held, entry);
		if (resolved_or_failed)
			paths->callbacks->release(paths, &held->packet,
						  path->peer_addr.queues ? &path->peer_addr : NULL);
		else
			paths->callbacks->drop(paths);
		free(held);
	}
	STAILQ_INIT(&path->held);
}

static void destroy(struct paths *paths, struct path *path)
{
	release(paths, path, false);
	unlink_path(list_of(paths, path), path);
	tdelete(path, &paths->tree, compare);
	free(path);
}

/*
 * Appends @path to its LRU list, and evicts the oldest if the list is full. Resolved and unresolved
 * paths have separate limits, so a scan of unused addresses evicts no live neighbour.
 */
static void link_path(struct paths *paths, struct path *path)
{
	struct path_list *list = list_of(paths, path);

	TAILQ_INSERT_TAIL(&list->lru, path, entry);
	if (++list->count > (path->peer_addr.queues ? PATHS_RESOLVED_MAX : PATHS_UNRESOLVED_MAX))
		destroy(paths, TAILQ_FIRST(&list->lru));
}

/* Allocates a path and adds it to the tree, but not yet to an LRU list. Returns NULL on failure. */
static struct path *make(struct paths *paths, const struct ipaddr *ip)
{
	struct path *path = malloc(sizeof(*path));

	if (!path)
		return NULL;
	*path = (struct path){ .ip = *ip, .used = paths->ticks };
	STAILQ_INIT(&path->held);
	if (tsearch(path, &paths->tree, compare))
		return path;
	free(path);
	return NULL;
}

static void query(struct paths *paths, struct path *path)
{
	paths->callbacks->query(paths, &path->ip,
				path->peer_addr.queues && !path->queries ? &path->peer_addr : NULL);
	path->queries++;
	path->last_query = paths->ticks;
}

static bool hold(struct path *path, const struct packet *packet)
{
	struct held *held;

	if (path->held_count == PATH_HELD_MAX ||
	    path->held_bytes + packet->len > PATH_HELD_BYTES_MAX)
		return false;
	held = malloc(sizeof(*held) + packet->len);
	if (!held)
		return false;
	held->packet = *packet;
	held->packet.bytes = memcpy(held->bytes, packet->bytes, packet->len);
	STAILQ_INSERT_TAIL(&path->held, held, entry);
	path->held_count++;
	path->held_bytes += packet->len;
	return true;
}

void paths_init(struct paths *paths, const struct path_callbacks *calls)
{
	*paths = (struct paths){ .callbacks = calls };
	TAILQ_INIT(&paths->resolved.lru);
	TAILQ_INIT(&paths->unresolved.lru);
}

void paths_clear(struct paths *paths)
{
	while (paths->tree)
		destroy(paths, *(struct path **)paths->tree);
}

const struct peer_addr *paths_find(struct paths *paths, const struct ipaddr *ip,
				   const struct packet *packet)
{
	struct path *path = look_up(paths, ip);

	if (!path && (path = make(paths, ip)))
		link_path(paths, path);
	if (path && !path->queries && paths->ticks >= path->stale)
		query(paths, path);
	if (!path || !path->peer_addr.queues) {
		if (!path || !hold(path, packet))
			paths->callbacks->drop(paths);
		return NULL;
	}
	path->used = paths->ticks;
	unlink_path(&paths->resolved, path);
	link_path(paths, path);
	return &path->peer_addr;
}

bool paths_learn(struct paths *paths, const struct ipaddr *ip, const struct peer_addr *peer_addr,
		 bool create)
{
	struct path *path = look_up(paths, ip);
	bool moved;

	if (path)
		unlink_path(list_of(paths, path), path);
	else if (!create || !(path = make(paths, ip)))
		return false;
	moved = path->peer_addr.queues &&
		memcmp(&path->peer_addr, peer_addr, sizeof(*peer_addr)) != 0;
	path->peer_addr = *peer_addr;
	path->stale = paths->ticks + PATH_FRESH;
	path->queries = 0;
	release(paths, path, true);
	link_path(paths, path);
	return moved;
}

bool paths_forget(struct paths *paths, const struct ipaddr *ip, const struct peer_addr *peer_addr)
{
	struct path *path = look_up(paths, ip);

	if (!path || !path->peer_addr.queues ||
	    !ip_port_same(&path->peer_addr.control, &peer_addr->control))
		return false;
	destroy(paths, path);
	return true;
}

void paths_mark_stale(struct paths *paths)
{
	struct path *path;

	TAILQ_FOREACH(path, &paths->resolved.lru, entry)
		path->stale = 0;
}

/*
 * Repeats unanswered queries, and expires failed and idle paths. The first query may have been sent
 * just before this tick, so the last query gets two ticks for its reply.
 */
static void age(struct paths *paths, const struct path_list *list)
{
	struct path *next;

	for (struct path *path = TAILQ_FIRST(&list->lru); path; path = next) {
		next = TAILQ_NEXT(path, entry);
		if (path->queries && path->queries < PATH_QUERIES) {
			query(paths, path);
		} else if (path->queries ? paths->ticks > path->last_query + 1 :
					   paths->ticks > path->used + PATH_IDLE) {
			release(paths, path, true);
			destroy(paths, path);
		}
	}
}

void paths_tick(struct paths *paths)
{
	paths->ticks++;
	age(paths, &paths->unresolved);
	age(paths, &paths->resolved);
}
