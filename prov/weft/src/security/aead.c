/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/aead.h"

#include <endian.h>
#include <string.h>

#include "base/large_stack.h"
#include "base/param.h"
#include "security/crypto/secmem.h"

#define WORDS (WEFT_SEAL_WINDOW / 64)

/* One direction's keys, each made from the secret that the last has left. */
struct chain {
	uint8_t secret[WEFT_DIGEST]; /* of the key after the newest that has been made */
	uint8_t ivs[2][WEFT_GCM_NONCE]; /* by phase */
	uint64_t made;
};

struct weft_seal {
	struct weft_gcm tx_key;
	struct weft_gcm rx_keys[2]; /* by phase */
	struct chain tx;
	struct chain rx;
	uint32_t tx_first; /* the first number under the present key */
	uint32_t newest;
	uint64_t rx_index; /* of the present key */
	uint64_t seen[WORDS]; /* a bit for each number, modulo the window */
};
static_assert(sizeof(struct weft_seal) <= 4096, "a connection takes one page of the vault");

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
		uint8_t key[WEFT_GCM_KEY];
		uint8_t iv[WEFT_GCM_NONCE];
		uint8_t next[WEFT_DIGEST];
	} made;
	const bool done = weft_derive((struct iovec){ &made, sizeof(made) },
				      (struct iovec){ chain->secret, sizeof(chain->secret) },
				      "weft key", (struct iovec){ 0 }) &&
			  weft_gcm_set_key(request->gcm, made.key);

	if (done) {
		memcpy(chain->ivs[chain->made++ % 2], made.iv, sizeof(made.iv));
		memcpy(chain->secret, made.next, sizeof(made.next));
	}
	explicit_bzero(&made, sizeof(made));
	weft_vault_sweep();
	request->done = done;
}

static WEFT_COLD bool make_key(struct chain *chain, struct weft_gcm *gcm)
{
	struct key_request request = { .chain = chain, .gcm = gcm };

	weft_with_large_stack(derive_key, &request);
	return request.done;
}

/* OpenSSL leaves its secrets in memory that it has freed. Without the root, those open nothing. */
static bool make_secrets(struct iovec out, struct weft_tls *tls, const struct weft_root *root)
{
	uint8_t both[2][WEFT_DIGEST];
	bool made = weft_tls_export(tls, (struct iovec){ both[0], WEFT_DIGEST });

	memcpy(both[1], root->keys.psk, WEFT_DIGEST);
	made = made && weft_derive(out, (struct iovec){ both, sizeof(both) }, "weft seal",
				   (struct iovec){ 0 });
	explicit_bzero(both, sizeof(both));
	return made;
}

struct weft_seal *weft_seal_create(struct weft_tls *tls, const struct weft_root *root, bool caller,
				   uint32_t first)
{
	struct weft_seal *seal = weft_vault_alloc(sizeof(*seal));
	uint8_t secrets[2][WEFT_DIGEST];
	bool made = seal && make_secrets((struct iovec){ secrets, sizeof(secrets) }, tls, root);

	if (made) {
		memcpy(seal->tx.secret, secrets[!caller], WEFT_DIGEST);
		memcpy(seal->rx.secret, secrets[caller], WEFT_DIGEST);
		seal->tx_first = first;
		seal->newest = first - 1;
		made = make_key(&seal->tx, &seal->tx_key) && make_key(&seal->rx, &seal->rx_keys[0]);
	}
	explicit_bzero(secrets, sizeof(secrets));
	if (made)
		return seal;
	weft_seal_destroy(seal);
	return NULL;
}

void weft_seal_destroy(struct weft_seal *seal)
{
	if (!seal)
		return;
	weft_gcm_clear(&seal->tx_key);
	weft_gcm_clear(&seal->rx_keys[0]);
	weft_gcm_clear(&seal->rx_keys[1]);
	weft_vault_free(seal, sizeof(*seal));
}

uint64_t weft_seal_keys_used(const struct weft_seal *seal)
{
	return seal->tx.made;
}

bool weft_seal_phase(struct weft_seal *seal, uint32_t number, uint32_t echo)
{
	if (weft_unlikely(number - seal->tx_first >= weft_params.rekey) &&
	    !is_after(seal->tx_first, echo) && make_key(&seal->tx, &seal->tx_key))
		seal->tx_first = number;
	return (seal->tx.made - 1) % 2;
}

bool weft_seal_put(struct weft_seal *seal, const struct weft_sealing *job)
{
	const struct weft_gcm_job gcm = weft_sealing_job(job,
							 seal->tx.ivs[(seal->tx.made - 1) % 2]);

	/* A peer that never answers must not bring the numbers round under one key. */
	if (weft_unlikely(job->number - seal->tx_first >= INT32_MAX)) {
		seal->tx_first = job->number - INT32_MAX;
		return false;
	}
	return weft_gcm_seal(&seal->tx_key, &gcm);
}

/* A word is cleared as the newest enters it, so the window is up to a word short. */
static bool is_new(struct weft_seal *seal, uint32_t number)
{
	uint64_t *word = &seal->seen[number / 64 % WORDS];
	const uint64_t bit = UINT64_C(1) << number % 64;

	if (weft_likely(is_after(number, seal->newest))) {
		const size_t entered = weft_min((number - (seal->newest & ~63U)) / 64, WORDS);

		for (size_t i = 0; i < entered; i++)
			seal->seen[(number / 64 - i) % WORDS] = 0;
		seal->newest = number;
	} else if (seal->newest - number >= WEFT_SEAL_WINDOW - 64 || (*word & bit)) {
		return false;
	}
	*word |= bit;
	return true;
}

enum weft_opening weft_seal_open(struct weft_seal *seal, const struct weft_sealing *job, bool phase)
{
	const bool turned = phase != seal->rx_index % 2;
	struct weft_gcm_job gcm;

	if (weft_unlikely(turned)) {
		if (!is_after(job->number, seal->newest))
			return WEFT_REPLAYED;
		/* The next key is made once, however many forgeries ask for it. */
		if (seal->rx.made == seal->rx_index + 1 &&
		    !make_key(&seal->rx, &seal->rx_keys[phase]))
			return WEFT_FORGED;
	}
	gcm = weft_sealing_job(job, seal->rx.ivs[phase]);
	if (weft_unlikely(!weft_gcm_open(&seal->rx_keys[phase], &gcm)))
		return WEFT_FORGED;
	if (weft_unlikely(turned)) {
		weft_gcm_clear(&seal->rx_keys[!phase]);
		seal->rx_index++;
	}
	return is_new(seal, job->number) ? WEFT_OPENED : WEFT_REPLAYED;
}
