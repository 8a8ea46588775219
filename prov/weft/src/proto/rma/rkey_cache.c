/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/rkey_cache.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "proto/core/ctrl.h"

/* After this many consecutive failures of native operations, rkeys from the peer are ignored. */
#define FAILURES_MAX 3
#define NOT_NATIVE (FI_ATOMIC | FI_READ | FI_TAGGED | FI_REMOTE_CQ_DATA | FI_INJECT)

struct weft_rkey_cache {
	struct weft_list entry; /* in group->rkey_caches */
	struct weft_peer *peer;
	struct exported_rkey {
		const struct weft_region *region; /* NULL if the slot is free */
		struct weft_rdma_handle *mr; /* NULL if the registration failed */
	} exported[WEFT_RKEY_SLOTS];
	struct imported_rkey {
		uint64_t key;
		uint64_t base;
		uint64_t len;
		struct weft_rndv_desc desc; /* desc.addr is 0 if the slot is free */
	} imported[WEFT_RKEY_SLOTS];
	struct weft_list native_ops; /* in flight, oldest first */
	uint32_t failures; /* consecutive failures of native operations */
	/* poll_flush()'s error for the oldest native operation, until RKEY_RELEASED; or 0. */
	int fault;
};

static struct weft_rkey_cache *cache_of(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_rkey_cache *rkeys = peer->rma.rkeys;

	if (rkeys || !(rkeys = calloc(1, sizeof(*rkeys))))
		return rkeys;
	rkeys->peer = peer;
	weft_list_init(&rkeys->native_ops);
	weft_list_append(&ep->group->rkey_caches, &rkeys->entry);
	peer->rma.rkeys = rkeys;
	weft_txq_update_fast_path(ep, peer);
	return rkeys;
}

static bool is_exportable(const struct weft_ep *ep, const struct weft_region *region)
{
	const uint64_t rights = FI_REMOTE_WRITE | WEFT_REMOTE_FLUSH;
	const struct weft_mr_backend *backend = region->backend;

	return backend && backend->syncer && !backend->codec && region->root == region &&
	       region->count == 1 && (region->access & rights) == rights && !region->acl &&
	       !region->raw_only && !region->probe_pages && !region->monitored && !region->cntr &&
	       !ep->cntrs[WEFT_CNTR_REMOTE_WRITE] && weft_syncer_is_dax_device(backend->syncer);
}

static struct exported_rkey *find_exported(struct weft_rkey_cache *rkeys,
					   const struct weft_region *region)
{
	for (size_t i = 0; i < WEFT_RKEY_SLOTS; i++) {
		if (rkeys->exported[i].region == region)
			return &rkeys->exported[i];
	}
	return NULL;
}

/* A peer that sends a request for an exported region may have dropped the rkey, so resend it. */
void weft_rkey_export(struct weft_ep *ep, struct weft_peer *peer, const struct weft_region *region)
{
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	struct weft_rkey_cache *rkeys = is_exportable(ep, region) ? cache_of(ep, peer) : NULL;
	struct exported_rkey *exported;

	if (!rkeys || !rdma->ops->can_flush(rdma))
		return;
	exported = find_exported(rkeys, region);
	if (exported && exported->mr && rdma->ops->poll(exported->mr)) {
		weft_rdma_handle_release(&exported->mr);
		exported->region = NULL;
		exported = NULL;
	}
	if (!exported && (exported = find_exported(rkeys, NULL)))
		*exported = (struct exported_rkey){
			region, rdma->ops->reg_mr(rdma, *region->iov, WEFT_RDMA_ACCESS_FLUSH)
		};
	if (exported && exported->mr && !peer->ctrl.count) {
		const struct weft_rndv_desc desc = weft_rndv_desc_of_mr(0, exported->mr);
		const uint64_t words[] = { (uint64_t)(exported - rkeys->exported),
					   region->key,
					   region->base_addr,
					   region->len,
					   weft_rndv_desc_id_word(desc),
					   desc.addr };

		weft_ctrl_try_send(peer, WEFT_PKT_RKEY, words, WEFT_COUNT(words));
	}
}

static void revoke_slot(struct weft_ep *ep, struct weft_rkey_cache *rkeys, uint64_t index)
{
	struct exported_rkey *exported = &rkeys->exported[index];

	if (exported->mr)
		weft_ctrl_send(ep, rkeys->peer, WEFT_PKT_RKEY, &index, 1);
	weft_rdma_handle_release(&exported->mr);
	exported->region = NULL;
}

void weft_rkeys_revoke(const struct weft_group *group, const struct weft_region *region)
{
	weft_list_each(node, &group->rkey_caches) {
		struct weft_rkey_cache *rkeys = weft_container(node, struct weft_rkey_cache, entry);

		for (size_t i = 0; i < WEFT_RKEY_SLOTS; i++) {
			if (!region || rkeys->exported[i].region == region)
				revoke_slot(rkeys->peer->ep, rkeys, i);
		}
	}
}

static void release_exported(struct weft_rkey_cache *rkeys)
{
	for (size_t i = 0; i < WEFT_RKEY_SLOTS; i++) {
		weft_rdma_handle_release(&rkeys->exported[i].mr);
		rkeys->exported[i].region = NULL;
	}
}

int weft_rkey_on_release(struct weft_ep *ep, struct weft_peer *peer)
{
	if (!peer->rma.rkeys)
		return -EPROTO;
	release_exported(peer->rma.rkeys);
	weft_ctrl_send(ep, peer, WEFT_PKT_RKEY_RELEASED, &(uint64_t){ 0 }, 0);
	return 0;
}

int weft_rkey_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct imported_rkey imported = { 0 };
	uint64_t index;

	if (!weft_pkt_take(pkt, &index) || index >= WEFT_RKEY_SLOTS || !peer->conn.chan->rdma ||
	    (pkt->len &&
	     !(weft_pkt_take(pkt, &imported.key) && weft_pkt_take(pkt, &imported.base) &&
	       weft_pkt_take(pkt, &imported.len) && weft_pkt_take_rndv_desc(pkt, &imported.desc))))
		return -EPROTO;
	if (cache_of(ep, peer) && peer->rma.rkeys->failures < FAILURES_MAX)
		peer->rma.rkeys->imported[index] = imported;
	return 0;
}

static const struct imported_rkey *find_imported(const struct weft_rkey_cache *rkeys,
						 struct weft_rma_iov target)
{
	for (const struct imported_rkey *rkey = rkeys->imported;
	     rkey < rkeys->imported + WEFT_RKEY_SLOTS; rkey++) {
		const uint64_t offset = target.addr - rkey->base;

		if (rkey->desc.addr && rkey->key == target.key && !target.secret &&
		    target.addr >= rkey->base && offset <= rkey->len &&
		    target.len <= rkey->len - offset)
			return rkey;
	}
	return NULL;
}

static int post_native(const struct weft_peer *peer, struct weft_rma_op *op)
{
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	struct weft_rma_args *args = &op->args;
	enum weft_rdma_flush_op opcode = WEFT_RDMA_WRITE_FLUSH;
	const struct imported_rkey *imported;
	struct weft_rdma_addr remote;
	struct iovec bytes;

	if ((args->comp.flags & NOT_NATIVE) || args->target_count != 1 || peer->persist.tx_latch ||
	    peer->rma.rkeys->fault || !weft_list_empty(&peer->rma.outstanding) ||
	    !weft_list_empty(&peer->persist.tx_commits) ||
	    peer->rma.credits_spent != weft_peer_credits_spent(peer))
		return -FI_EOPNOTSUPP;
	if (op->persist & WEFT_PERSIST_ATOMIC_WRITE) {
		opcode = WEFT_RDMA_ATOMIC_WRITE_FLUSH;
		bytes = (struct iovec){ &args->data, WEFT_WORD };
	} else if (op->persist & WEFT_PERSIST_FLUSH) {
		/* Each earlier native write had its own FLUSH, so one word is enough here. */
		opcode = WEFT_RDMA_FLUSH_ONLY;
		bytes = (struct iovec){ NULL, weft_min(args->targets[0].len, WEFT_WORD) };
	} else {
		bytes = args->source_count == 1 ? args->sources[0] : (struct iovec){ 0 };
	}
	imported = find_imported(peer->rma.rkeys, args->targets[0]);
	if (!imported || !bytes.iov_len || bytes.iov_len > WEFT_RDMA_FLUSH_WRITE_MAX)
		return -FI_EOPNOTSUPP;
	remote = weft_rndv_desc_rdma_addr(&imported->desc);
	remote.iova += args->targets[0].addr - imported->base;
	return rdma->ops->post_flush(rdma, opcode, bytes, remote, &op->native);
}

enum weft_native_post weft_native_post(struct weft_ep *ep, struct weft_peer *peer,
				       struct weft_rma_op *op)
{
	if (post_native(peer, op))
		return weft_native_busy(peer) ? WEFT_NATIVE_WAIT : WEFT_NATIVE_DECLINED;
	weft_txq_remove(peer, &op->txq);
	weft_list_append(&peer->rma.rkeys->native_ops, &op->txq.entry);
	peer->rma.deferred_count++;
	peer->persist.commit_count++;
	weft_txq_update_fast_path(ep, peer);
	weft_peer_schedule(ep, peer);
	return WEFT_NATIVE_POSTED;
}

static void unlist(struct weft_peer *peer, const struct weft_rma_op *op)
{
	weft_list_remove(&op->txq.entry);
	peer->rma.deferred_count--;
	peer->persist.commit_count--;
}

/*
 * Moves the native operations back to the head of the transmit queue. They have passed their fences
 * already, so FI_FENCE is cleared.
 */
static void requeue(struct weft_peer *peer)
{
	struct weft_rkey_cache *rkeys = peer->rma.rkeys;

	while (weft_native_busy(peer)) {
		struct weft_rma_op *op = weft_rma_op_of(rkeys->native_ops.prev);

		unlist(peer, op);
		op->args.comp.flags &= ~FI_FENCE;
		weft_list_append(peer->txq.queue.next, &op->txq.entry);
		peer->txq.count++;
	}
}

static void fail_native_ops(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->rma.rkeys->native_ops) {
		struct weft_rma_op *op = weft_rma_op_of(node);

		unlist(peer, op);
		weft_rma_op_complete(ep, peer, op, error);
	}
}

int weft_rkey_on_released(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_rkey_cache *rkeys = peer->rma.rkeys;

	if (!rkeys || !rkeys->fault)
		return -EPROTO;
	if (rkeys->fault == -FI_ECANCELED)
		requeue(peer);
	else
		fail_native_ops(ep, peer, -WEFT_NAK_INTERRUPTED);
	memset(rkeys->imported, 0, sizeof(rkeys->imported));
	rkeys->failures++;
	rkeys->fault = 0;
	weft_txq_update_fast_path(ep, peer);
	return 0;
}

bool weft_native_progress(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	bool worked = false;

	while (weft_native_busy(peer) && !peer->rma.rkeys->fault) {
		struct weft_rma_op *op = weft_rma_op_of(peer->rma.rkeys->native_ops.next);
		const int ret = rdma->ops->poll_flush(rdma, op->native);

		if (ret == -FI_EINPROGRESS)
			break;
		worked = true;
		if (ret) {
			weft_info(EP_DATA,
				  "a native RDMA operation failed; releasing the peer's rkeys\n");
			peer->rma.rkeys->fault = ret;
			weft_ctrl_send(ep, peer, WEFT_PKT_RKEY_RELEASE, &(uint64_t){ 0 }, 0);
			break;
		}
		peer->rma.rkeys->failures = 0;
		unlist(peer, op);
		weft_rma_op_complete(ep, peer, op, 0);
	}
	if (worked)
		weft_txq_update_fast_path(ep, peer);
	return worked;
}

bool weft_native_busy(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->rma.rkeys->native_ops);
}

void weft_rkey_cache_close(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_rkey_cache *rkeys = peer->rma.rkeys;

	release_exported(rkeys);
	fail_native_ops(ep, peer, error);
	weft_list_remove(&rkeys->entry);
	free(rkeys);
	peer->rma.rkeys = NULL;
}
