/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multicast isolation between users, keys and partitions, and the encryption of multicast
 * datagrams.
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/identity.h"
#include "common/mcast.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define ANN 1000
#define BOB 1001
#define RED "the secret that is called red"
#define BLUE "the secret that is called blue"
/* Offsets and lengths in a multicast datagram: see weft_wire(7). */
#define VERSION_AT 1
#define NUMBER_AT 8
#define SALT_AT 24
#define SALT_LEN 16
#define PAYLOAD 32

static const struct identity_pair {
	const char *name;
	struct identity identities[2];
} cases[] = {
	{ "users", { { .uid = ANN }, { .uid = BOB } } },
	{ "users with one short key",
	  { { .uid = ANN, .key = "4711" }, { .uid = BOB, .key = "4711" } } },
	{ "keys", { { .key = RED }, { .key = BLUE } } },
	{ "a key and none", { { .key = RED }, { 0 } } },
	{ "partitions", { { 0, NULL, 0x8001, RED }, { 0, NULL, 0x8002, RED } } },
	{ "secrets of one PKey", { { 0, NULL, 0x8001, RED }, { 0, NULL, 0x8001, BLUE } } },
	{ "keys in one partition", { { 0, RED, 0x8001, RED }, { 0, BLUE, 0x8001, RED } } },
};

static const char *case_names[COUNT(cases) + 1];

__attribute__((constructor)) static void name_cases(void)
{
	for (size_t i = 0; i < COUNT(cases); i++)
		case_names[i] = cases[i].name;
}

static uint64_t dropped(const struct node *node)
{
	const struct fi_weft_ep_stat stat = ep_stats_of(node);

	return stat.denied + stat.forged + stat.replayed + stat.malformed + stat.strays;
}

static void await_dropped(const struct node *node, uint64_t count)
{
	const double deadline = seconds() + WAIT_LIMIT;

	while (dropped(node) < count) {
		CHECK(seconds() < deadline);
		progress(node);
	}
	EQUAL(dropped(node), count);
}

/* Each host has one member with each of the two identities. */
MCAST_TEST_EACH(multicast_groups_at_one_address_are_kept_apart, case_names)
{
	const struct identity_pair *identity_pair = cases;
	struct mcast_member member;
	struct fid_mc *mc;

	while (strcmp(identity_pair->name, variant) != 0)
		identity_pair++;
	if (identity_pair->identities[0].uid)
		require_other_users();
	without_default_key();
	testbed_team("0011");
	assume_identity(&identity_pair->identities[rank % 2]);
	member = mcast_open_in_team(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	for (int sender = 0; sender < team_size; sender++) {
		barrier();
		if (rank == sender)
			mcast_send(&member.node, mc, 100, (uint64_t)sender);
		if (rank % 2 == sender % 2)
			EQUAL(mcast_recv(&member.node, 100, (uint64_t)sender), sender);
	}
	await_dropped(&member.node, 2);
	EQUAL(ep_stats_of(&member.node).denied, 2);
	mcast_expect_none(&member.node);
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

struct datagram {
	size_t len;
	uint8_t bytes[256];
};

static struct sockaddr_in group_socket_address(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(GROUP_PORT) };

	EQUAL(inet_pton(AF_INET, GROUP4_IP, &addr.sin_addr), 1);
	return addr;
}

/* Opens a plain UDP socket on loopback that is a member of the group. */
static int open_tap(void)
{
	const struct sockaddr_in addr = group_socket_address();
	const struct ip_mreqn request = { addr.sin_addr, { htonl(INADDR_LOOPBACK) }, 0 };
	const struct timeval patience = { .tv_sec = (time_t)WAIT_LIMIT };
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	CHECK(fd >= 0);
	OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	OK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	OK(setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof(request)));
	OK(setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof(request)));
	OK(bind(fd, (const struct sockaddr *)&addr, sizeof(addr)));
	return fd;
}

static struct datagram capture(int tap)
{
	struct datagram datagram;
	const ssize_t len = recv(tap, datagram.bytes, sizeof(datagram.bytes), 0);

	CHECK(len > 0);
	datagram.len = (size_t)len;
	return datagram;
}

static void inject_datagram(int tap, const struct datagram *datagram)
{
	const struct sockaddr_in to = group_socket_address();

	EQUAL(sendto(tap, datagram->bytes, datagram->len, 0, (const struct sockaddr *)&to,
		     sizeof(to)),
	      datagram->len);
}

static const char *const protections[] = { "encrypted", "plain", NULL };

/*
 * The member joins to receive only after the datagram is first sent, so only the test's copies
 * reach it.
 */
MCAST_TEST_EACH(multicast_datagrams_that_were_changed_are_dropped, protections)
{
	const bool encrypted = variant_has("encrypted");
	uint8_t *payload = pattern(PAYLOAD, 1);
	struct datagram real, changed;
	struct fid_mc *sender, *receiver;
	struct mcast_member member;
	uint64_t count = 0;
	int tap;

	without_default_key();
	enter_loopback_netns();
	tap = open_tap();
	member = mcast_open(&(struct setup){ .auth_key = encrypted ? RED : NULL });
	sender = mcast_join(&member, GROUP4, FI_SEND);
	mcast_send(&member.node, sender, PAYLOAD, 1);
	real = capture(tap);
	EQUAL(!memmem(real.bytes, real.len, payload, PAYLOAD), encrypted);
	receiver = mcast_join(&member, GROUP4, FI_RECV);
	for (changed = real, changed.len = 0; changed.len < real.len; changed.len++) {
		inject_datagram(tap, &changed);
		await_dropped(&member.node, ++count);
	}
	for (size_t bit = 0; encrypted && bit < 8 * real.len; bit++) {
		changed = real;
		changed.bytes[bit / 8] ^= 1 << bit % 8;
		inject_datagram(tap, &changed);
		await_dropped(&member.node, ++count);
	}
	mcast_expect_none(&member.node);
	inject_datagram(tap, &real);
	mcast_recv(&member.node, PAYLOAD, 1);
	if (encrypted) {
		inject_datagram(tap, &real);
		await_dropped(&member.node, ++count);
		EQUAL(ep_stats_of(&member.node).replayed, 1);
		mcast_expect_none(&member.node);
	}
	close(tap);
	free(payload);
	OK(fi_close(&receiver->fid));
	OK(fi_close(&sender->fid));
	mcast_close(&member);
}

MCAST_TEST(multicast_datagrams_of_another_release_are_dropped_and_logged_once)
{
	struct datagram datagram;
	struct mcast_member member;
	struct fid_mc *mc;
	const char *log;
	int tap;

	unsetenv("FI_LOG_LEVEL");
	enter_loopback_netns();
	tap = open_tap();
	member = mcast_open(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	mcast_send(&member.node, mc, PAYLOAD, 1);
	mcast_recv(&member.node, PAYLOAD, 1);
	datagram = capture(tap);
	datagram.bytes[VERSION_AT] = 1;
	start_capture();
	inject_datagram(tap, &datagram);
	inject_datagram(tap, &datagram);
	await_dropped(&member.node, 2);
	log = strstr(stop_capture(), "speaks version 1");
	CHECK(log && !strstr(log + 1, "speaks version"));
	close(tap);
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

/*
 * Two senders take turns and rekey every 16 datagrams. One of them leaves the group and joins
 * again.
 */
MCAST_TEST(multicast_senders_never_reuse_a_nonce_under_one_key)
{
	static struct datagram seen[200];
	struct mcast_member members[2];
	struct fid_mc *mcs[2];
	size_t salts = 0;
	int tap;

	setenv("FI_WEFT_REKEY", "16", 1);
	enter_loopback_netns();
	tap = open_tap();
	for (size_t i = 0; i < 2; i++) {
		members[i] = mcast_open(&(struct setup){ .auth_key = RED });
		mcs[i] = mcast_join(&members[i], GROUP4, i ? FI_SEND : 0);
	}
	for (size_t i = 0; i < COUNT(seen); i++) {
		bool fresh = true;

		if (i == 10) {
			OK(fi_close(&mcs[1]->fid));
			mcs[1] = mcast_join(&members[1], GROUP4, FI_SEND);
		}
		mcast_send(&members[i % 2].node, mcs[i % 2], PAYLOAD, i);
		mcast_recv(&members[0].node, PAYLOAD, i);
		seen[i] = capture(tap);
		for (size_t j = 0; j < i; j++) {
			if (memcmp(seen[i].bytes + SALT_AT, seen[j].bytes + SALT_AT, SALT_LEN) != 0)
				continue;
			CHECK(i % 2 == j % 2);
			CHECK(memcmp(seen[i].bytes + NUMBER_AT, seen[j].bytes + NUMBER_AT, 4) != 0);
			fresh = false;
		}
		salts += fresh;
	}
	/*
	 * One sender sent 100 datagrams, and the other 5 and then 95, with a new salt for every 16.
	 */
	EQUAL(salts, 7 + 1 + 6);
	close(tap);
	for (size_t i = 0; i < 2; i++) {
		OK(fi_close(&mcs[i]->fid));
		mcast_close(&members[i]);
	}
}
