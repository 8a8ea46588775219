/* SPDX-License-Identifier: BSD-2-Clause */
/* The interface and port that an endpoint gets, changes to them, and a process's statistics. */
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/fi_ext_weft.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/command.h"
#include "common/region.h"
#include "common/system.h"
#include "common/testbed.h"

#define OURS "192.0.2.1"
#define REMOVE_OURS "ip addr del " OURS "/24 dev eth0"
#define RESTORE_OURS "ip addr add " OURS "/24 dev eth0"

/*
 * A process's statistics: how many endpoints and peers it has, and the last of each to be reported.
 */
struct snapshot {
	size_t eps;
	size_t peers;
	struct fi_weft_ep_stat ep;
	struct fi_weft_peer_stat peer;
};

/*
 * Enters a new network namespace whose eth0 has a carrier and leads nowhere. @cidr is its address,
 * or NULL.
 */
static void make_host(const char *cidr)
{
	enter_namespaces(CLONE_NEWNET);
	require("ip link add eth0 address 02:00:00:00:00:0a mtu 4000 up type veth peer name far");
	command("ip link set far up");
	command("ip link set lo up");
	if (cidr)
		command("ip addr add %s dev eth0%s", cidr, strchr(cidr, ':') ? " nodad" : "");
}

static const char *name_of(const struct node *node, struct fid_ep *ep)
{
	static char text[NAME_BYTES];
	char name[NAME_BYTES];
	size_t len = sizeof(name);

	OK(fi_getname(&ep->fid, name, &len));
	len = sizeof(text);
	return fi_av_straddr(node->av, name, text, &len);
}

static long port_of(const struct node *node, struct fid_ep *ep)
{
	return strtol(strrchr(name_of(node, ep), ':') + 1, NULL, 10);
}

static struct fi_weft_ops_fabric *ops_of(const struct node *node)
{
	struct fi_weft_ops_fabric *ops;

	OK(fi_open_ops(&node->fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	return ops;
}

static int record_ep(const struct fi_weft_ep_stat *ep, void *context)
{
	struct snapshot *snapshot = context;

	snapshot->eps++;
	snapshot->ep = *ep;
	return 0;
}

static int record_peer(const struct fi_weft_peer_stat *peer, void *context)
{
	struct snapshot *snapshot = context;

	snapshot->peers++;
	snapshot->peer = *peer;
	return 0;
}

static const struct fi_weft_stat_calls stat_calls = { sizeof(stat_calls), record_ep, record_peer,
						      NULL };

static struct snapshot snapshot_of(const struct node *node, pid_t pid)
{
	struct snapshot snapshot = { 0 };

	OK(ops_of(node)->stat(node->fabric, pid, &stat_calls, &snapshot));
	return snapshot;
}

static void await_netdev_state(const struct node *node, uint64_t flags, uint64_t mtu)
{
	for (const double end = seconds() + WAIT_LIMIT;; nap(5e-3)) {
		const struct fi_weft_ep_stat ep = snapshot_of(node, 0).ep;

		if ((ep.flags & (FI_WEFT_EP_LINK_DOWN | FI_WEFT_EP_ADDR_LOST)) == flags &&
		    ep.mtu == mtu)
			return;
		CHECK(seconds() < end);
	}
}

static struct fid_eq *eq_open(const struct node *node)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_FD, .flags = FI_WRITE };
	struct fid_eq *eq;

	OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
	return eq;
}

static ssize_t eq_next(struct fid_eq *eq, int timeout_ms)
{
	struct fi_eq_entry entry;
	uint32_t event;

	return fi_eq_sread(eq, &event, &entry, sizeof(entry), timeout_ms, 0);
}

NET_TEST(the_nic_describes_the_chosen_interface_and_outlives_its_original)
{
	struct fi_info *hints, *info, *copy;

	make_host(OURS "/24");
	hints = hints_for(&(struct setup){ 0 });
	OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	copy = fi_dupinfo(info);
	fi_freeinfo(info);
	CHECK(copy && copy->nic);
	CHECK(!strcmp(copy->nic->device_attr->name, "eth0"));
	CHECK(!strcmp(copy->nic->device_attr->driver, "veth"));
	EQUAL(copy->nic->bus_attr->bus_type, FI_BUS_UNKNOWN);
	CHECK(!strcmp(copy->nic->link_attr->address, "02:00:00:00:00:0a"));
	CHECK(!strcmp(copy->nic->link_attr->network_type, "Ethernet"));
	EQUAL(copy->nic->link_attr->mtu, 4000);
	EQUAL(copy->nic->link_attr->speed, 10000000000);
	EQUAL(copy->nic->link_attr->state, FI_LINK_UP);
	CHECK(strstr(fi_tostr(copy, FI_TYPE_INFO), "name: eth0\n"));
	for (size_t len = 1; len < 4000; len += 37) {
		char *text = malloc(len);

		CHECK(strlen(fi_tostr_r(text, len, copy, FI_TYPE_INFO)) < len);
		free(text);
	}
	fi_freeinfo(copy);

	OK(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	CHECK(!strcmp(info->nic->device_attr->name, "lo"));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

NET_TEST(a_host_with_only_ipv6_publishes_it_unless_the_format_forbids)
{
	static const uint32_t formats[] = { FI_ADDR_WEFT, FI_SOCKADDR, FI_ADDR_STR,
					    FI_SOCKADDR_IN };

	make_host("2001:db8::1/64");
	for (size_t i = 0; i < COUNT(formats); i++) {
		struct node node = node_open(&(struct setup){ .addr_format = formats[i] });

		CHECK(strstr(name_of(&node, node.ep),
			     formats[i] == FI_SOCKADDR_IN ? "//127.0.0.1:" : "//[2001:db8::1]:"));
		if (formats[i] == FI_SOCKADDR)
			EQUAL(node.info->src_addrlen, sizeof(struct sockaddr_in6));
		node_close(&node);
	}
}

NET_TEST(an_address_that_comes_later_is_published_and_known_to_be_this_hosts)
{
	struct fid_ep *later;
	struct node node;

	make_host(NULL);
	node = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
	CHECK(strstr(name_of(&node, node.ep), "//127.0.0.1:"));
	command(RESTORE_OURS);
	later = node_add_ep(&node);
	CHECK(strstr(name_of(&node, later), "//" OURS ":"));
	OK(fi_trecv(later, NULL, 0, NULL, ANY, 1, 0, &later));
	OK(fi_tinject(node.ep, NULL, 0, insert_ep(&node, later), 1));
	EXPECT(&node, &later, 0);
	CHECK(!strcmp(snapshot_of(&node, 0).peer.device, "shm"));
	OK(fi_close(&later->fid));
	node_close(&node);
}

/* Whether the endpoint's port is still free on loopback. */
static bool leaves_loopback_free(const struct node *node)
{
	const struct sockaddr_in name = { .sin_family = AF_INET,
					  .sin_port = htons((uint16_t)port_of(node, node->ep)),
					  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const bool bound = !bind(fd, (const struct sockaddr *)&name, sizeof(name));

	close(fd);
	return bound;
}

NET_TEST(only_a_named_interface_is_bound_in_place_of_the_wildcard)
{
	struct fid_ep *ep;
	struct node node;

	make_host(OURS "/24");
	team(2);
	if (rank) {
		meet(0);
		setenv("FI_WEFT_IFACE", "eth0", 1);
	}
	node = node_open(NULL);
	if (!(ops_of(&node)->features & FI_WEFT_HAS_LIBNL))
		test_skip("weft was built without libnl");
	if (!rank)
		meet(1);
	EQUAL(leaves_loopback_free(&node), rank);
	barrier();
	if (rank) {
		command(REMOVE_OURS);
		start_capture();
		EQUAL(fi_endpoint(node.domain, node.info, &ep, NULL), -FI_EADDRNOTAVAIL);
		CHECK(strstr(stop_capture(), "lo 127.0.0.1/8"));
	}
	team_close(&node);
}

NET_TEST(a_port_range_is_used_to_the_last_port_and_no_further)
{
	struct fid_ep *eps[4], *extra;
	struct node node, named;
	unsigned int seen = 0;

	make_host(OURS "/24");
	setenv("FI_WEFT_PORT_RANGE", "65532-65535", 1);
	node = node_open(NULL);
	for (size_t i = 0; i < COUNT(eps); i++) {
		eps[i] = i ? node_add_ep(&node) : node.ep;
		CHECK(port_of(&node, eps[i]) >= 65532);
		seen |= 1U << (port_of(&node, eps[i]) - 65532);
	}
	EQUAL(seen, 0xf);
	start_capture();
	EQUAL(fi_endpoint(node.domain, node.info, &extra, NULL), -FI_EADDRINUSE);
	CHECK(strstr(stop_capture(), "FI_WEFT_PORT_RANGE=65532-65535"));

	named = node_open(&(struct setup){ .service = "7000" });
	EQUAL(port_of(&named, named.ep), 7000);
	node_close(&named);
	OK(fi_close(&eps[1]->fid));
	eps[1] = node_add_ep(&node);
	for (size_t i = 1; i < COUNT(eps); i++)
		OK(fi_close(&eps[i]->fid));
	node_close(&node);
}

NET_TEST(a_lost_address_is_one_error_on_the_endpoints_queue_or_else_the_domains)
{
	struct fid_eq *own, *shared;
	struct fi_eq_err_entry error = { 0 };
	struct pollfd ready = { .events = POLLIN };
	char text[NAME_BYTES], small[24];
	struct fid_ep *second;
	struct node node;

	make_host(OURS "/24");
	node = node_open(NULL);
	second = node_add_ep(&node);
	own = eq_open(&node);
	shared = eq_open(&node);
	OK(fi_ep_bind(node.ep, &own->fid, 0));
	OK(fi_domain_bind(node.domain, &shared->fid, 0));
	OK(fi_control(&own->fid, FI_GETWAIT, &ready.fd));
	EQUAL(fi_eq_readerr(own, &error, 0), -FI_EAGAIN);
	command(REMOVE_OURS);

	EQUAL(poll(&ready, 1, WAIT_LIMIT_MS), 1);
	EQUAL(fi_eq_write(own, FI_NOTIFY, text, 1, 0), 1);
	EQUAL(eq_next(own, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(own, &error, 0), sizeof(error));
	CHECK(error.fid == &node.ep->fid);
	EQUAL(error.err, FI_EADDRNOTAVAIL);
	fi_eq_strerror(own, error.prov_errno, error.err_data, text, sizeof(text));
	CHECK(strstr(text, fi_strerror(FI_EADDRNOTAVAIL)) && strstr(text, name_of(&node, node.ep)));
	EQUAL(eq_next(own, 0), 1);

	EQUAL(eq_next(shared, WAIT_LIMIT_MS), -FI_EAVAIL);
	error = (struct fi_eq_err_entry){ .err_data = small, .err_data_size = sizeof(small) };
	EQUAL(fi_eq_readerr(shared, &error, FI_PEEK), sizeof(error));
	CHECK(error.fid == &second->fid);
	CHECK(strstr(fi_eq_strerror(shared, error.prov_errno, small, NULL, 0), "//192..."));
	/* An error entry does not outlive the endpoint that it points to. */
	OK(fi_close(&second->fid));
	EQUAL(eq_next(shared, 0), -FI_EAGAIN);

	command("ip link set eth0 mtu 3000");
	await_netdev_state(&node, FI_WEFT_EP_ADDR_LOST, 3000);
	command(RESTORE_OURS);
	await_netdev_state(&node, 0, 3000);
	EQUAL(poll(&ready, 1, 0), 0);
	command("ip link del eth0");
	EQUAL(eq_next(own, WAIT_LIMIT_MS), -FI_EAVAIL);

	OK(fi_close(&node.ep->fid));
	OK(fi_close(&own->fid));
	OK(fi_close(&node.cq->fid));
	OK(fi_close(&node.av->fid));
	OK(fi_close(&node.domain->fid));
	OK(fi_close(&shared->fid));
	OK(fi_close(&node.fabric->fid));
	fi_freeinfo(node.info);
}

/*
 * Counts weft's netlink monitors in this namespace: the sockets that subscribe to links and to both
 * kinds of address.
 */
static size_t count_monitors(void)
{
	FILE *file = fopen("/proc/self/net/netlink", "re");
	size_t count = 0;
	char line[256];

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		count += strstr(line, " 00000111 ") != NULL;
	fclose(file);
	return count;
}

NET_TEST(one_monitor_follows_and_logs_changes_to_the_link)
{
	struct node node, other;
	const char *log;

	make_host(OURS "/24");
	setenv("FI_LOG_LEVEL", "warn", 1);
	start_capture();
	other = node_open(NULL);
	node = node_open(NULL);
	stop_capture();
	EQUAL(count_monitors(), 1);
	node_close(&other);

	start_capture();
	command("ip link set far down");
	await_netdev_state(&node, FI_WEFT_EP_LINK_DOWN, 4000);
	command("ip link set far up");
	command("ip link set eth0 mtu 1400");
	await_netdev_state(&node, 0, 1400);
	command("ip link set eth0 down");
	await_netdev_state(&node, FI_WEFT_EP_LINK_DOWN, 1400);
	log = stop_capture();
	CHECK(strstr(log, "eth0 is down") && strstr(log, "eth0 is up"));
	CHECK(strstr(log, "from 4000 to 1400"));
	node_close(&node);
	EQUAL(count_monitors(), 0);
}

NET_TEST(a_forked_child_monitors_and_reports_its_own_endpoints)
{
	struct node parents, node;

	if (!THREADS_AFTER_FORK)
		test_inapplicable("the thread sanitizer cannot start a thread after fork()");
	make_host(OURS "/24");
	parents = node_open(NULL);
	team(2);
	node = rank ? node_open(NULL) : parents;
	if (rank)
		node_close(&parents);
	barrier();
	EQUAL(snapshot_of(&node, 0).eps, 1);
	CHECK(strcmp(snapshot_of(&node, board->pids[!rank]).ep.address, name_of(&node, node.ep)) !=
	      0);
	if (rank)
		command(REMOVE_OURS);
	await_netdev_state(&node, FI_WEFT_EP_ADDR_LOST, 4000);
	team_close(&node);
}

NET_TEST(a_first_connection_waits_for_a_link_that_is_down)
{
	struct node node = testbed_open("01", NULL);

	if (rank) {
		recv_pattern(&node, ANY, 0, 1);
	} else {
		command("ip link set eth0 down");
		await_netdev_state(&node, FI_WEFT_EP_LINK_DOWN, 1500);
		OK(fi_tsend(node.ep, NULL, 0, NULL, 1, 1, &node));
		EXPECT_QUIET(&node);
		command("ip link set eth0 up");
		EXPECT(&node, &node, 0);
	}
	team_close(&node);
}

NET_TEST(an_errors_text_names_the_peer_whatever_room_the_caller_gives)
{
	static const char whole[] = "fi_sockaddr_in://127.0.0.1:7000";
	struct fi_cq_err_entry *error = &(struct completion){ 0 }.entry;
	char text[NAME_BYTES], *data = NULL;
	struct node node;
	fi_addr_t nobody;

	make_host(NULL);
	node = node_open(NULL);
	EQUAL(fi_av_insertsvc(node.av, "127.0.0.1", "7000", &nobody, 0, NULL), 1);
	for (size_t room = 0; room <= sizeof(whole); room++) {
		free(data);
		data = room ? malloc(room) : NULL;
		OK(fi_send(node.ep, NULL, 0, NULL, nobody, NULL));
		while (fi_cq_read(node.cq, error, 1) == -FI_EAGAIN)
			continue;
		*error = (struct fi_cq_err_entry){ .err_data = data, .err_data_size = room };
		EQUAL(fi_cq_readerr(node.cq, error, 0), 1);
		fi_cq_strerror(node.cq, error->prov_errno, error->err_data, text, sizeof(text));
		CHECK(strstr(text, fi_strerror(FI_ECONNREFUSED)) == text);
		if (!room || room == sizeof(whole))
			CHECK(strstr(text, whole));
		else
			CHECK(!strchr(text, ':') || !strcmp(strchr(text, '\0') - 3, "..."));
	}

	/* The next error has no err_data, and its text must not include the previous error's. */
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &node));
	OK(fi_cancel(&node.ep->fid, &node));
	EQUAL(fi_cq_readerr(node.cq, error, 0), 1);
	CHECK(!strchr(fi_cq_strerror(node.cq, error->prov_errno, data, NULL, 0), ':'));
	free(data);
	node_close(&node);
}

static int connect_to_stats_socket(pid_t pid)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct stat pids;
	int len;

	OK(stat("/proc/self/ns/pid", &pids));
	len = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-stat:%ju:%d",
		       (uintmax_t)pids.st_ino, pid);
	OK(connect(fd, (struct sockaddr *)&name,
		   (socklen_t)(sizeof(name.sun_family) + 1 + (size_t)len)));
	return fd;
}

/*
 * Rank 1 makes no libfabric call while its statistics are read, and some clients never read their
 * replies.
 */
TEST(statistics_show_the_queues_and_naks_of_a_process_that_computes)
{
	struct side side = side_open(KIB, NULL);
	const struct node *node = &side.node;
	struct snapshot snapshot;
	int unread_fds[8];

	if (rank) {
		for (uint64_t tag = 0; tag < 3; tag++)
			OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, tag, 0, NULL));
		await_arrival(node, ANY, 9);
		meet(0);
		meet(0);
		side_close(&side);
		return;
	}
	OK(write_flags(&side, 0, 8, remote_offset(side.peer, KIB), &side, FI_COMPLETION));
	EXPECT(node, &side, FI_EACCES);
	send_pattern(node, side.other, 100, 9);
	meet(1);
	for (size_t i = 0; i < COUNT(unread_fds); i++)
		unread_fds[i] = connect_to_stats_socket(board->pids[1]);
	snapshot = snapshot_of(node, board->pids[1]);
	EQUAL(snapshot.eps, 1);
	EQUAL(snapshot.peers, 1);
	EQUAL(snapshot.ep.receives, 3);
	CHECK(snapshot.ep.unexpected_bytes >= 100);
	EQUAL(snapshot.ep.refusals_sent, 1);
	EQUAL(snapshot.ep.refusals_received, 0);
	EQUAL(snapshot.peer.unexpected, 1);
	CHECK(!strcmp(snapshot.peer.state, "up"));
	CHECK(!strcmp(snapshot.peer.device, over_net ? only_device : "shm"));
	CHECK(!over_net || snapshot.peer.bytes_received > 100);
	EQUAL(snapshot_of(node, getpid()).ep.refusals_received, 1);
	for (size_t i = 0; i < COUNT(unread_fds); i++)
		close(unread_fds[i]);
	meet(1);
	side_close(&side);
}

/*
 * The client here is a plain socket that checks nothing, so the refusal must come from the serving
 * side.
 */
TEST(statistics_are_not_sent_to_another_user)
{
	struct node node;
	int32_t error;
	int fd;

	if (!can_become_nobody())
		test_skip("only root can become another user");
	team(2);
	if (rank)
		become_nobody();
	node = node_open(NULL);
	barrier();
	fd = connect_to_stats_socket(board->pids[!rank]);
	EQUAL(recv(fd, &error, sizeof(error), 0), sizeof(error));
	EQUAL(error, FI_EACCES);
	close(fd);
	team_close(&node);
}

static int stop_at_once(const struct fi_weft_iface *iface, void *count)
{
	return ++*(int *)count + 41;
}

TEST(the_fabrics_own_calls_check_their_arguments)
{
	struct node node = node_open(&(struct setup){ .disabled = true });
	const struct fi_weft_ops_fabric *ops = ops_of(&node);
	struct snapshot snapshot = { 0 };
	void *other;
	int count = 0;

	EQUAL(fi_open_ops(&node.fabric->fid, "other", 0, &other, NULL), -FI_ENOSYS);
	EQUAL(fi_open_ops(&node.fabric->fid, FI_WEFT_FABRIC_OPS, 1, &other, NULL), -FI_EBADFLAGS);
	EQUAL(ops->interfaces(node.fabric, NULL, NULL), -FI_EINVAL);
	EQUAL(ops->interfaces(node.fabric, stop_at_once, &count), 42);
	CHECK(ops->device(node.fabric, 0) && !ops->device(node.fabric, SIZE_MAX));
	EQUAL(ops->stat(node.fabric, -1, &stat_calls, &snapshot), -FI_EINVAL);
	EQUAL(ops->stat(node.fabric, 0, &(struct fi_weft_stat_calls){ 0 }, NULL), -FI_EINVAL);
	EQUAL(ops->stat(node.fabric, 0, &stat_calls, &snapshot), -FI_ENOENT);
	node_close(&node);
}

static int print_counter(const struct fi_weft_counter_stat *counter, void *text)
{
	snprintf(strchr(text, '\0'), 100, "%s.%d %s=%d;", counter->title, (int)counter->index,
		 counter->name, (int)counter->value);
	return 0;
}

static const char *published(const struct node *node, size_t size)
{
	static char text[1000];

	*text = '\0';
	OK(ops_of(node)->stat(
		node->fabric, 0,
		&(struct fi_weft_stat_calls){ .size = size, .counter = print_counter }, text));
	return text;
}

TEST(a_program_publishes_counters_until_it_closes_them)
{
	static const char *const names[] = { "in", "out", NULL };
	static const char long_name[] = "thirty-two bytes are one too far";
	const size_t size = sizeof(struct fi_weft_stat_calls);
	struct node node = node_open(NULL);
	const struct fi_weft_ops_fabric *ops = ops_of(&node);
	uint64_t values[] = { 1, 2 };
	struct fid *fid;

	EQUAL(ops->publish(node.fabric, long_name, names, values, &fid), -FI_EINVAL);
	EQUAL(ops->publish(node.fabric, "mine", (const char *[]){ "in", long_name, NULL }, values,
			   &fid),
	      -FI_EINVAL);
	EQUAL(ops->publish(node.fabric, "mine", names + 2, values, &fid), -FI_EINVAL);
	EQUAL(ops->publish(node.fabric, "mine", names, NULL, &fid), -FI_EINVAL);
	OK(ops->publish(node.fabric, "mine", names, values, &fid));
	values[1] = 3;
	CHECK(!strcmp(published(&node, size), "mine.0 in=1;mine.1 out=3;"));
	/*
	 * A program built with the shorter structure, which has no counter callback, is given no
	 * counters.
	 */
	CHECK(!*published(&node, offsetof(struct fi_weft_stat_calls, counter)));
	OK(fi_close(fid));
	CHECK(!*published(&node, size));
	node_close(&node);
}
