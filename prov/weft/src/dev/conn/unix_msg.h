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

enum weft_unix_msg_type {
	WEFT_UNIX_HELLO = 1,
	WEFT_UNIX_OFFER,
	WEFT_UNIX_ANSWER,
	WEFT_UNIX_READY,
	WEFT_UNIX_REJECT,
	WEFT_UNIX_AUTH
};

struct weft_unix_msg {
	enum weft_unix_msg_type type;
	uint32_t value; /* HELLO: the devices allowed. OFFER: the one chosen. REFUSE: an errno */
	struct weft_addr from; /* its incarnation is not sent */
	uint16_t to_port; /* with a proof: the port that it is meant for; big-endian */
	uint64_t nonce; /* with a proof: the caller's */
	struct weft_addr_proof proof;
	struct weft_role role; /* in a HELLO */
	struct weft_chan_params params;

	/* Zeros unless a secret is being proved. */
	uint64_t job;
	uint64_t hint;
	struct weft_tls_flight flight;
};

struct weft_unix_msg weft_unix_msg_make(enum weft_unix_msg_type type, const struct weft_addr *from,
					uint32_t value);
/* -EAGAIN means that the whole handshake is worth trying again soon. */
int weft_unix_msg_send(int socket, const struct weft_unix_msg *message);

/*
 * Returns 0, and then weft_unix_msg_close_fds() is owed; -EAGAIN; -ECONNRESET for a hang-up;
 * -EMFILE if descriptors were dropped; or -EPROTO.
 */
int weft_unix_msg_receive(int socket, enum weft_version_source source,
			  struct weft_unix_msg *message);
void weft_unix_msg_close_fds(struct weft_unix_msg *message);

#endif
