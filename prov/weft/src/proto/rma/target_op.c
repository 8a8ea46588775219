/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/target_op.h"

#include <stdlib.h>

#include "base/barrier.h"
#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/persist/dirty_list.h"
#include "proto/rma/check_access.h"
#include "proto/rma/rkey_cache.h"

#define JOB(node) weft_container(node, struct weft_job, link)

void weft_job_place(struct weft_job *job, size_t offset, struct weft_body body)
{
	if (!job->refusal)
		job->refusal = weft_stage_write(&job->stage, job->spans, offset, body.bytes,
						body.len);
}

static bool modifies(const struct weft_job *job)
{
	return (weft_rights_for(job->kind, job->atomic) & FI_REMOTE_WRITE) &&
	       !(job->terms & WEFT_TERM_FLUSH);
}

static bool counted_before(const struct weft_job *job, size_t index)
{
	for (size_t i = 0; i < index; i++) {
		if (job->spans[i].region->root == job->spans[index].region->root)
			return true;
	}
	return false;
}

/* The job is done with its regions, and the application may see what it did. */
static void announce(struct weft_ep *ep, struct weft_job *job)
{
	const struct fi_cq_tagged_entry entry = {
		.flags = (job->kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : FI_RMA) | FI_REMOTE_CQ_DATA |
			 (job->kind & WEFT_PKT_FETCH ? FI_REMOTE_READ : FI_REMOTE_WRITE),
		.len = job->len,
		.data = job->data,
	};

	weft_list_detach(&job->active);
	for (size_t i = 0; modifies(job) && i < job->count; i++) {
		if (!counted_before(job, i))
			weft_cntr_count(job->spans[i].region->root->cntr, false);
	}
	if ((job->kind & WEFT_PKT_DATA) && weft_ep_hears(ep))
		weft_cq_write(ep->rx.cq, &entry, weft_book_id(job->peer));
	weft_count_served(ep, job->kind);
}

static bool book_span(struct weft_job *job, const struct weft_span *span)
{
	if (job->terms & WEFT_TERM_COMMIT)
		return weft_debts_add(&job->debts, span);
	return !weft_span_medium(span) || !weft_span_medium(span)->store || !modifies(job) ||
	       weft_ledger_add(&job->peer->ledger, span);
}

/* All its bytes have been placed. If it commits, their syncs begin. */
static void book(struct weft_ep *ep, struct weft_job *job)
{
	job->booked = true;
	for (size_t i = 0; !job->refusal && i < job->count; i++) {
		if (!book_span(job, &job->spans[i]))
			job->refusal = WEFT_REFUSED_NO_MEMORY;
	}
	if (weft_likely(!job->terms))
		return;
	if (job->terms & WEFT_TERM_RESUME) {
		job->peer->its_bans = 0;
		weft_ledger_forgive(job->peer->ledger);
	}
	if ((job->terms & WEFT_TERM_FLUSH) && !job->count)
		weft_ledger_close(&job->peer->ledger, &job->debts);
	else if (job->terms == (WEFT_TERM_FLUSH | WEFT_TERM_COMMIT) && !job->refusal)
		weft_ledger_take_retired(job->peer->ledger, &job->debts);
	/* Closing a region pays its debts, and these two have nothing to announce. */
	if (job->terms & (WEFT_TERM_FLUSH | WEFT_TERM_RESUME))
		weft_list_detach(&job->active);
	if ((job->terms & WEFT_TERM_FLUSH) && !(job->terms & WEFT_TERM_COMMIT))
		weft_fence_full();
	weft_debts_ask(&job->debts, ep->port.nudge_fd);
}

static enum weft_refusal apply_to(const struct weft_span *span, struct weft_atomic atomic,
				  struct weft_operands *with)
{
	if (weft_span_medium(span))
		return weft_medium_amend(weft_span_medium(span), weft_span_start(span), span->len,
					 atomic, with);
	for (size_t done = 0; done < span->len;) {
		const struct iovec place = weft_spans_at(span, 1, done);

		weft_atomic_apply(atomic, place.iov_base, place.iov_len, with);
		done += place.iov_len;
	}
	return WEFT_ADMITTED;
}

static void apply(struct weft_ep *ep, struct weft_job *job)
{
	struct weft_operands with = { job->kept, job->kept + job->len,
				      job->unsent ? job->kept + job->body_len : NULL };

	for (size_t i = 0; !job->refusal && i < job->count; i++)
		job->refusal = apply_to(&job->spans[i], job->atomic, &with);
	book(ep, job);
	if (!job->refusal && !job->terms)
		announce(ep, job);
}

/* Where a job's bytes lie, if that is one piece that DMA may reach; or NULL. */
static void *whole_of(const struct weft_job *job)
{
	const struct iovec place = weft_spans_at(job->spans, 1, 0);

	return place.iov_len == job->len && !weft_span_medium(job->spans) ? place.iov_base : NULL;
}

static void place_borrowed(struct weft_loan *loan, size_t offset, struct weft_body body)
{
	weft_job_place(weft_container(loan, struct weft_job, loan), offset, body);
}

static void loan_ended(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		       int error)
{
	struct weft_job *job = weft_container(loan, struct weft_job, loan);

	job->unsent = 0;
	if (error && !job->refusal)
		job->refusal = error == -WEFT_REFUSED_INTERRUPTED ? WEFT_REFUSED_INTERRUPTED :
								    WEFT_REFUSED_CLOSED;
	weft_peer_keep_busy(ep, peer);
}

/* A read that can be neither written to its place nor lent is streamed. */
static void start_loan(struct weft_ep *ep, struct weft_job *job)
{
	void *whole = whole_of(job);
	struct weft_peer *peer = job->peer;
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	struct weft_offer offer;

	job->loan = (struct weft_loan){ .place = place_borrowed,
					.ended = loan_ended,
					.at_most_once = true };
	if (!(job->kind & WEFT_PKT_FETCH)) {
		if (!weft_loan_borrow(ep, peer, &job->loan, &job->offer, job->len, whole))
			job->refusal = WEFT_REFUSED_NO_MEMORY;
	} else if (rdma) {
		if (whole && job->offer.where)
			job->loan.hold = rdma->ops->move(rdma, (struct iovec){ whole, job->len },
							 weft_offer_rdma_addr(&job->offer), true);
	} else if (whole && weft_loan_pays(peer->conn.chan, job->len) &&
		   weft_loan_can_guard(peer->conn.chan) &&
		   weft_loan_lend(ep, peer, &job->loan, (struct iovec){ whole, job->len }, true,
				  &offer)) {
		const uint64_t words[] = { peer->served, offer.id, offer.where };

		peer->served = 0;
		weft_note_send(ep, peer, WEFT_PKT_LEND, words, WEFT_COUNT(words));
	}
}

void weft_job_start(struct weft_ep *ep, struct weft_job *job)
{
	job->started = true;
	job->refusal = weft_job_admit(ep, job);
	if (job->refusal)
		return;
	weft_list_append(&ep->active_jobs, &job->active);
	if (weft_unlikely(job->terms & WEFT_TERMS_BARE) && job->count && job->peer->conn.chan->rdma)
		weft_lease_offer(ep, job->peer, job->spans[0].region);
	if (job->kind & WEFT_PKT_ATOMIC)
		apply(ep, job);
	else if (job->kind & WEFT_PKT_LENT)
		start_loan(ep, job);
	else if (job->terms & WEFT_TERM_WORD)
		weft_job_place(job, 0, (struct weft_body){ (uint8_t *)&job->data, WEFT_WORD });
	else
		weft_job_place(job, 0, (struct weft_body){ job->kept, job->arrived });
}

/* The job is refused if they cannot be had. */
static struct iovec results_at(struct weft_job *job, size_t offset)
{
	struct iovec results = { 0 };

	if (job->kind & WEFT_PKT_ATOMIC)
		return (struct iovec){ job->kept + job->body_len + offset, job->len - offset };
	job->refusal = weft_stage_read(&job->stage, job->spans, offset, &results);
	return results;
}

static size_t put_short_results(struct weft_job *job)
{
	uint8_t *results = weft_reply_reserve(job->peer, job->len);

	if (!results)
		return 0;
	for (size_t done = 0; done < job->len;) {
		const struct iovec piece = results_at(job, done);

		if (job->refusal)
			return 0;
		weft_copy(results + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
	weft_reply_commit(job->peer, results, job->len);
	return job->len;
}

/* Returns how many bytes went. */
static size_t put_results(struct weft_job *job)
{
	struct weft_peer *peer = job->peer;
	struct iovec rest;
	uint64_t head;
	ssize_t taken;

	if (job->len <= WEFT_PIO_BODY_MAX)
		return put_short_results(job);
	if (peer->note_count)
		return 0;
	rest = results_at(job, job->len - job->unsent);
	if (job->refusal)
		return 0;
	weft_put_word(&head, 0, peer->served);
	taken = weft_chan_put(peer->conn.chan, WEFT_PKT_ANSWER, &head, sizeof(head), rest.iov_base,
			      rest.iov_len);
	if (taken < 0)
		return 0;
	peer->served = 0;
	return (size_t)taken;
}

static void release(struct weft_ep *ep, struct weft_job *job)
{
	job->peer->jobs_cost -= job->cost;
	weft_list_remove(&job->link);
	weft_list_remove(&job->active);
	weft_hold_release(&job->loan.hold);
	weft_debts_drop(&job->debts);
	free(job->stage.bytes);
	free(job->kept);
	weft_pool_put(&ep->jobs, job);
}

/* A peer with the wrong key is the site's business. Other refusals are the program's. */
static WEFT_COLD void note_refusal(struct weft_ep *ep, const struct weft_job *job)
{
	const char *why = weft_text_of(job->refusal);
	char text[WEFT_ADDR_MAX];

	ep->refusals_sent++;
	job->peer->its_bans |= weft_bans_for(job->kind, job->terms);
	if (job->refusal == WEFT_REFUSED_AUTH_KEY)
		weft_pass_refuse(&ep->port.pass, weft_addr_text(&job->peer->conn.addr, text), why);
	else
		weft_info(EP_DATA, "refused a peer's access: %s\n", why);
}

/* @answered is whether its results have done that. */
static void finish(struct weft_ep *ep, struct weft_job *job, bool answered)
{
	struct weft_peer *peer = job->peer;

	if (job->refusal) {
		const uint64_t words[] = { peer->served, job->refusal };

		note_refusal(ep, job);
		peer->served = 0;
		weft_note_send(ep, peer, WEFT_PKT_REFUSAL, words, WEFT_COUNT(words));
	} else {
		if (!weft_list_empty(&job->active))
			announce(ep, job);
		peer->served += !answered;
	}
	release(ep, job);
}

static void park(struct weft_ep *ep, struct weft_job *job)
{
	struct weft_peer *peer = job->peer;
	const uint64_t served = peer->served;

	peer->served = 0;
	weft_note_send(ep, peer, WEFT_PKT_PARKED, &served, 1);
	weft_list_move(&peer->parked, &job->link);
	/* The window does not count it. */
	free(job->stage.bytes);
	job->stage.bytes = NULL;
	weft_peer_keep_busy(ep, peer);
}

/* Ends the oldest parked jobs whose debts are paid, up to one that fails. Returns whether any. */
static bool unpark(struct weft_ep *ep, struct weft_peer *peer)
{
	enum weft_refusal refusal = WEFT_ADMITTED;
	uint64_t count = 0;

	weft_list_each(node, &peer->parked) {
		struct weft_job *job = JOB(node);

		if (refusal || !weft_debts_collect(&job->debts, &job->refusal))
			break;
		refusal = job->refusal;
		if (refusal)
			note_refusal(ep, job);
		else if (!weft_list_empty(&job->active))
			announce(ep, job);
		count += !refusal;
		release(ep, job);
	}
	if (count || refusal)
		weft_note_send(ep, peer, WEFT_PKT_SYNCED, (uint64_t[]){ count, refusal }, 2);
	return count || refusal;
}

static bool may_start(const struct weft_job *job)
{
	if (job->terms & WEFT_TERM_WORD)
		return weft_list_empty(&job->peer->parked);
	return job->arrived == job->body_len || !(job->kind & WEFT_PKT_ATOMIC);
}

/* Gets on with writing a read's results to the peer. If that fails, they are all still unsent. */
static bool has_moved(struct weft_job *job)
{
	const int ret = job->loan.hold->ops->poll(job->loan.hold);

	if (ret == -FI_EINPROGRESS)
		return false;
	if (!ret)
		job->unsent = 0;
	weft_hold_release(&job->loan.hold);
	return true;
}

/* Returns whether others may follow. *@moved grows by the bytes sent, and by one for any step. */
static bool work(struct weft_ep *ep, struct weft_job *job, size_t *moved)
{
	bool answered = false;

	if (!job->started && may_start(job)) {
		weft_job_start(ep, job);
		++*moved;
	}
	if (!job->started || job->arrived != job->body_len || weft_loan_open(&job->loan) ||
	    (job->loan.hold && !has_moved(job)))
		return false;
	if (!job->booked)
		book(ep, job);
	if (weft_unlikely(job->terms & WEFT_TERM_COMMIT) && !job->refusal) {
		const bool paid = weft_list_empty(&job->peer->parked) &&
				  weft_debts_collect(&job->debts, &job->refusal);

		/* Results come only in their turn, so a job that has any waits where it is. */
		if (!job->unsent && !paid) {
			park(ep, job);
			++*moved;
			return true;
		}
		if (!paid)
			return false;
	}
	while (job->unsent && !job->refusal) {
		const size_t sent = *moved < WEFT_STREAM_BURST ? put_results(job) : 0;

		if (!sent && !job->refusal)
			return false;
		job->unsent -= sent;
		*moved += sent;
		answered = true;
	}
	finish(ep, job, answered);
	++*moved;
	return true;
}

/*
 * It stops only at a job that lasts or is still arriving. The initiator counts on that: once it has
 * the answers to all that last, nothing is kept here.
 */
bool weft_jobs_work(struct weft_ep *ep, struct weft_peer *peer)
{
	size_t moved = 0;

	while (weft_unlikely(!weft_list_empty(&peer->parked)) && unpark(ep, peer))
		moved++;
	weft_list_each(node, &peer->jobs) {
		if (!work(ep, JOB(node), &moved))
			break;
	}
	return moved;
}

void weft_jobs_drop(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_list debts;

	weft_list_splice(&peer->jobs, &peer->parked);
	weft_list_each(node, &peer->jobs)
		release(ep, JOB(node));
	weft_list_init(&debts);
	weft_ledger_close(&peer->ledger, &debts);
	weft_debts_drop(&debts);
	peer->served = 0;
	peer->its_bans = 0;
}

static bool uses(const struct weft_job *job, const struct weft_region *region)
{
	for (size_t i = 0; i < job->count; i++) {
		if (job->spans[i].region == region)
			return true;
	}
	return false;
}

bool weft_jobs_evict(struct weft_ep *ep, const struct weft_region *region)
{
	bool evicted = false;

	weft_list_each(node, &ep->active_jobs) {
		struct weft_job *job = weft_container(node, struct weft_job, active);

		if (region && !uses(job, region))
			continue;
		weft_list_detach(node);
		job->refusal = region ? WEFT_REFUSED_CLOSED : WEFT_REFUSED_EXITING;
		weft_loan_call_in(job->peer, &job->loan);
		weft_peer_keep_busy(ep, job->peer);
		evicted = true;
	}
	return evicted;
}
