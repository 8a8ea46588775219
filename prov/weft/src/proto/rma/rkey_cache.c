/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/rkey_cache.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "proto/core/ctrl.h"

/* After so many failures in a row, the adapters are taken to be unable. */
#define FAILURES_MAX 3
#define UNPLACEABLE (FI_ATOMIC | FI_READ | FI_TAGGED | FI_REMOTE_CQ_DATA | FI_INJECT)

struct weft_leases {
	struct weft_list link; /* among the endpoint's */
	struct weft_peer *peer;
	struct given {
		const struct weft_region *region; /* NULL if it is free */
		struct weft_hold *hold; /* NULL if the adapter has refused */
	} given[WEFT_LEASES];
	struct taken {
		uint64_t key;
		uint64_t first;
		uint64_t len;
		struct weft_offer offer; /* its where is 0 if it is free */
	} taken[WEFT_LEASES];
	struct weft_list placing;
	uint32_t failures;
	int fault; /* from placed() for the oldest placing, until UNLEASED has come; or 0 */
};

static struct weft_leases *leases_of(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_leases *leases = peer->leases;

	if (leases || !(leases = calloc(1, sizeof(*leases))))
		return leases;
	leases->peer = peer;
	weft_list_init(&leases->placing);
	weft_list_append(&ep->leases, &leases->link);
	peer->leases = leases;
	weft_queue_review(ep, peer);
	return leases;
}

static bool is_leasable(const struct weft_ep *ep, const struct weft_region *region)
{
	const uint64_t rights = FI_REMOTE_WRITE | WEFT_REMOTE_FLUSH;
	const struct weft_medium *medium = region->medium;

	return medium && medium->store && !medium->codec && region->root == region &&
	       region->count == 1 && (region->access & rights) == rights && !region->audience &&
	       !region->raw_only && !region->checked && !region->watched && !region->cntr &&
	       !ep->cntrs[WEFT_CNTR_REMOTE_WRITE] && weft_store_is_dax_device(medium->store);
}

static struct given *find_given(struct weft_leases *leases, const struct weft_region *region)
{
	for (size_t i = 0; i < WEFT_LEASES; i++) {
		if (leases->given[i].region == region)
			return &leases->given[i];
	}
	return NULL;
}

/* A peer that asks us although it has a lease may have dropped that, so it is told again. */
void weft_lease_offer(struct weft_ep *ep, struct weft_peer *peer, const struct weft_region *region)
{
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	struct weft_leases *leases = is_leasable(ep, region) ? leases_of(ep, peer) : NULL;
	struct given *given;

	if (!leases || !rdma->ops->can_place(rdma))
		return;
	given = find_given(leases, region);
	if (given && given->hold && rdma->ops->poll(given->hold)) {
		weft_hold_release(&given->hold);
		given->region = NULL;
		given = NULL;
	}
	if (!given && (given = find_given(leases, NULL)))
		*given = (struct given){ region, rdma->ops->grant(rdma, *region->pieces,
								  WEFT_GRANT_PLACE) };
	if (given && given->hold && !peer->note_count) {
		const struct weft_offer offer = weft_offer_of_grant(0, given->hold);
		const uint64_t words[] = {
			(uint64_t)(given - leases->given), region->key, region->first, region->len,
			weft_offer_id_word(offer),	   offer.where
		};

		weft_note_try(peer, WEFT_PKT_LEASE, words, WEFT_COUNT(words));
	}
}

static void take_back(struct weft_ep *ep, struct weft_leases *leases, uint64_t index)
{
	struct given *given = &leases->given[index];

	if (given->hold)
		weft_note_send(ep, leases->peer, WEFT_PKT_LEASE, &index, 1);
	weft_hold_release(&given->hold);
	given->region = NULL;
}

void weft_leases_revoke(struct weft_ep *ep, const struct weft_region *region)
{
	weft_list_each(node, &ep->leases) {
		struct weft_leases *leases = weft_container(node, struct weft_leases, link);

		for (size_t i = 0; i < WEFT_LEASES; i++) {
			if (!region || leases->given[i].region == region)
				take_back(ep, leases, i);
		}
	}
}

static void release_given(struct weft_leases *leases)
{
	for (size_t i = 0; i < WEFT_LEASES; i++) {
		weft_hold_release(&leases->given[i].hold);
		leases->given[i].region = NULL;
	}
}

int weft_lease_on_unlease(struct weft_ep *ep, struct weft_peer *peer)
{
	if (!peer->leases)
		return -EPROTO;
	release_given(peer->leases);
	weft_note_send(ep, peer, WEFT_PKT_UNLEASED, &(uint64_t){ 0 }, 0);
	return 0;
}

int weft_lease_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct taken taken = { 0 };
	uint64_t index;

	if (!weft_pkt_take(pkt, &index) || index >= WEFT_LEASES || !peer->conn.chan->rdma ||
	    (pkt->len &&
	     !(weft_pkt_take(pkt, &taken.key) && weft_pkt_take(pkt, &taken.first) &&
	       weft_pkt_take(pkt, &taken.len) && weft_pkt_take_offer(pkt, &taken.offer))))
		return -EPROTO;
	if (leases_of(ep, peer) && peer->leases->failures < FAILURES_MAX)
		peer->leases->taken[index] = taken;
	return 0;
}

static const struct taken *find_taken(const struct weft_leases *leases, struct weft_target target)
{
	for (const struct taken *it = leases->taken; it < leases->taken + WEFT_LEASES; it++) {
		const uint64_t offset = target.addr - it->first;

		if (it->offer.where && it->key == target.key && !target.secret &&
		    target.addr >= it->first && offset <= it->len && target.len <= it->len - offset)
			return it;
	}
	return NULL;
}

static int place(const struct weft_peer *peer, struct weft_request *request)
{
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	struct weft_rma *rma = &request->rma;
	enum weft_placing what = WEFT_PLACE_BYTES;
	const struct taken *lease;
	struct weft_rdma_addr remote;
	struct iovec bytes;

	if ((rma->ticket.flags & UNPLACEABLE) || rma->target_count != 1 || peer->our_bans ||
	    peer->leases->fault || !weft_list_empty(&peer->asked) ||
	    !weft_list_empty(&peer->awaited) || peer->followed != weft_peer_spent(peer))
		return -FI_EOPNOTSUPP;
	if (request->terms & WEFT_TERM_WORD) {
		what = WEFT_PLACE_WORD;
		bytes = (struct iovec){ &rma->data, WEFT_WORD };
	} else if (request->terms & WEFT_TERM_FLUSH) {
		/* The writes before it have each had their own, so it need not cover them again. */
		what = WEFT_PLACE_NOTHING;
		bytes = (struct iovec){ NULL, weft_min(rma->targets[0].len, WEFT_WORD) };
	} else {
		bytes = rma->source_count == 1 ? rma->sources[0] : (struct iovec){ 0 };
	}
	lease = find_taken(peer->leases, rma->targets[0]);
	if (!lease || !bytes.iov_len || bytes.iov_len > WEFT_PLACE_MAX)
		return -FI_EOPNOTSUPP;
	remote = weft_offer_rdma_addr(&lease->offer);
	remote.iova += rma->targets[0].addr - lease->first;
	return rdma->ops->place(rdma, what, bytes, remote, &request->placing);
}

enum weft_lease_use weft_lease_use(struct weft_ep *ep, struct weft_peer *peer,
				   struct weft_request *request)
{
	if (place(peer, request))
		return weft_leases_busy(peer) ? WEFT_LEASE_WAIT : WEFT_LEASE_UNUSED;
	weft_queue_remove(peer, &request->turn);
	weft_list_append(&peer->leases->placing, &request->turn.link);
	peer->lasting++;
	peer->committing++;
	weft_queue_review(ep, peer);
	weft_peer_keep_busy(ep, peer);
	return WEFT_LEASE_USED;
}

static void take_off(struct weft_peer *peer, const struct weft_request *request)
{
	weft_list_remove(&request->turn.link);
	peer->lasting--;
	peer->committing--;
}

/* They have had their turn, so no fence holds them back again. */
static void send_again(struct weft_peer *peer)
{
	struct weft_leases *leases = peer->leases;

	while (weft_leases_busy(peer)) {
		struct weft_request *request = weft_request_of(leases->placing.prev);

		take_off(peer, request);
		request->rma.ticket.flags &= ~FI_FENCE;
		weft_list_append(peer->queued.next, &request->turn.link);
		peer->queued_count++;
	}
}

static void fail_placings(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->leases->placing) {
		struct weft_request *request = weft_request_of(node);

		take_off(peer, request);
		weft_request_complete(ep, peer, request, error);
	}
}

int weft_lease_on_unleased(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_leases *leases = peer->leases;

	if (!leases || !leases->fault)
		return -EPROTO;
	if (leases->fault == -FI_ECANCELED)
		send_again(peer);
	else
		fail_placings(ep, peer, -WEFT_REFUSED_INTERRUPTED);
	memset(leases->taken, 0, sizeof(leases->taken));
	leases->failures++;
	leases->fault = 0;
	weft_queue_review(ep, peer);
	return 0;
}

bool weft_leases_work(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	bool worked = false;

	while (weft_leases_busy(peer) && !peer->leases->fault) {
		struct weft_request *request = weft_request_of(peer->leases->placing.next);
		const int ret = rdma->ops->placed(rdma, request->placing);

		if (ret == -FI_EINPROGRESS)
			break;
		worked = true;
		if (ret) {
			weft_info(EP_DATA,
				  "a write under a lease has failed; giving the leases up\n");
			peer->leases->fault = ret;
			weft_note_send(ep, peer, WEFT_PKT_UNLEASE, &(uint64_t){ 0 }, 0);
			break;
		}
		peer->leases->failures = 0;
		take_off(peer, request);
		weft_request_complete(ep, peer, request, 0);
	}
	if (worked)
		weft_queue_review(ep, peer);
	return worked;
}

bool weft_leases_busy(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->leases->placing);
}

void weft_leases_end(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_leases *leases = peer->leases;

	release_given(leases);
	fail_placings(ep, peer, error);
	weft_list_remove(&leases->link);
	free(leases);
	peer->leases = NULL;
}
