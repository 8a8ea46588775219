/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses, address vectors, and the source that a completion reports. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <rdma/fi_ext_weft.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/node.h"
#include "common/system.h"

static void check_entry(const struct node *node, fi_addr_t addr, const char *wanted)
{
	char bytes[NAME_BYTES], text[NAME_BYTES];
	size_t len = sizeof(bytes);

	OK(fi_av_lookup(node->av, addr, bytes, &len));
	len = sizeof(text);
	CHECK(fi_av_straddr(node->av, bytes, text, &len) == text);
	CHECK(!strcmp(text, wanted));
	EQUAL(len, strlen(wanted) + 1);
}

TEST(every_address_format_reaches_a_peer)
{
	static const uint32_t formats[] = { FI_ADDR_WEFT, FI_SOCKADDR, FI_SOCKADDR_IN,
					    FI_SOCKADDR_IN6, FI_ADDR_STR };

	team(2);
	for (size_t i = 0; i < 2 * COUNT(formats); i++) {
		struct node node =
			node_open(&(struct setup){ .addr_format = formats[i / 2],
						   .av_type = i % 2 ? FI_AV_MAP : FI_AV_TABLE });
		fi_addr_t peer;

		barrier();
		peer = insert_rank(&node, !rank);
		exchange(&node, peer);
		send_pattern(&node, peer, 100, 1);
		EQUAL(await_arrival(&node, ANY, 1).source, peer);
		recv_pattern(&node, peer, 100, 1);
		team_close(&node);
	}
}

TEST(getname_reports_the_length_it_needs)
{
	struct node node = node_open(NULL);
	size_t len = 0;

	EQUAL(fi_getname(&node.ep->fid, NULL, &len), -FI_ETOOSMALL);
	EQUAL(len, FI_WEFT_ADDR_LEN);
	node_close(&node);
}

TEST(a_table_reuses_the_lowest_free_index)
{
	struct node node = node_open(NULL);
	fi_addr_t addrs[1000], gone[] = { 700, 3, 41 };
	char bytes[NAME_BYTES];
	size_t len = 4;

	EQUAL(fi_av_insertsym(node.av, "10.0.0.250", 10, "5000", 100, addrs, 0, NULL), 1000);
	for (size_t i = 0; i < COUNT(addrs); i++)
		EQUAL(addrs[i], i);
	check_entry(&node, 0, "fi_sockaddr_in://10.0.0.250:5000");
	check_entry(&node, 999, "fi_sockaddr_in://10.0.1.3:5099");
	OK(fi_av_lookup(node.av, 1, bytes, &len));
	EQUAL(len, FI_WEFT_ADDR_LEN);

	OK(fi_av_remove(node.av, gone, COUNT(gone), 0));
	EQUAL(fi_av_remove(node.av, gone, 1, 0), -FI_EINVAL);
	EQUAL(fi_av_lookup(node.av, 41, bytes, &len), -FI_EINVAL);
	EQUAL(insert_rank(&node, 0), 3);
	EQUAL(insert_rank(&node, 0), 41);
	EQUAL(insert_rank(&node, 0), 700);
	EQUAL(fi_av_insertsvc(node.av, "::1", "9", addrs, 0, NULL), 1);
	check_entry(&node, 1000, "fi_sockaddr_in6://[::1]:9");
	node_close(&node);
}

TEST(one_bad_address_does_not_stop_the_others)
{
	static const char *const names[] = { "fi_sockaddr_in://10.1.1.1:1",
					     "fi_sockaddr_in://10.1.1:1",
					     "fi_sockaddr_in://10.1.1.1:65536", "tcp://10.1.1.1:1",
					     "fi_sockaddr_in6://[fd00::2]:2" };
	struct node node = node_open(&(struct setup){ .addr_format = FI_ADDR_STR });
	fi_addr_t addrs[COUNT(names)];
	int errors[COUNT(names)];

	EQUAL(fi_av_insert(node.av, names, COUNT(names), addrs, FI_SYNC_ERR, errors), 2);
	for (size_t i = 1; i < 4; i++) {
		EQUAL(addrs[i], FI_ADDR_NOTAVAIL);
		EQUAL(errors[i], FI_EINVAL);
	}
	EQUAL(errors[0] | errors[4], 0);
	check_entry(&node, addrs[0], names[0]);
	check_entry(&node, addrs[4], names[4]);
	EQUAL(fi_av_insertsym(node.av, "10.0.0.1", 1, "65535", 2, addrs, 0, NULL), 1);
	EQUAL(addrs[1], FI_ADDR_NOTAVAIL);
	node_close(&node);
}

TEST(a_service_is_reached_by_node_and_port_on_a_host_with_no_network)
{
	struct node node;
	fi_addr_t server;

	enter_namespaces(CLONE_NEWNET);
	team(2);
	node = node_open(&(struct setup){ .service = rank ? NULL : "7000" });
	barrier();
	if (rank) {
		EQUAL(fi_av_insertsvc(node.av, "127.0.0.1", "7000", &server, 0, NULL), 1);
		send_pattern(&node, server, 1000, 1);
	} else {
		struct fid_ep *second;

		recv_pattern(&node, ANY, 1000, 1);
		check_entry(&node, insert_rank(&node, 0), "fi_sockaddr_in://127.0.0.1:7000");
		EQUAL(fi_endpoint(node.domain, node.info, &second, NULL), -FI_EADDRINUSE);
	}
	team_close(&node);
}

TEST(setname_moves_an_endpoint_until_it_is_enabled)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(7001) };
	size_t len = sizeof(name);
	struct node node;

	enter_namespaces(CLONE_NEWNET);
	node = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN, .disabled = true });
	OK(fi_setname(&node.ep->fid, &name, len));
	OK(fi_enable(node.ep));
	EQUAL(fi_setname(&node.ep->fid, &name, len), -FI_EOPBADSTATE);
	OK(fi_getname(&node.ep->fid, &name, &len));
	EQUAL(ntohs(name.sin_port), 7001);
	exchange(&node, insert_ep(&node, node.ep));
	node_close(&node);
}

TEST(a_send_to_nobody_or_to_another_host_fails)
{
	struct node node;
	fi_addr_t addr;

	enter_namespaces(CLONE_NEWNET);
	node = node_open(NULL);
	EQUAL(fi_av_insertsvc(node.av, "127.0.0.1", "9", &addr, 0, NULL), 1);
	OK(fi_send(node.ep, NULL, 0, NULL, addr, &addr));
	EXPECT(&node, &addr, FI_ECONNREFUSED);
	EQUAL(fi_av_insertsvc(node.av, "192.0.2.1", "9", &addr, 0, NULL), 1);
	OK(fi_inject(node.ep, NULL, 0, addr));
	EXPECT(&node, NULL, FI_EHOSTUNREACH);
	node_close(&node);
}

TEST(a_message_from_an_unknown_source_matches_a_directed_receive_after_the_insert)
{
	struct node node;

	team(3);
	node = node_open(NULL);
	barrier();
	if (rank) {
		send_pattern(&node, insert_rank(&node, 0), (size_t)rank, 1);
		send_pattern(&node, 0, 200 * KIB, 2);
	} else {
		EQUAL(await_arrival(&node, ANY, 2).source, FI_ADDR_NOTAVAIL);
		for (int other = 2; other; other--) {
			const fi_addr_t addr = insert_rank(&node, other);

			EQUAL(await_arrival(&node, addr, 2).source, addr);
			recv_pattern(&node, addr, (size_t)other, 1);
			recv_pattern(&node, addr, 200 * KIB, 2);
		}
	}
	team_close(&node);
}

static void recv_from_unknown_source(const struct node *node, void *err_data, size_t size,
				     size_t wanted)
{
	struct completion comp = { .entry = { .err_data = err_data, .err_data_size = size } };
	uint8_t buf[10];
	fi_addr_t addr;
	ssize_t ret;

	OK(fi_trecv(node->ep, buf, sizeof(buf), NULL, ANY, 1, 0, buf));
	while ((ret = fi_cq_read(node->cq, &comp.entry, 1)) == -FI_EAGAIN)
		continue;
	EQUAL(ret, -FI_EAVAIL);
	EQUAL(fi_cq_readerr(node->cq, &comp.entry, 0), 1);
	EQUAL(comp.entry.err, FI_EADDRNOTAVAIL);
	EQUAL(comp.entry.len, sizeof(buf));
	CHECK(has_pattern(buf, sizeof(buf), 1));
	CHECK(!size || comp.entry.err_data == err_data);
	EQUAL(comp.entry.err_data_size, wanted);
	CHECK(!memcmp(comp.entry.err_data, board->names[1], wanted));
	if (size)
		return;
	EQUAL(fi_av_insert(node->av, comp.entry.err_data, 1, &addr, 0, NULL), 1);
	OK(fi_trecv(node->ep, buf, sizeof(buf), NULL, ANY, 1, 0, buf));
	EQUAL(EXPECT(node, buf, 0).source, addr);
}

TEST(source_err_delivers_the_data_and_an_address_to_insert)
{
	struct node node;

	team(2);
	node = node_open(&(struct setup){ .caps = FI_SOURCE_ERR });
	barrier();
	if (rank) {
		const fi_addr_t to = insert_rank(&node, 0);

		for (int i = 0; i < 4; i++)
			send_pattern(&node, to, 10, 1);
	} else {
		char *own = malloc(NAME_BYTES), *small = malloc(5);

		recv_from_unknown_source(&node, own, NAME_BYTES, FI_WEFT_ADDR_LEN);
		recv_from_unknown_source(&node, small, 5, 5);
		recv_from_unknown_source(&node, NULL, 0, FI_WEFT_ADDR_LEN);
		free(small);
		free(own);
	}
	team_close(&node);
}

TEST(a_removed_index_forgets_its_peer)
{
	struct node node = team_open(3, NULL);
	fi_addr_t addr = 1;

	if (rank == 1) {
		exchange(&node, 0);
		meet(0);
		send_pattern(&node, 0, 8, 1);
	} else if (rank == 2) {
		recv_pattern(&node, 0, 8, 2);
	} else {
		exchange(&node, 1);
		OK(fi_trecv(node.ep, NULL, 0, NULL, addr, 9, 0, &addr));
		OK(fi_av_remove(node.av, &addr, 1, 0));
		EXPECT(&node, &addr, FI_ECANCELED);
		EQUAL(fi_send(node.ep, NULL, 0, NULL, addr, NULL), -FI_EINVAL);
		EQUAL(insert_rank(&node, 2), addr);
		send_pattern(&node, addr, 8, 2);
		meet(1);
		EQUAL(await_arrival(&node, ANY, 1).source, FI_ADDR_NOTAVAIL);
	}
	team_close(&node);
}

TEST(two_addresses_of_one_endpoint_share_its_connection)
{
	struct node node;
	fi_addr_t addrs[2];

	enter_namespaces(CLONE_NEWNET);
	team(2);
	for (int first = 0; first < 2; first++) {
		node = node_open(
			&(struct setup){ .service = rank ? "7000" : NULL, .disabled = rank });
		barrier();
		if (!rank) {
			addrs[0] = insert_rank(&node, 1);
			EQUAL(fi_av_insertsvc(node.av, "127.0.0.1", "7000", &addrs[1], 0, NULL), 1);
			OK(fi_tsend(node.ep, NULL, 0, NULL, addrs[first], 1, &addrs[0]));
			OK(fi_tsend(node.ep, NULL, 0, NULL, addrs[!first], 2, &addrs[1]));
		}
		barrier();
		OK(fi_enable(node.ep));
		for (size_t i = 0; i < 2; i++) {
			if (rank)
				recv_pattern(&node, ANY, 0, i + 1);
			else
				EXPECT(&node, &addrs[i], 0);
		}
		team_close(&node);
		barrier();
	}
}

static const struct node *_Atomic inserts_during_lookup;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
__attribute__((visibility("default"))) int getaddrinfo(const char *name, const char *service,
						       const struct addrinfo *hints,
						       struct addrinfo **found)
{
	const struct node *node = atomic_exchange(&inserts_during_lookup, NULL);
	__typeof__(&getaddrinfo) real = dlsym(RTLD_NEXT, "getaddrinfo");

	if (node)
		insert_rank(node, rank);
	return real(name, service, hints, found);
}

TEST(a_name_is_looked_up_with_no_lock_held)
{
	struct node node = node_open(NULL);
	fi_addr_t addr;

	inserts_during_lookup = &node;
	EQUAL(fi_av_insertsvc(node.av, "127.0.0.1", "7000", &addr, 0, NULL), 1);
	EQUAL(addr, 1);
	node_close(&node);
}
