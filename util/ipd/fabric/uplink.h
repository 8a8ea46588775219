/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a partition's endpoints depend on: its key file, and the address and link of this host.
 *
 * Threads: the manager's alone, and with no lock held.
 */
#ifndef IPD_FABRIC_UPLINK_H
#define IPD_FABRIC_UPLINK_H

#include <sys/stat.h>

#include "ipd/net.h"
#include "provider.h"

/* It starts as zeros, but for the first three. */
struct uplink {
	const struct provider *provider;
	const struct options *options;
	struct net *net;
	char *key_path; /* NULL without a partition */
	struct stat key; /* when the endpoints were last opened; zeros if it was not there */
	int error; /* of that */
	bool key_refused; /* it was for the key file */
	bool retired; /* the interface is gone, so the net stays closed */
	bool outdated; /* the endpoints are to be opened anew */
};

/* Closes the net and opens it, and says how that went. The workers are stopped. */
bool uplink_reopen(struct uplink *uplink);
void uplink_fini(struct uplink *uplink);

/* Each may find it outdated. */
void uplink_check_key(struct uplink *uplink);
void uplink_check_link(struct uplink *uplink);

#endif
