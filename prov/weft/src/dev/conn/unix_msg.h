/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The messages of the handshake, on a Unix socket.
 *
 * The caller says HELLO; the called side makes an OFFER on the best device that both allow; the
 * caller gives its ANSWER; the called side says READY. Either may send REFUSE instead. Neither uses
 * the channel while the other can still fail to set it up. From then on the socket carries only
 * one-byte wake-ups, and its hang-up.
 *
 * A HELLO and an OFFER carry a proof of the receiver's incarnation. No message has an incarnation
 * in the clear. With a secret in force, three flights of TLS come first: in a HELLO, a PROOF, and a
 * second HELLO.
 */
#ifndef WEFT_DEV_CONN_UNIX_MSG_H
#define WEFT_DEV_CONN_UNIX_MSG_H

#include "base/net/addr.h"
#include "base/wire_version.h"
#include "dev/chan.h"
#include "dev/conn/role.h"
#include "security/addr_proof.h"
#include "security/crypto/crypto.h"

enum weft_step { WEFT_HELLO = 1, WEFT_OFFER, WEFT_ANSWER, WEFT_READY, WEFT_REFUSE, WEFT_PROOF };

struct weft_hello {
	enum weft_step step;
	uint32_t value; /* HELLO: the devices allowed. OFFER: the one chosen. REFUSE: an errno */
	struct weft_addr from; /* its incarnation is not sent */
	uint16_t to_port; /* with a proof: the port that it is meant for; big-endian */
	uint64_t nonce; /* with a proof: the caller's */
	struct weft_addr_proof proof;
	struct weft_role role; /* in a HELLO */
	struct weft_terms terms;

	/* Zeros unless a secret is being proved. */
	uint64_t job;
	uint64_t hint;
	struct weft_flight flight;
};

struct weft_hello weft_hello_make(enum weft_step step, const struct weft_addr *from,
				  uint32_t value);
/* -EAGAIN means that the whole handshake is worth trying again soon. */
int weft_hello_send(int socket, const struct weft_hello *hello);

/*
 * Returns 0, and then weft_hello_done() is owed; -EAGAIN; -ECONNRESET for a hang-up; -EMFILE if
 * descriptors were dropped; or -EPROTO.
 */
int weft_hello_receive(int socket, enum weft_version_source source, struct weft_hello *hello);
void weft_hello_done(struct weft_hello *hello);

#endif
