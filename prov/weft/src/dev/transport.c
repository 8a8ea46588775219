/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening a transport, setting its credentials, starting, stopping and closing it. */
#include "dev/transport.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/conn/unix_handshake.h"
#include "dev/registry.h"

void weft_transport_init(struct weft_transport *transport, const struct weft_host *host)
{
	*transport = (struct weft_transport){
		.host = host,
		.listen_event.handle = weft_unix_handshake_accept,
		.alt_control_fd = -1,
		.udp_fd = -1,
		.tcp_fd = -1,
		.listen_fd = -1,
		.sharing_fd = -1,
	};
	weft_list_init(&transport->retry_list);
	weft_list_init(&transport->accepted);
	weft_list_init(&transport->unauthenticated);
	weft_list_init(&transport->unanswered);
	weft_list_init(&transport->unsent);
	weft_list_init(&transport->revoking);
}

int weft_transport_open(struct weft_transport *transport, const struct weft_transport_attr *attr,
			const struct weft_transport_callbacks *callbacks)
{
	struct weft_creds_attr no_secrets = { 0 };
	int ret;

	transport->callbacks = callbacks;
	transport->role = (struct weft_role){ .kind = attr->kind, .context = attr->context };
	transport->domain = attr->domain;
	transport->findings = attr->findings;
	transport->unreliable = attr->unreliable;
	transport->binding = attr->binding;
	transport->introduced = attr->introduced;
	transport->private_data = attr->private_data;
	transport->native = attr->native;
	transport->local = attr->local;
	transport->remote = attr->remote;
	ret = weft_job_key_of_user(geteuid(), &no_secrets.user);
	if (!ret)
		ret = weft_creds_init(&transport->creds, &no_secrets);

	/* Register for membarrier() now: that takes milliseconds once the service thread exists. */
	weft_barrier_register(WEFT_BARRIER_PROCESSES);
	if (ret)
		weft_warn(EP_CTRL, "cannot open an endpoint: %s\n", strerror(-ret));
	else if (attr->binding == WEFT_BIND_NONE)
		transport->addr = attr->addr;
	else
		ret = weft_transport_rebind(transport, &attr->addr);
	if (ret)
		weft_transport_close(transport);
	return ret;
}

int weft_transport_set_creds(struct weft_transport *transport, const struct weft_creds_attr *attr)
{
	struct weft_creds creds;
	const int ret = weft_creds_init(&creds, attr);

	if (ret)
		return ret;
	weft_creds_fini(&transport->creds);
	transport->creds = creds;
	return 0;
}

static void close_net(struct weft_transport *transport, enum weft_net_kind kind)
{
	struct weft_net *net = transport->nets.by_kind[kind];

	if (net)
		net->ops->close(net);
	transport->nets.by_kind[kind] = NULL;
}

static void close_nets(struct weft_transport *transport)
{
	for (enum weft_net_kind kind = 0; kind < WEFT_NETS; kind++)
		close_net(transport, kind);
	transport->nets.count = 0;
}

static bool can_use(const struct weft_transport *transport, const struct weft_net_ops *ops)
{
	if (transport->binding == WEFT_BIND_NONE)
		return ops->request_ops;
	return !transport->introduced || ops->kind == WEFT_NET_UDP;
}

static int open_net(struct weft_transport *transport, const struct weft_device *device)
{
	struct weft_nets *nets = &transport->nets;
	const struct weft_net_ops *ops = device->net;
	const int ret = can_use(transport, ops) ? ops->open(transport, &nets->by_kind[ops->kind]) :
						  0;

	if (nets->by_kind[ops->kind])
		nets->usable[nets->count++] = ops;

	/* A sandbox may lack the socket options, which does not matter to a job on one host. */
	if ((ret == -ENOPROTOOPT || ret == -EOPNOTSUPP || ret == -EPERM) &&
	    !weft_devices_prefer_net() && weft_device_is_allowed(device)) {
		weft_warn(EP_CTRL,
			  "cannot open the %s device (%s): it will not reach other hosts\n",
			  device->name, strerror(-ret));
		return 0;
	}
	return ret;
}

/*
 * Datagram endpoints prefer udp wherever FI_WEFT_DEVICES puts it. They often carry TCP, as weft-ipd
 * does, and have many peers that are seldom used, each of which would hold a descriptor.
 */
static bool is_better(const struct weft_net *net, const struct weft_net *other)
{
	if (net->transport->unreliable && weft_devices_allow_udp())
		return net->ops->kind == WEFT_NET_UDP;
	return weft_device_rank(net->carrier) < weft_device_rank(other->carrier);
}

/* Opening an alternate-path device may wait for other processes, so udp stays open with one. */
static bool has_alt_path(const struct weft_transport *transport)
{
	const struct weft_net *net = transport->nets.by_kind[WEFT_NET_UDP];

	return net && net->carrier->net != net->ops;
}

int weft_transport_open_nets(struct weft_transport *transport)
{
	struct weft_nets *nets = &transport->nets;
	const bool is_client = transport->binding == WEFT_BIND_UDP && !transport->introduced;
	const bool defers_udp = is_client && transport->findings->udp_is_last;
	const struct weft_device *device, *deferred = NULL;
	int ret = 0;

	for (size_t i = 0; !ret && (device = weft_device_for_net(i)); i++) {
		if (defers_udp && device->net->kind == WEFT_NET_UDP)
			deferred = device;
		else
			ret = open_net(transport, device);
	}
	if (ret) {
		close_nets(transport);
		return ret;
	}

	if (deferred) {
		nets->usable[nets->count++] = deferred->net;
		return 0;
	}

	/* udp may have been opened first for an adapter that this host lacks. */
	if (nets->count == WEFT_NETS &&
	    is_better(nets->by_kind[nets->usable[1]->kind], nets->by_kind[nets->usable[0]->kind])) {
		const struct weft_net_ops *better = nets->usable[1];

		nets->usable[1] = nets->usable[0];
		nets->usable[0] = better;
	}
	if (is_client && nets->count == WEFT_NETS && nets->usable[1]->kind == WEFT_NET_UDP &&
	    !has_alt_path(transport))
		transport->findings->udp_is_last = true;
	return 0;
}

int weft_transport_start(struct weft_transport *transport, struct weft_poller *poller)
{
	const uint32_t polled_before = poller->polled_count;
	int ret;

	transport->poller = poller;
	ret = weft_timer_add(poller, &transport->timer, weft_transport_expire);
	for (enum weft_net_kind kind = 0; kind < WEFT_NETS && !ret; kind++) {
		struct weft_net *net = transport->nets.by_kind[kind];

		ret = net ? net->ops->start(net) : 0;
	}
	/* A lazy arming may not suit the new transport, and a new device has not been armed. */
	if (poller->lazy || poller->polled_count != polled_before)
		weft_poller_wake(poller);
	return ret ? ret : weft_transport_listen(transport);
}

void weft_transport_release_udp(struct weft_transport *transport)
{
	if (transport->binding != WEFT_BIND_UDP || has_alt_path(transport))
		return;
	close_net(transport, WEFT_NET_UDP);
	weft_fd_close(&transport->udp_fd);
}

int weft_transport_reopen_udp(struct weft_transport *transport)
{
	const struct weft_nets *nets = &transport->nets;
	const struct weft_net_ops *ops = nets->usable[nets->usable[0]->kind != WEFT_NET_UDP];
	struct weft_net **net = &transport->nets.by_kind[WEFT_NET_UDP];
	int ret;

	if (*net)
		return 0;
	ret = transport->udp_fd < 0 ? weft_transport_rebind_udp(transport) : 0;
	if (!ret)
		ret = ops->open(transport, net);
	if (!ret)
		ret = ops->start(*net);
	if (ret)
		weft_transport_release_udp(transport);
	return ret;
}

void weft_transport_set_introduced(struct weft_transport *transport)
{
	struct weft_nets *nets = &transport->nets;

	close_net(transport, WEFT_NET_TCP);
	nets->usable[0] = nets->by_kind[WEFT_NET_UDP]->ops;
	nets->count = 1;
	transport->introduced = true;
}

bool weft_transport_drained(struct weft_transport *transport)
{
	bool drained = true;

	for (enum weft_net_kind kind = 0; kind < WEFT_NETS; kind++) {
		struct weft_net *net = transport->nets.by_kind[kind];

		drained &= !net || net->ops->drained(net);
	}
	return drained;
}

void weft_transport_stat(const struct weft_transport *transport, struct weft_transport_stat *stat)
{
	*stat = (struct weft_transport_stat){ 0 };
	for (enum weft_net_kind kind = 0; kind < WEFT_NETS; kind++) {
		const struct weft_net *net = transport->nets.by_kind[kind];

		if (net)
			net->ops->stat(net, stat);
	}
	stat->unmatched += transport->mcast_stat.unmatched;
	stat->malformed += transport->mcast_stat.malformed;
	stat->forged += transport->mcast_stat.forged;
	stat->replayed += transport->mcast_stat.replayed;
}

void weft_transport_stop(struct weft_transport *transport)
{
	weft_unix_handshake_drop_accepted(transport);
	close_nets(transport);
	if (transport->listening)
		weft_poller_unwatch(transport->poller, transport->listen_fd);
	transport->listening = false;
	weft_timer_remove(transport->poller, &transport->timer);
	transport->poller = NULL;
}

void weft_transport_close(struct weft_transport *transport)
{
	weft_fd_close(&transport->listen_fd);
	weft_fd_close(&transport->sharing_fd);
	weft_fd_close(&transport->udp_fd);
	weft_fd_close(&transport->tcp_fd);
	weft_creds_fini(&transport->creds);
}
