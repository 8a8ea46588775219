/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A write-ahead log that is kept on several replicas. weft_persistence(7) walks through it.
 *
 * A replica is a file, whose first word says how many bytes of log follow the first page. There is
 * one writer at a time, and it needs every replica; an empty file can take a lost replica's place.
 * Any failure ends the program, and the next wal_open() makes the replicas agree again.
 */
#ifndef WEFT_EXAMPLES_WAL_H
#define WEFT_EXAMPLES_WAL_H

#include <stddef.h>
#include <stdint.h>

#define WAL_FILE_SIZE (UINT64_C(16) << 20)
#define WAL_REPLICAS_MAX 8

struct wal;

/*
 * Serves @path as a replica, from the provider's thread, until the program ends. Returns the port.
 */
unsigned int wal_serve(const char *path, const char *host, const char *port);

/*
 * Opens the log. @places has a host and a port for each replica. The replicas agree when this
 * returns.
 */
struct wal *wal_open(char *const *places, size_t count);
void wal_close(struct wal *wal);

/* Returns all that has been appended, and its length in *@len. */
const char *wal_bytes(const struct wal *wal, uint64_t *len);
void wal_append(struct wal *wal, const void *bytes, size_t len);
/* Makes all that has been appended survive a power cut. Returns the log's length. */
uint64_t wal_commit(struct wal *wal);

#endif
