/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Proof that the sender of a handshake message knows the receiver's incarnation, the 64 random bits
 * of a native address. Neither side's incarnation is sent in the clear.
 *
 * The receiver's incarnation keys a MAC over the message, and a pad that encrypts the sender's own.
 * A wrong receiver learns neither, short of trying 2^64 keys against this one message. A sender
 * that does not know the receiver's incarnation uses 0, which proves and hides nothing.
 *
 * Freshness: the transcript must hold a new random number of the caller's, and the message's type.
 */
#ifndef WEFT_SECURITY_ADDR_PROOF_H
#define WEFT_SECURITY_ADDR_PROOF_H

#include <sys/uio.h>

#include "base/compiler.h"

#define WEFT_ADDR_TRANSCRIPT_MAX 176

/* Both fields, like incarnations, are opaque bytes, and so have no byte order. */
struct weft_addr_proof {
	uint64_t sender; /* the sender's incarnation, encrypted */
	uint64_t mac;
};

struct weft_addr_proof weft_addr_proof_make(uint64_t sender, uint64_t receiver,
					    struct iovec transcript);
/* Returns the sender's incarnation, or 0 unless @proof was made for @receiver and @transcript. */
uint64_t weft_addr_proof_verify(struct weft_addr_proof proof, uint64_t receiver,
				struct iovec transcript);
/*
 * For the @caller, whose call was to the incarnation @wanted, or with 0 to any. Gives the one that
 * has answered in *@called, and returns 0; or -FI_ECONNREFUSED.
 */
int weft_addr_proof_check_response(struct weft_addr_proof proof, uint64_t own_instance,
				   uint64_t expected, struct iovec transcript,
				   uint64_t *peer_instance);

#endif
