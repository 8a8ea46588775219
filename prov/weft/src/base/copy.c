/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/copy.h"

#include "base/checker.h"

struct weft_copy_inline weft_copy_inline = { WEFT_COPY_SHORT + 1, sizeof(uint64_t) };

typedef char block_t __attribute__((vector_size(16), may_alias));

/*
 * Copies whole cache lines to an aligned @to. The volatile store stops the compiler from turning
 * the loop into memcpy().
 */
static void store_lines(char *to, const char *from, size_t len)
{
	for (size_t i = 0; i < len; i += sizeof(block_t)) {
		block_t block;

		memcpy(&block, from + i, sizeof(block));
		*(volatile block_t *)(void *)(to + i) = block;
	}
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

/*
 * From about this length glibc's memcpy() uses "rep movsb", which is slow on lines held by another
 * core's cache.
 */
#define VECTOR_MIN 1024

#define FAMILY_ZEN_5 0x1a

static bool have_avx2;
static bool from_zen_5;

/* Returns the CPUID family by AMD's rule: base family plus extended family. */
static unsigned int cpu_family(void)
{
	unsigned int signature, unused[3];

	__cpuid(1, signature, unused[0], unused[1], unused[2]);
	return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}

static void detect_cpu(void)
{
	have_avx2 = __builtin_cpu_supports("avx2");
	from_zen_5 = __builtin_cpu_is("amd") && cpu_family() >= FAMILY_ZEN_5;
}

bool weft_copy_should_prefetchw(void)
{
	return !from_zen_5;
}

bool weft_copy_should_dirty_lines(void)
{
	return __builtin_cpu_is("amd");
}

__attribute__((target("avx2"))) static void copy_avx2(char *to, const char *from, size_t len)
{
	const size_t last = len - WEFT_CACHE_LINE;

	/* After the first line, stores are aligned. The last line overlaps the one before. */
	for (size_t i = 0, step = WEFT_CACHE_LINE - (uintptr_t)to % WEFT_CACHE_LINE; i < last;
	     i += step, step = WEFT_CACHE_LINE) {
		const __m256i low = _mm256_loadu_si256((const void *)(from + i));
		const __m256i high = _mm256_loadu_si256((const void *)(from + i + 32));

		_mm256_storeu_si256((void *)(to + i), low);
		_mm256_storeu_si256((void *)(to + i + 32), high);
	}
	memcpy(to + last, from + last, WEFT_CACHE_LINE);
}

__attribute__((target("avx2"))) static void stream_avx2(char *to, const char *from, size_t len)
{
	for (size_t i = 0; i < len; i += WEFT_CACHE_LINE) {
		const __m256i low = _mm256_loadu_si256((const void *)(from + i));
		const __m256i high = _mm256_loadu_si256((const void *)(from + i + 32));

		_mm256_stream_si256((void *)(to + i), low);
		_mm256_stream_si256((void *)(to + i + 32), high);
	}
}

static void copy_long(void *to, const void *from, size_t len)
{
	if (len >= VECTOR_MIN && have_avx2)
		copy_avx2(to, from, len);
	else
		memcpy(to, from, len);
}

/*
 * Copies whole aligned cache lines, storing each byte once: for such input copy_avx2() makes no
 * overlapping stores.
 */
static void copy_lines(char *to, const char *from, size_t len)
{
	(have_avx2 ? copy_avx2 : store_lines)(to, from, len);
}

static void copy_streaming(void *to, const void *from, size_t len)
{
	const size_t lines = have_avx2 ? len - len % WEFT_CACHE_LINE : 0;

	if (lines)
		stream_avx2(to, from, lines);
	weft_copy((char *)to + lines, (const char *)from + lines, len - lines);
	/* A release store orders ordinary stores but not non-temporal ones, which need sfence. */
	_mm_sfence();
}

#else

static void detect_cpu(void)
{
}

bool weft_copy_should_prefetchw(void)
{
	return true;
}

bool weft_copy_should_dirty_lines(void)
{
	return false;
}

static void copy_long(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

static void copy_streaming(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

static void copy_lines(char *to, const char *from, size_t len)
{
	store_lines(to, from, len);
}

#endif

void weft_copy_init(void)
{
	detect_cpu();
	if (weft_checker_active)
		weft_copy_inline = (struct weft_copy_inline){ 0, SIZE_MAX };
}

static WEFT_COLD void copy_and_mark(void *to, const void *from, size_t len)
{
	if (len)
		weft_checker_mark_defined(memcpy(to, from, len), len);
}

void weft_copy_long(void *to, const void *from, size_t len)
{
	if (weft_unlikely(weft_checker_active))
		copy_and_mark(to, from, len);
	else
		copy_long(to, from, len);
}

void weft_copy_streaming(void *to, const void *from, size_t len)
{
	copy_streaming(to, from, len);
	weft_mark_defined(to, len);
}

#define STORE_WORD(type, to, from) \
	({ \
		type word; \
		memcpy(&word, from, sizeof(word)); \
		atomic_store_explicit((_Atomic(type) *)(void *)(to), word, memory_order_relaxed); \
		sizeof(word); \
	})

/*
 * Copies the largest aligned unit at @to (whole cache lines, or one word), and returns its length.
 */
WEFT_INLINE size_t copy_aligned(char *to, const char *from, size_t len)
{
	const uintptr_t address = (uintptr_t)to;

	if (len >= WEFT_CACHE_LINE && address % WEFT_CACHE_LINE == 0) {
		copy_lines(to, from, len - len % WEFT_CACHE_LINE);
		return len - len % WEFT_CACHE_LINE;
	}
	if (len >= 8 && address % 8 == 0)
		return STORE_WORD(uint64_t, to, from);
	if (len >= 4 && address % 4 == 0)
		return STORE_WORD(uint32_t, to, from);
	if (len >= 2 && address % 2 == 0)
		return STORE_WORD(uint16_t, to, from);
	return STORE_WORD(uint8_t, to, from);
}

void weft_copy_exact_any(void *to, const void *from, size_t len)
{
	weft_barrier_stores();
	for (size_t done = 0; done < len;)
		done += copy_aligned((char *)to + done, (const char *)from + done, len - done);
	weft_mark_defined(to, len);
}
