/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/relay.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/region.h"
#include "common/tcp.h"
#include "common/testbed.h"

#define FIRST_PORT 5000
#define LINKS_MAX 64

/* One direction of a relayed TCP connection. */
struct half {
	int fd; /* the socket towards the rank that receives */
	size_t start, end; /* of the bytes that wait for room in the socket */
	bool ended; /* no more input will be forwarded */
	uint8_t bytes[64 * KIB];
};

/* A relayed TCP connection. @to is indexed by the receiving rank. */
struct link {
	bool open;
	struct half to[2];
};

static enum relay_action (*inspect_chunk)(struct relay_chunk *chunk);
static struct link *links;
static int listener;
static atomic_int *stops; /* calls of relay_stop(), in shared memory */

struct sockaddr_in relay_address(int host, int other)
{
	return testbed_address(host, (uint16_t)(FIRST_PORT + other));
}

void relay_team(void (*start)(void), void (*step)(void))
{
	stops = mmap(NULL, sizeof(*stops), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(stops != MAP_FAILED);
	testbed_team("012");
	if (rank == RELAY)
		start();
	barrier();
	if (rank != RELAY)
		return;
	while (*stops < 2)
		step();
	exit(EXIT_SUCCESS);
}

void relay_stop(void)
{
	++*stops;
}

struct node relay_connect(void)
{
	const struct sockaddr_in first = relay_address(rank ? RELAY : 0, 0);
	char port[16];
	const struct setup setup = with_mr_mode("",
						(struct setup){ .addr_format = FI_SOCKADDR_IN,
								.node = rank ? NET4 "2" : NET4 "1",
								.service = port });
	struct node node;

	snprintf(port, sizeof(port), "%d", FIRST_PORT + rank);
	node = node_open(&setup);
	meet(!rank);
	EQUAL(fi_av_insert(node.av, &first, 1, NULL, 0, NULL), 1);
	EQUAL(insert_rank(&node, 1), 1);
	meet(!rank);
	(rank ? send_pattern : recv_pattern)(&node, rank ? 0 : ANY, 0, 0);
	exchange(&node, !rank);
	meet_with_progress(&node, !rank);
	return node;
}

static void start_tcp(void)
{
	links = (struct link *)map_pages(LINKS_MAX * sizeof(*links));
	listener = tcp_listen_at(RELAY, relay_address(RELAY, 0));
}

static void accept_link(void)
{
	const struct sockaddr_in to = relay_address(0, 0);
	const int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	const int onward = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct link *link = links;

	while (link->open)
		CHECK(++link < links + LINKS_MAX);
	CHECK(accepted >= 0 && onward >= 0);
	if (connect(onward, (const struct sockaddr *)&to, sizeof(to))) {
		tcp_reset(accepted);
		close(onward);
		return;
	}
	tcp_set_nodelay(accepted);
	tcp_set_nodelay(onward);
	*link = (struct link){ true, { { .fd = onward }, { .fd = accepted } } };
}

static void close_link(struct link *link, void (*close_second)(int))
{
	tcp_reset(link->to[0].fd);
	close_second(link->to[1].fd);
	link->open = false;
}

/* Sends the waiting bytes, and after the last of them a FIN. Returns false after an error. */
static bool flush(struct half *half)
{
	const ssize_t sent = send(half->fd, half->bytes + half->start, half->end - half->start,
				  MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0)
		return errno == EAGAIN;
	half->start += (size_t)sent;
	if (half->ended && half->start == half->end)
		shutdown(half->fd, SHUT_WR);
	return true;
}

/* Reads a chunk for rank @to, or discards it if that half has ended. */
static enum relay_action take_chunk(struct link *link, int to)
{
	struct half *half = &link->to[to];
	const ssize_t len = recv(link->to[!to].fd, half->bytes, sizeof(half->bytes), MSG_DONTWAIT);
	struct relay_chunk chunk = { to, half->bytes, (size_t)len };
	enum relay_action action;

	if (len <= 0)
		return len && errno == EAGAIN ? RELAY_CONTINUE : RELAY_RESET;
	if (half->ended)
		return RELAY_CONTINUE;
	action = inspect_chunk(&chunk);
	half->start = 0;
	half->end = chunk.len;
	return action;
}

static void step_half(struct link *link, int to)
{
	struct half *half = &link->to[to];
	const enum relay_action action = half->start == half->end ? take_chunk(link, to) :
								    RELAY_CONTINUE;

	if (action == RELAY_END)
		link->to[0].ended = link->to[1].ended = true;
	if (!flush(half) || !flush(&link->to[!to]) || action == RELAY_RESET)
		close_link(link, tcp_reset);
	else if (action == RELAY_HALF_OPEN)
		close_link(link, tcp_close_silently);
}

static void step_tcp(void)
{
	struct pollfd fds[1 + 2 * LINKS_MAX] = { { .fd = listener, .events = POLLIN } };
	nfds_t count = 1;

	for (const struct link *link = links; link < links + LINKS_MAX; link++) {
		for (int to = 0; link->open && to < 2; to++) {
			const bool waits = link->to[to].start != link->to[to].end;

			fds[count++] = (struct pollfd){ .fd = link->to[waits ? to : !to].fd,
							.events = waits ? POLLOUT : POLLIN };
		}
	}
	CHECK(poll(fds, count, 10) >= 0);
	for (struct link *link = links; link < links + LINKS_MAX; link++) {
		for (int to = 0; link->open && to < 2; to++)
			step_half(link, to);
	}
	if (fds[0].revents)
		accept_link();
}

void relay_team_tcp(enum relay_action (*inspect)(struct relay_chunk *chunk))
{
	inspect_chunk = inspect;
	relay_team(start_tcp, step_tcp);
}
