/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/async_progress.h"

#include "base/clock.h"
#include "base/log.h"
#include "proto/ep/linger.h"
#include "proto/ep/progress.h"
#include "proto/ep_types/socket.h"

/*
 * Periods between checks that the application polls. Each check may preempt the application, so
 * with FI_PROGRESS_AUTO the period doubles from the minimum while the application keeps polling.
 */
#define IDLE_CHECK_MIN WEFT_MS
#define IDLE_CHECK_AUTO (8 * WEFT_MS)
#define IDLE_CHECK_MANUAL (32 * WEFT_MS)
#define POSTPONEMENTS_MAX 4
/*
 * First periods of weft_transport_audit() during async progress, which then quadruple. The poll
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

static uint32_t polls(const struct weft_ep *ep)
{
	return atomic_load_explicit(&ep->polls, memory_order_relaxed);
}

/*
 * A connecting endpoint needs async progress: the application waits on an EQ, which polls nothing.
 */
static bool is_connecting(const struct weft_ep *ep)
{
	return weft_ep_is_connected_kind(ep) && ep->cm.state < WEFT_CM_CONNECTED;
}

/* Leaves progress to the application, and schedules the next check that it still polls. */
static void leave_to_app(struct weft_ep *ep)
{
	if (ep->attr.auto_progress)
		ep->idle_check_period = weft_min(
			weft_max(2 * ep->idle_check_period, IDLE_CHECK_MIN), IDLE_CHECK_AUTO);
	else
		ep->idle_check_period = IDLE_CHECK_MANUAL;
	ep->service.postponement = ep->idle_check_period >= IDLE_CHECK_AUTO ?
					   ep->idle_check_period :
					   0;
	ep->async_rounds = 0;
	ep->audit_period = 0;
	ep->peer_asked = false;
	ep->postponed = 0;
	ep->polls_seen = polls(ep);
	ep->service.due = weft_now() + ep->idle_check_period;
}

static bool has_wait_fd(const struct weft_cq *cq)
{
	return cq && cq->wait.fd >= 0;
}

/* Whether input may wait for the application's next call, or until a peer asks for progress. */
static bool input_can_wait(const struct weft_ep *ep)
{
	if (ep->attr.auto_progress || ep->attr.kind != WEFT_EP_RDM || ep->socket ||
	    ep->peer_asked || ep->rma_requests || ep->has_triggers || ep->rx_owner->has_triggers ||
	    has_wait_fd(ep->tx.cq) || has_wait_fd(ep->rx.cq) || !weft_list_empty(&ep->busy_peers))
		return false;
	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if (ep->cntrs[role] &&
		    (ep->cntrs[role]->trigger_count || ep->cntrs[role]->wait.fd >= 0))
			return false;
	}
	return !ep->tx_count;
}

static void schedule_audit(struct weft_ep *ep)
{
	const uint64_t first = input_can_wait(ep) ? AUDIT_PERIOD_LAZY : AUDIT_PERIOD;

	ep->audit_period = weft_min(weft_max(4 * ep->audit_period, first), AUDIT_PERIOD_MAX);
	ep->service.due = weft_now() + ep->audit_period;
}

/*
 * Runs one round of async progress, and updates ep->async_rounds. The round uses up one, and so
 * does each RMA request that the application has handled since the previous round.
 */
static void run_round(struct weft_ep *ep)
{
	const uint64_t before = ep->rma_requests;
	const size_t used = before - ep->rma_requests_seen + 1;

	weft_ep_catch_up(ep);
	weft_ep_arm(ep, input_can_wait(ep));
	ep->rma_requests_seen = ep->rma_requests;
	if (ep->attr.auto_progress)
		ep->async_rounds = (uint32_t)weft_min(
			ep->async_rounds + (ep->rma_requests - before) * ROUNDS_PER_REQUEST,
			ROUNDS_MAX);
	ep->async_rounds -= (uint32_t)weft_min(ep->async_rounds, ep->idle_check_period ? 1 : used);
}

/*
 * Locks the engine within @timeout, or returns NULL. Does not wait if the same engine has just
 * timed out, so that its endpoints do not each cost a full timeout.
 */
static struct weft_engine *lock_briefly(struct weft_ep *ep, uint64_t timeout)
{
	struct weft_engine *engine = weft_engine_of(&ep->member), *locked;
	const uint64_t now = weft_now();
	const bool waits = timeout && now - engine->lock_timed_out_at > IDLE_CHECK_MIN;

	locked = weft_engine_lock_remote_until(&ep->member, waits ? now + timeout : now);
	if (!locked)
		engine->lock_timed_out_at = weft_now();
	return locked;
}

/* Like lock_briefly(), but a failure schedules a retry, later the longer the lock has been busy. */
static struct weft_engine *try_lock(struct weft_ep *ep, uint64_t timeout)
{
	struct weft_engine *engine = lock_briefly(ep, timeout);

	if (engine) {
		ep->lock_busy_since = 0;
		return engine;
	}
	if (!ep->lock_busy_since)
		ep->lock_busy_since = weft_now();
	ep->service.postponement = 0;
	ep->service.due = weft_now() + IDLE_CHECK_MIN +
			  weft_min((weft_now() - ep->lock_busy_since) / 4, AUDIT_PERIOD);
	weft_service_watch_control(&ep->service, false);
	return NULL;
}

/*
 * A thread that sleeps in a blocking call on @cq handles the endpoint's input, so the service
 * thread need not wake for it too. Returns whether there is one, and then has it restart the idle
 * check.
 */
static bool leave_to_sleeper(struct weft_cq *cq)
{
	if (!cq || !cq->wait.sleepers)
		return false;
	cq->wait.replaces_service = true;
	return true;
}

void weft_async_progress_resume(struct weft_ep *ep)
{
	if (ep->running)
		weft_service_schedule(&ep->service,
				      weft_now() + (ep->attr.auto_progress ? IDLE_CHECK_MIN :
									     IDLE_CHECK_MANUAL));
}

static void make_progress(struct weft_ep *ep, bool audit)
{
	struct weft_engine *engine = try_lock(ep, LOCK_TIMEOUT);
	bool watch_data;

	if (!engine)
		return;
	ep->service.postponement = 0;
	if (audit)
		weft_transport_audit(&ep->transport);
	run_round(ep);
	if (audit)
		schedule_audit(ep);
	weft_socket_update(ep);
	ep->polls_seen = polls(ep);
	/* An application that waits for the lock is active before it polls. */
	if (weft_lock_has_waiters(&engine->lock) && !ep->async_rounds)
		ep->idle_check_period = IDLE_CHECK_MIN;
	else
		ep->idle_check_period = 0;
	if (weft_socket_has_fd(ep))
		ep->idle_check_period = 0;
	watch_data = !ep->idle_check_period &&
		     (weft_socket_has_fd(ep) || is_connecting(ep) || ep->closing ||
		      !(leave_to_sleeper(ep->rx.cq) || leave_to_sleeper(ep->tx.cq)));
	weft_engine_unlock_remote(engine);
	if (ep->idle_check_period)
		ep->service.due = weft_now() + ep->idle_check_period;
	weft_service_watch_data(&ep->service, watch_data);
}

/*
 * Postpones async progress if the application is inside a call: with more ranks than cores it has
 * often lost its core there, and a wait for the lock would take cores from other ranks. The call
 * may be for another endpoint of the engine, so this happens only a few times in a row.
 */
static bool postpone_for_call(struct weft_ep *ep)
{
	if (ep->attr.auto_progress || is_connecting(ep) || ep->postponed == POSTPONEMENTS_MAX ||
	    !weft_lock_is_held(&weft_engine_of(&ep->member)->lock)) {
		ep->postponed = 0;
		return false;
	}
	ep->service.due = weft_now() + (IDLE_CHECK_MANUAL << ep->postponed++);
	return true;
}

static void run(struct weft_service_client *client, unsigned int events)
{
	struct weft_ep *ep = weft_container(client, struct weft_ep, service);
	const bool active = !ep->idle_check_period;
	bool peer_waiting = false;

	if (ep->lock_busy_since)
		events |= WEFT_SERVICE_CONTROL;
	if (events & WEFT_SERVICE_CONTROL) {
		const bool control_disabled = ep->lock_busy_since;
		struct weft_engine *engine = try_lock(ep, LOCK_TIMEOUT);

		if (!engine)
			return;
		/*
		 * Until the endpoint runs, another thread may be opening its devices. That thread
		 * then enables control events itself.
		 */
		if (ep->running && control_disabled)
			weft_service_watch_control(client, true);
		if (ep->running)
			weft_transport_control(&ep->transport);
		peer_waiting = ep->transport.peer_waiting;
		ep->peer_asked |= peer_waiting;
		ep->transport.peer_waiting = false;
		weft_socket_update(ep);
		weft_engine_unlock_remote(engine);
	}
	/* Its owner may go to sleep in poll() at any time, and does not say so. */
	if (peer_waiting ||
	    (weft_socket_has_fd(ep) && (events != WEFT_SERVICE_CONTROL || !active))) {
		make_progress(ep, events & WEFT_SERVICE_TIME);
		return;
	}
	if (!(events & WEFT_SERVICE_TIME) && !(active && (events & WEFT_SERVICE_DATA)))
		return;
	if (polls(ep) == ep->polls_seen || ep->async_rounds || is_connecting(ep)) {
		if (events != WEFT_SERVICE_TIME || !postpone_for_call(ep))
			make_progress(ep, events & WEFT_SERVICE_TIME);
		return;
	}
	if (active)
		weft_service_watch_data(client, false);
	leave_to_app(ep);
}

/* The service thread's exit() callback. Returns whether the wait for this endpoint is over. */
static bool drain(struct weft_service_client *client)
{
	struct weft_ep *ep = weft_container(client, struct weft_ep, service);
	const bool given_up = ep->exit_deadline && weft_now() >= ep->exit_deadline;
	struct weft_engine *engine = try_lock(ep, given_up ? 0 : LOCK_TIMEOUT);
	bool drained;

	if (engine || !ep->exit_deadline)
		ep->exit_deadline = weft_now() + EXIT_LOCK_TIMEOUT;
	if (!engine)
		return given_up;
	drained = weft_ep_exit_step(ep);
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
	struct weft_ep *ep = weft_container(client, struct weft_ep, service);
	const bool given_up = ep->lock_busy_since;
	struct weft_engine *engine = given_up ? NULL : try_lock(ep, LOCK_TIMEOUT);

	if (engine) {
		weft_ep_exit(ep);
		weft_engine_unlock_remote(engine);
	}
	if (given_up && !logged)
		weft_warn_always(
			"exit() has interrupted a call on an endpoint: any messages that it has "
			"not delivered yet are lost\n");
	logged |= given_up;
}

int weft_async_progress_start(struct weft_ep *ep)
{
	/* Another thread may already poll the endpoint's CQ, and so use the client's atomic fields.
	 */
	ep->service.run = run;
	ep->service.drain = drain;
	ep->service.end = end;
	ep->service.control_fd = ep->transport.control_fd;
	ep->service.data_fd = ep->transport.data_fd;
	if (is_connecting(ep) || weft_socket_has_fd(ep)) {
		ep->idle_check_period = IDLE_CHECK_MIN;
		ep->polls_seen = polls(ep);
		ep->service.due = 0;
	} else {
		leave_to_app(ep);
	}
	return weft_service_join(&ep->service);
}
