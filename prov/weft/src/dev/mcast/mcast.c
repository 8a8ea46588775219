/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/mcast/mcast.h"

#include <errno.h>

#include "base/iov.h"
#include "base/log.h"
#include "dev/mcast/dgram.h"

/*
 * Polling the groups costs a system call. So while same-host channels are active and polls come
 * less than BUSY_POLL_GAP apart, only one poll in STRIDE checks the groups.
 */
#define STRIDE 16
#define BUSY_POLL_GAP (4 * WEFT_US)

static_assert(sizeof(struct weft_mcast_hdr) + WEFT_MCAST_PACKET_MAX + WEFT_AEAD_TAG_LEN <= 65507,
	      "the longest packet fits a UDP datagram");

static bool is_received(const struct weft_transport *transport, const struct weft_addr *addr)
{
	if (!transport->mcast)
		return false;
	weft_list_each(node, &transport->mcast->groups) {
		const struct weft_mcast_group *group = weft_container(node, struct weft_mcast_group,
								      entry);

		if (group->receives && group->addr.port == addr->port &&
		    weft_addr_same_ip(&group->addr, addr))
			return true;
	}
	return false;
}

static int join_failed(const struct weft_mcast_group *attr, int error, const char *why)
{
	char text[WEFT_ADDR_MAX];

	weft_warn(EP_CTRL, "cannot join %s: %s\n", weft_addr_text(&attr->addr, text), why);
	return error;
}

static int check_join(const struct weft_transport *transport, const struct weft_mcast_group *attr)
{
	if (!weft_addr_is_multicast(&attr->addr))
		return join_failed(attr, -FI_EINVAL, "not a multicast address");
	if (attr->addr.family != transport->addr.family)
		return join_failed(attr, -FI_EINVAL,
				   "the endpoint's address is of another IP family");
	if (!transport->nets.by_kind[WEFT_NET_UDP])
		return join_failed(attr, -FI_EOPNOTSUPP, "no enabled device supports multicast");
	if (transport->creds.count > 1)
		return join_failed(attr, -FI_EOPNOTSUPP, "the endpoint has several keys");
	if (weft_creds_checks_user(&transport->creds, NULL) && !transport->creds.user)
		return join_failed(attr, -FI_EACCES,
				   "our user id is not mapped in this user namespace");
	if (!transport->ifindex)
		return join_failed(attr, -FI_EADDRNOTAVAIL,
				   "no interface has the endpoint's address");
	if (transport->addr.family == 6 && weft_addr_is_loopback(&transport->addr))
		return join_failed(attr, -FI_EADDRNOTAVAIL, "loopback carries no IPv6 multicast");
	if (attr->receives && is_received(transport, &attr->addr))
		return join_failed(attr, -FI_EADDRINUSE,
				   "the endpoint already receives from this group");
	return 0;
}

static int open_set(struct weft_transport *transport)
{
	struct weft_mcast_set *set;
	const int ret = weft_mcast_ops_of(transport)->open(transport, &set);

	if (ret)
		return ret;
	set->transport = transport;
	weft_list_init(&set->groups);
	transport->mcast = set;
	return 0;
}

static void close_if_empty(struct weft_transport *transport)
{
	if (!transport->mcast || !weft_list_empty(&transport->mcast->groups))
		return;
	weft_mcast_ops_of(transport)->close(transport->mcast);
	transport->mcast = NULL;
}

int weft_mcast_join(struct weft_transport *transport, const struct weft_mcast_group *attr,
		    struct weft_mcast_group **group)
{
	int ret = check_join(transport, attr);

	if (ret)
		return ret;
	ret = transport->mcast ? 0 : open_set(transport);
	if (!ret)
		ret = weft_mcast_ops_of(transport)->join(transport->mcast, attr, group);
	if (ret) {
		close_if_empty(transport);
		return join_failed(attr, ret, strerror(-ret));
	}
	weft_list_append(&transport->mcast->groups, &(*group)->entry);
	transport->mcast->rx_count += attr->receives;
	if (!weft_mcast_init_aead(transport, *group)) {
		weft_mcast_leave(transport, *group);
		return join_failed(attr, -FI_ENOMEM, "no memory for the group's keys");
	}
	weft_poller_request_progress(transport->poller);
	return 0;
}

void weft_mcast_leave(struct weft_transport *transport, struct weft_mcast_group *group)
{
	weft_list_remove(&group->entry);
	transport->mcast->rx_count -= group->receives;
	weft_mcast_aead_destroy(group->aead);
	weft_mcast_ops_of(transport)->leave(transport->mcast, group);
	close_if_empty(transport);
}

void weft_mcast_rejoin_all(struct weft_transport *transport)
{
	if (!transport->mcast)
		return;
	weft_list_each(node, &transport->mcast->groups) {
		struct weft_mcast_group *group = weft_container(node, struct weft_mcast_group,
								entry);
		const int ret = weft_mcast_ops_of(transport)->rejoin(transport->mcast, group);

		if (ret)
			join_failed(group, ret, strerror(-ret));
	}
}

int weft_mcast_send(struct weft_transport *transport, const struct weft_mcast_group *group,
		    struct iovec head, const struct iovec *body, size_t count)
{
	struct weft_mcast_set *set = transport->mcast;
	uint8_t *packet = set->dgram + sizeof(struct weft_mcast_hdr);
	char text[WEFT_ADDR_MAX];
	size_t len = head.iov_len;
	int ret;

	for (size_t i = 0; i < count; i++)
		len += body[i].iov_len;
	assert(len <= WEFT_MCAST_PACKET_MAX);
	memcpy(packet, head.iov_base, head.iov_len);
	weft_iov_gather(packet + head.iov_len, body, count);
	len = weft_mcast_encode(transport, group, set->dgram, len);
	ret = len ? weft_mcast_ops_of(transport)->send(set, group, len) : -FI_ENOMEM;
	if (ret == -FI_EAGAIN)
		return ret;
	if (ret && ret != set->last_error)
		weft_warn(EP_DATA, "dropping datagrams to %s: %s\n",
			  weft_addr_text(&group->addr, text), strerror(-ret));
	set->last_error = ret;
	return ret;
}

bool weft_mcast_poll(struct weft_transport *transport)
{
	struct weft_mcast_set *set = transport->mcast;
	uint64_t now;

	if (!set->rx_count)
		return false;
	now = weft_now();
	weft_poller_progress_within(
		transport->poller,
		transport->poller->active_count && now - set->last_poll < BUSY_POLL_GAP ? STRIDE :
											  1);
	set->last_poll = now;
	weft_mcast_ops_of(transport)->poll(set);
	return true;
}

int weft_mcast_receive(struct weft_transport *transport, struct weft_mcast_packet *packet)
{
	struct weft_mcast_rx rx;
	const int ret = weft_mcast_ops_of(transport)->receive(transport->mcast, &rx);

	if (ret == -EAGAIN)
		return ret;
	/*
	 * More datagrams may be waiting. Also wake a blocked thread, which may be waiting for this
	 * datagram and would no longer find the socket readable.
	 */
	weft_poller_request_progress(transport->poller);
	weft_poller_wake(transport->poller);
	if (ret) {
		transport->mcast_stat.unmatched++;
		return ret;
	}
	return weft_mcast_decode(transport, &rx, packet) ? 0 : -EPROTO;
}
