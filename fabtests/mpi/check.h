/* SPDX-License-Identifier: BSD-2-Clause */
/* What the parts of the MPI program share. */
#ifndef WEFT_MPI_CHECK_H
#define WEFT_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)

extern int rank, size, left, right;

_Noreturn void fail(const char *text, const char *file, int line);

static inline void check(bool good, const char *text, const char *file, int line)
{
	if (!good)
		fail(text, file, line);
}

/* allocate() returns zeros, and pattern() bytes that depend on @seed. Free both with free(). */
void *allocate(size_t len);
uint8_t *pattern(int len, int seed);

void puts_and_gets(void);
void accumulates(void);

#endif
