/* SPDX-License-Identifier: BSD-2-Clause */
/* Putting a link's datagrams on the carrier. */
#include <errno.h>
#include <stdlib.h>

#include "dev/rel/internal.h"

#define RETRY (50 * WEFT_US)
/* The least that a datagram takes of the peer's credit, since it takes that of its buffer. */
#define GRAM_COST 512
/* Blocks that are freed soon are still in the cache when they are used again. */
#define ASK_MAX (180 * WEFT_KIB)
#define IDLE (200 * WEFT_MS)
/* From this window up, a burst waits until it can go whole. */
#define WIDE_WINDOW (128 * WEFT_KIB)

static uint32_t credit_for(const struct weft_link *link)
{
	return (uint32_t)weft_max(link->hub->credit, link->bypassing ? link->shortcut->credit : 0);
}

static struct weft_header header_for(const struct weft_link *link, uint8_t type)
{
	const struct weft_hub *hub = link->hub;
	const struct weft_ack_range *ranges;

	if (weft_unlikely(link->in.gaps) && weft_inbox_ranges(&link->in, &ranges))
		type |= WEFT_GRAM_GAPS;
	return (struct weft_header){
		.prefix = { WEFT_WIRE_MAGIC, type, WEFT_HEADER, link->number, link->id },
		.offset = link->out.written,
		.ack = link->in.received,
		.echo = link->newest,
		.credit = (uint16_t)(credit_for(link) / WEFT_CREDIT_UNIT),
		.delay = (uint16_t)weft_min((hub->now - link->newest_at) / WEFT_US, UINT16_MAX),
	};
}

static int give_carrier(struct weft_link *link, const uint8_t *bytes, size_t len, size_t stride)
{
	const int ret = link->hub->attr.carrier->send(link->hub, &link->to, bytes, len, stride);

	if (weft_unlikely(ret == -EHOSTUNREACH))
		link->trouble = ret;
	return ret;
}

/* For data. */
WEFT_INLINE int carry(struct weft_link *link, const uint8_t *bytes, size_t len, size_t stride)
{
	const int ret = link->bypassing ? link->shortcut->ops->send(link, bytes, len, stride) :
					  -ENOTCONN;

	return ret == -ENOTCONN ? give_carrier(link, bytes, len, stride) : ret;
}

/* Takes the next number. The body follows the header's place in @bytes, with room for a tag. */
static size_t finish_one(struct weft_link *link, uint8_t *bytes, struct weft_header header)
{
	link->number++;
	if (link->root)
		return weft_link_seal(link, header, bytes + WEFT_HEADER, bytes) ?
			       header.prefix.len + WEFT_SEAL_TAG :
			       0;
	weft_header_put(bytes, header);
	return header.prefix.len;
}

static void send_one(struct weft_link *link, uint8_t *bytes, struct weft_header header)
{
	const size_t len = finish_one(link, bytes, header);

	if (len)
		give_carrier(link, bytes, len, len);
}

/* A question to a silent peer, and the answer to one, must not depend on a shortcut. */
static void send_ack(struct weft_link *link, uint8_t *bytes, struct weft_header header)
{
	const bool plainly = !link->bypassing || link->hailed ||
			     (link->backoff && (header.prefix.type & WEFT_GRAM_ASK));
	const size_t len = finish_one(link, bytes, header);

	if (len && (plainly || link->shortcut->ops->send(link, bytes, len, len) < 0))
		give_carrier(link, bytes, len, len);
}

void weft_link_signal(struct weft_link *link, uint8_t type)
{
	uint8_t bytes[WEFT_HEADER + WEFT_RANGES_MAX * sizeof(struct weft_ack_range) +
		      WEFT_SEAL_TAG];
	struct weft_header header = header_for(link, type);
	const struct weft_ack_range *ranges;
	const size_t count = weft_inbox_ranges(&link->in, &ranges);

	for (size_t i = 0; (type & WEFT_GRAM_TYPE) == WEFT_GRAM_ACK && i < count; i++) {
		const struct weft_ack_range range = weft_ack_range_swap(ranges[i]);

		memcpy(bytes + header.prefix.len, &range, sizeof(range));
		header.prefix.len += sizeof(range);
	}
	((type & WEFT_GRAM_TYPE) == WEFT_GRAM_ACK ? send_ack : send_one)(link, bytes, header);
}

void weft_link_tell(struct weft_link *link, const void *terms, size_t len)
{
	uint8_t bytes[WEFT_HEADER + WEFT_TERMS_MAX + WEFT_SEAL_TAG];
	struct weft_header header = header_for(link, WEFT_GRAM_TERMS);

	header.prefix.len += (uint16_t)len;
	memcpy(bytes + WEFT_HEADER, terms, len);
	send_one(link, bytes, header);
}

/*
 * A whole datagram is too large for a data call's stack. One that finds no memory counts as lost.
 */
static uint8_t *alloc_datagram(void)
{
	return calloc(1, WEFT_GRAM_MAX);
}

void weft_link_try_shortcut(struct weft_link *link)
{
	struct weft_shortcut *shortcut = link->shortcut;
	struct weft_header header = header_for(link, WEFT_GRAM_PROBE);
	uint8_t *bytes = alloc_datagram();
	size_t len;

	if (!shortcut->trying)
		shortcut->token = (uint32_t)link->hub->attr.carrier->random(link->hub);
	shortcut->trying = true;
	header.prefix.len =
		(uint16_t)(weft_min(shortcut->gram_max, link->gram_max) - weft_link_trailer(link));
	header.offset = shortcut->token;
	len = bytes ? finish_one(link, bytes, header) : 0;
	if (len)
		shortcut->ops->send(link, bytes, len, len);
	free(bytes);
}

static void answer_probe(struct weft_link *link)
{
	uint8_t bytes[WEFT_HEADER + sizeof(uint32_t) + WEFT_SEAL_TAG];
	struct weft_header header = header_for(link, WEFT_GRAM_PROBED);
	const uint32_t len = htole32(link->probe_len);

	header.prefix.len += sizeof(len);
	header.offset = link->probe_token;
	memcpy(bytes + WEFT_HEADER, &len, sizeof(len));
	send_one(link, bytes, header);
	link->probe_len = 0;
}

void weft_link_probe_path(struct weft_link *link)
{
	uint8_t *bytes = alloc_datagram();
	uint32_t sizes[WEFT_PATH_PROBES_MAX];
	const size_t count = weft_path_round(&link->path, sizes, link->hub->now);

	for (size_t i = 0; bytes && i < count; i++) {
		struct weft_header header = header_for(link, WEFT_GRAM_PROBE);

		header.prefix.len = (uint16_t)(sizes[i] - weft_link_trailer(link));
		header.offset = link->number;
		send_one(link, bytes, header);
	}
	free(bytes);
}

void weft_link_challenge(struct weft_link *link)
{
	struct weft_header header = header_for(link, WEFT_GRAM_PROBE);
	uint8_t bytes[WEFT_HEADER + WEFT_SEAL_TAG];
	size_t len;

	header.offset = link->challenge;
	len = finish_one(link, bytes, header);
	if (len)
		link->hub->attr.carrier->send(link->hub, &link->moved, bytes, len, len);
}

static void note_gone(struct weft_link *link, struct weft_segment *segment, uint32_t number)
{
	if (weft_unlikely(segment->state == WEFT_SEGMENT_LOST)) {
		link->lost--;
		link->resent++;
	}
	if (weft_likely(segment->state != WEFT_SEGMENT_FLYING))
		link->flight += segment->len;
	segment->state = WEFT_SEGMENT_FLYING;
	segment->number = number;
	segment->sent = link->hub->now;
}

/* For a segment that was made before the path shrank. What the carrier refuses counts as lost. */
static WEFT_COLD void send_in_pieces(struct weft_link *link, const struct weft_block *block,
				     struct weft_segment *segment)
{
	uint8_t *bytes = alloc_datagram();

	for (uint32_t done = 0; bytes && done < segment->len; done += link->out.unit) {
		size_t len = weft_min(segment->len - done, link->out.unit);
		struct weft_header header = header_for(link, WEFT_GRAM_DATA | WEFT_GRAM_ASK);

		header.prefix.len += (uint16_t)len;
		header.offset = segment->offset + done;
		memcpy(bytes + WEFT_HEADER, block->bytes + segment->at + WEFT_HEADER + done, len);
		len = finish_one(link, bytes, header);
		if (len)
			carry(link, bytes, len, len);
	}
	free(bytes);
	note_gone(link, segment, link->number - 1);
}

/* Segments of one block that go as one buffer. */
struct burst {
	struct weft_block *block;
	const struct weft_segment *run;
	uint32_t count;
	bool ask; /* the last wants its ack at once */
	size_t stride;
	size_t len;
	struct weft_header header; /* of the first */
};

WEFT_INLINE struct weft_header header_at(const struct burst *burst, uint32_t i)
{
	struct weft_header header = burst->header;

	header.prefix.type |= burst->ask && i == burst->count - 1 ? WEFT_GRAM_ASK : 0;
	header.prefix.len = (uint16_t)(WEFT_HEADER + burst->run[i].len);
	header.prefix.number += i;
	header.offset = burst->run[i].offset;
	return header;
}

WEFT_INLINE int send_plain(struct weft_link *link, const struct burst *burst)
{
	uint8_t *bytes = burst->block->bytes + burst->run->at;

	for (uint32_t i = 0; i < burst->count; i++)
		weft_header_put(bytes + i * burst->stride, header_at(burst, i));
	return carry(link, bytes, burst->len, burst->stride);
}

/* The numbers are used up even if the carrier takes nothing, so that no nonce serves twice. */
static int send_sealed(struct weft_link *link, const struct burst *burst)
{
	const struct weft_block *block = burst->block;
	uint8_t *bytes = link->hub->sealed;

	link->number += burst->count;
	for (uint32_t i = 0; i < burst->count; i++) {
		if (!weft_link_seal(link, header_at(burst, i),
				    block->bytes + burst->run[i].at + WEFT_HEADER,
				    bytes + i * burst->stride))
			return -ENOMEM;
	}
	return carry(link, bytes, burst->len, burst->stride);
}

/* Returns how many of the segments went. With @ask, the last wants its ack at once. */
static uint32_t send_run(struct weft_link *link, struct weft_block *block, uint32_t first,
			 uint32_t count, bool ask)
{
	struct weft_segment *run = &block->segments[first];
	const size_t stride = link->out.overhead + run->len;
	const struct burst burst = { block,
				     run,
				     count,
				     ask,
				     stride,
				     count * stride - run->len + run[count - 1].len,
				     header_for(link, WEFT_GRAM_DATA) };
	int ret;

	link->sent_at = link->hub->active = link->hub->now;
	if (weft_unlikely(run->len > link->out.unit)) {
		send_in_pieces(link, block, run);
		return 1;
	}
	ret = link->root ? send_sealed(link, &burst) : send_plain(link, &burst);
	if (weft_unlikely(ret == -EMSGSIZE) && link->path.size > WEFT_GRAM_MIN) {
		weft_link_shrink(link, weft_link_ceiling(link));
		ret = -EAGAIN;
	}
	if (weft_unlikely(ret == -EAGAIN)) {
		link->retry_due = link->hub->now + weft_max(RETRY, link->rtt / 8);
		return 0;
	}
	count = ret < 0 ? count : (uint32_t)ret;
	for (uint32_t i = 0; i < count; i++)
		note_gone(link, &run[i], burst.header.prefix.number + i);
	if (!link->root)
		link->number += count;
	if (weft_likely(!(burst.header.prefix.type & WEFT_GRAM_GAPS)))
		link->ack_due = WEFT_NEVER;
	return count;
}

/* How many segments from @first could be one buffer for GSO. */
static uint32_t run_length(const struct weft_block *block, uint32_t first)
{
	const struct weft_segment *run = &block->segments[first];
	uint32_t count = 1;

	while (first + count < block->count && run[count].state == run->state &&
	       run[count - 1].len == run->len && run[count].len <= run->len)
		count++;
	return count;
}

static uint32_t bytes_of(const struct weft_segment *run, uint32_t count)
{
	return run[count - 1].offset + run[count - 1].len - run->offset;
}

/* How many of @count segments fit @room. One always does if nothing else would bring an ack. */
static uint32_t within(const struct weft_segment *run, uint32_t count, int64_t room, bool idle)
{
	if (weft_likely(bytes_of(run, count) <= room))
		return count;
	return room < run->len ? idle : (uint32_t)(room / run->len);
}

/* Returns whether none is left. */
static bool resend(struct weft_link *link)
{
	weft_list_each(node, &link->out.blocks) {
		struct weft_block *block = weft_block_of(node);

		for (uint32_t i = block->first; i < block->fresh && link->lost; i++) {
			const struct weft_segment *run = &block->segments[i];
			uint32_t count;

			if (run->state != WEFT_SEGMENT_LOST)
				continue;
			/* The oldest holds up the rest, so it goes even into a full window. */
			count = within(run, run_length(block, i),
				       (int64_t)link->cubic.window - link->flight,
				       !link->flight || (run->offset == link->out.acked &&
							 run->losses == 1));
			if (!count || !send_run(link, block, i, count, true))
				return false;
		}
	}
	return !link->lost;
}

static void start_afresh(struct weft_link *link)
{
	const uint64_t now = link->hub->now;

	if (weft_unlikely(now - link->advanced > IDLE))
		weft_cubic_idled(&link->cubic, link->out.unit);
	link->advanced = now;
	link->asked = link->out.sent;
	link->backoff = 0;
}

/* Returns whether any went. */
static bool send_fresh(struct weft_link *link)
{
	struct weft_outbox *box = &link->out;
	struct weft_block *block = box->sending;
	const struct weft_segment *run = &block->segments[block->fresh];
	const uint32_t length = run_length(block, block->fresh);
	const uint32_t window = (uint32_t)weft_min(link->cubic.window, link->credit);
	const int64_t room = (int64_t)link->cubic.window - link->flight;
	const int64_t credit = (int64_t)link->credit -
			       (int64_t)weft_max(box->sent - box->acked,
						 (size_t)box->gone * GRAM_COST);
	const bool ack_coming = weft_before(box->acked, link->asked);
	uint32_t count = within(run, length, room < credit ? room : credit,
				box->sent == box->acked);
	uint32_t end;
	bool ask;

	if (weft_unlikely(count < length)) {
		if (room < credit)
			link->limited = box->written;
		if (ack_coming && window >= WIDE_WINDOW)
			return false;
	}
	if (weft_unlikely(!count)) {
		link->must_ask |= !ack_coming && weft_before(link->asked, box->sent);
		return false;
	}
	end = run->offset + bytes_of(run, count);
	ask = end - link->asked >= weft_min(window / 4, ASK_MAX) || (count < length && !ack_coming);
	count = send_run(link, block, block->fresh, count, ask);
	if (weft_unlikely(!count))
		return false;
	link->bytes_sent += bytes_of(run, count);
	weft_outbox_advance(box, count);
	if (ask && box->sent == end)
		link->asked = end;
	if (run->len == box->unit &&
	    weft_unlikely(weft_path_may_grow(&link->path, link->hub->now)) &&
	    (link->features & WEFT_FEATURE_PROBES)) {
		weft_path_search(&link->path, weft_link_ceiling(link), link->hub->now);
		link->probed = link->number;
	}
	return true;
}

void weft_link_emit(struct weft_link *link, bool all)
{
	struct weft_outbox *box = &link->out;

	if (box->sending && box->acked == box->sent)
		start_afresh(link);
	if (weft_likely(link->retry_due == WEFT_NEVER && !link->stranded) &&
	    (weft_likely(!link->lost) || resend(link))) {
		while ((all ? box->sending != NULL : weft_outbox_has_burst(box)) &&
		       send_fresh(link))
			continue;
	}
	if (weft_unlikely(link->probe_len))
		answer_probe(link);
	if (link->ack_due <= link->hub->now || link->must_ask ||
	    (weft_unlikely(link->hailed) && link->bypassing)) {
		weft_link_signal(link, WEFT_GRAM_ACK | (link->must_ask ? WEFT_GRAM_ASK : 0));
		if (link->must_ask)
			link->asked = box->sent;
		link->must_ask = false;
		link->ack_due = WEFT_NEVER;
	}
	link->hailed = false;
}

void weft_link_probe_tail(struct weft_link *link)
{
	struct weft_block *block = weft_block_of(link->out.blocks.next);

	send_run(link, block, block->first, 1, true);
}
