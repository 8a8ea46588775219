/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An engine is a set of endpoints, CQs and counters that are bound to each other, and one lock that
 * protects all their state. Objects of different engines share nothing that a data call touches.
 *
 * Data calls use weft_engine_lock() and weft_engine_unlock(). Control calls and the service thread
 * use weft_engine_lock_remote() and weft_engine_unlock_remote(); base/lock.h explains the
 * difference.
 *
 * A binding moves members from one engine to another while other threads may be waiting for the old
 * engine's lock. So an engine's memory lasts as long as its domain, and a thread that gets the lock
 * checks that the member still belongs to that engine.
 *
 * Locks: the order is the domain's control mutex, the service's lock, an engine, an address vector.
 */
#ifndef WEFT_PROTO_CORE_ENGINE_H
#define WEFT_PROTO_CORE_ENGINE_H

#include "base/lock.h"

/*
 * A callback that runs just before the engine is unlocked, for work that must not nest in other
 * work.
 */
struct weft_deferred_cb {
	struct weft_list entry;
	void (*run)(struct weft_deferred_cb *cb);
};

struct weft_engine {
	_Alignas(WEFT_LINE_PAIR) struct weft_list deferred; /* pending struct weft_deferred_cb */
	struct weft_lock lock;
	/* When the service thread, its only user, last timed out on lock. */
	uint64_t lock_timed_out_at;
	/* The domain's control mutex protects the fields below. */
	bool stopped; /* weft_pd_stop() holds the lock */
	struct weft_list members;
	struct weft_list spare_entry; /* in engines->spares, while there are no members */
};

/* Embedded in each object that belongs to an engine. */
struct weft_member {
	_Atomic(struct weft_engine *) engine;
	struct weft_list entry; /* in engine->members */
};

/* A domain's engines. A function that takes this structure needs the control mutex held. */
struct weft_engines {
	pthread_mutex_t control; /* the domain's control mutex */
	struct weft_list spares; /* engines without members, kept for reuse */
	bool serialized; /* the application never makes two data calls at once */
};

void weft_engines_init(struct weft_engines *engines, bool serialized);
/* Frees all engines. Every member must have been finalized. */
void weft_engines_fini(struct weft_engines *engines);

/* Gives @member an engine of its own. Returns 0 or -FI_ENOMEM. */
int weft_member_init(struct weft_engines *engines, struct weft_member *member);
/* Adds @member to the engine of @other. */
void weft_member_init_beside(struct weft_member *member, struct weft_member *other);
/* Removes @member from its engine, which becomes a spare if it has no other member. */
void weft_member_fini(struct weft_engines *engines, struct weft_member *member);
/* Merges the engines of @a and @b. The caller must hold neither engine's lock. */
void weft_members_join(struct weft_engines *engines, struct weft_member *a, struct weft_member *b);

/* The slow path of weft_engine_lock(), which may wait. */
struct weft_engine *weft_engine_lock_slow(struct weft_member *member);
/*
 * Locks the member's engine for a control call or the service thread, and returns the engine.
 * Returns NULL only for an object inherited through fork().
 */
struct weft_engine *weft_engine_lock_remote(struct weft_member *member);
/* Like weft_engine_lock_remote(), but also returns NULL if the lock is still held at @deadline. */
struct weft_engine *weft_engine_lock_remote_until(struct weft_member *member, uint64_t deadline);

/* Runs deferred callbacks, including any that they add, until none is left. */
void weft_engine_run_deferred(struct weft_engine *engine);

/* Queues @cb to run before the engine is unlocked. */
static inline void weft_engine_defer(struct weft_engine *engine, struct weft_deferred_cb *cb)
{
	weft_list_append(&engine->deferred, &cb->entry);
}

/* Like weft_engine_defer(), but ahead of the callbacks that are already queued. */
static inline void weft_engine_defer_first(struct weft_engine *engine, struct weft_deferred_cb *cb)
{
	weft_list_append(engine->deferred.next, &cb->entry);
}

WEFT_INLINE void weft_engine_flush_deferred(struct weft_engine *engine)
{
	if (weft_unlikely(!weft_list_empty(&engine->deferred)))
		weft_engine_run_deferred(engine);
}

static inline void weft_engine_unlock_remote(struct weft_engine *engine)
{
	weft_engine_flush_deferred(engine);
	weft_unlock_remote(&engine->lock);
}

WEFT_INLINE struct weft_engine *weft_engine_of(struct weft_member *member)
{
	/* Pairs with the release in weft_members_join(). */
	return atomic_load_explicit(&member->engine, memory_order_acquire);
}

/* Unlocks without running deferred callbacks, for a caller that cannot have queued any. */
WEFT_INLINE void weft_engine_unlock_fast(struct weft_engine *engine)
{
	weft_lock_leave(&engine->lock);
}

/* Runs deferred callbacks, and unlocks the engine at the end of a data call. */
WEFT_INLINE void weft_engine_unlock(struct weft_engine *engine)
{
	weft_engine_flush_deferred(engine);
	weft_engine_unlock_fast(engine);
}

/*
 * Locks the member's engine inline, without waiting. Returns NULL if this fast path does not apply;
 * the caller then uses weft_engine_lock_slow().
 */
WEFT_INLINE struct weft_engine *weft_engine_lock_fast(struct weft_member *member)
{
	struct weft_engine *engine = weft_engine_of(member);

	if (weft_unlikely(!weft_lock_enter_fast(&engine->lock)))
		return NULL;
	if (weft_likely(engine == weft_engine_of(member)))
		return engine;
	weft_engine_unlock_fast(engine);
	return NULL;
}

/*
 * Locks the member's engine for a data call, and returns the engine. Returns NULL only for an
 * object inherited through fork().
 */
WEFT_INLINE struct weft_engine *weft_engine_lock(struct weft_member *member)
{
	struct weft_engine *engine = weft_engine_lock_fast(member);

	return weft_likely(engine) ? engine : weft_engine_lock_slow(member);
}

#endif
