/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening a transport, setting its credentials, listening and closing. */
#include "dev/transport.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/conn/unix_handshake.h"
#include "dev/memfd.h"
#include "dev/registry.h"

static int store_fd(int *slot, int fd)
{
	*slot = fd;
	return fd < 0 ? fd : 0;
}

static int open_descriptors(struct weft_transport *transport)
{
	void *doorbell = NULL;
	int ret = store_fd(&transport->control_fd, weft_epoll_open());

	if (!ret)
		ret = store_fd(&transport->data_fd, weft_epoll_open());
	if (!ret)
		ret = store_fd(&transport->wake_fd, weft_event_open());
	if (!ret)
		ret = store_fd(&transport->spare_fd, weft_event_open());
	if (!ret)
		ret = store_fd(&transport->timer_fd, weft_timer_open());
	if (!ret)
		ret = store_fd(&transport->doorbell_fd,
			       weft_memfd_create("weft-bell", sizeof(*transport->doorbell)));
	if (!ret)
		ret = weft_memfd_map(transport->doorbell_fd, sizeof(*transport->doorbell),
				     &doorbell);
	transport->doorbell = doorbell;
	if (!ret)
		ret = weft_epoll_set(transport->data_fd, EPOLL_CTL_ADD, transport->wake_fd, EPOLLIN,
				     NULL);
	if (!ret)
		ret = weft_epoll_set(transport->control_fd, EPOLL_CTL_ADD, transport->timer_fd,
				     EPOLLIN, &transport->timer_fd);
	return ret;
}

void weft_transport_init(struct weft_transport *transport, const struct weft_host *host)
{
	*transport = (struct weft_transport){
		.polls_until_progress = 1,
		.progress_interval = 1,
		.host = host,
		.control_fd = -1,
		.data_fd = -1,
		.wake_fd = -1,
		.timer_fd = -1,
		.doorbell_fd = -1,
		.udp_fd = -1,
		.tcp_fd = -1,
		.listen_fd = -1,
		.spare_fd = -1,
	};
	weft_list_init(&transport->ready);
	weft_list_init(&transport->retry_list);
	weft_list_init(&transport->accepted);
	weft_list_init(&transport->unauthenticated);
	weft_list_init(&transport->unanswered);
	weft_list_init(&transport->failed);
	weft_list_init(&transport->revoking);
	weft_list_init(&transport->bounce_holders);
}

int weft_transport_open(struct weft_transport *transport, const struct weft_transport_attr *attr,
			const struct weft_transport_callbacks *callbacks)
{
	struct weft_creds_attr no_secrets = { 0 };
	int ret;

	transport->callbacks = callbacks;
	transport->role = (struct weft_role){ .kind = attr->kind, .context = attr->context };
	transport->domain = attr->domain;
	transport->unreliable = attr->unreliable;
	transport->single_peer = attr->single_peer;
	transport->local = attr->local;
	transport->remote = attr->remote;
	ret = weft_job_key_of_user(geteuid(), &no_secrets.user);
	if (!ret)
		ret = weft_creds_init(&transport->creds, &no_secrets);

	/* Register for membarrier() now: that takes milliseconds once the service thread exists. */
	weft_barrier_register(WEFT_BARRIER_PROCESSES);
	if (!ret)
		ret = open_descriptors(transport);
	if (ret)
		weft_warn(EP_CTRL, "cannot open an endpoint: %s\n", strerror(-ret));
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

static void close_nets(const struct weft_nets *nets)
{
	for (uint32_t i = 0; i < nets->count; i++)
		nets->open[i]->ops->close(nets->open[i]);
}

static int open_net(struct weft_transport *transport, const struct weft_device *device,
		    struct weft_nets *nets)
{
	struct weft_net *net = NULL;
	const int ret = device->net->open(transport, &net);

	if (net)
		nets->by_kind[device->net->kind] = nets->open[nets->count++] = net;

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

int weft_transport_open_nets(struct weft_transport *transport, struct weft_nets *nets)
{
	const struct weft_device *device;
	int ret = 0;

	*nets = transport->nets;
	if (nets->count)
		return 0;
	for (size_t i = 0; !ret && (device = weft_device_for_net(i)); i++)
		ret = open_net(transport, device, nets);
	if (ret) {
		close_nets(nets);
		return ret;
	}

	/* udp may have been opened first for an adapter that this host lacks. */
	if (nets->count == WEFT_NETS && is_better(nets->open[1], nets->open[0]))
		*nets = (struct weft_nets){ { nets->by_kind[0], nets->by_kind[1] },
					    { nets->open[1], nets->open[0] },
					    WEFT_NETS };
	return 0;
}

int weft_transport_listen(struct weft_transport *transport, const struct weft_nets *nets)
{
	int ret = 0;

	transport->nets = *nets;
	if (!transport->listening)
		ret = weft_epoll_set(transport->control_fd, EPOLL_CTL_ADD, transport->listen_fd,
				     EPOLLIN, &transport->listen_fd);
	transport->listening = !ret;
	return ret;
}

bool weft_transport_drained(struct weft_transport *transport)
{
	bool drained = true;

	for (uint32_t i = 0; i < transport->nets.count; i++)
		drained &= transport->nets.open[i]->ops->drained(transport->nets.open[i]);
	return drained;
}

void weft_transport_stat(const struct weft_transport *transport, struct weft_transport_stat *stat)
{
	*stat = (struct weft_transport_stat){ 0 };
	for (uint32_t i = 0; i < transport->nets.count; i++)
		transport->nets.open[i]->ops->stat(transport->nets.open[i], stat);
	stat->unmatched += transport->mcast_stat.unmatched;
	stat->malformed += transport->mcast_stat.malformed;
	stat->forged += transport->mcast_stat.forged;
	stat->replayed += transport->mcast_stat.replayed;
}

void weft_transport_close(struct weft_transport *transport)
{
	weft_unix_handshake_drop_accepted(transport);
	close_nets(&transport->nets);
	weft_fd_close(&transport->listen_fd);
	weft_fd_close(&transport->udp_fd);
	weft_fd_close(&transport->tcp_fd);
	if (transport->doorbell)
		munmap(transport->doorbell, sizeof(*transport->doorbell));
	weft_fd_close(&transport->doorbell_fd);
	weft_fd_close(&transport->timer_fd);
	weft_fd_close(&transport->spare_fd);
	weft_fd_close(&transport->wake_fd);
	weft_fd_close(&transport->data_fd);
	weft_fd_close(&transport->control_fd);
	free(transport->chans);
	weft_creds_fini(&transport->creds);
}
