/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Transfers between the processes of a benchmark. Each library under test implements this
 * with its fastest calls, so that all of them run the same loops. Any failure ends the process.
 */
#ifndef WEFT_BENCHMARKS_BACKEND_H
#define WEFT_BENCHMARKS_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LINK_NAME_MAX 1024
/* The most operations under way. */
#define LINK_PENDING_MAX 65536

struct link_name {
	_Alignas(8) char bytes[LINK_NAME_MAX];
};

struct link_key {
	uint64_t addr;
	char bytes[120];
};

/* A connection joins two processes and no more. Datagrams have no tags. */
enum link_type { LINK_RDM, LINK_MSG, LINK_DGRAM };

struct link_needs {
	const char *provider;
	enum link_type type;
	const char *interface; /* NULL keeps to this host */
	const char *address; /* of that interface, or loopback's */
	bool one_sided;
	bool delivered; /* one-sided operations ask for FI_DELIVERY_COMPLETE */
	bool automatic; /* it must serve peers with no call from us */
};

/* Loads the library. Nothing that belongs to an endpoint is allocated yet. */
void link_load(const struct link_needs *needs);
void link_open(struct link_name *name);
/* Peers are numbered in the order of @names. */
void link_connect(const struct link_name *names, int count);
void link_close(void);

/* @buf must not change before link_wait(). */
void link_send(int peer, const void *buf, size_t len, uint64_t tag);
/* From any peer. */
void link_recv(void *buf, size_t len, uint64_t tag);

/* Registers the same bytes as @count regions, until the link is closed. */
void link_expose(void *buf, size_t len, struct link_key *keys, size_t count);
/* The regions of @peer are then numbered in the order of @keys. */
void link_reach(int peer, const struct link_key *keys, size_t count);
void link_write(size_t region, size_t offset, const void *buf, size_t len);
void link_read(size_t region, size_t offset, void *buf, size_t len);
void link_fetch_add(size_t region, const uint64_t *operand, uint64_t *result);

/* Returns when every operation has completed. */
void link_wait(void);
void link_progress(void);
/* The operations that have not completed. */
size_t link_pending(void);

/* Whether every connection has proved a secret, and is sealed if it crosses the network. */
bool link_keyed(void);

/* Implemented by the benchmark. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
