/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/completion/wait_obj.h"

#include <poll.h>

#include "api/objects.h"
#include "proto/ep/progress.h"
#include "proto/ep/sleep.h"

int weft_waitobj_check(enum fi_wait_obj wait_obj)
{
	if (weft_waitobj_has_fd(wait_obj) || wait_obj == FI_WAIT_NONE ||
	    wait_obj == FI_WAIT_YIELD || wait_obj == FI_WAIT_SET)
		return 0;
	return weft_api_error(
		CORE, FI_ENOSYS,
		"wait_obj must be FI_WAIT_NONE, _UNSPEC, _SET, _FD, _POLLFD or _YIELD, not %d\n",
		wait_obj);
}

/* FI_GETWAIT for FI_WAIT_POLLFD. The list is always the one descriptor @fd. */
static int get_pollfd_list(struct fi_wait_pollfd *list, int fd)
{
	const size_t room = list->nfds;

	list->change_index = 1;
	list->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	if (!list->fd)
		return -FI_EINVAL;
	list->fd[0] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return 0;
}

int weft_waitobj_get(enum fi_wait_obj wait_obj, int fd, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait_obj;
		return 0;
	}
	if (!weft_waitobj_has_fd(wait_obj))
		return -FI_ENODATA;
	if (wait_obj == FI_WAIT_POLLFD)
		return get_pollfd_list(arg, fd);
	*(int *)arg = fd;
	return 0;
}

int weft_waitobj_control(const struct weft_waitobj *obj, int command, void *arg)
{
	struct weft_engine *engine;
	int fd;

	if (obj->set_member.set)
		return weft_waitset_control(obj->set_member.set, command, arg);
	if (command != FI_GETWAIT || !arg || !weft_waitobj_has_fd(obj->kind))
		return weft_waitobj_get(obj->kind, -1, command, arg);
	engine = weft_engine_lock_remote(&obj->wait->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	fd = weft_wait_fd(obj->wait);
	weft_engine_unlock_remote(engine);
	return fd < 0 ? fd : weft_waitobj_get(obj->kind, fd, command, arg);
}

static enum weft_wait_status poll_object(const struct weft_waitobj *obj, bool arm)
{
	struct weft_wait *wait = obj->wait;

	/* An earlier fi_cq_signal() must keep the caller from sleeping. */
	if (wait->interrupt_pending) {
		wait->interrupt_pending = false;
		return WEFT_WAIT_READY;
	}
	weft_wait_poll(wait);
	if (obj->is_ready(wait))
		return WEFT_WAIT_READY;
	return arm && weft_wait_arm(wait) ? WEFT_WAIT_ARMED : WEFT_WAIT_POLL_AGAIN;
}

static int try_wait(const struct weft_waitobj *obj)
{
	const int fd = weft_wait_fd(obj->wait);

	if (fd < 0)
		return fd;
	return poll_object(obj, true) == WEFT_WAIT_ARMED ? 0 : -FI_EAGAIN;
}

int weft_waitobj_trywait(const struct weft_waitobj *obj)
{
	struct weft_engine *engine;
	int ret;

	if (obj->set_member.set)
		return weft_waitset_trywait(obj->set_member.set);
	if (!weft_waitobj_has_fd(obj->kind))
		return weft_api_error(CORE, FI_EINVAL,
				      "fi_trywait needs an object with a descriptor\n");
	engine = weft_engine_lock(&obj->wait->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	ret = try_wait(obj);
	weft_engine_unlock(engine);
	return ret;
}

/*
 * Polls a member for its wait set. A wait set belongs to the fabric, so the domain's threading
 * model does not serialize the caller, and the engine is always locked.
 */
static enum weft_wait_status poll_member(struct weft_waitset_member *member, bool arm)
{
	const struct weft_waitobj *obj = weft_container(member, struct weft_waitobj, set_member);
	struct weft_wait *wait = obj->wait;
	struct weft_engine *engine = weft_engine_lock_remote(&wait->member);
	enum weft_wait_status status;

	/*
	 * Report an fi_cq_signal() to the set too, even if it has already ended a blocking call on
	 * the member.
	 */
	wait->interrupt_pending |= wait->interrupts != wait->interrupts_reported;
	wait->interrupts_reported = wait->interrupts;
	status = poll_object(obj, arm);
	weft_engine_unlock_remote(engine);
	return status;
}

int weft_waitobj_init(struct weft_waitobj *obj, struct fid_wait *set,
		      const struct weft_fabric *fabric)
{
	int fd;

	/* For the other kinds of wait object, the file descriptor is created on first use. */
	if (obj->kind != FI_WAIT_FD && obj->kind != FI_WAIT_POLLFD && obj->kind != FI_WAIT_SET)
		return 0;
	fd = weft_wait_fd(obj->wait);
	if (fd < 0)
		return fd;
	if (obj->kind != FI_WAIT_SET)
		return 0;
	obj->set_member = (struct weft_waitset_member){ .fd = fd,
							.set_event_fd = &obj->wait->set_event,
							.poll = poll_member };
	return weft_waitset_join(&obj->set_member, set, fabric);
}

void weft_waitobj_fini(struct weft_waitobj *obj)
{
	weft_waitset_leave(&obj->set_member);
}
