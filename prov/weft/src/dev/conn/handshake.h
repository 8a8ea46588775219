/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Building and checking the handshake messages that all network devices use. The device carries
 * them, and nothing here makes a system call.
 *
 *   passive side  COOKIE   a challenge, and the address under which it sees the active side
 *   active side   HELLO    its address, its credentials and the endpoint that it wants
 *   passive side  WELCOME  its own address and credentials; or REJECT
 *   active side   AUTH     the last TLS flight
 *
 * The HELLO and the WELCOME each prove knowledge of the receiver's instance id
 * (security/addr_proof.h). The cookie is the passive side's challenge, and the HELLO's id is the
 * active side's. With a PSK, the HELLO, the WELCOME and the AUTH carry the three flights of TLS.
 *
 * Trust: @source is the address that a message came from. It is logged with a rejection.
 */
#ifndef WEFT_DEV_CONN_HANDSHAKE_H
#define WEFT_DEV_CONN_HANDSHAKE_H

#include "dev/conn/wire.h"
#include "security/creds.h"

#define WEFT_HANDSHAKE_MAX (sizeof(struct weft_handshake_msg) + WEFT_TLS_FLIGHT_MAX)

/* What an endpoint says of itself on one device. */
struct weft_handshake_self {
	const struct weft_addr *addr;
	/* For the passive side: where it was called, if a HELLO's proof may cover that; or NULL. */
	const struct weft_addr *called_at;
	struct weft_creds *creds;
	uint32_t features; /* optional WEFT_FEATURE_* bits */
	uint16_t dgram_max; /* longest datagram that the device accepts; 0 for a stream */
	uint16_t tcp_port; /* of the listener, in a handshake over TCP; otherwise 0 */
	uint8_t devices; /* mask of the allowed devices, by number */
	uint8_t device; /* number of the device that carries the handshake */
};

struct weft_hello_params {
	const struct weft_psk *psk; /* or NULL */
	uint64_t id; /* random */
	uint64_t cookie; /* 0 before the COOKIE has come; such a HELLO proves nothing */
	struct weft_role role;
	const struct weft_addr *to;
	const struct weft_addr
		*seen_as; /* from the COOKIE; or with WEFT_FEATURE_TRANSLATED, what is called */
};

struct weft_welcome_params {
	const struct weft_psk *psk; /* or NULL */
	uint64_t id; /* of the new connection */
	uint64_t hello_id;
	uint32_t features; /* those that both sides have */
	struct weft_addr to; /* the active side, with its verified instance id */
};

/*
 * State of the TLS handshake that authenticates a PSK. It is kept until the peer is known to have
 * finished.
 */
struct weft_handshake_auth {
	struct weft_tls *tls; /* NULL after our last TLS step */
	uint64_t since;
	struct weft_tls_flight flight; /* our latest flight, kept for retransmission */
};

/* Starts TLS, bound to @hello, which must have its cookie. Returns NULL if out of memory. */
struct weft_handshake_auth *weft_handshake_auth_open(const struct weft_psk *psk,
						     const struct weft_handshake_msg *hello,
						     bool active_side);

/* Frees *@auth, which may be NULL, and sets it to NULL. */
void weft_handshake_auth_close(struct weft_handshake_auth **auth);

/*
 * Runs one TLS step, and returns as weft_tls_step() does. @welcome is the WELCOME that carries the
 * flight being received or made, or NULL.
 */
int weft_handshake_auth_step(struct weft_handshake_auth *auth, struct iovec flight,
			     const struct weft_handshake_msg *welcome);

/* Returns a message with nothing but its type and id. */
struct weft_handshake_msg weft_handshake_empty(uint8_t type, uint64_t id);
struct weft_handshake_msg weft_handshake_cookie(const struct weft_creds *creds, uint64_t id,
						uint64_t cookie, struct weft_addr source);
struct weft_handshake_msg weft_handshake_hello(const struct weft_handshake_self *self,
					       const struct weft_hello_params *params);
struct weft_handshake_msg weft_handshake_welcome(const struct weft_handshake_self *self,
						 const struct weft_welcome_params *params);
struct weft_handshake_msg weft_handshake_reject(uint64_t id, int error);
/* Returns the REJECT for -FI_EISCONN, which proves our instance id and any PSK. */
struct weft_handshake_msg weft_handshake_conflict(const struct weft_handshake_self *self,
						  const struct weft_welcome_params *params);
/*
 * Active side: checks that REJECT, from the instance @expected, or from any if that is 0. Returns 0
 * with the peer's id in *@instance, or -EPROTO.
 */
int weft_handshake_check_conflict(const struct weft_handshake_self *self,
				  const struct weft_psk *psk, const struct weft_handshake_msg *msg,
				  uint64_t expected, uint64_t *instance);
/* Returns the negative errno that a REJECT reports. */
int weft_handshake_reject_error(const struct weft_handshake_msg *reject);

/* Writes @msg and the latest flight of @auth, which may be NULL. Returns the length. */
size_t weft_handshake_encode(uint8_t out[WEFT_HANDSHAKE_MAX], struct weft_handshake_msg msg,
			     const struct weft_handshake_auth *auth);
/* The same, with any @tail of up to WEFT_TLS_FLIGHT_MAX bytes in place of a flight. */
size_t weft_handshake_encode_with(uint8_t out[WEFT_HANDSHAKE_MAX], struct weft_handshake_msg msg,
				  struct iovec tail);
/* Parses a message of @len bytes. Returns false if it is malformed. */
bool weft_handshake_decode(const uint8_t *bytes, size_t len, struct weft_handshake_msg *msg,
			   struct iovec *flight);

/* Returns 0, or logs that the peer runs another release and returns -EPROTO. */
int weft_handshake_check_version(const struct weft_handshake_msg *msg);
/* Counts and logs a peer that lacks our credentials. Returns -FI_EACCES. */
int weft_handshake_deny(struct weft_creds *creds, struct weft_addr source, const char *why);

/*
 * Passive side: checks the proof and the credentials of a HELLO whose version and cookie are right.
 * Fills in @params but for its id, and returns 0; or returns the error for a REJECT.
 */
int weft_handshake_check_hello(const struct weft_handshake_self *self,
			       const struct weft_addr *source,
			       const struct weft_handshake_msg *hello,
			       struct weft_welcome_params *params);
/*
 * Passive side, if params->psk is set: checks the HELLO's TLS flight, and leaves ours in *@auth.
 * The caller closes *@auth even on failure.
 */
int weft_handshake_check_psk(const struct weft_handshake_self *self, const struct weft_addr *source,
			     const struct weft_handshake_msg *hello, struct iovec flight,
			     const struct weft_welcome_params *params,
			     struct weft_handshake_auth **auth);

/*
 * Active side: returns true if the device must check that the address in a COOKIE is its own.
 * Without the peer's instance id a HELLO proves nothing, so no check is needed.
 */
static inline bool weft_handshake_must_check_source(const struct weft_addr *peer,
						    const struct weft_addr *seen_as)
{
	return seen_as->version && peer->instance;
}

/* Active side: turns the result of that check into 0, or the error that ends the attempt. */
int weft_handshake_source_result(struct weft_creds *creds, struct weft_addr source, int result);
/*
 * Active side: makes the first TLS flight. The flight is bound to the cookie, so it cannot be
 * replayed from another address, or for long. The caller closes *@auth even on failure.
 */
int weft_handshake_start_tls(const struct weft_psk *psk, const struct weft_handshake_msg *hello,
			     struct weft_handshake_auth **auth);
/*
 * Active side: checks a WELCOME from the instance @expected, or from any if that is 0. On success
 * welcome->from has the peer's instance id, and @auth has the last TLS flight.
 */
int weft_handshake_check_welcome(const struct weft_handshake_self *self,
				 const struct weft_addr *source, const struct weft_psk *psk,
				 struct weft_handshake_auth *auth, uint64_t expected,
				 struct weft_handshake_msg *welcome, struct iovec flight);

#endif
