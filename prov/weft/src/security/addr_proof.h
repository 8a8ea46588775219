/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Proof that the sender of a handshake message knows the receiver's instance id, the 63 random bits
 * of a native address. Neither side's instance id is sent in the clear.
 *
 * The receiver's instance id keys a MAC over the message, and a pad that encrypts the sender's id.
 * Any other receiver learns neither id, short of trying 2^63 keys against this one message. A
 * sender that does not know the receiver's id uses 0, which proves and hides nothing.
 *
 * Freshness: the transcript must hold a new random number from the active side, and the message's
 * type.
 */
#ifndef WEFT_SECURITY_ADDR_PROOF_H
#define WEFT_SECURITY_ADDR_PROOF_H

#include <sys/uio.h>

#include "base/compiler.h"

#define WEFT_ADDR_TRANSCRIPT_MAX 176

/* Both fields, like instance ids, are opaque bytes and have no byte order. */
struct weft_addr_proof {
	uint64_t sender; /* the sender's instance id, encrypted */
	uint64_t mac;
};

struct weft_addr_proof weft_addr_proof_make(uint64_t sender, uint64_t receiver,
					    struct iovec transcript);
/* Returns the sender's instance id, or 0 unless @proof was made for @receiver and @transcript. */
uint64_t weft_addr_proof_verify(struct weft_addr_proof proof, uint64_t receiver,
				struct iovec transcript);
/*
 * On the active side, verifies the proof in a connect response. @expected is the instance id that
 * was connected to, or 0 for any. Stores the responder's id in *@peer_instance. Returns 0 or
 * -FI_ECONNREFUSED.
 */
int weft_addr_proof_check_response(struct weft_addr_proof proof, uint64_t own_instance,
				   uint64_t expected, struct iovec transcript,
				   uint64_t *peer_instance);

#endif
