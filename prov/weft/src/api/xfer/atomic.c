/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_atomic(3) calls. A short atomic on single buffers takes an inlined fast path. */
#include "api/xfer/rma_common.h"

/* A local buffer and its descriptor. */
struct buffer {
	const void *bytes;
	void *desc;
};

/*
 * The arguments of an atomic with one target, and one buffer each for operand, result and compare.
 */
struct single_call {
	enum weft_atomic_family family;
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

/*
 * Returns whether the calls of @family support @op on @datatype. FI_DIFF needs API version 2.0:
 * before that, its value marked the end of enum fi_op.
 */
WEFT_INLINE bool is_supported(const struct weft_domain *domain, enum weft_atomic_family family,
			      unsigned int datatype, unsigned int op)
{
	return weft_atomic_valid(datatype, op, family != WEFT_FAMILY_BASE) &&
	       weft_atomic_compares(op) == (family == WEFT_FAMILY_COMPARE) &&
	       (op != WEFT_DIFF ||
		FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(2, 0)));
}

static size_t bytes_of(size_t count, size_t size)
{
	return count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

/*
 * Checks @buffers, and appends them to the results (for FI_READ) or the sources of @args, with
 * their lengths in bytes. The first vector sets args->len, and later ones must have the same total.
 */
static int add_local_buffers(struct fid_ep *fid, struct weft_rma_args *args,
			     const struct weft_ioc_vec *buffers, uint64_t access)
{
	const size_t size = weft_datatypes[args->atomic.type].size;
	uint8_t *used = access == FI_READ ? &args->result_count : &args->source_count;
	struct iovec *iov = (access == FI_READ ? args->results : args->sources) + *used;
	size_t len;
	int ret;

	for (size_t i = 0; buffers->iov && i < weft_min(buffers->count, WEFT_IOV_MAX); i++)
		iov[i] = (struct iovec){ buffers->iov[i].addr,
					 bytes_of(buffers->iov[i].count, size) };
	ret = weft_api_check_iov(buffers->iov ? iov : NULL, buffers->count, &len);
	if (ret)
		return ret;
	if (!len || (args->len && len != args->len))
		return weft_api_error(
			EP_DATA, FI_EINVAL,
			"an atomic's vectors must have the same number of elements, at least one\n");
	args->len = len;
	*used += (uint8_t)buffers->count;
	return weft_descs_check(weft_api_ep_of(fid), iov, buffers->desc, buffers->count, access);
}

static int add_targets(struct fid_ep *fid, struct weft_rma_args *args,
		       const struct fi_msg_atomic *msg)
{
	const bool tagged = args->comp.flags & FI_TAGGED;
	size_t remote_len = 0;

	if (!msg->rma_iov || msg->rma_iov_count > (tagged ? 1 : WEFT_TARGETS_MAX))
		return weft_api_error(
			EP_DATA, FI_EINVAL,
			"%zu targets: rma_iov_limit is %d, and a tagged atomic has one\n",
			msg->rma_iov_count, WEFT_TARGETS_MAX);
	args->target_count = (uint8_t)msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *target = &msg->rma_iov[i];
		const size_t len = bytes_of(target->count, weft_datatypes[msg->datatype].size);
		/*
		 * A tagged atomic's offset is clamped to the wire format's limit, which lies beyond
		 * every receive buffer.
		 */
		const uint64_t raddr = tagged ? weft_min(target->addr, WEFT_OP_WORD_VALUE_MAX) :
						target->addr;

		args->targets[i] = (struct weft_rma_iov){ target->key, 0, raddr, len };
		remote_len = weft_add_saturating(remote_len, len);
	}
	return weft_api_rma_check(fid, args, remote_len);
}

int weft_api_atomic_prepare(struct fid_ep *fid, struct weft_rma_args *args,
			    const struct weft_atomic_call *call, uint64_t flags)
{
	const struct fi_msg_atomic *msg = call->msg;
	const struct weft_ioc_vec operands = { msg->msg_iov, msg->desc, msg->iov_count };
	const uint64_t source = FI_WRITE | (flags & FI_INJECT);
	int ret = 0;

	if (!is_supported(weft_api_ep_of(fid)->domain, call->family, msg->datatype, msg->op))
		return weft_api_error(EP_DATA, FI_EOPNOTSUPP,
				      "this call has no operation %d on datatype %d\n", msg->op,
				      msg->datatype);
	args->comp = (struct weft_comp_info){ msg->context, flags, NULL };
	args->atomic = (struct weft_atomic){ (uint8_t)msg->datatype, (uint8_t)msg->op };
	args->persist = 0;
	args->addr = msg->addr;
	args->data = msg->data;
	args->len = 0;
	args->source_count = 0;
	args->result_count = 0;
	if (msg->op != FI_ATOMIC_READ)
		ret = add_local_buffers(fid, args, &operands, source);
	if (!ret && call->family == WEFT_FAMILY_COMPARE)
		ret = add_local_buffers(fid, args, &call->compare, source);
	if (!ret && call->family != WEFT_FAMILY_BASE)
		ret = add_local_buffers(fid, args, &call->result, FI_READ);
	return ret ? ret : add_targets(fid, args, msg);
}

static WEFT_NOINLINE ssize_t post(struct fid_ep *fid, const struct weft_atomic_call *call,
				  uint64_t flags)
{
	struct weft_rma_args args;
	const int ret = weft_api_atomic_prepare(fid, &args, call, flags);

	return ret ? ret : weft_api_rma_post(fid, &args);
}

static WEFT_NOINLINE ssize_t post_single_slow(struct fid_ep *fid, struct single_call call)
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

WEFT_INLINE bool fast_path_allows(const struct weft_api_ep *ep, struct buffer buffer)
{
	return buffer.bytes && weft_desc_skips_check(ep, buffer.desc);
}

/*
 * Tries the fast path, and falls back to the general one. @call is passed by value, so that the
 * fast path never has to store it in memory.
 */
WEFT_INLINE ssize_t post_single(struct fid_ep *fid, struct single_call call)
{
	const struct weft_api_ep *ep = weft_api_ep_of(fid);

	if (weft_likely(
		    is_supported(ep->domain, call.family, call.datatype, call.op) &&
		    call.target.count - 1 < WEFT_PIO_BODY_MAX &&
		    (call.op == FI_ATOMIC_READ || fast_path_allows(ep, call.operand)) &&
		    (call.family == WEFT_FAMILY_BASE || fast_path_allows(ep, call.result)) &&
		    (call.family != WEFT_FAMILY_COMPARE || fast_path_allows(ep, call.compare)))) {
		const struct weft_rma_short_args args = {
			.addr = call.addr,
			.context = call.context,
			.flags = call.flags,
			.key = call.target.key,
			.raddr = call.target.addr,
			.len = call.target.count * weft_datatypes[call.datatype].size,
			.data = call.data,
			.atomic = { (uint8_t)call.datatype, (uint8_t)call.op },
			.source = call.operand.bytes,
			.compare = call.compare.bytes,
			.result = (void *)call.result.bytes,
		};

		if (weft_likely(weft_api_rma_post_fast(fid, &args)))
			return 0;
	}
	return post_single_slow(fid, call);
}

/* If @buffers is one buffer of @count elements, copies it to *@buffer and returns true. */
WEFT_INLINE bool get_single_buffer(struct buffer *buffer, struct weft_ioc_vec buffers, size_t count)
{
	if (buffers.count != 1 || !buffers.iov || buffers.iov->count != count)
		return false;
	*buffer = (struct buffer){ buffers.iov->addr, weft_desc_at(buffers.desc, 0) };
	return true;
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *fid, struct weft_atomic_call call, uint64_t flags)
{
	const struct fi_msg_atomic *msg = call.msg;
	const struct weft_ioc_vec operands = { msg->msg_iov, msg->desc, msg->iov_count };
	const int ret = weft_api_rma_flags(&flags, weft_family_flags(call.family));
	struct single_call single_call = {
		call.family,	  flags | weft_ep_of(fid)->tx.forced_flags,
		msg->addr,	  .datatype = msg->datatype,
		.op = msg->op,	  .context = msg->context,
		.data = msg->data
	};

	if (weft_unlikely(ret))
		return ret;
	if (weft_api_ep_of(fid)->needs_descs || msg->rma_iov_count != 1 || !msg->rma_iov)
		return post(fid, &call, single_call.flags);
	single_call.target = *msg->rma_iov;
	if ((msg->op != FI_ATOMIC_READ &&
	     !get_single_buffer(&single_call.operand, operands, single_call.target.count)) ||
	    (call.family != WEFT_FAMILY_BASE &&
	     !get_single_buffer(&single_call.result, call.result, single_call.target.count)) ||
	    (call.family == WEFT_FAMILY_COMPARE &&
	     !get_single_buffer(&single_call.compare, call.compare, single_call.target.count)))
		return post(fid, &call, single_call.flags);
	return post_single(fid, single_call);
}

WEFT_INLINE uint64_t default_flags(struct fid_ep *fid, enum weft_atomic_family family)
{
	return weft_tx_flags(fid, weft_family_flags(family));
}

/*
 * Posts an atomic that has vectors of buffers. @common holds the other arguments, except for the
 * target's element count, which is summed here.
 */
static ssize_t post_vectors(struct fid_ep *fid, struct single_call common,
			    struct weft_ioc_vec operands, struct weft_ioc_vec result,
			    struct weft_ioc_vec compare)
{
	const struct weft_ioc_vec *counted = common.family == WEFT_FAMILY_BASE ? &operands :
										 &result;
	const struct fi_msg_atomic msg = { operands.iov,    operands.desc,
					   operands.count,  common.addr,
					   &common.target,  1,
					   common.datatype, common.op,
					   common.context,  0 };

	for (size_t i = 0; counted->iov && i < weft_min(counted->count, WEFT_IOV_MAX); i++)
		common.target.count = weft_add_saturating(common.target.count,
							  counted->iov[i].count);
	return post(fid, &(struct weft_atomic_call){ common.family, &msg, compare, result },
		    common.flags);
}

/* Initializes a struct single_call, up to its buffers, from the enclosing function's parameters. */
#define COMMON_FIELDS(family, count) \
	family, default_flags(ep, family), addr, { raddr, count, key }, datatype, op, \
		.context = context

static ssize_t atomic_write(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			    fi_addr_t addr, uint64_t raddr, uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return post_single(ep, (struct single_call){ COMMON_FIELDS(WEFT_FAMILY_BASE, count),
						     { buf, desc } });
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			     fi_addr_t addr, uint64_t raddr, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_vectors(ep, (struct single_call){ COMMON_FIELDS(WEFT_FAMILY_BASE, 0) },
			    (struct weft_ioc_vec){ iov, desc, count }, (struct weft_ioc_vec){ 0 },
			    (struct weft_ioc_vec){ 0 });
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(ep, (struct weft_atomic_call){ WEFT_FAMILY_BASE, .msg = msg }, flags);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t addr,
			     uint64_t raddr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return post_single(ep, (struct single_call){ WEFT_FAMILY_BASE,
						     FI_ATOMIC | FI_WRITE | FI_INJECT,
						     addr,
						     { raddr, count, key },
						     datatype,
						     op,
						     .operand = { buf, NULL } });
}

static ssize_t atomic_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				void *result, void *result_desc, fi_addr_t addr, uint64_t raddr,
				uint64_t key, enum fi_datatype datatype, enum fi_op op,
				void *context)
{
	return post_single(ep, (struct single_call){ COMMON_FIELDS(WEFT_FAMILY_FETCH, count),
						     { buf, desc },
						     { result, result_desc } });
}

static ssize_t atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t addr, uint64_t raddr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_vectors(ep, (struct single_call){ COMMON_FIELDS(WEFT_FAMILY_FETCH, 0) },
			    (struct weft_ioc_vec){ iov, desc, count },
			    (struct weft_ioc_vec){ results, result_desc, result_count },
			    (struct weft_ioc_vec){ 0 });
}

static ssize_t atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   struct fi_ioc *results, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	return post_msg(
		ep,
		(struct weft_atomic_call){ WEFT_FAMILY_FETCH, msg,
					   .result = { results, result_desc, result_count } },
		flags);
}

static ssize_t atomic_compwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				const void *compare, void *compare_desc, void *result,
				void *result_desc, fi_addr_t addr, uint64_t raddr, uint64_t key,
				enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_single(ep, (struct single_call){ COMMON_FIELDS(WEFT_FAMILY_COMPARE, count),
						     { buf, desc },
						     { result, result_desc },
						     { compare, compare_desc } });
}

static ssize_t atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, const struct fi_ioc *compares, void **compare_desc,
				 size_t compare_count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t addr, uint64_t raddr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_vectors(ep, (struct single_call){ COMMON_FIELDS(WEFT_FAMILY_COMPARE, 0) },
			    (struct weft_ioc_vec){ iov, desc, count },
			    (struct weft_ioc_vec){ results, result_desc, result_count },
			    (struct weft_ioc_vec){ compares, compare_desc, compare_count });
}

static ssize_t atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compares, void **compare_desc,
				   size_t compare_count, struct fi_ioc *results, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	return post_msg(ep,
			(struct weft_atomic_call){ WEFT_FAMILY_COMPARE,
						   msg,
						   { compares, compare_desc, compare_count },
						   { results, result_desc, result_count } },
			flags);
}

int weft_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags)
{
	const uint64_t families = FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC;
	enum weft_atomic_family family = flags & FI_FETCH_ATOMIC ? WEFT_FAMILY_FETCH :
								   WEFT_FAMILY_BASE;

	if ((flags & ~(families | FI_TAGGED)) || (flags & families) == families)
		return weft_api_error(
			DOMAIN, FI_EBADFLAGS,
			"fi_query_atomic takes FI_TAGGED, and FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC\n");
	if (flags & FI_COMPARE_ATOMIC)
		family = WEFT_FAMILY_COMPARE;
	if (!is_supported(weft_container(domain, struct weft_domain, fid), family, datatype, op))
		return -FI_EOPNOTSUPP;
	if (attr)
		*attr = (struct fi_atomic_attr){ WEFT_ATOMIC_MAX / weft_datatypes[datatype].size,
						 weft_datatypes[datatype].size };
	return 0;
}

static int check_valid(struct fid_ep *fid, enum weft_atomic_family family,
		       enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	const struct weft_api_ep *ep = weft_api_ep_of(fid);

	if (!weft_ep_has_caps(&ep->ep, weft_family_flags(family)) ||
	    !is_supported(ep->domain, family, datatype, op))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = WEFT_ATOMIC_MAX / weft_datatypes[datatype].size;
	return 0;
}

static int atomic_writevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return check_valid(ep, WEFT_FAMILY_BASE, datatype, op, count);
}

static int atomic_readwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return check_valid(ep, WEFT_FAMILY_FETCH, datatype, op, count);
}

static int atomic_compwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return check_valid(ep, WEFT_FAMILY_COMPARE, datatype, op, count);
}

struct fi_ops_atomic weft_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
