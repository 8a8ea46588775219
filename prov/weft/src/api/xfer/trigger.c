/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/xfer/trigger.h"

#include <rdma/fi_trigger.h>

#include "api/xfer/rma_common.h"

/*
 * Flags that a triggered operation cannot have: each would use the buffer or the context before the
 * trigger fires.
 */
#define UNDEFERRABLE_FLAGS (FI_INJECT | FI_PEEK | FI_CLAIM | FI_DISCARD)

/* Storage for the operation that a struct weft_task points to. */
union arguments {
	struct weft_op op;
	struct weft_rma_args args;
};

static struct weft_cntr *domain_cntr(const struct weft_domain *domain, struct fid_cntr *fid)
{
	struct weft_api_cntr *cntr = fid ? weft_cntr_from(&fid->fid, domain) : NULL;

	return cntr ? &cntr->cntr : NULL;
}

static int error_bad_cntr(void)
{
	return weft_api_error(CNTR, FI_EINVAL,
			      "triggers and deferred work need counters of the same domain\n");
}

int weft_api_trigger_post(struct fid_ep *fid, const struct weft_comp_info *comp,
			  const struct weft_task *task)
{
	const struct fi_triggered_context *context = comp->context;
	struct weft_domain *domain = weft_api_ep_of(fid)->domain;
	struct weft_trigger_cond cond;
	int ret;

	if (comp->flags & UNDEFERRABLE_FLAGS)
		return weft_api_error_flags(comp->flags & (UNDEFERRABLE_FLAGS | FI_TRIGGER));
	if (!context)
		return weft_api_error(EP_DATA, FI_EINVAL,
				      "FI_TRIGGER needs a fi_triggered_context\n");
	if (context->event_type != FI_TRIGGER_THRESHOLD)
		return weft_api_error(EP_DATA, FI_ENOSYS,
				      "the only trigger is FI_TRIGGER_THRESHOLD\n");
	cond = (struct weft_trigger_cond){ domain_cntr(domain, context->trigger.threshold.cntr),
					   context->trigger.threshold.threshold, NULL };
	ret = cond.cntr ? weft_control_lock(domain) : error_bad_cntr();
	return ret ? ret : weft_control_unlock(domain, weft_trigger_add(&domain->pd, &cond, task));
}

static int parse_ep(const struct weft_domain *domain, struct fid_ep *fid, uint64_t flags,
		    struct weft_task *task)
{
	if (!fid || !weft_ep_handle_from(&fid->fid, domain))
		return weft_api_error(DOMAIN, FI_EINVAL,
				      "deferred work needs an endpoint of the same domain\n");
	if (weft_ep_of(fid)->socket)
		return weft_api_error(DOMAIN, FI_ENOSYS,
				      "a socket endpoint takes no deferred work\n");
	if (flags & (UNDEFERRABLE_FLAGS | FI_MULTI_RECV))
		return weft_api_error(
			DOMAIN, FI_ENOSYS,
			"deferred work takes no FI_INJECT, FI_PEEK, FI_CLAIM, FI_DISCARD or FI_MULTI_RECV\n");
	task->ep = weft_ep_of(fid);
	return 0;
}

static int parse_msg(const struct weft_domain *domain, const struct fi_deferred_work *work,
		     struct weft_task *task, struct weft_op *op)
{
	const bool tagged = work->op_type == FI_OP_TSEND || work->op_type == FI_OP_TRECV;
	const bool sends = work->op_type == FI_OP_TSEND || work->op_type == FI_OP_SEND;
	struct fid_ep *ep = tagged ? work->op.tagged->ep : work->op.msg->ep;
	const uint64_t flags = tagged ? work->op.tagged->flags : work->op.msg->flags;
	void **desc = tagged ? work->op.tagged->msg.desc : work->op.msg->msg.desc;
	int ret = parse_ep(domain, ep, flags, task);

	*op = tagged ? weft_op_of_tagged(&work->op.tagged->msg) :
		       weft_op_of_msg(&work->op.msg->msg);
	task->kind = sends ? WEFT_TASK_SEND : WEFT_TASK_RECV;
	task->op = op;
	if (!ret)
		ret = (sends ? weft_api_send_flags : weft_api_recv_flags)(op, flags);
	return ret ? ret : (sends ? weft_api_check_send : weft_api_check_recv)(ep, op, desc);
}

static int parse_rma(const struct weft_domain *domain, const struct fi_deferred_work *work,
		     struct weft_task *task, struct weft_rma_args *args)
{
	const struct fi_op_rma *op = work->op.rma;
	uint64_t flags = op->flags;
	int ret = parse_ep(domain, op->ep, flags, task);

	if (!ret)
		ret = weft_api_rma_flags(&flags, FI_RMA | (work->op_type == FI_OP_READ ? FI_READ :
											 FI_WRITE));
	return ret ? ret : weft_api_rma_prepare(op->ep, args, &op->msg, flags);
}

#define BUFFERS(vector) \
	((struct weft_ioc_vec){ (vector).msg_iov, (vector).desc, (vector).iov_count })

static int parse_atomic(const struct weft_domain *domain, const struct fi_deferred_work *work,
			struct weft_task *task, struct weft_rma_args *args)
{
	const struct fi_op_compare_atomic *compare = work->op.compare_atomic;
	const struct fi_op_fetch_atomic *fetch = work->op.fetch_atomic;
	struct weft_atomic_call call;
	struct fid_ep *ep;
	uint64_t flags;
	int ret;

	if (work->op_type == FI_OP_COMPARE_ATOMIC) {
		call = (struct weft_atomic_call){ WEFT_FAMILY_COMPARE, &compare->msg,
						  BUFFERS(compare->compare),
						  BUFFERS(compare->fetch) };
		ep = compare->ep;
		flags = compare->flags;
	} else if (work->op_type == FI_OP_FETCH_ATOMIC) {
		call = (struct weft_atomic_call){ WEFT_FAMILY_FETCH, &fetch->msg,
						  .result = BUFFERS(fetch->fetch) };
		ep = fetch->ep;
		flags = fetch->flags;
	} else {
		call = (struct weft_atomic_call){ WEFT_FAMILY_BASE, .msg = &work->op.atomic->msg };
		ep = work->op.atomic->ep;
		flags = work->op.atomic->flags;
	}
	ret = parse_ep(domain, ep, flags, task);
	if (!ret)
		ret = weft_api_rma_flags(&flags, weft_family_flags(call.family));
	return ret ? ret : weft_api_atomic_prepare(ep, args, &call, flags);
}

static int parse_cntr_op(const struct weft_domain *domain, const struct fi_deferred_work *work,
			 struct weft_task *task)
{
	if (work->completion_cntr)
		return weft_api_error(CNTR, FI_EINVAL,
				      "work on a counter has no completion_cntr\n");
	task->kind = work->op_type == FI_OP_CNTR_SET ? WEFT_TASK_SET : WEFT_TASK_ADD;
	task->cntr = domain_cntr(domain, work->op.cntr->cntr);
	task->value = work->op.cntr->value;
	return task->cntr ? 0 : error_bad_cntr();
}

static int parse_task(const struct weft_domain *domain, const struct fi_deferred_work *work,
		      struct weft_task *task, union arguments *arguments)
{
	switch (work->op_type) {
	case FI_OP_RECV:
	case FI_OP_SEND:
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		return parse_msg(domain, work, task, &arguments->op);
	case FI_OP_READ:
	case FI_OP_WRITE:
		return parse_rma(domain, work, task, &arguments->args);
	case FI_OP_ATOMIC:
	case FI_OP_FETCH_ATOMIC:
	case FI_OP_COMPARE_ATOMIC:
		return parse_atomic(domain, work, task, &arguments->args);
	case FI_OP_CNTR_SET:
	case FI_OP_CNTR_ADD:
		return parse_cntr_op(domain, work, task);
	default:
		return weft_api_error(DOMAIN, FI_ENOSYS, "there is no work of op_type %d\n",
				      work->op_type);
	}
}

static int queue(struct weft_domain *domain, struct fi_deferred_work *work)
{
	const struct weft_trigger_cond cond = { domain_cntr(domain, work->triggering_cntr),
						work->threshold, &work->context };
	union arguments arguments;
	struct weft_task task = { WEFT_TASK_RMA, .args = &arguments.args,
				  .cntr = domain_cntr(domain, work->completion_cntr) };
	int ret;

	if (!cond.cntr || (work->completion_cntr && !task.cntr))
		return error_bad_cntr();
	if (!work->op.msg)
		return weft_api_error(DOMAIN, FI_EINVAL, "the deferred work has no op\n");
	ret = parse_task(domain, work, &task, &arguments);
	return ret ? ret : weft_trigger_add(&domain->pd, &cond, &task);
}

static int cancel(const struct weft_domain *domain, const struct fi_deferred_work *work)
{
	struct weft_cntr *cntr = domain_cntr(domain, work->triggering_cntr);
	struct weft_engine *engine;
	bool found;

	if (!cntr)
		return error_bad_cntr();
	engine = weft_engine_lock_remote(&cntr->wait.member);
	found = weft_trigger_cancel_work(cntr, &work->context);
	weft_engine_unlock_remote(engine);
	return found ? 0 : -FI_ENOENT;
}

static void flush_one(struct weft_cntr *cntr)
{
	struct weft_engine *engine = weft_engine_lock_remote(&cntr->wait.member);

	weft_triggers_flush_work(cntr);
	weft_engine_unlock_remote(engine);
}

/*
 * FI_FLUSH_WORK. fi_trigger(3) does not say how @arg names a counter, so it may be the fid_cntr, or
 * a fi_deferred_work that waits on the counter. NULL means all counters.
 */
static int flush(const struct weft_domain *domain, const void *arg)
{
	struct weft_cntr *named = NULL;

	weft_list_each(node, &domain->pd.cntrs) {
		struct weft_api_cntr *cntr = weft_container(node, struct weft_api_cntr, cntr.entry);

		if (!arg && cntr->cntr.triggers)
			flush_one(&cntr->cntr);
		if (arg == &cntr->fid)
			named = &cntr->cntr;
	}
	if (arg && !named) {
		struct fid_cntr *fid = ((const struct fi_deferred_work *)arg)->triggering_cntr;

		named = domain_cntr(domain, fid);
		if (!named)
			return error_bad_cntr();
	}
	if (named)
		flush_one(named);
	return 0;
}

int weft_deferred_work_control(struct weft_domain *domain, int command, void *arg)
{
	if (command == FI_FLUSH_WORK)
		return flush(domain, arg);
	if (!arg)
		return -FI_EINVAL;
	return command == FI_QUEUE_WORK ? queue(domain, arg) : cancel(domain, arg);
}
