/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's transport state: its address, its connections and their channels.
 *
 * Connection management is the same for every device. The transport holds a UDP port and an
 * abstract Unix socket named after that port, runs the handshakes with peers, and detects their
 * deaths. It also selects the channels for the protocol layer (its "user") to poll: a few busy ones
 * always (the active set), and the others when their peers set a doorbell bit.
 *
 * Threads: the caller serializes all calls. The user's callbacks run inside
 *          weft_transport_control(), weft_transport_progress() and weft_conn_connect().
 */
#ifndef WEFT_DEV_TRANSPORT_H
#define WEFT_DEV_TRANSPORT_H

#include "base/clock.h"
#include "base/net/host.h"
#include "dev/chan.h"
#include "dev/conn/role.h"
#include "dev/doorbell.h"
#include "dev/net.h"
#include "dev/tclass.h"
#include "security/creds.h"

#define WEFT_ACTIVE_SET_MAX 8
#define WEFT_TRANSPORT_CHANS_MAX WEFT_DOORBELL_BITS
/* How long to retry a busy peer, and to wait for the HELLO of an accepted connection. */
#define WEFT_CONN_TIMEOUT (30 * WEFT_SECOND)

enum weft_conn_state {
	WEFT_CONN_IDLE,
	WEFT_CONN_RETRY_WAIT, /* will try to connect again shortly */
	WEFT_CONN_HELLO_SENT, /* active side; waiting for the peer's reply */
	WEFT_CONN_ACCEPTED, /* passive side; the peer has not identified itself yet */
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
	const struct weft_secret *auth; /* authorization key to authenticate with, or NULL */
	uint8_t context; /* index of the peer's context */
	bool requested; /* the user asked to connect, so transient failures are retried */
	bool use_net; /* use the network device although the peer is on this host */
	bool wildcard_instance; /* the last attempt began without the peer's instance id */
	bool choosing_net; /* net_tries and net_errors are in use; see conn/net_choice.h */
	uint8_t net_tries; /* attempts on network devices so far */
	enum weft_conn_state state : 8;
	bool unwatched; /* the user's record of release_watch(); beside state, to be tested with it
			 */
	union {
		uint64_t first_failure; /* when connecting first failed, in ns; or 0 */
		uint64_t accepted_at; /* in ns; for a connection on transport->accepted */
	};
	struct weft_unix_peer unix_peer;
	union {
		uint64_t nonce; /* the active side's nonce for the Unix-socket handshake */
		uint16_t net_errors[WEFT_NETS]; /* each network device's last errno, or 0 */
	};
	struct weft_tls *tls; /* set while a PSK is being authenticated on the Unix socket */
	struct weft_chan *chan;
	struct weft_list entry; /* on one of the transport's connection lists */
	uint64_t deadline; /* in ns, while on transport->unauthenticated or unanswered */
};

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
	/* For a user that arms lazily: it must now poll or arm again, although not at once. */
	void (*lazy_ended)(struct weft_transport *transport);
};

struct weft_transport_attr {
	struct weft_addr addr; /* may have a wildcard IP address and port 0 */
	const void *domain; /* equal for all transports of one protection domain */
	uint8_t kind;
	uint8_t context;
	bool unreliable; /* the endpoint type may lose packets, although channels do not */
	bool single_peer; /* the endpoint will have only one peer */
	bool local; /* peers on this host are allowed */
	bool remote; /* peers on other hosts are allowed */
};

struct weft_transport {
	/* Fields that every poll reads. */
	struct weft_doorbell *doorbell;
	uint32_t active_count;
	/*
	 * Counted down by each of the user's polls; at 0 the user calls weft_transport_progress().
	 */
	uint32_t polls_until_progress;
	/* Average cost that network polling adds to a poll, in idle polls. */
	uint32_t net_poll_cost;
	struct weft_chan *active[WEFT_ACTIVE_SET_MAX];

	struct weft_list ready; /* channels outside the active set that may have packets */
	struct weft_chan **chans; /* indexed by doorbell bit */
	uint32_t chans_size;
	uint32_t progress_interval; /* value from which polls_until_progress counts down */
	uint32_t polls_since_sweep;
	uint32_t next_audit; /* doorbell bit at which the next audit starts */
	uint32_t arm_count; /* calls of weft_transport_arm() so far */
	bool active_set_full; /* a busy channel has found no room since the last sweep */
	bool armed; /* weft_transport_wake() must signal wake_fd */
	bool lazy; /* armed lazily, and no device has needed more since */

	struct weft_nets nets; /* none before listening, or if no device reaches other hosts */
	struct weft_mcast_set *mcast; /* NULL unless a multicast group is joined */

	const struct weft_transport_callbacks *callbacks;
	const struct weft_host *host;
	const void *domain;
	struct weft_addr addr;
	struct weft_role role;
	bool unreliable;
	bool single_peer;
	bool local;
	bool remote;
	/* The application chose the port number, for this endpoint or its listener. */
	bool explicit_port;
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
	uint8_t net_misses; /* connections in a row for which the best network device was silent */
	bool peer_waiting; /* a peer has asked for progress; the user clears it */
	struct weft_list failed; /* connections whose channel has an unreported error */
	struct weft_list revoking; /* failed connections that wait for the peer's CMA to end */
	/* The shm channels that hold one of the limited bounce buffers. */
	struct weft_list bounce_holders;
	bool listening;
	bool link_down; /* the interface with the transport's address is down; set by the user */
	/* Index of the interface with the transport's address, or 0; set by the user. */
	int ifindex;
	uint32_t tclass; /* FI_TC_* for all traffic; the user may set it before listening */
	struct weft_mcast_stat mcast_stat;

	int control_fd; /* readable when weft_transport_control() has work */
	int data_fd; /* after weft_transport_arm(), readable when a poll may find work */
	int wake_fd; /* eventfd in data_fd, for waking ourselves */
	int timer_fd;
	int doorbell_fd; /* memfd of the doorbell page, which peers map */
	int udp_fd;
	int tcp_fd; /* listens on the UDP socket's port number; or -1 */
	int listen_fd; /* the abstract Unix socket */
	int spare_fd; /* closed to make room to accept and reject a peer when descriptors run out */
};

/* transport.c */

/* Initializes a transport with no address. The transport needs no closing until it is opened. */
void weft_transport_init(struct weft_transport *transport, const struct weft_host *host);
/*
 * Opens and binds an initialized transport. Peers that connect wait until weft_transport_listen().
 */
int weft_transport_open(struct weft_transport *transport, const struct weft_transport_attr *attr,
			const struct weft_transport_callbacks *callbacks);
/*
 * Replaces the credentials that every peer must prove. Call it before weft_transport_listen(). A
 * connection whose auth key is not in @attr fails with -FI_EACCES.
 */
int weft_transport_set_creds(struct weft_transport *transport, const struct weft_creds_attr *attr);
/*
 * Opens the allowed network devices, of which there may be none. The call may wait for other
 * processes, so it is allowed to run concurrently with polls of the transport, but not with
 * weft_transport_control().
 */
int weft_transport_open_nets(struct weft_transport *transport, struct weft_nets *nets);
/* Starts accepting peers. Takes ownership of the devices in @nets, even on failure. */
int weft_transport_listen(struct weft_transport *transport, const struct weft_nets *nets);
/*
 * Returns true if the peers have everything that was committed. If not, arm the transport and wait.
 */
bool weft_transport_drained(struct weft_transport *transport);
/* Closes the transport. The user must have closed its connections. */
void weft_transport_close(struct weft_transport *transport);
void weft_transport_stat(const struct weft_transport *transport, struct weft_transport_stat *stat);

/* chan.c */

void weft_chan_stat(const struct weft_chan *chan, struct weft_chan_stat *stat);
/* Returns a counter that changes whenever the peer consumes or acknowledges committed packets. */
uint32_t weft_chan_tx_progress(const struct weft_chan *chan);

/* conn/bind.c */

/* Binds a transport that is not yet listening to @addr. On failure it keeps its old address. */
int weft_transport_rebind(struct weft_transport *transport, const struct weft_addr *addr);
/*
 * Binds transports that are not yet listening to consecutive port numbers, starting at that of
 * @addr, and gives them one instance id.
 */
int weft_transports_bind_consecutive(struct weft_transport *const *transports, size_t count,
				     const struct weft_addr *addr);
/*
 * Returns 0 if this host has the IP address of @addr; -FI_EADDRNOTAVAIL if it does not; or a
 * resource error.
 */
int weft_transport_check_own_ip(const struct weft_transport *transport, struct weft_addr addr);
/* Exchanges the addresses and sockets of two transports, neither of which is listening yet. */
void weft_transports_swap_addresses(struct weft_transport *a, struct weft_transport *b);
/*
 * Returns a Unix socket connected to the transport at @addr, or a negative errno. With @named, the
 * socket is first bound to a random name, which PSK authentication needs.
 */
int weft_transport_connect_unix(const struct weft_addr *addr, bool named);

/* conn/conn.c */

void weft_conn_init(struct weft_conn *conn, const struct weft_addr *addr);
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
/* Handles the events on control_fd: new peers, handshake messages, hang-ups and timers. */
void weft_transport_control(struct weft_transport *transport);
/*
 * Marks a channel as failed. The down() callback runs in the next weft_transport_progress(), or
 * once the peer's CMA has ended.
 */
void weft_chan_set_error(struct weft_chan *chan, int error);
void weft_transport_report_failed(struct weft_transport *transport);

/* The rest of conn/conn.c is for the code that runs handshakes. */

/* Sets the timer that shortly retries listening, and the connections in WEFT_CONN_RETRY_WAIT. */
void weft_transport_retry_soon(const struct weft_transport *transport);
/* Makes the retry timer expire within @wait ns. */
void weft_transport_set_timer(const struct weft_transport *transport, uint64_t wait);
/*
 * Accepts a request, and leaves *@conn in WEFT_CONN_OFFER_SENT. On failure *@conn is the existing
 * connection that conflicts with the request, or NULL.
 */
int weft_conn_accept(struct weft_transport *transport, const struct weft_conn_req *req,
		     struct weft_conn **conn);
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

/* active_set.c */

/* Returns a free doorbell bit, or a negative errno. */
int weft_transport_find_doorbell_bit(struct weft_transport *transport);
void weft_transport_add_chan(struct weft_transport *transport, struct weft_chan *chan);
void weft_transport_remove_chan(struct weft_transport *transport, struct weft_chan *chan);
void weft_transport_mark_ready(struct weft_transport *transport, struct weft_chan *chan);

/*
 * Drains the doorbell, polls the network device and sweeps the active set as they fall due, and
 * reports failed channels. Channels may be added to the ready list.
 */
void weft_transport_progress(struct weft_transport *transport);
/*
 * Schedules weft_transport_progress() within @polls polls, for a user that has polled the network
 * itself, and accounts for that cost.
 */
void weft_transport_progress_within(struct weft_transport *transport, uint32_t polls);
/* Called after polling a channel of the ready list. Moves a busy channel into the active set. */
void weft_transport_chan_polled(struct weft_transport *transport, struct weft_chan *chan);
/* Checks every channel with rings for lost doorbell bits and overwritten packets. */
void weft_transport_audit(struct weft_transport *transport);

/*
 * Arranges for data_fd to become readable when a packet arrives or a peer makes room. Returns
 * false, and leaves data_fd readable, if a packet is already waiting. With @lazy, a device whose
 * peers set peer_waiting when they need progress may leave its input out.
 */
bool weft_transport_arm(struct weft_transport *transport, bool lazy);
/* Makes data_fd readable if the transport is armed, for work that no peer will signal. */
void weft_transport_wake(struct weft_transport *transport);

/* Ends a lazy arming, for a device that has sent: room or a reply may now have to be awaited. */
static inline void weft_transport_end_lazy(struct weft_transport *transport)
{
	if (weft_unlikely(transport->lazy))
		transport->callbacks->lazy_ended(transport);
	transport->lazy = false;
}

/* Counts one poll. Returns true if the caller must now call weft_transport_progress(). */
WEFT_INLINE bool weft_transport_progress_due(struct weft_transport *transport)
{
	return !--transport->polls_until_progress || weft_doorbell_pending(transport->doorbell);
}

/* Makes the next poll call weft_transport_progress(). */
static inline void weft_transport_request_progress(struct weft_transport *transport)
{
	transport->progress_interval -= transport->polls_until_progress - 1;
	transport->polls_until_progress = 1;
}

/*
 * Sends acks and responses in one batch, after weft_transport_progress() and the user's handling of
 * packets. Returns true, only with @may_repeat, if more input has been waiting for long; the user
 * then repeats progress, handling and flush.
 */
static inline bool weft_transport_flush(struct weft_transport *transport, bool may_repeat)
{
	bool behind = false;

	for (uint32_t i = 0; i < transport->nets.count; i++)
		behind |= transport->nets.open[i]->ops->flush(transport->nets.open[i]);
	if (!behind || !may_repeat)
		return false;
	weft_transport_request_progress(transport);
	transport->polls_until_progress = 0;
	return true;
}

/* The epoll data pointer of a network device's descriptors, in control_fd and in data_fd. */
static inline void *weft_net_tag(struct weft_transport *transport, enum weft_net_kind kind)
{
	return &transport->nets.by_kind[kind];
}

/* Returns the open network device whose weft_net_tag() is @tag, or NULL. */
static inline struct weft_net *weft_net_of_tag(struct weft_transport *transport, const void *tag)
{
	for (enum weft_net_kind kind = 0; kind < WEFT_NETS; kind++) {
		if (tag == weft_net_tag(transport, kind))
			return transport->nets.by_kind[kind];
	}
	return NULL;
}

#endif
