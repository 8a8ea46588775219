/* SPDX-License-Identifier: BSD-2-Clause */
/* Setting up, ringing and closing shared-memory channels. */
#include "dev/shm/shm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/param.h"
#include "dev/memfd.h"
#include "dev/shm/segment.h"
#include "dev/transport.h"

/* The terms. Only the offer has a segment. */
enum { WORD_BIT, WORD_FLAGS, WORD_TOKEN, WORD_TOKEN_AT };
enum { FD_BELL, FD_SEGMENT };
enum { CAN_FENCE = 1 << 0, CAN_CMA = 1 << 1 };

enum side { CALLED, CALLER };

static const _Atomic uint32_t always = 1;

static uint64_t own_flags(void)
{
	return (weft_fence_reaches(WEFT_FENCE_PROCESSES) ? CAN_FENCE : 0) |
	       (weft_params.shm_cma ? CAN_CMA : 0);
}

static void shm_close(struct weft_chan *chan, bool orderly)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);

	if (shm->segment) {
		/* Pairs with the acquire in shm_left_in_order(). */
		atomic_store_explicit(&shm->in->closed, orderly, memory_order_release);
		weft_shm_cma_close(shm);
		munmap(shm->segment, sizeof(*shm->segment));
	}
	if (shm->bell)
		munmap(shm->bell, sizeof(*shm->bell));
	weft_list_detach(&shm->bulk_tx.holder);
	weft_fd_close(&shm->memfd);
	free(shm);
}

static bool shm_left_in_order(const struct weft_chan *chan)
{
	return atomic_load_explicit(&weft_shm_chan(chan)->out->closed, memory_order_acquire) == 1;
}

static struct weft_shm_chan *create(const struct weft_caller *caller)
{
	struct weft_shm_chan *shm = weft_alloc_apart(sizeof(*shm));

	if (!shm)
		return NULL;
	*shm = (struct weft_shm_chan){
		.chan.commit_delivers = true,
		.socket = caller->socket,
		.memfd = -1,
		.cma = { .pid = caller->pid, .token = weft_random() },
	};
	weft_list_init(&shm->bulk_tx.holder);
	return shm;
}

static int map_segment(struct weft_shm_chan *shm, int fd, enum side out, enum side in)
{
	void *memory;
	const int ret = weft_memfd_map(fd, sizeof(*shm->segment), &memory);

	if (ret)
		return ret;
	shm->segment = memory;
	shm->out = &shm->segment->lanes[out];
	shm->in = &shm->segment->lanes[in];
	shm->bulk_tx.area = shm->segment->bulk[out];
	shm->bulk_rx.area = shm->segment->bulk[in];
	weft_ring_tx_init(&shm->chan.tx, &shm->out->ring);
	weft_ring_rx_init(&shm->chan.rx, &shm->in->ring);
	return 0;
}

static int create_segment(struct weft_shm_chan *shm, enum side in)
{
	shm->memfd = weft_memfd_create("weft-ring", sizeof(*shm->segment));
	return shm->memfd < 0 ? shm->memfd : map_segment(shm, shm->memfd, CALLED, in);
}

static struct weft_terms own_terms(const struct weft_shm_chan *shm, const struct weft_port *port,
				   uint32_t bit)
{
	return (struct weft_terms){
		.words = { [WORD_BIT] = bit,
			   [WORD_FLAGS] = own_flags(),
			   [WORD_TOKEN] = shm->cma.token,
			   [WORD_TOKEN_AT] = (uintptr_t)&shm->cma.token },
		.fds = { [FD_BELL] = port->bell_fd, [FD_SEGMENT] = shm->memfd },
	};
}

static int shm_confirm(struct weft_chan *chan, const struct weft_terms *terms)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	const uint64_t agreed = terms->words[WORD_FLAGS] & own_flags();
	void *bell;
	int ret;

	weft_fd_close(&shm->memfd);
	if (terms->words[WORD_BIT] >= WEFT_BELL_BITS)
		return -EPROTO;
	ret = weft_memfd_map(terms->fds[FD_BELL], sizeof(*shm->bell), &bell);
	if (ret)
		return ret;
	shm->bell = bell;
	shm->bell_bit = (uint32_t)terms->words[WORD_BIT];
	shm->fenced = !(agreed & CAN_FENCE);
	shm->cma.peer_token = terms->words[WORD_TOKEN];
	shm->cma.peer_token_at = terms->words[WORD_TOKEN_AT];
	chan->must_ring = shm->fenced ? &always : &shm->out->ring.unwatched;
	chan->dma = (agreed & CAN_CMA) && shm->cma.pid;
	return 0;
}

static int finish(struct weft_shm_chan *shm, int ret, struct weft_chan **chan)
{
	if (ret)
		shm_close(&shm->chan, false);
	else
		*chan = &shm->chan;
	return ret;
}

static int shm_offer(struct weft_port *port, const struct weft_caller *caller, uint32_t bit,
		     struct weft_terms *offer, struct weft_chan **chan)
{
	struct weft_shm_chan *shm = create(caller);
	int ret;

	if (!shm)
		return -ENOMEM;
	ret = create_segment(shm, CALLER);
	*offer = own_terms(shm, port, bit);
	return finish(shm, ret, chan);
}

static int shm_answer(struct weft_port *port, const struct weft_caller *caller, uint32_t bit,
		      const struct weft_terms *offer, struct weft_terms *answer,
		      struct weft_chan **chan)
{
	struct weft_shm_chan *shm = create(caller);
	int ret;

	if (!shm)
		return -ENOMEM;
	ret = map_segment(shm, offer->fds[FD_SEGMENT], CALLER, CALLED);
	if (!ret)
		ret = shm_confirm(&shm->chan, offer);
	*answer = own_terms(shm, port, bit);
	return finish(shm, ret, chan);
}

/* Both ends use the one lane, and we are our own peer. */
static int shm_loop(struct weft_port *port, uint32_t bit, struct weft_chan **chan)
{
	const struct weft_caller self = { .socket = -1, .pid = getpid() };
	struct weft_shm_chan *shm = create(&self);
	struct weft_terms terms;
	int ret;

	if (!shm)
		return -ENOMEM;
	ret = create_segment(shm, CALLED);
	terms = own_terms(shm, port, bit);
	if (!ret)
		ret = shm_confirm(&shm->chan, &terms);
	return finish(shm, ret, chan);
}

static void shm_ring(struct weft_chan *chan)
{
	static const char kick;
	const struct weft_shm_chan *shm = weft_shm_chan(chan);

	if (shm->fenced) {
		/* Pairs with the fence in weft_port_arm(), which cannot stand in for this one. */
		weft_fence_full();
		if (!atomic_load_explicit(&chan->tx.ring->unwatched, memory_order_relaxed))
			return;
	}
	if (!weft_bell_ring(shm->bell, shm->bell_bit))
		return;
	/* If the socket is full the peer has kicks enough, and if it is dead we hear so anyway. */
	if (shm->socket >= 0)
		send(shm->socket, &kick, sizeof(kick), MSG_DONTWAIT | MSG_NOSIGNAL);
	else
		weft_port_nudge(chan->port);
}

bool weft_shm_find_room(struct weft_chan *chan, uint32_t lines)
{
	if (weft_unlikely(!weft_ring_refresh(&chan->tx)))
		weft_chan_break(chan, -EPROTO);
	return weft_ring_has_room(&chan->tx, lines);
}

static uint8_t *shm_reserve(struct weft_chan *chan, size_t len)
{
	return weft_shm_find_room(chan, weft_ring_lines(len)) ? weft_ring_space(&chan->tx) : NULL;
}

static void shm_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	const bool answers = chan->tx.head == chan->answered_head;

	weft_ring_commit(&chan->tx, kind, len, 0);
	/* There is time before the next answer. In a stream it would only add to the work. */
	if (answers)
		weft_ring_claim_for(&chan->tx, len);
}

/* A record with a note describes a body that lies apart. */
static bool shm_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	struct weft_record record;

	if (!weft_ring_peek(&chan->rx, &record))
		return false;
	*pkt = (struct weft_pkt){
		.kind = record.kind,
		.bytes = record.bytes,
		.len = record.len,
		.record_len = record.len,
	};
	if (record.len <= WEFT_RING_RECORD_MAX && (!record.note || weft_shm_find_body(chan, pkt)))
		return true;
	weft_chan_break(chan, -EPROTO);
	return false;
}

static void shm_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	if (pkt->apart)
		weft_shm_drop_body(chan, pkt);
	weft_ring_consume(&chan->rx, pkt->record_len);
}

static void shm_audit(struct weft_chan *chan)
{
	weft_shm_bulk_audit(weft_shm_chan(chan));
	weft_shm_cma_audit(weft_shm_chan(chan));
}

const struct weft_device weft_shm_device = {
	.name = "shm",
	.offer = shm_offer,
	.answer = shm_answer,
	.confirm = shm_confirm,
	.loop = shm_loop,
	.close = shm_close,
	.left_in_order = shm_left_in_order,
	.ring = shm_ring,
	.reserve = shm_reserve,
	.commit = shm_commit,
	.put = weft_shm_put,
	.peek = shm_peek,
	.consume = shm_consume,
	.audit = shm_audit,
	.dma = &weft_shm_dma,
};
