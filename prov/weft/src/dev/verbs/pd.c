/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/pd.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"

/*
 * How often to check that the adapter's device node exists. Some drivers raise no event on removal,
 * and wait until their last user has closed.
 */
#define REMOVAL_CHECK_PERIOD (2 * WEFT_SECOND)

enum actions { RECHECK_PORT = 1 << 0, REOPEN = 1 << 1 };

struct weft_ib_device {
	struct weft_list entry;
	struct weft_list refs;
	struct ibv_context *context;
	struct ibv_pd *pd;
	const void *domain;
	bool dead;
	bool death_reported; /* all references have been notified that the adapter is dead */
};

/* This list, and all state that references share, is protected by weft_library_enter(). */
static struct weft_list open_devices = { &open_devices, &open_devices };

/*
 * In a forked child, replaces all uverbs mappings with zero pages, which keeps stale pointers
 * harmless. libibverbs does not say which mappings belong to which context, so all are replaced; a
 * child may not use any context of its parent anyway.
 */
static void drop_adapter_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL;
	size_t size = 0;

	if (!maps)
		return;
	while (getline(&line, &size, maps) > 0) {
		char *dash;
		const uintptr_t start = strtoumax(line, &dash, 16);

		if (!strstr(line, " /dev/infiniband/uverbs"))
			continue;
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is the kernel's own figure */
		(void)mmap((void *)start, strtoumax(dash + 1, NULL, 16) - start,
			   PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	}
	free(line);
	fclose(maps);
}

/*
 * Closes a forked child's copies of the adapter's descriptors and mappings. The kernel keeps a
 * context's queue pairs and registrations while any process holds one of those, and a child must
 * not let peers write to a dead parent's regions.
 */
static void release_in_child(bool owns_fds)
{
	if (!owns_fds)
		weft_list_init(&open_devices);
	if (weft_list_empty(&open_devices))
		return;
	weft_list_each(node, &open_devices) {
		struct weft_ib_device *ib_dev = weft_container(node, struct weft_ib_device, entry);

		close(ib_dev->context->cmd_fd);
		close(ib_dev->context->async_fd);
	}
	weft_list_init(&open_devices);
	drop_adapter_mappings();
}

__attribute__((constructor)) static void hook_fork(void)
{
	static struct weft_child_hook hook = { .reset = release_in_child };

	weft_child_hook_add(&hook);
}

struct weft_ib_hints weft_ib_hints_of(const struct weft_transport *transport)
{
	const uint16_t pkey = (uint16_t)transport->creds.job_key;

	return (struct weft_ib_hints){
		.addr = &transport->addr,
		.pkey = transport->creds.job_key == weft_job_key_of_partition(pkey) ? pkey : 0
	};
}

static struct ibv_context *open_by_name(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	if (!devices)
		return NULL;
	for (size_t i = 0; devices[i] && !context; i++) {
		if (!strcmp(ibv_get_device_name(devices[i]), name))
			context = ibv_open_device(devices[i]);
	}
	ibv_free_device_list(devices);
	return context;
}

static void close_if_unused(struct weft_ib_device *ib_dev)
{
	if (!weft_list_empty(&ib_dev->refs))
		return;
	if (ib_dev->pd)
		ibv_dealloc_pd(ib_dev->pd);
	if (ib_dev->context)
		ibv_close_device(ib_dev->context);
	weft_list_remove(&ib_dev->entry);
	free(ib_dev);
}

static struct weft_ib_device *open_device(const void *domain, const char *name)
{
	struct weft_ib_device *ib_dev = malloc(sizeof(*ib_dev));

	if (!ib_dev)
		return NULL;
	*ib_dev = (struct weft_ib_device){ .context = open_by_name(name), .domain = domain };
	weft_list_init(&ib_dev->refs);
	weft_list_append(&open_devices, &ib_dev->entry);
	if (ib_dev->context && !fcntl(ib_dev->context->async_fd, F_SETFL, O_NONBLOCK))
		ib_dev->pd = ibv_alloc_pd(ib_dev->context);
	if (ib_dev->pd)
		return ib_dev;
	close_if_unused(ib_dev);
	return NULL;
}

static struct weft_ib_device *get_device(const void *domain, const char *name)
{
	weft_list_each(node, &open_devices) {
		struct weft_ib_device *ib_dev = weft_container(node, struct weft_ib_device, entry);

		if (ib_dev->domain == domain && !ib_dev->dead &&
		    !strcmp(ibv_get_device_name(ib_dev->context->device), name))
			return ib_dev;
	}
	return open_device(domain, name);
}

bool weft_pins_survive_fork(void)
{
	bool survive;

	weft_library_enter();
	survive = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
	weft_library_leave();
	return survive;
}

/*
 * Enables libibverbs's fork protection if the kernel needs it. Without that, after a fork() on an
 * old kernel, copy-on-write would leave the adapter with the child's copy of the queues.
 */
static bool prepare_for_fork(void)
{
	if (ibv_is_fork_initialized() != IBV_FORK_DISABLED || !ibv_fork_init())
		return true;
	weft_warn(EP_CTRL, "the verbs device needs RDMAV_FORK_SAFE=1 on this kernel\n");
	return false;
}

static bool take_ref(struct weft_pd_ref *pd_ref)
{
	weft_library_enter();
	if (prepare_for_fork())
		pd_ref->ib_dev = get_device(pd_ref->transport->domain, pd_ref->ib_port.adapter);
	if (pd_ref->ib_dev)
		weft_list_append(&pd_ref->ib_dev->refs, &pd_ref->entry);
	weft_library_leave();
	return pd_ref->ib_dev;
}

static void set_timer(const struct weft_pd_ref *pd_ref, uint64_t wait)
{
	const struct itimerspec timer = { weft_timespec(REMOVAL_CHECK_PERIOD),
					  weft_timespec(wait) };

	timerfd_settime(pd_ref->timer_fd, 0, &timer, NULL);
}

void weft_pd_ref_wake(const struct weft_pd_ref *pd_ref)
{
	set_timer(pd_ref, 1);
}

/*
 * Adds the event and timer descriptors to alt_control_fd. async_fd is duplicated, because one
 * transport may have two references to an adapter, and epoll accepts a descriptor only once.
 */
static int add_to_epoll(struct weft_pd_ref *pd_ref)
{
	struct weft_transport *transport = pd_ref->transport;
	int ret;

	pd_ref->async_fd = WEFT_FD(fcntl(pd_ref->context->async_fd, F_DUPFD_CLOEXEC, 0));
	if (pd_ref->async_fd < 0)
		return pd_ref->async_fd;
	ret = weft_epoll_set(transport->alt_control_fd, EPOLL_CTL_ADD, pd_ref->async_fd, EPOLLIN,
			     &transport->udp_event);
	return ret ? ret :
		     weft_epoll_set(transport->alt_control_fd, EPOLL_CTL_ADD, pd_ref->timer_fd,
				    EPOLLIN, &transport->udp_event);
}

int weft_pd_ref_open(struct weft_pd_ref *pd_ref, struct weft_transport *transport,
		     const struct weft_ib_hints *hints)
{
	int ret;

	*pd_ref = (struct weft_pd_ref){ .transport = transport, .async_fd = -1 };
	ret = weft_ib_port_choose(hints, &pd_ref->ib_port);
	if (ret)
		return ret;
	pd_ref->timer_fd = weft_timer_open();
	if (pd_ref->timer_fd < 0)
		return pd_ref->timer_fd;
	set_timer(pd_ref, REMOVAL_CHECK_PERIOD);
	if (!take_ref(pd_ref)) {
		weft_fd_close(&pd_ref->timer_fd);
		return -FI_ENODEV;
	}
	pd_ref->context = pd_ref->ib_dev->context;
	pd_ref->pd = pd_ref->ib_dev->pd;
	ret = add_to_epoll(pd_ref);
	if (ret)
		weft_pd_ref_close(pd_ref);
	return ret;
}

void weft_pd_ref_close(struct weft_pd_ref *pd_ref)
{
	if (!pd_ref->pd)
		return;
	weft_epoll_set(pd_ref->transport->alt_control_fd, EPOLL_CTL_DEL, pd_ref->async_fd, 0, NULL);
	weft_epoll_set(pd_ref->transport->alt_control_fd, EPOLL_CTL_DEL, pd_ref->timer_fd, 0, NULL);
	weft_fd_close(&pd_ref->async_fd);
	weft_library_enter();
	weft_list_remove(&pd_ref->entry);
	close_if_unused(pd_ref->ib_dev);
	weft_library_leave();
	weft_fd_close(&pd_ref->timer_fd);
	pd_ref->pd = NULL;
}

/*
 * Returns what an asynchronous event requires of the adapter's users. Queue-pair events are
 * ignored: those errors also show in the completions of the queue pair or of its peer.
 */
static unsigned int action_for(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_SM_CHANGE:
		return RECHECK_PORT;
	case IBV_EVENT_CLIENT_REREGISTER:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		return REOPEN;
	default:
		return 0;
	}
}

static void notify_refs(struct weft_ib_device *ib_dev, unsigned int actions)
{
	weft_list_each(node, &ib_dev->refs) {
		struct weft_pd_ref *pd_ref = weft_container(node, struct weft_pd_ref, entry);

		pd_ref->pending_actions |= actions;
		weft_pd_ref_wake(pd_ref);
	}
}

static void read_events(struct weft_ib_device *ib_dev)
{
	struct ibv_async_event event;
	unsigned int actions = 0;

	while (!ibv_get_async_event(ib_dev->context, &event)) {
		if (action_for(event.event_type))
			weft_info(EP_CTRL, "%s reports: %s\n",
				  ibv_get_device_name(ib_dev->context->device),
				  ibv_event_type_str(event.event_type));
		actions |= action_for(event.event_type);
		ib_dev->dead |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		ibv_ack_async_event(&event);
	}
	/* The async_fd of a removed adapter stays readable, and reading it fails. */
	ib_dev->dead |= errno != EAGAIN && errno != EINTR;
	if (actions || (ib_dev->dead && !ib_dev->death_reported))
		notify_refs(ib_dev, ib_dev->dead ? REOPEN : actions);
	ib_dev->death_reported = ib_dev->dead;
}

bool weft_pd_ref_check(struct weft_pd_ref *pd_ref, const struct weft_ib_hints *hints)
{
	struct weft_ib_device *ib_dev = pd_ref->ib_dev;
	unsigned int actions;
	uint64_t ticks;

	weft_library_enter();
	if (read(pd_ref->timer_fd, &ticks, sizeof(ticks)) > 0)
		ib_dev->dead |= access(ib_dev->context->device->dev_path, F_OK) && errno == ENOENT;
	read_events(ib_dev);
	actions = pd_ref->pending_actions;
	pd_ref->pending_actions = 0;
	weft_library_leave();
	return !actions || (actions == RECHECK_PORT &&
			    weft_ib_port_unchanged(pd_ref->context, hints, &pd_ref->ib_port));
}
