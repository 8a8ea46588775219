/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/rx_request.h"

#include <errno.h>
#include <stdlib.h>

static bool take_brief(struct weft_job *job, struct weft_pkt *pkt, uint64_t how)
{
	struct weft_target *target = &job->targets[0];

	job->count = 1;
	*target = (struct weft_target){ .len = weft_how_number(how) };
	return !(pkt->kind & WEFT_PKT_LENT) && weft_pkt_take(pkt, &target->key) &&
	       weft_pkt_take(pkt, &target->addr) &&
	       (!(pkt->kind & WEFT_PKT_DATA) || weft_pkt_take(pkt, &job->data));
}

static bool take_long(struct weft_job *job, struct weft_pkt *pkt, uint64_t how)
{
	if (weft_how_number(how) > WEFT_TARGETS_MAX || !weft_pkt_take(pkt, &job->data) ||
	    !weft_pkt_take_offer(pkt, &job->offer))
		return false;
	job->count = (uint32_t)weft_how_number(how);
	for (size_t i = 0; i < job->count; i++) {
		struct weft_target *target = &job->targets[i];

		if (!weft_pkt_take(pkt, &target->key) || !weft_pkt_take(pkt, &target->secret) ||
		    !weft_pkt_take(pkt, &target->addr) || !weft_pkt_take(pkt, &target->len))
			return false;
	}
	return true;
}

static bool take_terms(struct weft_job *job, struct weft_pkt *pkt)
{
	uint64_t terms = 0;

	if ((pkt->kind & WEFT_PKT_TYPE) == WEFT_PKT_TERMS &&
	    (!weft_pkt_take(pkt, &terms) || !terms || terms > UINT8_MAX))
		return false;
	job->terms = (uint8_t)terms;
	return true;
}

static bool terms_are_sane(const struct weft_job *job)
{
	const bool bare = job->kind == (WEFT_PKT_TERMS | WEFT_PKT_LONG);

	switch (job->terms) {
	case WEFT_TERM_COMMIT:
		return weft_rights_for(job->kind, job->atomic) & FI_REMOTE_WRITE;
	case WEFT_TERM_FLUSH:
		return bare && job->count == 1;
	case WEFT_TERM_FLUSH | WEFT_TERM_COMMIT:
		return bare && job->count <= 1;
	case WEFT_TERM_WORD:
	case WEFT_TERM_WORD | WEFT_TERM_COMMIT:
		return bare && job->count == 1 && job->targets[0].len == WEFT_WORD;
	case WEFT_TERM_RESUME:
		return bare && !job->count;
	default:
		return false;
	}
}

/* Fills in what was asked, and how much is to come and to go. */
static bool parse(struct weft_job *job, struct weft_pkt *pkt)
{
	const uint16_t kind = pkt->kind;
	uint64_t how;

	job->data = 0;
	if (!take_terms(job, pkt) || !weft_pkt_take(pkt, &how) ||
	    !(kind & WEFT_PKT_LONG ? take_long : take_brief)(job, pkt, how))
		return false;
	job->kind = kind;
	job->atomic = weft_how_atomic(how);
	job->len = 0;
	if (job->terms && !terms_are_sane(job))
		return false;
	for (size_t i = 0; !(job->terms & WEFT_TERMS_BARE) && i < job->count; i++) {
		if (job->targets[i].len > WEFT_MSG_MAX - job->len)
			return false;
		job->len += job->targets[i].len;
	}
	job->body_len = kind & WEFT_PKT_LENT ? 0 : weft_body_len(kind, job->atomic, job->len);
	job->unsent = kind & WEFT_PKT_FETCH ? job->len : 0;
	if (kind & WEFT_PKT_ATOMIC)
		return !(kind & WEFT_PKT_LENT) && weft_atomic_sane(kind, job->atomic, job->len);
	return job->len || !(kind & WEFT_PKT_LENT);
}

static struct weft_job *arriving(const struct weft_peer *peer)
{
	struct weft_job *newest = weft_container(peer->jobs.prev, struct weft_job, link);

	return weft_list_empty(&peer->jobs) || newest->arrived == newest->body_len ? NULL : newest;
}

/* Makes room for what the job must keep. */
static int provide(struct weft_peer *peer, struct weft_job *job)
{
	const bool keeps = (job->kind & WEFT_PKT_ATOMIC) || !weft_list_empty(&peer->jobs);
	const size_t cost = weft_request_cost(job->kind, job->len, keeps ? job->body_len : 0);

	/* A request whose refusal has not left is still unanswered. */
	if (cost + peer->jobs_cost + (size_t)peer->refusals * WEFT_JOB_OVERHEAD > WEFT_WINDOW)
		return -EPROTO;
	job->cost = (uint32_t)cost;
	job->kept = cost > WEFT_JOB_OVERHEAD ? malloc(cost - WEFT_JOB_OVERHEAD) : NULL;
	return job->kept || cost == WEFT_JOB_OVERHEAD ? 0 : -FI_ENOMEM;
}

static void take_body(struct weft_ep *ep, struct weft_job *job, struct weft_body body)
{
	struct weft_peer *peer = job->peer;

	if (job->started)
		weft_job_place(job, job->arrived, body);
	else if (body.len)
		weft_copy(job->kept + job->arrived, body.bytes, body.len);
	job->arrived += body.len;
	if (job->arrived < job->body_len)
		return;
	/* A job behind another gets its turn when progress comes back to the peer. */
	if (peer->jobs.next == &job->link)
		weft_jobs_work(ep, peer);
	if (!weft_list_empty(&peer->jobs))
		weft_peer_keep_busy(ep, peer);
}

static int make_job(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct weft_job *job = weft_pool_get(&ep->jobs);
	int ret = -EPROTO;

	if (!job)
		return -FI_ENOMEM;
	if (!arriving(peer) && parse(job, pkt) && weft_pkt_body(pkt).len <= job->body_len)
		ret = provide(peer, job);
	if (ret) {
		weft_pool_put(&ep->jobs, job);
		return ret;
	}

	job->peer = peer;
	job->started = false;
	job->booked = false;
	job->arrived = 0;
	job->loan = (struct weft_loan){ 0 };
	job->stage = (struct weft_stage){ 0 };
	weft_list_init(&job->debts);
	weft_list_init(&job->active);
	weft_list_append(&peer->jobs, &job->link);
	peer->jobs_cost += job->cost;
	weft_count_seen(ep, job->kind);
	if (job->body_len && !job->kept)
		weft_job_start(ep, job);
	take_body(ep, job, weft_pkt_body(pkt));
	return 0;
}

int weft_serve_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const bool brief = (pkt->kind & ~(WEFT_PKT_FETCH | WEFT_PKT_ATOMIC)) == WEFT_PKT_REQUEST &&
			   pkt->len >= WEFT_BRIEF_HEAD;

	/* A device without rings brings even the common case here. */
	return brief && weft_serve_plain(ep, peer, pkt, pkt->kind) ? 0 : make_job(ep, peer, pkt);
}

int weft_serve_body(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);
	struct weft_job *job = arriving(peer);

	if (!job || body.len > job->body_len - job->arrived)
		return -EPROTO;
	take_body(ep, job, body);
	return 0;
}
