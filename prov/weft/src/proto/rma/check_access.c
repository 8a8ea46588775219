/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/check_access.h"

static enum weft_refusal check_cq(const struct weft_ep *ep)
{
	if (!weft_ep_hears(ep))
		return WEFT_REFUSED_NO_CQ;
	return weft_cq_spilled(ep->rx.cq) < WEFT_CQ_MAX ? WEFT_ADMITTED : WEFT_REFUSED_CQ_FULL;
}

static enum weft_refusal check_elements(const struct weft_span *span, struct weft_atomic atomic)
{
	if (weft_span_medium(span) && weft_span_medium(span)->codec)
		return WEFT_REFUSED_BLOCKS_ATOMIC;
	for (size_t done = 0; done < span->len;) {
		const struct iovec place = weft_spans_at(span, 1, done);

		if (!weft_atomic_fits(atomic, place.iov_base, place.iov_len))
			return WEFT_REFUSED_ALIGNMENT;
		done += place.iov_len;
	}
	return WEFT_ADMITTED;
}

static enum weft_refusal check_span(const struct weft_job *job, const struct weft_span *span)
{
	const struct weft_medium *medium = weft_span_medium(span);

	if ((job->terms & WEFT_TERM_COMMIT) && !(medium && medium->store))
		return WEFT_REFUSED_VOLATILE;
	if (job->terms & WEFT_TERM_WORD)
		return check_elements(span, (struct weft_atomic){ FI_UINT64, FI_ATOMIC_WRITE });
	return job->kind & WEFT_PKT_ATOMIC ? check_elements(span, job->atomic) : WEFT_ADMITTED;
}

enum weft_refusal weft_job_admit(const struct weft_ep *ep, struct weft_job *job)
{
	const uint64_t rights = weft_rights_for(job->kind, job->atomic);
	enum weft_refusal refusal = job->kind & WEFT_PKT_DATA ? check_cq(ep) : WEFT_ADMITTED;

	if ((job->terms & WEFT_TERMS_BARE) && !job->count)
		return WEFT_ADMITTED;
	/* Only an endpoint that serves is stopped when the keys change, so no other may look. */
	if (!weft_ep_serves(ep, job->kind, rights))
		return ep->exiting ? WEFT_REFUSED_EXITING : WEFT_REFUSED_NO_CAPS;
	if (job->terms & job->peer->its_bans)
		return WEFT_REFUSED_SUPPRESSED;
	for (size_t i = 0; !refusal && i < job->count; i++) {
		refusal = weft_region_admit(
			weft_keys_find(&ep->pd->keys, job->targets[i].key), ep->owner,
			weft_peer_visitor(job->peer), &job->targets[i],
			job->terms & WEFT_TERM_FLUSH ? WEFT_REMOTE_FLUSH : rights, &job->spans[i]);
		if (!refusal)
			refusal = check_span(job, &job->spans[i]);
	}
	return refusal;
}
