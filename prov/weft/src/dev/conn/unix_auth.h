/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Proving incarnations and secrets on the Unix socket, before any descriptor crosses it.
 *
 * The proof of an incarnation covers the caller's nonce and the port that it called. The called
 * side needs no challenge of its own: it has held that port's socket name ever since it drew its
 * incarnation, so nobody else can have been given a proof that it would accept.
 *
 * What follows the proof of a secret is not sealed, so that proof is bound to the names of the
 * socket's two ends. The kernel gives each name to one socket, and whoever relays between two
 * holders fails.
 *
 * conn->tls is set from a side's first step until the peer has proved the secret. An error that is
 * -FI_EACCES has been counted.
 */
#ifndef WEFT_DEV_CONN_UNIX_AUTH_H
#define WEFT_DEV_CONN_UNIX_AUTH_H
#include "dev/conn/unix_msg.h"
#include "dev/transport.h"

/* Adds the proof of conn->addr's incarnation to a HELLO or an OFFER. */
void weft_unix_auth_add_proof(const struct weft_transport *transport, const struct weft_conn *conn,
			      struct weft_unix_msg *message);
/* Each checks that proof, and gives the peer's whole address in *@peer. */
int weft_unix_auth_check_hello(struct weft_transport *transport, struct weft_conn *incoming,
			       const struct weft_unix_msg *hello, struct weft_addr *peer);
int weft_unix_auth_check_offer(const struct weft_transport *transport, const struct weft_conn *conn,
			       const struct weft_unix_msg *offer, struct weft_addr *peer);

/* The caller's steps in proving a secret. Each adds to the @hello that is about to be sent. */
int weft_unix_auth_tls_start(struct weft_transport *transport, struct weft_conn *conn,
			     struct weft_unix_msg *hello);
int weft_unix_auth_tls_finish(struct weft_transport *transport, struct weft_conn *conn,
			      const struct weft_unix_msg *proof, struct weft_unix_msg *hello);
/* The called side's, for each HELLO. Returns 0 once the caller may come in, with call->auth set. */
#define WEFT_UNIX_AUTH_MORE 1
int weft_unix_auth_tls_accept(struct weft_transport *transport, struct weft_conn *incoming,
			      const struct weft_unix_msg *hello);

#endif
