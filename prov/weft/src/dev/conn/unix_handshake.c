/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections on one host: the handshake on the Unix socket, and its hang-up. */
#include "dev/conn/unix_handshake.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/unix.h"
#include "base/param.h"
#include "dev/conn/unix_auth.h"
#include "dev/table.h"
#include "security/peercred.h"

#define ERRNO_MAX 4095
/*
 * Other users, who have not proved a secret yet, get so many descriptors, each for so long at
 * least.
 */
#define STRANGERS_MAX 128
#define STRANGER_PATIENCE WEFT_SECOND

static void drop_caller(struct weft_port *port, struct weft_conn *conn)
{
	weft_conn_close(port, conn, false);
	free(conn);
}

void weft_local_drop_callers(struct weft_port *port)
{
	weft_list_each(node, &port->called)
		drop_caller(port, weft_container(node, struct weft_conn, link));
}

static void refuse(const struct weft_port *port, int socket, int error)
{
	const struct weft_hello refusal = weft_hello_make(WEFT_REFUSE, &port->addr,
							  (uint32_t)-error);

	weft_hello_send(socket, &refusal);
}

static void adopt(struct weft_port *port, struct weft_conn *conn, const struct weft_device *device,
		  int bit)
{
	conn->chan->bit = (uint32_t)bit;
	weft_conn_adopt(port, conn, device);
}

/* The part of coming up that can fail. */
static int prepare_kicks(const struct weft_port *port, struct weft_conn *conn)
{
	return weft_epoll_set(port->data_fd, EPOLL_CTL_ADD, conn->caller.socket, 0, conn);
}

static void come_up(struct weft_port *port, struct weft_conn *conn)
{
	const int socket = conn->caller.socket;

	/* From now on its bytes are wake-ups, and only its hang-up is a matter of control. */
	if (socket >= 0) {
		weft_epoll_set(port->control_fd, EPOLL_CTL_MOD, socket, EPOLLRDHUP, conn);
		weft_epoll_set(port->data_fd, EPOLL_CTL_MOD, socket, EPOLLIN, conn);
	}
	weft_conn_come_up(port, conn);
}

static int dial_self(struct weft_port *port, struct weft_conn *conn)
{
	const struct weft_device *device = weft_device_for_loop();
	int bit, ret;

	if ((conn->addr.incarnation && conn->addr.incarnation != port->addr.incarnation) ||
	    conn->context != port->role.context)
		return -FI_ECONNREFUSED;
	bit = weft_port_find_bit(port);
	ret = bit < 0 ? bit : device->loop(port, (uint32_t)bit, &conn->chan);
	if (ret)
		return ret;
	adopt(port, conn, device, bit);
	conn->addr = port->addr;
	come_up(port, conn);
	return 0;
}

static int vet_called(struct weft_port *port, const struct weft_conn *conn, int socket, pid_t *pid)
{
	return weft_cred_vet(&port->pass, weft_pass_root(&port->pass, conn->auth), socket, pid);
}

int weft_local_vet(struct weft_port *port, const struct weft_conn *conn)
{
	int socket = weft_port_connect(&conn->addr, false);
	pid_t pid;
	const int ret = socket < 0 ? socket : vet_called(port, conn, socket, &pid);

	weft_fd_close(&socket);
	return ret;
}

static struct weft_hello hello_for(const struct weft_port *port, const struct weft_conn *conn)
{
	struct weft_hello hello = weft_hello_make(WEFT_HELLO, &port->addr, weft_devices_allowed());

	hello.role = weft_conn_role(port, conn);
	weft_prove_address(port, conn, &hello);
	return hello;
}

static int say_hello(const struct weft_conn *conn, const struct weft_hello *hello)
{
	int ret;

	if (!conn->tls)
		weft_unix_trust(conn->caller.socket);
	ret = weft_hello_send(conn->caller.socket, hello);
	/* A peer that has hung up already may have said why. */
	return ret == -ECONNRESET ? 0 : ret;
}

int weft_local_dial(struct weft_port *port, struct weft_conn *conn)
{
	struct weft_hello hello;
	int socket, ret;

	if (conn->addr.port == port->addr.port)
		return dial_self(port, conn);

	socket = weft_port_connect(&conn->addr, port->pass.count);
	if (socket < 0)
		return socket;
	conn->caller.socket = socket;
	conn->state = WEFT_CONN_CALLING;
	conn->nonce = weft_random();
	hello = hello_for(port, conn);
	ret = vet_called(port, conn, socket, &conn->caller.pid);
	if (!ret)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, socket, EPOLLIN, conn);
	if (!ret)
		ret = weft_prove_ask(port, conn, &hello);
	if (ret)
		return ret;
	if (conn->tls && !conn->caller.pid && weft_params.timeout_ms) {
		conn->deadline = weft_now() + weft_params.timeout_ms * WEFT_MS;
		weft_list_append(&port->unproved, &conn->link);
		weft_port_wake_within(port, weft_params.timeout_ms * WEFT_MS);
	}
	return say_hello(conn, &hello);
}

void weft_local_expire(struct weft_port *port)
{
	while (!weft_list_empty(&port->unproved)) {
		struct weft_conn *conn = weft_list_first(&port->unproved, struct weft_conn, link);
		const uint64_t now = weft_now();

		if (now < conn->deadline) {
			weft_port_wake_within(port, conn->deadline - now);
			return;
		}
		weft_conn_fail(port, conn, -FI_ETIMEDOUT);
	}
}

static int take_proof(struct weft_port *port, struct weft_conn *conn,
		      const struct weft_hello *proof)
{
	struct weft_hello hello = hello_for(port, conn);
	const int ret = weft_prove_finish(port, conn, proof, &hello);

	weft_list_detach(&conn->link);
	return ret ? ret : say_hello(conn, &hello);
}

static int answer_offer(struct weft_port *port, struct weft_conn *conn,
			const struct weft_hello *offer)
{
	const struct weft_device *device = weft_device_get(offer->value);
	struct weft_hello answer = weft_hello_make(WEFT_ANSWER, &port->addr, 0);
	struct weft_addr peer;
	int bit, ret;

	if (!device || !weft_addr_same_place(&offer->from, &conn->addr, port->host->id))
		return -EPROTO;
	ret = weft_prove_check_offer(port, conn, offer, &peer);
	if (ret)
		return ret;
	bit = weft_port_find_bit(port);
	if (bit < 0)
		return bit;
	ret = device->answer(port, &conn->caller, (uint32_t)bit, &offer->terms, &answer.terms,
			     &conn->chan);
	if (ret)
		return ret;
	adopt(port, conn, device, bit);
	conn->addr = peer;
	conn->state = WEFT_CONN_ANSWERED;
	ret = prepare_kicks(port, conn);
	return ret ? ret : weft_hello_send(conn->caller.socket, &answer);
}

static int confirm_answer(struct weft_port *port, struct weft_conn *conn,
			  const struct weft_hello *answer)
{
	const struct weft_hello ready = weft_hello_make(WEFT_READY, &port->addr, 0);
	int ret = conn->chan->device->confirm(conn->chan, &answer->terms);

	if (!ret)
		ret = prepare_kicks(port, conn);
	return ret ? ret : weft_hello_send(conn->caller.socket, &ready);
}

static int take_reply(struct weft_port *port, struct weft_conn *conn,
		      const struct weft_hello *reply)
{
	if (reply->step == WEFT_REFUSE)
		return reply->value && reply->value <= ERRNO_MAX ? -(int)reply->value : -EPROTO;
	if (conn->tls)
		return take_proof(port, conn, reply);
	if (conn->state == WEFT_CONN_CALLING && reply->step == WEFT_OFFER)
		return answer_offer(port, conn, reply);
	if (conn->state == WEFT_CONN_OFFERED && reply->step == WEFT_ANSWER)
		return confirm_answer(port, conn, reply);
	return conn->state == WEFT_CONN_ANSWERED && reply->step == WEFT_READY ? 0 : -EPROTO;
}

static void hear_reply(struct weft_port *port, struct weft_conn *conn)
{
	struct weft_hello reply;
	int ret = weft_hello_receive(conn->caller.socket,
				     conn->state == WEFT_CONN_OFFERED ? WEFT_VERSION_OF_CALLER :
									WEFT_VERSION_OF_CALLED,
				     &reply);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		ret = take_reply(port, conn, &reply);
		weft_hello_done(&reply);
	}
	if (ret) {
		refuse(port, conn->caller.socket, ret);
		weft_conn_fail(port, conn, ret);
	} else if (reply.step == WEFT_ANSWER || reply.step == WEFT_READY) {
		come_up(port, conn);
	}
}

static int make_offer(struct weft_port *port, struct weft_conn *conn, uint32_t number)
{
	const struct weft_device *device = weft_device_get(number);
	struct weft_hello offer = weft_hello_make(WEFT_OFFER, &port->addr, number);
	const int bit = weft_port_find_bit(port);
	int ret;

	if (bit < 0)
		return bit;
	ret = weft_epoll_set(port->control_fd, EPOLL_CTL_MOD, conn->caller.socket, EPOLLIN, conn);
	if (!ret)
		ret = device->offer(port, &conn->caller, (uint32_t)bit, &offer.terms, &conn->chan);
	if (ret)
		return ret;
	adopt(port, conn, device, bit);
	weft_prove_address(port, conn, &offer);
	weft_unix_trust(conn->caller.socket);
	return weft_hello_send(conn->caller.socket, &offer);
}

/*
 * Hands the call to the user's connection for that peer, unless its proof has to go on or it is
 * refused.
 */
static int take_call(struct weft_port *port, struct weft_conn *call, const struct weft_hello *hello)
{
	const int device = weft_devices_choose(hello->value);
	struct weft_conn *conn;
	struct weft_addr peer;
	int ret;

	if (hello->step != WEFT_HELLO || hello->from.host != port->host->id ||
	    hello->from.port == port->addr.port)
		return -EPROTO;
	ret = weft_prove_check_hello(port, call, hello, &peer);
	if (ret)
		return ret;
	if (device < 0)
		return device;
	ret = weft_prove_hear(port, call, hello);
	if (!ret)
		ret = weft_conn_claim(port, &(struct weft_claim){ &peer, call->auth, hello->role },
				      &conn);
	if (ret)
		return ret;

	conn->caller = call->caller;
	conn->nonce = call->nonce;
	call->caller.socket = -1;
	ret = make_offer(port, conn, (uint32_t)device);
	if (ret) {
		refuse(port, conn->caller.socket, ret);
		weft_conn_fail(port, conn, ret);
	}
	return 0;
}

static void hear_hello(struct weft_port *port, struct weft_conn *call)
{
	struct weft_hello hello;
	int ret = weft_hello_receive(call->caller.socket, WEFT_VERSION_OF_CALLER, &hello);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		ret = take_call(port, call, &hello);
		weft_hello_done(&hello);
	}
	if (ret == WEFT_PROVE_MORE)
		return;
	if (ret)
		refuse(port, call->caller.socket, ret);
	drop_caller(port, call);
}

static int accept_socket(const struct weft_port *port)
{
	return WEFT_FD(accept4(port->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* A caller left in the queue would wait for ever, and keep the listener readable. */
static void turn_away(struct weft_port *port, int error)
{
	int socket;

	weft_warn(EP_CTRL, "cannot accept a peer: %s\n", fi_strerror(-error));
	weft_fd_close(&port->spare_fd);
	socket = accept_socket(port);
	if (socket >= 0) {
		refuse(port, socket, error);
		weft_fd_close(&socket);
	} else {
		weft_epoll_set(port->control_fd, EPOLL_CTL_DEL, port->listen_fd, 0, NULL);
		port->listening = false;
		weft_port_retry_soon(port);
	}
	port->spare_fd = weft_event_open();
}

/* One that has merely been slow calls again. */
static void drop_silent_callers(struct weft_port *port)
{
	weft_list_each(node, &port->called) {
		struct weft_conn *call = weft_container(node, struct weft_conn, link);

		if (weft_now() < call->since + WEFT_CONN_PATIENCE)
			return;
		refuse(port, call->caller.socket, -FI_EAGAIN);
		drop_caller(port, call);
	}
}

static int make_room_for_stranger(struct weft_port *port)
{
	struct weft_conn *oldest = NULL;
	size_t count = 0;

	weft_list_each(node, &port->called) {
		struct weft_conn *call = weft_container(node, struct weft_conn, link);

		if (!call->caller.pid && !count++)
			oldest = call;
	}
	if (count <= STRANGERS_MAX)
		return 0;
	if (weft_now() < oldest->since + STRANGER_PATIENCE)
		return -FI_EAGAIN;
	refuse(port, oldest->caller.socket, -FI_EAGAIN);
	drop_caller(port, oldest);
	return 0;
}

void weft_local_accept(struct weft_port *port)
{
	struct weft_conn *call;
	int socket, ret;

	drop_silent_callers(port);
	socket = accept_socket(port);
	if (socket < 0) {
		if (socket != -EAGAIN && socket != -ECONNABORTED)
			turn_away(port, socket);
		return;
	}
	call = malloc(sizeof(*call));
	if (!call) {
		refuse(port, socket, -FI_ENOMEM);
		weft_fd_close(&socket);
		return;
	}
	weft_conn_init(call, &port->addr);
	call->state = WEFT_CONN_CALLED;
	call->since = weft_now();
	call->caller.socket = socket;
	weft_list_append(&port->called, &call->link);
	ret = weft_cred_vet(&port->pass, NULL, socket, &call->caller.pid);
	if (!ret && port->pass.count && !call->caller.pid)
		ret = make_room_for_stranger(port);
	if (!ret)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, socket, EPOLLIN, call);
	if (ret) {
		refuse(port, socket, ret);
		drop_caller(port, call);
	}
}

void weft_local_hear(struct weft_port *port, struct weft_conn *conn)
{
	const struct weft_chan *chan = conn->chan;

	if (conn->state == WEFT_CONN_CALLED)
		hear_hello(port, conn);
	else if (conn->state != WEFT_CONN_UP)
		hear_reply(port, conn);
	else if (chan->error)
		port->user->down(port, conn, chan->error);
	else
		port->user->down(port, conn,
				 chan->device->left_in_order(chan) ? -FI_ESHUTDOWN :
								     -FI_ECONNRESET);
}
