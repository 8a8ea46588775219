/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/worker.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ipd/packet/icmp.h"

#define ROUTE_BITS 10
/* Most packets and bytes read from one interface, before the others and the fabric are polled. */
#define BATCH 64
#define BATCH_BYTES ((size_t)256 << 10)
#define SPIN_MAX (50 * MICROSECOND)

struct route {
	struct ipaddr to;
	const struct net *net;
	struct dest *dest;
	unsigned int stamp;
};

struct worker {
	struct shared *shared;
	struct queue *queue;
	size_t index;
	pthread_t thread;
	bool running;
	int epoll_fd;
	int stop_fd; /* an eventfd that makes the thread exit */
	uint64_t spin; /* nanoseconds of idle polling before the thread sleeps */
	struct tun_writer tun_writer;
	struct route routes[1 << ROUTE_BITS];
};

static struct route *route_for(struct worker *worker, const struct net *net,
			       const struct ipaddr *to)
{
	const uint32_t sum = get32(to->bytes + 12) + 31 * get32(to->bytes + 4) +
			     (uint32_t)(uintptr_t)net;

	return &worker->routes[sum * 0x9e3779b1U >> (32 - ROUTE_BITS)];
}

static void transmit(struct worker *worker, struct net *net, const struct packet *packet)
{
	struct dests *dests = &net->endpoints[worker->index].dests;
	struct route *route = route_for(worker, net, &packet->to);
	/* route_gen and removals only grow, so their sum changes whenever either does. */
	const unsigned int route_gen = atomic_load_explicit(&net->route_gen, memory_order_relaxed);
	struct ip_port ip_port;

	if (route->net != net || route->stamp != route_gen + dests->removals || !route->dest ||
	    !ip_same(&route->to, &packet->to)) {
		if (!net_route(net, worker->index, packet, &ip_port))
			return;
		route->dest = dest_get(dests, &ip_port);
		route->to = packet->to;
		route->net = net;
		route->stamp = route_gen + dests->removals;
	}
	send_packet(dests, route->dest, packet);
}

static void reject_oversized(const struct net *net, struct ep_counters *counters,
			     const struct packet *packet)
{
	struct icmp_error error;

	ADD(counters->oversized_out, 1);
	if (icmp_too_big(&error, packet, MTU_MAX))
		tun_write(&net->interface.tun, &error.packet);
}

static void tun_to_fabric(struct worker *worker, struct net *net)
{
	const struct tun *tun = &net->interface.tun;
	struct ep_counters *counters = &net->endpoints[worker->index].counters;

	for (size_t count = 0, bytes = 0; count < BATCH && bytes < BATCH_BYTES; count++) {
		struct packet packet = { 0 };
		const int ret = tun_read(tun, worker->index,
					 tx_queue_buffer(&worker->queue->tx_queue), &packet);

		if (ret == -EAGAIN)
			return;
		/* The interface has been deleted. The manager learns of that through netlink. */
		if (ret == -EBADFD) {
			epoll_ctl(worker->epoll_fd, EPOLL_CTL_DEL, tun->fds[worker->index], NULL);
			return;
		}
		bytes += packet.len;
		if (ret)
			ADD(counters->malformed_out, 1);
		else if (packet_wire_len(&packet) > MTU_MAX)
			reject_oversized(net, counters, &packet);
		else
			transmit(worker, net, &packet);
	}
}

static bool fabric_to_tun(struct worker *worker)
{
	struct queue *queue = worker->queue;
	struct rx_buf *rx_buf;

	if (!queue_poll(queue))
		return false;
	STAILQ_FOREACH(rx_buf, &queue->received, entry) {
		struct endpoint *endpoint = rx_buf->endpoint;
		struct interface *interface = &endpoint->net->interface;
		struct icmp_error error;
		struct packet packet;

		if (!frame_parse(&packet, rx_buf->bytes, rx_buf->len))
			ADD(endpoint->counters.malformed_in, 1);
		else if (!tun_writer_add(&worker->tun_writer, interface, &endpoint->counters,
					 &packet) &&
			 icmp_too_big(&error, &packet, interface->mtu))
			transmit(worker, endpoint->net, &error.packet);
	}
	tun_writer_flush(&worker->tun_writer);
	queue_repost(queue);
	return true;
}

/*
 * Adapts the spin time to the last idle @pause: spinning pays only if packets come close together.
 */
static void adapt_spin(struct worker *worker, uint64_t pause)
{
	worker->spin = pause < SPIN_MAX ? SPIN_MAX : worker->spin / 2;
}

/* Called when a pass found no work. Returns the timeout for the next epoll_wait(). */
static int idle(struct worker *worker, uint64_t *since)
{
	const uint64_t time = now();

	if (!*since)
		*since = time;
	if (time - *since >= worker->spin)
		return queue_trywait(worker->queue);
	sched_yield();
	return 0;
}

static void *run(void *context)
{
	struct worker *worker = context;
	struct epoll_event events[NETS_MAX + 2];
	uint64_t idle_since = 0;

	for (int timeout = 0;;) {
		const int count = epoll_wait(worker->epoll_fd, events, NETS_MAX + 2, timeout);
		bool busy = false;

		for (int i = 0; i < count; i++) {
			if (events[i].data.ptr == &worker->stop_fd)
				return NULL;
			if (events[i].data.ptr) {
				tun_to_fabric(worker, events[i].data.ptr);
				busy = true;
			}
		}
		busy |= fabric_to_tun(worker);
		if (busy && idle_since) {
			adapt_spin(worker, now() - idle_since);
			idle_since = 0;
		}
		timeout = busy ? 0 : idle(worker, &idle_since);
	}
}

static int watch(const struct worker *worker, int fd, void *context)
{
	struct epoll_event event = { EPOLLIN, { context } };

	return epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int worker_open(struct worker **opened, struct shared *shared, size_t index, struct net *nets,
		size_t net_count)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	int ret;

	if (!worker)
		return -ENOMEM;
	worker->shared = shared;
	worker->queue = &shared->queues[index];
	worker->index = index;
	worker->tun_writer.coalescing = !shared->legacy;
	worker->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	worker->stop_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	ret = worker->epoll_fd < 0 || worker->stop_fd < 0 ?
		      -errno :
		      watch(worker, worker->stop_fd, &worker->stop_fd);
	if (!ret)
		ret = watch(worker, worker->queue->fd, NULL);
	for (size_t i = 0; !ret && i < net_count; i++)
		ret = watch(worker, nets[i].interface.tun.fds[index], &nets[i]);
	if (ret)
		worker_close(worker);
	else
		*opened = worker;
	return ret;
}

int worker_start(struct worker *worker)
{
	char name[16];
	const int ret = pthread_create(&worker->thread, NULL, run, worker);

	if (ret)
		return -ret;
	worker->running = true;
	snprintf(name, sizeof(name), "queue %u", (uint8_t)worker->index);
	pthread_setname_np(worker->thread, name);
	return 0;
}

void worker_stop(struct worker *worker)
{
	if (!worker->running)
		return;
	eventfd_write(worker->stop_fd, 1);
	pthread_join(worker->thread, NULL);
	eventfd_read(worker->stop_fd, &(eventfd_t){ 0 });
	worker->running = false;
}

void worker_close(struct worker *worker)
{
	worker_stop(worker);
	close(worker->stop_fd);
	close(worker->epoll_fd);
	free(worker);
}
