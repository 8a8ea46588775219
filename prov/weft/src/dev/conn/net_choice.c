/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/net_choice.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "base/large_stack.h"
#include "base/log.h"
#include "base/param.h"
#include "dev/conn/routes.h"

static_assert(WEFT_NETS == 2, "an attempt alternates between two devices");

/*
 * The first device gets two rounds, so that one lost packet does not rule it out. While another
 * device waits, the second round has only the best route.
 */
#define FIRST_ROUNDS 2
/* Connections in a row that needed the second device or a later route, to make it the first. */
#define MISSES_MAX 2
#define BACKOFF_MAX 3
#define BACKLOG_TIMEOUT (8 * WEFT_SECOND)
#define REPORT_MAX 768

/* The result of the attempts on one device and one route. */
struct result {
	uint16_t error; /* the last errno, or 0 */
	uint8_t timeouts;
};

/* Devices are indexed by their place in nets.usable. */
struct weft_net_choice {
	struct weft_route routes[WEFT_ROUTES_MAX];
	struct result results[WEFT_NETS][WEFT_ROUTES_MAX];
	uint8_t route_count;
	uint8_t device_count;
	uint8_t first_route; /* with which each round starts */
	uint8_t rounds; /* passes through the routes so far, each on one device */
	uint8_t device; /* of the current attempt */
	uint8_t route;
	uint8_t refused_routes; /* a bit for each on which a host has refused */
};

/*
 * A host that refuses is probably the peer's, so the peer is probably gone. The other routes then
 * get only a few attempts.
 */
static bool is_open(const struct weft_net_choice *choice, size_t device, size_t route)
{
	const struct result *result = &choice->results[device][route];

	if (result->error != ETIMEDOUT)
		return !result->error;
	return result->timeouts < FIRST_ROUNDS || !(choice->refused_routes & ~(1U << route)) ||
	       (choice->refused_routes & 1U << route);
}

static size_t count_open(const struct weft_net_choice *choice, size_t device)
{
	size_t count = 0;

	for (size_t route = 0; device < choice->device_count && route < choice->route_count;
	     route++)
		count += is_open(choice, device, route);
	return count;
}

static size_t count_all_open(const struct weft_net_choice *choice)
{
	return count_open(choice, 0) + count_open(choice, 1);
}

/* Moves on to the first open route from the @step'th of the round. Returns false if there is none.
 */
static bool seek_route(struct weft_net_choice *choice, size_t step)
{
	for (; step < choice->route_count; step++) {
		const size_t route = (choice->first_route + step) % choice->route_count;

		if (is_open(choice, choice->device, route)) {
			choice->route = (uint8_t)route;
			return true;
		}
	}
	return false;
}

static void start_round(struct weft_net_choice *choice)
{
	choice->device = choice->rounds >= FIRST_ROUNDS && (choice->rounds - FIRST_ROUNDS) % 2 == 0;
	if (!count_open(choice, choice->device))
		choice->device = !choice->device;
	seek_route(choice, 0);
}

static void advance(struct weft_net_choice *choice)
{
	const size_t step = (choice->route + choice->route_count - choice->first_route) %
			    choice->route_count;

	if ((choice->rounds != FIRST_ROUNDS - 1 || !count_open(choice, !choice->device)) &&
	    seek_route(choice, step + 1))
		return;
	/* Once the timeouts have stopped growing, only the parity of the count matters. */
	choice->rounds += choice->rounds < UINT8_MAX ? 1 : -1;
	start_round(choice);
}

/* Returns the errno that rules a device out on @route before any attempt, or 0. */
static uint16_t known_error(const struct weft_conn *conn, enum weft_net_kind kind,
			    const struct weft_route *route)
{
	const struct weft_addr *bound = &conn->transport->bound;
	const struct weft_addr from = weft_addr_of(&route->from);

	if (kind == WEFT_NET_TCP)
		return conn->addr.instance && !weft_instance_has_tcp(conn->addr.instance) ?
			       ECONNREFUSED :
			       0;
	/* udp has one socket, for one family and perhaps for one address. */
	if (weft_sockaddr_family(&route->to) != bound->family)
		return EAFNOSUPPORT;
	return from.family && !weft_addr_is_wildcard(bound) && !weft_addr_same_ip(&from, bound) ?
		       EADDRNOTAVAIL :
		       0;
}

static int begin(struct weft_conn *conn)
{
	const struct weft_transport *transport = conn->transport;
	const struct weft_poller *poller = transport->poller;
	struct weft_net_choice *choice = calloc(1, sizeof(*choice));
	const int count = choice ? weft_routes_find(transport, &conn->addr, choice->routes) :
				   -FI_ENOMEM;

	if (count < 0) {
		free(choice);
		return count;
	}
	choice->route_count = (uint8_t)count;
	choice->device_count = (uint8_t)transport->nets.count;
	for (size_t device = 0; device < choice->device_count; device++) {
		for (size_t route = 0; route < choice->route_count; route++)
			choice->results[device][route].error = known_error(
				conn, transport->nets.usable[device]->kind, &choice->routes[route]);
	}
	if (!count_all_open(choice)) {
		const int error = choice->results[0][0].error;

		free(choice);
		return -error;
	}
	if (poller->route_misses >= MISSES_MAX && poller->last_route < count)
		choice->first_route = poller->last_route;
	choice->rounds = poller->net_misses >= MISSES_MAX ? FIRST_ROUNDS : 0;
	start_round(choice);
	conn->choice = choice;
	conn->first_failure = conn->first_failure ? conn->first_failure : weft_now();
	return 0;
}

void weft_net_choice_end(struct weft_conn *conn)
{
	free(conn->choice);
	conn->choice = NULL;
}

/* Returns how long the current attempt waits for an answer; or 0 to leave that to the device. */
static uint64_t timeout_of(const struct weft_conn *conn)
{
	const struct weft_net_choice *choice = conn->choice;
	const struct weft_net_ops *const *usable = conn->transport->nets.usable;
	const bool *passes = conn->transport->poller->net_passes;
	const struct weft_net_ops *ops = usable[choice->device];
	const bool others_refused = choice->refused_routes & ~(1U << choice->route);

	if (count_all_open(choice) > 1 ||
	    (others_refused && !(choice->refused_routes & 1U << choice->route)))
		return ops->answer_timeout
		       << weft_min(choice->rounds / (FIRST_ROUNDS + 1U), BACKOFF_MAX);
	if (choice->device_count == 1)
		return 0;
	/* A device that is known to pass has been refused, so the peer is most likely gone. */
	if (passes[usable[!choice->device]->kind] && !passes[ops->kind] &&
	    choice->results[!choice->device][choice->route].error == ECONNREFUSED)
		return ops->answer_timeout;
	/* tcp would wait for ever on a silent listener of another program. */
	return ops->kind == WEFT_NET_TCP ? weft_params.timeout_ms * WEFT_MS : 0;
}

static void await_answer(struct weft_conn *conn, uint64_t timeout)
{
	conn->deadline = weft_now() + timeout;
	weft_list_append(&conn->transport->unanswered, &conn->entry);
	weft_transport_set_timer(conn->transport, timeout);
}

int weft_net_choice_connect(struct weft_transport *transport, struct weft_conn *conn)
{
	const struct weft_net_ops *ops;
	uint64_t timeout;
	int ret;

	if (!transport->nets.count)
		return -FI_EHOSTUNREACH;
	ret = conn->choice ? 0 : begin(conn);
	if (!conn->choice)
		return ret;
	timeout = timeout_of(conn);
	if (timeout)
		await_answer(conn, timeout);

	ops = transport->nets.usable[conn->choice->device];
	if (ops->kind == WEFT_NET_UDP)
		ret = weft_transport_reopen_udp(transport);
	else
		weft_transport_release_udp(transport);
	return ret ? ret :
		     ops->connect(transport->nets.by_kind[ops->kind], conn,
				  &conn->choice->routes[conn->choice->route]);
}

/* Only a native address says that a listener which has not answered yet is weft's. */
static bool is_queued_at_peer(const struct weft_conn *conn)
{
	return conn->addr.instance && conn->chan && conn->chan->device->is_queued &&
	       conn->chan->device->is_queued(conn->chan);
}

/*
 * The peer's kernel answers for a stopped process too. At an alternate address, that may be another
 * host's kernel, so it counts only if no other attempt is left.
 */
static bool has_answer(const struct weft_conn *conn)
{
	const struct weft_net_choice *choice = conn->choice;
	const struct weft_addr to = weft_addr_of(&choice->routes[choice->route].to);

	if (conn->chan && conn->chan->device->has_answer(conn->chan))
		return true;
	return (weft_addr_same_ip(&to, &conn->addr) || count_open(choice, choice->device) == 1) &&
	       is_queued_at_peer(conn);
}

/*
 * Records that the current attempt has failed with @error. Returns false, having done nothing,
 * unless another device or route might succeed.
 */
static bool record(struct weft_conn *conn, int error)
{
	struct weft_net_choice *choice = conn->choice;
	struct result *result = &choice->results[choice->device][choice->route];
	/* A connected endpoint needs a descriptor on any device. */
	const bool lacks_fds = (error == -FI_EMFILE || error == -ENFILE) &&
			       !conn->transport->private_data;

	if (lacks_fds || error == -FI_ENODEV) {
		for (size_t route = 0; route < choice->route_count; route++)
			choice->results[choice->device][route].error = (uint16_t)-error;
		return true;
	}
	if (has_answer(conn)) {
		/* Another endpoint has answered, perhaps of another host with that private address.
		 */
		if (error != -FI_ECONNREFUSED || choice->route_count == 1)
			return false;
		choice->results[!choice->device][choice->route].error = ECONNREFUSED;
	} else if (error != -FI_ECONNREFUSED && error != -FI_EHOSTUNREACH &&
		   error != -FI_ETIMEDOUT && error != -FI_ENETUNREACH && error != -EAFNOSUPPORT &&
		   error != -EPROTO) {
		return false;
	}
	result->error = (uint16_t)-error;
	result->timeouts += error == -FI_ETIMEDOUT && result->timeouts < UINT8_MAX;
	if (error == -FI_ECONNREFUSED)
		choice->refused_routes |= 1U << choice->route;
	return true;
}

static int error_of(const struct weft_net_choice *choice, size_t device, size_t route)
{
	const int error = choice->results[device][route].error;

	return error ? error : ETIMEDOUT;
}

static void log_attempts(void *arg)
{
	const struct weft_conn *conn = arg;
	const struct weft_net_choice *choice = conn->choice;
	char report[REPORT_MAX] = "", text[WEFT_ADDR_MAX];
	size_t len = 0;

	for (size_t route = 0; route < choice->route_count; route++) {
		const struct weft_addr to = weft_addr_of(&choice->routes[route].to);

		weft_addr_text(&to, text);
		for (size_t device = 0; device < choice->device_count && len < sizeof(report);
		     device++)
			len += (size_t)snprintf(report + len, sizeof(report) - len,
						"%s%s to %s: %s", len ? "; " : "",
						conn->transport->nets.usable[device]->protocol,
						strstr(text, "//") + 2,
						fi_strerror(error_of(choice, device, route)));
	}
	weft_warn_always("no device reaches %s: %s\n", weft_addr_text(&conn->addr, text), report);
}

/* How much an error says of the peer. An answer says more than silence, and that than our limits.
 */
static int weight_of(int error)
{
	if (error == EMFILE || error == ENFILE || error == EAFNOSUPPORT || error == EADDRNOTAVAIL)
		return 0;
	if (error == ETIMEDOUT)
		return 1;
	return error == ECONNREFUSED ? 3 : 2;
}

static int give_up(struct weft_conn *conn)
{
	static atomic_flag logged_always = ATOMIC_FLAG_INIT;
	const struct weft_net_choice *choice = conn->choice;
	int error = error_of(choice, 0, 0);
	bool silent = false;

	for (size_t route = 0; route < choice->route_count; route++) {
		for (size_t device = 0; device < choice->device_count; device++) {
			const int other = error_of(choice, device, route);

			silent |= other == ETIMEDOUT && (choice->route_count == 1 ||
							 choice->refused_routes & 1U << route);
			if (weight_of(other) > weight_of(error) &&
			    (!route || other == ECONNREFUSED))
				error = other;
		}
	}
	/*
	 * Unless a host has refused, the network is at fault, and silence suggests a firewall. The
	 * first such failure is logged at every log level.
	 */
	if (choice->device_count * choice->route_count > 1 &&
	    (weft_log_enabled(FI_LOG_WARN, FI_LOG_EP_CTRL) ||
	     ((silent || (choice->route_count > 1 && error != ECONNREFUSED && weight_of(error))) &&
	      !atomic_flag_test_and_set(&logged_always))))
		weft_with_large_stack(log_attempts, conn);
	return -error;
}

int weft_net_choice_failed(struct weft_transport *transport, struct weft_conn *conn, int error)
{
	struct weft_net_choice *choice = conn->choice;
	bool was_last;

	if (!choice)
		return error;
	/* A listener that is busy has been reached, so the best device gets another chance. */
	if (error == -FI_EAGAIN && transport->private_data) {
		weft_net_choice_end(conn);
		return error;
	}
	was_last = count_all_open(choice) == 1;
	/* A listener that hangs up before it answers may be another program's, or a firewall's. */
	if (error == -FI_ECONNRESET && !has_answer(conn) && !was_last)
		error = -FI_ETIMEDOUT;
	if (!record(conn, error))
		return error;

	if (was_last || !count_all_open(choice) ||
	    (error == -FI_ETIMEDOUT && weft_params.timeout_ms &&
	     weft_now() - conn->first_failure >= weft_params.timeout_ms * WEFT_MS))
		return give_up(conn);
	advance(choice);
	return -FI_EINPROGRESS;
}

static void learn(struct weft_poller *poller, const struct weft_net_choice *choice)
{
	const struct result *first = &choice->results[0][choice->route];

	/* If what succeeded was silent too at first, the cause was an outage. */
	if (choice->results[choice->device][choice->route].error)
		return;
	if (!choice->device)
		poller->net_misses = 0;
	else if (first->error == ETIMEDOUT && poller->net_misses < MISSES_MAX)
		poller->net_misses++;
	if (!choice->route)
		poller->route_misses = 0;
	else if (choice->results[choice->device][0].error == ETIMEDOUT &&
		 poller->route_misses < MISSES_MAX)
		poller->route_misses++;
	poller->last_route = choice->route;
}

void weft_net_choice_established(struct weft_transport *transport, struct weft_conn *conn)
{
	const struct weft_net_ops *ops = conn->chan->device->net;

	if (ops)
		transport->poller->net_passes[ops->kind] = true;
	if (!conn->choice)
		return;
	if (ops && conn->state == WEFT_CONN_HELLO_SENT && !transport->introduced)
		learn(transport->poller, conn->choice);
	weft_list_detach(&conn->entry);
	weft_net_choice_end(conn);
}

/*
 * A listener with thousands of callers is slow to accept them, and its kernel drops SYNs beyond the
 * backlog. So a connected endpoint stays longer with a TCP that is known to get through.
 * Any endpoint stays longer at an alternate address, where the peer may not be enabled yet.
 */
static bool may_be_in_backlog(const struct weft_conn *conn, uint64_t now)
{
	const struct weft_device *device = conn->chan ? conn->chan->device : NULL;
	bool *passes = &conn->transport->poller->net_passes[WEFT_NET_TCP];

	if (!device || !device->is_queued || now - conn->first_failure >= BACKLOG_TIMEOUT)
		return false;
	if (!conn->transport->private_data)
		return is_queued_at_peer(conn);
	*passes |= device->is_queued(conn->chan);
	return *passes;
}

void weft_net_choice_expire(struct weft_transport *transport)
{
	const uint64_t now = weft_now();
	uint64_t next = WEFT_NEVER;
	struct weft_list due;

	weft_list_init(&due);
	weft_list_each(node, &transport->unanswered) {
		const struct weft_conn *conn = weft_container(node, struct weft_conn, entry);

		if (now >= conn->deadline)
			weft_list_move(&due, node);
		else
			next = weft_min(next, conn->deadline);
	}
	if (next != WEFT_NEVER)
		weft_transport_set_timer(transport, next - now);

	while (!weft_list_empty(&due)) {
		struct weft_conn *conn = weft_list_first(&due, struct weft_conn, entry);

		weft_list_detach(&conn->entry);
		if (has_answer(conn))
			continue;
		if (may_be_in_backlog(conn, now))
			await_answer(conn, conn->chan->device->net->answer_timeout);
		else
			weft_conn_fail(transport, conn, -FI_ETIMEDOUT);
	}
}
