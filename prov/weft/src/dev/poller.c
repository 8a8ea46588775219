/* SPDX-License-Identifier: BSD-2-Clause */
/* A poller's descriptors, its control events and its timers. */
#include "dev/poller.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "base/os/fd.h"
#include "base/os/spare_fd.h"
#include "dev/memfd.h"

/* Events in one weft_poller_control(), during which the user's other threads are kept out. */
#define EVENTS_MAX 256

static int store_fd(int *slot, int fd)
{
	*slot = fd;
	return fd < 0 ? fd : 0;
}

static int open_descriptors(struct weft_poller *poller)
{
	void *doorbell = NULL;
	int ret = store_fd(&poller->control_fd, weft_epoll_open());

	if (!ret)
		ret = store_fd(&poller->data_fd, weft_epoll_open());
	if (!ret)
		ret = store_fd(&poller->wake_fd, weft_event_open());
	if (!ret)
		ret = store_fd(&poller->timer_fd, weft_timer_open());
	if (!ret)
		ret = store_fd(&poller->doorbell_fd,
			       weft_memfd_create("weft-bell", sizeof(*poller->doorbell)));
	if (!ret)
		ret = weft_memfd_map(poller->doorbell_fd, sizeof(*poller->doorbell), &doorbell);
	poller->doorbell = doorbell;
	if (!ret)
		ret = weft_epoll_set(poller->data_fd, EPOLL_CTL_ADD, poller->wake_fd, EPOLLIN,
				     &poller->wake_fd);
	if (!ret)
		ret = weft_poller_watch(poller, EPOLL_CTL_ADD, poller->timer_fd, EPOLLIN,
					&poller->timer_event);
	return ret;
}

/* Setting a timerfd also clears an expiry that has not been read. */
static void set_timer_fd(struct weft_poller *poller)
{
	const uint64_t when = poller->timers.count ? poller->timers.nodes[0]->key : WEFT_NEVER;
	/* A time of 0 stops the timer. */
	const struct itimerspec once = { .it_value = weft_timespec(when == WEFT_NEVER ? 0 :
											when | 1) };

	if (when == poller->timer_expiry)
		return;
	poller->timer_expiry = when;
	timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME, &once, NULL);
}

/* The count bounds the loop, since a timer may set itself to a time that has passed. */
static void run_timers(struct weft_event *event)
{
	struct weft_poller *poller = weft_container(event, struct weft_poller, timer_event);
	const uint64_t now = weft_now();
	struct weft_heap_node *node;

	poller->expiring = true;
	for (size_t left = poller->timers.count;
	     left && (node = weft_heap_min(&poller->timers, now)); left--) {
		struct weft_timer *timer = weft_container(node, struct weft_timer, node);

		weft_heap_set_key(&poller->timers, node, WEFT_NEVER);
		timer->expire(timer);
	}
	poller->expiring = false;
	set_timer_fd(poller);
}

int weft_poller_open(struct weft_poller *poller, void (*lazy_ended)(struct weft_poller *poller))
{
	int ret = weft_spare_fd_get();

	if (ret)
		return ret;
	*poller = (struct weft_poller){
		.polls_until_progress = 1,
		.progress_interval = 1,
		.lazy_ended = lazy_ended,
		.timer_expiry = WEFT_NEVER,
		.timer_event.handle = run_timers,
		.control_fd = -1,
		.data_fd = -1,
		.wake_fd = -1,
		.timer_fd = -1,
		.doorbell_fd = -1,
	};
	weft_list_init(&poller->ready);
	weft_list_init(&poller->polled);
	weft_list_init(&poller->failed);
	weft_list_init(&poller->bounce_holders);
	ret = open_descriptors(poller);
	if (ret)
		weft_poller_close(poller);
	return ret;
}

void weft_poller_close(struct weft_poller *poller)
{
	if (poller->doorbell)
		munmap(poller->doorbell, sizeof(*poller->doorbell));
	weft_fd_close(&poller->doorbell_fd);
	weft_fd_close(&poller->timer_fd);
	weft_fd_close(&poller->wake_fd);
	weft_fd_close(&poller->data_fd);
	weft_fd_close(&poller->control_fd);
	weft_heap_fini(&poller->timers);
	free(poller->rings);
	weft_spare_fd_put();
}

/* Takes one event at a time, because handling one may free the object that another refers to. */
void weft_poller_control(struct weft_poller *poller)
{
	struct epoll_event ready;

	for (int i = 0; i < EVENTS_MAX && epoll_wait(poller->control_fd, &ready, 1, 0) == 1; i++) {
		struct weft_event *event = ready.data.ptr;

		event->handle(event);
	}
}

int weft_poller_watch(const struct weft_poller *poller, int op, int fd, uint32_t events,
		      struct weft_event *event)
{
	return weft_epoll_set(poller->control_fd, op, fd, events, event);
}

void weft_poller_unwatch(const struct weft_poller *poller, int fd)
{
	if (fd >= 0)
		weft_epoll_set(poller->control_fd, EPOLL_CTL_DEL, fd, 0, NULL);
}

int weft_timer_add(struct weft_poller *poller, struct weft_timer *timer,
		   void (*expire)(struct weft_timer *timer))
{
	timer->node = (struct weft_heap_node){ .key = WEFT_NEVER };
	if (!weft_heap_add(&poller->timers, &timer->node))
		return -FI_ENOMEM;
	timer->expire = expire;
	return 0;
}

void weft_timer_remove(struct weft_poller *poller, struct weft_timer *timer)
{
	if (!timer->expire)
		return;
	weft_timer_set(poller, timer, WEFT_NEVER);
	weft_heap_remove(&poller->timers, &timer->node);
	timer->expire = NULL;
}

void weft_timer_set(struct weft_poller *poller, struct weft_timer *timer, uint64_t when)
{
	weft_heap_set_key(&poller->timers, &timer->node, when);
	if (!poller->expiring)
		set_timer_fd(poller);
}

void weft_poller_add_polled(struct weft_poller *poller, struct weft_polled *polled)
{
	if (!weft_list_empty(&polled->entry))
		return;
	weft_list_append(&poller->polled, &polled->entry);
	poller->polled_count++;
}

void weft_poller_remove_polled(struct weft_poller *poller, struct weft_polled *polled)
{
	poller->polled_count -= !weft_list_empty(&polled->entry);
	weft_list_detach(&polled->entry);
}
