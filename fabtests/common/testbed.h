/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A test bed: simulated hosts on a switch that can inject faults.
 *
 * Each host is a network namespace whose eth0 is joined by veth to a bridge in another namespace,
 * the switch. Host 0 is on the switch's port0, and so on. Datagrams cross the switch one by one, as
 * on a wire; TCP segments cross it in batches. The namespaces have no names and no route out, and
 * disappear with the test's processes however those end.
 */
#ifndef WEFT_COMMON_TESTBED_H
#define WEFT_COMMON_TESTBED_H

#include <netinet/in.h>

#include "common/node.h"

#define SWITCH (-1)
#define HOSTS_MAX 8
/* Address prefixes, reserved for documentation. Host N appends N + 1, in a /24 and a /64. */
#define NET4 "192.0.2."
#define NET6 "2001:db8::"

/* Seconds of silence after which weft gives a peer up, once shorten_timeout() has been called. */
#define SHORT_TIMEOUT 1.0
void shorten_timeout(void);

/*
 * Builds the test bed, or skips the test, and forks a team. @placement has one digit for each rank:
 * the number of its host. So in "001" ranks 0 and 1 share a host.
 */
void testbed_team(const char *placement);
/* Calls testbed_team(), and returns this rank's node from team_join(). */
struct node testbed_open(const char *placement, const struct setup *setup);

/* Runs a command on a host or on the SWITCH, as command() does. Returns its output. */
const char *testbed_run(int host, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns the IPv4 address of @host, with @port. */
struct sockaddr_in testbed_address(int host, uint16_t port);
/* Opens a socket in the network namespace of a host, or of the SWITCH. */
int testbed_socket(int host, int family, int type, int protocol);

/* Joins two hosts directly, by a veth pair whose ends have @name, no address and a carrier. */
void testbed_link(int host, int other, const char *name);
/* Adds a @rule to an nftables chain of @host: "input" filters, and "prerouting" and "postrouting"
 * translate. */
void testbed_add_rule(int host, const char *hook, const char *rule);

/* Sets the MTU of every interface, which starts at 1500. */
void testbed_set_mtu(int mtu);
/*
 * Limits the rate at which the switch sends to @host. testbed_queue_drops() returns how many
 * packets have overflowed the queue since.
 */
void testbed_rate_limit(int host, int megabits, size_t queue_bytes);
uint64_t testbed_queue_drops(int host);

/*
 * Until testbed_clear_faults(), the switch drops what fits the nftables @match: of TCP and UDP, of
 * UDP alone, or of all packets, ARP included. testbed_add_loss() drops a random @percent of TCP and
 * UDP.
 */
void testbed_drop(const char *match);
void testbed_drop_udp(const char *match);
void testbed_drop_any(const char *match);
void testbed_add_loss(int percent);
/* Silently drops all packets to and from @host, ARP included. */
void testbed_isolate(int host);
void testbed_clear_faults(void);
uint64_t testbed_dropped(void);

/*
 * From now on the switch counts, under @name, the TCP and UDP packets that it forwards and
 * that fit @match.
 */
void testbed_add_counter(const char *name, const char *match);
uint64_t testbed_read_counter(const char *name);

#endif
