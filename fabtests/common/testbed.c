/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/testbed.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/command.h"
#include "common/system.h"

/* The switch's comes first. They stay open across exec, so that ip can be given them. */
static int namespaces[1 + HOSTS_MAX];
static int hosts;
static int home = SWITCH;

static void visit(int host)
{
	CHECK(host >= SWITCH && host < hosts);
	OK(setns(namespaces[1 + host], CLONE_NEWNET));
}

static void enter_new(int host)
{
	enter_namespaces(CLONE_NEWNET);
	namespaces[1 + host] = open("/proc/thread-self/ns/net", O_RDONLY);
	CHECK(namespaces[1 + host] >= 0);
}

static void build_switch(void)
{
	enter_new(SWITCH);
	require("ip link add switch up type bridge mcast_snooping 0");
	require("nft add table bridge bed; add counter bridge bed dropped; "
		"add chain bridge bed faults { type filter hook forward priority 0; }; "
		"add chain bridge bed counts { type filter hook forward priority 1; }");
}

static void add_host(void)
{
	const int host = hosts++;

	CHECK(hosts <= HOSTS_MAX);
	enter_new(host);
	command("ip link set lo up");
	require("ip link add eth0 type veth peer name port%d netns /proc/self/fd/%d", host,
		namespaces[0]);
	/* By default veth passes a batch of segments whole, whatever the MTU, and has no GRO. */
	require("ethtool -K eth0 tx-udp-segmentation off gro on");
	command("ip address add " NET4 "%d/24 dev eth0", host + 1);
	require("ip address add " NET6 "%d/64 dev eth0 nodad", host + 1);
	command("ip link set eth0 up");
	visit(SWITCH);
	command("ethtool -K port%d tso off", host);
	command("ip link set port%d master switch up", host);
}

/* The kernel acts on a new carrier in its own time. */
static void await_link(int host)
{
	while (!strstr(bed_run(SWITCH, "ip -details link show port%d", host), "state forwarding") ||
	       !strstr(bed_run(host, "ip link show eth0"), "state UP"))
		nap(1e-3);
}

void bed_team(const char *places)
{
	build_switch();
	for (const char *place = places; *place; place++) {
		while (hosts <= *place - '0')
			add_host();
	}
	for (int host = 0; host < hosts; host++)
		await_link(host);
	team((int)strlen(places));
	home = places[rank] - '0';
	visit(home);
}

struct node bed_open(const char *places, const struct setup *setup)
{
	bed_team(places);
	return team_join(setup);
}

const char *bed_run(int host, const char *format, ...)
{
	char line[COMMAND_BYTES];
	const char *output;
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	visit(host);
	output = command("%s", line);
	visit(home);
	return output;
}

int bed_socket(int host, int family, int type, int protocol)
{
	int fd;

	visit(host);
	fd = socket(family, type | SOCK_CLOEXEC, protocol);
	visit(home);
	CHECK(fd >= 0);
	return fd;
}

void bed_set_mtu(int mtu)
{
	for (int host = 0; host < hosts; host++) {
		bed_run(SWITCH, "ip link set port%d mtu %d", host, mtu);
		bed_run(host, "ip link set eth0 mtu %d", mtu);
	}
}

static uint64_t number_after(const char *label, const char *text)
{
	const char *found = strstr(text, label);

	CHECK(found);
	return strtoull(found + strlen(label), NULL, 10);
}

void bed_throttle(int host, int megabits, size_t queue_bytes)
{
	visit(SWITCH);
	require("tc qdisc add dev port%d root tbf rate %dmbit burst 16k limit %zu", host, megabits,
		queue_bytes);
	visit(home);
}

uint64_t bed_overflowed(int host)
{
	return number_after("dropped ", bed_run(SWITCH, "tc -s qdisc show dev port%d", host));
}

static void add_fault(const char *kind, const char *match)
{
	bed_run(SWITCH, "nft add rule bridge bed faults %s %s counter name dropped drop", kind,
		match);
}

void bed_drop(const char *match)
{
	add_fault("meta l4proto udp", match);
}

void bed_drop_any(const char *match)
{
	add_fault("", match);
}

void bed_lose(int percent)
{
	char match[64];

	snprintf(match, sizeof(match), "numgen random mod 100 < %d", percent);
	bed_drop(match);
}

void bed_isolate(int host)
{
	char port[16];

	snprintf(port, sizeof(port), "port%d", host);
	add_fault("iifname", port);
	add_fault("oifname", port);
}

void bed_heal(void)
{
	bed_run(SWITCH, "nft flush chain bridge bed faults");
}

uint64_t bed_dropped(void)
{
	return bed_counted("dropped");
}

void bed_count(const char *name, const char *match)
{
	bed_run(SWITCH,
		"nft add counter bridge bed %s; "
		"add rule bridge bed counts meta l4proto udp %s counter name %s",
		name, match, name);
}

uint64_t bed_counted(const char *name)
{
	return number_after("packets ", bed_run(SWITCH, "nft list counter bridge bed %s", name));
}
