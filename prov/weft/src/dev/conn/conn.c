/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a connection: dialling, being called, trying again and ending. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "dev/conn/unix_handshake.h"
#include "dev/table.h"

#define PAUSE (10 * WEFT_MS)
/* Long enough for a peer to find out that a link which is in the way has ended. */
#define ALIAS_PATIENCE (2 * WEFT_SECOND)
#define EVENTS_MAX 256

void weft_conn_init(struct weft_conn *conn, const struct weft_addr *addr)
{
	*conn = (struct weft_conn){ .addr = *addr, .caller.socket = -1 };
	weft_list_init(&conn->link);
}

/* A child that is being forked may share the socket, so closing alone would leave it watched. */
static void hang_up(struct weft_port *port, struct weft_conn *conn, bool orderly)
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
	weft_tls_close(conn->tls);
	conn->tls = NULL;
	weft_list_detach(&conn->link);
	conn->state = WEFT_CONN_IDLE;
}

void weft_conn_close(struct weft_port *port, struct weft_conn *conn, bool orderly)
{
	hang_up(port, conn, orderly);
	conn->since = 0;
	conn->wanted = false;
	conn->by_net = false;
	conn->by_port = false;
}

void weft_port_wake_within(const struct weft_port *port, uint64_t wait)
{
	struct itimerspec timer = { 0 };
	uint64_t left;

	timerfd_gettime(port->timer_fd, &timer);
	left = (uint64_t)timer.it_value.tv_sec * WEFT_SECOND + (uint64_t)timer.it_value.tv_nsec;
	/* Setting a timer that has gone off takes that back, so the wait is never a long one. */
	timer.it_value = weft_timespec(weft_min(weft_min(wait, 10 * PAUSE), left ? left : wait));
	timerfd_settime(port->timer_fd, 0, &timer, NULL);
}

void weft_port_retry_soon(const struct weft_port *port)
{
	weft_port_wake_within(port, PAUSE / 2 + weft_random() % PAUSE);
}

/* Whether the obstacle may pass: both sides called at once, or an old channel lingers. */
static bool is_passing(const struct weft_conn *conn, int error)
{
	if (error == -FI_EISCONN)
		return weft_now() < conn->since + ALIAS_PATIENCE;
	/* A peer also hangs up on a call given up for another. If it died, we soon hear. */
	return error == -FI_EAGAIN || error == -FI_ECONNRESET;
}

void weft_conn_fail(struct weft_port *port, struct weft_conn *conn, int error)
{
	if (conn->state == WEFT_CONN_UP || !conn->wanted) {
		port->user->down(port, conn, error);
		return;
	}
	if (!conn->since)
		conn->since = weft_now();
	/* A neighbour that allows no device of the Unix socket may allow the network. */
	if (error == -FI_ENODEV && conn->caller.socket >= 0 && port->net) {
		conn->by_net = true;
		error = -FI_EAGAIN;
	}
	/* The peer may have refused us only for want of its incarnation, which we have by now. */
	if (error == -FI_EACCES && conn->by_port && conn->addr.incarnation)
		error = -FI_EAGAIN;
	if (is_passing(conn, error)) {
		if (weft_now() < conn->since + WEFT_CONN_PATIENCE) {
			hang_up(port, conn, false);
			if (weft_list_empty(&port->paused))
				weft_port_retry_soon(port);
			weft_list_append(&port->paused, &conn->link);
			conn->state = WEFT_CONN_PAUSED;
			return;
		}
		error = -FI_ETIMEDOUT;
	}
	port->user->down(port, conn, error);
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

		weft_chan_revoke_dma(conn->chan);
		if (weft_chan_dma_in_flight(conn->chan)) {
			weft_list_move(&port->revoking, &conn->link);
			weft_port_retry_soon(port);
		} else {
			port->user->down(port, conn, conn->chan->error);
		}
	}
}

void weft_conn_adopt(struct weft_port *port, struct weft_conn *conn,
		     const struct weft_device *device)
{
	struct weft_chan *chan = conn->chan;

	chan->conn = conn;
	chan->port = port;
	chan->device = device;
	weft_port_add_chan(port, chan);
}

void weft_conn_come_up(struct weft_port *port, struct weft_conn *conn)
{
	conn->state = WEFT_CONN_UP;
	/* The peer may have rung while we were not ready to hear it. */
	weft_port_mark_ready(port, conn->chan);
	port->user->up(port, conn);
}

/* If both sides call at once, one call stands: on one host, that from the lower port. */
static bool yields_to(const struct weft_port *port, const struct weft_conn *conn,
		      const struct weft_addr *from)
{
	if (conn->state != WEFT_CONN_CALLING)
		return conn->state == WEFT_CONN_IDLE || conn->state == WEFT_CONN_PAUSED;
	if (from->host == port->host->id)
		return ntohs(from->port) < ntohs(port->addr.port);
	return memcmp(&from->incarnation, &port->addr.incarnation, sizeof(from->incarnation)) < 0;
}

static bool reaches(const struct weft_port *port, const struct weft_addr *addr)
{
	return addr->host == port->host->id ? port->local : port->remote;
}

int weft_conn_claim(struct weft_port *port, const struct weft_claim *claim, struct weft_conn **conn)
{
	int ret;

	*conn = NULL;
	if (claim->role.kind != port->role.kind || claim->role.wanted != port->role.context ||
	    !reaches(port, claim->from))
		return -FI_ECONNREFUSED;
	ret = port->user->claim(port, claim, conn);
	if (ret)
		return ret;
	if (!yields_to(port, *conn, claim->from))
		return -FI_EAGAIN;
	hang_up(port, *conn, false);
	(*conn)->addr = *claim->from;
	(*conn)->auth = claim->auth;
	(*conn)->state = WEFT_CONN_OFFERED;
	return 0;
}

static void dial(struct weft_port *port, struct weft_conn *conn)
{
	const bool by_net = conn->by_net || weft_devices_prefer_net();
	int ret;

	conn->by_port = !conn->addr.incarnation;
	if ((port->pass.count || conn->auth) && !weft_pass_root(&port->pass, conn->auth))
		ret = -FI_EACCES;
	else if (!reaches(port, &conn->addr))
		ret = -FI_EHOSTUNREACH;
	else if (conn->addr.host == port->host->id &&
		 (!by_net || conn->addr.port == port->addr.port))
		ret = weft_local_dial(port, conn);
	else
		ret = port->net ? port->net_ops->dial(port->net, conn) : -FI_EHOSTUNREACH;
	if (ret)
		weft_conn_fail(port, conn, ret);
}

void weft_conn_dial(struct weft_port *port, struct weft_conn *conn)
{
	conn->wanted = true;
	if (conn->state == WEFT_CONN_IDLE)
		dial(port, conn);
}

void weft_conn_dial_later(struct weft_port *port, struct weft_conn *conn, uint64_t wait)
{
	conn->wanted = true;
	conn->state = WEFT_CONN_PAUSED;
	weft_list_append(&port->paused, &conn->link);
	weft_port_wake_within(port, wait);
}

struct weft_addr weft_conn_way_back(const struct weft_conn *conn)
{
	const struct weft_chan *chan = conn->chan;
	struct weft_addr addr = conn->addr;

	if (addr.host != chan->port->host->id && chan->device->locate)
		chan->device->locate(chan, &addr);
	return addr;
}

static void resume(struct weft_port *port)
{
	struct weft_list due;

	weft_event_clear(port->timer_fd);
	if (weft_port_listen(port, port->net))
		weft_port_retry_soon(port);
	weft_local_expire(port);
	weft_list_splice(&port->broken, &port->revoking);
	weft_port_report_broken(port);
	weft_list_init(&due);
	weft_list_splice(&due, &port->paused);
	while (!weft_list_empty(&due)) {
		struct weft_conn *conn = weft_list_first(&due, struct weft_conn, link);

		hang_up(port, conn, false);
		dial(port, conn);
	}
}

/* One event at a time, because handling it may free the connection that another names. */
void weft_port_control(struct weft_port *port)
{
	struct epoll_event event;

	for (int i = 0; i < EVENTS_MAX && epoll_wait(port->control_fd, &event, 1, 0) == 1; i++) {
		if (event.data.ptr == &port->listen_fd)
			weft_local_accept(port);
		else if (event.data.ptr == &port->timer_fd)
			resume(port);
		else if (event.data.ptr == &port->net)
			port->net_ops->control(port->net);
		else
			weft_local_hear(port, event.data.ptr);
	}
}
