/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/backend.h"

#include <stdlib.h>

#include "base/checker.h"
#include "base/iov.h"
#include "base/log.h"
#include "mem/maps.h"
#include "mem/safe_copy.h"

/*
 * The scratch buffer holds one wire-format block, and then, at BATCH_AT, a batch of stored blocks.
 */
#define BATCH_AT weft_round_up(WEFT_BLOCK_WITH_DIF_MAX, WEFT_CACHE_LINE)
#define BATCH_MAX (WEFT_MR_BACKEND_CHUNK + WEFT_KIB)
/* Most bytes that one step of an atomic operation updates; a multiple of every datatype's size. */
#define ATOMIC_CHUNK WEFT_KIB

static bool is_file_backed(struct iovec segment)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	bool of_file = false;

	weft_maps_open(&maps, weft_extent_of(segment));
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

static int require_safe_copy(void)
{
	const char *missing = weft_safe_copy_missing_call();

	if (missing)
		weft_warn(MR, "a persistent or file-backed block region needs %s\n", missing);
	return missing ? -FI_EPERM : 0;
}

int weft_mr_backend_open(const struct iovec *iov, size_t count, bool persistent,
			 struct weft_codec *codec, struct weft_mr_backend **out)
{
	struct weft_mr_backend *backend =
		malloc(sizeof(*backend) + (codec ? BATCH_AT + BATCH_MAX : 0));
	int ret = 0;

	if (!backend) {
		drop_codec(codec);
		return -FI_ENOMEM;
	}
	*backend = (struct weft_mr_backend){ PTHREAD_MUTEX_INITIALIZER, iov, count, .codec = codec,
					     .may_fault = persistent };
	for (size_t i = 0; !backend->may_fault && i < count; i++)
		backend->may_fault = is_file_backed(iov[i]);
	if (persistent)
		ret = weft_syncer_open(iov, count, &backend->syncer);
	if (!ret && backend->may_fault)
		ret = require_safe_copy();
	if (ret)
		weft_mr_backend_close(backend);
	else
		*out = backend;
	return ret;
}

void weft_mr_backend_close(struct weft_mr_backend *backend)
{
	if (!backend)
		return;
	if (backend->syncer)
		weft_syncer_close(backend->syncer);
	drop_codec(backend->codec);
	pthread_mutex_destroy(&backend->mutex);
	free(backend);
}

struct weft_range weft_mr_backend_stored_range(const struct weft_mr_backend *backend, size_t offset,
					       size_t len)
{
	const struct weft_codec *codec = backend->codec;

	if (!codec || !len)
		return (struct weft_range){ offset, offset + len };
	return (struct weft_range){ offset / codec->wire_len * codec->stored_len,
				    ((offset + len - 1) / codec->wire_len + 1) *
					    codec->stored_len };
}

bool weft_mr_backend_write_aligned(const struct weft_mr_backend *backend, size_t offset, size_t len)
{
	const struct weft_codec *codec = backend->codec;

	return !codec || !weft_codec_wire_has_dif(codec) ||
	       !(offset % codec->wire_len || len % codec->wire_len);
}

size_t weft_mr_backend_chunk_len(const struct weft_mr_backend *backend, size_t offset, size_t len)
{
	const size_t unit = backend->codec ? backend->codec->wire_len : WEFT_BLOCK_MAX;

	return len <= WEFT_MR_BACKEND_CHUNK ?
		       len :
		       WEFT_MR_BACKEND_CHUNK - (offset + WEFT_MR_BACKEND_CHUNK) % unit;
}

static enum weft_nak check(const struct weft_mr_backend *backend, size_t at, size_t len)
{
	return backend->syncer ?
		       weft_syncer_check(backend->syncer, (struct weft_range){ at, at + len }) :
		       WEFT_NAK_NONE;
}

/* Returns the contiguous stored bytes at offset @at, up to @len of them. */
static struct iovec segment_at(const struct weft_mr_backend *backend, size_t at, size_t len)
{
	const struct iovec segment = weft_iov_at(backend->iov, backend->count, at);

	assert(segment.iov_base);
	return (struct iovec){ segment.iov_base, weft_min(segment.iov_len, len) };
}

/* load() and save() copy stored bytes out of and into the region, with no block conversion. */
static enum weft_nak load(const struct weft_mr_backend *backend, size_t at, uint8_t *to, size_t len)
{
	enum weft_nak nak = check(backend, at, len);

	for (size_t done = 0; !nak && done < len;) {
		const struct iovec segment = segment_at(backend, at + done, len - done);

		if (!backend->may_fault)
			memcpy(to + done, segment.iov_base, segment.iov_len);
		else if (!weft_safe_copy_from(to + done, segment.iov_base, segment.iov_len))
			nak = WEFT_NAK_FAULT;
		done += segment.iov_len;
	}
	weft_mark_defined(to, len);
	return nak;
}

static enum weft_nak save(const struct weft_mr_backend *backend, size_t at, const uint8_t *from,
			  size_t len)
{
	enum weft_nak nak = check(backend, at, len);

	for (size_t done = 0; !nak && done < len;) {
		const struct iovec segment = segment_at(backend, at + done, len - done);

		if (!backend->may_fault)
			memcpy(segment.iov_base, from + done, segment.iov_len);
		else if (!weft_safe_copy_to(segment.iov_base, from + done, segment.iov_len))
			nak = WEFT_NAK_FAULT;
		weft_mark_defined(segment.iov_base, segment.iov_len);
		done += segment.iov_len;
	}
	if (!nak && backend->syncer)
		weft_syncer_mark_dirty(backend->syncer, (struct weft_range){ at, at + len });
	return nak;
}

/*
 * Returns the address of stored blocks if the codec can access them in place (contiguous, and
 * unable to fault); otherwise NULL.
 */
static uint8_t *in_place(const struct weft_mr_backend *backend, size_t at, size_t len)
{
	const struct iovec segment = weft_iov_at(backend->iov, backend->count, at);

	return !backend->may_fault && segment.iov_len >= len ? segment.iov_base : NULL;
}

static enum weft_nak read_blocks(struct weft_mr_backend *backend, size_t first, size_t count,
				 uint8_t *to)
{
	struct weft_codec *codec = backend->codec;
	const size_t at = first * codec->stored_len, len = count * codec->stored_len;
	uint8_t *stored = in_place(backend, at, len);
	enum weft_nak nak = WEFT_NAK_NONE;

	if (!stored) {
		stored = backend->scratch + BATCH_AT;
		nak = load(backend, at, stored, len);
	}
	for (size_t i = 0; !nak && i < count; i++, to += codec->wire_len) {
		nak = weft_codec_decode(codec, first + i, to, stored + i * codec->stored_len);
		if (nak)
			memset(to, 0, codec->wire_len);
	}
	return nak;
}

static enum weft_nak write_blocks(struct weft_mr_backend *backend, size_t first, size_t count,
				  const uint8_t *from)
{
	struct weft_codec *codec = backend->codec;
	const size_t at = first * codec->stored_len, len = count * codec->stored_len;
	/*
	 * With ciphertext stealing, OpenSSL briefly writes the last plaintext bytes to its output,
	 * so the output must not be the region itself.
	 */
	const bool steals = codec->xts && codec->stored_len > codec->data_len;
	uint8_t *dest = steals ? NULL : in_place(backend, at, len);
	uint8_t *stored = dest ? dest : backend->scratch + BATCH_AT;
	enum weft_nak nak = WEFT_NAK_NONE;

	for (size_t i = 0; !nak && i < count; i++)
		nak = weft_codec_encode(codec, first + i, stored + i * codec->stored_len,
					from + i * codec->wire_len);
	weft_mark_defined(stored, nak ? 0 : len);
	return nak || dest ? nak : save(backend, at, stored, len);
}

/*
 * One step of a block access: either "whole" entire blocks, or "len" bytes at offset "skip" in one
 * block.
 */
struct step {
	size_t block;
	size_t whole;
	size_t skip;
	size_t len;
};

static struct step step_at(const struct weft_codec *codec, size_t offset, size_t len)
{
	struct step step = { offset / codec->wire_len, .skip = offset % codec->wire_len };

	if (!step.skip)
		step.whole = weft_min(len / codec->wire_len, BATCH_MAX / codec->stored_len);
	step.len = step.whole ? step.whole * codec->wire_len :
				weft_min(len, codec->wire_len - step.skip);
	return step;
}

static enum weft_nak read_step(struct weft_mr_backend *backend, struct step step, uint8_t *to)
{
	enum weft_nak nak;

	if (step.whole)
		return read_blocks(backend, step.block, step.whole, to);
	nak = read_blocks(backend, step.block, 1, backend->scratch);
	if (!nak)
		memcpy(to, backend->scratch + step.skip, step.len);
	return nak;
}

static enum weft_nak write_step(struct weft_mr_backend *backend, struct step step,
				const uint8_t *from)
{
	enum weft_nak nak;

	if (step.whole)
		return write_blocks(backend, step.block, step.whole, from);
	nak = read_blocks(backend, step.block, 1, backend->scratch);
	if (nak)
		return nak;
	memcpy(backend->scratch + step.skip, from, step.len);
	return write_blocks(backend, step.block, 1, backend->scratch);
}

static void end_access(struct weft_mr_backend *backend)
{
	if (backend->codec && backend->codec->xts)
		weft_xts_unload(backend->codec->xts);
	pthread_mutex_unlock(&backend->mutex);
}

enum weft_nak weft_mr_backend_read(struct weft_mr_backend *backend, size_t offset, void *to,
				   size_t len)
{
	enum weft_nak nak = WEFT_NAK_NONE;

	pthread_mutex_lock(&backend->mutex);
	if (!backend->codec)
		nak = load(backend, offset, to, len);
	for (size_t done = 0; backend->codec && !nak && done < len;) {
		const struct step step = step_at(backend->codec, offset + done, len - done);

		nak = read_step(backend, step, (uint8_t *)to + done);
		weft_mark_defined((uint8_t *)to + done, step.len);
		done += step.len;
	}
	end_access(backend);
	return nak;
}

enum weft_nak weft_mr_backend_write(struct weft_mr_backend *backend, size_t offset,
				    const void *from, size_t len)
{
	enum weft_nak nak = WEFT_NAK_NONE;

	pthread_mutex_lock(&backend->mutex);
	if (!backend->codec)
		nak = save(backend, offset, from, len);
	for (size_t done = 0; backend->codec && !nak && done < len;) {
		const struct step step = step_at(backend->codec, offset + done, len - done);

		nak = write_step(backend, step, (const uint8_t *)from + done);
		done += step.len;
	}
	end_access(backend);
	return nak;
}

static enum weft_nak apply_atomic(const struct weft_mr_backend *backend, size_t offset, size_t len,
				  struct weft_atomic atomic, struct weft_operands *operands)
{
	_Alignas(WEFT_CACHE_LINE) uint8_t before[ATOMIC_CHUNK], after[ATOMIC_CHUNK];
	const enum weft_nak nak = load(backend, offset, before, len);

	if (nak)
		return nak;
	weft_atomic_apply(atomic, memcpy(after, before, len), len, operands);
	if (memcmp(before, after, len) != 0)
		return save(backend, offset, after, len);
	/*
	 * Mark the range dirty although the value is unchanged: whoever stored that value may not
	 * have made it persistent.
	 */
	if (atomic.op != FI_ATOMIC_READ)
		weft_syncer_mark_dirty(backend->syncer,
				       (struct weft_range){ offset, offset + len });
	return WEFT_NAK_NONE;
}

enum weft_nak weft_mr_backend_atomic(struct weft_mr_backend *backend, size_t offset, size_t len,
				     struct weft_atomic atomic, struct weft_operands *operands)
{
	enum weft_nak nak = WEFT_NAK_NONE;

	pthread_mutex_lock(&backend->mutex);
	for (size_t at = offset, step; !nak && at < offset + len; at += step) {
		struct weft_range range = { at, at + weft_min(offset + len - at, ATOMIC_CHUNK) };
		pthread_mutex_t *of_file = weft_syncer_atomics_mutex(backend->syncer, &range);

		/* An element that spans two files takes the first file's mutex. */
		step = weft_round_up(range.end - at, weft_datatypes[atomic.type].size);
		pthread_mutex_lock(of_file);
		nak = apply_atomic(backend, at, step, atomic, operands);
		pthread_mutex_unlock(of_file);
	}
	pthread_mutex_unlock(&backend->mutex);
	return nak;
}

struct weft_bad_block weft_mr_backend_take_bad_block(struct weft_mr_backend *backend)
{
	struct weft_bad_block bad;

	pthread_mutex_lock(&backend->mutex);
	bad = backend->codec->bad;
	backend->codec->bad = (struct weft_bad_block){ 0 };
	pthread_mutex_unlock(&backend->mutex);
	return bad;
}
