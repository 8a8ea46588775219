/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_atomic(3) calls. */
#include "api/xfer/rma_common.h"

/* One buffer of a call. */
struct buffer {
	const void *bytes;
	void *desc;
};

/* A call with one buffer of each kind. */
struct simple {
	enum weft_family family;
	uint64_t flags;
	fi_addr_t addr;
	struct fi_rma_ioc target;
	enum fi_datatype datatype;
	enum fi_op op;
	void *context;
	struct buffer operand;
	struct buffer result;
	struct buffer compare;
	uint64_t data;
};

/* Before 2.0, the value of FI_DIFF marked the end of the operations. */
WEFT_INLINE bool is_offered(const struct weft_domain *domain, enum weft_family family,
			    unsigned int datatype, unsigned int op)
{
	return weft_atomic_valid(datatype, op, family != WEFT_BASE) &&
	       weft_atomic_compares(op) == (family == WEFT_COMPARE) &&
	       (op != WEFT_DIFF ||
		FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(2, 0)));
}

static size_t bytes_of(size_t count, size_t size)
{
	return count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

/* Appends the buffers to @iov as bytes. They hold rma->len, unless they are the first to say. */
static int take_buffers(struct fid_ep *fid, struct weft_rma *rma,
			const struct weft_buffers *buffers, uint64_t access)
{
	const size_t size = weft_datatypes[rma->atomic.type].size;
	uint8_t *used = access == FI_READ ? &rma->result_count : &rma->source_count;
	struct iovec *iov = (access == FI_READ ? rma->results : rma->sources) + *used;
	size_t len;
	int ret;

	for (size_t i = 0; buffers->iov && i < weft_min(buffers->count, WEFT_IOV_MAX); i++)
		iov[i] = (struct iovec){ buffers->iov[i].addr,
					 bytes_of(buffers->iov[i].count, size) };
	ret = weft_api_measure(buffers->iov ? iov : NULL, buffers->count, &len);
	if (ret)
		return ret;
	if (!len || (rma->len && len != rma->len))
		return weft_refuse(
			EP_DATA, FI_EINVAL,
			"an atomic's vectors have the same number of elements, at least one\n");
	rma->len = len;
	*used += (uint8_t)buffers->count;
	return weft_descs_check(weft_api_ep_of(fid), iov, buffers->desc, buffers->count, access);
}

static int take_targets(struct fid_ep *fid, struct weft_rma *rma, const struct fi_msg_atomic *msg)
{
	const bool tagged = rma->ticket.flags & FI_TAGGED;
	size_t remote_len = 0;

	if (!msg->rma_iov || msg->rma_iov_count > (tagged ? 1 : WEFT_TARGETS_MAX))
		return weft_refuse(
			EP_DATA, FI_EINVAL,
			"%zu targets: rma_iov_limit is %d, and a tagged atomic has one\n",
			msg->rma_iov_count, WEFT_TARGETS_MAX);
	rma->target_count = (uint8_t)msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *target = &msg->rma_iov[i];
		const size_t len = bytes_of(target->count, weft_datatypes[msg->datatype].size);
		/* An offset too large for the wire becomes the largest, which no receive holds. */
		const uint64_t at = tagged ? weft_min(target->addr, WEFT_HOW_NUMBER_MAX) :
					     target->addr;

		rma->targets[i] = (struct weft_target){ target->key, 0, at, len };
		remote_len = weft_add_or_max(remote_len, len);
	}
	return weft_onesided_check(fid, rma, remote_len);
}

int weft_atomic_prepare(struct fid_ep *fid, struct weft_rma *rma,
			const struct weft_atomic_call *call, uint64_t flags)
{
	const struct fi_msg_atomic *msg = call->msg;
	const struct weft_buffers operands = { msg->msg_iov, msg->desc, msg->iov_count };
	const uint64_t source = FI_WRITE | (flags & FI_INJECT);
	int ret = 0;

	if (!is_offered(weft_api_ep_of(fid)->domain, call->family, msg->datatype, msg->op))
		return weft_refuse(EP_DATA, FI_EOPNOTSUPP,
				   "this call has no operation %d on datatype %d\n", msg->op,
				   msg->datatype);
	rma->ticket = (struct weft_ticket){ msg->context, flags, NULL };
	rma->atomic = (struct weft_atomic){ (uint8_t)msg->datatype, (uint8_t)msg->op };
	rma->terms = 0;
	rma->addr = msg->addr;
	rma->data = msg->data;
	rma->len = 0;
	rma->source_count = 0;
	rma->result_count = 0;
	if (msg->op != FI_ATOMIC_READ)
		ret = take_buffers(fid, rma, &operands, source);
	if (!ret && call->family == WEFT_COMPARE)
		ret = take_buffers(fid, rma, &call->compare, source);
	if (!ret && call->family != WEFT_BASE)
		ret = take_buffers(fid, rma, &call->result, FI_READ);
	return ret ? ret : take_targets(fid, rma, msg);
}

static WEFT_NOINLINE ssize_t post(struct fid_ep *fid, const struct weft_atomic_call *call,
				  uint64_t flags)
{
	struct weft_rma rma;
	const int ret = weft_atomic_prepare(fid, &rma, call, flags);

	return ret ? ret : weft_onesided_post(fid, &rma);
}

static WEFT_NOINLINE ssize_t post_simple_slowly(struct fid_ep *fid, struct simple call)
{
	const size_t count = call.target.count;
	const struct fi_ioc operand = { (void *)call.operand.bytes, count };
	const struct fi_ioc compare = { (void *)call.compare.bytes, count };
	const struct fi_ioc result = { (void *)call.result.bytes, count };
	const struct fi_msg_atomic msg = {
		&operand, &call.operand.desc, 1,       call.addr,    &call.target,
		1,	  call.datatype,      call.op, call.context, call.data
	};

	return post(fid,
		    &(struct weft_atomic_call){ call.family,
						&msg,
						{ &compare, &call.compare.desc, 1 },
						{ &result, &call.result.desc, 1 } },
		    call.flags);
}

WEFT_INLINE bool is_plain(const struct weft_api_ep *ep, struct buffer buffer)
{
	return buffer.bytes && weft_desc_idle(ep, buffer.desc);
}

/* @call is passed by value, so that the common case never has to store it. */
WEFT_INLINE ssize_t post_simple(struct fid_ep *fid, struct simple call)
{
	const struct weft_api_ep *ep = weft_api_ep_of(fid);

	if (weft_likely(is_offered(ep->domain, call.family, call.datatype, call.op) &&
			call.target.count - 1 < WEFT_PIO_BODY_MAX &&
			(call.op == FI_ATOMIC_READ || is_plain(ep, call.operand)) &&
			(call.family == WEFT_BASE || is_plain(ep, call.result)) &&
			(call.family != WEFT_COMPARE || is_plain(ep, call.compare)))) {
		const struct weft_brief brief = {
			.addr = call.addr,
			.context = call.context,
			.flags = call.flags,
			.key = call.target.key,
			.at = call.target.addr,
			.len = call.target.count * weft_datatypes[call.datatype].size,
			.data = call.data,
			.atomic = { (uint8_t)call.datatype, (uint8_t)call.op },
			.source = call.operand.bytes,
			.compare = call.compare.bytes,
			.result = (void *)call.result.bytes,
		};

		if (weft_likely(weft_onesided_short(fid, &brief)))
			return 0;
	}
	return post_simple_slowly(fid, call);
}

/* False unless the vector is one buffer of @count elements. */
WEFT_INLINE bool take_single(struct buffer *buffer, struct weft_buffers buffers, size_t count)
{
	if (buffers.count != 1 || !buffers.iov || buffers.iov->count != count)
		return false;
	*buffer = (struct buffer){ buffers.iov->addr, weft_desc_at(buffers.desc, 0) };
	return true;
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *fid, struct weft_atomic_call call, uint64_t flags)
{
	const struct fi_msg_atomic *msg = call.msg;
	const struct weft_buffers operands = { msg->msg_iov, msg->desc, msg->iov_count };
	const int ret = weft_onesided_flags(&flags, weft_family_flags(call.family));
	struct simple simple = { call.family,	   flags | weft_ep_of(fid)->tx.forced,
				 msg->addr,	   .datatype = msg->datatype,
				 .op = msg->op,	   .context = msg->context,
				 .data = msg->data };

	if (weft_unlikely(ret))
		return ret;
	if (weft_api_ep_of(fid)->needs_descs || msg->rma_iov_count != 1 || !msg->rma_iov)
		return post(fid, &call, simple.flags);
	simple.target = *msg->rma_iov;
	if ((msg->op != FI_ATOMIC_READ &&
	     !take_single(&simple.operand, operands, simple.target.count)) ||
	    (call.family != WEFT_BASE &&
	     !take_single(&simple.result, call.result, simple.target.count)) ||
	    (call.family == WEFT_COMPARE &&
	     !take_single(&simple.compare, call.compare, simple.target.count)))
		return post(fid, &call, simple.flags);
	return post_simple(fid, simple);
}

WEFT_INLINE uint64_t default_flags(struct fid_ep *fid, enum weft_family family)
{
	return weft_tx_flags(fid, weft_family_flags(family));
}

/* @head has all but the buffers, and the target's count. */
static ssize_t post_vectors(struct fid_ep *fid, struct simple head, struct weft_buffers operands,
			    struct weft_buffers result, struct weft_buffers compare)
{
	const struct weft_buffers *counted = head.family == WEFT_BASE ? &operands : &result;
	const struct fi_msg_atomic msg = {
		operands.iov,  operands.desc, operands.count, head.addr, &head.target, 1,
		head.datatype, head.op,	      head.context,   0
	};

	for (size_t i = 0; counted->iov && i < weft_min(counted->count, WEFT_IOV_MAX); i++)
		head.target.count = weft_add_or_max(head.target.count, counted->iov[i].count);
	return post(fid, &(struct weft_atomic_call){ head.family, &msg, compare, result },
		    head.flags);
}

/* What every call that takes no msg begins with, from its parameters of the same names. */
#define HEAD(family, count) \
	family, default_flags(ep, family), addr, { at, count, key }, datatype, op, \
		.context = context

static ssize_t base(struct fid_ep *ep, const void *buf, size_t count, void *desc, fi_addr_t addr,
		    uint64_t at, uint64_t key, enum fi_datatype datatype, enum fi_op op,
		    void *context)
{
	return post_simple(ep, (struct simple){ HEAD(WEFT_BASE, count), { buf, desc } });
}

static ssize_t basev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		     fi_addr_t addr, uint64_t at, uint64_t key, enum fi_datatype datatype,
		     enum fi_op op, void *context)
{
	return post_vectors(ep, (struct simple){ HEAD(WEFT_BASE, 0) },
			    (struct weft_buffers){ iov, desc, count }, (struct weft_buffers){ 0 },
			    (struct weft_buffers){ 0 });
}

static ssize_t basemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(ep, (struct weft_atomic_call){ WEFT_BASE, .msg = msg }, flags);
}

static ssize_t inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t addr, uint64_t at,
		      uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return post_simple(ep, (struct simple){ WEFT_BASE,
						FI_ATOMIC | FI_WRITE | FI_INJECT,
						addr,
						{ at, count, key },
						datatype,
						op,
						.operand = { buf, NULL } });
}

static ssize_t fetch(struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result,
		     void *result_desc, fi_addr_t addr, uint64_t at, uint64_t key,
		     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_simple(ep, (struct simple){ HEAD(WEFT_FETCH, count),
						{ buf, desc },
						{ result, result_desc } });
}

static ssize_t fetchv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		      struct fi_ioc *results, void **result_desc, size_t result_count,
		      fi_addr_t addr, uint64_t at, uint64_t key, enum fi_datatype datatype,
		      enum fi_op op, void *context)
{
	return post_vectors(ep, (struct simple){ HEAD(WEFT_FETCH, 0) },
			    (struct weft_buffers){ iov, desc, count },
			    (struct weft_buffers){ results, result_desc, result_count },
			    (struct weft_buffers){ 0 });
}

static ssize_t fetchmsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct fi_ioc *results,
			void **result_desc, size_t result_count, uint64_t flags)
{
	return post_msg(ep,
			(struct weft_atomic_call){
				WEFT_FETCH, msg, .result = { results, result_desc, result_count } },
			flags);
}

static ssize_t swap(struct fid_ep *ep, const void *buf, size_t count, void *desc,
		    const void *compare, void *compare_desc, void *result, void *result_desc,
		    fi_addr_t addr, uint64_t at, uint64_t key, enum fi_datatype datatype,
		    enum fi_op op, void *context)
{
	return post_simple(ep, (struct simple){ HEAD(WEFT_COMPARE, count),
						{ buf, desc },
						{ result, result_desc },
						{ compare, compare_desc } });
}

static ssize_t swapv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		     const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
		     struct fi_ioc *results, void **result_desc, size_t result_count,
		     fi_addr_t addr, uint64_t at, uint64_t key, enum fi_datatype datatype,
		     enum fi_op op, void *context)
{
	return post_vectors(ep, (struct simple){ HEAD(WEFT_COMPARE, 0) },
			    (struct weft_buffers){ iov, desc, count },
			    (struct weft_buffers){ results, result_desc, result_count },
			    (struct weft_buffers){ compares, compare_desc, compare_count });
}

static ssize_t swapmsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
		       const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
		       struct fi_ioc *results, void **result_desc, size_t result_count,
		       uint64_t flags)
{
	return post_msg(ep,
			(struct weft_atomic_call){ WEFT_COMPARE,
						   msg,
						   { compares, compare_desc, compare_count },
						   { results, result_desc, result_count } },
			flags);
}

int weft_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags)
{
	const uint64_t families = FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC;
	enum weft_family family = flags & FI_FETCH_ATOMIC ? WEFT_FETCH : WEFT_BASE;

	if ((flags & ~(families | FI_TAGGED)) || (flags & families) == families)
		return weft_refuse(
			DOMAIN, FI_EBADFLAGS,
			"fi_query_atomic takes FI_TAGGED, and FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC\n");
	if (flags & FI_COMPARE_ATOMIC)
		family = WEFT_COMPARE;
	if (!is_offered(weft_container(domain, struct weft_domain, fid), family, datatype, op))
		return -FI_EOPNOTSUPP;
	if (attr)
		*attr = (struct fi_atomic_attr){ WEFT_ATOMIC_MAX / weft_datatypes[datatype].size,
						 weft_datatypes[datatype].size };
	return 0;
}

static int valid(struct fid_ep *fid, enum weft_family family, enum fi_datatype datatype,
		 enum fi_op op, size_t *count)
{
	const struct weft_api_ep *ep = weft_api_ep_of(fid);

	if (!weft_ep_can(&ep->ep, weft_family_flags(family)) ||
	    !is_offered(ep->domain, family, datatype, op))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = WEFT_ATOMIC_MAX / weft_datatypes[datatype].size;
	return 0;
}

static int base_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, WEFT_BASE, datatype, op, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, WEFT_FETCH, datatype, op, count);
}

static int swap_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, WEFT_COMPARE, datatype, op, count);
}

struct fi_ops_atomic weft_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = base,
	.writev = basev,
	.writemsg = basemsg,
	.inject = inject,
	.readwrite = fetch,
	.readwritev = fetchv,
	.readwritemsg = fetchmsg,
	.compwrite = swap,
	.compwritev = swapv,
	.compwritemsg = swapmsg,
	.writevalid = base_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = swap_valid,
};
