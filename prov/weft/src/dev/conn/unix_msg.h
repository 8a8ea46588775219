/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The messages of the handshake on the Unix socket.
 *
 * The active side sends HELLO; the passive side sends an OFFER for the best device that both allow;
 * the active side sends its ANSWER; the passive side sends READY. Either may send REJECT instead.
 * Neither side uses the channel while the other can still fail to set it up. After READY the socket
 * carries only one-byte wake-ups, and its hang-up signals the peer's exit.
 *
 * A HELLO and an OFFER prove that the sender knows the receiver's instance id. No message has an
 * instance id in the clear. With a PSK, three TLS flights come first: in a HELLO, an AUTH, and a
 * second HELLO.
 */
#ifndef WEFT_DEV_CONN_UNIX_MSG_H
#define WEFT_DEV_CONN_UNIX_MSG_H

#include "base/net/addr.h"
#include "base/wire_version.h"
#include "dev/transport.h"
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
	union {
		uint32_t value; /* whichever of the following the type has, for encoding */
		uint32_t devices; /* HELLO: mask of the allowed devices */
		uint32_t device; /* OFFER: number of the chosen device */
		uint32_t error; /* REJECT: a positive errno */
	};
	struct weft_addr from; /* the sender's address; the instance id is not sent */
	struct weft_addr dialed; /* HELLO: the IP address that the sender asks for */
	uint16_t to_port; /* with a proof: the receiver's port number; big-endian */
	uint64_t nonce; /* with a proof: the active side's nonce */
	struct weft_addr_proof proof;
	struct weft_role role; /* HELLO only */
	struct weft_chan_params params;

	/* The job key, PSK hint and TLS flight are zero unless a PSK is being authenticated. */
	uint64_t job_key;
	uint64_t hint;
	struct weft_tls_flight flight;
	/* Between a connected endpoint and a listener, in a HELLO, an OFFER or a REJECT. */
	struct weft_private_data data;
};

struct weft_unix_msg weft_unix_msg_make(enum weft_unix_msg_type type, const struct weft_addr *from,
					uint32_t value);
/* Sends a message. Returns 0 or a negative errno; after -EAGAIN, send it again soon. */
int weft_unix_msg_send(int socket, const struct weft_unix_msg *message);

/*
 * Receives a message. Returns 0, after which the caller must call weft_unix_msg_close_fds();
 * -EAGAIN; -ECONNRESET for a hang-up; -EMFILE if descriptors were dropped; or -EPROTO.
 */
int weft_unix_msg_receive(int socket, enum weft_version_source source,
			  struct weft_unix_msg *message);
void weft_unix_msg_close_fds(struct weft_unix_msg *message);

#endif
