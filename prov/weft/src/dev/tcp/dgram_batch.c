/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/tcp/dgram_batch.h"

#include <stdlib.h>

#include "dev/conn/wire.h"

#define PREFIX sizeof(struct weft_dgram_prefix)
/* The most datagrams in a UDP GSO send before Linux 6.10. */
#define SEGMENTS_MAX 64

size_t weft_tcp_batch_max(size_t stride)
{
	return weft_min(WEFT_TCP_BURST_MAX / stride, SEGMENTS_MAX) * (stride - PREFIX) -
	       WEFT_TCP_BATCH_HDR;
}

static size_t datagram_count(size_t len, size_t stride)
{
	return stride ? (len + stride - PREFIX - 1) / (stride - PREFIX) : 0;
}

/*
 * Appends a batch for @len bytes of frames. With a @stride it is the sender's, and has room for its
 * datagrams. The receiver allows two windows: a sender that has retransmitted one may send another.
 */
static struct weft_tcp_batch *append(struct weft_tcp_batches *batches, uint64_t position,
				     size_t len, size_t stride)
{
	const size_t total = WEFT_TCP_BATCH_HDR + len;
	const uint32_t windows = stride ? 1 : 2;
	struct weft_tcp_batch *batch;

	if (batches->count >= windows * WEFT_TCP_WINDOW_BATCHES ||
	    batches->bytes + total > (size_t)windows * WEFT_TCP_WINDOW_BYTES)
		return NULL;
	batch = malloc(sizeof(*batch) + total + datagram_count(total, stride) * PREFIX);
	if (!batch)
		return NULL;
	batch->position = position;
	batch->len = (uint32_t)total;
	batch->done = 0;
	batch->stride = (uint16_t)stride;
	weft_list_append(&batches->list, &batch->entry);
	batches->count++;
	batches->bytes += batch->len;
	return batch;
}

static void put_prefix(uint8_t *out, struct weft_tcp_flow *flow, uint8_t type, size_t len)
{
	const struct weft_dgram_prefix prefix = weft_dgram_prefix_swap((struct weft_dgram_prefix){
		WEFT_WIRE_MAGIC, type, (uint16_t)len, flow->seq++, flow->id });

	memcpy(out, &prefix, sizeof(prefix));
}

struct iovec weft_tcp_batches_add(struct weft_tcp_batches *batches, struct weft_tcp_flow *flow,
				  uint64_t position, const struct iovec frames[2], size_t stride)
{
	uint8_t header[WEFT_TCP_BATCH_HDR];
	const struct iovec parts[] = { { header, sizeof(header) }, frames[0], frames[1] };
	const size_t len = frames[0].iov_len + frames[1].iov_len;
	struct weft_tcp_batch *batch = append(batches, position, len, stride);
	size_t out = 0, room = 0, at = 0;

	if (!batch)
		return (struct iovec){ 0 };
	weft_tcp_put_word(header, WEFT_TCP_BATCH);
	weft_tcp_put_word(header + WEFT_TCP_WORD, (uint32_t)len);
	weft_tcp_put_u64(header + WEFT_TCP_BATCH_POSITION, position);
	for (size_t i = 0; i < WEFT_COUNT(parts); i++) {
		for (size_t done = 0, piece; done < parts[i].iov_len; done += piece) {
			if (!room) {
				room = weft_min(batch->len - at, stride - PREFIX);
				put_prefix(batch->bytes + out, flow, WEFT_DGRAM_DATA,
					   PREFIX + room);
				out += PREFIX;
			}
			piece = weft_min(parts[i].iov_len - done, room);
			memcpy(batch->bytes + out, (const uint8_t *)parts[i].iov_base + done,
			       piece);
			out += piece;
			at += piece;
			room -= piece;
		}
	}
	return (struct iovec){ batch->bytes, out };
}

struct iovec weft_tcp_batch_for_tcp(struct weft_tcp_batch *batch)
{
	const size_t count = datagram_count(batch->len, batch->stride);
	const size_t payload = batch->stride - PREFIX;

	for (size_t i = 0; i < count; i++)
		memmove(batch->bytes + i * payload, batch->bytes + i * batch->stride + PREFIX,
			weft_min(batch->len - i * payload, payload));
	batch->stride = 0;
	return (struct iovec){ batch->bytes + batch->done, batch->len - batch->done };
}

struct weft_tcp_batch *weft_tcp_batches_remove(struct weft_tcp_batches *batches,
					       struct weft_tcp_batch *batch)
{
	weft_list_remove(&batch->entry);
	batches->count--;
	batches->bytes -= batch->len;
	return batch;
}

void weft_tcp_batches_clear(struct weft_tcp_batches *batches)
{
	weft_list_each(node, &batches->list)
		free(weft_tcp_batches_remove(batches, weft_tcp_batch_of(node)));
}

struct weft_tcp_batch *weft_tcp_batches_partial(const struct weft_tcp_batches *batches)
{
	struct weft_tcp_batch *last = batches->count ? weft_tcp_batch_of(batches->list.prev) : NULL;

	return last && last->done < last->len ? last : NULL;
}

struct iovec weft_tcp_make_probe(uint8_t *out, struct weft_tcp_flow *flow, size_t stride)
{
	put_prefix(out, flow, WEFT_DGRAM_PROBE, stride);
	memset(out + PREFIX, 0, stride - PREFIX);
	return (struct iovec){ out, stride };
}

/* Starts the batch whose first datagram has @payload. Returns NULL if that is not possible. */
static struct weft_tcp_batch *start_batch(struct weft_tcp_batches *batches, const uint8_t *payload,
					  size_t len)
{
	if (len < WEFT_TCP_BATCH_HDR || weft_tcp_get_word(payload) != WEFT_TCP_BATCH)
		return NULL;
	return append(batches, weft_tcp_get_u64(payload + WEFT_TCP_BATCH_POSITION),
		      weft_tcp_get_word(payload + WEFT_TCP_WORD), 0);
}

static unsigned int add_payload(struct weft_tcp_batches *batches, const uint8_t *payload,
				size_t len)
{
	struct weft_tcp_batch *batch = weft_tcp_batches_partial(batches);

	if (!batch)
		batch = start_batch(batches, payload, len);
	if (!batch || len > batch->len - batch->done)
		return WEFT_TCP_FOUND_LOSS;
	memcpy(batch->bytes + batch->done, payload, len);
	batch->done += (uint32_t)len;
	return batch->done == batch->len ? WEFT_TCP_FOUND_BATCH : 0;
}

unsigned int weft_tcp_reassemble(struct weft_tcp_batches *batches, struct weft_tcp_flow *flow,
				 struct iovec input)
{
	const uint8_t *bytes = input.iov_base;
	struct weft_dgram_prefix prefix;
	unsigned int found = 0;

	for (size_t at = 0; at < input.iov_len && !(found & WEFT_TCP_FOUND_LOSS);
	     at += prefix.len) {
		if (!weft_dgram_prefix_get(&prefix, bytes + at, input.iov_len - at) ||
		    prefix.len > input.iov_len - at || prefix.id != flow->id)
			return found | WEFT_TCP_FOUND_STRAY;
		if (prefix.seq != flow->seq)
			return found | WEFT_TCP_FOUND_LOSS;
		flow->seq++;
		if (prefix.type == WEFT_DGRAM_PROBE)
			found |= WEFT_TCP_FOUND_PROBE;
		else if (prefix.type == WEFT_DGRAM_DATA)
			found |= add_payload(batches, bytes + at + PREFIX, prefix.len - PREFIX);
		else
			found |= WEFT_TCP_FOUND_LOSS;
	}
	return found;
}
