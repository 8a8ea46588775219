/* SPDX-License-Identifier: BSD-2-Clause */
/* The device as a bypass: a port's hold on the adapter, and what comes by it. */
#include "dev/verbs/verbs.h"

#include <sys/epoll.h>

#include "base/alloc.h"
#include "base/large_stack.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/param.h"
#include "dev/table.h"
#include "dev/verbs/mcast.h"
#include "dev/verbs/rc_conn.h"

/* For a port with one peer. */
#define LONE_RECEIVES 64
#define NO_BERTH_REST (500 * WEFT_MS)

static struct weft_verbs *verbs_of(struct weft_bypass *bypass)
{
	return weft_container(bypass, struct weft_verbs, bypass);
}

static int enrol(const struct weft_verbs *verbs, int watcher, int op)
{
	if (watcher < 0 || !verbs->queues.channel)
		return 0;
	return weft_epoll_set(watcher, op, verbs->queues.channel->fd, EPOLLIN, &verbs->port->net);
}

static void withdraw(struct weft_verbs *verbs)
{
	/* Later queue pairs must not have the ids of these. */
	const uint32_t next_qp = verbs->queues.next_qp;

	weft_holds_void(verbs);
	enrol(verbs, verbs->watcher, EPOLL_CTL_DEL);
	weft_queues_close(&verbs->queues);
	weft_tenancy_end(&verbs->tenancy);
	verbs->queues.next_qp = next_qp;
	verbs->common = NULL;
	verbs->open = verbs->stale = false;
}

static int open_queues(struct weft_verbs *verbs)
{
	const struct weft_port *port = verbs->port;
	const size_t receives = weft_min(weft_params.verbs_receives,
					 port->lone ? LONE_RECEIVES : SIZE_MAX);
	const uint32_t next_qp = verbs->queues.next_qp;
	const int ret = weft_queues_open(&verbs->queues, &verbs->tenancy, (uint32_t)receives,
					 port->unreliable);

	verbs->queues.next_qp = next_qp;
	verbs->queues.stirred = weft_way_stirred;
	if (ret)
		return ret;
	if (port->unreliable &&
	    !(verbs->common = weft_qp_open_unreliable(&verbs->queues, WEFT_QKEY)))
		return -FI_EIO;
	return enrol(verbs, verbs->watcher, EPOLL_CTL_ADD);
}

/* Leaves its result in verbs->trouble. */
static void open_adapter(void *arg)
{
	struct weft_verbs *verbs = arg;
	const struct weft_wish wish = weft_wish_of(verbs->port);
	int ret = weft_tenancy_begin(&verbs->tenancy, verbs->port, &wish);

	if (!ret)
		ret = open_queues(verbs);
	if (ret == -FI_ENOMEM && ret != verbs->trouble)
		weft_warn(EP_CTRL, "cannot lock memory for the verbs device; raise ulimit -l\n");
	verbs->trouble = ret;
	verbs->open = !ret;
	if (ret) {
		withdraw(verbs);
		verbs->wary = verbs->hub->now + NO_BERTH_REST;
	}
}

int weft_verbs_provide(struct weft_verbs *verbs)
{
	if (verbs->open)
		return verbs->stale ? -FI_EAGAIN : 0;
	/* libibverbs lists adapters through libnl, which goes too deep for a progress call. */
	if (!verbs->trouble || verbs->hub->now >= verbs->wary)
		weft_with_large_stack(open_adapter, verbs);
	return verbs->trouble;
}

static WEFT_COLD void start_anew(struct weft_verbs *verbs)
{
	weft_list_each(node, &verbs->ways) {
		struct weft_way *way = weft_container(node, struct weft_way, node);

		if (way->qp)
			weft_way_break(way, "the adapter or its port has changed");
	}
	if (!verbs->connector.outstanding)
		withdraw(verbs);
}

static bool verbs_receive(struct weft_bypass *bypass, struct weft_delivery *delivery)
{
	struct weft_verbs *verbs = verbs_of(bypass);
	struct iovec gram;

	if (weft_unlikely(verbs->stale))
		start_anew(verbs);
	if (!verbs->open || !weft_queues_receive(&verbs->queues, verbs->hub->now, &gram))
		return false;
	delivery->bytes = gram.iov_base;
	delivery->len = gram.iov_len;
	delivery->from.any.sa_family = AF_UNSPEC;
	delivery->error = 0;
	return true;
}

static int verbs_meet(struct weft_bypass *bypass, struct weft_chan *chan, struct weft_link *link)
{
	const bool sole = !weft_devices_allow_kernel();
	char text[WEFT_ADDR_MAX];

	if (link->features & WEFT_FEATURE_QUEUE_PAIRS)
		return weft_way_open(verbs_of(bypass), chan, link);
	if (!sole)
		return 0;
	weft_warn(EP_CTRL, "%s has no verbs device, and FI_WEFT_DEVICES does not allow udp\n",
		  weft_addr_text(&link->peer, text));
	return -FI_ENODEV;
}

static int verbs_watch(struct weft_bypass *bypass, int watcher)
{
	struct weft_verbs *verbs = verbs_of(bypass);
	const int ret = enrol(verbs, watcher, EPOLL_CTL_ADD);

	if (ret)
		return ret;
	enrol(verbs, verbs->watcher, EPOLL_CTL_DEL);
	verbs->watcher = watcher;
	return 0;
}

static bool verbs_arm(struct weft_bypass *bypass)
{
	struct weft_verbs *verbs = verbs_of(bypass);

	if (verbs->stale && !verbs->connector.outstanding)
		return false;
	return !verbs->open || weft_queues_arm(&verbs->queues);
}

static void verbs_control(struct weft_bypass *bypass)
{
	struct weft_verbs *verbs = verbs_of(bypass);
	const struct weft_wish wish = weft_wish_of(verbs->port);

	if (verbs->open && !weft_tenancy_lasts(&verbs->tenancy, &wish))
		verbs->stale = true;
	weft_ways_take_connects(verbs);
	if (bypass->groups && verbs->port->groups)
		weft_verbs_groups_control(verbs->port->groups);
}

static void verbs_shut(struct weft_bypass *bypass)
{
	struct weft_verbs *verbs = verbs_of(bypass);

	weft_connector_wait(&verbs->connector);
	weft_ways_take_connects(verbs);
	withdraw(verbs);
	free(verbs);
}

/* A job on one host never needs the adapter, so it is not opened unless nothing else would do. */
static int verbs_open(struct weft_port *port, struct weft_hub *hub, struct weft_bypass **bypass)
{
	const bool sole = !weft_devices_allow_kernel();
	const struct weft_wish wish = weft_wish_of(port);
	struct weft_verbs *verbs;
	struct weft_berth berth;
	const int ret = sole		    ? weft_berth_choose(&wish, &berth) :
			weft_berths_exist() ? 0 :
					      -FI_ENODEV;

	if (ret)
		return ret;
	verbs = weft_alloc_apart(sizeof(*verbs));
	if (!verbs)
		return -FI_ENOMEM;
	/* A group has no handshake in which to find out whether all its members have an adapter. */
	verbs->bypass = (struct weft_bypass){ weft_verbs_device.bypass, WEFT_FEATURE_QUEUE_PAIRS,
					      sole && port->remote ? &weft_verbs_group_ops : NULL };
	verbs->port = port;
	verbs->hub = hub;
	verbs->watcher = -1;
	weft_list_init(&verbs->ways);
	weft_list_init(&verbs->holds);
	weft_connector_init(&verbs->connector, &verbs->tenancy);
	*bypass = &verbs->bypass;
	return 0;
}

static int verbs_survey(const struct weft_addr *addr, weft_adapter_fn *each, void *context)
{
	return weft_berths_survey(&(struct weft_wish){ .addr = addr }, &weft_verbs_device, each,
				  context);
}

static const struct weft_bypass_ops ops = {
	.open = verbs_open,
	.shut = verbs_shut,
	.meet = verbs_meet,
	.receive = verbs_receive,
	.watch = verbs_watch,
	.arm = verbs_arm,
	.control = verbs_control,
	.survey = verbs_survey,
};

const struct weft_device weft_verbs_device = { .name = "verbs",
					       .load = weft_berths_load,
					       .bypass = &ops };
