/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Monitors what a partition's endpoints depend on: the key file, and this host's address and link
 * on the fabric.
 *
 * Threads: only the manager, with no lock held.
 */
#ifndef IPD_FABRIC_UPLINK_H
#define IPD_FABRIC_UPLINK_H

#include <sys/stat.h>

#include "ipd/net.h"
#include "provider.h"

/* Initialize @provider, @options and @net, and the rest to zeros. */
struct uplink {
	const struct provider *provider;
	const struct options *options;
	struct net *net;
	char *key_path; /* NULL without a partition */
	struct stat key; /* the key file when the endpoints were last opened; zeros if missing */
	int error; /* result of the last attempt to open the endpoints */
	bool key_refused; /* that attempt failed on the key file */
	bool retired; /* the interface is gone, so the endpoints stay closed */
	bool outdated; /* the endpoints must be reopened */
};

/*
 * Closes and reopens the partition's endpoints, and logs the result. Returns whether they are open.
 * The workers must be stopped.
 */
bool uplink_reopen(struct uplink *uplink);
void uplink_fini(struct uplink *uplink);

/* Both set uplink->outdated if the key file or the fabric address has changed. */
void uplink_check_key(struct uplink *uplink);
void uplink_check_link(struct uplink *uplink);

#endif
