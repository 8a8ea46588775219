/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake of a reliable connection: HELLO, COOKIE, HELLO, WELCOME.
 *
 * The passive side keeps no state until a HELLO returns its COOKIE, which proves the active side's
 * source address. The WELCOME names a new connection id, so that no datagram of an earlier
 * connection can pass for one of this connection. The passive side is established only once the
 * active side has used that id.
 *
 * The second HELLO and the WELCOME each prove knowledge of the receiver's instance id
 * (security/addr_proof.h). The cookie is the passive side's challenge, and the HELLO's id is the
 * active side's. No other datagram depends on an instance id.
 *
 * With a PSK, the second HELLO, the WELCOME and an AUTH carry the three TLS flights. The user gets
 * no connection request for a HELLO whose flight is wrong.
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

static uint32_t features_of(const struct weft_rel_ep *rel_ep)
{
	return rel_ep->attr.features | WEFT_FEATURE_PROBES |
	       (BYTE_ORDER == BIG_ENDIAN ? WEFT_FEATURE_BIG_ENDIAN : 0);
}

/* A REJECT's errors, indexed by their numbers on the wire. The first stands for any other error. */
static const int reasons[] = { -FI_ECONNABORTED, -FI_EAGAIN, -FI_ECONNREFUSED, -FI_EACCES,
			       -FI_ENODEV,	 -FI_ENOSPC, -FI_ENOMEM,       -EPROTO,
			       -FI_EISCONN,	 -FI_EMFILE };

static uint8_t reason_for(int error)
{
	uint8_t reason = WEFT_COUNT(reasons) - 1;

	while (reason && reasons[reason] != error)
		reason--;
	return reason;
}

static struct weft_handshake_msg msg_for(uint8_t type, uint64_t id)
{
	return (struct weft_handshake_msg){ .prefix = { WEFT_WIRE_MAGIC, type,
							sizeof(struct weft_handshake_msg), 0, id },
					    .version = WEFT_WIRE_VERSION };
}

static struct weft_handshake_msg own_msg(const struct weft_rel_ep *rel_ep,
					 const struct weft_psk *psk, uint8_t type, uint64_t id)
{
	struct weft_handshake_msg msg = msg_for(type, id);

	msg.dgram_max = WEFT_REL_DGRAM_MAX;
	msg.liveness_port = rel_ep->attr.liveness_port;
	msg.from = rel_ep->attr.addr;
	msg.job_key = weft_creds_job_key(rel_ep->attr.creds, psk);
	msg.hint = psk ? weft_psk_hint(psk, id) : 0;
	return msg;
}

/* The data that the proof of an instance id covers. */
struct transcript {
	struct weft_handshake_msg fields;
	struct weft_addr source; /* HELLO: seen_as from its COOKIE. WELCOME: zeros */
};
static_assert(sizeof(struct transcript) <= WEFT_ADDR_TRANSCRIPT_MAX, "the transcript fits a proof");

static struct transcript transcript_of(const struct weft_handshake_msg *msg,
				       struct weft_addr source)
{
	struct transcript transcript = { weft_handshake_transcript(*msg), source };

	transcript.fields.from.instance = 0;
	transcript.fields.to.instance = 0;
	return transcript;
}

static struct weft_addr_proof proof_in(const struct weft_handshake_msg *msg)
{
	return (struct weft_addr_proof){ msg->proof_sender, msg->proof_mac };
}

/* Returns @msg with the two instance ids replaced by their proof. */
static struct weft_handshake_msg with_proof(struct weft_handshake_msg msg, struct weft_addr source)
{
	struct transcript transcript = transcript_of(&msg, source);
	const struct weft_addr_proof proof =
		weft_addr_proof_make(msg.from.instance, msg.to.instance,
				     (struct iovec){ &transcript, sizeof(transcript) });

	msg.proof_sender = proof.sender;
	msg.proof_mac = proof.mac;
	return msg;
}

static struct weft_handshake_msg hello_for(const struct weft_rel_conn *rel)
{
	struct weft_handshake_msg msg = own_msg(rel->rel_ep, rel->psk, WEFT_DGRAM_HELLO, rel->id);

	msg.features = features_of(rel->rel_ep);
	msg.devices = (uint8_t)rel->rel_ep->attr.devices;
	msg.role = rel->role;
	msg.cookie = rel->cookie;
	msg.to = rel->peer;
	if (rel->cookie)
		return with_proof(msg, rel->seen_as);
	/* There is no cookie to prove anything against yet. The id only keeps the field nonzero. */
	msg.proof_sender = htole64(rel->id);
	msg.proof_mac = 0;
	return msg;
}

/* The inputs of a WELCOME, which is built both before the connection exists and afterwards. */
struct welcome_params {
	const struct weft_psk *psk;
	uint64_t id;
	uint64_t hello_id;
	uint32_t features;
	const struct weft_addr *to;
};

static struct weft_handshake_msg welcome_for(const struct weft_rel_ep *rel_ep,
					     const struct welcome_params *params)
{
	struct weft_handshake_msg msg = own_msg(rel_ep, params->psk, WEFT_DGRAM_WELCOME,
						params->id);

	msg.features = params->features;
	msg.device = (uint8_t)rel_ep->attr.device;
	msg.hello_id = params->hello_id;
	msg.to = *params->to;
	return with_proof(msg, (struct weft_addr){ 0 });
}

static void transmit(struct weft_rel_conn *rel, struct weft_handshake_msg msg)
{
	uint8_t bytes[sizeof(msg) + WEFT_TLS_FLIGHT_MAX];
	const size_t len = sizeof(msg) + (rel->auth ? rel->auth->flight.len : 0);

	msg.prefix.len = (uint16_t)len;
	msg.flight_len = (uint16_t)(len - sizeof(msg));
	if (msg.flight_len)
		memcpy(bytes + sizeof(msg), rel->auth->flight.bytes, msg.flight_len);
	msg = weft_handshake_swap(msg);
	memcpy(bytes, &msg, sizeof(msg));
	if (rel->rel_ep->attr.dgram_ops->send(rel->rel_ep, &rel->to, bytes, len, len) ==
	    -EHOSTUNREACH)
		rel->soft_error = -EHOSTUNREACH;
}

void weft_handshake_send(struct weft_rel_conn *rel)
{
	const struct welcome_params params = { rel->psk, rel->id, rel->hello_id, rel->features,
					       &rel->peer };

	transmit(rel, rel->state == WEFT_REL_HELLO_SENT ? hello_for(rel) :
							  welcome_for(rel->rel_ep, &params));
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

/*
 * Returns the source address that the HELLO's proof must cover, or zeros. A third host could relay
 * our cookie to a peer that connects to that host, and relay the proof back. So the proof also
 * covers the HELLO's source, and the active side proves only a source that is its own.
 */
static struct weft_addr source_to_prove(const struct weft_rel_ep *rel_ep)
{
	struct weft_addr source = source_of(rel_ep);

	source.scope = 0;
	return rel_ep->attr.creds->requires_addr_proof ? source : (struct weft_addr){ 0 };
}

static void send_cookie(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			uint64_t cookie)
{
	struct weft_handshake_msg msg = msg_for(WEFT_DGRAM_COOKIE, hello->prefix.id);

	msg.cookie = cookie;
	msg.seen_as = source_to_prove(rel_ep);
	msg = weft_handshake_swap(msg);
	weft_rel_ep_reply(rel_ep, &msg, sizeof(msg));
}

static void send_reject(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			int error)
{
	struct weft_handshake_msg msg = msg_for(WEFT_DGRAM_REJECT, hello->prefix.id);

	rel_ep->stat.conns_rejected += error != -FI_EAGAIN;
	msg.reason = reason_for(error);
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

static int deny(struct weft_rel_ep *rel_ep, const char *why)
{
	const struct weft_addr source = source_of(rel_ep);
	char text[WEFT_ADDR_MAX];

	return weft_creds_reject(rel_ep->attr.creds, weft_addr_text(&source, text), why);
}

static int check_version(const struct weft_handshake_msg *msg)
{
	return weft_version_check(msg->prefix.type == WEFT_DGRAM_HELLO ?
					  WEFT_VERSION_OF_ACTIVE_PEER :
					  WEFT_VERSION_OF_PASSIVE_PEER,
				  msg->version, WEFT_WIRE_VERSION);
}

/* Verifies a HELLO's proof, and replaces the proof with the sender's instance id. */
static int verify_hello(struct weft_rel_ep *rel_ep, struct weft_handshake_msg *hello)
{
	struct transcript transcript = transcript_of(hello, source_to_prove(rel_ep));
	const int ret = weft_creds_check_address(rel_ep->attr.creds, rel_ep->attr.addr.instance,
						 proof_in(hello),
						 (struct iovec){ &transcript, sizeof(transcript) },
						 &hello->from.instance);

	return ret == -FI_EACCES ? deny(rel_ep, WEFT_REJECT_REASON_ADDRESS) : ret;
}

/* Verifies a WELCOME's proof, and replaces the proof with the sender's instance id. */
static int verify_welcome(const struct weft_rel_conn *rel, struct weft_handshake_msg *welcome)
{
	struct transcript transcript = transcript_of(welcome, (struct weft_addr){ 0 });

	return weft_addr_proof_check_response(proof_in(welcome), rel->rel_ep->attr.addr.instance,
					      rel->peer.instance,
					      (struct iovec){ &transcript, sizeof(transcript) },
					      &welcome->from.instance);
}

/* Returns 0 if the features and credentials of a HELLO or WELCOME suit ours, or else an error. */
static int check_compatible(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *msg,
			    const struct weft_psk *psk)
{
	char text[WEFT_REJECT_REASON_MAX];
	const char *why = weft_creds_reject_reason(rel_ep->attr.creds, psk, msg->job_key, msg->hint,
						   text);

	if (((msg->features ^ features_of(rel_ep)) & ~(uint32_t)WEFT_FEATURES_OPTIONAL) ||
	    msg->dgram_max < WEFT_REL_DGRAM_MIN)
		return -EPROTO;
	return why ? deny(rel_ep, why) : 0;
}

static void apply_peer_params(struct weft_rel_conn *rel, const struct weft_handshake_msg *msg)
{
	rel->peer = msg->from;
	rel->source = rel->rel_ep->batch.from;
	rel->liveness_port = msg->liveness_port;
	rel->features = msg->features & features_of(rel->rel_ep);
	rel->dgram_max = (uint32_t)weft_min(msg->dgram_max, WEFT_REL_DGRAM_MAX);
	rel->backoff = 0;
	rel->soft_error = 0;
	weft_rel_start(rel);
}

/*
 * Checks the HELLO's TLS flight, and leaves ours in *@auth. The caller closes *@auth even on
 * failure.
 */
static int check_psk(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
		     struct iovec flight, const struct welcome_params *params,
		     struct weft_rel_auth **auth)
{
	struct weft_handshake_msg welcome;

	*auth = weft_rel_auth_open(params->psk, hello, false);
	if (!*auth)
		return -FI_ENOMEM;
	welcome = welcome_for(rel_ep, params);
	return weft_rel_auth_step(*auth, flight, &welcome) ? deny(rel_ep, WEFT_REJECT_REASON_KEY) :
							     0;
}

/*
 * Creates the passive side's connection, which takes over *@auth, and sends the WELCOME. Returns 0
 * with no effect for a duplicate HELLO.
 */
static int create_conn(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
		       const struct welcome_params *params, struct weft_rel_auth **auth)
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
	struct weft_handshake_msg verified = *hello;
	struct welcome_params params = { .hello_id = hello->prefix.id,
					 .features = hello->features & features_of(rel_ep),
					 .to = &verified.from };
	struct weft_rel_auth *auth = NULL;
	int ret = verify_hello(rel_ep, &verified);

	if (ret)
		return ret;
	params.psk = weft_creds_psk_by_hint(rel_ep->attr.creds, hello->prefix.id, hello->hint);
	ret = check_compatible(rel_ep, hello, params.psk);
	if (!ret && !(hello->devices & 1U << rel_ep->attr.device))
		ret = -FI_ENODEV;
	if (ret)
		return ret;
	params.id = id_for(rel_ep, hello);
	if (weft_rel_ep_find(rel_ep, params.id))
		return 0;
	if (rel_ep->conns.count >= WEFT_REL_CONNS_MAX)
		return -FI_ENOSPC;
	if (hello->hint)
		ret = check_psk(rel_ep, hello, flight, &params, &auth);
	if (!ret)
		ret = create_conn(rel_ep, &verified, &params, &auth);
	weft_rel_auth_close(&auth);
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
	ret = check_version(hello);
	if (!ret && hello->cookie != cookie &&
	    hello->cookie != cookie_for(rel_ep, hello, rel_ep->now - COOKIE_LIFE)) {
		send_cookie(rel_ep, hello, cookie);
		return;
	}
	if (!ret)
		ret = accept_hello(rel_ep, hello, flight);
	rel_ep->replied = !ret;
	if (ret)
		send_reject(rel_ep, hello, ret);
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
	struct weft_handshake_msg verified = *welcome;
	int ret;

	if (rel) {
		if (rel->state == WEFT_REL_UP && rel->auth)
			transmit(rel, msg_for(WEFT_DGRAM_AUTH, rel->id));
		rel->ack_req_pending = rel->state == WEFT_REL_UP;
		weft_rel_mark_dirty(rel);
		return;
	}
	rel = find_connecting(rel_ep, welcome->hello_id);
	if (!rel) {
		weft_rel_ep_send_reset(rel_ep, welcome->prefix.id);
		return;
	}
	ret = welcome->device != rel_ep->attr.device ? -EPROTO : check_version(welcome);
	if (!ret)
		ret = verify_welcome(rel, &verified);
	if (!ret)
		ret = check_compatible(rel_ep, welcome, rel->psk);
	if (!ret && rel->psk && (!rel->auth || weft_rel_auth_step(rel->auth, flight, welcome) != 1))
		ret = deny(rel_ep, WEFT_REJECT_REASON_KEY);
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
		transmit(rel, msg_for(WEFT_DGRAM_AUTH, rel->id));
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
	else if (weft_rel_auth_step(rel->auth, flight, NULL) != 1)
		rel_ep->attr.callbacks->down(rel_ep, rel, deny(rel_ep, WEFT_REJECT_REASON_KEY));
	else if (!weft_rel_init_aead(rel, false))
		rel_ep->attr.callbacks->down(rel_ep, rel, -FI_ENOMEM);
}

/*
 * Makes our first TLS flight. The flight is bound to the cookie, so it cannot be replayed from
 * another address, or for long.
 */
static int start_tls(struct weft_rel_conn *rel)
{
	const struct weft_handshake_msg hello = hello_for(rel);

	rel->auth = weft_rel_auth_open(rel->psk, &hello, true);
	if (!rel->auth || weft_rel_auth_step(rel->auth, (struct iovec){ 0 }, NULL))
		return -FI_ENOMEM;
	rel->auth->since = rel->rel_ep->now;
	return 0;
}

/*
 * Checks that the source named in a COOKIE is ours; see source_to_prove(). Without the peer's
 * instance id our HELLO proves nothing, so no check is needed.
 */
static int check_source(struct weft_rel_conn *rel, const struct weft_addr *source)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;
	int ret;

	if (!source->version || !rel->peer.instance)
		return 0;
	ret = weft_addr_valid(source) ? rel_ep->attr.callbacks->check_source(rel_ep, rel, source) :
					-EPROTO;
	if (ret != -FI_EADDRNOTAVAIL)
		return ret;
	return deny(rel_ep, "the peer sees a source address that is not ours: "
			    "a relay or NAT is on the path");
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

bool weft_handshake_receive(struct weft_rel_ep *rel_ep, const uint8_t *bytes, size_t len)
{
	struct weft_rel_conn *rel;
	struct weft_handshake_msg msg;
	struct iovec flight;
	int ret;

	if (len < sizeof(msg) || rel_ep->batch.from.any.sa_family == AF_UNSPEC)
		return false;
	memcpy(&msg, bytes, sizeof(msg));
	msg = weft_handshake_swap(msg);
	if (msg.flight_len > len - sizeof(msg))
		return false;
	flight = (struct iovec){ (void *)(bytes + len - msg.flight_len), msg.flight_len };
	if (msg.prefix.type == WEFT_DGRAM_AUTH) {
		on_auth(rel_ep, &msg, flight);
		return true;
	}
	if (msg.prefix.type == WEFT_DGRAM_HELLO || msg.prefix.type == WEFT_DGRAM_WELCOME) {
		if (!weft_addr_valid(&msg.from) || !msg.proof_sender || !msg.from.host ||
		    !msg.prefix.id)
			return false;
		(msg.prefix.type == WEFT_DGRAM_HELLO ? on_hello : on_welcome)(rel_ep, &msg, flight);
		return true;
	}
	rel = find_connecting(rel_ep, msg.prefix.id);
	if (!rel) {
		rel_ep->stat.unmatched++;
		return true;
	}
	ret = check_version(&msg);
	if (!ret && msg.prefix.type == WEFT_DGRAM_REJECT)
		ret = reasons[msg.reason < WEFT_COUNT(reasons) ? msg.reason : 0];
	else if (!ret)
		ret = on_cookie(rel, &msg);
	if (ret)
		rel_ep->attr.callbacks->down(rel_ep, rel, ret);
	return true;
}
