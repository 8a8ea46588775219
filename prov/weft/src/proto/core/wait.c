/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/wait.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "base/os/fd.h"
#include "proto/core/ep.h"

int weft_wait_init(struct weft_wait *wait, struct weft_engines *engines, bool may_sleep)
{
	*wait = (struct weft_wait){
		.may_sleep = may_sleep, .fd = -1, .event = -1, .set_event = -1
	};
	return weft_member_init(engines, &wait->member);
}

void weft_wait_fini(struct weft_wait *wait, struct weft_engines *engines)
{
	weft_member_fini(engines, &wait->member);
	weft_fd_close(&wait->fd);
	weft_fd_close(&wait->event);
	free(wait->eps);
}

static int add_to_epoll(const struct weft_wait *wait, int fd)
{
	return weft_epoll_set(wait->fd, EPOLL_CTL_ADD, fd, EPOLLIN, NULL);
}

static uint32_t index_of(const struct weft_wait *wait, const struct weft_ep *ep)
{
	uint32_t i = 0;

	while (i < wait->ep_count && wait->eps[i] != ep)
		i++;
	return i;
}

int weft_wait_attach(struct weft_wait *wait, struct weft_ep *ep)
{
	struct weft_ep **eps;
	int ret;

	if (index_of(wait, ep) < wait->ep_count)
		return 0;
	eps = realloc(wait->eps, (wait->ep_count + 1) * sizeof(struct weft_ep *));
	if (!eps)
		return -FI_ENOMEM;
	wait->eps = eps;
	ret = wait->fd < 0 ? 0 : add_to_epoll(wait, ep->transport.data_fd);
	if (ret)
		return ret;
	eps[wait->ep_count++] = ep;
	/* Wake sleeping threads, so that they arm the new endpoint too. */
	weft_wait_changed(wait);
	return 0;
}

void weft_wait_detach(struct weft_wait *wait, struct weft_ep *ep)
{
	const uint32_t i = index_of(wait, ep);

	if (i == wait->ep_count)
		return;
	wait->eps[i] = wait->eps[--wait->ep_count];
	if (wait->fd >= 0)
		weft_epoll_set(wait->fd, EPOLL_CTL_DEL, ep->transport.data_fd, 0, NULL);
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
	for (uint32_t i = 0; i < wait->ep_count && !ret; i++)
		ret = add_to_epoll(wait, wait->eps[i]->transport.data_fd);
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
