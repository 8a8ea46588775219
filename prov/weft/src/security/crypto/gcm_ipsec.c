/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * AES-GCM from Intel's multi-buffer library. On a datagram it is several times as fast as OpenSSL
 * 3.0, and it keeps the key schedule in memory that the caller provides.
 */
#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>
#include <string.h>

#include "security/crypto/crypto.h"

static_assert(sizeof(struct gcm_key_data) <= sizeof(struct weft_gcm), "the key schedule fits");

/* Only the manager's table of functions for this CPU is used, so threads can share one manager. */
static IMB_MGR *manager;

static struct gcm_key_data *schedule_of(struct weft_gcm *gcm)
{
	return (void *)gcm->schedule;
}

bool weft_gcm_start(void)
{
	IMB_ARCH arch = IMB_ARCH_NONE;

	if (manager)
		return true;
	manager = alloc_mb_mgr(0);
	if (manager)
		init_mb_mgr_auto(manager, &arch);
	if (manager && arch == IMB_ARCH_NONE) {
		free_mb_mgr(manager);
		manager = NULL;
	}
	return manager;
}

bool weft_gcm_set_key(struct weft_gcm *gcm, const uint8_t key[WEFT_GCM_KEY_LEN])
{
	IMB_AES128_GCM_PRE(manager, key, schedule_of(gcm));
	return true;
}

void weft_gcm_clear(struct weft_gcm *gcm)
{
	explicit_bzero(gcm, sizeof(*gcm));
}

bool weft_gcm_encrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op)
{
	struct gcm_context_data state;

	IMB_AES128_GCM_ENC(manager, schedule_of(gcm), &state, op->out, op->in, op->len, op->nonce,
			   op->header, op->header_len, op->out + op->len, WEFT_GCM_TAG_LEN);
	return true;
}

bool weft_gcm_decrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op)
{
	struct gcm_context_data state;
	uint8_t tag[WEFT_GCM_TAG_LEN] = { 0 };

	IMB_AES128_GCM_DEC(manager, schedule_of(gcm), &state, op->out, op->in, op->len, op->nonce,
			   op->header, op->header_len, tag, sizeof(tag));
	return !CRYPTO_memcmp(tag, op->in + op->len, sizeof(tag));
}
