/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection state machine for every device: connect, accept, retry and disconnect. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "dev/conn/net_choice.h"
#include "dev/conn/unix_handshake.h"
#include "dev/registry.h"

#define RETRY_DELAY (10 * WEFT_MS)
#define RETRY_DELAY_MAX (400 * WEFT_MS)

void weft_conn_init(struct weft_transport *transport, struct weft_conn *conn,
		    const struct weft_addr *addr)
{
	*conn = (struct weft_conn){ .addr = *addr,
				    .transport = transport,
				    .unix_peer.socket = -1,
				    .event.handle = weft_unix_handshake_handle_event };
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
		weft_poller_remove_chan(transport->poller, conn->chan);
		conn->chan->device->close(conn->chan, orderly);
		conn->chan = NULL;
		/*
		 * The peer may have consumed our wake-up request, and its wake-up byte is lost with
		 * the socket.
		 */
		weft_poller_wake(transport->poller);
	}
	if (socket >= 0) {
		weft_poller_unwatch(transport->poller, socket);
		weft_epoll_set(transport->poller->data_fd, EPOLL_CTL_DEL, socket, 0, NULL);
		weft_fd_close(&conn->unix_peer.socket);
	}
	weft_tls_close(conn->tls);
	conn->tls = NULL;
	free(conn->unsent);
	conn->unsent = NULL;
	weft_list_detach(&conn->entry);
	conn->state = WEFT_CONN_IDLE;
}

void weft_conn_close(struct weft_transport *transport, struct weft_conn *conn, bool orderly)
{
	disconnect(transport, conn, orderly);
	conn->first_failure = 0;
	conn->requested = false;
	conn->use_net = false;
	conn->use_ip_name = false;
	weft_net_choice_end(conn);
	conn->wildcard_instance = false;
}

void weft_transport_set_timer(struct weft_transport *transport, uint64_t wait)
{
	weft_timer_reduce(transport->poller, &transport->timer, weft_now() + wait);
}

void weft_transport_retry_soon(struct weft_transport *transport)
{
	weft_transport_set_timer(transport, RETRY_DELAY / 2 + weft_random() % RETRY_DELAY);
}

/* A listener may have thousands of callers waiting, so theirs is an exponential backoff. */
static void set_retry_timer(const struct weft_conn *conn)
{
	const uint64_t delay = weft_min((weft_now() - conn->first_failure) / 2, RETRY_DELAY_MAX);

	if (conn->transport->private_data && delay > RETRY_DELAY)
		weft_transport_set_timer(conn->transport, delay / 2 + weft_random() % delay);
	else
		weft_transport_retry_soon(conn->transport);
}

/* Returns true if a retry may succeed: both sides connected at once, or an old channel remains. */
static bool is_transient(int error)
{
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
	if (weft_unix_handshake_tries_ip_name(conn, &error))
		error = -FI_EINPROGRESS;
	else
		error = weft_net_choice_failed(transport, conn, error);
	if (error == -FI_EINPROGRESS) {
		disconnect(transport, conn, false);
		weft_conn_connect_later(transport, conn, 1);
		return;
	}
	if (is_transient(error)) {
		if (weft_now() < conn->first_failure + WEFT_CONN_TIMEOUT) {
			disconnect(transport, conn, false);
			if (weft_list_empty(&transport->retry_list))
				set_retry_timer(conn);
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
	weft_list_move(&chan->transport->poller->failed, &chan->conn->entry);
	weft_poller_request_progress(chan->transport->poller);
	weft_poller_wake(chan->transport->poller);
}

void weft_poller_report_failed(struct weft_poller *poller)
{
	while (!weft_list_empty(&poller->failed)) {
		struct weft_conn *conn = weft_list_first(&poller->failed, struct weft_conn, entry);
		struct weft_transport *transport = conn->transport;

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
	weft_poller_add_chan(transport->poller, chan);
}

void weft_conn_established(struct weft_transport *transport, struct weft_conn *conn)
{
	weft_net_choice_established(transport, conn);
	if (!conn->chan->device->net || conn->chan->device->net->kind != WEFT_NET_UDP)
		weft_transport_release_udp(transport);
	conn->state = WEFT_CONN_UP;
	/* A doorbell bit that the peer set before the connection was up has been ignored. */
	weft_poller_mark_ready(transport->poller, conn->chan);
	transport->callbacks->up(transport, conn);
}

/*
 * Returns true if an incoming request from @from may take over @conn. If both sides connect at
 * once, the attempt from the lower port number wins on one host, and that from the lower instance
 * id otherwise.
 */
static bool yields_to(const struct weft_transport *transport, const struct weft_conn *conn,
		      const struct weft_addr *from)
{
	if (conn->state != WEFT_CONN_HELLO_SENT)
		return conn->state == WEFT_CONN_IDLE || conn->state == WEFT_CONN_RETRY_WAIT;
	if (from->host == transport->host->id && from->port != transport->addr.port)
		return ntohs(from->port) < ntohs(transport->addr.port);
	return memcmp(&from->instance, &transport->addr.instance, sizeof(from->instance)) < 0;
}

int weft_conn_accept(struct weft_transport *transport, const struct weft_conn_req *req,
		     struct weft_conn **conn)
{
	int ret;

	*conn = NULL;
	if (req->role.kind != transport->role.kind ||
	    req->role.peer_context != transport->role.context ||
	    !weft_transport_reaches(transport, req->from))
		return -FI_ECONNREFUSED;
	ret = transport->callbacks->conn_request(transport, req, conn);
	if (ret)
		return ret;
	if ((*conn)->state == WEFT_CONN_UP && (*conn)->addr.instance == req->from->instance)
		return -FI_EISCONN;
	if (!yields_to(transport, *conn, req->from))
		return -FI_EAGAIN;
	disconnect(transport, *conn, false);
	(*conn)->addr = *req->from;
	(*conn)->auth = req->auth;
	(*conn)->state = WEFT_CONN_OFFER_SENT;
	return 0;
}

/* Unless the user has the connection, the peer has yet to find that it has ended. */
int weft_conn_conflict(struct weft_conn *conn, uint64_t instance)
{
	const struct weft_transport_callbacks *callbacks = conn->transport->callbacks;

	if (!callbacks->is_alias || !callbacks->is_alias(conn, instance))
		return -FI_EAGAIN;
	conn->addr.instance = instance;
	return -FI_EISCONN;
}

static void start_connect(struct weft_transport *transport, struct weft_conn *conn)
{
	const bool use_net = conn->use_net || weft_devices_prefer_net();
	int ret;

	conn->wildcard_instance = !conn->addr.instance;
	if ((transport->creds.count || conn->auth) &&
	    !weft_creds_psk_by_key(&transport->creds, conn->auth))
		ret = -FI_EACCES;
	else if (!weft_transport_reaches(transport, &conn->addr))
		ret = -FI_EHOSTUNREACH;
	else if (conn->addr.host == transport->host->id && !transport->introduced &&
		 (!use_net || weft_transport_is_self(transport, &conn->addr)))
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

bool weft_transport_is_full(struct weft_transport *transport)
{
	if (!transport->callbacks->is_full || !transport->callbacks->is_full(transport))
		return false;
	transport->full_at = weft_now();
	return true;
}

int weft_transport_listen(struct weft_transport *transport)
{
	int ret;

	if (transport->listening || transport->listen_fd < 0)
		return 0;
	ret = weft_poller_watch(transport->poller, EPOLL_CTL_ADD, transport->listen_fd, EPOLLIN,
				&transport->listen_event);
	transport->listening = !ret;
	return ret;
}

void weft_transport_expire(struct weft_timer *timer)
{
	struct weft_transport *transport = weft_container(timer, struct weft_transport, timer);
	struct weft_list due;

	if (weft_transport_listen(transport))
		weft_transport_retry_soon(transport);
	weft_unix_handshake_expire(transport);
	weft_net_choice_expire(transport);
	weft_list_splice(&transport->poller->failed, &transport->revoking);
	weft_poller_report_failed(transport->poller);
	weft_list_init(&due);
	weft_list_splice(&due, &transport->retry_list);
	while (!weft_list_empty(&due)) {
		struct weft_conn *conn = weft_list_first(&due, struct weft_conn, entry);

		disconnect(transport, conn, false);
		start_connect(transport, conn);
	}
}
