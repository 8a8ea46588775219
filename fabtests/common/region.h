/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registered memory, used as a portable program would: so the same test runs in every mode.
 *
 * A mode is BASIC, SCALABLE, or a value for FI_WEFT_MR_MODE.
 */
#ifndef WEFT_COMMON_REGION_H
#define WEFT_COMMON_REGION_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "common/mr_attr.h"
#include "common/node.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define LOCAL (FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define ALL_MODE_BITS (2 * FI_MR_ENDPOINT - FI_MR_LOCAL)

extern const char *const mr_modes[];
#define TEST_IN_EVERY_MODE(name) TEST_EACH(name, mr_modes)

struct region {
	struct fid_mr *mr;
	void *desc;
	uint8_t *bytes;
	size_t len;
};

/* How a peer names the start of a region. */
struct remote {
	uint64_t addr;
	uint64_t key;
};

/* One of two processes, each with memory for the other to reach and memory of its own. */
struct side {
	struct node node;
	fi_addr_t other;
	struct region shared;
	struct region own;
	struct remote peer;
};

/* Adds the one-sided capabilities, and puts the mode in force. libfabric is not loaded yet. */
struct setup with_mr_mode(const char *mode, struct setup setup);
int mr_mode_of(const struct node *node);

/* Zeroed pages. */
uint8_t *map_pages(size_t len);
/* Binds and enables it as the mode demands. @cntr may be NULL. */
void mr_make_ready(const struct node *node, struct fid_mr *mr, struct fid_cntr *cntr);
/* Registers it, and does that. */
struct fid_mr *mr_open(const struct node *node, const struct iovec *pieces, size_t count,
		       uint64_t access, struct fid_cntr *cntr);
/* The same, with the authorization key @auth. */
struct fid_mr *mr_open_keyed(const struct node *node, const struct iovec *pieces, size_t count,
			     uint64_t access, struct fid_cntr *cntr, const char *auth);
/* Zeroed pages with every right, under @key. @auth and @flags are fi_mr_regattr()'s. */
struct region region_open_keyed(const struct node *node, size_t len, uint64_t key,
				struct iovec auth, uint64_t flags);
struct region region_open(const struct node *node, size_t len, uint64_t access);
void region_close(const struct region *region);

/* Puts its raw key on the board, and takes another member's off. */
void publish_key(struct fid_mr *mr);
struct remote import_key(const struct node *node, int other);
void release_key(const struct node *node, struct remote remote);
/* Maps the raw key in any mode. It is to be unmapped with fi_mr_unmap_key(). */
struct remote import_raw_key(const struct node *node, int other);
/* Both sides call it, and each gives a region to the other. */
struct remote exchange_keys(const struct node *node, struct fid_mr *mr);

/* Forks, in the mode that the test's variant names. @setup may be NULL. */
struct side side_open(size_t len, const struct setup *setup);
/* The same for two that have joined already, with the setup that in_mode() gave. */
struct side side_on(struct node node, size_t len);
/* Serves the other until it is here too. */
void side_close(struct side *side);
/* The same, closing counters that are bound to the endpoint too. @cntrs ends with NULL. */
void side_close_with(struct side *side, struct fid_cntr *const *cntrs);

/* The msg calls, between the side's own memory at @from and the peer's at @at. */
ssize_t write_flags(const struct side *side, size_t from, size_t len, struct remote at,
		    void *context, uint64_t flags);
ssize_t read_flags(const struct side *side, size_t to, size_t len, struct remote at, void *context,
		   uint64_t flags);

static inline struct remote remote_offset(struct remote remote, uint64_t offset)
{
	return (struct remote){ remote.addr + offset, remote.key };
}

struct fid_cntr *cntr_open(const struct node *node);
/* The next completion must be an error whose text has @words. */
void expect_remote_error_at(const struct node *node, const void *context, int error,
			    const char *words, const char *file, int line);
#define EXPECT_REMOTE_ERROR(node, context, error, words) \
	expect_remote_error_at(node, context, error, words, __FILE__, __LINE__)
bool all_zero(const uint8_t *bytes, size_t len);

#endif
