/* SPDX-License-Identifier: BSD-2-Clause */
/* Hints to the compiler and the processor, and the arithmetic that every layer needs. */
#ifndef WEFT_BASE_COMPILER_H
#define WEFT_BASE_COMPILER_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WEFT_CACHE_LINE 64
/*
 * CPUs prefetch cache lines in pairs, so words with different writers are kept this many bytes
 * apart.
 */
#define WEFT_LINE_PAIR 128

#define WEFT_KIB ((size_t)1 << 10)
#define WEFT_MIB ((size_t)1 << 20)

#define WEFT_COLD __attribute__((cold, noinline))
#define WEFT_NOINLINE __attribute__((noinline))
#define WEFT_INLINE static inline __attribute__((always_inline))

#define weft_likely(x) __builtin_expect(!!(x), 1)
#define weft_unlikely(x) __builtin_expect(!!(x), 0)

#define WEFT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define weft_container(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

static inline size_t weft_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t weft_max(size_t a, size_t b)
{
	return a > b ? a : b;
}

static inline size_t weft_add_saturating(size_t a, size_t b)
{
	return a + weft_min(b, SIZE_MAX - a);
}

/* Rounds @n up to a multiple of @unit, which must be a power of two. */
static inline size_t weft_round_up(size_t n, size_t unit)
{
	return (n + unit - 1) & ~(unit - 1);
}

/* Hashes a 64-bit word: every bit of the result depends on every bit of @x. */
static inline uint64_t weft_mix(uint64_t x)
{
	x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15ULL;
	x = (x ^ (x >> 29)) * 0xbf58476d1ce4e5b9ULL;
	return x ^ (x >> 32);
}

static inline void weft_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
	/*
	 * __builtin_prefetch() emits prefetchw only with -mprfchw. CPUs that lack the instruction
	 * ignore it.
	 */
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

/* CPU hint for one iteration of a spin loop. */
static inline void weft_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
