/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/shared_umem.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "dev/memfd.h"
#include "dev/xdp/program.h"

/* A site that has just ended takes a moment to let go of the interface. */
#define ATTACH_PATIENCE WEFT_SECOND

/*
 * A second endpoint of this process copies the descriptors of the first, and so waits for no other
 * process. The list is under the descriptors' lock, which fork() respects.
 */
static struct weft_list *open_sites(void)
{
	static struct weft_list sites;
	static unsigned int generation;

	if (!sites.next || generation != weft_process_generation())
		weft_list_init(&sites);
	generation = weft_process_generation();
	return &sites;
}

static int copy(struct weft_site *site, const struct weft_site *other)
{
	site->plan = other->plan;
	for (size_t i = 0; i < WEFT_SITE_FDS; i++) {
		site->fds[i] = weft_fd_track(fcntl(other->fds[i], F_DUPFD_CLOEXEC, 0));
		if (site->fds[i] < 0)
			return site->fds[i];
	}
	return 0;
}

static int join_here(struct weft_site *site, int index)
{
	int ret = -EAGAIN;

	weft_fds_lock();
	weft_list_each(node, open_sites()) {
		const struct weft_site *other = weft_container(node, struct weft_site, link);

		if (other->host == site->host && other->plan.index == index) {
			ret = copy(site, other);
			break;
		}
	}
	weft_fds_unlock();
	return ret;
}

static int keep(struct weft_site *site, enum weft_site_fd which, int fd)
{
	site->fds[which] = fd;
	return fd < 0 ? fd : 0;
}

static int attach(struct weft_plan *plan, int program)
{
	const uint64_t deadline = weft_now() + ATTACH_PATIENCE;

	for (;;) {
		const int link = weft_xdp_attach(program, plan->index, plan->generic);

		if (link == -EBUSY && weft_now() < deadline)
			weft_nap(WEFT_MS);
		else if (link < 0 && link != -EBUSY && link != -EMFILE && !plan->generic)
			weft_plan_go_generic(plan);
		else
			return link;
	}
}

static int install_program(struct weft_site *site)
{
	struct weft_plan *plan = &site->plan;
	int program, ret = keep(site, WEFT_SITE_PORTS, weft_xdp_ports_map());

	if (!ret)
		ret = keep(site, WEFT_SITE_SOCKETS,
			   weft_xdp_sockets_map(plan->seats * plan->queues));
	if (ret)
		return ret;
	program = weft_xdp_program(site->fds[WEFT_SITE_PORTS], site->fds[WEFT_SITE_SOCKETS],
				   plan->queues);
	ret = program < 0 ? program : keep(site, WEFT_SITE_LINK, attach(plan, program));
	weft_fd_close(&program);
	return ret;
}

static int make_depot(struct weft_site *site)
{
	int ends[2];
	const int ret = WEFT_FD_PAIR(ends,
				     socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));

	site->fds[WEFT_SITE_DEPOT_IN] = ends[0];
	site->fds[WEFT_SITE_DEPOT_OUT] = ends[1];
	return ret;
}

static int found(struct weft_site *site, const struct weft_netdev *dev)
{
	int ret = keep(site, WEFT_SITE_DOOR, weft_door_make(dev->index));

	if (ret)
		return ret == -EADDRINUSE ? -EAGAIN : ret;
	site->founder = true;
	site->plan = weft_plan_make(dev);
	ret = install_program(site);
	if (!ret)
		ret = keep(site, WEFT_SITE_MEMORY,
			   weft_memfd_create("weft-xdp", weft_plan_memory(&site->plan)));
	return ret ? ret : make_depot(site);
}

static int join_or_found(struct weft_site *site, const struct weft_netdev *dev)
{
	const uint64_t deadline = weft_now() + WEFT_SITE_PATIENCE;

	for (; weft_now() < deadline; weft_nap(WEFT_MS)) {
		int ret = join_here(site, dev->index);

		if (ret == -EAGAIN)
			ret = weft_door_knock(site, dev->index, deadline);
		if (ret == -EAGAIN)
			ret = found(site, dev);
		if (ret != -EAGAIN)
			return ret;
	}
	return -ETIMEDOUT;
}

int weft_site_enter(struct weft_site *site, uint64_t host, const struct weft_netdev *dev)
{
	void *memory = NULL;
	int ret;

	*site = (struct weft_site){ .host = host, .watcher = -1 };
	memset(site->fds, -1, sizeof(site->fds));
	weft_list_init(&site->link);
	weft_list_init(&site->callers);
	ret = join_or_found(site, dev);
	if (!ret)
		ret = weft_memfd_map(site->fds[WEFT_SITE_MEMORY], weft_plan_memory(&site->plan),
				     &memory);
	site->memory = memory;
	return ret;
}

int weft_site_open(struct weft_site *site, int watcher, void *context)
{
	/* By edge, or a member that has no descriptor to spare would be woken without end. */
	const int ret = weft_epoll_set(watcher, EPOLL_CTL_ADD, site->fds[WEFT_SITE_DOOR],
				       EPOLLIN | EPOLLET, context);

	if (ret)
		return ret;
	site->watcher = watcher;
	site->context = context;
	weft_fds_lock();
	weft_list_append(open_sites(), &site->link);
	weft_fds_unlock();
	return 0;
}

void weft_site_leave(struct weft_site *site)
{
	weft_fds_lock();
	weft_list_detach(&site->link);
	weft_fds_unlock();
	weft_door_dismiss(site);
	if (site->watcher >= 0)
		weft_epoll_set(site->watcher, EPOLL_CTL_DEL, site->fds[WEFT_SITE_DOOR], 0, NULL);
	if (site->memory)
		munmap(site->memory, weft_plan_memory(&site->plan));
	for (size_t i = 0; i < WEFT_SITE_FDS; i++)
		weft_fd_close_slowly(&site->fds[i]);
}
