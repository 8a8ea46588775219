/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "api/compat.h"
#include "api/completion/err_data.h"
#include "api/nosys.h"
#include "api/objects.h"
#include "base/clock.h"
#include "proto/ep/progress.h"
#include "proto/ep/sleep.h"

struct read {
	struct weft_cq *cq;
	void *buf;
	size_t count;
	fi_addr_t *sources;
};

static struct weft_api_cq *cq_of(struct fid *fid)
{
	return weft_container(fid, struct weft_api_cq, fid.fid);
}

WEFT_INLINE ssize_t read_locked(struct weft_cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	size_t filled;

	weft_cq_begin_read(cq, buf, count, sources);
	weft_wait_poll(&cq->wait);
	filled = weft_cq_end_read(cq);
	if (filled) {
		cq->wait.idle = 0;
		return (ssize_t)filled;
	}
	if (weft_unlikely(weft_cq_error_next(cq)))
		return -FI_EAVAIL;
	return weft_cq_queued(cq) ? 0 : -FI_EAGAIN;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	struct weft_cq *cq = &cq_of(&fid->fid)->cq;
	struct weft_engine *engine = weft_engine_lock(&cq->wait.member);
	ssize_t ret;

	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	ret = read_locked(cq, buf, count, sources);
	weft_wait_unlock(&cq->wait, engine);
	return ret;
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

static ssize_t try_read(void *arg)
{
	const struct read *read = arg;

	return read_locked(read->cq, read->buf, read->count, read->sources);
}

/* fi_cq_sreadfrom(). The threshold in @cond, which fi_cq(3) makes a hint, is ignored. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout)
{
	struct read read = { &cq_of(&fid->fid)->cq, buf, count, NULL };
	ssize_t ret;

	read.sources = sources;
	ret = weft_wait_for(&read.cq->wait, try_read, &read, weft_deadline(timeout));

	return ret == -FI_ETIMEDOUT || ret == -FI_EINTR ? -FI_EAGAIN : ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

/*
 * Returns whether the err_data of this error is the peer's address as text. FI_EADDRNOTAVAIL
 * (FI_SOURCE_ERR) carries an unterminated address in the domain's format instead. FI_ENOMSG,
 * FI_ECANCELED and FI_ETRUNC are routine, and programs often read them into an uninitialized entry.
 */
static bool err_data_is_peer_name(int prov_errno)
{
	const long err = labs(prov_errno);

	return err != FI_EADDRNOTAVAIL && err != FI_ENOMSG && err != FI_ECANCELED &&
	       err != FI_ETRUNC;
}

/*
 * Fills in the application's error entry, whose size depends on its API version and not on weft's
 * headers.
 */
static void fill_err_entry(struct weft_api_cq *cq, const struct weft_cqe *cqe,
			   struct fi_cq_err_entry *out)
{
	const uint32_t version = cq->domain->fabric->fid.api_version;
	const bool has_size = FI_VERSION_GE(version, FI_VERSION(1, 5));
	const struct weft_cq_error *error = cqe->error;

	memcpy(out, &cqe->entry, sizeof(cqe->entry));
	out->olen = error->olen;
	out->err = weft_nak_errno(error->err);
	out->prov_errno = error->err;
	weft_err_data_copy_out(error->data, error->data_len, err_data_is_peer_name(error->err),
			       cq->err_data, &out->err_data, has_size ? &out->err_data_size : NULL);
	if (FI_VERSION_GE(version, FI_VERSION(1, 20)))
		memcpy((char *)out + WEFT_ERR_ENTRY_1_5, &cqe->source, sizeof(cqe->source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out, uint64_t flags)
{
	struct weft_api_cq *cq = cq_of(&fid->fid);
	struct weft_engine *engine = weft_engine_lock(&cq->cq.wait.member);
	struct weft_cq_error error;
	struct weft_cqe cqe;
	bool found;

	if (!engine)
		return -FI_EOPBADSTATE;
	found = weft_cq_take_error(&cq->cq, &cqe, &error);
	if (found)
		fill_err_entry(cq, &cqe, out);
	/*
	 * A program that only uses FI_PEEK polls through error entries, and must yield the CPU like
	 * any other poller.
	 */
	weft_wait_unlock(&cq->cq.wait, engine);
	return found ? 1 : -FI_EAGAIN;
}

/*
 * fi_cq_signal() comes from a thread other than the reader, so it takes the engine's lock whatever
 * the threading model.
 */
static int cq_signal(struct fid_cq *fid)
{
	struct weft_wait *wait = &cq_of(&fid->fid)->cq.wait;
	struct weft_engine *engine = weft_engine_lock_remote(&wait->member);

	if (!engine)
		return -FI_EOPBADSTATE;
	weft_wait_interrupt(wait);
	weft_engine_unlock_remote(engine);
	return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return weft_api_strerror(prov_errno, err_data_is_peer_name(prov_errno) ? err_data : NULL,
				 buf, len);
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	return weft_waitobj_control(&cq_of(fid)->waitobj, command, arg);
}

static int cq_close(struct fid *fid)
{
	struct weft_api_cq *cq = cq_of(fid);
	struct weft_domain *domain = cq->domain;

	if (weft_control_lock(domain))
		return 0;
	if (cq->users)
		return weft_control_unlock(
			domain, weft_api_error(CQ, FI_EBUSY,
					       "an endpoint or a poll set still has the queue\n"));
	weft_waitobj_fini(&cq->waitobj);
	weft_cq_fini(&cq->cq, &domain->pd.engines);
	free(cq);
	domain->users--;
	return weft_control_unlock(domain, 0);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(cq_close),
	WEFT_NOSYS(fi_ops, bind),
	.control = cq_control,
};

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

static bool is_ready(struct weft_wait *wait)
{
	return weft_cq_is_readable(weft_container(wait, struct weft_cq, wait));
}

int weft_cq_trywait(struct fid *fid)
{
	return fid->ops == &fid_ops ? weft_waitobj_trywait(&cq_of(fid)->waitobj) : -FI_EINVAL;
}

struct weft_api_cq *weft_cq_from(struct fid *fid, const struct weft_domain *domain)
{
	return fid->ops == &fid_ops && cq_of(fid)->domain == domain ? cq_of(fid) : NULL;
}

static const size_t entry_sizes[] = {
	[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

size_t weft_cq_entry_size(enum fi_cq_format format)
{
	return entry_sizes[format];
}

static int check_attr(const struct fi_cq_attr *attr)
{
	if (!attr || attr->format >= WEFT_COUNT(entry_sizes) ||
	    attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return weft_api_error(CQ, FI_EINVAL, "unknown format or wait_cond\n");
	if (attr->flags & ~FI_AFFINITY)
		return weft_api_error(CQ, FI_EBADFLAGS,
				      "a completion queue takes FI_AFFINITY alone\n");
	return weft_waitobj_check(attr->wait_obj);
}

int weft_cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **fid,
		 void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	struct weft_api_cq *cq;
	int ret = check_attr(attr);

	if (!ret)
		ret = weft_control_lock(domain);
	if (ret)
		return ret;
	cq = weft_alloc_cache_aligned(sizeof(*cq));
	if (!cq)
		return weft_control_unlock(domain, -FI_ENOMEM);
	ret = weft_cq_init(&cq->cq, &domain->pd.engines, entry_sizes[attr->format],
			   attr->wait_obj != FI_WAIT_YIELD);
	if (ret)
		goto free_cq;
	cq->waitobj = (struct weft_waitobj){ .wait = &cq->cq.wait,
					     .kind = attr->wait_obj,
					     .is_ready = is_ready };
	ret = weft_waitobj_init(&cq->waitobj, attr->wait_set, domain->fabric);
	if (ret)
		goto fini_cq;

	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &fid_ops }, &cq_ops };
	cq->domain = domain;
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	/*
	 * FI_AFFINITY and wait_cond are advisory. Clearing them shows the caller that neither is in
	 * force.
	 */
	if (attr->flags & FI_AFFINITY)
		attr->flags &= ~FI_AFFINITY;
	if (attr->wait_cond != FI_CQ_COND_NONE)
		attr->wait_cond = FI_CQ_COND_NONE;
	domain->users++;
	*fid = &cq->fid;
	return weft_control_unlock(domain, 0);

fini_cq:
	weft_cq_fini(&cq->cq, &domain->pd.engines);
free_cq:
	free(cq);
	return weft_control_unlock(domain, ret);
}
