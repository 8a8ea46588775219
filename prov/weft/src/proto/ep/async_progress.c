/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/async_progress.h"

#include "base/clock.h"
#include "base/log.h"
#include "proto/ep/linger.h"
#include "proto/ep/progress.h"
#include "proto/ep_types/socket.h"

/* Each look takes the processor from a polling owner, so they grow rarer while it stays. */
#define PATIENCE_MIN WEFT_MS
#define PATIENCE_AUTO (8 * WEFT_MS)
#define PATIENCE_MANUAL (32 * WEFT_MS)
#define AUDIT_PERIOD (250 * WEFT_MS)
/* How long it waits for an engine at a time, and at exit in all. */
#define LOCK_PATIENCE (20 * WEFT_MS)
#define EXIT_LOCK_PATIENCE (2 * WEFT_SECOND)

/* A request that the owner left to us buys this many more turns, up to the maximum. */
#define TURNS_PER_REQUEST 8
#define TURNS_MAX 32

static uint32_t polls(const struct weft_ep *ep)
{
	return atomic_load_explicit(&ep->polls, memory_order_relaxed);
}

/* Its owner waits on an event queue, which drives nothing. */
static bool is_connecting(const struct weft_ep *ep)
{
	return weft_ep_is_connected_kind(ep) && ep->cm.state < WEFT_CM_CONNECTED;
}

static void stand_back(struct weft_ep *ep)
{
	if (ep->attr.automatic)
		ep->patience = weft_min(weft_max(2 * ep->patience, PATIENCE_MIN), PATIENCE_AUTO);
	else
		ep->patience = PATIENCE_MANUAL;
	ep->turns = 0;
	ep->polls_seen = polls(ep);
	ep->service.due = weft_now() + ep->patience;
}

/* Each turn uses one up, and so does each request that the owner served since the last. */
static void catch_up(struct weft_ep *ep)
{
	const uint64_t before = ep->requests_seen;
	const size_t used = before - ep->requests_then + 1;

	weft_ep_catch_up(ep);
	ep->requests_then = ep->requests_seen;
	if (ep->attr.automatic)
		ep->turns = (uint32_t)weft_min(
			ep->turns + (ep->requests_seen - before) * TURNS_PER_REQUEST, TURNS_MAX);
	ep->turns -= (uint32_t)weft_min(ep->turns, ep->patience ? 1 : used);
}

/*
 * An engine that has just been waited for in vain is not waited for again by each of its endpoints.
 */
static struct weft_engine *visit_briefly(struct weft_ep *ep, uint64_t patience)
{
	struct weft_engine *engine = weft_engine_of(&ep->member), *visited;
	const uint64_t now = weft_now();
	const bool waits = patience && now - engine->refused > PATIENCE_MIN;

	visited = weft_visit_until(&ep->member, waits ? now + patience : now);
	if (!visited)
		engine->refused = weft_now();
	return visited;
}

/* Returns NULL if the engine stays held. The longer that lasts, the later the next try comes. */
static struct weft_engine *try_visit(struct weft_ep *ep, uint64_t patience)
{
	struct weft_engine *engine = visit_briefly(ep, patience);

	if (engine) {
		ep->locked_out = 0;
		return engine;
	}
	if (!ep->locked_out)
		ep->locked_out = weft_now();
	ep->service.due = weft_now() + PATIENCE_MIN +
			  weft_min((weft_now() - ep->locked_out) / 4, AUDIT_PERIOD);
	weft_service_watch_control(&ep->service, false);
	return NULL;
}

static void stand_in(struct weft_ep *ep, bool audit)
{
	struct weft_engine *engine = try_visit(ep, LOCK_PATIENCE);

	if (!engine)
		return;
	if (audit) {
		weft_port_audit(&ep->port);
		ep->service.due = weft_now() + AUDIT_PERIOD;
	}
	catch_up(ep);
	weft_socket_review(ep);
	ep->polls_seen = polls(ep);
	/* An owner that wants the lock is back, though it has not polled yet. */
	ep->patience = weft_lock_wanted(&engine->lock) && !ep->turns ? PATIENCE_MIN : 0;
	if (weft_socket_is_watched(ep))
		ep->patience = 0;
	weft_end_visit(engine);
	if (ep->patience)
		ep->service.due = weft_now() + ep->patience;
	weft_service_watch_data(&ep->service, !ep->patience);
}

static void run(struct weft_service_client *client, unsigned int events)
{
	struct weft_ep *ep = weft_container(client, struct weft_ep, service);
	const bool standing_in = !ep->patience;

	if (ep->locked_out)
		events |= WEFT_SERVICE_CONTROL;
	if (events & WEFT_SERVICE_CONTROL) {
		const bool unwatched = ep->locked_out;
		struct weft_engine *engine = try_visit(ep, LOCK_PATIENCE);

		if (!engine)
			return;
		/*
		 * Until it runs, another thread may be opening its devices. That starts the watch.
		 */
		if (ep->running && unwatched)
			weft_service_watch_control(client, true);
		if (ep->running)
			weft_port_control(&ep->port);
		weft_socket_review(ep);
		weft_end_visit(engine);
	}
	/* Its owner may go to sleep in poll() at any time, and does not say so. */
	if (weft_socket_is_watched(ep) && (events != WEFT_SERVICE_CONTROL || !standing_in)) {
		stand_in(ep, events & WEFT_SERVICE_TIME);
		return;
	}
	if (!(events & WEFT_SERVICE_TIME) && !(standing_in && (events & WEFT_SERVICE_DATA)))
		return;
	if (polls(ep) == ep->polls_seen || ep->turns || is_connecting(ep)) {
		stand_in(ep, events & WEFT_SERVICE_TIME);
		return;
	}
	if (standing_in)
		weft_service_watch_data(client, false);
	stand_back(ep);
}

static bool drain(struct weft_service_client *client)
{
	struct weft_ep *ep = weft_container(client, struct weft_ep, service);
	const bool given_up = ep->exit_deadline && weft_now() >= ep->exit_deadline;
	struct weft_engine *engine = try_visit(ep, given_up ? 0 : LOCK_PATIENCE);
	bool drained;

	if (engine || !ep->exit_deadline)
		ep->exit_deadline = weft_now() + EXIT_LOCK_PATIENCE;
	if (!engine)
		return given_up;
	drained = weft_ep_exit_step(ep);
	weft_end_visit(engine);
	if (!drained) {
		weft_service_watch_control(client, true);
		weft_service_watch_data(client, true);
	}
	return drained;
}

static void end(struct weft_service_client *client)
{
	static bool complained;
	struct weft_ep *ep = weft_container(client, struct weft_ep, service);
	const bool given_up = ep->locked_out;
	struct weft_engine *engine = given_up ? NULL : try_visit(ep, LOCK_PATIENCE);

	if (engine) {
		weft_ep_exit(ep);
		weft_end_visit(engine);
	}
	if (given_up && !complained)
		weft_complain(
			"exit() has interrupted a call on an endpoint: any messages that it has "
			"not delivered yet are lost\n");
	complained |= given_up;
}

int weft_cover_start(struct weft_ep *ep)
{
	ep->service = (struct weft_service_client){
		.run = run,
		.drain = drain,
		.end = end,
		.control_fd = ep->port.control_fd,
		.data_fd = ep->port.data_fd,
	};
	stand_back(ep);
	if (is_connecting(ep) || weft_socket_is_watched(ep))
		ep->service.due = 0;
	return weft_service_join(&ep->service);
}
