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
 * A retransmission reads out of order, so a close with unacknowledged bytes also drops them.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/sock_diag.h>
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
#define KERNEL_SIGSET_LEN (_NSIG / 8)

static bool open_pipe(struct weft_tcp_net *net)
{
	if (WEFT_FD_PAIR(net->pipe, pipe2(net->pipe, O_NONBLOCK | O_CLOEXEC)))
		return false;
	fcntl(net->pipe[1], F_SETPIPE_SZ, (int)PIPE_SIZE);
	return true;
}

static bool map_status(struct weft_tcp_tx *tx)
{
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
	return true;
}

bool weft_tcp_splice_prepare(struct weft_tcp_chan *tcp)
{
	return !tcp->net->splice_refused && (tcp->net->pipe[0] >= 0 || open_pipe(tcp->net)) &&
	       (tcp->tx.status || map_status(&tcp->tx));
}

size_t weft_tcp_send_space(const struct weft_tcp_chan *tcp)
{
	uint32_t info[SK_MEMINFO_VARS] = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(tcp->fd, SOL_SOCKET, SO_MEMINFO, info, &len);
	return info[SK_MEMINFO_SNDBUF] -
	       weft_min(info[SK_MEMINFO_WMEM_QUEUED], info[SK_MEMINFO_SNDBUF]);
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

/* Moves up to a full pipe, and sets *@more if the socket took all of that. */
static long splice_once(const struct weft_tcp_chan *tcp, struct iovec bytes, bool *more)
{
	const int *const pipe = tcp->net->pipe;
	long piped, sent = 0;

	/* A message may have uninitialised padding. */
	weft_memcheck_pause();
	piped = weft_syscall(SYS_vmsplice, pipe[1], &bytes, 1, SPLICE_F_NONBLOCK, 0, 0);
	weft_memcheck_resume();
	if (piped > 0)
		sent = weft_syscall(SYS_splice, pipe[0], NULL, tcp->fd, NULL, piped,
				    SPLICE_F_NONBLOCK | SPLICE_F_MORE);
	*more = piped > 0 && sent == piped;
	if (!*more)
		empty_pipe(tcp->net);
	tcp->net->splice_refused |= is_refusal(piped) || is_refusal(sent);
	return is_refusal(sent) ? 0 : sent;
}

/*
 * splice() has no MSG_NOSIGNAL, so SIGPIPE is blocked meanwhile, and taken if it was raised. An
 * application that blocks SIGPIPE itself keeps one that was pending before.
 */
long weft_tcp_splice(const struct weft_tcp_chan *tcp, struct iovec bytes)
{
	sigset_t sigpipe, mask, pending;
	size_t done = 0;
	bool more = true;
	long ret = 0;

	sigemptyset(&sigpipe);
	sigemptyset(&pending);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &mask);
	if (sigismember(&mask, SIGPIPE))
		sigpending(&pending);

	while (more && done < bytes.iov_len) {
		ret = splice_once(tcp, weft_iov_at(&bytes, 1, done), &more);
		done += ret > 0 ? (size_t)ret : 0;
	}

	/* A splice() that fails part of the way raises the signal, but returns its count. */
	if (!more && !sigismember(&pending, SIGPIPE))
		weft_syscall(SYS_rt_sigtimedwait, &sigpipe, NULL, &(struct timespec){ 0 },
			     KERNEL_SIGSET_LEN, 0, 0);
	if (!sigismember(&mask, SIGPIPE))
		pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);
	return done || ret >= 0 ? (long)done : ret;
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

void weft_tcp_splice_fini(struct weft_tcp_chan *tcp)
{
	if (!tcp->tx.status)
		return;
	weft_tcp_revoke_refs(&tcp->base.chan);
	munmap(tcp->tx.status, WEFT_TCP_WORD);
	if (weft_tcp_acked(tcp) < tcp->tx.spliced_end)
		weft_tcp_reset_on_close(tcp->fd);
}
