/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/manager.h"

#include <poll.h>
#include <sys/eventfd.h>

/*
 * In ticks: how often to reread the kernel's multicast groups, and to retry opening a partition.
 * The kernel need not report that it has left a group, and a join may have failed.
 */
#define SYNC_GROUPS_EVERY 5
#define RETRY_EVERY 30

enum { SIGNALS, WAKEUP, CONTROL, FABRIC_EVENTS, NET_EVENTS };

static bool refresh_state(struct net *net)
{
	struct netif_state state;
	int ret;

	monitor_drain(net->interface.netif.monitor);
	ret = netif_read_state(&net->interface.netif, &state);
	if (ret == -NLE_NODEV || ret == -NLE_OBJ_NOTFOUND)
		return !fail("%s has been deleted, or moved to another namespace",
			     net->config->name);
	/*
	 * A dump fails if the list changes meanwhile. That change raises an event, and so a retry.
	 */
	if (ret)
		return true;
	if (state.mtu != net->state.mtu && state.mtu > MTU_MAX)
		print_line("%s: its MTU is %zu, and packets of more than %zu bytes are dropped",
			   net->config->name, state.mtu, MTU_MAX);
	net_set_state(net, &state);
	return true;
}

static bool start_workers(const struct manager *manager)
{
	for (size_t i = 0; i < manager->shared.queue_count; i++) {
		const int ret = worker_start(manager->workers[i]);

		if (ret)
			return !fail("cannot start a thread: %s", strerror(-ret));
	}
	return true;
}

static void stop_workers(const struct manager *manager)
{
	for (size_t i = 0; i < manager->shared.queue_count; i++)
		worker_stop(manager->workers[i]);
}

bool manager_start(struct manager *manager)
{
	for (size_t i = 0; i < manager->count; i++) {
		if (!refresh_state(&manager->nets[i]) || !uplink_reopen(&manager->uplinks[i]))
			return false;
	}
	return start_workers(manager);
}

void manager_stop(struct manager *manager)
{
	stop_workers(manager);
	for (size_t i = 0; i < manager->count; i++)
		net_close(&manager->nets[i]);
}

static bool reopen_outdated(struct manager *manager)
{
	bool stopped = false;

	for (size_t i = 0; i < manager->count; i++) {
		if (!manager->uplinks[i].outdated)
			continue;
		stop_workers(manager);
		stopped = true;
		if (uplink_reopen(&manager->uplinks[i]))
			ADD(manager->nets[i].counters.reopened, 1);
	}
	return !stopped || start_workers(manager);
}

static void tick(struct manager *manager)
{
	manager->ticks++;
	for (size_t i = 0; i < manager->count; i++) {
		struct net *net = &manager->nets[i];

		net_tick(net);
		net->memberships_stale |= manager->ticks % SYNC_GROUPS_EVERY == 0;
	}
}

static void check_keys(struct manager *manager)
{
	for (size_t i = 0; i < manager->count; i++) {
		struct uplink *uplink = &manager->uplinks[i];

		uplink->outdated |= !net_is_open(uplink->net) && !uplink->retired &&
				    manager->ticks % RETRY_EVERY == 0;
		uplink_check_key(uplink);
	}
}

/* Applies link and address changes. Returns false if all the interfaces have been deleted. */
static bool handle_netlink_events(struct manager *manager, struct pollfd *fds)
{
	bool any = false;

	if (fds[FABRIC_EVENTS].revents)
		monitor_drain(manager->monitor);
	for (size_t i = 0; i < manager->count; i++) {
		struct uplink *uplink = &manager->uplinks[i];

		if (fds[FABRIC_EVENTS].revents)
			uplink_check_link(uplink);
		if (fds[NET_EVENTS + i].revents && !refresh_state(uplink->net)) {
			uplink->retired = uplink->outdated = true;
			fds[NET_EVENTS + i].fd = -1;
		}
		any |= !uplink->retired;
	}
	return any;
}

/*
 * Handles control messages. Returns the milliseconds that the manager may sleep, or -1 for no
 * limit.
 */
static int poll_control_queue(struct manager *manager)
{
	struct queue *control = &manager->shared.control;
	struct tun_writer tun_writer = { 0 };
	struct rx_buf *rx_buf;

	for (size_t i = 0; i < manager->count; i++) {
		if (manager->nets[i].memberships_stale)
			net_sync_memberships(&manager->nets[i]);
	}
	if (!queue_poll(control))
		return queue_trywait(control);
	STAILQ_FOREACH(rx_buf, &control->received, entry)
		net_receive(rx_buf->endpoint->net, &tun_writer, rx_buf);
	tun_writer_flush(&tun_writer);
	queue_repost(control);
	return 0;
}

bool manager_run(struct manager *manager)
{
	struct shared *shared = &manager->shared;
	struct pollfd fds[NET_EVENTS + NETS_MAX] = {
		[SIGNALS] = { manager->signal_fd, POLLIN, 0 },
		[WAKEUP] = { shared->wake_fd, POLLIN, 0 },
		[CONTROL] = { shared->control.fd, POLLIN, 0 },
		[FABRIC_EVENTS] = { monitor_fd(manager->monitor), POLLIN, 0 },
	};
	uint64_t due = now() + SECOND;

	for (size_t i = 0; i < manager->count; i++)
		fds[NET_EVENTS + i] = (struct pollfd){
			monitor_fd(manager->nets[i].interface.netif.monitor), POLLIN, 0
		};
	while (!fds[SIGNALS].revents) {
		const uint64_t time = now();
		int max_sleep, timeout;

		if (fds[WAKEUP].revents)
			eventfd_read(shared->wake_fd, &(eventfd_t){ 0 });
		if (time >= due)
			check_keys(manager);
		if (!handle_netlink_events(manager, fds) || !reopen_outdated(manager))
			return false;
		pthread_mutex_lock(&shared->lock);
		if (time >= due) {
			due = time + SECOND;
			tick(manager);
		}
		max_sleep = poll_control_queue(manager);
		shared->asleep = max_sleep != 0;
		pthread_mutex_unlock(&shared->lock);

		timeout = (int)((due - time) / MILLISECOND) + 1;
		poll(fds, NET_EVENTS + manager->count,
		     max_sleep < 0 ? timeout : MIN(max_sleep, timeout));
	}
	return true;
}
