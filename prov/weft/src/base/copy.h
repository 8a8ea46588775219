/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies tuned for memory that another processor wrote or will read. Nothing may overlap. */
#ifndef WEFT_BASE_COPY_H
#define WEFT_BASE_COPY_H

#include <string.h>
#include <sys/uio.h>

#include "base/barrier.h"

#define WEFT_COPY_SHORT 64

/*
 * The lengths that are copied inline. Under a memory checker there are none, so that each copy can
 * be marked as written with no further test on the hot path.
 */
extern __attribute__((visibility("hidden"))) struct weft_copy_inline {
	size_t short_end; /* one more than the longest for weft_copy() */
	size_t exact; /* for weft_copy_exact() */
} weft_copy_inline;

/* Chooses vector code for this processor. It follows weft_checker_init(). */
void weft_copy_init(void);
void weft_copy_long(void *to, const void *from, size_t len);

/*
 * Writes around the cache, which is the quickest way to a reader that shares no cache with us.
 * @to starts a cache line. The bytes are ordered before any later release store.
 */
void weft_copy_streaming(void *to, const void *from, size_t len);

/*
 * Whether a reader should store to each line that it has taken from another core, once it is done
 * with it. On AMD's Zen 4 the other core then gets the line back up to five times as fast.
 */
bool weft_copy_should_dirty_lines(void);
/*
 * Whether a writer of short records should take several lines from the reader's cache at once. On
 * AMD's Zen 5 that costs up to a fifth of the rate, and never gains.
 */
bool weft_copy_should_prefetchw(void);

/* Moves the first and the last @n bytes, which is all of them if n <= len <= 2n. */
WEFT_INLINE void weft_copy_ends(char *to, const char *from, size_t len, size_t n)
{
	memcpy(to, from, n);
	memcpy(to + len - n, from + len - n, n);
}

/* At most WEFT_COPY_SHORT bytes, with no call. */
WEFT_INLINE void weft_copy_short(void *to, const void *from, size_t len)
{
	if (weft_likely(len - 8 <= 8))
		weft_copy_ends(to, from, len, 8);
	else if (len > 32)
		weft_copy_ends(to, from, len, 32);
	else if (len > 16)
		weft_copy_ends(to, from, len, 16);
	else if (len >= 4)
		weft_copy_ends(to, from, len, 4);
	else if (len >= 2)
		weft_copy_ends(to, from, len, 2);
	else if (len)
		weft_copy_ends(to, from, len, 1);
}

WEFT_INLINE void weft_copy(void *to, const void *from, size_t len)
{
	if (weft_likely(len < weft_copy_inline.short_end))
		weft_copy_short(to, from, len);
	else
		weft_copy_long(to, from, len);
}

void weft_copy_exact_any(void *to, const void *from, size_t len);

/*
 * For memory that a thread may be watching. The other copies can store a byte twice, and so undo
 * that thread's answer to the first store. This stores each once, after all earlier stores, and
 * tears no aligned word of up to 8 bytes.
 */
WEFT_INLINE void weft_copy_exact(void *to, const void *from, size_t len)
{
	uint64_t word;

	if (weft_likely(len == weft_copy_inline.exact && (uintptr_t)to % sizeof(word) == 0)) {
		memcpy(&word, from, sizeof(word));
		atomic_store_explicit((_Atomic uint64_t *)to, word, memory_order_release);
	} else {
		weft_copy_exact_any(to, from, len);
	}
}

/* For bytes that a peer can change: the compiler may not go back to @from for them. */
WEFT_INLINE void weft_copy_once(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
	atomic_signal_fence(memory_order_seq_cst);
}

#endif
