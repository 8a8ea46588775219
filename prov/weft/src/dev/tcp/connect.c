/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making and accepting TCP connections, and carrying the handshake of dev/conn/handshake.h on them.
 *
 * The passive side sends its COOKIE as it accepts, and is established by the AUTH, which is sent
 * with or without a PSK. Once TCP has connected to a native address, the handshake has no timeout:
 * a peer that is stopped is alive.
 *
 * Trust: anybody can connect. A socket that has sent no acceptable HELLO costs one small structure,
 *        for at most WEFT_CONN_TIMEOUT, and only incoming_max() of them are kept.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/socket.h"
#include "base/param.h"
#include "dev/conn/handshake.h"
#include "dev/registry.h"
#include "dev/tclass.h"
#include "dev/tcp/net.h"
#include "dev/tcp/tcp.h"

#define INCOMING_MAX 256
/*
 * How long a caller has for its HELLO before it may be dropped for another. A real peer that is
 * dropped connects again.
 */
#define HELLO_GRACE (100 * WEFT_MS)
#define ACCEPTS_MAX 32
/* How long the listener is ignored for want of a resource. Callers wait in its backlog. */
#define ACCEPT_PAUSE (10 * WEFT_MS)

#define INCOMING(node) weft_container(node, struct weft_tcp_handshake, entry)

struct weft_tcp_handshake {
	struct weft_tcp_chan *tcp;
	uint8_t expected; /* the type of the next message */
	bool answered; /* a well-formed message has come */
	uint64_t id; /* of the HELLO */
	uint64_t cookie;
	uint64_t peer_instance;
	const struct weft_psk *psk;
	struct weft_handshake_auth *auth;

	struct weft_list entry; /* in net->incoming until a HELLO has been accepted */
	uint64_t started_at;

	size_t received; /* bytes of the next message */
	uint8_t bytes[WEFT_HANDSHAKE_MAX];
};

static struct weft_handshake_self self_of(const struct weft_tcp_net *net)
{
	struct weft_transport *transport = net->base.transport;

	return (struct weft_handshake_self){
		.addr = &transport->addr,
		.creds = &transport->creds,
		.tcp_port = transport->tcp_fd < 0 ? 0 : ntohs(transport->addr.port),
		.devices = (uint8_t)weft_devices_allowed(),
		.device = WEFT_DEVICE_TCP,
	};
}

static struct weft_addr source_of(const struct weft_tcp_chan *tcp)
{
	struct weft_addr source;

	weft_addr_decode(&source, FI_SOCKADDR, &tcp->peer, sizeof(tcp->peer));
	return source;
}

/* Returns the name by which one side proves its user. The challenge is the other side's number. */
static struct weft_unix_name proof_of(const struct weft_tcp_chan *tcp, bool active_side,
				      uint64_t challenge)
{
	union weft_sockaddr name = { 0 };
	socklen_t len = sizeof(name);
	struct weft_addr listener = { 0 };

	/* Only the passive side has made a cookie. */
	if (!(tcp->handshake->cookie ? getsockname(tcp->fd, &name.any, &len) :
				       getpeername(tcp->fd, &name.any, &len)))
		weft_addr_decode(&listener, FI_SOCKADDR, &name, len);
	return weft_peercred_tcp_proof(active_side, challenge, &listener);
}

static void end_handshake(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_handshake *handshake = tcp->handshake;

	weft_epoll_set(tcp->net->control_fd, EPOLL_CTL_DEL, tcp->fd, 0, NULL);
	tcp->net->handshake_count--;
	tcp->net->incoming_count -= !weft_list_empty(&handshake->entry);
	weft_list_remove(&handshake->entry);
	weft_handshake_auth_close(&handshake->auth);
	free(handshake);
	tcp->handshake = NULL;
}

/* A child that is being forked may share the socket, so close() alone would leave it registered. */
void weft_tcp_chan_free(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_net *net = tcp->net;

	if (tcp->handshake) {
		end_handshake(tcp);
	} else {
		weft_epoll_set(net->poll_fd, EPOLL_CTL_DEL, tcp->fd, 0, NULL);
		net->chan_count--;
	}
	if (net->last_active == tcp)
		net->last_active = NULL;
	weft_list_remove(&tcp->wake.entry);
	weft_list_remove(&tcp->tx.dirty_entry);
	weft_list_remove(&tcp->tx.unacked_entry);
	weft_tcp_path_fini(tcp);
	weft_tcp_drop_output(tcp);
	weft_tcp_drop_input(tcp);
	weft_aead_destroy(tcp->rx.parser.aead);
	weft_fd_close(&tcp->base.proof_fd);
	weft_fd_close(&tcp->fd);
	free(tcp);
}

static bool set_tclass(const struct weft_transport *transport, int fd)
{
	return weft_socket_set_tos(fd, transport->addr.family,
				   weft_tclass_byte(transport->tclass, 0));
}

/* Takes ownership of @fd. Returns NULL if memory is short. */
static struct weft_tcp_chan *create_chan(struct weft_tcp_net *net, int fd,
					 const union weft_sockaddr *peer, uint8_t expected)
{
	const struct weft_transport *transport = net->base.transport;
	struct weft_tcp_chan *tcp = weft_alloc_cache_aligned(sizeof(*tcp));
	struct weft_tcp_handshake *handshake = calloc(1, sizeof(*handshake));

	if (!tcp || !handshake ||
	    weft_epoll_set(net->control_fd, EPOLL_CTL_ADD, fd, EPOLLIN, tcp)) {
		free(tcp);
		free(handshake);
		weft_fd_close(&fd);
		return NULL;
	}
	weft_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_tclass(transport, fd);
	weft_tcp_set_keepalive(fd);
	/* This bounds the handshake's retransmissions. No window can close before it ends. */
	weft_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)weft_params.timeout_ms);

	net->handshake_count++;
	handshake->tcp = tcp;
	handshake->expected = expected;
	handshake->started_at = weft_now();
	weft_list_init(&handshake->entry);
	tcp->base.proof_fd = -1;
	tcp->net = net;
	tcp->fd = fd;
	tcp->handshake = handshake;
	tcp->peer = *peer;
	tcp->base.chan.is_stream = true;
	tcp->tx.coalescer.immediate_max = WEFT_IMMEDIATE_MAX;
	weft_list_init(&tcp->wake.entry);
	weft_list_init(&tcp->tx.dirty_entry);
	weft_list_init(&tcp->tx.unacked_entry);
	weft_tcp_path_init(&tcp->path);
	tcp->rx.parser.continuation = transport->callbacks->continuation;
	return tcp;
}

/* The socket has carried only the handshake, so it has room for a whole message. */
static int send_msg(int fd, struct weft_handshake_msg msg, const struct weft_handshake_auth *auth)
{
	uint8_t bytes[WEFT_HANDSHAKE_MAX];
	const size_t len = weft_handshake_encode(bytes, msg, auth);

	return send(fd, bytes, len, MSG_NOSIGNAL) == (ssize_t)len ? 0 : -FI_ECONNRESET;
}

static bool has_other_net(const struct weft_tcp_net *net)
{
	return net->base.transport->nets.count > 1;
}

rlim_t weft_tcp_descriptor_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

/*
 * Whether @fd should be left to the application, since another device can carry the connection.
 * The kernel gives out the lowest free descriptor, so its number shows how many are open.
 */
static bool is_too_many(const struct weft_tcp_net *net, int fd)
{
	return has_other_net(net) && (rlim_t)fd > weft_tcp_descriptor_limit() / 4 * 3;
}

/* Callers that have sent no HELLO may hold half of the descriptors that is_too_many() leaves. */
static uint32_t incoming_max(void)
{
	return (uint32_t)weft_min(weft_max(weft_tcp_descriptor_limit() / 8, 1), INCOMING_MAX);
}

/*
 * Handshakes need more descriptors than connections do, above all when both sides connect at once.
 * So a shortage is transient while any handshake but @own, which is 0 or 1, is under way. So it is
 * while a peer on this host is checking our user, through the Unix socket.
 */
static int unless_transient(const struct weft_tcp_net *net, int error, uint32_t own)
{
	if (has_other_net(net) ||
	    (net->handshake_count <= own && weft_list_empty(&net->base.transport->accepted)))
		return error;
	return error == -EMFILE || error == -ENFILE ? -FI_EAGAIN : error;
}

/* Binds a socket to the listener's IP address, if FI_WEFT_IFACE or the application chose one. */
static int bind_source(const struct weft_transport *transport, int fd)
{
	union weft_sockaddr name;
	socklen_t len = sizeof(name);
	struct weft_addr addr;

	if (getsockname(transport->udp_fd, &name.any, &len))
		return -errno;
	weft_addr_decode(&addr, FI_SOCKADDR, &name, len);
	if (weft_addr_is_wildcard(&addr))
		return 0;
	addr.port = 0;
	weft_addr_encode(&addr, FI_SOCKADDR, &name, sizeof(name));
	weft_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	return bind(fd, &name.any, len) ? -errno : 0;
}

/* The error that an attempt reports for a socket's @error. */
static int attempt_error(const struct weft_transport *transport, int error)
{
	if (error != -ENETUNREACH && error != -EHOSTUNREACH && error != -ENETDOWN &&
	    error != -EADDRNOTAVAIL && error != -EINVAL && error != -EPERM && error != -EACCES)
		return error;
	/* A routing error ends the attempt, unless our own link is down for now. */
	return transport->link_down ? -FI_EAGAIN : -FI_EHOSTUNREACH;
}

int weft_tcp_start_connect(const struct weft_transport *transport, const union weft_sockaddr *to)
{
	const int fd =
		WEFT_FD(socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	int ret = fd < 0 ? fd : bind_source(transport, fd);

	if (!ret && !set_tclass(transport, fd))
		ret = -errno;
	if (!ret && connect(fd, &to->any, sizeof(*to)) && errno != EINPROGRESS)
		ret = -errno;
	return weft_fd_close_on_error(fd, ret);
}

static int start_handshake(struct weft_tcp_net *net, struct weft_conn *conn)
{
	struct weft_transport *transport = net->base.transport;
	union weft_sockaddr to = { 0 };
	struct weft_tcp_chan *tcp;
	int fd, ret = weft_net_conn_resolve(transport, conn, &to);

	if (ret)
		return ret;
	if (conn->addr.instance && !weft_instance_has_tcp(conn->addr.instance))
		return -FI_ECONNREFUSED;
	fd = weft_tcp_start_connect(transport, &to);
	if (fd < 0)
		return attempt_error(transport, fd);
	if (is_too_many(net, fd))
		return weft_fd_close_on_error(fd, -FI_EMFILE);
	tcp = create_chan(net, fd, &to, WEFT_DGRAM_COOKIE);
	if (!tcp)
		return -FI_ENOMEM;
	weft_net_chan_attach(transport, conn, &tcp->base, &weft_tcp_device, &transport->addr);
	conn->state = WEFT_CONN_HELLO_SENT;
	tcp->handshake->id = weft_random() | 1;
	tcp->handshake->psk = weft_creds_psk_by_key(&transport->creds, conn->auth);
	return 0;
}

/*
 * The peer's kernel answers for a stopped process too. But only a native address says that the
 * listener is weft's, so with any other only a handshake message counts.
 */
bool weft_tcp_has_answer(const struct weft_chan *chan)
{
	const struct weft_tcp_chan *tcp = weft_tcp_chan(chan);
	union weft_sockaddr name;
	socklen_t len = sizeof(name);

	return !tcp->handshake || tcp->handshake->answered ||
	       (chan->conn->addr.instance && !getpeername(tcp->fd, &name.any, &len));
}

int weft_tcp_connect(struct weft_net *base, struct weft_conn *conn)
{
	const int ret = start_handshake(weft_tcp_net(base), conn);

	return unless_transient(weft_tcp_net(base), ret, conn->chan != NULL);
}

/* Moves the socket to poll_fd, and reports the connection. */
static int establish(struct weft_tcp_chan *tcp, bool active_side)
{
	const struct weft_tcp_handshake *handshake = tcp->handshake;
	const uint64_t instance = handshake->peer_instance;
	int ret;

	if (handshake->psk) {
		tcp->rx.parser.aead = weft_aead_create(handshake->auth->tls, handshake->psk,
						       active_side, 0);
		if (!tcp->rx.parser.aead)
			return -FI_ENOMEM;
	}
	ret = weft_epoll_set(tcp->net->poll_fd, EPOLL_CTL_ADD, tcp->fd, EPOLLIN, tcp);
	if (ret)
		return ret;
	weft_socket_set(tcp->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
	end_handshake(tcp);
	tcp->net->chan_count++;
	weft_transport_request_progress(tcp->base.chan.transport);
	weft_net_chan_established(&tcp->base, instance, tcp->rx.parser.aead);
	return 0;
}

static int on_cookie(struct weft_tcp_chan *tcp, const struct weft_handshake_msg *cookie)
{
	const struct weft_handshake_self self = self_of(tcp->net);
	const struct weft_conn *conn = tcp->base.chan.conn;
	struct weft_tcp_handshake *handshake = tcp->handshake;
	const struct weft_unix_name proof = proof_of(tcp, true, cookie->cookie);
	struct weft_handshake_msg hello;
	int ret = cookie->cookie ? weft_net_chan_prove_user(&tcp->base, &proof) : -EPROTO;

	if (!ret && weft_handshake_must_check_source(&conn->addr, &cookie->seen_as))
		ret = weft_handshake_source_result(
			self.creds, source_of(tcp),
			weft_addr_valid(&cookie->seen_as) ?
				weft_net_chan_check_source(&tcp->base, &tcp->peer,
							   &cookie->seen_as) :
				-EPROTO);
	if (ret)
		return ret;

	hello = weft_handshake_hello(
		&self, &(struct weft_hello_params){ handshake->psk, handshake->id, cookie->cookie,
						    weft_conn_role(tcp->base.chan.transport, conn),
						    &conn->addr, &cookie->seen_as });
	ret = handshake->psk ? weft_handshake_start_tls(handshake->psk, &hello, &handshake->auth) :
			       0;
	handshake->expected = WEFT_DGRAM_WELCOME;
	return ret ? ret : send_msg(tcp->fd, hello, handshake->auth);
}

static int on_welcome(struct weft_tcp_chan *tcp, struct weft_handshake_msg *welcome,
		      struct iovec flight)
{
	const struct weft_handshake_self self = self_of(tcp->net);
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
		ret = send_msg(tcp->fd, weft_handshake_empty(WEFT_DGRAM_AUTH, handshake->id),
			       handshake->auth);
	handshake->peer_instance = welcome->from.instance;
	tcp->wake.port = welcome->tcp_port;
	return ret ? ret : establish(tcp, true);
}

/* Checks a HELLO, and makes @tcp the channel of the peer's connection. */
static int accept_hello(struct weft_tcp_chan *tcp, struct weft_handshake_msg *hello,
			struct iovec flight, struct weft_welcome_params *params)
{
	struct weft_transport *transport = tcp->net->base.transport;
	const struct weft_handshake_self self = self_of(tcp->net);
	const struct weft_addr source = source_of(tcp);
	const struct weft_unix_name proof = proof_of(tcp, true, tcp->handshake->cookie);
	struct weft_conn *conn;
	int ret = hello->cookie == tcp->handshake->cookie ?
			  weft_handshake_check_hello(&self, &source, hello, params) :
			  -EPROTO;

	if (!ret && is_too_many(tcp->net, tcp->fd))
		ret = -FI_EMFILE;
	if (ret)
		return ret;
	params->id = hello->prefix.id;
	if (params->psk)
		ret = weft_handshake_check_psk(&self, &source, hello, flight, params,
					       &tcp->handshake->auth);
	if (ret)
		return ret;

	hello->from = params->to;
	ret = weft_net_conn_accept(transport, hello, params->psk ? params->psk->auth : NULL,
				   &tcp->peer, &proof, &conn);
	if (!ret)
		weft_net_chan_attach(transport, conn, &tcp->base, &weft_tcp_device, &hello->to);
	/* Probe the conflicting connection: if the peer has closed it, the peer's reset ends it. */
	else if (conn && conn->state == WEFT_CONN_UP && conn->chan->device == &weft_tcp_device)
		weft_tcp_send_control(weft_tcp_chan(conn->chan), WEFT_TCP_PING);
	return ret;
}

static int on_hello(struct weft_tcp_chan *tcp, struct weft_handshake_msg *hello,
		    struct iovec flight)
{
	const struct weft_handshake_self self = self_of(tcp->net);
	struct weft_tcp_handshake *handshake = tcp->handshake;
	const struct weft_unix_name proof = proof_of(tcp, false, hello->prefix.id);
	struct weft_welcome_params params;
	int ret = accept_hello(tcp, hello, flight, &params);

	if (!ret)
		ret = weft_net_chan_prove_user(&tcp->base, &proof);
	ret = unless_transient(tcp->net, ret, 1);
	if (ret) {
		tcp->net->stat.conns_rejected += ret != -FI_EAGAIN;
		send_msg(tcp->fd, weft_handshake_reject(hello->prefix.id, ret), NULL);
		return ret;
	}
	weft_list_detach(&handshake->entry);
	tcp->net->incoming_count--;
	tcp->wake.port = hello->tcp_port;
	handshake->psk = params.psk;
	handshake->peer_instance = params.to.instance;
	handshake->expected = WEFT_DGRAM_AUTH;
	return send_msg(tcp->fd, weft_handshake_welcome(&self, &params), handshake->auth);
}

static int on_auth(struct weft_tcp_chan *tcp, struct iovec flight)
{
	const struct weft_tcp_handshake *handshake = tcp->handshake;

	if (handshake->psk && weft_handshake_auth_step(handshake->auth, flight, NULL) != 1)
		return weft_handshake_deny(&tcp->net->base.transport->creds, source_of(tcp),
					   WEFT_REJECT_REASON_KEY);
	return establish(tcp, false);
}

/* Reads up to the end of the next message, and no further. Returns its length, 0 or an error. */
static ssize_t read_msg(const struct weft_tcp_chan *tcp)
{
	struct weft_tcp_handshake *handshake = tcp->handshake;

	for (;;) {
		struct weft_dgram_prefix prefix = { .len = sizeof(prefix) };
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
	    (expected == WEFT_DGRAM_COOKIE || expected == WEFT_DGRAM_WELCOME))
		return weft_handshake_reject_error(&msg);
	if (msg.prefix.type != expected)
		return -EPROTO;

	switch (expected) {
	case WEFT_DGRAM_COOKIE:
		return unless_transient(tcp->net, on_cookie(tcp, &msg), 1);
	case WEFT_DGRAM_HELLO:
		return on_hello(tcp, &msg, flight);
	case WEFT_DGRAM_WELCOME:
		return unless_transient(tcp->net, on_welcome(tcp, &msg, flight), 1);
	default:
		return on_auth(tcp, flight);
	}
}

void weft_tcp_handshake_step(struct weft_tcp_chan *tcp)
{
	struct weft_transport *transport = tcp->net->base.transport;
	const ssize_t len = read_msg(tcp);
	const int ret = len > 0 ? handle_msg(tcp, (size_t)len) : attempt_error(transport, (int)len);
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
	tcp->net->stat.malformed += ret == -EPROTO;
	weft_tcp_chan_free(tcp);
}

int weft_tcp_listen(struct weft_tcp_net *net)
{
	const int fd = net->base.transport->tcp_fd;
	int ret = 0;

	if (fd >= 0 && !net->accepting) {
		/* The listener's class marks the SYN-ACKs. */
		set_tclass(net->base.transport, fd);
		ret = weft_epoll_set(net->control_fd, EPOLL_CTL_ADD, fd, EPOLLIN, &net->accepting);
		net->accepting = !ret;
	}
	return ret;
}

void weft_tcp_expire_incoming(struct weft_tcp_net *net, uint64_t time)
{
	net->accept_due = WEFT_NEVER;
	weft_list_each(node, &net->incoming) {
		if (INCOMING(node)->started_at >= time) {
			net->accept_due = INCOMING(node)->started_at + WEFT_CONN_TIMEOUT + 1;
			break;
		}
		weft_tcp_chan_free(INCOMING(node)->tcp);
	}
	if (weft_tcp_listen(net))
		net->accept_due = weft_now() + ACCEPT_PAUSE;
}

static void add_incoming(struct weft_tcp_net *net, int fd, const union weft_sockaddr *peer)
{
	struct weft_tcp_chan *tcp = create_chan(net, fd, peer, WEFT_DGRAM_HELLO);
	struct weft_tcp_handshake *handshake;

	if (!tcp)
		return;
	handshake = tcp->handshake;
	handshake->cookie = weft_random() | 1;
	weft_list_append(&net->incoming, &handshake->entry);
	net->incoming_count++;
	weft_tcp_schedule(net, &net->accept_due, handshake->started_at + WEFT_CONN_TIMEOUT + 1);

	if (send_msg(fd,
		     weft_handshake_cookie(&net->base.transport->creds, 0, handshake->cookie,
					   source_of(tcp)),
		     NULL))
		weft_tcp_chan_free(tcp);
}

static int accept_socket(const struct weft_tcp_net *net, union weft_sockaddr *peer)
{
	socklen_t len = sizeof(*peer);

	return WEFT_FD(accept4(net->base.transport->tcp_fd, &peer->any, &len,
			       SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* With no descriptor free, uses the spare one to tell a peer so. Returns false if that fails. */
static bool reject_for_descriptors(struct weft_tcp_net *net)
{
	struct weft_transport *transport = net->base.transport;
	union weft_sockaddr peer;
	bool rejected;
	int fd;

	weft_fd_close(&transport->spare_fd);
	fd = accept_socket(net, &peer);
	rejected = fd >= 0;
	if (rejected) {
		const int error = unless_transient(net, -EMFILE, 0);

		net->stat.conns_rejected += error != -FI_EAGAIN;
		send_msg(fd, weft_handshake_reject(0, error), NULL);
	}
	weft_fd_close(&fd);
	transport->spare_fd = weft_event_open();
	return rejected;
}

/* Returns false if the oldest incoming socket still has time for its HELLO. */
static bool drop_oldest_incoming(const struct weft_tcp_net *net)
{
	const struct weft_tcp_handshake *oldest = INCOMING(net->incoming.next);

	if (weft_now() - oldest->started_at < HELLO_GRACE)
		return false;
	weft_tcp_chan_free(oldest->tcp);
	return true;
}

static void pause_accepting(struct weft_tcp_net *net)
{
	weft_epoll_set(net->control_fd, EPOLL_CTL_DEL, net->base.transport->tcp_fd, 0, NULL);
	net->accepting = false;
	weft_tcp_schedule(net, &net->accept_due, weft_now() + ACCEPT_PAUSE);
}

void weft_tcp_accept(struct weft_tcp_net *net)
{
	const uint32_t max = incoming_max();

	if (net->incoming_count >= max && !drop_oldest_incoming(net)) {
		pause_accepting(net);
		return;
	}
	for (int i = 0; i < ACCEPTS_MAX && net->incoming_count < max; i++) {
		union weft_sockaddr peer = { 0 };
		const int fd = accept_socket(net, &peer);

		if (fd >= 0) {
			add_incoming(net, fd, &peer);
		} else if (fd == -EAGAIN ||
			   ((fd == -EMFILE || fd == -ENFILE) && reject_for_descriptors(net))) {
			return;
		} else if (weft_is_resource_error(fd)) {
			pause_accepting(net);
			return;
		}
	}
}
