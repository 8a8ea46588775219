/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An established connection: handling of received datagrams, and of timers (tail probes, keepalives
 * and the timeout).
 */
#include <errno.h>

#include "dev/rel/internal.h"

#define INITIAL_REORDER 3
#define PROBE_SLACK (40 * WEFT_US)
#define BACKOFF_MAX 20
#define CHALLENGE_GAP (10 * WEFT_MS)
#define TRIM_PERIOD (200 * WEFT_MS)
#define SUSPECT_TIMEOUT (250 * WEFT_MS)
#define CREDIT_EPOCH (5 * WEFT_MS)

static void update_mss(struct weft_rel_conn *rel)
{
	const uint32_t mss = rel->pmtu.size - rel->sndbuf.overhead;

	/* Close the segment that is being filled, so that no new data exceeds the new size. */
	if (mss != rel->sndbuf.mss)
		rel->sndbuf.room = 0;
	rel->sndbuf.mss = mss;
}

uint32_t weft_rel_pmtu_ceiling(struct weft_rel_conn *rel)
{
	const uint32_t mtu = rel->rel_ep->attr.dgram_ops->mtu(rel->rel_ep, &rel->to);

	return (uint32_t)weft_min(weft_pmtu_payload(weft_rel_family(rel), mtu), rel->dgram_max);
}

void weft_rel_lower_pmtu(struct weft_rel_conn *rel, uint32_t bound)
{
	weft_pmtu_lower(&rel->pmtu, bound);
	rel->pmtu_probe_seq = rel->next_seq;
	update_mss(rel);
}

void weft_rel_reset_pmtu(struct weft_rel_conn *rel, uint32_t size)
{
	weft_pmtu_init(&rel->pmtu, weft_rel_family(rel), rel->dgram_max);
	if (size)
		weft_pmtu_set_fixed(&rel->pmtu, size);
	rel->pmtu_probe_seq = rel->next_seq;
	update_mss(rel);
	weft_cubic_init(&rel->cubic, rel->sndbuf.mss);
}

/*
 * Stream offsets and sequence numbers start from the random id, so wrap-around is routinely
 * exercised.
 */
void weft_rel_start(struct weft_rel_conn *rel)
{
	const uint32_t offset = (uint32_t)rel->id, seq = (uint32_t)(rel->id >> 32);
	const uint32_t overhead = WEFT_DGRAM_HDR_LEN + weft_rel_tag_len(rel);

	weft_pmtu_init(&rel->pmtu, weft_rel_family(rel), rel->dgram_max);
	weft_sndbuf_init(&rel->sndbuf, &rel->rel_ep->pool, offset, rel->pmtu.size - overhead,
			 overhead);
	weft_rcvbuf_init(&rel->rcvbuf, &rel->rel_ep->reorder_bytes, offset);
	weft_cubic_init(&rel->cubic, rel->sndbuf.mss);
	rel->credit = WEFT_CREDIT_INITIAL;
	rel->ack_req_offset = rel->cwnd_limited_offset = offset;
	rel->next_seq = rel->recovery_seq = rel->pmtu_probe_seq = seq;
	rel->echoed_seq = rel->max_rx_seq = seq - 1;
	rel->reorder_threshold = INITIAL_REORDER;
	rel->silent_since = rel->max_rx_time = rel->last_progress = rel->rel_ep->now;
}

static void count_sender(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (rel_ep->now >= rel_ep->credit_epoch_end) {
		rel_ep->prev_senders = rel_ep->now < rel_ep->credit_epoch_end + CREDIT_EPOCH ?
					       rel_ep->senders :
					       0;
		rel_ep->senders = 0;
		rel_ep->credit_epoch++;
		rel_ep->credit_epoch_end = rel_ep->now + CREDIT_EPOCH;
	}
	rel->credit_epoch = rel_ep->credit_epoch;
	rel_ep->senders++;
	rel_ep->credit = (uint32_t)weft_min(rel_ep->attr.buffer /
						    weft_max(rel_ep->senders, rel_ep->prev_senders),
					    WEFT_CREDIT_MAX);
}

WEFT_INLINE void handle_data(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			     const uint8_t *bytes)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;
	const uint32_t before = rel->rcvbuf.received;
	const enum weft_rcvbuf_result result =
		weft_rcvbuf_add(&rel->rcvbuf, header->offset, bytes + WEFT_DGRAM_HDR_LEN,
				header->prefix.len - WEFT_DGRAM_HDR_LEN);

	rel_ep->last_active = rel_ep->now;
	weft_rel_watch_for_data(rel);
	rel->bytes_received += rel->rcvbuf.received - before;
	rel->duplicates += result == WEFT_RCVBUF_DUPLICATE;
	rel->ack_due = result == WEFT_RCVBUF_IN_ORDER ?
			       weft_min(rel->ack_due, rel_ep->now + WEFT_ACK_DELAY) :
			       0;
	if (weft_unlikely(rel->credit_epoch != rel_ep->credit_epoch ||
			  rel_ep->now >= rel_ep->credit_epoch_end))
		count_sender(rel);
}

static void handle_probe_ack(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			     const uint8_t *bytes)
{
	uint32_t size;

	memcpy(&size, bytes + WEFT_DGRAM_HDR_LEN, sizeof(size));
	if (rel->alt_path && rel->alt_path->probing &&
	    header->probe_token == rel->alt_path->token) {
		rel->alt_path->ops->probe_acked(rel);
		return;
	}
	if (rel->challenge_time && header->probe_token == rel->challenge) {
		rel->to = rel->source = rel->new_source;
		rel->challenge_time = 0;
		rel->backoff = 0;
		weft_cubic_init(&rel->cubic, rel->sndbuf.mss);
		return;
	}
	if (header->probe_token - rel->pmtu_probe_seq >= rel->next_seq - rel->pmtu_probe_seq)
		return;
	weft_pmtu_confirm(&rel->pmtu, le32toh(size) + weft_rel_tag_len(rel), rel->rel_ep->now);
	update_mss(rel);
}

static bool is_valid(const struct weft_rel_conn *rel, const struct weft_dgram_hdr *header)
{
	const size_t body = header->prefix.len - WEFT_DGRAM_HDR_LEN;

	if (weft_seq_before(rel->sndbuf.sent, header->ack) ||
	    !weft_seq_before(header->echo, rel->next_seq) ||
	    header->prefix.len > WEFT_REL_DGRAM_MAX)
		return false;
	switch (header->prefix.type & WEFT_DGRAM_TYPE_MASK) {
	case WEFT_DGRAM_DATA:
		return body;
	case WEFT_DGRAM_ACK:
		return body % sizeof(struct weft_sack_range) == 0 &&
		       body <= WEFT_SACK_RANGES_MAX * sizeof(struct weft_sack_range);
	case WEFT_DGRAM_PROBE_ACK:
		return body == sizeof(uint32_t);
	case WEFT_DGRAM_ALT_PARAMS:
		return body <= WEFT_ALT_PARAMS_MAX;
	default:
		return true;
	}
}

/*
 * Detects that the peer's address has changed. A multihomed host may reply from another address
 * than the one we send to, which is no reason to switch. But if the source of its datagrams
 * changes, we challenge the new source, and switch once it answers.
 */
static void check_migration(struct weft_rel_conn *rel, const union weft_sockaddr *from)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (from->any.sa_family == AF_UNSPEC ||
	    weft_likely(weft_sockaddr_same(from, &rel->source)) ||
	    rel_ep->now - rel->challenge_time < CHALLENGE_GAP ||
	    !(rel->features & WEFT_FEATURE_PROBES))
		return;
	if (!rel->challenge_time || !weft_sockaddr_same(from, &rel->new_source))
		rel->challenge = (uint32_t)rel_ep->attr.dgram_ops->random(rel_ep);
	rel->new_source = *from;
	rel->challenge_time = rel_ep->now;
	weft_rel_send_path_challenge(rel);
}

static void handle_newest(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			  const uint8_t *bytes)
{
	const size_t ranges = (header->prefix.type & WEFT_DGRAM_TYPE_MASK) == WEFT_DGRAM_ACK ?
				      (header->prefix.len - WEFT_DGRAM_HDR_LEN) /
					      sizeof(struct weft_sack_range) :
				      0;

	rel->max_rx_seq = header->prefix.seq;
	rel->max_rx_time = rel->silent_since = rel->rel_ep->now;
	rel->soft_error = 0;
	if (rel->sndbuf.acked == rel->sndbuf.sent)
		rel->backoff = 0;
	rel->credit = (uint32_t)weft_min((size_t)header->credit * WEFT_CREDIT_UNIT,
					 WEFT_CREDIT_MAX);
	check_migration(rel, &rel->rel_ep->batch.from);
	if (header->ack != rel->sndbuf.acked || header->echo != rel->echoed_seq || ranges)
		weft_rel_process_ack(rel, header, bytes + WEFT_DGRAM_HDR_LEN, ranges);
}

bool weft_rel_receive(struct weft_rel_conn *rel, const uint8_t *bytes)
{
	const struct weft_dgram_hdr header = weft_dgram_hdr_get(bytes);
	const uint8_t type = header.prefix.type & WEFT_DGRAM_TYPE_MASK;

	if (weft_likely(weft_seq_before(rel->max_rx_seq, header.prefix.seq))) {
		if (weft_unlikely(!is_valid(rel, &header)))
			return false;
		handle_newest(rel, &header, bytes);
	} else if (rel->max_rx_seq - header.prefix.seq >= WEFT_SEQ_WINDOW) {
		rel->duplicates++;
		return true;
	} else if (!is_valid(rel, &header)) {
		return false;
	}

	if (weft_likely(type == WEFT_DGRAM_DATA)) {
		handle_data(rel, &header, bytes);
	} else if (type == WEFT_DGRAM_PROBE && header.prefix.len > rel->probe_len) {
		rel->probe_len = header.prefix.len;
		rel->probe_token = header.probe_token;
	} else if (type == WEFT_DGRAM_PROBE_ACK) {
		handle_probe_ack(rel, &header, bytes);
	} else if (type == WEFT_DGRAM_CLOSE) {
		rel->close_error = header.offset == rel->rcvbuf.received &&
						   !(header.prefix.type & WEFT_DGRAM_ABORT) ?
					   -ESHUTDOWN :
					   -ECONNRESET;
	} else if (type == WEFT_DGRAM_ALT_PARAMS && rel->alt_path &&
		   rel->alt_path->ops->params_received) {
		rel->alt_path->ops->params_received(rel, bytes + WEFT_DGRAM_HDR_LEN,
						    header.prefix.len - WEFT_DGRAM_HDR_LEN);
	}
	if (header.prefix.type & WEFT_DGRAM_ACK_REQ) {
		rel->ack_due = 0;
		rel->ack_on_primary |= !rel->rel_ep->batch.via_alt_path;
	}
	weft_rel_mark_dirty(rel);
	return true;
}

static bool awaits_ack(const struct weft_rel_conn *rel)
{
	return rel->sndbuf.acked != rel->sndbuf.sent;
}

static bool is_suspect(const struct weft_rel_conn *rel)
{
	return weft_unlikely(rel->soft_error == -ECONNRESET);
}

int weft_rel_suspect_reset(struct weft_rel_conn *rel)
{
	if (!rel->aead || rel->state != WEFT_REL_UP)
		return -ECONNRESET;
	if (!is_suspect(rel))
		rel->suspect_deadline = rel->rel_ep->now + SUSPECT_TIMEOUT + 4 * rel->srtt;
	rel->soft_error = -ECONNRESET;
	return 0;
}

/*
 * Returns when the next tail probe or keepalive is due. Probes back off exponentially, up to a
 * quarter of the keepalive interval, or two round trips if that is longer.
 */
static uint64_t probe_due(const struct weft_rel_conn *rel)
{
	const uint64_t keepalive = weft_rel_ep_keepalive_interval(rel->rel_ep);
	uint64_t wait;

	if (is_suspect(rel))
		return rel->last_tx + SUSPECT_TIMEOUT / 16;
	if (!weft_rel_is_watched(rel))
		return WEFT_NEVER;
	if (!awaits_ack(rel))
		return weft_max(rel->silent_since + keepalive, rel->last_tx + keepalive / 4);
	wait = rel->srtt + weft_max(4 * rel->rttvar, PROBE_SLACK) +
	       (rel->ack_req_offset == rel->sndbuf.sent ? 0 : WEFT_ACK_DELAY);
	if (weft_rel_lossless(rel))
		wait = weft_max(wait, WEFT_REL_LOSSLESS_TIMEOUT);
	return rel->last_tx + weft_min(wait << rel->backoff,
				       weft_max(keepalive / 4, weft_min(2 * rel->srtt, keepalive)));
}

/*
 * Returns when the connection times out. A peer that answers, but never acknowledges our data,
 * times out like a silent one.
 */
static uint64_t timeout_due(const struct weft_rel_conn *rel)
{
	const uint64_t timeout = rel->rel_ep->attr.timeout;

	if (is_suspect(rel))
		return rel->suspect_deadline;
	if (!timeout || !weft_rel_is_watched(rel))
		return WEFT_NEVER;
	return timeout + (awaits_ack(rel) ? weft_min(rel->silent_since, rel->last_progress) :
					    rel->silent_since);
}

uint64_t weft_rel_next_timer(const struct weft_rel_conn *rel)
{
	const uint64_t end = weft_min(weft_max(timeout_due(rel), rel->rel_ep->now + WEFT_MS),
				      rel->alt_path ? rel->alt_path->due : WEFT_NEVER);

	if (weft_unlikely(rel->state != WEFT_REL_UP))
		return weft_min(weft_handshake_due(rel), end);
	return weft_min(weft_min(weft_min(rel->ack_due, rel->loss_due),
				 weft_min(rel->retry_due, rel->pmtu.due)),
			weft_min(probe_due(rel), end));
}

/*
 * Returns true if a probe of a silent peer should be skipped. A datagram to a vanished host waits
 * in the kernel for neighbour resolution, in the send buffer that all connections share. So while
 * that buffer is congested, silent peers are probed less often.
 */
static bool skip_probe(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (rel->backoff >= WEFT_REL_SILENT_PROBES &&
	    rel_ep->now - rel->last_probe < 4 * weft_rel_ep_keepalive_interval(rel_ep) &&
	    rel_ep->attr.dgram_ops->congested(rel_ep)) {
		rel->last_tx = rel_ep->now;
		rel->backoff += rel->backoff < BACKOFF_MAX;
		return true;
	}
	rel->last_probe = rel_ep->now;
	return false;
}

/*
 * Sends a tail probe or a keepalive. The first probe retransmits data, which repairs a single loss.
 * Later probes are empty, since by then the likeliest cause is a peer that is computing.
 */
static void send_probe(struct weft_rel_conn *rel)
{
	if (awaits_ack(rel) && !rel->backoff && !rel->awaiting_alt_path &&
	    !weft_rel_lossless(rel)) {
		rel->tail_probes++;
		weft_rel_send_tail_probe(rel);
	} else {
		rel->ack_req_pending = true;
	}
	rel->last_tx = rel->rel_ep->now;
	rel->backoff += rel->backoff < BACKOFF_MAX;
}

void weft_rel_trim(struct weft_rel_conn *rel)
{
	weft_sndbuf_clear(&rel->sndbuf);
	weft_rcvbuf_trim(&rel->rcvbuf);
	rel->last_trim = rel->rel_ep->now;
}

int weft_rel_run_timers(struct weft_rel_conn *rel)
{
	const uint64_t now = rel->rel_ep->now;
	/* Time for which this process did not run must not count towards the peer's timeout. */
	const uint64_t late = now - rel->timer.key;

	if (late > weft_rel_ep_keepalive_interval(rel->rel_ep) / 4) {
		rel->silent_since = weft_min(rel->silent_since + late, now);
		rel->suspect_deadline += late;
		rel->last_progress = awaits_ack(rel) ? weft_min(rel->last_progress + late, now) :
						       rel->last_progress;
		rel->ack_req_pending = true;
	}
	/*
	 * The peer's answer may be queued behind other peers' data. So time out only if the device
	 * has been emptied since the deadline, or the deadline is long past.
	 */
	if (rel->rel_ep->last_rx_empty >= timeout_due(rel) ||
	    now >= weft_add_saturating(timeout_due(rel),
				       weft_max(rel->rel_ep->attr.timeout, WEFT_SECOND)))
		return rel->soft_error ? rel->soft_error : -ETIMEDOUT;
	if (rel->state != WEFT_REL_UP) {
		if (now >= weft_handshake_due(rel) && !skip_probe(rel))
			weft_handshake_send(rel);
		return 0;
	}
	if (rel->alt_path && now >= rel->alt_path->due) {
		const int error = rel->alt_path->ops->timer(rel);

		if (error)
			return error;
	}
	if (now >= rel->retry_due)
		rel->retry_due = WEFT_NEVER;
	if (now >= rel->loss_due)
		weft_rel_detect_losses(rel);
	if (now >= rel->pmtu.due)
		weft_rel_send_pmtu_probes(rel);
	if (now >= probe_due(rel) && !skip_probe(rel))
		send_probe(rel);
	weft_rel_transmit(rel, true);
	if (now - rel->last_trim >= TRIM_PERIOD && rel->sndbuf.acked == rel->sndbuf.written &&
	    rel->rel_ep->reading != rel)
		weft_rel_trim(rel);
	return 0;
}
