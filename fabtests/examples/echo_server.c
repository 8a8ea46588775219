/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The usual poll() echo server, on FI_EP_SOCK_STREAM. Comments name the calls that it had with TCP.
 *
 *   echo-server HOST PORT     Port 0 means any. It runs until it is killed.
 */
#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "examples/net.h"

#define CLIENTS 64

struct client {
	struct fid_ep *ep; /* NULL if the slot is free */
	size_t start, end; /* range of @buf that has yet to be sent back */
	char buf[65536];
};

static struct client clients[CLIENTS];
/* One descriptor for each client, and then the event queue's. */
static struct pollfd fds[CLIENTS + 1];

/* Takes the place of socket(), bind(), listen() and getsockname(). */
static struct fid_pep *start_listening(const struct net *net)
{
	struct sockaddr_in name;
	size_t len = sizeof(name);
	struct fid_pep *listener;

	MUST(fi_passive_ep(net->fabric, net->info, &listener, NULL));
	MUST(fi_pep_bind(listener, &net->eq->fid, 0));
	MUST(fi_listen(listener));
	MUST(fi_getname(&listener->fid, &name, &len));
	printf("listening on port %u\n", ntohs(name.sin_port));
	fflush(stdout);
	return listener;
}

/* Takes the place of close(). */
static void drop(int i)
{
	fi_close(&clients[i].ep->fid);
	clients[i].ep = NULL;
	fds[i].fd = -1;
}

/* Takes the place of accept(). */
static void accept_client(const struct net *net, struct fid_pep *listener, struct fi_info *request)
{
	struct fid_ep *ep;
	int i = 0, fd;

	while (i < CLIENTS && clients[i].ep)
		i++;
	if (i == CLIENTS || net_socket(net, request, &ep, &fd)) {
		fi_reject(listener, request->handle, NULL, 0);
		return;
	}
	clients[i].ep = ep;
	clients[i].start = clients[i].end = 0;
	fds[i] = (struct pollfd){ .fd = fd, .events = POLLIN };
	if (fi_accept(ep, NULL, 0))
		drop(i);
}

/*
 * Handles connection requests, and ignores other events: a client's own descriptor reports its end
 * or failure.
 */
static void take_events(const struct net *net, struct fid_pep *listener)
{
	struct fid *queue = &net->eq->fid;

	do {
		struct fi_eq_cm_entry entry;
		uint32_t event;
		const ssize_t ret = fi_eq_read(net->eq, &event, &entry, sizeof(entry), 0);

		if (ret == -FI_EAVAIL) {
			MUST(fi_eq_readerr(net->eq, &(struct fi_eq_err_entry){ 0 }, 0));
		} else if (ret != -FI_EAGAIN && must(ret, "fi_eq_read") && event == FI_CONNREQ) {
			accept_client(net, listener, entry.info);
			fi_freeinfo(entry.info);
		}
	} while (fi_trywait(net->fabric, &queue, 1) == -FI_EAGAIN);
}

/* Takes the place of recv() and send(). */
static void echo(int i)
{
	struct client *client = &clients[i];
	ssize_t ret;

	if (client->start == client->end) {
		ret = fi_recv(client->ep, client->buf, sizeof(client->buf), NULL, 0, NULL);
		client->start = 0;
		client->end = ret > 0 ? (size_t)ret : 0;
	} else {
		ret = fi_send(client->ep, client->buf + client->start, client->end - client->start,
			      NULL, 0, NULL);
		client->start += ret > 0 ? (size_t)ret : 0;
	}
	fds[i].events = client->start == client->end ? POLLIN : POLLOUT;
	if (ret <= 0 && ret != -FI_EAGAIN)
		drop(i);
}

int main(int argc, char **argv)
{
	struct fid_pep *listener;
	struct net net;

	if (argc != 3) {
		fprintf(stderr, "usage: %s HOST PORT\n", argv[0]);
		return EXIT_FAILURE;
	}
	net = net_open(argv[1], argv[2], FI_SOURCE);
	listener = start_listening(&net);
	for (int i = 0; i <= CLIENTS; i++)
		fds[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
	MUST(fi_control(&net.eq->fid, FI_GETWAIT, &fds[CLIENTS].fd));

	for (;;) {
		take_events(&net, listener);
		if (poll(fds, CLIENTS + 1, -1) < 0)
			must(errno == EINTR ? 0 : -errno, "poll");
		for (int i = 0; i < CLIENTS; i++) {
			if (fds[i].revents)
				echo(i);
		}
	}
}
