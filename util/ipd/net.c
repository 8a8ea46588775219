/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/net.h"

#include <netinet/icmp6.h>
#include <sys/eventfd.h>

#include "ipd/packet/icmp.h"
#include "output.h"

/* Addresses are announced this many times: a switch may need a moment to forward a new group. */
#define ANNOUNCEMENTS 3
#define MLD2_REPORT 143

static struct net *net_of(struct paths *paths)
{
	return (struct net *)((char *)paths - offsetof(struct net, paths));
}

static bool is_live(const struct net *net)
{
	return net_is_open(net) && net->link_up && net->state.up;
}

static bool has_address(const struct netif_state *state, const struct ipaddr *ip)
{
	for (size_t i = 0; i < state->count; i++) {
		if (ip_same(&state->addresses[i], ip))
			return true;
	}
	return false;
}

static void invalidate_routes(struct net *net)
{
	atomic_fetch_add_explicit(&net->route_gen, 1, memory_order_relaxed);
}

/* What to send: an address resolution message, or if that is NULL, an IP packet. */
struct message {
	const struct arp_msg *arp_msg;
	const struct packet *packet;
};

static void send_by(struct net *net, struct dest *dest, struct message message)
{
	uint8_t bytes[ARP_MAX];

	if (message.arp_msg)
		send_message(&net->control.dests, dest, bytes, arp_msg_put(bytes, message.arp_msg));
	else
		send_packet(&net->control.dests, dest, message.packet);
}

static void send_to(struct net *net, const struct ip_port *ip_port, struct message message)
{
	send_by(net, dest_get(&net->control.dests, ip_port), message);
}

static void send_to_group(struct net *net, uint32_t number, struct message message)
{
	const struct config *config = net->config;

	if (!config->peer_count)
		send_by(net, groups_find(&net->groups, number), message);
	for (size_t i = 0; i < config->peer_count; i++) {
		if (!ip_port_same(&config->peers[i], &net->control.addr))
			send_to(net, &config->peers[i], message);
	}
}

static void broadcast_address(struct net *net, enum kind kind, const struct ipaddr *ip)
{
	const struct arp_msg arp_msg = { .kind = kind, .subject = *ip, .sender = net->local_addr };

	send_to_group(net, BROADCAST, (struct message){ .arp_msg = &arp_msg });
}

static void broadcast_addresses(struct net *net, enum kind kind)
{
	for (size_t i = 0; i < net->state.count; i++)
		broadcast_address(net, kind, &net->state.addresses[i]);
}

/* Sends a who-has query. It includes one of our addresses, so the neighbour need not query back. */
static void send_query(struct paths *paths, const struct ipaddr *ip,
		       const struct peer_addr *peer_addr)
{
	struct net *net = net_of(paths);
	struct arp_msg arp_msg = { .kind = KIND_WHO_HAS,
				   .subject = *ip,
				   .sender = net->local_addr };

	for (size_t i = net->state.count; i--;) {
		if (ip_is_v6(&net->state.addresses[i]) == ip_is_v6(ip))
			arp_msg.asker = net->state.addresses[i];
	}
	ADD(net->counters.asks, 1);
	if (peer_addr)
		send_to(net, &peer_addr->control, (struct message){ .arp_msg = &arp_msg });
	else
		send_to_group(net, BROADCAST, (struct message){ .arp_msg = &arp_msg });
}

static void drop(struct paths *paths)
{
	ADD(net_of(paths)->counters.unresolved, 1);
}

static void release(struct paths *paths, const struct packet *packet,
		    const struct peer_addr *peer_addr)
{
	struct net *net = net_of(paths);
	struct icmp_error error;

	if (peer_addr) {
		send_to(net, &peer_addr->control, (struct message){ .packet = packet });
		return;
	}
	drop(paths);
	if (icmp_unreachable(&error, packet))
		tun_write(&net->interface.tun, &error.packet);
}

void net_init(struct net *net, struct shared *shared, const struct config *config, uint16_t pkey)
{
	static const struct path_callbacks calls = { send_query, release, drop };

	net->shared = shared;
	net->config = config;
	net->pkey = pkey;
	/* A new TUN device has its carrier on. */
	net->counters.carrier = true;
	paths_init(&net->paths, &calls);
	endpoint_init(&net->control, &shared->control, net);
	for (size_t i = 0; i < shared->queue_count; i++)
		endpoint_init(&net->endpoints[i], &shared->queues[i], net);
}

static void announce(struct net *net)
{
	net->announcements--;
	broadcast_addresses(net, KIND_IS_AT);
}

/*
 * Updates the carrier, the caches and the announcements after a change that may affect is_live().
 */
static void update_liveness(struct net *net, bool was_live)
{
	const bool carrier = net_is_open(net) && net->link_up;

	if (carrier != net->counters.carrier)
		tun_set_carrier(&net->interface.tun, carrier);
	SET(net->counters.carrier, carrier);
	net->memberships_stale = true;
	if (was_live == is_live(net))
		return;
	invalidate_routes(net);
	paths_mark_stale(&net->paths);
	net->announcements = was_live ? 0 : ANNOUNCEMENTS;
	if (!was_live)
		announce(net);
}

static void close_endpoints(struct net *net)
{
	paths_clear(&net->paths);
	SET(net->counters.paths, 0);
	groups_close(&net->groups);
	endpoint_close(&net->control);
	for (size_t i = 0; i < net->shared->queue_count; i++)
		endpoint_close(&net->endpoints[i]);
}

int net_open(struct net *net, const struct ipaddr *own, const char **step)
{
	const struct config *config = net->config;
	int ret = endpoint_open(&net->control, net->pkey, &(struct ip_port){ *own, config->port });

	*step = "open an endpoint";
	net->local_addr = (struct peer_addr){ .control = net->control.addr,
					      .queues = (uint16_t)net->shared->queue_count };
	for (size_t i = 0; !ret && i < net->shared->queue_count; i++) {
		ret = endpoint_open(&net->endpoints[i], net->pkey, &(struct ip_port){ *own, 0 });
		net->local_addr.ports[i] = net->endpoints[i].addr.port;
	}
	if (!ret && !config->peer_count) {
		*step = "join the broadcast group, which --peer does without";
		ret = groups_open(&net->groups, &net->control, &net->counters);
	}
	if (ret)
		close_endpoints(net);
	return ret;
}

void net_close(struct net *net)
{
	const bool was_live = is_live(net);

	if (was_live)
		broadcast_addresses(net, KIND_WITHDRAW);
	close_endpoints(net);
	net->link_up = false;
	update_liveness(net, was_live);
}

static bool is_igmp_or_mld(const struct packet *packet)
{
	uint8_t type;

	if (packet->protocol != IPPROTO_ICMPV6 || !packet->transport ||
	    packet->transport == packet->len)
		return packet->protocol == IPPROTO_IGMP;
	type = packet->bytes[packet->transport];
	return type == MLD_LISTENER_REPORT || type == MLD_LISTENER_REDUCTION || type == MLD2_REPORT;
}

/* Returns the next hop's fabric address, or NULL if @packet was multicast, held or dropped. */
static const struct peer_addr *route(struct net *net, const struct packet *packet)
{
	const struct message message = { .packet = packet };
	struct ipaddr neighbour;

	if (!is_live(net)) {
		drop(&net->paths);
	} else if (ip_is_group(&packet->to)) {
		net->memberships_stale |= is_igmp_or_mld(packet);
		send_to_group(net, group_number(&packet->to), message);
	} else if (netif_next_hop(&net->interface.netif, &packet->to, &neighbour) ==
		   HOP_BROADCAST) {
		send_to_group(net, BROADCAST, message);
	} else {
		return paths_find(&net->paths, &neighbour, packet);
	}
	return NULL;
}

bool net_route(struct net *net, size_t queue, const struct packet *packet, struct ip_port *ip_port)
{
	struct shared *shared = net->shared;
	const struct peer_addr *peer_addr;

	pthread_mutex_lock(&shared->lock);
	peer_addr = route(net, packet);
	if (peer_addr)
		*ip_port = (struct ip_port){ peer_addr->control.ip,
					     peer_addr->ports[queue % peer_addr->queues] };
	if (shared->asleep && (shared->control.tx_queue.bytes || net->memberships_stale)) {
		shared->asleep = false;
		eventfd_write(shared->wake_fd, 1);
	}
	pthread_mutex_unlock(&shared->lock);
	return peer_addr;
}

static void learn(struct net *net, const struct ipaddr *ip, const struct peer_addr *peer_addr,
		  bool create)
{
	char text[ADDR_TEXT_MAX], other[ADDR_TEXT_MAX];

	if (!has_address(&net->state, ip)) {
		if (paths_learn(&net->paths, ip, peer_addr, create))
			invalidate_routes(net);
		return;
	}
	ADD(net->counters.conflicts, 1);
	if (!net->conflict_logged)
		print_line("%s: the daemon at %s has our address %s too", net->config->name,
			   ip_port_text(&peer_addr->control, other), ip_text(ip, text));
	net->conflict_logged = true;
}

static void handle_arp_msg(struct net *net, const struct arp_msg *arp_msg)
{
	const struct arp_msg reply = { .kind = KIND_IS_AT,
				       .subject = arp_msg->subject,
				       .sender = net->local_addr };

	if (arp_msg->kind == KIND_IS_AT) {
		learn(net, &arp_msg->subject, &arp_msg->sender, false);
	} else if (arp_msg->kind == KIND_WITHDRAW) {
		if (paths_forget(&net->paths, &arp_msg->subject, &arp_msg->sender))
			invalidate_routes(net);
	} else if (has_address(&net->state, &arp_msg->subject)) {
		if (ip_is_unicast(&arp_msg->asker))
			learn(net, &arp_msg->asker, &arp_msg->sender, true);
		send_to(net, &arp_msg->sender.control, (struct message){ .arp_msg = &reply });
	}
	SET(net->counters.paths, net->paths.resolved.count);
}

static void handle_frame(struct net *net, struct tun_writer *tun_writer,
			 const struct packet *packet, const struct ip_port *from)
{
	struct icmp_error error;

	if (!tun_writer_add(tun_writer, &net->interface, &net->control.counters, packet) &&
	    icmp_too_big(&error, packet, net->state.mtu))
		send_to(net, from, (struct message){ .packet = &error.packet });
}

void net_receive(struct net *net, struct tun_writer *tun_writer, struct rx_buf *rx_buf)
{
	struct packet packet;
	struct arp_msg arp_msg;

	if (!is_live(net) || !rx_buf->from.port || ip_port_same(&rx_buf->from, &net->control.addr))
		return;
	if (frame_parse(&packet, rx_buf->bytes, rx_buf->len))
		handle_frame(net, tun_writer, &packet, &rx_buf->from);
	else if (arp_msg_parse(&arp_msg, rx_buf->bytes, rx_buf->len, &rx_buf->from))
		handle_arp_msg(net, &arp_msg);
	else
		ADD(net->control.counters.malformed_in, 1);
}

void net_set_link(struct net *net, bool up)
{
	const bool was_live = is_live(net);

	pthread_mutex_lock(&net->shared->lock);
	net->link_up = up;
	update_liveness(net, was_live);
	pthread_mutex_unlock(&net->shared->lock);
}

void net_set_state(struct net *net, const struct netif_state *state)
{
	const bool was_live = is_live(net);
	bool gained = false;

	pthread_mutex_lock(&net->shared->lock);
	for (size_t i = 0; was_live && i < net->state.count; i++) {
		if (!state->up || !has_address(state, &net->state.addresses[i]))
			broadcast_address(net, KIND_WITHDRAW, &net->state.addresses[i]);
	}
	for (size_t i = 0; i < state->count; i++)
		gained |= !has_address(&net->state, &state->addresses[i]);
	net->state = *state;
	atomic_store_explicit(&net->interface.mtu, state->mtu, memory_order_relaxed);
	update_liveness(net, was_live);
	if (gained && was_live && is_live(net)) {
		net->announcements = ANNOUNCEMENTS;
		announce(net);
	}
	pthread_mutex_unlock(&net->shared->lock);
}

void net_sync_memberships(struct net *net)
{
	net->memberships_stale = false;
	if (net_is_open(net) && !net->config->peer_count)
		groups_sync(&net->groups, net->state.up ? &net->interface.netif : NULL);
}

void net_tick(struct net *net)
{
	if (net->announcements)
		announce(net);
	paths_tick(&net->paths);
	groups_tick(&net->groups);
	invalidate_routes(net);
	net->conflict_logged = false;
	SET(net->counters.paths, net->paths.resolved.count);
}
