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

#define REJOIN_GAP (500 * WEFT_MS)
/* The kernel's internal "not supported" errno, which an IPv6 join on RoCE v2 returns. */
#define ENOTSUPP 524
#define FRAG_SIZE 1024
#define FRAGS_MAX (WEFT_MCAST_DGRAM_MAX / (FRAG_SIZE - sizeof(struct weft_frag_hdr)) + 1)
#define RECEIVES 256
static_assert(FRAGS_MAX <= RECEIVES / 2 - 32 && FRAGS_MAX <= WEFT_QP_DEPTH - 32,
	      "the longest datagram must fit beside the unsignalled sends");

/* The join of one multicast IP address, shared by groups that differ only in their port number. */
struct membership {
	struct weft_list entry;
	struct weft_addr addr;
	size_t refs;
	size_t receivers; /* how many of the references receive */
	bool attached; /* the queue pair is attached to the group */
	struct rdma_cm_id *id; /* NULL unless a join has begun */
	struct weft_ud_dest ud_dest; /* ah is NULL until the join completes */
	union ibv_gid gid;
	uint16_t lid;
	int error; /* result of the last join */
};

struct member {
	struct weft_mcast_group group;
	struct membership *membership;
};

struct verbs_mcast {
	struct weft_mcast_set set;
	struct rdma_event_channel *cm_channel;
	struct weft_list memberships;
	struct weft_qp *qp; /* NULL unless pd_ref and queues are open */
	uint16_t pkey; /* the PKey hint that pd_ref was opened with */
	uint32_t last_arm_count; /* the transport's arm_count when the CQ was last armed */
	bool in_epoll; /* the completion channel is in the transport's data_fd */
	uint64_t next_id;
	uint64_t rejoin_time; /* earliest time at which a send retries failed joins */
	struct weft_pd_ref pd_ref;
	struct weft_cq_srq queues;
	struct weft_reassembler reassembler;
	uint8_t tx_frags[FRAGS_MAX * FRAG_SIZE];
};

#define MEMBERSHIP(node) weft_container(node, struct membership, entry)

static struct verbs_mcast *mcast_of(struct weft_mcast_set *set)
{
	return weft_container(set, struct verbs_mcast, set);
}

static struct membership *membership_of(const struct weft_mcast_group *group)
{
	return weft_container(group, struct member, group)->membership;
}

static union weft_sockaddr sockaddr_of(const struct weft_transport *transport,
				       struct weft_addr addr)
{
	union weft_sockaddr name;

	addr.port = 0;
	addr.scope = htonl((uint32_t)transport->ifindex);
	weft_addr_encode(&addr, FI_SOCKADDR, &name, sizeof(name));
	return name;
}

static struct weft_ib_hints hints_for(const struct weft_transport *transport, const char *adapter,
				      uint8_t number)
{
	return (struct weft_ib_hints){ .addr = &transport->addr,
				       .adapter = adapter,
				       .port_num = number };
}

/* Attaches the queue pair to the multicast group if @wanted, and detaches it otherwise. */
static int attach(const struct verbs_mcast *mcast, struct membership *membership, bool wanted)
{
	int error = 0;

	if (wanted && !membership->attached)
		error = ibv_attach_mcast(mcast->qp->qp, &membership->gid, membership->lid);
	else if (!wanted && membership->attached)
		ibv_detach_mcast(mcast->qp->qp, &membership->gid, membership->lid);
	membership->attached = wanted && !error;
	return -abs(error);
}

/*
 * Adds the completion channel to data_fd, or removes it. A transport that only sends does not poll
 * this CQ, so its completions must not wake any thread.
 */
static int set_in_epoll(struct verbs_mcast *mcast, bool wanted)
{
	struct weft_transport *transport = mcast->set.transport;
	const int ret = wanted == mcast->in_epoll ?
				0 :
				weft_epoll_set(transport->poller->data_fd,
					       wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
					       mcast->queues.channel->fd, EPOLLIN,
					       &transport->udp_event);

	mcast->in_epoll = wanted && !ret;
	return ret;
}

static int update_receiving(struct verbs_mcast *mcast, struct membership *membership)
{
	const int ret = membership->receivers ? set_in_epoll(mcast, true) : 0;

	return ret ? ret : attach(mcast, membership, membership->receivers);
}

static void leave_group(const struct verbs_mcast *mcast, struct membership *membership)
{
	attach(mcast, membership, false);
	weft_qp_release_ah(mcast->qp, &membership->ud_dest);
	weft_library_enter();
	if (membership->id)
		rdma_destroy_id(membership->id);
	weft_library_leave();
	membership->id = NULL;
}

static void close_qp(struct verbs_mcast *mcast)
{
	weft_list_each(node, &mcast->memberships)
		leave_group(mcast, MEMBERSHIP(node));
	set_in_epoll(mcast, false);
	weft_cq_srq_close(&mcast->queues);
	weft_pd_ref_close(&mcast->pd_ref);
	mcast->qp = NULL;
}

/* Creates the UD queue pair on the adapter port that @id is bound to, with the PKey of @id. */
static int open_qp(struct verbs_mcast *mcast, const struct rdma_cm_id *id)
{
	struct weft_transport *transport = mcast->set.transport;
	struct weft_ib_hints hints = hints_for(transport, ibv_get_device_name(id->verbs->device),
					       id->port_num);
	int ret;

	mcast->pkey = hints.pkey = be16toh(id->route.addr.addr.ibaddr.pkey);
	ret = weft_pd_ref_open(&mcast->pd_ref, transport, &hints);
	if (!ret)
		ret = weft_cq_srq_open(&mcast->queues, &mcast->pd_ref, RECEIVES, true);
	if (!ret && mcast->queues.rx_slots < RECEIVES)
		ret = -FI_ENOMEM;
	if (!ret && !(mcast->qp = weft_qp_create_ud(&mcast->queues, RDMA_UDP_QKEY)))
		ret = weft_verbs_errno();
	if (ret)
		close_qp(mcast);
	return ret;
}

/* Starts an asynchronous join, which completes with an RDMA CM event. Returns 0 or an error. */
static int join_group(struct verbs_mcast *mcast, struct membership *membership)
{
	const struct weft_transport *transport = mcast->set.transport;
	union weft_sockaddr local = sockaddr_of(transport, transport->addr),
			    group = sockaddr_of(transport, membership->addr);
	int ret = 0;

	weft_library_enter();
	if (rdma_create_id(mcast->cm_channel, &membership->id, membership, RDMA_PS_UDP) ||
	    rdma_bind_addr(membership->id, &local.any))
		ret = weft_verbs_errno();
	weft_library_leave();
	if (!ret && !membership->id->verbs)
		ret = -FI_ENODEV;
	if (ret == -FI_ENODEV)
		weft_warn(EP_CTRL,
			  "multicast needs an address on the RDMA adapter; set FI_WEFT_IFACE\n");
	if (!ret && !mcast->qp)
		ret = open_qp(mcast, membership->id);
	if (!ret && rdma_join_multicast(membership->id, &group.any, membership))
		ret = errno == ENOTSUPP ? -FI_EOPNOTSUPP : weft_verbs_errno();
	if (ret)
		leave_group(mcast, membership);
	return membership->error = ret;
}

static void join_all(void *arg)
{
	struct verbs_mcast *mcast = arg;

	weft_list_each(node, &mcast->memberships) {
		if (!MEMBERSHIP(node)->id && !mcast->set.transport->link_down)
			join_group(mcast, MEMBERSHIP(node));
	}
}

static int finish_join(struct verbs_mcast *mcast, struct membership *membership,
		       struct rdma_ud_param joined)
{
	joined.ah_attr.grh.hop_limit = (uint8_t)weft_params.multicast_hops;
	joined.ah_attr.grh.traffic_class = weft_tclass_byte(mcast->set.transport->tclass,
							    joined.ah_attr.grh.traffic_class);
	membership->gid = joined.ah_attr.grh.dgid;
	membership->lid = joined.ah_attr.dlid;
	membership->ud_dest = (struct weft_ud_dest){
		ibv_create_ah(mcast->pd_ref.pd, &joined.ah_attr), joined.qp_num, joined.qkey
	};
	return membership->ud_dest.ah ? update_receiving(mcast, membership) : weft_verbs_errno();
}

/*
 * Handles an RDMA CM event. Returns true if all groups must be joined again, as when the subnet
 * manager has lost its multicast state.
 */
static bool handle_cm_event(struct verbs_mcast *mcast, const struct rdma_cm_event *event,
			    struct membership *membership)
{
	if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN)
		membership->error = finish_join(mcast, membership, event->param.ud);
	else if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR && !membership->ud_dest.ah)
		membership->error = event->status < 0 ? event->status : -FI_ECONNREFUSED;
	else
		return true;
	if (membership->error)
		leave_group(mcast, membership);
	return false;
}

void weft_verbs_mcast_control(struct weft_mcast_set *set)
{
	struct verbs_mcast *mcast = mcast_of(set);
	const struct weft_ib_port *ib_port = &mcast->pd_ref.ib_port;
	struct weft_ib_hints hints = hints_for(set->transport, ib_port->adapter, ib_port->port_num);
	struct rdma_cm_event *event;
	bool stale;

	hints.pkey = mcast->pkey;
	stale = mcast->qp && (!weft_pd_ref_check(&mcast->pd_ref, &hints) ||
			      mcast->qp->failure != IBV_WC_SUCCESS);
	while (!stale && !rdma_get_cm_event(mcast->cm_channel, &event)) {
		const struct rdma_cm_event copy = *event;

		/* An rdma_cm_id, and so an event, exists only while the queue pair does. */
		assert(mcast->qp);
		rdma_ack_cm_event(event);
		stale = handle_cm_event(mcast, &copy, copy.id->context);
	}
	if (stale) {
		close_qp(mcast);
		join_all(mcast);
	}
}

static void verbs_close(struct weft_mcast_set *set)
{
	struct verbs_mcast *mcast = mcast_of(set);

	close_qp(mcast);
	weft_epoll_set(set->transport->alt_control_fd, EPOLL_CTL_DEL, mcast->cm_channel->fd, 0,
		       NULL);
	rdma_destroy_event_channel(mcast->cm_channel);
	weft_reassembler_fini(&mcast->reassembler);
	free(mcast);
}

static int verbs_open(struct weft_transport *transport, struct weft_mcast_set **set)
{
	struct verbs_mcast *mcast = calloc(1, sizeof(*mcast));
	int ret;

	if (!mcast)
		return -FI_ENOMEM;
	weft_library_enter();
	mcast->cm_channel = rdma_create_event_channel();
	weft_library_leave();
	if (!mcast->cm_channel) {
		ret = weft_verbs_errno();
		free(mcast);
		return ret;
	}
	mcast->set.transport = transport;
	mcast->next_id = weft_random();
	weft_list_init(&mcast->memberships);
	ret = fcntl(mcast->cm_channel->fd, F_SETFL, O_NONBLOCK) ?
		      weft_verbs_errno() :
		      weft_epoll_set(transport->alt_control_fd, EPOLL_CTL_ADD,
				     mcast->cm_channel->fd, EPOLLIN, &transport->udp_event);
	if (ret)
		verbs_close(&mcast->set);
	else
		*set = &mcast->set;
	return ret;
}

static struct membership *get_membership(struct verbs_mcast *mcast, const struct weft_addr *addr)
{
	struct membership *membership;

	weft_list_each(node, &mcast->memberships) {
		if (weft_addr_same_ip(&MEMBERSHIP(node)->addr, addr)) {
			MEMBERSHIP(node)->refs++;
			return MEMBERSHIP(node);
		}
	}
	membership = malloc(sizeof(*membership));
	if (!membership)
		return NULL;
	*membership = (struct membership){ .addr = *addr, .refs = 1 };
	weft_list_append(&mcast->memberships, &membership->entry);
	return membership;
}

static void verbs_leave(struct weft_mcast_set *set, struct weft_mcast_group *group)
{
	struct membership *membership = membership_of(group);
	struct verbs_mcast *mcast = mcast_of(set);
	struct iovec frag;

	membership->receivers -= group->receives;
	attach(mcast, membership, membership->attached && membership->receivers);
	if (!--membership->refs) {
		leave_group(mcast, membership);
		weft_list_remove(&membership->entry);
		free(membership);
	}
	if (mcast->in_epoll && !set->rx_count) {
		set_in_epoll(mcast, false);
		while (weft_cq_srq_receive(&mcast->queues, 0, &frag))
			continue;
	}
	free(weft_container(group, struct member, group));
}

static int start_join(struct verbs_mcast *mcast, struct membership *membership)
{
	if (membership->ud_dest.ah)
		return update_receiving(mcast, membership);
	return membership->id || mcast->set.transport->link_down ? 0 :
								   join_group(mcast, membership);
}

static int verbs_join_status(const struct weft_mcast_group *group)
{
	const struct membership *membership = membership_of(group);

	return membership->id && !membership->ud_dest.ah ? -FI_EINPROGRESS : membership->error;
}

static int verbs_join(struct weft_mcast_set *set, const struct weft_mcast_group *attr,
		      struct weft_mcast_group **group)
{
	struct member *member = malloc(sizeof(*member));
	struct membership *membership = member ? get_membership(mcast_of(set), &attr->addr) : NULL;
	int ret;

	if (!membership) {
		free(member);
		return -FI_ENOMEM;
	}
	*member = (struct member){ *attr, membership };
	membership->receivers += attr->receives;
	ret = start_join(mcast_of(set), membership);
	if (ret)
		verbs_leave(set, &member->group);
	else
		*group = &member->group;
	return ret;
}

static int verbs_rejoin(struct weft_mcast_set *set, struct weft_mcast_group *group)
{
	struct membership *membership = membership_of(group);

	if (set->transport->link_down || !set->transport->ifindex)
		close_qp(mcast_of(set));
	else if (!membership->id)
		return join_group(mcast_of(set), membership);
	return 0;
}

/*
 * Retries failed joins and replaces a failed queue pair. Sends call this, because no event prompts
 * a retry of a failed join, and not every queue-pair failure raises an event.
 */
static void recover(struct verbs_mcast *mcast)
{
	const uint64_t now = weft_now();

	if (mcast->qp && mcast->qp->failure != IBV_WC_SUCCESS)
		close_qp(mcast);
	if (now < mcast->rejoin_time)
		return;
	mcast->rejoin_time = now + REJOIN_GAP;
	weft_with_large_stack(join_all, mcast);
}

static int verbs_send(struct weft_mcast_set *set, const struct weft_mcast_group *group, size_t len)
{
	struct verbs_mcast *mcast = mcast_of(set);
	const struct weft_ud_dest *ud_dest = &membership_of(group)->ud_dest;
	size_t stride, whole;

	if (!ud_dest->ah || mcast->qp->failure != IBV_WC_SUCCESS)
		recover(mcast);
	if (!ud_dest->ah)
		return -FI_ENETDOWN;
	/* The members' MTUs are unknown, so fragments have the smallest MTU that weft accepts. */
	whole = weft_frag_total_len(len, FRAG_SIZE);
	stride = weft_min(whole, FRAG_SIZE);
	if (weft_qp_room(mcast->qp, stride) * stride < whole) {
		weft_cq_srq_drain(&mcast->queues);
		if (weft_qp_room(mcast->qp, stride) * stride < whole)
			return -FI_EAGAIN;
	}
	mcast->next_id += mcast->next_id == UINT64_MAX ? 2 : 1;
	weft_frag_split(mcast->tx_frags, (struct iovec){ set->dgram, len }, FRAG_SIZE, &group->addr,
			mcast->next_id);
	for (size_t done = 0; done < whole;) {
		const int ret = weft_qp_send(mcast->qp, ud_dest, mcast->tx_frags + done,
					     whole - done, stride);

		if (ret < 0)
			return -FI_EIO;
		done += (size_t)ret * stride;
	}
	return 0;
}

static void verbs_poll(struct weft_mcast_set *set)
{
}

/*
 * Finds the group of a reassembled datagram. The adapter does not report the sender's IP address,
 * so the source is taken from the datagram's own header, unverified.
 */
static int deliver(struct verbs_mcast *mcast, const struct weft_frag_hdr *hdr, struct iovec dgram,
		   struct weft_mcast_rx *rx)
{
	struct weft_mcast_set *set = &mcast->set;

	if (dgram.iov_len < sizeof(struct weft_mcast_hdr))
		return -EPROTO;
	*rx = (struct weft_mcast_rx){ .bytes = dgram.iov_base, .len = dgram.iov_len };
	memcpy(&rx->source, rx->bytes + offsetof(struct weft_mcast_hdr, from), sizeof(rx->source));
	if (weft_addr_is_scoped(&rx->source))
		rx->source.scope = set->transport->addr.scope;
	rx->source.host = 0;
	weft_list_each(node, &set->groups) {
		rx->group = weft_container(node, struct weft_mcast_group, entry);
		if (rx->group->receives && rx->group->addr.port == hdr->port &&
		    !memcmp(rx->group->addr.ip, hdr->ip, sizeof(hdr->ip)))
			return 0;
	}
	return -ENODEV;
}

/*
 * Called when the CQ is empty. Arms it again if there was a completion or a sleep since it was last
 * armed: an event may arrive after its completion was polled. Returns false if more has arrived.
 */
static bool rearm_if_needed(struct verbs_mcast *mcast)
{
	const uint32_t arm_count = mcast->set.transport->poller->arm_count;

	if (!mcast->queues.saw_completion && mcast->last_arm_count == arm_count)
		return true;
	mcast->last_arm_count = arm_count;
	return weft_cq_srq_arm(&mcast->queues);
}

static int verbs_receive(struct weft_mcast_set *set, struct weft_mcast_rx *rx)
{
	struct verbs_mcast *mcast = mcast_of(set);
	struct weft_frag_hdr hdr;
	struct iovec frag, dgram;
	int ret = 0;

	for (int i = 0; mcast->qp && !ret; i++) {
		if (i == RECEIVES) {
			weft_poller_request_progress(set->transport->poller);
			weft_poller_wake(set->transport->poller);
			break;
		}
		if (weft_cq_srq_receive(&mcast->queues, 0, &frag))
			ret = weft_reassembler_add(&mcast->reassembler, frag, &hdr, &dgram);
		else if (rearm_if_needed(mcast))
			break;
	}
	if (ret <= 0)
		return ret ? ret : -EAGAIN;
	return deliver(mcast, &hdr, dgram, rx);
}

const struct weft_mcast_ops weft_verbs_mcast_ops = {
	.open = verbs_open,
	.join = verbs_join,
	.join_status = verbs_join_status,
	.leave = verbs_leave,
	.close = verbs_close,
	.rejoin = verbs_rejoin,
	.send = verbs_send,
	.poll = verbs_poll,
	.receive = verbs_receive,
};
