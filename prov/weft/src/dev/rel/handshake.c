/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake of a reliable connection: HELLO, COOKIE, HELLO, WELCOME.
 *
 * The passive side keeps no state until a HELLO returns its COOKIE, which proves the active side's
 * source address. The WELCOME names a new connection id, so that no datagram of an earlier
 * connection can pass for one of this connection. The passive side is established only once the
 * active side has used that id.
 *
 * dev/conn/handshake.h builds and checks the messages.
 */
#include <errno.h>
#include <rdma/fi_errno.h>

#include "base/wire_version.h"
#include "dev/rel/internal.h"
#include "security/crypto/siphash.h"

#define INITIAL_RTO (2 * WEFT_MS)
#define BACKOFF_MAX 10
#define WELCOME_WAIT (200 * WEFT_MS)
#define COOKIE_LIFE (16 * WEFT_SECOND)

static struct weft_handshake_self self_of(const struct weft_rel_ep *rel_ep)
{
	const struct weft_rel_ep_attr *attr = &rel_ep->attr;

	return (struct weft_handshake_self){
		.addr = &attr->addr,
		.creds = attr->creds,
		.features = attr->features | WEFT_FEATURE_PROBES,
		.dgram_max = WEFT_REL_DGRAM_MAX,
		.devices = (uint8_t)attr->devices,
		.device = (uint8_t)attr->device,
	};
}

static struct weft_handshake_msg hello_for(const struct weft_rel_conn *rel)
{
	const struct weft_handshake_self self = self_of(rel->rel_ep);

	return weft_handshake_hello(
		&self, &(struct weft_hello_params){ rel->psk, rel->id, rel->cookie, rel->role,
						    &rel->peer, &rel->seen_as });
}

static void transmit(struct weft_rel_conn *rel, struct weft_handshake_msg msg)
{
	uint8_t bytes[WEFT_HANDSHAKE_MAX];
	const size_t len = weft_handshake_encode(bytes, msg, rel->auth);

	if (rel->rel_ep->attr.dgram_ops->send(rel->rel_ep, &rel->to, bytes, len, len) ==
	    -EHOSTUNREACH)
		rel->soft_error = -EHOSTUNREACH;
}

void weft_handshake_send(struct weft_rel_conn *rel)
{
	const struct weft_handshake_self self = self_of(rel->rel_ep);
	const struct weft_welcome_params params = { rel->psk, rel->id, rel->hello_id, rel->features,
						    rel->peer };

	transmit(rel, rel->state == WEFT_REL_HELLO_SENT ? hello_for(rel) :
							  weft_handshake_welcome(&self, &params));
	rel->last_tx = rel->rel_ep->now;
	rel->backoff += rel->backoff < BACKOFF_MAX;
}

uint64_t weft_handshake_due(const struct weft_rel_conn *rel)
{
	return rel->last_tx + weft_min(INITIAL_RTO / 2 << rel->backoff,
				       weft_rel_ep_keepalive_interval(rel->rel_ep) / 4);
}

int weft_rel_connect(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
		     const struct weft_addr *peer, const union weft_sockaddr *to,
		     const struct weft_secret *auth, struct weft_role role)
{
	if (rel_ep->conns.count >= WEFT_REL_CONNS_MAX)
		return -FI_ENOSPC;
	rel_ep->last_active = rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
	if (!weft_rel_init(rel_ep, rel, rel_ep->attr.dgram_ops->random(rel_ep), to))
		return -FI_ENOMEM;
	rel->state = WEFT_REL_HELLO_SENT;
	rel->psk = weft_creds_psk_by_key(rel_ep->attr.creds, auth);
	rel->peer = *peer;
	rel->role = role;
	weft_handshake_send(rel);
	return 0;
}

static struct weft_addr source_of(const struct weft_rel_ep *rel_ep)
{
	struct weft_addr source;

	weft_addr_decode(&source, FI_SOCKADDR, &rel_ep->batch.from, sizeof(rel_ep->batch.from));
	return source;
}

static void reply(struct weft_rel_ep *rel_ep, struct weft_handshake_msg msg)
{
	msg = weft_handshake_swap(msg);
	weft_rel_ep_reply(rel_ep, &msg, sizeof(msg));
}

static uint64_t cookie_for(const struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			   uint64_t when)
{
	struct {
		struct weft_addr source;
		uint64_t id;
		uint64_t period;
	} input = { source_of(rel_ep), hello->prefix.id, when / COOKIE_LIFE };

	return weft_siphash(rel_ep->cookie_secret, &input, sizeof(input)) | 1;
}

static void apply_peer_params(struct weft_rel_conn *rel, const struct weft_handshake_msg *msg)
{
	rel->peer = msg->from;
	rel->source = rel->rel_ep->batch.from;
	rel->features = msg->features & self_of(rel->rel_ep).features;
	rel->dgram_max = (uint32_t)weft_min(msg->dgram_max, WEFT_REL_DGRAM_MAX);
	rel->backoff = 0;
	rel->soft_error = 0;
	weft_rel_start(rel);
}

/*
 * Creates the passive side's connection, which takes over *@auth, and sends the WELCOME. Returns 0
 * with no effect for a duplicate HELLO.
 */
static int create_conn(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
		       const struct weft_welcome_params *params, struct weft_handshake_auth **auth)
{
	struct weft_rel_conn *rel = NULL;
	const int ret = rel_ep->attr.callbacks->conn_request(
		rel_ep, hello, params->psk ? params->psk->auth : NULL, &rel_ep->batch.from, &rel);

	if (ret && rel && rel->hello_id == hello->prefix.id)
		return 0;
	/*
	 * Probe the conflicting connection: if the peer has forgotten it, the peer's RESET ends it.
	 */
	if (ret && rel && rel->state == WEFT_REL_UP) {
		rel->ack_req_pending = true;
		weft_rel_mark_dirty(rel);
	}
	if (ret)
		return ret;

	if (!weft_rel_init(rel_ep, rel, params->id, &rel_ep->batch.from)) {
		rel_ep->attr.callbacks->down(rel_ep, rel, -FI_ENOMEM);
		return -FI_ENOMEM;
	}
	rel->state = WEFT_REL_WELCOME_SENT;
	rel->hello_id = hello->prefix.id;
	rel->psk = params->psk;
	rel->auth = *auth;
	*auth = NULL;
	apply_peer_params(rel, hello);
	weft_handshake_send(rel);
	return 0;
}

/*
 * Returns the id for a new connection. An encrypted connection has fresh keys, so its id need not
 * be fresh, and is derived from the HELLO. A duplicate HELLO is then recognized without running
 * TLS.
 */
static uint64_t id_for(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello)
{
	const uint64_t input[] = { hello->prefix.id, hello->cookie };

	return hello->hint ? weft_siphash(rel_ep->cookie_secret, input, sizeof(input)) | 1 :
			     rel_ep->attr.dgram_ops->random(rel_ep);
}

static int accept_hello(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			struct iovec flight)
{
	const struct weft_handshake_self self = self_of(rel_ep);
	const struct weft_addr source = source_of(rel_ep);
	struct weft_handshake_msg verified = *hello;
	struct weft_handshake_auth *auth = NULL;
	struct weft_welcome_params params;
	int ret = weft_handshake_check_hello(&self, &source, hello, &params);

	if (!ret && hello->dgram_max < WEFT_REL_DGRAM_MIN)
		ret = -EPROTO;
	if (ret)
		return ret;

	params.id = id_for(rel_ep, hello);
	if (weft_rel_ep_find(rel_ep, params.id))
		return 0;
	if (rel_ep->conns.count >= WEFT_REL_CONNS_MAX)
		return -FI_ENOSPC;

	verified.from = params.to;
	if (params.psk)
		ret = weft_handshake_check_psk(&self, &source, hello, flight, &params, &auth);
	if (!ret)
		ret = create_conn(rel_ep, &verified, &params, &auth);
	weft_handshake_auth_close(&auth);
	if (ret == -FI_EISCONN) {
		reply(rel_ep, weft_handshake_conflict(&self, &params));
		return 0;
	}
	return ret;
}

static void on_hello(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
		     struct iovec flight)
{
	const uint64_t cookie = cookie_for(rel_ep, hello, rel_ep->now);
	int ret;

	/* Limit the work for one UDP payload to one reply and one run of TLS. */
	if (rel_ep->replied)
		return;
	ret = weft_handshake_check_version(hello);
	if (!ret && hello->cookie != cookie &&
	    hello->cookie != cookie_for(rel_ep, hello, rel_ep->now - COOKIE_LIFE)) {
		reply(rel_ep, weft_handshake_cookie(rel_ep->attr.creds, hello->prefix.id, cookie,
						    source_of(rel_ep)));
		return;
	}
	if (!ret)
		ret = accept_hello(rel_ep, hello, flight);
	rel_ep->replied = !ret;
	if (ret) {
		rel_ep->stat.conns_rejected += ret != -FI_EAGAIN;
		reply(rel_ep, weft_handshake_reject(hello->prefix.id, ret));
	}
}

static struct weft_rel_conn *find_connecting(struct weft_rel_ep *rel_ep, uint64_t id)
{
	struct weft_rel_conn *rel = weft_rel_ep_find(rel_ep, id);

	return rel && rel->state == WEFT_REL_HELLO_SENT ? rel : NULL;
}

static void on_welcome(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *welcome,
		       struct iovec flight)
{
	struct weft_rel_conn *rel = weft_rel_ep_find(rel_ep, welcome->prefix.id);
	const struct weft_handshake_self self = self_of(rel_ep);
	const struct weft_addr source = source_of(rel_ep);
	struct weft_handshake_msg verified = *welcome;
	int ret;

	if (rel) {
		if (rel->state == WEFT_REL_UP && rel->auth)
			transmit(rel, weft_handshake_empty(WEFT_DGRAM_AUTH, rel->id));
		rel->ack_req_pending = rel->state == WEFT_REL_UP;
		weft_rel_mark_dirty(rel);
		return;
	}
	rel = find_connecting(rel_ep, welcome->hello_id);
	if (!rel) {
		weft_rel_ep_send_reset(rel_ep, welcome->prefix.id);
		return;
	}
	ret = welcome->dgram_max < WEFT_REL_DGRAM_MIN ?
		      -EPROTO :
		      weft_handshake_check_welcome(&self, &source, rel->psk, rel->auth,
						   rel->peer.instance, &verified, flight);
	if (ret) {
		rel_ep->attr.callbacks->down(rel_ep, rel, ret);
		return;
	}
	weft_rel_update_rtt(rel, rel_ep->now - rel->last_tx);
	weft_rel_set_id(rel, welcome->prefix.id);
	apply_peer_params(rel, &verified);
	if (rel->psk && !weft_rel_init_aead(rel, true)) {
		rel_ep->attr.callbacks->down(rel_ep, rel, -FI_ENOMEM);
		return;
	}
	if (rel->psk)
		transmit(rel, weft_handshake_empty(WEFT_DGRAM_AUTH, rel->id));
	rel->state = WEFT_REL_UP;
	rel->ack_due = 0;
	weft_rel_mark_dirty(rel);
	rel_ep->attr.callbacks->up(rel_ep, rel);
}

static void on_auth(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *proof,
		    struct iovec flight)
{
	struct weft_rel_conn *rel = weft_rel_ep_find(rel_ep, proof->prefix.id);

	if (!rel || rel->state != WEFT_REL_WELCOME_SENT || !rel->psk || rel->aead)
		rel_ep->stat.unmatched++;
	else if (weft_handshake_auth_step(rel->auth, flight, NULL) != 1)
		rel_ep->attr.callbacks->down(rel_ep, rel,
					     weft_handshake_deny(rel_ep->attr.creds,
								 source_of(rel_ep),
								 WEFT_REJECT_REASON_KEY));
	else if (!weft_rel_init_aead(rel, false))
		rel_ep->attr.callbacks->down(rel_ep, rel, -FI_ENOMEM);
}

static int start_tls(struct weft_rel_conn *rel)
{
	const struct weft_handshake_msg hello = hello_for(rel);
	const int ret = weft_handshake_start_tls(rel->psk, &hello, &rel->auth);

	if (!ret)
		rel->auth->since = rel->rel_ep->now;
	return ret;
}

static int check_source(struct weft_rel_conn *rel, const struct weft_addr *seen_as)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (!weft_handshake_must_check_source(&rel->peer, seen_as))
		return 0;
	return weft_handshake_source_result(
		rel_ep->attr.creds, source_of(rel_ep),
		weft_addr_valid(seen_as) ?
			rel_ep->attr.callbacks->check_source(rel_ep, rel, seen_as) :
			-EPROTO);
}

static int on_cookie(struct weft_rel_conn *rel, const struct weft_handshake_msg *msg)
{
	/* Only the first COOKIE is answered at once, so that no peer can keep us in a loop. */
	const bool first = !rel->cookie;
	int ret;

	if (!msg->cookie || msg->cookie == rel->cookie)
		return 0;
	/*
	 * A WELCOME for our flight may be on its way. If none comes, the flight's cookie has
	 * expired.
	 */
	if (rel->auth)
		return rel->rel_ep->now - rel->auth->since < WELCOME_WAIT ? 0 : -FI_EAGAIN;
	ret = check_source(rel, &msg->seen_as);
	if (ret)
		return ret;
	rel->seen_as = msg->seen_as;
	rel->cookie = msg->cookie;
	rel->soft_error = 0;
	if (rel->psk && start_tls(rel))
		return -FI_ENOMEM;
	if (first) {
		rel->backoff = 0;
		weft_handshake_send(rel);
		weft_rel_schedule(rel);
	}
	return 0;
}

/* With -FI_EISCONN, rel->peer has the instance id that the peer has proved. */
static int on_reject(struct weft_rel_conn *rel, const struct weft_handshake_msg *msg)
{
	const struct weft_handshake_self self = self_of(rel->rel_ep);
	const int error = weft_handshake_reject_error(msg);
	uint64_t instance;

	if (error != -FI_EISCONN)
		return error;
	if (weft_handshake_check_conflict(&self, rel->psk, msg, rel->peer.instance, &instance))
		return -EPROTO;
	rel->peer.instance = instance;
	return error;
}

bool weft_handshake_receive(struct weft_rel_ep *rel_ep, const uint8_t *bytes, size_t len)
{
	struct weft_rel_conn *rel;
	struct weft_handshake_msg msg;
	struct iovec flight;
	int ret;

	if (rel_ep->batch.from.any.sa_family == AF_UNSPEC ||
	    !weft_handshake_decode(bytes, len, &msg, &flight))
		return false;

	if (msg.prefix.type == WEFT_DGRAM_AUTH) {
		on_auth(rel_ep, &msg, flight);
		return true;
	}
	if (msg.prefix.type == WEFT_DGRAM_HELLO || msg.prefix.type == WEFT_DGRAM_WELCOME) {

		(msg.prefix.type == WEFT_DGRAM_HELLO ? on_hello : on_welcome)(rel_ep, &msg, flight);
		return true;
	}
	rel = find_connecting(rel_ep, msg.prefix.id);
	if (!rel) {
		rel_ep->stat.unmatched++;
		return true;
	}
	rel->answered = true;
	ret = weft_handshake_check_version(&msg);
	if (!ret && msg.prefix.type == WEFT_DGRAM_REJECT)
		ret = on_reject(rel, &msg);
	else if (!ret)
		ret = on_cookie(rel, &msg);
	if (ret)
		rel_ep->attr.callbacks->down(rel_ep, rel, ret);
	return true;
}
