/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/unix_auth.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "security/peercred.h"

struct name {
	struct sockaddr_un name;
	uint16_t len;
};

static int deny(struct weft_transport *transport, const struct weft_conn *conn, const char *why)
{
	char who[WEFT_PEERCRED_TEXT_MAX];

	return weft_creds_reject(&transport->creds, weft_peercred_text(conn->unix_peer.socket, who),
				 why);
}

/*
 * The data that the proof of an instance id covers. Both sides are on one host: native byte order.
 */
struct transcript {
	uint64_t nonce;
	uint64_t host;
	uint32_t step;
	uint16_t from_port;
	uint16_t to_port;
};

static struct transcript transcript_of(const struct weft_transport *transport,
				       const struct weft_conn *conn,
				       const struct weft_unix_msg *message)
{
	return (struct transcript){ conn->nonce, transport->host->id, message->type,
				    message->from.port, message->to_port };
}

void weft_unix_auth_add_proof(const struct weft_transport *transport, const struct weft_conn *conn,
			      struct weft_unix_msg *message)
{
	struct transcript transcript;

	message->nonce = conn->nonce;
	message->to_port = conn->addr.port;
	transcript = transcript_of(transport, conn, message);
	message->proof = weft_addr_proof_make(transport->addr.instance, conn->addr.instance,
					      (struct iovec){ &transcript, sizeof(transcript) });
}

int weft_unix_auth_check_hello(struct weft_transport *transport, struct weft_conn *incoming,
			       const struct weft_unix_msg *hello, struct weft_addr *peer)
{
	struct transcript transcript;
	int ret;

	/*
	 * Reject a HELLO that was meant for another port, and so has been relayed. An endpoint that
	 * does not demand a proof of its address would accept the relay itself anyway.
	 */
	if (transport->creds.requires_addr_proof && hello->to_port != transport->addr.port)
		return -FI_ECONNREFUSED;
	incoming->nonce = hello->nonce;
	transcript = transcript_of(transport, incoming, hello);
	*peer = hello->from;
	ret = weft_creds_check_address(&transport->creds, transport->addr.instance, hello->proof,
				       (struct iovec){ &transcript, sizeof(transcript) },
				       &peer->instance);
	return ret == -FI_EACCES ? deny(transport, incoming, WEFT_REJECT_REASON_ADDRESS) : ret;
}

int weft_unix_auth_check_offer(const struct weft_transport *transport, const struct weft_conn *conn,
			       const struct weft_unix_msg *offer, struct weft_addr *peer)
{
	struct transcript transcript = transcript_of(transport, conn, offer);

	*peer = offer->from;
	return weft_addr_proof_check_response(offer->proof, transport->addr.instance,
					      conn->addr.instance,
					      (struct iovec){ &transcript, sizeof(transcript) },
					      &peer->instance);
}

static bool read_name(struct name *name, int socket, bool ours)
{
	struct sockaddr *any = (struct sockaddr *)&name->name;
	socklen_t len = sizeof(name->name);
	const int ret = ours ? getsockname(socket, any, &len) : getpeername(socket, any, &len);

	name->len = (uint16_t)len;
	return !ret;
}

static int start_tls(const struct weft_transport *transport, struct weft_conn *conn,
		     const struct weft_psk *psk, bool active)
{
	struct {
		uint64_t host; /* the host on which the two socket names are unique */
		struct name active;
		struct name passive;
	} binding = { .host = transport->host->id };

	static_assert(sizeof(binding) == 8 + 2 * (sizeof(struct sockaddr_un) + 2), "no padding");
	if (!read_name(&binding.active, conn->unix_peer.socket, active) ||
	    !read_name(&binding.passive, conn->unix_peer.socket, !active))
		return -errno;
	conn->tls = weft_psk_start_tls(psk, (struct iovec){ &binding, sizeof(binding) }, active);
	return conn->tls ? 0 : -FI_ENOMEM;
}

static int step_tls(struct weft_transport *transport, struct weft_conn *conn,
		    const struct weft_tls_flight *in, struct weft_tls_flight *out)
{
	const int ret = weft_tls_step(conn->tls, (struct iovec){ (void *)in->bytes, in->len },
				      (struct iovec){ 0 }, out);

	if (ret < 0)
		return deny(transport, conn, WEFT_REJECT_REASON_KEY);
	if (ret) {
		weft_tls_close(conn->tls);
		conn->tls = NULL;
	}
	return 0;
}

int weft_unix_auth_tls_start(struct weft_transport *transport, struct weft_conn *conn,
			     struct weft_unix_msg *hello)
{
	const struct weft_psk *psk = weft_creds_psk_by_key(&transport->creds, conn->auth);
	static const struct weft_tls_flight none;
	int ret;

	if (!psk)
		return 0;
	hello->job_key = psk->job_key;
	hello->hint = weft_psk_hint(psk, conn->nonce);
	ret = start_tls(transport, conn, psk, true);
	return ret ? ret : step_tls(transport, conn, &none, &hello->flight);
}

int weft_unix_auth_tls_finish(struct weft_transport *transport, struct weft_conn *conn,
			      const struct weft_unix_msg *reply, struct weft_unix_msg *hello)
{
	if (reply->type != WEFT_UNIX_AUTH)
		return deny(transport, conn, WEFT_REJECT_REASON_KEY);
	return step_tls(transport, conn, &reply->flight, &hello->flight);
}

int weft_unix_auth_tls_accept(struct weft_transport *transport, struct weft_conn *incoming,
			      const struct weft_unix_msg *hello)
{
	struct weft_unix_msg reply = weft_unix_msg_make(WEFT_UNIX_AUTH, &transport->addr, 0);
	const struct weft_psk *psk;
	char text[WEFT_REJECT_REASON_MAX];
	const char *why;
	int ret;

	if (incoming->tls)
		return step_tls(transport, incoming, &hello->flight, &reply.flight);
	if (!transport->creds.count && !hello->hint)
		return 0;
	psk = weft_creds_psk_by_hint(&transport->creds, hello->nonce, hello->hint);
	why = weft_creds_reject_reason(&transport->creds, psk, hello->job_key, hello->hint, text);
	if (why)
		return deny(transport, incoming, why);
	incoming->auth = psk->auth;
	/*
	 * Check the user again: only now do we know whether the peer's key requires the same user.
	 */
	ret = weft_peercred_check(&transport->creds, psk, incoming->unix_peer.socket,
				  &incoming->unix_peer.pid);
	if (!ret)
		ret = start_tls(transport, incoming, psk, false);
	if (!ret)
		ret = step_tls(transport, incoming, &hello->flight, &reply.flight);
	if (!ret)
		ret = weft_unix_msg_send(incoming->unix_peer.socket, &reply);
	return ret ? ret : WEFT_UNIX_AUTH_MORE;
}
