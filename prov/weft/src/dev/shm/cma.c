/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * DMA by cross-memory attach: one copy, made by the kernel, shared between both processors.
 *
 * The kernel works through the remote vector in order and stops at the first fault. That lets a
 * process take back its buffers without the help of a peer that may be stopped:
 *
 * - A read ends with the peer's token. The peer wipes its token before it lets go of any buffer, so
 *   a good token proves the bytes before it. It also proves that the process id is still the
 * peer's.
 * - A write starts with a byte to the peer's gate page. Once the peer has protected that page no
 *   new write gets through, and it need only outwait one that is already in the kernel.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "dev/shm/segment.h"

#define WRITE_WAIT_MS 1000
#define CLAIM_TRIES 64
/* Gates are placed at random here, so that a recycled process id is most unlikely to have one. */
#define GATE_HINTS UINT64_C(0x00003fffffff0000)

/* A share is its serial number over its slot. The shared word has the pieces left in that place. */
#define SERIAL(share) ((share) >> 32)
#define LOW(share) ((uint32_t)(share))

static void *remote_pointer(uint64_t address)
{
	return (void *)(uintptr_t)
		address; /* NOLINT(performance-no-int-to-ptr): never followed here */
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

static int cma_read(struct weft_chan *chan, void *local, uint64_t remote, size_t len)
{
	const struct weft_shm_cma *cma = &weft_shm_chan(chan)->cma;
	uint64_t token = 0;
	const struct iovec to[] = { { local, len }, { &token, sizeof(token) } };
	const struct iovec from[] = { { remote_pointer(remote), len },
				      { remote_pointer(cma->peer_token_at), sizeof(token) } };
	const int ret = outcome(process_vm_readv(cma->pid, to, 2, from, 2, 0), len + sizeof(token));

	return ret || token == cma->peer_token ? ret : -ECONNRESET;
}

static int cma_write(struct weft_chan *chan, const void *local, uint64_t remote, size_t len)
{
	const struct weft_shm_chan *shm = weft_shm_chan(chan);
	const uint64_t gate = atomic_load_explicit(&shm->out->gate, memory_order_relaxed);
	char knock = 0;
	const struct iovec from[] = { { &knock, 1 }, { (void *)local, len } };
	const struct iovec to[] = { { remote_pointer(gate), 1 }, { remote_pointer(remote), len } };
	int ret;

	/* Pairs with close_gate(): it sees this flag, or the kernel sees its protection. */
	atomic_store(&shm->out->writing, 1);
	ret = outcome(process_vm_writev(shm->cma.pid, from, 2, to, 2, 0), len + 1);
	atomic_store(&shm->out->writing, 0);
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
	atomic_store_explicit(&shm->in->gate, (uintptr_t)gate, memory_order_relaxed);
	return true;
}

static weft_share_t cma_share(struct weft_chan *chan, uint32_t pieces)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_cma *cma = &shm->cma;
	const uint32_t slot = (uint32_t)__builtin_ctz(~cma->shares_open);
	uint64_t serial;

	if (slot == WEFT_SHM_SHARES || (!cma->gate && !open_gate(shm)))
		return 0;
	cma->shares_open |= 1U << slot;
	cma->shares_made = cma->shares_made % UINT32_MAX + 1;
	serial = (uint64_t)cma->shares_made << 32;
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
	weft_shm_chan(chan)->cma.shares_open &= ~(1U << LOW(share));
}

static bool peer_is_writing(const struct weft_shm_chan *shm)
{
	/* Pairs with the stores in cma_write(). */
	return atomic_load(&shm->in->writing);
}

/* Returns false if the peer is stopped, or lying, and may yet knock. */
static bool close_gate(const struct weft_shm_chan *shm)
{
	const uint64_t deadline = weft_deadline(WRITE_WAIT_MS);
	struct pollfd peer = { .fd = shm->socket, .events = POLLRDHUP };

	mprotect(shm->cma.gate, 1, PROT_NONE);
	weft_fence_full();
	while (peer_is_writing(shm) && poll(&peer, 1, 1) <= 0) {
		if (weft_now() > deadline)
			return false;
	}
	return true;
}

void weft_shm_cma_revoke(struct weft_shm_chan *shm)
{
	explicit_bzero(&shm->cma.token, sizeof(shm->cma.token));
	weft_fence_full();
	/* A gate that may yet be knocked on stays mapped, so that nothing writable takes its place.
	 */
	if (shm->cma.gate && (!shm->cma.shares_open || close_gate(shm)))
		munmap(shm->cma.gate, 1);
}

const struct weft_dma_ops weft_shm_dma = {
	.min_len = 16 * WEFT_KIB,
	.preferred = cma_preferred,
	.read = cma_read,
	.write = cma_write,
	.share = cma_share,
	.claim = cma_claim,
	.unshare = cma_unshare,
};
