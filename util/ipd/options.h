/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-ipd's command line. */
#ifndef IPD_OPTIONS_H
#define IPD_OPTIONS_H

#include <net/if.h>

#include "ipd/address.h"

#define PEERS_MAX 1024

/* The options of one interface. */
struct config {
	char name[IF_NAMESIZE];
	const char *netns; /* network namespace by name or path, or NULL */
	uint16_t pkey; /* 0 means FI_WEFT_PARTITION */
	uint16_t port; /* port number of the control endpoint; 0 means any */
	size_t mtu;
	size_t address_count;
	size_t peer_count;
	struct prefix addresses[ADDRESSES_MAX];
	struct ip_port peers[PEERS_MAX];
};

struct options {
	struct config configs[NETS_MAX];
	size_t count;
	size_t queues; /* 0 means one for each processor */
	const char *user; /* the user to switch to, or NULL */
	bool legacy;
};

/*
 * Parses the command line into the zeroed @options. Returns -1 if the daemon is to run, and
 * otherwise the exit status.
 */
int options_read(struct options *options, int argc, char **argv);

#endif
