/* SPDX-License-Identifier: BSD-2-Clause */
/* Declarations that only the files of dev/rel share. */
#ifndef WEFT_DEV_REL_INTERNAL_H
#define WEFT_DEV_REL_INTERNAL_H

#include "dev/conn/handshake.h"
#include "dev/rel/rel.h"

/* Unanswered probes after which a peer counts as silent. */
#define WEFT_REL_SILENT_PROBES 2
/* On a lossless path, the least time without an ack before the peer is probed. */
#define WEFT_REL_LOSSLESS_TIMEOUT (100 * WEFT_MS)

/* ep.c */

/* Initializes a connection, and adds it to the endpoint. Returns false if out of memory. */
bool weft_rel_init(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, uint64_t id,
		   const union weft_sockaddr *to);
struct weft_rel_conn *weft_rel_ep_find(struct weft_rel_ep *rel_ep, uint64_t id);
void weft_rel_set_id(struct weft_rel_conn *rel, uint64_t id);
void weft_rel_set_timer(struct weft_rel_conn *rel, uint64_t due);
/* Moves the connection's timer earlier, if one of its deadlines needs that. */
void weft_rel_schedule(struct weft_rel_conn *rel);
/*
 * Sends a stateless reply to the source of the current batch, at most once for each batch. To
 * prevent amplification, the reply must be no longer than the datagram that caused it.
 */
void weft_rel_ep_reply(struct weft_rel_ep *rel_ep, const void *bytes, size_t len);
void weft_rel_ep_send_reset(struct weft_rel_ep *rel_ep, uint64_t id);

WEFT_INLINE uint32_t weft_rel_tag_len(const struct weft_rel_conn *rel)
{
	return rel->psk ? WEFT_AEAD_TAG_LEN : 0;
}

static inline uint8_t weft_rel_family(const struct weft_rel_conn *rel)
{
	return rel->to.any.sa_family == AF_INET ? 4 : 6;
}

/* Returns true if the connection is on an alternate path with its own route and MTU. */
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

/* coalesce.c */

/* Sends the coalesced records. @unattended is as for weft_rel_ep_poll(). */
void weft_rel_ep_end_coalescing(struct weft_rel_ep *rel_ep, bool unattended);

/* handshake.c */

/* Handles a handshake datagram. Returns false if it is malformed. */
bool weft_handshake_receive(struct weft_rel_ep *rel_ep, const uint8_t *bytes, size_t len);
/* Sends or retransmits the HELLO (active side) or the WELCOME (passive side). */
void weft_handshake_send(struct weft_rel_conn *rel);
uint64_t weft_handshake_due(const struct weft_rel_conn *rel);

/* auth.c */

/*
 * Derives the AEAD keys, after the last TLS step and once the connection has its final id. Returns
 * false if out of memory.
 */
bool weft_rel_init_aead(struct weft_rel_conn *rel, bool active_side);
/*
 * Verifies and decrypts a datagram in place, and subtracts the tag from its length field. Returns
 * false, and counts the datagram, if it must be dropped.
 */
bool weft_rel_decrypt(struct weft_rel_conn *rel, uint8_t *bytes);
/*
 * Writes the header, the encrypted body and the tag at @out. The length in @header excludes the
 * tag. Returns false on failure.
 */
bool weft_rel_encrypt(struct weft_rel_conn *rel, struct weft_dgram_hdr header, const uint8_t *body,
		      uint8_t *out);

/* conn.c */

/* Starts both streams, once the id, the peer's features and its longest datagram are known. */
void weft_rel_start(struct weft_rel_conn *rel);
/*
 * Handles a datagram that has a struct weft_dgram_hdr. Returns false, with no state changed, if the
 * datagram is malformed.
 */
bool weft_rel_receive(struct weft_rel_conn *rel, const uint8_t *bytes);
uint64_t weft_rel_next_timer(const struct weft_rel_conn *rel);
/* Handles the connection's expired deadlines. Returns 0, or the error that ends the connection. */
int weft_rel_run_timers(struct weft_rel_conn *rel);
/*
 * Handles an unauthenticated sign that the peer is gone: a RESET or an ICMP error.
 * An encrypted connection ends only if the peer then stays silent. Returns 0, or
 * the error that ends the connection now.
 */
int weft_rel_suspect_reset(struct weft_rel_conn *rel);
/* Frees the buffers of a connection that has nothing to send and no record in use. */
void weft_rel_trim(struct weft_rel_conn *rel);
/* Returns the longest datagram that the first hop and the peer allow. */
uint32_t weft_rel_pmtu_ceiling(struct weft_rel_conn *rel);
/*
 * Lowers the datagram size, since the present size does not get through. @bound is the largest size
 * that might.
 */
void weft_rel_lower_pmtu(struct weft_rel_conn *rel, uint32_t bound);
/*
 * Resets the PMTU and cwnd for a new path. @size is the path's known PMTU, or 0 to search for it.
 */
void weft_rel_reset_pmtu(struct weft_rel_conn *rel, uint32_t size);

/* liveness.c */

/* Returns how long a watched connection may be silent before a keepalive probe is sent. */
uint64_t weft_rel_ep_keepalive_interval(const struct weft_rel_ep *rel_ep);
/* Watches a connection that is not watched. The caller must see that its timer is scheduled. */
void weft_rel_start_watch(struct weft_rel_conn *rel);
void weft_rel_end_watch(struct weft_rel_conn *rel);
/* Ends the watches that nothing needs any more. Called at rel_ep->review_due. */
void weft_rel_ep_review_watches(struct weft_rel_ep *rel_ep);

WEFT_INLINE bool weft_rel_is_watched(const struct weft_rel_conn *rel)
{
	return !weft_list_empty(&rel->watch_entry);
}

/* Called for a connection that sends or receives data, which may start an operation. */
WEFT_INLINE void weft_rel_watch_for_data(struct weft_rel_conn *rel)
{
	if (weft_unlikely(!weft_rel_is_watched(rel)))
		weft_rel_start_watch(rel);
}

/* transmit.c */

/*
 * Retransmits lost segments and sends new ones, as cwnd and credit allow, then an ack if one is
 * due. Without @all, the block that is still being filled is not sent.
 */
void weft_rel_transmit(struct weft_rel_conn *rel, bool all);
/* Sends a datagram without data: an ACK, with its SACK ranges, or a CLOSE. */
void weft_rel_send_ctrl(struct weft_rel_conn *rel, uint8_t type);
void weft_rel_send_pmtu_probes(struct weft_rel_conn *rel);
/*
 * Sends a PROBE to rel->new_source, to validate that address. The PROBE is of the minimum length,
 * to prevent amplification.
 */
void weft_rel_send_path_challenge(struct weft_rel_conn *rel);
/*
 * Sends @count segments from index @first. With @ack_req, the last requests an immediate ack.
 * Returns how many were sent.
 */
uint32_t weft_rel_send_run(struct weft_rel_conn *rel, struct weft_sndbuf_block *block,
			   uint32_t first, uint32_t count, bool ack_req);

/* retransmit.c */

/* Retransmits lost segments as cwnd allows. Returns true if none is left. */
bool weft_rel_retransmit_lost(struct weft_rel_conn *rel);
/* Retransmits the oldest unacknowledged segment, regardless of cwnd and credit. */
void weft_rel_send_tail_probe(struct weft_rel_conn *rel);

/* loss_detection.c */

/* Processes the ack and echo fields of a validated header, and @count SACK ranges. */
void weft_rel_process_ack(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			  const uint8_t *ranges, size_t count);
void weft_rel_detect_losses(struct weft_rel_conn *rel);
void weft_rel_update_rtt(struct weft_rel_conn *rel, uint64_t rtt);

#endif
