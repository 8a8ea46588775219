/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/aead.h"

#include <endian.h>
#include <string.h>

#include "base/large_stack.h"
#include "base/param.h"
#include "security/crypto/secmem.h"

#define WORDS (WEFT_AEAD_REPLAY_WINDOW / 64)

/* The key ratchet of one direction: each step derives a key, an IV and the next secret. */
struct chain {
	uint8_t secret[WEFT_DIGEST_LEN]; /* secret from which the next key is derived */
	uint8_t ivs[2][WEFT_GCM_NONCE_LEN]; /* IVs, indexed by key phase */
	uint64_t made;
};

struct weft_aead {
	struct weft_gcm tx_key;
	struct weft_gcm rx_keys[2]; /* indexed by key phase */
	struct chain tx;
	struct chain rx;
	uint32_t tx_first; /* first datagram number under the current transmit key */
	uint32_t newest;
	uint64_t rx_index; /* position of the current receive key in its chain */
	uint64_t seen[WORDS]; /* replay bitmap, indexed by datagram number modulo the window */
};
static_assert(sizeof(struct weft_aead) <= 4096,
	      "a connection's keys fit one page of secure memory");

static bool is_after(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0;
}

struct key_request {
	struct chain *chain;
	struct weft_gcm *gcm;
	bool done;
};

static void derive_key(void *arg)
{
	struct key_request *request = arg;
	struct chain *chain = request->chain;
	struct {
		uint8_t key[WEFT_GCM_KEY_LEN];
		uint8_t iv[WEFT_GCM_NONCE_LEN];
		uint8_t next[WEFT_DIGEST_LEN];
	} made;
	const bool done = weft_hkdf((struct iovec){ &made, sizeof(made) },
				    (struct iovec){ chain->secret, sizeof(chain->secret) },
				    "weft key", (struct iovec){ 0 }) &&
			  weft_gcm_set_key(request->gcm, made.key);

	if (done) {
		memcpy(chain->ivs[chain->made++ % 2], made.iv, sizeof(made.iv));
		memcpy(chain->secret, made.next, sizeof(made.next));
	}
	explicit_bzero(&made, sizeof(made));
	weft_secmem_wipe_stack();
	request->done = done;
}

static WEFT_COLD bool make_key(struct chain *chain, struct weft_gcm *gcm)
{
	struct key_request request = { .chain = chain, .gcm = gcm };

	weft_with_large_stack(derive_key, &request);
	return request.done;
}

/*
 * Derives both directions' first secrets from the TLS exporter and the PSK. OpenSSL leaves
 * handshake secrets in freed memory; mixing in the PSK makes them useless on their own.
 */
static bool make_secrets(struct iovec out, struct weft_tls *tls, const struct weft_psk *psk)
{
	uint8_t both[2][WEFT_DIGEST_LEN];
	bool made = weft_tls_export(tls, (struct iovec){ both[0], WEFT_DIGEST_LEN });

	memcpy(both[1], psk->keys.secret, WEFT_DIGEST_LEN);
	made = made && weft_hkdf(out, (struct iovec){ both, sizeof(both) }, "weft seal",
				 (struct iovec){ 0 });
	explicit_bzero(both, sizeof(both));
	return made;
}

struct weft_aead *weft_aead_create(struct weft_tls *tls, const struct weft_psk *psk, bool active,
				   uint32_t first)
{
	struct weft_aead *aead = weft_secmem_alloc(sizeof(*aead));
	uint8_t secrets[2][WEFT_DIGEST_LEN];
	bool made = aead && make_secrets((struct iovec){ secrets, sizeof(secrets) }, tls, psk);

	if (made) {
		memcpy(aead->tx.secret, secrets[!active], WEFT_DIGEST_LEN);
		memcpy(aead->rx.secret, secrets[active], WEFT_DIGEST_LEN);
		aead->tx_first = first;
		aead->newest = first - 1;
		made = make_key(&aead->tx, &aead->tx_key) && make_key(&aead->rx, &aead->rx_keys[0]);
	}
	explicit_bzero(secrets, sizeof(secrets));
	if (made)
		return aead;
	weft_aead_destroy(aead);
	return NULL;
}

void weft_aead_destroy(struct weft_aead *aead)
{
	if (!aead)
		return;
	weft_gcm_clear(&aead->tx_key);
	weft_gcm_clear(&aead->rx_keys[0]);
	weft_gcm_clear(&aead->rx_keys[1]);
	weft_secmem_free(aead, sizeof(*aead));
}

uint64_t weft_aead_keys_used(const struct weft_aead *aead)
{
	return aead->tx.made;
}

bool weft_aead_tx_phase(struct weft_aead *aead, uint32_t number, uint32_t echo)
{
	if (weft_unlikely(number - aead->tx_first >= weft_params.rekey) &&
	    !is_after(aead->tx_first, echo) && make_key(&aead->tx, &aead->tx_key))
		aead->tx_first = number;
	return (aead->tx.made - 1) % 2;
}

bool weft_aead_encrypt(struct weft_aead *aead, const struct weft_aead_op *op)
{
	const struct weft_gcm_op gcm = weft_aead_gcm_op(op, aead->tx.ivs[(aead->tx.made - 1) % 2]);

	/*
	 * Stop sending before a nonce can repeat: if the peer never acknowledges, the key never
	 * changes and the numbers would wrap.
	 */
	if (weft_unlikely(op->number - aead->tx_first >= INT32_MAX)) {
		aead->tx_first = op->number - INT32_MAX;
		return false;
	}
	return weft_gcm_encrypt(&aead->tx_key, &gcm);
}

/*
 * Records @number in the replay bitmap. Returns false if it is a duplicate or too old. A bitmap
 * word is cleared when the newest number enters it, so the usable window is 64 numbers short.
 */
static bool is_new(struct weft_aead *aead, uint32_t number)
{
	uint64_t *word = &aead->seen[number / 64 % WORDS];
	const uint64_t bit = UINT64_C(1) << number % 64;

	if (weft_likely(is_after(number, aead->newest))) {
		const size_t entered = weft_min((number - (aead->newest & ~63U)) / 64, WORDS);

		for (size_t i = 0; i < entered; i++)
			aead->seen[(number / 64 - i) % WORDS] = 0;
		aead->newest = number;
	} else if (aead->newest - number >= WEFT_AEAD_REPLAY_WINDOW - 64 || (*word & bit)) {
		return false;
	}
	*word |= bit;
	return true;
}

enum weft_aead_result weft_aead_decrypt(struct weft_aead *aead, const struct weft_aead_op *op,
					bool phase)
{
	const bool new_phase = phase != aead->rx_index % 2;
	struct weft_gcm_op gcm;

	if (weft_unlikely(new_phase)) {
		if (!is_after(op->number, aead->newest))
			return WEFT_AEAD_REPLAYED;
		/*
		 * Derive the next key only once, however many forged datagrams carry the new phase.
		 */
		if (aead->rx.made == aead->rx_index + 1 &&
		    !make_key(&aead->rx, &aead->rx_keys[phase]))
			return WEFT_AEAD_FORGED;
	}
	gcm = weft_aead_gcm_op(op, aead->rx.ivs[phase]);
	if (weft_unlikely(!weft_gcm_decrypt(&aead->rx_keys[phase], &gcm)))
		return WEFT_AEAD_FORGED;
	if (weft_unlikely(new_phase)) {
		weft_gcm_clear(&aead->rx_keys[!phase]);
		aead->rx_index++;
	}
	return is_new(aead, op->number) ? WEFT_AEAD_OK : WEFT_AEAD_REPLAYED;
}
