/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/cq.h"

#include <stdlib.h>

#include "base/log.h"

#define FIRST_SIZE 64

int weft_cq_init(struct weft_cq *cq, struct weft_engines *engines, size_t entry_size,
		 bool may_sleep)
{
	*cq = (struct weft_cq){ .entry_size = entry_size };
	return weft_wait_init(&cq->wait, engines, may_sleep);
}

void weft_cq_fini(struct weft_cq *cq, struct weft_engines *engines)
{
	for (; cq->head != cq->tail; cq->head++)
		free(weft_cq_at(cq, cq->head)->error);
	free(cq->queue);
	weft_wait_fini(&cq->wait, engines);
}

static WEFT_COLD bool grow(struct weft_cq *cq)
{
	const uint32_t size = cq->size ? 2 * cq->size : FIRST_SIZE;
	struct weft_cqe *queue = size ? aligned_alloc(WEFT_CACHE_LINE, size * sizeof(*queue)) :
					NULL;

	if (!queue)
		return false;
	for (uint32_t i = 0; i < cq->size; i++)
		queue[i] = *weft_cq_at(cq, cq->head + i);
	free(cq->queue);
	cq->queue = queue;
	cq->head = 0;
	cq->tail = cq->size;
	cq->size = size;
	return true;
}

static WEFT_COLD void overrun(struct weft_cq *cq)
{
	if (!cq->overrun)
		weft_warn(CQ, "out of memory: a completion is lost\n");
	cq->overrun = true;
	weft_wait_changed(&cq->wait);
}

static bool append(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	if (weft_unlikely(weft_cq_queued(cq) == cq->size) && !grow(cq))
		return false;
	cq->room = 0;
	weft_cq_push(cq, entry, source);
	weft_wait_changed(&cq->wait);
	return true;
}

void weft_cq_enqueue(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	if (weft_unlikely(!append(cq, entry, source)))
		overrun(cq);
}

void weft_cq_write_error(struct weft_cq *cq, const struct fi_cq_tagged_entry *entry,
			 fi_addr_t source, const struct weft_cq_error *error)
{
	struct weft_cq_error *copy = malloc(sizeof(*copy));

	if (copy && append(cq, entry, source)) {
		*copy = *error;
		weft_cq_at(cq, cq->tail - 1)->error = copy;
	} else {
		free(copy);
		overrun(cq);
	}
}

bool weft_cq_take_error(struct weft_cq *cq, struct weft_cqe *cqe, struct weft_cq_error *error)
{
	if (!weft_cq_error_next(cq))
		return false;
	if (weft_cq_queued(cq)) {
		*cqe = *weft_cq_at(cq, cq->head++);
		*error = *cqe->error;
		free(cqe->error);
	} else {
		*cqe = (struct weft_cqe){ .source = FI_ADDR_NOTAVAIL };
		*error = (struct weft_cq_error){ .err = FI_EOVERRUN };
		cq->overrun = false;
	}
	cqe->error = error;
	return true;
}
