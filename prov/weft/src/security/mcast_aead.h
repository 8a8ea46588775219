/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Authenticated encryption of one member's datagrams to and from a multicast group. There is no
 * handshake, so a sender's key is derived from the PSK, the group's name and a random salt that
 * each datagram carries.
 *
 * Nonce:  a datagram's number. After FI_WEFT_REKEY datagrams the sender picks a new salt.
 * Replay: for each of the WEFT_MCAST_AEAD_SALTS most recently used salts, a number is accepted
 *         once, and only within WEFT_MCAST_REPLAY_WINDOW of the newest. Any other salt is
 *         treated as new.
 * Memory: only a datagram that authenticates adds replay state.
 */
#ifndef WEFT_SECURITY_MCAST_AEAD_H
#define WEFT_SECURITY_MCAST_AEAD_H
#include "security/aead.h"

#define WEFT_MCAST_AEAD_SALTS 4096U
#define WEFT_MCAST_REPLAY_WINDOW 64U

struct weft_mcast_aead;

/* Identifies a sender's key. The structure goes on the wire as it is. */
struct weft_salt {
	uint8_t random[16];
	/*
	 * Keyed hash of random, so that a receiver can drop a foreign salt without deriving a key.
	 */
	uint64_t hint;
};

/* Derives the secret of the multicast group @name from @psk. Returns NULL if out of memory. */
struct weft_mcast_aead *weft_mcast_aead_create(const struct weft_psk *psk, struct iovec name);
/* Wipes and frees the keys. @aead may be NULL. */
void weft_mcast_aead_destroy(struct weft_mcast_aead *aead);

/*
 * weft_mcast_aead_next() allocates the salt and number for one call of weft_mcast_aead_encrypt().
 * If either returns false, the datagram must not be sent.
 */
bool weft_mcast_aead_next(struct weft_mcast_aead *aead, struct weft_salt *salt, uint32_t *number);
bool weft_mcast_aead_encrypt(struct weft_mcast_aead *aead, const struct weft_aead_op *op);

/* Returns whether @salt was made for this multicast group by a holder of the same PSK. */
bool weft_mcast_aead_check_salt(const struct weft_mcast_aead *aead, const struct weft_salt *salt);
/*
 * Authenticates and decrypts a datagram whose salt has passed weft_mcast_aead_check_salt(). Returns
 * WEFT_AEAD_REPLAYED also if there is no memory to record the datagram.
 */
enum weft_aead_result weft_mcast_aead_decrypt(struct weft_mcast_aead *aead,
					      const struct weft_salt *salt,
					      const struct weft_aead_op *op);

#endif
