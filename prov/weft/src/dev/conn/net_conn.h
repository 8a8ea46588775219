/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the connections of all network devices share: the checks of
 * a handshake that need the transport.
 *
 * The user id of a remote peer cannot be verified. That of a peer on this host is verified through
 * the kernel, in both directions.
 */
#ifndef WEFT_DEV_CONN_NET_CONN_H
#define WEFT_DEV_CONN_NET_CONN_H

#include "dev/conn/wire.h"
#include "dev/transport.h"
#include "security/peercred.h"

/* The start of a network device's channel. */
struct weft_net_chan {
	struct weft_chan chan;
	int proof_fd; /* proves our user id to a peer on this host, during the handshake; or -1 */
};

/* Makes a zeroed @net_chan the channel of @conn. */
void weft_net_chan_attach(struct weft_transport *transport, struct weft_conn *conn,
			  struct weft_net_chan *net_chan, const struct weft_device *device);

/* Active side: checks the user of a peer on this host, before anything is sent to it. */
int weft_net_conn_check_peer(struct weft_transport *transport, const struct weft_conn *conn);
/* Let a peer on this host verify our user, and verify its user, by the socket named @proof. */
int weft_net_chan_prove_user(struct weft_net_chan *net_chan, const struct weft_unix_name *proof);
int weft_net_chan_check_user(const struct weft_net_chan *net_chan,
			     const struct weft_unix_name *proof);
/*
 * Active side: checks the address under which the peer sees us. Returns 0 if it is ours;
 * -FI_EADDRNOTAVAIL if it is not; or a resource error.
 */
int weft_net_chan_check_source(const struct weft_net_chan *net_chan,
			       const struct weft_addr *seen_as);

/*
 * Passive side: as weft_conn_accept(), for a verified @hello that came from the IP address of
 * @source. A peer on this host must hold the socket named @proof.
 */
int weft_net_conn_accept(struct weft_transport *transport, const struct weft_handshake_msg *hello,
			 const struct weft_secret *auth, const union weft_sockaddr *source,
			 const struct weft_unix_name *proof, struct weft_conn **conn);

/* Ends the handshake, in which the peer has proved @instance. */
void weft_net_chan_established(struct weft_net_chan *net_chan, uint64_t instance, bool encrypted);

/* Implements get_peer_ip() of struct weft_device, for a channel that sends to @to. */
void weft_net_set_peer_ip(struct weft_addr *addr, const union weft_sockaddr *to);

#endif
