/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMA by a network adapter, which a channel may offer. Unlike CMA (chan.h), RDMA reaches only
 * registered memory, and completes asynchronously.
 *
 * A registration is for one transfer. So no registration outlives its operation, and none can go
 * stale when the application unmaps memory.
 *
 * Errors:  any call may decline, and packets must then carry the data. No failure ends the channel.
 *          A write that may have moved bytes before it failed must not be repeated.
 * Threads: as for the channel. A completion makes the transport's data_fd readable, if the
 *          transport is armed.
 */
#ifndef WEFT_DEV_RDMA_H
#define WEFT_DEV_RDMA_H

#include <sys/uio.h>

#include "base/compiler.h"

/* The longest write that post_flush() accepts, in bytes. */
#define WEFT_RDMA_FLUSH_WRITE_MAX 8192U

enum weft_rdma_access {
	WEFT_RDMA_ACCESS_READ,
	WEFT_RDMA_ACCESS_WRITE,
	WEFT_RDMA_ACCESS_FLUSH, /* persistent memory, for any number of post_flush() calls */
};

enum weft_rdma_flush_op {
	WEFT_RDMA_WRITE_FLUSH,
	WEFT_RDMA_ATOMIC_WRITE_FLUSH,
	WEFT_RDMA_FLUSH_ONLY
};

struct weft_rdma {
	const struct weft_rdma_ops *ops;
	size_t min_len; /* bytes below which packets are faster than RDMA */
};

/* The remote address and key of the first byte of a registration. */
struct weft_rdma_addr {
	uint64_t iova; /* never 0 */
	uint32_t rkey;
};

/* Identifies the work requests of one post_flush() call. */
struct weft_rdma_flush_id {
	uint32_t qp_id;
	uint32_t first;
	uint32_t last;
};

/* A registration, or an RDMA READ or WRITE in progress. A handle may outlive its channel. */
struct weft_rdma_handle {
	const struct weft_rdma_ops *ops;
	struct weft_rdma_addr addr; /* valid for a registration only */
};

struct weft_rdma_ops {
	/* Registers @bytes for access by the peer. Returns NULL if the device declines. */
	struct weft_rdma_handle *(*reg_mr)(struct weft_rdma *rdma, struct iovec bytes,
					   enum weft_rdma_access access);
	/*
	 * Starts an RDMA READ into @bytes, or WRITE from them, at @remote. Returns NULL if the
	 * device declines.
	 */
	struct weft_rdma_handle *(*start_rw)(struct weft_rdma *rdma, struct iovec bytes,
					     struct weft_rdma_addr remote, bool write);
	/*
	 * Advances a READ or WRITE. Returns 0 or -FI_EINPROGRESS; -FI_ECANCELED if it failed with
	 * no byte moved; or -FI_EIO if some bytes may have moved. For a registration, returns 0
	 * while the registration is still valid.
	 */
	int (*poll)(struct weft_rdma_handle *handle);
	/* Frees a handle. On return the adapter no longer touches the buffer. */
	void (*release)(struct weft_rdma_handle *handle);

	/* Returns true if both adapters can now carry out post_flush(). */
	bool (*can_flush)(struct weft_rdma *rdma);
	/*
	 * Posts an RDMA WRITE of @bytes at @remote, or an 8-byte ATOMIC WRITE, or no write; and
	 * then a FLUSH that makes the range persistent. The peer's CPU takes no part. Posted
	 * operations execute in order, and none after one that fails. On a nonzero return nothing
	 * was posted.
	 */
	int (*post_flush)(struct weft_rdma *rdma, enum weft_rdma_flush_op op, struct iovec bytes,
			  struct weft_rdma_addr remote, struct weft_rdma_flush_id *flush_id);
	/*
	 * Returns the state of a post_flush(), with the values of poll(). After -FI_ECANCELED,
	 * neither that operation nor a later one has had any effect. After -FI_EIO any of them may
	 * have, or may yet for as long as the peer keeps the registration.
	 */
	int (*poll_flush)(struct weft_rdma *rdma, struct weft_rdma_flush_id flush_id);
};

/* Releases *@handle, unless it is NULL, and sets it to NULL. */
static inline void weft_rdma_handle_release(struct weft_rdma_handle **handle)
{
	if (*handle)
		(*handle)->ops->release(*handle);
	*handle = NULL;
}

#endif
