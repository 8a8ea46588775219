/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The datagram path: a pair of connected UDP sockets beside a busy TCP connection.
 *
 * A datagram costs the kernel less than a TCP segment, and causes no ack. So while both sides poll,
 * the frames of a short send go as datagrams, and the sender keeps a copy: a batch. The receiver
 * puts it in its place in the stream, and acknowledges it with its own next send.
 *
 * Reliability: TCP carries every batch that is still unacknowledged when other bytes must go by
 * TCP, when the sender has polled in vain for a while, when it stops polling, and when a timer
 * expires. The receiver skips those that it has had. Congestion:  a path is for round trips within
 * a cluster, and has a small window. A loss closes it, as do retransmissions that outweigh its
 * gain. Each close doubles the number of sends before the next try.
 */
#include <errno.h>
#include <linux/tcp.h>
#include <sys/epoll.h>

#include "base/checker.h"
#include "base/net/iface_filter.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/socket.h"
#include "base/syscall.h"
#include "dev/conn/wire.h"
#include "dev/registry.h"
#include "dev/tclass.h"
#include "dev/tcp/net.h"

#define CHAN(node) weft_container(node, struct weft_tcp_chan, path.entry)

/* Paths of one poller: enough for the 26 neighbours of a stencil, whatever the job's size. */
#define PATHS_MAX 32
/* The path of a channel that has been idle for this long gives way to another. */
#define IDLE_TIME WEFT_SECOND
#define ROUND_TRIP_MAX_US 250
#define STRIDE_MIN 512
/* Short sends in a row, with no sleep between them, after which a path is opened. */
#define SENDS_TO_OPEN 32U
#define BACKOFF_MAX 8
/* A retransmission after fewer acknowledged batches than this costs more than they have saved. */
#define ACKED_TO_GAIN 16
#define ACKED_TO_END_BACKOFF 1024
/* Polls of the device after a channel's last send, about a millisecond, until it retransmits. */
#define RETRANSMIT_POLLS 4096
/* The timer for an application that polls seldom. It is TCP's least retransmission timeout. */
#define RETRANSMIT_TIMEOUT (200 * WEFT_MS)
/* Reads of a socket in one call: enough for a window of datagrams that GRO has not merged. */
#define READS_MAX (WEFT_TCP_WINDOW_BYTES / STRIDE_MIN)
#define PORT_MASK UINT64_C(0xffff)

void weft_tcp_path_init(struct weft_tcp_path *path)
{
	path->socket.fd = -1;
	weft_list_init(&path->entry);
	weft_list_init(&path->unacked.list);
	weft_list_init(&path->received.list);
}

static void close_socket(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_path *path = &tcp->path;
	struct weft_tcp_batch *partial = weft_tcp_batches_partial(&path->received);

	if (partial)
		free(weft_tcp_batches_remove(&path->received, partial));
	if (path->socket.fd >= 0) {
		weft_epoll_set(tcp->net->poll_fd, EPOLL_CTL_DEL, path->socket.fd, 0, NULL);
		tcp->net->path_count--;
	}
	weft_fd_close(&path->socket.fd);
	weft_list_detach(&path->entry);
	path->state = WEFT_TCP_PATH_CLOSED;
}

void weft_tcp_path_fini(struct weft_tcp_chan *tcp)
{
	close_socket(tcp);
	weft_tcp_batches_clear(&tcp->path.unacked);
	weft_tcp_batches_clear(&tcp->path.received);
}

/* Closes the path, and with @tell has the peer close its end. TCP takes the unacked batches. */
static void close_path(struct weft_tcp_chan *tcp, bool tell)
{
	struct weft_tcp_path *path = &tcp->path;

	close_socket(tcp);
	path->backoff += path->backoff < BACKOFF_MAX;
	path->sends = 0;
	if (tell)
		weft_tcp_send_path_msg(tcp, WEFT_TCP_PATH_CLOSE, 0);
	if (path->unacked.count)
		weft_tcp_send_by_tcp(tcp);
}

/* Leaves opening or closing to the next poll: both send a frame, which no send may do. */
static void defer(struct weft_tcp_chan *tcp, enum weft_tcp_path_state state)
{
	tcp->path.state = state;
	if (weft_list_empty(&tcp->path.entry))
		weft_list_append(&tcp->net->paths, &tcp->path.entry);
	tcp->net->paths_changed = true;
}

void weft_tcp_path_fail(struct weft_tcp_chan *tcp)
{
	if (tcp->path.socket.fd >= 0)
		defer(tcp, WEFT_TCP_PATH_FAILED);
}

/* Returns whether another path may be opened, after failing an idle one if none may. */
static bool has_room(struct weft_tcp_net *net)
{
	if (net->path_count < PATHS_MAX)
		return true;
	weft_list_each(node, &net->paths) {
		if (CHAN(node)->wake.last_io + IDLE_TIME < net->poll_time)
			weft_tcp_path_fail(CHAN(node));
	}
	return false;
}

/* Returns the length of a full datagram, or 0 if the connection should have no path. */
static uint16_t choose_stride(const struct weft_tcp_chan *tcp)
{
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	/* A path's port must not be outside FI_WEFT_PORT_RANGE, nor be taken from the endpoints. */
	if (!weft_devices_allow_udp() || weft_allowed_ports().low ||
	    getsockopt(tcp->fd, IPPROTO_TCP, TCP_INFO, &info, &len) ||
	    info.tcpi_min_rtt > ROUND_TRIP_MAX_US || info.tcpi_snd_mss < STRIDE_MIN)
		return 0;
	return (uint16_t)weft_min(info.tcpi_snd_mss, WEFT_TCP_BURST_MAX);
}

/* Returns a UDP socket on the connection's own IP address, or a negative errno. */
static int bind_socket(const struct weft_tcp_chan *tcp, uint16_t *port)
{
	const int fd = WEFT_FD(
		socket(tcp->peer.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	union weft_sockaddr name = weft_tcp_name(tcp->fd, false);
	socklen_t len = sizeof(name);

	if (fd < 0)
		return fd;
	if ((rlim_t)fd > weft_fd_limit() / 2)
		return weft_fd_close_on_error(fd, -EMFILE);
	*weft_sockaddr_port(&name) = 0;
	if (bind(fd, &name.any, len) || getsockname(fd, &name.any, &len))
		return weft_fd_close_on_error(fd, -errno);
	*port = ntohs(*weft_sockaddr_port(&name));
	return fd;
}

/* Opens this side's socket, and sends its id as @type. On failure the path must be closed. */
static bool open_path(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type)
{
	struct weft_tcp_path *path = &tcp->path;
	struct weft_tcp_net *net = tcp->net;
	const struct weft_transport *transport = tcp->base.chan.transport;
	const uint8_t family = weft_sockaddr_family(&tcp->peer);
	uint16_t port = 0;
	int fd;

	path->stride = choose_stride(tcp);
	if (!path->stride || tcp->tx.error || !has_room(net))
		return false;
	if (!net->dgram_buf)
		net->dgram_buf = malloc(WEFT_UDP_RX_BUF);
	fd = net->dgram_buf ? bind_socket(tcp, &port) : -ENOMEM;
	if (fd < 0)
		return false;
	if (!weft_udp_socket_configure(&path->socket, fd, family) ||
	    !weft_socket_set_tos(fd, family, weft_tclass_byte(transport->tclass, 0)) ||
	    weft_epoll_set(net->poll_fd, EPOLL_CTL_ADD, fd, EPOLLIN, weft_tcp_path_tag(tcp))) {
		path->socket.fd = -1;
		weft_fd_close(&fd);
		return false;
	}
	path->socket.rx_buf = net->dgram_buf;
	path->socket.peer = &tcp->peer;
	path->rx = (struct weft_tcp_flow){ (weft_random() & ~PORT_MASK) | port, 0 };
	path->sends = path->acked = 0;
	net->path_count++;
	defer(tcp, WEFT_TCP_PATH_OFFERED);
	return weft_tcp_send_path_msg(tcp, type, path->rx.id);
}

/* Returns whether all of the @datagrams have left. */
static bool send_burst(struct weft_tcp_chan *tcp, struct iovec datagrams)
{
	const size_t stride = tcp->path.stride;
	int sent;

	/* A message may have uninitialised padding. */
	weft_memcheck_pause();
	sent = weft_udp_send(&tcp->path.socket, NULL, datagrams.iov_base, datagrams.iov_len,
			     stride);
	weft_memcheck_resume();
	return sent > 0 && (size_t)sent * stride >= datagrams.iov_len;
}

/* Connects the socket to the port in the peer's @id, and sends a datagram of full length. */
static bool probe(struct weft_tcp_chan *tcp, uint64_t id)
{
	struct weft_tcp_path *path = &tcp->path;
	union weft_sockaddr to = tcp->peer;

	*weft_sockaddr_port(&to) = htons((uint16_t)(id & PORT_MASK));
	path->tx = (struct weft_tcp_flow){ id, 0 };
	path->state = WEFT_TCP_PATH_PROBING;
	return !weft_syscall(SYS_connect, path->socket.fd, &to, sizeof(to), 0, 0, 0) &&
	       send_burst(tcp, weft_tcp_make_probe(tcp->net->dgram_buf, &path->tx, path->stride));
}

/* Offers that cross answer each other. No answer opens a socket, so the exchange always ends. */
static void on_id(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type, uint64_t id)
{
	const struct weft_tcp_path *path = &tcp->path;

	if (path->socket.fd < 0 && type == WEFT_TCP_PATH_ANSWER)
		return;
	if ((path->socket.fd < 0 && !open_path(tcp, WEFT_TCP_PATH_ANSWER)) ||
	    path->state != WEFT_TCP_PATH_OFFERED || !probe(tcp, id))
		close_path(tcp, true);
}

static void on_ack(struct weft_tcp_path *path, uint64_t position)
{
	struct weft_tcp_batch *batch;

	path->acked_end = position;
	/* TCP must get the rest of a batch of which it has a part. */
	while ((batch = weft_tcp_batches_first(&path->unacked)) && !batch->done &&
	       weft_tcp_batch_end(batch) <= position) {
		free(weft_tcp_batches_remove(&path->unacked, batch));
		if (path->acked < ACKED_TO_END_BACKOFF)
			path->acked++;
		else
			path->backoff = 0;
	}
}

void weft_tcp_path_on_msg(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type, uint64_t value)
{
	struct weft_tcp_path *path = &tcp->path;

	switch (type) {
	case WEFT_TCP_PATH_OFFER:
	case WEFT_TCP_PATH_ANSWER:
		on_id(tcp, type, value);
		break;
	case WEFT_TCP_PATH_CLOSE:
		if (path->socket.fd >= 0)
			close_path(tcp, false);
		break;
	case WEFT_TCP_PATH_PROBED:
		if (path->state == WEFT_TCP_PATH_PROBING && value == path->tx.id)
			path->state = WEFT_TCP_PATH_OPEN;
		break;
	case WEFT_TCP_PATH_ACK:
		on_ack(path, weft_min(value, tcp->tx.sent));
		break;
	}
}

/* Counts a send of a channel whose path is not open: to open one, or to give up on the peer's. */
static void count_send(struct weft_tcp_chan *tcp, bool is_short)
{
	struct weft_tcp_path *path = &tcp->path;
	const uint32_t arm_count = tcp->net->poller->arm_count;

	if (path->state == WEFT_TCP_PATH_CLOSED && (!is_short || path->arm_count != arm_count))
		path->sends = 0;
	path->arm_count = arm_count;
	if (++path->sends == SENDS_TO_OPEN << path->backoff)
		defer(tcp, path->socket.fd < 0 ? WEFT_TCP_PATH_WANTED : WEFT_TCP_PATH_FAILED);
}

bool weft_tcp_path_send(struct weft_tcp_chan *tcp, const struct iovec frames[2])
{
	const size_t len = frames[0].iov_len + frames[1].iov_len;
	const bool allowed = !tcp->tx.needs_tcp && !tcp->tx.has_tail && !tcp->tx.owes_tcp_ack;
	struct weft_tcp_path *path = &tcp->path;
	struct weft_tcp_net *net = tcp->net;
	struct iovec datagrams;

	if (path->state != WEFT_TCP_PATH_OPEN) {
		count_send(tcp, allowed && len < WEFT_TCP_BURST_MAX);
		return false;
	}
	if (!allowed || len > weft_tcp_batch_max(path->stride))
		return false;
	datagrams = weft_tcp_batches_add(&path->unacked, &path->tx, tcp->tx.sent, frames,
					 path->stride);
	if (!datagrams.iov_len)
		return false;
	if (!send_burst(tcp, datagrams))
		weft_tcp_path_fail(tcp);
	path->send_poll = net->polls;
	if (net->retransmit_due == WEFT_NEVER)
		weft_tcp_schedule(net, &net->retransmit_due, weft_now() + RETRANSMIT_TIMEOUT);
	return true;
}

long weft_tcp_path_retransmit(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_path *path = &tcp->path;
	struct iovec iov[WEFT_TCP_WINDOW_BATCHES];
	struct msghdr msg = { .msg_iov = iov };
	long ret;

	if (path->acked < ACKED_TO_GAIN)
		weft_tcp_path_fail(tcp);
	path->acked = 0;
	weft_list_each(node, &path->unacked.list)
		iov[msg.msg_iovlen++] = weft_tcp_batch_for_tcp(weft_tcp_batch_of(node));
	weft_memcheck_pause();
	ret = weft_syscall(SYS_sendmsg, tcp->fd, &msg, MSG_NOSIGNAL, 0, 0, 0);
	weft_memcheck_resume();

	for (size_t left = ret > 0 ? (size_t)ret : 0; left;) {
		struct weft_tcp_batch *batch = weft_tcp_batches_first(&path->unacked);
		const uint32_t taken = (uint32_t)weft_min(left, batch->len - batch->done);

		left -= taken;
		tcp->tx.written += taken;
		batch->done += taken;
		if (batch->done < batch->len)
			break;
		free(weft_tcp_batches_remove(&path->unacked, batch));
		path->retransmits++;
	}
	return ret < 0 ? ret : path->unacked.count ? -EAGAIN : 0;
}

/* Reads datagrams until a batch is whole, or with @all until the socket is empty. */
static bool receive(struct weft_tcp_chan *tcp, bool all)
{
	const unsigned int enough = WEFT_TCP_FOUND_LOSS | (all ? 0 : WEFT_TCP_FOUND_BATCH);
	struct weft_tcp_path *path = &tcp->path;
	struct weft_rx_batch input;
	unsigned int found = 0;
	bool failed = false;

	for (uint32_t i = 0; i < READS_MAX && !(found & enough) && path->socket.fd >= 0 &&
			     weft_udp_receive(&path->socket, &input);
	     i++) {
		/* Datagrams that a peer sent before it died are behind the ICMP error. */
		failed |= input.error != 0;
		if (!input.error)
			found |= weft_tcp_reassemble(&path->received, &path->rx,
						     (struct iovec){ input.bytes, input.len });
	}
	if (weft_likely(!found && !failed && !weft_tcp_batches_partial(&path->received)))
		return false;

	tcp->ep->stat.unmatched += !!(found & WEFT_TCP_FOUND_STRAY);
	if (found & WEFT_TCP_FOUND_BATCH)
		weft_tcp_note_input(tcp, true);
	else if (weft_list_empty(&tcp->wake.entry))
		weft_tcp_note_io(tcp, tcp->net->poll_time);
	if (found & WEFT_TCP_FOUND_LOSS)
		close_path(tcp, true);
	else if (failed)
		weft_tcp_path_fail(tcp);
	else if (found & WEFT_TCP_FOUND_PROBE)
		weft_tcp_send_path_msg(tcp, WEFT_TCP_PATH_PROBED, path->rx.id);
	return found & WEFT_TCP_FOUND_BATCH;
}

bool weft_tcp_path_receive(struct weft_tcp_chan *tcp)
{
	return receive(tcp, false);
}

void weft_tcp_path_end_input(struct weft_tcp_chan *tcp)
{
	receive(tcp, true);
	close_socket(tcp);
}

void weft_tcp_paths_progress(struct weft_tcp_net *net, bool retransmit_all)
{
	net->paths_changed = false;
	weft_list_each(node, &net->paths) {
		struct weft_tcp_chan *tcp = CHAN(node);
		const struct weft_tcp_path *path = &tcp->path;

		if (path->unacked.count &&
		    (retransmit_all || net->polls - path->send_poll >= RETRANSMIT_POLLS))
			weft_tcp_send_by_tcp(tcp);
		if (path->state == WEFT_TCP_PATH_FAILED) {
			/* Input that is read here no longer wakes a thread that sleeps. */
			if (receive(tcp, true)) {
				weft_tcp_mark_pending(tcp);
				weft_poller_wake(net->poller);
			}
			if (path->socket.fd >= 0)
				close_path(tcp, true);
		} else if (path->state == WEFT_TCP_PATH_WANTED &&
			   (retransmit_all || !open_path(tcp, WEFT_TCP_PATH_OFFER))) {
			close_path(tcp, false);
		}
	}
	if (retransmit_all)
		net->retransmit_due = WEFT_NEVER;
}
