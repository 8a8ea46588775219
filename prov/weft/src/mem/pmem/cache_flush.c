/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/cache_flush.h"

#include "base/compiler.h"

#if defined(__x86_64__)
#include <cpuid.h>

#define WRITE_BACK_BY(instruction) \
	static void by_##instruction(struct iovec range) \
	{ \
		const uintptr_t end = (uintptr_t)range.iov_base + range.iov_len; \
\
		for (uintptr_t line = (uintptr_t)range.iov_base & -(uintptr_t)WEFT_CACHE_LINE; \
		     line < end; line += WEFT_CACHE_LINE) \
			__asm__ volatile(#instruction " (%0)" : : "r"(line) : "memory"); \
		__asm__ volatile("sfence" : : : "memory"); \
	}

WRITE_BACK_BY(clwb)
WRITE_BACK_BY(clflushopt)
WRITE_BACK_BY(clflush)

weft_write_back_fn *weft_write_back_choose(const char **name)
{
	unsigned int unused, features = 0;

	__get_cpuid_count(7, 0, &unused, &features, &unused, &unused);
	if (features & bit_CLWB) {
		*name = "clwb";
		return by_clwb;
	}
	*name = features & bit_CLFLUSHOPT ? "clflushopt" : "clflush";
	return features & bit_CLFLUSHOPT ? by_clflushopt : by_clflush;
}
#else
weft_write_back_fn *weft_write_back_choose(const char **name)
{
	*name = "nothing";
	return NULL;
}
#endif
