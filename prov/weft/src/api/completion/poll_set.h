/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Poll sets: one fi_poll() call progresses several of a domain's completion queues and counters.
 *
 * Threads: fi_poll() counts as a data call on each member.
 * Locks:   in order, the domain's control mutex, the set's mutex, an engine.
 */
#ifndef WEFT_API_COMPLETION_POLL_SET_H
#define WEFT_API_COMPLETION_POLL_SET_H

#include <rdma/fi_domain.h>

int weft_pollset_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **fid);

#endif
