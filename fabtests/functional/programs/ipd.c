/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-ipd, against a peer that is written from its manual. util/test has the rest of its tests. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/seccomp.h>
#include <netinet/udp.h>
#include <rdma/fi_ext_weft.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/testbed.h"

#define FRAME_HEAD 8
#define HEADERS 28
#define SEGMENT 100
#define SEGMENTS 5

struct daemon {
	pid_t pid;
	int log;
	char output[1024];
};

struct peer {
	struct node node;
	struct daemon daemon;
	fi_addr_t control;
	fi_addr_t queue;
};

static void refuse_ioctl(unsigned int request)
{
	const size_t low_half = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0;
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args[1]) + low_half),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, request, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(steps), steps }));
}

/*
 * Starts weft-ipd at 10.9.0.1, on the test's host. The ioctl @refused, unless 0, fails as on an old
 * kernel.
 */
static struct daemon start_daemon(unsigned int refused)
{
	char self[PATH_MAX], path[2 * PATH_MAX];
	struct daemon daemon = { 0 };
	int ends[2];

	if (access("/dev/net/tun", W_OK))
		test_skip("/dev/net/tun is not open to this user");
	without_default_key();
	testbed_team("0");
	CHECK(realpath("/proc/self/exe", self));
	snprintf(path, sizeof(path), "%s/weft-ipd", dirname(self));
	OK(pipe2(ends, O_CLOEXEC));
	daemon.pid = fork();
	if (!daemon.pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ends[1], STDOUT_FILENO);
		if (refused)
			refuse_ioctl(refused);
		execl(path, "weft-ipd", "--name", "wf0", "--address", "10.9.0.1/24", "--port",
		      "7000", "--queues", "2", NULL);
		test_fail(__FILE__, __LINE__, "cannot run %s", path);
	}
	close(ends[1]);
	daemon.log = ends[0];
	for (size_t len = 0; !strstr(daemon.output, "ready"); len = strlen(daemon.output))
		CHECK(read(daemon.log, daemon.output + len, sizeof(daemon.output) - len - 1) > 0);
	return daemon;
}

static void end_daemon(const struct daemon *daemon)
{
	int status;

	OK(kill(daemon->pid, SIGTERM));
	EQUAL(waitpid(daemon->pid, &status, 0), daemon->pid);
	EQUAL(status, 0);
	close(daemon->log);
}

static fi_addr_t insert_port(const struct node *node, uint16_t port)
{
	const struct sockaddr_in name = { .sin_family = AF_INET,
					  .sin_port = htons(port),
					  .sin_addr.s_addr = inet_addr(NET4 "1") };
	fi_addr_t addr;

	EQUAL(fi_av_insert(node->av, &name, 1, &addr, 0, NULL), 1);
	return addr;
}

static void send_to_daemon(const struct peer *peer, fi_addr_t to, const uint8_t *bytes, size_t len)
{
	POST(&peer->node, fi_send(peer->node.ep, bytes, len, NULL, to, NULL));
	EXPECT(&peer->node, NULL, 0);
}

static const uint8_t question[38] = { 1, 2, 0, 1, [14] = 0xff, 0xff, 10, 9, 0, 1, [37] = 9 };

static struct peer connect_to_daemon(unsigned int refused)
{
	struct peer peer = { .daemon = start_daemon(refused) };
	const size_t queues = refused ? 1 : 2;
	uint8_t answer[256];

	peer.node =
		node_open(&(struct setup){ .type = FI_EP_DGRAM, .addr_format = FI_SOCKADDR_IN });
	peer.control = insert_port(&peer.node, 7000);
	send_to_daemon(&peer, peer.control, question, sizeof(question));
	OK(fi_recv(peer.node.ep, answer, sizeof(answer), NULL, ANY, answer));
	EQUAL(EXPECT(&peer.node, answer, 0).entry.len, 36 + 2 * queues);
	CHECK(answer[0] == 1 && answer[1] == 3 && answer[3] == queues);
	CHECK(!memcmp(answer + 4, question + 4, 32));
	peer.queue = insert_port(&peer.node, (uint16_t)(answer[36] << 8 | answer[37]));
	return peer;
}

static void close_peer(struct peer *peer)
{
	end_daemon(&peer->daemon);
	node_close(&peer->node);
}

/*
 * Builds a frame of UDP from 10.9.0.2 to port 5000, with its checksum left unfinished. Returns the
 * length.
 */
static size_t make_frame(uint8_t *frame, size_t data, uint8_t segment)
{
	const uint8_t head[FRAME_HEAD + HEADERS] = { 1, 1, 0,	 segment,   0,		 20,
						     0, 6, 0x45, [16] = 64, IPPROTO_UDP, [20] = 10,
						     9, 0, 2,	 10,	    9,		 0,
						     1, 0, 9,	 5000 >> 8, 5000 & 0xff };
	uint16_t words[HEADERS / 2];
	uint32_t sum = 0;

	memcpy(words, head + FRAME_HEAD, HEADERS);
	words[1] = htons((uint16_t)(HEADERS + data));
	words[12] = htons((uint16_t)(sizeof(struct udphdr) + data));
	for (size_t i = 0; i < 10; i++)
		sum += words[i];
	sum = (sum & UINT16_MAX) + (sum >> 16);
	words[5] = (uint16_t) ~(sum + (sum >> 16));
	memcpy(frame, head, FRAME_HEAD);
	memcpy(frame + FRAME_HEAD, words, HEADERS);
	fill(frame + sizeof(head), data, 1);
	return sizeof(head) + data;
}

static void carry_datagrams(const struct peer *peer)
{
	const struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(5000) };
	const int fd = testbed_socket(0, AF_INET, SOCK_DGRAM, 0);
	uint8_t frame[1000], got[SEGMENTS * SEGMENT];

	OK(bind(fd, (const struct sockaddr *)&name, sizeof(name)));
	send_to_daemon(peer, peer->queue, frame, make_frame(frame, sizeof(got), SEGMENT));
	for (size_t at = 0; at < sizeof(got); at += SEGMENT)
		EQUAL(recv(fd, got + at, sizeof(got) - at, 0), SEGMENT);
	CHECK(has_pattern(got, sizeof(got), 1));
	close(fd);
}

struct sum {
	const char *name;
	uint64_t value;
};

static int add_up(const struct fi_weft_counter_stat *counter, void *context)
{
	struct sum *sum = context;

	sum->value += strcmp(counter->name, sum->name) ? 0 : counter->value;
	return 0;
}

static void await_count(const struct peer *peer, const char *name, uint64_t expected)
{
	const struct fi_weft_stat_calls calls = { .size = sizeof(calls), .counter = add_up };
	const double deadline = seconds() + WAIT_LIMIT;
	struct fi_weft_ops_fabric *ops;
	struct sum sum;

	OK(fi_open_ops(&peer->node.fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	do {
		sum = (struct sum){ name, 0 };
		OK(ops->stat(peer->node.fabric, peer->daemon.pid, &calls, &sum));
	} while (sum.value < expected && seconds() < deadline);
	EQUAL(sum.value, expected);
}

NET_TEST(ipd_counts_and_drops_what_is_malformed_or_oversized)
{
	/*
	 * Each entry is an offset and its new value. They damage the frame's format, kind, segment
	 * size, checksum start and checksum offset; and then IP's version, header length and total
	 * length, and make a fragment whose checksum is unfinished.
	 */
	static const uint8_t corruptions[][2] = { { 0, 2 },    { 1, 9 },  { 3, 1 },
						  { 5, 4 },    { 6, 99 }, { 8, 0x55 },
						  { 8, 0x44 }, { 11, 0 }, { 14, 0x20 } };
	struct peer peer = connect_to_daemon(0);
	uint8_t frame[2000];

	for (int i = 0; i < 2; i++) {
		const fi_addr_t to = i ? peer.queue : peer.control;

		for (size_t j = 0; j < COUNT(corruptions); j++) {
			const size_t len = make_frame(frame, 200, 0);

			frame[corruptions[j][0]] = corruptions[j][1];
			send_to_daemon(&peer, to, frame, len);
		}
		for (size_t len = 0; len < sizeof(question); len++)
			send_to_daemon(&peer, to, question, len);
		send_to_daemon(&peer, to, frame, make_frame(frame, 1501 - HEADERS, 0));
	}
	await_count(&peer, "malformed_in", 2 * (COUNT(corruptions) + sizeof(question)));
	await_count(&peer, "oversized_in", 2);
	await_count(&peer, "received", 0);
	carry_datagrams(&peer);
	close_peer(&peer);
}

static const char *const lacks[] = { "only one queue", "no offloads", NULL };

NET_TEST_EACH(ipd_says_what_the_kernel_lacks_and_does_without, lacks)
{
	struct peer peer = connect_to_daemon(variant_has("queue") ? TUNGETFEATURES : TUNSETOFFLOAD);

	CHECK(strstr(peer.daemon.output, variant) &&
	      strstr(peer.daemon.output, "as with --legacy"));
	carry_datagrams(&peer);
	close_peer(&peer);
}
