/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * bin/bench-connections: one FI_EP_MSG server with many connections, on one completion queue and a
 * shared receive context. It runs inside scripts/testbed. Rank 0 is the server, on host1. The other
 * ranks have the clients, which all call at once and then send one request each.
 */
#include <fcntl.h>
#include <getopt.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/ofi.h"
#include "benchmarks/run.h"

#define CLIENTS_A_PROCESS 250
#define CONNECTIONS_MAX 50000
#define MESSAGE_LEN 64
#define RECEIVES 1024
#define BATCH 32
#define IDLE_US 200000

enum measurement { SERVE, END, POLL, MEMORY, DESCRIPTORS, REQUESTS, MEASUREMENTS };

static const struct {
	const char *name;
	const char *unit;
	const char *help;
} measurements[] = {
	[SERVE] = { "serve", "s", "time until all have connected and sent a request" },
	[END] = { "end", "s", "time until all have closed, and the server has too" },
	[POLL] = { "poll", "ns", "time of a poll that finds nothing" },
	[MEMORY] = { "memory", "KiB", "growth of the server for each idle connection" },
	[DESCRIPTORS] = { "descriptors", "fds", "the same, in file descriptors" },
	[REQUESTS] = { "requests", "k/s", "answers a second, with one request on each connection" },
};

struct message {
	struct fi_context2 context;
	struct fid_ep *ep; /* in a client, the connection on which the answer comes */
	uint32_t number; /* of the connection; it is also the request's stamp */
	uint8_t bytes[MESSAGE_LEN];
};

static struct {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_ep *srx;
	struct fid_ep **eps; /* by number */
	struct message *messages;
	size_t connections; /* of the whole team */
	size_t connected;
	size_t ended;
	size_t received;
} self;

static void open_domain(const char *provider, bool is_server)
{
	struct fi_eq_attr eq = { .size = CONNECTIONS_MAX, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_cq_attr cq = { .size = CONNECTIONS_MAX, .format = FI_CQ_FORMAT_CONTEXT };
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		die("out of memory");
	hints->caps = FI_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_MSG;
	hints->ep_attr->rx_ctx_cnt = is_server ? FI_SHARED_CONTEXT : 0;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup(provider);
	TRY(fi_getinfo(FI_VERSION(1, 17), "10.0.0.1", "7000", is_server ? FI_SOURCE : 0, hints,
		       &self.info));
	fi_freeinfo(hints);
	TRY(fi_fabric(self.info->fabric_attr, &self.fabric, NULL));
	TRY(fi_domain(self.fabric, self.info, &self.domain, NULL));
	TRY(fi_eq_open(self.fabric, &eq, &self.eq, NULL));
	TRY(fi_cq_open(self.domain, &cq, &self.cq, NULL));
	self.eps = allocate(self.connections * sizeof(struct fid_ep *));
}

static struct fid_ep *open_ep(struct fi_info *info)
{
	struct fid_ep *ep;

	TRY(fi_endpoint(self.domain, info, &ep, NULL));
	if (self.srx)
		TRY(fi_ep_bind(ep, &self.srx->fid, 0));
	TRY(fi_ep_bind(ep, &self.eq->fid, 0));
	TRY(fi_ep_bind(ep, &self.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
	return ep;
}

static void send_message(struct fid_ep *ep, uint32_t number)
{
	uint8_t bytes[MESSAGE_LEN] = { 0 };
	ssize_t ret;

	stamp(bytes, sizeof(bytes), number);
	while ((ret = fi_inject(ep, bytes, sizeof(bytes), 0)) == -FI_EAGAIN)
		fi_cq_read(self.cq, NULL, 0);
	check(ret, "fi_inject");
}

static void post(struct message *message)
{
	TRY(fi_recv(message->ep, message->bytes, MESSAGE_LEN, NULL, 0, message));
}

/* A client's number is its private data. */
static void accept_request(struct fi_info *info, const uint8_t *data)
{
	uint32_t number;

	memcpy(&number, data, sizeof(number));
	if (number >= self.connections)
		die("private data is corrupt");
	info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	self.eps[number] = open_ep(info);
	TRY(fi_accept(self.eps[number], NULL, 0));
	fi_freeinfo(info);
}

/* Handles one event, and returns false if none comes within @timeout_ms. */
static bool handle_event(int timeout_ms)
{
	union {
		struct fi_eq_cm_entry entry;
		uint8_t bytes[sizeof(struct fi_eq_cm_entry) + 256];
	} event;
	struct fi_eq_err_entry error = { 0 };
	uint32_t type;
	const ssize_t ret = fi_eq_sread(self.eq, &type, &event, sizeof(event), timeout_ms, 0);

	if (ret == -FI_EAGAIN || ret == -FI_ETIMEDOUT || ret == -FI_EINTR)
		return false;
	if (ret == -FI_EAVAIL && fi_eq_readerr(self.eq, &error, 0) > 0)
		die("a connection has failed: %s", fi_strerror(error.err));
	check(ret, "fi_eq_sread");
	if (type == FI_CONNREQ)
		accept_request(event.entry.info, event.entry.data);
	else if (type == FI_SHUTDOWN)
		TRY(fi_close(event.entry.fid));
	self.connected += type == FI_CONNECTED;
	self.ended += type == FI_SHUTDOWN;
	return true;
}

/* Takes a batch of messages. With @replies, sends one back on the connection of each. */
static void handle_messages(bool replies)
{
	struct fi_cq_entry entries[BATCH];
	const ssize_t count = fi_cq_read(self.cq, entries, BATCH);

	if (count != -FI_EAGAIN)
		check(count, "fi_cq_read");
	for (ssize_t i = 0; i < count; i++) {
		struct message *message = entries[i].op_context;
		uint32_t number = message->number;

		if (self.srx)
			memcpy(&number, message->bytes, sizeof(number));
		if (number >= self.connections)
			die("a request is corrupt");
		check_stamps(message->bytes, MESSAGE_LEN, number);
		post(message);
		if (replies)
			send_message(self.eps[number], number);
		self.received++;
	}
}

static double count_descriptors(void)
{
	double count = 0;

	for (int fd = 0; fd < 2 * CONNECTIONS_MAX; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void listen_for_clients(void)
{
	struct fid_pep *pep;

	TRY(fi_srx_context(self.domain, self.info->rx_attr, &self.srx, NULL));
	TRY(fi_passive_ep(self.fabric, self.info, &pep, NULL));
	TRY(fi_pep_bind(pep, &self.eq->fid, 0));
	TRY(fi_listen(pep));
	self.messages = allocate(RECEIVES * sizeof(*self.messages));
	for (size_t i = 0; i < RECEIVES; i++) {
		self.messages[i].ep = self.srx;
		post(&self.messages[i]);
	}
}

/* Returns how many times @duration seconds of polling have called handle_messages(). */
static double poll_for(double duration, bool replies)
{
	const double end = seconds() + duration;
	size_t polls = 0;

	for (; seconds() < end; polls += BATCH) {
		for (int i = 0; i < BATCH; i++)
			handle_messages(replies);
	}
	return (double)polls;
}

static double answer_requests(double duration)
{
	double start;

	for (uint32_t number = 0; number < self.connections; number++)
		send_message(self.eps[number], number);
	poll_for(duration, true);
	self.received = 0;
	start = seconds();
	poll_for(duration, true);
	return (double)self.received / (seconds() - start) / 1e3;
}

static double run_server(enum measurement measurement, double duration)
{
	const double count = (double)self.connections;
	double figures[MEASUREMENTS] = { 0 }, memory, descriptors, start;

	listen_for_clients();
	memory = pss_bytes();
	descriptors = count_descriptors();
	team_barrier();
	start = seconds();
	while (self.received < self.connections || self.connected < self.connections) {
		while (handle_event(self.connected < self.connections))
			continue;
		handle_messages(false);
	}
	figures[SERVE] = seconds() - start;

	team_barrier();
	usleep(IDLE_US);
	figures[MEMORY] = (pss_bytes() - memory) / count / 1024;
	figures[DESCRIPTORS] = (count_descriptors() - descriptors) / count;
	if (measurement == POLL)
		figures[POLL] = duration / poll_for(duration, false) * 1e9;
	if (measurement == REQUESTS)
		figures[REQUESTS] = answer_requests(duration);

	team_set_wait_mode(COMPUTING);
	team_barrier();
	start = seconds();
	while (measurement == END && self.ended < self.connections) {
		while (handle_event(1))
			continue;
		handle_messages(false);
	}
	figures[END] = seconds() - start;
	return figures[measurement];
}

static void run_clients(enum measurement measurement, uint32_t first, size_t count, double duration)
{
	self.messages = allocate(count * sizeof(*self.messages));
	team_barrier();
	for (uint32_t number = first; number < first + count; number++) {
		self.eps[number] = open_ep(self.info);
		TRY(fi_connect(self.eps[number], self.info->dest_addr, &number, sizeof(number)));
	}
	while (self.connected < count)
		handle_event(100);
	for (uint32_t i = 0; i < count; i++) {
		self.messages[i] = (struct message){ .ep = self.eps[first + i],
						     .number = first + i };
		post(&self.messages[i]);
		send_message(self.eps[first + i], first + i);
	}
	fi_cq_read(self.cq, NULL, 0);

	team_set_wait_mode(SLEEPING);
	team_barrier();
	while (measurement == REQUESTS && !self.received)
		handle_messages(true);
	if (measurement == REQUESTS)
		poll_for(2.5 * duration, true);
	team_barrier();
	for (size_t i = 0; measurement == END && i < count; i++)
		TRY(fi_close(&self.eps[first + i]->fid));
}

static _Noreturn void usage(void)
{
	fputs("usage, inside scripts/testbed: bench-connections [options] MEASUREMENT\n\n", stderr);
	for (size_t i = 0; i < MEASUREMENTS; i++)
		fprintf(stderr, "  %-12s %s (%s)\n", measurements[i].name, measurements[i].help,
			measurements[i].unit);
	fputs("\n  -p NAME   libfabric provider (weft)\n"
	      "  -n COUNT  connections (1000)\n"
	      "  -l        the clients are on the server's host\n"
	      "  -t MS     time to measure polls or requests for (200)\n",
	      stderr);
	exit(2);
}

int main(int argc, char **argv)
{
	const char *provider = "weft", *client_host = "host2";
	enum measurement measurement = 0;
	double duration = 0.2, figure = 0;
	size_t each;
	int option, rank;

	self.connections = 1000;
	while ((option = getopt(argc, argv, "p:n:lt:")) != -1) {
		if (option == 'p')
			provider = optarg;
		else if (option == 'n')
			self.connections = number(option, 1, CONNECTIONS_MAX);
		else if (option == 'l')
			client_host = "host1";
		else if (option == 't')
			duration = (double)number(option, 1, 3600000) / 1e3;
		else
			usage();
	}
	while (optind == argc - 1 && measurement < MEASUREMENTS &&
	       strcmp(argv[optind], measurements[measurement].name) != 0)
		measurement++;
	if (optind != argc - 1 || measurement == MEASUREMENTS)
		usage();

	/* Busy clients share one process, which then has a processor to itself. */
	each = measurement == REQUESTS ? self.connections : CLIENTS_A_PROCESS;
	raise_descriptor_limit();
	rank = team_start(&(struct options){ 0 }, 1 + (self.connections + each - 1) / each);
	team_enter_host(rank ? client_host : "host1");
	open_domain(provider, !rank);
	if (rank) {
		const size_t first = (size_t)(rank - 1) * each, left = self.connections - first;

		run_clients(measurement, (uint32_t)first, left < each ? left : each, duration);
	} else {
		figure = run_server(measurement, duration);
	}
	team_set_wait_mode(SLEEPING);
	team_barrier();
	team_end();
	printf("%.4g %s 0 0\n", figure, measurements[measurement].unit);
	return EXIT_SUCCESS;
}
