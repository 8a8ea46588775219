/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/mcast/mcast.h"

#include <errno.h>

#include "base/iov.h"
#include "base/log.h"
#include "dev/mcast/dgram.h"

/* A look is a system call. Beside busy neighbours it gets one quick poll in STRIDE. */
#define STRIDE 16
#define QUICK_STRIDE (4 * WEFT_US)

static_assert(sizeof(struct weft_groupgram) + WEFT_GROUP_PACKET_MAX + WEFT_SEAL_TAG <= 65507,
	      "UDP carries the longest");

static const struct weft_group_ops *ops_of(const struct weft_port *port)
{
	return port->net_ops->groups(port->net);
}

static bool is_received(const struct weft_port *port, const struct weft_addr *addr)
{
	if (!port->groups)
		return false;
	weft_list_each(node, &port->groups->all) {
		const struct weft_group *group = weft_container(node, struct weft_group, link);

		if (group->receives && group->addr.port == addr->port &&
		    weft_addr_same_ip(&group->addr, addr))
			return true;
	}
	return false;
}

static int refuse(const struct weft_group *wanted, int error, const char *why)
{
	char text[WEFT_ADDR_MAX];

	weft_warn(EP_CTRL, "cannot join %s: %s\n", weft_addr_text(&wanted->addr, text), why);
	return error;
}

static int check(const struct weft_port *port, const struct weft_group *wanted)
{
	if (!weft_addr_is_multicast(&wanted->addr))
		return refuse(wanted, -FI_EINVAL, "it is no multicast address");
	if (wanted->addr.family != port->addr.family)
		return refuse(wanted, -FI_EINVAL, "the endpoint's address is of the other family");
	if (!port->net)
		return refuse(wanted, -FI_EOPNOTSUPP, "no device that is in use has multicast");
	if (port->pass.count > 1)
		return refuse(wanted, -FI_EOPNOTSUPP, "the endpoint has several keys");
	if (weft_pass_checks_user(&port->pass, NULL) && !port->pass.user)
		return refuse(wanted, -FI_EACCES, "a user namespace leaves us with no user id");
	if (!port->ifindex)
		return refuse(wanted, -FI_EADDRNOTAVAIL, "no interface has the endpoint's address");
	if (port->addr.family == 6 && weft_addr_is_loopback(&port->addr))
		return refuse(wanted, -FI_EADDRNOTAVAIL, "loopback carries no IPv6 multicast");
	if (wanted->receives && is_received(port, &wanted->addr))
		return refuse(wanted, -FI_EADDRINUSE, "the endpoint receives from it already");
	return 0;
}

static int open_groups(struct weft_port *port)
{
	struct weft_groups *groups;
	const int ret = ops_of(port)->open(port, &groups);

	if (ret)
		return ret;
	groups->port = port;
	weft_list_init(&groups->all);
	port->groups = groups;
	return 0;
}

static void close_if_empty(struct weft_port *port)
{
	if (!port->groups || !weft_list_empty(&port->groups->all))
		return;
	ops_of(port)->close(port->groups);
	port->groups = NULL;
}

int weft_group_join(struct weft_port *port, const struct weft_group *wanted,
		    struct weft_group **group)
{
	int ret = check(port, wanted);

	if (ret)
		return ret;
	ret = port->groups ? 0 : open_groups(port);
	if (!ret)
		ret = ops_of(port)->join(port->groups, wanted, group);
	if (ret) {
		close_if_empty(port);
		return refuse(wanted, ret, strerror(-ret));
	}
	weft_list_append(&port->groups->all, &(*group)->link);
	port->groups->receiving += wanted->receives;
	if (!weft_groupgram_guard(port, *group)) {
		weft_group_leave(port, *group);
		return refuse(wanted, -FI_ENOMEM, "there is no memory for its keys");
	}
	weft_port_unsettle(port);
	return 0;
}

void weft_group_leave(struct weft_port *port, struct weft_group *group)
{
	weft_list_remove(&group->link);
	port->groups->receiving -= group->receives;
	weft_group_seal_destroy(group->seal);
	ops_of(port)->leave(port->groups, group);
	close_if_empty(port);
}

void weft_groups_relink(struct weft_port *port)
{
	if (!port->groups)
		return;
	weft_list_each(node, &port->groups->all) {
		struct weft_group *group = weft_container(node, struct weft_group, link);
		const int ret = ops_of(port)->relink(port->groups, group);

		if (ret)
			refuse(group, ret, strerror(-ret));
	}
}

int weft_group_put(struct weft_port *port, const struct weft_group *group, struct iovec head,
		   const struct iovec *body, size_t count)
{
	struct weft_groups *groups = port->groups;
	uint8_t *packet = groups->gram + sizeof(struct weft_groupgram);
	char text[WEFT_ADDR_MAX];
	size_t len = head.iov_len;
	int ret;

	for (size_t i = 0; i < count; i++)
		len += body[i].iov_len;
	assert(len <= WEFT_GROUP_PACKET_MAX);
	memcpy(packet, head.iov_base, head.iov_len);
	weft_iov_gather(packet + head.iov_len, body, count);
	len = weft_groupgram_wrap(port, group, groups->gram, len);
	ret = len ? ops_of(port)->send(groups, group, len) : -FI_ENOMEM;
	if (ret == -FI_EAGAIN)
		return ret;
	if (ret && ret != groups->trouble)
		weft_warn(EP_DATA, "dropping datagrams to %s: %s\n",
			  weft_addr_text(&group->addr, text), strerror(-ret));
	groups->trouble = ret;
	return ret;
}

bool weft_groups_look(struct weft_port *port)
{
	struct weft_groups *groups = port->groups;
	uint64_t now;

	if (!groups->receiving)
		return false;
	now = weft_now();
	weft_port_look_within(
		port, port->watched_count && now - groups->looked < QUICK_STRIDE ? STRIDE : 1);
	groups->looked = now;
	ops_of(port)->look(groups);
	return true;
}

int weft_groups_take(struct weft_port *port, struct weft_group_packet *packet)
{
	struct weft_group_arrival arrival;
	const int ret = ops_of(port)->receive(port->groups, &arrival);

	if (ret == -EAGAIN)
		return ret;
	/* More may be waiting. And this one no longer wakes a sleeper, who may want it. */
	weft_port_unsettle(port);
	weft_port_nudge(port);
	if (ret) {
		port->group_stat.strays++;
		return ret;
	}
	return weft_groupgram_unwrap(port, &arrival, packet) ? 0 : -EPROTO;
}
