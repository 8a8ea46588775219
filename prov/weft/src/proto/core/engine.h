/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Objects that bindings join share one engine, and the engine's lock covers all their state.
 * Objects of different engines share nothing that a data call touches.
 *
 * Data calls:    weft_engine_lock() and weft_engine_unlock().
 * Control calls: weft_engine_lock_remote() and weft_engine_unlock_remote(), as does the service
 * thread. Order:         the domain's control mutex, the service's lock, an engine, an address
 * vector.
 *
 * A binding moves members from one engine to another while other threads may be on their way in.
 * So an engine's memory lasts as long as its domain, and whoever gets in checks that it is still
 * the right one.
 */
#ifndef WEFT_PROTO_CORE_ENGINE_H
#define WEFT_PROTO_CORE_ENGINE_H

#include "base/lock.h"

/* Work that comes up in the middle of other work, and is run just before the engine is left. */
struct weft_deferred_cb {
	struct weft_list entry;
	void (*run)(struct weft_deferred_cb *cb);
};

struct weft_engine {
	_Alignas(WEFT_LINE_PAIR) struct weft_list deferred;
	struct weft_lock lock;
	uint64_t lock_timed_out_at; /* the service thread's: when it last waited for the lock in
				       vain */
	/* The control mutex covers these. */
	bool stopped;
	struct weft_list members;
	struct weft_list spare_entry;
};

struct weft_member {
	_Atomic(struct weft_engine *) engine;
	struct weft_list entry;
};

/* A domain's engines. Calls that take one need its control mutex held. */
struct weft_engines {
	pthread_mutex_t control;
	struct weft_list spares;
	bool serialized; /* the application never makes two data calls at once */
};

void weft_engines_init(struct weft_engines *engines, bool serialized);
/* No member is left. */
void weft_engines_fini(struct weft_engines *engines);

/* Gives @member an engine of its own. */
int weft_member_init(struct weft_engines *engines, struct weft_member *member);
void weft_member_fini(struct weft_engines *engines, struct weft_member *member);
void weft_members_join(struct weft_engines *engines, struct weft_member *a, struct weft_member *b);

/* These return NULL only for an object inherited through fork(). */
struct weft_engine *weft_engine_lock_slow(struct weft_member *member);
struct weft_engine *weft_engine_lock_remote(struct weft_member *member);
/* It also returns NULL if the engine is still held at @deadline. */
struct weft_engine *weft_engine_lock_remote_until(struct weft_member *member, uint64_t deadline);

void weft_engine_run_deferred(struct weft_engine *engine);

static inline void weft_engine_defer(struct weft_engine *engine, struct weft_deferred_cb *cb)
{
	weft_list_append(&engine->deferred, &cb->entry);
}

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

/* For a caller that has set no trigger off. Makes no call. */
WEFT_INLINE void weft_engine_unlock_fast(struct weft_engine *engine)
{
	weft_lock_leave(&engine->lock);
}

WEFT_INLINE void weft_engine_unlock(struct weft_engine *engine)
{
	weft_engine_flush_deferred(engine);
	weft_engine_unlock_fast(engine);
}

/* Makes no call and never waits. NULL means only "not so". */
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

WEFT_INLINE struct weft_engine *weft_engine_lock(struct weft_member *member)
{
	struct weft_engine *engine = weft_engine_lock_fast(member);

	return weft_likely(engine) ? engine : weft_engine_lock_slow(member);
}

#endif
