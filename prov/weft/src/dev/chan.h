/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a device gives the protocol: a channel of reliable, ordered, flow-controlled packets.
 *
 * Packet:   a kind, a head of a few words and a body. The device understands none of them.
 * PIO:      reserve space, write the packet in place, commit. It then belongs to the device.
 * Doorbell: weft_chan_notify() tells the peer of all that was committed.
 * Poll:     peek at a packet, use it in place, consume it; release once after a batch.
 * Bulk:     weft_chan_put() takes as much of a long body as suits the device.
 * Rings:    where the two ends share rings, the calls for short packets are inlined. A channel
 *           that has none is given rings that send every call on to its device.
 * DMA:      optional. Moves bytes straight between the two users' buffers. See also rdma.h.
 * Threads:  the caller serializes all calls on a port and its channels. None of them waits.
 * Errors:   a channel that finds its peer misbehaving sets error and reports no room or no packet.
 */
#ifndef WEFT_DEV_CHAN_H
#define WEFT_DEV_CHAN_H

#include <sys/types.h>

#include "base/barrier.h"
#include "base/list.h"
#include "base/net/addr.h"
#include "dev/rdma.h"
#include "dev/ring.h"
#include "dev/stat.h"

#define WEFT_PKT_HDR_MAX 48
/* weft_chan_reserve() takes packets up to this long. */
#define WEFT_PIO_MAX WEFT_RING_RECORD_MAX

struct weft_alt_dev_ops;
struct weft_conn;
struct weft_device;
struct weft_mcast_ops;
struct weft_net;
struct weft_transport;

/* The bytes are the peer's to change at any time, so each is read once. */
struct weft_pkt {
	uint16_t kind;
	const uint8_t *bytes; /* the head, and the body if it is not apart */
	size_t len;
	const uint8_t *bounce;
	size_t bounce_len;
	size_t record_len;
};

struct weft_chan {
	struct weft_ring_tx tx;
	/* Nonzero if a commit must be followed by weft_device.ring(). */
	const _Atomic uint32_t *needs_notify;
	struct weft_ring_rx rx;
	struct weft_conn *conn;
	uint32_t tx_head_at_rx; /* tx.head when packets last came */
	uint32_t last_rx_poll; /* and the number of that poll */
	int error;

	/* What the protocol chooses by. */
	bool cma; /* the device clears it while DMA keeps failing, and for good to revoke it */
	bool commit_delivers; /* a committed packet no longer depends on this host or process */

	bool ringless; /* it has no doorbell bit either: its device marks it ready */
	const struct weft_device *device;
	struct weft_transport *transport;

	/* The port's, for choosing which channels to poll. */
	uint32_t doorbell_bit;
	uint32_t swept_tail;
	uint32_t streak_arm_count; /* the port's, when heat started to count */
	uint8_t active_state;
	uint8_t streak;
	struct weft_list ready_entry;

	struct weft_rdma *rdma; /* or NULL. No channel has both this and DMA */
};

/* One side's half of setting up a channel, carried by the handshake. */
struct weft_chan_params {
	uint64_t words[4];
	int fds[2]; /* negative if unused */
};

/* The other end of a handshake. */
struct weft_unix_peer {
	int socket; /* stays open as long as the channel */
	pid_t pid;
};

/* A transfer that both sides work on, each claiming pieces from its own end. */
typedef uint64_t weft_coop_id_t;

struct weft_cma_ops {
	size_t min_len; /* below which packets are always quicker */
	/* Whether packets would be a poor way to send @len bytes now, even if credit allows. */
	bool (*preferred)(struct weft_chan *chan, size_t len);
	/* Whether the peer asks to read messages itself, as they arrive. */
	bool (*peer_prefers_read)(const struct weft_chan *chan);
	/* @remote is where the peer said its buffer is. The move has finished on return. */
	int (*read)(struct weft_chan *chan, void *local, uint64_t remote, size_t len);
	int (*write)(struct weft_chan *chan, const void *local, uint64_t remote, size_t len);

	/* The receiver opens a share, which lets the peer write. Returns 0 if none is free. */
	weft_coop_id_t (*coop_open)(struct weft_chan *chan, uint32_t parts);
	/* Takes one piece. False once none is left, or the share has been closed. */
	bool (*coop_claim)(struct weft_chan *chan, weft_coop_id_t coop_id, bool ours);
	void (*coop_close)(struct weft_chan *chan, weft_coop_id_t coop_id);

	/*
	 * A read that comes after its buffer was taken back fails, but may have copied by then.
	 * Once this has returned true, it copies nothing.
	 */
	bool (*guard_reads)(struct weft_chan *chan);
	/* The peer's moves fail from now on, for as long as the channel lasts. */
	void (*revoke)(struct weft_chan *chan);
	/* Whether a move that began before revoke() may still touch our memory. */
	bool (*in_flight)(struct weft_chan *chan);
};

/* A device that reaches other hosts has a struct weft_net for each port, and its own handshake. */
struct weft_net_ops {
	int (*open)(struct weft_transport *transport, struct weft_net **net);
	void (*close)(struct weft_net *net);
	/* Unless it fails, it ends in weft_conn_established() or weft_conn_fail(). */
	int (*connect)(struct weft_net *net, struct weft_conn *conn);
	/* Marks channels ready. Returns in how many of the owner's polls to call it again. */
	uint32_t (*poll)(struct weft_net *net);
	/* Follows poll() and the handling of packets, and sends the answers. True asks for more. */
	bool (*flush)(struct weft_net *net);
	/* As weft_transport_arm(). */
	bool (*arm)(struct weft_net *net);
	/* For an event on control_fd whose pointer is the address of port->net. */
	void (*control)(struct weft_net *net);
	/* Whether the peers have all that was committed. */
	bool (*drained)(struct weft_net *net);
	void (*stat)(const struct weft_net *net, struct weft_transport_stat *stat);
	const struct weft_mcast_ops *(*mcast_ops)(const struct weft_net *net);
};

struct weft_device {
	const char *name;
	/* Optional. Reads parameters of its own. Logs a bad value, and then returns -FI_EINVAL. */
	int (*load)(void);
	const struct weft_net_ops *net;
	const struct weft_alt_dev_ops *alt_dev; /* with this it has nothing else */

	/*
	 * Any other is set up over the Unix socket.
	 * The called side makes an offer, the caller answers it and the called side confirms.
	 * Descriptors in terms that are sent stay the device's, and those received the port's.
	 */
	int (*offer)(struct weft_transport *transport, const struct weft_unix_peer *unix_peer,
		     uint32_t bit, struct weft_chan_params *offer, struct weft_chan **chan);
	int (*answer)(struct weft_transport *transport, const struct weft_unix_peer *unix_peer,
		      uint32_t bit, const struct weft_chan_params *offer,
		      struct weft_chan_params *answer, struct weft_chan **chan);
	int (*confirm)(struct weft_chan *chan, const struct weft_chan_params *answer);
	/* Optional: a channel from the port to itself. */
	int (*open_loopback)(struct weft_transport *transport, uint32_t bit,
			     struct weft_chan **chan);
	/*
	 * When it returns, the peer can no longer write to our buffers. It is the one call that
	 * waits, and only while weft_chan_cma_in_flight() would be true.
	 */
	void (*close)(struct weft_chan *chan, bool orderly);
	/* After a hang-up: whether the peer closed in order. */
	bool (*peer_closed_orderly)(const struct weft_chan *chan);

	void (*notify)(struct weft_chan *chan);
	/* Optional, in its place: what was committed may wait for the port's next ring or poll. */
	void (*notify_deferred)(struct weft_chan *chan);
	/* These two are called only where the inlined calls give up. */
	uint8_t *(*reserve)(struct weft_chan *chan, size_t len);
	void (*commit)(struct weft_chan *chan, uint16_t kind, size_t len);
	/* Returns how much of @body went, or -FI_EAGAIN. */
	ssize_t (*put)(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		       const void *body, size_t len);
	bool (*peek)(struct weft_chan *chan, struct weft_pkt *pkt);
	void (*consume)(struct weft_chan *chan, const struct weft_pkt *pkt);
	/*
	 * Unless commit_delivers. The protocol has told its user that all so far has been sent; and
	 * whether the peer may lack some of what was so promised.
	 */
	void (*mark_completed)(struct weft_chan *chan);
	bool (*completed_unacked)(const struct weft_chan *chan);
	/* With rings: called now and then, to repair what the peer may have overwritten. */
	void (*audit)(struct weft_chan *chan);
	/* Optional. */
	void (*stat)(const struct weft_chan *chan, struct weft_chan_stat *stat);
	/* With a network: gives @addr the IP address that the channel sends to. */
	void (*get_peer_ip)(const struct weft_chan *chan, struct weft_addr *addr);

	const struct weft_cma_ops *cma;
};

/* Fills in the first part of a zeroed channel that has no rings. */
void weft_chan_init_ringless(struct weft_chan *chan);

/* For such a channel. Its ring is all zeros, which read as a mark at position 0 and at no other. */
WEFT_INLINE void weft_chan_set_pending(struct weft_chan *chan, bool pending)
{
	chan->rx.tail = !pending;
}

/* NULL if there is no room now. */
WEFT_INLINE uint8_t *weft_chan_reserve(struct weft_chan *chan, size_t len)
{
	if (weft_unlikely(!weft_ring_has_room(&chan->tx, weft_ring_lines(len))))
		return chan->device->reserve(chan, len);
	return weft_ring_space(&chan->tx);
}

WEFT_INLINE void weft_chan_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	if (weft_likely(len <= WEFT_RING_LINE_MAX && !chan->tx.false_mark_lines))
		weft_ring_commit_line(&chan->tx, kind, len);
	else
		chan->device->commit(chan, kind, len);
}

/* The same two steps with no call, for up to WEFT_PIO_SHORT bytes. NULL means only "not so". */
#define WEFT_PIO_SHORT WEFT_RING_LINE_MAX

WEFT_INLINE uint8_t *weft_chan_reserve_short(const struct weft_chan *chan)
{
	return weft_likely(weft_ring_line_ready(&chan->tx)) ? weft_ring_space(&chan->tx) : NULL;
}

WEFT_INLINE void weft_chan_commit_short(struct weft_chan *chan, uint16_t kind, size_t len)
{
	weft_ring_commit_line(&chan->tx, kind, len);
}

WEFT_INLINE bool weft_chan_needs_notify(const struct weft_chan *chan)
{
	/* Pairs with the heavy fence in weft_transport_arm(): it sees our packet, or we see its
	 * flag. */
	weft_barrier_light();
	return weft_unlikely(atomic_load_explicit(chan->needs_notify, memory_order_relaxed));
}

WEFT_INLINE void weft_chan_notify(struct weft_chan *chan)
{
	if (weft_chan_needs_notify(chan))
		chan->device->notify(chan);
}

/* @more is the application's word that another operation follows at once. */
WEFT_INLINE void weft_chan_notify_or_defer(struct weft_chan *chan, bool more)
{
	if (weft_unlikely(more) && chan->device->notify_deferred)
		chan->device->notify_deferred(chan);
	else
		weft_chan_notify(chan);
}

/* Whether @len bytes are worth moving by its adapter, if it has one. */
static inline bool weft_chan_prefers_rdma(const struct weft_chan *chan, size_t len)
{
	return chan->rdma && len >= chan->rdma->min_len;
}

static inline void weft_chan_revoke_cma(struct weft_chan *chan)
{
	if (chan->device->cma)
		chan->device->cma->revoke(chan);
}

static inline bool weft_chan_cma_in_flight(struct weft_chan *chan)
{
	return chan->device->cma && chan->device->cma->in_flight(chan);
}

static inline void weft_chan_mark_completed(struct weft_chan *chan)
{
	if (!chan->commit_delivers)
		chan->device->mark_completed(chan);
}

static inline bool weft_chan_completed_unacked(const struct weft_chan *chan)
{
	return !chan->commit_delivers && chan->device->completed_unacked(chan);
}

/* Commits and notifies. @len is not 0. */
static inline ssize_t weft_chan_put(struct weft_chan *chan, uint16_t kind, const void *head,
				    size_t head_len, const void *body, size_t len)
{
	return chan->device->put(chan, kind, head, head_len, body, len);
}

WEFT_INLINE bool weft_chan_pending(const struct weft_chan *chan)
{
	return weft_ring_pending(&chan->rx);
}

/*
 * Sees only a packet of @kind; false means only "not so". Its first WEFT_PIO_SHORT bytes can be
 * read, and it is whole only if its length is within WEFT_PIO_MAX.
 */
WEFT_INLINE bool weft_chan_peek_kind(const struct weft_chan *chan, uint16_t kind,
				     struct weft_pkt *pkt)
{
	return weft_ring_peek_kind(&chan->rx, kind, &pkt->bytes, &pkt->len);
}

/*
 * Packets have come, in the owner's poll of that number. Returns how many lines we sent after the
 * ones before, if we then had to wait; or else 0. A few lines mean that the two ends take turns.
 */
WEFT_INLINE uint32_t weft_chan_track_rx(struct weft_chan *chan, uint32_t poll)
{
	const uint32_t sent = chan->tx.head - chan->tx_head_at_rx;
	const bool waited = poll - chan->last_rx_poll > 1;

	chan->tx_head_at_rx = chan->tx.head;
	chan->last_rx_poll = poll;
	return waited ? sent : 0;
}

/*
 * Starts to take the line of the next short packet from the peer. A store gets it soonest, but an
 * atomic operation would wait for that store, so that is only for a caller that expects none.
 */
WEFT_INLINE void weft_chan_prefetch_tx(const struct weft_chan *chan, bool use_store)
{
	struct weft_line *line = weft_ring_line(chan->tx.ring, chan->tx.head);

	if (use_store && weft_ring_line_ready(&chan->tx))
		weft_lines_dirty(line, 1);
	else
		weft_prefetch_to_write(line);
}

/* For a reader that finds packets waiting, and so expects more behind them. */
WEFT_INLINE void weft_chan_prefetch_rx(const struct weft_chan *chan)
{
	__builtin_prefetch(weft_ring_line(chan->rx.ring, chan->rx.tail + WEFT_RING_AHEAD));
}

/* Where the packet @n after the next would be, if it has come and all are short. Only for hints. */
WEFT_INLINE const uint8_t *weft_chan_peek_ahead(const struct weft_chan *chan, uint32_t n)
{
	return weft_ring_line(chan->rx.ring, chan->rx.tail + n)->bytes;
}

WEFT_INLINE void weft_chan_consume_inline(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	weft_ring_consume(&chan->rx, pkt->len);
}

static inline bool weft_chan_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	return chan->device->peek(chan, pkt);
}

static inline void weft_chan_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	chan->device->consume(chan, pkt);
}

/* The peer may be waiting for the room, so it hears of it as it would of a packet. */
WEFT_INLINE void weft_chan_release(struct weft_chan *chan)
{
	if (weft_ring_release(&chan->rx))
		weft_chan_notify(chan);
}

#endif
