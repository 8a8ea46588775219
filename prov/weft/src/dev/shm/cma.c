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

#include "base/clock.h"
#include "base/crowd.h"
#include "base/log.h"
#include "base/process.h"
#include "dev/port.h"
#include "dev/shm/segment.h"

#define GRACE (5 * WEFT_SECOND)
#define PATIENCE (60 * WEFT_SECOND)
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

/* A ring alone takes several turns of both sides to pass that much. */
static bool cma_preferred(struct weft_chan *chan, size_t len)
{
	return !weft_shm_has_area(weft_shm_chan(chan), len);
}

static bool cma_invited(const struct weft_chan *chan)
{
	return atomic_load_explicit(&weft_shm_chan(chan)->out->invites, memory_order_relaxed);
}

static bool cma_may_have_invited(const struct weft_chan *chan)
{
	return weft_shm_chan(chan)->cma.has_tried;
}

static void set_inside(const struct weft_shm_chan *shm, bool inside)
{
	/* Pairs with shut_out(): it sees this flag, or the kernel sees its protection. */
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
	shm->cma.has_tried = true;
	shm->cma.can_read = !ret;
	return ret;
}

/* Two copies beat one only while each has a processor to itself. */
void weft_shm_cma_advise(struct weft_shm_chan *shm)
{
	bool invites = shm->chan.dma && weft_crowded();

	if (invites && !shm->cma.has_tried)
		read_peer(shm, NULL, 0, 0);
	invites &= shm->cma.can_read;
	if (atomic_load_explicit(&shm->in->invites, memory_order_relaxed) != invites)
		atomic_store_explicit(&shm->in->invites, invites, memory_order_relaxed);
}

static int cma_read(struct weft_chan *chan, void *local, uint64_t remote, size_t len)
{
	const int ret = read_peer(weft_shm_chan(chan), local, remote, len);

	weft_shm_cma_advise(weft_shm_chan(chan));
	return ret;
}

static int cma_write(struct weft_chan *chan, const void *local, uint64_t remote, size_t len)
{
	const struct weft_shm_chan *shm = weft_shm_chan(chan);
	const uint64_t gate = atomic_load_explicit(&shm->out->gate, memory_order_relaxed);
	char knock = 0;
	const struct iovec from[] = { { &knock, 1 }, { (void *)local, len } };
	const struct iovec to[] = { { remote_pointer(gate), 1 }, { remote_pointer(remote), len } };
	int ret;

	set_inside(shm, true);
	ret = outcome(process_vm_writev(shm->cma.pid, from, 2, to, 2, 0), len + 1);
	set_inside(shm, false);
	return ret;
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
	if (atomic_load_explicit(&shm->in->invites, memory_order_relaxed))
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

static bool hung_up(const struct weft_shm_chan *shm, int timeout_ms)
{
	struct pollfd peer = { .fd = shm->socket, .events = POLLRDHUP };

	return shm->socket < 0 || poll(&peer, 1, timeout_ms) > 0;
}

/*
 * A move can stay long in the kernel, waiting for a page of its own. A stopped process is not
 * in one, because a stop takes effect between system calls. Returns false if the time ran out.
 */
static bool outwait_peer(const struct weft_shm_chan *shm, uint64_t patience)
{
	const uint64_t deadline = weft_now() + patience;

	/* Pairs with set_inside(). */
	while (atomic_load(&shm->in->inside) && !hung_up(shm, 1) &&
	       !weft_process_stopped(shm->cma.pid)) {
		if (weft_now() > deadline)
			return false;
	}
	return true;
}

/* It keeps the connection if the peer is out of the kernel within @grace. */
static void shut_out(struct weft_shm_chan *shm, uint64_t grace)
{
	explicit_bzero(&shm->cma.token, sizeof(shm->cma.token));
	/* Pairs with the kernel's read of the token: who sees a later store sees the wipe. */
	weft_fence_full();
	if (!shm->cma.guards_reads && !any_share_open(&shm->cma))
		return;
	mprotect(shm->cma.gate, 1, PROT_NONE);
	weft_fence_full();
	if (grace && outwait_peer(shm, grace))
		return;
	/* If the flag is garbage, a peer that hears us hang up answers in kind. */
	if (atomic_load(&shm->in->inside))
		shutdown(shm->socket, SHUT_WR);
	if (!outwait_peer(shm, PATIENCE))
		weft_warn(EP_CTRL, "process %d may still be using our memory\n", shm->cma.pid);
}

static void cma_revoke(struct weft_chan *chan)
{
	shut_out(weft_shm_chan(chan), GRACE);
}

void weft_shm_cma_close(struct weft_shm_chan *shm)
{
	shut_out(shm, 0);
	/* While the peer can still knock, nothing writable may take the gate's place. */
	if (shm->cma.gate && (!any_share_open(&shm->cma) || hung_up(shm, 0)))
		munmap(shm->cma.gate, 1);
}

const struct weft_dma_ops weft_shm_dma = {
	.min_len = 16 * WEFT_KIB,
	.preferred = cma_preferred,
	.invited = cma_invited,
	.may_have_invited = cma_may_have_invited,
	.read = cma_read,
	.write = cma_write,
	.share = cma_share,
	.claim = cma_claim,
	.unshare = cma_unshare,
	.guard_reads = cma_guard_reads,
	.revoke = cma_revoke,
};
