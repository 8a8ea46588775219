/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registered memory, used as a portable program would, so that one test runs in every registration
 * mode. A mode is "BASIC", "SCALABLE", or a value for FI_WEFT_MR_MODE.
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

/* The address and key with which an initiator names a byte of a peer's region. */
struct remote {
	uint64_t addr;
	uint64_t key;
};

/*
 * One of two processes in an RMA test. @shared is the region that the peer may access, and @own is
 * for local buffers. @other is the peer's fi_addr_t, and @peer is the start of the peer's @shared.
 */
struct side {
	struct node node;
	fi_addr_t other;
	struct region shared;
	struct region own;
	struct remote peer;
};

/*
 * Returns @setup with the one-sided capabilities added, and selects the registration @mode. Call it
 * before libfabric is loaded, since it sets FI_WEFT_MR_MODE.
 */
struct setup with_mr_mode(const char *mode, struct setup setup);
int mr_mode_of(const struct node *node);

/* Maps @len bytes of anonymous, zeroed memory. */
uint8_t *map_pages(size_t len);
/* Binds and enables @mr as the node's registration mode demands. @cntr may be NULL. */
void mr_make_ready(const struct node *node, struct fid_mr *mr, struct fid_cntr *cntr);
/* Registers @pieces under a new key, and calls mr_make_ready(). */
struct fid_mr *mr_open(const struct node *node, const struct iovec *pieces, size_t count,
		       uint64_t access, struct fid_cntr *cntr);
/* As mr_open(), with the authorization key @auth. */
struct fid_mr *mr_open_keyed(const struct node *node, const struct iovec *pieces, size_t count,
			     uint64_t access, struct fid_cntr *cntr, const char *auth);
/*
 * Maps zeroed pages and registers them with every access right, under @key. @auth (the
 * authorization key) and @flags are passed to fi_mr_regattr().
 */
struct region region_open_keyed(const struct node *node, size_t len, uint64_t key,
				struct iovec auth, uint64_t flags);
struct region region_open(const struct node *node, size_t len, uint64_t access);
void region_close(const struct region *region);

/*
 * publish_key() puts a region's key on the board. import_key() reads the key of rank @other, and
 * maps it if the mode has FI_MR_RAW; release_key() unmaps it.
 */
void publish_key(struct fid_mr *mr);
struct remote import_key(const struct node *node, int other);
void release_key(const struct node *node, struct remote remote);
/* As import_key(), but maps the raw key in any mode. Unmap it with fi_mr_unmap_key(). */
struct remote import_raw_key(const struct node *node, int other);
/* Both ranks of a pair call this with a region. Returns the address and key of the other's. */
struct remote exchange_keys(const struct node *node, struct fid_mr *mr);

/*
 * Forks a pair in the mode that the test's variant names, with regions of @len. @setup may be NULL.
 */
struct side side_open(size_t len, const struct setup *setup);
/* As side_open(), for a pair that already has nodes, opened with a setup from with_mr_mode(). */
struct side side_on(struct node node, size_t len);
/* Drives progress until the other rank, if it is alive, calls this too. Then closes everything. */
void side_close(struct side *side);
/*
 * As side_close(), and also closes counters that are bound to the endpoint. @cntrs ends with NULL.
 */
void side_close_with(struct side *side, struct fid_cntr *const *cntrs);

/* fi_writemsg() and fi_readmsg(), between offset @from or @to of side->own and the peer's @at. */
ssize_t write_flags(const struct side *side, size_t from, size_t len, struct remote at,
		    void *context, uint64_t flags);
ssize_t read_flags(const struct side *side, size_t to, size_t len, struct remote at, void *context,
		   uint64_t flags);

static inline struct remote remote_offset(struct remote remote, uint64_t offset)
{
	return (struct remote){ remote.addr + offset, remote.key };
}

struct fid_cntr *cntr_open(const struct node *node);
/* Waits for the next completion, which must be @error for @context, with @words in its text. */
void expect_remote_error_at(const struct node *node, const void *context, int error,
			    const char *words, const char *file, int line);
#define EXPECT_REMOTE_ERROR(node, context, error, words) \
	expect_remote_error_at(node, context, error, words, __FILE__, __LINE__)
bool all_zero(const uint8_t *bytes, size_t len);

#endif
