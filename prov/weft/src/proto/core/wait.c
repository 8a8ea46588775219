/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/wait.h"

#include <rdma/fi_errno.h>
#include <sys/epoll.h>

#include "base/os/fd.h"
#include "proto/core/group.h"

int weft_wait_init(struct weft_wait *wait, struct weft_engines *engines, bool may_sleep)
{
	*wait = (struct weft_wait){
		.may_sleep = may_sleep, .fd = -1, .event = -1, .set_event = -1
	};
	return weft_member_init(engines, &wait->member);
}

void weft_wait_fini(struct weft_wait *wait, struct weft_engines *engines)
{
	struct weft_engine *engine = weft_engine_of(&wait->member);

	/* An object that is alone in its engine has no group, and needs no lock. */
	if (engine->members.next != engine->members.prev) {
		weft_engine_lock_remote(&wait->member);
		while (wait->groups.count)
			weft_wait_detach(wait, weft_wait_group(wait, 0));
		weft_engine_unlock_remote(engine);
	}
	weft_member_fini(engines, &wait->member);
	weft_fd_close(&wait->fd);
	weft_fd_close(&wait->event);
	weft_ptr_set_fini(&wait->groups);
}

static int add_to_epoll(const struct weft_wait *wait, int fd)
{
	return weft_epoll_set(wait->fd, EPOLL_CTL_ADD, fd, EPOLLIN, NULL);
}

int weft_wait_attach(struct weft_wait *wait, struct weft_group *group)
{
	int ret = 0;

	if (!group || weft_ptr_set_has(&group->waits, wait))
		return 0;
	if (!weft_ptr_set_add(&wait->groups, group) || !weft_ptr_set_add(&group->waits, wait))
		ret = -FI_ENOMEM;
	else if (wait->fd >= 0)
		ret = add_to_epoll(wait, group->poller.data_fd);
	if (ret)
		weft_wait_detach(wait, group);
	/* Wake sleeping threads, so that they arm the new group too. */
	weft_wait_changed(wait);
	return ret;
}

void weft_wait_detach(struct weft_wait *wait, struct weft_group *group)
{
	weft_ptr_set_remove(&wait->groups, group);
	weft_ptr_set_remove(&group->waits, wait);
	if (wait->fd >= 0)
		weft_epoll_set(wait->fd, EPOLL_CTL_DEL, group->poller.data_fd, 0, NULL);
}

int weft_wait_fd(struct weft_wait *wait)
{
	int ret;

	if (wait->fd >= 0)
		return wait->fd;
	wait->fd = weft_epoll_open();
	if (wait->fd < 0)
		return wait->fd;
	wait->event = weft_event_open();
	ret = wait->event < 0 ? wait->event : add_to_epoll(wait, wait->event);
	for (uint32_t i = 0; i < wait->groups.count && !ret; i++)
		ret = add_to_epoll(wait, weft_wait_group(wait, i)->poller.data_fd);
	if (!ret)
		return wait->fd;
	weft_fd_close(&wait->event);
	weft_fd_close(&wait->fd);
	return ret;
}

void weft_wait_wake(struct weft_wait *wait)
{
	wait->armed = false;
	wait->wakeups_pending = wait->sleepers;
	weft_event_set(wait->event);
	if (wait->set_event >= 0)
		weft_event_set(wait->set_event);
}

void weft_wait_interrupt(struct weft_wait *wait)
{
	wait->interrupts++;
	wait->interrupt_pending = !wait->blocked;
	weft_wait_changed(wait);
}
