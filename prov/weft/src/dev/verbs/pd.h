/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An open adapter (ibv_context) and a protection domain on it, which all transports of one
 * libfabric domain share.
 *
 * An asynchronous event goes to whichever user reads it first, so that user forwards it to the
 * rest.
 *
 * Threads: any, each with its own struct weft_pd_ref.
 */
#ifndef WEFT_DEV_VERBS_PD_H
#define WEFT_DEV_VERBS_PD_H

#include <errno.h>
#include <rdma/fi_errno.h>

#include "dev/transport.h"
#include "dev/verbs/ib_port.h"

/* One user's reference to the shared context and protection domain. */
struct weft_pd_ref {
	struct ibv_context *context;
	struct ibv_pd *pd; /* NULL while the reference is not open */
	struct weft_ib_port ib_port;

	struct weft_transport *transport;
	struct weft_ib_device *ib_dev;
	struct weft_list entry;
	int async_fd;
	int timer_fd;
	unsigned int pending_actions;
};

/*
 * Chooses an adapter port, and takes a reference to the adapter's protection domain. Adapter events
 * then make transport->alt_control_fd readable.
 */
int weft_pd_ref_open(struct weft_pd_ref *pd_ref, struct weft_transport *transport,
		     const struct weft_ib_hints *hints);
/* Drops the reference, if it is open. The caller has destroyed all that it created in the PD. */
void weft_pd_ref_close(struct weft_pd_ref *pd_ref);
/* Makes the transport's control_fd readable. Any thread may call it while @pd_ref is open. */
void weft_pd_ref_wake(const struct weft_pd_ref *pd_ref);
/*
 * Processes adapter events, after control_fd became readable. Returns false if the adapter port has
 * changed or the CQ, SRQ or adapter has failed; the caller must then reopen.
 */
bool weft_pd_ref_check(struct weft_pd_ref *pd_ref, const struct weft_ib_hints *hints);

/* Returns the negative errno of a failed rdma-core call, or -FI_EIO: not all calls set errno. */
static inline int weft_verbs_errno(void)
{
	return errno ? -errno : -FI_EIO;
}

/*
 * Returns whether the kernel copies pinned pages on fork(). If it does not, registering the
 * application's memory would remove that memory from the application's children.
 */
bool weft_pins_survive_fork(void);

/* Returns the hints for a transport: its IP address, and the PKey of its partition if any. */
struct weft_ib_hints weft_ib_hints_of(const struct weft_transport *transport);

#endif
