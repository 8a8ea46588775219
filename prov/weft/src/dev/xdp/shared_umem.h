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
#define WEFT_SITE_PATIENCE (5 * WEFT_SECOND)

/* In the order of closing. The depot is slow, and the next site's founder can start meanwhile. */
enum weft_site_fd {
	WEFT_SITE_LINK,
	WEFT_SITE_DOOR, /* listens for newcomers */
	WEFT_SITE_PORTS,
	WEFT_SITE_SOCKETS,
	WEFT_SITE_MEMORY,
	/* A socket pair. Its nth message has the sockets of seat n, and is only ever peeked at. */
	WEFT_SITE_DEPOT_IN,
	WEFT_SITE_DEPOT_OUT,
	WEFT_SITE_FDS,
};

struct weft_site {
	struct weft_plan plan;
	int fds[WEFT_SITE_FDS];
	uint8_t *memory;
	bool founder;

	uint64_t host;
	struct weft_list link; /* among the open ones of this process */
	struct weft_list callers;
	int watcher;
	void *context;
};

/* site.c */

/*
 * Joins or founds the site of @dev. Whatever it returns, weft_site_leave() follows. -EUSERS means
 * that there is one which will not have us, and -EBUSY that the interface has some other program.
 */
int weft_site_enter(struct weft_site *site, uint64_t host, const struct weft_netdev *dev);
/* Lets others in from now on. Events on @watcher with @context call for weft_door_answer(). */
int weft_site_open(struct weft_site *site, int watcher, void *context);
void weft_site_leave(struct weft_site *site);

/* door.c */

/* Returns the door of a new site, or -EADDRINUSE. */
int weft_door_make(int index);
bool weft_door_exists(int index);
/* Fills in the plan and the descriptors. -EAGAIN means that the site has ended, or is not yet. */
int weft_door_knock(struct weft_site *site, int index, uint64_t deadline);
void weft_door_answer(struct weft_site *site);
void weft_door_dismiss(struct weft_site *site);

#endif
