/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/testbed.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/command.h"
#include "common/system.h"

#define TCP_OR_UDP "meta l4proto { tcp, udp }"

/*
 * Descriptors of the network namespaces: the switch's, and then each host's. They stay open across
 * exec, so that ip(8) can be given them.
 */
static int namespaces[1 + HOSTS_MAX];
static int hosts;
static int own_host = SWITCH;

static void enter_netns(int host)
{
	CHECK(host >= SWITCH && host < hosts);
	OK(setns(namespaces[1 + host], CLONE_NEWNET));
}

static void create_netns(int host)
{
	enter_namespaces(CLONE_NEWNET);
	namespaces[1 + host] = open("/proc/thread-self/ns/net", O_RDONLY);
	CHECK(namespaces[1 + host] >= 0);
}

static void build_switch(void)
{
	create_netns(SWITCH);
	require("ip link add switch up type bridge mcast_snooping 0");
	require("nft add table bridge bed; add counter bridge bed dropped; "
		"add chain bridge bed faults { type filter hook forward priority 0; }; "
		"add chain bridge bed passed { type filter hook forward priority 1; }; "
		"add chain bridge bed counts; add rule bridge bed passed " TCP_OR_UDP
		" jump counts");
}

static void add_host(void)
{
	const int host = hosts++;

	CHECK(hosts <= HOSTS_MAX);
	create_netns(host);
	command("ip link set lo up");
	require("ip link add eth0 type veth peer name port%d netns /proc/self/fd/%d", host,
		namespaces[0]);
	/* By default veth passes a batch of segments whole, whatever the MTU, and has no GRO. */
	require("ethtool -K eth0 tx-udp-segmentation off gro on");
	command("ip address add " NET4 "%d/24 dev eth0", host + 1);
	require("ip address add " NET6 "%d/64 dev eth0 nodad", host + 1);
	command("ip link set eth0 up");
	enter_netns(SWITCH);
	command("ethtool -K port%d tso off", host);
	command("ip link set port%d master switch up", host);
}

/*
 * Waits until the link of @host forwards packets. The kernel acts on a new carrier asynchronously.
 */
static void await_link(int host)
{
	while (!strstr(testbed_run(SWITCH, "ip -details link show port%d", host),
		       "state forwarding") ||
	       !strstr(testbed_run(host, "ip link show eth0"), "state UP"))
		nap(1e-3);
}

void shorten_timeout(void)
{
	setenv("FI_WEFT_TIMEOUT_MS", "1000", 1);
}

void testbed_team(const char *placement)
{
	build_switch();
	for (const char *place = placement; *place; place++) {
		while (hosts <= *place - '0')
			add_host();
	}
	for (int host = 0; host < hosts; host++)
		await_link(host);
	team((int)strlen(placement));
	own_host = placement[rank] - '0';
	enter_netns(own_host);
}

struct node testbed_open(const char *placement, const struct setup *setup)
{
	testbed_team(placement);
	return team_join(setup);
}

const char *testbed_run(int host, const char *format, ...)
{
	char line[COMMAND_BYTES];
	const char *output;
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	enter_netns(host);
	output = command("%s", line);
	enter_netns(own_host);
	return output;
}

struct sockaddr_in testbed_address(int host, uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = htonl(ntohl(inet_addr(NET4 "1")) + (uint32_t)host),
	};
}

int testbed_socket(int host, int family, int type, int protocol)
{
	int fd;

	enter_netns(host);
	fd = socket(family, type | SOCK_CLOEXEC, protocol);
	enter_netns(own_host);
	CHECK(fd >= 0);
	return fd;
}

void testbed_link(int host, int other, const char *name)
{
	testbed_run(host, "ip link add %s type veth peer name %s netns /proc/self/fd/%d", name,
		    name, namespaces[1 + other]);
	for (int i = 0; i < 2; i++)
		testbed_run(i ? other : host, "ip link set %s addrgenmode none up", name);
	for (int i = 0; i < 2; i++) {
		while (!strstr(testbed_run(i ? other : host, "ip link show %s", name), "state UP"))
			nap(1e-3);
	}
}

void testbed_add_rule(int host, const char *hook, const char *rule)
{
	testbed_run(host,
		    "nft add table inet rules; "
		    "add chain inet rules on_%s { type %s hook %s priority 0; }; "
		    "add rule inet rules on_%s %s",
		    hook, strcmp(hook, "input") ? "nat" : "filter", hook, hook, rule);
}

void testbed_set_mtu(int mtu)
{
	for (int host = 0; host < hosts; host++) {
		testbed_run(SWITCH, "ip link set port%d mtu %d", host, mtu);
		testbed_run(host, "ip link set eth0 mtu %d", mtu);
	}
}

static uint64_t number_after(const char *label, const char *text)
{
	const char *found = strstr(text, label);

	CHECK(found);
	return strtoull(found + strlen(label), NULL, 10);
}

void testbed_rate_limit(int host, int megabits, size_t queue_bytes)
{
	enter_netns(SWITCH);
	require("tc qdisc add dev port%d root tbf rate %dmbit burst 16k limit %zu", host, megabits,
		queue_bytes);
	enter_netns(own_host);
}

uint64_t testbed_queue_drops(int host)
{
	return number_after("dropped ", testbed_run(SWITCH, "tc -s qdisc show dev port%d", host));
}

static void add_fault(const char *kind, const char *match)
{
	testbed_run(SWITCH, "nft add rule bridge bed faults %s %s counter name dropped drop", kind,
		    match);
}

void testbed_drop(const char *match)
{
	add_fault(TCP_OR_UDP, match);
}

void testbed_drop_udp(const char *match)
{
	add_fault("meta l4proto udp", match);
}

void testbed_drop_any(const char *match)
{
	add_fault("", match);
}

void testbed_add_loss(int percent)
{
	char match[64];

	snprintf(match, sizeof(match), "numgen random mod 100 < %d", percent);
	testbed_drop(match);
	/* By default, each TCP retransmission timeout would take at least 200 ms. */
	for (int host = 0; host < hosts; host++)
		testbed_run(host, "ip route replace " NET4 "0/24 dev eth0 rto_min 10ms");
}

void testbed_isolate(int host)
{
	char port[16];

	snprintf(port, sizeof(port), "port%d", host);
	add_fault("iifname", port);
	add_fault("oifname", port);
}

void testbed_clear_faults(void)
{
	testbed_run(SWITCH, "nft flush chain bridge bed faults");
}

uint64_t testbed_dropped(void)
{
	return testbed_read_counter("dropped");
}

void testbed_add_counter(const char *name, const char *match)
{
	testbed_run(SWITCH,
		    "nft add counter bridge bed %s; "
		    "add rule bridge bed counts %s counter name %s",
		    name, match, name);
}

uint64_t testbed_read_counter(const char *name)
{
	return number_after("packets ",
			    testbed_run(SWITCH, "nft list counter bridge bed %s", name));
}
