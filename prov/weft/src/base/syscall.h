/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Raw system calls for hot paths. A failure returns a negative errno, and leaves errno itself
 * undefined.
 *
 * Unlike the C library's wrappers they are not cancellation points: a thread must not be cancelled
 * while it holds an engine's lock.
 */
#ifndef WEFT_BASE_SYSCALL_H
#define WEFT_BASE_SYSCALL_H

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

#define weft_syscall(number, a, b, c, d, e, f) \
	weft_syscall6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

WEFT_INLINE long weft_syscall6(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__) && !defined(__ILP32__) && !defined(__clang_analyzer__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#else
	const long ret = syscall(number, a, b, c, d, e, f);

	return ret < 0 ? -errno : ret;
#endif
}

#endif
