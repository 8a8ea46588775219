/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A completion queue.
 *
 * While the application reads, completions are written straight into its array. At other times,
 * and once that is full, they spill into a queue that grows rather than drops one.
 *
 * Order:   entries and errors come out in the order written.
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_CORE_CQ_H
#define WEFT_PROTO_CORE_CQ_H

#include <rdma/fi_eq.h>
#include <string.h>

#include "base/net/addr.h"
#include "proto/core/wait.h"

/* New sends are refused with -FI_EAGAIN while this many completions are unread. */
#define WEFT_CQ_MAX (1U << 21)

struct weft_cq_error {
	int err; /* a positive errno, or a refusal */
	size_t olen;
	size_t data_len;
	uint8_t data[WEFT_ADDR_MAX];
};

struct weft_cqe {
	/* Every other format is a prefix of this one. */
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	struct weft_cq_error *error;
};

struct weft_cq {
	struct weft_wait wait;

	/* The reader's array. There is room only while nothing is spilled. */
	size_t room;
	size_t filled;
	char *out;
	fi_addr_t *out_sources;
	size_t entry_size;

	struct weft_cqe *queue;
	uint32_t head;
	uint32_t tail;
	uint32_t size; /* a power of two */
	bool overrun; /* a completion was lost for want of memory */
};

/* These two need the control mutex instead. */
int weft_cq_init(struct weft_cq *cq, struct weft_engines *engines, size_t entry_size,
		 bool may_sleep);
void weft_cq_fini(struct weft_cq *cq, struct weft_engines *engines);

void weft_cq_enqueue(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry, fi_addr_t source);
void weft_cq_write_error(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			 fi_addr_t source, const struct weft_cq_error *error);
/* Takes the oldest completion if it is an error. */
bool weft_cq_take_error(struct weft_cq *cq, struct weft_cqe *cqe, struct weft_cq_error *error);

WEFT_INLINE uint32_t weft_cq_queued(const struct weft_cq *cq)
{
	return cq->tail - cq->head;
}

WEFT_INLINE struct weft_cqe *weft_cq_at(const struct weft_cq *cq, uint32_t position)
{
	return &cq->queue[position & (cq->size - 1)];
}

/* Whether the next thing to read is an error. */
WEFT_INLINE bool weft_cq_error_next(const struct weft_cq *cq)
{
	return weft_cq_queued(cq) ? weft_cq_at(cq, cq->head)->error != NULL : cq->overrun;
}

static inline bool weft_cq_is_readable(const struct weft_cq *cq)
{
	return weft_cq_queued(cq) || cq->overrun;
}

/* Whether weft_cq_push() may be used. */
WEFT_INLINE bool weft_cq_can_push(const struct weft_cq *cq)
{
	return weft_cq_queued(cq) != cq->size && !cq->wait.armed;
}

WEFT_INLINE void weft_cq_push(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			      fi_addr_t source)
{
	*weft_cq_at(cq, cq->tail++) = (struct weft_cqe){ *entry, source, NULL };
}

/* The reader's array has room. */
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

WEFT_INLINE void weft_cq_write(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			       fi_addr_t source)
{
	if (weft_likely(cq->room))
		weft_cq_write_direct(cq, entry, source);
	else
		weft_cq_enqueue(cq, entry, source);
}

/* Lends the queue an array, and moves into it what was spilled. */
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

/* Returns how many entries the array has been given. */
WEFT_INLINE size_t weft_cq_end_read(struct weft_cq *cq)
{
	const size_t filled = cq->filled;

	cq->room = 0;
	cq->filled = 0;
	return filled;
}

#endif
