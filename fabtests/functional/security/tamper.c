/* SPDX-License-Identifier: BSD-2-Clause */
/* Two endpoints talk through a relay on a third host, which reads and changes their traffic. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/identity.h"
#include "common/region.h"
#include "common/relay.h"
#include "common/stats.h"
#include "common/testbed.h"

#define SECRET "Kq3vZ8xWm1Tb7LpYc5Rn0HdGs9FjA2uE"
#define PIECE 8
/* Offsets, lengths and types in a datagram: see weft_wire(7). */
#define DATAGRAM_MAX 1472
#define PREFIX 16
#define HEADER 32
#define TYPE_AT 1
#define LENGTH_AT 2
#define TYPE_DATA 6
#define TYPE_CLOSE 10

/* How many datagrams are corrupted in each direction: one for each bit of the prefix. */
#define CORRUPTIONS (UINT64_C(8) * PREFIX)
#define KEPT 32

/*
 * Indexes into board->words. Words 0 and 1 count the datagrams corrupted on their way to each rank.
 */
enum { CORRUPTING = 2, BYTES_SEEN, PIECES_SEEN };

struct datagram {
	size_t len;
	uint8_t bytes[DATAGRAM_MAX];
};

/* The relay's socket towards a rank. It has the other rank's port, as the handshake demands. */
struct relay_socket {
	int fd;
	size_t passed;
	struct datagram kept[KEPT];
};

static struct relay_socket relay_sockets[2];
static uint64_t random_state = 1;

static void emit(int to, const struct datagram *datagram)
{
	const struct sockaddr_in addr = relay_address(to, to);

	EQUAL(sendto(relay_sockets[to].fd, datagram->bytes, datagram->len, 0,
		     (const struct sockaddr *)&addr, sizeof(addr)),
	      datagram->len);
}

static void flip(struct datagram *datagram, size_t bit)
{
	datagram->bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
}

static struct datagram corrupt(int to, struct datagram datagram, size_t count)
{
	if (variant_has("replayed"))
		return relay_sockets[to].kept[next_random(&random_state) % KEPT];
	if (variant_has("reflected"))
		return relay_sockets[!to].kept[next_random(&random_state) % KEPT];
	if (variant_has("prefix")) {
		flip(&datagram, count);
	} else if (variant_has("flipped")) {
		const size_t bits = 8 * ((count % 4 ? datagram.len : HEADER) - PREFIX);

		flip(&datagram, (size_t)8 * PREFIX + next_random(&random_state) % bits);
	} else if (variant_has("length")) {
		datagram.len = HEADER + next_random(&random_state) % (datagram.len - HEADER);
		datagram.bytes[LENGTH_AT] = (uint8_t)datagram.len;
		datagram.bytes[LENGTH_AT + 1] = (uint8_t)(datagram.len >> 8);
	} else {
		datagram.len = 1 + next_random(&random_state) % (datagram.len - 1);
	}
	return datagram;
}

static bool should_corrupt(int to, const struct datagram *datagram)
{
	const int type = datagram->bytes[TYPE_AT] & 0xf;

	return type >= TYPE_DATA && type <= TYPE_CLOSE && relay_sockets[0].passed >= KEPT &&
	       relay_sockets[1].passed >= KEPT && board->words[to] < CORRUPTIONS &&
	       next_random(&random_state) % 4 == 0;
}

static void search_for_secret(const uint8_t *bytes, size_t len)
{
	board->words[BYTES_SEEN] += len;
	for (size_t at = 0; at < strlen(SECRET); at += PIECE)
		board->words[PIECES_SEEN] += !!memmem(bytes, len, &SECRET[at], PIECE);
}

static void forward(int to, const struct datagram *datagram)
{
	struct relay_socket *relay_socket = &relay_sockets[to];

	search_for_secret(datagram->bytes, datagram->len);
	if (should_corrupt(to, datagram)) {
		const struct datagram corrupted = corrupt(to, *datagram, board->words[to]);

		emit(to, &corrupted);
		board->words[to]++;
		/*
		 * Sometimes drop the real datagram. But a damaged prefix may read as a RESET, which
		 * the real one must refute.
		 */
		if (!variant_has("prefix") && next_random(&random_state) % 4 == 0)
			return;
	}
	emit(to, datagram);
	if (board->words[CORRUPTING])
		relay_socket->kept[relay_socket->passed++ % KEPT] = *datagram;
}

static void open_relay_sockets(void)
{
	for (int i = 0; i < 2; i++) {
		const struct sockaddr_in own = relay_address(RELAY, !i);

		relay_sockets[i].fd = testbed_socket(RELAY, AF_INET, SOCK_DGRAM, 0);
		OK(bind(relay_sockets[i].fd, (const struct sockaddr *)&own, sizeof(own)));
	}
	/* Datagrams that GRO merges would be rejected, and counted, as one. */
	for (int host = 0; host <= RELAY; host++)
		testbed_run(host, "ethtool -K eth0 gro off");
}

static void relay_datagrams(void)
{
	struct pollfd fds[] = { { .fd = relay_sockets[0].fd, .events = POLLIN },
				{ .fd = relay_sockets[1].fd, .events = POLLIN } };

	CHECK(poll(fds, 2, 10) >= 0);
	for (int from = 0; from < 2; from++) {
		struct datagram datagram;
		const ssize_t len = recv(fds[from].fd, datagram.bytes, DATAGRAM_MAX, MSG_DONTWAIT);

		datagram.len = (size_t)len;
		if (len >= PREFIX)
			forward(!from, &datagram);
	}
}

static enum relay_action inspect_stream(struct relay_chunk *chunk)
{
	search_for_secret(chunk->bytes, chunk->len);
	return RELAY_CONTINUE;
}

/* Returns only in ranks 0 and 1. */
static struct node connect_through_relay(const struct identity *identity)
{
	without_default_key();
	if (far_device_is("tcp"))
		relay_team_tcp(inspect_stream);
	else
		relay_team(open_relay_sockets, relay_datagrams);
	assume_identity(identity);
	return relay_connect();
}

static void finish(struct node *node)
{
	meet_with_progress(node, !rank);
	node_close(node);
	relay_stop();
}

static void check_counts(const struct fi_weft_ep_stat *before, const struct fi_weft_ep_stat *after)
{
	const uint64_t forged = after->forged - before->forged;
	const uint64_t replayed = after->replayed - before->replayed;
	const uint64_t malformed = after->malformed - before->malformed;

	if (variant_has("prefix")) {
		/*
		 * A wrong magic or connection id is rejected before decryption. A wrong packet
		 * number fails authentication.
		 */
		CHECK(malformed >= 8 && after->strays - before->strays >= 64 && forged >= 32);
		return;
	}
	EQUAL(replayed, variant_has("replayed") ? CORRUPTIONS : 0);
	EQUAL(malformed, !strcmp(variant, "truncated") ? CORRUPTIONS : 0);
	EQUAL(forged, CORRUPTIONS - replayed - malformed);
}

static const char *const corruptions[] = {
	"replayed",  "reflected",
	"truncated", "truncated, with its length to match",
	"flipped",   "flipped in the prefix",
	NULL,
};

UDP_NET_TEST_EACH(a_tampered_datagram_is_counted_and_the_encrypted_stream_arrives_whole,
		  corruptions)
{
	struct fi_weft_ep_stat before, after;
	struct node node;

	/* The xdp device always merges datagrams, so the counts would fall short. */
	without_device("xdp");
	node = connect_through_relay(&(struct identity){ .key = SECRET });
	before = ep_stats_of(&node);
	meet_with_progress(&node, !rank);
	if (rank) {
		flow_follow(&node, 0);
	} else {
		struct flow *flow = flow_open(&node, 1);

		board->words[CORRUPTING] = true;
		for (int i = 0; i < 10000 && board->words[0] + board->words[1] < 2 * CORRUPTIONS;
		     i++)
			flow_run(flow, 1);
		flow_close(flow);
	}
	exchange(&node, !rank);
	EQUAL(board->words[rank], CORRUPTIONS);
	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	EXPECT_QUIET(&node);
	after = ep_stats_of(&node);
	check_counts(&before, &after);
	finish(&node);
}

static const char *const protections[] = { "key", "partition", "unencrypted, as a control", NULL };

/* The secret is also the tag and the payload, so one search finds a leak of either. */
NET_TEST_EACH(the_wire_shows_no_plaintext_and_no_secret, protections)
{
	static const size_t lens[] = { 32, 3000, 300 * KIB };
	const size_t longest = lens[COUNT(lens) - 1];
	struct node node = connect_through_relay(
		&(struct identity){ .key = variant_has("key") ? SECRET : NULL,
				    .pkey = variant_has("partition") ? 0x8001 : 0,
				    .secret = SECRET });
	const struct region text = region_open(&node, longest, LOCAL);
	const struct region room = region_open(&node, longest, LOCAL | REMOTE);
	uint8_t *back = map_pages(longest);
	struct remote at;
	uint64_t tag;

	for (size_t i = 0; i < longest; i++)
		text.bytes[i] = (uint8_t)SECRET[i % strlen(SECRET)];
	memcpy(&tag, text.bytes, sizeof(tag));
	publish_key(room.mr);
	meet_with_progress(&node, !rank);
	at = import_key(&node, !rank);
	for (size_t i = 0; i < COUNT(lens); i++) {
		OK(fi_trecv(node.ep, back, lens[i], NULL, !rank, tag, 0, NULL));
		POST(&node, fi_tsend(node.ep, text.bytes, lens[i], NULL, !rank, tag, NULL));
		POST(&node,
		     fi_write(node.ep, text.bytes, lens[i], NULL, !rank, at.addr, at.key, NULL));
		for (int left = 3; left; left--)
			EXPECT(&node, NULL, 0);
		OK(memcmp(back, text.bytes, lens[i]));
		memset(back, 0, lens[i]);
		POST(&node, fi_read(node.ep, back, lens[i], NULL, !rank, at.addr, at.key, NULL));
		EXPECT(&node, NULL, 0);
		OK(memcmp(back, text.bytes, lens[i]));
	}
	meet_with_progress(&node, !rank);
	release_key(&node, at);
	region_close(&room);
	region_close(&text);
	finish(&node);
	if (rank)
		return;
	team_reap(RELAY);
	CHECK(board->words[BYTES_SEEN] > 6 * longest);
	EQUAL(board->words[PIECES_SEEN] > 0, variant_has("unencrypted"));
}
