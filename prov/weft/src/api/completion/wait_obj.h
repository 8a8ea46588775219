/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The wait object of a completion queue or a counter. Event queues and wait sets have descriptors
 * of their own, and share the checks and the answers.
 */
#ifndef WEFT_API_COMPLETION_WAIT_OBJ_H
#define WEFT_API_COMPLETION_WAIT_OBJ_H

#include "api/completion/wait_set.h"
#include "proto/core/wait.h"

struct weft_waitobj {
	struct weft_wait *wait;
	enum fi_wait_obj kind;
	bool (*is_ready)(struct weft_wait *wait); /* asked with the engine held */
	struct weft_waitset_member set_member;
};

/*
 * These two need the control mutex. The first takes an object whose in_set is zeros, and whose
 * other members are set. With FI_WAIT_SET it joins @set.
 */
int weft_waitobj_init(struct weft_waitobj *obj, struct fid_wait *set,
		      const struct weft_fabric *fabric);
void weft_waitobj_fini(struct weft_waitobj *obj);
/* fi_control() and fi_trywait(). A wait set answers for its members. */
int weft_waitobj_control(const struct weft_waitobj *obj, int command, void *arg);
int weft_waitobj_trywait(const struct weft_waitobj *obj);

/* 0, or -FI_ENOSYS for a kind of wait object that weft lacks. */
int weft_waitobj_check(enum fi_wait_obj wait_obj);
/* FI_GETWAIT and FI_GETWAITOBJ, for an object whose descriptor is @fd. */
int weft_waitobj_get(enum fi_wait_obj wait_obj, int fd, int command, void *arg);

static inline bool weft_waitobj_has_fd(enum fi_wait_obj wait_obj)
{
	return wait_obj == FI_WAIT_FD || wait_obj == FI_WAIT_POLLFD || wait_obj == FI_WAIT_UNSPEC;
}

#endif
