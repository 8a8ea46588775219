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

static int refuse(struct weft_port *port, const struct weft_conn *conn, const char *why)
{
	char who[WEFT_CRED_TEXT_MAX];

	return weft_pass_refuse(&port->pass, weft_cred_text(conn->caller.socket, who), why);
}

/* What the proof of an incarnation covers. Both sides are on one host, so any byte order does. */
struct transcript {
	uint64_t nonce;
	uint64_t host;
	uint32_t step;
	uint16_t from_port;
	uint16_t to_port;
};

static struct transcript transcript_of(const struct weft_port *port, const struct weft_conn *conn,
				       const struct weft_hello *message)
{
	return (struct transcript){ conn->nonce, port->host->id, message->step, message->from.port,
				    message->to_port };
}

void weft_prove_address(const struct weft_port *port, const struct weft_conn *conn,
			struct weft_hello *message)
{
	struct transcript transcript;

	message->nonce = conn->nonce;
	message->to_port = conn->addr.port;
	transcript = transcript_of(port, conn, message);
	message->proof = weft_addr_proof_make(port->addr.incarnation, conn->addr.incarnation,
					      (struct iovec){ &transcript, sizeof(transcript) });
}

int weft_prove_check_hello(struct weft_port *port, struct weft_conn *call,
			   const struct weft_hello *hello, struct weft_addr *peer)
{
	struct transcript transcript;
	int ret;

	/* A relayed call. An endpoint that demands no address would admit the relay anyway. */
	if (port->pass.demands_address && hello->to_port != port->addr.port)
		return -FI_ECONNREFUSED;
	call->nonce = hello->nonce;
	transcript = transcript_of(port, call, hello);
	*peer = hello->from;
	ret = weft_pass_check_address(&port->pass, port->addr.incarnation, hello->proof,
				      (struct iovec){ &transcript, sizeof(transcript) },
				      &peer->incarnation);
	return ret == -FI_EACCES ? refuse(port, call, WEFT_WHY_ADDRESS) : ret;
}

int weft_prove_check_offer(const struct weft_port *port, const struct weft_conn *conn,
			   const struct weft_hello *offer, struct weft_addr *peer)
{
	struct transcript transcript = transcript_of(port, conn, offer);

	*peer = offer->from;
	return weft_addr_proof_check_answer(offer->proof, port->addr.incarnation,
					    conn->addr.incarnation,
					    (struct iovec){ &transcript, sizeof(transcript) },
					    &peer->incarnation);
}

static bool read_name(struct name *name, int socket, bool ours)
{
	struct sockaddr *any = (struct sockaddr *)&name->name;
	socklen_t len = sizeof(name->name);
	const int ret = ours ? getsockname(socket, any, &len) : getpeername(socket, any, &len);

	name->len = (uint16_t)len;
	return !ret;
}

static int start(const struct weft_port *port, struct weft_conn *conn, const struct weft_root *root,
		 bool caller)
{
	struct {
		uint64_t host; /* whose names they are */
		struct name caller;
		struct name called;
	} binding = { .host = port->host->id };

	static_assert(sizeof(binding) == 8 + 2 * (sizeof(struct sockaddr_un) + 2), "no padding");
	if (!read_name(&binding.caller, conn->caller.socket, caller) ||
	    !read_name(&binding.called, conn->caller.socket, !caller))
		return -errno;
	conn->tls = weft_root_prove(root, (struct iovec){ &binding, sizeof(binding) }, caller);
	return conn->tls ? 0 : -FI_ENOMEM;
}

static int step(struct weft_port *port, struct weft_conn *conn, const struct weft_flight *in,
		struct weft_flight *out)
{
	const int ret = weft_tls_step(conn->tls, (struct iovec){ (void *)in->bytes, in->len },
				      (struct iovec){ 0 }, out);

	if (ret < 0)
		return refuse(port, conn, WEFT_WHY_KEY);
	if (ret) {
		weft_tls_close(conn->tls);
		conn->tls = NULL;
	}
	return 0;
}

int weft_prove_ask(struct weft_port *port, struct weft_conn *conn, struct weft_hello *hello)
{
	const struct weft_root *root = weft_pass_root(&port->pass, conn->auth);
	static const struct weft_flight none;
	int ret;

	if (!root)
		return 0;
	hello->job = root->job;
	hello->hint = weft_root_hint(root, conn->nonce);
	ret = start(port, conn, root, true);
	return ret ? ret : step(port, conn, &none, &hello->flight);
}

int weft_prove_finish(struct weft_port *port, struct weft_conn *conn,
		      const struct weft_hello *proof, struct weft_hello *hello)
{
	if (proof->step != WEFT_PROOF)
		return refuse(port, conn, WEFT_WHY_KEY);
	return step(port, conn, &proof->flight, &hello->flight);
}

int weft_prove_hear(struct weft_port *port, struct weft_conn *call, const struct weft_hello *hello)
{
	struct weft_hello proof = weft_hello_make(WEFT_PROOF, &port->addr, 0);
	const struct weft_root *root;
	char text[WEFT_WHY_MAX];
	const char *why;
	int ret;

	if (call->tls)
		return step(port, call, &hello->flight, &proof.flight);
	if (!port->pass.count && !hello->hint)
		return 0;
	root = weft_pass_find(&port->pass, hello->nonce, hello->hint);
	why = weft_pass_objection(&port->pass, root, hello->job, hello->hint, text);
	if (why)
		return refuse(port, call, why);
	call->auth = root->auth;
	/* Only now is it known whether the caller's key is one that checks the user. */
	ret = weft_cred_vet(&port->pass, root, call->caller.socket, &call->caller.pid);
	if (!ret)
		ret = start(port, call, root, false);
	if (!ret)
		ret = step(port, call, &hello->flight, &proof.flight);
	if (!ret)
		ret = weft_hello_send(call->caller.socket, &proof);
	return ret ? ret : WEFT_PROVE_MORE;
}
