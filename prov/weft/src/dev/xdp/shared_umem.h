/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The XDP program, maps and UMEMs that all endpoints on one interface share. An interface takes
 * only one program, and each of its queues only one UMEM.
 *
 * The first endpoint creates the shared state. Each later one gets copies of the descriptors from
 * any endpoint that has them. No process owns the state, and the kernel frees it when the last
 * endpoint has closed or died.
 *
 * Trust:   endpoints can read and corrupt each other's packets, as their privileges allow anyway.
 *          So only a process of the same user may join, and only if it proves that it has those
 *          privileges too.
 * Threads: the caller serializes the calls on one struct weft_shared_umem.
 */
#ifndef WEFT_DEV_XDP_SHARED_UMEM_H
#define WEFT_DEV_XDP_SHARED_UMEM_H

#include "base/clock.h"
#include "base/list.h"
#include "dev/xdp/umem_layout.h"

/* How long a joining endpoint waits for the existing ones, whose processes may all be stopped. */
#define WEFT_SHARED_JOIN_TIMEOUT (5 * WEFT_SECOND)

/*
 * The shared descriptors, in the order in which they are closed. The socket store is slow to close,
 * so it comes last, and another process can start to create new shared state meanwhile.
 */
enum weft_shared_umem_fd {
	WEFT_SHARED_BPF_LINK,
	WEFT_SHARED_LISTENER, /* Unix socket on which joining processes fetch these fds */
	WEFT_SHARED_PORTS_MAP,
	WEFT_SHARED_XSKMAP,
	WEFT_SHARED_MEMFD,
	/*
	 * The socket store: a socket pair whose nth queued message holds the AF_XDP sockets of slot
	 * n, and so keeps them open. Messages are only ever read with MSG_PEEK.
	 */
	WEFT_SHARED_STORE_IN,
	WEFT_SHARED_STORE_OUT,
	WEFT_SHARED_FDS,
};

struct weft_shared_umem {
	struct weft_umem_layout layout;
	int fds[WEFT_SHARED_FDS];
	uint8_t *memory;
	bool creator;

	uint64_t host;
	struct weft_list entry; /* in this process's list of shared UMEMs */
	struct weft_list clients;
	int epoll_fd;
	void *context;
};

/* shared_umem.c */

/*
 * Joins the shared state of @dev, or creates it. Returns 0; -EUSERS if it belongs to another user
 * or version of weft; -EBUSY if the interface has some other XDP program; or another negative
 * errno. Call weft_shared_umem_leave() even after a failure.
 */
int weft_shared_umem_join(struct weft_shared_umem *shared, uint64_t host,
			  const struct weft_netdev *dev);
/*
 * Starts to serve the descriptors to joining endpoints. Call weft_fd_server_progress() on each
 * event on @epoll_fd whose pointer is @context.
 */
int weft_shared_umem_serve(struct weft_shared_umem *shared, int epoll_fd, void *context);
void weft_shared_umem_leave(struct weft_shared_umem *shared);

/* fd_server.c */

/* Returns the listening socket for the interface, or -EADDRINUSE if one exists already. */
int weft_fd_server_listen(int ifindex);
bool weft_fd_server_exists(int ifindex);
/*
 * Fetches the layout and the descriptors from another process. Returns 0; -EAGAIN if no process
 * serves them, yet or any longer; -EUSERS for another user or version; or another negative errno.
 */
int weft_fd_server_fetch(struct weft_shared_umem *shared, int ifindex, uint64_t deadline);
void weft_fd_server_progress(struct weft_shared_umem *shared);
void weft_fd_server_drop_clients(struct weft_shared_umem *shared);

#endif
