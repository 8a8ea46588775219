/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tagged messages between the processes of a benchmark. Each library under test implements this
 * with its fastest calls, so that all of them run the same loops. Any failure ends the process.
 */
#ifndef WEFT_BENCHMARKS_LINK_H
#define WEFT_BENCHMARKS_LINK_H

#include <stddef.h>
#include <stdint.h>

#define LINK_NAME_MAX 1024
/* The most operations between two calls of link_wait(). */
#define LINK_PENDING_MAX 65536

struct link_name {
	_Alignas(8) char bytes[LINK_NAME_MAX];
};

/* Loads the library. Nothing that belongs to an endpoint is allocated yet. */
void link_load(const char *provider);
void link_open(struct link_name *name);
/* Peers are numbered in the order of @names. */
void link_connect(const struct link_name *names, int count);
void link_close(void);

/* @buf must not change before link_wait(). */
void link_send(int peer, const void *buf, size_t len, uint64_t tag);
/* From any peer. */
void link_recv(void *buf, size_t len, uint64_t tag);
/* Returns when every send and receive has completed. */
void link_wait(void);
void link_progress(void);

/* Implemented by the benchmark. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
