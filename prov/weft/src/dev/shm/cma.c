/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * DMA by cross-memory attach: one copy, made by the kernel, shared between both processors.
 *
 * The kernel works through the remote vector in order and stops at the first fault. That lets a
 * process take back its buffers without the help of a peer that may be stopped:
 *
 * - A read ends with the peer's token. The peer wipes its token before it lets go of any buffer, so
 *   a good token proves the bytes before it, and that the process id is still the peer's.
 * - A write starts with a byte of the peer's gate page, and so does a read if the peer guards
 *   those. Once it has protected that page no new move gets through, and it need only outwait one
 *   that is already in the kernel.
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

#define GRACE (5 * WEFT_SECOND)
/* After two failures in a row, DMA is off for this long. Each further failure doubles the time. */
#define PAUSE (50 * WEFT_MS)
#define FAILURES_MAX 20
#define CLAIM_TRIES 64
/* Gates are placed at random here, so that a recycled process id is most unlikely to have one. */
#define GATE_HINTS UINT64_C(0x00003fffffff0000)

/* A share is its serial number over its slot. The shared word has the pieces left in that place. */
#define SERIAL(share) ((share) >> 32)
#define LOW(share) ((uint32_t)(share))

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

/* One failure may be that of one buffer, and even a refusal may pass. Returns @ret. */
static int count_failure(struct weft_shm_chan *shm, int ret)
{
	struct weft_shm_cma *cma = &shm->cma;

	cma->failures = ret ? (uint8_t)weft_min(cma->failures + 1U, FAILURES_MAX) : 0;
	if (ret)
		weft_info(EP_DATA,
			  "cross-memory attach to process %d failed (%s); streaming instead\n",
			  cma->pid, fi_strerror(-ret));
	if (cma->failures >= 2) {
		shm->chan.dma = false;
		cma->retry_at = weft_now() + (PAUSE << (cma->failures - 2));
	}
	return ret;
}

static uint32_t peer_reading(const struct weft_chan *chan)
{
	return atomic_load_explicit(&weft_shm_chan(chan)->out->reading, memory_order_relaxed);
}

/* A ring alone takes several turns of both sides to pass that much. */
static bool cma_preferred(struct weft_chan *chan, size_t len)
{
	return !weft_shm_has_area(weft_shm_chan(chan), len) &&
	       peer_reading(chan) != WEFT_SHM_CANNOT_READ;
}

static bool cma_invited(const struct weft_chan *chan)
{
	return peer_reading(chan) == WEFT_SHM_ASKS_TO_READ;
}

static void set_inside(const struct weft_shm_chan *shm, bool inside)
{
	/* Pairs with cma_in_flight(): it sees this flag, or the kernel sees its protection. */
	atomic_store(&shm->out->inside, inside);
}

static int read_peer(struct weft_shm_chan *shm, void *local, uint64_t remote, size_t len)
{
	const uint64_t gate = atomic_load_explicit(&shm->out->gate, memory_order_relaxed);
	const size_t knock_len = gate &&
				 !atomic_load_explicit(&shm->out->reads_pass, memory_order_relaxed);
	uint64_t token = 0;
	char knock;
	const struct iovec to[] = { { &knock, knock_len },
				    { local, len },
				    { &token, sizeof(token) } };
	const struct iovec from[] = { { remote_pointer(gate), knock_len },
				      { remote_pointer(remote), len },
				      { remote_pointer(shm->cma.peer_token_at), sizeof(token) } };
	int ret;

	set_inside(shm, true);
	ret = outcome(process_vm_readv(shm->cma.pid, to, 3, from, 3, 0),
		      knock_len + len + sizeof(token));
	set_inside(shm, false);
	if (!ret && token != shm->cma.peer_token)
		ret = -ECONNRESET;
	if (!ret)
		weft_mark_written(local, len);
	shm->cma.can_read = !ret;
	return count_failure(shm, ret);
}

/* Two copies beat one only while each has a processor to itself. */
void weft_shm_cma_advise(struct weft_shm_chan *shm)
{
	const bool crowded = shm->chan.dma && weft_crowded();
	enum weft_shm_reading reading = WEFT_SHM_MAY_READ;

	if (crowded && !shm->cma.can_read)
		read_peer(shm, NULL, 0, 0);
	if (!shm->chan.dma)
		reading = WEFT_SHM_CANNOT_READ;
	else if (crowded && shm->cma.can_read)
		reading = WEFT_SHM_ASKS_TO_READ;
	if (atomic_load_explicit(&shm->in->reading, memory_order_relaxed) != reading)
		atomic_store_explicit(&shm->in->reading, reading, memory_order_relaxed);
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
	const uint64_t gate = atomic_load_explicit(&shm->out->gate, memory_order_relaxed);
	char knock = 0;
	const struct iovec from[] = { { &knock, 1 }, { (void *)local, len } };
	const struct iovec to[] = { { remote_pointer(gate), 1 }, { remote_pointer(remote), len } };
	int ret;

	set_inside(shm, true);
	weft_memcheck_pause();
	ret = outcome(process_vm_writev(shm->cma.pid, from, 2, to, 2, 0), len + 1);
	weft_memcheck_resume();
	set_inside(shm, false);
	return count_failure(shm, ret);
}

static bool open_gate(struct weft_shm_chan *shm)
{
	void *gate = mmap(remote_pointer(weft_random() & GATE_HINTS), 1, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (gate == MAP_FAILED)
		return false;
	madvise(gate, 1, MADV_DONTFORK);
	shm->cma.gate = gate;
	atomic_store_explicit(&shm->in->reads_pass, true, memory_order_relaxed);
	atomic_store_explicit(&shm->in->gate, (uintptr_t)gate, memory_order_relaxed);
	return true;
}

/* The packet that tells the peer of a buffer publishes the gate. */
static bool cma_guard_reads(struct weft_chan *chan)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);

	if (!shm->cma.guards_reads && (shm->cma.gate || open_gate(shm))) {
		shm->cma.guards_reads = true;
		atomic_store_explicit(&shm->in->reads_pass, false, memory_order_relaxed);
	}
	return shm->cma.guards_reads;
}

static weft_share_t cma_share(struct weft_chan *chan, uint32_t pieces)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_cma *cma = &shm->cma;
	uint32_t slot = 0;
	uint64_t serial;

	while (slot < WEFT_SHM_SHARES && cma->opened[slot])
		slot++;
	if (slot == WEFT_SHM_SHARES || (!cma->gate && !open_gate(shm)))
		return 0;
	cma->shares_made = cma->shares_made % UINT32_MAX + 1;
	serial = (uint64_t)cma->shares_made << 32;
	cma->opened[slot] = serial | pieces;
	/* The packet that tells the peer of the share publishes this word and the gate. */
	atomic_store_explicit(&shm->in->shares[slot], serial | pieces, memory_order_relaxed);
	return serial | slot;
}

static bool cma_claim(struct weft_chan *chan, weft_share_t share, bool ours)
{
	const struct weft_shm_chan *shm = weft_shm_chan(chan);
	_Atomic uint64_t *word = &(ours ? shm->in : shm->out)->shares[LOW(share) % WEFT_SHM_SHARES];
	uint64_t left = atomic_load(word);

	/* The peer copies a whole piece between claims, so an honest one cannot win this often. */
	for (int i = 0; i < CLAIM_TRIES && SERIAL(left) == SERIAL(share) && LOW(left); i++) {
		if (atomic_compare_exchange_strong(word, &left, left - 1))
			return true;
	}
	return false;
}

static void cma_unshare(struct weft_chan *chan, weft_share_t share)
{
	weft_shm_chan(chan)->cma.opened[LOW(share)] = 0;
}

void weft_shm_cma_audit(struct weft_shm_chan *shm)
{
	if (shm->cma.retry_at && weft_now() >= shm->cma.retry_at) {
		shm->cma.retry_at = 0;
		shm->chan.dma = true;
	}
	if (atomic_load_explicit(&shm->in->reading, memory_order_relaxed) != WEFT_SHM_MAY_READ)
		weft_shm_cma_advise(shm);
	for (size_t slot = 0; slot < WEFT_SHM_SHARES; slot++) {
		const uint64_t opened = shm->cma.opened[slot];
		const uint64_t left = opened ? atomic_load(&shm->in->shares[slot]) : 0;

		if (SERIAL(left) != SERIAL(opened) || left > opened)
			weft_chan_break(&shm->chan, -EPROTO);
	}
}

static bool any_share_open(const struct weft_shm_cma *cma)
{
	for (size_t slot = 0; slot < WEFT_SHM_SHARES; slot++) {
		if (cma->opened[slot])
			return true;
	}
	return false;
}

static bool hung_up(const struct weft_shm_chan *shm)
{
	struct pollfd peer = { .fd = shm->socket, .events = POLLRDHUP };

	return shm->socket < 0 || poll(&peer, 1, 0) > 0;
}

static void wipe_token(struct weft_shm_cma *cma)
{
	explicit_bzero(&cma->token, sizeof(cma->token));
	/* Pairs with the kernel's read of the token: who sees a later store sees the wipe. */
	weft_fence_full();
}

static void cma_revoke(struct weft_chan *chan)
{
	struct weft_shm_cma *cma = &weft_shm_chan(chan)->cma;

	if (cma->revoked)
		return;
	cma->revoked = true;
	cma->retry_at = 0;
	chan->dma = false;
	atomic_store_explicit(&weft_shm_chan(chan)->in->reading, WEFT_SHM_CANNOT_READ,
			      memory_order_relaxed);
	/* A read that is past the gate is waited for, so it may as well succeed. */
	if (!cma->guards_reads)
		wipe_token(cma);
	if (!cma->guards_reads && !any_share_open(cma))
		return;
	mprotect(cma->gate, 1, PROT_NONE);
	weft_fence_full();
	cma->gate_closed = weft_now();
}

/*
 * A move can stay long in the kernel, waiting for a page of its own. A stopped process is not
 * in one, because a stop takes effect between system calls.
 */
static bool cma_in_flight(struct weft_chan *chan)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_cma *cma = &shm->cma;
	bool overdue;

	/* The load pairs with set_inside(). */
	if (!cma->gate_closed || !atomic_load(&shm->in->inside) || hung_up(shm) ||
	    weft_process_stopped(cma->pid)) {
		cma->gate_closed = 0;
		return false;
	}
	overdue = weft_now() - cma->gate_closed > GRACE;
	/* If the flag is garbage, a peer that hears us hang up answers in kind. */
	if (overdue || chan->error)
		shutdown(shm->socket, SHUT_WR);
	if (overdue && !cma->complained)
		weft_complain(
			"still waiting for process %d to finish a copy to or from our memory\n",
			cma->pid);
	cma->complained |= overdue;
	return true;
}

void weft_shm_cma_close(struct weft_shm_chan *shm)
{
	cma_revoke(&shm->chan);
	wipe_token(&shm->cma);
	while (cma_in_flight(&shm->chan))
		weft_nap(WEFT_MS);
	/* While the peer can still knock, nothing writable may take the gate's place. */
	if (shm->cma.gate && (!any_share_open(&shm->cma) || hung_up(shm)))
		munmap(shm->cma.gate, 1);
}

const struct weft_dma_ops weft_shm_dma = {
	.min_len = 16 * WEFT_KIB,
	.preferred = cma_preferred,
	.invited = cma_invited,
	.read = cma_read,
	.write = cma_write,
	.share = cma_share,
	.claim = cma_claim,
	.unshare = cma_unshare,
	.guard_reads = cma_guard_reads,
	.revoke = cma_revoke,
	.in_flight = cma_in_flight,
};
