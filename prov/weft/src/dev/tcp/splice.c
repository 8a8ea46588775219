/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Zero-copy sends: vmsplice() puts references to the application's pages in a pipe, and splice()
 * moves them to the socket. Unlike MSG_ZEROCOPY, this locks no memory and copies nothing on a path
 * within one kernel.
 *
 * The kernel reads such pages until the peer has received the bytes, and no call takes them back.
 * So a status frame follows them, which is itself spliced from a page of the channel's. Before the
 * application gets back a buffer that the peer may not have read, that frame is rewritten from
 * INTACT to REVOKED. Whoever read an altered byte reads the status afterwards, and sees REVOKED.
 * A retransmission reads out of order, so a close with unacknowledged bytes also drops them. An
 * exit cannot, as it must deliver the sends behind them; but an exit gives no buffer back.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/checker.h"
#include "base/iov.h"
#include "base/os/fd.h"
#include "base/syscall.h"
#include "dev/tcp/net.h"

/* A user's pipes may hold 64 MiB in all by default, so 128 ranks take half of that. */
#define PIPE_SIZE (256 * WEFT_KIB)
/*
 * The bytes of a body in one splice(). The kernel gives TCP at most 16 pages at a time, and TCP
 * sends what it has each time. So more than fits one GSO packet would cost a second, tiny one.
 */
#define PIECE (60 * WEFT_KIB)
#define PIECE_ALIGN (4 * WEFT_KIB)
#define PIECES_MAX (WEFT_TCP_BODY_MAX / PIECE)
#define KERNEL_SIGSET_LEN (_NSIG / 8)

static bool open_pipe(struct weft_tcp_net *net)
{
	if (WEFT_FD_PAIR(net->pipe, pipe2(net->pipe, O_NONBLOCK | O_CLOEXEC)))
		return false;
	fcntl(net->pipe[1], F_SETPIPE_SZ, (int)PIPE_SIZE);
	return true;
}

static bool map_status(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_tx *tx = &tcp->tx;
	void *page = mmap(NULL, WEFT_TCP_WORD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	if (page == MAP_FAILED)
		return false;
	/* After a fork, a store would go to a copy of the page, which the socket does not have. */
	if (madvise(page, WEFT_TCP_WORD, MADV_DONTFORK)) {
		munmap(page, WEFT_TCP_WORD);
		return false;
	}
	tx->status = page;
	weft_tcp_put_word(tx->status, WEFT_TCP_INTACT);
	/* If the process is killed, its hang-up must not wait behind pages that others may alter.
	 */
	weft_tcp_reset_on_close(tcp->fd, true);
	return true;
}

bool weft_tcp_splice_prepare(struct weft_tcp_chan *tcp)
{
	return !tcp->net->splice_refused && (tcp->net->pipe[0] >= 0 || open_pipe(tcp->net)) &&
	       (tcp->tx.status || map_status(tcp));
}

/* Returns the length of the first @count pieces of a body that starts at @start. */
static size_t pieces_len(const void *start, size_t count)
{
	return count * PIECE - (uintptr_t)start % PIECE_ALIGN;
}

size_t weft_tcp_splice_len(struct iovec body, size_t space)
{
	const size_t whole = (body.iov_len - 1 + (uintptr_t)body.iov_base % PIECE_ALIGN) / PIECE;
	/* What does not fit in the socket would have to be copied. */
	const size_t allowed = weft_min(weft_max(space / PIECE, 1), PIECES_MAX);
	const size_t count = weft_min(whole, allowed);

	/* A lone piece shares its 16 pages with both the header and the status frame. */
	if (count && (whole >= allowed ||
		      body.iov_len - pieces_len(body.iov_base, count) <= WEFT_TCP_QUEUED_BODY_MAX))
		return pieces_len(body.iov_base, count) - (count == 1 ? PIECE_ALIGN : 0);
	return body.iov_len - 1;
}

static void empty_pipe(const struct weft_tcp_net *net)
{
	/* Nothing reads this buffer, so all threads may share it. */
	static uint8_t sink[32 * WEFT_KIB];

	while (weft_syscall(SYS_read, net->pipe[0], sink, sizeof(sink), 0, 0, 0) > 0)
		continue;
}

/* Whether @ret is an error about the system call itself, and so says nothing of the connection. */
static bool is_refusal(long ret)
{
	return ret == -EPERM || ret == -EACCES || ret == -ENOSYS || ret == -EINVAL;
}

/* Puts references to as much of @iov in the pipe as fits, from @offset on. Returns how much. */
static size_t fill_pipe(struct weft_tcp_net *net, const struct iovec iov[2], size_t offset)
{
	const struct iovec rest[] = { weft_iov_at(iov, 2, offset), iov[1] };
	long ret;

	/* A message may have uninitialised padding. */
	weft_memcheck_pause();
	ret = weft_syscall(SYS_vmsplice, net->pipe[1], rest, offset < iov[0].iov_len ? 2 : 1,
			   SPLICE_F_NONBLOCK, 0, 0);
	weft_memcheck_resume();
	net->splice_refused |= is_refusal(ret);
	return ret > 0 ? (size_t)ret : 0;
}

/* As weft_tcp_splice(), but it may raise SIGPIPE, and leaves what was not sent in the pipe. */
static long splice_pieces(const struct weft_tcp_chan *tcp, struct iovec head, struct iovec body)
{
	struct weft_tcp_net *net = tcp->net;
	const struct iovec refs[] = { body, { tcp->tx.status, WEFT_TCP_WORD } };
	const size_t total = head.iov_len + body.iov_len + WEFT_TCP_WORD;
	size_t piped = head.iov_len, sent = 0;
	size_t piece_end = head.iov_len + pieces_len(body.iov_base, 1);
	long ret = 0;

	weft_memcheck_pause();
	if (piped)
		ret = weft_syscall(SYS_write, net->pipe[1], head.iov_base, piped, 0, 0, 0);
	weft_memcheck_resume();
	if ((size_t)ret != piped)
		return 0;

	while (sent < total) {
		size_t len;

		if (piece_end + WEFT_TCP_WORD >= total)
			piece_end = total;
		if (piped < piece_end)
			piped += fill_pipe(net, refs, piped - head.iov_len);
		len = weft_min(piece_end, piped) - sent;
		ret = len ? weft_syscall(SYS_splice, net->pipe[0], NULL, tcp->fd, NULL, len,
					 SPLICE_F_NONBLOCK) :
			    0;
		sent += ret > 0 ? (size_t)ret : 0;
		if (ret <= 0 || (size_t)ret < len)
			break;
		if (sent == piece_end)
			piece_end += PIECE;
	}
	net->splice_refused |= is_refusal(ret);
	return sent || is_refusal(ret) ? (long)sent : ret;
}

/*
 * splice() has no MSG_NOSIGNAL, so SIGPIPE is blocked meanwhile, and taken if it was raised. An
 * application that blocks SIGPIPE itself keeps one that was pending before.
 */
long weft_tcp_splice(const struct weft_tcp_chan *tcp, struct iovec head, struct iovec body)
{
	sigset_t sigpipe, mask, pending;
	long ret;

	sigemptyset(&sigpipe);
	sigemptyset(&pending);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &mask);
	if (sigismember(&mask, SIGPIPE))
		sigpending(&pending);

	ret = splice_pieces(tcp, head, body);
	if ((size_t)ret != head.iov_len + body.iov_len + WEFT_TCP_WORD) {
		empty_pipe(tcp->net);
		/* A splice() that fails part of the way raises the signal, but returns its count.
		 */
		if (!sigismember(&pending, SIGPIPE))
			weft_syscall(SYS_rt_sigtimedwait, &sigpipe, NULL, &(struct timespec){ 0 },
				     KERNEL_SIGSET_LEN, 0, 0);
	}
	if (!sigismember(&mask, SIGPIPE))
		pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);
	return ret;
}

void weft_tcp_revoke_refs(struct weft_chan *chan)
{
	uint8_t *status = weft_tcp_chan(chan)->tx.status;

	if (!status)
		return;
	weft_tcp_put_word(status, WEFT_TCP_REVOKED);
	/* Whoever sees the application's later stores to its buffers must see this one. */
	atomic_thread_fence(memory_order_seq_cst);
}

bool weft_tcp_refs_acked(const struct weft_chan *chan, uint64_t end)
{
	const struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	return tcp->tx.written - weft_tcp_outstanding(tcp) >= end;
}

void weft_tcp_splice_fini(struct weft_tcp_chan *tcp)
{
	if (!tcp->tx.status)
		return;
	weft_tcp_revoke_refs(&tcp->base.chan);
	munmap(tcp->tx.status, WEFT_TCP_WORD);
	if (weft_tcp_refs_acked(&tcp->base.chan, tcp->base.chan.refs_end))
		weft_tcp_reset_on_close(tcp->fd, false);
}
