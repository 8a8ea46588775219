/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/backend.h"

#include <stdlib.h>

#include "base/checker.h"
#include "base/iov.h"
#include "base/log.h"
#include "mem/maps.h"
#include "mem/safe_copy.h"

/* A medium's spare room holds a block as peers see it, and then a batch of stored ones. */
#define BATCH_AT weft_round_up(WEFT_UNIT_MAX, WEFT_CACHE_LINE)
#define BATCH_MAX (WEFT_MEDIUM_RUN + WEFT_KIB)
/* A multiple of every datatype's size. */
#define CELLS_MAX WEFT_KIB

static bool may_fail(struct iovec piece)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	bool of_file = false;

	weft_maps_open(&maps, weft_extent_of(piece));
	while (!of_file && weft_maps_next(&maps, &mapping))
		of_file = mapping.inode;
	weft_maps_close(&maps);
	return of_file || maps.failed;
}

static void drop_codec(struct weft_codec *codec)
{
	if (!codec)
		return;
	weft_xts_close(codec->xts);
	explicit_bzero(codec, sizeof(*codec));
	free(codec);
}

static int require_checked_copies(void)
{
	const char *missing = weft_checked_missing_call();

	if (missing)
		weft_warn(MR, "such a region needs %s\n", missing);
	return missing ? -FI_EPERM : 0;
}

int weft_medium_open(const struct iovec *pieces, size_t count, bool persistent,
		     struct weft_codec *codec, struct weft_medium **out)
{
	struct weft_medium *medium = malloc(sizeof(*medium) + (codec ? BATCH_AT + BATCH_MAX : 0));
	int ret = 0;

	if (!medium) {
		drop_codec(codec);
		return -FI_ENOMEM;
	}
	*medium = (struct weft_medium){ PTHREAD_MUTEX_INITIALIZER, pieces, count, .codec = codec,
					.checked = persistent };
	for (size_t i = 0; !medium->checked && i < count; i++)
		medium->checked = may_fail(pieces[i]);
	if (persistent)
		ret = weft_store_open(pieces, count, &medium->store);
	if (!ret && medium->checked)
		ret = require_checked_copies();
	if (ret)
		weft_medium_close(medium);
	else
		*out = medium;
	return ret;
}

void weft_medium_close(struct weft_medium *medium)
{
	if (!medium)
		return;
	if (medium->store)
		weft_store_close(medium->store);
	drop_codec(medium->codec);
	pthread_mutex_destroy(&medium->mutex);
	free(medium);
}

struct weft_range weft_medium_stored(const struct weft_medium *medium, size_t offset, size_t len)
{
	const struct weft_codec *codec = medium->codec;

	if (!codec || !len)
		return (struct weft_range){ offset, offset + len };
	return (struct weft_range){ offset / codec->outer_len * codec->stored_len,
				    ((offset + len - 1) / codec->outer_len + 1) *
					    codec->stored_len };
}

bool weft_medium_takes(const struct weft_medium *medium, size_t offset, size_t len)
{
	const struct weft_codec *codec = medium->codec;

	return !codec || !weft_codec_takes_tuples(codec) ||
	       !(offset % codec->outer_len || len % codec->outer_len);
}

size_t weft_medium_run(const struct weft_medium *medium, size_t offset, size_t len)
{
	const size_t unit = medium->codec ? medium->codec->outer_len : WEFT_BLOCK_MAX;

	return len <= WEFT_MEDIUM_RUN ? len : WEFT_MEDIUM_RUN - (offset + WEFT_MEDIUM_RUN) % unit;
}

static enum weft_refusal check(const struct weft_medium *medium, size_t at, size_t len)
{
	return medium->store ?
		       weft_store_check(medium->store, (struct weft_range){ at, at + len }) :
		       WEFT_ADMITTED;
}

/* The contiguous stored bytes at @at, up to @len. */
static struct iovec piece_at(const struct weft_medium *medium, size_t at, size_t len)
{
	const struct iovec piece = weft_iov_at(medium->pieces, medium->count, at);

	assert(piece.iov_base);
	return (struct iovec){ piece.iov_base, weft_min(piece.iov_len, len) };
}

/* load() and save() move stored bytes. */
static enum weft_refusal load(const struct weft_medium *medium, size_t at, uint8_t *to, size_t len)
{
	enum weft_refusal refusal = check(medium, at, len);

	for (size_t done = 0; !refusal && done < len;) {
		const struct iovec piece = piece_at(medium, at + done, len - done);

		if (!medium->checked)
			memcpy(to + done, piece.iov_base, piece.iov_len);
		else if (!weft_checked_load(to + done, piece.iov_base, piece.iov_len))
			refusal = WEFT_REFUSED_FAULT;
		done += piece.iov_len;
	}
	weft_mark_written(to, len);
	return refusal;
}

static enum weft_refusal save(const struct weft_medium *medium, size_t at, const uint8_t *from,
			      size_t len)
{
	enum weft_refusal refusal = check(medium, at, len);

	for (size_t done = 0; !refusal && done < len;) {
		const struct iovec piece = piece_at(medium, at + done, len - done);

		if (!medium->checked)
			memcpy(piece.iov_base, from + done, piece.iov_len);
		else if (!weft_checked_store(piece.iov_base, from + done, piece.iov_len))
			refusal = WEFT_REFUSED_FAULT;
		weft_mark_written(piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
	if (!refusal && medium->store)
		weft_store_wrote(medium->store, (struct weft_range){ at, at + len });
	return refusal;
}

/* Where the codec can get at stored blocks as they lie, or NULL. */
static uint8_t *in_place(const struct weft_medium *medium, size_t at, size_t len)
{
	const struct iovec piece = weft_iov_at(medium->pieces, medium->count, at);

	return !medium->checked && piece.iov_len >= len ? piece.iov_base : NULL;
}

static enum weft_refusal read_blocks(struct weft_medium *medium, size_t first, size_t count,
				     uint8_t *to)
{
	struct weft_codec *codec = medium->codec;
	const size_t at = first * codec->stored_len, len = count * codec->stored_len;
	uint8_t *stored = in_place(medium, at, len);
	enum weft_refusal refusal = WEFT_ADMITTED;

	if (!stored) {
		stored = medium->spare + BATCH_AT;
		refusal = load(medium, at, stored, len);
	}
	for (size_t i = 0; !refusal && i < count; i++, to += codec->outer_len) {
		refusal = weft_codec_decode(codec, first + i, to, stored + i * codec->stored_len);
		if (refusal)
			memset(to, 0, codec->outer_len);
	}
	return refusal;
}

static enum weft_refusal write_blocks(struct weft_medium *medium, size_t first, size_t count,
				      const uint8_t *from)
{
	struct weft_codec *codec = medium->codec;
	const size_t at = first * codec->stored_len, len = count * codec->stored_len;
	/* To steal ciphertext, OpenSSL first puts the end of the plain text in its output. */
	const bool steals = codec->xts && codec->stored_len > codec->data_len;
	uint8_t *place = steals ? NULL : in_place(medium, at, len);
	uint8_t *stored = place ? place : medium->spare + BATCH_AT;
	enum weft_refusal refusal = WEFT_ADMITTED;

	for (size_t i = 0; !refusal && i < count; i++)
		refusal = weft_codec_encode(codec, first + i, stored + i * codec->stored_len,
					    from + i * codec->outer_len);
	weft_mark_written(stored, refusal ? 0 : len);
	return refusal || place ? refusal : save(medium, at, stored, len);
}

/* The next step of an access: whole blocks, or else part of one. */
struct step {
	size_t block;
	size_t whole;
	size_t skip;
	size_t len;
};

static struct step step_at(const struct weft_codec *codec, size_t offset, size_t len)
{
	struct step step = { offset / codec->outer_len, .skip = offset % codec->outer_len };

	if (!step.skip)
		step.whole = weft_min(len / codec->outer_len, BATCH_MAX / codec->stored_len);
	step.len = step.whole ? step.whole * codec->outer_len :
				weft_min(len, codec->outer_len - step.skip);
	return step;
}

static enum weft_refusal read_step(struct weft_medium *medium, struct step step, uint8_t *to)
{
	enum weft_refusal refusal;

	if (step.whole)
		return read_blocks(medium, step.block, step.whole, to);
	refusal = read_blocks(medium, step.block, 1, medium->spare);
	if (!refusal)
		memcpy(to, medium->spare + step.skip, step.len);
	return refusal;
}

static enum weft_refusal write_step(struct weft_medium *medium, struct step step,
				    const uint8_t *from)
{
	enum weft_refusal refusal;

	if (step.whole)
		return write_blocks(medium, step.block, step.whole, from);
	refusal = read_blocks(medium, step.block, 1, medium->spare);
	if (refusal)
		return refusal;
	memcpy(medium->spare + step.skip, from, step.len);
	return write_blocks(medium, step.block, 1, medium->spare);
}

static void end_access(struct weft_medium *medium)
{
	if (medium->codec && medium->codec->xts)
		weft_xts_unload(medium->codec->xts);
	pthread_mutex_unlock(&medium->mutex);
}

enum weft_refusal weft_medium_read(struct weft_medium *medium, size_t offset, void *to, size_t len)
{
	enum weft_refusal refusal = WEFT_ADMITTED;

	pthread_mutex_lock(&medium->mutex);
	if (!medium->codec)
		refusal = load(medium, offset, to, len);
	for (size_t done = 0; medium->codec && !refusal && done < len;) {
		const struct step step = step_at(medium->codec, offset + done, len - done);

		refusal = read_step(medium, step, (uint8_t *)to + done);
		weft_mark_written((uint8_t *)to + done, step.len);
		done += step.len;
	}
	end_access(medium);
	return refusal;
}

enum weft_refusal weft_medium_write(struct weft_medium *medium, size_t offset, const void *from,
				    size_t len)
{
	enum weft_refusal refusal = WEFT_ADMITTED;

	pthread_mutex_lock(&medium->mutex);
	if (!medium->codec)
		refusal = save(medium, offset, from, len);
	for (size_t done = 0; medium->codec && !refusal && done < len;) {
		const struct step step = step_at(medium->codec, offset + done, len - done);

		refusal = write_step(medium, step, (const uint8_t *)from + done);
		done += step.len;
	}
	end_access(medium);
	return refusal;
}

static enum weft_refusal amend(const struct weft_medium *medium, size_t offset, size_t len,
			       struct weft_atomic atomic, struct weft_operands *with)
{
	_Alignas(WEFT_CACHE_LINE) uint8_t before[CELLS_MAX], after[CELLS_MAX];
	const enum weft_refusal refusal = load(medium, offset, before, len);

	if (refusal)
		return refusal;
	weft_atomic_apply(atomic, memcpy(after, before, len), len, with);
	if (memcmp(before, after, len) != 0)
		return save(medium, offset, after, len);
	/* Whoever stored the same value may not have made it persist. */
	if (atomic.op != FI_ATOMIC_READ)
		weft_store_wrote(medium->store, (struct weft_range){ offset, offset + len });
	return WEFT_ADMITTED;
}

enum weft_refusal weft_medium_amend(struct weft_medium *medium, size_t offset, size_t len,
				    struct weft_atomic atomic, struct weft_operands *with)
{
	enum weft_refusal refusal = WEFT_ADMITTED;

	pthread_mutex_lock(&medium->mutex);
	for (size_t at = offset, step; !refusal && at < offset + len; at += step) {
		struct weft_range range = { at, at + weft_min(offset + len - at, CELLS_MAX) };
		pthread_mutex_t *of_file = weft_store_atomics_mutex(medium->store, &range);

		/* An element that lies across two files counts as in the first. */
		step = weft_round_up(range.end - at, weft_datatypes[atomic.type].size);
		pthread_mutex_lock(of_file);
		refusal = amend(medium, at, step, atomic, with);
		pthread_mutex_unlock(of_file);
	}
	pthread_mutex_unlock(&medium->mutex);
	return refusal;
}

struct weft_bad_block weft_medium_take_bad_block(struct weft_medium *medium)
{
	struct weft_bad_block bad;

	pthread_mutex_lock(&medium->mutex);
	bad = medium->codec->bad;
	medium->codec->bad = (struct weft_bad_block){ 0 };
	pthread_mutex_unlock(&medium->mutex);
	return bad;
}
