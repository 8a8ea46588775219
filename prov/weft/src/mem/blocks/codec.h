/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Converts a block between its wire format, which peers see, and its stored format.
 *
 * Either format may have a tuple of T10 protection information (DIF) after the data. The stored
 * block may be encrypted, tuple included. weft_blocks(7) specifies the stored layout, on which
 * users' data depends.
 *
 * Trust:   a peer or the program may modify either block concurrently, so checks run on a copy.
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
	enum weft_nak field; /* NAK for the tuple field that failed; 0 if no block was bad */
	bool arriving; /* the block came from a writer, and was not stored */
	uint64_t index;
	uint32_t expected;
	uint32_t found;
};

struct weft_codec {
	size_t data_len;
	size_t wire_len; /* bytes in a block as peers see it */
	size_t stored_len;
	struct weft_xts *xts; /* cipher for stored blocks, or NULL */
	uint64_t first_tweak;
	uint32_t first_ref;
	/*
	 * The reference tag grows by one per block; otherwise it is always first_ref, and
	 * unchecked.
	 */
	bool ref_increments;
	bool escapes;
	uint16_t app_tag;
	uint16_t app_ignore;

	struct weft_bad_block bad; /* the first bad block since the last query */
	uint8_t scratch[WEFT_BLOCK_WITH_DIF_MAX];
};

/*
 * Verifies or generates the tuple of block @index, encrypts the block if required, and writes it to
 * @stored. A block that fails verification leaves @stored unchanged.
 */
enum weft_nak weft_codec_encode(struct weft_codec *codec, uint64_t index, uint8_t *stored,
				const uint8_t *wire);
enum weft_nak weft_codec_decode(struct weft_codec *codec, uint64_t index, uint8_t *wire,
				const uint8_t *stored);
/* Fills @wire with a block of zeros and, if the wire format has one, a valid tuple. */
void weft_codec_zero_block(const struct weft_codec *codec, uint64_t index, uint8_t *wire);

static inline bool weft_codec_wire_has_dif(const struct weft_codec *codec)
{
	return codec->wire_len > codec->data_len;
}

#endif
