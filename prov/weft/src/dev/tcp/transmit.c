/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing a TCP connection.
 *
 * Short packets are written into a queue of frames, which one system call sends. A long body goes
 * from the caller's memory to the kernel, and is copied only if the socket fills in the middle of
 * its frame. The kernel copies it too, unless it is spliced (splice.c). With a PSK, the body is
 * encrypted from the caller's memory into the queue.
 */
#include <errno.h>
#include <linux/sock_diag.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/checker.h"
#include "base/copy.h"
#include "base/iov.h"
#include "base/os/fd.h"
#include "base/syscall.h"
#include "dev/tcp/net.h"

/*
 * The longest wait of a frame for others, if the application stops polling. A near timer must be
 * set and cancelled often, so the wait is this share of the time since the timer was last needed.
 */
#define COALESCE_DELAY_MIN (500 * WEFT_US)
#define COALESCE_DELAY_MAX (16 * WEFT_MS)
#define COALESCE_DELAY_SHARE 64

#define RECORD_OVERHEAD (WEFT_TCP_WORD + WEFT_AEAD_TAG_LEN)
/* A full queue makes two GSO packets, and is too small for malloc() to map it. */
#define FRAMES_BUF (124 * WEFT_KIB)
/* The longest body that is copied in a burst, so that it shares system calls and packets. */
#define COALESCED_BODY_MAX (48 * WEFT_KIB)
/* The longest body that is encrypted as one frame. */
#define ENCRYPT_MAX (256 * WEFT_KIB)
/* The longest body that is offered to a socket with less room. What it refuses must be copied. */
#define OFFER_MIN (64 * WEFT_KIB)
/* Only what a full socket refuses is written here, so most of the pages are seldom touched. */
#define REST_BUF (FRAMES_BUF + WEFT_TCP_BODY_MAX)

static_assert(FRAMES_BUF >= WEFT_TCP_RECORD_MAX + RECORD_OVERHEAD, "a record fits the queue");
static_assert(ENCRYPT_MAX + ENCRYPT_MAX / WEFT_TCP_RECORD_MAX * RECORD_OVERHEAD <=
		      WEFT_TCP_BODY_MAX,
	      "an encrypted body fits the rest queue");
static_assert(WEFT_PIO_MAX <= WEFT_TCP_SHORT_MAX, "every packet from reserve() fits a short frame");

static uint32_t queued(const struct weft_tcp_queue *queue)
{
	return queue->end - queue->start;
}

static struct iovec bytes_of(const struct weft_tcp_queue *queue)
{
	return (struct iovec){ queue->buf ? queue->buf + queue->start : NULL, queued(queue) };
}

static void release(struct weft_buf_cache *cache, struct weft_tcp_queue *queue)
{
	weft_buf_cache_put(cache, (void **)&queue->buf);
	*queue = (struct weft_tcp_queue){ 0 };
}

static void release_frames(struct weft_tcp_chan *tcp)
{
	release(&tcp->net->frame_bufs, &tcp->tx.frames);
	tcp->tx.record_start = 0;
}

void weft_tcp_drop_output(struct weft_tcp_chan *tcp)
{
	release(&tcp->net->rest_bufs, &tcp->tx.rest);
	release_frames(tcp);
	tcp->net->blocked_count -= tcp->tx.blocked;
}

static struct weft_aead *aead_of(const struct weft_tcp_chan *tcp)
{
	return tcp->rx.parser.aead;
}

/* Whether frames have been written since the last record was encrypted. */
static bool has_open_record(const struct weft_tcp_chan *tcp)
{
	return aead_of(tcp) && tcp->tx.record_start != tcp->tx.frames.end;
}

/* Returns the stream position after everything that has been written. */
static uint64_t written_end(const struct weft_tcp_chan *tcp)
{
	return tcp->tx.sent + queued(&tcp->tx.rest) + queued(&tcp->tx.frames) +
	       (has_open_record(tcp) ? WEFT_AEAD_TAG_LEN : 0);
}

/* Writes a record at @out. @plain may be where its ciphertext goes. Returns the record's length. */
static uint32_t encrypt_record(struct weft_tcp_chan *tcp, uint8_t *out, const uint8_t *plain,
			       uint32_t len)
{
	const uint32_t number = tcp->tx.records++;
	/* The stream keeps its order, so the peer decrypts every earlier record before this one. */
	const bool phase = weft_aead_tx_phase(aead_of(tcp), number, number - 1);

	weft_tcp_put_word(out, len | (phase ? WEFT_TCP_RECORD_PHASE : 0));
	if (!weft_aead_encrypt(aead_of(tcp),
			       &(struct weft_aead_op){ number, out, WEFT_TCP_WORD, plain,
						       out + WEFT_TCP_WORD, len })) {
		tcp->tx.error = -FI_ENOMEM;
		weft_chan_set_error(&tcp->base.chan, -FI_ENOMEM);
	}
	return len + RECORD_OVERHEAD;
}

static void close_record(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_tx *tx = &tcp->tx;
	uint8_t *record;

	if (!has_open_record(tcp))
		return;
	record = tx->frames.buf + tx->record_start;
	tx->record_start += encrypt_record(tcp, record, record + WEFT_TCP_WORD,
					   tx->frames.end - tx->record_start - WEFT_TCP_WORD);
	tx->frames.end = tx->record_start;
}

static void set_blocked(struct weft_tcp_chan *tcp, bool blocked)
{
	struct weft_tcp_net *net = tcp->net;

	if (blocked == tcp->tx.blocked)
		return;
	weft_epoll_set(net->poll_fd, EPOLL_CTL_MOD, tcp->fd, EPOLLIN | (blocked ? EPOLLOUT : 0),
		       tcp);
	tcp->tx.blocked = blocked;
	net->blocked_count += blocked ? 1 : -1;
}

/*
 * Records that a system call for @len bytes has returned @ret. Returns how many bytes are done
 * with: after an error that is all of them. The channel then ends when its input does, so that the
 * peer's last packets are still delivered.
 */
static size_t record_sent(struct weft_tcp_chan *tcp, long ret, size_t len)
{
	if (ret == -EAGAIN || ret == -EINTR || ret == -ENOBUFS ||
	    (ret == -ENOMEM && !tcp->tx.error))
		ret = 0;
	if (weft_unlikely(ret < 0)) {
		/* The socket outlives a bad buffer, so no end of input would follow. */
		if (ret == -EFAULT)
			weft_chan_set_error(&tcp->base.chan, -FI_EFAULT);
		tcp->tx.error = (int)ret;
		return len;
	}
	weft_poller_end_lazy(tcp->net->poller);
	tcp->tx.sent += (uint64_t)ret;
	tcp->tx.last_send = weft_now();
	weft_tcp_track_unacked(tcp, tcp->tx.last_send);
	weft_tcp_note_io(tcp, tcp->tx.last_send);
	return (size_t)ret;
}

static long count_written(struct weft_tcp_chan *tcp, long ret)
{
	if (ret > 0) {
		tcp->tx.written += (uint64_t)ret;
		tcp->tx.owes_tcp_ack = false;
	}
	return ret;
}

static long write_socket(struct weft_tcp_chan *tcp, struct iovec iov[2])
{
	long ret;

	/* A message may have uninitialised padding. */
	weft_memcheck_pause();
	if (!iov[0].iov_len)
		ret = weft_syscall(SYS_sendto, tcp->fd, iov[1].iov_base, iov[1].iov_len,
				   MSG_NOSIGNAL, NULL, 0);
	else
		ret = weft_syscall(SYS_sendmsg, tcp->fd,
				   (&(struct msghdr){ .msg_iov = iov, .msg_iovlen = 2 }),
				   MSG_NOSIGNAL, 0, 0, 0);
	weft_memcheck_resume();
	return count_written(tcp, ret);
}

/*
 * Sends two buffers, which may be empty: as datagrams, or else by TCP after the unacknowledged
 * batches. Returns as record_sent() does.
 */
static size_t send_both(struct weft_tcp_chan *tcp, struct iovec first, struct iovec second)
{
	struct iovec iov[] = { first, second };
	const size_t len = first.iov_len + second.iov_len;
	struct weft_tcp_tx *tx = &tcp->tx;
	const bool batched = len && !tx->error && weft_tcp_path_send(tcp, iov);
	const bool retransmits = tcp->path.unacked.count &&
				 (!batched || tcp->path.state != WEFT_TCP_PATH_OPEN);
	long ret = tx->error;
	size_t done = 0;

	if (retransmits && !ret)
		ret = weft_tcp_path_retransmit(tcp);
	if (batched)
		done = record_sent(tcp, (long)len, len);
	if (ret)
		done += record_sent(tcp, ret, len - done);
	else if (done < len)
		done = record_sent(tcp, write_socket(tcp, iov), len);
	tx->has_tail = false;
	set_blocked(tcp, done < len || (retransmits && tcp->path.unacked.count && !tx->error));
	tx->needs_tcp |= tx->blocked;
	return done;
}

/* Removes up to @len sent bytes from a queue. Returns how many of the @len were beyond it. */
static size_t advance(struct weft_tcp_queue *queue, size_t len)
{
	const size_t taken = weft_min(len, queued(queue));

	queue->start += (uint32_t)taken;
	return len - taken;
}

static void release_if_empty(struct weft_tcp_chan *tcp)
{
	if (!queued(&tcp->tx.rest))
		release(&tcp->net->rest_bufs, &tcp->tx.rest);
	if (!queued(&tcp->tx.frames))
		release_frames(tcp);
	if (!tcp->tx.rest.buf && !tcp->tx.frames.buf && !tcp->tx.blocked && !tcp->tx.status_due)
		tcp->tx.needs_tcp = false;
}

static void send_queues(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_tx *tx = &tcp->tx;

	if (queued(&tx->rest) || queued(&tx->frames) || (tx->needs_tcp && tcp->path.unacked.count))
		advance(&tx->frames, advance(&tx->rest, send_both(tcp, bytes_of(&tx->rest),
								  bytes_of(&tx->frames))));
	else
		set_blocked(tcp, false);
}

static void send_queued(struct weft_tcp_chan *tcp)
{
	close_record(tcp);
	send_queues(tcp);
	release_if_empty(tcp);
}

void weft_tcp_send_by_tcp(struct weft_tcp_chan *tcp)
{
	tcp->tx.needs_tcp = true;
	send_queued(tcp);
}

static void send_now(struct weft_tcp_chan *tcp)
{
	weft_list_detach(&tcp->tx.dirty_entry);
	tcp->tx.coalescer.delayed = 0;
	if (!tcp->tx.blocked)
		send_queued(tcp);
}

void weft_tcp_send_dirty(struct weft_tcp_net *net, bool unattended)
{
	while (!weft_list_empty(&net->dirty)) {
		struct weft_tcp_chan *tcp = weft_list_first(&net->dirty, struct weft_tcp_chan,
							    tx.dirty_entry);

		if (tcp->tx.coalescer.delayed)
			weft_coalescer_adapt(&tcp->tx.coalescer, unattended);
		if (unattended)
			net->unattended_at = weft_now();
		send_now(tcp);
	}
	net->coalesce_due = WEFT_NEVER;
}

/* Returns the offset at which the next frame goes, which is after the word of a new record. */
static uint32_t next_frame(const struct weft_tcp_chan *tcp)
{
	return tcp->tx.frames.end + (aead_of(tcp) && !has_open_record(tcp) ? WEFT_TCP_WORD : 0);
}

static bool has_room(const struct weft_tcp_chan *tcp, size_t len)
{
	return next_frame(tcp) + len <=
	       (aead_of(tcp) ? WEFT_TCP_WORD + WEFT_TCP_RECORD_MAX : FRAMES_BUF);
}

static void commit_frame(struct weft_tcp_chan *tcp, uint32_t word, size_t len)
{
	const uint32_t at = next_frame(tcp);

	weft_tcp_put_word(tcp->tx.frames.buf + at, word);
	tcp->tx.frames.end = at + (uint32_t)len;
}

static void commit_path_msg(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type, uint64_t value)
{
	weft_tcp_put_u64(tcp->tx.frames.buf + next_frame(tcp) + WEFT_TCP_WORD, value);
	commit_frame(tcp, (uint32_t)WEFT_TCP_PATH | type, WEFT_TCP_PATH_FRAME);
}

/* Starts the queue of frames, with the ack for the peer's batches if one is due. */
static bool start_frames(struct weft_tcp_chan *tcp)
{
	tcp->tx.frames.buf = weft_buf_cache_get(&tcp->net->frame_bufs, FRAMES_BUF);
	if (tcp->tx.frames.buf && tcp->rx.ack_due) {
		commit_path_msg(tcp, WEFT_TCP_PATH_ACK, tcp->rx.parser.batches_end);
		tcp->rx.ack_due = false;
	}
	return tcp->tx.frames.buf;
}

/* Returns space for a frame of @len bytes, or NULL. */
static uint8_t *reserve_frame(struct weft_tcp_chan *tcp, size_t len)
{
	struct weft_tcp_queue *frames = &tcp->tx.frames;

	if (weft_unlikely(!has_room(tcp, len))) {
		if (!tcp->tx.blocked)
			send_queued(tcp);
		if (frames->buf)
			return NULL;
	}
	return frames->buf || start_frames(tcp) ? frames->buf + next_frame(tcp) : NULL;
}

uint8_t *weft_tcp_reserve(struct weft_chan *chan, size_t len)
{
	uint8_t *frame = reserve_frame(weft_tcp_chan(chan), WEFT_TCP_WORD + len);

	return frame ? frame + WEFT_TCP_WORD : NULL;
}

void weft_tcp_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	commit_frame(tcp, weft_tcp_frame_word(kind, len), WEFT_TCP_WORD + len);
	tcp->tx.packets_end = written_end(tcp);
}

static void mark_dirty(struct weft_tcp_chan *tcp)
{
	if (weft_list_empty(&tcp->tx.dirty_entry))
		weft_list_append(&tcp->net->dirty, &tcp->tx.dirty_entry);
}

/* Whether a frame that is complete now should wait for others. If so, delay() must follow. */
static bool should_wait(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_tx *tx = &tcp->tx;

	if (tcp->net->batching || tx->coalescer.delayed)
		return true;
	return !tx->has_tail &&
	       !weft_coalescer_sends_now(&tx->coalescer,
					 weft_now() - tx->last_send <= WEFT_BACK_TO_BACK,
					 tcp->net->polls);
}

/* Leaves the queued frames to the flush of this poll, to the next poll, or else to the timer. */
static void delay(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_net *net = tcp->net;
	uint64_t now;

	mark_dirty(tcp);
	if (net->batching || tcp->tx.coalescer.delayed++)
		return;
	now = weft_now();
	weft_poller_request_progress(tcp->net->poller);
	weft_tcp_schedule(net, &net->coalesce_due,
			  now + weft_min(weft_max((now - net->unattended_at) / COALESCE_DELAY_SHARE,
						  COALESCE_DELAY_MIN),
					 COALESCE_DELAY_MAX));
}

void weft_tcp_notify(struct weft_chan *chan)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	if (should_wait(tcp)) {
		delay(tcp);
		return;
	}
	weft_poller_request_progress(chan->transport->poller);
	send_now(tcp);
	/* Frames that FI_MORE deferred on other channels go too. */
	if (tcp->net->coalesce_due == WEFT_NEVER)
		weft_tcp_send_dirty(tcp->net, false);
}

void weft_tcp_notify_deferred(struct weft_chan *chan)
{
	mark_dirty(weft_tcp_chan(chan));
	weft_poller_request_progress(chan->transport->poller);
	/* A sleeper must send the frame: the application's next operation may use another device.
	 */
	weft_poller_wake(chan->transport->poller);
}

void weft_tcp_send_control(struct weft_tcp_chan *tcp, enum weft_tcp_frame frame)
{
	if (!reserve_frame(tcp, WEFT_TCP_WORD))
		return;
	commit_frame(tcp, frame, WEFT_TCP_WORD);
	tcp->tx.needs_tcp = true;
	if (tcp->net->batching && frame == WEFT_TCP_NOP)
		mark_dirty(tcp);
	else
		send_now(tcp);
}

void weft_tcp_send_last(struct weft_tcp_chan *tcp)
{
	if (tcp->rx.ack_due)
		weft_tcp_send_path_msg(tcp, WEFT_TCP_PATH_ACK, tcp->rx.parser.batches_end);
	weft_tcp_send_by_tcp(tcp);
}

bool weft_tcp_send_path_msg(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type, uint64_t value)
{
	if (!reserve_frame(tcp, WEFT_TCP_PATH_FRAME))
		return false;
	commit_path_msg(tcp, type, value);
	tcp->tx.needs_tcp = true;
	send_now(tcp);
	return true;
}

static ssize_t put_short(struct weft_chan *chan, uint16_t kind, struct iovec hdr, struct iovec body)
{
	const size_t taken = weft_min(body.iov_len, WEFT_TCP_SHORT_MAX - hdr.iov_len);
	uint8_t *packet = weft_tcp_reserve(chan, hdr.iov_len + taken);

	if (!packet)
		return -FI_EAGAIN;
	weft_copy(packet, hdr.iov_base, hdr.iov_len);
	weft_copy(packet + hdr.iov_len, body.iov_base, taken);
	weft_tcp_commit(chan, kind, hdr.iov_len + taken);
	return (ssize_t)taken;
}

static void append(struct weft_tcp_queue *queue, const void *bytes, size_t len)
{
	weft_copy(queue->buf + queue->end, bytes, len);
	queue->end += (uint32_t)len;
}

/* Moves the queued frames into the empty rest queue, which goes first. */
static void move_frames_to_rest(struct weft_tcp_chan *tcp)
{
	const struct iovec frames = bytes_of(&tcp->tx.frames);

	append(&tcp->tx.rest, frames.iov_base, frames.iov_len);
	release_frames(tcp);
}

/* Sends the queued frames, of which the last is long, and then that frame's body. */
static void send_plain_body(struct weft_tcp_chan *tcp, struct iovec body)
{
	const size_t sent = advance(&tcp->tx.frames,
				    send_both(tcp, bytes_of(&tcp->tx.frames), body));

	if (sent < body.iov_len) {
		move_frames_to_rest(tcp);
		append(&tcp->tx.rest, (const uint8_t *)body.iov_base + sent, body.iov_len - sent);
	}
}

/*
 * Sends the queued frames, and splices @body and a status frame. Returns how many bytes of @body
 * are done with, and sets status_due.
 */
static size_t splice_bytes(struct weft_tcp_chan *tcp, struct iovec body)
{
	struct weft_tcp_tx *tx = &tcp->tx;
	struct iovec head;
	size_t done;

	tx->needs_tcp = true;
	if (queued(&tx->frames) > WEFT_TCP_HEAD_MAX || tcp->path.unacked.count)
		send_queues(tcp);
	if (tx->blocked || tx->error)
		return 0;
	head = bytes_of(&tx->frames);
	done = advance(&tx->frames,
		       record_sent(tcp, count_written(tcp, weft_tcp_splice(tcp, head, body)),
				   head.iov_len + body.iov_len + WEFT_TCP_WORD));
	if (!done)
		return 0;
	tcp->base.chan.refs_end = tx->written;
	tx->status_due = done <= body.iov_len;
	if (tx->status_due)
		return done;
	/* Only the first byte of the status frame can change, so the others may be copied. */
	tx->frames.start = tx->frames.end = 0;
	done -= body.iov_len;
	append(&tx->frames, tx->status + done, WEFT_TCP_WORD - done);
	return body.iov_len;
}

/* As send_plain_body(), which sends what is not spliced: vmsplice() refuses some mappings. */
static void send_spliced_body(struct weft_tcp_chan *tcp, struct iovec body)
{
	const size_t done = splice_bytes(tcp, body);

	if (done < body.iov_len)
		send_plain_body(tcp, weft_iov_at(&body, 1, done));
}

static void send_encrypted_body(struct weft_tcp_chan *tcp, struct iovec body)
{
	struct weft_tcp_queue *rest = &tcp->tx.rest;

	close_record(tcp);
	move_frames_to_rest(tcp);
	for (size_t done = 0; done < body.iov_len; done += WEFT_TCP_RECORD_MAX)
		rest->end += encrypt_record(
			tcp, rest->buf + rest->end, (const uint8_t *)body.iov_base + done,
			(uint32_t)weft_min(body.iov_len - done, WEFT_TCP_RECORD_MAX));
	send_queued(tcp);
}

static size_t long_start_len(struct iovec hdr)
{
	return WEFT_TCP_LONG_START + hdr.iov_len;
}

/* Commits all of a long frame but its body, in the space that was reserved at @frame. */
static void commit_long_start(struct weft_tcp_chan *tcp, uint8_t *frame, uint16_t kind,
			      struct iovec hdr, size_t body_len)
{
	weft_tcp_put_word(frame + WEFT_TCP_WORD, (uint32_t)body_len);
	weft_copy(frame + WEFT_TCP_LONG_START, hdr.iov_base, hdr.iov_len);
	commit_frame(tcp, weft_tcp_frame_word(kind, hdr.iov_len) | WEFT_TCP_LONG,
		     long_start_len(hdr));
}

static ssize_t put_long(struct weft_tcp_chan *tcp, uint16_t kind, struct iovec hdr,
			struct iovec body, void (*send_body)(struct weft_tcp_chan *, struct iovec))
{
	struct weft_tcp_tx *tx = &tcp->tx;
	uint8_t *frame = tx->blocked ? NULL : reserve_frame(tcp, long_start_len(hdr));

	if (!frame || tx->blocked)
		return -FI_EAGAIN;
	/* Taken now, although it may not be needed: a frame that has started cannot be undone. */
	assert(!tx->rest.buf);
	tx->rest.buf = weft_buf_cache_get(&tcp->net->rest_bufs, REST_BUF);
	if (!tx->rest.buf)
		return -FI_EAGAIN;

	assert(body.iov_len <= WEFT_TCP_BODY_MAX);
	commit_long_start(tcp, frame, kind, hdr, body.iov_len);
	send_body(tcp, body);
	release_if_empty(tcp);

	/* Output that an error has dropped is never acknowledged. */
	tx->packets_end = written_end(tcp) + (tx->error != 0);
	weft_list_detach(&tx->dirty_entry);
	tx->coalescer.delayed = 0;
	weft_poller_request_progress(tcp->net->poller);
	return (ssize_t)body.iov_len;
}

/* Returns about how many more bytes the channel's socket takes. */
static size_t send_space(const struct weft_tcp_chan *tcp)
{
	uint32_t info[SK_MEMINFO_VARS] = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(tcp->fd, SOL_SOCKET, SO_MEMINFO, info, &len);
	return info[SK_MEMINFO_SNDBUF] -
	       weft_min(info[SK_MEMINFO_WMEM_QUEUED], info[SK_MEMINFO_SNDBUF]);
}

static bool needs_long_frame(const struct weft_chan *chan, uint16_t kind, size_t len)
{
	return len > WEFT_TCP_SHORT_MAX && chan->transport->callbacks->continuation(kind);
}

/* Copies a packet, and leaves the notification of a short one to the caller. */
static ssize_t put_copy(struct weft_chan *chan, uint16_t kind, struct iovec hdr, struct iovec body)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	if (!needs_long_frame(chan, kind, hdr.iov_len + body.iov_len))
		return put_short(chan, kind, hdr, body);
	if (aead_of(tcp))
		return put_long(tcp, kind, hdr, weft_iov_prefix(body, ENCRYPT_MAX),
				send_encrypted_body);
	if (body.iov_len > OFFER_MIN && !tcp->tx.blocked)
		body = weft_iov_prefix(body, weft_min(weft_max(send_space(tcp), OFFER_MIN),
						      WEFT_TCP_BODY_MAX));
	return put_long(tcp, kind, hdr, body, send_plain_body);
}

/* Queues a long frame whole. */
static ssize_t put_queued(struct weft_tcp_chan *tcp, uint16_t kind, struct iovec hdr,
			  struct iovec body)
{
	uint8_t *frame = reserve_frame(tcp, long_start_len(hdr) + body.iov_len);

	if (!frame)
		return -FI_EAGAIN;
	commit_long_start(tcp, frame, kind, hdr, body.iov_len);
	append(&tcp->tx.frames, body.iov_base, body.iov_len);
	tcp->tx.packets_end = written_end(tcp);
	return (ssize_t)body.iov_len;
}

ssize_t weft_tcp_put(struct weft_chan *chan, uint16_t kind, const void *hdr, size_t hdr_len,
		     const void *body, size_t len)
{
	const struct iovec hdr_iov = { (void *)hdr, hdr_len }, body_iov = { (void *)body, len };
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);
	const bool is_long = needs_long_frame(chan, kind, hdr_len + len);
	ssize_t taken;

	if (is_long && len <= COALESCED_BODY_MAX && has_room(tcp, long_start_len(hdr_iov) + len) &&
	    should_wait(tcp)) {
		taken = put_queued(tcp, kind, hdr_iov, body_iov);
		delay(tcp);
		return taken;
	}
	taken = put_copy(chan, kind, hdr_iov, body_iov);
	if (taken >= 0 && !is_long)
		weft_tcp_notify(chan);
	return taken;
}

/* Splices the status frame. Returns false if the socket has no room for it. */
static bool send_status(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_tx *tx = &tcp->tx;

	if (tx->blocked || !reserve_frame(tcp, WEFT_TCP_WORD))
		return false;
	/* A refusal may have been for another thread or socket, so only a new one counts. */
	tcp->net->splice_refused = false;
	splice_bytes(tcp, (struct iovec){ 0 });
	release_if_empty(tcp);
	/* A copy of the frame could not be revoked, so the spliced body cannot be vouched for. */
	if (tx->status_due && tcp->net->splice_refused) {
		tx->error = -FI_EPERM;
		weft_chan_set_error(&tcp->base.chan, -FI_EPERM);
	}
	tx->status_due &= !tx->error;
	if (tx->status_due)
		set_blocked(tcp, true);
	return !tx->status_due;
}

/* The last byte of a body is never spliced, so that the status frame comes before it. */
ssize_t weft_tcp_put_ref(struct weft_chan *chan, uint16_t kind, const void *hdr, size_t hdr_len,
			 const void *body, size_t len)
{
	const struct iovec hdr_iov = { (void *)hdr, hdr_len };
	struct iovec body_iov = { (void *)body, len };
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	if (tcp->tx.blocked)
		return -FI_EAGAIN;
	if (len > WEFT_TCP_QUEUED_BODY_MAX && !aead_of(tcp) && weft_tcp_splice_prepare(tcp)) {
		body_iov.iov_len = weft_tcp_splice_len(body_iov, send_space(tcp));
		return put_long(tcp, kind, hdr_iov, body_iov, send_spliced_body);
	}
	if (tcp->tx.status_due && !send_status(tcp))
		return -FI_EAGAIN;
	if (len && len <= WEFT_TCP_QUEUED_BODY_MAX && !aead_of(tcp)) {
		const ssize_t taken = put_queued(tcp, kind, hdr_iov, body_iov);

		tcp->tx.has_tail = true;
		mark_dirty(tcp);
		return taken;
	}
	return put_copy(chan, kind, hdr_iov, body_iov);
}
