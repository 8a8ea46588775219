/* SPDX-License-Identifier: BSD-2-Clause */
/* The running kernel's version, for what cannot be found out by trying. */
#ifndef WEFT_BASE_OS_KERNEL_H
#define WEFT_BASE_OS_KERNEL_H

#include <string.h>
#include <sys/utsname.h>

#include "base/compiler.h"

/* @version is such as "6.5". A kernel that will not tell counts as old. */
static inline bool weft_kernel_before(const char *version)
{
	struct utsname kernel;

	return uname(&kernel) || strverscmp(kernel.release, version) < 0;
}

#endif
