/* SPDX-License-Identifier: BSD-2-Clause */
/* Datagrams that belong to no connection, or are malformed. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define DATAGRAM_MAX 1472
#define SAMPLES_MAX 64
/*
 * Strays have every length below this, which covers all headers, and the samples' lengths up to
 * DATAGRAM_MAX.
 */
#define SHORT_LENGTHS 128
#define LENGTHS (SHORT_LENGTHS + SAMPLES_MAX)
#define BATCH 64
#define BATCHES 128

struct sample {
	size_t len;
	uint8_t bytes[DATAGRAM_MAX];
};

/* A socket that sends datagrams of one length, so that a reply can be checked to be no longer. */
struct sender {
	int fd;
	size_t len;
	size_t sent;
	size_t replies;
};

static struct sample samples[SAMPLES_MAX];
static size_t sample_count;
static struct sender senders[LENGTHS];
static size_t sender_count;

/* Keeps the UDP payloads that the tap has seen, up to one of each length. */
static void keep_samples(int tap)
{
	const size_t headers = sizeof(struct iphdr) + sizeof(struct udphdr);
	uint8_t packet[sizeof(struct iphdr) + sizeof(struct udphdr) + DATAGRAM_MAX];
	bool seen[sizeof(packet) + 1] = { false };
	ssize_t len;

	while (sample_count < SAMPLES_MAX &&
	       (len = recv(tap, packet, sizeof(packet), MSG_DONTWAIT)) > 0) {
		if (packet[offsetof(struct iphdr, protocol)] != IPPROTO_UDP || seen[len])
			continue;
		seen[len] = true;
		samples[sample_count].len = (size_t)len - headers;
		memcpy(samples[sample_count++].bytes, packet + headers, (size_t)len - headers);
	}
	close(tap);
}

/*
 * Captures real datagrams as samples: a whole connection from rank 1 to rank 0, from handshake to
 * close.
 */
static void capture_connection(const struct node *node)
{
	static const size_t lens[] = { 0, 8, 300, 3000 };
	const int tap = rank ? -1 : testbed_socket(0, AF_PACKET, SOCK_DGRAM, htons(ETH_P_IP));
	struct node client;

	barrier();
	if (rank) {
		client = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
		insert_rank(&client, 0);
		for (size_t i = 0; i < COUNT(lens); i++) {
			send_pattern(&client, 0, lens[i], i);
			meet(0);
		}
		node_close(&client);
	}
	for (size_t i = 0; !rank && i < COUNT(lens); i++) {
		recv_pattern(node, ANY, lens[i], i);
		meet(1);
	}
	meet_with_progress(node, !rank);
	if (!rank) {
		keep_samples(tap);
		CHECK(sample_count > COUNT(lens));
	}
}

/*
 * Returns the sender for @len, opening it if need be. Senders are on rank 1's host, and send to
 * rank 0's endpoint.
 */
static struct sender *sender_for(size_t len)
{
	struct sender *sender = senders;
	struct sockaddr_in own;

	while (sender < senders + sender_count && sender->len != len)
		sender++;
	if (sender < senders + sender_count)
		return sender;
	CHECK(sender_count++ < LENGTHS);
	*sender = (struct sender){ .fd = testbed_socket(1, AF_INET, SOCK_DGRAM, 0), .len = len };
	memcpy(&own, board->names[0], sizeof(own));
	OK(connect(sender->fd, (struct sockaddr *)&own, sizeof(own)));
	return sender;
}

static void check_replies(struct sender *sender)
{
	ssize_t len;

	while ((len = recv(sender->fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC)) >= 0) {
		CHECK((size_t)len <= sender->len);
		CHECK(++sender->replies <= sender->sent);
	}
	EQUAL(errno, EAGAIN);
}

static void send_stray(uint64_t *random)
{
	struct sample stray = samples[next_random(random) % sample_count];
	const size_t cut = next_random(random) % SHORT_LENGTHS;
	struct sender *sender;

	if (variant_has("random")) {
		stray.len = next_random(random) % 2 ? cut : stray.len;
		fill(stray.bytes, stray.len, next_random(random));
	} else if (variant_has("truncated")) {
		stray.len = cut % stray.len;
	} else if (variant_has("mutated")) {
		for (uint64_t left = 1 + next_random(random) % 3; left; left--)
			stray.bytes[next_random(random) % SHORT_LENGTHS % stray.len] =
				(uint8_t)next_random(random);
	}
	sender = sender_for(stray.len);
	EQUAL(send(sender->fd, stray.bytes, stray.len, 0), stray.len);
	sender->sent++;
	check_replies(sender);
}

/* Both ranks call this. Each batch of strays arrives while a real message is in flight. */
static void talk_amid_strays(const struct node *node, uint64_t random)
{
	for (uint64_t tag = 0; tag < BATCHES; tag++) {
		if (rank) {
			recv_pattern(node, 0, 5000, tag);
			send_pattern(node, 0, 5000, tag);
			continue;
		}
		send_pattern(node, 1, 5000, tag);
		for (int i = 0; i < BATCH; i++)
			send_stray(&random);
		recv_pattern(node, 1, 5000, tag);
	}
	exchange(node, !rank);
}

static void check_counts(const struct fi_weft_ep_stat *before, const struct fi_weft_ep_stat *after,
			 size_t replies)
{
	const uint64_t strays = after->strays - before->strays;
	const uint64_t malformed = after->malformed - before->malformed;

	/*
	 * A well-formed connection request counts as neither stray nor malformed, and gets a cookie
	 * in reply.
	 */
	CHECK(strays + malformed + replies >= (size_t)2 * BATCHES * BATCH);
	CHECK(variant_has("replayed") ? strays > malformed : malformed > 0);
}

static const char *const kinds[] = { "random", "truncated", "mutated", "replayed", NULL };

UDP_NET_TEST_EACH(stray_datagrams_cost_nothing_and_disturb_no_connection, kinds)
{
	struct stats before, after;
	size_t resident, replies = 0;
	struct node node;

	/* A packet tap does not see the frames that AF_XDP takes. */
	without_device("xdp");
	node = testbed_open("01", &(struct setup){ .addr_format = FI_SOCKADDR_IN });
	/*
	 * Disable huge pages, or the kernel could round the heap up to one at any time and skew
	 * the measurement.
	 */
	OK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	/* Datagrams that GRO merges would be rejected, and counted, as one. */
	testbed_run(rank, "ethtool -K eth0 gro off");
	capture_connection(&node);
	exchange(&node, !rank);
	before = stats_of(&node, !rank);
	/*
	 * The first round touches the buffers that any traffic would, so only the second is
	 * measured.
	 */
	talk_amid_strays(&node, 1);
	resident = resident_bytes();
	talk_amid_strays(&node, 2);
	CHECK(SANITIZED || resident_bytes() < resident + 256 * KIB);

	/* No stray may have been delivered as a message. */
	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	EXPECT_QUIET(&node);
	for (size_t i = 0; i < sender_count; i++) {
		check_replies(&senders[i]);
		replies += senders[i].replies;
		close(senders[i].fd);
	}
	after = stats_of(&node, !rank);
	CHECK(after.peers <= before.peers);
	if (!rank)
		check_counts(&before.ep, &after.ep, replies);
	team_close(&node);
}
