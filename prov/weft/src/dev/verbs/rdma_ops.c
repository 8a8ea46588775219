/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMA on the program's own memory.
 *
 * A grant is registered at an iova made of a serial number and the low bits of its CPU address.
 * Drivers use an rkey again at once, and the serial number keeps the address of a grant that has
 * ended from reaching a later one.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/checker.h"
#include "base/log.h"
#include "dev/verbs/rc_conn.h"

/* Offers may wait any time, and must not pin all that the process may. */
#define HOLDS_MAX 256
/* Packets wait behind one. */
#define PIECE_MAX WEFT_MIB
#define SERIAL_SHIFT 40
/*
 * mlx4 chooses its translation blocks, of up to this size, from the CPU address, and then takes the
 * offset in a block from the iova. So the two must agree in all lower bits.
 */
#define TRANSLATION_BLOCK_MAX (UINT64_C(1) << 31)

#ifdef HAVE_IBV_WR_FLUSH
#define ACCESS_FLUSH (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)
#else
#define ACCESS_FLUSH 0
#endif

static_assert(WEFT_PLACE_MAX <= WEFT_SLOT_BYTES, "a write is placed from a slot");

struct hold {
	struct weft_hold hold;
	struct weft_list link;
	struct weft_verbs *verbs;
	struct ibv_mr *mr; /* NULL once it is void */

	/* Of a move. */
	uint32_t qp_id;
	uint32_t first; /* the numbers of its work requests, once any bytes are posted */
	uint32_t last;
	enum ibv_wr_opcode opcode;
	struct weft_rdma_addr remote;
	size_t posted;
};

static struct weft_way *way_of(struct weft_rdma *rdma)
{
	return weft_container(rdma, struct weft_way, rdma);
}

static struct hold *hold_of(struct weft_hold *hold)
{
	return weft_container(hold, struct hold, hold);
}

uint64_t weft_next_iova(uintptr_t address)
{
	static atomic_uint serial;

	return (uint64_t)(atomic_fetch_add(&serial, 1) % UINT16_MAX + 1) << SERIAL_SHIFT |
	       address % TRANSLATION_BLOCK_MAX;
}

static bool serves(const struct weft_way *way, enum weft_ability ability)
{
	return way->state == WEFT_WAY_OPEN && (way->abilities & ability);
}

static struct hold *take_hold(struct weft_verbs *verbs, struct iovec bytes, uint64_t address,
			      unsigned int access)
{
	struct hold *hold = verbs->hold_count < HOLDS_MAX ? calloc(1, sizeof(*hold)) : NULL;

	if (!hold)
		return NULL;
	hold->mr = ibv_reg_mr_iova2(verbs->tenancy.pd, bytes.iov_base, bytes.iov_len, address,
				    access);
	if (!hold->mr) {
		weft_info(EP_DATA,
			  "the adapter refuses %zu bytes (%s); packets carry them instead\n",
			  bytes.iov_len, strerror(errno));
		free(hold);
		return NULL;
	}
	hold->hold.ops = &weft_verbs_rdma_ops;
	hold->verbs = verbs;
	/* The adapter is about to fill them, unseen by a memory checker. */
	if ((access & IBV_ACCESS_LOCAL_WRITE) && !(access & ACCESS_FLUSH))
		weft_mark_written(bytes.iov_base, bytes.iov_len);
	weft_list_append(&verbs->holds, &hold->link);
	verbs->hold_count++;
	return hold;
}

static bool can_place(struct weft_rdma *rdma)
{
	return serves(way_of(rdma), WEFT_SERVES_PLACING) && way_of(rdma)->qp->places;
}

static struct weft_hold *grant(struct weft_rdma *rdma, struct iovec bytes, enum weft_grant grant)
{
	static const unsigned int access[] = {
		[WEFT_GRANT_READ] = IBV_ACCESS_REMOTE_READ,
		[WEFT_GRANT_WRITE] = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
		[WEFT_GRANT_PLACE] = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				     ACCESS_FLUSH,
	};
	const struct weft_way *way = way_of(rdma);
	const uint64_t iova = weft_next_iova((uintptr_t)bytes.iov_base);
	struct hold *hold = serves(way, WEFT_SERVES_MOVES) ?
				    take_hold(way->verbs, bytes, iova, access[grant]) :
				    NULL;

	if (!hold)
		return NULL;
	hold->hold.addr = (struct weft_rdma_addr){ iova, hold->mr->rkey };
	return &hold->hold;
}

static bool is_pending(const struct weft_qp *qp, uint32_t last)
{
	return qp && qp->failure == IBV_WC_SUCCESS && !weft_qp_has_done(qp, last);
}

/* Of the work requests numbered @first to @last, as the poll() of dev/rdma.h gives it. */
static int outcome(const struct weft_qp *qp, uint32_t first, uint32_t last)
{
	if (is_pending(qp, last))
		return -FI_EINPROGRESS;
	if (!qp)
		return -FI_EIO;
	/* A queue pair that weft has failed may have unread completions that tell more. */
	if (!weft_qp_has_done(qp, last))
		weft_queues_settle(qp->queues);
	if (weft_qp_has_done(qp, last))
		return 0;
	return qp->access_denied && qp->denied == first ? -FI_ECANCELED : -FI_EIO;
}

static struct weft_qp *qp_of(const struct hold *hold)
{
	return hold->mr && hold->qp_id ? weft_qp_find(&hold->verbs->queues, hold->qp_id) : NULL;
}

/* One piece is under way at a time. */
static int poll_hold(struct weft_hold *public)
{
	struct hold *hold = hold_of(public);
	struct weft_qp *qp = qp_of(hold);
	size_t len;
	int ret;

	if (!hold->qp_id)
		return hold->mr ? 0 : -FI_EIO;
	if (hold->posted) {
		ret = outcome(qp, hold->first, hold->last);
		if (ret || hold->posted == hold->mr->length)
			return ret;
	}
	if (!qp || qp->failure != IBV_WC_SUCCESS)
		return hold->posted ? -FI_EIO : -FI_ECANCELED;
	len = weft_min(hold->mr->length - hold->posted,
		       weft_min(PIECE_MAX, hold->verbs->tenancy.berth.message_max));
	ret = weft_qp_move(qp, hold->opcode,
			   (struct ibv_sge){ (uintptr_t)hold->mr->addr + hold->posted,
					     (uint32_t)len, hold->mr->lkey },
			   hold->remote.iova + hold->posted, hold->remote.rkey);
	if (ret == -EAGAIN)
		return -FI_EINPROGRESS;
	if (!hold->posted)
		hold->first = qp->posted;
	hold->last = qp->posted;
	hold->posted += len;
	return ret ? -FI_EIO : -FI_EINPROGRESS;
}

static struct weft_hold *move(struct weft_rdma *rdma, struct iovec bytes,
			      struct weft_rdma_addr remote, bool write)
{
	const struct weft_way *way = way_of(rdma);
	struct hold *hold = serves(way, WEFT_SERVES_MOVES) ?
				    take_hold(way->verbs, bytes, (uintptr_t)bytes.iov_base,
					      write ? 0 : IBV_ACCESS_LOCAL_WRITE) :
				    NULL;

	if (!hold)
		return NULL;
	hold->qp_id = way->qp->id;
	hold->opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	hold->remote = remote;
	return &hold->hold;
}

/* Work that has been posted can be taken back only with all that is on its queue pair. */
static void make_void(struct hold *hold)
{
	struct weft_qp *qp = qp_of(hold);

	if (hold->posted && is_pending(qp, hold->last)) {
		weft_qp_fail(qp);
		weft_way_stirred(qp);
	}
	if (hold->mr)
		ibv_dereg_mr(hold->mr);
	hold->mr = NULL;
}

static void release(struct weft_hold *public)
{
	struct hold *hold = hold_of(public);

	make_void(hold);
	weft_list_remove(&hold->link);
	hold->verbs->hold_count--;
	free(hold);
}

void weft_holds_void(struct weft_verbs *verbs)
{
	weft_list_each(node, &verbs->holds)
		make_void(weft_container(node, struct hold, link));
}

static int place(struct weft_rdma *rdma, enum weft_placing what, struct iovec bytes,
		 struct weft_rdma_addr remote, struct weft_place_ticket *ticket)
{
	struct weft_qp *qp = way_of(rdma)->qp;
	uint32_t before;
	int ret;

	if (!can_place(rdma) || (what == WEFT_PLACE_WORD && remote.iova % sizeof(uint64_t)))
		return -FI_EOPNOTSUPP;
	before = qp->posted;
	ret = weft_qp_place(qp, what, bytes, remote.iova, remote.rkey);
	if (qp->failure != IBV_WC_SUCCESS)
		weft_way_stirred(qp);
	/* Requests that the library gave an error for may still have gone: placed() fails them. */
	*ticket = (struct weft_place_ticket){ qp->id, before + 1, qp->posted };
	return qp->posted == before ? ret : 0;
}

static int placed(struct weft_rdma *rdma, struct weft_place_ticket ticket)
{
	return outcome(weft_qp_find(&way_of(rdma)->verbs->queues, ticket.qp_id), ticket.first,
		       ticket.last);
}

const struct weft_rdma_ops weft_verbs_rdma_ops = { grant,     move,  poll_hold, release,
						   can_place, place, placed };
