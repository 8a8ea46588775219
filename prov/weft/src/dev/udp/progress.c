/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who looks at the socket, and when.
 *
 * A look is a system call, which costs more than a whole same-host message. And a socket in an
 * epoll set makes every arrival dearer. So it is in one of three hands:
 *
 *   nobody's    The owner looks on every poll, or on every few if it has busy neighbours too.
 *   control_fd  No remote peer is busy, or the owner is away. An arrival wakes the service thread.
 *   data_fd     Somebody sleeps on the port.
 *
 * A bypass goes with the socket. A look at that is no system call, so while it has all the traffic,
 * the socket gets few.
 *
 * The alarm has the service thread run the hub's timers. While the owner is here it keeps putting
 * the alarm off, so that this goes off only once the owner has left with work undone.
 */
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/os/fd.h"
#include "dev/udp/net.h"

/* How late a timer may run because the owner has left. */
#define GRACE WEFT_MS
/* The alarm is put off once it is this near: by the next poll it could be too late. */
#define MARGIN (GRACE * 3 / 4)
/* Unless it is for held records, since it would then be brought forward again at once. */
#define HOLD_MARGIN (50 * WEFT_US)
/*
 * Beside busy neighbours: remote peers are busy for this long after a record, and get one poll in
 * STRIDE if polls are quick.
 */
#define WARMTH WEFT_MS
#define STRIDE 16
#define QUICK_STRIDE (4 * WEFT_US)
/* An owner that was away this long may catch up for as long again, up to the maximum. */
#define ABSENCE (50 * WEFT_US)
#define CATCH_UP_MAX (2 * WEFT_MS)
/* Beside a busy bypass, a quiet socket waits this long for a look. */
#define SOCKET_GAP (100 * WEFT_US)
#define BYPASS_WARMTH (100 * WEFT_MS)
/* Looks with no sleep, after which the sleepers are taken to have gone. */
#define WAKEFUL 1024

static int enrol(const struct weft_net *net, int watcher, int op)
{
	const int express = net->lanes.express.fd;
	const int ret = weft_epoll_set(watcher, op, net->lanes.common.fd, EPOLLIN, &net->port->net);

	return ret || express < 0 ? ret :
				    weft_epoll_set(watcher, op, express, EPOLLIN, &net->port->net);
}

static int watch(struct weft_net *net, int watcher)
{
	int ret = 0;

	if (watcher == net->watcher)
		return 0;
	if (watcher >= 0)
		ret = enrol(net, watcher, EPOLL_CTL_ADD);
	if (!ret && net->bypass)
		ret = net->bypass->ops->watch(net->bypass, watcher);
	if (ret) {
		enrol(net, watcher, EPOLL_CTL_DEL);
		return ret;
	}
	/* A sleeper that counted on the socket has to arm again. */
	if (net->watcher == net->port->data_fd)
		weft_port_nudge(net->port);
	if (net->watcher >= 0)
		enrol(net, net->watcher, EPOLL_CTL_DEL);
	net->watcher = watcher;
	return 0;
}

static bool arm_bypass(const struct weft_net *net)
{
	return !net->bypass || net->bypass->ops->arm(net->bypass);
}

/* Gives the socket to the service thread, unless something has just come. */
static bool hand_over(struct weft_net *net)
{
	const int control_fd = net->port->control_fd;

	return net->watcher == control_fd || (arm_bypass(net) && !watch(net, control_fd));
}

static void set_alarm(struct weft_net *net, uint64_t when)
{
	const struct itimerspec once = { .it_value = weft_timespec(when == WEFT_NEVER ? 0 : when) };

	net->alarm = when;
	net->margin = when == net->hub.hold_due ? HOLD_MARGIN : MARGIN;
	timerfd_settime(net->alarm_fd, TFD_TIMER_ABSTIME, &once, NULL);
}

static uint64_t next_due(const struct weft_net *net, uint64_t grace)
{
	return weft_min(net->hub.hold_due, weft_add_or_max(weft_hub_due(&net->hub), grace));
}

WEFT_INLINE void keep_alarm(struct weft_net *net)
{
	const uint64_t due = next_due(net, GRACE);

	if (weft_unlikely(due < net->alarm ||
			  (net->alarm < net->hub.now + net->margin && due > net->alarm)))
		set_alarm(net, due);
}

int weft_udp_attend_start(struct weft_net *net)
{
	const int ret = weft_epoll_set(net->port->control_fd, EPOLL_CTL_ADD, net->alarm_fd, EPOLLIN,
				       &net->port->net);

	return ret ? ret : watch(net, net->port->control_fd);
}

void weft_udp_attend_stop(struct weft_net *net)
{
	watch(net, -1);
	weft_epoll_set(net->port->control_fd, EPOLL_CTL_DEL, net->alarm_fd, 0, NULL);
}

void weft_udp_attend_sent(struct weft_net *net)
{
	if (net->hub.batching)
		return;
	weft_port_unsettle(net->port);
	keep_alarm(net);
}

static bool from_socket(struct weft_net *net, struct weft_delivery *delivery, bool thorough)
{
	net->socket_due = net->hub.now + SOCKET_GAP;
	if (!weft_lanes_receive(&net->lanes, delivery, thorough))
		return false;
	net->socket_heard = net->hub.now;
	delivery->bypassed = false;
	return true;
}

bool weft_udp_attend_receive(struct weft_net *net, struct weft_delivery *delivery)
{
	const uint64_t now = net->hub.now;
	const bool closely = net->watcher >= 0 || now - net->polled > WEFT_MS ||
			     !weft_list_empty(&net->hub.doomed);
	const bool due = now >= net->socket_due;

	if (!net->bypass)
		return from_socket(net, delivery, closely || now < net->catch_up_end);
	if (due && from_socket(net, delivery, true))
		return true;
	if (net->bypass->ops->receive(net->bypass, delivery)) {
		net->bypass_heard = now;
		delivery->bypassed = true;
		return true;
	}
	if (due || (!closely && now - net->bypass_heard < BYPASS_WARMTH &&
		    now - net->socket_heard > WARMTH))
		return false;
	return from_socket(net, delivery, closely || now < net->catch_up_end);
}

static void look(struct weft_net *net, bool unattended)
{
	struct weft_hub *hub = &net->hub;

	/* What we take from the socket no longer wakes a sleeper, who may want it. */
	if (weft_hub_poll(hub, unattended) && net->watcher == net->port->data_fd)
		weft_port_nudge(net->port);
	if (hub->reading) {
		weft_chan_set_pending(weft_chan_of_link(hub->reading), true);
		weft_port_mark_ready(net->port, weft_chan_of_link(hub->reading));
	}
}

uint32_t weft_udp_poll(struct weft_net *net)
{
	struct weft_port *port = net->port;
	struct weft_hub *hub = &net->hub;
	const uint64_t before = net->polled;

	if (!hub->links.count && !weft_hub_unfinished(hub) && hand_over(net))
		return UINT32_MAX;
	look(net, false);
	net->polled = hub->now;
	if (hub->now - before > ABSENCE && hub->now >= net->catch_up_end && !net->catching_up)
		net->catch_up_end = hub->now + weft_min(hub->now - before, CATCH_UP_MAX);
	if (port->watched_count && hub->now - hub->active > WARMTH && !weft_hub_unfinished(hub) &&
	    hand_over(net))
		return UINT32_MAX;
	if (weft_unlikely(net->watcher >= 0) &&
	    (net->watcher != port->data_fd || ++net->wakeful >= WAKEFUL))
		watch(net, -1);
	if (net->watcher < 0)
		weft_lanes_review(&net->lanes);
	return port->watched_count && !weft_hub_unfinished(hub) &&
			       hub->now - before < QUICK_STRIDE ?
		       STRIDE :
		       1;
}

bool weft_udp_flush(struct weft_net *net)
{
	struct weft_hub *hub = &net->hub;

	if (!hub->batching)
		return false;
	weft_hub_flush(hub);
	keep_alarm(net);
	net->catching_up = net->polled < net->catch_up_end && hub->dry != net->polled;
	return net->catching_up;
}

bool weft_udp_arm(struct weft_net *net)
{
	struct weft_port *port = net->port;

	net->wakeful = 0;
	weft_port_unsettle(port);
	weft_hub_flush(&net->hub);
	if (next_due(net, 0) < net->alarm)
		set_alarm(net, next_due(net, 0));
	if (weft_hub_unfinished(&net->hub))
		return false;
	return net->hub.links.count ? arm_bypass(net) && !watch(net, port->data_fd) :
				      hand_over(net);
}

/* Records are left to whoever polls. Until that has read them, the socket is of no interest. */
void weft_udp_control(struct weft_net *net)
{
	struct weft_port *port = net->port;
	struct weft_hub *hub = &net->hub;

	if (net->bypass)
		net->bypass->ops->control(net->bypass);
	look(net, true);
	weft_hub_flush(hub);
	set_alarm(net, !hub->reading && (weft_hub_unfinished(hub) || !arm_bypass(net)) ?
			       hub->now :
			       next_due(net, 0));
	if (hub->reading)
		watch(net, -1);
	else if (net->watcher < 0)
		watch(net, port->control_fd);
	weft_port_unsettle(port);
	/* An ack may have made room, which no peer will announce again. */
	weft_port_nudge(port);
}
