/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reliable, ordered streams of records over datagrams that may be lost, repeated or reordered.
 *
 * A hub is one endpoint's end of all its links. It has a carrier, which moves datagrams and tells
 * the time, and nothing here makes a system call of its own. So a simulated carrier can run it.
 *
 * Reading: the hub offers the records of one link at a time, where they lie in the carrier's
 *          buffer, and takes no more datagrams until they have been consumed.
 * Threads: the caller serializes all calls on a hub and its links. The user's callbacks run only
 *          inside weft_rel_ep_poll().
 * Trust:   a datagram belongs to a link if it has the link's random id, and with a secret in force,
 *          only if its seal opens. Nothing else in it is believed.
 */
#ifndef WEFT_DEV_REL_REL_H
#define WEFT_DEV_REL_REL_H

#include "base/clock.h"
#include "base/hash.h"
#include "base/heap.h"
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
struct weft_rel_auth;

/* What a carrier has received: datagrams end to end, or the start of one that came back. */
struct weft_rx_batch {
	uint8_t *bytes; /* are ours until the next receive() */
	size_t len;
	union weft_sockaddr from; /* AF_UNSPEC from a path that has no such addresses */
	int error; /* why it came back, or 0 */
	uint32_t mtu; /* with -EMSGSIZE */
	bool via_alt_path; /* it has come by a shortcut */
};

struct weft_dgram_ops {
	uint64_t (*now)(struct weft_rel_ep *rel_ep);
	uint64_t (*random)(struct weft_rel_ep *rel_ep);
	/*
	 * Sends @len bytes as datagrams of @stride, the last perhaps shorter. Returns how many it
	 * took; -EAGAIN; -EMSGSIZE; or another error, which loses them.
	 */
	int (*send)(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride);
	/* False if nothing is waiting. */
	bool (*receive)(struct weft_rel_ep *rel_ep, struct weft_rx_batch *batch);
	/* Whether much that it has taken has not left yet. */
	bool (*congested)(struct weft_rel_ep *rel_ep);
	/* Of the first hop. */
	uint32_t (*mtu)(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to);
};

struct weft_rel_callbacks {
	/*
	 * A peer calls from an address that it has shown to be its own, and with any secret that
	 * is in force. Returns 0 and the memory for a link; or an error, with the link that is in
	 * the way if there is one.
	 */
	int (*conn_request)(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			    const struct weft_secret *auth, const union weft_sockaddr *source,
			    struct weft_rel_conn **rel);
	void (*up)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel);
	/* The user must call weft_rel_close() before it returns. */
	void (*down)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, int error);
	/*
	 * Asks the peer's witness, and does not wait. Returns 0 if it is there; -ECONNREFUSED;
	 * -EINPROGRESS, to be called again; -EAGAIN if it cannot ask now; or another error.
	 */
	int (*probe_liveness)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel);
	/*
	 * Returns 0 if the datagrams of a link that is calling may have the IP address of @source;
	 * -FI_EADDRNOTAVAIL if that is not ours; or a shortage.
	 */
	int (*check_source)(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
			    const struct weft_addr *source);
};

struct weft_rel_ep_attr {
	const struct weft_dgram_ops *dgram_ops;
	const struct weft_rel_callbacks *callbacks;
	struct weft_addr addr;
	struct weft_creds *creds;
	uint16_t liveness_port; /* our TCP port, or 0 */
	uint32_t devices; /* a bit for each that is allowed */
	uint32_t device; /* the number of the carrier's */
	uint32_t features; /* optional ones, beside those of the link itself */
	uint32_t buffer; /* bytes of payload that the carrier can keep waiting */
	uint64_t timeout; /* 0 is never */
	uint64_t coalesce_delay;
};

struct weft_rel_ep {
	struct weft_rel_conn *reading; /* whose inbox has a record, or NULL */
	struct weft_rx_batch batch; /* the part that has not been looked at */
	uint64_t now; /* as last read */
	uint64_t last_active; /* when records last came or went */
	uint64_t last_rx_empty; /* when the carrier last had nothing waiting */
	uint64_t coalesce_due;
	uint32_t polls;
	bool deferring; /* some link waits for the next push on any */
	bool batching; /* a flush is sure to follow */
	bool replied; /* to this delivery, though it belongs to no link */
	struct weft_rel_conn *last_found;
	struct weft_list dirty; /* links that may have something to send */
	struct weft_list closing; /* links that end once the carrier has been read dry */
	uint32_t close_countdown; /* or after this many more deliveries */
	struct weft_hash conns;
	struct weft_heap timers;
	struct weft_rel_ep_attr attr;
	uint64_t salt;
	uint64_t cookie_secret[2]; /* of cookies */

	/* The buffer is shared out among the links that have sent lately. */
	uint64_t credit_epoch_end;
	uint32_t credit_epoch;
	uint32_t senders;
	uint32_t prev_senders;
	uint32_t credit;

	uint8_t *encrypt_buf; /* room for a burst, once a link has a seal */
	size_t reorder_bytes;
	struct weft_transport_stat stat;
	struct weft_block_pool pool;
};

enum weft_rel_state { WEFT_REL_HELLO_SENT, WEFT_REL_WELCOME_SENT, WEFT_REL_UP };

struct weft_rel_conn {
	struct weft_sndbuf sndbuf;
	struct weft_rcvbuf rcvbuf;
	struct weft_rel_ep *rel_ep;
	const struct weft_psk *psk; /* NULL unless a secret is in force */
	struct weft_aead *aead; /* once that has been proved */
	struct weft_rel_auth *auth;
	struct weft_alt_path *alt_path; /* or NULL */
	struct weft_list dirty_entry;
	uint64_t id;
	enum weft_rel_state state;
	int close_error; /* why it is doomed */
	bool corrupt; /* its stream makes no sense */
	bool on_alt_path; /* it has taken its shortcut */
	bool awaiting_alt_path; /* it has not, and its data may take nothing else */
	bool ack_on_primary; /* by way of the carrier, and so it answers that way */
	int soft_error; /* what the network last said, since the peer was last heard */
	uint64_t suspect_deadline; /* when that is believed, if it is -ECONNRESET */

	/* Packing. */
	uint32_t last_push_poll; /* the hub's, at the last push */
	uint16_t immediate_count; /* pushes since then that went at once */
	uint16_t immediate_max;
	uint32_t coalesced; /* pushes that are waiting */
	int8_t backlogs; /* holds in a row that packed many; negative after one that was in vain */
	bool window_blocked; /* the windows have refused a burst, since the last flush */

	/* Sending. */
	uint32_t next_seq; /* of the next datagram */
	uint32_t in_flight; /* bytes */
	uint64_t last_trim; /* when spare memory was last given up */
	uint32_t lost_count; /* segments that wait to go again */
	uint32_t credit;
	uint32_t ack_req_offset; /* the offset up to which an ack has been asked for */
	uint32_t cwnd_limited_offset; /* the offset up to which the window has been the limit */
	uint32_t echoed_seq; /* the newest of our numbers that the peer has told all about */
	uint32_t recovery_seq; /* the number from which a loss is a new one */
	uint32_t pmtu_probe_seq; /* the number from which a probe's answer counts */
	uint16_t reorder_threshold; /* numbers by which a datagram may be overtaken and not be lost
				     */
	uint8_t backoff; /* probes since the last progress */
	bool ack_req_pending; /* a datagram is to go, with or without data */
	uint64_t srtt;
	uint64_t rttvar;
	uint64_t last_tx; /* the last data, or probe */
	uint64_t last_probe; /* the last probe that did not give way */
	uint64_t last_progress; /* when the oldest byte in flight became so */
	uint64_t loss_due;
	uint64_t retry_due; /* the carrier had no room */
	struct weft_cubic cubic;
	struct weft_pmtu pmtu;

	/* Receiving. */
	uint32_t max_rx_seq; /* of the peer's numbers */
	uint32_t credit_epoch;
	uint64_t max_rx_time;
	uint64_t last_rx;
	uint64_t ack_due;
	uint32_t probe_len; /* of a probe that is to be answered, or 0 */
	uint32_t probe_token;

	struct weft_heap_node timer; /* never later than the link is due */
	struct weft_list hash_entry;
	struct weft_list closing_entry;
	union weft_sockaddr to;
	union weft_sockaddr source; /* of the peer's datagrams */
	union weft_sockaddr new_source; /* of later ones, while that is being challenged */
	uint32_t challenge;
	uint64_t challenge_time; /* when, or 0 */

	/* The peer's witness. */
	uint16_t liveness_port;
	bool liveness_reachable; /* it has been reached */
	uint8_t liveness_failures; /* that failed to reach it */
	uint64_t last_liveness_probe;
	uint64_t liveness_due;

	/* The handshake. */
	struct weft_addr peer;
	struct weft_addr seen_as; /* our source address, if the COOKIE named it; or zeros */
	struct weft_role role; /* with which we call */
	uint64_t token;
	uint32_t features;
	uint32_t dgram_max;

	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t retransmits;
	uint64_t tail_probes;
	uint64_t duplicates;
};

/* hub.c */

void weft_rel_ep_init(struct weft_rel_ep *rel_ep, const struct weft_rel_ep_attr *attr);
/* Its links have been closed. */
void weft_rel_ep_fini(struct weft_rel_ep *rel_ep);
/*
 * Takes datagrams until one has a record, and runs the timers. Sending waits for the
 * weft_rel_ep_flush() that must follow. Returns whether anything came. @unattended means that the
 * caller of weft_rel_push() has not come back.
 */
bool weft_rel_ep_poll(struct weft_rel_ep *rel_ep, bool unattended);
/* Ends the record of hub->reading. Returns whether that link has another. */
bool weft_rel_ep_consume(struct weft_rel_ep *rel_ep);
/* Whether every byte has been acknowledged. Hurries the peers if not. */
bool weft_rel_ep_drained(struct weft_rel_ep *rel_ep);

/* When a poll is next needed, held records aside. */
static inline uint64_t weft_rel_ep_next_timer(const struct weft_rel_ep *rel_ep)
{
	return rel_ep->timers.count ? rel_ep->timers.nodes[0]->key : WEFT_NEVER;
}

/* Whether a poll has work although the carrier may have nothing. */
static inline bool weft_rel_ep_has_work(const struct weft_rel_ep *rel_ep)
{
	return rel_ep->reading || rel_ep->batch.len || !weft_list_empty(&rel_ep->closing);
}

/* Ends the link, by the user's down(), once what has come for it has been read. */
void weft_rel_defer_close(struct weft_rel_conn *rel, int error);
/* Tells the peer, and leaves the memory to the user. */
void weft_rel_close(struct weft_rel_conn *rel, bool orderly);
void weft_rel_stat(const struct weft_rel_conn *rel, struct weft_chan_stat *stat);

/* pack.c */

/* Has what was written go: at once if it is alone, and otherwise within the hub's hold. */
void weft_rel_push(struct weft_rel_conn *rel);
/* More is about to be written, so only full blocks go. */
void weft_rel_push_partial(struct weft_rel_conn *rel);
/* What is written leaves with the next push or flush, and no timer sees to it. */
void weft_rel_defer(struct weft_rel_conn *rel);
void weft_rel_ep_flush(struct weft_rel_ep *rel_ep);

/* call.c */

/*
 * Calls the endpoint at @peer by way of @to. On failure there is nothing to close. Afterwards
 * link->trouble tells what the carrier made of the first datagram.
 */
int weft_rel_connect(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
		     const struct weft_addr *peer, const union weft_sockaddr *to,
		     const struct weft_secret *auth, struct weft_role role);

#endif
