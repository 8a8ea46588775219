/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/net_conn.h"

#include <errno.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/conn/unix_handshake.h"
#include "security/peercred.h"

void weft_net_chan_attach(struct weft_transport *transport, struct weft_conn *conn,
			  struct weft_net_chan *net_chan, const struct weft_device *device)
{
	weft_chan_init_ringless(&net_chan->chan);
	net_chan->proof_fd = -1;
	conn->chan = &net_chan->chan;
	weft_conn_attach_chan(transport, conn, device);
}

static bool checks_user(const struct weft_transport *transport, const struct weft_secret *auth)
{
	return weft_creds_checks_user(&transport->creds,
				      weft_creds_psk_by_key(&transport->creds, auth));
}

static bool needs_user_proof(const struct weft_transport *transport, const struct weft_conn *conn)
{
	return conn->addr.host == transport->host->id && checks_user(transport, conn->auth);
}

int weft_net_conn_check_peer(struct weft_transport *transport, const struct weft_conn *conn)
{
	/* An introduced peer has no Unix socket, and its instance id came from a checked source. */
	return transport->introduced || !needs_user_proof(transport, conn) ?
		       0 :
		       weft_unix_handshake_check_peer(transport, conn);
}

int weft_net_chan_prove_user(struct weft_net_chan *net_chan, const struct weft_unix_name *proof)
{
	return needs_user_proof(net_chan->chan.transport, net_chan->chan.conn) ?
		       weft_peercred_proof_listen(proof, &net_chan->proof_fd) :
		       0;
}

int weft_net_chan_check_user(const struct weft_net_chan *net_chan,
			     const struct weft_unix_name *proof)
{
	struct weft_transport *transport = net_chan->chan.transport;

	return needs_user_proof(transport, net_chan->chan.conn) ?
		       weft_peercred_proof_check(&transport->creds, proof) :
		       0;
}

int weft_net_chan_check_source(const struct weft_net_chan *net_chan,
			       const struct weft_addr *seen_as)
{
	const struct weft_transport *transport = net_chan->chan.transport;

	/* A loopback source is useless to a remote peer, for which it names the peer's own host. */
	if (weft_addr_is_wildcard(seen_as) ||
	    (weft_addr_is_loopback(seen_as) &&
	     net_chan->chan.conn->addr.host != transport->host->id))
		return -FI_EADDRNOTAVAIL;
	return weft_transport_check_own_ip(transport, *seen_as);
}

/* Checks a HELLO against the IP address that it came from, and the user of a peer on this host. */
static int check_source_and_user(struct weft_transport *transport,
				 const struct weft_handshake_msg *hello,
				 const struct weft_secret *auth, const union weft_sockaddr *source,
				 const struct weft_unix_name *proof)
{
	struct weft_addr seen;

	weft_addr_decode(&seen, FI_SOCKADDR, source, sizeof(*source));
	weft_host_mark_local(transport->host, &seen);
	if (seen.host != transport->host->id)
		return hello->from.host == transport->host->id ? -EPROTO : 0;
	if (hello->from.port == transport->addr.port && !transport->private_data &&
	    (hello->from.host != seen.host ||
	     weft_addr_same_ip_port(&hello->from, &transport->addr, seen.host)))
		return -EPROTO;
	return checks_user(transport, auth) ? weft_peercred_proof_check(&transport->creds, proof) :
					      0;
}

int weft_net_conn_accept(struct weft_transport *transport, const struct weft_handshake_msg *hello,
			 const struct weft_secret *auth, const union weft_sockaddr *source,
			 const struct weft_unix_name *proof, struct weft_conn **conn)
{
	int ret = check_source_and_user(transport, hello, auth, source, proof);

	*conn = NULL;
	if (!ret)
		ret = weft_conn_accept(transport,
				       &(struct weft_conn_req){ &hello->from, auth, hello->role },
				       conn);
	return ret;
}

void weft_net_chan_established(struct weft_net_chan *net_chan, uint64_t instance, bool encrypted)
{
	struct weft_conn *conn = net_chan->chan.conn;
	char text[WEFT_ADDR_MAX];

	if (encrypted)
		weft_info(EP_CTRL, "encrypted the connection to %s\n",
			  weft_addr_text(&conn->addr, text));
	weft_fd_close(&net_chan->proof_fd);
	conn->addr.instance = instance;
	weft_conn_established(net_chan->chan.transport, conn);
}

void weft_net_set_peer_ip(struct weft_addr *addr, const union weft_sockaddr *to)
{
	struct weft_addr seen;

	weft_addr_decode(&seen, FI_SOCKADDR, to, sizeof(*to));
	addr->family = seen.family;
	addr->scope = seen.scope;
	memcpy(addr->ip, seen.ip, sizeof(seen.ip));
}
