/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The channel: what a device gives the protocol layer. It carries reliable, ordered,
 * flow-controlled packets to and from one peer.
 *
 *   Packet:   a kind, a header of a few words and a body. The device interprets none of them.
 *   PIO:      reserve space, write the packet in place, commit. The device then owns the packet.
 *   Doorbell: weft_chan_notify() notifies the peer of everything committed so far.
 *   Poll:     peek at a packet, use it in place, consume it; release once after a batch.
 *   Bulk:     weft_chan_put() copies as much of a long body as suits the device.
 *   Streams:  on a byte stream, weft_chan_put_ref() may send a body with no copy.
 *   Rings:    where the two ends share rings, the calls for short packets are inlined. For any
 *             other channel tx and rx stay zeroed, and every call goes to its device.
 *   CMA:      optional. Copies directly between the two processes' buffers. See also rdma.h.
 *   Threads:  the caller serializes all calls on a transport and its channels. No call blocks.
 *   Errors:   a channel that detects a protocol violation sets chan->error, and reports no room
 *             or no packet.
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
/* The longest packet that weft_chan_reserve() accepts, in bytes. */
#define WEFT_PIO_MAX WEFT_RING_RECORD_MAX

struct weft_alt_dev_ops;
struct weft_conn;
struct weft_device;

struct weft_net_ops;
struct weft_transport;

/* A received packet. The peer can change the bytes at any time, so read each byte only once. */
struct weft_pkt {
	uint16_t kind;
	const uint8_t *bytes; /* the header, then the body unless it is in the bounce buffer */
	size_t len;
	const uint8_t *bounce; /* the body if it is in the bounce buffer, or NULL */
	size_t bounce_len;
	size_t record_len; /* length of the ring record, for consume() */
};

struct weft_chan {
	struct weft_ring_tx tx;
	/* Points to a flag that is nonzero if a commit must be followed by weft_device.notify(). */
	const _Atomic uint32_t *needs_notify;
	struct weft_ring_rx rx;
	struct weft_conn *conn;
	uint32_t tx_head_at_rx; /* tx.head when packets last arrived */
	uint32_t last_rx_poll; /* number of the poll in which packets last arrived */
	int error; /* negative errno once the channel has failed */

	/* Capabilities from which the protocol layer chooses how to send. */
	bool cma; /* CMA is usable; cleared while copies keep failing, and for good on revocation */
	/* A commit puts the packet in the peer's memory, so delivery needs nothing more of us. */
	bool commit_delivers;
	bool is_stream; /* a byte stream, which takes bodies by reference */
	/* The peer took back memory that it sent by reference, and may have altered it. */
	bool refs_revoked;

	/* Without rings: peek() may find a packet. The device marks such a channel ready. */
	bool pending;
	const struct weft_device *device;
	struct weft_transport *transport;
	uint64_t refs_end; /* the device's mark for the end of the last body sent by reference */

	/* State with which the poller chooses the channels to poll (active_set.c). */
	uint32_t slot;
	uint32_t swept_tail; /* rx.tail at the last sweep of the active set */
	uint32_t streak_arm_count; /* poller->arm_count when streak started counting */
	uint8_t active_state;
	uint8_t streak; /* while inactive: doorbell notifications since the last sleep */
	uint8_t idle_sweeps; /* while active: consecutive sweeps without a packet */
	struct weft_list ready_entry; /* on poller->ready */

	struct weft_rdma *rdma; /* RDMA by the adapter, or NULL; never together with cma */
};

/* One side's device-specific channel parameters, carried by the Unix-socket handshake. */
struct weft_chan_params {
	uint64_t words[4];
	int fds[2]; /* negative if unused */
};

/* The peer process at the other end of a Unix-socket handshake. */
struct weft_unix_peer {
	int socket; /* stays open as long as the channel does */
	pid_t pid; /* 0 if the peer is of another user, or not visible to us */
};

/*
 * Identifies a cooperative copy: a transfer that sender and receiver copy together, claiming parts
 * from opposite ends of the buffer.
 */
typedef uint64_t weft_coop_id_t;

struct weft_cma_ops {
	size_t min_len; /* bytes below which packets are always faster than CMA */
	/*
	 * Returns true if CMA would now beat packets for @len bytes, even if credits allow packets.
	 */
	bool (*preferred)(struct weft_chan *chan, size_t len);
	/*
	 * Returns true if the peer asks for single-copy eager: to read messages by CMA on arrival.
	 */
	bool (*peer_prefers_read)(const struct weft_chan *chan);
	/* Synchronous copies from and to the peer. @remote is the address that the peer gave. */
	int (*read)(struct weft_chan *chan, void *local, uint64_t remote, size_t len);
	int (*write)(struct weft_chan *chan, const void *local, uint64_t remote, size_t len);

	/*
	 * Opens a cooperative copy at the receiver, which allows the peer to write. Returns its id,
	 * or 0 if no slot is free.
	 */
	weft_coop_id_t (*coop_open)(struct weft_chan *chan, uint32_t parts);
	/*
	 * Claims one part of a cooperative copy; @ours is true at the side that opened it. Returns
	 * false once no part is left, or the copy has been closed.
	 */
	bool (*coop_claim)(struct weft_chan *chan, weft_coop_id_t coop_id, bool ours);
	void (*coop_close)(struct weft_chan *chan, weft_coop_id_t coop_id);

	/*
	 * By default, a peer's read after revoke() fails but may have copied bytes by then. Once
	 * guard_reads() has returned true, such a read copies nothing.
	 */
	bool (*guard_reads)(struct weft_chan *chan);
	/* Makes the peer's copies fail from now on, for the life of the channel. */
	void (*revoke)(struct weft_chan *chan);
	/* Returns true if a copy that the peer began before revoke() may still touch our memory. */
	bool (*in_flight)(struct weft_chan *chan);
};

struct weft_device {
	const char *name;
	/*
	 * Optional. Reads the device's parameters. Logs a bad value, and then returns -FI_EINVAL.
	 */
	int (*load)(void);
	const struct weft_net_ops *net;
	/* An alternate-path device has no other operations. */
	const struct weft_alt_dev_ops *alt_dev;

	/*
	 * A device with neither net nor alt_dev is set up over the Unix socket: the passive side
	 * calls offer(), the active side answer(), and the passive side confirm(). @bit is our
	 * doorbell bit for the channel. Descriptors in parameters that are sent stay the device's;
	 * received descriptors stay the transport's.
	 */
	int (*offer)(struct weft_transport *transport, const struct weft_unix_peer *unix_peer,
		     uint32_t bit, struct weft_chan_params *offer, struct weft_chan **chan);
	int (*answer)(struct weft_transport *transport, const struct weft_unix_peer *unix_peer,
		      uint32_t bit, const struct weft_chan_params *offer,
		      struct weft_chan_params *answer, struct weft_chan **chan);
	int (*confirm)(struct weft_chan *chan, const struct weft_chan_params *answer);
	/* The parameters from offer() or answer() have left, and their descriptors with them. */
	void (*params_sent)(struct weft_chan *chan);
	/* Optional. Opens a channel from the transport to itself. */
	int (*open_loopback)(struct weft_transport *transport, uint32_t bit,
			     struct weft_chan **chan);
	/*
	 * Closes the channel; on return the peer can no longer write to our buffers. This is the
	 * only call that blocks, and only while weft_chan_cma_in_flight() would return true.
	 */
	void (*close)(struct weft_chan *chan, bool orderly);
	/*
	 * After the socket has hung up: returns true if the peer closed in order.
	 */
	bool (*peer_closed_orderly)(const struct weft_chan *chan);

	void (*notify)(struct weft_chan *chan);
	/*
	 * Optional alternative to notify(): committed packets may wait for the transport's next
	 * notify or poll.
	 */
	void (*notify_deferred)(struct weft_chan *chan);
	/* reserve() and commit() are called only where the inline fast paths do not apply. */
	uint8_t *(*reserve)(struct weft_chan *chan, size_t len);
	void (*commit)(struct weft_chan *chan, uint16_t kind, size_t len);
	/* Sends a header and part of @body. Returns the bytes of @body sent, or -FI_EAGAIN. */
	ssize_t (*put)(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		       const void *body, size_t len);
	/* For streams. See weft_chan_put_ref() and weft_chan_revoke_refs(). */
	ssize_t (*put_ref)(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
			   const void *body, size_t len);
	void (*revoke_refs)(struct weft_chan *chan);
	/* Returns whether the peer has acknowledged the bodies up to @end, a value of refs_end. */
	bool (*refs_acked)(const struct weft_chan *chan, uint64_t end);
	/*
	 * For streams, before an abort. Acknowledges no more input, and drops further output.
	 * peek() then finds all that was acknowledged, and finally sets the error -FI_ECANCELED.
	 */
	void (*stop_input)(struct weft_chan *chan);
	bool (*peek)(struct weft_chan *chan, struct weft_pkt *pkt);
	void (*consume)(struct weft_chan *chan, const struct weft_pkt *pkt);
	/*
	 * Needed unless commit_delivers is set. mark_completed() records that the application has
	 * been given completions for everything committed so far. completed_unacked() returns true
	 * if the peer may lack some of that data.
	 */
	void (*mark_completed)(struct weft_chan *chan);
	bool (*completed_unacked)(const struct weft_chan *chan);
	/*
	 * For channels with rings. Called periodically to repair what the peer may have
	 * overwritten.
	 */
	void (*audit)(struct weft_chan *chan);
	/* Optional. Fills in the channel's statistics. */
	void (*stat)(const struct weft_chan *chan, struct weft_chan_stat *stat);
	/*
	 * For network devices. Sets the IP address in @addr to the one that the channel sends to.
	 */
	void (*get_peer_ip)(const struct weft_chan *chan, struct weft_addr *addr);
	/* For network devices. Returns true once a connecting channel has had an answer. */
	bool (*has_answer)(const struct weft_chan *chan);
	/* Optional. Returns true once the peer's kernel has taken the connection for a listener. */
	bool (*is_queued)(const struct weft_chan *chan);
	/* For a device that detects a death only by probing. Implements weft_conn_watch(). */
	void (*watch)(struct weft_chan *chan);

	const struct weft_cma_ops *cma;
};

/* Initializes a zeroed channel that has no rings, so that every commit is followed by notify(). */
void weft_chan_init_ringless(struct weft_chan *chan);

WEFT_INLINE bool weft_chan_has_rings(const struct weft_chan *chan)
{
	return chan->tx.ring;
}

/* Returns space for a packet of @len bytes, or NULL if there is no room now. */
WEFT_INLINE uint8_t *weft_chan_reserve(struct weft_chan *chan, size_t len)
{
	if (weft_unlikely(!weft_ring_has_room(&chan->tx, weft_ring_lines(len))))
		return chan->device->reserve(chan, len);
	return weft_ring_space(&chan->tx);
}

WEFT_INLINE void weft_chan_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	if (weft_likely(len <= WEFT_RING_LINE_MAX && weft_chan_has_rings(chan) &&
			!chan->tx.false_mark_lines))
		weft_ring_commit_line(&chan->tx, kind, len);
	else
		chan->device->commit(chan, kind, len);
}

/*
 * Reserve and commit with no function call, for packets of up to WEFT_PIO_SHORT bytes.
 * weft_chan_reserve_short() returns NULL if this fast path does not apply; weft_chan_reserve() may
 * still succeed.
 */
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
	/*
	 * Pairs with the heavy barrier in weft_poller_arm(): the peer sees our packet, or we see
	 * its flag.
	 */
	weft_barrier_light();
	return weft_unlikely(atomic_load_explicit(chan->needs_notify, memory_order_relaxed));
}

WEFT_INLINE void weft_chan_notify(struct weft_chan *chan)
{
	if (weft_chan_needs_notify(chan))
		chan->device->notify(chan);
}

/* Notifies the peer, or defers that if @more (FI_MORE) says that another operation follows. */
WEFT_INLINE void weft_chan_notify_or_defer(struct weft_chan *chan, bool more)
{
	if (weft_unlikely(more) && chan->device->notify_deferred)
		chan->device->notify_deferred(chan);
	else
		weft_chan_notify(chan);
}

/* Returns true if the channel has RDMA, and RDMA beats packets for @len bytes. */
static inline bool weft_chan_prefers_rdma(const struct weft_chan *chan, size_t len)
{
	return chan->rdma && len >= chan->rdma->min_len;
}

static inline void weft_chan_revoke_cma(struct weft_chan *chan)
{
	if (chan->device->cma)
		chan->device->cma->revoke(chan);
}

/* Takes back all memory that has been sent by reference. Closing the channel does so too. */
static inline void weft_chan_revoke_refs(struct weft_chan *chan)
{
	if (chan->is_stream)
		chan->device->revoke_refs(chan);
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

/*
 * Copies a header and part of @body into a packet, commits it and notifies the peer. @len must not
 * be 0. Returns the bytes of @body sent, or -FI_EAGAIN.
 */
static inline ssize_t weft_chan_put(struct weft_chan *chan, uint16_t kind, const void *head,
				    size_t head_len, const void *body, size_t len)
{
	return chan->device->put(chan, kind, head, head_len, body, len);
}

/*
 * Like weft_chan_put(), but the device may read @body until the peer has received it, which only a
 * reply from the peer shows. If the memory is revoked before that, the peer has refs_revoked set by
 * the time that it gets the last of the @len bytes. On a stream, a notify must follow the last
 * call.
 */
static inline ssize_t weft_chan_put_ref(struct weft_chan *chan, uint16_t kind, const void *head,
					size_t head_len, const void *body, size_t len)
{
	return chan->is_stream ? chan->device->put_ref(chan, kind, head, head_len, body, len) :
				 weft_chan_put(chan, kind, head, head_len, body, len);
}

/* Returns true if weft_chan_peek() may find a packet. */
static inline bool weft_chan_pending(const struct weft_chan *chan)
{
	return weft_chan_has_rings(chan) ? weft_ring_pending(&chan->rx) : chan->pending;
}

/* The calls from here to weft_chan_consume_inline() are for a channel with rings only. */

WEFT_INLINE bool weft_chan_ring_pending(const struct weft_chan *chan)
{
	return weft_ring_pending(&chan->rx);
}

/*
 * Inline peek: returns true if the next packet is in the ring and has @kind. After false,
 * weft_chan_peek() may still find a packet. The first WEFT_PIO_SHORT bytes can always be read; the
 * caller must check pkt->len against WEFT_PIO_MAX before it reads more.
 */
WEFT_INLINE bool weft_chan_peek_kind(const struct weft_chan *chan, uint16_t kind,
				     struct weft_pkt *pkt)
{
	return weft_ring_peek_kind(&chan->rx, kind, &pkt->bytes, &pkt->len);
}

/*
 * Records that packets have arrived in poll number @poll. Returns the ring lines that we sent since
 * the previous arrival if we then had to wait, and otherwise 0. A small nonzero result indicates
 * ping-pong traffic.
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
 * Starts to acquire the cache line in which our next short packet will be written. A store
 * (@use_store) acquires the line soonest, but a later atomic operation would wait for that store,
 * so a caller that expects an atomic uses the prefetch.
 */
WEFT_INLINE void weft_chan_prefetch_tx(const struct weft_chan *chan, bool use_store)
{
	struct weft_line *line = weft_ring_line(chan->tx.ring, chan->tx.head);

	if (use_store && weft_ring_line_ready(&chan->tx))
		weft_lines_dirty(line, 1);
	else
		weft_prefetch_to_write(line);
}

/* Prefetches ahead in the receive ring, for a reader that is behind the writer. */
WEFT_INLINE void weft_chan_prefetch_rx(const struct weft_chan *chan)
{
	__builtin_prefetch(weft_ring_line(chan->rx.ring, chan->rx.tail + WEFT_RING_AHEAD));
}

/*
 * Returns where the @n'th packet after the next would be, if it has arrived and all packets are
 * short. The bytes are unchecked, so use them only as a prefetch hint.
 */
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

/* Returns consumed ring space to the peer, and notifies the peer, which may be waiting for room. */
WEFT_INLINE void weft_chan_release(struct weft_chan *chan)
{
	if (weft_ring_release(&chan->rx))
		weft_chan_notify(chan);
}

#endif
