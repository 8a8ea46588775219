/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiving half of a link's stream: putting bytes in order, and finding the records in them.
 *
 * Bytes that come in order are used where they lie. Only what comes beyond a gap, and a record that
 * spans datagrams, is copied.
 *
 * Memory: at most WEFT_CREDIT_MAX for one inbox, and WEFT_RCVBUF_TOTAL_MAX for all of a hub's. What
 *         does not fit is dropped, as the network might have.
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
	/* In order, and not made into records yet. */
	const uint8_t *bytes;
	uint32_t len;
	uint32_t bytes_end; /* where those end in the stream */
	uint32_t received; /* all before this has come */
	uint32_t partial_len;
	uint8_t *partial;
	struct weft_reorder_queue *reorder; /* NULL unless early bytes are kept */
	size_t *total_queued; /* by all of the hub's inboxes */

	/* The record that weft_rcvbuf_next() found. */
	const uint8_t *record;
	uint16_t record_len;
	uint16_t kind;
};

void weft_rcvbuf_init(struct weft_rcvbuf *buf, size_t *total_queued, uint32_t offset);
void weft_rcvbuf_clear(struct weft_rcvbuf *buf);
/* Gives up memory that is not in use. No record is. */
void weft_rcvbuf_trim(struct weft_rcvbuf *buf);

enum weft_rcvbuf_result weft_rcvbuf_add_slow(struct weft_rcvbuf *buf, uint32_t offset,
					     const uint8_t *bytes, uint32_t len);
int weft_rcvbuf_next_slow(struct weft_rcvbuf *buf);
/* What is held beyond received, in order. Returns how many. */
size_t weft_rcvbuf_sack_ranges(const struct weft_rcvbuf *buf,
			       const struct weft_sack_range **ranges);

/* The last weft_rcvbuf_next() found nothing. @bytes stay until that is so again. @len is not 0. */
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

/* Takes a record that lies whole at the start of the bytes. */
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

/* Ends the last record. Returns 1 if there is another, 0 if not, -EPROTO or -ENOMEM. */
WEFT_INLINE int weft_rcvbuf_next(struct weft_rcvbuf *buf)
{
	if (weft_rcvbuf_take_whole(buf))
		return 1;
	return buf->len || buf->reorder ? weft_rcvbuf_next_slow(buf) : 0;
}

#endif
