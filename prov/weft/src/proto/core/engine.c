/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/engine.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "base/clock.h"

void weft_engines_init(struct weft_engines *engines, bool serialized)
{
	pthread_mutex_init(&engines->control, NULL);
	weft_list_init(&engines->spares);
	engines->serialized = serialized;
}

void weft_engines_fini(struct weft_engines *engines)
{
	weft_list_each(node, &engines->spares) {
		struct weft_engine *engine = weft_container(node, struct weft_engine, spare_entry);

		weft_lock_fini(&engine->lock);
		free(engine);
	}
	pthread_mutex_destroy(&engines->control);
}

int weft_member_init(struct weft_engines *engines, struct weft_member *member)
{
	struct weft_engine *engine;

	if (weft_list_empty(&engines->spares)) {
		engine = aligned_alloc(_Alignof(struct weft_engine), sizeof(*engine));
		if (!engine)
			return -FI_ENOMEM;
		weft_lock_init(&engine->lock, engines->serialized);
		weft_list_init(&engine->deferred);
		weft_list_init(&engine->members);
		engine->stopped = false;
		engine->lock_timed_out_at = 0;
	} else {
		engine = weft_list_first(&engines->spares, struct weft_engine, spare_entry);
		weft_list_remove(&engine->spare_entry);
	}
	weft_list_append(&engine->members, &member->entry);
	atomic_init(&member->engine, engine);
	return 0;
}

void weft_member_init_beside(struct weft_member *member, struct weft_member *other)
{
	struct weft_engine *engine = weft_engine_of(other);

	weft_list_append(&engine->members, &member->entry);
	atomic_init(&member->engine, engine);
}

void weft_member_fini(struct weft_engines *engines, struct weft_member *member)
{
	struct weft_engine *engine = weft_engine_of(member);

	weft_list_remove(&member->entry);
	if (weft_list_empty(&engine->members))
		weft_list_append(&engines->spares, &engine->spare_entry);
}

/* Whether @a has fewer members than @b. Takes time proportional to the smaller count. */
static bool is_smaller(const struct weft_engine *a, const struct weft_engine *b)
{
	const struct weft_list *in_a = a->members.next, *in_b = b->members.next;

	for (; in_a != &a->members && in_b != &b->members; in_b = in_b->next)
		in_a = in_a->next;
	return in_b != &b->members;
}

void weft_members_join(struct weft_engines *engines, struct weft_member *a, struct weft_member *b)
{
	struct weft_engine *keep = weft_engine_of(a);
	struct weft_engine *drop = weft_engine_of(b);

	if (keep == drop)
		return;
	if (is_smaller(keep, drop)) {
		keep = drop;
		drop = weft_engine_of(a);
	}
	/*
	 * Locking @drop keeps other threads away from the members that move. @keep needs no lock,
	 * because none of its objects refers to those members yet.
	 */
	weft_lock_remote(&drop->lock);
	weft_list_each(node, &drop->members) {
		/* Pairs with the acquire in weft_engine_of(). */
		atomic_store_explicit(&weft_container(node, struct weft_member, entry)->engine,
				      keep, memory_order_release);
	}
	weft_unlock_remote(&drop->lock);
	weft_list_splice(&keep->members, &drop->members);
	weft_list_append(&engines->spares, &drop->spare_entry);
}

void weft_engine_run_deferred(struct weft_engine *engine)
{
	while (!weft_list_empty(&engine->deferred)) {
		struct weft_deferred_cb *cb = weft_list_first(&engine->deferred,
							      struct weft_deferred_cb, entry);

		weft_list_remove(&cb->entry);
		cb->run(cb);
	}
}

struct weft_engine *weft_engine_lock_slow(struct weft_member *member)
{
	for (;;) {
		struct weft_engine *engine = weft_engine_of(member);

		if (!weft_lock_enter_slow(&engine->lock))
			return NULL;
		if (weft_likely(engine == weft_engine_of(member)))
			return engine;
		weft_engine_unlock(engine);
	}
}

struct weft_engine *weft_engine_lock_remote(struct weft_member *member)
{
	return weft_engine_lock_remote_until(member, WEFT_NEVER);
}

struct weft_engine *weft_engine_lock_remote_until(struct weft_member *member, uint64_t deadline)
{
	for (;;) {
		struct weft_engine *engine = weft_engine_of(member);

		if (!weft_lock_remote_until(&engine->lock, deadline))
			return NULL;
		if (engine == weft_engine_of(member))
			return engine;
		weft_engine_unlock_remote(engine);
	}
}
