/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection state machine for every device: connect, accept, retry and disconnect. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "dev/conn/net_choice.h"
#include "dev/conn/unix_handshake.h"
#include "dev/registry.h"

#define RETRY_DELAY (10 * WEFT_MS)
/*
 * How long to retry after -FI_EISCONN: enough for the peer to detect that its old, conflicting
 * connection has ended.
 */
#define EISCONN_TIMEOUT (2 * WEFT_SECOND)
#define EVENTS_MAX 256

void weft_conn_init(struct weft_conn *conn, const struct weft_addr *addr)
{
	*conn = (struct weft_conn){ .addr = *addr, .unix_peer.socket = -1 };
	weft_list_init(&conn->entry);
}

/*
 * Closes the channel and the socket. The socket is removed from the epoll sets explicitly: a child
 * that is being forked may share it, and close() alone would then leave it registered.
 */
static void disconnect(struct weft_transport *transport, struct weft_conn *conn, bool orderly)
{
	const int socket = conn->unix_peer.socket;

	if (conn->chan) {
		weft_transport_remove_chan(transport, conn->chan);
		conn->chan->device->close(conn->chan, orderly);
		conn->chan = NULL;
		/*
		 * The peer may have consumed our wake-up request, and its wake-up byte is lost with
		 * the socket.
		 */
		weft_transport_wake(transport);
	}
	if (socket >= 0) {
		weft_epoll_set(transport->control_fd, EPOLL_CTL_DEL, socket, 0, NULL);
		weft_epoll_set(transport->data_fd, EPOLL_CTL_DEL, socket, 0, NULL);
		weft_fd_close(&conn->unix_peer.socket);
	}
	weft_tls_close(conn->tls);
	conn->tls = NULL;
	weft_list_detach(&conn->entry);
	conn->state = WEFT_CONN_IDLE;
}

void weft_conn_close(struct weft_transport *transport, struct weft_conn *conn, bool orderly)
{
	disconnect(transport, conn, orderly);
	conn->first_failure = 0;
	conn->requested = false;
	conn->use_net = false;
	conn->choosing_net = false;
	conn->wildcard_instance = false;
}

void weft_transport_set_timer(const struct weft_transport *transport, uint64_t wait)
{
	struct itimerspec timer = { 0 };
	uint64_t left;

	timerfd_gettime(transport->timer_fd, &timer);
	left = (uint64_t)timer.it_value.tv_sec * WEFT_SECOND + (uint64_t)timer.it_value.tv_nsec;
	/*
	 * Setting a timerfd discards an expiry that has not been read, so the wait is capped to
	 * bound the delay of that expiry's work.
	 */
	timer.it_value =
		weft_timespec(weft_min(weft_min(wait, 10 * RETRY_DELAY), left ? left : wait));
	timerfd_settime(transport->timer_fd, 0, &timer, NULL);
}

void weft_transport_retry_soon(const struct weft_transport *transport)
{
	weft_transport_set_timer(transport, RETRY_DELAY / 2 + weft_random() % RETRY_DELAY);
}

/* Returns true if a retry may succeed: both sides connected at once, or an old channel remains. */
static bool is_transient(const struct weft_conn *conn, int error)
{
	if (error == -FI_EISCONN)
		return weft_now() < conn->first_failure + EISCONN_TIMEOUT;
	/*
	 * A peer also resets an attempt that it drops for another. If it died, the retry finds out.
	 */
	return error == -FI_EAGAIN || error == -FI_ECONNRESET;
}

void weft_conn_fail(struct weft_transport *transport, struct weft_conn *conn, int error)
{
	if (conn->state == WEFT_CONN_UP || !conn->requested) {
		transport->callbacks->down(transport, conn, error);
		return;
	}
	if (!conn->first_failure)
		conn->first_failure = weft_now();
	/* A same-host peer that allows no same-host device may still allow the network device. */
	if (error == -FI_ENODEV && conn->unix_peer.socket >= 0 && transport->nets.count) {
		conn->use_net = true;
		error = -FI_EAGAIN;
	}
	/*
	 * The peer may have rejected us only because we lacked its instance id, which we now have.
	 */
	if (error == -FI_EACCES && conn->wildcard_instance && conn->addr.instance)
		error = -FI_EAGAIN;
	error = weft_net_choice_failed(transport, conn, error);
	if (error == -FI_EINPROGRESS) {
		disconnect(transport, conn, false);
		weft_conn_connect_later(transport, conn, 1);
		return;
	}
	if (is_transient(conn, error)) {
		if (weft_now() < conn->first_failure + WEFT_CONN_TIMEOUT) {
			disconnect(transport, conn, false);
			if (weft_list_empty(&transport->retry_list))
				weft_transport_retry_soon(transport);
			weft_list_append(&transport->retry_list, &conn->entry);
			conn->state = WEFT_CONN_RETRY_WAIT;
			return;
		}
		error = -FI_ETIMEDOUT;
	}
	transport->callbacks->down(transport, conn, error);
}

void weft_chan_set_error(struct weft_chan *chan, int error)
{
	if (chan->error)
		return;
	chan->error = error;
	weft_list_move(&chan->transport->failed, &chan->conn->entry);
	weft_transport_request_progress(chan->transport);
	weft_transport_wake(chan->transport);
}

void weft_transport_report_failed(struct weft_transport *transport)
{
	while (!weft_list_empty(&transport->failed)) {
		struct weft_conn *conn = weft_list_first(&transport->failed, struct weft_conn,
							 entry);

		weft_chan_revoke_cma(conn->chan);
		if (weft_chan_cma_in_flight(conn->chan)) {
			weft_list_move(&transport->revoking, &conn->entry);
			weft_transport_retry_soon(transport);
		} else {
			transport->callbacks->down(transport, conn, conn->chan->error);
		}
	}
}

void weft_conn_attach_chan(struct weft_transport *transport, struct weft_conn *conn,
			   const struct weft_device *device)
{
	struct weft_chan *chan = conn->chan;

	chan->conn = conn;
	chan->transport = transport;
	chan->device = device;
	weft_transport_add_chan(transport, chan);
}

void weft_conn_established(struct weft_transport *transport, struct weft_conn *conn)
{
	weft_net_choice_established(transport, conn);
	conn->state = WEFT_CONN_UP;
	/* A doorbell bit that the peer set before the connection was up has been ignored. */
	weft_transport_mark_ready(transport, conn->chan);
	transport->callbacks->up(transport, conn);
}

/*
 * Returns true if an incoming request from @from may take over @conn. If both sides connect at
 * once, the attempt from the lower port number wins on one host, and that from the lower instance
 * id between hosts.
 */
static bool yields_to(const struct weft_transport *transport, const struct weft_conn *conn,
		      const struct weft_addr *from)
{
	if (conn->state != WEFT_CONN_HELLO_SENT)
		return conn->state == WEFT_CONN_IDLE || conn->state == WEFT_CONN_RETRY_WAIT;
	if (from->host == transport->host->id)
		return ntohs(from->port) < ntohs(transport->addr.port);
	return memcmp(&from->instance, &transport->addr.instance, sizeof(from->instance)) < 0;
}

static bool reaches(const struct weft_transport *transport, const struct weft_addr *addr)
{
	return addr->host == transport->host->id ? transport->local : transport->remote;
}

int weft_conn_accept(struct weft_transport *transport, const struct weft_conn_req *req,
		     struct weft_conn **conn)
{
	int ret;

	*conn = NULL;
	if (req->role.kind != transport->role.kind ||
	    req->role.peer_context != transport->role.context || !reaches(transport, req->from))
		return -FI_ECONNREFUSED;
	ret = transport->callbacks->conn_request(transport, req, conn);
	if (ret)
		return ret;
	if (!yields_to(transport, *conn, req->from))
		return -FI_EAGAIN;
	disconnect(transport, *conn, false);
	(*conn)->addr = *req->from;
	(*conn)->auth = req->auth;
	(*conn)->state = WEFT_CONN_OFFER_SENT;
	return 0;
}

static void start_connect(struct weft_transport *transport, struct weft_conn *conn)
{
	const bool use_net = conn->use_net || weft_devices_prefer_net();
	int ret;

	conn->wildcard_instance = !conn->addr.instance;
	if ((transport->creds.count || conn->auth) &&
	    !weft_creds_psk_by_key(&transport->creds, conn->auth))
		ret = -FI_EACCES;
	else if (!reaches(transport, &conn->addr))
		ret = -FI_EHOSTUNREACH;
	else if (conn->addr.host == transport->host->id &&
		 (!use_net || conn->addr.port == transport->addr.port))
		ret = weft_unix_handshake_connect(transport, conn);
	else
		ret = weft_net_choice_connect(transport, conn);
	if (ret)
		weft_conn_fail(transport, conn, ret);
}

void weft_conn_connect(struct weft_transport *transport, struct weft_conn *conn)
{
	conn->requested = true;
	if (conn->state == WEFT_CONN_IDLE)
		start_connect(transport, conn);
}

void weft_conn_connect_later(struct weft_transport *transport, struct weft_conn *conn,
			     uint64_t wait)
{
	conn->requested = true;
	conn->state = WEFT_CONN_RETRY_WAIT;
	weft_list_append(&transport->retry_list, &conn->entry);
	weft_transport_set_timer(transport, wait);
}

void weft_conn_watch(const struct weft_conn *conn)
{
	if (conn->state == WEFT_CONN_UP && conn->chan->device->watch)
		conn->chan->device->watch(conn->chan);
}

struct weft_addr weft_conn_reconnect_addr(const struct weft_conn *conn)
{
	const struct weft_chan *chan = conn->chan;
	struct weft_addr addr = conn->addr;

	if (addr.host != chan->transport->host->id && chan->device->get_peer_ip)
		chan->device->get_peer_ip(chan, &addr);
	return addr;
}

static void handle_timer(struct weft_transport *transport)
{
	struct weft_list due;

	weft_event_clear(transport->timer_fd);
	if (weft_transport_listen(transport, &transport->nets))
		weft_transport_retry_soon(transport);
	weft_unix_handshake_expire(transport);
	weft_net_choice_expire(transport);
	weft_list_splice(&transport->failed, &transport->revoking);
	weft_transport_report_failed(transport);
	weft_list_init(&due);
	weft_list_splice(&due, &transport->retry_list);
	while (!weft_list_empty(&due)) {
		struct weft_conn *conn = weft_list_first(&due, struct weft_conn, entry);

		disconnect(transport, conn, false);
		start_connect(transport, conn);
	}
}

/*
 * Takes one event at a time, because handling one may free the connection that another refers to.
 */
void weft_transport_control(struct weft_transport *transport)
{
	struct epoll_event event;

	for (int i = 0; i < EVENTS_MAX && epoll_wait(transport->control_fd, &event, 1, 0) == 1;
	     i++) {
		struct weft_net *net = weft_net_of_tag(transport, event.data.ptr);

		if (event.data.ptr == &transport->listen_fd)
			weft_unix_handshake_accept(transport);
		else if (event.data.ptr == &transport->timer_fd)
			handle_timer(transport);
		else if (net)
			net->ops->control(net);
		else
			weft_unix_handshake_handle_event(transport, event.data.ptr);
	}
}
