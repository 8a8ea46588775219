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

/* Some drivers tell nobody of a removal, and wait until their last user has gone. */
#define ROLL_CALL (2 * WEFT_SECOND)

enum news { LOOK_AGAIN = 1 << 0, START_AGAIN = 1 << 1 };

struct weft_nic {
	struct weft_list link;
	struct weft_list tenancies;
	struct ibv_context *context;
	struct ibv_pd *pd;
	const void *domain;
	bool dead;
	bool mourned; /* its tenants have been told so */
};

/* This, and all that is shared, is used only between weft_library_enter() and its leave. */
static struct weft_list nics = { &nics, &nics };

/*
 * libibverbs does not tell which mappings are a context's, so this takes all of them; no child may
 * use a context of its parent's. Zero pages take their place, which keeps stale pointers harmless.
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
 * The kernel keeps a context's queue pairs and registrations for as long as any process has its
 * descriptor or one of its mappings. A child must not let peers write to a dead parent's regions.
 */
static void release_in_child(bool owns_fds)
{
	if (!owns_fds)
		weft_list_init(&nics);
	if (weft_list_empty(&nics))
		return;
	weft_list_each(node, &nics) {
		struct weft_nic *nic = weft_container(node, struct weft_nic, link);

		close(nic->context->cmd_fd);
		close(nic->context->async_fd);
	}
	weft_list_init(&nics);
	drop_adapter_mappings();
}

__attribute__((constructor)) static void hook_fork(void)
{
	static struct weft_child_hook hook = { .reset = release_in_child };

	weft_child_hook_add(&hook);
}

struct weft_wish weft_wish_of(const struct weft_port *port)
{
	const uint16_t pkey = (uint16_t)port->pass.job;

	return (struct weft_wish){ .addr = &port->addr,
				   .pkey = port->pass.job == weft_job_of_partition(pkey) ? pkey :
											   0 };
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

static void close_if_vacant(struct weft_nic *nic)
{
	if (!weft_list_empty(&nic->tenancies))
		return;
	if (nic->pd)
		ibv_dealloc_pd(nic->pd);
	if (nic->context)
		ibv_close_device(nic->context);
	weft_list_remove(&nic->link);
	free(nic);
}

static struct weft_nic *open_nic(const void *domain, const char *name)
{
	struct weft_nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	*nic = (struct weft_nic){ .context = open_by_name(name), .domain = domain };
	weft_list_init(&nic->tenancies);
	weft_list_append(&nics, &nic->link);
	if (nic->context && !fcntl(nic->context->async_fd, F_SETFL, O_NONBLOCK))
		nic->pd = ibv_alloc_pd(nic->context);
	if (nic->pd)
		return nic;
	close_if_vacant(nic);
	return NULL;
}

static struct weft_nic *find_nic(const void *domain, const char *name)
{
	weft_list_each(node, &nics) {
		struct weft_nic *nic = weft_container(node, struct weft_nic, link);

		if (nic->domain == domain && !nic->dead &&
		    !strcmp(ibv_get_device_name(nic->context->device), name))
			return nic;
	}
	return open_nic(domain, name);
}

bool weft_pins_survive_fork(void)
{
	bool survive;

	weft_library_enter();
	survive = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
	weft_library_leave();
	return survive;
}

/* On an old kernel, a fork would leave the adapter with the child's copy of the queues. */
static bool prepare_for_fork(void)
{
	if (ibv_is_fork_initialized() != IBV_FORK_DISABLED || !ibv_fork_init())
		return true;
	weft_warn(EP_CTRL, "the verbs device needs RDMAV_FORK_SAFE=1 on this kernel\n");
	return false;
}

static bool move_in(struct weft_tenancy *tenancy)
{
	weft_library_enter();
	if (prepare_for_fork())
		tenancy->nic = find_nic(tenancy->port->domain, tenancy->berth.adapter);
	if (tenancy->nic)
		weft_list_append(&tenancy->nic->tenancies, &tenancy->link);
	weft_library_leave();
	return tenancy->nic;
}

static void call_in(const struct weft_tenancy *tenancy, uint64_t wait)
{
	const struct itimerspec timer = { weft_timespec(ROLL_CALL), weft_timespec(wait) };

	timerfd_settime(tenancy->timer_fd, 0, &timer, NULL);
}

void weft_tenancy_wake(const struct weft_tenancy *tenancy)
{
	call_in(tenancy, 1);
}

/* Two tenancies of one port may have the same adapter, and each needs a descriptor of its own. */
static int enrol(struct weft_tenancy *tenancy)
{
	struct weft_port *port = tenancy->port;
	int ret;

	tenancy->events_fd = WEFT_FD(fcntl(tenancy->context->async_fd, F_DUPFD_CLOEXEC, 0));
	if (tenancy->events_fd < 0)
		return tenancy->events_fd;
	ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, tenancy->events_fd, EPOLLIN,
			     &port->net);
	return ret ? ret :
		     weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, tenancy->timer_fd, EPOLLIN,
				    &port->net);
}

int weft_tenancy_begin(struct weft_tenancy *tenancy, struct weft_port *port,
		       const struct weft_wish *wish)
{
	int ret;

	*tenancy = (struct weft_tenancy){ .port = port, .events_fd = -1 };
	ret = weft_berth_choose(wish, &tenancy->berth);
	if (ret)
		return ret;
	tenancy->timer_fd = weft_timer_open();
	if (tenancy->timer_fd < 0)
		return tenancy->timer_fd;
	call_in(tenancy, ROLL_CALL);
	if (!move_in(tenancy)) {
		weft_fd_close(&tenancy->timer_fd);
		return -FI_ENODEV;
	}
	tenancy->context = tenancy->nic->context;
	tenancy->pd = tenancy->nic->pd;
	ret = enrol(tenancy);
	if (ret)
		weft_tenancy_end(tenancy);
	return ret;
}

void weft_tenancy_end(struct weft_tenancy *tenancy)
{
	if (!tenancy->pd)
		return;
	weft_epoll_set(tenancy->port->control_fd, EPOLL_CTL_DEL, tenancy->events_fd, 0, NULL);
	weft_epoll_set(tenancy->port->control_fd, EPOLL_CTL_DEL, tenancy->timer_fd, 0, NULL);
	weft_fd_close(&tenancy->events_fd);
	weft_library_enter();
	weft_list_remove(&tenancy->link);
	close_if_vacant(tenancy->nic);
	weft_library_leave();
	weft_fd_close(&tenancy->timer_fd);
	tenancy->pd = NULL;
}

/* A queue pair's own troubles show in its completions, or in its peer's. */
static unsigned int news_of(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_SM_CHANGE:
		return LOOK_AGAIN;
	case IBV_EVENT_CLIENT_REREGISTER:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		return START_AGAIN;
	default:
		return 0;
	}
}

static void spread(struct weft_nic *nic, unsigned int news)
{
	weft_list_each(node, &nic->tenancies) {
		struct weft_tenancy *tenancy = weft_container(node, struct weft_tenancy, link);

		tenancy->news |= news;
		weft_tenancy_wake(tenancy);
	}
}

static void read_events(struct weft_nic *nic)
{
	struct ibv_async_event event;
	unsigned int news = 0;

	while (!ibv_get_async_event(nic->context, &event)) {
		if (news_of(event.event_type))
			weft_info(EP_CTRL, "%s reports: %s\n",
				  ibv_get_device_name(nic->context->device),
				  ibv_event_type_str(event.event_type));
		news |= news_of(event.event_type);
		nic->dead |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		ibv_ack_async_event(&event);
	}
	/* The descriptor of an adapter that has been removed fails, and stays readable. */
	nic->dead |= errno != EAGAIN && errno != EINTR;
	if (news || (nic->dead && !nic->mourned))
		spread(nic, nic->dead ? START_AGAIN : news);
	nic->mourned = nic->dead;
}

bool weft_tenancy_lasts(struct weft_tenancy *tenancy, const struct weft_wish *wish)
{
	struct weft_nic *nic = tenancy->nic;
	unsigned int news;
	uint64_t ticks;

	weft_library_enter();
	if (read(tenancy->timer_fd, &ticks, sizeof(ticks)) > 0)
		nic->dead |= access(nic->context->device->dev_path, F_OK) && errno == ENOENT;
	read_events(nic);
	news = tenancy->news;
	tenancy->news = 0;
	weft_library_leave();
	return !news ||
	       (news == LOOK_AGAIN && weft_berth_holds(tenancy->context, wish, &tenancy->berth));
}
