/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a connection: dialling, being called, the handshake and the hang-up. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "dev/hello.h"
#include "dev/port.h"
#include "dev/table.h"
#include "guard/cred.h"

/* A refusal that means "call again": both sides called at once, or an old channel lingers. */
#define BUSY EAGAIN
#define PAUSE (10 * WEFT_MS)
#define PATIENCE (30 * WEFT_SECOND)
#define EVENTS_MAX 256
#define ERRNO_MAX 4095

void weft_conn_init(struct weft_conn *conn, const struct weft_addr *addr)
{
	*conn = (struct weft_conn){ .addr = *addr, .caller.socket = -1 };
	weft_list_init(&conn->link);
}

/* A child that is being forked may share the socket, so closing alone would leave it watched. */
void weft_conn_close(struct weft_port *port, struct weft_conn *conn, bool orderly)
{
	const int socket = conn->caller.socket;

	if (conn->chan) {
		weft_port_remove_chan(port, conn->chan);
		conn->chan->device->close(conn->chan, orderly);
		conn->chan = NULL;
		/* The peer may have taken our request to be woken, and its kick goes with it. */
		weft_port_nudge(port);
	}
	if (socket >= 0) {
		weft_epoll_set(port->control_fd, EPOLL_CTL_DEL, socket, 0, NULL);
		weft_epoll_set(port->data_fd, EPOLL_CTL_DEL, socket, 0, NULL);
		weft_fd_close(&conn->caller.socket);
	}
	weft_list_detach(&conn->link);
	conn->state = WEFT_CONN_IDLE;
}

static void drop_caller(struct weft_port *port, struct weft_conn *conn)
{
	weft_conn_close(port, conn, false);
	free(conn);
}

void weft_port_drop_callers(struct weft_port *port)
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

static void start_timer(const struct weft_port *port)
{
	const struct itimerspec once = { .it_value =
						 weft_timespec(PAUSE / 2 + weft_random() % PAUSE) };

	timerfd_settime(port->timer_fd, 0, &once, NULL);
}

/* The handshake has failed. */
static void fail(struct weft_port *port, struct weft_conn *conn, int error)
{
	/* A peer also hangs up on a call that it has given up for another. If it died, we soon
	 * hear. */
	if (error == -FI_ECONNRESET)
		error = -BUSY;
	if (!conn->deadline)
		conn->deadline = weft_now() + PATIENCE;
	if (error == -BUSY && weft_now() < conn->deadline) {
		weft_conn_close(port, conn, false);
		if (weft_list_empty(&port->paused))
			start_timer(port);
		weft_list_append(&port->paused, &conn->link);
		conn->state = WEFT_CONN_PAUSED;
		return;
	}
	conn->deadline = 0;
	port->user->down(port, conn, error == -BUSY ? -FI_ETIMEDOUT : error);
}

void weft_chan_break(struct weft_chan *chan, int error)
{
	if (chan->error)
		return;
	chan->error = error;
	weft_list_move(&chan->port->broken, &chan->conn->link);
	weft_port_unsettle(chan->port);
	weft_port_nudge(chan->port);
}

void weft_port_report_broken(struct weft_port *port)
{
	while (!weft_list_empty(&port->broken)) {
		struct weft_conn *conn = weft_list_first(&port->broken, struct weft_conn, link);

		port->user->down(port, conn, conn->chan->error);
	}
}

static void adopt(struct weft_port *port, struct weft_conn *conn, const struct weft_device *device,
		  int bit)
{
	struct weft_chan *chan = conn->chan;

	chan->conn = conn;
	chan->port = port;
	chan->device = device;
	chan->bit = (uint32_t)bit;
	weft_port_add_chan(port, chan);
}

/* The part of coming up that can fail. */
static int prepare_kicks(const struct weft_port *port, struct weft_conn *conn)
{
	return weft_epoll_set(port->data_fd, EPOLL_CTL_ADD, conn->caller.socket, 0, conn);
}

static void come_up(struct weft_port *port, struct weft_conn *conn)
{
	const int socket = conn->caller.socket;

	/* From now on the socket's bytes are wake-ups, and only its hang-up is a matter of control.
	 */
	if (socket >= 0) {
		weft_epoll_set(port->control_fd, EPOLL_CTL_MOD, socket, EPOLLRDHUP, conn);
		weft_epoll_set(port->data_fd, EPOLL_CTL_MOD, socket, EPOLLIN, conn);
	}
	conn->state = WEFT_CONN_UP;
	conn->deadline = 0;
	/* The peer may have rung while we were not ready to hear it. */
	weft_port_mark_ready(port, conn->chan);
	port->user->up(port, conn);
}

static int dial_self(struct weft_port *port, struct weft_conn *conn)
{
	const struct weft_device *device = weft_device_for_loop();
	int bit, ret;

	if (conn->addr.incarnation && conn->addr.incarnation != port->addr.incarnation)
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

static int dial(struct weft_port *port, struct weft_conn *conn)
{
	struct weft_hello hello = weft_hello_make(WEFT_HELLO, &port->addr, weft_devices_allowed());
	int socket, ret;

	if (conn->addr.host != port->host->id)
		return -FI_EHOSTUNREACH;
	if (conn->addr.port == port->addr.port)
		return dial_self(port, conn);

	socket = weft_port_connect(&conn->addr);
	if (socket < 0)
		return socket;
	conn->caller.socket = socket;
	conn->state = WEFT_CONN_CALLING;
	ret = weft_cred_admit(socket, &conn->caller.pid);
	if (!ret)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, socket, EPOLLIN, conn);
	if (ret)
		return ret;
	hello.to = conn->addr.incarnation;
	ret = weft_hello_send(socket, &hello);
	/* A peer that has hung up already may have said why. */
	return ret == -ECONNRESET ? 0 : ret;
}

void weft_conn_dial(struct weft_port *port, struct weft_conn *conn)
{
	const int ret = dial(port, conn);

	if (ret)
		fail(port, conn, ret);
}

static int answer_offer(struct weft_port *port, struct weft_conn *conn,
			const struct weft_hello *offer)
{
	const struct weft_device *device = weft_device_get(offer->value);
	struct weft_hello answer = weft_hello_make(WEFT_ANSWER, &port->addr, 0);
	int bit, ret;

	if (!device || !weft_addr_same_place(&offer->from, &conn->addr, port->host->id))
		return -EPROTO;
	if (conn->addr.incarnation && conn->addr.incarnation != offer->from.incarnation)
		return -FI_ECONNREFUSED;
	bit = weft_port_find_bit(port);
	if (bit < 0)
		return bit;
	ret = device->answer(port, &conn->caller, (uint32_t)bit, &offer->terms, &answer.terms,
			     &conn->chan);
	if (ret)
		return ret;
	adopt(port, conn, device, bit);
	conn->addr = offer->from;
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
	if (conn->state == WEFT_CONN_CALLING && reply->step == WEFT_OFFER)
		return answer_offer(port, conn, reply);
	if (conn->state == WEFT_CONN_OFFERED && reply->step == WEFT_ANSWER)
		return confirm_answer(port, conn, reply);
	return conn->state == WEFT_CONN_ANSWERED && reply->step == WEFT_READY ? 0 : -EPROTO;
}

static void hear_reply(struct weft_port *port, struct weft_conn *conn)
{
	struct weft_hello reply;
	int ret = weft_hello_receive(conn->caller.socket, &reply);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		ret = take_reply(port, conn, &reply);
		weft_hello_done(&reply);
	}
	if (ret) {
		refuse(port, conn->caller.socket, ret);
		fail(port, conn, ret);
	} else if (reply.step != WEFT_OFFER) {
		come_up(port, conn);
	}
}

/* If both sides call at once, the call from the lower address stands. */
static bool yields_to(const struct weft_port *port, const struct weft_conn *conn,
		      const struct weft_addr *from)
{
	if (conn->state == WEFT_CONN_CALLING)
		return ntohs(from->port) < ntohs(port->addr.port);
	return conn->state == WEFT_CONN_IDLE || conn->state == WEFT_CONN_PAUSED;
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
	return weft_hello_send(conn->caller.socket, &offer);
}

/* Hands the call to the user's connection for that peer, or returns why not. */
static int take_call(struct weft_port *port, struct weft_conn *call, const struct weft_hello *hello)
{
	const int device = weft_devices_choose(hello->value);
	struct weft_conn *conn;
	int ret;

	if (hello->step != WEFT_HELLO || hello->from.host != port->host->id ||
	    hello->from.port == port->addr.port)
		return -EPROTO;
	if (hello->to && hello->to != port->addr.incarnation)
		return -FI_ECONNREFUSED;
	if (device < 0)
		return device;
	conn = port->user->claim(port, &hello->from);
	if (!conn || !yields_to(port, conn, &hello->from))
		return -BUSY;

	weft_conn_close(port, conn, false);
	conn->addr = hello->from;
	conn->caller = call->caller;
	conn->state = WEFT_CONN_OFFERED;
	call->caller.socket = -1;
	ret = make_offer(port, conn, (uint32_t)device);
	if (ret) {
		refuse(port, conn->caller.socket, ret);
		fail(port, conn, ret);
	}
	return 0;
}

static void hear_hello(struct weft_port *port, struct weft_conn *call)
{
	struct weft_hello hello;
	int ret = weft_hello_receive(call->caller.socket, &hello);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		ret = take_call(port, call, &hello);
		weft_hello_done(&hello);
	}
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
		start_timer(port);
	}
	port->spare_fd = weft_event_open();
}

/* One that has merely been slow calls again. */
static void drop_silent_callers(struct weft_port *port)
{
	weft_list_each(node, &port->called) {
		struct weft_conn *call = weft_container(node, struct weft_conn, link);

		if (weft_now() < call->deadline)
			return;
		refuse(port, call->caller.socket, -BUSY);
		drop_caller(port, call);
	}
}

static void accept_call(struct weft_port *port)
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
	call->deadline = weft_now() + PATIENCE;
	call->caller.socket = socket;
	weft_list_append(&port->called, &call->link);
	ret = weft_cred_admit(socket, &call->caller.pid);
	if (!ret)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, socket, EPOLLIN, call);
	if (ret) {
		refuse(port, socket, ret);
		drop_caller(port, call);
	}
}

static void resume(struct weft_port *port)
{
	struct weft_list due;

	weft_event_clear(port->timer_fd);
	if (weft_port_listen(port))
		start_timer(port);
	weft_list_init(&due);
	weft_list_splice(&due, &port->paused);
	while (!weft_list_empty(&due)) {
		struct weft_conn *conn = weft_list_first(&due, struct weft_conn, link);

		weft_conn_close(port, conn, false);
		weft_conn_dial(port, conn);
	}
}

static void hear(struct weft_port *port, struct weft_conn *conn)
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

/* One event at a time, because handling it may free the connection that another names. */
void weft_port_control(struct weft_port *port)
{
	struct epoll_event event;

	for (int i = 0; i < EVENTS_MAX && epoll_wait(port->control_fd, &event, 1, 0) == 1; i++) {
		if (event.data.ptr == &port->listen_fd)
			accept_call(port);
		else if (event.data.ptr == &port->timer_fd)
			resume(port);
		else
			hear(port, event.data.ptr);
	}
}
