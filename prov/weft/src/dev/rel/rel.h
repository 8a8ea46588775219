/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reliable connections: ordered streams of records over datagrams that may be lost, duplicated or
 * reordered.
 *
 * A struct weft_rel_ep holds all the connections of one endpoint. Its weft_dgram_ops send and
 * receive datagrams (the "primary path") and read the clock. Nothing in this folder makes a system
 * call of its own, so a simulator can drive it. All times are in nanoseconds, and a field named
 * *_due is a deadline, or WEFT_NEVER.
 *
 * Reading: the endpoint presents the records of one connection at a time, in place in the device's
 * buffer, and takes no more datagrams until those records have been consumed.
 * Threads: the caller serializes all calls on an endpoint and its connections. The user's callbacks
 *          run only inside weft_rel_ep_poll().
 * Trust: a datagram belongs to a connection if it has the connection's random id and, with a PSK,
 *        only if its AEAD tag verifies. Everything else in a datagram is checked.
 */
#ifndef WEFT_DEV_REL_REL_H
#define WEFT_DEV_REL_REL_H

#include "base/clock.h"
#include "base/hash.h"
#include "base/heap.h"
#include "dev/coalescer.h"
#include "dev/rel/alt_path.h"
#include "dev/rel/congestion.h"
#include "dev/rel/pmtu.h"
#include "dev/rel/rcvbuf.h"
#include "dev/rel/sndbuf.h"
#include "dev/stat.h"
#include "security/aead.h"
#include "security/creds.h"

#define WEFT_REL_CONNS_MAX (1U << 18)
#define WEFT_ACK_DELAY (100 * WEFT_US)

struct weft_rel_ep;
struct weft_rel_conn;
struct weft_handshake_auth;

/*
 * One receive from the device: datagrams end to end, or an ICMP error with the start of our
 * datagram that caused it.
 */
struct weft_rx_batch {
	uint8_t *bytes; /* valid and writable until the next receive() */
	size_t len;
	union weft_sockaddr from; /* AF_UNSPEC from an alternate path without IP addresses */
	int error; /* the ICMP error as a negative errno, or 0 */
	uint32_t mtu; /* the reported MTU, if error is -EMSGSIZE */
	bool via_alt_path;
};

struct weft_dgram_ops {
	uint64_t (*now)(struct weft_rel_ep *rel_ep);
	uint64_t (*random)(struct weft_rel_ep *rel_ep);
	/*
	 * Sends @len bytes as datagrams of @stride bytes, the last perhaps shorter. Returns how
	 * many datagrams were sent; -EAGAIN; -EMSGSIZE; or another error, after which they count as
	 * lost.
	 */
	int (*send)(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride);
	/* Fills in @batch. Returns false if nothing is waiting. */
	bool (*receive)(struct weft_rel_ep *rel_ep, struct weft_rx_batch *batch);
	/* Returns true if much data is still queued in the device's send buffer. */
	bool (*congested)(struct weft_rel_ep *rel_ep);
	/* Returns the MTU of the first hop towards @to. */
	uint32_t (*mtu)(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to);
};

struct weft_rel_callbacks {
	/*
	 * A peer requests a connection, and has proved its source address and any PSK. Returns 0
	 * with the memory for the connection in *@rel; or an error, with the conflicting connection
	 * in *@rel if there is one.
	 */
	int (*conn_request)(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			    const struct weft_secret *auth, const union weft_sockaddr *source,
			    struct weft_rel_conn **rel);
	void (*up)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel);
	/*
	 * A connection has failed or ended. The callback must call weft_rel_close() before it
	 * returns.
	 */
	void (*down)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, int error);
	/*
	 * A review of the watched connections calls release_watch() for each that is idle, which
	 * returns false to keep it watched. If any was released, renew_watches() follows, and may
	 * still keep some with weft_rel_watch().
	 */
	bool (*release_watch)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel);
	void (*renew_watches)(struct weft_rel_ep *rel_ep);
	/*
	 * Checks the source address under which the passive side sees our HELLO. Returns 0 if the
	 * IP address of @source is ours; -FI_EADDRNOTAVAIL if it is not; or a resource error.
	 */
	int (*check_source)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
			    const struct weft_addr *source);
};

struct weft_rel_ep_attr {
	const struct weft_dgram_ops *dgram_ops;
	const struct weft_rel_callbacks *callbacks;
	struct weft_addr addr;
	struct weft_creds *creds;
	uint32_t devices; /* mask of the allowed devices, by number */
	uint32_t device; /* number of the device behind dgram_ops */
	/* Optional WEFT_FEATURE_* bits, besides those that this folder implements. */
	uint32_t features;
	uint32_t buffer; /* bytes of payload that the device can queue on receive */
	uint64_t timeout; /* silence after which a watched connection fails; 0 for never */
	uint64_t coalesce_delay; /* longest wait of a record for others to share its datagram */
};

struct weft_rel_ep {
	struct weft_rel_conn *reading; /* the connection that has a record to read, or NULL */
	struct weft_rx_batch batch; /* the part of the last receive that is still unprocessed */
	uint64_t now; /* the clock, as last read */
	uint64_t last_active; /* when data was last sent or received */
	uint64_t last_rx_empty; /* when the device last had nothing to receive */
	uint64_t coalesce_due; /* when coalesced records must be sent */
	uint32_t polls;
	bool deferring; /* a connection has deferred data; the next push sends it */
	bool batching; /* a weft_rel_ep_flush() is sure to follow */
	bool replied; /* the current batch may cause no further stateless reply */
	struct weft_rel_conn *last_found;
	struct weft_list dirty; /* connections that may have something to send */
	struct weft_list closing; /* connections that end once the device has nothing to receive */
	uint32_t close_countdown; /* batches left until the closing list is ended anyway */
	struct weft_hash conns; /* by connection id */
	struct weft_heap timers; /* one node for each connection */
	struct weft_list watched; /* see liveness.c */
	uint32_t watched_count;
	uint64_t review_due; /* when to look for connections that need not be watched any more */
	struct weft_rel_ep_attr attr;
	uint64_t salt;
	uint64_t cookie_secret[2]; /* SipHash key of handshake cookies */

	/*
	 * Credit: attr.buffer is divided among the connections that sent in this or the last epoch.
	 */
	uint64_t credit_epoch_end;
	uint32_t credit_epoch;
	uint32_t senders;
	uint32_t prev_senders;
	uint32_t credit; /* bytes granted to each peer */

	uint8_t *encrypt_buf; /* room for one encrypted burst; NULL until a connection uses AEAD */
	size_t reorder_bytes; /* bytes queued out of order, by all connections */
	struct weft_transport_stat stat;
	struct weft_block_pool pool;
};

enum weft_rel_state { WEFT_REL_HELLO_SENT, WEFT_REL_WELCOME_SENT, WEFT_REL_UP };

struct weft_rel_conn {
	struct weft_sndbuf sndbuf;
	struct weft_rcvbuf rcvbuf;
	struct weft_rel_ep *rel_ep;
	const struct weft_psk *psk; /* NULL if the connection has no PSK */
	struct weft_aead *aead; /* set once the PSK has been authenticated */
	struct weft_handshake_auth *auth; /* set during PSK authentication */
	struct weft_alt_path *alt_path; /* NULL if the connection has none */
	struct weft_list dirty_entry;
	uint64_t id; /* random; carried by every datagram */
	enum weft_rel_state state;
	int close_error; /* the error with which the connection is about to end, or 0 */
	bool corrupt; /* the received stream cannot be split into records */
	bool on_alt_path; /* data is being sent on the alternate path */
	bool awaiting_alt_path; /* data may use only the alternate path, which is not in use now */
	/* An ack was requested on the primary path, and is sent on that path. */
	bool ack_on_primary;
	int soft_error; /* last error from the network since the peer's last datagram, or 0 */
	uint64_t suspect_deadline; /* when a soft_error of -ECONNRESET becomes final */

	struct weft_coalescer coalescer;
	bool window_blocked; /* cwnd or credit has blocked a burst since the last flush */

	/* Sending. */
	uint32_t next_seq; /* sequence number of the next datagram */
	uint32_t in_flight; /* bytes sent, and neither acknowledged nor declared lost */
	uint64_t last_trim; /* when unused buffers were last freed */
	uint32_t lost_count; /* segments that wait for retransmission */
	uint32_t credit; /* bytes that the peer allows beyond its ack */
	uint32_t ack_req_offset; /* stream offset up to which an immediate ack has been requested */
	uint32_t cwnd_limited_offset; /* stream offset up to which cwnd limited sending */
	uint32_t echoed_seq; /* our newest sequence number for which the peer has sent a full ack */
	uint32_t recovery_seq; /* a loss from this sequence number on is a new congestion event */
	uint32_t pmtu_probe_seq; /* only PMTU probes from this sequence number on count */
	uint16_t reorder_threshold; /* a datagram overtaken by this many sequence numbers is lost */
	uint8_t backoff; /* probes or handshake datagrams sent since the last progress */
	bool ack_req_pending; /* an ACK that requests an ack must be sent */
	uint64_t srtt;
	uint64_t rttvar;
	uint64_t last_tx; /* when data or a handshake was last sent, or a probe sent or skipped */
	uint64_t last_probe; /* when a probe was last sent and not skipped */
	uint64_t last_progress; /* when the ack last advanced, or sending resumed after idling */
	uint64_t loss_due; /* when to run loss detection again */
	uint64_t retry_due; /* when to send again after the device returned -EAGAIN */
	struct weft_cubic cubic;
	struct weft_pmtu pmtu;

	/* Receiving. */
	uint32_t max_rx_seq; /* newest sequence number received */
	uint32_t credit_epoch;
	uint64_t max_rx_time;
	uint64_t silent_since; /* max_rx_time, or later if the connection was not watched then */
	uint64_t ack_due; /* when the delayed ack must be sent */
	uint32_t probe_len; /* length of a received PROBE that needs a PROBE_ACK, or 0 */
	uint32_t probe_token;

	struct weft_heap_node timer; /* expires no later than the connection's earliest deadline */
	struct weft_list hash_entry;
	struct weft_list closing_entry;
	struct weft_list watch_entry; /* on rel_ep->watched, or on no list */
	union weft_sockaddr to; /* destination of our datagrams on the primary path */
	union weft_sockaddr source; /* source address of the peer's datagrams */
	union weft_sockaddr new_source; /* a changed source address, while it is being validated */
	uint32_t challenge; /* token of the PROBE sent to new_source */
	uint64_t challenge_time; /* when new_source was last challenged, or 0 */

	/* The handshake (handshake.c). */
	struct weft_addr peer;
	struct weft_addr seen_as; /* our source address, if the COOKIE named it; or zeros */
	bool answered; /* active side: a COOKIE or a REJECT has come */
	struct weft_role role; /* sent in our HELLO */
	uint64_t cookie; /* active side: from the peer's COOKIE; 0 until that arrives */
	uint64_t hello_id; /* passive side: the id in the peer's HELLO; else 0 */
	uint32_t features; /* WEFT_FEATURE_* bits that both sides have */
	uint32_t dgram_max; /* longest datagram that both sides accept */

	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t retransmits;
	uint64_t tail_probes;
	uint64_t duplicates;
};

/* ep.c */

void weft_rel_ep_init(struct weft_rel_ep *rel_ep, const struct weft_rel_ep_attr *attr);
/* Frees an endpoint whose connections have all been closed. */
void weft_rel_ep_fini(struct weft_rel_ep *rel_ep);
/*
 * Receives datagrams until one has a record, and runs the timers. Sending waits for the
 * weft_rel_ep_flush() that must follow. Returns true if anything was received. @unattended means
 * that the application has not polled since weft_rel_push(), and another thread polls for it.
 */
bool weft_rel_ep_poll(struct weft_rel_ep *rel_ep, bool unattended);
/* Releases the record of rel_ep->reading. Returns true if that connection has another record. */
bool weft_rel_ep_consume(struct weft_rel_ep *rel_ep);
/* Returns true if every byte has been acknowledged. Otherwise requests immediate acks. */
bool weft_rel_ep_drained(struct weft_rel_ep *rel_ep);

/* Returns when a poll is next needed, not counting coalesce_due; or WEFT_NEVER. */
static inline uint64_t weft_rel_ep_next_timer(const struct weft_rel_ep *rel_ep)
{
	return rel_ep->timers.count ? weft_min(rel_ep->timers.nodes[0]->key, rel_ep->review_due) :
				      WEFT_NEVER;
}

/* Returns true if a poll has work to do even if the device has nothing to receive. */
static inline bool weft_rel_ep_has_work(const struct weft_rel_ep *rel_ep)
{
	return rel_ep->reading || rel_ep->batch.len || !weft_list_empty(&rel_ep->closing);
}

/* Ends the connection with the down() callback, once the datagrams already received are read. */
void weft_rel_defer_close(struct weft_rel_conn *rel, int error);
/* Sends CLOSE if the peer needs one, and frees the connection's resources, but not @rel itself. */
void weft_rel_close(struct weft_rel_conn *rel, bool orderly);
void weft_rel_stat(const struct weft_rel_conn *rel, struct weft_chan_stat *stat);

/* coalesce.c */

/* Sends what has been written: at once for an isolated record, else within attr.coalesce_delay. */
void weft_rel_push(struct weft_rel_conn *rel);
/* Sends only full blocks, for a caller that is about to write more. */
void weft_rel_push_partial(struct weft_rel_conn *rel);
/* Leaves what has been written for the next push or flush on the endpoint, and sets no timer. */
void weft_rel_defer(struct weft_rel_conn *rel);
void weft_rel_ep_flush(struct weft_rel_ep *rel_ep);

/* liveness.c */

/*
 * Watches an established connection: probes the peer whenever it is silent, and ends the connection
 * after attr.timeout of silence. That lasts until the peer has been heard from and the user has
 * released the watch.
 */
void weft_rel_watch(struct weft_rel_conn *rel);

/* handshake.c */

/*
 * Starts to connect to the endpoint @peer at socket address @to. On failure there is nothing to
 * close. On success rel->soft_error is -EHOSTUNREACH if the first HELLO could not be routed.
 */
int weft_rel_connect(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
		     const struct weft_addr *peer, const union weft_sockaddr *to,
		     const struct weft_secret *auth, struct weft_role role);

#endif
