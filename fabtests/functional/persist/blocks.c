/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions of blocks: T10-DIF integrity and AES-XTS encryption. */
#include <assert.h>
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/disk.h"

#define STORED FI_WEFT_DIF_STORED
#define WIRE FI_WEFT_DIF_WIRE
#define ROOM (2 * MIB)
#define TUPLE 8

/* The keys of vectors 4 and 10 of IEEE 1619-2007. */
#define KEY_128 \
	"27182818284590452353602874713526" \
	"31415926535897932384626433832795"
#define KEY_256 \
	"2718281828459045235360287471352662497757247093699959574966967627" \
	"3141592653589793238462643383279502884197169399375105820974944592"

static size_t from_hex(uint8_t *bytes, const char *text)
{
	size_t len = 0;

	for (; *text; text += 2)
		bytes[len++] = (uint8_t)strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
	return len;
}

static bool starts_with(const uint8_t *bytes, const char *hex)
{
	uint8_t wanted[64];

	return !memcmp(bytes, wanted, from_hex(wanted, hex));
}

/*
 * Parses @name, which has the block size, and any of type1 to type3, stored, wire, xts128 and
 * xts256.
 */
static struct fi_weft_block_attr layout(const char *name)
{
	static uint8_t key[64];
	const char *type = strstr(name, "type");
	struct fi_weft_block_attr attr = {
		.size = sizeof(attr),
		.block_size = strstr(name, "4096") ? 4096 : 512,
		/* Block numbers pass 2^32, where reference tags wrap and XTS tweaks do not. */
		.first_block = 0x1fffffffe,
		.dif_type = type ? (uint32_t)(type[4] - '0') : 0,
		.dif_flags = (strstr(name, "stored") ? STORED : 0) |
			     (strstr(name, "wire") ? WIRE : 0),
		.app_tag = type ? 0xa1b2 : 0,
	};

	attr.ref_tag = attr.dif_type > 1 ? 0x01020304 : 0;
	if (strstr(name, "xts")) {
		attr.xts_key_size = from_hex(key, strstr(name, "xts128") ? KEY_128 : KEY_256);
		attr.xts_key = key;
	}
	return attr;
}

static size_t unit_of(const struct fi_weft_block_attr *attr, uint32_t dif_flag)
{
	return attr->block_size + (attr->dif_flags & dif_flag ? TUPLE : 0);
}

static uint16_t crc_of(const uint8_t *bytes, size_t len)
{
	uint16_t crc = 0;

	for (size_t i = 0; i < len; i++) {
		crc ^= (uint16_t)(bytes[i] << 8);
		for (int bit = 0; bit < 8; bit++)
			crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x8bb7 : 0));
	}
	return crc;
}

static void put_tuple(const struct fi_weft_block_attr *attr, uint8_t *block, size_t index)
{
	const uint64_t first = attr->dif_type == 1 ? attr->first_block : attr->ref_tag;
	const uint32_t ref = (uint32_t)(first + (attr->dif_type == 3 ? 0 : index));
	const uint64_t tuple = htobe64((uint64_t)crc_of(block, attr->block_size) << 48 |
				       (uint64_t)attr->app_tag << 32 | ref);

	memcpy(block + attr->block_size, &tuple, TUPLE);
}

/* Adds DIF tuples to @count blocks in the wire format, if that format has tuples. */
static void add_wire_tuples(const struct fi_weft_block_attr *attr, uint8_t *blocks, size_t first,
			    size_t count)
{
	for (size_t i = 0; (attr->dif_flags & WIRE) && i < count; i++)
		put_tuple(attr, blocks + i * unit_of(attr, WIRE), first + i);
}

static struct fid_mr *blocks_open(const struct node *node, const struct fi_weft_block_attr *attr,
				  void *bytes, size_t count)
{
	return mr_open_ext(node, &(struct iovec){ bytes, count * unit_of(attr, STORED) }, 1, attr,
			   0, NULL);
}

static void expect_bad(const struct node *node, struct fid_mr *mr, uint64_t block,
		       enum fi_weft_field field, bool stored)
{
	struct fi_weft_bad_block bad = { .size = sizeof(bad) };

	OK(mr_ops(node)->bad_block(mr, &bad));
	EQUAL(bad.block, block);
	EQUAL(bad.field, field);
	EQUAL(bad.stored, stored);
	CHECK(bad.expected != bad.found);
	EQUAL(mr_ops(node)->bad_block(mr, &bad), -FI_ENOENT);
}

static struct node open_rma_node(void)
{
	return node_open(&(struct setup){ .caps = FI_RMA });
}

/*
 * The vectors are SBC-3's for the guard, and the usual CRC check value. Leading zeros change none
 * of them.
 */
TEST(guards_of_blocks_match_the_published_vectors)
{
	static const char *const vectors[][2] = {
		{ "00", "0000" },
		{ "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff", "a293" },
		{ "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f", "0224" },
		{ "ffff000000000000000000000000000000000000000000000000000000000000", "21b8" },
		{ "fffefdfcfbfaf9f8f7f6f5f4f3f2f1f0efeeedecebeae9e8e7e6e5e4e3e2e1e0", "a0b7" },
		{ "313233343536373839", "d0db" },
	};
	const struct fi_weft_block_attr attr = layout("512-type1-stored");
	struct node node = open_rma_node();
	uint8_t stored[520];
	struct fid_mr *mr = blocks_open(&node, &attr, stored, 1);

	for (size_t i = 0; i < COUNT(vectors); i++) {
		uint8_t block[512] = { 0 };

		from_hex(block + sizeof(block) - strlen(vectors[i][0]) / 2, vectors[i][0]);
		OK(mr_ops(&node)->write(mr, 0, block, sizeof(block)));
		CHECK(starts_with(stored + 512, vectors[i][1]));
		CHECK(starts_with(stored + 514, "a1b2fffffffe"));
	}
	OK(fi_close(&mr->fid));
	node_close(&node);
}

/* The test vectors are numbers 4 and 10 of IEEE 1619-2007. */
TEST(encrypted_blocks_match_the_published_vectors)
{
	static const struct {
		const char *layout;
		uint64_t number;
		const char *head, *tail;
	} vectors[] = {
		{ "512-xts128", 0,
		  "27a7479befa1d476489f308cd4cfa6e2a96e4bbe3208ff25287dd3819616e89c",
		  "0a282df920147beabe421ee5319d0568" },
		{ "512-xts256", 255,
		  "1c3b3a102f770386e4836c99e370cf9bea00803f5e482357a4ae12d414a3e63b",
		  "c4f36ffda9fcea70b9c6e693e148c151" },
	};
	struct node node = open_rma_node();
	uint8_t plain[512], stored[512];

	for (size_t i = 0; i < sizeof(plain); i++)
		plain[i] = (uint8_t)i;
	for (size_t i = 0; i < COUNT(vectors); i++) {
		struct fi_weft_block_attr attr = layout(vectors[i].layout);
		struct fid_mr *mr;

		attr.first_block = vectors[i].number;
		mr = blocks_open(&node, &attr, stored, 1);
		OK(mr_ops(&node)->write(mr, 0, plain, sizeof(plain)));
		CHECK(starts_with(stored, vectors[i].head));
		CHECK(starts_with(stored + sizeof(stored) - 16, vectors[i].tail));
		OK(fi_close(&mr->fid));
	}
	node_close(&node);
}

/*
 * Sample files of the stored format, which must never change. Each has three blocks, whose data
 * counts from 0 to 250 over and over.
 */
static const char *const samples[] = {
	"512-type1-stored", "4096-type2-stored",       "512-type3-stored",	   "512-xts128",
	"4096-xts256",	    "512-type1-stored-xts256", "4096-type2-stored-xts128", NULL,
};

TEST_EACH(stored_blocks_of_format_1_are_read_and_written_alike, samples)
{
	const struct fi_weft_block_attr attr = layout(variant);
	const size_t len = 3 * (size_t)attr.block_size, stored_len = 3 * unit_of(&attr, STORED);
	uint8_t *sample = map_pages(ROOM), *stored = map_pages(ROOM), *data = map_pages(ROOM);
	struct node node = open_rma_node();
	struct fid_mr *mr = blocks_open(&node, &attr, stored, 3);
	char path[512];

	snprintf(path, sizeof(path), "%s/blocks-%s", SAMPLES, variant);
	EQUAL(read(open(path, O_RDONLY), sample, ROOM), stored_len);
	memcpy(stored, sample, stored_len);
	OK(mr_ops(&node)->read(mr, 0, data, len));
	for (size_t i = 0; i < len; i++)
		EQUAL(data[i], i % 251);
	memset(stored, 0, stored_len);
	OK(mr_ops(&node)->write(mr, 0, data, len));
	OK(memcmp(stored, sample, stored_len));
	OK(fi_close(&mr->fid));
	node_close(&node);
}

static const char *const layouts[] = {
	"512-type1-stored",
	"4096-type2-stored-pieces",
	"512-type3-stored-wire-file",
	"4096-type1-wire",
	"512-type2-wire-xts128-pieces",
	"4096-xts256",
	"512-xts128-file-pieces",
	"512-type1-stored-xts256",
	"4096-type1-stored-wire-xts256-file-pieces",
	"4096-type2-stored-xts128-file",
	NULL,
};

/*
 * For a "pieces" variant, splits the memory into three pieces: out of order, and cut in the middle
 * of a block and of a tuple. Returns the number of pieces.
 */
static size_t split_iov(struct iovec pieces[3], void *start, size_t len, size_t unit)
{
	uint8_t *bytes = start;
	const size_t cuts[] = { 3 * unit + 100, 40 * unit - 3 };

	pieces[0] = (struct iovec){ bytes, len };
	if (!variant_has("pieces"))
		return 1;
	pieces[0] = (struct iovec){ bytes + len - cuts[0], cuts[0] };
	pieces[1] = (struct iovec){ bytes + len - cuts[1], cuts[1] - cuts[0] };
	pieces[2] = (struct iovec){ bytes, len - cuts[1] };
	return 3;
}

static size_t any_len(uint64_t *seed, size_t most)
{
	const size_t scale = (size_t)16 << next_random(seed) % 18;

	return 1 + next_random(seed) % (scale < most ? scale : most);
}

static void access_at_random(const struct side *side, const struct fi_weft_block_attr *attr,
			     struct remote remote, uint8_t *model, size_t count)
{
	const size_t unit = unit_of(attr, WIRE), size = count * unit;
	const size_t grain = attr->dif_flags & WIRE ? unit : 1;
	uint64_t seed = 1;

	assert(size);
	for (int i = 0; i < 60; i++) {
		size_t at = next_random(&seed) % size / grain * grain;
		size_t len = (any_len(&seed, size - at) + grain - 1) / grain * grain;

		fill(model + at, len, seed);
		add_wire_tuples(attr, model + at, at / unit, len / unit);
		memcpy(side->own.bytes, model + at, len);
		post_write(side, len, remote_offset(remote, at), NULL,
			   variant_has("file") && i % 8 == 0 ? FI_COMMIT_COMPLETE : 0);
		EXPECT(&side->node, NULL, 0);

		at = i % 20 == 19 ? 0 : next_random(&seed) % size;
		len = at ? any_len(&seed, size - at) : size;
		POST(&side->node, read_flags(side, 0, len, remote_offset(remote, at), NULL, 0));
		EXPECT(&side->node, NULL, 0);
		OK(memcmp(side->own.bytes, model + at, len));
	}
}

TEST_EACH(blocks_read_as_they_were_written_at_any_offset, layouts)
{
	const struct fi_weft_block_attr attr = layout(variant);
	const size_t count = MIB / attr.block_size, unit = unit_of(&attr, STORED);
	uint8_t *stored = variant_has("file") ? disk_file_open(ROOM).bytes : map_pages(ROOM);
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	struct side side = side_on(team_open(2, &setup), ROOM);
	uint8_t *model = side.shared.bytes;
	struct fid_mr *mr = NULL;
	struct iovec pieces[3];
	struct remote remote;

	if (rank) {
		mr = mr_open_ext(&side.node, pieces, split_iov(pieces, stored, count * unit, unit),
				 &attr, variant_has("file") ? FI_RMA_PMEM : 0, NULL);
		OK(mr_ops(&side.node)->write(mr, 0, NULL, count * unit_of(&attr, WIRE)));
	}
	remote = share_with_rank_0(&side.node, mr);
	if (!rank) {
		add_wire_tuples(&attr, model, 0, count);
		access_at_random(&side, &attr, remote, model, count);
	}
	meet_with_progress(&side.node, !rank);
	if (mr) {
		OK(mr_ops(&side.node)->read(mr, 0, NULL, count * unit_of(&attr, WIRE)));
		CHECK(all_zero(stored + count * unit, ROOM - count * unit));
		OK(fi_close(&mr->fid));
	}
	side_close(&side);
}

/* A pair in which rank 1 has a region of 16 blocks of zeros, in a file that both ranks map. */
struct block_region {
	struct side side;
	struct fi_weft_block_attr attr;
	struct disk_file file;
	struct fid_mr *mr;
	struct remote at;
};

static struct block_region block_region_open(const char *mode, struct fi_weft_block_attr attr)
{
	const struct setup setup = with_mr_mode(mode, (struct setup){ 0 });
	struct block_region s = { .attr = attr,
				  .file = disk_file_open(16 * unit_of(&attr, STORED)) };

	s.side = side_on(team_open(2, &setup), ROOM);
	if (rank) {
		s.mr = mr_open_ext(&s.side.node, &(struct iovec){ s.file.bytes, s.file.len }, 1,
				   &attr, FI_RMA_PMEM, NULL);
		OK(mr_ops(&s.side.node)->write(s.mr, 0, NULL, 16 * unit_of(&attr, WIRE)));
	}
	s.at = share_with_rank_0(&s.side.node, s.mr);
	return s;
}

static void block_region_close(struct block_region *s)
{
	meet_with_progress(&s->side.node, !rank);
	if (s->mr)
		OK(fi_close(&s->mr->fid));
	else
		release_key(&s->side.node, s->at);
	side_close(&s->side);
}

/*
 * Both ranks call this after rank 0 has had the error. Rank 1 checks which block is reported as
 * bad.
 */
static void expect_bad_block(const struct block_region *s, uint64_t block, enum fi_weft_field field,
			     bool stored)
{
	meet_with_progress(&s->side.node, !rank);
	if (rank)
		expect_bad(&s->side.node, s->mr, block, field, stored);
	meet_with_progress(&s->side.node, !rank);
}

static const struct {
	size_t at; /* offset in a 512-byte block and its tuple */
	enum fi_weft_field field;
	const char *words;
} flips[] = {
	{ 77, FI_WEFT_GUARD, "guard" },
	{ 513, FI_WEFT_GUARD, "guard" },
	{ 515, FI_WEFT_APP_TAG, "application tag" },
	{ 519, FI_WEFT_REF_TAG, "reference tag" },
};

TEST_IN_EVERY_MODE(a_flipped_bit_in_stored_blocks_is_reported_with_its_block_and_field)
{
	struct block_region s = block_region_open(variant, layout("512-type1-stored"));
	const struct side *side = &s.side;

	for (size_t i = 0; i < COUNT(flips); i++) {
		const size_t block = i + 3;

		if (!rank) {
			s.file.bytes[block * 520 + flips[i].at] ^= 4;
			s.file.bytes[15 * (size_t)520] ^= 1;
			POST(&side->node, read_flags(side, 0, 16 * (size_t)512, s.at, NULL, 0));
			EXPECT_REMOTE_ERROR(&side->node, NULL, FI_ECRC, flips[i].words);
			POST(&side->node,
			     read_flags(side, 0, 1, remote_offset(s.at, 8000), NULL, 0));
			EXPECT_REMOTE_ERROR(&side->node, NULL, FI_ECRC, "guard");
			/*
			 * A write to part of a bad block must not make the rest look good. A write
			 * to the whole block repairs it.
			 */
			post_write(side, 8, remote_offset(s.at, block * 512 + 8), NULL, 0);
			EXPECT_REMOTE_ERROR(&side->node, NULL, FI_ECRC, flips[i].words);
			post_write(side, 512, remote_offset(s.at, block * 512), NULL, 0);
			EXPECT(&side->node, NULL, 0);
			s.file.bytes[15 * (size_t)520] ^= 1;
			POST(&side->node, read_flags(side, 0, 16 * (size_t)512, s.at, NULL, 0));
			EXPECT(&side->node, NULL, 0);
		}
		expect_bad_block(&s, block, flips[i].field, true);
	}
	block_region_close(&s);
}

TEST(blocks_that_arrive_bad_are_not_stored)
{
	struct block_region s = block_region_open("", layout("512-type2-stored-wire"));
	const struct side *side = &s.side;

	for (size_t i = 0; i < COUNT(flips); i++) {
		if (!rank) {
			fill(side->own.bytes, 1040, i);
			add_wire_tuples(&s.attr, side->own.bytes, 4, 2);
			side->own.bytes[520 + flips[i].at] ^= 1;
			post_write(side, 1040, remote_offset(s.at, 4 * (size_t)520), NULL, 0);
			EXPECT_REMOTE_ERROR(&side->node, NULL, FI_ECRC, flips[i].words);
			CHECK(all_zero(s.file.bytes + 5 * (size_t)520, 512));
		}
		expect_bad_block(&s, 5, flips[i].field, false);
	}
	for (size_t i = 0; !rank && i < 2; i++) {
		post_write(side, i ? 520 : 512, remote_offset(s.at, 8 * i), NULL, 0);
		EXPECT_REMOTE_ERROR(&side->node, NULL, FI_EINVAL, "whole blocks");
	}
	block_region_close(&s);
}

static int failed_field(struct fi_weft_block_attr attr, const char *tuple)
{
	struct node node = open_rma_node();
	uint8_t stored[520] = { 0 };
	struct fid_mr *mr = blocks_open(&node, &attr, stored, 1);
	struct fi_weft_bad_block bad = { .size = sizeof(bad) };
	int ret;

	from_hex(stored + 512, tuple);
	ret = mr_ops(&node)->read(mr, 0, NULL, 512);
	EQUAL(mr_ops(&node)->bad_block(mr, &bad), ret ? 0 : -FI_ENOENT);
	EQUAL(ret, bad.field ? -FI_ECRC : 0);
	OK(fi_close(&mr->fid));
	node_close(&node);
	return (int)bad.field;
}

TEST(types_masks_and_escapes_say_what_is_checked_of_blocks)
{
	struct fi_weft_block_attr two = layout("512-type2-stored"), three = layout("type3-stored");

	EQUAL(failed_field(two, "0000a1b201020304"), 0);
	EQUAL(failed_field(two, "0000a1b201020305"), FI_WEFT_REF_TAG);
	EQUAL(failed_field(three, "0000a1b201020305"), 0);
	EQUAL(failed_field(two, "1111ffffffffffff"), FI_WEFT_GUARD);
	two.app_ignore = 0x00ff;
	EQUAL(failed_field(two, "0000a1cc01020304"), 0);
	EQUAL(failed_field(two, "0000a0b201020304"), FI_WEFT_APP_TAG);
	two.dif_flags = three.dif_flags = STORED | FI_WEFT_DIF_ESCAPE;
	EQUAL(failed_field(two, "1111ffff00000000"), 0);
	EQUAL(failed_field(three, "1111ffff00000000"), FI_WEFT_GUARD);
	EQUAL(failed_field(three, "1111ffffffffffff"), 0);
}

TEST(a_file_of_encrypted_blocks_holds_no_plaintext_and_shows_a_wrong_key)
{
	static const char secret[] = "attack at dawn. ";
	struct block_region s = block_region_open("", layout("4096-type1-stored-xts256"));
	const struct side *side = &s.side;
	const size_t len = 16 * (size_t)4096;

	if (!rank) {
		struct fi_weft_block_attr other = layout("4096-type1-stored-xts128");
		struct fid_mr *mr = blocks_open(&side->node, &other, s.file.bytes, 16);

		for (size_t i = 0; i < len; i++)
			side->own.bytes[i] = (uint8_t)secret[i % 16];
		post_write(side, len - 100, remote_offset(s.at, 48), NULL, FI_COMMIT_COMPLETE);
		EXPECT(&side->node, NULL, 0);
		EQUAL(pread(s.file.fd, side->own.bytes, ROOM, 0), s.file.len);
		CHECK(!memmem(side->own.bytes, s.file.len, secret, 6));
		CHECK(memcmp(side->own.bytes + 4104, side->own.bytes + 8208, 16) != 0);
		EQUAL(mr_ops(&side->node)->read(mr, 0, side->own.bytes, len), -FI_ECRC);
		CHECK(all_zero(side->own.bytes, 4096));
		OK(fi_close(&mr->fid));

		s.file.bytes[9 * 4104 + 1000] ^= 1;
		POST(&side->node, read_flags(side, 0, len, s.at, NULL, 0));
		EXPECT_REMOTE_ERROR(&side->node, NULL, FI_ECRC, "guard");
	}
	expect_bad_block(&s, 9, FI_WEFT_GUARD, true);
	block_region_close(&s);
}

TEST_IN_EVERY_MODE(a_memory_window_on_blocks_has_their_offsets_and_no_atomics)
{
	struct block_region s = block_region_open(variant, layout("512-type1-stored-xts128"));
	const struct side *side = &s.side;
	struct fid_mr *window = NULL;
	struct remote at;

	if (rank)
		OK(mr_ops(&side->node)->window_open(s.mr, 1000, 7192, REMOTE, 0, &window, NULL));
	at = share_with_rank_0(&side->node, window);
	if (!rank) {
		fill(side->own.bytes, 7192, 1);
		post_write(side, 7193, at, NULL, 0);
		EXPECT_REMOTE_ERROR(&side->node, NULL, FI_EACCES, "outside");
		post_write(side, 7192, at, NULL, 0);
		EXPECT(&side->node, NULL, 0);
		POST(&side->node, read_flags(side, 0, 8192, s.at, NULL, 0));
		EXPECT(&side->node, NULL, 0);
		CHECK(all_zero(side->own.bytes, 1000) &&
		      has_pattern(side->own.bytes + 1000, 7192, 1));
		POST(&side->node, fi_atomic(side->node.ep, side->own.bytes, 1, side->own.desc, 1,
					    at.addr, at.key, FI_UINT64, FI_SUM, NULL));
		EXPECT_REMOTE_ERROR(&side->node, NULL, FI_EOPNOTSUPP, "no atomics");
		POST(&side->node, rma_ops(&side->node)->resume(side->node.ep, 1));
		post_atomic_write(side, s.at, 1, NULL);
		EXPECT_REMOTE_ERROR(&side->node, NULL, FI_EOPNOTSUPP, "no atomics");
		release_key(&side->node, at);
	}
	meet_with_progress(&side->node, !rank);
	if (window)
		OK(fi_close(&window->fid));
	block_region_close(&s);
}

TEST(one_access_can_span_blocks_and_plain_memory)
{
	struct block_region s = block_region_open("", layout("512-type1-stored-xts128"));
	const struct side *side = &s.side;
	const struct fi_rma_iov targets[] = { { 700, 3000, s.at.key },
					      { 5, 2000, side->peer.key },
					      { 0, 0, s.at.key },
					      { 100, 500, s.at.key } };
	const struct iovec iov = { side->own.bytes, 5500 };
	const struct fi_msg_rma msg = { &iov, NULL, 1, 1, targets, COUNT(targets), NULL, 0 };

	if (!rank) {
		fill(side->own.bytes, 5500, 1);
		POST(&side->node, fi_writemsg(side->node.ep, &msg, 0));
		EXPECT(&side->node, NULL, 0);
		memset(side->own.bytes, 0, 5500);
		POST(&side->node, fi_readmsg(side->node.ep, &msg, 0));
		EXPECT(&side->node, NULL, 0);
		CHECK(has_pattern(side->own.bytes, 5500, 1));
	}
	block_region_close(&s);
}

#define REFUSED(error, change) \
	do { \
		struct fi_weft_block_attr attr = layout("512-type2-stored-xts128"); \
		change; \
		EQUAL(ops->reg_blocks(node.domain, FULL_MR_ATTR(&region), &attr, 0, &mr), \
		      -(error)); \
	} while (0)

TEST(bad_attributes_of_blocks_are_refused)
{
	struct node node = open_rma_node();
	const struct fi_weft_ops_mr *ops = mr_ops(&node);
	const struct fi_weft_block_attr sound = layout("512-type1-stored-wire");
	uint8_t bytes[1040] = { 0 };
	struct fi_mr_attr region = { .mr_iov = &(struct iovec){ bytes, sizeof(bytes) },
				     .iov_count = 1,
				     .access = REMOTE };
	struct fid_mr *mr;

	REFUSED(FI_EINVAL, attr.size = 8);
	REFUSED(FI_EINVAL, attr.block_size = 1024);
	REFUSED(FI_EINVAL, attr.block_size = 4096);
	REFUSED(FI_EINVAL, attr.first_block = UINT64_MAX);
	REFUSED(FI_EINVAL, attr.dif_type = 0);
	REFUSED(FI_EINVAL, attr.dif_type = 1);
	REFUSED(FI_EINVAL, attr.dif_type = 4);
	REFUSED(FI_EBADFLAGS, attr.dif_flags = FI_WEFT_DIF_ESCAPE);
	REFUSED(FI_EBADFLAGS, attr.dif_flags |= 8);
	REFUSED(FI_EINVAL, attr.xts_key_size = 48);
	REFUSED(FI_EINVAL, attr.xts_key = NULL);
	REFUSED(FI_EKEYREJECTED, attr.xts_key = bytes);
	REFUSED(FI_EINVAL, attr = layout("512"));
	EQUAL(ops->reg_blocks(node.domain, FULL_MR_ATTR(&region), &sound, FI_RMA_PMEM, &mr),
	      -FI_EINVAL);
	EQUAL(ops->reg_blocks(node.domain, FULL_MR_ATTR(&region), NULL, 0, &mr), -FI_EINVAL);

	OK(ops->reg_blocks(node.domain, FULL_MR_ATTR(&region), &sound, 0, &mr));
	EQUAL(ops->read(mr, 1, NULL, 1040), -FI_EINVAL);
	EQUAL(ops->write(mr, 0, NULL, 512), -FI_EINVAL);
	EQUAL(ops->bad_block(mr, &(struct fi_weft_bad_block){ 0 }), -FI_EINVAL);
	OK(fi_close(&mr->fid));
	OK(fi_mr_regattr(node.domain, FULL_MR_ATTR(&region), 0, &mr));
	EQUAL(ops->read(mr, 0, bytes, 1), -FI_EINVAL);
	OK(fi_close(&mr->fid));
	REFUSED(FI_EINVAL, region.access |= FI_RECV);
	node_close(&node);
}

TEST(blocks_need_their_library)
{
	static const struct {
		const char *layout;
		uint64_t feature;
	} needs[] = { { "512-type1-wire", FI_WEFT_HAS_ISAL },
		      { "512-xts128", FI_WEFT_HAS_OPENSSL } };
	struct node node = open_rma_node();
	uint8_t bytes[512];
	const struct fi_mr_attr region = { .mr_iov = &(struct iovec){ bytes, sizeof(bytes) },
					   .iov_count = 1,
					   .access = REMOTE };
	struct fi_weft_ops_fabric *ops;

	OK(fi_open_ops(&node.fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	for (size_t i = 0; i < COUNT(needs); i++) {
		const struct fi_weft_block_attr attr = layout(needs[i].layout);
		const bool built = ops->features & needs[i].feature;
		struct fid_mr *mr;

		EQUAL(mr_ops(&node)->reg_blocks(node.domain, FULL_MR_ATTR(&region), &attr, 0, &mr),
		      built ? 0 : -FI_ENOSYS);
		if (built)
			OK(fi_close(&mr->fid));
	}
	node_close(&node);
}
