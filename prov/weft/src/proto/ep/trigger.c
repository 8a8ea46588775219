/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/trigger.h"

#include <stdlib.h>

#include "base/heap.h"
#include "proto/core/peer_map.h"
#include "proto/ep/tx_dispatch.h"
#include "proto/ep_types/mcast.h"
#include "proto/msg/recv.h"

#define TRIGGER(node, member) weft_container(node, struct trigger, member)

/*
 * What a threshold is compared with: successes for FI_TRIGGER, all completions for deferred work.
 */
enum basis { SUCCESSES, ALL_COMPLETIONS, BASES };

/* The triggers that wait for one counter. */
struct weft_triggers {
	struct weft_pool pool;
	struct weft_heap heaps[BASES]; /* ordered by threshold, then by serial */
	uint64_t serial; /* the sequence number of the next trigger */
};

struct trigger {
	_Alignas(WEFT_CACHE_LINE) struct weft_deferred_cb cb;
	struct weft_heap_node heap_node;
	struct weft_list ep_entry; /* in task.ep->triggers */
	struct weft_trigger_cond cond; /* cond.cntr is NULL once the trigger has stopped waiting */
	struct weft_triggers *owner;
	struct weft_task task;
	union {
		struct weft_rma_args args;
		struct {
			struct weft_op op;
			struct iovec iov[WEFT_IOV_MAX];
		};
	};
};

static struct weft_heap *heap_of(const struct trigger *trigger)
{
	return &trigger->owner->heaps[trigger->cond.work ? ALL_COMPLETIONS : SUCCESSES];
}

static struct weft_comp_info comp_info_of(const struct trigger *trigger)
{
	if (trigger->task.kind == WEFT_TASK_RMA)
		return trigger->args.comp;
	return weft_op_comp_info(&trigger->op);
}

static void stop_waiting(struct trigger *trigger)
{
	weft_heap_remove(heap_of(trigger), &trigger->heap_node);
	weft_list_remove(&trigger->ep_entry);
	trigger->cond.cntr->trigger_count--;
	trigger->cond.cntr = NULL;
}

static void fail(const struct trigger *trigger, int error)
{
	const struct weft_comp_info comp = comp_info_of(trigger);

	if (trigger->task.kind == WEFT_TASK_RMA)
		weft_rma_fail_unposted(trigger->task.ep, &trigger->args);
	if (trigger->task.kind == WEFT_TASK_RECV)
		weft_recv_complete_unmatched(trigger->task.ep, &comp, trigger->op.tag, error);
	else
		weft_complete_tx(trigger->task.ep, &comp, error);
}

static ssize_t perform(const struct trigger *trigger)
{
	const struct weft_task *task = &trigger->task;

	if (task->kind == WEFT_TASK_SEND)
		return weft_send(task->ep, &trigger->op);
	if (task->kind == WEFT_TASK_RECV)
		return weft_recv_post(task->ep, &trigger->op);
	if (task->kind == WEFT_TASK_RMA)
		return weft_rma_post(task->ep, &trigger->args);
	task->cntr->value = task->value + (task->kind == WEFT_TASK_ADD ? task->cntr->value : 0);
	task->cntr->pending_updates--;
	weft_cntr_changed(task->cntr);
	return 0;
}

static void fire(struct weft_deferred_cb *cb)
{
	struct trigger *trigger = TRIGGER(cb, cb);
	const int ret = (int)perform(trigger);

	/* A triggered operation has no caller to retry it, so -FI_EAGAIN becomes an error. */
	if (ret)
		fail(trigger, ret == -FI_EAGAIN ? -FI_ENOSPC : ret);
	weft_pool_put(&trigger->owner->pool, trigger);
}

static struct trigger *next_due(const struct weft_cntr *cntr)
{
	const struct weft_heap *heaps = cntr->triggers->heaps;
	const uint64_t completions = weft_add_saturating(cntr->value, cntr->errors);
	struct weft_heap_node *due = weft_heap_min(&heaps[SUCCESSES], cntr->value);
	struct weft_heap_node *work = weft_heap_min(&heaps[ALL_COMPLETIONS], completions);

	if (!due || (work && weft_heap_before(work, due)))
		due = work;
	return due ? TRIGGER(due, heap_node) : NULL;
}

static void check_triggers(struct weft_cntr *cntr)
{
	struct trigger *trigger;

	while ((trigger = next_due(cntr))) {
		stop_waiting(trigger);
		weft_engine_defer(weft_engine_of(&cntr->wait.member), &trigger->cb);
	}
}

static void copy_arguments(struct trigger *trigger)
{
	const struct weft_task *task = &trigger->task;
	const uint64_t added = WEFT_OP_TRIGGERED | (trigger->cond.work ? WEFT_OP_DEFERRED : 0);

	if (task->kind == WEFT_TASK_RMA) {
		weft_rma_args_copy(&trigger->args, task->args);
		trigger->args.comp.flags = (task->args->comp.flags & ~FI_TRIGGER) | added;
		trigger->args.comp.cntr = task->cntr;
	} else if (task->ep) {
		trigger->op = *task->op;
		trigger->op.iov = trigger->iov;
		trigger->op.flags = (task->op->flags & ~FI_TRIGGER) | added;
		trigger->op.cntr = task->cntr;
		for (size_t i = 0; i < task->op->iov_count; i++)
			trigger->iov[i] = task->op->iov[i];
	}
}

static struct weft_triggers *triggers_of(struct weft_cntr *cntr)
{
	if (cntr->triggers)
		return cntr->triggers;
	cntr->check_triggers = check_triggers;
	cntr->triggers = calloc(1, sizeof(*cntr->triggers));
	if (cntr->triggers)
		weft_pool_init(&cntr->triggers->pool, sizeof(struct trigger));
	return cntr->triggers;
}

/* Makes async progress attend to the input of @ep, and to that of the endpoints of an SRX. */
static void set_has_triggers(struct weft_ep *ep)
{
	if (ep->has_triggers)
		return;
	ep->has_triggers = true;
	if (ep->group)
		weft_poller_wake(&ep->group->poller);
	weft_list_each(node, &ep->srx_users)
		weft_poller_wake(&weft_container(node, struct weft_ep, srx_entry)->group->poller);
}

static int enqueue(const struct weft_trigger_cond *cond, const struct weft_task *task)
{
	struct weft_wait *wait = &cond->cntr->wait;
	struct weft_triggers *triggers = triggers_of(cond->cntr);
	struct trigger *trigger = triggers ? weft_pool_get(&triggers->pool) : NULL;

	if (!trigger)
		return -FI_ENOMEM;
	trigger->cb.run = fire;
	trigger->heap_node = (struct weft_heap_node){ cond->threshold, triggers->serial++, 0 };
	trigger->cond = *cond;
	trigger->owner = triggers;
	trigger->task = *task;
	if (!weft_heap_add(heap_of(trigger), &trigger->heap_node)) {
		trigger->cond.cntr = NULL;
		weft_pool_put(&triggers->pool, trigger);
		return -FI_ENOMEM;
	}

	copy_arguments(trigger);
	weft_list_init(&trigger->ep_entry);
	if (task->ep) {
		weft_list_append(&task->ep->triggers, &trigger->ep_entry);
		set_has_triggers(task->ep);
	}
	for (uint32_t i = 0; !wait->has_triggers && i < wait->groups.count; i++)
		weft_poller_wake(&weft_wait_group(wait, i)->poller);
	wait->has_triggers = true;
	if (task->cntr)
		task->cntr->pending_updates++;
	if (cond->work) {
		const uint64_t index = weft_pool_index(&triggers->pool, trigger);

		memcpy(cond->work, &index, sizeof(index));
	}
	cond->cntr->trigger_count++;
	check_triggers(cond->cntr);
	return 0;
}

/*
 * Makes the checks that are possible before the trigger fires. Also attaches the endpoint to the
 * completion counter, so that waiting on that counter progresses the operation.
 */
static int prepare(const struct weft_task *task)
{
	struct weft_ep *ep = task->ep;
	struct weft_peer *peer;
	void *source;
	int ret;

	if (task->kind == WEFT_TASK_RMA) {
		ret = weft_ep_check_rma(ep, task->args->comp.flags);
		ret = ret ? ret : weft_peer_map_get(ep, task->args->addr, &peer);
	} else if (task->kind == WEFT_TASK_RECV) {
		ret = weft_recv_check_ep(ep);
		ret = ret ? ret : weft_recv_source(ep, task->op, &source);
	} else {
		ret = weft_ep_check_side(ep, &ep->tx);
		if (!ret)
			ret = weft_is_mc_send(ep, task->op) ?
				      weft_mc_check_send(ep, task->op) :
				      weft_peer_map_get(ep, task->op->addr, &peer);
	}
	return ret || !task->cntr ? ret : weft_wait_attach(&task->cntr->wait, ep->group);
}

int weft_trigger_add(struct weft_pd *pd, const struct weft_trigger_cond *cond,
		     const struct weft_task *task)
{
	struct weft_member *member = &cond->cntr->wait.member;
	struct weft_engine *engine;
	int ret;

	if (task->ep)
		weft_members_join(&pd->engines, &task->ep->member, member);
	if (task->cntr)
		weft_members_join(&pd->engines, member, &task->cntr->wait.member);
	/* Queueing deferred work is a control call, which may run concurrently with data calls. */
	engine = cond->work ? weft_engine_lock_remote(member) : weft_engine_lock(member);
	ret = task->ep ? prepare(task) : 0;
	if (!ret)
		ret = cond->cntr->trigger_count < WEFT_OPS_MAX ? enqueue(cond, task) : -FI_ENOSPC;
	if (cond->work)
		weft_engine_unlock_remote(engine);
	else
		weft_engine_unlock(engine);
	return ret;
}

static void drop(struct trigger *trigger)
{
	if (trigger->task.kind == WEFT_TASK_RMA && !trigger->task.ep->closing)
		weft_rma_fail_unposted(trigger->task.ep, &trigger->args);
	stop_waiting(trigger);
	if (trigger->task.cntr)
		trigger->task.cntr->pending_updates--;
	weft_pool_put(&trigger->owner->pool, trigger);
}

static bool has_context(const struct weft_list *node, const void *context)
{
	const struct trigger *trigger = TRIGGER(node, ep_entry);

	return !trigger->cond.work && comp_info_of(trigger).context == context;
}

bool weft_trigger_cancel(struct weft_ep *ep, const void *context)
{
	struct weft_list *node = weft_list_search(&ep->triggers, has_context, context);
	struct trigger *trigger;

	if (!node)
		return false;
	trigger = TRIGGER(node, ep_entry);
	stop_waiting(trigger);
	fail(trigger, -FI_ECANCELED);
	weft_pool_put(&trigger->owner->pool, trigger);
	return true;
}

bool weft_trigger_cancel_work(struct weft_cntr *cntr, const struct fi_context2 *work)
{
	struct trigger *trigger;
	uint64_t index;

	memcpy(&index, work, sizeof(index));
	trigger = cntr->triggers ? weft_pool_find(&cntr->triggers->pool, index) : NULL;
	if (!trigger || !trigger->cond.cntr || trigger->cond.work != work)
		return false;
	drop(trigger);
	return true;
}

void weft_triggers_flush_work(struct weft_cntr *cntr)
{
	const struct weft_heap *heap = cntr->triggers ? &cntr->triggers->heaps[ALL_COMPLETIONS] :
							NULL;

	while (heap && heap->count)
		drop(TRIGGER(heap->nodes[heap->count - 1], heap_node));
}

void weft_triggers_drop_for(struct weft_ep *ep, uint64_t sides)
{
	weft_list_each(node, &ep->triggers) {
		struct trigger *trigger = TRIGGER(node, ep_entry);

		if (sides & (trigger->task.kind == WEFT_TASK_RECV ? FI_RECV : FI_SEND))
			drop(trigger);
	}
}

void weft_triggers_fini(const struct weft_cntr *cntr)
{
	if (!cntr->triggers)
		return;
	for (size_t i = 0; i < BASES; i++)
		weft_heap_fini(&cntr->triggers->heaps[i]);
	weft_pool_fini(&cntr->triggers->pool);
	free(cntr->triggers);
}
