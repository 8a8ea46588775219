/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The wait object of a completion queue or a counter. Event queues and wait sets have their own
 * file descriptors, and use only weft_waitobj_check(), weft_waitobj_get() and
 * weft_waitobj_has_fd().
 */
#ifndef WEFT_API_COMPLETION_WAIT_OBJ_H
#define WEFT_API_COMPLETION_WAIT_OBJ_H

#include "api/completion/wait_set.h"
#include "proto/core/wait.h"

struct weft_waitobj {
	struct weft_wait *wait;
	enum fi_wait_obj kind;
	/* Whether there is something to report; called with the engine locked. */
	bool (*is_ready)(struct weft_wait *wait);
	struct weft_waitset_member set_member;
};

/*
 * Set up and tear down a wait object; both need the control mutex. Before weft_waitobj_init(), the
 * caller zeroes set_member and fills in the other fields. With FI_WAIT_SET, the object joins @set.
 */
int weft_waitobj_init(struct weft_waitobj *obj, struct fid_wait *set,
		      const struct weft_fabric *fabric);
void weft_waitobj_fini(struct weft_waitobj *obj);
/* fi_control() and fi_trywait() on the object. A member of a wait set forwards both to the set. */
int weft_waitobj_control(const struct weft_waitobj *obj, int command, void *arg);
int weft_waitobj_trywait(const struct weft_waitobj *obj);

/* Returns 0, or -FI_ENOSYS for a kind of wait object that weft does not support. */
int weft_waitobj_check(enum fi_wait_obj wait_obj);
/* Implements FI_GETWAIT and FI_GETWAITOBJ for an object whose file descriptor is @fd. */
int weft_waitobj_get(enum fi_wait_obj wait_obj, int fd, int command, void *arg);

static inline bool weft_waitobj_has_fd(enum fi_wait_obj wait_obj)
{
	return wait_obj == FI_WAIT_FD || wait_obj == FI_WAIT_POLLFD || wait_obj == FI_WAIT_UNSPEC;
}

#endif
