/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint that named no port admits only peers that hold its whole address, and keeps the
 * address's instance id secret.
 */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/cm.h"
#include "common/command.h"
#include "common/mcast.h"
#include "common/region.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define KEY "a key that the stranger has too"
/* Offsets and lengths in a native address: see weft_wire(7). */
#define PORT_AT 2
#define INSTANCE_AT 32
#define INSTANCE_LEN 8

enum { OWNER, PEER, STRANGER, RANKS };

/* The owner's address as a port scan would reveal it, with a guessed instance id. */
struct guess {
	char name[FI_WEFT_ADDR_LEN];
};

static struct guess guess_address(uint64_t instance)
{
	struct guess guess;

	memcpy(guess.name, board->names[OWNER], sizeof(guess.name));
	memcpy(guess.name + INSTANCE_AT, &instance, INSTANCE_LEN);
	return guess;
}

static fi_addr_t insert_guess(const struct node *node, uint64_t instance)
{
	const struct guess guess = guess_address(instance);
	fi_addr_t addr;

	EQUAL(fi_av_insert(node->av, guess.name, 1, &addr, 0, NULL), 1);
	return addr;
}

static in_port_t port_of(int other)
{
	in_port_t port;

	memcpy(&port, board->names[other] + PORT_AT, sizeof(port));
	return port;
}

static bool reveals_an_address(const uint8_t *bytes, size_t len)
{
	for (int other = 0; other < team_size; other++) {
		if (memmem(bytes, len, board->names[other] + INSTANCE_AT, INSTANCE_LEN))
			return true;
	}
	return false;
}

static void fork_ranks(bool two_hosts)
{
	if (two_hosts)
		testbed_team("012");
	else
		team(RANKS);
}

static void run_stranger(const struct node *node)
{
	const fi_addr_t by_port = insert_guess(node, 0);
	const struct remote at = import_key(node, OWNER);
	uint64_t word = 1;

	POST(node, fi_tsend(node->ep, &word, sizeof(word), NULL, by_port, 1, &word));
	EXPECT(node, &word, FI_EACCES);
	POST(node, fi_write(node->ep, &word, sizeof(word), NULL, by_port, at.addr, at.key, &word));
	EXPECT(node, &word, FI_EACCES);
	POST(node, fi_tsend(node->ep, &word, sizeof(word), NULL, insert_guess(node, 1), 1, &word));
	EXPECT(node, &word, FI_ECONNREFUSED);
	release_key(node, at);
}

/*
 * The owner refuses the stranger. It then learns its peer's address from the first message, and
 * answers.
 */
static void run_owner(const struct node *node)
{
	const struct region region = region_open(node, KIB, REMOTE);
	struct completion comp;
	fi_addr_t peer;

	publish_key(region.mr);
	OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
	start_capture();
	meet(STRANGER);
	meet_with_progress(node, STRANGER);
	CHECK(strstr(stop_capture(), "knows only our port"));
	EXPECT_QUIET(node);
	CHECK(all_zero(region.bytes, region.len));
	CHECK(ep_stats_of(node).denied >= 2);
	region_close(&region);

	meet(PEER);
	comp = EXPECT(node, NULL, FI_EADDRNOTAVAIL);
	CHECK(!memcmp(comp.entry.err_data, board->names[PEER], FI_WEFT_ADDR_LEN));
	EQUAL(fi_av_insert(node->av, comp.entry.err_data, 1, &peer, 0, NULL), 1);
	send_pattern(node, peer, 100, 2);
}

static void keep_stranger_out(bool two_hosts)
{
	const struct setup setup = { .caps = FI_SOURCE_ERR,
				     .auth_key = variant_has("keyed") ? KEY : NULL };
	struct node node;

	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_SUBSYS", "ep_ctrl", 1);
	fork_ranks(two_hosts);
	node = node_open((struct setup[]){ with_mr_mode("", setup) });
	if (rank == OWNER) {
		run_owner(&node);
	} else if (rank == PEER) {
		meet(OWNER);
		send_pattern(&node, insert_rank(&node, OWNER), 0, 1);
		recv_pattern(&node, ANY, 100, 2);
	} else {
		meet(OWNER);
		start_capture();
		run_stranger(&node);
		stop_capture();
		meet(OWNER);
	}
	team_close(&node);
}

static const char *const keyings[] = { "plain", "keyed", NULL };

TEST_EACH(a_process_on_this_host_that_knows_only_the_port_is_refused, keyings)
{
	keep_stranger_out(false);
}

NET_TEST_EACH(a_process_on_another_host_that_knows_only_the_port_is_refused, keyings)
{
	keep_stranger_out(true);
}

TEST(a_listener_that_named_no_port_takes_requests_only_by_its_address)
{
	struct cm_node cm;

	team(2);
	cm = cm_open(NULL);
	if (rank == OWNER)
		cm_listen(&cm);
	barrier();
	if (rank != OWNER) {
		const struct guess guess = guess_address(0);
		struct fid_ep *ep = cm_add_ep(&cm, NULL);

		OK(fi_connect(ep, guess.name, NULL, 0));
		EQUAL(next_eq_error(&cm, ep).err, FI_EACCES);
		OK(fi_close(&ep->fid));
	}
	cm.node.ep = rank == OWNER ? cm_accept(&cm) : cm_connect(&cm, OWNER);
	barrier();
	cm_close(&cm);
}

TEST(every_context_of_a_scalable_endpoint_refuses_a_peer_that_knows_only_the_port)
{
	enum { CONTEXTS = 2 };
	struct node node = node_open(NULL);
	struct fid_ep *sep, *contexts[CONTEXTS];
	struct fid_av *av;

	node.info->ep_attr->rx_ctx_cnt = CONTEXTS;
	OK(fi_scalable_ep(node.domain, node.info, &sep, NULL));
	OK(fi_av_open(node.domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	OK(fi_scalable_ep_bind(sep, &av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		OK(fi_rx_context(sep, i, NULL, &contexts[i], NULL));
		OK(fi_ep_bind(contexts[i], &node.cq->fid, FI_RECV));
		OK(fi_enable(contexts[i]));
	}
	OK(fi_getname(&sep->fid, board->names[OWNER], &(size_t){ NAME_BYTES }));
	for (int i = 0; i < CONTEXTS; i++) {
		const in_port_t next_port = htons((uint16_t)(ntohs(port_of(OWNER)) + 1));

		POST(&node, fi_send(node.ep, NULL, 0, NULL, insert_guess(&node, 0), &node));
		EXPECT(&node, &node, FI_EACCES);
		memcpy(board->names[OWNER] + PORT_AT, &next_port, sizeof(next_port));
	}
	for (int i = 0; i < CONTEXTS; i++)
		OK(fi_close(&contexts[i]->fid));
	OK(fi_close(&sep->fid));
	OK(fi_close(&av->fid));
	node_close(&node);
}

TEST(an_endpoint_whose_port_is_named_by_fi_setname_is_reached_by_that_port)
{
	struct node node;

	team(2);
	node = node_open(&(struct setup){ .disabled = true });
	if (rank == OWNER)
		OK(fi_setname(&node.ep->fid, board->names[OWNER], FI_WEFT_ADDR_LEN));
	OK(fi_enable(node.ep));
	barrier();
	if (rank == OWNER)
		recv_pattern(&node, ANY, 100, 1);
	else
		send_pattern(&node, insert_guess(&node, 0), 100, 1);
	team_close(&node);
}

static const char *const placements[] = { "00", "01", NULL };

/*
 * The owner is stopped, so the first connection request is unanswered when the second send is
 * posted.
 */
NET_TEST_EACH(a_send_by_the_whole_address_arrives_although_a_connect_by_port_is_in_flight,
	      placements)
{
	const int owner = 1;
	struct node node;

	testbed_team(variant);
	node = node_open(NULL);
	barrier();
	if (rank == owner) {
		recv_pattern(&node, ANY, 0, 2);
	} else {
		char name[FI_WEFT_ADDR_LEN] = { 0 };
		fi_addr_t by_port, whole = insert_rank(&node, owner);
		struct completion comp;

		memcpy(name, board->names[owner], INSTANCE_AT);
		EQUAL(fi_av_insert(node.av, name, 1, &by_port, 0, NULL), 1);
		team_stop(owner);
		OK(fi_tsend(node.ep, NULL, 0, NULL, by_port, 1, &by_port));
		OK(fi_tsend(node.ep, NULL, 0, NULL, whole, 2, &whole));
		team_resume(owner);
		do
			comp = next_completion(&node);
		while (comp.entry.op_context != &whole);
		EQUAL(comp.entry.err, 0);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}

static const char *const sources[] = { "added", "translated", "translated, nonlocal bind", NULL };

/* The active side's packets come from an IP address that it has not published. */
NET_TEST_EACH(over_udp_an_address_is_proved_only_from_an_ip_address_of_the_callers_own, sources)
{
	const bool own = variant_has("added"), accepted = own || far_device_is("tcp");
	struct node node;

	without_device("xdp");
	node = testbed_open("01", NULL);
	if (rank == PEER && own) {
		testbed_run(PEER, "ip addr add " NET4 "77/32 dev eth0");
		testbed_run(PEER, "ip route add " NET4 "1 dev eth0 src " NET4 "77");
	} else if (rank == PEER) {
		set_sysctl("net/ipv4/ip_nonlocal_bind", variant_has("nonlocal") ? "1" : "0");
		testbed_run(OWNER, "ip route add " NET4 "77 via " NET4 "2");
		testbed_run(PEER, "nft add table ip nat");
		testbed_run(
			PEER,
			"nft add chain ip nat out { type nat hook postrouting priority 100 ; }");
		testbed_run(PEER, "nft add rule ip nat out snat to " NET4 "77");
	}
	barrier();
	if (rank == PEER) {
		POST(&node, fi_tsend(node.ep, NULL, 0, NULL, OWNER, 1, &node));
		EXPECT(&node, &node, accepted ? 0 : FI_EACCES);
	} else if (accepted) {
		recv_pattern(&node, PEER, 0, 1);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}

/* The packet tap sees all that a wrong host or a member of the group could be sent, and more. */
NET_TEST_EACH(no_packet_has_the_secret_of_an_address_in_the_clear, keyings)
{
	/* A group's native address: version 1, IPv4, port 1, and 239.1.2.3. */
	static const uint8_t group[FI_WEFT_ADDR_LEN] = { 1, 4, 0, 1, 0, 0, 0, 0, 239, 1, 2, 3 };
	const bool keyed = variant_has("keyed");
	size_t packets = 0;
	struct mcast_member member;
	uint8_t bytes[2 * KIB];
	struct fid_mc *mc;
	ssize_t len;
	int tap;

	without_default_key();
	without_device("xdp");
	/* Multicast needs a datagram device, which -n tcp leaves out. */
	without_device("tcp");
	testbed_team("01");
	tap = testbed_socket(rank, AF_PACKET, SOCK_DGRAM, htons(ETH_P_IP));
	member = mcast_open_in_team(
		&(struct setup){ .addr_format = FI_ADDR_WEFT, .auth_key = keyed ? KEY : NULL });
	exchange(&member.node, !rank);
	mc = mcast_join(&member, group, rank ? FI_SEND : FI_RECV);
	barrier();
	if (keyed && rank)
		mcast_send(&member.node, mc, 100, 1);
	else if (keyed)
		EQUAL(mcast_recv(&member.node, 100, 1), 1);
	for (; (len = recv(tap, bytes, sizeof(bytes), MSG_DONTWAIT)) > 0; packets++)
		CHECK(!reveals_an_address(bytes, (size_t)len));
	CHECK(packets >= 3);
	close(tap);
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

/* Forwards one message, which must carry no descriptor and no instance id. */
static void relay(int from, int to)
{
	uint8_t bytes[KIB];
	struct iovec iov = { bytes, sizeof(bytes) };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	const ssize_t len = recvmsg(from, &msg, 0);

	CHECK(len > 0 && !(msg.msg_flags & MSG_CTRUNC));
	CHECK(!reveals_an_address(bytes, (size_t)len));
	EQUAL(send(to, bytes, (size_t)len, MSG_NOSIGNAL), len);
}

/* The peer has the owner's address with a wrong port, where a process of the same user listens. */
SHM_TEST(a_connection_that_is_relayed_from_another_port_is_refused_and_reveals_nothing)
{
	const in_port_t wrong_port = htons(1);
	struct node node;

	enter_namespaces(CLONE_NEWNET);
	require("ip link set lo up");
	team(2);
	node = node_open(NULL);
	if (rank == OWNER) {
		const int listener = endpoint_socket(wrong_port, true);
		int active, passive;

		barrier();
		active = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		passive = endpoint_socket(port_of(OWNER), false);
		relay(active, passive);
		relay(passive, active);
	} else {
		char name[FI_WEFT_ADDR_LEN];
		fi_addr_t addr;

		barrier();
		memcpy(name, board->names[OWNER], sizeof(name));
		memcpy(name + PORT_AT, &wrong_port, sizeof(wrong_port));
		EQUAL(fi_av_insert(node.av, name, 1, &addr, 0, NULL), 1);
		POST(&node, fi_send(node.ep, NULL, 0, NULL, addr, &node));
		EXPECT(&node, &node, FI_ECONNREFUSED);
	}
	team_close(&node);
}

TEST(no_endpoint_opens_without_the_kernels_random_bits)
{
	struct node node = node_open(NULL);
	struct fid_ep *ep;

	refuse_syscall(SYS_getrandom);
	start_capture();
	EQUAL(fi_endpoint(node.domain, node.info, &ep, NULL), -FI_EPERM);
	CHECK(strstr(stop_capture(), "getrandom"));
	node_close(&node);
}
