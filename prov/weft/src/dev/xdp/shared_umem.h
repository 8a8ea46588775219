/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the endpoints on one interface share, since it has room for one program and each of its
 * queues for one UMEM.
 *
 * The first endpoint founds the site. Each later one gets copies of its descriptors from any that
 * is there. Nobody owns it, and the kernel takes it down when the last has closed or died.
 *
 * Trust:   members can read and spoil each other's packets, as their privileges let them anyway. So
 *          only a process of the same user is let in, and only if it shows that it has those too.
 * Threads: the caller serializes the calls on one site.
 */
#ifndef WEFT_DEV_XDP_SHARED_UMEM_H
#define WEFT_DEV_XDP_SHARED_UMEM_H

#include "base/clock.h"
#include "base/list.h"
#include "dev/xdp/umem_layout.h"

/* How long a newcomer waits for the members, who may all be stopped. */
#define WEFT_SHARED_JOIN_TIMEOUT (5 * WEFT_SECOND)

/* In the order of closing. The depot is slow, and the next site's founder can start meanwhile. */
enum weft_shared_umem_fd {
	WEFT_SHARED_BPF_LINK,
	WEFT_SHARED_LISTENER, /* listens for newcomers */
	WEFT_SHARED_PORTS_MAP,
	WEFT_SHARED_XSKMAP,
	WEFT_SHARED_MEMFD,
	/* A socket pair. Its nth message has the sockets of seat n, and is only ever peeked at. */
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
	struct weft_list entry; /* among the open ones of this process */
	struct weft_list clients;
	int epoll_fd;
	void *context;
};

/* site.c */

/*
 * Joins or founds the site of @dev. Whatever it returns, weft_shared_umem_leave() follows. -EUSERS
 * means that there is one which will not have us, and -EBUSY that the interface has some other
 * program.
 */
int weft_shared_umem_join(struct weft_shared_umem *shared, uint64_t host,
			  const struct weft_netdev *dev);
/* Lets others in from now on. Events on @watcher with @context call for weft_fd_server_progress().
 */
int weft_shared_umem_serve(struct weft_shared_umem *shared, int epoll_fd, void *context);
void weft_shared_umem_leave(struct weft_shared_umem *shared);

/* door.c */

/* Returns the door of a new site, or -EADDRINUSE. */
int weft_fd_server_listen(int ifindex);
bool weft_fd_server_exists(int ifindex);
/* Fills in the plan and the descriptors. -EAGAIN means that the site has ended, or is not yet. */
int weft_fd_server_fetch(struct weft_shared_umem *shared, int ifindex, uint64_t deadline);
void weft_fd_server_progress(struct weft_shared_umem *shared);
void weft_fd_server_drop_clients(struct weft_shared_umem *shared);

#endif
