/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wait sets: one descriptor for queues and counters of any of a fabric's domains.
 *
 * Order: a domain's control mutex, the set's mutex, an engine or an event queue's mutex.
 */
#ifndef WEFT_API_COMPLETION_WAIT_SET_H
#define WEFT_API_COMPLETION_WAIT_SET_H

#include <rdma/fi_eq.h>

#include "base/list.h"

struct weft_fabric;
struct weft_waitset;

/* What a look at an object finds. Of several, the greatest counts. */
enum weft_wait_status {
	WEFT_WAIT_ARMED, /* its descriptor will be readable when that changes */
	WEFT_WAIT_POLL_AGAIN, /* it has nothing to report, but must be driven again */
	WEFT_WAIT_READY,
};

struct weft_waitset_member {
	struct weft_waitset *set; /* or NULL */
	struct weft_list entry;
	int fd;
	int *set_event_fd; /* if others may clear @fd: gets an event, to be set whenever that is */
	/* Drives the object, from any thread. Without @arm its descriptor is left alone. */
	enum weft_wait_status (*poll)(struct weft_waitset_member *member, bool arm);
};

int weft_waitset_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **fid);

/* The member has its fd and look, and is ready to be looked at. */
int weft_waitset_join(struct weft_waitset_member *member, struct fid_wait *fid,
		      const struct weft_fabric *fabric);
/* It need not be in a set. Afterwards nobody is looking at it. */
void weft_waitset_leave(struct weft_waitset_member *member);

/* A member answers fi_control() and fi_trywait() with these. */
int weft_waitset_control(const struct weft_waitset *set, int command, void *arg);
int weft_waitset_trywait(struct weft_waitset *set);
/* -FI_EINVAL for an object that is not one of weft's wait sets. */
int weft_waitset_trywait_fid(struct fid *fid);

#endif
