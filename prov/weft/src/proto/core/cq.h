/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A completion queue.
 *
 * During fi_cq_read(), completions are written straight into the application's array. At other
 * times, and once that array is full, they go into a ring that grows as needed.
 *
 * Order:   completions and errors are read in the order written.
 * Threads: the caller holds the engine lock, unless a function's comment says otherwise.
 */
#ifndef WEFT_PROTO_CORE_CQ_H
#define WEFT_PROTO_CORE_CQ_H

#include <rdma/fi_eq.h>
#include <string.h>

#include "base/net/addr.h"
#include "proto/core/wait.h"

/* New transmit operations fail with -FI_EAGAIN while this many completions are unread. */
#define WEFT_CQ_MAX (1U << 21)

/* The fields that an error completion has beyond those of a successful one. */
struct weft_cq_error {
	int err; /* a positive errno, or an enum weft_nak */
	size_t olen; /* bytes of a truncated message that were dropped */
	size_t data_len;
	uint8_t data[WEFT_ADDR_MAX]; /* err_data: a peer's address */
};

/* A queued completion. */
struct weft_cqe {
	/* The other CQ formats are prefixes of the tagged format. */
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	struct weft_cq_error *error; /* from malloc(); NULL for a successful completion */
};

struct weft_cq {
	struct weft_wait wait;

	/* The application's array, during a read. */
	size_t room; /* free entries in the array; 0 outside a read, and while the ring is in use */
	size_t filled; /* entries written to the array */
	char *out; /* the next free entry */
	fi_addr_t *out_sources; /* the source addresses for fi_cq_readfrom(), or NULL */
	size_t entry_size; /* bytes per entry, in the CQ's format */

	struct weft_cqe *queue; /* the ring of unread completions */
	uint32_t head; /* free-running position of the oldest completion */
	uint32_t tail; /* free-running position after the newest completion */
	uint32_t size; /* capacity of the ring: 0 or a power of two */
	bool overrun; /* a completion was lost because memory was short */
};

/*
 * Initializes an empty CQ. Returns 0 or -FI_ENOMEM. Needs the control mutex, not the engine lock.
 */
int weft_cq_init(struct weft_cq *cq, struct weft_engines *engines, size_t entry_size,
		 bool may_sleep);
/*
 * Frees the CQ's unread completions and descriptors. Needs the control mutex, not the engine lock.
 */
void weft_cq_fini(struct weft_cq *cq, struct weft_engines *engines);

/* Appends a completion to the ring and wakes sleepers. Sets overrun if memory is short. */
void weft_cq_enqueue(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry, fi_addr_t source);
/* Like weft_cq_enqueue(), for an error completion. Copies @error. */
void weft_cq_write_error(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			 fi_addr_t source, const struct weft_cq_error *error);
/*
 * If the oldest completion is an error, moves it to @cqe and @error, and returns true. An overrun
 * is reported as FI_EOVERRUN once the ring is empty.
 */
bool weft_cq_take_error(struct weft_cq *cq, struct weft_cqe *cqe, struct weft_cq_error *error);

WEFT_INLINE uint32_t weft_cq_queued(const struct weft_cq *cq)
{
	return cq->tail - cq->head;
}

WEFT_INLINE struct weft_cqe *weft_cq_at(const struct weft_cq *cq, uint32_t position)
{
	return &cq->queue[position & (cq->size - 1)];
}

/* Whether the next completion to be read is an error. */
WEFT_INLINE bool weft_cq_error_next(const struct weft_cq *cq)
{
	return weft_cq_queued(cq) ? weft_cq_at(cq, cq->head)->error != NULL : cq->overrun;
}

static inline bool weft_cq_is_readable(const struct weft_cq *cq)
{
	return weft_cq_queued(cq) || cq->overrun;
}

/* Whether weft_cq_push() may be used: the ring has room, and no thread needs waking. */
WEFT_INLINE bool weft_cq_can_push(const struct weft_cq *cq)
{
	return weft_cq_queued(cq) != cq->size && !cq->wait.armed;
}

/* Appends a completion to the ring, without checking for room or waking a thread. */
WEFT_INLINE void weft_cq_push(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			      fi_addr_t source)
{
	*weft_cq_at(cq, cq->tail++) = (struct weft_cqe){ *entry, source, NULL };
}

/* Writes a completion into the application's array. cq->room must not be 0. */
WEFT_INLINE void weft_cq_write_direct(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
				      fi_addr_t source)
{
	struct fi_cq_tagged_entry *out = (void *)cq->out;
	const size_t size = cq->entry_size;

	cq->out += size;
	cq->room--;
	if (weft_unlikely(cq->out_sources))
		cq->out_sources[cq->filled] = source;
	cq->filled++;

	memcpy(&out->op_context, &entry->op_context, sizeof(void *));
	if (weft_unlikely(size == sizeof(struct fi_cq_entry)))
		return;
	out->flags = entry->flags;
	out->len = entry->len;
	if (weft_unlikely(size == sizeof(struct fi_cq_msg_entry)))
		return;
	out->buf = entry->buf;
	out->data = entry->data;
	if (weft_likely(size == sizeof(*out)))
		out->tag = entry->tag;
}

/* Writes a successful completion: into the application's array if possible, else to the ring. */
WEFT_INLINE void weft_cq_write(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			       fi_addr_t source)
{
	if (weft_likely(cq->room))
		weft_cq_write_direct(cq, entry, source);
	else
		weft_cq_enqueue(cq, entry, source);
}

/*
 * Starts a read into the array @out, and moves queued completions there, up to the first error.
 * Later completions go straight into the array until weft_cq_end_read().
 */
WEFT_INLINE void weft_cq_begin_read(struct weft_cq *cq, void *out, size_t count, fi_addr_t *sources)
{
	cq->out = out;
	cq->out_sources = sources;
	cq->room = count;
	for (; cq->head != cq->tail; cq->head++) {
		const struct weft_cqe *cqe = weft_cq_at(cq, cq->head);

		if (!cq->room || weft_unlikely(cqe->error)) {
			cq->room = 0;
			return;
		}
		weft_cq_write_direct(cq, &cqe->entry, cqe->source);
	}
}

/* Ends a read, and returns the number of entries written to the application's array. */
WEFT_INLINE size_t weft_cq_end_read(struct weft_cq *cq)
{
	const size_t filled = cq->filled;

	cq->room = 0;
	cq->filled = 0;
	return filled;
}

#endif
