/* SPDX-License-Identifier: BSD-2-Clause */
/* Checked calls to libfabric. */
#ifndef WEFT_BENCHMARKS_OFI_H
#define WEFT_BENCHMARKS_OFI_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <sys/types.h>

#include "benchmarks/backend.h"

#define TRY(call) check((call), #call)

static inline void check(ssize_t ret, const char *call)
{
	if (ret < 0)
		die("%s: %s", call, fi_strerror((int)-ret));
}

/* Repeats @call while it returns -FI_EAGAIN, driving progress. */
#define POST(call) \
	do { \
		ssize_t ret; \
		while ((ret = (call)) == -FI_EAGAIN) \
			backend_progress(); \
		check(ret, #call); \
	} while (0)

/* The objects of the connected libfabric backend, for calls that backend.h lacks. */
struct backend_ofi {
	struct fi_info *info;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *ep;
	const fi_addr_t *addrs;
};

struct backend_ofi backend_ofi(void);
/*
 * Returns the context for one operation posted on those objects, which backend_wait() then waits
 * for.
 */
void *backend_context(void);
/*
 * As backend_progress(), but sleeps for up to @milliseconds until there is a completion. It needs
 * backend_config.sleeps.
 */
void backend_sleep(int milliseconds);

#endif
