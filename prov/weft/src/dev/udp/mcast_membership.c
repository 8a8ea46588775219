/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/mcast_membership.h"

#include <errno.h>
#include <stdlib.h>

#include "base/os/fd.h"
#include "base/os/process.h"

struct weft_ip_membership {
	struct weft_list entry;
	struct weft_addr group; /* group.host distinguishes network namespaces */
	int ifindex;
	int fd;
	size_t refs;
};

/*
 * The list and its generation are protected by the mutex of weft_library_enter(), because that
 * mutex is safe across fork().
 */
static struct weft_list memberships = { &memberships, &memberships };
static unsigned int generation;

static int set_membership(const struct weft_ip_membership *membership, int option)
{
	struct group_req request = { .gr_interface = (uint32_t)membership->ifindex };
	const int level = membership->group.family == 4 ? IPPROTO_IP : IPPROTO_IPV6;

	weft_addr_encode(&membership->group, FI_SOCKADDR, &request.gr_group,
			 sizeof(request.gr_group));
	return setsockopt(membership->fd, level, option, &request, sizeof(request)) ? -errno : 0;
}

static struct weft_ip_membership *find(const struct weft_transport *transport,
				       const struct weft_addr *group)
{
	if (generation != weft_process_generation()) {
		generation = weft_process_generation();
		weft_list_init(&memberships);
	}
	weft_list_each(node, &memberships) {
		struct weft_ip_membership *known = weft_container(node, struct weft_ip_membership,
								  entry);

		if (known->ifindex == transport->ifindex &&
		    known->group.host == transport->host->id &&
		    weft_addr_same_ip(&known->group, group))
			return known;
	}
	return NULL;
}

static int create(const struct weft_transport *transport, const struct weft_addr *group,
		  struct weft_ip_membership **created)
{
	struct weft_ip_membership *membership = malloc(sizeof(*membership));
	const int family = weft_addr_af(group);
	int ret;

	if (!membership)
		return -ENOMEM;
	*membership = (struct weft_ip_membership){
		.group = *group,
		.ifindex = transport->ifindex,
		.fd = WEFT_FD(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
	};
	membership->group.host = transport->host->id;
	ret = membership->fd < 0 ? membership->fd : set_membership(membership, MCAST_JOIN_GROUP);
	if (ret) {
		weft_fd_close(&membership->fd);
		free(membership);
		return ret;
	}
	weft_list_append(&memberships, &membership->entry);
	*created = membership;
	return 0;
}

int weft_ip_membership_get(const struct weft_transport *transport, const struct weft_addr *group,
			   struct weft_ip_membership **ref)
{
	int ret;

	weft_library_enter();
	*ref = find(transport, group);
	ret = *ref ? 0 : create(transport, group, ref);
	if (!ret)
		(*ref)->refs++;
	weft_library_leave();
	return ret;
}

void weft_ip_membership_put(struct weft_ip_membership **ref)
{
	struct weft_ip_membership *membership = *ref;

	if (!membership)
		return;
	*ref = NULL;
	weft_library_enter();
	if (!--membership->refs) {
		weft_list_remove(&membership->entry);
		/* Leave explicitly: a child that was just forked may still hold the socket open. */
		set_membership(membership, MCAST_LEAVE_GROUP);
		weft_fd_close(&membership->fd);
		free(membership);
	}
	weft_library_leave();
}
