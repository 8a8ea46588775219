/* SPDX-License-Identifier: BSD-2-Clause */
/* Kernel version check, for behaviour that cannot be probed. */
#ifndef WEFT_BASE_OS_KERNEL_H
#define WEFT_BASE_OS_KERNEL_H

#include <string.h>
#include <sys/utsname.h>

#include "base/compiler.h"

/*
 * Returns whether the kernel is older than @version, such as "6.5". Also returns true if uname()
 * fails.
 */
static inline bool weft_kernel_before(const char *version)
{
	struct utsname kernel;

	return uname(&kernel) || strverscmp(kernel.release, version) < 0;
}

#endif
