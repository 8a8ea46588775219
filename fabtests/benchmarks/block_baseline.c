/* SPDX-License-Identifier: BSD-2-Clause */
#include "benchmarks/block_baseline.h"

#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "benchmarks/run.h"

/* Processes each block in place and with no copy, which is the least work possible. */
static void process_blocks(const struct fi_weft_block_attr *blocks, EVP_CIPHER_CTX *cipher,
			   uint8_t *bytes, size_t len)
{
	for (uint64_t tweak[2] = { 0 }; tweak[0] < len / blocks->block_size; tweak[0]++) {
		uint8_t *block = bytes + tweak[0] * blocks->block_size;
		int written;

		if (blocks->dif_type && crc16_t10dif(0, block, blocks->block_size) &&
		    !blocks->xts_key)
			die("zeros have a guard that is not 0");
		if (blocks->xts_key &&
		    !(EVP_CipherInit_ex2(cipher, NULL, NULL, (uint8_t *)tweak, -1, NULL) &&
		      EVP_CipherUpdate(cipher, block, &written, block, (int)blocks->block_size)))
			die("AES-XTS failed");
	}
}

double block_baseline_speed(const struct fi_weft_block_attr *blocks, bool encrypting,
			    const struct options *options)
{
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	uint8_t *bytes = allocate(options->size);
	double began, took;
	size_t done = 0;

	if (!cipher ||
	    !EVP_CipherInit_ex2(cipher, EVP_aes_256_xts(), blocks->xts_key, NULL, encrypting, NULL))
		die("OpenSSL has no AES-XTS");
	process_blocks(blocks, cipher, bytes, options->size);
	began = seconds();
	do {
		process_blocks(blocks, cipher, bytes, options->size);
		done += options->size;
	} while ((took = seconds() - began) < (double)options->milliseconds / 1e3);
	EVP_CIPHER_CTX_free(cipher);
	free(bytes);
	return (double)done / took;
}
