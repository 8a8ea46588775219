/* SPDX-License-Identifier: BSD-2-Clause */
/* The xdp device on the network: what it carries, what it leaves alone, and what changes under it.
 */
#include "common/xdp.h"

#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/stats.h"
#include "common/system.h"

static const char *const families[] = { "IPv4", "IPv6", NULL };

static struct node join_team(void)
{
	return team_join(
		&(struct setup){ .node = variant_has("IPv6") ? "::" : NULL,
				 .auth_key = variant_has("key") ? "a key for the test" : NULL,
				 .cq.wait_obj = FI_WAIT_FD });
}

/*
 * Opens a node on hosts whose kernel stacks drop data packets. Ranks 0 and 1 must be on hosts 0 and
 * 1.
 */
static struct node open_xdp_only(const char *placement)
{
	xdp_team(placement);
	if (rank < 2)
		xdp_block_kernel_path(rank);
	return join_team();
}

static void await_device(const struct node *node, struct flow *flow, const char *device)
{
	for (const double deadline = seconds() + WAIT_LIMIT; !uses_device(node, !rank, device);) {
		CHECK(seconds() < deadline);
		flow_run_for(flow, 1e-3);
	}
}

/*
 * Both ranks call this. It returns once many datagrams that fill the MTU have crossed the switch.
 */
static void flow_until_full(const struct node *node, int mtu)
{
	char match[64];

	snprintf(match, sizeof(match), NFT_DATA_PACKETS " udp length >= %d", mtu - 40);
	if (!rank)
		testbed_add_counter("full", match);
	while (!board->words[0]) {
		flow_both(node, !rank, 100);
		if (!rank)
			board->words[0] = testbed_read_counter("full") > 50;
		meet_with_progress(node, !rank);
	}
}

/* Moves the host's address to a bridge, which has no native XDP and so forces generic mode. */
static void move_address_to_bridge(int host)
{
	testbed_run(host, "ip address flush dev eth0");
	testbed_run(host, "ip link add top up type bridge");
	testbed_run(host, "ip link set eth0 master top");
	testbed_run(host, "ip address add " NET4 "%d/24 dev top", host + 1);
	while (!strstr(testbed_run(host, "ip link show top"), "state UP"))
		nap(1e-3);
}

static const char *const settings[] = {
	"IPv4", "IPv6", "jumbo", "jumbo, IPv6", "generic", "busy polling", "key", "bound", NULL,
};

UDP_NET_TEST_EACH(xdp_carries_all_data_between_two_hosts, settings)
{
	const int mtu = variant_has("jumbo") ? 9000 : 1500;
	const bool generic = variant_has("generic");
	struct node node;

	setenv("FI_WEFT_XDP_BUSY_POLL", variant_has("busy") ? "1" : "0", 1);
	if (variant_has("bound"))
		setenv("FI_WEFT_IFACE", "eth0", 1);
	xdp_team("01");
	if (!rank)
		testbed_set_mtu(mtu);
	if (generic)
		move_address_to_bridge(rank);
	xdp_block_kernel_path(rank);
	barrier();
	node = join_team();
	CHECK(!strcmp(xdp_mode(rank, generic ? "top" : "eth0"), generic ? "xdpgeneric" : "xdp"));
	flow_until_full(&node, mtu);
	CHECK(uses_device(&node, !rank, "xdp"));
	EQUAL(ep_stats_of(&node).malformed, 0);
	team_close(&node);
	xdp_await_no_program(rank);
}

/* With veth, the kernel's UDP checksums stay unfinished, unless transmit offload is turned off. */
static const char *const senders[] = {
	"IPv4", "IPv6", "finished", "finished, IPv6", "jumbo", "whole bursts", NULL,
};

UDP_NET_TEST_EACH(an_xdp_host_talks_to_a_udp_host, senders)
{
	struct node node;

	xdp_team("01");
	if (rank)
		setenv("FI_WEFT_DEVICES", "udp", 1);
	if (rank && variant_has("finished"))
		testbed_run(1, "ethtool -K eth0 tx off");
	if (rank && variant_has("jumbo"))
		testbed_set_mtu(9000);
	if (rank && variant_has("whole bursts")) {
		testbed_run(1, "ethtool -K eth0 tx-udp-segmentation on");
		move_address_to_bridge(0);
	} else if (rank) {
		xdp_block_kernel_path(0);
	}
	barrier();
	node = join_team();
	flow_both(&node, !rank, 300);
	CHECK(uses_device(&node, !rank, rank ? "udp" : "xdp"));
	EQUAL(ep_stats_of(&node).malformed, 0);
	team_close(&node);
}

/* Each endpoint sends on a queue of its own, and veth delivers on the queue of the same number. */
UDP_NET_TEST(xdp_receives_on_every_queue)
{
	enum { QUEUES = 4 };
	struct node node;

	xdp_team("01111");
	barrier();
	if (!rank) {
		testbed_run(
			0,
			"ip link add many numrxqueues %d numtxqueues %d type veth peer name many "
			"numrxqueues %d numtxqueues %d netns %d",
			QUEUES, QUEUES, QUEUES, QUEUES, board->pids[1]);
	}
	barrier();
	if (rank < 2) {
		testbed_run(rank, "ip address add 203.0.113.%d/24 dev many", rank + 1);
		testbed_run(rank, "ip link set many up");
		xdp_block_kernel_path(rank);
		while (!strstr(testbed_run(rank, "ip link show many"), "state UP"))
			nap(1e-3);
	}
	barrier();
	setenv("FI_WEFT_IFACE", "many", 1);
	node = join_team();
	for (int other = 1; other <= QUEUES; other++) {
		if (!rank || rank == other)
			flow_both(&node, rank ? 0 : (fi_addr_t)other, 50);
	}
	for (int i = 0; !rank && i < QUEUES; i++) {
		char none[64];

		snprintf(none, sizeof(none), "rx_queue_%d_xdp_redirect: ", i);
		CHECK(strstr(testbed_run(0, "ethtool -S many"), none));
		snprintf(none, sizeof(none), "rx_queue_%d_xdp_redirect: 0\n", i);
		CHECK(!strstr(testbed_run(0, "ethtool -S many"), none));
	}
	team_close(&node);
}

UDP_NET_TEST(a_packet_by_xdp_wakes_a_sleeper)
{
	struct node node = open_xdp_only("01");
	uint64_t word;

	for (int round = 0; round < 2; round++) {
		if (rank) {
			meet(0);
			nap(0.02);
			send_pattern(&node, 0, sizeof(word), 1);
			continue;
		}
		OK(fi_trecv(node.ep, &word, sizeof(word), NULL, ANY, 1, 0, &word));
		meet(1);
		(round ? sleep_in_poll : sleep_in_sread)(&node, &word);
	}
	team_close(&node);
}

static void check_arrives(struct sockaddr_in to, size_t len)
{
	const int in = testbed_socket(0, AF_INET, SOCK_DGRAM, 0);
	const int out = testbed_socket(1, AF_INET, SOCK_DGRAM, 0);
	uint8_t *bytes = pattern(len, 1);
	socklen_t name_len = sizeof(to);

	OK(bind(in, (struct sockaddr *)&to, sizeof(to)));
	OK(getsockname(in, (struct sockaddr *)&to, &name_len));
	EQUAL(sendto(out, bytes, len, 0, (struct sockaddr *)&to, sizeof(to)), len);
	EQUAL(poll(&(struct pollfd){ .fd = in, .events = POLLIN }, 1, WAIT_LIMIT_MS), 1);
	EQUAL(recv(in, memset(bytes, 0, len), len, 0), len);
	CHECK(has_pattern(bytes, len, 1));
	free(bytes);
	close(in);
	close(out);
}

static void check_connects(struct sockaddr_in to)
{
	const int in = testbed_socket(0, AF_INET, SOCK_STREAM, 0);
	const int out = testbed_socket(1, AF_INET, SOCK_STREAM, 0);

	OK(bind(in, (struct sockaddr *)&to, sizeof(to)));
	OK(listen(in, 1));
	OK(connect(out, (struct sockaddr *)&to, sizeof(to)));
	close(in);
	close(out);
}

UDP_NET_TEST(xdp_leaves_other_traffic_to_the_kernel)
{
	enum { SPARE_HOST = 99, PORT = 20000 };
	struct fid_ep *other;
	struct node node;
	uint16_t port;

	setenv("FI_WEFT_PORT_RANGE", "20000-20001", 1);
	xdp_team("01");
	if (rank)
		return;
	testbed_run(0, "ip address add " NET4 "%d/24 dev eth0", SPARE_HOST + 1);
	node = node_open(&(struct setup){ .node = NET4 "1" });
	publish_port(&node);
	port = (uint16_t)board->words[0];
	check_arrives(address_at(0, 0), 100);
	/* This datagram arrives in IP fragments. */
	check_arrives(address_at(0, 0), 5000);
	check_arrives(address_at(SPARE_HOST, port), 100);
	check_connects(address_at(0, port));

	/* A port's traffic goes to the kernel again as soon as its endpoint has closed. */
	other = node_add_ep(&node);
	OK(fi_close(&other->fid));
	check_arrives(address_at(0, port == PORT ? PORT + 1 : PORT), 100);
	node_close(&node);
}

/* Rank 0 can learn the new MAC address only from its kernel's neighbour table. */
UDP_NET_TEST_EACH(xdp_follows_a_new_hardware_address, families)
{
	struct node node = open_xdp_only("01");
	struct flow *flow;

	if (rank) {
		flow_follow(&node, 0);
	} else {
		flow = flow_open(&node, 1);
		flow_run(flow, 50);
		/*
		 * On veth, XDP sees frames for any MAC address, so drop those that a NIC would
		 * filter out.
		 */
		testbed_run(1, "ip link set eth0 address 02:00:00:00:00:77");
		testbed_drop_udp(NFT_DATA_PACKETS
				 " oifname port1 ether daddr != 02:00:00:00:00:77");
		testbed_drop_udp(NFT_DATA_PACKETS
				 " iifname port1 ether saddr != 02:00:00:00:00:77");
		testbed_run(0, "ip neighbour flush dev eth0");
		flow_run(flow, 200);
		flow_close(flow);
	}
	team_close(&node);
}

UDP_NET_TEST(xdp_outlasts_a_link_that_goes_down_and_a_new_mtu)
{
	struct node node = open_xdp_only("01");
	struct flow *flow;

	if (rank) {
		flow_follow(&node, 0);
		team_close(&node);
		return;
	}
	flow = flow_open(&node, 1);
	for (int round = 0; round < 2; round++) {
		flow_run(flow, 50);
		testbed_run(round ? SWITCH : 0, "ip link set %s down", round ? "port0" : "eth0");
		await_device(&node, flow, "udp");
		testbed_run(round ? SWITCH : 0, "ip link set %s up", round ? "port0" : "eth0");
		await_device(&node, flow, "xdp");
	}
	testbed_set_mtu(1000);
	flow_run(flow, 100);
	flow_close(flow);
	CHECK(stats_of(&node, 1).peer.datagram_max < 1000);
	team_close(&node);
}

/* The UMEM's frames were sized for the smaller MTU, so a packet takes several. */
UDP_NET_TEST(xdp_takes_jumbo_frames_that_come_later)
{
	struct node node = open_xdp_only("01");

	if (!rank)
		testbed_set_mtu(9000);
	barrier();
	flow_until_full(&node, 9000);
	EQUAL(ep_stats_of(&node).malformed, 0);
	team_close(&node);
}

static void route_by_host_2(int host)
{
	const char *net = variant_has("IPv6") ? NET6 : NET4;

	testbed_run(host, "ip route add %s%d via %s3", net, 2 - host, net);
}

UDP_NET_TEST_EACH(xdp_follows_a_route_through_a_gateway, families)
{
	struct node node = open_xdp_only("012");
	struct flow *flow;

	set_sysctl("net/ipv4/conf/all/accept_redirects", "0");
	set_sysctl("net/ipv4/conf/eth0/accept_redirects", "0");
	set_sysctl("net/ipv6/conf/eth0/accept_redirects", "0");
	if (rank == 2) {
		set_sysctl("net/ipv4/ip_forward", "1");
		set_sysctl("net/ipv6/conf/all/forwarding", "1");
	}
	barrier();
	if (rank == 1)
		flow_follow(&node, 0);
	if (!rank) {
		flow = flow_open(&node, 1);
		flow_run(flow, 50);
		testbed_drop_udp(NFT_DATA_PACKETS " iifname != port2 oifname != port2");
		route_by_host_2(0);
		route_by_host_2(1);
		flow_run(flow, 200);
		flow_close(flow);
	}
	team_close(&node);
}

UDP_NET_TEST(xdp_leaves_a_peer_behind_another_interface_to_the_kernel)
{
	struct node node;

	xdp_team("01");
	node = join_team();
	if (!rank) {
		testbed_run(0, "ip link add side up type veth peer name side netns %d",
			    board->pids[1]);
		testbed_run(1, "ip link set side up");
		testbed_run(0, "ip route add " NET4 "2 dev side");
		testbed_run(1, "ip route add " NET4 "1 dev side");
	}
	barrier();
	flow_both(&node, !rank, 50);
	CHECK(uses_device(&node, !rank, "udp"));
	team_close(&node);
}

/*
 * A test frame. Undamaged, it has data for a connection that does not exist, and is counted as a
 * stray.
 */
struct frame {
	uint16_t gap;
	struct ether_header eth;
	struct iphdr ip;
	struct udphdr udp;
	uint8_t dgram[64];
};

enum damage {
	NONE,
	PAYLOAD,
	UDP_CHECKSUM,
	NO_CHECKSUM,
	IP_HEADER,
	CUT_SHORT,
	UDP_LENGTH,
	NO_UDP_LENGTH,
	FROM_LOOPBACK,
	FROM_GROUP,
	DAMAGES,
};

static uint16_t checksum(const void *start, size_t len, uint32_t sum)
{
	uint8_t bytes[sizeof(struct frame)];

	memcpy(bytes, start, len);
	for (size_t i = 0; i < len; i++)
		sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htons((uint16_t)~sum);
}

static struct frame frame_with(enum damage damage, uint16_t port)
{
	const uint16_t udp_len = sizeof(struct frame) - offsetof(struct frame, udp);
	struct frame frame = {
		.eth = { { 2, 0, 0, 0, 0, 1 }, { 2, 0, 0, 0, 0, 2 }, htons(ETHERTYPE_IP) },
		.ip = { .version = 4,
			.ihl = 5,
			.tot_len = htons(sizeof(struct iphdr) + udp_len),
			.ttl = 1,
			.protocol = IPPROTO_UDP,
			.saddr = address_at(1, 0).sin_addr.s_addr,
			.daddr = address_at(0, 0).sin_addr.s_addr },
		.udp = { .source = htons(9), .dest = htons(port), .len = htons(udp_len) },
		.dgram = { 0x77, 6, sizeof(frame.dgram) },
	};

	if (damage == FROM_LOOPBACK || damage == FROM_GROUP)
		frame.ip.saddr = htonl(damage == FROM_GROUP ? INADDR_ALLHOSTS_GROUP :
							      INADDR_LOOPBACK);
	if (damage == UDP_LENGTH || damage == NO_UDP_LENGTH)
		frame.udp.len = damage == UDP_LENGTH ? htons(udp_len + 1) : 0;
	frame.ip.check = checksum(&frame.ip, sizeof(frame.ip), 0);
	frame.udp.check = checksum(&frame.ip.saddr, 8 + udp_len, IPPROTO_UDP + udp_len);
	frame.dgram[40] ^= damage == PAYLOAD;
	frame.ip.ttl += damage == IP_HEADER;
	frame.udp.check ^= damage == UDP_CHECKSUM;
	if (damage == NO_CHECKSUM)
		frame.udp.check = 0;
	return frame;
}

/* Opens a packet socket on the switch's port0, whose frames go straight to host 0. */
static int tap_port0(void)
{
	const int fd = testbed_socket(SWITCH, AF_PACKET, SOCK_RAW, 0);
	struct ifreq request = { .ifr_name = "port0" };
	struct sockaddr_ll name = { .sll_family = AF_PACKET };

	OK(ioctl(fd, SIOCGIFINDEX, &request));
	name.sll_ifindex = request.ifr_ifindex;
	OK(bind(fd, (struct sockaddr *)&name, sizeof(name)));
	return fd;
}

static void inject(int tap, const struct frame *frame, size_t missing)
{
	const size_t len = sizeof(*frame) - offsetof(struct frame, eth) - missing;

	EQUAL(send(tap, (const uint8_t *)frame + offsetof(struct frame, eth), len, 0), len);
}

static void count_damage(const struct node *node, int tap, uint16_t port)
{
	for (enum damage damage = NONE; damage < DAMAGES; damage++) {
		const struct frame frame = frame_with(damage, port);
		const double deadline = seconds() + WAIT_LIMIT;
		struct fi_weft_ep_stat ep;

		inject(tap, &frame, damage == CUT_SHORT);
		do {
			CHECK(seconds() < deadline);
			progress(node);
			ep = ep_stats_of(node);
		} while (ep.strays + ep.malformed <= damage);
		EQUAL(ep.strays, 1);
		EQUAL(ep.malformed, damage);
	}
}

UDP_NET_TEST(damaged_frames_are_counted_and_never_reach_a_connection)
{
	struct node node = open_xdp_only("01");
	uint64_t state = 1;
	struct flow *flow;
	int tap;

	if (rank) {
		meet(0);
		flow_follow(&node, 0);
		team_close(&node);
		return;
	}
	tap = tap_port0();
	publish_port(&node);
	count_damage(&node, tap, (uint16_t)board->words[0]);
	meet(1);
	flow = flow_open(&node, 1);
	for (int i = 0; i < 2000; i++) {
		struct frame frame = frame_with(NONE, (uint16_t)board->words[0]);

		((uint8_t *)&frame)[next_random(&state) % sizeof(frame)] =
			(uint8_t)next_random(&state);
		inject(tap, &frame, i % 4 ? 0 : next_random(&state) % 90);
		if (i % 20 == 0)
			flow_run(flow, 1);
	}
	flow_close(flow);
	close(tap);
	team_close(&node);
}
