/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Poll sets: one call drives some of a domain's completion queues and counters.
 *
 * Threads: fi_poll() is a data call on each member.
 * Order:   the domain's control mutex, the set's mutex, an engine.
 */
#ifndef WEFT_API_COMPLETION_POLL_SET_H
#define WEFT_API_COMPLETION_POLL_SET_H

#include <rdma/fi_domain.h>

int weft_pollset_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **fid);

#endif
