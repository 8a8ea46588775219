/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory device: channel set-up, notification and close. */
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

/* Indexes into struct weft_chan_params. Only the OFFER carries a segment. */
enum { WORD_BIT, WORD_FLAGS, WORD_COOKIE, WORD_COOKIE_ADDR };
enum { FD_DOORBELL, FD_SEGMENT };
enum { CAN_MEMBARRIER = 1 << 0, CAN_CMA = 1 << 1 };

enum side { PASSIVE, ACTIVE };

static const _Atomic uint32_t always = 1;

static uint64_t own_flags(void)
{
	return (weft_barrier_register(WEFT_BARRIER_PROCESSES) ? CAN_MEMBARRIER : 0) |
	       (weft_params.shm_cma ? CAN_CMA : 0);
}

static void shm_close(struct weft_chan *chan, bool orderly)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);

	if (shm->segment) {
		/* Pairs with the acquire in shm_peer_closed_orderly(). */
		atomic_store_explicit(&shm->in->closed, orderly, memory_order_release);
		weft_shm_cma_close(shm);
		munmap(shm->segment, sizeof(*shm->segment));
	}
	if (shm->doorbell)
		munmap(shm->doorbell, sizeof(*shm->doorbell));
	weft_list_detach(&shm->bounce_tx.holder_entry);
	weft_fd_close(&shm->memfd);
	free(shm);
}

static bool shm_peer_closed_orderly(const struct weft_chan *chan)
{
	return atomic_load_explicit(&weft_shm_chan(chan)->out->closed, memory_order_acquire) == 1;
}

static struct weft_shm_chan *create(const struct weft_unix_peer *unix_peer)
{
	struct weft_shm_chan *shm = weft_alloc_cache_aligned(sizeof(*shm));

	if (!shm)
		return NULL;
	*shm = (struct weft_shm_chan){
		.chan.commit_delivers = true,
		.socket = unix_peer->socket,
		.memfd = -1,
		.cma = { .pid = unix_peer->pid, .cookie = weft_random() },
	};
	weft_list_init(&shm->bounce_tx.holder_entry);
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
	shm->bounce_tx.buf = shm->segment->bounce[out];
	shm->bounce_rx.buf = shm->segment->bounce[in];
	weft_ring_tx_init(&shm->chan.tx, &shm->out->ring);
	weft_ring_rx_init(&shm->chan.rx, &shm->in->ring);
	return 0;
}

static int create_segment(struct weft_shm_chan *shm, enum side in)
{
	shm->memfd = weft_memfd_create("weft-ring", sizeof(*shm->segment));
	return shm->memfd < 0 ? shm->memfd : map_segment(shm, shm->memfd, PASSIVE, in);
}

static struct weft_chan_params own_params(const struct weft_shm_chan *shm,
					  const struct weft_transport *transport, uint32_t bit)
{
	return (struct weft_chan_params){
		.words = { [WORD_BIT] = bit,
			   [WORD_FLAGS] = own_flags(),
			   [WORD_COOKIE] = shm->cma.cookie,
			   [WORD_COOKIE_ADDR] = (uintptr_t)&shm->cma.cookie },
		.fds = { [FD_DOORBELL] = transport->poller->doorbell_fd,
			 [FD_SEGMENT] = shm->memfd },
	};
}

static int shm_confirm(struct weft_chan *chan, const struct weft_chan_params *params)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	const uint64_t agreed = params->words[WORD_FLAGS] & own_flags();
	void *doorbell;
	int ret;

	if (params->words[WORD_BIT] >= WEFT_DOORBELL_BITS)
		return -EPROTO;
	ret = weft_memfd_map(params->fds[FD_DOORBELL], sizeof(*shm->doorbell), &doorbell);
	if (ret)
		return ret;
	shm->doorbell = doorbell;
	shm->doorbell_bit = (uint32_t)params->words[WORD_BIT];
	shm->needs_full_barrier = !(agreed & CAN_MEMBARRIER);
	shm->cma.peer_cookie = params->words[WORD_COOKIE];
	shm->cma.peer_cookie_addr = params->words[WORD_COOKIE_ADDR];
	chan->needs_notify = shm->needs_full_barrier ? &always : &shm->out->ring.inactive;
	chan->cma = (agreed & CAN_CMA) && shm->cma.pid;
	return 0;
}

static void shm_params_sent(struct weft_chan *chan)
{
	weft_fd_close(&weft_shm_chan(chan)->memfd);
}

static int finish(struct weft_shm_chan *shm, int ret, struct weft_chan **chan)
{
	if (ret)
		shm_close(&shm->chan, false);
	else
		*chan = &shm->chan;
	return ret;
}

static int shm_offer(struct weft_transport *transport, const struct weft_unix_peer *unix_peer,
		     uint32_t bit, struct weft_chan_params *offer, struct weft_chan **chan)
{
	struct weft_shm_chan *shm = create(unix_peer);
	int ret;

	if (!shm)
		return -ENOMEM;
	ret = create_segment(shm, ACTIVE);
	*offer = own_params(shm, transport, bit);
	return finish(shm, ret, chan);
}

static int shm_answer(struct weft_transport *transport, const struct weft_unix_peer *unix_peer,
		      uint32_t bit, const struct weft_chan_params *offer,
		      struct weft_chan_params *answer, struct weft_chan **chan)
{
	struct weft_shm_chan *shm = create(unix_peer);
	int ret;

	if (!shm)
		return -ENOMEM;
	ret = map_segment(shm, offer->fds[FD_SEGMENT], ACTIVE, PASSIVE);
	if (!ret)
		ret = shm_confirm(&shm->chan, offer);
	*answer = own_params(shm, transport, bit);
	return finish(shm, ret, chan);
}

/* Opens a channel to ourselves: it sends and receives on the same lane. */
static int shm_open_loopback(struct weft_transport *transport, uint32_t bit,
			     struct weft_chan **chan)
{
	const struct weft_unix_peer self = { .socket = -1, .pid = getpid() };
	struct weft_shm_chan *shm = create(&self);
	struct weft_chan_params params;
	int ret;

	if (!shm)
		return -ENOMEM;
	ret = create_segment(shm, PASSIVE);
	params = own_params(shm, transport, bit);
	if (!ret)
		ret = shm_confirm(&shm->chan, &params);
	shm_params_sent(&shm->chan);
	return finish(shm, ret, chan);
}

static void shm_notify(struct weft_chan *chan)
{
	static const char wakeup;
	const struct weft_shm_chan *shm = weft_shm_chan(chan);

	if (shm->needs_full_barrier) {
		/*
		 * Pairs with the barrier in weft_poller_arm(), which does not reach this
		 * process.
		 */
		weft_barrier_full();
		if (!atomic_load_explicit(&chan->tx.ring->inactive, memory_order_relaxed))
			return;
	}
	if (!weft_doorbell_ring(shm->doorbell, shm->doorbell_bit))
		return;
	if (shm->socket < 0) {
		weft_poller_wake(chan->transport->poller);
		return;
	}
	/*
	 * A full socket already holds wake-ups. If the peer has closed this connection, its other
	 * peers share the doorbell and still need the request for a wake-up.
	 */
	if (send(shm->socket, &wakeup, sizeof(wakeup), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
	    errno != EAGAIN)
		weft_doorbell_arm(shm->doorbell);
}

bool weft_shm_find_room(struct weft_chan *chan, uint32_t lines)
{
	if (weft_unlikely(!weft_ring_refresh(&chan->tx)))
		weft_chan_set_error(chan, -EPROTO);
	return weft_ring_has_room(&chan->tx, lines);
}

static uint8_t *shm_reserve(struct weft_chan *chan, size_t len)
{
	return weft_shm_find_room(chan, weft_ring_lines(len)) ? weft_ring_space(&chan->tx) : NULL;
}

static void shm_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	const bool is_reply = chan->tx.head == chan->tx_head_at_rx;

	weft_ring_commit(&chan->tx, kind, len, 0);
	/*
	 * In ping-pong traffic there is idle time to prefetch for the next reply. In a stream,
	 * prefetching would only add work.
	 */
	if (is_reply)
		weft_ring_prefetch_write_for(&chan->tx, len);
}

/* A record with flags describes a body in the bounce buffer. */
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
	if (record.len <= WEFT_RING_RECORD_MAX &&
	    (!record.flags || weft_shm_bounce_peek(chan, pkt)))
		return true;
	weft_chan_set_error(chan, -EPROTO);
	return false;
}

static void shm_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	if (pkt->bounce)
		weft_shm_bounce_consume(chan, pkt);
	weft_ring_consume(&chan->rx, pkt->record_len);
}

static void shm_audit(struct weft_chan *chan)
{
	weft_shm_bounce_audit(weft_shm_chan(chan));
	weft_shm_cma_audit(weft_shm_chan(chan));
}

const struct weft_device weft_shm_device = {
	.name = "shm",
	.offer = shm_offer,
	.answer = shm_answer,
	.confirm = shm_confirm,
	.params_sent = shm_params_sent,
	.open_loopback = shm_open_loopback,
	.close = shm_close,
	.peer_closed_orderly = shm_peer_closed_orderly,
	.notify = shm_notify,
	.reserve = shm_reserve,
	.commit = shm_commit,
	.put = weft_shm_put,
	.peek = shm_peek,
	.consume = shm_consume,
	.audit = shm_audit,
	.cma = &weft_shm_cma_ops,
};
