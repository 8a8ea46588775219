/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An open adapter and a protection domain on it, which all the ports of one weft domain share.
 *
 * The adapter tells its events to whoever reads first, so that one passes them on to all.
 *
 * Threads: any, each with a tenancy of its own.
 */
#ifndef WEFT_DEV_VERBS_PD_H
#define WEFT_DEV_VERBS_PD_H

#include <errno.h>
#include <rdma/fi_errno.h>

#include "dev/transport.h"
#include "dev/verbs/ib_port.h"

/* One user's hold on it. */
struct weft_pd_ref {
	struct ibv_context *context;
	struct ibv_pd *pd; /* NULL unless it has begun */
	struct weft_ib_port ib_port;

	struct weft_transport *transport;
	struct weft_ib_device *ib_dev;
	struct weft_list entry;
	int async_fd;
	int timer_fd;
	unsigned int pending_actions;
};

/* Chooses a berth. Events then make port->control_fd readable, with the pointer of port->net. */
int weft_pd_ref_open(struct weft_pd_ref *pd_ref, struct weft_transport *transport,
		     const struct weft_ib_hints *hints);
/* All that was made in the protection domain has been destroyed. It need not have begun. */
void weft_pd_ref_close(struct weft_pd_ref *pd_ref);
/* Makes such an event. Any thread may call it while the tenancy lasts. */
void weft_pd_ref_wake(const struct weft_pd_ref *pd_ref);
/* Follows such an event. False if the berth has changed, or the queues on it may be of no use. */
bool weft_pd_ref_check(struct weft_pd_ref *pd_ref, const struct weft_ib_hints *hints);

/* Follows a call into the libraries that has failed. Not all of them set errno. */
static inline int weft_verbs_errno(void)
{
	return errno ? -errno : -FI_EIO;
}

/* Where they do not, registering the program's memory would take it from its children. */
bool weft_pins_survive_fork(void);

/* What the port would like of any adapter. */
struct weft_ib_hints weft_ib_hints_of(const struct weft_transport *transport);

#endif
