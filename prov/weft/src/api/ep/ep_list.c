/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ep/ep_list.h"

#include "api/ext/stats_socket.h"
#include "base/net/iface_monitor.h"

static struct {
	pthread_mutex_t life; /* adding and removing; taken before the service's locks */
	struct weft_list eps;
	struct weft_iface_monitor monitor;
	struct weft_service_client inquiries;
	bool monitoring;
	bool answering;
} roster = { .life = PTHREAD_MUTEX_INITIALIZER, .eps = { &roster.eps, &roster.eps } };

static void lock(void)
{
	pthread_mutex_lock(&roster.life);
}

static void unlock(void)
{
	pthread_mutex_unlock(&roster.life);
}

static void start_afresh(bool owns_fds)
{
	weft_list_init(&roster.eps);
	roster.monitoring = false;
	roster.answering = false;
	pthread_mutex_init(&roster.life, NULL);
}

__attribute__((constructor)) static void hook_fork(void)
{
	static struct weft_child_hook hook = { .reset = start_afresh };

	weft_child_hook_add(&hook);
}

static void review_all(const struct weft_ifaces *list)
{
	weft_list_each(node, &roster.eps)
		weft_netdev_state_update(weft_container(node, struct weft_api_ep, list_entry),
					 list);
}

static bool started(int ret, const char *consequence)
{
	if (ret)
		weft_warn(EP_CTRL, "%s: %s\n", consequence, strerror(-ret));
	return !ret;
}

static void add(struct weft_api_ep *ep)
{
	struct weft_ifaces list;

	if (!roster.monitoring)
		roster.monitoring = started(weft_iface_monitor_start(&roster.monitor, review_all),
					    "changes to interfaces will go unseen");
	if (!roster.answering)
		roster.answering = started(weft_stats_server_start(&roster.inquiries),
					   "other processes cannot ask for statistics");
	weft_service_pause();
	weft_list_append(&roster.eps, &ep->list_entry);
	/* With no monitor, a link that is down now would be taken to stay down. */
	if (roster.monitoring && !weft_ifaces_read(&list, false)) {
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
	if (weft_list_empty(&roster.eps)) {
		if (roster.answering)
			weft_stats_server_stop(&roster.inquiries);
		if (roster.monitoring)
			weft_iface_monitor_stop(&roster.monitor);
		roster.answering = false;
		roster.monitoring = false;
	}
	unlock();
}

const struct weft_list *weft_ep_list(void)
{
	return &roster.eps;
}
