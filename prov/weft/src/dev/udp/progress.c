/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which thread polls the UDP sockets, and when.
 *
 * Polling a socket is a system call, which costs more than a whole same-host message. And a socket
 * in an epoll set makes every arrival more expensive. So the sockets are in one of three states:
 *
 *   no epoll set  The application reads them on every poll, or on every few polls if it also has
 *                 active same-host peers.
 *   control_fd    No remote peer is active, or the application has stopped polling. An arrival
 *                 wakes the service thread. If the transport has no peer on this device, or is idle
 *                 among many, the poller leaves it out altogether.
 *   data_fd       A thread sleeps on the transport.
 *
 * The descriptors of an alternate device (xdp or verbs) move with the sockets. Polling that device
 * needs no system call, so while it carries all the traffic, the sockets are polled rarely.
 *
 * A timer makes the service thread run the retransmission and other timers of dev/rel. While the
 * application polls, it keeps postponing the timer, which therefore expires only if the
 * application stops polling with work outstanding.
 */
#include <sys/epoll.h>

#include "base/os/fd.h"
#include "dev/udp/net.h"

/* How late a dev/rel timer may run when the application has stopped polling. */
#define TIMER_SLACK WEFT_MS
/* The timer is postponed once it is this close to expiry: the next poll could be too late. */
#define REARM_MARGIN (TIMER_SLACK * 3 / 4)
/*
 * Used instead of REARM_MARGIN when the timer is set for the coalescing delay. That delay is
 * short, so a timer that was postponed early would have to be brought forward again at once.
 */
#define COALESCE_REARM_MARGIN (50 * WEFT_US)
/*
 * With active same-host peers, remote peers count as active for ACTIVE_TIME after a record is sent
 * or received. They then get one poll in POLL_INTERVAL, if socket polls are still less than
 * FAST_POLL_GAP apart.
 */
#define ACTIVE_TIME WEFT_MS
#define POLL_INTERVAL 16
#define FAST_POLL_GAP (4 * WEFT_US)
/*
 * After a gap of more than CATCH_UP_MIN between polls, a progress call may keep reading the backlog
 * for as long as the gap was, up to CATCH_UP_MAX.
 */
#define CATCH_UP_MIN (50 * WEFT_US)
#define CATCH_UP_MAX (2 * WEFT_MS)
/*
 * An idle socket is polled once per SOCKET_POLL_GAP while the alternate device is active, that is,
 * for ALT_ACTIVE_TIME after that device last received.
 */
#define SOCKET_POLL_GAP (100 * WEFT_US)
#define ALT_ACTIVE_TIME (100 * WEFT_MS)
/* After this many polls with no thread going to sleep, the sockets are removed from data_fd. */
#define POLLS_BEFORE_UNARM 1024
/* With this many polled devices, one that has been idle for IDLE_TIME is left out. */
#define POLLED_MAX 4
#define IDLE_TIME (10 * WEFT_MS)

static int epoll_ctl_sockets(const struct weft_udp_net *net, int epoll_fd, int op)
{
	const int connected_fd = net->sockets.connected.fd;
	const int ret = weft_epoll_set(epoll_fd, op, net->sockets.unconnected.fd, EPOLLIN,
				       &net->base.transport->udp_event);

	return ret || connected_fd < 0 ? ret :
					 weft_epoll_set(epoll_fd, op, connected_fd, EPOLLIN,
							&net->base.transport->udp_event);
}

static int move_to_epoll(struct weft_udp_net *net, int epoll_fd)
{
	int ret = 0;

	if (epoll_fd == net->epoll_fd)
		return 0;
	if (epoll_fd >= 0)
		ret = epoll_ctl_sockets(net, epoll_fd, EPOLL_CTL_ADD);
	if (!ret && net->alt_dev)
		ret = net->alt_dev->ops->set_epoll(net->alt_dev, epoll_fd);
	if (ret) {
		epoll_ctl_sockets(net, epoll_fd, EPOLL_CTL_DEL);
		return ret;
	}
	/* A thread that sleeps on data_fd would miss arrivals now, so wake it to arm again. */
	if (net->epoll_fd == net->base.transport->poller->data_fd)
		weft_poller_wake(net->base.transport->poller);
	if (net->epoll_fd >= 0)
		epoll_ctl_sockets(net, net->epoll_fd, EPOLL_CTL_DEL);
	net->epoll_fd = epoll_fd;
	return 0;
}

static bool arm_alt_dev(const struct weft_udp_net *net)
{
	return !net->alt_dev || net->alt_dev->ops->arm(net->alt_dev);
}

/*
 * Moves the sockets to the service thread's epoll set. Returns false if that fails, or if the
 * alternate device has a datagram waiting.
 */
static bool hand_to_service_thread(struct weft_udp_net *net)
{
	const int control_fd = net->base.transport->poller->control_fd;

	return net->epoll_fd == control_fd || (arm_alt_dev(net) && !move_to_epoll(net, control_fd));
}

static void set_timer(struct weft_udp_net *net, uint64_t when)
{
	net->timer_margin = when == net->rel_ep.coalesce_due ? COALESCE_REARM_MARGIN : REARM_MARGIN;
	weft_timer_set(net->base.transport->poller, &net->timer, when);
}

static uint64_t next_due(const struct weft_udp_net *net, uint64_t slack)
{
	return weft_min(net->rel_ep.coalesce_due,
			weft_add_saturating(weft_rel_ep_next_timer(&net->rel_ep), slack));
}

WEFT_INLINE void update_timer(struct weft_udp_net *net)
{
	const uint64_t due = next_due(net, TIMER_SLACK);

	if (weft_unlikely(due < weft_timer_expiry(&net->timer) ||
			  (weft_timer_expiry(&net->timer) < net->rel_ep.now + net->timer_margin &&
			   due > weft_timer_expiry(&net->timer))))
		set_timer(net, due);
}

void weft_udp_schedule_progress(struct weft_udp_net *net)
{
	if (net->rel_ep.batching)
		return;
	weft_poller_add_polled(net->base.transport->poller, &net->polled);
	weft_poller_request_progress(net->base.transport->poller);
	update_timer(net);
}

static bool receive_from_socket(struct weft_udp_net *net, struct weft_rx_batch *batch,
				bool poll_both)
{
	net->socket_poll_due = net->rel_ep.now + SOCKET_POLL_GAP;
	if (!weft_udp_sockets_receive(&net->sockets, batch, poll_both))
		return false;
	net->socket_rx_time = net->rel_ep.now;
	batch->via_alt_path = false;
	return true;
}

bool weft_udp_progress_receive(struct weft_udp_net *net, struct weft_rx_batch *batch)
{
	const uint64_t now = net->rel_ep.now;
	const bool poll_all = net->epoll_fd >= 0 || now - net->poll_time > WEFT_MS ||
			      !weft_list_empty(&net->rel_ep.closing);
	const bool due = now >= net->socket_poll_due;

	if (!net->alt_dev)
		return receive_from_socket(net, batch, poll_all || now < net->catch_up_end);
	if (due && receive_from_socket(net, batch, true))
		return true;
	if (net->alt_dev->ops->receive(net->alt_dev, batch)) {
		net->alt_rx_time = now;
		batch->via_alt_path = true;
		return true;
	}
	if (due || (!poll_all && now - net->alt_rx_time < ALT_ACTIVE_TIME &&
		    now - net->socket_rx_time > ACTIVE_TIME))
		return false;
	return receive_from_socket(net, batch, poll_all || now < net->catch_up_end);
}

static void poll_rel_ep(struct weft_udp_net *net, bool on_service_thread)
{
	struct weft_rel_ep *rel_ep = &net->rel_ep;

	/* A datagram that was read here no longer wakes a thread that sleeps on data_fd. */
	if (weft_rel_ep_poll(rel_ep, on_service_thread) &&
	    net->epoll_fd == net->base.transport->poller->data_fd)
		weft_poller_wake(net->base.transport->poller);
	if (rel_ep->reading) {
		weft_chan_of_rel(rel_ep->reading)->pending = true;
		weft_poller_mark_ready(net->base.transport->poller,
				       weft_chan_of_rel(rel_ep->reading));
	}
}

static bool is_idle(const struct weft_udp_net *net)
{
	const struct weft_rel_ep *rel_ep = &net->rel_ep;

	return !weft_rel_ep_has_work(rel_ep) && weft_list_empty(&rel_ep->dirty) &&
	       (!rel_ep->conns.count || (net->base.transport->poller->polled_count >= POLLED_MAX &&
					 rel_ep->now - rel_ep->last_active > IDLE_TIME));
}

/* Leaves an idle device to the service thread. Returns whether it has. */
static bool leave_poller(struct weft_udp_net *net)
{
	if (net->rel_ep.batching || !is_idle(net) || !hand_to_service_thread(net))
		return false;
	weft_poller_remove_polled(net->base.transport->poller, &net->polled);
	return true;
}

static uint32_t udp_poll(struct weft_polled *polled)
{
	struct weft_udp_net *net = weft_container(polled, struct weft_udp_net, polled);
	struct weft_transport *transport = net->base.transport;
	struct weft_rel_ep *rel_ep = &net->rel_ep;
	const uint64_t last_poll = net->poll_time;

	if (leave_poller(net))
		return UINT32_MAX;
	poll_rel_ep(net, false);
	net->poll_time = rel_ep->now;
	if (rel_ep->now - last_poll > CATCH_UP_MIN && rel_ep->now >= net->catch_up_end &&
	    !net->catching_up)
		net->catch_up_end = rel_ep->now + weft_min(rel_ep->now - last_poll, CATCH_UP_MAX);
	if (transport->poller->active_count && rel_ep->now - rel_ep->last_active > ACTIVE_TIME &&
	    !weft_rel_ep_has_work(rel_ep) && hand_to_service_thread(net))
		return UINT32_MAX;
	if (weft_unlikely(net->epoll_fd >= 0) && (net->epoll_fd != transport->poller->data_fd ||
						  ++net->polls_since_arm >= POLLS_BEFORE_UNARM))
		move_to_epoll(net, -1);
	if (net->epoll_fd < 0)
		weft_udp_sockets_reconnect(&net->sockets);
	return transport->poller->active_count && !weft_rel_ep_has_work(rel_ep) &&
			       rel_ep->now - last_poll < FAST_POLL_GAP ?
		       POLL_INTERVAL :
		       1;
}

static bool udp_flush(struct weft_polled *polled)
{
	struct weft_udp_net *net = weft_container(polled, struct weft_udp_net, polled);
	struct weft_rel_ep *rel_ep = &net->rel_ep;

	if (!rel_ep->batching)
		return false;
	weft_rel_ep_flush(rel_ep);
	update_timer(net);
	net->catching_up = net->poll_time < net->catch_up_end &&
			   rel_ep->last_rx_empty != net->poll_time;
	return net->catching_up;
}

static bool udp_arm(struct weft_polled *polled)
{
	struct weft_udp_net *net = weft_container(polled, struct weft_udp_net, polled);
	struct weft_transport *transport = net->base.transport;

	net->polls_since_arm = 0;
	weft_poller_request_progress(transport->poller);
	weft_rel_ep_flush(&net->rel_ep);
	if (next_due(net, 0) < weft_timer_expiry(&net->timer))
		set_timer(net, next_due(net, 0));
	if (weft_rel_ep_has_work(&net->rel_ep))
		return false;
	if (leave_poller(net))
		return true;
	return net->rel_ep.conns.count ?
		       arm_alt_dev(net) && !move_to_epoll(net, transport->poller->data_fd) :
		       hand_to_service_thread(net);
}

/*
 * Runs on the service thread, which leaves received records for the application's next poll. Until
 * those are consumed no more datagrams can be read, so the sockets leave the epoll set.
 */
static void control(struct weft_udp_net *net)
{
	struct weft_transport *transport = net->base.transport;
	struct weft_rel_ep *rel_ep = &net->rel_ep;

	if (net->alt_dev)
		net->alt_dev->ops->control(net->alt_dev);
	poll_rel_ep(net, true);
	weft_rel_ep_flush(rel_ep);
	set_timer(net, !rel_ep->reading && (weft_rel_ep_has_work(rel_ep) || !arm_alt_dev(net)) ?
			       rel_ep->now :
			       next_due(net, 0));
	if (rel_ep->reading)
		move_to_epoll(net, -1);
	else if (net->epoll_fd < 0)
		move_to_epoll(net, transport->poller->control_fd);
	weft_poller_add_polled(transport->poller, &net->polled);
	weft_poller_request_progress(transport->poller);
	/* An ack may have freed send buffer space, and no later datagram will report that. */
	weft_poller_wake(transport->poller);
}

static void on_event(struct weft_event *event)
{
	const struct weft_transport *transport = weft_container(event, struct weft_transport,
								udp_event);

	control(weft_udp_net(transport->nets.by_kind[WEFT_NET_UDP]));
}

static void on_timer(struct weft_timer *timer)
{
	control(weft_container(timer, struct weft_udp_net, timer));
}

int weft_udp_progress_start(struct weft_net *base)
{
	static const struct weft_poll_ops ops = { udp_poll, udp_flush, udp_arm };
	struct weft_udp_net *net = weft_udp_net(base);
	struct weft_transport *transport = base->transport;
	int ret;

	net->polled.ops = &ops;
	weft_list_init(&net->polled.entry);
	transport->udp_event.handle = on_event;
	ret = weft_timer_add(transport->poller, &net->timer, on_timer);
	if (!ret && net->alt_dev)
		ret = weft_poller_watch(transport->poller, EPOLL_CTL_ADD, transport->alt_control_fd,
					EPOLLIN, &transport->udp_event);
	return ret ? ret : move_to_epoll(net, transport->poller->control_fd);
}

void weft_udp_progress_stop(struct weft_udp_net *net)
{
	const struct weft_transport *transport = net->base.transport;

	if (!net->polled.ops)
		return;
	move_to_epoll(net, -1);
	weft_poller_unwatch(transport->poller, transport->alt_control_fd);
	weft_poller_remove_polled(transport->poller, &net->polled);
	weft_timer_remove(transport->poller, &net->timer);
}
