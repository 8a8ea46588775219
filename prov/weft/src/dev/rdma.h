/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * DMA by a network adapter, which a channel may have. Unlike that of dev.h, it reaches only what
 * has been granted, and its moves take time.
 *
 * A grant is for one transfer. So no registration outlives the operation that it is for, and none
 * can go stale when the program unmaps its memory.
 *
 * Errors:  any call may refuse, and packets must then do the work. No failure ends the channel.
 *          A write that may have moved bytes before it failed must not be repeated.
 * Threads: as for the channel. A move that ends makes the port's data_fd readable, if it is armed.
 */
#ifndef WEFT_DEV_RDMA_H
#define WEFT_DEV_RDMA_H

#include <sys/uio.h>

#include "base/compiler.h"

/* The longest write that place() takes. */
#define WEFT_RDMA_FLUSH_WRITE_MAX 8192U

enum weft_rdma_access {
	WEFT_RDMA_ACCESS_READ,
	WEFT_RDMA_ACCESS_WRITE,
	WEFT_RDMA_ACCESS_FLUSH, /* for any number of place() calls; the memory is persistent */
};

enum weft_rdma_flush_op {
	WEFT_RDMA_WRITE_FLUSH,
	WEFT_RDMA_ATOMIC_WRITE_FLUSH,
	WEFT_RDMA_FLUSH_ONLY
};

struct weft_rdma {
	const struct weft_rdma_ops *ops;
	size_t min_len; /* below which packets are quicker */
};

/* How a peer's adapter addresses the first byte of a grant. */
struct weft_rdma_addr {
	uint64_t iova; /* never 0 */
	uint32_t rkey;
};

/* Identifies the work requests of one place() call. */
struct weft_rdma_flush_id {
	uint32_t qp_id;
	uint32_t first;
	uint32_t last;
};

/* The adapter's hold on bytes of ours: a grant or a move. It may outlast the channel. */
struct weft_rdma_handle {
	const struct weft_rdma_ops *ops;
	struct weft_rdma_addr addr; /* of a grant */
};

struct weft_rdma_ops {
	/* These two give NULL if they refuse. */
	struct weft_rdma_handle *(*reg_mr)(struct weft_rdma *rdma, struct iovec bytes,
					   enum weft_rdma_access access);
	/* Starts to read the start of the peer's grant into @bytes, or to write them there. */
	struct weft_rdma_handle *(*start_rw)(struct weft_rdma *rdma, struct iovec bytes,
					     struct weft_rdma_addr remote, bool write);
	/*
	 * Gets on with a move. Returns 0 or -FI_EINPROGRESS; -FI_ECANCELED if it has failed and no
	 * byte was moved; or -FI_EIO if some may have been. For a grant, whether that still holds.
	 */
	int (*poll)(struct weft_rdma_handle *handle);
	/* When it returns, the adapter does not touch the bytes. */
	void (*release)(struct weft_rdma_handle *handle);

	/* Whether both adapters can do what follows, now. */
	bool (*can_flush)(struct weft_rdma *rdma);
	/*
	 * Writes @bytes at @remote in the peer's grant, or 8 of them as one, or none; and then has
	 * that range persist. The peer's processor has no part in it. They are carried out in
	 * order, and none after one that fails. Unless it returns 0, nothing was posted.
	 */
	int (*post_flush)(struct weft_rdma *rdma, enum weft_rdma_flush_op op, struct iovec bytes,
			  struct weft_rdma_addr remote, struct weft_rdma_flush_id *flush_id);
	/*
	 * As poll(). After -FI_ECANCELED, neither this nor a later one has had any effect. After
	 * -FI_EIO any of them may have, or may yet for as long as the peer keeps the grant.
	 */
	int (*poll_flush)(struct weft_rdma *rdma, struct weft_rdma_flush_id flush_id);
};

/* It takes NULL, and leaves it. */
static inline void weft_rdma_handle_release(struct weft_rdma_handle **handle)
{
	if (*handle)
		(*handle)->ops->release(*handle);
	*handle = NULL;
}

#endif
