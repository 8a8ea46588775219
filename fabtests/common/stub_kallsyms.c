/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * As libfabric starts, its verbs provider searches /proc/kallsyms for GPU support, whatever
 * FI_PROVIDER says. That takes longer than most tests do, so this stub opens /dev/null instead.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
__attribute__((visibility("default"))) FILE *fopen(const char *path, const char *mode)
{
	FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");

	return real(strcmp(path, "/proc/kallsyms") ? path : "/dev/null", mode);
}
