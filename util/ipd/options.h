/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line. */
#ifndef IPD_OPTIONS_H
#define IPD_OPTIONS_H

#include <net/if.h>

#include "ipd/address.h"

#define PEERS_MAX 1024

/* What it says of one interface. */
struct config {
	char name[IF_NAMESIZE];
	const char *netns; /* or NULL */
	uint16_t pkey; /* or 0 for FI_WEFT_PARTITION's */
	uint16_t port; /* or 0 for any */
	size_t mtu;
	size_t address_count;
	size_t peer_count;
	struct prefix addresses[ADDRESSES_MAX];
	struct ip_port peers[PEERS_MAX];
};

struct options {
	struct config configs[NETS_MAX];
	size_t count;
	size_t queues; /* or 0 for one to a processor */
	const char *user; /* or NULL */
	bool legacy;
};

/* @options starts as zeros. Returns -1 if the daemon is to run, and otherwise its exit status. */
int options_read(struct options *options, int argc, char **argv);

#endif
