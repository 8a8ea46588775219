/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A test bed: hosts on a switch, with faults to order.
 *
 * Each host is a network namespace whose eth0 is joined by veth to a bridge in another, the switch.
 * There host 0 is on port0, and so on. Packets cross the switch one by one, as on a wire. The
 * namespaces have no names and no way out, and end with the test's processes however those end.
 */
#ifndef WEFT_COMMON_TESTBED_H
#define WEFT_COMMON_TESTBED_H

#include "common/node.h"

#define SWITCH (-1)
#define HOSTS_MAX 8
/* Host N has these with N + 1 appended, in a /24 and a /64. Both are set aside for examples. */
#define NET4 "192.0.2."
#define NET6 "2001:db8::"

/*
 * Builds the bed, or skips the test, and forks a team. @places has a digit for each rank: its host.
 * So in "001" ranks 0 and 1 are neighbours.
 */
void testbed_team(const char *placement);
/* The same, and the team then joins. */
struct node testbed_open(const char *placement, const struct setup *setup);

/* Runs a command on a host or the SWITCH, as command() does. */
const char *testbed_run(int host, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Opens a socket on a host. */
int testbed_socket(int host, int family, int type, int protocol);

/* Sets every interface's. It is 1500 at first. */
void testbed_set_mtu(int mtu);
/* Limits what the switch sends to @host, and returns how many packets that has cost. */
void testbed_rate_limit(int host, int megabits, size_t queue_bytes);
uint64_t testbed_queue_drops(int host);

/* Until bed_heal(), the switch drops the UDP datagrams that fit an nftables @match; or any packets.
 */
void testbed_drop_udp(const char *match);
void testbed_drop_any(const char *match);
void testbed_add_loss(int percent);
/* Cuts a host off from everything, ARP included, and tells nobody. */
void testbed_isolate(int host);
void testbed_clear_faults(void);
uint64_t testbed_dropped(void);

/* From now on the switch counts, under a @name, the UDP datagrams that it passes and that match. */
void testbed_add_counter(const char *name, const char *match);
uint64_t testbed_read_counter(const char *name);

#endif
