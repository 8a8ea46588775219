/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiving half of a link's stream: putting bytes in order, and finding the records in them.
 *
 * Bytes that come in order are used where they lie. Only what comes beyond a gap, and a record that
 * spans datagrams, is copied.
 *
 * Memory: at most WEFT_CREDIT_MAX for one inbox, and WEFT_INBOXES_MAX for all of a hub's. What
 *         does not fit is dropped, as the network might have.
 */
#ifndef WEFT_DEV_REL_RCVBUF_H
#define WEFT_DEV_REL_RCVBUF_H

#include "base/list.h"
#include "dev/rel/wire.h"

#define WEFT_INBOXES_MAX (32 * WEFT_MIB)

enum weft_arrival { WEFT_IN_ORDER, WEFT_FILLS_GAP, WEFT_EARLY, WEFT_DUPLICATE, WEFT_DROPPED };

struct weft_gaps;

struct weft_inbox {
	/* In order, and not made into records yet. */
	const uint8_t *bytes;
	uint32_t len;
	uint32_t opened; /* where those end in the stream */
	uint32_t received; /* all before this has come */
	uint32_t partial_len;
	uint8_t *partial;
	struct weft_gaps *gaps; /* NULL unless early bytes are kept */
	size_t *kept; /* by all of the hub's inboxes */

	/* The record that weft_inbox_next() found. */
	const uint8_t *record;
	uint16_t record_len;
	uint16_t kind;
};

void weft_inbox_init(struct weft_inbox *box, size_t *kept, uint32_t offset);
void weft_inbox_clear(struct weft_inbox *box);
/* Gives up memory that is not in use. No record is. */
void weft_inbox_trim(struct weft_inbox *box);

enum weft_arrival weft_inbox_add_slowly(struct weft_inbox *box, uint32_t offset,
					const uint8_t *bytes, uint32_t len);
int weft_inbox_next_slowly(struct weft_inbox *box);
/* What is held beyond received, in order. Returns how many. */
size_t weft_inbox_ranges(const struct weft_inbox *box, const struct weft_ack_range **ranges);

/* The last weft_inbox_next() found nothing. @bytes stay until that is so again. @len is not 0. */
WEFT_INLINE enum weft_arrival weft_inbox_add(struct weft_inbox *box, uint32_t offset,
					     const uint8_t *bytes, uint32_t len)
{
	if (weft_unlikely(offset != box->received || box->gaps))
		return weft_inbox_add_slowly(box, offset, bytes, len);
	box->bytes = bytes;
	box->len = len;
	box->opened = box->received = offset + len;
	return WEFT_IN_ORDER;
}

/* Takes a record that lies whole at the start of the bytes. */
WEFT_INLINE bool weft_inbox_take_whole(struct weft_inbox *box)
{
	uint32_t head, len;

	if (box->len < WEFT_RECORD_HEAD || weft_unlikely(box->partial_len))
		return false;
	head = weft_record_head_get(box->bytes);
	len = head >> 16;
	if (weft_unlikely(len > box->len - WEFT_RECORD_HEAD || len > WEFT_RECORD_MAX))
		return false;
	box->record = box->bytes + WEFT_RECORD_HEAD;
	box->record_len = (uint16_t)len;
	box->kind = (uint16_t)head;
	box->bytes += WEFT_RECORD_HEAD + len;
	box->len -= WEFT_RECORD_HEAD + len;
	return true;
}

/* Ends the last record. Returns 1 if there is another, 0 if not, -EPROTO or -ENOMEM. */
WEFT_INLINE int weft_inbox_next(struct weft_inbox *box)
{
	if (weft_inbox_take_whole(box))
		return 1;
	return box->len || box->gaps ? weft_inbox_next_slowly(box) : 0;
}

#endif
