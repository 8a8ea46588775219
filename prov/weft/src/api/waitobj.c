/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/waitobj.h"

#include "proto/progress.h"

int weft_waitobj_check(enum fi_wait_obj wait_obj)
{
	if (weft_waitobj_has_fd(wait_obj) || wait_obj == FI_WAIT_NONE || wait_obj == FI_WAIT_YIELD)
		return 0;
	return weft_refuse(CORE, FI_ENOSYS,
			   "wait_obj must be FI_WAIT_NONE, _UNSPEC, _FD or _YIELD, not %d\n",
			   wait_obj);
}

int weft_waitobj_prepare(struct weft_wait *wait, enum fi_wait_obj wait_obj)
{
	const int fd = wait_obj == FI_WAIT_FD ? weft_wait_fd(wait) : 0;

	return fd < 0 ? fd : 0;
}

int weft_waitobj_control(struct weft_wait *wait, enum fi_wait_obj wait_obj, int command, void *arg)
{
	struct weft_engine *engine;
	int fd;

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = weft_waitobj_has_fd(wait_obj) ? FI_WAIT_FD : wait_obj;
		return 0;
	}
	if (!weft_waitobj_has_fd(wait_obj))
		return -FI_ENODATA;
	engine = weft_visit(&wait->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	fd = weft_wait_fd(wait);
	weft_end_visit(engine);
	if (fd < 0)
		return fd;
	*(int *)arg = fd;
	return 0;
}

static int try_wait(struct weft_wait *wait, bool (*has_news)(struct weft_wait *wait))
{
	const int fd = weft_wait_fd(wait);

	if (fd < 0)
		return fd;
	/* A signal that came before this call must not be slept through. */
	if (wait->interrupt_pending) {
		wait->interrupt_pending = false;
		return -FI_EAGAIN;
	}
	weft_wait_poll(wait);
	return !has_news(wait) && weft_wait_arm(wait) ? 0 : -FI_EAGAIN;
}

int weft_waitobj_try(struct weft_wait *wait, enum fi_wait_obj wait_obj,
		     bool (*has_news)(struct weft_wait *wait))
{
	struct weft_engine *engine;
	int ret;

	if (!weft_waitobj_has_fd(wait_obj))
		return weft_refuse(CORE, FI_EINVAL,
				   "fi_trywait needs an object with a descriptor\n");
	engine = weft_enter(&wait->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	ret = try_wait(wait, has_news);
	weft_leave(engine);
	return ret;
}
