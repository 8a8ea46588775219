/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Polling the tcp device's sockets, sleeping on them, and its timer.
 *
 * The kernel acknowledges, retransmits and sends keepalives, so input never wakes the service
 * thread by itself. The timer runs only for frames that wait to be coalesced, for data that may be
 * unacknowledged, for batches to retransmit, and for peers that a
 * sleeping endpoint awaits.
 */
#include <sys/epoll.h>

#include "base/alloc.h"
#include "base/os/fd.h"
#include "base/syscall.h"
#include "dev/tcp/net.h"

#define EVENTS_MAX 32
/*
 * A system call costs more than a whole same-host message. So with active same-host peers the
 * sockets get one poll in POLL_INTERVAL, if their polls are still less than FAST_POLL_GAP apart.
 */
#define POLL_INTERVAL 32
#define FAST_POLL_GAP (8 * WEFT_US)
/*
 * While same-host packets keep coming and the sockets have been silent for SILENCE, the device gets
 * one poll in BUSY_POLL_INTERVAL, and looks at its sockets once in BUSY_READ_GAP.
 */
#define SILENCE (100 * WEFT_US)
#define BUSY_POLL_INTERVAL 256
#define BUSY_READ_GAP (16 * WEFT_US)
/* Many channels that have all been silent for LONG_SILENCE get one look in SILENT_READ_GAP. */
#define LONG_SILENCE (10 * WEFT_MS)
#define SILENT_READ_GAP WEFT_US
/* With one channel, polls read only the socket that last had input, and both of them this often. */
#define EPOLL_GAP (2 * WEFT_US)
/* Polls between the checks for batches to retransmit. */
#define PATH_CHECK_POLLS 256
/* After this many polls with no thread going to sleep, poll_fd is removed from data_fd. */
#define POLLS_BEFORE_UNARM 1024

static struct weft_tcp_net *net_of(struct weft_polled *polled)
{
	return weft_container(polled, struct weft_tcp_net, polled);
}

static uint64_t next_due(const struct weft_tcp_net *net)
{
	return weft_min(weft_min(net->coalesce_due, net->wake_due),
			weft_min(net->ack_check_due, net->retransmit_due));
}

static void set_timer(struct weft_tcp_net *net, uint64_t when)
{
	const uint64_t now = weft_now();

	net->timer_refresh = when == WEFT_NEVER || when <= now ? when : now + (when - now) / 2;
	weft_timer_set(net->poller, &net->timer, when);
}

void weft_tcp_schedule(struct weft_tcp_net *net, uint64_t *due, uint64_t when)
{
	*due = weft_min(*due, when);
	if (when < weft_timer_expiry(&net->timer) && !net->in_timer)
		set_timer(net, when);
}

/* Does the work that is due by @time, and sets the timer for the rest. */
static void run_timers(struct weft_tcp_net *net, uint64_t time)
{
	const uint64_t now = weft_now();

	net->in_timer = true;
	if (time >= net->coalesce_due)
		weft_tcp_send_dirty(net, true);
	if (time >= net->retransmit_due)
		weft_tcp_paths_progress(net, true);
	if (time >= net->ack_check_due)
		weft_tcp_check_acks(net, now);
	if (time >= net->wake_due) {
		net->wake_due = WEFT_NEVER;
		if (net->poller->armed)
			weft_tcp_schedule_wakes(net);
	}
	net->in_timer = false;
	set_timer(net, next_due(net));
}

static bool read_path(struct weft_tcp_chan *tcp)
{
	if (!weft_tcp_path_receive(tcp))
		return false;
	weft_tcp_mark_pending(tcp);
	return true;
}

static void poll_sockets(struct weft_tcp_net *net)
{
	struct epoll_event events[EVENTS_MAX];
	const long count = weft_syscall(SYS_epoll_pwait, net->poll_fd, events, EVENTS_MAX, 0, NULL,
					0);

	net->epoll_time = net->poll_time;
	for (long i = 0; i < count; i++) {
		const size_t is_path = (uintptr_t)events[i].data.ptr & 1;
		struct weft_tcp_chan *tcp = (void *)((char *)events[i].data.ptr - is_path);

		if (events[i].events & EPOLLOUT)
			weft_tcp_send_by_tcp(tcp);
		if (is_path)
			read_path(tcp);
		else if (events[i].events & ~(uint32_t)EPOLLOUT)
			weft_tcp_mark_readable(tcp);
	}

	/* Input that is read here no longer wakes a thread that sleeps on data_fd. */
	if (count > 0 && net->in_data_fd)
		weft_poller_wake(net->poller);
}

/* With one channel, reading its socket is the cheapest poll. Returns whether that was enough. */
static bool poll_lone_channel(const struct weft_tcp_net *net)
{
	struct weft_tcp_chan *tcp = net->last_active;

	if (net->chan_count != 1 || !tcp || tcp->tx.blocked || net->in_data_fd)
		return false;
	if (!net->path_count || !tcp->rx.by_path)
		weft_tcp_mark_readable(tcp);
	else if (read_path(tcp))
		return true;
	return !net->path_count || net->poll_time - net->epoll_time < EPOLL_GAP;
}

/* An epoll set that is nested in another makes every arrival more expensive. */
static void leave_data_fd(struct weft_tcp_net *net)
{
	weft_epoll_set(net->poller->data_fd, EPOLL_CTL_DEL, net->poll_fd, 0, NULL);
	net->in_data_fd = false;
	/* A thread that sleeps on data_fd would miss input now, so wake it to arm again. */
	weft_poller_wake(net->poller);
}

/* Whether an active same-host peer has sent anything since the last call. */
static bool has_local_traffic(struct weft_tcp_net *net)
{
	const uint32_t before = net->local_tails;

	net->local_tails = 0;
	for (uint32_t i = 0; i < net->poller->active_count; i++)
		net->local_tails += net->poller->active[i]->rx.tail;
	return net->local_tails != before;
}

static uint32_t tcp_poll(struct weft_polled *polled)
{
	struct weft_tcp_net *net = net_of(polled);
	const uint64_t last_poll = net->poll_time;
	bool shared, outweighed;

	if (!net->chan_count)
		return UINT32_MAX;
	net->polls++;
	weft_tcp_send_dirty(net, false);
	net->poll_time = weft_now();
	if (weft_unlikely(net->poll_time >= net->timer_refresh))
		run_timers(net, weft_timer_expiry(&net->timer));
	if (weft_unlikely(net->paths_changed || !(net->polls % PATH_CHECK_POLLS)))
		weft_tcp_paths_progress(net, false);
	if (weft_unlikely(net->in_data_fd) && ++net->polls_since_arm >= POLLS_BEFORE_UNARM)
		leave_data_fd(net);

	shared = net->poller->active_count && net->poll_time - last_poll < FAST_POLL_GAP;
	outweighed = shared && has_local_traffic(net) && net->poll_time > net->last_io + SILENCE &&
		     !net->blocked_count;
	if (outweighed && net->poll_time - net->read_time < BUSY_READ_GAP)
		return BUSY_POLL_INTERVAL;
	if (net->chan_count > EVENTS_MAX && net->poll_time > net->last_io + LONG_SILENCE &&
	    net->poll_time - net->read_time < SILENT_READ_GAP)
		return 1;

	net->read_time = net->poll_time;
	net->batching = true;
	if (!poll_lone_channel(net))
		poll_sockets(net);

	if (outweighed)
		return BUSY_POLL_INTERVAL;
	return shared ? POLL_INTERVAL : 1;
}

static bool tcp_flush(struct weft_polled *polled)
{
	struct weft_tcp_net *net = net_of(polled);

	if (!net->batching)
		return false;
	weft_tcp_send_dirty(net, false);
	net->batching = false;
	if (net->poll_time >= net->wake_check_time)
		weft_tcp_wake_silent_peers(net, net->poll_time);
	return false;
}

static bool tcp_arm(struct weft_polled *polled)
{
	struct weft_tcp_net *net = net_of(polled);

	net->polls_since_arm = 0;
	weft_tcp_send_dirty(net, false);
	if (net->retransmit_due != WEFT_NEVER || net->paths_changed) {
		weft_tcp_paths_progress(net, true);
		set_timer(net, next_due(net));
	}
	if (net->chan_count)
		weft_poller_request_progress(net->poller);
	weft_tcp_schedule_wakes(net);
	if (net->poller->lazy && !net->blocked_count && !net->unwakeable_count)
		return true;
	if (!net->in_data_fd)
		net->in_data_fd = !weft_epoll_set(net->poller->data_fd, EPOLL_CTL_ADD, net->poll_fd,
						  EPOLLIN, NULL);
	return net->in_data_fd;
}

static void on_timer(struct weft_timer *timer)
{
	run_timers(weft_container(timer, struct weft_tcp_net, timer), weft_now());
}

static void on_hang_up(struct weft_event *event)
{
	weft_container(event, struct weft_tcp_net, hang_up_event)->poller->peer_waiting = true;
}

static void destroy(struct weft_tcp_net *net)
{
	weft_poller_remove_polled(net->poller, &net->polled);
	weft_timer_remove(net->poller, &net->timer);
	if (net->in_data_fd)
		weft_epoll_set(net->poller->data_fd, EPOLL_CTL_DEL, net->poll_fd, 0, NULL);
	weft_fds_close(net->pipe, WEFT_COUNT(net->pipe));
	weft_fd_close(&net->wake_fd);
	weft_fd_close(&net->poll_fd);
	weft_buf_cache_fini(&net->rest_bufs);
	weft_buf_cache_fini(&net->frame_bufs);
	weft_buf_cache_fini(&net->rx_bufs);
	free(net->dgram_buf);
	free(net);
}

static int create(struct weft_poller *poller)
{
	static const struct weft_poll_ops ops = { tcp_poll, tcp_flush, tcp_arm };
	struct weft_tcp_net *net = weft_alloc_cache_aligned(sizeof(*net));
	int ret;

	if (!net)
		return -FI_ENOMEM;
	net->polled.ops = &ops;
	net->poller = poller;
	net->hang_up_event.handle = on_hang_up;
	weft_list_init(&net->polled.entry);
	weft_list_init(&net->dirty);
	weft_list_init(&net->unacked);
	weft_list_init(&net->recent);
	weft_list_init(&net->paths);
	net->wake_fd = net->pipe[0] = net->pipe[1] = -1;
	net->timer_refresh = net->retransmit_due = WEFT_NEVER;
	net->wake_due = net->coalesce_due = net->ack_check_due = WEFT_NEVER;

	net->poll_fd = weft_epoll_open();
	ret = net->poll_fd < 0 ? net->poll_fd : weft_timer_add(poller, &net->timer, on_timer);
	if (ret) {
		destroy(net);
		return ret;
	}
	weft_poller_add_polled(poller, &net->polled);
	poller->shared[WEFT_NET_TCP] = &net->polled;
	return 0;
}

int weft_tcp_net_get(struct weft_poller *poller, struct weft_tcp_net **net)
{
	const int ret = poller->shared[WEFT_NET_TCP] ? 0 : create(poller);

	if (ret)
		return ret;
	*net = net_of(poller->shared[WEFT_NET_TCP]);
	(*net)->ep_count++;
	return 0;
}

void weft_tcp_net_put(struct weft_tcp_net *net)
{
	if (--net->ep_count)
		return;
	net->poller->shared[WEFT_NET_TCP] = NULL;
	destroy(net);
}
