/* SPDX-License-Identifier: BSD-2-Clause */
/* Building and sending a connection's datagrams: data, acks and probes. */
#include <errno.h>
#include <stdlib.h>

#include "dev/rel/internal.h"

#define RETRY_DELAY (50 * WEFT_US)
/* The least credit that a datagram uses, since even a short one takes this much socket buffer. */
#define DGRAM_MIN_CREDIT 512
/*
 * Bytes after which an ack is always requested, so that blocks are reused while still in the cache.
 */
#define ACK_REQ_BYTES_MAX (180 * WEFT_KIB)
#define IDLE (200 * WEFT_MS)
/* With a window of at least this size, a burst waits until the window has room for all of it. */
#define WIDE_WINDOW (128 * WEFT_KIB)

static uint32_t credit_for(const struct weft_rel_conn *rel)
{
	return (uint32_t)weft_max(rel->rel_ep->credit,
				  rel->on_alt_path ? rel->alt_path->credit : 0);
}

static struct weft_dgram_hdr header_for(const struct weft_rel_conn *rel, uint8_t type)
{
	const struct weft_rel_ep *rel_ep = rel->rel_ep;
	const struct weft_sack_range *ranges;

	if (weft_unlikely(rel->rcvbuf.reorder) && weft_rcvbuf_sack_ranges(&rel->rcvbuf, &ranges))
		type |= WEFT_DGRAM_GAPS;
	return (struct weft_dgram_hdr){
		.prefix = { WEFT_WIRE_MAGIC, type, WEFT_DGRAM_HDR_LEN, rel->next_seq, rel->id },
		.offset = rel->sndbuf.written,
		.ack = rel->rcvbuf.received,
		.echo = rel->max_rx_seq,
		.credit = (uint16_t)(credit_for(rel) / WEFT_CREDIT_UNIT),
		.delay = (uint16_t)weft_min((rel_ep->now - rel->max_rx_time) / WEFT_US, UINT16_MAX),
	};
}

static int send_primary(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len, size_t stride)
{
	const int ret = rel->rel_ep->attr.dgram_ops->send(rel->rel_ep, &rel->to, bytes, len,
							  stride);

	if (weft_unlikely(ret == -EHOSTUNREACH))
		rel->soft_error = ret;
	return ret;
}

/* Sends DATA datagrams on the alternate path if that is in use, or else on the primary path. */
WEFT_INLINE int send_data(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len,
			  size_t stride)
{
	const int ret = rel->on_alt_path ? rel->alt_path->ops->send(rel, bytes, len, stride) :
					   -ENOTCONN;

	return ret == -ENOTCONN ? send_primary(rel, bytes, len, stride) : ret;
}

/*
 * Uses up a sequence number, writes @header at @bytes, and encrypts if the connection has a PSK.
 * The body follows the header, with room for a tag. Returns the datagram's length, or 0 on failure.
 */
static size_t finish_dgram(struct weft_rel_conn *rel, uint8_t *bytes, struct weft_dgram_hdr header)
{
	rel->next_seq++;
	if (rel->psk)
		return weft_rel_encrypt(rel, header, bytes + WEFT_DGRAM_HDR_LEN, bytes) ?
			       header.prefix.len + WEFT_AEAD_TAG_LEN :
			       0;
	weft_dgram_hdr_put(bytes, header);
	return header.prefix.len;
}

static void send_one(struct weft_rel_conn *rel, uint8_t *bytes, struct weft_dgram_hdr header)
{
	const size_t len = finish_dgram(rel, bytes, header);

	if (len)
		send_primary(rel, bytes, len, len);
}

/* Sends an ACK. A probe of a silent peer, and the answer to one, always use the primary path. */
static void send_ack(struct weft_rel_conn *rel, uint8_t *bytes, struct weft_dgram_hdr header)
{
	const bool use_primary = !rel->on_alt_path || rel->ack_on_primary ||
				 (rel->backoff && (header.prefix.type & WEFT_DGRAM_ACK_REQ));
	const size_t len = finish_dgram(rel, bytes, header);

	if (len && (use_primary || rel->alt_path->ops->send(rel, bytes, len, len) < 0))
		send_primary(rel, bytes, len, len);
}

void weft_rel_send_ctrl(struct weft_rel_conn *rel, uint8_t type)
{
	uint8_t bytes[WEFT_DGRAM_HDR_LEN + WEFT_SACK_RANGES_MAX * sizeof(struct weft_sack_range) +
		      WEFT_AEAD_TAG_LEN];
	struct weft_dgram_hdr header = header_for(rel, type);
	const struct weft_sack_range *ranges;
	const size_t count = weft_rcvbuf_sack_ranges(&rel->rcvbuf, &ranges);

	for (size_t i = 0; (type & WEFT_DGRAM_TYPE_MASK) == WEFT_DGRAM_ACK && i < count; i++) {
		const struct weft_sack_range range = weft_sack_range_swap(ranges[i]);

		memcpy(bytes + header.prefix.len, &range, sizeof(range));
		header.prefix.len += sizeof(range);
	}
	((type & WEFT_DGRAM_TYPE_MASK) == WEFT_DGRAM_ACK ? send_ack : send_one)(rel, bytes, header);
}

void weft_rel_send_alt_params(struct weft_rel_conn *rel, const void *params, size_t len)
{
	uint8_t bytes[WEFT_DGRAM_HDR_LEN + WEFT_ALT_PARAMS_MAX + WEFT_AEAD_TAG_LEN];
	struct weft_dgram_hdr header = header_for(rel, WEFT_DGRAM_ALT_PARAMS);

	header.prefix.len += (uint16_t)len;
	memcpy(bytes + WEFT_DGRAM_HDR_LEN, params, len);
	send_one(rel, bytes, header);
}

/*
 * Allocates a full-size datagram, which is too large for the stack of a data call. If this returns
 * NULL, the caller treats the datagram as lost.
 */
static uint8_t *alloc_datagram(void)
{
	return calloc(1, WEFT_REL_DGRAM_MAX);
}

void weft_rel_probe_alt_path(struct weft_rel_conn *rel)
{
	struct weft_alt_path *alt_path = rel->alt_path;
	struct weft_dgram_hdr header = header_for(rel, WEFT_DGRAM_PROBE);
	uint8_t *bytes = alloc_datagram();
	size_t len;

	if (!alt_path->probing)
		alt_path->token = (uint32_t)rel->rel_ep->attr.dgram_ops->random(rel->rel_ep);
	alt_path->probing = true;
	header.prefix.len =
		(uint16_t)(weft_min(alt_path->dgram_max, rel->dgram_max) - weft_rel_tag_len(rel));
	header.probe_token = alt_path->token;
	len = bytes ? finish_dgram(rel, bytes, header) : 0;
	if (len)
		alt_path->ops->send(rel, bytes, len, len);
	free(bytes);
}

static void answer_probe(struct weft_rel_conn *rel)
{
	uint8_t bytes[WEFT_DGRAM_HDR_LEN + sizeof(uint32_t) + WEFT_AEAD_TAG_LEN];
	struct weft_dgram_hdr header = header_for(rel, WEFT_DGRAM_PROBE_ACK);
	const uint32_t len = htole32(rel->probe_len);

	header.prefix.len += sizeof(len);
	header.probe_token = rel->probe_token;
	memcpy(bytes + WEFT_DGRAM_HDR_LEN, &len, sizeof(len));
	send_one(rel, bytes, header);
	rel->probe_len = 0;
}

void weft_rel_send_pmtu_probes(struct weft_rel_conn *rel)
{
	uint8_t *bytes = alloc_datagram();
	uint32_t sizes[WEFT_PMTU_PROBES_MAX];
	const size_t count = weft_pmtu_next_round(&rel->pmtu, sizes, rel->rel_ep->now);

	for (size_t i = 0; bytes && i < count; i++) {
		struct weft_dgram_hdr header = header_for(rel, WEFT_DGRAM_PROBE);

		header.prefix.len = (uint16_t)(sizes[i] - weft_rel_tag_len(rel));
		header.probe_token = rel->next_seq;
		send_one(rel, bytes, header);
	}
	free(bytes);
}

void weft_rel_send_path_challenge(struct weft_rel_conn *rel)
{
	struct weft_dgram_hdr header = header_for(rel, WEFT_DGRAM_PROBE);
	uint8_t bytes[WEFT_DGRAM_HDR_LEN + WEFT_AEAD_TAG_LEN];
	size_t len;

	header.probe_token = rel->challenge;
	len = finish_dgram(rel, bytes, header);
	if (len)
		rel->rel_ep->attr.dgram_ops->send(rel->rel_ep, &rel->new_source, bytes, len, len);
}

static void mark_in_flight(struct weft_rel_conn *rel, struct weft_segment *segment, uint32_t seq)
{
	if (weft_unlikely(segment->state == WEFT_SEGMENT_LOST)) {
		rel->lost_count--;
		rel->retransmits++;
	}
	if (weft_likely(segment->state != WEFT_SEGMENT_IN_FLIGHT))
		rel->in_flight += segment->len;
	segment->state = WEFT_SEGMENT_IN_FLIGHT;
	segment->seq = seq;
	segment->sent_at = rel->rel_ep->now;
}

/*
 * Sends, in several datagrams, a segment that was built before the PMTU fell. A datagram that the
 * device refuses counts as lost.
 */
static WEFT_COLD void send_resegmented(struct weft_rel_conn *rel,
				       const struct weft_sndbuf_block *block,
				       struct weft_segment *segment)
{
	uint8_t *bytes = alloc_datagram();

	for (uint32_t done = 0; bytes && done < segment->len; done += rel->sndbuf.mss) {
		size_t len = weft_min(segment->len - done, rel->sndbuf.mss);
		struct weft_dgram_hdr header = header_for(rel,
							  WEFT_DGRAM_DATA | WEFT_DGRAM_ACK_REQ);

		header.prefix.len += (uint16_t)len;
		header.offset = segment->offset + done;
		memcpy(bytes + WEFT_DGRAM_HDR_LEN,
		       block->bytes + segment->block_offset + WEFT_DGRAM_HDR_LEN + done, len);
		len = finish_dgram(rel, bytes, header);
		if (len)
			send_data(rel, bytes, len, len);
	}
	free(bytes);
	mark_in_flight(rel, segment, rel->next_seq - 1);
}

/* Consecutive segments of one block that are sent as one buffer. */
struct burst {
	struct weft_sndbuf_block *block;
	const struct weft_segment *run;
	uint32_t count;
	bool ack_req; /* the last segment requests an immediate ack */
	size_t stride;
	size_t len;
	struct weft_dgram_hdr header; /* header of the first segment */
};

WEFT_INLINE struct weft_dgram_hdr header_at(const struct burst *burst, uint32_t i)
{
	struct weft_dgram_hdr header = burst->header;

	header.prefix.type |= burst->ack_req && i == burst->count - 1 ? WEFT_DGRAM_ACK_REQ : 0;
	header.prefix.len = (uint16_t)(WEFT_DGRAM_HDR_LEN + burst->run[i].len);
	header.prefix.seq += i;
	header.offset = burst->run[i].offset;
	return header;
}

WEFT_INLINE int send_plain(struct weft_rel_conn *rel, const struct burst *burst)
{
	uint8_t *bytes = burst->block->bytes + burst->run->block_offset;

	for (uint32_t i = 0; i < burst->count; i++)
		weft_dgram_hdr_put(bytes + i * burst->stride, header_at(burst, i));
	return send_data(rel, bytes, burst->len, burst->stride);
}

/* Uses up the sequence numbers even if the device sends nothing, so that no nonce is reused. */
static int send_encrypted(struct weft_rel_conn *rel, const struct burst *burst)
{
	const struct weft_sndbuf_block *block = burst->block;
	uint8_t *bytes = rel->rel_ep->encrypt_buf;

	rel->next_seq += burst->count;
	for (uint32_t i = 0; i < burst->count; i++) {
		if (!weft_rel_encrypt(rel, header_at(burst, i),
				      block->bytes + burst->run[i].block_offset +
					      WEFT_DGRAM_HDR_LEN,
				      bytes + i * burst->stride))
			return -ENOMEM;
	}
	return send_data(rel, bytes, burst->len, burst->stride);
}

uint32_t weft_rel_send_run(struct weft_rel_conn *rel, struct weft_sndbuf_block *block,
			   uint32_t first, uint32_t count, bool ack_req)
{
	struct weft_segment *run = &block->segments[first];
	const size_t stride = rel->sndbuf.overhead + run->len;
	const struct burst burst = { block,
				     run,
				     count,
				     ack_req,
				     stride,
				     count * stride - run->len + run[count - 1].len,
				     header_for(rel, WEFT_DGRAM_DATA) };
	int ret;

	rel->last_tx = rel->rel_ep->last_active = rel->rel_ep->now;
	if (weft_unlikely(run->len > rel->sndbuf.mss)) {
		send_resegmented(rel, block, run);
		return 1;
	}
	ret = rel->psk ? send_encrypted(rel, &burst) : send_plain(rel, &burst);
	if (weft_unlikely(ret == -EMSGSIZE) && rel->pmtu.size > WEFT_REL_DGRAM_MIN) {
		weft_rel_lower_pmtu(rel, weft_rel_pmtu_ceiling(rel));
		ret = -EAGAIN;
	}
	if (weft_unlikely(ret == -EAGAIN)) {
		rel->retry_due = rel->rel_ep->now + weft_max(RETRY_DELAY, rel->srtt / 8);
		return 0;
	}
	count = ret < 0 ? count : (uint32_t)ret;
	for (uint32_t i = 0; i < count; i++)
		mark_in_flight(rel, &run[i], burst.header.prefix.seq + i);
	if (!rel->psk)
		rel->next_seq += count;
	if (weft_likely(!(burst.header.prefix.type & WEFT_DGRAM_GAPS)))
		rel->ack_due = WEFT_NEVER;
	return count;
}

static void restart_after_idle(struct weft_rel_conn *rel)
{
	const uint64_t now = rel->rel_ep->now;

	if (weft_unlikely(now - rel->last_progress > IDLE))
		weft_cubic_on_idle(&rel->cubic, rel->sndbuf.mss);
	rel->last_progress = now;
	weft_rel_watch_for_data(rel);
	rel->ack_req_offset = rel->sndbuf.sent;
	rel->backoff = 0;
}

/* Sends one burst of new segments, as cwnd and credit allow. Returns true if any was sent. */
static bool send_new(struct weft_rel_conn *rel)
{
	struct weft_sndbuf *buf = &rel->sndbuf;
	struct weft_sndbuf_block *block = buf->sending;
	const struct weft_segment *run = &block->segments[block->first_unsent];
	const uint32_t length = weft_run_length(block, block->first_unsent);
	const uint32_t window = (uint32_t)weft_min(rel->cubic.cwnd, rel->credit);
	const int64_t room = (int64_t)rel->cubic.cwnd - rel->in_flight;
	const int64_t credit = (int64_t)rel->credit -
			       (int64_t)weft_max(buf->sent - buf->acked,
						 (size_t)buf->unacked_segments * DGRAM_MIN_CREDIT);
	const bool ack_coming = weft_seq_before(buf->acked, rel->ack_req_offset);
	uint32_t count = weft_run_fitting(run, length, room < credit ? room : credit,
					  buf->sent == buf->acked);
	uint32_t end;
	bool ack_req;

	if (weft_unlikely(count < length)) {
		if (room < credit)
			rel->cwnd_limited_offset = buf->written;
		if (ack_coming && window >= WIDE_WINDOW)
			return false;
	}
	if (weft_unlikely(!count)) {
		rel->ack_req_pending |= !ack_coming &&
					weft_seq_before(rel->ack_req_offset, buf->sent);
		return false;
	}
	end = run->offset + weft_run_bytes(run, count);
	ack_req = end - rel->ack_req_offset >= weft_min(window / 4, ACK_REQ_BYTES_MAX) ||
		  (count < length && !ack_coming);
	count = weft_rel_send_run(rel, block, block->first_unsent, count, ack_req);
	if (weft_unlikely(!count))
		return false;
	rel->bytes_sent += weft_run_bytes(run, count);
	weft_sndbuf_mark_sent(buf, count);
	if (ack_req && buf->sent == end)
		rel->ack_req_offset = end;
	if (run->len == buf->mss &&
	    weft_unlikely(weft_pmtu_may_grow(&rel->pmtu, rel->rel_ep->now)) &&
	    (rel->features & WEFT_FEATURE_PROBES)) {
		weft_pmtu_search(&rel->pmtu, weft_rel_pmtu_ceiling(rel), rel->rel_ep->now);
		rel->pmtu_probe_seq = rel->next_seq;
	}
	return true;
}

void weft_rel_transmit(struct weft_rel_conn *rel, bool all)
{
	struct weft_sndbuf *buf = &rel->sndbuf;

	if (buf->sending && buf->acked == buf->sent)
		restart_after_idle(rel);
	if (weft_likely(rel->retry_due == WEFT_NEVER && !rel->awaiting_alt_path) &&
	    (weft_likely(!rel->lost_count) || weft_rel_retransmit_lost(rel))) {
		while ((all ? buf->sending != NULL : weft_sndbuf_has_burst(buf)) && send_new(rel))
			continue;
	}
	if (weft_unlikely(rel->probe_len))
		answer_probe(rel);
	if (rel->ack_due <= rel->rel_ep->now || rel->ack_req_pending ||
	    (weft_unlikely(rel->ack_on_primary) && rel->on_alt_path)) {
		weft_rel_send_ctrl(rel, WEFT_DGRAM_ACK |
						(rel->ack_req_pending ? WEFT_DGRAM_ACK_REQ : 0));
		if (rel->ack_req_pending)
			rel->ack_req_offset = buf->sent;
		rel->ack_req_pending = false;
		rel->ack_due = WEFT_NEVER;
	}
	rel->ack_on_primary = false;
}
