/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the link ask of each other. */
#ifndef WEFT_DEV_REL_INTERNAL_H
#define WEFT_DEV_REL_INTERNAL_H

#include "dev/rel/rel.h"

/* Probes without an answer, after which a peer counts as silent. */
#define WEFT_REL_SILENT_PROBES 2
/* Where nothing is lost, a peer that takes less than this to answer is only slow. */
#define WEFT_REL_LOSSLESS_TIMEOUT (100 * WEFT_MS)

/* hub.c */

/* Gives the link its place in the hub. False if memory is short. */
bool weft_rel_init(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, uint64_t id,
		   const union weft_sockaddr *to);
struct weft_rel_conn *weft_rel_ep_find(struct weft_rel_ep *rel_ep, uint64_t id);
void weft_rel_set_id(struct weft_rel_conn *rel, uint64_t id);
/* Brings the timer forward to what the link's state needs. */
void weft_rel_schedule(struct weft_rel_conn *rel);
/* Answers a datagram that belongs to no link, with one that is no longer. */
void weft_rel_ep_reply(struct weft_rel_ep *rel_ep, const void *bytes, size_t len);
void weft_rel_ep_send_reset(struct weft_rel_ep *rel_ep, uint64_t id);
/* How long a link may be quiet before its peer is asked for a sign of life. */
uint64_t weft_rel_ep_keepalive_interval(const struct weft_rel_ep *rel_ep);

WEFT_INLINE uint32_t weft_rel_tag_len(const struct weft_rel_conn *rel)
{
	return rel->psk ? WEFT_AEAD_TAG_LEN : 0;
}

static inline uint8_t weft_rel_family(const struct weft_rel_conn *rel)
{
	return rel->to.any.sa_family == AF_INET ? 4 : 6;
}

/* Whether it has taken a shortcut whose path is not the carrier's. */
WEFT_INLINE bool weft_rel_on_separate_path(const struct weft_rel_conn *rel)
{
	return rel->on_alt_path && rel->alt_path->dgram_max;
}

WEFT_INLINE bool weft_rel_lossless(const struct weft_rel_conn *rel)
{
	assert(rel->alt_path || !rel->on_alt_path);
	return rel->on_alt_path && rel->alt_path->lossless;
}

WEFT_INLINE void weft_rel_mark_dirty(struct weft_rel_conn *rel)
{
	if (weft_list_empty(&rel->dirty_entry))
		weft_list_append(&rel->rel_ep->dirty, &rel->dirty_entry);
}

/* pack.c */

/* Sends what has been held. @unattended is as for weft_rel_ep_poll(). */
void weft_rel_ep_end_coalescing(struct weft_rel_ep *rel_ep, bool unattended);

/* call.c */

/* Handles a datagram of the handshake. False if it is malformed. */
bool weft_handshake_receive(struct weft_rel_ep *rel_ep, const uint8_t *bytes, size_t len);
/* Sends the HELLO or the WELCOME, once more. */
void weft_handshake_send(struct weft_rel_conn *rel);
uint64_t weft_handshake_due(const struct weft_rel_conn *rel);

/* proof.c */

/*
 * The part of the handshake that proves a secret. It lasts until the peer is known to have
 * finished.
 */
struct weft_rel_auth {
	struct weft_tls *tls; /* NULL after our last step */
	uint64_t since;
	struct weft_tls_flight flight; /* ours, to send and to repeat */
};

/* @hello has its cookie. NULL if memory is short. */
struct weft_rel_auth *weft_rel_auth_open(const struct weft_psk *psk,
					 const struct weft_handshake_msg *hello, bool active_side);
/* Takes NULL too, and leaves it. */
void weft_rel_auth_close(struct weft_rel_auth **auth);
/* As weft_tls_step(). @welcome is NULL unless it goes with the flight that is taken or made. */
int weft_rel_auth_step(struct weft_rel_auth *auth, struct iovec flight,
		       const struct weft_handshake_msg *welcome);
/* Follows the last step, once the link has its id. False if memory is short. */
bool weft_rel_init_aead(struct weft_rel_conn *rel, bool active_side);
/* Opens a datagram in place, and takes the tag off its length. If not, it has been counted. */
bool weft_rel_decrypt(struct weft_rel_conn *rel, uint8_t *bytes);
/* Writes the header and the sealed body at @out. The header's length lacks the tag. */
bool weft_rel_encrypt(struct weft_rel_conn *rel, struct weft_dgram_hdr header, const uint8_t *body,
		      uint8_t *out);

/* link.c */

/* The id, the peer's features and its longest datagram are known. */
void weft_rel_start(struct weft_rel_conn *rel);
/* Handles a datagram with a header. False if it is malformed, and then nothing has changed. */
bool weft_rel_receive(struct weft_rel_conn *rel, const uint8_t *bytes);
uint64_t weft_rel_next_timer(const struct weft_rel_conn *rel);
/* Does what is due. Returns 0, or the error that ends the link. */
int weft_rel_run_timers(struct weft_rel_conn *rel);
/*
 * There is word, which nobody vouches for, that the peer is gone. A sealed link believes it only if
 * the peer then stays silent. Returns 0, or the error that ends the link now.
 */
int weft_rel_suspect_reset(struct weft_rel_conn *rel);
/* The longest datagram that both ends could take. */
uint32_t weft_rel_pmtu_ceiling(struct weft_rel_conn *rel);
/* Datagrams of the present size do not get through. @bound is the most that might. */
void weft_rel_lower_pmtu(struct weft_rel_conn *rel, uint32_t bound);
/* The path is another. It is known to carry @size, or with 0 has yet to be searched. */
void weft_rel_reset_pmtu(struct weft_rel_conn *rel, uint32_t size);

/* knock.c */

/* The way to the peer is new. */
void weft_rel_reset_liveness(struct weft_rel_conn *rel);
/* Knocks if that is due, or the peer is silent. Returns 0, or the error that ends the link. */
int weft_rel_check_liveness(struct weft_rel_conn *rel);

/* emit.c */

/* Sends what the windows allow, and an ack if one is due. Unless @all, the last block stays. */
void weft_rel_transmit(struct weft_rel_conn *rel, bool all);
/* Sends a datagram with no data. */
void weft_rel_send_ctrl(struct weft_rel_conn *rel, uint8_t type);
void weft_rel_send_pmtu_probes(struct weft_rel_conn *rel);
/* Sends a PROBE, no longer than any datagram, to where the peer seems to have moved. */
void weft_rel_send_path_challenge(struct weft_rel_conn *rel);
/* Sends the oldest segment again, whatever the windows say. */
void weft_rel_send_tail_probe(struct weft_rel_conn *rel);

/* loss.c */

/* Takes in what a header, and perhaps @count ranges, say of our bytes. They have been checked. */
void weft_rel_process_ack(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			  const uint8_t *ranges, size_t count);
void weft_rel_detect_losses(struct weft_rel_conn *rel);
void weft_rel_update_rtt(struct weft_rel_conn *rel, uint64_t rtt);

#endif
