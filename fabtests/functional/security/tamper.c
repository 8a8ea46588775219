/* SPDX-License-Identifier: BSD-2-Clause */
/* Two endpoints talk through a relay on a third host, which reads and changes their datagrams. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/identity.h"
#include "common/region.h"
#include "common/stats.h"
#include "common/testbed.h"

#define SECRET "Kq3vZ8xWm1Tb7LpYc5Rn0HdGs9FjA2uE"
#define PIECE 8
#define RELAY 2
/* See weft_wire(7). */
#define DATAGRAM_MAX 1472
#define PREFIX 16
#define HEADER 32
#define TYPE_AT 1
#define LENGTH_AT 2
#define TYPE_DATA 6
#define TYPE_CLOSE 10

/* Each way; and so one for each bit of the prefix. */
#define SPOILT (UINT64_C(8) * PREFIX)
#define KEPT 32

/* Words of the board. The first two count what has been spoilt on its way to each rank. */
enum { SPOILING = 2, FINISHED, BYTES_SEEN, PIECES_SEEN };

struct datagram {
	size_t len;
	uint8_t bytes[DATAGRAM_MAX];
};

/* The relay's socket towards a rank. It has the other rank's port, as the handshake demands. */
struct face {
	int fd;
	size_t passed;
	struct datagram kept[KEPT];
};

static struct face faces[2];
static uint64_t dice = 1;

static struct sockaddr_in address_of(int other, const char *ip)
{
	struct sockaddr_in addr;

	memcpy(&addr, board->names[other], sizeof(addr));
	if (ip)
		EQUAL(inet_pton(AF_INET, ip, &addr.sin_addr), 1);
	return addr;
}

static void emit(int to, const struct datagram *datagram)
{
	const struct sockaddr_in addr = address_of(to, NULL);

	EQUAL(sendto(faces[to].fd, datagram->bytes, datagram->len, 0,
		     (const struct sockaddr *)&addr, sizeof(addr)),
	      datagram->len);
}

static void flip(struct datagram *datagram, size_t bit)
{
	datagram->bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
}

static struct datagram spoil(int to, struct datagram datagram, size_t count)
{
	if (variant_has("replayed"))
		return faces[to].kept[next_random(&dice) % KEPT];
	if (variant_has("reflected"))
		return faces[!to].kept[next_random(&dice) % KEPT];
	if (variant_has("prefix")) {
		flip(&datagram, count);
	} else if (variant_has("flipped")) {
		const size_t bits = 8 * ((count % 4 ? datagram.len : HEADER) - PREFIX);

		flip(&datagram, (size_t)8 * PREFIX + next_random(&dice) % bits);
	} else if (variant_has("length")) {
		datagram.len = HEADER + next_random(&dice) % (datagram.len - HEADER);
		datagram.bytes[LENGTH_AT] = (uint8_t)datagram.len;
		datagram.bytes[LENGTH_AT + 1] = (uint8_t)(datagram.len >> 8);
	} else {
		datagram.len = 1 + next_random(&dice) % (datagram.len - 1);
	}
	return datagram;
}

static bool is_victim(int to, const struct datagram *datagram)
{
	const int type = datagram->bytes[TYPE_AT] & 0xf;

	return type >= TYPE_DATA && type <= TYPE_CLOSE && faces[0].passed >= KEPT &&
	       faces[1].passed >= KEPT && board->words[to] < SPOILT && next_random(&dice) % 4 == 0;
}

static void pass_on(int to, const struct datagram *datagram)
{
	struct face *face = &faces[to];

	board->words[BYTES_SEEN] += datagram->len;
	for (size_t at = 0; at < strlen(SECRET); at += PIECE)
		board->words[PIECES_SEEN] += !!memmem(datagram->bytes, datagram->len, &SECRET[at],
						      PIECE);
	if (is_victim(to, datagram)) {
		const struct datagram spoilt = spoil(to, *datagram, board->words[to]);

		emit(to, &spoilt);
		board->words[to]++;
		/* Some take the real one's place. But one that reads as a RESET must be belied. */
		if (!variant_has("prefix") && next_random(&dice) % 4 == 0)
			return;
	}
	emit(to, datagram);
	if (board->words[SPOILING])
		face->kept[face->passed++ % KEPT] = *datagram;
}

static void relay(void)
{
	struct pollfd fds[2];

	barrier();
	for (int i = 0; i < 2; i++) {
		const struct sockaddr_in own = address_of(!i, NET4 "3");

		faces[i].fd = bed_socket(RELAY, AF_INET, SOCK_DGRAM, 0);
		OK(bind(faces[i].fd, (const struct sockaddr *)&own, sizeof(own)));
		fds[i] = (struct pollfd){ .fd = faces[i].fd, .events = POLLIN };
	}
	barrier();
	while (board->words[FINISHED] < 2) {
		CHECK(poll(fds, 2, 10) >= 0);
		for (int from = 0; from < 2; from++) {
			struct datagram datagram;
			const ssize_t len = recv(fds[from].fd, datagram.bytes, DATAGRAM_MAX,
						 MSG_DONTWAIT);

			datagram.len = (size_t)len;
			if (len >= PREFIX)
				pass_on(!from, &datagram);
		}
	}
	exit(EXIT_SUCCESS);
}

/* Returns in ranks 0 and 1, connected. Rank 1 has taken the relay for rank 0, and called it. */
static struct node meet_through_relay(const struct tenant *tenant)
{
	struct setup setup = in_mode("", (struct setup){ .addr_format = FI_SOCKADDR_IN });
	struct sockaddr_in first;
	struct node node;

	without_default_key();
	bed_team("012");
	/* Datagrams that the kernel joins would be rejected, and counted, as one. */
	bed_run(rank, "ethtool -K eth0 gro off");
	if (rank == RELAY)
		relay();
	become_tenant(tenant);
	setup.node = rank ? NET4 "2" : NET4 "1";
	setup.service = rank ? "5001" : "5000";
	node = node_open(&setup);
	barrier();
	first = address_of(0, rank ? NET4 "3" : NULL);
	EQUAL(fi_av_insert(node.av, &first, 1, NULL, 0, NULL), 1);
	EQUAL(insert(&node, 1), 1);
	barrier();
	(rank ? send_pattern : recv_pattern)(&node, rank ? 0 : ANY, 0, 0);
	exchange(&node, !rank);
	serve(&node, !rank);
	return node;
}

static void part(struct node *node)
{
	serve(node, !rank);
	node_close(node);
	board->words[FINISHED]++;
}

static void check_counts(const struct fi_weft_ep_stat *before, const struct fi_weft_ep_stat *after)
{
	const uint64_t forged = after->forged - before->forged;
	const uint64_t replayed = after->replayed - before->replayed;
	const uint64_t malformed = after->malformed - before->malformed;

	if (variant_has("prefix")) {
		/* Those with another magic or id never reach the seal. Another number breaks it. */
		CHECK(malformed >= 8 && after->strays - before->strays >= 64 && forged >= 32);
		return;
	}
	EQUAL(replayed, variant_has("replayed") ? SPOILT : 0);
	EQUAL(malformed, !strcmp(variant, "truncated") ? SPOILT : 0);
	EQUAL(forged, SPOILT - replayed - malformed);
}

static const char *const harms[] = {
	"replayed",  "reflected",
	"truncated", "truncated, with its length to match",
	"flipped",   "flipped in the prefix",
	NULL,
};

NET_TEST_EACH(a_spoilt_datagram_is_counted_and_the_sealed_stream_arrives_whole, harms)
{
	struct fi_weft_ep_stat before, after;
	struct node node;

	/* It always joins datagrams, so the counts would fall short. */
	without_device("xdp");
	node = meet_through_relay(&(struct tenant){ .key = SECRET });
	before = ep_stats_of(&node);
	serve(&node, !rank);
	if (rank) {
		flow_follow(&node, 0);
	} else {
		struct flow *flow = flow_open(&node, 1);

		board->words[SPOILING] = true;
		for (int i = 0; i < 10000 && board->words[0] + board->words[1] < 2 * SPOILT; i++)
			flow_run(flow, 1);
		flow_close(flow);
	}
	exchange(&node, !rank);
	EQUAL(board->words[rank], SPOILT);
	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	EXPECT_QUIET(&node);
	after = ep_stats_of(&node);
	check_counts(&before, &after);
	part(&node);
}

static const char *const seals[] = { "key", "partition", "unsealed, as a control", NULL };

/* The secret is also the tag and the payload, so one search finds a leak of either. */
NET_TEST_EACH(the_wire_shows_no_plaintext_and_no_secret, seals)
{
	static const size_t lens[] = { 32, 3000, 300 * KIB };
	const size_t longest = lens[COUNT(lens) - 1];
	struct node node =
		meet_through_relay(&(struct tenant){ .key = variant_has("key") ? SECRET : NULL,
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
	publish(room.mr);
	serve(&node, !rank);
	at = reach(&node, !rank);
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
	serve(&node, !rank);
	unreach(&node, at);
	region_close(&room);
	region_close(&text);
	part(&node);
	if (rank)
		return;
	team_reap(RELAY);
	CHECK(board->words[BYTES_SEEN] > 6 * longest);
	EQUAL(board->words[PIECES_SEEN] > 0, variant_has("unsealed"));
}
