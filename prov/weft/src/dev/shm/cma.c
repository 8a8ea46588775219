/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cross-memory attach (CMA): a single copy, made by the kernel, which both processes can share.
 *
 * The kernel works through the remote vector in order and stops at the first fault. That lets a
 * process take back its buffers without the help of a peer that may be stopped:
 *
 *  - A read ends with the owner's cookie. The owner wipes its cookie before it gives up any buffer,
 *    so a correct cookie validates the bytes before it, and shows that the process id is still the
 *    owner's.
 *  - A write starts with a byte of the owner's guard page, and so does a read if the owner guards
 *    reads. Once the owner has protected that page no new copy gets through, and the owner need
 *    only wait for a copy that is already in the kernel.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/checker.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/os/oversubscribed.h"
#include "base/os/process.h"
#include "dev/shm/segment.h"
#include "dev/transport.h"

#define REVOKE_GRACE (5 * WEFT_SECOND)
/* After two failures in a row, CMA is off for this long. Each further failure doubles the time. */
#define RETRY_DELAY (50 * WEFT_MS)
#define FAILURES_MAX 20
#define CLAIM_TRIES 64
/*
 * Mask for random guard page addresses, so that a process that reuses the id is most unlikely to
 * have a page there.
 */
#define GUARD_PAGE_HINTS UINT64_C(0x00003fffffff0000)

/*
 * A cooperative copy's id has a serial number in the high half, and its slot in the low half. The
 * slot's shared word has the same serial number, and the count of unclaimed parts in the low half.
 */
#define SERIAL(coop_id) ((coop_id) >> 32)
#define LOW(coop_id) ((uint32_t)(coop_id))

static void *remote_pointer(uint64_t address)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it */
	return (void *)(uintptr_t)address;
}

static int outcome(ssize_t moved, size_t wanted)
{
	if (moved < 0)
		return -errno;
	return (size_t)moved == wanted ? 0 : -EFAULT;
}

/*
 * Counts the result of a copy, and suspends CMA after repeated failures. One failure may concern
 * one buffer only, and even EPERM may be temporary. Returns @ret.
 */
static int count_failure(struct weft_shm_chan *shm, int ret)
{
	struct weft_shm_cma *cma = &shm->cma;

	cma->failures = ret ? (uint8_t)weft_min(cma->failures + 1U, FAILURES_MAX) : 0;
	if (ret)
		weft_info(EP_DATA,
			  "cross-memory attach to process %d failed (%s); using packets instead\n",
			  cma->pid, fi_strerror(-ret));
	if (cma->failures >= 2) {
		shm->chan.cma = false;
		cma->retry_at = weft_now() + (RETRY_DELAY << (cma->failures - 2));
	}
	return ret;
}

static uint32_t peer_advice(const struct weft_chan *chan)
{
	return atomic_load_explicit(&weft_shm_chan(chan)->out->cma_advice, memory_order_relaxed);
}

/* CMA is preferred without a bounce buffer: the ring alone needs several round trips for @len. */
static bool cma_preferred(struct weft_chan *chan, size_t len)
{
	return !weft_shm_acquire_bounce(weft_shm_chan(chan), len) &&
	       peer_advice(chan) != WEFT_SHM_CANNOT_READ;
}

static bool cma_peer_prefers_read(const struct weft_chan *chan)
{
	return peer_advice(chan) == WEFT_SHM_PREFERS_READ;
}

static void set_in_cma(const struct weft_shm_chan *shm, bool in_cma)
{
	/*
	 * Pairs with cma_in_flight(): the owner sees this flag, or our copy sees the protected
	 * page.
	 */
	atomic_store(&shm->out->in_cma, in_cma);
}

static int read_peer(struct weft_shm_chan *shm, void *local, uint64_t remote, size_t len)
{
	const uint64_t guard_page = atomic_load_explicit(&shm->out->guard_page,
							 memory_order_relaxed);
	const size_t guard_len = guard_page && !atomic_load_explicit(&shm->out->reads_unguarded,
								     memory_order_relaxed);
	uint64_t cookie = 0;
	char guard_byte;
	const struct iovec to[] = { { &guard_byte, guard_len },
				    { local, len },
				    { &cookie, sizeof(cookie) } };
	const struct iovec from[] = { { remote_pointer(guard_page), guard_len },
				      { remote_pointer(remote), len },
				      { remote_pointer(shm->cma.peer_cookie_addr),
					sizeof(cookie) } };
	int ret;

	set_in_cma(shm, true);
	ret = outcome(process_vm_readv(shm->cma.pid, to, 3, from, 3, 0),
		      guard_len + len + sizeof(cookie));
	set_in_cma(shm, false);
	if (!ret && cookie != shm->cma.peer_cookie)
		ret = -ECONNRESET;
	if (!ret)
		weft_mark_defined(local, len);
	shm->cma.can_read = !ret;
	return count_failure(shm, ret);
}

/*
 * Two copies through the bounce buffer beat one CMA copy only while each process has a CPU to
 * itself. So ask for single-copy eager when CPUs are oversubscribed.
 */
void weft_shm_cma_advise(struct weft_shm_chan *shm)
{
	const bool oversubscribed = shm->chan.cma && weft_oversubscribed();
	enum weft_shm_cma_advice advice = WEFT_SHM_MAY_READ;

	if (oversubscribed && !shm->cma.can_read)
		read_peer(shm, NULL, 0, 0);
	if (!shm->chan.cma)
		advice = WEFT_SHM_CANNOT_READ;
	else if (oversubscribed && shm->cma.can_read)
		advice = WEFT_SHM_PREFERS_READ;
	if (atomic_load_explicit(&shm->in->cma_advice, memory_order_relaxed) != advice)
		atomic_store_explicit(&shm->in->cma_advice, advice, memory_order_relaxed);
}

static int cma_read(struct weft_chan *chan, void *local, uint64_t remote, size_t len)
{
	const int ret = read_peer(weft_shm_chan(chan), local, remote, len);

	weft_shm_cma_advise(weft_shm_chan(chan));
	return ret;
}

static int cma_write(struct weft_chan *chan, const void *local, uint64_t remote, size_t len)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	const uint64_t guard_page = atomic_load_explicit(&shm->out->guard_page,
							 memory_order_relaxed);
	char guard_byte = 0;
	const struct iovec from[] = { { &guard_byte, 1 }, { (void *)local, len } };
	const struct iovec to[] = { { remote_pointer(guard_page), 1 },
				    { remote_pointer(remote), len } };
	int ret;

	set_in_cma(shm, true);
	weft_memcheck_pause();
	ret = outcome(process_vm_writev(shm->cma.pid, from, 2, to, 2, 0), len + 1);
	weft_memcheck_resume();
	set_in_cma(shm, false);
	return count_failure(shm, ret);
}

static bool map_guard_page(struct weft_shm_chan *shm)
{
	void *guard_page = mmap(remote_pointer(weft_random() & GUARD_PAGE_HINTS), 1,
				PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (guard_page == MAP_FAILED)
		return false;
	madvise(guard_page, 1, MADV_DONTFORK);
	shm->cma.guard_page = guard_page;
	atomic_store_explicit(&shm->in->reads_unguarded, true, memory_order_relaxed);
	atomic_store_explicit(&shm->in->guard_page, (uintptr_t)guard_page, memory_order_relaxed);
	return true;
}

/*
 * Needs no barrier: the packet that gives the peer a buffer's address also publishes the guard
 * page.
 */
static bool cma_guard_reads(struct weft_chan *chan)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);

	if (!shm->cma.guards_reads && (shm->cma.guard_page || map_guard_page(shm))) {
		shm->cma.guards_reads = true;
		atomic_store_explicit(&shm->in->reads_unguarded, false, memory_order_relaxed);
	}
	return shm->cma.guards_reads;
}

static weft_coop_id_t cma_coop_open(struct weft_chan *chan, uint32_t parts)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_cma *cma = &shm->cma;
	uint32_t slot = 0;
	uint64_t serial;

	while (slot < WEFT_SHM_COOP_SLOTS && cma->coop_initial[slot])
		slot++;
	if (slot == WEFT_SHM_COOP_SLOTS || (!cma->guard_page && !map_guard_page(shm)))
		return 0;
	cma->coop_serial = cma->coop_serial % UINT32_MAX + 1;
	serial = (uint64_t)cma->coop_serial << 32;
	cma->coop_initial[slot] = serial | parts;
	/*
	 * The packet that gives the peer the copy's id also publishes this word and the guard page.
	 */
	atomic_store_explicit(&shm->in->coop_words[slot], serial | parts, memory_order_relaxed);
	return serial | slot;
}

static bool cma_coop_claim(struct weft_chan *chan, weft_coop_id_t coop_id, bool ours)
{
	const struct weft_shm_chan *shm = weft_shm_chan(chan);
	_Atomic uint64_t *word =
		&(ours ? shm->in : shm->out)->coop_words[LOW(coop_id) % WEFT_SHM_COOP_SLOTS];
	uint64_t left = atomic_load(word);

	/*
	 * Bound the retries: an honest peer copies a whole part between claims, so it cannot keep
	 * winning.
	 */
	for (int i = 0; i < CLAIM_TRIES && SERIAL(left) == SERIAL(coop_id) && LOW(left); i++) {
		if (atomic_compare_exchange_strong(word, &left, left - 1))
			return true;
	}
	return false;
}

static void cma_coop_close(struct weft_chan *chan, weft_coop_id_t coop_id)
{
	weft_shm_chan(chan)->cma.coop_initial[LOW(coop_id)] = 0;
}

void weft_shm_cma_audit(struct weft_shm_chan *shm)
{
	if (shm->cma.retry_at && weft_now() >= shm->cma.retry_at) {
		shm->cma.retry_at = 0;
		shm->chan.cma = true;
	}
	if (atomic_load_explicit(&shm->in->cma_advice, memory_order_relaxed) != WEFT_SHM_MAY_READ)
		weft_shm_cma_advise(shm);
	for (size_t slot = 0; slot < WEFT_SHM_COOP_SLOTS; slot++) {
		const uint64_t initial = shm->cma.coop_initial[slot];
		const uint64_t left = initial ? atomic_load(&shm->in->coop_words[slot]) : 0;

		if (SERIAL(left) != SERIAL(initial) || left > initial)
			weft_chan_set_error(&shm->chan, -EPROTO);
	}
}

static bool any_coop_open(const struct weft_shm_cma *cma)
{
	for (size_t slot = 0; slot < WEFT_SHM_COOP_SLOTS; slot++) {
		if (cma->coop_initial[slot])
			return true;
	}
	return false;
}

static bool hung_up(const struct weft_shm_chan *shm)
{
	struct pollfd peer = { .fd = shm->socket, .events = POLLRDHUP };

	return shm->socket < 0 || poll(&peer, 1, 0) > 0;
}

static void wipe_cookie(struct weft_shm_cma *cma)
{
	explicit_bzero(&cma->cookie, sizeof(cma->cookie));
	/*
	 * Pairs with the kernel's read of the cookie: a peer that sees a later store sees the wipe.
	 */
	weft_barrier_full();
}

static void cma_revoke(struct weft_chan *chan)
{
	struct weft_shm_cma *cma = &weft_shm_chan(chan)->cma;

	if (cma->revoked)
		return;
	cma->revoked = true;
	cma->retry_at = 0;
	chan->cma = false;
	atomic_store_explicit(&weft_shm_chan(chan)->in->cma_advice, WEFT_SHM_CANNOT_READ,
			      memory_order_relaxed);
	/*
	 * With guarded reads we wait for any read that is past the guard page, so let that read
	 * succeed.
	 */
	if (!cma->guards_reads)
		wipe_cookie(cma);
	if (!cma->guards_reads && !any_coop_open(cma))
		return;
	mprotect(cma->guard_page, 1, PROT_NONE);
	weft_barrier_full();
	cma->protected_at = weft_now();
}

/*
 * Returns true while the peer may be in a copy that passed the guard page before revocation. A copy
 * can stay in the kernel for long, waiting on a page fault of its own. A stopped process is not in
 * a copy, because a stop takes effect between system calls.
 */
static bool cma_in_flight(struct weft_chan *chan)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_cma *cma = &shm->cma;
	bool overdue;

	/* The load of in_cma pairs with set_in_cma(). */
	if (!cma->protected_at || !atomic_load(&shm->in->in_cma) || hung_up(shm) ||
	    weft_process_stopped(cma->pid)) {
		cma->protected_at = 0;
		return false;
	}
	overdue = weft_now() - cma->protected_at > REVOKE_GRACE;
	/*
	 * The in_cma flag may be corrupt. A peer that sees our shutdown closes its end, which ends
	 * the wait.
	 */
	if (overdue || chan->error)
		shutdown(shm->socket, SHUT_WR);
	if (overdue && !cma->warned)
		weft_warn_always(
			"still waiting for process %d to finish a copy to or from our memory\n",
			cma->pid);
	cma->warned |= overdue;
	return true;
}

void weft_shm_cma_close(struct weft_shm_chan *shm)
{
	cma_revoke(&shm->chan);
	wipe_cookie(&shm->cma);
	while (cma_in_flight(&shm->chan))
		weft_sleep_ns(WEFT_MS);
	/*
	 * While the peer can still start a write, no writable mapping may reuse the guard page's
	 * address.
	 */
	if (shm->cma.guard_page && (!any_coop_open(&shm->cma) || hung_up(shm)))
		munmap(shm->cma.guard_page, 1);
}

const struct weft_cma_ops weft_shm_cma_ops = {
	.min_len = 16 * WEFT_KIB,
	.preferred = cma_preferred,
	.peer_prefers_read = cma_peer_prefers_read,
	.read = cma_read,
	.write = cma_write,
	.coop_open = cma_coop_open,
	.coop_claim = cma_coop_claim,
	.coop_close = cma_coop_close,
	.guard_reads = cma_guard_reads,
	.revoke = cma_revoke,
	.in_flight = cma_in_flight,
};
