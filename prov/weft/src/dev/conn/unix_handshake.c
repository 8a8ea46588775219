/* SPDX-License-Identifier: BSD-2-Clause */
/* Same-host connections: the handshake on the Unix socket, and detection of the peer's exit. */
#include "dev/conn/unix_handshake.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/spare_fd.h"
#include "base/os/unix.h"
#include "base/param.h"
#include "dev/conn/request.h"
#include "dev/conn/unix_auth.h"
#include "dev/registry.h"
#include "security/peercred.h"

#define ERRNO_MAX 4095
/*
 * Limits on accepted sockets from other users that have not proved a PSK yet: how many are kept,
 * and how long each is kept at least before a newer one may replace it.
 */
#define UNAUTHENTICATED_MAX 128
#define UNAUTHENTICATED_GRACE WEFT_SECOND

static void drop_incoming(struct weft_transport *transport, struct weft_conn *conn)
{
	weft_conn_close(transport, conn, false);
	free(conn);
}

void weft_unix_handshake_drop_accepted(struct weft_transport *transport)
{
	weft_list_each(node, &transport->accepted)
		drop_incoming(transport, weft_container(node, struct weft_conn, entry));
}

static void send_reject(const struct weft_transport *transport, int socket, int error)
{
	const struct weft_unix_msg reject = weft_unix_msg_make(WEFT_UNIX_REJECT, &transport->addr,
							       (uint32_t)-error);

	weft_unix_msg_send(socket, &reject);
}

static void attach_chan(struct weft_transport *transport, struct weft_conn *conn,
			const struct weft_device *device, int slot)
{
	conn->chan->slot = (uint32_t)slot;
	weft_conn_attach_chan(transport, conn, device);
}

/* Adds the socket to data_fd with no events. This is the step of establish() that could fail. */
static int register_wakeups(const struct weft_transport *transport, struct weft_conn *conn)
{
	return weft_epoll_set(transport->poller->data_fd, EPOLL_CTL_ADD, conn->unix_peer.socket, 0,
			      NULL);
}

static void establish(struct weft_transport *transport, struct weft_conn *conn)
{
	const int socket = conn->unix_peer.socket;

	/* From now on bytes on the socket are wake-ups, and only a hang-up is a control event. */
	if (socket >= 0) {
		weft_poller_watch(transport->poller, EPOLL_CTL_MOD, socket, EPOLLRDHUP,
				  &conn->event);
		weft_poller_expect_wakeups(transport->poller, &conn->unix_peer);
	}
	weft_conn_established(transport, conn);
}

static int connect_self(struct weft_transport *transport, struct weft_conn *conn)
{
	const struct weft_device *device = weft_device_for_loopback();
	int slot, ret;

	if ((conn->addr.instance && conn->addr.instance != transport->addr.instance) ||
	    conn->context != transport->role.context)
		return -FI_ECONNREFUSED;
	slot = weft_poller_find_slot(transport->poller);
	ret = slot < 0 ? slot :
			 device->open_loopback(transport, weft_slot_doorbell_bit((uint32_t)slot),
					       &conn->chan);
	/* The channel needs a descriptor only while it is opened, so the spare one will do. */
	if (ret == -EMFILE) {
		weft_spare_fd_close();
		ret = device->open_loopback(transport, weft_slot_doorbell_bit((uint32_t)slot),
					    &conn->chan);
		weft_spare_fd_reopen();
	}
	if (ret)
		return ret;
	attach_chan(transport, conn, device, slot);
	conn->addr = transport->addr;
	establish(transport, conn);
	return 0;
}

static int check_listener(struct weft_transport *transport, const struct weft_conn *conn,
			  int socket, pid_t *pid)
{
	return weft_peercred_check(&transport->creds,
				   weft_creds_psk_by_key(&transport->creds, conn->auth), socket,
				   pid);
}

int weft_unix_handshake_check_peer(struct weft_transport *transport, const struct weft_conn *conn)
{
	int socket = weft_transport_connect_unix(&conn->addr, false,
						 weft_ip_name_exists(&conn->addr));
	pid_t pid;
	const int ret = socket < 0 ? socket : check_listener(transport, conn, socket, &pid);

	weft_fd_close(&socket);
	return ret;
}

bool weft_unix_handshake_tries_ip_name(struct weft_conn *conn, int *error)
{
	const bool is_absent = *error == -FI_ECONNREFUSED && conn->unix_peer.socket < 0;
	const bool may_be_other = is_absent || *error == -FI_EADDRNOTAVAIL || *error == -FI_EACCES;

	if (conn->choice || conn->addr.host != conn->transport->host->id || !may_be_other)
		return false;
	if (!conn->use_ip_name && weft_ip_name_exists(&conn->addr)) {
		conn->use_ip_name = true;
		return true;
	}
	if (*error == -FI_EADDRNOTAVAIL)
		*error = -FI_ECONNREFUSED;
	return false;
}

static struct weft_unix_msg hello_for(const struct weft_transport *transport,
				      const struct weft_conn *conn)
{
	struct weft_unix_msg hello = weft_unix_msg_make(WEFT_UNIX_HELLO, &transport->addr,
							weft_devices_allowed());

	hello.dialed = conn->addr;
	hello.role = weft_conn_role(transport, conn);
	weft_unix_auth_add_proof(transport, conn, &hello);
	return hello;
}

static int send_hello(const struct weft_conn *conn, struct weft_unix_msg *hello)
{
	int ret;

	if (!conn->tls)
		weft_unix_accept_fds(conn->unix_peer.socket);
	/* A listener gets the private data only once it has proved any PSK. */
	if (!conn->tls && conn->transport->private_data)
		hello->data = *conn->transport->private_data;
	ret = weft_unix_msg_send(conn->unix_peer.socket, hello);
	/*
	 * A peer that has already closed may have sent a REJECT with the reason, so go on to read
	 * it.
	 */
	return ret == -ECONNRESET ? 0 : ret;
}

int weft_unix_handshake_connect(struct weft_transport *transport, struct weft_conn *conn)
{
	struct weft_unix_msg hello;
	int socket, ret;

	if (weft_transport_is_self(transport, &conn->addr))
		return connect_self(transport, conn);

	weft_transport_release_udp(transport);
	socket = weft_transport_connect_unix(&conn->addr, transport->creds.count,
					     conn->use_ip_name);
	if (socket < 0)
		return socket;
	conn->unix_peer.socket = socket;
	conn->state = WEFT_CONN_HELLO_SENT;
	conn->nonce = weft_random();
	hello = hello_for(transport, conn);
	ret = check_listener(transport, conn, socket, &conn->unix_peer.pid);
	if (!ret)
		ret = weft_poller_watch(transport->poller, EPOLL_CTL_ADD, socket, EPOLLIN,
					&conn->event);
	if (!ret)
		ret = weft_unix_auth_tls_start(transport, conn, &hello);
	if (ret)
		return ret;
	if (conn->tls && !conn->unix_peer.pid && weft_params.timeout_ms) {
		conn->deadline = weft_now() + weft_params.timeout_ms * WEFT_MS;
		weft_list_append(&transport->unauthenticated, &conn->entry);
		weft_transport_set_timer(transport, weft_params.timeout_ms * WEFT_MS);
	}
	return send_hello(conn, &hello);
}

static int try_send_params(struct weft_conn *conn, const struct weft_unix_msg *message)
{
	const int ret = weft_unix_msg_send(conn->unix_peer.socket, message);

	if (!ret)
		conn->chan->device->params_sent(conn->chan);
	return ret;
}

/* Sends an OFFER or an ANSWER; or keeps it, while the user has too many descriptors in flight. */
static int send_params(struct weft_conn *conn, const struct weft_unix_msg *message)
{
	const int ret = try_send_params(conn, message);

	if (ret != -EAGAIN)
		return ret;
	conn->unsent = malloc(sizeof(*message));
	if (!conn->unsent)
		return -FI_ENOMEM;
	*conn->unsent = *message;
	conn->deadline = weft_now() + WEFT_CONN_TIMEOUT;
	weft_list_move(&conn->transport->unsent, &conn->entry);
	weft_transport_retry_soon(conn->transport);
	return 0;
}

static void send_unsent(struct weft_transport *transport)
{
	while (!weft_list_empty(&transport->unsent)) {
		struct weft_conn *conn = weft_list_first(&transport->unsent, struct weft_conn,
							 entry);
		const int ret = try_send_params(conn, conn->unsent);

		if (ret == -EAGAIN && weft_now() < conn->deadline) {
			weft_transport_retry_soon(transport);
			return;
		}
		weft_list_detach(&conn->entry);
		free(conn->unsent);
		conn->unsent = NULL;
		if (ret)
			weft_conn_fail(transport, conn, ret == -EAGAIN ? -FI_ETIMEDOUT : ret);
	}
}

void weft_unix_handshake_expire(struct weft_transport *transport)
{
	send_unsent(transport);
	while (!weft_list_empty(&transport->unauthenticated)) {
		struct weft_conn *conn = weft_list_first(&transport->unauthenticated,
							 struct weft_conn, entry);
		const uint64_t now = weft_now();

		if (now < conn->deadline) {
			weft_transport_set_timer(transport, conn->deadline - now);
			return;
		}
		weft_conn_fail(transport, conn, -FI_ETIMEDOUT);
	}
}

static int handle_auth(struct weft_transport *transport, struct weft_conn *conn,
		       const struct weft_unix_msg *reply)
{
	struct weft_unix_msg hello = hello_for(transport, conn);
	const int ret = weft_unix_auth_tls_finish(transport, conn, reply, &hello);

	weft_list_detach(&conn->entry);
	return ret ? ret : send_hello(conn, &hello);
}

static int answer_offer(struct weft_transport *transport, struct weft_conn *conn,
			const struct weft_unix_msg *offer)
{
	const struct weft_device *device = weft_device_get(offer->device);
	struct weft_unix_msg answer = weft_unix_msg_make(WEFT_UNIX_ANSWER, &transport->addr, 0);
	struct weft_addr peer;
	int slot, ret;

	if (!device || offer->from.host != conn->addr.host || offer->from.port != conn->addr.port)
		return -EPROTO;
	ret = weft_unix_auth_check_offer(transport, conn, offer, &peer);
	if (ret)
		return ret;
	/* A request that has been accepted must not be made again. */
	if (transport->private_data) {
		*transport->private_data = offer->data;
		conn->requested = false;
	}
	slot = weft_poller_find_slot(transport->poller);
	if (slot < 0)
		return slot;
	ret = device->answer(transport, &conn->unix_peer, weft_slot_doorbell_bit((uint32_t)slot),
			     &offer->params, &answer.params, &conn->chan);
	if (ret)
		return ret;
	attach_chan(transport, conn, device, slot);
	conn->addr = peer;
	conn->state = WEFT_CONN_ANSWER_SENT;
	ret = register_wakeups(transport, conn);
	return ret ? ret : send_params(conn, &answer);
}

static int confirm_answer(struct weft_transport *transport, struct weft_conn *conn,
			  const struct weft_unix_msg *answer)
{
	const struct weft_unix_msg ready = weft_unix_msg_make(WEFT_UNIX_READY, &transport->addr, 0);
	int ret = conn->chan->device->confirm(conn->chan, &answer->params);

	if (!ret)
		ret = register_wakeups(transport, conn);
	return ret ? ret : weft_unix_msg_send(conn->unix_peer.socket, &ready);
}

static int on_conflict(struct weft_conn *conn, const struct weft_unix_msg *reject)
{
	struct weft_addr peer;

	if (conn->state != WEFT_CONN_HELLO_SENT || conn->tls ||
	    weft_unix_auth_check_offer(conn->transport, conn, reject, &peer))
		return -EPROTO;
	return weft_conn_conflict(conn, peer.instance);
}

static int handle_reply(struct weft_transport *transport, struct weft_conn *conn,
			const struct weft_unix_msg *reply)
{
	if (reply->type == WEFT_UNIX_REJECT && reply->error == FI_EISCONN)
		return on_conflict(conn, reply);
	if (reply->type == WEFT_UNIX_REJECT) {
		if (transport->private_data && !conn->tls && reply->error == FI_ECONNREFUSED) {
			*transport->private_data = reply->data;
			transport->private_data->rejected = true;
		}
		return reply->error && reply->error <= ERRNO_MAX ? -(int)reply->error : -EPROTO;
	}
	if (conn->unsent)
		return -EPROTO;
	if (conn->tls)
		return handle_auth(transport, conn, reply);
	if (conn->state == WEFT_CONN_HELLO_SENT && reply->type == WEFT_UNIX_OFFER)
		return answer_offer(transport, conn, reply);
	if (conn->state == WEFT_CONN_OFFER_SENT && reply->type == WEFT_UNIX_ANSWER)
		return confirm_answer(transport, conn, reply);
	return conn->state == WEFT_CONN_ANSWER_SENT && reply->type == WEFT_UNIX_READY ? 0 : -EPROTO;
}

static void receive_reply(struct weft_transport *transport, struct weft_conn *conn)
{
	struct weft_unix_msg reply;
	int ret = weft_unix_msg_receive(conn->unix_peer.socket,
					conn->state == WEFT_CONN_OFFER_SENT ?
						WEFT_VERSION_OF_ACTIVE_PEER :
						WEFT_VERSION_OF_PASSIVE_PEER,
					&reply);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		ret = handle_reply(transport, conn, &reply);
		weft_unix_msg_close_fds(&reply);
	}
	if (ret) {
		send_reject(transport, conn->unix_peer.socket, ret);
		weft_conn_fail(transport, conn, ret);
	} else if (reply.type == WEFT_UNIX_ANSWER || reply.type == WEFT_UNIX_READY) {
		establish(transport, conn);
	}
}

static int make_offer(struct weft_transport *transport, struct weft_conn *conn, uint32_t number)
{
	const struct weft_device *device = weft_device_get(number);
	struct weft_unix_msg offer = weft_unix_msg_make(WEFT_UNIX_OFFER, &transport->addr, number);
	const int slot = weft_poller_find_slot(transport->poller);
	int ret;

	if (slot < 0)
		return slot;
	ret = device->offer(transport, &conn->unix_peer, weft_slot_doorbell_bit((uint32_t)slot),
			    &offer.params, &conn->chan);
	if (ret)
		return ret;
	attach_chan(transport, conn, device, slot);
	weft_unix_auth_add_proof(transport, conn, &offer);
	weft_unix_accept_fds(conn->unix_peer.socket);
	if (transport->private_data)
		offer.data = *transport->private_data;
	return send_params(conn, &offer);
}

void weft_unix_handshake_reject_request(const struct weft_conn *conn, struct iovec data)
{
	struct weft_unix_msg reject = weft_unix_msg_make(WEFT_UNIX_REJECT, &conn->transport->addr,
							 FI_ECONNREFUSED);

	weft_private_data_set(&reject.data, data);
	weft_unix_msg_send(conn->unix_peer.socket, &reject);
}

void weft_unix_handshake_abort_request(int socket)
{
	const struct weft_addr nobody = weft_addr_any(4);
	const struct weft_unix_msg reject = weft_unix_msg_make(WEFT_UNIX_REJECT, &nobody,
							       FI_ECONNABORTED);

	weft_unix_msg_send(socket, &reject);
}

int weft_unix_handshake_accept_request(struct weft_conn *conn, uint32_t device)
{
	struct weft_transport *transport = conn->transport;
	int ret = weft_poller_watch(transport->poller, EPOLL_CTL_ADD, conn->unix_peer.socket,
				    EPOLLIN, &conn->event);

	if (!ret)
		ret = make_offer(transport, conn, device);
	if (ret)
		send_reject(transport, conn->unix_peer.socket, ret);
	return ret;
}

static void reject_as_connected(struct weft_conn *incoming, const struct weft_addr *peer)
{
	struct weft_unix_msg reject = weft_unix_msg_make(WEFT_UNIX_REJECT,
							 &incoming->transport->addr, FI_EISCONN);

	incoming->addr = *peer;
	weft_unix_auth_add_proof(incoming->transport, incoming, &reject);
	weft_unix_msg_send(incoming->unix_peer.socket, &reject);
}

/*
 * Handles a HELLO: authenticates the peer, hands the socket to the user's connection for that peer,
 * and sends an OFFER or holds the request. Returns 0, WEFT_UNIX_AUTH_MORE, or the error with which
 * to reject.
 */
static int handle_hello(struct weft_transport *transport, struct weft_conn *incoming,
			const struct weft_unix_msg *hello)
{
	const int device = weft_devices_choose(hello->devices);
	struct weft_conn *conn;
	struct weft_addr peer;
	int ret;

	if (hello->type != WEFT_UNIX_HELLO || hello->from.host != transport->host->id)
		return -EPROTO;
	if (!weft_transport_answers_at(transport, &hello->dialed))
		return -FI_EADDRNOTAVAIL;
	if (!transport->private_data &&
	    weft_addr_same_ip_port(&hello->from, &transport->addr, transport->host->id))
		return -EPROTO;
	ret = weft_unix_auth_check_hello(transport, incoming, hello, &peer);
	if (ret)
		return ret;
	if (device < 0)
		return device;
	ret = weft_unix_auth_tls_accept(transport, incoming, hello);
	if (!ret)
		ret = weft_conn_accept(
			transport, &(struct weft_conn_req){ &peer, incoming->auth, hello->role },
			&conn);
	if (ret == -FI_EISCONN) {
		reject_as_connected(incoming, &peer);
		return 0;
	}
	if (ret)
		return ret;

	conn->unix_peer = incoming->unix_peer;
	conn->nonce = incoming->nonce;
	incoming->unix_peer.socket = -1;
	conn->device = (uint8_t)device;
	ret = weft_poller_watch(transport->poller, EPOLL_CTL_MOD, conn->unix_peer.socket, EPOLLIN,
				&conn->event);
	if (!ret)
		ret = transport->private_data ?
			      weft_request_hold(conn, conn->unix_peer.socket,
						weft_private_data_get(&hello->data)) :
			      make_offer(transport, conn, conn->device);
	if (ret) {
		send_reject(transport, conn->unix_peer.socket, ret);
		weft_conn_fail(transport, conn, ret);
	}
	return 0;
}

static void receive_hello(struct weft_transport *transport, struct weft_conn *incoming)
{
	struct weft_unix_msg hello;
	int ret = weft_unix_msg_receive(incoming->unix_peer.socket, WEFT_VERSION_OF_ACTIVE_PEER,
					&hello);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		ret = handle_hello(transport, incoming, &hello);
		weft_unix_msg_close_fds(&hello);
	}
	if (ret == WEFT_UNIX_AUTH_MORE)
		return;
	if (ret)
		send_reject(transport, incoming->unix_peer.socket, ret);
	drop_incoming(transport, incoming);
}

static void pause_accepting(struct weft_transport *transport)
{
	weft_poller_unwatch(transport->poller, transport->listen_fd);
	transport->listening = false;
	weft_transport_retry_soon(transport);
}

static int accept_socket(const struct weft_transport *transport)
{
	return WEFT_FD(accept4(transport->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/*
 * Accepts and rejects a peer with the spare descriptor, after accept() has failed. A peer left in
 * the backlog would wait for ever, and keep the listening socket readable.
 */
static void reject_without_fd(struct weft_transport *transport, int error)
{
	int socket;

	weft_warn(EP_CTRL, "cannot accept a peer: %s\n", fi_strerror(-error));
	weft_spare_fd_close();
	socket = accept_socket(transport);
	if (socket >= 0) {
		send_reject(transport, socket, error);
		weft_fd_close(&socket);
	} else {
		pause_accepting(transport);
	}
	weft_spare_fd_reopen();
}

/* Drops accepted sockets whose handshake has timed out. -FI_EAGAIN makes a slow peer retry. */
static void drop_timed_out(struct weft_transport *transport)
{
	weft_list_each(node, &transport->accepted) {
		struct weft_conn *incoming = weft_container(node, struct weft_conn, entry);

		if (weft_now() < incoming->accepted_at + WEFT_CONN_TIMEOUT)
			return;
		send_reject(transport, incoming->unix_peer.socket, -FI_EAGAIN);
		drop_incoming(transport, incoming);
	}
}

static int limit_unauthenticated(struct weft_transport *transport)
{
	struct weft_conn *oldest = NULL;
	size_t count = 0;

	weft_list_each(node, &transport->accepted) {
		struct weft_conn *incoming = weft_container(node, struct weft_conn, entry);

		if (!incoming->unix_peer.pid && !count++)
			oldest = incoming;
	}
	if (count <= UNAUTHENTICATED_MAX)
		return 0;
	if (weft_now() < oldest->accepted_at + UNAUTHENTICATED_GRACE)
		return -FI_EAGAIN;
	send_reject(transport, oldest->unix_peer.socket, -FI_EAGAIN);
	drop_incoming(transport, oldest);
	return 0;
}

void weft_unix_handshake_accept(struct weft_event *event)
{
	struct weft_transport *transport = weft_container(event, struct weft_transport,
							  listen_event);
	struct weft_conn *incoming;
	int socket, ret;

	drop_timed_out(transport);
	if (weft_transport_is_full(transport)) {
		pause_accepting(transport);
		return;
	}
	socket = accept_socket(transport);
	if (socket < 0) {
		if (socket != -EAGAIN && socket != -ECONNABORTED)
			reject_without_fd(transport, socket);
		return;
	}
	incoming = malloc(sizeof(*incoming));
	if (!incoming) {
		send_reject(transport, socket, -FI_ENOMEM);
		weft_fd_close(&socket);
		return;
	}
	weft_conn_init(transport, incoming, &transport->addr);
	incoming->state = WEFT_CONN_ACCEPTED;
	incoming->accepted_at = weft_now();
	incoming->unix_peer.socket = socket;
	weft_list_append(&transport->accepted, &incoming->entry);
	ret = weft_peercred_check(&transport->creds, NULL, socket, &incoming->unix_peer.pid);
	if (!ret && transport->creds.count && !incoming->unix_peer.pid)
		ret = limit_unauthenticated(transport);
	if (!ret)
		ret = weft_poller_watch(transport->poller, EPOLL_CTL_ADD, socket, EPOLLIN,
					&incoming->event);
	if (ret) {
		send_reject(transport, socket, ret);
		drop_incoming(transport, incoming);
	}
}

void weft_unix_handshake_handle_event(struct weft_event *event)
{
	struct weft_conn *conn = weft_container(event, struct weft_conn, event);
	struct weft_transport *transport = conn->transport;
	const struct weft_chan *chan = conn->chan;

	if (conn->state == WEFT_CONN_ACCEPTED)
		receive_hello(transport, conn);
	else if (conn->state == WEFT_CONN_HELD)
		weft_conn_fail(transport, conn, -FI_ECONNRESET);
	else if (conn->state != WEFT_CONN_UP)
		receive_reply(transport, conn);
	else if (chan->error)
		transport->callbacks->down(transport, conn, chan->error);
	else
		transport->callbacks->down(
			transport, conn,
			chan->device->peer_closed_orderly(chan) ? -FI_ESHUTDOWN : -FI_ECONNRESET);
}
