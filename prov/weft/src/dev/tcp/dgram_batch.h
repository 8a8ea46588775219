/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A batch is the whole frames of one send that go as datagrams (dgram_path.c). This file cuts a
 * batch into datagrams, and reassembles it. It makes no system call.
 *
 * Trust: every byte of a datagram is checked. One without the path's id has no effect.
 */
#ifndef WEFT_DEV_TCP_DGRAM_BATCH_H
#define WEFT_DEV_TCP_DGRAM_BATCH_H

#include <sys/uio.h>

#include "base/list.h"
#include "dev/tcp/wire.h"

/* The most that a sender leaves unacknowledged. The default socket buffer has room for it. */
#define WEFT_TCP_WINDOW_BATCHES 32U
#define WEFT_TCP_WINDOW_BYTES (128U << 10)
/* The most bytes of datagrams for one batch. Beyond this, its copies cost more than TCP does. */
#define WEFT_TCP_BURST_MAX (48U << 10)

struct weft_tcp_batch {
	struct weft_list entry;
	uint64_t position; /* in the stream, of the first frame */
	uint32_t len; /* of the header and the frames */
	uint32_t done; /* bytes that have arrived; or, at the sender, that TCP has taken */
	uint16_t stride; /* while bytes[] holds datagrams: the length of a full one; otherwise 0 */
	uint8_t bytes[]; /* the batch header, and then the frames */
};

/* Batches in the order of the stream. */
struct weft_tcp_batches {
	struct weft_list list;
	uint32_t count;
	uint32_t bytes;
};

/* One direction of a datagram path. */
struct weft_tcp_flow {
	uint64_t id; /* chosen by the receiver */
	uint32_t seq; /* of the next datagram */
};

/* What weft_tcp_reassemble() has found, as a mask. */
enum weft_tcp_found {
	WEFT_TCP_FOUND_BATCH = 1 << 0, /* a batch has become whole */
	WEFT_TCP_FOUND_PROBE = 1 << 1,
	WEFT_TCP_FOUND_LOSS = 1 << 2, /* a datagram is missing, or had to be dropped */
	WEFT_TCP_FOUND_STRAY = 1 << 3, /* a datagram of no path or of another */
};

static inline struct weft_tcp_batch *weft_tcp_batch_of(const struct weft_list *node)
{
	return weft_container(node, struct weft_tcp_batch, entry);
}

/* Returns the oldest batch, or NULL. */
static inline struct weft_tcp_batch *weft_tcp_batches_first(const struct weft_tcp_batches *batches)
{
	return batches->count ? weft_tcp_batch_of(batches->list.next) : NULL;
}

/* Returns the stream position after the batch's last frame. */
static inline uint64_t weft_tcp_batch_end(const struct weft_tcp_batch *batch)
{
	return batch->position + batch->len - WEFT_TCP_BATCH_HDR;
}

/* Returns the most bytes of frames in a batch, for datagrams of @stride bytes. */
size_t weft_tcp_batch_max(size_t stride);
/*
 * Appends a batch with a copy of @frames, as datagrams of @stride bytes, of which the last may be
 * shorter. Returns those; or a length of 0, if the window is full or memory is short.
 */
struct iovec weft_tcp_batches_add(struct weft_tcp_batches *batches, struct weft_tcp_flow *flow,
				  uint64_t position, const struct iovec frames[2], size_t stride);
/* Removes the datagrams' prefixes from a batch, and returns the bytes that TCP has yet to take. */
struct iovec weft_tcp_batch_for_tcp(struct weft_tcp_batch *batch);
/* Unlinks @batch, and returns it. The caller frees it with free(). */
struct weft_tcp_batch *weft_tcp_batches_remove(struct weft_tcp_batches *batches,
					       struct weft_tcp_batch *batch);
void weft_tcp_batches_clear(struct weft_tcp_batches *batches);
/* Returns the newest batch if some of its datagrams have not arrived, or else NULL. */
struct weft_tcp_batch *weft_tcp_batches_partial(const struct weft_tcp_batches *batches);

/* Writes a probe of @stride bytes at @out, and returns it. */
struct iovec weft_tcp_make_probe(uint8_t *out, struct weft_tcp_flow *flow, size_t stride);
/* Adds the datagrams in @input to @batches. After WEFT_TCP_FOUND_LOSS the flow must be given up. */
unsigned int weft_tcp_reassemble(struct weft_tcp_batches *batches, struct weft_tcp_flow *flow,
				 struct iovec input);

#endif
