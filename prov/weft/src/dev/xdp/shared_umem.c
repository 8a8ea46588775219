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

/* How long to retry attaching: the previous users' program takes a moment to detach. */
#define ATTACH_TIMEOUT WEFT_SECOND

/*
 * Returns the list of this process's shared UMEMs. A second endpoint copies the descriptors of the
 * first, and so waits for no other process. The list is protected by weft_fds_lock(), which is safe
 * across fork().
 */
static struct weft_list *process_list(void)
{
	static struct weft_list list;
	static unsigned int generation;

	if (!list.next || generation != weft_process_generation())
		weft_list_init(&list);
	generation = weft_process_generation();
	return &list;
}

static int copy(struct weft_shared_umem *shared, const struct weft_shared_umem *other)
{
	shared->layout = other->layout;
	for (size_t i = 0; i < WEFT_SHARED_FDS; i++) {
		shared->fds[i] = weft_fd_track(fcntl(other->fds[i], F_DUPFD_CLOEXEC, 0));
		if (shared->fds[i] < 0)
			return shared->fds[i];
	}
	return 0;
}

static int join_in_process(struct weft_shared_umem *shared, int ifindex)
{
	int ret = -EAGAIN;

	weft_fds_lock();
	weft_list_each(node, process_list()) {
		const struct weft_shared_umem *other = weft_container(node, struct weft_shared_umem,
								      entry);

		if (other->host == shared->host && other->layout.ifindex == ifindex) {
			ret = copy(shared, other);
			break;
		}
	}
	weft_fds_unlock();
	return ret;
}

static int set_fd(struct weft_shared_umem *shared, enum weft_shared_umem_fd which, int fd)
{
	shared->fds[which] = fd;
	return fd < 0 ? fd : 0;
}

static int attach(struct weft_umem_layout *layout, int program)
{
	const uint64_t deadline = weft_now() + ATTACH_TIMEOUT;

	for (;;) {
		const int link = weft_xdp_attach(program, layout->ifindex, layout->generic);

		if (link == -EBUSY && weft_now() < deadline)
			weft_sleep_ns(WEFT_MS);
		else if (link < 0 && link != -EBUSY && link != -EMFILE && !layout->generic)
			weft_umem_layout_set_generic(layout);
		else
			return link;
	}
}

static int install_program(struct weft_shared_umem *shared)
{
	struct weft_umem_layout *layout = &shared->layout;
	int program, ret = set_fd(shared, WEFT_SHARED_PORTS_MAP, weft_xdp_ports_map());

	if (!ret)
		ret = set_fd(shared, WEFT_SHARED_XSKMAP,
			     weft_xdp_sockets_map(layout->slots * layout->queues));
	if (ret)
		return ret;
	program = weft_xdp_load_program(shared->fds[WEFT_SHARED_PORTS_MAP],
					shared->fds[WEFT_SHARED_XSKMAP], layout->queues);
	ret = program < 0 ? program : set_fd(shared, WEFT_SHARED_BPF_LINK, attach(layout, program));
	weft_fd_close(&program);
	return ret;
}

static int create_store(struct weft_shared_umem *shared)
{
	int ends[2];
	const int ret = WEFT_FD_PAIR(ends,
				     socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));

	shared->fds[WEFT_SHARED_STORE_IN] = ends[0];
	shared->fds[WEFT_SHARED_STORE_OUT] = ends[1];
	return ret;
}

static int create(struct weft_shared_umem *shared, const struct weft_netdev *dev)
{
	int ret = set_fd(shared, WEFT_SHARED_LISTENER, weft_fd_server_listen(dev->index));

	if (ret)
		return ret == -EADDRINUSE ? -EAGAIN : ret;
	shared->creator = true;
	shared->layout = weft_umem_layout_choose(dev);
	ret = install_program(shared);
	if (!ret)
		ret = set_fd(shared, WEFT_SHARED_MEMFD,
			     weft_memfd_create("weft-xdp", weft_umem_total_size(&shared->layout)));
	return ret ? ret : create_store(shared);
}

static int join_or_create(struct weft_shared_umem *shared, const struct weft_netdev *dev)
{
	const uint64_t deadline = weft_now() + WEFT_SHARED_JOIN_TIMEOUT;

	for (; weft_now() < deadline; weft_sleep_ns(WEFT_MS)) {
		int ret = join_in_process(shared, dev->index);

		if (ret == -EAGAIN)
			ret = weft_fd_server_fetch(shared, dev->index, deadline);
		if (ret == -EAGAIN)
			ret = create(shared, dev);
		if (ret != -EAGAIN)
			return ret;
	}
	return -ETIMEDOUT;
}

int weft_shared_umem_join(struct weft_shared_umem *shared, uint64_t host,
			  const struct weft_netdev *dev)
{
	void *memory = NULL;
	int ret;

	*shared = (struct weft_shared_umem){ .host = host, .epoll_fd = -1 };
	memset(shared->fds, -1, sizeof(shared->fds));
	weft_list_init(&shared->entry);
	weft_list_init(&shared->clients);
	ret = join_or_create(shared, dev);
	if (!ret)
		ret = weft_memfd_map(shared->fds[WEFT_SHARED_MEMFD],
				     weft_umem_total_size(&shared->layout), &memory);
	shared->memory = memory;
	return ret;
}

int weft_shared_umem_serve(struct weft_shared_umem *shared, int epoll_fd, void *context)
{
	/*
	 * Edge-triggered: a process that is out of descriptors, and so cannot accept, would
	 * otherwise be woken forever.
	 */
	const int ret = weft_epoll_set(epoll_fd, EPOLL_CTL_ADD, shared->fds[WEFT_SHARED_LISTENER],
				       EPOLLIN | EPOLLET, context);

	if (ret)
		return ret;
	shared->epoll_fd = epoll_fd;
	shared->context = context;
	weft_fds_lock();
	weft_list_append(process_list(), &shared->entry);
	weft_fds_unlock();
	return 0;
}

void weft_shared_umem_leave(struct weft_shared_umem *shared)
{
	weft_fds_lock();
	weft_list_detach(&shared->entry);
	weft_fds_unlock();
	weft_fd_server_drop_clients(shared);
	if (shared->epoll_fd >= 0)
		weft_epoll_set(shared->epoll_fd, EPOLL_CTL_DEL, shared->fds[WEFT_SHARED_LISTENER],
			       0, NULL);
	if (shared->memory)
		munmap(shared->memory, weft_umem_total_size(&shared->layout));
	for (size_t i = 0; i < WEFT_SHARED_FDS; i++)
		weft_fd_close_unlocked(&shared->fds[i]);
}
