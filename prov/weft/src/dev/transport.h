/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's place on the fabric: its address, its connections and their channels.
 *
 * Management is the same for every device. The port holds a UDP port and an abstract Unix socket
 * named after it, shakes hands with peers, and learns of their deaths. It also tells the protocol
 * which channels to look at: a few busy ones always, the others when their peers ring the bell.
 *
 * Threads: the caller serializes all calls. The user's callbacks run inside
 * weft_transport_control(), weft_transport_progress() and weft_conn_connect().
 */
#ifndef WEFT_DEV_TRANSPORT_H
#define WEFT_DEV_TRANSPORT_H

#include "base/clock.h"
#include "base/net/host.h"
#include "dev/chan.h"
#include "dev/conn/role.h"
#include "dev/doorbell.h"
#include "dev/tclass.h"
#include "security/creds.h"

#define WEFT_ACTIVE_SET_MAX 8
#define WEFT_TRANSPORT_CHANS_MAX WEFT_DOORBELL_BITS
/* For a peer that is too busy to connect, or a caller that says nothing. */
#define WEFT_CONN_TIMEOUT (30 * WEFT_SECOND)

enum weft_conn_state {
	WEFT_CONN_IDLE,
	WEFT_CONN_RETRY_WAIT, /* will dial again shortly */
	WEFT_CONN_HELLO_SENT, /* has said hello */
	WEFT_CONN_ACCEPTED, /* accepted, and has not heard who it is */
	WEFT_CONN_OFFER_SENT,
	WEFT_CONN_ANSWER_SENT,
	WEFT_CONN_UP,
};

/* The way to one peer. The user owns the memory, and may set the first three while it is idle. */
struct weft_conn {
	struct weft_addr addr;
	const struct weft_secret *auth; /* the authorization key that it proves, or NULL */
	uint8_t context; /* the peer's */
	bool requested; /* it has been dialled, and so is worth trying again */
	bool use_net; /* although the peer is on this host */
	bool wildcard_instance; /* the last call began without the peer's incarnation */
	enum weft_conn_state state;
	uint64_t since; /* the first failure, or the accepting of a call; or 0 */
	struct weft_unix_peer unix_peer;
	uint64_t nonce; /* the caller's, for the handshake on the Unix socket */
	struct weft_tls *tls; /* while a secret is being proved on the Unix socket */
	struct weft_chan *chan;
	struct weft_list entry; /* on one of the port's lists */
	uint64_t deadline; /* on the list of the unproved */
};

/* Who calls. */
struct weft_conn_req {
	const struct weft_addr *from;
	const struct weft_secret *auth; /* that it has proved */
	struct weft_role role;
};

struct weft_transport_callbacks {
	/* Finds or makes the connection for a caller. -FI_EAGAIN tells that to call again. */
	int (*conn_request)(struct weft_transport *transport, const struct weft_conn_req *req,
			    struct weft_conn **conn);
	void (*up)(struct weft_transport *transport, struct weft_conn *conn);
	/*
	 * The peer is gone or cannot be reached; -FI_ESHUTDOWN if it closed in order. Its last
	 * packets can still be read. The user must call weft_conn_close() before it returns.
	 */
	void (*down)(struct weft_transport *transport, struct weft_conn *conn, int error);
};

struct weft_transport_attr {
	struct weft_addr addr; /* may have a wildcard IP address and port 0 */
	const void *domain; /* the same for the ports of one protection domain */
	uint8_t kind;
	uint8_t context;
	bool unreliable; /* its user may lose packets, though channels do not */
	bool single_peer; /* it is for one peer */
	bool local; /* whether it has peers on this host */
	bool remote; /* and on others */
};

struct weft_transport {
	/* Read by every poll. */
	struct weft_doorbell *doorbell;
	uint32_t active_count;
	uint32_t polls_until_progress; /* polls; the user counts it down, and at 0 calls
					  weft_transport_progress() */
	uint32_t net_poll_cost; /* the network's share of a poll's cost, in polls without it */
	struct weft_chan *active[WEFT_ACTIVE_SET_MAX];

	struct weft_list ready; /* other channels that may have packets */
	struct weft_chan **chans; /* by doorbell bit */
	uint32_t chans_size;
	uint32_t progress_interval; /* what until_due counts down from */
	uint32_t polls_since_sweep; /* polls */
	uint32_t next_audit;
	uint32_t arm_count; /* times armed */
	bool active_set_full; /* a busy channel found no place among the watched */
	bool armed;

	struct weft_net *net; /* NULL until it listens, or if no device reaches other hosts */
	const struct weft_net_ops *net_ops;
	struct weft_mcast_set *mcast; /* NULL unless it has joined any */

	const struct weft_transport_callbacks *callbacks;
	const struct weft_host *host;
	const void *domain;
	struct weft_addr addr;
	struct weft_role role;
	bool unreliable;
	bool single_peer;
	bool local;
	bool remote;
	bool explicit_port; /* the program chose the port number, its own or its listener's */
	struct weft_creds creds;
	struct weft_list retry_list;
	struct weft_list accepted;
	struct weft_list unauthenticated; /* our calls to other users, who may be squatters */
	struct weft_list failed;
	struct weft_list revoking; /* broken, and waiting for the peer's DMA to end */
	struct weft_list bounce_holders; /* channels that use a device's rationed memory */
	bool listening;
	bool link_down; /* the interface of its address is; for the user to set */
	int ifindex; /* of that interface, or 0; likewise */
	uint32_t tclass; /* FI_TC_*, of all that it sends; the user may set it until it listens */
	struct weft_mcast_stat mcast_stat;

	int control_fd; /* readable when weft_transport_control() has work */
	int data_fd; /* readable after weft_transport_arm() when polling may have work */
	int wake_fd;
	int timer_fd;
	int doorbell_fd;
	int udp_fd;
	int listen_fd;
	int spare_fd; /* given up to tell a caller that no descriptor is left */
};

/* port.c */

/* Makes a port that has no address, and needs no closing. */
void weft_transport_init(struct weft_transport *transport, const struct weft_host *host);
/* Follows that. Callers wait until weft_transport_listen(). */
int weft_transport_open(struct weft_transport *transport, const struct weft_transport_attr *attr,
			const struct weft_transport_callbacks *callbacks);
/*
 * Has every peer prove these secrets, in place of any others. It comes before
 * weft_transport_listen(). A connection whose auth is not among them fails with -FI_EACCES.
 */
int weft_transport_set_creds(struct weft_transport *transport, const struct weft_creds_attr *attr);
/*
 * Opens the device for other hosts, or leaves *@net NULL if the port does without. It may wait for
 * other processes, so it can run beside polls of the port, though not beside
 * weft_transport_control().
 */
int weft_transport_open_net(struct weft_transport *transport, struct weft_net **net);
/* Takes over the @net that weft_transport_open_net() gave, even if it fails. */
int weft_transport_listen(struct weft_transport *transport, struct weft_net *net);
/* Whether the peers have all that was committed. If not, arm the port and wait. */
bool weft_transport_drained(struct weft_transport *transport);
/* The user's connections have been closed. */
void weft_transport_close(struct weft_transport *transport);
void weft_transport_stat(const struct weft_transport *transport, struct weft_transport_stat *stat);

/* chan.c */

void weft_chan_stat(const struct weft_chan *chan, struct weft_chan_stat *stat);
/* A count that changes as the peer takes what was committed. */
uint32_t weft_chan_tx_progress(const struct weft_chan *chan);

/* bind.c */

/* Moves a port that does not listen yet. On failure it keeps its address. */
int weft_transport_rebind(struct weft_transport *transport, const struct weft_addr *addr);
/*
 * Moves ports that do not listen yet to consecutive numbers, of which @addr gives the first, under
 * one incarnation.
 */
int weft_transports_bind_consecutive(struct weft_transport *const *ports, size_t count,
				     const struct weft_addr *addr);
/* Returns 0 if this host has the IP address of @addr; -FI_EADDRNOTAVAIL; or a shortage. */
int weft_transport_check_own_ip(const struct weft_transport *transport, struct weft_addr addr);
/* Neither listens yet. */
void weft_transports_swap_addresses(struct weft_transport *a, struct weft_transport *b);
/* Returns a socket connected to the port at @addr, or a negative errno. It may be @named. */
int weft_transport_connect_unix(const struct weft_addr *addr, bool named);

/* conn.c */

void weft_conn_init(struct weft_conn *conn, const struct weft_addr *addr);
/* Connects, unless that is done or under way. Ends in up() or down(), perhaps at once. */
void weft_conn_connect(struct weft_transport *transport, struct weft_conn *conn);
/* Dials an idle connection within @wait, unless the peer has called by then. */
void weft_conn_connect_later(struct weft_transport *transport, struct weft_conn *conn,
			     uint64_t wait);
/* Where a peer that is up can be called. One on another host may be named for another network. */
struct weft_addr weft_conn_reconnect_addr(const struct weft_conn *conn);
/* Makes a connection in any state idle. */
void weft_conn_close(struct weft_transport *transport, struct weft_conn *conn, bool orderly);
void weft_transport_control(struct weft_transport *transport);
/*
 * Has the channel reported down by the next weft_transport_progress(), or once the peer's DMA has
 * ended.
 */
void weft_chan_set_error(struct weft_chan *chan, int error);
void weft_transport_report_failed(struct weft_transport *transport);

/* For those who shake hands. */

/* Has the port listen and dial again shortly. */
void weft_transport_retry_soon(const struct weft_transport *transport);
void weft_transport_set_timer(const struct weft_transport *transport, uint64_t wait);
/* Takes a call, and leaves *@conn OFFERED. On failure *@conn is what is in the way, or NULL. */
int weft_conn_accept(struct weft_transport *transport, const struct weft_conn_req *req,
		     struct weft_conn **conn);
/* conn->chan has been made. */
void weft_conn_attach_chan(struct weft_transport *transport, struct weft_conn *conn,
			   const struct weft_device *device);
void weft_conn_established(struct weft_transport *transport, struct weft_conn *conn);
/* Closes the channel, if there is one. A call that meets -FI_EAGAIN is made again. */
void weft_conn_fail(struct weft_transport *transport, struct weft_conn *conn, int error);

static inline struct weft_role weft_conn_role(const struct weft_transport *transport,
					      const struct weft_conn *conn)
{
	return (struct weft_role){ transport->role.kind, transport->role.context, conn->context };
}

/* watch.c */

/* Returns a free doorbell bit, or a negative errno. */
int weft_transport_find_doorbell_bit(struct weft_transport *transport);
void weft_transport_add_chan(struct weft_transport *transport, struct weft_chan *chan);
void weft_transport_remove_chan(struct weft_transport *transport, struct weft_chan *chan);
void weft_transport_mark_ready(struct weft_transport *transport, struct weft_chan *chan);

/* Answers the bell and does what housekeeping is due. Channels may come onto the ready list. */
void weft_transport_progress(struct weft_transport *transport);
/* The user has looked at the network, and is to settle the port again within so many polls. */
void weft_transport_progress_within(struct weft_transport *transport, uint32_t polls);
/* The user has polled a channel of the ready list. */
void weft_transport_chan_polled(struct weft_transport *transport, struct weft_chan *chan);
/* Looks at every channel for lost rings and destroyed packets. */
void weft_transport_audit(struct weft_transport *transport);

/*
 * Asks for data_fd to become readable when a packet arrives or a peer makes room. Returns false,
 * and leaves it readable, if a packet is there already.
 */
bool weft_transport_arm(struct weft_transport *transport);
/* Makes data_fd readable if the port is armed: there is work that no peer will announce. */
void weft_transport_wake(struct weft_transport *transport);

/* Counts one poll. */
WEFT_INLINE bool weft_transport_progress_due(struct weft_transport *transport)
{
	return !--transport->polls_until_progress || weft_doorbell_pending(transport->doorbell);
}

/* Has the next poll call weft_transport_progress(). */
static inline void weft_transport_request_progress(struct weft_transport *transport)
{
	transport->progress_interval -= transport->polls_until_progress - 1;
	transport->polls_until_progress = 1;
}

/*
 * Follows weft_transport_progress(), once the user has done its work: answers go in one batch. If
 * it returns true, which needs @at_leisure, more has been waiting for long, and the user is to
 * settle and work again.
 */
static inline bool weft_transport_flush(struct weft_transport *transport, bool may_repeat)
{
	if (!transport->net || !transport->net_ops->flush(transport->net) || !may_repeat)
		return false;
	weft_transport_request_progress(transport);
	transport->polls_until_progress = 0;
	return true;
}

#endif
