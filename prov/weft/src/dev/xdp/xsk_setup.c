/* SPDX-License-Identifier: BSD-2-Clause */
/* Creating and binding AF_XDP sockets, and mapping their rings. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/socket.h"
#include "base/param.h"
#include "dev/xdp/xsk.h"

/*
 * How long to retry bind(). The previous users' sockets keep their queues busy until the kernel has
 * closed them, one by one.
 */
#define BIND_TIMEOUT (30 * WEFT_SECOND)
/* SO_SNDBUF: large enough that only the number of TX frames limits the data in flight. */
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

/* The fill and completion rings have an entry for every RX or TX frame, so neither is ever full. */
static uint32_t fill_size(const struct weft_umem_layout *layout)
{
	return power_of_two(weft_umem_rx_frames(layout));
}

static uint32_t comp_size(const struct weft_umem_layout *layout)
{
	return power_of_two(weft_umem_tx_frames(layout));
}

/*
 * Every TX ring has room for all of the queue's TX frames: the kernel sizes a descriptor array by
 * the queue's first TX ring, but fills it from all of them.
 */
static uint32_t tx_size(const struct weft_umem_layout *layout)
{
	return comp_size(layout);
}

static bool is_tx_queue(const struct weft_umem_layout *layout, uint32_t slot, uint32_t queue)
{
	return slot % layout->tx_queues == queue;
}

static int new_socket(void)
{
	return WEFT_FD(socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0));
}

static int bind_to(int fd, int ifindex, uint32_t queue, uint32_t flags, int first)
{
	const struct sockaddr_xdp name = { AF_XDP, (uint16_t)flags, (uint32_t)ifindex, queue,
					   (uint32_t)first };

	return bind(fd, (const struct sockaddr *)&name, sizeof(name)) ? -errno : 0;
}

/*
 * XDP_USE_SG is the newest feature that weft needs. bind() checks its flags before it looks up the
 * interface, so ENODEV for index 0 means that the flag is known.
 */
bool weft_xsk_kernel_supported(int fd)
{
	return bind_to(fd, 0, 0, XDP_USE_SG, 0) == -ENODEV;
}

static int add_rings(int fd, const struct weft_umem_layout *layout, uint32_t slot, uint32_t queue)
{
	const int ret = size_ring(fd, XDP_RX_RING, layout->rx_ring_size);

	if (ret || !is_tx_queue(layout, slot, queue))
		return ret;
	weft_socket_set(fd, SOL_SOCKET, SO_SNDBUFFORCE, SEND_BUFFER);
	return size_ring(fd, XDP_TX_RING, tx_size(layout));
}

static int add_umem(int fd, const struct weft_umem_layout *layout, const uint8_t *area)
{
	struct xdp_umem_reg umem;
	int ret;

	/* Zero the padding too: newer kernels have a field where older headers have padding. */
	memset(&umem, 0, sizeof(umem));
	umem.addr = (uintptr_t)area;
	umem.len = weft_umem_size(layout);
	umem.chunk_size = layout->frame_size;
	if (setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof(umem)))
		return -errno;
	ret = size_ring(fd, XDP_UMEM_FILL_RING, fill_size(layout));
	return ret ? ret : size_ring(fd, XDP_UMEM_COMPLETION_RING, comp_size(layout));
}

static int bind_first(int fd, const struct weft_umem_layout *layout, uint32_t queue)
{
	const uint64_t deadline = weft_now() + BIND_TIMEOUT;
	int ret;

	while ((ret = bind_to(fd, layout->ifindex, queue, layout->bind_flags, 0)) == -EBUSY &&
	       weft_now() < deadline)
		weft_sleep_ns(WEFT_MS);
	return ret;
}

/*
 * Binds in the fastest mode that works, and records it in @layout. Some drivers support zero-copy
 * only without multi-buffer, which is tried only if every packet fits in one small frame.
 */
static int bind_best(int fd, struct weft_umem_layout *layout)
{
	static const uint32_t modes[] = { XDP_ZEROCOPY | XDP_USE_SG, XDP_ZEROCOPY,
					  XDP_COPY | XDP_USE_SG };
	int ret = -EOPNOTSUPP;

	for (size_t i = 0; i < WEFT_COUNT(modes) && ret && ret != -EBUSY; i++) {
		if (((modes[i] & XDP_ZEROCOPY) && layout->generic) ||
		    (!(modes[i] & XDP_USE_SG) && layout->frame_size > WEFT_XDP_FRAME_MIN))
			continue;
		layout->bind_flags = modes[i] | XDP_USE_NEED_WAKEUP;
		ret = bind_first(fd, layout, 0);
	}
	return ret;
}

/* The socket gets a one-entry RX ring, without which some kernels refuse it in an XSKMAP. */
int weft_xsk_socket_unbound(void)
{
	const int fd = new_socket();

	return weft_fd_close_on_error(fd, fd < 0 ? fd : size_ring(fd, XDP_RX_RING, 1));
}

static int map_ring(struct weft_xsk_ring *ring, int fd, uint64_t pgoff,
		    const struct xdp_ring_offset *ring_offsets, uint32_t size, size_t entry)
{
	const size_t len = ring_offsets->desc + size * entry;
	uint8_t *bytes;
	int ret;

	/* Keep the mapping from forked children, in which it would hold the socket open. */
	weft_fds_lock();
	bytes = mmap64(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd,
		       (off64_t)pgoff);
	ret = bytes == MAP_FAILED ? -errno : 0;
	if (bytes != MAP_FAILED)
		madvise(bytes, len, MADV_DONTFORK);
	weft_fds_unlock();
	if (ret)
		return ret;
	*ring = (struct weft_xsk_ring){ .producer = (void *)(bytes + ring_offsets->producer),
					.consumer = (void *)(bytes + ring_offsets->consumer),
					.flags = (void *)(bytes + ring_offsets->flags),
					.entries = bytes + ring_offsets->desc,
					.size = size,
					.mapping = bytes,
					.mapping_len = len };
	return 0;
}

/*
 * Puts the spare RX frames and slot 0's on the fill ring. This precedes bind(), because in
 * zero-copy mode even the host's own traffic on the queue is received into these frames.
 */
static int fill_first(int fd, const struct weft_umem_layout *layout)
{
	struct weft_xsk xsk = { .frame_size = layout->frame_size };
	struct xdp_mmap_offsets offsets;
	socklen_t len = sizeof(offsets);
	int ret;

	if (getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &offsets, &len))
		return -errno;
	ret = map_ring(&xsk.fill, fd, XDP_UMEM_PGOFF_FILL_RING, &offsets.fr, fill_size(layout),
		       sizeof(uint64_t));
	if (ret)
		return ret;
	for (uint32_t frame = 0; frame < 2 * layout->rx_ring_size; frame++)
		weft_xsk_fill(&xsk, (uint64_t)frame * layout->frame_size);
	munmap(xsk.fill.mapping, xsk.fill.mapping_len);
	return 0;
}

int weft_xsk_socket_with_umem(struct weft_umem_layout *layout, uint32_t queue, uint8_t *area)
{
	const int fd = new_socket();
	int ret = fd < 0 ? fd : add_umem(fd, layout, area);

	if (!ret)
		ret = add_rings(fd, layout, 0, queue);
	if (!ret)
		ret = fill_first(fd, layout);
	if (!ret)
		ret = queue ? bind_first(fd, layout, queue) : bind_best(fd, layout);
	return weft_fd_close_on_error(fd, ret);
}

int weft_xsk_socket_sharing_umem(const struct weft_umem_layout *layout, uint32_t slot,
				 uint32_t queue, int first)
{
	const int fd = new_socket();
	int ret = fd < 0 ? fd : add_rings(fd, layout, slot, queue);

	if (!ret)
		ret = bind_to(fd, layout->ifindex, queue, XDP_SHARED_UMEM, first);
	return weft_fd_close_on_error(fd, ret);
}

static int open_tx(struct weft_xsk *xsk, const struct xdp_mmap_offsets *offsets,
		   const struct weft_umem_layout *layout, uint32_t slot)
{
	int ret = map_ring(&xsk->tx, xsk->fd, XDP_PGOFF_TX_RING, &offsets->tx, tx_size(layout),
			   sizeof(struct xdp_desc));

	if (!ret)
		ret = map_ring(&xsk->comp, xsk->fd, XDP_UMEM_PGOFF_COMPLETION_RING, &offsets->cr,
			       comp_size(layout), sizeof(uint64_t));
	if (ret)
		return ret;
	xsk->tx_marks = (void *)(xsk->area + weft_umem_size(layout));
	xsk->rx_frames = weft_umem_rx_frames(layout);
	xsk->tx_frames = weft_umem_tx_frames(layout);
	xsk->first_tx_frame = slot / layout->tx_queues * WEFT_XDP_TX_FRAMES;
	xsk->tx_prod = atomic_load(xsk->tx.producer);
	xsk->zero_copy = layout->bind_flags & XDP_ZEROCOPY;
	return 0;
}

/* Sets busy polling on or off explicitly: the slot's previous owner may have chosen otherwise. */
static void set_busy_polling(int fd)
{
	const bool busy = weft_params.xdp_busy_poll;

	weft_socket_set(fd, SOL_SOCKET, SO_PREFER_BUSY_POLL, busy);
	weft_socket_set(fd, SOL_SOCKET, SO_BUSY_POLL, busy ? BUSY_POLL_US : 0);
	weft_socket_set(fd, SOL_SOCKET, SO_BUSY_POLL_BUDGET, BUSY_POLL_BUDGET);
}

int weft_xsk_open(struct weft_xsk *xsk, int fd, const struct weft_umem_layout *layout,
		  uint32_t slot, uint32_t number, uint8_t *area)
{
	struct xdp_mmap_offsets offsets;
	socklen_t len = sizeof(offsets);
	int ret;

	*xsk = (struct weft_xsk){ .frame_size = layout->frame_size, .fd = fd };
	xsk->area = area;
	if (getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &offsets, &len))
		return -errno;
	ret = map_ring(&xsk->rx, fd, XDP_PGOFF_RX_RING, &offsets.rx, layout->rx_ring_size,
		       sizeof(struct xdp_desc));
	if (!ret)
		ret = map_ring(&xsk->fill, fd, XDP_UMEM_PGOFF_FILL_RING, &offsets.fr,
			       fill_size(layout), sizeof(uint64_t));
	if (ret)
		return ret;
	xsk->rx_cons = xsk->rx_prod = atomic_load(xsk->rx.consumer);
	set_busy_polling(fd);
	return is_tx_queue(layout, slot, number) ? open_tx(xsk, &offsets, layout, slot) : 0;
}

void weft_xsk_close(struct weft_xsk *xsk)
{
	const struct weft_xsk_ring *rings[] = { &xsk->rx, &xsk->fill, &xsk->tx, &xsk->comp };

	for (size_t i = 0; i < WEFT_COUNT(rings); i++) {
		if (rings[i]->mapping)
			munmap(rings[i]->mapping, rings[i]->mapping_len);
	}
	weft_fd_close_unlocked(&xsk->fd);
}
