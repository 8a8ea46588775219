/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's place on the fabric: its address, its connections and their channels.
 *
 * Management is the same for every device. The port holds a UDP port and an abstract Unix socket
 * named after it, shakes hands with peers, and learns of their deaths. It also tells the protocol
 * which channels to look at: a few busy ones always, the others when their peers ring the bell.
 *
 * Threads: the caller serializes all calls. The user's callbacks run inside weft_port_control(),
 *          weft_port_settle() and weft_conn_dial().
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

#define WEFT_PORT_WATCHED 8
#define WEFT_PORT_CHANS WEFT_BELL_BITS
/* For a peer that is too busy to connect, or a caller that says nothing. */
#define WEFT_CONN_PATIENCE (30 * WEFT_SECOND)

enum weft_conn_state {
	WEFT_CONN_IDLE,
	WEFT_CONN_PAUSED, /* will dial again shortly */
	WEFT_CONN_CALLING, /* has said hello */
	WEFT_CONN_CALLED, /* accepted, and has not heard who it is */
	WEFT_CONN_OFFERED,
	WEFT_CONN_ANSWERED,
	WEFT_CONN_UP,
};

/* The way to one peer. The user owns the memory, and may set the first three while it is idle. */
struct weft_conn {
	struct weft_addr addr;
	const struct weft_secret *auth; /* the authorization key that it proves, or NULL */
	uint8_t context; /* the peer's */
	bool wanted; /* it has been dialled, and so is worth trying again */
	bool by_net; /* although the peer is on this host */
	bool by_port; /* the last call began without the peer's incarnation */
	enum weft_conn_state state;
	uint64_t since; /* the first failure, or the accepting of a call; or 0 */
	struct weft_caller caller;
	uint64_t nonce; /* the caller's, for the handshake on the Unix socket */
	struct weft_tls *tls; /* while a secret is being proved on the Unix socket */
	struct weft_chan *chan;
	struct weft_list link; /* on one of the port's lists */
	uint64_t deadline; /* on the list of the unproved */
};

/* Who calls. */
struct weft_claim {
	const struct weft_addr *from;
	const struct weft_secret *auth; /* that it has proved */
	struct weft_role role;
};

struct weft_port_user {
	/* Finds or makes the connection for a caller. -FI_EAGAIN tells that to call again. */
	int (*claim)(struct weft_port *port, const struct weft_claim *claim,
		     struct weft_conn **conn);
	void (*up)(struct weft_port *port, struct weft_conn *conn);
	/*
	 * The peer is gone or cannot be reached; -FI_ESHUTDOWN if it closed in order. Its last
	 * packets can still be read. The user must call weft_conn_close() before it returns.
	 */
	void (*down)(struct weft_port *port, struct weft_conn *conn, int error);
};

struct weft_port_attr {
	struct weft_addr addr; /* may have a wildcard IP address and port 0 */
	const void *domain; /* the same for the ports of one protection domain */
	uint8_t kind;
	uint8_t context;
	bool unreliable; /* its user may lose packets, though channels do not */
	bool lone; /* it is for one peer */
	bool local; /* whether it has peers on this host */
	bool remote; /* and on others */
};

struct weft_port {
	/* Read by every poll. */
	struct weft_bell *bell;
	uint32_t watched_count;
	uint32_t until_due; /* polls; the user counts it down, and at 0 calls weft_port_settle() */
	uint32_t toll; /* the network's share of a poll's cost, in polls without it */
	struct weft_chan *watched[WEFT_PORT_WATCHED];

	struct weft_list ready; /* other channels that may have packets */
	struct weft_chan **chans; /* by doorbell bit */
	uint32_t chans_size;
	uint32_t stride; /* what until_due counts down from */
	uint32_t unswept; /* polls */
	uint32_t next_audit;
	uint32_t naps; /* times armed */
	bool crowded; /* a busy channel found no place among the watched */
	bool armed;

	struct weft_net *net; /* NULL until it listens, or if no device reaches other hosts */
	const struct weft_net_ops *net_ops;
	struct weft_groups *groups; /* NULL unless it has joined any */

	const struct weft_port_user *user;
	const struct weft_host *host;
	const void *domain;
	struct weft_addr addr;
	struct weft_role role;
	bool unreliable;
	bool lone;
	bool local;
	bool remote;
	bool named; /* the program chose the port number, its own or its listener's */
	struct weft_pass pass;
	struct weft_list paused;
	struct weft_list called;
	struct weft_list unproved; /* our calls to other users, who may be squatters */
	struct weft_list broken;
	struct weft_list revoking; /* broken, and waiting for the peer's DMA to end */
	struct weft_list bulk_holders; /* channels that use a device's rationed memory */
	bool listening;
	bool link_down; /* the interface of its address is; for the user to set */
	int ifindex; /* of that interface, or 0; likewise */
	uint32_t tclass; /* FI_TC_*, of all that it sends; the user may set it until it listens */
	struct weft_group_stat group_stat;

	int control_fd; /* readable when weft_port_control() has work */
	int data_fd; /* readable after weft_port_arm() when polling may have work */
	int nudge_fd;
	int timer_fd;
	int bell_fd;
	int udp_fd;
	int listen_fd;
	int spare_fd; /* given up to tell a caller that no descriptor is left */
};

/* port.c */

/* Makes a port that has no address, and needs no closing. */
void weft_port_init(struct weft_port *port, const struct weft_host *host);
/* Follows that. Callers wait until weft_port_listen(). */
int weft_port_open(struct weft_port *port, const struct weft_port_attr *attr,
		   const struct weft_port_user *user);
/*
 * Has every peer prove these secrets, in place of any others. It comes before weft_port_listen(). A
 * connection whose auth is not among them fails with -FI_EACCES.
 */
int weft_port_guard(struct weft_port *port, const struct weft_pass_attr *attr);
/*
 * Opens the device for other hosts, or leaves *@net NULL if the port does without. It may wait for
 * other processes, so it can run beside polls of the port, though not beside weft_port_control().
 */
int weft_port_open_net(struct weft_port *port, struct weft_net **net);
/* Takes over the @net that weft_port_open_net() gave, even if it fails. */
int weft_port_listen(struct weft_port *port, struct weft_net *net);
/* Whether the peers have all that was committed. If not, arm the port and wait. */
bool weft_port_drained(struct weft_port *port);
/* The user's connections have been closed. */
void weft_port_close(struct weft_port *port);
void weft_port_stat(const struct weft_port *port, struct weft_port_stat *stat);

/* chan.c */

void weft_chan_stat(const struct weft_chan *chan, struct weft_chan_stat *stat);
/* A count that changes as the peer takes what was committed. */
uint32_t weft_chan_taken(const struct weft_chan *chan);

/* bind.c */

/* Moves a port that does not listen yet. On failure it keeps its address. */
int weft_port_rebind(struct weft_port *port, const struct weft_addr *addr);
/*
 * Moves ports that do not listen yet to consecutive numbers, of which @addr gives the first, under
 * one incarnation.
 */
int weft_ports_line_up(struct weft_port *const *ports, size_t count, const struct weft_addr *addr);
/* Returns 0 if this host has the IP address of @addr; -FI_EADDRNOTAVAIL; or a shortage. */
int weft_port_check_own_ip(const struct weft_port *port, struct weft_addr addr);
/* Neither listens yet. */
void weft_ports_swap_addresses(struct weft_port *a, struct weft_port *b);
/* Returns a socket connected to the port at @addr, or a negative errno. It may be @named. */
int weft_port_connect(const struct weft_addr *addr, bool named);

/* conn.c */

void weft_conn_init(struct weft_conn *conn, const struct weft_addr *addr);
/* Connects, unless that is done or under way. Ends in up() or down(), perhaps at once. */
void weft_conn_dial(struct weft_port *port, struct weft_conn *conn);
/* Dials an idle connection within @wait, unless the peer has called by then. */
void weft_conn_dial_later(struct weft_port *port, struct weft_conn *conn, uint64_t wait);
/* Where a peer that is up can be called. One on another host may be named for another network. */
struct weft_addr weft_conn_way_back(const struct weft_conn *conn);
/* Makes a connection in any state idle. */
void weft_conn_close(struct weft_port *port, struct weft_conn *conn, bool orderly);
void weft_port_control(struct weft_port *port);
/*
 * Has the channel reported down by the next weft_port_settle(), or once the peer's DMA has ended.
 */
void weft_chan_break(struct weft_chan *chan, int error);
void weft_port_report_broken(struct weft_port *port);

/* For those who shake hands. */

/* Has the port listen and dial again shortly. */
void weft_port_retry_soon(const struct weft_port *port);
void weft_port_wake_within(const struct weft_port *port, uint64_t wait);
/* Takes a call, and leaves *@conn OFFERED. On failure *@conn is what is in the way, or NULL. */
int weft_conn_claim(struct weft_port *port, const struct weft_claim *claim,
		    struct weft_conn **conn);
/* conn->chan has been made. */
void weft_conn_adopt(struct weft_port *port, struct weft_conn *conn,
		     const struct weft_device *device);
void weft_conn_come_up(struct weft_port *port, struct weft_conn *conn);
/* Closes the channel, if there is one. A call that meets -FI_EAGAIN is made again. */
void weft_conn_fail(struct weft_port *port, struct weft_conn *conn, int error);

static inline struct weft_role weft_conn_role(const struct weft_port *port,
					      const struct weft_conn *conn)
{
	return (struct weft_role){ port->role.kind, port->role.context, conn->context };
}

/* watch.c */

/* Returns a free doorbell bit, or a negative errno. */
int weft_port_find_bit(struct weft_port *port);
void weft_port_add_chan(struct weft_port *port, struct weft_chan *chan);
void weft_port_remove_chan(struct weft_port *port, struct weft_chan *chan);
void weft_port_mark_ready(struct weft_port *port, struct weft_chan *chan);

/* Answers the bell and does what housekeeping is due. Channels may come onto the ready list. */
void weft_port_settle(struct weft_port *port);
/* The user has looked at the network, and is to settle the port again within so many polls. */
void weft_port_look_within(struct weft_port *port, uint32_t polls);
/* The user has polled a channel of the ready list. */
void weft_port_polled(struct weft_port *port, struct weft_chan *chan);
/* Looks at every channel for lost rings and destroyed packets. */
void weft_port_audit(struct weft_port *port);

/*
 * Asks for data_fd to become readable when a packet arrives or a peer makes room. Returns false,
 * and leaves it readable, if a packet is there already.
 */
bool weft_port_arm(struct weft_port *port);
/* Makes data_fd readable if the port is armed: there is work that no peer will announce. */
void weft_port_nudge(struct weft_port *port);

/* Counts one poll. */
WEFT_INLINE bool weft_port_unsettled(struct weft_port *port)
{
	return !--port->until_due || weft_bell_rung(port->bell);
}

/* Has the next poll call weft_port_settle(). */
static inline void weft_port_unsettle(struct weft_port *port)
{
	port->stride -= port->until_due - 1;
	port->until_due = 1;
}

/*
 * Follows weft_port_settle(), once the user has done its work: answers go in one batch. If it
 * returns true, which needs @at_leisure, more has been waiting for long, and the user is to settle
 * and work again.
 */
static inline bool weft_port_flush(struct weft_port *port, bool at_leisure)
{
	if (!port->net || !port->net_ops->flush(port->net) || !at_leisure)
		return false;
	weft_port_unsettle(port);
	port->until_due = 0;
	return true;
}

#endif
