/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer with another version of the wire format fails our operations, and the log says why. */
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/sock.h"
#include "common/system.h"
#include "common/tcp.h"
#include "common/testbed.h"

/* Offsets and values in handshake messages: see weft_wire(7). */
#define TYPE_AT 1
#define REFUSE 4
#define NET_VERSION_AT 16
#define UNIX_VERSION_AT 4
#define OTHER_VERSION 1
#define LOGGED "speaks version 1 of the wire format"

enum { ACTIVE_SIDE, OTHER_RELEASE };

/* The message with which an endpoint greets a TCP connection. */
static uint8_t greeting[2 * KIB];
static size_t greeting_len;

static void record_greeting(void)
{
	const int fd = tcp_connect_to(rank, rank);
	const ssize_t len = recv(fd, greeting, sizeof(greeting), 0);

	CHECK(len > NET_VERSION_AT);
	greeting_len = (size_t)len;
	tcp_reset(fd);
}

/* Returns a TCP, UDP or Unix socket on the port of this rank's endpoint, which has been closed. */
static int take_over_port(bool remote)
{
	const struct sockaddr_in addr = endpoint_address(rank, rank);
	int fd;

	if (!remote)
		return endpoint_socket(addr.sin_port, true);
	if (greeting_len)
		return tcp_listen_at(rank, addr);
	fd = testbed_socket(rank, AF_INET, SOCK_DGRAM, 0);
	OK(bind(fd, (const struct sockaddr *)&addr, sizeof(addr)));
	return fd;
}

static void greet_as_other_version(int listener)
{
	const int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	greeting[NET_VERSION_AT] = OTHER_VERSION;
	send(fd, greeting, greeting_len, MSG_NOSIGNAL);
	close(fd);
}

/* Answers one connection request with the request itself, changed to another version. */
static void refuse_connection(int listener, bool remote)
{
	const int fd = remote ? listener : accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	struct sockaddr_storage from;
	socklen_t from_len = sizeof(from);
	uint8_t bytes[2 * KIB];
	const ssize_t len = recvfrom(fd, bytes, sizeof(bytes), 0, (void *)&from, &from_len);

	CHECK(len > NET_VERSION_AT);
	bytes[remote ? NET_VERSION_AT : UNIX_VERSION_AT] = OTHER_VERSION;
	if (remote)
		bytes[TYPE_AT] = REFUSE;
	sendto(fd, bytes, (size_t)len, MSG_NOSIGNAL, remote ? (void *)&from : NULL,
	       remote ? from_len : 0);
	if (!remote)
		close(fd);
}

static void expect_refusal(const struct node *node, fi_addr_t peer)
{
	const double deadline = seconds() + WAIT_LIMIT;
	ssize_t ret;

	if (variant_has("socket")) {
		while ((ret = sock_send(node->ep, "x", 1, peer)) == 1 && seconds() < deadline)
			nap(0.01);
		EQUAL(ret, -EPROTO);
		return;
	}
	if (variant_has("receive"))
		OK(fi_recv(node->ep, NULL, 0, NULL, peer, &ret));
	else
		POST(node, fi_send(node->ep, NULL, 0, NULL, peer, &ret));
	EXPECT(node, &ret, EPROTO);
}

static const char *const operations[] = {
	"local send",	  "local receive",   "local datagram", "local socket", "remote send",
	"remote receive", "remote datagram", "remote socket",  NULL,
};

NET_TEST_EACH(a_peer_of_another_release_fails_operations_and_is_logged_once, operations)
{
	const bool remote = variant_has("remote");
	const struct setup setup = { .type = variant_has("socket")   ? EP_SOCK_DGRAM :
					     variant_has("datagram") ? FI_EP_DGRAM :
								       FI_EP_RDM };
	struct pollfd listener = { .events = POLLIN };
	struct node node;
	const char *log;

	without_device("xdp");
	unsetenv("FI_LOG_LEVEL");
	testbed_team(remote ? "01" : "00");
	node = team_join(&setup);
	if (rank == OTHER_RELEASE) {
		if (remote && far_device_is("tcp"))
			record_greeting();
		node_close(&node);
		listener.fd = take_over_port(remote);
		barrier();
		while (!board->words[0]) {
			if (poll(&listener, 1, 10) <= 0)
				continue;
			if (greeting_len)
				greet_as_other_version(listener.fd);
			else
				refuse_connection(listener.fd, remote);
		}
		close(listener.fd);
		return;
	}
	barrier();
	start_capture();
	expect_refusal(&node, OTHER_RELEASE);
	expect_refusal(&node, OTHER_RELEASE);
	log = strstr(stop_capture(), LOGGED);
	CHECK(log && !strstr(log + 1, LOGGED));
	node_close(&node);
	board->words[0] = 1;
}
