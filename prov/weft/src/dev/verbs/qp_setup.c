/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Agreeing on queue pairs with a peer.
 *
 * It goes in rounds, and either side may start one. A round makes a queue pair at each end,
 * connects them, and sends one full datagram across. Only when the peer has answered that does data
 * follow. A later round ends any earlier one, so a side that loses its queue pair just starts the
 * next.
 */
#include "dev/verbs/rc_conn.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/param.h"
#include "dev/table.h"
#include "dev/verbs/qp_params.h"
#include "dev/verbs/verbs.h"

#define FIRST_WAIT (4 * WEFT_MS)
#define WAIT_DOUBLINGS 7
#define TRIES 12
/* No peer can have us make queue pairs faster than this. */
#define ROUND_GAP (10 * WEFT_MS)
#define REST WEFT_SECOND
#define REST_DOUBLINGS 6
/* A way that has been open this long is forgiven its earlier failures. */
#define STEADY WEFT_SECOND
/* The adapter holds a sender back for want of a slot, so the link's credit need not. */
#define CREDIT (1U << 20)

static struct weft_way *way_of(const struct weft_link *link)
{
	return weft_container(link->shortcut, struct weft_way, shortcut);
}

static uint64_t now_of(const struct weft_way *way)
{
	return way->verbs->hub->now;
}

static bool is_exposed(const struct weft_way *way)
{
	return way->rdma.ops;
}

static void tell(const struct weft_way *way, uint8_t flags)
{
	struct weft_qp_terms terms = { .device = (uint8_t)weft_device_number(&weft_verbs_device),
				       .flags = way->qp ? flags : WEFT_TERMS_DECLINED,
				       .round = way->round };

	if (way->qp) {
		weft_qp_terms_describe(&terms, &way->verbs->tenancy.berth);
		terms.flags |= way->state >= WEFT_WAY_CONNECTED ? WEFT_TERMS_READY : 0;
		terms.qpn = way->qp->qp->qp_num;
		terms.psn = way->qp->psn;
		terms.abilities = (is_exposed(way) ? WEFT_SERVES_MOVES : 0) |
				  (way->qp->places ? WEFT_SERVES_PLACING : 0);
	}
	terms = weft_qp_terms_swap(terms);
	weft_link_tell(way->link, &terms, sizeof(terms));
}

/* A request that a worker has started keeps its queue pair until it has finished. */
static void abandon_request(struct weft_way *way)
{
	if (weft_connector_cancel(&way->verbs->connector, way->request)) {
		free(way->request);
	} else {
		way->request->owner = NULL;
		way->qp->owner = NULL;
		way->qp = NULL;
	}
	way->request = NULL;
}

static void let_go(struct weft_way *way)
{
	if (way->request)
		abandon_request(way);
	weft_qp_forget(way->qp, &way->target);
	if (way->qp && way->qp != way->verbs->common)
		weft_qp_retire(way->qp, now_of(way));
	way->qp = NULL;
}

static void end_round(struct weft_way *way)
{
	if (way->state == WEFT_WAY_OPEN) {
		way->shut = now_of(way);
		if (way->shut - way->begun > STEADY)
			way->failures = 0;
	}
	weft_link_leave_shortcut(way->link);
	let_go(way);
	way->state = WEFT_WAY_RESTING;
}

/* A way that worked is tried again at once, and one that keeps failing ever more seldom. */
static void rest(struct weft_way *way, const char *why)
{
	const bool was_open = way->state == WEFT_WAY_OPEN;
	char text[WEFT_ADDR_MAX];
	uint64_t wait;

	end_round(way);
	if (was_open || !way->failures)
		weft_warn(EP_CTRL, "%s verbs to %s%s: %s\n", was_open ? "lost" : "cannot use",
			  weft_addr_text(&way->link->peer, text),
			  way->shortcut.sole ? "" : ", so using udp for now", why);
	wait = (was_open ? ROUND_GAP : REST) << weft_min(way->failures, REST_DOUBLINGS);
	/* To find that our own adapter is still not there disturbs nobody. */
	if (!way->verbs->open || way->shortcut.sole)
		wait = weft_min(wait, REST);
	way->failures += way->failures < UINT8_MAX;
	weft_link_tend_at(way->link, now_of(way) + wait);
}

void weft_way_break(struct weft_way *way, const char *why)
{
	rest(way, why);
	tell(way, 0);
}

static void wait_for_peer(struct weft_way *way)
{
	weft_link_tend_at(way->link, now_of(way) + (FIRST_WAIT << way->waits));
	way->waits += way->waits < WAIT_DOUBLINGS;
}

static bool begin_round(struct weft_way *way, uint32_t round)
{
	struct weft_verbs *verbs = way->verbs;
	int ret;

	end_round(way);
	way->round = round;
	way->begun = now_of(way);
	way->waits = way->tries = 0;
	way->peer_ready = false;
	ret = weft_verbs_provide(verbs);
	if (!ret) {
		way->qp = verbs->common ? verbs->common :
					  weft_qp_open_reliable(&verbs->queues, is_exposed(way));
		ret = -errno;
	}
	if (!way->qp) {
		weft_way_break(way, ret == -ENOSPC ? "FI_WEFT_VERBS_QUEUE_PAIRS are all in use" :
						     fi_strerror(-ret));
		return false;
	}
	if (!verbs->common)
		way->qp->owner = way;
	way->state = WEFT_WAY_OFFERED;
	wait_for_peer(way);
	return true;
}

/* Returns why it cannot, or NULL. */
static const char *start_connecting(struct weft_way *way, const struct weft_qp_terms *theirs)
{
	struct weft_verbs *verbs = way->verbs;
	const struct weft_berth *berth = &verbs->tenancy.berth;
	struct weft_partner partner = { .qpn = theirs->qpn,
					.psn = theirs->psn,
					.mtu = (uint8_t)weft_min(theirs->mtu, berth->mtu),
					.reads = (uint8_t)weft_min(theirs->reads,
								   berth->reads_asked) };
	const char *why = weft_qp_terms_path(theirs, berth, &partner.path);
	struct weft_connect_request *request;

	if (why)
		return why;
	partner.path.grh.traffic_class = weft_tclass_byte(verbs->port->tclass,
							  partner.path.grh.traffic_class);
	request = malloc(sizeof(*request));
	if (!request)
		return fi_strerror(FI_ENOMEM);
	*request = (struct weft_connect_request){ .owner = way,
						  .qp = verbs->common ? NULL : way->qp,
						  .partner = partner };
	if (weft_connector_submit(&verbs->connector, request, way->failures)) {
		free(request);
		return "no thread can be started to connect it";
	}
	way->request = request;
	way->shortcut.gram_max = verbs->common ? weft_mtu_bytes(partner.mtu) : WEFT_SLOT_BYTES;
	way->abilities = partner.reads ? theirs->abilities : 0;
	way->state = WEFT_WAY_CONNECTING;
	way->shortcut.due = WEFT_NEVER;
	return NULL;
}

void weft_ways_take_connects(struct weft_verbs *verbs)
{
	struct weft_connect_request *request;

	while ((request = weft_connector_take(&verbs->connector))) {
		struct weft_way *way = request->owner;

		if (way) {
			way->request = NULL;
			way->connect_error = request->error;
			way->target = (struct weft_target_qp){ request->ah, request->partner.qpn,
							       WEFT_QKEY };
			weft_link_tend_at(way->link, 0);
		} else if (request->qp) {
			weft_qp_retire(request->qp, verbs->hub->now);
		} else if (request->ah) {
			ibv_destroy_ah(request->ah);
		}
		free(request);
	}
}

static void try_if_ready(struct weft_way *way)
{
	if (way->state != WEFT_WAY_CONNECTED || !way->peer_ready)
		return;
	way->state = WEFT_WAY_TRYING;
	weft_link_try_shortcut(way->link);
}

static void finish_connecting(struct weft_way *way)
{
	if (way->connect_error) {
		weft_way_break(way, fi_strerror(-way->connect_error));
		return;
	}
	way->state = WEFT_WAY_CONNECTED;
	way->waits = way->tries = 0;
	try_if_ready(way);
	tell(way, 0);
	wait_for_peer(way);
}

static void take_terms(struct weft_way *way, const struct weft_qp_terms *theirs)
{
	const char *why = way->state == WEFT_WAY_OFFERED ? start_connecting(way, theirs) : NULL;

	if (why) {
		weft_way_break(way, why);
		return;
	}
	way->peer_ready |= (theirs->flags & WEFT_TERMS_READY) != 0;
	/*
	 * A peer that is still connecting will end with READY or DECLINED, however long it takes.
	 */
	if (!way->peer_ready)
		way->tries = 0;
	try_if_ready(way);
	if (theirs->flags & WEFT_TERMS_ASK)
		tell(way, 0);
}

static void told(struct weft_link *link, const uint8_t *bytes, size_t len)
{
	struct weft_way *way = way_of(link);
	struct weft_qp_terms theirs;
	bool declined;

	if (len < sizeof(theirs) || bytes[0] != weft_device_number(&weft_verbs_device))
		return;
	memcpy(&theirs, bytes, sizeof(theirs));
	theirs = weft_qp_terms_swap(theirs);
	declined = theirs.flags & WEFT_TERMS_DECLINED;
	if (declined && !weft_before(theirs.round, way->round)) {
		way->round = theirs.round;
		if (way->state != WEFT_WAY_RESTING)
			rest(way, "the peer has no queue pair for it");
	} else if (weft_before(way->round, theirs.round)) {
		if (now_of(way) - way->begun >= ROUND_GAP && begin_round(way, theirs.round))
			take_terms(way, &theirs);
	} else if (theirs.round == way->round && way->qp) {
		take_terms(way, &theirs);
	} else if (theirs.flags & WEFT_TERMS_ASK) {
		tell(way, 0);
	}
}

static void proved(struct weft_link *link)
{
	struct weft_way *way = way_of(link);
	const struct weft_berth *berth = &way->verbs->tenancy.berth;
	char text[WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "reached %s by verbs, from %s:%u with PKey 0x%04x\n",
		  weft_addr_text(&link->peer, text), berth->adapter, berth->port, berth->pkey);
	way->state = WEFT_WAY_OPEN;
	way->shortcut.due = WEFT_NEVER;
	weft_link_take_shortcut(link);
}

static void lost(struct weft_link *link)
{
	weft_link_tend_at(link, 0);
}

static bool is_given_up(const struct weft_way *way)
{
	const uint64_t timeout = way->verbs->hub->attr.timeout;

	return way->shortcut.sole && timeout && now_of(way) - way->shut > timeout;
}

/*
 * A try counts only once the peer has shown that it has come that far. One that is merely slow
 * would be slower still for making new queue pairs, and the link finds out one that is dead.
 */
static void try_again(struct weft_way *way)
{
	const bool trying = way->state == WEFT_WAY_TRYING;

	if (weft_link_ask_again(way->link)) {
		if (++way->tries == TRIES) {
			weft_way_break(way, trying ? "a trial did not arrive" :
						     "the peer did not answer");
			return;
		}
		if (trying)
			weft_link_try_shortcut(way->link);
		else
			tell(way, WEFT_TERMS_ASK);
	}
	wait_for_peer(way);
}

static int tend(struct weft_link *link)
{
	struct weft_way *way = way_of(link);

	if (way->state == WEFT_WAY_RESTING) {
		if (is_given_up(way))
			return -FI_EHOSTUNREACH;
		if (begin_round(way, way->round + 1))
			tell(way, WEFT_TERMS_ASK);
	} else if (way->qp->failure != IBV_WC_SUCCESS) {
		way->verbs->stale |= way->qp == way->verbs->common;
		weft_way_break(way, way->qp->refusal ? fi_strerror(way->qp->refusal) :
						       ibv_wc_status_str(way->qp->failure));
	} else if (way->state == WEFT_WAY_CONNECTING) {
		way->shortcut.due = WEFT_NEVER;
		if (!way->request)
			finish_connecting(way);
	} else if (way->state == WEFT_WAY_OPEN) {
		weft_way_break(way, "what is sent does not arrive");
	} else {
		try_again(way);
	}
	return 0;
}

void weft_way_stirred(struct weft_qp *qp)
{
	struct weft_way *way = qp->owner;

	if (weft_unlikely(qp->failure != IBV_WC_SUCCESS))
		weft_link_tend_at(way->link, 0);
	else if (weft_unlikely(way->starved))
		weft_link_resume(way->link);
	way->starved = false;
}

/* The link keeps what a failed queue pair refuses, as it does for a full one. */
static int send_by(struct weft_link *link, const uint8_t *bytes, size_t len, size_t stride)
{
	struct weft_way *way = way_of(link);
	const int ret = weft_qp_send(way->qp, way->to, bytes, len, stride);

	if (weft_likely(ret > 0))
		return ret;
	if (ret == -EIO)
		way->shortcut.due = 0;
	way->starved = true;
	return -EAGAIN;
}

static void close_way(struct weft_link *link)
{
	struct weft_way *way = way_of(link);

	let_go(way);
	weft_list_remove(&way->node);
	free(way);
}

static const struct weft_shortcut_ops ops = {
	"verbs", send_by, close_way, tend, told, proved, lost
};

/* An adapter would move sealed bytes in the clear. */
static bool may_expose(const struct weft_verbs *verbs, const struct weft_link *link)
{
	return !link->seal && !verbs->port->unreliable && weft_pins_survive_fork();
}

int weft_way_open(struct weft_verbs *verbs, struct weft_chan *chan, struct weft_link *link)
{
	const bool reliable = !verbs->port->unreliable;
	struct weft_way *way = malloc(sizeof(*way));

	if (!way)
		return -FI_ENOMEM;
	*way = (struct weft_way){ .shortcut = { .ops = &ops,
						.credit = reliable ? CREDIT : 0,
						.lossless = reliable,
						.sole = !weft_devices_allow_kernel() },
				  .to = reliable ? NULL : &way->target,
				  .verbs = verbs,
				  .link = link,
				  .shut = verbs->hub->now };
	if (may_expose(verbs, link)) {
		way->rdma = (struct weft_rdma){ &weft_verbs_rdma_ops, weft_params.verbs_rdma_min };
		chan->rdma = &way->rdma;
	}
	weft_list_append(&verbs->ways, &way->node);
	weft_link_add_shortcut(link, &way->shortcut);
	return 0;
}
