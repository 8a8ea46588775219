/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Observes weft's use of the RDMA adapter, and injects faults.
 *
 * A few calls of libibverbs are intercepted, for what Soft-RoCE cannot be made to do. The
 * interception affects only the calling process.
 */
#ifndef WEFT_VERBS_ADAPTER_H
#define WEFT_VERBS_ADAPTER_H

#include <infiniband/verbs.h>

#include "common/node.h"

/* Counts of what this process has asked of the adapter so far. */
struct adapter_counts {
	unsigned int pds;
	unsigned int rc_qps;
	unsigned int ud_qps;
	unsigned int remote_access_qps; /* queue pairs that let a peer do RDMA */
	/* Registrations with remote read access, and with remote write access. */
	unsigned int remote_mrs[2];
	unsigned int failed_mrs; /* registrations that failed */
	unsigned int blocked; /* calls that adapter_block() has held up */
	int live_mrs; /* registrations that exist now */
	uint16_t pkey_index; /* PKey index of the last queue pair */
	uint8_t traffic_class; /* of the last queue pair or address handle to be given a path */
};

struct adapter_counts adapter_counts(void);

/* Puts the last queue pair that was connected into the error state. */
void adapter_break_queue_pair(void);
/*
 * While @wanted, queue pairs connect to a QP number that does not exist, as if the path were cut.
 */
void adapter_use_bad_qpn(bool wanted);
/* Makes the next transition of a queue pair to @state take @duration seconds longer. */
void adapter_stall(enum ibv_qp_state state, double duration);
/*
 * While @wanted, the fabric does not answer: the calls that resolve a peer's address block, and no
 * multicast join completes.
 */
void adapter_block(bool wanted);
/*
 * Intercepts ibv_poll_cq(), which adapter_fail_rdma() needs. Call it before the adapter is opened.
 */
void adapter_watch_completions(void);
/*
 * The next RDMA operation that succeeds is reported as failed, as if its last acknowledgement had
 * been lost. @meanwhile is called after the operation has been carried out, in the thread that
 * polls.
 */
void adapter_fail_rdma(void (*meanwhile)(void));
/* Fakes the port's PKey table with @pkeys, which ends with 0. Every entry maps to the real PKey. */
void adapter_set_pkeys(const uint16_t *pkeys);
/* Makes the next ibv_get_async_event() return an event of @type. */
void adapter_inject_event(enum ibv_event_type type);

/* Returns one of the port's hardware counters, which counts for the whole host. */
uint64_t adapter_counter(const char *name);

#endif
