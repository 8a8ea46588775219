/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Turning a block as peers see it into the block that is stored, and back.
 *
 * Either may have a tuple of T10 protection information after its data. The stored one may be
 * encrypted, tuple and all. weft_blocks(7) specifies the layout, which is users' data.
 *
 * Trust:   a peer or the program may change either block meanwhile, so what is checked is a copy.
 * Threads: the caller serializes.
 */
#ifndef WEFT_MEM_BLOCKS_CODEC_H
#define WEFT_MEM_BLOCKS_CODEC_H

#include "mem/nak.h"
#include "security/crypto/crypto.h"

#ifdef HAVE_ISAL
#define WEFT_HAS_T10_DIF true
#else
#define WEFT_HAS_T10_DIF false
#endif

#define WEFT_BLOCK_MAX 4096
#define WEFT_DIF_TUPLE_LEN 8
#define WEFT_BLOCK_WITH_DIF_MAX (WEFT_BLOCK_MAX + WEFT_DIF_TUPLE_LEN)

struct weft_bad_block {
	enum weft_nak field; /* 0 if there is none */
	bool arriving; /* it came from a writer, and was not stored */
	uint64_t index;
	uint32_t expected;
	uint32_t found;
};

struct weft_codec {
	size_t data_len;
	size_t wire_len; /* as peers see it */
	size_t stored_len;
	struct weft_xts *xts; /* or NULL */
	uint64_t first_tweak;
	uint32_t first_ref;
	bool ref_increments; /* or else all are the first, and none is checked */
	bool escapes;
	uint16_t app_tag;
	uint16_t app_ignore;

	struct weft_bad_block bad; /* the first */
	uint8_t scratch[WEFT_BLOCK_WITH_DIF_MAX];
};

/* A block that is refused leaves @stored as it was. */
enum weft_nak weft_codec_encode(struct weft_codec *codec, uint64_t index, uint8_t *stored,
				const uint8_t *wire);
enum weft_nak weft_codec_decode(struct weft_codec *codec, uint64_t index, uint8_t *wire,
				const uint8_t *stored);
/* Makes a valid block of zeros. */
void weft_codec_zero_block(const struct weft_codec *codec, uint64_t index, uint8_t *wire);

static inline bool weft_codec_wire_has_dif(const struct weft_codec *codec)
{
	return codec->wire_len > codec->data_len;
}

#endif
