/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Objects that bindings join share one engine, and the engine's lock covers all their state.
 * Objects of different engines share nothing that a data call touches.
 *
 * Data calls:    weft_enter() and weft_leave().
 * Control calls: weft_visit() and weft_end_visit(), as does the service thread.
 * Order:         the domain's control mutex, the service's lock, an engine, an address vector.
 *
 * A binding moves members from one engine to another while other threads may be on their way in.
 * So an engine's memory lasts as long as its domain, and whoever gets in checks that it is still
 * the right one.
 */
#ifndef WEFT_PROTO_CORE_ENGINE_H
#define WEFT_PROTO_CORE_ENGINE_H

#include "base/lock.h"

/* Work that comes up in the middle of other work, and is run just before the engine is left. */
struct weft_errand {
	struct weft_list link;
	void (*run)(struct weft_errand *errand);
};

struct weft_engine {
	_Alignas(WEFT_LINE_PAIR) struct weft_list errands;
	struct weft_lock lock;
	uint64_t refused; /* the service thread's: when it last waited for the lock in vain */
	/* The control mutex covers these. */
	bool stopped;
	struct weft_list members;
	struct weft_list spare;
};

struct weft_member {
	_Atomic(struct weft_engine *) engine;
	struct weft_list link;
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
struct weft_engine *weft_enter_slowly(struct weft_member *member);
struct weft_engine *weft_visit(struct weft_member *member);
/* It also returns NULL if the engine is still held at @deadline. */
struct weft_engine *weft_visit_until(struct weft_member *member, uint64_t deadline);

void weft_engine_run_errands(struct weft_engine *engine);

static inline void weft_engine_add_errand(struct weft_engine *engine, struct weft_errand *errand)
{
	weft_list_append(&engine->errands, &errand->link);
}

static inline void weft_engine_add_first_errand(struct weft_engine *engine,
						struct weft_errand *errand)
{
	weft_list_append(engine->errands.next, &errand->link);
}

WEFT_INLINE void weft_engine_settle(struct weft_engine *engine)
{
	if (weft_unlikely(!weft_list_empty(&engine->errands)))
		weft_engine_run_errands(engine);
}

static inline void weft_end_visit(struct weft_engine *engine)
{
	weft_engine_settle(engine);
	weft_lock_end_visit(&engine->lock);
}

WEFT_INLINE struct weft_engine *weft_engine_of(struct weft_member *member)
{
	/* Pairs with the release in weft_members_join(). */
	return atomic_load_explicit(&member->engine, memory_order_acquire);
}

/* For a caller that has set no trigger off. Makes no call. */
WEFT_INLINE void weft_leave_quickly(struct weft_engine *engine)
{
	weft_lock_leave(&engine->lock);
}

WEFT_INLINE void weft_leave(struct weft_engine *engine)
{
	weft_engine_settle(engine);
	weft_leave_quickly(engine);
}

/* Makes no call and never waits. NULL means only "not so". */
WEFT_INLINE struct weft_engine *weft_enter_quickly(struct weft_member *member)
{
	struct weft_engine *engine = weft_engine_of(member);

	if (weft_unlikely(!weft_lock_enter_quickly(&engine->lock)))
		return NULL;
	if (weft_likely(engine == weft_engine_of(member)))
		return engine;
	weft_leave_quickly(engine);
	return NULL;
}

WEFT_INLINE struct weft_engine *weft_enter(struct weft_member *member)
{
	struct weft_engine *engine = weft_enter_quickly(member);

	return weft_likely(engine) ? engine : weft_enter_slowly(member);
}

#endif
