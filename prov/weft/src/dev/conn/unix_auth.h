/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Authentication on the Unix socket, before any descriptor crosses it: proofs of instance ids, and
 * a TLS handshake for a PSK.
 *
 * The proof of an instance id covers the active side's nonce and the port number that it connected
 * to. The passive side needs no challenge of its own: it has held that port's socket name ever
 * since it generated its instance id, so nobody else can have been sent a proof that it would
 * accept.
 *
 * The traffic after the TLS handshake is not encrypted, so that handshake is bound to the names of
 * the socket's two ends. The kernel gives each name to one socket only, so a relay between two
 * holders of the PSK fails.
 *
 * conn->tls is set from a side's first TLS step until the peer has proved the PSK. Every -FI_EACCES
 * that these functions return has been counted as a denial.
 */
#ifndef WEFT_DEV_CONN_UNIX_AUTH_H
#define WEFT_DEV_CONN_UNIX_AUTH_H
#include "dev/conn/unix_msg.h"
#include "dev/transport.h"

/* Adds to a HELLO or an OFFER the proof that we know the instance id in conn->addr. */
void weft_unix_auth_add_proof(const struct weft_transport *transport, const struct weft_conn *conn,
			      struct weft_unix_msg *message);
/*
 * Verify the proof in a HELLO or an OFFER, and store the peer's address, with its instance id, in
 * *@peer. Return 0 or a negative error.
 */
int weft_unix_auth_check_hello(struct weft_transport *transport, struct weft_conn *incoming,
			       const struct weft_unix_msg *hello, struct weft_addr *peer);
int weft_unix_auth_check_offer(const struct weft_transport *transport, const struct weft_conn *conn,
			       const struct weft_unix_msg *offer, struct weft_addr *peer);

/* The active side's two TLS steps. Each adds its flight to @hello, which is about to be sent. */
int weft_unix_auth_tls_start(struct weft_transport *transport, struct weft_conn *conn,
			     struct weft_unix_msg *hello);
int weft_unix_auth_tls_finish(struct weft_transport *transport, struct weft_conn *conn,
			      const struct weft_unix_msg *reply, struct weft_unix_msg *hello);
/*
 * The passive side's TLS step, for each HELLO. Returns 0 once the peer is authenticated, with
 * incoming->auth set; WEFT_UNIX_AUTH_MORE if another HELLO must follow; or a negative error.
 */
#define WEFT_UNIX_AUTH_MORE 1
int weft_unix_auth_tls_accept(struct weft_transport *transport, struct weft_conn *incoming,
			      const struct weft_unix_msg *hello);

#endif
