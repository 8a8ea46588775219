/* SPDX-License-Identifier: BSD-2-Clause */
/* The thread that serves the control queue, and follows time, netlink and the key files. */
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
	struct nl_sock *monitor; /* of the fabric's namespace */
	int signal_fd; /* a signalfd */
	uint64_t ticks;
};

/* Each has reported its failure. */
bool manager_start(struct manager *manager);
/* Until a signal comes. */
bool manager_run(struct manager *manager);
void manager_stop(struct manager *manager);

#endif
