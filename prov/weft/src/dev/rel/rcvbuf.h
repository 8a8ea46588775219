/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receive buffer of a connection: puts the stream's bytes in order, and splits them into
 * records.
 *
 * Bytes that arrive in order are used in place. Only out-of-order bytes, and a record that spans
 * datagrams, are copied.
 *
 * Memory: at most WEFT_CREDIT_MAX for one buffer, and WEFT_RCVBUF_TOTAL_MAX for all the buffers of
 *         an endpoint. Data that does not fit is dropped, and the peer retransmits it.
 */
#ifndef WEFT_DEV_REL_RCVBUF_H
#define WEFT_DEV_REL_RCVBUF_H

#include "base/list.h"
#include "dev/rel/wire.h"

#define WEFT_RCVBUF_TOTAL_MAX (32 * WEFT_MIB)

enum weft_rcvbuf_result {
	WEFT_RCVBUF_IN_ORDER,
	WEFT_RCVBUF_FILLS_GAP,
	WEFT_RCVBUF_OUT_OF_ORDER,
	WEFT_RCVBUF_DUPLICATE,
	WEFT_RCVBUF_DROPPED
};

struct weft_reorder_queue;

struct weft_rcvbuf {
	/* In-order bytes that have not been split into records yet. */
	const uint8_t *bytes;
	uint32_t len;
	uint32_t bytes_end; /* stream offset at which bytes[len] would lie */
	uint32_t received; /* stream offset before which everything has arrived */
	uint32_t partial_len;
	uint8_t *partial; /* reassembly buffer for a record that spans datagrams */
	struct weft_reorder_queue *reorder; /* NULL unless out-of-order bytes are queued */
	size_t *total_queued; /* out-of-order bytes queued by all of the endpoint's buffers */

	/* The record that weft_rcvbuf_next() found. */
	const uint8_t *record;
	uint16_t record_len;
	uint16_t kind;
};

void weft_rcvbuf_init(struct weft_rcvbuf *buf, size_t *total_queued, uint32_t offset);
void weft_rcvbuf_clear(struct weft_rcvbuf *buf);
/* Frees the reassembly buffer if it is empty. No record may be in use. */
void weft_rcvbuf_trim(struct weft_rcvbuf *buf);

enum weft_rcvbuf_result weft_rcvbuf_add_slow(struct weft_rcvbuf *buf, uint32_t offset,
					     const uint8_t *bytes, uint32_t len);
int weft_rcvbuf_next_slow(struct weft_rcvbuf *buf);
/* Points *@ranges at the ranges queued beyond buf->received, in order. Returns their number. */
size_t weft_rcvbuf_sack_ranges(const struct weft_rcvbuf *buf,
			       const struct weft_sack_range **ranges);

/*
 * Adds @len bytes, not 0, at stream offset @offset. The last weft_rcvbuf_next() must have returned
 * 0, and @bytes must stay valid until it returns 0 again.
 */
WEFT_INLINE enum weft_rcvbuf_result weft_rcvbuf_add(struct weft_rcvbuf *buf, uint32_t offset,
						    const uint8_t *bytes, uint32_t len)
{
	if (weft_unlikely(offset != buf->received || buf->reorder))
		return weft_rcvbuf_add_slow(buf, offset, bytes, len);
	buf->bytes = bytes;
	buf->len = len;
	buf->bytes_end = buf->received = offset + len;
	return WEFT_RCVBUF_IN_ORDER;
}

/* Takes the next record if it lies whole at buf->bytes. Returns false otherwise. */
WEFT_INLINE bool weft_rcvbuf_take_whole(struct weft_rcvbuf *buf)
{
	uint32_t head, len;

	if (buf->len < WEFT_RECORD_HDR_LEN || weft_unlikely(buf->partial_len))
		return false;
	head = weft_record_hdr_get(buf->bytes);
	len = head >> 16;
	if (weft_unlikely(len > buf->len - WEFT_RECORD_HDR_LEN || len > WEFT_RECORD_MAX))
		return false;
	buf->record = buf->bytes + WEFT_RECORD_HDR_LEN;
	buf->record_len = (uint16_t)len;
	buf->kind = (uint16_t)head;
	buf->bytes += WEFT_RECORD_HDR_LEN + len;
	buf->len -= WEFT_RECORD_HDR_LEN + len;
	return true;
}

/*
 * Releases the current record and finds the next. Returns 1 if there is one, 0 if there is none,
 * -EPROTO or -ENOMEM.
 */
WEFT_INLINE int weft_rcvbuf_next(struct weft_rcvbuf *buf)
{
	if (weft_rcvbuf_take_whole(buf))
		return 1;
	return buf->len || buf->reorder ? weft_rcvbuf_next_slow(buf) : 0;
}

#endif
