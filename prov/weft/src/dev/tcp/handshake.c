/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Carrying the handshake of dev/conn/handshake.h on a TCP connection.
 *
 * The passive side sends its COOKIE as it accepts, and is established by the AUTH, which is sent
 * with or without a PSK. Once TCP has connected to a native address, the handshake has no timeout:
 * a peer that is stopped is alive. A connected endpoint goes on as request.c describes.
 */
#include "dev/tcp/handshake.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/socket.h"
#include "dev/registry.h"
#include "dev/tcp/tcp.h"

static struct weft_handshake_self self_of(const struct weft_tcp_ep *ep)
{
	struct weft_transport *transport = ep->base.transport;

	return (struct weft_handshake_self){
		.addr = &transport->addr,
		.creds = &transport->creds,
		/* The listener of a connected endpoint does not serve that endpoint. */
		.tcp_port = transport->tcp_fd < 0 || transport->private_data ?
				    0 :
				    ntohs(transport->addr.port),
		.devices = (uint8_t)weft_devices_allowed(),
		.device = WEFT_DEVICE_TCP,
	};
}

static struct weft_addr source_of(const struct weft_tcp_chan *tcp)
{
	return weft_addr_of(&tcp->peer);
}

/* Returns the address of the connection's passive end. Only that side has made a cookie. */
static struct weft_addr listener_of(const struct weft_tcp_chan *tcp)
{
	const union weft_sockaddr name = weft_tcp_name(tcp->fd, !tcp->handshake->cookie);

	return weft_addr_of(&name);
}

/* Returns the name by which one side proves its user. The challenge is the other side's number. */
static struct weft_unix_name proof_of(const struct weft_tcp_chan *tcp, bool active_side,
				      uint64_t challenge)
{
	const struct weft_addr listener = listener_of(tcp);

	return weft_peercred_tcp_proof(active_side, challenge, &listener);
}

/* The socket has carried only the handshake, so it has room for a whole message. */
int weft_tcp_send_handshake(int fd, const uint8_t *bytes, size_t len, int flags)
{
	return send(fd, bytes, len, flags | MSG_NOSIGNAL) == (ssize_t)len ? 0 : -FI_ECONNRESET;
}

int weft_tcp_send_msg(int fd, struct weft_handshake_msg msg, const struct weft_handshake_auth *auth)
{
	uint8_t bytes[WEFT_HANDSHAKE_MAX];

	return weft_tcp_send_handshake(fd, bytes, weft_handshake_encode(bytes, msg, auth), 0);
}

static int create_keys(struct weft_tcp_chan *tcp, bool active_side)
{
	const struct weft_tcp_handshake *handshake = tcp->handshake;

	if (!handshake->psk)
		return 0;
	tcp->rx.parser.aead = weft_aead_create(handshake->auth->tls, handshake->psk, active_side,
					       0);
	return tcp->rx.parser.aead ? 0 : -FI_ENOMEM;
}

/* A connected endpoint reports a hang-up at once, also to a thread that only reads its event queue.
 */
static int update_watch(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_net *net = tcp->net;
	const bool watches = tcp->ep->base.transport->private_data;
	const int op = !watches ? EPOLL_CTL_DEL : tcp->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
	const int ret = weft_poller_watch(net->poller, op, tcp->fd, EPOLLRDHUP | EPOLLONESHOT,
					  &net->hang_up_event);

	if (!ret)
		tcp->watched = watches;
	return ret;
}

int weft_tcp_establish(struct weft_tcp_chan *tcp)
{
	const uint64_t instance = tcp->handshake->peer_instance;
	int ret = update_watch(tcp);

	if (!ret)
		ret = weft_epoll_set(tcp->net->poll_fd, EPOLL_CTL_ADD, tcp->fd, EPOLLIN, tcp);
	if (ret)
		return ret;
	weft_socket_set(tcp->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
	weft_tcp_end_handshake(tcp);
	tcp->net->chan_count++;
	tcp->wake.unwakeable |= !self_of(tcp->ep).tcp_port;
	tcp->net->unwakeable_count += tcp->wake.unwakeable;
	weft_poller_request_progress(tcp->net->poller);
	weft_net_chan_established(&tcp->base, instance, tcp->rx.parser.aead);
	return 0;
}

/* Returns 0 if the peer sees us under an address of ours; 1 if it does not; or an error. */
static int is_translated(const struct weft_tcp_chan *tcp, const struct weft_addr *seen_as)
{
	int ret;

	if (!weft_handshake_must_check_source(&tcp->base.chan.conn->addr, seen_as))
		return 0;
	ret = weft_addr_valid(seen_as) ? weft_net_chan_check_source(&tcp->base, seen_as) : -EPROTO;
	return ret == -FI_EADDRNOTAVAIL ? 1 : ret;
}

static int on_cookie(struct weft_tcp_chan *tcp, const struct weft_handshake_msg *cookie)
{
	struct weft_handshake_self self = self_of(tcp->ep);
	const struct weft_conn *conn = tcp->base.chan.conn;
	struct weft_tcp_handshake *handshake = tcp->handshake;
	const struct weft_unix_name proof = proof_of(tcp, true, cookie->cookie);
	struct weft_addr proved = cookie->seen_as;
	struct weft_handshake_msg hello;
	int ret = cookie->cookie ? weft_net_chan_prove_user(&tcp->base, &proof) : -EPROTO;

	if (!ret)
		ret = is_translated(tcp, &cookie->seen_as);
	if (ret < 0)
		return ret;
	if (ret) {
		self.features |= WEFT_FEATURE_TRANSLATED;
		proved = source_of(tcp);
		proved.scope = 0;
	}

	hello = weft_handshake_hello(
		&self, &(struct weft_hello_params){ handshake->psk, handshake->id, cookie->cookie,
						    weft_conn_role(tcp->base.chan.transport, conn),
						    &conn->addr, &proved });
	ret = handshake->psk ? weft_handshake_start_tls(handshake->psk, &hello, &handshake->auth) :
			       0;
	handshake->expected = WEFT_DGRAM_WELCOME;
	return ret ? ret : weft_tcp_send_msg(tcp->fd, hello, handshake->auth);
}

/* A connected endpoint's REQUEST shares the packet of the AUTH. */
static int send_auth(struct weft_tcp_chan *tcp)
{
	const struct weft_tcp_handshake *handshake = tcp->handshake;
	const bool requests = tcp->ep->base.transport->private_data;
	uint8_t bytes[WEFT_HANDSHAKE_MAX];
	const size_t len = weft_handshake_encode(
		bytes, weft_handshake_empty(WEFT_DGRAM_AUTH, handshake->id), handshake->auth);
	const int ret = weft_tcp_send_handshake(tcp->fd, bytes, len, requests ? MSG_MORE : 0);

	if (ret)
		return ret;
	return requests ? weft_tcp_send_request(tcp) : weft_tcp_establish(tcp);
}

static int on_welcome(struct weft_tcp_chan *tcp, struct weft_handshake_msg *welcome,
		      struct iovec flight)
{
	const struct weft_handshake_self self = self_of(tcp->ep);
	const struct weft_addr source = source_of(tcp);
	struct weft_tcp_handshake *handshake = tcp->handshake;
	const struct weft_unix_name proof = proof_of(tcp, false, handshake->id);
	int ret = -EPROTO;

	if (welcome->hello_id == handshake->id)
		ret = weft_handshake_check_welcome(&self, &source, handshake->psk, handshake->auth,
						   tcp->base.chan.conn->addr.instance, welcome,
						   flight);
	if (!ret)
		ret = weft_net_chan_check_user(&tcp->base, &proof);
	if (!ret)
		ret = create_keys(tcp, true);
	if (ret)
		return ret;
	handshake->peer_instance = welcome->from.instance;
	/* The listener is at the port that we called, which may be translated. */
	tcp->wake.port = welcome->tcp_port ? ntohs(source.port) : 0;
	tcp->wake.unwakeable = welcome->features & WEFT_FEATURE_NO_WAKE;
	return send_auth(tcp);
}

/* Checks a HELLO, and makes @tcp the channel of the peer's connection. */
static int accept_hello(struct weft_tcp_chan *tcp, struct weft_handshake_msg *hello,
			struct iovec flight, struct weft_welcome_params *params)
{
	struct weft_transport *transport = tcp->ep->base.transport;
	struct weft_handshake_self self = self_of(tcp->ep);
	const struct weft_addr source = source_of(tcp), listener = listener_of(tcp);
	const struct weft_unix_name proof = weft_peercred_tcp_proof(true, tcp->handshake->cookie,
								    &listener);
	struct weft_conn *conn;
	int ret = -EPROTO;

	self.called_at = &listener;
	if (hello->cookie == tcp->handshake->cookie)
		ret = weft_handshake_check_hello(&self, &source, hello, params);
	if (!ret && weft_tcp_is_too_many(tcp->ep, tcp->fd))
		ret = -FI_EMFILE;
	if (ret)
		return ret;
	params->id = hello->prefix.id;
	/* At an address that the peer has not published, its port may be anybody's. */
	if (weft_addr_has_ip(&hello->from, &source) || hello->from.host == transport->host->id)
		tcp->wake.port = hello->tcp_port;
	else
		params->features |= WEFT_FEATURE_NO_WAKE;
	if (params->psk)
		ret = weft_handshake_check_psk(&self, &source, hello, flight, params,
					       &tcp->handshake->auth);
	if (ret)
		return ret;

	hello->from = params->to;
	ret = weft_net_conn_accept(transport, hello, params->psk ? params->psk->auth : NULL,
				   &tcp->peer, &proof, &conn);
	if (!ret)
		weft_net_chan_attach(transport, conn, &tcp->base, &weft_tcp_device);
	/* Probe the conflicting connection: if the peer has closed it, the peer's reset ends it. */
	else if (conn && conn->state == WEFT_CONN_UP && conn->chan->device == &weft_tcp_device)
		weft_tcp_send_control(weft_tcp_chan(conn->chan), WEFT_TCP_PING);
	return ret;
}

static int on_hello(struct weft_tcp_chan *tcp, struct weft_handshake_msg *hello,
		    struct iovec flight)
{
	const struct weft_handshake_self self = self_of(tcp->ep);
	struct weft_tcp_handshake *handshake = tcp->handshake;
	const struct weft_unix_name proof = proof_of(tcp, false, hello->prefix.id);
	struct weft_welcome_params params = { 0 };
	int ret = accept_hello(tcp, hello, flight, &params);

	if (!ret)
		ret = weft_net_chan_prove_user(&tcp->base, &proof);
	ret = weft_tcp_unless_transient(tcp->ep, ret, 1);
	if (ret == -FI_EISCONN) {
		weft_tcp_send_msg(tcp->fd, weft_handshake_conflict(&self, &params), NULL);
		return ret;
	}
	if (ret) {
		tcp->ep->stat.conns_rejected += ret != -FI_EAGAIN;
		weft_tcp_send_msg(tcp->fd, weft_handshake_reject(hello->prefix.id, ret), NULL);
		return ret;
	}
	weft_tcp_end_incoming(tcp);
	handshake->psk = params.psk;
	handshake->peer_instance = params.to.instance;
	handshake->expected = WEFT_DGRAM_AUTH;
	return weft_tcp_send_msg(tcp->fd, weft_handshake_welcome(&self, &params), handshake->auth);
}

static int on_auth(struct weft_tcp_chan *tcp, struct iovec flight)
{
	struct weft_tcp_handshake *handshake = tcp->handshake;
	int ret;

	if (handshake->psk && weft_handshake_auth_step(handshake->auth, flight, NULL) != 1)
		return weft_handshake_deny(&tcp->ep->base.transport->creds, source_of(tcp),
					   WEFT_REJECT_REASON_KEY);
	handshake->expected = WEFT_DGRAM_REQUEST;
	ret = create_keys(tcp, false);
	return ret || tcp->ep->base.transport->private_data ? ret : weft_tcp_establish(tcp);
}

static int on_reject(const struct weft_tcp_chan *tcp, const struct weft_handshake_msg *reject)
{
	const struct weft_handshake_self self = self_of(tcp->ep);
	const int error = weft_handshake_reject_error(reject);
	struct weft_conn *conn = tcp->base.chan.conn;
	uint64_t instance;

	if (error != -FI_EISCONN)
		return error;
	if (reject->prefix.id != tcp->handshake->id ||
	    weft_handshake_check_conflict(&self, tcp->handshake->psk, reject, conn->addr.instance,
					  &instance))
		return -EPROTO;
	return weft_conn_conflict(conn, instance);
}

/* Reads up to the end of the next message, and no further. Returns its length, 0 or an error. */
static ssize_t read_msg(const struct weft_tcp_chan *tcp)
{
	struct weft_tcp_handshake *handshake = tcp->handshake;

	for (;;) {
		struct weft_dgram_prefix prefix = { .len = sizeof(struct weft_handshake_msg) };
		ssize_t ret;

		if (handshake->received >= sizeof(prefix) &&
		    (!weft_dgram_prefix_get(&prefix, handshake->bytes, handshake->received) ||
		     prefix.len < sizeof(struct weft_handshake_msg) ||
		     prefix.len > sizeof(handshake->bytes)))
			return -EPROTO;
		if (handshake->received == prefix.len) {
			handshake->received = 0;
			return prefix.len;
		}
		ret = recv(tcp->fd, handshake->bytes + handshake->received,
			   prefix.len - handshake->received, 0);
		if (ret <= 0)
			return !ret				 ? -FI_ECONNRESET :
			       errno == EAGAIN || errno == EINTR ? 0 :
								   -errno;
		handshake->received += (size_t)ret;
	}
}

static int handle_msg(struct weft_tcp_chan *tcp, size_t len)
{
	const uint8_t expected = tcp->handshake->expected;
	struct weft_handshake_msg msg;
	struct iovec flight;
	int ret;

	if (!weft_handshake_decode(tcp->handshake->bytes, len, &msg, &flight))
		return -EPROTO;
	tcp->handshake->answered = true;
	ret = weft_handshake_check_version(&msg);
	if (ret)
		return ret;
	if (msg.prefix.type == WEFT_DGRAM_REJECT &&
	    (expected == WEFT_DGRAM_COOKIE || expected == WEFT_DGRAM_WELCOME ||
	     expected == WEFT_DGRAM_ACCEPT))
		return on_reject(tcp, &msg);
	if (!expected || (msg.prefix.type != expected &&
			  (msg.prefix.type != WEFT_DGRAM_DECLINE || expected != WEFT_DGRAM_ACCEPT)))
		return -EPROTO;

	switch (expected) {
	case WEFT_DGRAM_COOKIE:
		return weft_tcp_unless_transient(tcp->ep, on_cookie(tcp, &msg), 1);
	case WEFT_DGRAM_HELLO:
		return on_hello(tcp, &msg, flight);
	case WEFT_DGRAM_WELCOME:
		return weft_tcp_unless_transient(tcp->ep, on_welcome(tcp, &msg, flight), 1);
	case WEFT_DGRAM_AUTH:
		return on_auth(tcp, flight);
	default:
		return weft_tcp_on_private_data(tcp, msg.prefix.type, flight);
	}
}

void weft_tcp_handshake_step(struct weft_event *event)
{
	struct weft_tcp_chan *tcp = weft_container(event, struct weft_tcp_handshake, event)->tcp;
	struct weft_transport *transport = tcp->ep->base.transport;
	const ssize_t len = read_msg(tcp);
	const int ret = len > 0 ? handle_msg(tcp, (size_t)len) :
				  weft_tcp_attempt_error(transport, (int)len);
	struct weft_conn *conn;

	if (!ret)
		return;
	conn = tcp->base.chan.conn;
	if (conn) {
		/* Time in which either side was stopped or slow does not count against a retry. */
		if (conn->first_failure && tcp->handshake->answered)
			conn->first_failure += weft_now() - weft_max(tcp->handshake->started_at,
								     conn->first_failure);
		weft_conn_fail(transport, conn, ret);
		return;
	}
	tcp->ep->stat.malformed += ret == -EPROTO;
	weft_tcp_chan_free(tcp);
}
