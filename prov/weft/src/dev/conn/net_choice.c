/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/net_choice.h"

#include <errno.h>
#include <stdatomic.h>

#include <rdma/fi_errno.h>

#include "base/log.h"
#include "base/param.h"

static_assert(WEFT_NETS == 2, "an attempt alternates between two devices");

/* The first device gets two attempts, so that one lost packet does not rule it out. */
#define FIRST_TRIES 2
/* Connections in a row that needed the second device, after which attempts start there. */
#define MISSES_MAX 2
#define BACKOFF_MAX 3
#define BACKLOG_TIMEOUT (8 * WEFT_SECOND)

static bool was_refused(const struct weft_conn *conn, uint32_t index)
{
	return conn->net_errors[index] && conn->net_errors[index] != ETIMEDOUT;
}

/* Returns the index in nets.open of the device for the current attempt. */
static uint32_t index_of(const struct weft_conn *conn)
{
	if (was_refused(conn, 0) || was_refused(conn, 1))
		return was_refused(conn, 0);
	return conn->net_tries >= FIRST_TRIES && (conn->net_tries - FIRST_TRIES) % 2 == 0;
}

/* Returns how long the current attempt waits for an answer; or 0 to leave that to the device. */
static uint64_t timeout_of(const struct weft_conn *conn)
{
	const struct weft_nets *nets = &conn->transport->nets;
	const bool *passes = conn->transport->poller->net_passes;
	const uint32_t index = index_of(conn);
	const uint64_t timeout = nets->usable[index]->answer_timeout;

	if (!was_refused(conn, !index))
		return timeout << weft_min(conn->net_tries / (FIRST_TRIES + 1U), BACKOFF_MAX);
	/* A device that is known to pass has been refused, so the peer is most likely gone. */
	if (passes[nets->usable[!index]->kind] && conn->net_errors[!index] == ECONNREFUSED &&
	    !passes[nets->usable[index]->kind])
		return timeout;
	/* tcp would wait for ever on a silent listener of another program. */
	return nets->usable[index]->kind == WEFT_NET_TCP ? weft_params.timeout_ms * WEFT_MS : 0;
}

static void await_answer(struct weft_conn *conn, uint64_t timeout)
{
	conn->deadline = weft_now() + timeout;
	weft_list_append(&conn->transport->unanswered, &conn->entry);
	weft_transport_set_timer(conn->transport, timeout);
}

static int connect_on(struct weft_conn *conn, const struct weft_net_ops *ops)
{
	struct weft_transport *transport = conn->transport;
	int ret = 0;

	if (ops->kind == WEFT_NET_UDP)
		ret = weft_transport_reopen_udp(transport);
	else
		weft_transport_release_udp(transport);
	return ret ? ret : ops->connect(transport->nets.by_kind[ops->kind], conn);
}

int weft_net_choice_connect(struct weft_transport *transport, struct weft_conn *conn)
{
	const struct weft_nets *nets = &transport->nets;
	uint64_t timeout;

	if (nets->count < 2)
		return nets->count ? connect_on(conn, nets->usable[0]) : -FI_EHOSTUNREACH;

	if (!conn->choosing_net) {
		conn->choosing_net = true;
		conn->net_tries = transport->poller->net_misses >= MISSES_MAX ? FIRST_TRIES : 0;
		conn->net_errors[0] = conn->net_errors[1] = 0;
		conn->first_failure = conn->first_failure ? conn->first_failure : weft_now();
	}
	timeout = timeout_of(conn);
	if (timeout)
		await_answer(conn, timeout);
	return connect_on(conn, nets->usable[index_of(conn)]);
}

static bool has_answer(const struct weft_conn *conn)
{
	return conn->chan && conn->chan->device->has_answer(conn->chan);
}

/* Whether another device might succeed where the current attempt has failed with @error. */
static bool is_device_fault(const struct weft_conn *conn, int error)
{
	/* A connected endpoint needs a descriptor on any device. */
	if (error == -FI_EMFILE || error == -ENFILE)
		return !conn->transport->private_data;
	if (error == -FI_ENODEV)
		return true;
	return !has_answer(conn) &&
	       (error == -FI_ECONNREFUSED || error == -FI_EHOSTUNREACH || error == -FI_ETIMEDOUT ||
		error == -FI_ENETUNREACH || error == -EPROTO);
}

static int give_up(const struct weft_nets *nets, const struct weft_conn *conn)
{
	static atomic_flag logged_always = ATOMIC_FLAG_INIT;
	const uint32_t port = ntohs(conn->addr.port);
	const int errors[] = { conn->net_errors[0] ? conn->net_errors[0] : ETIMEDOUT,
			       conn->net_errors[1] ? conn->net_errors[1] : ETIMEDOUT };
	char text[WEFT_ADDR_MAX];

	/* Silence suggests a firewall, so the first such failure is logged at every log level. */
	if (weft_log_enabled(FI_LOG_WARN, FI_LOG_EP_CTRL) ||
	    ((errors[0] == ETIMEDOUT || errors[1] == ETIMEDOUT) &&
	     !atomic_flag_test_and_set(&logged_always)))
		weft_warn_always("no device reaches %s: %s port %u: %s; %s port %u: %s\n",
				 weft_addr_text(&conn->addr, text), nets->usable[0]->protocol, port,
				 fi_strerror(errors[0]), nets->usable[1]->protocol, port,
				 fi_strerror(errors[1]));
	return -(errors[0] == ETIMEDOUT || errors[0] == EMFILE ? errors[1] : errors[0]);
}

int weft_net_choice_failed(struct weft_transport *transport, struct weft_conn *conn, int error)
{
	const uint32_t index = conn->choosing_net ? index_of(conn) : 0;

	if (!conn->choosing_net)
		return error;
	/* A listener that hangs up before it answers may be another program's, or a firewall's. */
	if (error == -FI_ECONNRESET && !has_answer(conn) && !was_refused(conn, !index))
		error = -FI_ETIMEDOUT;
	/* A peer that is busy has got through, so the best device gets another chance. */
	if (error == -FI_EAGAIN && conn->transport->private_data)
		conn->choosing_net = false;
	if (!is_device_fault(conn, error))
		return error;

	conn->net_errors[index] = (uint16_t)-error;
	if (was_refused(conn, !index) ||
	    (error == -FI_ETIMEDOUT && weft_params.timeout_ms &&
	     weft_now() - conn->first_failure >= weft_params.timeout_ms * WEFT_MS))
		return give_up(&transport->nets, conn);
	/* Once the timeouts have stopped growing, only the parity of the count matters. */
	conn->net_tries += conn->net_tries < UINT8_MAX ? 1 : -1;
	return -FI_EINPROGRESS;
}

void weft_net_choice_established(struct weft_transport *transport, struct weft_conn *conn)
{
	const struct weft_net_ops *ops = conn->chan->device->net;

	if (ops)
		transport->poller->net_passes[ops->kind] = true;
	if (ops && conn->choosing_net && conn->state == WEFT_CONN_HELLO_SENT) {
		/* If the second device was silent too, the cause was an outage and no firewall. */
		if (!index_of(conn))
			transport->poller->net_misses = 0;
		else if (conn->net_errors[0] == ETIMEDOUT && !conn->net_errors[1] &&
			 transport->poller->net_misses < MISSES_MAX)
			transport->poller->net_misses++;
	}
	if (conn->choosing_net)
		weft_list_detach(&conn->entry);
	conn->choosing_net = false;
}

/*
 * A listener with thousands of callers is slow to accept them, and its kernel drops SYNs beyond the
 * backlog. So a connected endpoint stays longer with a TCP that is known to get through.
 */
static bool may_be_in_backlog(const struct weft_conn *conn, uint64_t now)
{
	const struct weft_device *device = conn->chan ? conn->chan->device : NULL;
	bool *passes = &conn->transport->poller->net_passes[WEFT_NET_TCP];

	if (!conn->transport->private_data || !device || !device->is_queued ||
	    now - conn->first_failure >= BACKLOG_TIMEOUT)
		return false;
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
