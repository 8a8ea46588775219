/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMA on the program's own memory.
 *
 * A grant's name is its rkey, a serial number, and the offset of its first byte in its page. The
 * last two make its address, so no pointer is told. Drivers use an rkey again at once, and the
 * serial number keeps the name of a grant that has ended from opening a later one.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "dev/verbs/way.h"

/* Offers may wait any time, and must not pin all that the process may. */
#define HOLDS_MAX 256
/* Packets wait behind one. */
#define PIECE_MAX WEFT_MIB
#define SERIAL_SHIFT 40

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
	uint32_t awaited; /* how many of the queue pair's requests */
	enum ibv_wr_opcode opcode;
	uint64_t remote;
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

static uint32_t rkey_of(uint64_t where)
{
	return (uint32_t)(where >> 32);
}

static uint64_t start_of(uint64_t where)
{
	return (uint64_t)(uint16_t)(where >> 16) << SERIAL_SHIFT | (uint16_t)where;
}

/* All but the rkey. */
static uint32_t next_name(const void *bytes)
{
	static atomic_uint serial;

	return (atomic_fetch_add(&serial, 1) % UINT16_MAX + 1) << 16 |
	       (uint32_t)((uintptr_t)bytes % (size_t)getpagesize());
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
	const uint32_t name = next_name(bytes.iov_base);
	struct hold *hold = serves(way, WEFT_SERVES_MOVES) ?
				    take_hold(way->verbs, bytes, start_of(name), access[grant]) :
				    NULL;

	if (!hold)
		return NULL;
	hold->hold.where = (uint64_t)hold->mr->rkey << 32 | name;
	return &hold->hold;
}

static int outcome(const struct weft_qp *qp, uint32_t awaited)
{
	if (qp && weft_qp_has_done(qp, awaited))
		return 0;
	return qp && qp->failure == IBV_WC_SUCCESS ? -FI_EINPROGRESS : -FI_EIO;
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
	ret = outcome(qp, hold->awaited);
	if (ret || hold->posted == hold->mr->length)
		return ret;
	len = weft_min(hold->mr->length - hold->posted,
		       weft_min(PIECE_MAX, hold->verbs->tenancy.berth.message_max));
	ret = weft_qp_move(qp, hold->opcode,
			   (struct ibv_sge){ (uintptr_t)hold->mr->addr + hold->posted,
					     (uint32_t)len, hold->mr->lkey },
			   start_of(hold->remote) + hold->posted, rkey_of(hold->remote));
	if (!ret) {
		hold->posted += len;
		hold->awaited = qp->posted;
	}
	return ret == -EIO ? -FI_EIO : -FI_EINPROGRESS;
}

static struct weft_hold *move(struct weft_rdma *rdma, struct iovec bytes, uint64_t where,
			      bool write)
{
	const struct weft_way *way = way_of(rdma);
	struct hold *hold = serves(way, WEFT_SERVES_MOVES) ?
				    take_hold(way->verbs, bytes, (uintptr_t)bytes.iov_base,
					      write ? 0 : IBV_ACCESS_LOCAL_WRITE) :
				    NULL;

	if (!hold)
		return NULL;
	hold->qp_id = way->qp->id;
	hold->awaited = way->qp->done;
	hold->opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	hold->remote = where;
	return &hold->hold;
}

/* Work that has been posted can be taken back only with all that is on its queue pair. */
static void make_void(struct hold *hold)
{
	struct weft_qp *qp = qp_of(hold);

	if (outcome(qp, hold->awaited) == -FI_EINPROGRESS) {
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

static int place(struct weft_rdma *rdma, enum weft_placing what, struct iovec bytes, uint64_t where,
		 uint64_t offset, uint64_t *ticket)
{
	const struct weft_way *way = way_of(rdma);
	const uint64_t remote = start_of(where) + offset;
	int ret;

	if (!can_place(rdma) || (what == WEFT_PLACE_WORD && remote % sizeof(uint64_t)))
		return -FI_EOPNOTSUPP;
	ret = weft_qp_place(way->qp, what, bytes, remote, rkey_of(where));
	*ticket = (uint64_t)way->qp->id << 32 | way->qp->posted;
	return ret;
}

static int placed(struct weft_rdma *rdma, uint64_t ticket)
{
	return outcome(weft_qp_find(&way_of(rdma)->verbs->queues, (uint32_t)(ticket >> 32)),
		       (uint32_t)ticket);
}

const struct weft_rdma_ops weft_verbs_rdma_ops = { grant,     move,  poll_hold, release,
						   can_place, place, placed };
