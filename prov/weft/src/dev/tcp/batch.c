/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/tcp/batch.h"

#include <stdlib.h>

#include "base/copy.h"
#include "dev/conn/wire.h"

#define PREFIX sizeof(struct weft_dgram_prefix)
/* The most datagrams in a UDP GSO send before Linux 6.10. */
#define SEGMENTS_MAX 64

size_t weft_tcp_batch_max(size_t stride)
{
	return weft_min(WEFT_TCP_BURST_MAX / stride, SEGMENTS_MAX) * (stride - PREFIX) -
	       WEFT_TCP_BATCH_HDR;
}

/* Appends a batch for @len bytes of frames, if @batches then holds no more than @windows. */
static struct weft_tcp_batch *append(struct weft_tcp_batches *batches, uint64_t position,
				     size_t len, uint32_t windows)
{
	const size_t total = WEFT_TCP_BATCH_HDR + len;
	struct weft_tcp_batch *batch;

	if (batches->count >= windows * WEFT_TCP_WINDOW_BATCHES ||
	    batches->bytes + total > (size_t)windows * WEFT_TCP_WINDOW_BYTES)
		return NULL;
	batch = malloc(sizeof(*batch) + total);
	if (!batch)
		return NULL;
	batch->position = position;
	batch->len = (uint32_t)total;
	batch->done = 0;
	weft_list_append(&batches->list, &batch->entry);
	batches->count++;
	batches->bytes += batch->len;
	return batch;
}

struct weft_tcp_batch *weft_tcp_batches_add(struct weft_tcp_batches *batches, uint64_t position,
					    const struct iovec frames[2])
{
	const size_t len = frames[0].iov_len + frames[1].iov_len;
	struct weft_tcp_batch *batch = append(batches, position, len, 1);
	uint8_t *body;

	if (!batch)
		return NULL;
	weft_tcp_put_word(batch->bytes, WEFT_TCP_BATCH);
	weft_tcp_put_word(batch->bytes + WEFT_TCP_WORD, (uint32_t)len);
	weft_tcp_put_u64(batch->bytes + WEFT_TCP_BATCH_POSITION, position);
	body = batch->bytes + WEFT_TCP_BATCH_HDR;
	weft_copy(body, frames[0].iov_base, frames[0].iov_len);
	weft_copy(body + frames[0].iov_len, frames[1].iov_base, frames[1].iov_len);
	return batch;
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

static void put_prefix(uint8_t *out, struct weft_tcp_flow *flow, uint8_t type, size_t len)
{
	const struct weft_dgram_prefix prefix = weft_dgram_prefix_swap((struct weft_dgram_prefix){
		WEFT_WIRE_MAGIC, type, (uint16_t)len, flow->seq++, flow->id });

	memcpy(out, &prefix, sizeof(prefix));
}

size_t weft_tcp_segment(uint8_t *out, struct weft_tcp_flow *flow,
			const struct weft_tcp_batch *batch, size_t stride)
{
	size_t total = 0;

	for (size_t at = 0; at < batch->len; at += stride - PREFIX) {
		const size_t len = weft_min(batch->len - at, stride - PREFIX);

		put_prefix(out + total, flow, WEFT_DGRAM_DATA, PREFIX + len);
		memcpy(out + total + PREFIX, batch->bytes + at, len);
		total += PREFIX + len;
	}
	return total;
}

size_t weft_tcp_make_probe(uint8_t *out, struct weft_tcp_flow *flow, size_t stride)
{
	put_prefix(out, flow, WEFT_DGRAM_PROBE, stride);
	memset(out + PREFIX, 0, stride - PREFIX);
	return stride;
}

/* Starts the batch whose first datagram has @payload. Returns NULL if that is not possible. */
static struct weft_tcp_batch *start_batch(struct weft_tcp_batches *batches, const uint8_t *payload,
					  size_t len)
{
	if (len < WEFT_TCP_BATCH_HDR || weft_tcp_get_word(payload) != WEFT_TCP_BATCH)
		return NULL;
	/* A sender that has retransmitted a window of batches may send another. */
	return append(batches, weft_tcp_get_u64(payload + WEFT_TCP_BATCH_POSITION),
		      weft_tcp_get_word(payload + WEFT_TCP_WORD), 2);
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
