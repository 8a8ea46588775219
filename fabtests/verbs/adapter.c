/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/adapter.h"

#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_EVENT (-1)
#define UNUSED_QPN 0xabcdef

#define REAL(name, version) ((__typeof__(&(name)))dlvsym(RTLD_NEXT, #name, "IBVERBS_" version))

static struct {
	atomic_uint pds, rc_qps, ud_qps, remote_access_qps, remote_mrs[2], failed_mrs, blocked,
		pkey_index, traffic_class;
	atomic_int live_mrs;
} counts;

static struct ibv_qp *_Atomic connected;
static atomic_bool use_bad_qpn;
static _Atomic double stalls[IBV_QPS_UNKNOWN];
static const uint16_t *_Atomic pkey_table;
static atomic_int pending_event = NO_EVENT;
static atomic_bool blocking;
static atomic_bool watching;
static void (*_Atomic before_failure)(void);
static atomic_uint failed_qpn;
static int (*real_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

struct adapter_counts adapter_counts(void)
{
	return (struct adapter_counts){ counts.pds,
					counts.rc_qps,
					counts.ud_qps,
					counts.remote_access_qps,
					{ counts.remote_mrs[0], counts.remote_mrs[1] },
					counts.failed_mrs,
					counts.blocked,
					counts.live_mrs,
					(uint16_t)counts.pkey_index,
					(uint8_t)counts.traffic_class };
}

void adapter_break_queue_pair(void)
{
	CHECK(connected);
	OK(REAL(ibv_modify_qp, "1.1")(connected, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				      IBV_QP_STATE));
}

void adapter_use_bad_qpn(bool wanted)
{
	use_bad_qpn = wanted;
}

void adapter_stall(enum ibv_qp_state state, double duration)
{
	stalls[state] = duration;
}

void adapter_block(bool wanted)
{
	blocking = wanted;
}

void adapter_watch_completions(void)
{
	watching = true;
}

void adapter_fail_rdma(void (*meanwhile)(void))
{
	before_failure = meanwhile;
}

void adapter_set_pkeys(const uint16_t *pkeys)
{
	pkey_table = pkeys;
}

void adapter_inject_event(enum ibv_event_type type)
{
	pending_event = (int)type;
}

uint64_t adapter_counter(const char *name)
{
	char text[128];
	FILE *file;

	snprintf(text, sizeof(text), "/sys/class/infiniband/rxe0/ports/1/hw_counters/lifespan");
	file = fopen(text, "we");
	CHECK(file && fputs("0", file) >= 0 && !fclose(file));
	snprintf(text, sizeof(text), "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s", name);
	file = fopen(text, "re");
	CHECK(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t len)
{
	const int ret = real_query_port(context, port, attr, len);
	const uint16_t *table = pkey_table;

	if (!ret && table) {
		for (attr->pkey_tbl_len = 0; table[attr->pkey_tbl_len];)
			attr->pkey_tbl_len++;
	}
	return ret;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
	const int count = real_poll_cq(cq, room, wcs);

	for (struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status != IBV_WC_SUCCESS || (wc->opcode & IBV_WC_RECV))
			continue;
		if (wc->qp_num == failed_qpn) {
			wc->status = IBV_WC_WR_FLUSH_ERR;
		} else if (wc->opcode != IBV_WC_SEND && before_failure) {
			atomic_exchange(&before_failure, NULL)();
			failed_qpn = wc->qp_num;
			wc->status = IBV_WC_RETRY_EXC_ERR;
		}
	}
	return count;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device, "1.1")(device);

	if (context && watching) {
		verbs_get_ctx(context)->create_cq_ex = NULL;
		real_poll_cq = context->ops.poll_cq;
		context->ops.poll_cq = poll_cq;
	}
	if (context && pkey_table) {
		real_query_port = verbs_get_ctx(context)->query_port;
		verbs_get_ctx(context)->query_port = query_port;
	}
	return context;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	const uint16_t *table = pkey_table;

	if (!table)
		return REAL(ibv_query_pkey, "1.1")(context, port_num, index, pkey);
	*pkey = htobe16(table[index]);
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	counts.pds++;
	return REAL(ibv_alloc_pd, "1.1")(context);
}

static void resolve_address(const struct ibv_ah_attr *path)
{
	counts.traffic_class = path->grh.traffic_class;
	counts.blocked += blocking;
	for (const double end = seconds() + WAIT_LIMIT; blocking; nap(0.002))
		CHECK(seconds() < end);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	resolve_address(attr);
	return REAL(ibv_create_ah, "1.1")(pd, attr);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (!blocking)
		return ((__typeof__(&rdma_get_cm_event))dlsym(RTLD_NEXT,
							      "rdma_get_cm_event"))(channel, event);
	counts.blocked++;
	errno = EAGAIN;
	return -1;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct ibv_qp_attr changed = *attr;

	if (attr_mask & IBV_QP_PKEY_INDEX) {
		++*(qp->qp_type == IBV_QPT_RC ? &counts.rc_qps : &counts.ud_qps);
		counts.remote_access_qps += (attr_mask & IBV_QP_ACCESS_FLAGS) &&
					    attr->qp_access_flags;
		counts.pkey_index = attr->pkey_index;
		changed.pkey_index = pkey_table ? 0 : attr->pkey_index;
	}
	if (attr_mask & IBV_QP_AV)
		resolve_address(&attr->ah_attr);
	if (stalls[attr->qp_state] > 0)
		nap(atomic_exchange(&stalls[attr->qp_state], 0));
	if (use_bad_qpn)
		changed.dest_qp_num = UNUSED_QPN;
	if (attr->qp_state == IBV_QPS_RTS)
		connected = qp;
	return REAL(ibv_modify_qp, "1.1")(qp, &changed, attr_mask);
}

static struct ibv_mr *count_registration(struct ibv_mr *mr, unsigned int access)
{
	counts.failed_mrs += !mr;
	counts.live_mrs += mr != NULL;
	counts.remote_mrs[0] += mr && (access & IBV_ACCESS_REMOTE_READ);
	counts.remote_mrs[1] += mr && (access & IBV_ACCESS_REMOTE_WRITE);
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	return count_registration(REAL(ibv_reg_mr_iova2, "1.8")(pd, addr, length, iova, access),
				  access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	counts.live_mrs--;
	return REAL(ibv_dereg_mr, "1.1")(mr);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	const int type = atomic_exchange(&pending_event, NO_EVENT);

	if (type == NO_EVENT)
		return REAL(ibv_get_async_event, "1.1")(context, event);
	*event = (struct ibv_async_event){ .element.port_num = 1,
					   .event_type = (enum ibv_event_type)type };
	return 0;
}
