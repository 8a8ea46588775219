/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/trigger.h"

#include <stdlib.h>

#include "base/heap.h"
#include "proto/core/peer_map.h"
#include "proto/ep_types/mcast.h"
#include "proto/msg/send.h"

#define TRIGGER(node, member) weft_container(node, struct trigger, member)

enum basis { SUCCESSES, ALL_ENDS, BASES };

struct weft_triggers {
	struct weft_pool pool;
	struct weft_heap heaps[BASES];
	uint64_t serial;
};

struct trigger {
	_Alignas(WEFT_CACHE_LINE) struct weft_errand errand;
	struct weft_heap_node place;
	struct weft_list ep_link;
	struct weft_cue cue; /* its cntr is NULL once it has stopped waiting */
	struct weft_triggers *home;
	struct weft_task task;
	union {
		struct weft_rma rma;
		struct {
			struct weft_op op;
			struct iovec iov[WEFT_IOV_MAX];
		};
	};
};

static struct weft_heap *heap_of(const struct trigger *trigger)
{
	return &trigger->home->heaps[trigger->cue.work ? ALL_ENDS : SUCCESSES];
}

static struct weft_ticket ticket_of(const struct trigger *trigger)
{
	if (trigger->task.kind == WEFT_TASK_REQUEST)
		return trigger->rma.ticket;
	return weft_op_ticket(&trigger->op);
}

static void stop_waiting(struct trigger *trigger)
{
	weft_heap_remove(heap_of(trigger), &trigger->place);
	weft_list_remove(&trigger->ep_link);
	trigger->cue.cntr->waiting--;
	trigger->cue.cntr = NULL;
}

static void fail(const struct trigger *trigger, int error)
{
	const struct weft_ticket ticket = ticket_of(trigger);

	if (trigger->task.kind == WEFT_TASK_REQUEST)
		weft_request_note_unposted(trigger->task.ep, &trigger->rma);
	if (trigger->task.kind == WEFT_TASK_RECV)
		weft_recv_report_unposted(trigger->task.ep, &ticket, trigger->op.tag, error);
	else
		weft_report_tx(trigger->task.ep, &ticket, error);
}

static ssize_t perform(const struct trigger *trigger)
{
	const struct weft_task *task = &trigger->task;

	if (task->kind == WEFT_TASK_SEND)
		return weft_send(task->ep, &trigger->op);
	if (task->kind == WEFT_TASK_RECV)
		return weft_recv_post(task->ep, &trigger->op);
	if (task->kind == WEFT_TASK_REQUEST)
		return weft_request_post(task->ep, &trigger->rma);
	task->cntr->value = task->value + (task->kind == WEFT_TASK_ADD ? task->cntr->value : 0);
	task->cntr->holds--;
	weft_cntr_changed(task->cntr);
	return 0;
}

static void fire(struct weft_errand *errand)
{
	struct trigger *trigger = TRIGGER(errand, errand);
	const int ret = (int)perform(trigger);

	/* Nobody is there to try again. */
	if (ret)
		fail(trigger, ret == -FI_EAGAIN ? -FI_ENOSPC : ret);
	weft_pool_put(&trigger->home->pool, trigger);
}

static struct trigger *next_due(const struct weft_cntr *cntr)
{
	const struct weft_heap *heaps = cntr->triggers->heaps;
	const uint64_t ends = weft_add_or_max(cntr->value, cntr->errors);
	struct weft_heap_node *due = weft_heap_least(&heaps[SUCCESSES], cntr->value);
	struct weft_heap_node *work = weft_heap_least(&heaps[ALL_ENDS], ends);

	if (!due || (work && weft_heap_before(work, due)))
		due = work;
	return due ? TRIGGER(due, place) : NULL;
}

void weft_triggers_check(struct weft_cntr *cntr)
{
	struct trigger *trigger;

	while ((trigger = next_due(cntr))) {
		stop_waiting(trigger);
		weft_engine_add_errand(weft_engine_of(&cntr->wait.member), &trigger->errand);
	}
}

static void keep_arguments(struct trigger *trigger)
{
	const struct weft_task *task = &trigger->task;
	const uint64_t added = WEFT_OP_FIRED | (trigger->cue.work ? WEFT_OP_DEFERRED : 0);

	if (task->kind == WEFT_TASK_REQUEST) {
		weft_rma_copy(&trigger->rma, task->rma);
		trigger->rma.ticket.flags = (task->rma->ticket.flags & ~FI_TRIGGER) | added;
		trigger->rma.ticket.cntr = task->cntr;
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
	cntr->triggers = calloc(1, sizeof(*cntr->triggers));
	if (cntr->triggers)
		weft_pool_init(&cntr->triggers->pool, sizeof(struct trigger));
	return cntr->triggers;
}

static int enqueue(const struct weft_cue *cue, const struct weft_task *task)
{
	struct weft_triggers *triggers = triggers_of(cue->cntr);
	struct trigger *trigger = triggers ? weft_pool_get(&triggers->pool) : NULL;

	if (!trigger)
		return -FI_ENOMEM;
	trigger->errand.run = fire;
	trigger->place = (struct weft_heap_node){ cue->threshold, triggers->serial++, 0 };
	trigger->cue = *cue;
	trigger->home = triggers;
	trigger->task = *task;
	if (!weft_heap_add(heap_of(trigger), &trigger->place)) {
		trigger->cue.cntr = NULL;
		weft_pool_put(&triggers->pool, trigger);
		return -FI_ENOMEM;
	}

	keep_arguments(trigger);
	weft_list_init(&trigger->ep_link);
	if (task->ep)
		weft_list_append(&task->ep->triggers, &trigger->ep_link);
	if (task->cntr)
		task->cntr->holds++;
	if (cue->work) {
		const uint64_t number = weft_pool_number(&triggers->pool, trigger);

		memcpy(cue->work, &number, sizeof(number));
	}
	cue->cntr->waiting++;
	weft_triggers_check(cue->cntr);
	return 0;
}

/* Makes now the checks that can be, and lets whoever waits for the completion drive it. */
static int prepare(const struct weft_task *task)
{
	struct weft_ep *ep = task->ep;
	struct weft_peer *peer;
	void *source;
	int ret;

	if (task->kind == WEFT_TASK_REQUEST) {
		ret = weft_ep_refusal_for(ep, task->rma->ticket.flags);
		ret = ret ? ret : weft_book_get(ep, task->rma->addr, &peer);
	} else if (task->kind == WEFT_TASK_RECV) {
		ret = weft_recv_refusal(ep);
		ret = ret ? ret : weft_recv_source(ep, task->op, &source);
	} else {
		ret = weft_ep_refusal(ep, &ep->tx);
		if (!ret)
			ret = weft_is_for_group(ep, task->op) ?
				      weft_group_refusal(ep, task->op) :
				      weft_book_get(ep, task->op->addr, &peer);
	}
	return ret || !task->cntr || ep->attr.portless ? ret :
							 weft_wait_attach(&task->cntr->wait, ep);
}

int weft_trigger_add(struct weft_pd *pd, const struct weft_cue *cue, const struct weft_task *task)
{
	struct weft_member *member = &cue->cntr->wait.member;
	struct weft_engine *engine;
	int ret;

	if (task->ep)
		weft_members_join(&pd->engines, &task->ep->member, member);
	if (task->cntr)
		weft_members_join(&pd->engines, member, &task->cntr->wait.member);
	/* Queueing work is a control call, which a program need not keep apart from data calls. */
	engine = cue->work ? weft_visit(member) : weft_enter(member);
	ret = task->ep ? prepare(task) : 0;
	if (!ret)
		ret = cue->cntr->waiting < WEFT_OPS_MAX ? enqueue(cue, task) : -FI_ENOSPC;
	if (cue->work)
		weft_end_visit(engine);
	else
		weft_leave(engine);
	return ret;
}

static void drop(struct trigger *trigger)
{
	if (trigger->task.kind == WEFT_TASK_REQUEST && !trigger->task.ep->withdrawn)
		weft_request_note_unposted(trigger->task.ep, &trigger->rma);
	stop_waiting(trigger);
	if (trigger->task.cntr)
		trigger->task.cntr->holds--;
	weft_pool_put(&trigger->home->pool, trigger);
}

static bool has_context(const struct weft_list *node, const void *context)
{
	const struct trigger *trigger = TRIGGER(node, ep_link);

	return !trigger->cue.work && ticket_of(trigger).context == context;
}

bool weft_trigger_cancel(struct weft_ep *ep, const void *context)
{
	struct weft_list *node = weft_list_search(&ep->triggers, has_context, context);
	struct trigger *trigger;

	if (!node)
		return false;
	trigger = TRIGGER(node, ep_link);
	stop_waiting(trigger);
	fail(trigger, -FI_ECANCELED);
	weft_pool_put(&trigger->home->pool, trigger);
	return true;
}

bool weft_trigger_cancel_work(struct weft_cntr *cntr, const struct fi_context2 *work)
{
	struct trigger *trigger;
	uint64_t number;

	memcpy(&number, work, sizeof(number));
	trigger = cntr->triggers ? weft_pool_find(&cntr->triggers->pool, number) : NULL;
	if (!trigger || !trigger->cue.cntr || trigger->cue.work != work)
		return false;
	drop(trigger);
	return true;
}

void weft_triggers_flush_work(struct weft_cntr *cntr)
{
	const struct weft_heap *heap = cntr->triggers ? &cntr->triggers->heaps[ALL_ENDS] : NULL;

	while (heap && heap->count)
		drop(TRIGGER(heap->nodes[heap->count - 1], place));
}

void weft_triggers_drop_for(struct weft_ep *ep, uint64_t sides)
{
	weft_list_each(node, &ep->triggers) {
		struct trigger *trigger = TRIGGER(node, ep_link);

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
