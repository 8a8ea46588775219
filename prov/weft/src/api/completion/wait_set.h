/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wait sets: one file descriptor for queues and counters from any of a fabric's domains.
 *
 * Locks: in order, a domain's control mutex, the set's mutex, an engine or an event queue's mutex.
 */
#ifndef WEFT_API_COMPLETION_WAIT_SET_H
#define WEFT_API_COMPLETION_WAIT_SET_H

#include <rdma/fi_eq.h>

#include "base/list.h"

struct weft_fabric;
struct weft_waitset;

/* The result of polling a waitable object. A wait set's is the greatest of its members'. */
enum weft_wait_status {
	WEFT_WAIT_ARMED, /* nothing to report; the file descriptor becomes readable when there is */
	WEFT_WAIT_POLL_AGAIN, /* nothing to report, but the caller must poll again and not sleep */
	WEFT_WAIT_READY,
};

struct weft_waitset_member {
	struct weft_waitset *set; /* the set that it belongs to, or NULL */
	struct weft_list entry;
	int fd;
	/*
	 * For a member whose fd others may clear: where to store the set's eventfd, which the
	 * member then signals along with its own; or NULL.
	 */
	int *set_event_fd;
	/*
	 * Progresses the object, from any thread, and returns its status. Arms its fd only with
	 * @arm.
	 */
	enum weft_wait_status (*poll)(struct weft_waitset_member *member, bool arm);
};

int weft_waitset_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **fid);

/*
 * Adds @member to the wait set @fid. Its fd and poll must be set, and poll may be called at once.
 */
int weft_waitset_join(struct weft_waitset_member *member, struct fid_wait *fid,
		      const struct weft_fabric *fabric);
/* Removes @member from its set, if it has one. On return, no thread is polling it for the set. */
void weft_waitset_leave(struct weft_waitset_member *member);

/* fi_control() and fi_trywait() on a wait set, or on one of its members. */
int weft_waitset_control(const struct weft_waitset *set, int command, void *arg);
int weft_waitset_trywait(struct weft_waitset *set);
/* fi_trywait() on @fid. Returns -FI_EINVAL unless @fid is one of weft's wait sets. */
int weft_waitset_trywait_fid(struct fid *fid);

#endif
