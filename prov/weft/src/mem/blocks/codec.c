/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/blocks/codec.h"

#include <endian.h>
#ifdef HAVE_ISAL
#include <isa-l/crc.h>
#endif

#include "base/copy.h"

/* A T10 DIF tuple: guard (CRC), application tag and reference tag, all big-endian. */
struct tuple {
	uint16_t guard;
	uint16_t app;
	uint32_t ref;
};
static_assert(sizeof(struct tuple) == WEFT_DIF_TUPLE_LEN, "a DIF tuple has no padding");

static uint16_t guard_of(const struct weft_codec *codec, const uint8_t *data)
{
#ifdef HAVE_ISAL
	return crc16_t10dif(0, data, codec->data_len);
#else
	/* Unreachable: a build without ISA-L registers no region with tuples. */
	__builtin_trap();
#endif
}

static bool stores_tuples(const struct weft_codec *codec)
{
	return codec->stored_len > codec->data_len;
}

static uint32_t ref_of(const struct weft_codec *codec, uint64_t index)
{
	return codec->first_ref + (codec->ref_increments ? (uint32_t)index : 0);
}

static void put_tuple(const struct weft_codec *codec, uint64_t index, uint8_t *block)
{
	const struct tuple tuple = { htobe16(guard_of(codec, block)), htobe16(codec->app_tag),
				     htobe32(ref_of(codec, index)) };

	memcpy(block + codec->data_len, &tuple, sizeof(tuple));
}

static struct weft_bad_block check_tuple(const struct weft_codec *codec, uint64_t index,
					 const uint8_t *data, struct tuple tuple)
{
	const uint16_t guard = be16toh(tuple.guard), app = be16toh(tuple.app);
	const uint32_t ref = be32toh(tuple.ref);
	uint16_t expected;

	if (codec->escapes && app == UINT16_MAX && (codec->ref_increments || ref == UINT32_MAX))
		return (struct weft_bad_block){ 0 };
	expected = guard_of(codec, data);
	if (guard != expected)
		return (struct weft_bad_block){ WEFT_NAK_GUARD, .expected = expected,
						.found = guard };
	if ((app ^ codec->app_tag) & ~codec->app_ignore)
		return (struct weft_bad_block){ WEFT_NAK_APP_TAG, .expected = codec->app_tag,
						.found = app };
	if (codec->ref_increments && ref != ref_of(codec, index))
		return (struct weft_bad_block){ WEFT_NAK_REF_TAG, .expected = ref_of(codec, index),
						.found = ref };
	return (struct weft_bad_block){ 0 };
}

static enum weft_nak verify(struct weft_codec *codec, uint64_t index, const uint8_t *data,
			    const uint8_t *tuple_bytes, bool arriving)
{
	struct weft_bad_block bad;
	struct tuple tuple;

	weft_copy_once(&tuple, tuple_bytes, sizeof(tuple));
	bad = check_tuple(codec, index, data, tuple);
	if (weft_unlikely(bad.field) && !codec->bad.field) {
		codec->bad = bad;
		codec->bad.index = index;
		codec->bad.arriving = arriving;
	}
	return bad.field;
}

enum weft_nak weft_codec_encode(struct weft_codec *codec, uint64_t index, uint8_t *stored,
				const uint8_t *wire)
{
	const uint8_t *plain = wire;

	if (weft_codec_wire_has_dif(codec)) {
		enum weft_nak nak;

		plain = memcpy(codec->scratch, wire, codec->wire_len);
		nak = verify(codec, index, plain, plain + codec->data_len, true);
		if (nak)
			return nak;
	} else if (stores_tuples(codec)) {
		uint8_t *block = codec->xts ? codec->scratch : stored;

		plain = memcpy(block, wire, codec->data_len);
		put_tuple(codec, index, block);
	}
	if (codec->xts && !weft_xts_encrypt(codec->xts, codec->first_tweak + index, stored, plain,
					    codec->stored_len))
		return WEFT_NAK_CIPHER;
	if (!codec->xts && plain != stored)
		memcpy(stored, plain, codec->stored_len);
	return WEFT_NAK_NONE;
}

enum weft_nak weft_codec_decode(struct weft_codec *codec, uint64_t index, uint8_t *wire,
				const uint8_t *stored)
{
	const bool strips = codec->stored_len > codec->wire_len;
	const uint8_t *plain = stored;

	if (codec->xts) {
		uint8_t *block = strips ? codec->scratch : wire;

		if (!weft_xts_decrypt(codec->xts, codec->first_tweak + index, block, stored,
				      codec->stored_len))
			return WEFT_NAK_CIPHER;
		plain = block;
	}
	if (plain != wire)
		memcpy(wire, plain, weft_min(codec->wire_len, codec->stored_len));
	if (stores_tuples(codec))
		return verify(codec, index, wire, (strips ? plain : wire) + codec->data_len, false);
	if (weft_codec_wire_has_dif(codec))
		put_tuple(codec, index, wire);
	return WEFT_NAK_NONE;
}

void weft_codec_zero_block(const struct weft_codec *codec, uint64_t index, uint8_t *wire)
{
	memset(wire, 0, codec->data_len);
	if (weft_codec_wire_has_dif(codec))
		put_tuple(codec, index, wire);
}
