/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading a TCP connection. The start of each frame goes through the parser's buffer. Without a
 * PSK, the rest of a long body is received straight into the memory that it is meant for.
 */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/checker.h"
#include "base/iov.h"
#include "base/syscall.h"
#include "dev/tcp/net.h"

/* Reads of one socket for each poll of the device, so that no peer can monopolize a poll. */
#define READS_MAX 8
/* The most that is read into the buffer between frames, and so copied of a long body. */
#define READ_AHEAD (32 * WEFT_KIB)
/* The same after a direct read, when another long body is likely. */
#define READ_AHEAD_LONG (2 * WEFT_KIB)
/* A shorter rest of a body is not worth a system call of its own. */
#define DIRECT_MIN (4 * WEFT_KIB)
/* Bytes after a body that the same system call reads, for the start of the next frame. */
#define DIRECT_READ_AHEAD 256
/*
 * A read locks the socket against arriving packets, and causes an ack. So after emptying the socket
 * in mid-payload, reading pauses for less time than the rest takes at this speed of 200 Gbit/s.
 */
#define FASTEST_BYTES_PER_NS 25
#define READ_PAUSE_MAX (32 * WEFT_US)
/*
 * If less than this arrives during a pause, the sender is probably waiting for that ack, as it does
 * after losses. The next UNPAUSED_READS reads then have no pause.
 */
#define PAUSE_YIELD_MIN (32 * WEFT_KIB)
#define UNPAUSED_READS 255

void weft_tcp_mark_pending(struct weft_tcp_chan *tcp)
{
	tcp->base.chan.pending = true;
	weft_poller_mark_ready(tcp->net->poller, &tcp->base.chan);
}

void weft_tcp_mark_readable(struct weft_tcp_chan *tcp)
{
	if (weft_unlikely(tcp->net->poll_time < tcp->rx.next_read))
		return;
	tcp->rx.reads_left = READS_MAX;
	weft_tcp_mark_pending(tcp);
}

void weft_tcp_note_input(struct weft_tcp_chan *tcp, bool by_path)
{
	tcp->rx.by_path = by_path;
	tcp->net->last_active = tcp;
	weft_tcp_note_io(tcp, tcp->net->poll_time);
}

void weft_tcp_drop_input(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_parser *parser = &tcp->rx.parser;

	if (tcp->rx.batch)
		free(tcp->rx.batch);
	else
		weft_buf_cache_put(&tcp->net->rx_bufs, (void **)&parser->buf);
	tcp->rx.batch = NULL;
	parser->buf = NULL;
}

/* Gives the parser the batch that is next in the stream, if it has come. Returns whether it has. */
static bool take_batch(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_batches *batches = &tcp->path.received;
	struct weft_tcp_parser *parser = &tcp->rx.parser;
	struct weft_tcp_batch *batch = weft_tcp_parser_next_batch(parser, batches);

	if (!batch) {
		batch = weft_tcp_batches_partial(batches);
		if (weft_unlikely(batch) && batch->position < parser->retransmitted_end)
			weft_tcp_path_fail(tcp);
		return false;
	}
	weft_tcp_drop_input(tcp);
	weft_tcp_parser_use_batch(parser, batch);
	tcp->rx.batch = batch;
	tcp->rx.ack_due = true;
	return true;
}

/* Returns where the rest of a long payload can be received directly, or a length of 0. */
static struct iovec direct_dest(const struct weft_tcp_chan *tcp)
{
	const struct weft_tcp_parser *parser = &tcp->rx.parser;
	const struct weft_chan *chan = &tcp->base.chan;
	struct iovec dest = { 0 };

	if (parser->body_left >= DIRECT_MIN && !parser->aead)
		dest = chan->transport->callbacks->body_dest(chan->conn, parser->body_kind);
	return dest.iov_len < DIRECT_MIN ? (struct iovec){ 0 } : dest;
}

/*
 * Handles a read that returned @ret: the stream has ended without a CLOSE. Returns true if the
 * peer's last batches come first. Otherwise it ends the channel.
 */
static WEFT_COLD bool end_of_input(struct weft_tcp_chan *tcp, long ret)
{
	/* The kernel reports a connection's error only once, perhaps to a send. */
	if (ret)
		tcp->tx.error = (int)ret;
	weft_tcp_path_end_input(tcp);
	if (take_batch(tcp))
		return true;
	weft_chan_set_error(&tcp->base.chan, !tcp->tx.error || tcp->tx.error == -EPIPE ?
						     -FI_ECONNRESET :
						     tcp->tx.error);
	tcp->rx.reads_left = 0;
	return false;
}

/* After a read of @len bytes that has left @missing bytes of a payload to come. */
static void pause_reading(struct weft_tcp_rx *rx, size_t len, size_t missing)
{
	if (rx->paused && len < PAUSE_YIELD_MIN)
		rx->unpaused_reads = UNPAUSED_READS;
	rx->paused = !rx->unpaused_reads;
	if (rx->paused)
		rx->next_read = weft_now() +
				weft_min(missing / FASTEST_BYTES_PER_NS, READ_PAUSE_MAX);
	else if (rx->unpaused_reads)
		rx->unpaused_reads--;
}

/* Reads the socket once, and returns whether anything came. A direct read sets rx.pkt. */
static bool read_socket(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_rx *rx = &tcp->rx;
	const struct iovec dest = direct_dest(tcp);
	struct iovec iov[2] = { weft_iov_prefix(dest, rx->parser.body_left) };
	size_t direct;
	bool emptied;
	long ret;

	if (!rx->parser.buf)
		rx->parser.buf = weft_buf_cache_get(&tcp->net->rx_bufs, WEFT_TCP_PARSER_BUF);
	if (!rx->parser.buf)
		return false;
	iov[1] = weft_tcp_parser_space(&rx->parser);

	if (iov[0].iov_len) {
		iov[1].iov_len = DIRECT_READ_AHEAD;
		ret = weft_syscall(SYS_recvmsg, tcp->fd,
				   (&(struct msghdr){ .msg_iov = iov, .msg_iovlen = 2 }), 0, 0, 0,
				   0);
	} else {
		if (!rx->parser.aead && rx->parser.body_left < READ_AHEAD)
			iov[1].iov_len = rx->expects_short ? READ_AHEAD : READ_AHEAD_LONG;
		ret = weft_syscall(SYS_recvfrom, tcp->fd, iov[1].iov_base, iov[1].iov_len, 0, NULL,
				   NULL);
	}
	if (ret == -EAGAIN || ret == -EINTR) {
		rx->reads_left = 0;
		return false;
	}
	if (weft_unlikely(ret <= 0))
		return end_of_input(tcp, ret);

	/* A read that was not filled has emptied the socket. */
	emptied = (size_t)ret < iov[0].iov_len + iov[1].iov_len;
	rx->reads_left = emptied ? 0 : rx->reads_left - 1;
	rx->parser.received += (uint64_t)ret;
	weft_tcp_note_input(tcp, false);

	direct = weft_min((size_t)ret, iov[0].iov_len);
	weft_mark_defined(iov[0].iov_base, direct);
	rx->parser.end += (uint32_t)((size_t)ret - direct);
	rx->expects_short = !direct && (rx->expects_short || !emptied);
	if (!direct)
		return true;
	rx->pkt = weft_tcp_parser_take_body(&rx->parser, iov[0].iov_base, direct);
	if (emptied && dest.iov_len > (size_t)ret)
		pause_reading(rx, (size_t)ret, dest.iov_len - (size_t)ret);
	else
		rx->paused = false;
	return true;
}

static bool has_hung_up(const struct weft_tcp_chan *tcp)
{
	struct pollfd event = { .fd = tcp->fd, .events = POLLRDHUP };

	return weft_syscall(SYS_ppoll, &event, 1, &(struct timespec){ 0 }, NULL, 0, 0) > 0;
}

/* Handles an event other than a packet. Returns false if the channel has no packet for now. */
static bool handle_event(struct weft_tcp_chan *tcp, enum weft_tcp_event event)
{
	const uint16_t kind = tcp->rx.pkt.kind;

	tcp->rx.pkt.kind = 0;
	if (event == WEFT_TCP_NEED_BYTES && tcp->rx.batch) {
		if (weft_tcp_parser_is_between_frames(&tcp->rx.parser))
			weft_tcp_drop_input(tcp);
		else
			event = WEFT_TCP_MALFORMED;
	}
	switch (event) {
	case WEFT_TCP_NEED_BYTES:
		return take_batch(tcp) || (tcp->rx.reads_left && read_socket(tcp));
	case WEFT_TCP_GOT_PATH_MSG:
		weft_tcp_path_on_msg(tcp, kind, weft_tcp_get_u64(tcp->rx.pkt.bytes));
		return true;
	case WEFT_TCP_GOT_PING:
		weft_tcp_send_control(tcp, WEFT_TCP_NOP);
		return true;
	case WEFT_TCP_GOT_CLOSE:
		weft_chan_set_error(&tcp->base.chan, -FI_ESHUTDOWN);
		return false;
	case WEFT_TCP_GOT_INTACT:
	case WEFT_TCP_GOT_REVOKED:
		/* A sender that was killed has revoked nothing, but others may share its pages. */
		tcp->base.chan.refs_revoked |= event == WEFT_TCP_GOT_REVOKED || has_hung_up(tcp);
		/*
		 * The sender accepts the rendezvous FIN only once TCP has acked its pages. A
		 * segment that the FIN follows in the stream does that, and a datagram does not.
		 */
		tcp->tx.owes_tcp_ack = true;
		return true;
	case WEFT_TCP_FORGED:
		tcp->ep->stat.forged++;
		weft_chan_set_error(&tcp->base.chan, -FI_ECONNRESET);
		return false;
	default:
		tcp->ep->stat.malformed++;
		weft_chan_set_error(&tcp->base.chan, -EPROTO);
		return false;
	}
}

bool weft_tcp_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	while (!tcp->rx.pkt.kind) {
		const enum weft_tcp_event event = weft_tcp_parse(&tcp->rx.parser, &tcp->rx.pkt);

		if (event == WEFT_TCP_GOT_PACKET || handle_event(tcp, event))
			continue;
		chan->pending = false;
		if (weft_tcp_parser_is_empty(&tcp->rx.parser))
			weft_tcp_drop_input(tcp);
		return false;
	}
	*pkt = tcp->rx.pkt;
	return true;
}

void weft_tcp_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	weft_tcp_chan(chan)->rx.pkt.kind = 0;
}

/* Once a socket is shut down both ways, the kernel answers further data with a reset. */
void weft_tcp_stop_input(struct weft_chan *chan)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	weft_tcp_send_last(tcp);
	/* The FIN takes a position in the stream. */
	if (!shutdown(tcp->fd, SHUT_RDWR)) {
		tcp->tx.sent++;
		tcp->tx.written++;
	}
	tcp->tx.error = -FI_ECANCELED;
	tcp->rx.reads_left = UINT32_MAX;
}
