/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/completion/wait_obj.h"

#include <poll.h>

#include "api/objects.h"
#include "proto/ep/progress.h"

int weft_waitobj_check(enum fi_wait_obj wait_obj)
{
	if (weft_waitobj_has_fd(wait_obj) || wait_obj == FI_WAIT_NONE ||
	    wait_obj == FI_WAIT_YIELD || wait_obj == FI_WAIT_SET)
		return 0;
	return weft_refuse(
		CORE, FI_ENOSYS,
		"wait_obj must be FI_WAIT_NONE, _UNSPEC, _SET, _FD, _POLLFD or _YIELD, not %d\n",
		wait_obj);
}

/* The list is one descriptor, which never changes. */
static int give_list(struct fi_wait_pollfd *list, int fd)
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

int weft_waitobj_answer(enum fi_wait_obj wait_obj, int fd, int command, void *arg)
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
		return give_list(arg, fd);
	*(int *)arg = fd;
	return 0;
}

int weft_waitobj_control(const struct weft_waitobj *obj, int command, void *arg)
{
	struct weft_engine *engine;
	int fd;

	if (obj->in_set.set)
		return weft_waitset_control(obj->in_set.set, command, arg);
	if (command != FI_GETWAIT || !arg || !weft_waitobj_has_fd(obj->kind))
		return weft_waitobj_answer(obj->kind, -1, command, arg);
	engine = weft_visit(&obj->wait->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	fd = weft_wait_fd(obj->wait);
	weft_end_visit(engine);
	return fd < 0 ? fd : weft_waitobj_answer(obj->kind, fd, command, arg);
}

static enum weft_outlook look(const struct weft_waitobj *obj, bool arm)
{
	struct weft_wait *wait = obj->wait;

	/* A signal that came before this call must not be slept through. */
	if (wait->interrupt_pending) {
		wait->interrupt_pending = false;
		return WEFT_NEWS;
	}
	weft_wait_poll(wait);
	if (obj->has_news(wait))
		return WEFT_NEWS;
	return arm && weft_wait_arm(wait) ? WEFT_QUIET : WEFT_RESTLESS;
}

static int try_wait(const struct weft_waitobj *obj)
{
	const int fd = weft_wait_fd(obj->wait);

	if (fd < 0)
		return fd;
	return look(obj, true) == WEFT_QUIET ? 0 : -FI_EAGAIN;
}

int weft_waitobj_try(const struct weft_waitobj *obj)
{
	struct weft_engine *engine;
	int ret;

	if (obj->in_set.set)
		return weft_waitset_try(obj->in_set.set);
	if (!weft_waitobj_has_fd(obj->kind))
		return weft_refuse(CORE, FI_EINVAL,
				   "fi_trywait needs an object with a descriptor\n");
	engine = weft_enter(&obj->wait->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	ret = try_wait(obj);
	weft_leave(engine);
	return ret;
}

/* A wait set is the fabric's, so the threading model of a domain does not cover its caller. */
static enum weft_outlook look_for_set(struct weft_set_member *member, bool arm)
{
	const struct weft_waitobj *obj = weft_container(member, struct weft_waitobj, in_set);
	struct weft_wait *wait = obj->wait;
	struct weft_engine *engine = weft_visit(&wait->member);
	enum weft_outlook outlook;

	/* A signal is for the set too, although it has ended a blocking call on the member. */
	wait->interrupt_pending |= wait->interrupts != wait->interrupts_told;
	wait->interrupts_told = wait->interrupts;
	outlook = look(obj, arm);
	weft_end_visit(engine);
	return outlook;
}

int weft_waitobj_start(struct weft_waitobj *obj, struct fid_wait *set,
		       const struct weft_fabric *fabric)
{
	int fd;

	/* Unless the application has asked for a descriptor, that is made when first needed. */
	if (obj->kind != FI_WAIT_FD && obj->kind != FI_WAIT_POLLFD && obj->kind != FI_WAIT_SET)
		return 0;
	fd = weft_wait_fd(obj->wait);
	if (fd < 0)
		return fd;
	if (obj->kind != FI_WAIT_SET)
		return 0;
	obj->in_set = (struct weft_set_member){ .fd = fd,
						.echo = &obj->wait->echo,
						.look = look_for_set };
	return weft_waitset_join(&obj->in_set, set, fabric);
}

void weft_waitobj_stop(struct weft_waitobj *obj)
{
	weft_waitset_leave(&obj->in_set);
}
