/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: making connections, and what they carry. */
#include <arpa/inet.h>
#include <rdma/fi_ext_weft.h>
#include <stdlib.h>
#include <string.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/testbed.h"

static struct end open_pair(const struct setup *setup)
{
	struct end end;

	team(2);
	end = end_open(setup);
	if (!rank)
		end_listen(&end);
	barrier();
	return end;
}

static void finish(struct end *end)
{
	barrier();
	end_close(end);
}

static void carry_everything(struct end *end)
{
	static const size_t lens[] = { 0, 8, 4 * KIB, 100 * KIB, 3 * MIB };
	struct side side = side_on(end->node, MIB);
	uint64_t one = 1, before = 0;

	for (size_t i = 0; i < 2 * COUNT(lens); i++)
		(rank == (int)i % 2 ? send_pattern : recv_pattern)(&side.node, ANY, lens[i / 2], i);
	fill(side.own.bytes, MIB / 2, 5);
	OK(write_flags(&side, 0, MIB / 2, side.peer, &side, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	EXPECT(&side.node, &side, 0);
	OK(read_flags(&side, MIB / 2, MIB / 2, side.peer, &side, FI_COMPLETION));
	EXPECT(&side.node, &side, 0);
	CHECK(filled(side.own.bytes + MIB / 2, MIB / 2, 5));
	for (uint64_t i = 0; i < 3; i++) {
		OK(fi_fetch_atomic(side.node.ep, &one, 1, NULL, &before, NULL, ANY,
				   side.peer.addr + MIB / 2, side.peer.key, FI_UINT64, FI_SUM,
				   &one));
		EXPECT(&side.node, &one, 0);
		EQUAL(before, i);
	}
	serve(&side.node, !rank);
	CHECK(filled(side.shared.bytes, MIB / 2, 5));
	unreach(&side.node, side.peer);
	region_close(&side.shared);
	region_close(&side.own);
	finish(end);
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
	struct end end;

	team(2);
	end = end_join(&(struct setup){ .caps = FI_RMA | FI_ATOMIC });
	carry_everything(&end);
}

NET_TEST_EACH(a_connection_joins_two_hosts_despite_loss, formats)
{
	const struct setup setup = in_format();
	struct end end;

	bed_team("01");
	if (!rank)
		bed_lose(5);
	barrier();
	end = end_join(&setup);
	carry_everything(&end);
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
	struct end end = open_pair(NULL);
	size_t limit, size = sizeof(limit), name_len = NAME_BYTES;
	struct cm_event event;

	fill(data, len, (uint64_t)rank);
	if (rank) {
		end.node.ep = end_add_ep(&end, NULL);
		OK(fi_getname(&end.node.ep->fid, board->names[1], &name_len));
		OK(fi_connect(end.node.ep, board->names[0], data, len));
		event = EXPECT_EVENT(&end, FI_CONNECTED, &end.node.ep->fid);
	} else {
		event = EXPECT_EVENT(&end, FI_CONNREQ, &end.pep->fid);
		CHECK(!memcmp(event.info->dest_addr, board->names[1], event.info->dest_addrlen));
		end.node.ep = end_add_ep(&end, event.info);
		OK(fi_accept(end.node.ep, data, len));
		EQUAL(EXPECT_EVENT(&end, FI_CONNECTED, &end.node.ep->fid).len, 0);
	}
	EQUAL(event.len, kept);
	CHECK(filled(event.data, kept, (uint64_t)!rank));
	OK(fi_getopt(rank ? &end.node.ep->fid : &end.pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE,
		     &limit, &size));
	EQUAL(limit, CM_DATA_MAX);
	check_names(end.node.ep, board->names[rank], board->names[!rank]);
	free(data);
	finish(&end);
}

static const char *const rejections[] = { "with data",
					  "with data, after an endpoint was opened",
					  "by closing the handle",
					  "by closing the endpoint",
					  "by closing the listener",
					  NULL };

static void reject_request(struct end *end)
{
	struct fi_info *info = EXPECT_EVENT(end, FI_CONNREQ, &end->pep->fid).info;
	struct fid *handle = info->handle;
	struct fid_ep *ep = variant_has("endpoint") ? end_add_ep(end, fi_dupinfo(info)) : NULL;

	if (variant_has("data"))
		OK(fi_reject(end->pep, handle, "fi_sockaddr", 11));
	else if (variant_has("handle"))
		OK(fi_close(handle));
	else if (variant_has("listener"))
		OK(fi_close(&end->pep->fid));
	if (ep && variant_has("data"))
		EQUAL(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
	if (ep)
		OK(fi_close(&ep->fid));
	if (variant_has("listener"))
		end->pep = NULL;
	else
		EQUAL(fi_reject(end->pep, handle, NULL, 0), -FI_EINVAL);
	EQUAL(fi_endpoint(end->node.domain, info, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(info);
}

TEST_EACH(a_rejected_caller_is_refused, rejections)
{
	struct end end = open_pair(NULL);
	struct fi_eq_err_entry error;

	if (rank) {
		end.node.ep = end_add_ep(&end, NULL);
		OK(fi_connect(end.node.ep, board->names[0], NULL, 0));
		error = next_failure(&end, end.node.ep);
		EQUAL(error.err, FI_ECONNREFUSED);
		EQUAL(error.err_data_size, variant_has("data") ? 11 : 0);
		CHECK(!error.err_data_size || !memcmp(error.err_data, "fi_sockaddr", 11));
		/* What a peer says is never taken for text. */
		CHECK(!strstr(fi_eq_strerror(end.eq, error.prov_errno, error.err_data, NULL, 0),
			      "fi_"));
		EQUAL(fi_inject(end.node.ep, NULL, 0, ANY), -FI_ENOTCONN);
	} else {
		reject_request(&end);
	}
	CHECK(has_no_event(&end));
	finish(&end);
}

static const char *const nobodies[] = { "closed", "an endpoint of another type", NULL };

TEST_EACH(connecting_to_nobody_is_refused, nobodies)
{
	struct node node = node_open(NULL);
	struct end end = end_open(NULL);

	if (variant_has("closed")) {
		end_listen(&end);
		OK(fi_close(&end.pep->fid));
		end.pep = NULL;
	}
	end.node.ep = end_add_ep(&end, NULL);
	OK(fi_connect(end.node.ep, board->names[0], NULL, 0));
	EQUAL(next_failure(&end, end.node.ep).err, FI_ECONNREFUSED);
	end_close(&end);
	node_close(&node);
}

NET_TEST(connecting_to_a_silent_host_times_out_and_names_it)
{
	struct fi_eq_err_entry error;
	struct end end;

	setenv("FI_WEFT_TIMEOUT_MS", "500", 1);
	bed_team("01");
	end = end_open(NULL);
	if (!rank) {
		end_listen(&end);
		bed_drop_any("");
	}
	barrier();
	if (rank) {
		end.node.ep = end_add_ep(&end, NULL);
		OK(fi_connect(end.node.ep, board->names[0], NULL, 0));
		error = next_failure(&end, end.node.ep);
		CHECK(error.err == FI_ETIMEDOUT || error.err == FI_EHOSTUNREACH);
		CHECK(strstr(fi_eq_strerror(end.eq, error.prov_errno, error.err_data, NULL, 0),
			     NET4 "1:"));
	}
	finish(&end);
}

NET_TEST(a_slow_caller_is_accepted_though_its_name_is_on_another_network)
{
	struct sockaddr_in name;
	struct fi_info *info;
	struct end end;

	bed_team("01");
	if (rank) {
		bed_run(1, "ip link add aside type veth peer name nowhere");
		bed_run(1, "ip addr add 198.51.100.1/24 dev aside");
		bed_run(1, "ip link set nowhere up");
		bed_run(1, "ip link set aside up");
		bed_run(1, "ip route replace default dev aside");
	}
	end = end_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
	if (!rank)
		end_listen(&end);
	barrier();
	if (rank) {
		end.node.ep = end_connect(&end, 0);
	} else {
		info = EXPECT_EVENT(&end, FI_CONNREQ, &end.pep->fid).info;
		memcpy(&name, info->dest_addr, sizeof(name));
		EQUAL(name.sin_addr.s_addr, inet_addr("198.51.100.1"));
		end.node.ep = end_add_ep(&end, info);
		team_stop(1);
		OK(fi_accept(end.node.ep, NULL, 0));
		nap(0.3);
		team_resume(1);
		EXPECT_EVENT(&end, FI_CONNECTED, &end.node.ep->fid);
	}
	exchange(&end.node, ANY);
	finish(&end);
}

TEST(a_listener_admits_only_its_key)
{
	struct end end;

	without_default_key();
	team(3);
	end = end_open(
		&(struct setup){ .ep_auth_key = rank == 1 ? "another key" : "the listener's key" });
	if (!rank)
		end_listen(&end);
	barrier();
	if (rank == 1) {
		end.node.ep = end_add_ep(&end, NULL);
		OK(fi_connect(end.node.ep, board->names[0], NULL, 0));
		EQUAL(next_failure(&end, end.node.ep).err, FI_EACCES);
	}
	barrier();
	if (rank != 1) {
		end.node.ep = rank ? end_connect(&end, 0) : end_accept(&end);
		exchange(&end.node, ANY);
	}
	finish(&end);
}

TEST(a_request_outlives_its_listener_once_it_has_an_endpoint)
{
	struct end end = open_pair(NULL);

	if (rank) {
		end.node.ep = end_connect(&end, 0);
	} else {
		end.node.ep = end_add_ep(&end, EXPECT_EVENT(&end, FI_CONNREQ, &end.pep->fid).info);
		OK(fi_close(&end.pep->fid));
		end.pep = NULL;
		OK(fi_accept(end.node.ep, NULL, 0));
		EXPECT_EVENT(&end, FI_CONNECTED, &end.node.ep->fid);
	}
	exchange(&end.node, ANY);
	finish(&end);
}

TEST(callers_past_the_backlog_wait_their_turn)
{
	enum { CALLERS = 6, BACKLOG = 2 };
	struct end end = open_pair(NULL);
	struct fi_info *infos[BACKLOG];
	struct fid_ep *eps[CALLERS];

	if (!rank) {
		EQUAL(fi_control(&end.pep->fid, FI_BACKLOG, &(int){ 0 }), -FI_EINVAL);
		OK(fi_control(&end.pep->fid, FI_BACKLOG, &(int){ BACKLOG }));
	}
	barrier();
	if (rank) {
		for (size_t i = 0; i < CALLERS; i++) {
			eps[i] = end_add_ep(&end, NULL);
			OK(fi_connect(eps[i], board->names[0], NULL, 0));
		}
		for (size_t i = 0; i < CALLERS; i++)
			EQUAL(next_failure(&end, NULL).err_data_size, 2);
		for (size_t i = 0; i < CALLERS; i++)
			OK(fi_close(&eps[i]->fid));
	}
	for (size_t round = 0; !rank && round < CALLERS / BACKLOG; round++) {
		for (size_t i = 0; i < BACKLOG; i++)
			infos[i] = EXPECT_EVENT(&end, FI_CONNREQ, &end.pep->fid).info;
		CHECK(has_no_event(&end));
		for (size_t i = 0; i < BACKLOG; i++) {
			OK(fi_reject(end.pep, infos[i]->handle, "no", 2));
			fi_freeinfo(infos[i]);
		}
	}
	finish(&end);
}

TEST(an_endpoint_takes_the_address_of_a_passive_one)
{
	char before[NAME_BYTES], after[NAME_BYTES];
	struct end end = end_open(NULL);
	struct fi_info *info = fi_dupinfo(end.node.info);
	size_t len = sizeof(before);
	struct fid_pep *pep;

	OK(fi_passive_ep(end.node.fabric, info, &pep, NULL));
	OK(fi_getname(&pep->fid, before, &len));
	info->handle = &pep->fid;
	end.node.ep = end_add_ep(&end, info);
	OK(fi_close(&pep->fid));
	OK(fi_getname(&end.node.ep->fid, after, &len));
	CHECK(!memcmp(before, after, len));
	end_close(&end);
}

TEST(connection_calls_in_the_wrong_state_are_refused)
{
	struct end end = open_pair(NULL);
	struct fid_ep *ep = end_add_ep(&end, NULL);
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

	OK(fi_endpoint(end.node.domain, end.node.info, &bare, NULL));
	EQUAL(fi_connect(bare, board->names[0], NULL, 0), -FI_ENOEQ);
	OK(fi_ep_bind(bare, &end.eq->fid, 0));
	EQUAL(fi_connect(bare, board->names[0], NULL, 0), -FI_ENOCQ);
	EQUAL(fi_close(&end.eq->fid), -FI_EBUSY);
	OK(fi_close(&bare->fid));

	OK(fi_passive_ep(end.node.fabric, end.node.info, &pep, NULL));
	EQUAL(fi_listen(pep), -FI_ENOEQ);
	OK(fi_pep_bind(pep, &end.eq->fid, 0));
	OK(fi_listen(pep));
	EQUAL(fi_listen(pep), -FI_EOPBADSTATE);
	EQUAL(fi_setname(&pep->fid, board->names[0], FI_WEFT_ADDR_LEN), -FI_EOPBADSTATE);
	OK(fi_close(&pep->fid));
	end.node.info->ep_attr->type = FI_EP_RDM;
	EQUAL(fi_passive_ep(end.node.fabric, end.node.info, &pep, NULL), -FI_EINVAL);
	end.node.info->ep_attr->type = FI_EP_MSG;

	end.node.ep = rank ? end_connect(&end, 0) : end_accept(&end);
	EQUAL(fi_connect(end.node.ep, board->names[0], NULL, 0), -FI_EISCONN);
	EQUAL(fi_accept(end.node.ep, NULL, 0), -FI_EISCONN);
	EQUAL(fi_shutdown(end.node.ep, 1), -FI_EBADFLAGS);
	exchange(&end.node, ANY);
	finish(&end);
}

TEST(a_receive_with_no_buffer_takes_no_bytes)
{
	struct end end;
	int first, second;

	team(2);
	end = end_join(NULL);
	if (rank) {
		POST(&end.node, fi_inject(end.node.ep, NULL, 0, ANY));
		POST(&end.node, fi_inject(end.node.ep, "word", 4, ANY));
	} else {
		OK(fi_recv(end.node.ep, NULL, 256, NULL, ANY, &first));
		OK(fi_recv(end.node.ep, NULL, 256, NULL, ANY, &second));
		EQUAL(EXPECT(&end.node, &first, 0).entry.len, 0);
		EQUAL(EXPECT(&end.node, &second, FI_ETRUNC).entry.olen, 4);
	}
	serve(&end.node, !rank);
	finish(&end);
}
