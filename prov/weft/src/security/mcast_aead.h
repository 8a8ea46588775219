/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The seal on one member's datagrams to and from a multicast group. There is no handshake, so a
 * sender's key comes from the root, the group's name and a random salt that each datagram shows.
 *
 * Nonce:  a datagram's number. After FI_WEFT_REKEY of them the sender draws another salt.
 * Replay: under each of the WEFT_MCAST_AEAD_SALTS salts that were heard last, a number opens once,
 * and only within WEFT_MCAST_REPLAY_WINDOW of the newest. Any other salt is taken to be new.
 * Memory: only a datagram that opens makes it grow.
 */
#ifndef WEFT_SECURITY_MCAST_AEAD_H
#define WEFT_SECURITY_MCAST_AEAD_H
#include "security/aead.h"

#define WEFT_MCAST_AEAD_SALTS 4096U
#define WEFT_MCAST_REPLAY_WINDOW 64U

struct weft_mcast_aead;

/* Names a sender's key. Its bytes go on the wire as they are. */
struct weft_salt {
	uint8_t random[16];
	uint64_t hint; /* tells holders of the root that deriving the key is worth their while */
};

/* NULL if memory is short. */
struct weft_mcast_aead *weft_mcast_aead_create(const struct weft_psk *psk, struct iovec name);
/* It takes NULL. */
void weft_mcast_aead_destroy(struct weft_mcast_aead *aead);

/* Uses up a number, for one weft_mcast_aead_encrypt(). If either fails, nothing may be sent. */
bool weft_mcast_aead_next(struct weft_mcast_aead *aead, struct weft_salt *salt, uint32_t *number);
bool weft_mcast_aead_encrypt(struct weft_mcast_aead *aead, const struct weft_aead_op *op);

/* Whether a holder of our root made the salt for this group. */
bool weft_mcast_aead_check_salt(const struct weft_mcast_aead *aead, const struct weft_salt *salt);
/* Follows that. A datagram that there is no memory to remember counts as replayed. */
enum weft_aead_result weft_mcast_aead_decrypt(struct weft_mcast_aead *aead,
					      const struct weft_salt *salt,
					      const struct weft_aead_op *op);

#endif
