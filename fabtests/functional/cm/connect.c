/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: making connections, and what they carry. */
#include <arpa/inet.h>
#include <rdma/fi_ext_weft.h>
#include <stdlib.h>
#include <string.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/testbed.h"

static struct cm_node open_pair(const struct setup *setup)
{
	struct cm_node cm;

	team(2);
	cm = cm_open(setup);
	if (!rank)
		cm_listen(&cm);
	barrier();
	return cm;
}

static void finish(struct cm_node *cm)
{
	barrier();
	cm_close(cm);
}

static void run_msg_rma_and_atomics(struct cm_node *cm)
{
	static const size_t lens[] = { 0, 8, 4 * KIB, 100 * KIB, 3 * MIB };
	struct side side = side_on(cm->node, MIB);
	uint64_t one = 1, before = 0;

	for (size_t i = 0; i < 2 * COUNT(lens); i++)
		(rank == (int)i % 2 ? send_pattern : recv_pattern)(&side.node, ANY, lens[i / 2], i);
	fill(side.own.bytes, MIB / 2, 5);
	OK(write_flags(&side, 0, MIB / 2, side.peer, &side, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	EXPECT(&side.node, &side, 0);
	OK(read_flags(&side, MIB / 2, MIB / 2, side.peer, &side, FI_COMPLETION));
	EXPECT(&side.node, &side, 0);
	CHECK(has_pattern(side.own.bytes + MIB / 2, MIB / 2, 5));
	for (uint64_t i = 0; i < 3; i++) {
		OK(fi_fetch_atomic(side.node.ep, &one, 1, NULL, &before, NULL, ANY,
				   side.peer.addr + MIB / 2, side.peer.key, FI_UINT64, FI_SUM,
				   &one));
		EXPECT(&side.node, &one, 0);
		EQUAL(before, i);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(has_pattern(side.shared.bytes, MIB / 2, 5));
	release_key(&side.node, side.peer);
	region_close(&side.shared);
	region_close(&side.own);
	finish(cm);
}

static const char *const formats[] = { "native", "IPv4", "IPv6", "text", NULL };

static struct setup in_format(void)
{
	struct setup setup = { .caps = FI_RMA | FI_ATOMIC };

	if (variant_has("IP"))
		setup.addr_format = variant_has("6") ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	else if (variant_has("text"))
		setup.addr_format = FI_ADDR_STR;
	return setup;
}

TEST(a_connection_carries_messages_rma_and_atomics)
{
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&(struct setup){ .caps = FI_RMA | FI_ATOMIC });
	run_msg_rma_and_atomics(&cm);
}

NET_TEST_EACH(a_connection_joins_two_hosts_despite_loss, formats)
{
	const struct setup setup = in_format();
	struct cm_node cm;

	testbed_team("01");
	if (!rank)
		testbed_add_loss(5);
	barrier();
	cm = cm_connect_pair(&setup);
	run_msg_rma_and_atomics(&cm);
}

static void check_names(struct fid_ep *ep, const char *own, const char *peer)
{
	char name[NAME_BYTES];
	size_t len = sizeof(name);

	OK(fi_getname(&ep->fid, name, &len));
	CHECK(!memcmp(name, own, len));
	len = sizeof(name);
	OK(fi_getpeer(ep, name, &len));
	CHECK(!memcmp(name, peer, len));
	len = 1;
	EQUAL(fi_getpeer(ep, name, &len), -FI_ETOOSMALL);
	EQUAL(len, FI_WEFT_ADDR_LEN);
}

static const char *const data_lens[] = { "0", "1", "256", "257", "100000", NULL };

TEST_EACH(private_data_goes_both_ways_and_is_cut_to_its_limit, data_lens)
{
	const size_t len = strtoul(variant, NULL, 10), kept = len < CM_DATA_MAX ? len : CM_DATA_MAX;
	uint8_t *data = pattern(len, 0);
	struct cm_node cm = open_pair(NULL);
	size_t limit, size = sizeof(limit), name_len = NAME_BYTES;
	struct cm_event event;

	fill(data, len, (uint64_t)rank);
	if (rank) {
		cm.node.ep = cm_add_ep(&cm, NULL);
		OK(fi_getname(&cm.node.ep->fid, board->names[1], &name_len));
		OK(fi_connect(cm.node.ep, board->names[0], data, len));
		event = EXPECT_EVENT(&cm, FI_CONNECTED, &cm.node.ep->fid);
	} else {
		event = EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid);
		CHECK(!memcmp(event.info->dest_addr, board->names[1], event.info->dest_addrlen));
		cm.node.ep = cm_add_ep(&cm, event.info);
		OK(fi_accept(cm.node.ep, data, len));
		EQUAL(EXPECT_EVENT(&cm, FI_CONNECTED, &cm.node.ep->fid).len, 0);
	}
	EQUAL(event.len, kept);
	CHECK(has_pattern(event.data, kept, (uint64_t)!rank));
	OK(fi_getopt(rank ? &cm.node.ep->fid : &cm.pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE,
		     &limit, &size));
	EQUAL(limit, CM_DATA_MAX);
	check_names(cm.node.ep, board->names[rank], board->names[!rank]);
	free(data);
	finish(&cm);
}

static const char *const rejections[] = { "with data",
					  "with data, after an endpoint was opened",
					  "by closing the handle",
					  "by closing the endpoint",
					  "by closing the listener",
					  NULL };

static void reject_request(struct cm_node *cm)
{
	struct fi_info *info = EXPECT_EVENT(cm, FI_CONNREQ, &cm->pep->fid).info;
	struct fid *handle = info->handle;
	struct fid_ep *ep = variant_has("endpoint") ? cm_add_ep(cm, fi_dupinfo(info)) : NULL;

	if (variant_has("data"))
		OK(fi_reject(cm->pep, handle, "fi_sockaddr", 11));
	else if (variant_has("handle"))
		OK(fi_close(handle));
	else if (variant_has("listener"))
		OK(fi_close(&cm->pep->fid));
	if (ep && variant_has("data"))
		EQUAL(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
	if (ep)
		OK(fi_close(&ep->fid));
	if (variant_has("listener"))
		cm->pep = NULL;
	else
		EQUAL(fi_reject(cm->pep, handle, NULL, 0), -FI_EINVAL);
	EQUAL(fi_endpoint(cm->node.domain, info, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(info);
}

TEST_EACH(a_rejected_connection_request_is_refused, rejections)
{
	struct cm_node cm = open_pair(NULL);
	struct fi_eq_err_entry error;

	if (rank) {
		cm.node.ep = cm_add_ep(&cm, NULL);
		OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
		error = next_eq_error(&cm, cm.node.ep);
		EQUAL(error.err, FI_ECONNREFUSED);
		EQUAL(error.err_data_size, variant_has("data") ? 11 : 0);
		CHECK(!error.err_data_size || !memcmp(error.err_data, "fi_sockaddr", 11));
		/* fi_eq_strerror() must not treat the peer's private data as text. */
		CHECK(!strstr(fi_eq_strerror(cm.eq, error.prov_errno, error.err_data, NULL, 0),
			      "fi_"));
		EQUAL(fi_inject(cm.node.ep, NULL, 0, ANY), -FI_ENOTCONN);
	} else {
		reject_request(&cm);
	}
	CHECK(has_no_event(&cm));
	finish(&cm);
}

static const char *const non_listeners[] = { "closed", "an endpoint of another type", NULL };

TEST_EACH(connecting_to_nobody_is_refused, non_listeners)
{
	struct node node = node_open(NULL);
	struct cm_node cm = cm_open(NULL);

	if (variant_has("closed")) {
		cm_listen(&cm);
		OK(fi_close(&cm.pep->fid));
		cm.pep = NULL;
	}
	cm.node.ep = cm_add_ep(&cm, NULL);
	OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
	EQUAL(next_eq_error(&cm, cm.node.ep).err, FI_ECONNREFUSED);
	cm_close(&cm);
	node_close(&node);
}

NET_TEST(connecting_to_a_silent_host_times_out_and_names_it)
{
	struct fi_eq_err_entry error;
	struct cm_node cm;

	setenv("FI_WEFT_TIMEOUT_MS", "500", 1);
	testbed_team("01");
	cm = cm_open(NULL);
	if (!rank) {
		cm_listen(&cm);
		testbed_drop_any("");
	}
	barrier();
	if (rank) {
		cm.node.ep = cm_add_ep(&cm, NULL);
		OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
		error = next_eq_error(&cm, cm.node.ep);
		CHECK(error.err == FI_ETIMEDOUT || error.err == FI_EHOSTUNREACH);
		CHECK(strstr(fi_eq_strerror(cm.eq, error.prov_errno, error.err_data, NULL, 0),
			     NET4 "1:"));
	}
	finish(&cm);
}

NET_TEST(a_slow_client_is_accepted_though_its_name_is_on_another_network)
{
	struct sockaddr_in name;
	struct fi_info *info;
	struct cm_node cm;

	testbed_team("01");
	if (rank) {
		testbed_run(1, "ip link add aside type veth peer name nowhere");
		testbed_run(1, "ip addr add 198.51.100.1/24 dev aside");
		testbed_run(1, "ip link set nowhere up");
		testbed_run(1, "ip link set aside up");
		testbed_run(1, "ip route replace default dev aside");
	}
	cm = cm_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
	if (!rank)
		cm_listen(&cm);
	barrier();
	if (rank) {
		cm.node.ep = cm_connect(&cm, 0);
	} else {
		info = EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid).info;
		memcpy(&name, info->dest_addr, sizeof(name));
		EQUAL(name.sin_addr.s_addr, inet_addr("198.51.100.1"));
		cm.node.ep = cm_add_ep(&cm, info);
		team_stop(1);
		OK(fi_accept(cm.node.ep, NULL, 0));
		nap(0.3);
		team_resume(1);
		EXPECT_EVENT(&cm, FI_CONNECTED, &cm.node.ep->fid);
	}
	exchange(&cm.node, ANY);
	finish(&cm);
}

TEST(a_listener_admits_only_its_key)
{
	struct cm_node cm;

	without_default_key();
	team(3);
	cm = cm_open(
		&(struct setup){ .ep_auth_key = rank == 1 ? "another key" : "the listener's key" });
	if (!rank)
		cm_listen(&cm);
	barrier();
	if (rank == 1) {
		cm.node.ep = cm_add_ep(&cm, NULL);
		OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
		EQUAL(next_eq_error(&cm, cm.node.ep).err, FI_EACCES);
	}
	barrier();
	if (rank != 1) {
		cm.node.ep = rank ? cm_connect(&cm, 0) : cm_accept(&cm);
		exchange(&cm.node, ANY);
	}
	finish(&cm);
}

TEST(a_request_outlives_its_listener_once_it_has_an_endpoint)
{
	struct cm_node cm = open_pair(NULL);

	if (rank) {
		cm.node.ep = cm_connect(&cm, 0);
	} else {
		cm.node.ep = cm_add_ep(&cm, EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid).info);
		OK(fi_close(&cm.pep->fid));
		cm.pep = NULL;
		OK(fi_accept(cm.node.ep, NULL, 0));
		EXPECT_EVENT(&cm, FI_CONNECTED, &cm.node.ep->fid);
	}
	exchange(&cm.node, ANY);
	finish(&cm);
}

TEST(connection_requests_past_the_backlog_wait_their_turn)
{
	enum { CLIENTS = 6, BACKLOG = 2 };
	struct cm_node cm = open_pair(NULL);
	struct fi_info *infos[BACKLOG];
	struct fid_ep *eps[CLIENTS];

	if (!rank) {
		EQUAL(fi_control(&cm.pep->fid, FI_BACKLOG, &(int){ 0 }), -FI_EINVAL);
		OK(fi_control(&cm.pep->fid, FI_BACKLOG, &(int){ BACKLOG }));
	}
	barrier();
	if (rank) {
		for (size_t i = 0; i < CLIENTS; i++) {
			eps[i] = cm_add_ep(&cm, NULL);
			OK(fi_connect(eps[i], board->names[0], NULL, 0));
		}
		for (size_t i = 0; i < CLIENTS; i++)
			EQUAL(next_eq_error(&cm, NULL).err_data_size, 2);
		for (size_t i = 0; i < CLIENTS; i++)
			OK(fi_close(&eps[i]->fid));
	}
	for (size_t round = 0; !rank && round < CLIENTS / BACKLOG; round++) {
		for (size_t i = 0; i < BACKLOG; i++)
			infos[i] = EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid).info;
		CHECK(has_no_event(&cm));
		for (size_t i = 0; i < BACKLOG; i++) {
			OK(fi_reject(cm.pep, infos[i]->handle, "no", 2));
			fi_freeinfo(infos[i]);
		}
	}
	finish(&cm);
}

TEST(an_endpoint_takes_the_address_of_a_passive_one)
{
	char before[NAME_BYTES], after[NAME_BYTES];
	struct cm_node cm = cm_open(NULL);
	struct fi_info *info = fi_dupinfo(cm.node.info);
	size_t len = sizeof(before);
	struct fid_pep *pep;

	OK(fi_passive_ep(cm.node.fabric, info, &pep, NULL));
	OK(fi_getname(&pep->fid, before, &len));
	info->handle = &pep->fid;
	cm.node.ep = cm_add_ep(&cm, info);
	OK(fi_close(&pep->fid));
	OK(fi_getname(&cm.node.ep->fid, after, &len));
	CHECK(!memcmp(before, after, len));
	cm_close(&cm);
}

TEST(connection_calls_in_the_wrong_state_are_refused)
{
	struct cm_node cm = open_pair(NULL);
	struct fid_ep *ep = cm_add_ep(&cm, NULL);
	char name[NAME_BYTES] = { 0 };
	size_t len = sizeof(name);
	struct fid_pep *pep;
	struct fid_ep *bare;

	EQUAL(fi_inject(ep, NULL, 0, ANY), -FI_EOPBADSTATE);
	OK(fi_enable(ep));
	EQUAL(fi_inject(ep, NULL, 0, ANY), -FI_EOPBADSTATE);
	EQUAL(fi_getpeer(ep, name, &len), -FI_ENOTCONN);
	EQUAL(fi_shutdown(ep, 0), -FI_EOPBADSTATE);
	EQUAL(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
	EQUAL(fi_connect(ep, NULL, NULL, 0), -FI_EINVAL);
	EQUAL(fi_connect(ep, name, NULL, 0), -FI_EINVAL);
	EQUAL(fi_connect(ep, board->names[0], NULL, 1), -FI_EINVAL);
	OK(fi_close(&ep->fid));

	OK(fi_endpoint(cm.node.domain, cm.node.info, &bare, NULL));
	EQUAL(fi_connect(bare, board->names[0], NULL, 0), -FI_ENOEQ);
	OK(fi_ep_bind(bare, &cm.eq->fid, 0));
	EQUAL(fi_connect(bare, board->names[0], NULL, 0), -FI_ENOCQ);
	EQUAL(fi_close(&cm.eq->fid), -FI_EBUSY);
	OK(fi_close(&bare->fid));

	OK(fi_passive_ep(cm.node.fabric, cm.node.info, &pep, NULL));
	EQUAL(fi_listen(pep), -FI_ENOEQ);
	OK(fi_pep_bind(pep, &cm.eq->fid, 0));
	OK(fi_listen(pep));
	EQUAL(fi_listen(pep), -FI_EOPBADSTATE);
	EQUAL(fi_setname(&pep->fid, board->names[0], FI_WEFT_ADDR_LEN), -FI_EOPBADSTATE);
	OK(fi_close(&pep->fid));
	cm.node.info->ep_attr->type = FI_EP_RDM;
	EQUAL(fi_passive_ep(cm.node.fabric, cm.node.info, &pep, NULL), -FI_EINVAL);
	cm.node.info->ep_attr->type = FI_EP_MSG;

	cm.node.ep = rank ? cm_connect(&cm, 0) : cm_accept(&cm);
	EQUAL(fi_connect(cm.node.ep, board->names[0], NULL, 0), -FI_EISCONN);
	EQUAL(fi_accept(cm.node.ep, NULL, 0), -FI_EISCONN);
	EQUAL(fi_shutdown(cm.node.ep, 1), -FI_EBADFLAGS);
	exchange(&cm.node, ANY);
	finish(&cm);
}

TEST(a_receive_with_no_buffer_takes_no_bytes)
{
	struct cm_node cm;
	int first, second;

	team(2);
	cm = cm_connect_pair(NULL);
	if (rank) {
		POST(&cm.node, fi_inject(cm.node.ep, NULL, 0, ANY));
		POST(&cm.node, fi_inject(cm.node.ep, "word", 4, ANY));
	} else {
		OK(fi_recv(cm.node.ep, NULL, 256, NULL, ANY, &first));
		OK(fi_recv(cm.node.ep, NULL, 256, NULL, ANY, &second));
		EQUAL(EXPECT(&cm.node, &first, 0).entry.len, 0);
		EQUAL(EXPECT(&cm.node, &second, FI_ETRUNC).entry.olen, 4);
	}
	meet_with_progress(&cm.node, !rank);
	finish(&cm);
}
