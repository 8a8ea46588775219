/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The communication backend of a benchmark. Each library under test implements it with its fastest
 * calls, so that all of them run the same loops. Any failure ends the process.
 */
#ifndef WEFT_BENCHMARKS_BACKEND_H
#define WEFT_BENCHMARKS_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BACKEND_NAME_MAX 1024
/* The most operations that may be outstanding. */
#define BACKEND_PENDING_MAX 65536

struct backend_name {
	_Alignas(8) char bytes[BACKEND_NAME_MAX];
};

struct backend_key {
	uint64_t addr;
	char bytes[120];
};

/* The endpoint type. BACKEND_MSG joins exactly two processes, and BACKEND_DGRAM has no tags. */
enum backend_type { BACKEND_RDM, BACKEND_MSG, BACKEND_DGRAM };

struct backend_config {
	const char *provider;
	enum backend_type type;
	const char *interface; /* network interface to use, or NULL if all ranks are on this host */
	const char *address; /* IP address of @interface, or loopback's */
	uint64_t ignore; /* tag bits that every receive ignores */
	bool one_sided;
	bool delivered; /* one-sided operations ask for FI_DELIVERY_COMPLETE */
	bool automatic; /* the library must make progress with no call from the program */
	bool sleeps; /* the program will call backend_sleep(), which only libfabric's backend has */
};

/* Loads the library. Nothing that belongs to an endpoint is allocated yet. */
void backend_load(const struct backend_config *needs);
void backend_open(struct backend_name *name);
/* Connects to @count peers, which are numbered in the order of @names. */
void backend_connect(const struct backend_name *names, int count);
void backend_close(void);

/* Starts a send. @buf must not change before backend_wait(). */
void backend_send(int peer, const void *buf, size_t len, uint64_t tag);
/* Posts a receive from any peer. */
void backend_recv(void *buf, size_t len, uint64_t tag);

/* Registers the same bytes as @count regions, until the backend is closed, and fills @keys. */
void backend_register(void *buf, size_t len, struct backend_key *keys, size_t count);
/* Makes @peer the target of one-sided calls. Its regions are numbered in the order of @keys. */
void backend_import_keys(int peer, const struct backend_key *keys, size_t count);
void backend_write(size_t region, size_t offset, const void *buf, size_t len);
void backend_read(size_t region, size_t offset, void *buf, size_t len);
void backend_fetch_add(size_t region, const uint64_t *operand, uint64_t *result);

/* Returns when every operation has completed. */
void backend_wait(void);
void backend_progress(void);
/* Returns the number of operations that have not completed. */
size_t backend_pending(void);

/* Whether every connection is authenticated by a key, and encrypted if it crosses the network. */
bool backend_keyed(void);

/* Prints the message and ends the benchmark. The benchmark implements this, not the backend. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
