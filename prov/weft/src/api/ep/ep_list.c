/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ep/ep_list.h"

#include "api/ext/stats_socket.h"
#include "base/net/iface_monitor.h"

static struct {
	/* Serializes add and remove; taken before the service thread's locks. */
	pthread_mutex_t mutex;
	struct weft_list eps;
	struct weft_iface_monitor monitor;
	struct weft_service_client stats_server;
	bool monitoring;
	bool serving_stats;
} ep_list = { .mutex = PTHREAD_MUTEX_INITIALIZER, .eps = { &ep_list.eps, &ep_list.eps } };

static void lock(void)
{
	pthread_mutex_lock(&ep_list.mutex);
}

static void unlock(void)
{
	pthread_mutex_unlock(&ep_list.mutex);
}

static void reset_in_child(bool owns_fds)
{
	weft_list_init(&ep_list.eps);
	ep_list.monitoring = false;
	ep_list.serving_stats = false;
	pthread_mutex_init(&ep_list.mutex, NULL);
}

__attribute__((constructor)) static void hook_fork(void)
{
	static struct weft_child_hook hook = { .reset = reset_in_child };

	weft_child_hook_add(&hook);
}

static void update_all_netdevs(const struct weft_ifaces *list)
{
	weft_list_each(node, &ep_list.eps)
		weft_netdev_state_update(weft_container(node, struct weft_api_ep, list_entry),
					 list);
}

static bool started(int ret, const char *consequence)
{
	if (ret)
		weft_warn(EP_CTRL, "%s: %s\n", consequence, strerror(-ret));
	return !ret;
}

/*
 * Connected endpoints come by the thousand, so one takes the state of its interface from the newest
 * endpoint, if that has the same address. Returns that endpoint, or NULL.
 */
static const struct weft_api_ep *find_model(const struct weft_api_ep *ep)
{
	const struct weft_api_ep *newest;

	if (!weft_ep_is_connected_kind(&ep->ep) || weft_list_empty(&ep_list.eps))
		return NULL;
	newest = weft_container(ep_list.eps.prev, struct weft_api_ep, list_entry);
	return newest->netdev.dev.index &&
			       newest->ep.transport.host->id == ep->ep.transport.host->id &&
			       weft_addr_same_ip(&newest->ep.transport.addr,
						 &ep->ep.transport.addr) ?
		       newest :
		       NULL;
}

static void add(struct weft_api_ep *ep)
{
	const struct weft_api_ep *model;
	struct weft_ifaces list;

	if (!ep_list.monitoring)
		ep_list.monitoring =
			started(weft_iface_monitor_start(&ep_list.monitor, update_all_netdevs),
				"cannot monitor the network interfaces");
	if (!ep_list.serving_stats)
		ep_list.serving_stats =
			started(weft_stats_server_start(&ep_list.stats_server),
				"other processes cannot query this one's statistics");
	weft_service_pause();
	model = find_model(ep);
	weft_list_append(&ep_list.eps, &ep->list_entry);
	/*
	 * Without the monitor, leave the link's state unread: a link that is down now would never
	 * be seen to come up.
	 */
	if (model) {
		weft_netdev_state_set(ep, &model->netdev);
	} else if (ep_list.monitoring && !weft_ifaces_read(&list, false)) {
		weft_netdev_state_update(ep, &list);
		weft_ifaces_free(&list);
	}
	weft_service_resume();
}

void weft_ep_list_add(struct weft_api_ep *ep)
{
	lock();
	if (weft_list_empty(&ep->list_entry))
		add(ep);
	unlock();
}

void weft_ep_list_remove(struct weft_api_ep *ep)
{
	if (!ep->ep.running)
		return;
	lock();
	weft_service_pause();
	weft_list_detach(&ep->list_entry);
	weft_service_resume();
	if (weft_list_empty(&ep_list.eps)) {
		if (ep_list.serving_stats)
			weft_stats_server_stop(&ep_list.stats_server);
		if (ep_list.monitoring)
			weft_iface_monitor_stop(&ep_list.monitor);
		ep_list.serving_stats = false;
		ep_list.monitoring = false;
	}
	unlock();
}

const struct weft_list *weft_ep_list(void)
{
	return &ep_list.eps;
}
