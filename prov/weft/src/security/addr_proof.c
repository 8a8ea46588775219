/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/addr_proof.h"

#include <endian.h>
#include <rdma/fi_errno.h>
#include <string.h>

#include "security/crypto/siphash.h"

enum purpose { PAD = 1, MAC };

static uint64_t keyed_hash(uint64_t receiver, enum purpose purpose, uint64_t word,
			   struct iovec transcript)
{
	const uint64_t key[2] = { le64toh(receiver), 0 };
	struct {
		uint64_t purpose;
		uint64_t word;
		uint8_t transcript[WEFT_ADDR_TRANSCRIPT_MAX];
	} input = { .purpose = htole64(purpose), .word = word };

	assert(transcript.iov_len <= sizeof(input.transcript));
	memcpy(input.transcript, transcript.iov_base, transcript.iov_len);
	return htole64(weft_siphash(key, &input, 2 * sizeof(uint64_t) + transcript.iov_len));
}

struct weft_addr_proof weft_addr_proof_make(uint64_t sender, uint64_t receiver,
					    struct iovec transcript)
{
	const uint64_t encrypted = sender ^ keyed_hash(receiver, PAD, 0, transcript);

	return (struct weft_addr_proof){ encrypted,
					 keyed_hash(receiver, MAC, encrypted, transcript) };
}

uint64_t weft_addr_proof_verify(struct weft_addr_proof proof, uint64_t receiver,
				struct iovec transcript)
{
	if (proof.mac != keyed_hash(receiver, MAC, proof.sender, transcript))
		return 0;
	return proof.sender ^ keyed_hash(receiver, PAD, 0, transcript);
}

int weft_addr_proof_check_response(struct weft_addr_proof proof, uint64_t own_instance,
				   uint64_t expected, struct iovec transcript,
				   uint64_t *peer_instance)
{
	*peer_instance = weft_addr_proof_verify(proof, own_instance, transcript);
	return *peer_instance && (!expected || *peer_instance == expected) ? 0 : -FI_ECONNREFUSED;
}
