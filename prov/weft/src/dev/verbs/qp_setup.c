/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Queue-pair set-up with a peer, over the dev/rel connection that udp has established.
 *
 * Set-up runs in numbered attempts, and either side may start one. An attempt creates a queue pair
 * at each end, exchanges their parameters, connects them, and sends one full-size probe datagram.
 * Data follows only when the peer has acknowledged the probe. A later attempt ends any earlier one,
 * so a side that loses its queue pair just starts the next attempt.
 */
#include "dev/verbs/rc_conn.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/param.h"
#include "dev/registry.h"
#include "dev/verbs/qp_params.h"
#include "dev/verbs/verbs.h"

#define FIRST_WAIT (4 * WEFT_MS)
#define WAIT_DOUBLINGS 7
#define TRIES 12
/* Minimum time between attempts, which limits how fast a peer can make us create queue pairs. */
#define ATTEMPT_GAP (10 * WEFT_MS)
#define RETRY_DELAY WEFT_SECOND
#define RETRY_DOUBLINGS 6
/* If a connection ends later than this after its attempt began, its failure count is reset. */
#define STABLE_TIME WEFT_SECOND
/*
 * Credit in bytes for an RC path. It can be large, because RNR retries already hold the sender back
 * when the SRQ is empty.
 */
#define CREDIT (1U << 20)

static struct weft_rc_conn *rc_conn_of(const struct weft_rel_conn *rel)
{
	return weft_container(rel->alt_path, struct weft_rc_conn, alt_path);
}

static uint64_t now_of(const struct weft_rc_conn *rc)
{
	return rc->verbs->rel_ep->now;
}

static bool allows_rdma(const struct weft_rc_conn *rc)
{
	return rc->rdma.ops;
}

static void send_params(const struct weft_rc_conn *rc, uint8_t flags)
{
	struct weft_qp_params params = { .device = (uint8_t)weft_device_number(&weft_verbs_device),
					 .flags = rc->qp ? flags : WEFT_QP_PARAMS_DECLINED,
					 .attempt = rc->attempt };

	if (rc->qp) {
		weft_qp_params_set_port(&params, &rc->verbs->pd_ref.ib_port);
		params.flags |= rc->state >= WEFT_RC_CONNECTED ? WEFT_QP_PARAMS_READY : 0;
		params.qpn = rc->qp->qp->qp_num;
		params.psn = rc->qp->psn;
		params.caps = (allows_rdma(rc) ? WEFT_QP_CAP_RDMA : 0) |
			      (rc->qp->has_flush ? WEFT_QP_CAP_FLUSH : 0);
	}
	params = weft_qp_params_swap(params);
	weft_rel_send_alt_params(rc->rel, &params, sizeof(params));
}

/*
 * Cancels the connect request. If a worker has started it, the request keeps the queue pair, which
 * is retired when the request finishes.
 */
static void abandon_request(struct weft_rc_conn *rc)
{
	if (weft_connector_cancel(&rc->verbs->connector, rc->request)) {
		free(rc->request);
	} else {
		rc->request->owner = NULL;
		rc->qp->owner = NULL;
		rc->qp = NULL;
	}
	rc->request = NULL;
}

static void release_qp(struct weft_rc_conn *rc)
{
	if (rc->request)
		abandon_request(rc);
	weft_qp_release_ah(rc->qp, &rc->ud_dest);
	if (rc->qp && rc->qp != rc->verbs->ud_qp)
		weft_qp_retire(rc->qp, now_of(rc));
	rc->qp = NULL;
}

static void end_attempt(struct weft_rc_conn *rc)
{
	if (rc->state == WEFT_RC_ESTABLISHED) {
		rc->down_since = now_of(rc);
		if (rc->down_since - rc->attempt_start > STABLE_TIME)
			rc->failures = 0;
	}
	weft_rel_leave_alt_path(rc->rel);
	release_qp(rc);
	rc->state = WEFT_RC_IDLE;
}

/*
 * Ends the attempt, and schedules the next: almost at once if the connection had been established,
 * and with exponential backoff after repeated failures.
 */
static void back_off(struct weft_rc_conn *rc, const char *why)
{
	const bool was_established = rc->state == WEFT_RC_ESTABLISHED;
	char text[WEFT_ADDR_MAX];
	uint64_t wait;

	end_attempt(rc);
	if (was_established || !rc->failures)
		weft_warn(EP_CTRL, "%s verbs to %s%s: %s\n",
			  was_established ? "lost" : "cannot use",
			  weft_addr_text(&rc->rel->peer, text),
			  rc->alt_path.no_fallback ? "" : ", so using udp for now", why);
	wait = (was_established ? ATTEMPT_GAP : RETRY_DELAY)
	       << weft_min(rc->failures, RETRY_DOUBLINGS);
	/*
	 * Cap the backoff if our own adapter is missing, which costs the peer nothing to recheck,
	 * or if there is no fallback to udp.
	 */
	if (!rc->verbs->open || rc->alt_path.no_fallback)
		wait = weft_min(wait, RETRY_DELAY);
	rc->failures += rc->failures < UINT8_MAX;
	weft_rel_set_alt_path_timer(rc->rel, now_of(rc) + wait);
}

void weft_rc_conn_reset(struct weft_rc_conn *rc, const char *why)
{
	back_off(rc, why);
	send_params(rc, 0);
}

static void wait_for_peer(struct weft_rc_conn *rc)
{
	weft_rel_set_alt_path_timer(rc->rel, now_of(rc) + (FIRST_WAIT << rc->backoff));
	rc->backoff += rc->backoff < WAIT_DOUBLINGS;
}

static bool begin_attempt(struct weft_rc_conn *rc, uint32_t attempt)
{
	struct weft_verbs *verbs = rc->verbs;
	int ret;

	end_attempt(rc);
	rc->attempt = attempt;
	rc->attempt_start = now_of(rc);
	rc->backoff = rc->retries = 0;
	rc->peer_ready = false;
	ret = weft_verbs_ensure_open(verbs);
	if (!ret) {
		rc->qp = verbs->ud_qp ? verbs->ud_qp :
					weft_qp_create_rc(&verbs->queues, allows_rdma(rc));
		ret = -errno;
	}
	if (!rc->qp) {
		weft_rc_conn_reset(rc, ret == -ENOSPC ? "FI_WEFT_VERBS_QUEUE_PAIRS are all in use" :
							fi_strerror(-ret));
		return false;
	}
	if (!verbs->ud_qp)
		rc->qp->owner = rc;
	rc->state = WEFT_RC_QP_CREATED;
	wait_for_peer(rc);
	return true;
}

/* Submits the connect request. Returns NULL on success, or a text that says why it failed. */
static const char *start_connecting(struct weft_rc_conn *rc,
				    const struct weft_qp_params *remote_params)
{
	struct weft_verbs *verbs = rc->verbs;
	const struct weft_ib_port *ib_port = &verbs->pd_ref.ib_port;
	struct weft_remote_qp remote = { .qpn = remote_params->qpn,
					 .psn = remote_params->psn,
					 .mtu = (uint8_t)weft_min(remote_params->mtu, ib_port->mtu),
					 .max_rd_atomic = (uint8_t)weft_min(
						 remote_params->responder_resources,
						 ib_port->initiator_depth) };
	const char *why = weft_qp_params_to_ah_attr(remote_params, ib_port, &remote.ah_attr);
	struct weft_connect_request *request;

	if (why)
		return why;
	remote.ah_attr.grh.traffic_class = weft_tclass_byte(verbs->transport->tclass,
							    remote.ah_attr.grh.traffic_class);
	request = malloc(sizeof(*request));
	if (!request)
		return fi_strerror(FI_ENOMEM);
	*request = (struct weft_connect_request){ .owner = rc,
						  .qp = verbs->ud_qp ? NULL : rc->qp,
						  .remote = remote };
	if (weft_connector_submit(&verbs->connector, request, rc->failures)) {
		free(request);
		return "no thread can be started to connect it";
	}
	rc->request = request;
	rc->alt_path.dgram_max = verbs->ud_qp ? weft_mtu_bytes(remote.mtu) : WEFT_SLOT_BYTES;
	rc->peer_caps = remote.max_rd_atomic ? remote_params->caps : 0;
	rc->state = WEFT_RC_CONNECTING;
	rc->alt_path.due = WEFT_NEVER;
	return NULL;
}

void weft_rc_conns_reap_connects(struct weft_verbs *verbs)
{
	struct weft_connect_request *request;

	while ((request = weft_connector_take(&verbs->connector))) {
		struct weft_rc_conn *rc = request->owner;

		if (rc) {
			rc->request = NULL;
			rc->connect_error = request->error;
			rc->ud_dest = (struct weft_ud_dest){ request->ah, request->remote.qpn,
							     WEFT_QKEY };
			weft_rel_set_alt_path_timer(rc->rel, 0);
		} else if (request->qp) {
			weft_qp_retire(request->qp, verbs->rel_ep->now);
		} else if (request->ah) {
			ibv_destroy_ah(request->ah);
		}
		free(request);
	}
}

static void probe_if_ready(struct weft_rc_conn *rc)
{
	if (rc->state != WEFT_RC_CONNECTED || !rc->peer_ready)
		return;
	rc->state = WEFT_RC_PROBING;
	weft_rel_probe_alt_path(rc->rel);
}

static void finish_connecting(struct weft_rc_conn *rc)
{
	if (rc->connect_error) {
		weft_rc_conn_reset(rc, fi_strerror(-rc->connect_error));
		return;
	}
	rc->state = WEFT_RC_CONNECTED;
	rc->backoff = rc->retries = 0;
	probe_if_ready(rc);
	send_params(rc, 0);
	wait_for_peer(rc);
}

static void apply_peer_params(struct weft_rc_conn *rc, const struct weft_qp_params *remote_params)
{
	const char *why = rc->state == WEFT_RC_QP_CREATED ? start_connecting(rc, remote_params) :
							    NULL;

	if (why) {
		weft_rc_conn_reset(rc, why);
		return;
	}
	rc->peer_ready |= (remote_params->flags & WEFT_QP_PARAMS_READY) != 0;
	/*
	 * Do not time out a peer that is still connecting: it will send READY or DECLINED, however
	 * long that takes.
	 */
	if (!rc->peer_ready)
		rc->retries = 0;
	probe_if_ready(rc);
	if (remote_params->flags & WEFT_QP_PARAMS_ASK)
		send_params(rc, 0);
}

static void on_peer_params(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len)
{
	struct weft_rc_conn *rc = rc_conn_of(rel);
	struct weft_qp_params remote_params;
	bool declined;

	if (len < sizeof(remote_params) || bytes[0] != weft_device_number(&weft_verbs_device))
		return;
	memcpy(&remote_params, bytes, sizeof(remote_params));
	remote_params = weft_qp_params_swap(remote_params);
	declined = remote_params.flags & WEFT_QP_PARAMS_DECLINED;
	if (declined && !weft_seq_before(remote_params.attempt, rc->attempt)) {
		rc->attempt = remote_params.attempt;
		if (rc->state != WEFT_RC_IDLE)
			back_off(rc, "the peer has no queue pair for us");
	} else if (weft_seq_before(rc->attempt, remote_params.attempt)) {
		if (now_of(rc) - rc->attempt_start >= ATTEMPT_GAP &&
		    begin_attempt(rc, remote_params.attempt))
			apply_peer_params(rc, &remote_params);
	} else if (remote_params.attempt == rc->attempt && rc->qp) {
		apply_peer_params(rc, &remote_params);
	} else if (remote_params.flags & WEFT_QP_PARAMS_ASK) {
		send_params(rc, 0);
	}
}

static void on_probe_acked(struct weft_rel_conn *rel)
{
	struct weft_rc_conn *rc = rc_conn_of(rel);
	const struct weft_ib_port *ib_port = &rc->verbs->pd_ref.ib_port;
	char text[WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "reached %s by verbs, from %s:%u with PKey 0x%04x\n",
		  weft_addr_text(&rel->peer, text), ib_port->adapter, ib_port->port_num,
		  ib_port->pkey);
	rc->state = WEFT_RC_ESTABLISHED;
	rc->alt_path.due = WEFT_NEVER;
	weft_rel_use_alt_path(rel);
}

static void on_path_lost(struct weft_rel_conn *rel)
{
	weft_rel_set_alt_path_timer(rel, 0);
}

static bool has_timed_out(const struct weft_rc_conn *rc)
{
	const uint64_t timeout = rc->verbs->rel_ep->attr.timeout;

	return rc->alt_path.no_fallback && timeout && now_of(rc) - rc->down_since > timeout;
}

/*
 * Retransmits the parameters or the probe, but only once the peer has acknowledged traffic sent
 * after the last try. New queue pairs would make a slow peer slower still, and dev/rel detects a
 * dead one.
 */
static void retry(struct weft_rc_conn *rc)
{
	const bool probing = rc->state == WEFT_RC_PROBING;

	if (weft_rel_request_ack(rc->rel)) {
		if (++rc->retries == TRIES) {
			weft_rc_conn_reset(rc, probing ? "the probe datagram did not arrive" :
							 "the peer did not answer");
			return;
		}
		if (probing)
			weft_rel_probe_alt_path(rc->rel);
		else
			send_params(rc, WEFT_QP_PARAMS_ASK);
	}
	wait_for_peer(rc);
}

static int on_timer(struct weft_rel_conn *rel)
{
	struct weft_rc_conn *rc = rc_conn_of(rel);

	if (rc->state == WEFT_RC_IDLE) {
		if (has_timed_out(rc))
			return -FI_EHOSTUNREACH;
		if (begin_attempt(rc, rc->attempt + 1))
			send_params(rc, WEFT_QP_PARAMS_ASK);
	} else if (rc->qp->failure != IBV_WC_SUCCESS) {
		rc->verbs->stale |= rc->qp == rc->verbs->ud_qp;
		weft_rc_conn_reset(rc, rc->qp->post_errno ? fi_strerror(rc->qp->post_errno) :
							    ibv_wc_status_str(rc->qp->failure));
	} else if (rc->state == WEFT_RC_CONNECTING) {
		rc->alt_path.due = WEFT_NEVER;
		if (!rc->request)
			finish_connecting(rc);
	} else if (rc->state == WEFT_RC_ESTABLISHED) {
		weft_rc_conn_reset(rc, "sent data does not arrive");
	} else {
		retry(rc);
	}
	return 0;
}

void weft_rc_conn_on_completion(struct weft_qp *qp)
{
	struct weft_rc_conn *rc = qp->owner;

	if (weft_unlikely(qp->failure != IBV_WC_SUCCESS))
		weft_rel_set_alt_path_timer(rc->rel, 0);
	else if (weft_unlikely(rc->send_blocked))
		weft_rel_resume(rc->rel);
	rc->send_blocked = false;
}

/*
 * Implements weft_alt_path_ops.send(). A failed queue pair also returns -EAGAIN, as a full one
 * does, so that dev/rel keeps the data.
 */
static int rc_send(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len, size_t stride)
{
	struct weft_rc_conn *rc = rc_conn_of(rel);
	const int ret = weft_qp_send(rc->qp, rc->to, bytes, len, stride);

	if (weft_likely(ret > 0))
		return ret;
	if (ret == -EIO)
		rc->alt_path.due = 0;
	rc->send_blocked = true;
	return -EAGAIN;
}

static void rc_close(struct weft_rel_conn *rel)
{
	struct weft_rc_conn *rc = rc_conn_of(rel);

	release_qp(rc);
	weft_list_remove(&rc->entry);
	free(rc);
}

static const struct weft_alt_path_ops ops = { "verbs",	      rc_send,	      rc_close,	   on_timer,
					      on_peer_params, on_probe_acked, on_path_lost };

/*
 * Returns whether to allow RDMA with this peer. An encrypted connection must not use it, since the
 * adapter would send the data in the clear.
 */
static bool may_allow_rdma(const struct weft_verbs *verbs, const struct weft_rel_conn *rel)
{
	return !rel->aead && !verbs->transport->unreliable && weft_pins_survive_fork();
}

int weft_rc_conn_open(struct weft_verbs *verbs, struct weft_chan *chan, struct weft_rel_conn *rel)
{
	const bool reliable = !verbs->transport->unreliable;
	struct weft_rc_conn *rc = malloc(sizeof(*rc));

	if (!rc)
		return -FI_ENOMEM;
	*rc = (struct weft_rc_conn){ .alt_path = { .ops = &ops,
						   .credit = reliable ? CREDIT : 0,
						   .lossless = reliable,
						   .no_fallback = !weft_devices_allow_udp() },
				     .to = reliable ? NULL : &rc->ud_dest,
				     .verbs = verbs,
				     .rel = rel,
				     .down_since = verbs->rel_ep->now };
	if (may_allow_rdma(verbs, rel)) {
		rc->rdma = (struct weft_rdma){ &weft_verbs_rdma_ops, weft_params.verbs_rdma_min };
		chan->rdma = &rc->rdma;
	}
	weft_list_append(&verbs->rc_conns, &rc->entry);
	weft_rel_add_alt_path(rel, &rc->alt_path);
	return 0;
}
