/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_SOCK_STREAM endpoints. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/cm.h"
#include "common/sock.h"
#include "common/system.h"
#include "common/testbed.h"

/* The most bytes that a stream accepts from its sender before the receiver reads any. */
#define WINDOW MIB
#define PIECES 8

static const struct setup stream = { .type = EP_SOCK_STREAM };

/* One direction of a stream, as one side sees it. */
struct flow {
	struct fid_ep *ep;
	uint8_t *bytes; /* the whole stream; a reader's starts as zeros */
	size_t len;
	size_t done;
	uint64_t random;
};

static struct flow flow_of(struct fid_ep *ep, size_t len, bool sends)
{
	return (struct flow){ ep, sends ? pattern(len, rank) : calloc(1, len), len, 0,
			      (uint64_t)(2 * rank + sends) };
}

/*
 * Cuts the next bytes of @flow into pieces of any size up to 256 KiB, empty ones included. Returns
 * their count.
 */
static size_t choose_pieces(struct flow *flow, struct iovec *iov, size_t *len)
{
	const size_t count = 1 + next_random(&flow->random) % PIECES;
	const size_t scale = (size_t)1 << next_random(&flow->random) % 19;

	*len = 0;
	for (size_t i = 0; i < count; i++) {
		const size_t left = flow->len - flow->done - *len;
		const size_t wanted = next_random(&flow->random) % scale + (i + 1 == count);

		iov[i] = (struct iovec){ flow->bytes + flow->done + *len,
					 wanted < left ? wanted : left };
		*len += iov[i].iov_len;
	}
	return count;
}

/* Makes one send or receive call. Returns whether it transferred all that was asked. */
static bool advance(struct flow *flow, bool sends, bool ready)
{
	struct iovec iov[PIECES];
	size_t len;
	const struct fi_msg msg = { iov, NULL, choose_pieces(flow, iov, &len), .addr = ANY };
	const bool peeks = !sends && next_random(&flow->random) % 8 == 0;
	const ssize_t ret = sends ? fi_sendmsg(flow->ep, &msg, 0) :
				    fi_recvmsg(flow->ep, &msg, peeks ? FI_PEEK : 0);

	if (ret == -FI_EAGAIN && !ready)
		return false;
	CHECK(ret > 0 && (size_t)ret <= len);
	flow->done += peeks ? 0 : (size_t)ret;
	return peeks || (size_t)ret == len;
}

static bool is_done(const struct flow *flow)
{
	return flow->done == flow->len;
}

static void drive_by_spinning(struct flow *out, struct flow *in)
{
	while (!is_done(out) || !is_done(in)) {
		const bool sent = !is_done(out) && advance(out, true, false);

		if (!(!is_done(in) && advance(in, false, false)) && !sent)
			sched_yield();
	}
}

static void drive_by_poll(struct flow *out, struct flow *in)
{
	while (!is_done(out) || !is_done(in)) {
		const int ready =
			sock_poll(in->ep, (is_done(out) ? 0 : POLLOUT) | (is_done(in) ? 0 : POLLIN),
				  WAIT_LIMIT_MS);

		CHECK(ready);
		if (ready & POLLOUT)
			advance(out, true, true);
		if (ready & POLLIN)
			advance(in, false, true);
	}
}

/*
 * Uses edge-triggered epoll. As epoll(7) allows for streams, a short count means that an edge will
 * follow.
 */
static void drive_by_edges(struct flow *out, struct flow *in)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLET };
	const int epoll = epoll_create1(0);

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, sock_fd(in->ep), &event));
	while (!is_done(out) || !is_done(in)) {
		EQUAL(epoll_wait(epoll, &event, 1, WAIT_LIMIT_MS), 1);
		while ((event.events & EPOLLOUT) && !is_done(out) && advance(out, true, false))
			continue;
		while ((event.events & EPOLLIN) && !is_done(in) && advance(in, false, false))
			continue;
	}
	close(epoll);
}

static void *send_all(void *out)
{
	drive_by_poll(out, &(struct flow){ .ep = ((struct flow *)out)->ep });
	return NULL;
}

static void drive_by_threads(struct flow *out, struct flow *in)
{
	pthread_t sender;

	OK(pthread_create(&sender, NULL, send_all, out));
	drive_by_poll(&(struct flow){ 0 }, in);
	OK(pthread_join(sender, NULL));
}

static void exchange_streams(size_t len)
{
	struct cm_node cm = cm_connect_pair(&(struct setup){
		.type = EP_SOCK_STREAM, .threading = variant_has("threads") ? FI_THREAD_SAFE : 0 });
	struct flow out = flow_of(cm.node.ep, len, true), in = flow_of(cm.node.ep, len, false);

	if (variant_has("spinning"))
		drive_by_spinning(&out, &in);
	else if (variant_has("edges"))
		drive_by_edges(&out, &in);
	else if (variant_has("threads"))
		drive_by_threads(&out, &in);
	else
		drive_by_poll(&out, &in);
	CHECK(has_pattern(in.bytes, len, !rank));
	EQUAL(fi_recv(in.ep, in.bytes, 1, NULL, ANY, NULL), -FI_EAGAIN);
	barrier();
	free(out.bytes);
	free(in.bytes);
	cm_close(&cm);
}

static const char *const drivers[] = { "spinning", "poll", "edges", "threads", NULL };

TEST_EACH(a_socket_stream_is_the_same_bytes_however_it_is_cut, drivers)
{
	team(2);
	exchange_streams(SCALED_DOWN ? 4 * MIB : 16 * MIB);
}

NET_TEST(a_socket_stream_crosses_a_lossy_network)
{
	testbed_team("01");
	if (!rank)
		testbed_add_loss(3);
	exchange_streams(3 * MIB);
	CHECK(rank || testbed_dropped());
}

/*
 * Sends @step bytes at a time until the descriptor stays unwritable, and at least @least. Returns
 * the total.
 */
static size_t send_until_full(struct fid_ep *ep, const uint8_t *bytes, size_t step, size_t least)
{
	size_t sent = 0;

	while (sent < least || sock_poll(ep, POLLOUT, 100)) {
		const ssize_t ret = sock_send(ep, bytes + sent, step, ANY);

		CHECK(ret > 0);
		sent += (size_t)ret;
		CHECK(sent <= WINDOW);
	}
	return sent;
}

/* Reads and checks bytes until a call returns @last. Returns how many bytes were read. */
static size_t read_to_the_end(struct fid_ep *ep, ssize_t last)
{
	uint8_t *buf = malloc(2 * WINDOW);
	size_t got = 0;
	ssize_t ret;

	while ((ret = sock_recv(ep, buf + got, 2 * WINDOW - got)) > 0)
		got += (size_t)ret;
	EQUAL(ret, last);
	EQUAL(sock_recv(ep, buf, 1), last);
	CHECK(has_pattern(buf, got, 0));
	free(buf);
	return got;
}

static const char *const steps[] = { "1", "1000", "1000000", NULL };

TEST_EACH(a_socket_stream_that_is_not_read_stops_its_sender, steps)
{
	const size_t step = strtoul(variant, NULL, 10);
	uint8_t *bytes = pattern(2 * WINDOW, 0);
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&stream);
	if (rank) {
		/* Each send also uses 128 bytes of the WINDOW. */
		const size_t least = (WINDOW - 8 * KIB) / (step + 128) * step;

		board->words[0] = send_until_full(cm.node.ep, bytes, step, least);
		EQUAL(fi_send(cm.node.ep, bytes, 1, NULL, ANY, NULL), -FI_EAGAIN);
	}
	barrier();
	for (size_t got = 0; !rank && got < board->words[0];) {
		const ssize_t ret = sock_recv(cm.node.ep, bytes + got, WINDOW);

		CHECK(ret > 0);
		got += (size_t)ret;
	}
	CHECK(has_pattern(bytes, board->words[0], 0));
	EQUAL(sock_poll(cm.node.ep, POLLOUT, WAIT_LIMIT_MS), POLLOUT);
	barrier();
	free(bytes);
	cm_close(&cm);
}

/*
 * Rank 1 sends and exits before rank 0 makes its first receive call, which must still get every
 * byte.
 */
static void fill_and_leave(void)
{
	const bool bytewise = variant_has("bytewise");
	const size_t len = bytewise ? 8000 : WINDOW - 8 * KIB;
	uint8_t *bytes = pattern(len, 0);
	struct cm_node cm;

	setenv("FI_WEFT_LINGER_MS", "60000", 1);
	cm = cm_connect_pair(&stream);
	for (size_t sent = 0; rank && sent < len;) {
		const ssize_t ret = fi_send(cm.node.ep, bytes + sent, bytewise ? 1 : len - sent,
					    NULL, ANY, NULL);

		CHECK(ret > 0 || ret == -FI_EAGAIN);
		sent += ret > 0 ? (size_t)ret : 0;
		if (ret < 0)
			nap(1e-3);
	}
	if (rank && variant_has("shutdown")) {
		OK(fi_shutdown(cm.node.ep, 0));
		EQUAL(sock_recv(cm.node.ep, bytes, 1), 0);
		EQUAL(sock_send(cm.node.ep, bytes, 1, ANY), -FI_ENOTCONN);
	}
	if (!rank) {
		team_reap(1);
		EQUAL(read_to_the_end(cm.node.ep, 0), len);
		EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
		EQUAL(sock_send(cm.node.ep, bytes, 1, ANY), -FI_ENOTCONN);
	}
	free(bytes);
	cm_close(&cm);
}

static const char *const endings[] = { "shutdown", "close", "close, bytewise", NULL };

TEST_EACH(a_socket_stream_ends_after_all_that_was_sent, endings)
{
	team(2);
	fill_and_leave();
}

NET_TEST_EACH(a_socket_stream_ends_after_all_that_was_sent_despite_loss, endings)
{
	testbed_team("01");
	if (!rank)
		testbed_add_loss(10);
	fill_and_leave();
}

/* Stops rank 1, and sends to it until -FI_EAGAIN. Returns how many bytes were accepted. */
static size_t send_to_the_stopped(struct fid_ep *ep, const uint8_t *bytes)
{
	size_t sent = 0;
	ssize_t ret;

	team_stop(1);
	while ((ret = fi_send(ep, bytes + sent, 10000, NULL, ANY, NULL)) > 0)
		sent += (size_t)ret;
	EQUAL(ret, -FI_EAGAIN);
	return sent;
}

TEST(a_socket_stream_delivers_what_it_took_while_its_sender_is_away)
{
	uint8_t *bytes = pattern(2 * WINDOW, 0);
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&stream);
	barrier();
	if (!rank) {
		board->words[0] = send_to_the_stopped(cm.node.ep, bytes);
		team_resume(1);
	}
	barrier();
	if (rank)
		memset(bytes, 0, WINDOW);
	for (size_t got = 0; rank && got < board->words[0];) {
		const ssize_t ret = sock_recv(cm.node.ep, bytes + got, WINDOW - got);

		CHECK(ret > 0);
		got += (size_t)ret;
	}
	CHECK(board->words[0] && has_pattern(bytes, board->words[0], 0));
	barrier();
	free(bytes);
	cm_close(&cm);
}

TEST(a_socket_stream_whose_close_gives_up_does_not_pass_for_whole)
{
	uint8_t *bytes = pattern(2 * WINDOW, 0);
	struct cm_node cm;

	/* The kernel takes the whole window, and delivers it after the close. */
	without_device("tcp");
	setenv("FI_WEFT_LINGER_MS", "50", 1);
	team(2);
	cm = cm_connect_pair(&stream);
	barrier();
	if (!rank) {
		board->words[0] = send_to_the_stopped(cm.node.ep, bytes);
		OK(fi_shutdown(cm.node.ep, 0));
		team_resume(1);
	}
	barrier();
	if (rank)
		CHECK(read_to_the_end(cm.node.ep, -FI_ECONNRESET) < board->words[0]);
	barrier();
	free(bytes);
	cm_close(&cm);
}

TEST(a_socket_stream_whose_sender_dies_does_not_pass_for_whole)
{
	uint8_t *bytes = pattern(100, 0);
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&stream);
	if (rank) {
		EQUAL(sock_send(cm.node.ep, bytes, 100, ANY), 100);
		meet(0);
		perish();
	}
	EQUAL(sock_poll(cm.node.ep, POLLIN, WAIT_LIMIT_MS), POLLIN);
	meet(1);
	team_reap(1);
	EQUAL(read_to_the_end(cm.node.ep, -FI_ECONNRESET), 100);
	EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
	free(bytes);
	cm_close(&cm);
}

TEST(a_socket_sender_that_waits_for_room_wakes_when_the_reader_closes)
{
	uint8_t *bytes = pattern(2 * WINDOW, 0);
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&stream);
	if (rank)
		send_until_full(cm.node.ep, bytes, WINDOW, WINDOW - 8 * KIB);
	barrier();
	if (rank) {
		EQUAL(sock_send(cm.node.ep, bytes, 1, ANY), -FI_ENOTCONN);
		EQUAL(sock_recv(cm.node.ep, bytes, 1), 0);
	}
	free(bytes);
	cm_close(&cm);
}

TEST(an_empty_send_does_not_end_a_socket_stream)
{
	struct cm_node cm;
	char buf[4];

	team(2);
	cm = cm_connect_pair(&stream);
	EQUAL(fi_send(cm.node.ep, NULL, 0, NULL, ANY, NULL), 0);
	EQUAL(fi_send(cm.node.ep, "on", 2, NULL, ANY, NULL), 2);
	EQUAL(sock_recv(cm.node.ep, NULL, 0), 0);
	EQUAL(sock_recv(cm.node.ep, buf, sizeof(buf)), 2);
	barrier();
	cm_close(&cm);
}

TEST(a_socket_stream_that_only_receives_still_ends_in_order)
{
	struct cm_node cm;
	char byte = 0;

	team(2);
	cm = cm_connect_pair(&(struct setup){ .type = EP_SOCK_STREAM, .caps = rank ? FI_RECV : 0 });
	if (rank)
		EQUAL(fi_send(cm.node.ep, &byte, 1, NULL, ANY, NULL), -FI_EOPNOTSUPP);
	barrier();
	if (!rank)
		EQUAL(sock_recv(cm.node.ep, &byte, 1), 0);
	cm_close(&cm);
}

TEST(a_socket_stream_becomes_writable_once_it_is_connected)
{
	struct fid_ep *ep;
	struct cm_node cm;
	char byte = 0;

	team(2);
	cm = cm_open(&stream);
	if (!rank)
		cm_listen(&cm);
	barrier();
	if (rank) {
		ep = cm.node.ep = cm_add_ep(&cm, NULL);
		sock_fd(ep);
		OK(fi_connect(ep, board->names[0], NULL, 0));
		EQUAL(sock_poll(ep, POLLIN | POLLOUT, 100), 0);
		EQUAL(fi_send(ep, &byte, 1, NULL, ANY, NULL), -FI_EOPBADSTATE);
		EQUAL(fi_recv(ep, &byte, 1, NULL, ANY, NULL), -FI_EOPBADSTATE);
	}
	barrier();
	if (!rank)
		cm.node.ep = cm_accept(&cm);
	EQUAL(sock_send(cm.node.ep, &byte, 1, ANY), 1);
	EQUAL(sock_recv(cm.node.ep, &byte, 1), 1);
	barrier();
	cm_close(&cm);
}

static const char *const obstacles[] = { "nobody", "messages", "key", NULL };

TEST_EACH(a_socket_stream_that_cannot_connect_wakes_its_program, obstacles)
{
	struct setup setup = stream;
	struct cm_node cm;
	char byte = 0;

	if (variant_has("key"))
		without_default_key();
	team(2);
	if (variant_has("key"))
		setup.auth_key = rank ? "one key" : "another";
	cm = cm_open(!rank && variant_has("messages") ? NULL : &setup);
	if (!rank)
		cm_listen(&cm);
	if (!rank && variant_has("nobody")) {
		OK(fi_close(&cm.pep->fid));
		cm.pep = NULL;
	}
	barrier();
	if (rank) {
		struct fid_ep *ep = cm.node.ep = cm_add_ep(&cm, NULL);

		sock_fd(ep);
		OK(fi_connect(ep, board->names[0], NULL, 0));
		EQUAL(sock_send(ep, &byte, 1, ANY), -FI_ENOTCONN);
		EQUAL(sock_recv(ep, &byte, 1), -FI_ENOTCONN);
		EQUAL(next_eq_error(&cm, ep).err, variant_has("key") ? FI_EACCES : FI_ECONNREFUSED);
	}
	barrier();
	CHECK(has_no_event(&cm));
	cm_close(&cm);
}
