/* SPDX-License-Identifier: BSD-2-Clause */
/* Making AF_XDP sockets, and mapping their rings. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/socket.h"
#include "base/param.h"
#include "dev/xdp/xsk.h"

/* A site that is ending keeps the queues until the kernel has closed its sockets, one by one. */
#define BIND_PATIENCE (30 * WEFT_SECOND)
/* Enough that only the frames limit what is on its way. */
#define SEND_BUFFER (WEFT_XDP_TX_FRAMES * 2 * WEFT_XDP_FRAME_MAX)
#define BUSY_POLL_US 20
#define BUSY_POLL_BUDGET 64

static int size_ring(int fd, int ring, uint32_t entries)
{
	return weft_socket_set(fd, SOL_XDP, ring, (int)entries) ? 0 : -errno;
}

static uint32_t power_of_two(uint32_t least)
{
	return 1U << (32 - __builtin_clz(least - 1));
}

/* Both have room for all their frames, so neither is ever full. */
static uint32_t fill_size(const struct weft_plan *plan)
{
	return power_of_two(weft_plan_rx_frames(plan));
}

static uint32_t done_size(const struct weft_plan *plan)
{
	return power_of_two(weft_plan_tx_frames(plan));
}

/* The kernel sizes an array by a queue's first transmit ring, and fills it from them all. */
static uint32_t tx_size(const struct weft_plan *plan)
{
	return done_size(plan);
}

static bool sends(const struct weft_plan *plan, uint32_t seat, uint32_t queue)
{
	return seat % plan->tx_queues == queue;
}

static int new_socket(void)
{
	return WEFT_FD(socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0));
}

static int bind_to(int fd, int index, uint32_t queue, uint32_t flags, int first)
{
	const struct sockaddr_xdp name = { AF_XDP, (uint16_t)flags, (uint32_t)index, queue,
					   (uint32_t)first };

	return bind(fd, (const struct sockaddr *)&name, sizeof(name)) ? -errno : 0;
}

/* The flag is the newest of our needs, and is checked before the interface is looked for. */
bool weft_xdp_socket_modern(int fd)
{
	return bind_to(fd, 0, 0, XDP_USE_SG, 0) == -ENODEV;
}

static int add_rings(int fd, const struct weft_plan *plan, uint32_t seat, uint32_t queue)
{
	const int ret = size_ring(fd, XDP_RX_RING, plan->ring);

	if (ret || !sends(plan, seat, queue))
		return ret;
	weft_socket_set(fd, SOL_SOCKET, SO_SNDBUFFORCE, SEND_BUFFER);
	return size_ring(fd, XDP_TX_RING, tx_size(plan));
}

static int add_umem(int fd, const struct weft_plan *plan, const uint8_t *area)
{
	struct xdp_umem_reg umem;
	int ret;

	/* Later kernels have a field where older headers have padding. */
	memset(&umem, 0, sizeof(umem));
	umem.addr = (uintptr_t)area;
	umem.len = weft_plan_umem(plan);
	umem.chunk_size = plan->frame;
	if (setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof(umem)))
		return -errno;
	ret = size_ring(fd, XDP_UMEM_FILL_RING, fill_size(plan));
	return ret ? ret : size_ring(fd, XDP_UMEM_COMPLETION_RING, done_size(plan));
}

static int bind_first(int fd, const struct weft_plan *plan, uint32_t queue)
{
	const uint64_t deadline = weft_now() + BIND_PATIENCE;
	int ret;

	while ((ret = bind_to(fd, plan->index, queue, plan->mode, 0)) == -EBUSY &&
	       weft_now() < deadline)
		weft_nap(WEFT_MS);
	return ret;
}

/* A driver may do without a copy only if no packet takes several frames. */
static int bind_best(int fd, struct weft_plan *plan)
{
	static const uint32_t modes[] = { XDP_ZEROCOPY | XDP_USE_SG, XDP_ZEROCOPY,
					  XDP_COPY | XDP_USE_SG };
	int ret = -EOPNOTSUPP;

	for (size_t i = 0; i < WEFT_COUNT(modes) && ret && ret != -EBUSY; i++) {
		if (((modes[i] & XDP_ZEROCOPY) && plan->generic) ||
		    (!(modes[i] & XDP_USE_SG) && plan->frame > WEFT_XDP_FRAME_MIN))
			continue;
		plan->mode = modes[i] | XDP_USE_NEED_WAKEUP;
		ret = bind_first(fd, plan, 0);
	}
	return ret;
}

/* Some kernels let only a socket with a receive ring into a map. */
int weft_xdp_socket_idle(void)
{
	const int fd = new_socket();

	return weft_fd_unless(fd, fd < 0 ? fd : size_ring(fd, XDP_RX_RING, 1));
}

static int map_ring(struct weft_xdp_ring *ring, int fd, uint64_t where,
		    const struct xdp_ring_offset *layout, uint32_t size, size_t entry)
{
	const size_t len = layout->desc + size * entry;
	uint8_t *bytes;
	int ret;

	/* A child's copy of the mapping would keep the socket open. */
	weft_fds_lock();
	bytes = mmap64(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd,
		       (off64_t)where);
	ret = bytes == MAP_FAILED ? -errno : 0;
	if (bytes != MAP_FAILED)
		madvise(bytes, len, MADV_DONTFORK);
	weft_fds_unlock();
	if (ret)
		return ret;
	*ring = (struct weft_xdp_ring){ .producer = (void *)(bytes + layout->producer),
					.consumer = (void *)(bytes + layout->consumer),
					.flags = (void *)(bytes + layout->flags),
					.entries = bytes + layout->desc,
					.size = size,
					.mapping = bytes,
					.mapped = len };
	return 0;
}

/* Once it is bound for zero-copy, even the host's own traffic on the queue needs these frames. */
static int fill_first(int fd, const struct weft_plan *plan)
{
	struct weft_xdp_queue queue = { .frame = plan->frame };
	struct xdp_mmap_offsets layouts;
	socklen_t len = sizeof(layouts);
	int ret;

	if (getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &layouts, &len))
		return -errno;
	ret = map_ring(&queue.fill, fd, XDP_UMEM_PGOFF_FILL_RING, &layouts.fr, fill_size(plan),
		       sizeof(uint64_t));
	if (ret)
		return ret;
	for (uint32_t frame = 0; frame < 2 * plan->ring; frame++)
		weft_xdp_fill(&queue, (uint64_t)frame * plan->frame);
	munmap(queue.fill.mapping, queue.fill.mapped);
	return 0;
}

int weft_xdp_socket_first(struct weft_plan *plan, uint32_t queue, uint8_t *area)
{
	const int fd = new_socket();
	int ret = fd < 0 ? fd : add_umem(fd, plan, area);

	if (!ret)
		ret = add_rings(fd, plan, 0, queue);
	if (!ret)
		ret = fill_first(fd, plan);
	if (!ret)
		ret = queue ? bind_first(fd, plan, queue) : bind_best(fd, plan);
	return weft_fd_unless(fd, ret);
}

int weft_xdp_socket_beside(const struct weft_plan *plan, uint32_t seat, uint32_t queue, int first)
{
	const int fd = new_socket();
	int ret = fd < 0 ? fd : add_rings(fd, plan, seat, queue);

	if (!ret)
		ret = bind_to(fd, plan->index, queue, XDP_SHARED_UMEM, first);
	return weft_fd_unless(fd, ret);
}

static int open_sending(struct weft_xdp_queue *queue, const struct xdp_mmap_offsets *layouts,
			const struct weft_plan *plan, uint32_t seat)
{
	int ret = map_ring(&queue->tx, queue->fd, XDP_PGOFF_TX_RING, &layouts->tx, tx_size(plan),
			   sizeof(struct xdp_desc));

	if (!ret)
		ret = map_ring(&queue->done, queue->fd, XDP_UMEM_PGOFF_COMPLETION_RING,
			       &layouts->cr, done_size(plan), sizeof(uint64_t));
	if (ret)
		return ret;
	queue->marks = (void *)(queue->area + weft_plan_umem(plan));
	queue->rx_frames = weft_plan_rx_frames(plan);
	queue->tx_frames = weft_plan_tx_frames(plan);
	queue->first = seat / plan->tx_queues * WEFT_XDP_TX_FRAMES;
	queue->written = atomic_load(queue->tx.producer);
	queue->zero_copy = plan->mode & XDP_ZEROCOPY;
	return 0;
}

/* The seat's last holder may have wanted otherwise. */
static void set_busy_polling(int fd)
{
	const bool busy = weft_params.xdp_busy_poll;

	weft_socket_set(fd, SOL_SOCKET, SO_PREFER_BUSY_POLL, busy);
	weft_socket_set(fd, SOL_SOCKET, SO_BUSY_POLL, busy ? BUSY_POLL_US : 0);
	weft_socket_set(fd, SOL_SOCKET, SO_BUSY_POLL_BUDGET, BUSY_POLL_BUDGET);
}

int weft_xdp_queue_open(struct weft_xdp_queue *queue, int fd, const struct weft_plan *plan,
			uint32_t seat, uint32_t number, uint8_t *area)
{
	struct xdp_mmap_offsets layouts;
	socklen_t len = sizeof(layouts);
	int ret;

	*queue = (struct weft_xdp_queue){ .frame = plan->frame, .fd = fd };
	queue->area = area;
	if (getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &layouts, &len))
		return -errno;
	ret = map_ring(&queue->rx, fd, XDP_PGOFF_RX_RING, &layouts.rx, plan->ring,
		       sizeof(struct xdp_desc));
	if (!ret)
		ret = map_ring(&queue->fill, fd, XDP_UMEM_PGOFF_FILL_RING, &layouts.fr,
			       fill_size(plan), sizeof(uint64_t));
	if (ret)
		return ret;
	queue->head = queue->tail = atomic_load(queue->rx.consumer);
	set_busy_polling(fd);
	return sends(plan, seat, number) ? open_sending(queue, &layouts, plan, seat) : 0;
}

void weft_xdp_queue_close(struct weft_xdp_queue *queue)
{
	const struct weft_xdp_ring *rings[] = { &queue->rx, &queue->fill, &queue->tx,
						&queue->done };

	for (size_t i = 0; i < WEFT_COUNT(rings); i++) {
		if (rings[i]->mapping)
			munmap(rings[i]->mapping, rings[i]->mapped);
	}
	weft_fd_close_slowly(&queue->fd);
}
