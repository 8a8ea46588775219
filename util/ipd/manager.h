/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The manager thread: polls the control queue, runs the timers, and monitors netlink and the key
 * files.
 */
#ifndef IPD_MANAGER_H
#define IPD_MANAGER_H

#include "ipd/fabric/uplink.h"
#include "ipd/worker.h"

struct manager {
	struct shared shared;
	struct net *nets;
	size_t count;
	struct uplink uplinks[NETS_MAX];
	struct worker *workers[QUEUES_MAX];
	/* Netlink events of the namespace that holds the fabric's interfaces. */
	struct nl_sock *monitor;
	int signal_fd; /* a signalfd for SIGTERM, SIGINT and SIGHUP */
	uint64_t ticks;
};

/* Opens the endpoints and starts the workers. On failure, prints the error and returns false. */
bool manager_start(struct manager *manager);
/* Runs until a signal arrives. On failure, prints the error and returns false. */
bool manager_run(struct manager *manager);
void manager_stop(struct manager *manager);

#endif
