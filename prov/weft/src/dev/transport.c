/* SPDX-License-Identifier: BSD-2-Clause */
/* A port's life: opening, guarding, listening and closing. */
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
#include "dev/table.h"

static int keep(int *slot, int fd)
{
	*slot = fd;
	return fd < 0 ? fd : 0;
}

static int open_descriptors(struct weft_port *port)
{
	void *bell = NULL;
	int ret = keep(&port->control_fd, weft_epoll_open());

	if (!ret)
		ret = keep(&port->data_fd, weft_epoll_open());
	if (!ret)
		ret = keep(&port->nudge_fd, weft_event_open());
	if (!ret)
		ret = keep(&port->spare_fd, weft_event_open());
	if (!ret)
		ret = keep(&port->timer_fd, weft_timer_open());
	if (!ret)
		ret = keep(&port->bell_fd, weft_memfd_create("weft-bell", sizeof(*port->bell)));
	if (!ret)
		ret = weft_memfd_map(port->bell_fd, sizeof(*port->bell), &bell);
	port->bell = bell;
	if (!ret)
		ret = weft_epoll_set(port->data_fd, EPOLL_CTL_ADD, port->nudge_fd, EPOLLIN, NULL);
	if (!ret)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, port->timer_fd, EPOLLIN,
				     &port->timer_fd);
	return ret;
}

void weft_port_init(struct weft_port *port, const struct weft_host *host)
{
	*port = (struct weft_port){
		.until_due = 1,
		.stride = 1,
		.host = host,
		.control_fd = -1,
		.data_fd = -1,
		.nudge_fd = -1,
		.timer_fd = -1,
		.bell_fd = -1,
		.udp_fd = -1,
		.listen_fd = -1,
		.spare_fd = -1,
	};
	weft_list_init(&port->ready);
	weft_list_init(&port->paused);
	weft_list_init(&port->called);
	weft_list_init(&port->unproved);
	weft_list_init(&port->broken);
	weft_list_init(&port->revoking);
	weft_list_init(&port->bulk_holders);
}

int weft_port_open(struct weft_port *port, const struct weft_port_attr *attr,
		   const struct weft_port_user *user)
{
	struct weft_pass_attr no_secrets = { 0 };
	int ret;

	port->user = user;
	port->role = (struct weft_role){ .kind = attr->kind, .context = attr->context };
	port->domain = attr->domain;
	port->unreliable = attr->unreliable;
	port->lone = attr->lone;
	port->local = attr->local;
	port->remote = attr->remote;
	ret = weft_job_of_user(geteuid(), &no_secrets.user);
	if (!ret)
		ret = weft_pass_init(&port->pass, &no_secrets);

	/* Enrolling takes milliseconds once the service thread exists, so it is done now. */
	weft_fence_reaches(WEFT_FENCE_PROCESSES);
	if (!ret)
		ret = open_descriptors(port);
	if (ret)
		weft_warn(EP_CTRL, "cannot open an endpoint: %s\n", strerror(-ret));
	else
		ret = weft_port_rebind(port, &attr->addr);
	if (ret)
		weft_port_close(port);
	return ret;
}

int weft_port_guard(struct weft_port *port, const struct weft_pass_attr *attr)
{
	struct weft_pass pass;
	const int ret = weft_pass_init(&pass, attr);

	if (ret)
		return ret;
	weft_pass_fini(&port->pass);
	port->pass = pass;
	return 0;
}

int weft_port_open_net(struct weft_port *port, struct weft_net **net)
{
	const struct weft_device *device = weft_device_for_net();
	int ret = 0;

	*net = port->net;
	if (device && !*net) {
		port->net_ops = device->net;
		ret = device->net->open(port, net);
	}
	/* A sandbox may lack the socket options, and a job on one host need not mind. */
	if ((ret == -ENOPROTOOPT || ret == -EOPNOTSUPP || ret == -EPERM) &&
	    !weft_devices_prefer_net() && weft_devices_allow_kernel()) {
		weft_warn(EP_CTRL, "cannot open the %s device (%s): other hosts are out of reach\n",
			  device->name, strerror(-ret));
		ret = 0;
	}
	return ret;
}

int weft_port_listen(struct weft_port *port, struct weft_net *net)
{
	int ret = 0;

	port->net = net;
	if (!port->listening)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, port->listen_fd, EPOLLIN,
				     &port->listen_fd);
	port->listening = !ret;
	return ret;
}

bool weft_port_drained(struct weft_port *port)
{
	return !port->net || port->net_ops->drained(port->net);
}

void weft_port_stat(const struct weft_port *port, struct weft_port_stat *stat)
{
	*stat = (struct weft_port_stat){ 0 };
	if (port->net)
		port->net_ops->stat(port->net, stat);
	stat->strays += port->group_stat.strays;
	stat->malformed += port->group_stat.malformed;
	stat->forged += port->group_stat.forged;
	stat->replayed += port->group_stat.replayed;
}

void weft_port_close(struct weft_port *port)
{
	weft_local_drop_callers(port);
	if (port->net)
		port->net_ops->shut(port->net);
	weft_fd_close(&port->listen_fd);
	weft_fd_close(&port->udp_fd);
	if (port->bell)
		munmap(port->bell, sizeof(*port->bell));
	weft_fd_close(&port->bell_fd);
	weft_fd_close(&port->timer_fd);
	weft_fd_close(&port->spare_fd);
	weft_fd_close(&port->nudge_fd);
	weft_fd_close(&port->data_fd);
	weft_fd_close(&port->control_fd);
	free(port->chans);
	weft_pass_fini(&port->pass);
}
