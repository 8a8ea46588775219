/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/mcast.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/large_stack.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/param.h"
#include "dev/mcast/dgram.h"
#include "dev/verbs/qp.h"
#include "dev/verbs/ud_frag.h"

#define REST (500 * WEFT_MS)
/* The kernel's own "not supported", for IPv6 on RoCE v2. */
#define ENOTSUPP 524
#define PIECE_MIN 1024
#define PIECES_MAX (WEFT_GROUP_GRAM_MAX / (PIECE_MIN - sizeof(struct weft_piece_head)) + 1)
#define RECEIVES 256
static_assert(PIECES_MAX <= RECEIVES / 2 - 32 && PIECES_MAX <= WEFT_QP_DEPTH - 32,
	      "the longest datagram fits beside what was not signalled");

/* One multicast address, which groups with different ports share. */
struct membership {
	struct weft_list link;
	struct weft_addr addr;
	size_t users;
	size_t receivers; /* of those */
	bool attached; /* the queue pair is */
	struct rdma_cm_id *id; /* NULL unless a join has begun */
	struct weft_target_qp target; /* its ah is NULL until that has ended */
	union ibv_gid gid;
	uint16_t lid;
	int error; /* of the last join */
};

struct member {
	struct weft_group group;
	struct membership *membership;
};

struct fabric {
	struct weft_groups groups;
	struct rdma_event_channel *events;
	struct weft_list memberships;
	struct weft_qp *qp; /* NULL unless the tenancy and the queues are open */
	uint16_t pkey; /* that the tenancy wished for */
	uint32_t naps; /* the port's, when the queues were last armed */
	bool watched; /* they are in its data_fd */
	uint64_t next_id;
	uint64_t rested; /* before which a send does not try to join again */
	struct weft_tenancy tenancy;
	struct weft_queues queues;
	struct weft_assemblies assemblies;
	uint8_t pieces[PIECES_MAX * PIECE_MIN];
};

#define MEMBERSHIP(node) weft_container(node, struct membership, link)

static struct fabric *fabric_of(struct weft_groups *groups)
{
	return weft_container(groups, struct fabric, groups);
}

static struct membership *membership_of(const struct weft_group *group)
{
	return weft_container(group, struct member, group)->membership;
}

static union weft_sockaddr name_of(const struct weft_port *port, struct weft_addr addr)
{
	union weft_sockaddr name;

	addr.port = 0;
	addr.scope = htonl((uint32_t)port->ifindex);
	weft_addr_encode(&addr, FI_SOCKADDR, &name, sizeof(name));
	return name;
}

static struct weft_wish wish_at(const struct weft_port *port, const char *adapter, uint8_t number)
{
	return (struct weft_wish){ .addr = &port->addr, .adapter = adapter, .port = number };
}

/* Has the queue pair take the address's datagrams, or not. */
static int attach(const struct fabric *fabric, struct membership *membership, bool wanted)
{
	int error = 0;

	if (wanted && !membership->attached)
		error = ibv_attach_mcast(fabric->qp->qp, &membership->gid, membership->lid);
	else if (!wanted && membership->attached)
		ibv_detach_mcast(fabric->qp->qp, &membership->gid, membership->lid);
	membership->attached = wanted && !error;
	return -abs(error);
}

/* Nobody looks at the queues of a port that only sends, so they must wake nobody. */
static int watch(struct fabric *fabric, bool wanted)
{
	struct weft_port *port = fabric->groups.port;
	const int ret = wanted == fabric->watched ?
				0 :
				weft_epoll_set(port->data_fd,
					       wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
					       fabric->queues.channel->fd, EPOLLIN, &port->net);

	fabric->watched = wanted && !ret;
	return ret;
}

static int listen_to(struct fabric *fabric, struct membership *membership)
{
	const int ret = membership->receivers ? watch(fabric, true) : 0;

	return ret ? ret : attach(fabric, membership, membership->receivers);
}

static void resign(const struct fabric *fabric, struct membership *membership)
{
	attach(fabric, membership, false);
	weft_qp_forget(fabric->qp, &membership->target);
	weft_library_enter();
	if (membership->id)
		rdma_destroy_id(membership->id);
	weft_library_leave();
	membership->id = NULL;
}

static void withdraw(struct fabric *fabric)
{
	weft_list_each(node, &fabric->memberships)
		resign(fabric, MEMBERSHIP(node));
	watch(fabric, false);
	weft_queues_close(&fabric->queues);
	weft_tenancy_end(&fabric->tenancy);
	fabric->qp = NULL;
}

/* The queue pair goes where the kernel has put @id, and into the partition of its interface. */
static int provide(struct fabric *fabric, const struct rdma_cm_id *id)
{
	struct weft_port *port = fabric->groups.port;
	struct weft_wish wish = wish_at(port, ibv_get_device_name(id->verbs->device), id->port_num);
	int ret;

	fabric->pkey = wish.pkey = be16toh(id->route.addr.addr.ibaddr.pkey);
	ret = weft_tenancy_begin(&fabric->tenancy, port, &wish);
	if (!ret)
		ret = weft_queues_open(&fabric->queues, &fabric->tenancy, RECEIVES, true);
	if (!ret && fabric->queues.receives < RECEIVES)
		ret = -FI_ENOMEM;
	if (!ret && !(fabric->qp = weft_qp_open_unreliable(&fabric->queues, RDMA_UDP_QKEY)))
		ret = weft_verbs_errno();
	if (ret)
		withdraw(fabric);
	return ret;
}

/* It ends in an event. */
static int apply(struct fabric *fabric, struct membership *membership)
{
	const struct weft_port *port = fabric->groups.port;
	union weft_sockaddr us = name_of(port, port->addr), group = name_of(port, membership->addr);
	int ret = 0;

	weft_library_enter();
	if (rdma_create_id(fabric->events, &membership->id, membership, RDMA_PS_UDP) ||
	    rdma_bind_addr(membership->id, &us.any))
		ret = weft_verbs_errno();
	weft_library_leave();
	if (!ret && !membership->id->verbs)
		ret = -FI_ENODEV;
	if (ret == -FI_ENODEV)
		weft_warn(EP_CTRL,
			  "groups need an address on the RDMA adapter; set FI_WEFT_IFACE\n");
	if (!ret && !fabric->qp)
		ret = provide(fabric, membership->id);
	if (!ret && rdma_join_multicast(membership->id, &group.any, membership))
		ret = errno == ENOTSUPP ? -FI_EOPNOTSUPP : weft_verbs_errno();
	if (ret)
		resign(fabric, membership);
	return membership->error = ret;
}

static void apply_for_all(void *arg)
{
	struct fabric *fabric = arg;

	weft_list_each(node, &fabric->memberships) {
		if (!MEMBERSHIP(node)->id && !fabric->groups.port->link_down)
			apply(fabric, MEMBERSHIP(node));
	}
}

static int take_up(struct fabric *fabric, struct membership *membership,
		   struct rdma_ud_param joined)
{
	joined.ah_attr.grh.hop_limit = (uint8_t)weft_params.multicast_hops;
	joined.ah_attr.grh.traffic_class = weft_tclass_byte(fabric->groups.port->tclass,
							    joined.ah_attr.grh.traffic_class);
	membership->gid = joined.ah_attr.grh.dgid;
	membership->lid = joined.ah_attr.dlid;
	membership->target = (struct weft_target_qp){
		ibv_create_ah(fabric->tenancy.pd, &joined.ah_attr), joined.qp_num, joined.qkey
	};
	return membership->target.ah ? listen_to(fabric, membership) : weft_verbs_errno();
}

/* Returns whether all has to start again, as when the subnet manager has forgotten its groups. */
static bool take_event(struct fabric *fabric, const struct rdma_cm_event *event,
		       struct membership *membership)
{
	if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN)
		membership->error = take_up(fabric, membership, event->param.ud);
	else if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR && !membership->target.ah)
		membership->error = event->status < 0 ? event->status : -FI_ECONNREFUSED;
	else
		return true;
	if (membership->error)
		resign(fabric, membership);
	return false;
}

void weft_verbs_groups_control(struct weft_groups *groups)
{
	struct fabric *fabric = fabric_of(groups);
	const struct weft_berth *berth = &fabric->tenancy.berth;
	struct weft_wish wish = wish_at(groups->port, berth->adapter, berth->port);
	struct rdma_cm_event *event;
	bool stale;

	wish.pkey = fabric->pkey;
	stale = fabric->qp && (!weft_tenancy_lasts(&fabric->tenancy, &wish) ||
			       fabric->qp->failure != IBV_WC_SUCCESS);
	while (!stale && !rdma_get_cm_event(fabric->events, &event)) {
		const struct rdma_cm_event copy = *event;

		/* An id, and so an event, exists only while the queue pair does. */
		assert(fabric->qp);
		rdma_ack_cm_event(event);
		stale = take_event(fabric, &copy, copy.id->context);
	}
	if (stale) {
		withdraw(fabric);
		apply_for_all(fabric);
	}
}

static void verbs_close(struct weft_groups *groups)
{
	struct fabric *fabric = fabric_of(groups);

	withdraw(fabric);
	weft_epoll_set(groups->port->control_fd, EPOLL_CTL_DEL, fabric->events->fd, 0, NULL);
	rdma_destroy_event_channel(fabric->events);
	weft_assemblies_fini(&fabric->assemblies);
	free(fabric);
}

static int verbs_open(struct weft_port *port, struct weft_groups **groups)
{
	struct fabric *fabric = calloc(1, sizeof(*fabric));
	int ret;

	if (!fabric)
		return -FI_ENOMEM;
	weft_library_enter();
	fabric->events = rdma_create_event_channel();
	weft_library_leave();
	if (!fabric->events) {
		ret = weft_verbs_errno();
		free(fabric);
		return ret;
	}
	fabric->groups.port = port;
	fabric->next_id = weft_random();
	weft_list_init(&fabric->memberships);
	ret = fcntl(fabric->events->fd, F_SETFL, O_NONBLOCK) ?
		      weft_verbs_errno() :
		      weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, fabric->events->fd, EPOLLIN,
				     &port->net);
	if (ret)
		verbs_close(&fabric->groups);
	else
		*groups = &fabric->groups;
	return ret;
}

static struct membership *hold_membership(struct fabric *fabric, const struct weft_addr *addr)
{
	struct membership *membership;

	weft_list_each(node, &fabric->memberships) {
		if (weft_addr_same_ip(&MEMBERSHIP(node)->addr, addr)) {
			MEMBERSHIP(node)->users++;
			return MEMBERSHIP(node);
		}
	}
	membership = malloc(sizeof(*membership));
	if (!membership)
		return NULL;
	*membership = (struct membership){ .addr = *addr, .users = 1 };
	weft_list_append(&fabric->memberships, &membership->link);
	return membership;
}

static void verbs_leave(struct weft_groups *groups, struct weft_group *group)
{
	struct membership *membership = membership_of(group);
	struct fabric *fabric = fabric_of(groups);
	struct iovec piece;

	membership->receivers -= group->receives;
	attach(fabric, membership, membership->attached && membership->receivers);
	if (!--membership->users) {
		resign(fabric, membership);
		weft_list_remove(&membership->link);
		free(membership);
	}
	if (fabric->watched && !groups->receiving) {
		watch(fabric, false);
		while (weft_queues_receive(&fabric->queues, 0, &piece))
			continue;
	}
	free(weft_container(group, struct member, group));
}

static int start_join(struct fabric *fabric, struct membership *membership)
{
	if (membership->target.ah)
		return listen_to(fabric, membership);
	return membership->id || fabric->groups.port->link_down ? 0 : apply(fabric, membership);
}

static int verbs_join_status(const struct weft_group *group)
{
	const struct membership *membership = membership_of(group);

	return membership->id && !membership->target.ah ? -FI_EINPROGRESS : membership->error;
}

static int verbs_join(struct weft_groups *groups, const struct weft_group *wanted,
		      struct weft_group **group)
{
	struct member *member = malloc(sizeof(*member));
	struct membership *membership = member ? hold_membership(fabric_of(groups), &wanted->addr) :
						 NULL;
	int ret;

	if (!membership) {
		free(member);
		return -FI_ENOMEM;
	}
	*member = (struct member){ *wanted, membership };
	membership->receivers += wanted->receives;
	ret = start_join(fabric_of(groups), membership);
	if (ret)
		verbs_leave(groups, &member->group);
	else
		*group = &member->group;
	return ret;
}

static int verbs_relink(struct weft_groups *groups, struct weft_group *group)
{
	struct membership *membership = membership_of(group);

	if (groups->port->link_down || !groups->port->ifindex)
		withdraw(fabric_of(groups));
	else if (!membership->id)
		return apply(fabric_of(groups), membership);
	return 0;
}

/* No event follows a join that has failed, or every failure of the queue pair. */
static void recover(struct fabric *fabric)
{
	const uint64_t now = weft_now();

	if (fabric->qp && fabric->qp->failure != IBV_WC_SUCCESS)
		withdraw(fabric);
	if (now < fabric->rested)
		return;
	fabric->rested = now + REST;
	weft_with_large_stack(apply_for_all, fabric);
}

static int verbs_send(struct weft_groups *groups, const struct weft_group *group, size_t len)
{
	struct fabric *fabric = fabric_of(groups);
	const struct weft_target_qp *target = &membership_of(group)->target;
	size_t stride, whole;

	if (!target->ah || fabric->qp->failure != IBV_WC_SUCCESS)
		recover(fabric);
	if (!target->ah)
		return -FI_ENETDOWN;
	/* Nobody could tell the members' MTUs, so pieces have the least that weft takes. */
	whole = weft_pieces_len(len, PIECE_MIN);
	stride = weft_min(whole, PIECE_MIN);
	if (weft_qp_room(fabric->qp, stride) * stride < whole) {
		weft_queues_settle(&fabric->queues);
		if (weft_qp_room(fabric->qp, stride) * stride < whole)
			return -FI_EAGAIN;
	}
	fabric->next_id += fabric->next_id == UINT64_MAX ? 2 : 1;
	weft_pieces_cut(fabric->pieces, (struct iovec){ groups->gram, len }, PIECE_MIN,
			&group->addr, fabric->next_id);
	for (size_t done = 0; done < whole;) {
		const int ret = weft_qp_send(fabric->qp, target, fabric->pieces + done,
					     whole - done, stride);

		if (ret < 0)
			return -FI_EIO;
		done += (size_t)ret * stride;
	}
	return 0;
}

static void verbs_look(struct weft_groups *groups)
{
}

/* The adapter does not tell the sender's IP address, so that is taken on trust. */
static int deliver(struct fabric *fabric, const struct weft_piece_head *head, struct iovec gram,
		   struct weft_group_arrival *arrival)
{
	struct weft_groups *groups = &fabric->groups;

	if (gram.iov_len < sizeof(struct weft_groupgram))
		return -EPROTO;
	*arrival = (struct weft_group_arrival){ .bytes = gram.iov_base, .len = gram.iov_len };
	memcpy(&arrival->source, arrival->bytes + offsetof(struct weft_groupgram, from),
	       sizeof(arrival->source));
	arrival->source.scope = groups->port->addr.scope;
	arrival->source.host = 0;
	weft_list_each(node, &groups->all) {
		arrival->group = weft_container(node, struct weft_group, link);
		if (arrival->group->receives && arrival->group->addr.port == head->port &&
		    !memcmp(arrival->group->addr.ip, head->ip, sizeof(head->ip)))
			return 0;
	}
	return -ENODEV;
}

/* An event may come after its completion was taken, so the queues are armed after any sleep. */
static bool is_dry(struct fabric *fabric)
{
	const uint32_t naps = fabric->groups.port->naps;

	if (!fabric->queues.heard && fabric->naps == naps)
		return true;
	fabric->naps = naps;
	return weft_queues_arm(&fabric->queues);
}

static int verbs_receive(struct weft_groups *groups, struct weft_group_arrival *arrival)
{
	struct fabric *fabric = fabric_of(groups);
	struct weft_piece_head head;
	struct iovec piece, gram;
	int ret = 0;

	for (int i = 0; fabric->qp && !ret; i++) {
		if (i == RECEIVES) {
			weft_port_unsettle(groups->port);
			weft_port_nudge(groups->port);
			break;
		}
		if (weft_queues_receive(&fabric->queues, 0, &piece))
			ret = weft_assemblies_add(&fabric->assemblies, piece, &head, &gram);
		else if (is_dry(fabric))
			break;
	}
	if (ret <= 0)
		return ret ? ret : -EAGAIN;
	return deliver(fabric, &head, gram, arrival);
}

const struct weft_group_ops weft_verbs_group_ops = {
	.open = verbs_open,
	.join = verbs_join,
	.join_status = verbs_join_status,
	.leave = verbs_leave,
	.close = verbs_close,
	.relink = verbs_relink,
	.send = verbs_send,
	.look = verbs_look,
	.receive = verbs_receive,
};
