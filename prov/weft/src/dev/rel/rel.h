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
 *          inside weft_hub_poll().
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

#define WEFT_HUB_LINKS (1U << 18)
#define WEFT_ACK_DELAY (100 * WEFT_US)

struct weft_hub;
struct weft_link;
struct weft_proving;

/* What a carrier has received: datagrams end to end, or the start of one that came back. */
struct weft_delivery {
	uint8_t *bytes; /* are ours until the next receive() */
	size_t len;
	union weft_sockaddr from; /* AF_UNSPEC from a path that has no such addresses */
	int error; /* why it came back, or 0 */
	uint32_t mtu; /* with -EMSGSIZE */
	bool bypassed; /* it has come by a shortcut */
};

struct weft_carrier {
	uint64_t (*now)(struct weft_hub *hub);
	uint64_t (*random)(struct weft_hub *hub);
	/*
	 * Sends @len bytes as datagrams of @stride, the last perhaps shorter. Returns how many it
	 * took; -EAGAIN; -EMSGSIZE; or another error, which loses them.
	 */
	int (*send)(struct weft_hub *hub, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride);
	/* False if nothing is waiting. */
	bool (*receive)(struct weft_hub *hub, struct weft_delivery *delivery);
	/* Whether much that it has taken has not left yet. */
	bool (*congested)(struct weft_hub *hub);
	/* Of the first hop. */
	uint32_t (*mtu)(struct weft_hub *hub, const union weft_sockaddr *to);
};

struct weft_hub_user {
	/*
	 * A peer calls from an address that it has shown to be its own, and with any secret that
	 * is in force. Returns 0 and the memory for a link; or an error, with the link that is in
	 * the way if there is one.
	 */
	int (*called)(struct weft_hub *hub, const struct weft_call *hello,
		      const struct weft_secret *auth, const union weft_sockaddr *source,
		      struct weft_link **link);
	void (*up)(struct weft_hub *hub, struct weft_link *link);
	/* The user must call weft_link_close() before it returns. */
	void (*down)(struct weft_hub *hub, struct weft_link *link, int error);
	/*
	 * Asks the peer's witness, and does not wait. Returns 0 if it is there; -ECONNREFUSED;
	 * -EINPROGRESS, to be called again; -EAGAIN if it cannot ask now; or another error.
	 */
	int (*knock)(struct weft_hub *hub, struct weft_link *link);
	/*
	 * Returns 0 if the datagrams of a link that is calling may have the IP address of @source;
	 * -FI_EADDRNOTAVAIL if that is not ours; or a shortage.
	 */
	int (*check_source)(struct weft_hub *hub, struct weft_link *link,
			    const struct weft_addr *source);
};

struct weft_hub_attr {
	const struct weft_carrier *carrier;
	const struct weft_hub_user *user;
	struct weft_addr addr;
	struct weft_pass *pass;
	uint16_t witness; /* our TCP port, or 0 */
	uint32_t devices; /* a bit for each that is allowed */
	uint32_t device; /* the number of the carrier's */
	uint32_t features; /* optional ones, beside those of the link itself */
	uint32_t buffer; /* bytes of payload that the carrier can keep waiting */
	uint64_t timeout; /* 0 is never */
	uint64_t hold;
};

struct weft_hub {
	struct weft_link *reading; /* whose inbox has a record, or NULL */
	struct weft_delivery delivery; /* the part that has not been looked at */
	uint64_t now; /* as last read */
	uint64_t active; /* when records last came or went */
	uint64_t dry; /* when the carrier last had nothing waiting */
	uint64_t hold_due;
	uint32_t polls;
	bool deferring; /* some link waits for the next push on any */
	bool batching; /* a flush is sure to follow */
	bool replied; /* to this delivery, though it belongs to no link */
	struct weft_link *recent;
	struct weft_list dirty; /* links that may have something to send */
	struct weft_list doomed; /* links that end once the carrier has been read dry */
	uint32_t doom_in; /* or after this many more deliveries */
	struct weft_hash links;
	struct weft_heap timers;
	struct weft_hub_attr attr;
	uint64_t salt;
	uint64_t secret[2]; /* of cookies */

	/* The buffer is shared out among the links that have sent lately. */
	uint64_t era_end;
	uint32_t era;
	uint32_t senders;
	uint32_t senders_before;
	uint32_t credit;

	uint8_t *sealed; /* room for a burst, once a link has a seal */
	size_t kept;
	struct weft_port_stat stat;
	struct weft_stock stock;
};

enum weft_link_state { WEFT_LINK_CALLING, WEFT_LINK_CALLED, WEFT_LINK_UP };

struct weft_link {
	struct weft_outbox out;
	struct weft_inbox in;
	struct weft_hub *hub;
	const struct weft_root *root; /* NULL unless a secret is in force */
	struct weft_seal *seal; /* once that has been proved */
	struct weft_proving *proving;
	struct weft_shortcut *shortcut; /* or NULL */
	struct weft_list dirty;
	uint64_t id;
	enum weft_link_state state;
	int verdict; /* why it is doomed */
	bool broken; /* its stream makes no sense */
	bool bypassing; /* it has taken its shortcut */
	bool stranded; /* it has not, and its data may take nothing else */
	bool hailed; /* by way of the carrier, and so it answers that way */
	int trouble; /* what the network last said, since the peer was last heard */
	uint64_t doubt_end; /* when that is believed, if it is -ECONNRESET */

	/* Packing. */
	uint32_t polls; /* the hub's, at the last push */
	uint16_t lone; /* pushes since then that went at once */
	uint16_t lone_max;
	uint32_t held; /* pushes that are waiting */
	int8_t backlogs; /* holds in a row that packed many; negative after one that was in vain */
	bool stuck; /* the windows have refused a burst, since the last flush */

	/* Sending. */
	uint32_t number; /* of the next datagram */
	uint32_t flight; /* bytes */
	uint64_t trimmed; /* when spare memory was last given up */
	uint32_t lost; /* segments that wait to go again */
	uint32_t credit;
	uint32_t asked; /* the offset up to which an ack has been asked for */
	uint32_t limited; /* the offset up to which the window has been the limit */
	uint32_t echo; /* the newest of our numbers that the peer has told all about */
	uint32_t recovery; /* the number from which a loss is a new one */
	uint32_t probed; /* the number from which a probe's answer counts */
	uint16_t reorder; /* numbers by which a datagram may be overtaken and not be lost */
	uint8_t backoff; /* probes since the last progress */
	bool must_ask; /* a datagram is to go, with or without data */
	uint64_t rtt;
	uint64_t rtt_spread;
	uint64_t sent_at; /* the last data, or probe */
	uint64_t tried; /* the last probe that did not give way */
	uint64_t advanced; /* when the oldest byte in flight became so */
	uint64_t loss_due;
	uint64_t retry_due; /* the carrier had no room */
	struct weft_cubic cubic;
	struct weft_path path;

	/* Receiving. */
	uint32_t newest; /* of the peer's numbers */
	uint32_t era;
	uint64_t newest_at;
	uint64_t heard;
	uint64_t ack_due;
	uint32_t probe_len; /* of a probe that is to be answered, or 0 */
	uint32_t probe_token;

	struct weft_heap_node timer; /* never later than the link is due */
	struct weft_list by_id;
	struct weft_list doomed;
	union weft_sockaddr to;
	union weft_sockaddr source; /* of the peer's datagrams */
	union weft_sockaddr moved; /* of later ones, while that is being challenged */
	uint32_t challenge;
	uint64_t challenged; /* when, or 0 */

	/* The peer's witness. */
	uint16_t witness;
	bool vouched; /* it has been reached */
	uint8_t knocks; /* that failed to reach it */
	uint64_t knocked;
	uint64_t knock_due;

	/* The handshake. */
	struct weft_addr peer;
	struct weft_addr seen_as; /* our source address, if the COOKIE named it; or zeros */
	struct weft_role role; /* with which we call */
	uint64_t token;
	uint32_t features;
	uint32_t gram_max;

	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t resent;
	uint64_t probes;
	uint64_t duplicates;
};

/* hub.c */

void weft_hub_init(struct weft_hub *hub, const struct weft_hub_attr *attr);
/* Its links have been closed. */
void weft_hub_fini(struct weft_hub *hub);
/*
 * Takes datagrams until one has a record, and runs the timers. Sending waits for the
 * weft_hub_flush() that must follow. Returns whether anything came. @unattended means that the
 * caller of weft_link_push() has not come back.
 */
bool weft_hub_poll(struct weft_hub *hub, bool unattended);
/* Ends the record of hub->reading. Returns whether that link has another. */
bool weft_hub_consume(struct weft_hub *hub);
/* Whether every byte has been acknowledged. Hurries the peers if not. */
bool weft_hub_drained(struct weft_hub *hub);

/* When a poll is next needed, held records aside. */
static inline uint64_t weft_hub_due(const struct weft_hub *hub)
{
	return hub->timers.count ? hub->timers.nodes[0]->key : WEFT_NEVER;
}

/* Whether a poll has work although the carrier may have nothing. */
static inline bool weft_hub_unfinished(const struct weft_hub *hub)
{
	return hub->reading || hub->delivery.len || !weft_list_empty(&hub->doomed);
}

/* Ends the link, by the user's down(), once what has come for it has been read. */
void weft_link_doom(struct weft_link *link, int error);
/* Tells the peer, and leaves the memory to the user. */
void weft_link_close(struct weft_link *link, bool orderly);
void weft_link_stat(const struct weft_link *link, struct weft_chan_stat *stat);

/* pack.c */

/* Has what was written go: at once if it is alone, and otherwise within the hub's hold. */
void weft_link_push(struct weft_link *link);
/* More is about to be written, so only full blocks go. */
void weft_link_push_part(struct weft_link *link);
/* What is written leaves with the next push or flush, and no timer sees to it. */
void weft_link_defer(struct weft_link *link);
void weft_hub_flush(struct weft_hub *hub);

/* call.c */

/*
 * Calls the endpoint at @peer by way of @to. On failure there is nothing to close. Afterwards
 * link->trouble tells what the carrier made of the first datagram.
 */
int weft_link_dial(struct weft_hub *hub, struct weft_link *link, const struct weft_addr *peer,
		   const union weft_sockaddr *to, const struct weft_secret *auth,
		   struct weft_role role);

#endif
