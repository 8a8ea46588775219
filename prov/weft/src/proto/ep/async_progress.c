/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/async_progress.h"

#include "base/clock.h"
#include "base/log.h"
#include "proto/ep/linger.h"
#include "proto/ep/progress.h"
#include "proto/ep_types/socket.h"

#define EP(node) weft_container(node, struct weft_ep, group_entry)

/*
 * Periods between checks that the application polls. Each check may preempt the application, so
 * with FI_PROGRESS_AUTO the period doubles from the minimum while the application keeps polling.
 */
#define IDLE_CHECK_MIN WEFT_MS
#define IDLE_CHECK_AUTO (8 * WEFT_MS)
#define IDLE_CHECK_MANUAL (32 * WEFT_MS)
#define POSTPONEMENTS_MAX 4
/*
 * First periods of weft_poller_audit() during async progress, which then quadruple. The poll
 * that follows an audit also serves a peer whose request for progress did not get through.
 */
#define AUDIT_PERIOD (250 * WEFT_MS)
#define AUDIT_PERIOD_LAZY (2 * WEFT_SECOND)
#define AUDIT_PERIOD_MAX (16 * WEFT_SECOND)
/* How long the service thread waits for an engine lock in one attempt. */
#define LOCK_TIMEOUT (20 * WEFT_MS)
/* How long the service thread keeps trying to lock an engine during exit(). */
#define EXIT_LOCK_TIMEOUT (2 * WEFT_SECOND)

/*
 * Each RMA request that the service thread handles extends async progress by this many rounds, up
 * to ROUNDS_MAX.
 */
#define ROUNDS_PER_REQUEST 8
#define ROUNDS_MAX 32

static uint32_t polls(const struct weft_group *group)
{
	return atomic_load_explicit(&group->polls, memory_order_relaxed);
}

/* Leaves progress to the application, and schedules the next check that it still polls. */
static void leave_to_app(struct weft_group *group)
{
	if (group->auto_progress)
		group->idle_check_period = weft_min(
			weft_max(2 * group->idle_check_period, IDLE_CHECK_MIN), IDLE_CHECK_AUTO);
	else
		group->idle_check_period = IDLE_CHECK_MANUAL;
	group->service.postponement = group->idle_check_period >= IDLE_CHECK_AUTO ?
					      group->idle_check_period :
					      0;
	group->async_rounds = 0;
	group->audit_period = 0;
	group->peer_asked = false;
	group->postponed = 0;
	group->polls_seen = polls(group);
	group->service.due = weft_now() + group->idle_check_period;
}

static bool has_socket_fd(const struct weft_group *group)
{
	return group->socket_ep && weft_socket_has_fd(group->socket_ep);
}

static void update_socket(const struct weft_group *group)
{
	if (group->socket_ep && group->socket_ep->running)
		weft_socket_update(group->socket_ep);
}

/* Whether input may wait for the application's next call, or until a peer asks for progress. */
static bool input_can_wait(struct weft_group *group)
{
	if (group->auto_progress || group->peer_asked || group->rma_requests ||
	    !weft_list_empty(&group->busy_peers))
		return false;
	for (uint32_t i = 0; i < group->waits.count; i++) {
		const struct weft_wait *wait = group->waits.items[i];

		if (wait->fd >= 0 || wait->has_triggers)
			return false;
	}
	weft_list_each(node, &group->eps) {
		const struct weft_ep *ep = EP(node);

		if (ep->attr.kind != WEFT_EP_RDM || ep->tx_count || ep->closing ||
		    ep->has_triggers || ep->rx_owner->has_triggers) {
			/* The next search starts with this endpoint. */
			if (group->eps.next != node)
				weft_list_move(group->eps.next, node);
			return false;
		}
	}
	return true;
}

static void schedule_audit(struct weft_group *group)
{
	const uint64_t first = input_can_wait(group) ? AUDIT_PERIOD_LAZY : AUDIT_PERIOD;

	group->audit_period = weft_min(weft_max(4 * group->audit_period, first), AUDIT_PERIOD_MAX);
	group->service.due = weft_now() + group->audit_period;
}

/*
 * Runs one round of async progress, and updates group->async_rounds. The round uses up one, and so
 * does each RMA request that the application has handled since the previous round.
 */
static void run_round(struct weft_group *group)
{
	const uint64_t before = group->rma_requests;
	const size_t used = before - group->rma_requests_seen + 1;

	weft_group_catch_up(group);
	weft_group_arm(group, input_can_wait(group));
	group->rma_requests_seen = group->rma_requests;
	if (group->auto_progress)
		group->async_rounds = (uint32_t)weft_min(
			group->async_rounds + (group->rma_requests - before) * ROUNDS_PER_REQUEST,
			ROUNDS_MAX);
	group->async_rounds -= (uint32_t)weft_min(group->async_rounds,
						  group->idle_check_period ? 1 : used);
}

/*
 * Locks the engine within @timeout, or returns NULL. Does not wait if the same engine has just
 * timed out, so that its groups do not each cost a full timeout.
 */
static struct weft_engine *lock_briefly(struct weft_group *group, uint64_t timeout)
{
	struct weft_engine *engine = weft_engine_of(&group->member), *locked;
	const uint64_t now = weft_now();
	const bool waits = timeout && now - engine->lock_timed_out_at > IDLE_CHECK_MIN;

	locked = weft_engine_lock_remote_until(&group->member, waits ? now + timeout : now);
	if (!locked)
		engine->lock_timed_out_at = weft_now();
	return locked;
}

/* Like lock_briefly(), but a failure schedules a retry, later the longer the lock has been busy. */
static struct weft_engine *try_lock(struct weft_group *group, uint64_t timeout)
{
	struct weft_engine *engine = lock_briefly(group, timeout);

	if (engine) {
		group->lock_busy_since = 0;
		return engine;
	}
	if (!group->lock_busy_since)
		group->lock_busy_since = weft_now();
	group->service.postponement = 0;
	group->service.due = weft_now() + IDLE_CHECK_MIN +
			     weft_min((weft_now() - group->lock_busy_since) / 4, AUDIT_PERIOD);
	weft_service_watch_control(&group->service, false);
	return NULL;
}

/*
 * A thread that sleeps in a blocking call handles the group's input, so the service
 * thread need not wake for it too. Returns whether there is one, and then has it restart the idle
 * check.
 */
static bool leave_to_sleeper(const struct weft_group *group)
{
	for (uint32_t i = 0; i < group->waits.count; i++) {
		struct weft_wait *wait = group->waits.items[i];

		if (wait->sleepers) {
			wait->replaces_service = true;
			return true;
		}
	}
	return false;
}

void weft_async_progress_resume(struct weft_group *group)
{
	weft_service_schedule(&group->service,
			      weft_now() +
				      (group->auto_progress ? IDLE_CHECK_MIN : IDLE_CHECK_MANUAL));
}

static void make_progress(struct weft_group *group, bool audit)
{
	struct weft_engine *engine = try_lock(group, LOCK_TIMEOUT);
	bool watch_data;

	if (!engine)
		return;
	group->service.postponement = 0;
	if (audit)
		weft_poller_audit(&group->poller);
	run_round(group);
	if (audit)
		schedule_audit(group);
	update_socket(group);
	group->polls_seen = polls(group);
	/* An application that waits for the lock is active before it polls. */
	if (weft_lock_has_waiters(&engine->lock) && !group->async_rounds)
		group->idle_check_period = IDLE_CHECK_MIN;
	else
		group->idle_check_period = 0;
	if (has_socket_fd(group))
		group->idle_check_period = 0;
	watch_data = !group->idle_check_period &&
		     (has_socket_fd(group) || group->connecting || !leave_to_sleeper(group));
	weft_engine_unlock_remote(engine);
	if (group->idle_check_period)
		group->service.due = weft_now() + group->idle_check_period;
	weft_service_watch_data(&group->service, watch_data);
}

/*
 * Postpones async progress if the application is inside a call: with more ranks than cores it has
 * often lost its core there, and a wait for the lock would take cores from other ranks. The call
 * may be for another group of the engine, so this happens only a few times in a row.
 */
static bool postpone_for_call(struct weft_group *group)
{
	if (group->auto_progress || group->connecting || group->postponed == POSTPONEMENTS_MAX ||
	    !weft_lock_is_held(&weft_engine_of(&group->member)->lock)) {
		group->postponed = 0;
		return false;
	}
	group->service.due = weft_now() + (IDLE_CHECK_MANUAL << group->postponed++);
	return true;
}

static void run(struct weft_service_client *client, unsigned int events)
{
	struct weft_group *group = weft_container(client, struct weft_group, service);
	const bool active = !group->idle_check_period;
	bool peer_waiting = false;

	if (group->lock_busy_since)
		events |= WEFT_SERVICE_CONTROL;
	if (events & WEFT_SERVICE_CONTROL) {
		const bool control_disabled = group->lock_busy_since;
		struct weft_engine *engine = try_lock(group, LOCK_TIMEOUT);

		if (!engine)
			return;
		if (control_disabled)
			weft_service_watch_control(client, true);
		weft_poller_control(&group->poller);
		peer_waiting = group->poller.peer_waiting;
		group->peer_asked |= peer_waiting;
		group->poller.peer_waiting = false;
		update_socket(group);
		weft_engine_unlock_remote(engine);
	}
	/* Its owner may go to sleep in poll() at any time, and does not say so. */
	if (peer_waiting || (group->connecting && !active) ||
	    (has_socket_fd(group) && (events != WEFT_SERVICE_CONTROL || !active))) {
		make_progress(group, events & WEFT_SERVICE_TIME);
		return;
	}
	if (!(events & WEFT_SERVICE_TIME) && !(active && (events & WEFT_SERVICE_DATA)))
		return;
	if (polls(group) == group->polls_seen || group->async_rounds || group->connecting) {
		if (events != WEFT_SERVICE_TIME || !postpone_for_call(group))
			make_progress(group, events & WEFT_SERVICE_TIME);
		return;
	}
	if (active)
		weft_service_watch_data(client, false);
	leave_to_app(group);
}

/* The service thread's exit() callback. Returns whether the wait for this group is over. */
static bool drain(struct weft_service_client *client)
{
	struct weft_group *group = weft_container(client, struct weft_group, service);
	const bool given_up = group->exit_deadline && weft_now() >= group->exit_deadline;
	struct weft_engine *engine = try_lock(group, given_up ? 0 : LOCK_TIMEOUT);
	bool drained;

	if (engine || !group->exit_deadline)
		group->exit_deadline = weft_now() + EXIT_LOCK_TIMEOUT;
	if (!engine)
		return given_up;
	drained = weft_group_exit_step(group);
	weft_engine_unlock_remote(engine);
	if (!drained) {
		weft_service_watch_control(client, true);
		weft_service_watch_data(client, true);
	}
	return drained;
}

static void end(struct weft_service_client *client)
{
	static bool logged;
	struct weft_group *group = weft_container(client, struct weft_group, service);
	const bool given_up = group->lock_busy_since;
	struct weft_engine *engine = given_up ? NULL : try_lock(group, LOCK_TIMEOUT);

	if (engine) {
		weft_group_exit(group);
		weft_engine_unlock_remote(engine);
	}
	if (given_up && !logged)
		weft_warn_always(
			"exit() has interrupted a call on an endpoint: any messages that it has "
			"not delivered yet are lost\n");
	logged |= given_up;
}

void weft_async_progress_init(struct weft_group *group)
{
	group->service.run = run;
	group->service.drain = drain;
	group->service.end = end;
	group->service.control_fd = group->poller.control_fd;
	group->service.data_fd = group->poller.data_fd;
	if (group->connecting || has_socket_fd(group)) {
		group->idle_check_period = IDLE_CHECK_MIN;
		group->polls_seen = polls(group);
		group->service.due = 0;
	} else {
		leave_to_app(group);
	}
}
