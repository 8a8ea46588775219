/* SPDX-License-Identifier: BSD-2-Clause */
/* The xdp device on its host: endpoints that share an interface, their deaths, and privileges. */
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/command.h"
#include "common/flow.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/xdp.h"

/*
 * Two ranks call this, with new or old nodes, to insert each other and run a flow. Returns the
 * peer's address.
 */
static fi_addr_t insert_and_exchange(const struct node *node, int other)
{
	fi_addr_t peer;

	meet_with_progress(node, other);
	peer = insert_rank(node, other);
	meet_with_progress(node, other);
	flow_both(node, peer, 50);
	return peer;
}

/*
 * Runs a flow with @other until all is acknowledged, so that a death afterwards loses no message.
 */
static fi_addr_t exchange_until_acked(const struct node *node, int other)
{
	const fi_addr_t peer = insert_and_exchange(node, other);

	while (stats_of(node, peer).peer.in_flight || stats_of(node, peer).peer.unsent)
		progress(node);
	meet_with_progress(node, other);
	return peer;
}

/* All ranks start at once, and so race to be the first on their interface. */
UDP_NET_TEST(all_ranks_of_a_host_use_xdp_on_one_queue)
{
	struct node node;

	xdp_team("01010101");
	if (rank < 2)
		xdp_block_kernel_path(rank);
	barrier();
	node = team_join(NULL);
	flow_both(&node, (fi_addr_t)rank ^ 1, 200);
	CHECK(uses_device(&node, (fi_addr_t)rank ^ 1, "xdp"));
	EQUAL(ep_stats_of(&node).malformed, 0);
	barrier();
	exchange(&node, (fi_addr_t)rank ^ 2);
	CHECK(uses_device(&node, (fi_addr_t)rank ^ 2, "udp"));
	team_close(&node);
}

UDP_NET_TEST(endpoints_of_one_process_use_xdp_and_outlast_the_first)
{
	struct node node, second;
	size_t len = NAME_BYTES;

	xdp_team("01");
	xdp_block_kernel_path(rank);
	node = node_open(NULL);
	second = node_view(&node, node_add_ep(&node), node.cq);
	insert_and_exchange(&node, !rank);
	meet_with_progress(&node, !rank);
	OK(fi_close(&node.ep->fid));
	OK(fi_getname(&second.ep->fid, board->names[rank], &len));
	exchange_until_acked(&second, !rank);
	team_close(&second);
	xdp_await_no_program(rank);
}

static const char *const obstacles[] = { "no room", "another user", "do not answer", NULL };

UDP_NET_TEST_EACH(a_rank_that_cannot_share_the_interface_uses_the_kernel_and_says_so, obstacles)
{
	struct node node = { 0 };

	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_WEFT_AUTH_KEY", "what lets two users meet", 1);
	setenv("FI_WEFT_XDP_ENDPOINTS", variant_has("no room") ? "1" : "2", 1);
	xdp_team("100");
	start_capture();
	if (rank < 2)
		node = node_open(NULL);
	barrier();
	if (!rank && variant_has("do not answer"))
		team_stop(1);
	if (rank != 1)
		meet(2 - rank);
	if (rank == 2 && variant_has("another user")) {
		load_provider();
		OK(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP));
		become_nobody();
	}
	if (rank == 2)
		node = node_open(NULL);
	CHECK(!strstr(stop_capture(), variant) == (rank != 2));
	if (rank != 1)
		CHECK(uses_device(&node, exchange_until_acked(&node, 2 - rank),
				  rank ? "udp" : "xdp"));
	if (!rank)
		team_resume(1);
	team_close(&node);
}

static void *enable(void *ep)
{
	OK(fi_enable(ep));
	board->words[0] = true;
	return NULL;
}

/*
 * The endpoints on loopback need no AF_XDP socket, and share everything else with the endpoint that
 * waits.
 */
UDP_NET_TEST(an_endpoint_that_waits_for_a_stopped_rank_holds_up_no_other)
{
	struct node node, first, second;
	struct fi_info *hints;
	pthread_t thread;
	fi_addr_t peer;

	xdp_team("00");
	node = node_open(&(struct setup){ .threading = FI_THREAD_SAFE, .disabled = !rank });
	barrier();
	if (rank) {
		meet(0);
		node_close(&node);
		return;
	}
	first = node;
	hints = hints_for(&(struct setup){ .threading = FI_THREAD_SAFE });
	OK(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &first.info));
	fi_freeinfo(hints);
	first.ep = node_add_ep(&first);
	team_stop(1);
	OK(pthread_create(&thread, NULL, enable, node.ep));
	await_asleep(1);
	second = node_view(&first, node_add_ep(&first), node.cq);
	peer = insert_ep(&node, second.ep);
	OK(fi_tinject(first.ep, NULL, 0, peer, 1));
	recv_pattern(&second, ANY, 0, 1);
	CHECK(!board->words[0]);
	team_resume(1);
	OK(pthread_join(thread, NULL));
	meet(1);
	OK(fi_close(&second.ep->fid));
	OK(fi_close(&first.ep->fid));
	fi_freeinfo(first.info);
	node_close(&node);
}

/* Sends to the port of @victim more datagrams than a receive ring holds. */
static void flood(int host, int victim)
{
	const struct sockaddr_in to = address_at(host, (uint16_t)board->words[victim]);
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const uint8_t bytes[100] = { 0 };

	for (int i = 0; i < 4000; i++)
		EQUAL(sendto(fd, bytes, sizeof(bytes), 0, (const struct sockaddr *)&to, sizeof(to)),
		      sizeof(bytes));
	close(fd);
}

/*
 * The victims take turns in one endpoint slot, and each dies with a full ring: in all, with more
 * frames than the UMEM has. The first victim created the UMEM and the program.
 */
UDP_NET_TEST(ranks_that_stop_and_die_take_nothing_from_the_others)
{
	enum { SURVIVOR = 1, FIRST = 2, LAST = 6 };
	struct node node;
	fi_addr_t peer;

	setenv("FI_WEFT_XDP_ENDPOINTS", "2", 1);
	xdp_team("1000000");
	if (rank && rank != FIRST)
		meet(0);
	node = node_open(NULL);
	if (rank >= FIRST) {
		publish_port(&node);
		CHECK(uses_device(&node, exchange_until_acked(&node, 0), "xdp"));
		meet_with_progress(&node, 0);
		pause();
	}
	if (!rank) {
		xdp_block_kernel_path(0);
		exchange_until_acked(&node, FIRST);
		meet(SURVIVOR);
	}
	peer = exchange_until_acked(&node, !rank);
	for (int victim = FIRST; victim <= LAST; victim++) {
		if (!rank && victim != FIRST) {
			meet(victim);
			exchange_until_acked(&node, victim);
		}
		if (!rank) {
			meet_with_progress(&node, victim);
			team_stop(victim);
			flood(0, victim);
		}
		meet_with_progress(&node, !rank);
		flow_both(&node, peer, 50);
		if (!rank)
			team_kill(victim);
	}
	meet_with_progress(&node, !rank);
	node_close(&node);
}

/* A child that rank 1 has forked lives on, and must keep nothing attached either. */
UDP_NET_TEST(nothing_stays_attached_after_sigkill)
{
	struct node node;

	xdp_team("000");
	if (rank) {
		node_open(NULL);
		if (rank == 1 && !fork()) {
			for (board->words[0] = true; board->pids[0] && !kill(board->pids[0], 0);)
				nap(0.01);
			_exit(EXIT_SUCCESS);
		}
		meet(0);
		pause();
	}
	meet(1);
	meet(2);
	while (!board->words[0])
		nap(1e-3);
	team_kill(1);
	CHECK(*xdp_mode(0, "eth0"));
	team_kill(2);
	xdp_await_no_program(0);
	/* The interface's queue must be free again too, so a new endpoint can use it. */
	node = node_open(NULL);
	CHECK(*xdp_mode(0, "eth0"));
	node_close(&node);
}

/* Checks that fi_enable() fails, and returns what was logged. */
static const char *enable_error_log(void)
{
	struct node node = node_open(&(struct setup){ .disabled = true });
	int ret;

	start_capture();
	ret = fi_enable(node.ep);
	node_close(&node);
	CHECK(ret < 0);
	return stop_capture();
}

static const char *const privileges[] = {
	"CAP_NET_RAW", "CAP_NET_ADMIN", "CAP_BPF", "CAP_IPC_LOCK", NULL,
};

UDP_NET_TEST_EACH(a_missing_privilege_is_named, privileges)
{
	static const unsigned int numbers[] = { CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF, CAP_IPC_LOCK };
	const char *text;

	unsetenv("FI_LOG_LEVEL");
	xdp_team("0");
	load_provider();
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 64 * KIB }));
	for (size_t i = 0; i < COUNT(numbers); i++) {
		if (variant == privileges[i])
			keep_capabilities(XDP_CAPABILITIES & ~(1ULL << numbers[i]));
	}
	text = enable_error_log();
	for (size_t i = 0; i < COUNT(numbers); i++)
		CHECK(!strstr(text, privileges[i]) == (variant != privileges[i]));
	CHECK(!strstr(command("ip link show eth0"), "xdp"));
}

UDP_NET_TEST(the_four_capabilities_are_enough_and_udp_is_the_fallback_if_allowed)
{
	struct node node;

	xdp_team("001");
	setenv("FI_WEFT_DEVICES", "xdp,udp", 1);
	load_provider();
	keep_capabilities(rank == 2 ? 0 : XDP_CAPABILITIES);
	start_capture();
	node = team_join(NULL);
	CHECK(!strstr(stop_capture(), "lacks CAP_NET_RAW CAP_NET_ADMIN CAP_BPF") == (rank != 2));
	for (int other = 0; other < 2; other++) {
		if (rank == 2 || rank == other)
			exchange(&node, rank == 2 ? (fi_addr_t)other : 2);
	}
	CHECK(uses_device(&node, rank == 2 ? 0 : 2, rank == 2 ? "udp" : "xdp"));
	team_close(&node);
}

static int bpf(enum bpf_cmd which, union bpf_attr *attr)
{
	const int fd = (int)syscall(SYS_bpf, which, attr, sizeof(*attr));

	CHECK(fd >= 0);
	memset(attr, 0, sizeof(*attr));
	return fd;
}

static const char *const hooks[] = { "xdp", "xdpgeneric", NULL };

UDP_NET_TEST_EACH(another_program_on_the_interface_is_left_alone, hooks)
{
	const struct bpf_insn pass[] = { { .code = BPF_ALU64 | BPF_MOV, .imm = XDP_PASS },
					 { .code = BPF_JMP | BPF_EXIT } };
	static union bpf_attr attr;
	char before[512];
	int program;

	xdp_team("0");
	attr.prog_type = BPF_PROG_TYPE_XDP;
	attr.insn_cnt = COUNT(pass);
	attr.insns = (uintptr_t)pass;
	attr.license = (uintptr_t) "";
	program = bpf(BPF_PROG_LOAD, &attr);
	attr.link_create.prog_fd = (uint32_t)program;
	attr.link_create.target_ifindex = if_nametoindex("eth0");
	attr.link_create.attach_type = BPF_XDP;
	attr.link_create.flags = variant_has("generic") ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;
	bpf(BPF_LINK_CREATE, &attr);
	CHECK(!strcmp(xdp_mode(0, "eth0"), variant));
	snprintf(before, sizeof(before), "%.500s", command("ip link show eth0"));
	CHECK(strstr(enable_error_log(), "that is not weft's"));
	CHECK(strstr(command("ip link show eth0"), before));
}

/* The UMEM's and program's descriptors would give the client privileges that it has not proved. */
UDP_NET_TEST(a_client_with_no_credential_is_given_no_descriptors)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	uint8_t bytes[64];
	struct iovec iov = { bytes, 1 };
	struct node node;
	int fd, len;

	xdp_team("0");
	node = node_open(NULL);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	OK(bind(fd, (struct sockaddr *)&name, sizeof(sa_family_t)));
	len = snprintf(name.sun_path + 1, 32, "weft-xdp:%u", if_nametoindex("eth0"));
	OK(connect(fd, (struct sockaddr *)&name,
		   (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len)));
	CHECK(recv(fd, bytes, sizeof(bytes), 0) > 0);
	memcpy(CMSG_DATA(&rights.header), &(int){ STDOUT_FILENO }, sizeof(int));
	EQUAL(sendmsg(fd,
		      &(struct msghdr){ .msg_iov = &iov,
					.msg_iovlen = 1,
					.msg_control = &rights,
					.msg_controllen = sizeof(rights) },
		      0),
	      1);
	EQUAL(recv(fd, bytes, sizeof(bytes), 0), 0);
	close(fd);
	node_close(&node);
}
