/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's transport state: its address, its connections and their channels.
 *
 * Connection management is the same for every device. A transport that listens holds a UDP port,
 * the TCP port of that number and an abstract Unix socket named after it. It runs the handshakes
 * with peers, and detects their deaths. Once started it belongs to a poller (poller.h), through
 * which the protocol layer (its "user") polls its channels.
 *
 * Threads: as for the poller. The user's callbacks run inside weft_poller_control(),
 *          weft_poller_progress() and weft_conn_connect().
 */
#ifndef WEFT_DEV_TRANSPORT_H
#define WEFT_DEV_TRANSPORT_H

#include "base/clock.h"
#include "base/net/host.h"
#include "dev/chan.h"
#include "dev/conn/role.h"
#include "dev/poller.h"
#include "dev/tclass.h"
#include "security/creds.h"

/* The most callers that wait for a transport to accept them. */
#define WEFT_BACKLOG_MAX 4096
/* How long to retry a busy peer, and to wait for the HELLO of an accepted connection. */
#define WEFT_CONN_TIMEOUT (30 * WEFT_SECOND)

struct weft_net_choice;
struct weft_unix_msg;

enum weft_conn_state {
	WEFT_CONN_IDLE,
	WEFT_CONN_RETRY_WAIT, /* will try to connect again shortly */
	WEFT_CONN_HELLO_SENT, /* active side; waiting for the peer's reply */
	WEFT_CONN_ACCEPTED, /* passive side; the peer has not identified itself yet */
	WEFT_CONN_HELD, /* a listener holds the request until its user answers; see request.h */
	WEFT_CONN_OFFER_SENT,
	WEFT_CONN_ANSWER_SENT,
	WEFT_CONN_UP,
};

/*
 * The connection to one peer. The user owns the memory, and may set addr, auth and context while
 * the state is WEFT_CONN_IDLE.
 */
struct weft_conn {
	struct weft_addr addr;
	struct weft_transport *transport;
	const struct weft_secret *auth; /* authorization key to authenticate with, or NULL */
	uint8_t context; /* index of the peer's context */
	bool requested; /* the user asked to connect, so transient failures are retried */
	bool use_net; /* use the network device although the peer is on this host */
	bool use_ip_name; /* the peer's Unix socket is named for its IP address too */
	bool wildcard_instance; /* the last attempt began without the peer's instance id */
	enum weft_conn_state state : 8;
	bool unwatched; /* the user's record of release_watch(); beside state, to be tested with it
			 */
	uint8_t device; /* in WEFT_CONN_HELD on a Unix socket: number of the device to offer */
	union {
		uint64_t first_failure; /* when connecting first failed, in ns; or 0 */
		uint64_t accepted_at; /* in ns; for a connection on transport->accepted */
	};
	struct weft_unix_peer unix_peer;
	struct weft_event event; /* of the Unix socket */
	uint64_t nonce; /* the active side's nonce for the Unix-socket handshake */
	struct weft_net_choice *choice; /* set while network devices are being tried */
	struct weft_tls *tls; /* set while a PSK is being authenticated on the Unix socket */
	struct weft_unix_msg *unsent; /* set while on transport->unsent */
	struct weft_chan *chan;
	struct weft_list entry; /* on one of the connection lists of the transport or the poller */
	uint64_t deadline; /* in ns, while on transport->unauthenticated, unanswered or unsent */
};

/* The private data of a connection request, or of the answer to one. */
#define WEFT_PRIVATE_DATA_MAX 256

struct weft_private_data {
	uint16_t len;
	bool rejected; /* the listener's user has rejected our request, with this data */
	uint8_t bytes[WEFT_PRIVATE_DATA_MAX];
};

/* Stores the start of @data. */
static inline void weft_private_data_set(struct weft_private_data *kept, struct iovec data)
{
	kept->len = (uint16_t)weft_min(data.iov_len, sizeof(kept->bytes));
	if (kept->len)
		memcpy(kept->bytes, data.iov_base, kept->len);
}

static inline struct iovec weft_private_data_get(const struct weft_private_data *kept)
{
	return (struct iovec){ (void *)kept->bytes, kept->len };
}

/* An incoming connection request. */
struct weft_conn_req {
	const struct weft_addr *from;
	const struct weft_secret *auth; /* authorization key that the peer has proved, or NULL */
	struct weft_role role;
};

/* Whether a transport's user waits for packets that the peer sends only when it makes progress. */
enum weft_peer_wait {
	WEFT_WAIT_NONE,
	WEFT_WAIT_FOR_CALL, /* the peer's application is expected to call libfabric for them */
	WEFT_WAIT_FOR_PROGRESS, /* any progress sends them, and no call is expected */
};

struct weft_transport_callbacks {
	/*
	 * Finds or creates the connection for an incoming request. Returns 0 or an error for the
	 * peer; -FI_EAGAIN makes the peer retry.
	 */
	int (*conn_request)(struct weft_transport *transport, const struct weft_conn_req *req,
			    struct weft_conn **conn);
	void (*up)(struct weft_transport *transport, struct weft_conn *conn);
	/*
	 * The peer is gone or unreachable; @error is -FI_ESHUTDOWN if it closed in order. Its last
	 * packets can still be read, unless it has a stream, which ends after them. The callback
	 * must call weft_conn_close() before it returns.
	 */
	void (*down)(struct weft_transport *transport, struct weft_conn *conn, int error);

	/*
	 * A device that detects a death only by probing calls release_watch() for a connection that
	 * has become idle. If that returns true, a death goes unnoticed until packets flow again or
	 * the user calls weft_conn_watch(). renew_watches() follows each series of releases, so
	 * that the user can take some of them back with that call.
	 */
	bool (*release_watch)(struct weft_conn *conn);
	void (*renew_watches)(struct weft_transport *transport);

	/*
	 * A stream device may deliver the body of one put() as several packets. The first has the
	 * kind and the header. Returns the kind of the others, which have no header; or 0 if a
	 * packet of @kind must not be split.
	 */
	uint16_t (*continuation)(uint16_t kind);
	/*
	 * Returns where the body of the next packet would be copied if that is of the continuation
	 * @kind; or a length of 0. The device may receive straight into that memory, inside peek(),
	 * and then presents it as the packet's body.
	 */
	struct iovec (*body_dest)(const struct weft_conn *conn, uint16_t kind);
	enum weft_peer_wait (*awaits_peer)(const struct weft_conn *conn);
	/*
	 * A listener holds a request, with the peer's private @data. Returns false to reject it.
	 * The down() callback runs if the peer leaves before it is answered.
	 */
	bool (*requested)(struct weft_transport *transport, struct weft_conn *conn,
			  struct iovec data);
	/*
	 * Optional. The peer that @conn calls has turned out to be @instance, and to be connected
	 * to us already. Returns whether the user has that connection, under another address. The
	 * down() callback then follows, with -FI_EISCONN and that instance id in conn->addr.
	 */
	bool (*is_alias)(const struct weft_conn *conn, uint64_t instance);
	/* Optional. Whether callers must wait in the kernel's backlog for now. */
	bool (*is_full)(struct weft_transport *transport);
};

/* The sockets that a transport binds for its address. */
enum weft_binding {
	WEFT_BIND_ALL, /* any peer can connect to it */
	WEFT_BIND_UDP, /* it has one peer, and holds a port only while udp may carry that */
	WEFT_BIND_NONE, /* it gets its one connection from a listener, and has that one's address */
};

/*
 * What the last transport with WEFT_BIND_UDP in a domain has found out about the host. A client may
 * open thousands in a row, and asking the kernel would cost more than each one's connection.
 */
struct weft_host_findings {
	struct weft_addr asked; /* the address in its attributes */
	struct weft_addr published;
	uint64_t expiry; /* of the two addresses */
	atomic_bool udp_is_last; /* tcp is better, so udp need not be opened until it is tried */
};

struct weft_transport_attr {
	struct weft_addr addr; /* may have a wildcard IP address and port 0 */
	const void *domain; /* equal for all transports of one protection domain */
	struct weft_host_findings *findings; /* the domain's; opening and binding are serialized */
	uint8_t kind;
	uint8_t context;
	bool unreliable; /* the endpoint type may lose packets, although channels do not */
	enum weft_binding binding;
	bool introduced; /* as in struct weft_transport */
	/* For a connected endpoint or a listener, which exchange it as they connect; else NULL. */
	struct weft_private_data *private_data;
	bool native; /* peers get its address in the native format, with the alternates */
	bool local; /* peers on this host are allowed */
	bool remote; /* peers on other hosts are allowed */
};

struct weft_transport {
	struct weft_poller *poller; /* NULL until the transport is started */
	struct weft_nets nets; /* none before starting, or if no device reaches other hosts */
	struct weft_mcast_set *mcast; /* NULL unless a multicast group is joined */

	const struct weft_transport_callbacks *callbacks;
	const struct weft_host *host;
	const void *domain;
	struct weft_host_findings *findings;
	struct weft_addr addr;
	struct weft_addr bound; /* the address of the sockets, whose IP address may be a wildcard */
	struct weft_role role;
	enum weft_binding binding;
	struct weft_private_data *private_data;
	bool unreliable;
	bool native;
	bool local;
	bool remote;
	/* The application chose the port number, for this endpoint or its listener. */
	bool explicit_port;
	/* The peer was introduced by a listener that is reached over udp, and udp carries it too.
	 */
	bool introduced;
	struct weft_creds creds;
	struct weft_list retry_list; /* connections in WEFT_CONN_RETRY_WAIT */
	struct weft_list accepted; /* connections in WEFT_CONN_ACCEPTED, oldest first */
	/*
	 * Our connection attempts to other users' endpoints, until those prove the PSK. Any user
	 * could have bound the socket's name.
	 */
	struct weft_list unauthenticated;
	struct weft_list
		unanswered; /* network attempts that another device follows at a deadline */
	struct weft_list unsent; /* connections whose OFFER or ANSWER the kernel has yet to take */
	struct weft_list revoking; /* failed connections that wait for the peer's CMA to end */
	struct weft_timer timer; /* for all of the lists above */
	uint64_t full_at; /* when callers were last left in a backlog because of is_full(), or 0 */
	bool has_ip_name; /* listen_fd is named for the IP address too: another has the port's name
			   */
	bool listening; /* listen_fd is in the poller */
	bool link_down; /* the interface with the transport's address is down; set by the user */
	/* Index of the interface with the transport's address, or 0; set by the user. */
	int ifindex;
	uint32_t tclass; /* FI_TC_* for all traffic; the user may set it before starting */
	struct weft_mcast_stat mcast_stat;

	struct weft_event listen_event;
	struct weft_event udp_event; /* of all descriptors of udp and its alternate-path device */
	int alt_control_fd; /* epoll set of that device's control descriptors; or -1 */
	int udp_fd;
	int tcp_fd; /* listens on the UDP socket's port number; or -1 */
	int listen_fd; /* the abstract Unix socket; or -1 */
	int sharing_fd; /* holds the name that lets other servers share the port number; or < 0 */
};

/* transport.c */

/* Initializes a transport with no address. The transport needs no closing until it is opened. */
void weft_transport_init(struct weft_transport *transport, const struct weft_host *host);
/*
 * Opens and binds an initialized transport. Peers that connect wait until weft_transport_start().
 */
int weft_transport_open(struct weft_transport *transport, const struct weft_transport_attr *attr,
			const struct weft_transport_callbacks *callbacks);
/*
 * Replaces the credentials that every peer must prove. Call it before weft_transport_start(). A
 * connection whose auth key is not in @attr fails with -FI_EACCES.
 */
int weft_transport_set_creds(struct weft_transport *transport, const struct weft_creds_attr *attr);
/*
 * Opens the allowed network devices, of which there may be none. The call may wait for other
 * processes, and needs no serializing with any poller.
 */
int weft_transport_open_nets(struct weft_transport *transport);
/* Adds the transport to @poller, and starts accepting peers. On failure it must be stopped. */
int weft_transport_start(struct weft_transport *transport, struct weft_poller *poller);
/* Returns true if the peers have everything that was committed. If not, arm the poller and wait. */
bool weft_transport_drained(struct weft_transport *transport);
/*
 * Closes the network devices, and leaves the poller. The user must have closed its connections. The
 * transport may also never have been started.
 */
void weft_transport_stop(struct weft_transport *transport);
/* Closes a transport that is stopped. */
void weft_transport_close(struct weft_transport *transport);
/*
 * For WEFT_BIND_UDP: close the udp device and its socket while another device is tried or in use,
 * and open them again.
 */
void weft_transport_release_udp(struct weft_transport *transport);
int weft_transport_reopen_udp(struct weft_transport *transport);
/* Leaves udp as the only device, for the connection to a peer that a listener has introduced. */
void weft_transport_set_introduced(struct weft_transport *transport);
void weft_transport_stat(const struct weft_transport *transport, struct weft_transport_stat *stat);

/* chan.c */

void weft_chan_stat(const struct weft_chan *chan, struct weft_chan_stat *stat);
/* Returns a counter that changes whenever the peer consumes or acknowledges committed packets. */
uint32_t weft_chan_tx_progress(const struct weft_chan *chan);

/* conn/bind.c */

/* Binds a transport that is not yet started to @addr. On failure it keeps its old address. */
int weft_transport_rebind(struct weft_transport *transport, const struct weft_addr *addr);
/*
 * Binds transports that are not yet started to consecutive port numbers, starting at that of
 * @addr, and gives them one instance id.
 */
int weft_transports_bind_consecutive(struct weft_transport *const *transports, size_t count,
				     const struct weft_addr *addr);
/*
 * Returns 0 if this host has the IP address of @addr; -FI_EADDRNOTAVAIL if it does not; or a
 * resource error.
 */
int weft_transport_check_own_ip(const struct weft_transport *transport, struct weft_addr addr);
/*
 * Gives @transport the address of @listener, and @listener that of @transport. Both have
 * WEFT_BIND_ALL and have not been started. @transport is left with WEFT_BIND_UDP.
 */
void weft_transport_take_address(struct weft_transport *transport, struct weft_transport *listener);
/* Binds udp_fd again, after it was closed. Returns 0 or a negative errno. */
int weft_transport_rebind_udp(struct weft_transport *transport);
/*
 * Returns a Unix socket connected to the transport at @addr, or a negative errno. With @named, the
 * socket is first bound to a random name, which PSK authentication needs.
 *
 * A transport's socket is named for its port. If several share a port, each on an IP address of its
 * own, the names of all but the first also have that address. @by_ip selects such a name.
 */
int weft_transport_connect_unix(const struct weft_addr *addr, bool named, bool by_ip);
/* Whether a socket has the name for the port and the IP address of @addr. */
bool weft_ip_name_exists(const struct weft_addr *addr);
/* Whether a caller on this host that asks for the IP address of @dialed means this transport. */
bool weft_transport_answers_at(const struct weft_transport *transport,
			       const struct weft_addr *dialed);
/* Returns false if no endpoint on this host listens at the port and IP address of @addr. */
bool weft_is_listening_here(const struct weft_addr *addr);

/* conn/conn.c */

void weft_conn_init(struct weft_transport *transport, struct weft_conn *conn,
		    const struct weft_addr *addr);
/*
 * Connects, unless @conn is connected or connecting. The up() or down() callback follows, perhaps
 * before the return.
 */
void weft_conn_connect(struct weft_transport *transport, struct weft_conn *conn);
/* Connects an idle connection within @wait ns, unless the peer has connected to us by then. */
void weft_conn_connect_later(struct weft_transport *transport, struct weft_conn *conn,
			     uint64_t wait);
/*
 * Returns the address at which an established peer can be reached again. For a peer on another
 * host, the IP address is the one that the channel uses, since the address that the peer published
 * may be on another network.
 */
struct weft_addr weft_conn_reconnect_addr(const struct weft_conn *conn);
/* Makes sure that the peer's death is detected, at least until the next release_watch(). */
void weft_conn_watch(const struct weft_conn *conn);
/* Disconnects a connection in any state, and makes it idle. */
void weft_conn_close(struct weft_transport *transport, struct weft_conn *conn, bool orderly);
/*
 * Marks a channel as failed. The down() callback runs in the next weft_poller_progress(), or
 * once the peer's CMA has ended.
 */
void weft_chan_set_error(struct weft_chan *chan, int error);
void weft_poller_report_failed(struct weft_poller *poller);

/* The rest of conn/conn.c is for the code that runs handshakes. */

/* Sets the timer that shortly retries listening, and the connections in WEFT_CONN_RETRY_WAIT. */
void weft_transport_retry_soon(struct weft_transport *transport);
/* Makes the retry timer expire within @wait ns. */
void weft_transport_set_timer(struct weft_transport *transport, uint64_t wait);
/* Implements expire() of transport->timer. */
void weft_transport_expire(struct weft_timer *timer);
/* Whether to stop accepting for a moment, because the user has all the requests that it takes. */
bool weft_transport_is_full(struct weft_transport *transport);
/* Adds listen_fd to the poller, unless it is there or the transport has none. */
int weft_transport_listen(struct weft_transport *transport);
/*
 * Accepts a request, and leaves *@conn in WEFT_CONN_OFFER_SENT. On failure *@conn is the existing
 * connection that conflicts with the request, or NULL. -FI_EISCONN means that it is up, and is with
 * the same instance; the peer is then told which instance we are.
 */
int weft_conn_accept(struct weft_transport *transport, const struct weft_conn_req *req,
		     struct weft_conn **conn);
/* Active side: returns the error for such an answer, which has proved the peer's @instance. */
int weft_conn_conflict(struct weft_conn *conn, uint64_t instance);
/* Links conn->chan, which @device has just created, to the connection and the transport. */
void weft_conn_attach_chan(struct weft_transport *transport, struct weft_conn *conn,
			   const struct weft_device *device);
void weft_conn_established(struct weft_transport *transport, struct weft_conn *conn);
/*
 * Handles a failure of @conn. A requested connection that meets a transient error, such as
 * -FI_EAGAIN, is disconnected and retried; otherwise the down() callback runs.
 */
void weft_conn_fail(struct weft_transport *transport, struct weft_conn *conn, int error);

static inline struct weft_role weft_conn_role(const struct weft_transport *transport,
					      const struct weft_conn *conn)
{
	return (struct weft_role){ transport->role.kind, transport->role.context, conn->context };
}

/* Whether the transport's capabilities allow a peer at @addr. */
static inline bool weft_transport_reaches(const struct weft_transport *transport,
					  const struct weft_addr *addr)
{
	return addr->host == transport->host->id ? transport->local : transport->remote;
}

/* Whether @addr names the transport itself. Connected endpoints only ever call a listener. */
static inline bool weft_transport_is_self(const struct weft_transport *transport,
					  const struct weft_addr *addr)
{
	return !transport->private_data && addr->host == transport->host->id &&
	       addr->port == transport->addr.port && weft_transport_answers_at(transport, addr);
}

#endif
