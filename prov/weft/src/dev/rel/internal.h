/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the link ask of each other. */
#ifndef WEFT_DEV_REL_INTERNAL_H
#define WEFT_DEV_REL_INTERNAL_H

#include "dev/rel/rel.h"

/* Probes without an answer, after which a peer counts as silent. */
#define WEFT_UNANSWERED 2
/* Where nothing is lost, a peer that takes less than this to answer is only slow. */
#define WEFT_LOSSLESS_PATIENCE (100 * WEFT_MS)

/* hub.c */

/* Gives the link its place in the hub. False if memory is short. */
bool weft_link_init(struct weft_hub *hub, struct weft_link *link, uint64_t id,
		    const union weft_sockaddr *to);
struct weft_link *weft_hub_find(struct weft_hub *hub, uint64_t id);
void weft_link_rename(struct weft_link *link, uint64_t id);
/* Brings the timer forward to what the link's state needs. */
void weft_link_schedule(struct weft_link *link);
/* Answers a datagram that belongs to no link, with one that is no longer. */
void weft_hub_reply(struct weft_hub *hub, const void *bytes, size_t len);
void weft_hub_reset(struct weft_hub *hub, uint64_t id);
/* How long a link may be quiet before its peer is asked for a sign of life. */
uint64_t weft_hub_quiet_max(const struct weft_hub *hub);

WEFT_INLINE uint32_t weft_link_trailer(const struct weft_link *link)
{
	return link->root ? WEFT_SEAL_TAG : 0;
}

static inline uint8_t weft_link_family(const struct weft_link *link)
{
	return link->to.any.sa_family == AF_INET ? 4 : 6;
}

/* Whether it has taken a shortcut whose path is not the carrier's. */
WEFT_INLINE bool weft_link_off_path(const struct weft_link *link)
{
	return link->bypassing && link->shortcut->gram_max;
}

WEFT_INLINE bool weft_link_lossless(const struct weft_link *link)
{
	assert(link->shortcut || !link->bypassing);
	return link->bypassing && link->shortcut->lossless;
}

WEFT_INLINE void weft_link_soil(struct weft_link *link)
{
	if (weft_list_empty(&link->dirty))
		weft_list_append(&link->hub->dirty, &link->dirty);
}

/* pack.c */

/* Sends what has been held. @unattended is as for weft_hub_poll(). */
void weft_hub_end_hold(struct weft_hub *hub, bool unattended);

/* call.c */

/* Handles a datagram of the handshake. False if it is malformed. */
bool weft_call_receive(struct weft_hub *hub, const uint8_t *bytes, size_t len);
/* Sends the HELLO or the WELCOME, once more. */
void weft_call_send(struct weft_link *link);
uint64_t weft_call_due(const struct weft_link *link);

/* proof.c */

/*
 * The part of the handshake that proves a secret. It lasts until the peer is known to have
 * finished.
 */
struct weft_proving {
	struct weft_tls *tls; /* NULL after our last step */
	uint64_t since;
	struct weft_flight flight; /* ours, to send and to repeat */
};

/* @hello has its cookie. NULL if memory is short. */
struct weft_proving *weft_proving_open(const struct weft_root *root, const struct weft_call *hello,
				       bool caller);
/* Takes NULL too, and leaves it. */
void weft_proving_close(struct weft_proving **proving);
/* As weft_tls_step(). @welcome is NULL unless it goes with the flight that is taken or made. */
int weft_proving_step(struct weft_proving *proving, struct iovec flight,
		      const struct weft_call *welcome);
/* Follows the last step, once the link has its id. False if memory is short. */
bool weft_link_make_seal(struct weft_link *link, bool caller);
/* Opens a datagram in place, and takes the tag off its length. If not, it has been counted. */
bool weft_link_unseal(struct weft_link *link, uint8_t *bytes);
/* Writes the header and the sealed body at @out. The header's length lacks the tag. */
bool weft_link_seal(struct weft_link *link, struct weft_header header, const uint8_t *body,
		    uint8_t *out);

/* link.c */

/* The id, the peer's features and its longest datagram are known. */
void weft_link_start(struct weft_link *link);
/* Handles a datagram with a header. False if it is malformed, and then nothing has changed. */
bool weft_link_receive(struct weft_link *link, const uint8_t *bytes);
uint64_t weft_link_due(const struct weft_link *link);
/* Does what is due. Returns 0, or the error that ends the link. */
int weft_link_tick(struct weft_link *link);
/*
 * There is word, which nobody vouches for, that the peer is gone. A sealed link believes it only if
 * the peer then stays silent. Returns 0, or the error that ends the link now.
 */
int weft_link_doubt(struct weft_link *link);
/* The longest datagram that both ends could take. */
uint32_t weft_link_ceiling(struct weft_link *link);
/* Datagrams of the present size do not get through. @bound is the most that might. */
void weft_link_shrink(struct weft_link *link, uint32_t bound);
/* The path is another. It is known to carry @size, or with 0 has yet to be searched. */
void weft_link_reset_path(struct weft_link *link, uint32_t size);

/* knock.c */

/* The way to the peer is new. */
void weft_link_meet_witness(struct weft_link *link);
/* Knocks if that is due, or the peer is silent. Returns 0, or the error that ends the link. */
int weft_link_knock(struct weft_link *link);

/* emit.c */

/* Sends what the windows allow, and an ack if one is due. Unless @all, the last block stays. */
void weft_link_emit(struct weft_link *link, bool all);
/* Sends a datagram with no data. */
void weft_link_signal(struct weft_link *link, uint8_t type);
void weft_link_probe_path(struct weft_link *link);
/* Sends a PROBE, no longer than any datagram, to where the peer seems to have moved. */
void weft_link_challenge(struct weft_link *link);
/* Sends the oldest segment again, whatever the windows say. */
void weft_link_probe_tail(struct weft_link *link);

/* loss.c */

/* Takes in what a header, and perhaps @count ranges, say of our bytes. They have been checked. */
void weft_link_acked(struct weft_link *link, const struct weft_header *header,
		     const uint8_t *ranges, size_t count);
void weft_link_find_losses(struct weft_link *link);
void weft_link_measure(struct weft_link *link, uint64_t rtt);

#endif
