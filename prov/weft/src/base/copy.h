/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copy routines tuned for memory that another CPU wrote or will read. Source and destination must
 * not overlap.
 */
#ifndef WEFT_BASE_COPY_H
#define WEFT_BASE_COPY_H

#include <string.h>
#include <sys/uio.h>

#include "base/barrier.h"

#define WEFT_COPY_SHORT 64

/*
 * The lengths that are copied inline. Under a memory checker no length is, so that the out-of-line
 * copy can mark the bytes as initialised with no extra test on the hot path.
 */
extern __attribute__((visibility("hidden"))) struct weft_copy_inline {
	size_t short_end; /* weft_copy() inlines lengths below this */
	size_t exact; /* the one length that weft_copy_exact() inlines */
} weft_copy_inline;

/* Selects the vector code for this CPU. Call after weft_checker_init(). */
void weft_copy_init(void);
void weft_copy_long(void *to, const void *from, size_t len);

/*
 * Copies with non-temporal stores, which is fastest when the reader shares no cache with the
 * writer. @to must be cache-line aligned. The stores are ordered before any later release store.
 */
void weft_copy_streaming(void *to, const void *from, size_t len);

/*
 * Returns whether a reader should store to each cache line that it has pulled from another core,
 * once it has finished with the line. On AMD Zen 4 the writer then regains the line up to five
 * times as fast.
 */
bool weft_copy_should_dirty_lines(void);
/*
 * Returns whether a writer of short records should prefetch several cache lines for writing at
 * once. On AMD Zen 5 doing so costs up to a fifth of the message rate and never gains.
 */
bool weft_copy_should_prefetchw(void);

/* Copies the first and the last @n bytes, which covers all @len bytes if n <= len <= 2n. */
WEFT_INLINE void weft_copy_ends(char *to, const char *from, size_t len, size_t n)
{
	memcpy(to, from, n);
	memcpy(to + len - n, from + len - n, n);
}

/* Copies at most WEFT_COPY_SHORT bytes, with no function call. */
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
 * Copies into memory that another thread may be polling. The other copy routines may store a byte
 * twice, and so overwrite what that thread wrote in response to the first store. This routine
 * stores each byte once, after all earlier stores, and tears no aligned word of up to 8 bytes.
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

/*
 * Copies bytes that a peer can modify concurrently. The compiler barrier stops later uses of @to
 * from being re-read from @from.
 */
WEFT_INLINE void weft_copy_once(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
	atomic_signal_fence(memory_order_seq_cst);
}

#endif
