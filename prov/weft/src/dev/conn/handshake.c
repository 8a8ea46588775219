/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/handshake.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "base/wire_version.h"

struct weft_handshake_auth *weft_handshake_auth_open(const struct weft_psk *psk,
						     const struct weft_handshake_msg *hello,
						     bool active_side)
{
	struct weft_handshake_auth *auth = calloc(1, sizeof(*auth));
	struct weft_handshake_msg fields = weft_handshake_transcript(*hello);

	if (auth)
		auth->tls = weft_psk_start_tls(psk, (struct iovec){ &fields, sizeof(fields) },
					       active_side);
	if (auth && !auth->tls)
		weft_handshake_auth_close(&auth);
	return auth;
}

void weft_handshake_auth_close(struct weft_handshake_auth **auth)
{
	if (*auth)
		weft_tls_close((*auth)->tls);
	free(*auth);
	*auth = NULL;
}

int weft_handshake_auth_step(struct weft_handshake_auth *auth, struct iovec flight,
			     const struct weft_handshake_msg *welcome)
{
	struct weft_handshake_msg fields =
		weft_handshake_transcript(welcome ? *welcome : (struct weft_handshake_msg){ 0 });

	return weft_tls_step(auth->tls, flight, (struct iovec){ &fields, sizeof(fields) },
			     &auth->flight);
}

static uint32_t features_of(const struct weft_handshake_self *self)
{
	return self->features | (BYTE_ORDER == BIG_ENDIAN ? WEFT_FEATURE_BIG_ENDIAN : 0);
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

struct weft_handshake_msg weft_handshake_empty(uint8_t type, uint64_t id)
{
	return (struct weft_handshake_msg){ .prefix = { WEFT_WIRE_MAGIC, type,
							sizeof(struct weft_handshake_msg), 0, id },
					    .version = WEFT_WIRE_VERSION };
}

struct weft_handshake_msg weft_handshake_reject(uint64_t id, int error)
{
	struct weft_handshake_msg msg = weft_handshake_empty(WEFT_DGRAM_REJECT, id);

	msg.reason = reason_for(error);
	return msg;
}

int weft_handshake_reject_error(const struct weft_handshake_msg *reject)
{
	return reasons[reject->reason < WEFT_COUNT(reasons) ? reject->reason : 0];
}

static struct weft_handshake_msg own_msg(const struct weft_handshake_self *self,
					 const struct weft_psk *psk, uint8_t type, uint64_t id)
{
	struct weft_handshake_msg msg = weft_handshake_empty(type, id);

	msg.dgram_max = self->dgram_max;
	msg.tcp_port = self->tcp_port;
	msg.from = *self->addr;
	msg.job_key = weft_creds_job_key(self->creds, psk);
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

/*
 * Returns the source address that a HELLO's proof must cover, or zeros. A third host could relay
 * our cookie to a peer that connects to that host, and relay the proof back. So the proof also
 * covers the HELLO's source, and the active side proves only a source that is its own. Behind NAT
 * it proves the address that it has called instead, which a third host's is not.
 */
static struct weft_addr source_to_prove(const struct weft_creds *creds, struct weft_addr source)
{
	source.scope = 0;
	return creds->requires_addr_proof ? source : (struct weft_addr){ 0 };
}

struct weft_handshake_msg weft_handshake_cookie(const struct weft_creds *creds, uint64_t id,
						uint64_t cookie, struct weft_addr source)
{
	struct weft_handshake_msg msg = weft_handshake_empty(WEFT_DGRAM_COOKIE, id);

	msg.cookie = cookie;
	msg.seen_as = source_to_prove(creds, source);
	return msg;
}

struct weft_handshake_msg weft_handshake_hello(const struct weft_handshake_self *self,
					       const struct weft_hello_params *params)
{
	struct weft_handshake_msg msg = own_msg(self, params->psk, WEFT_DGRAM_HELLO, params->id);

	msg.features = features_of(self);
	msg.devices = self->devices;
	msg.role = params->role;
	msg.cookie = params->cookie;
	msg.to = *params->to;
	if (params->cookie)
		return with_proof(msg, *params->seen_as);

	/* There is no cookie to prove anything against yet. The id only keeps the field nonzero. */
	msg.proof_sender = htole64(params->id);
	msg.proof_mac = 0;
	return msg;
}

struct weft_handshake_msg weft_handshake_welcome(const struct weft_handshake_self *self,
						 const struct weft_welcome_params *params)
{
	struct weft_handshake_msg msg = own_msg(self, params->psk, WEFT_DGRAM_WELCOME, params->id);

	msg.features = params->features | (features_of(self) & ~(uint32_t)WEFT_FEATURES_OPTIONAL);
	msg.device = self->device;
	msg.hello_id = params->hello_id;
	msg.to = params->to;
	return with_proof(msg, (struct weft_addr){ 0 });
}

/* Returns the key's proof that the @passive instance has rejected the HELLO @id; or 0 on failure.
 */
static uint64_t conflict_mac(const struct weft_psk *psk, uint64_t id, uint64_t passive,
			     uint64_t active)
{
	uint64_t context[] = { htole64(id), passive, active }, mac;

	return weft_psk_derive(psk, (struct iovec){ &mac, sizeof(mac) }, "weft conflict",
			       (struct iovec){ context, sizeof(context) }) ?
		       le64toh(mac) | 1 :
		       0;
}

struct weft_handshake_msg weft_handshake_conflict(const struct weft_handshake_self *self,
						  const struct weft_welcome_params *params)
{
	struct weft_handshake_msg msg = weft_handshake_reject(params->hello_id, -FI_EISCONN);

	msg.from = *self->addr;
	msg.to = params->to;
	if (params->psk)
		msg.hint = conflict_mac(params->psk, params->hello_id, msg.from.instance,
					msg.to.instance);
	return with_proof(msg, (struct weft_addr){ 0 });
}

/* Checks the proof in @msg from the instance @expected, or from any if that is 0. */
static int check_response(const struct weft_handshake_self *self,
			  const struct weft_handshake_msg *msg, uint64_t expected,
			  uint64_t *instance)
{
	struct transcript transcript = transcript_of(msg, (struct weft_addr){ 0 });

	return weft_addr_proof_check_response(proof_in(msg), self->addr->instance, expected,
					      (struct iovec){ &transcript, sizeof(transcript) },
					      instance);
}

int weft_handshake_check_conflict(const struct weft_handshake_self *self,
				  const struct weft_psk *psk, const struct weft_handshake_msg *msg,
				  uint64_t expected, uint64_t *instance)
{
	if (check_response(self, msg, expected, instance))
		return -EPROTO;
	if (psk && (!msg->hint || msg->hint != conflict_mac(psk, msg->prefix.id, *instance,
							    self->addr->instance)))
		return -EPROTO;
	return 0;
}

size_t weft_handshake_encode_with(uint8_t out[WEFT_HANDSHAKE_MAX], struct weft_handshake_msg msg,
				  struct iovec tail)
{
	msg.prefix.len = (uint16_t)(sizeof(msg) + tail.iov_len);
	msg.flight_len = (uint16_t)tail.iov_len;
	if (tail.iov_len)
		memcpy(out + sizeof(msg), tail.iov_base, tail.iov_len);
	msg = weft_handshake_swap(msg);
	memcpy(out, &msg, sizeof(msg));
	return sizeof(msg) + tail.iov_len;
}

size_t weft_handshake_encode(uint8_t out[WEFT_HANDSHAKE_MAX], struct weft_handshake_msg msg,
			     const struct weft_handshake_auth *auth)
{
	return weft_handshake_encode_with(out, msg,
					  auth ? (struct iovec){ (void *)auth->flight.bytes,
								 auth->flight.len } :
						 (struct iovec){ 0 });
}

bool weft_handshake_decode(const uint8_t *bytes, size_t len, struct weft_handshake_msg *msg,
			   struct iovec *flight)
{
	if (len < sizeof(*msg))
		return false;
	memcpy(msg, bytes, sizeof(*msg));
	*msg = weft_handshake_swap(*msg);
	if (msg->flight_len > len - sizeof(*msg))
		return false;
	*flight = (struct iovec){ (void *)(bytes + len - msg->flight_len), msg->flight_len };
	return (msg->prefix.type != WEFT_DGRAM_HELLO && msg->prefix.type != WEFT_DGRAM_WELCOME) ||
	       (weft_addr_valid(&msg->from) && msg->proof_sender && msg->from.host &&
		msg->prefix.id);
}

int weft_handshake_check_version(const struct weft_handshake_msg *msg)
{
	return weft_version_check(msg->prefix.type == WEFT_DGRAM_HELLO ?
					  WEFT_VERSION_OF_ACTIVE_PEER :
					  WEFT_VERSION_OF_PASSIVE_PEER,
				  msg->version, WEFT_WIRE_VERSION);
}

int weft_handshake_deny(struct weft_creds *creds, struct weft_addr source, const char *why)
{
	char text[WEFT_ADDR_MAX];

	return weft_creds_reject(creds, weft_addr_text(&source, text), why);
}

/* Returns 0 if the features and credentials of a HELLO or WELCOME suit ours, or else an error. */
static int check_compatible(const struct weft_handshake_self *self, const struct weft_addr *source,
			    const struct weft_handshake_msg *msg, const struct weft_psk *psk)
{
	char text[WEFT_REJECT_REASON_MAX];
	const char *why = weft_creds_reject_reason(self->creds, psk, msg->job_key, msg->hint, text);

	if ((msg->features ^ features_of(self)) & ~(uint32_t)WEFT_FEATURES_OPTIONAL)
		return -EPROTO;
	return why ? weft_handshake_deny(self->creds, *source, why) : 0;
}

int weft_handshake_check_hello(const struct weft_handshake_self *self,
			       const struct weft_addr *source,
			       const struct weft_handshake_msg *hello,
			       struct weft_welcome_params *params)
{
	/* Alternate and link-local addresses are the likeliest to be another host's too. */
	const bool translated = self->called_at && (hello->features & WEFT_FEATURE_TRANSLATED) &&
				weft_addr_same_ip(self->called_at, self->addr) &&
				!weft_addr_is_scoped(self->addr);
	struct transcript transcript = transcript_of(
		hello, source_to_prove(self->creds, translated ? *self->called_at : *source));
	int ret;

	*params = (struct weft_welcome_params){ .hello_id = hello->prefix.id,
						.features = hello->features & features_of(self),
						.to = hello->from };
	ret = weft_creds_check_address(self->creds, self->addr->instance, proof_in(hello),
				       (struct iovec){ &transcript, sizeof(transcript) },
				       &params->to.instance);
	if (ret == -FI_EACCES)
		return weft_handshake_deny(self->creds, *source, WEFT_REJECT_REASON_ADDRESS);
	if (ret)
		return ret;

	params->psk = weft_creds_psk_by_hint(self->creds, hello->prefix.id, hello->hint);
	ret = check_compatible(self, source, hello, params->psk);
	if (ret)
		return ret;
	return hello->devices & 1U << self->device ? 0 : -FI_ENODEV;
}

int weft_handshake_check_psk(const struct weft_handshake_self *self, const struct weft_addr *source,
			     const struct weft_handshake_msg *hello, struct iovec flight,
			     const struct weft_welcome_params *params,
			     struct weft_handshake_auth **auth)
{
	struct weft_handshake_msg welcome;

	*auth = weft_handshake_auth_open(params->psk, hello, false);
	if (!*auth)
		return -FI_ENOMEM;
	welcome = weft_handshake_welcome(self, params);
	if (weft_handshake_auth_step(*auth, flight, &welcome))
		return weft_handshake_deny(self->creds, *source, WEFT_REJECT_REASON_KEY);
	return 0;
}

int weft_handshake_source_result(struct weft_creds *creds, struct weft_addr source, int result)
{
	if (result != -FI_EADDRNOTAVAIL)
		return result;
	return weft_handshake_deny(creds, source,
				   "the peer sees a source address that is not ours: "
				   "a relay or NAT is on the path");
}

int weft_handshake_start_tls(const struct weft_psk *psk, const struct weft_handshake_msg *hello,
			     struct weft_handshake_auth **auth)
{
	*auth = weft_handshake_auth_open(psk, hello, true);
	return !*auth || weft_handshake_auth_step(*auth, (struct iovec){ 0 }, NULL) ? -FI_ENOMEM :
										      0;
}

int weft_handshake_check_welcome(const struct weft_handshake_self *self,
				 const struct weft_addr *source, const struct weft_psk *psk,
				 struct weft_handshake_auth *auth, uint64_t expected,
				 struct weft_handshake_msg *welcome, struct iovec flight)
{
	uint64_t instance = 0;
	int ret = welcome->device != self->device ? -EPROTO : weft_handshake_check_version(welcome);

	if (!ret)
		ret = check_response(self, welcome, expected, &instance);
	if (!ret)
		ret = check_compatible(self, source, welcome, psk);
	if (ret)
		return ret;
	if (psk && (!auth || weft_handshake_auth_step(auth, flight, welcome) != 1))
		return weft_handshake_deny(self->creds, *source, WEFT_REJECT_REASON_KEY);
	welcome->from.instance = instance;
	return 0;
}
