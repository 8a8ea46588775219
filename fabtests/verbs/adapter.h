/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RDMA adapter as weft sees it, with faults to order.
 *
 * A few calls of libibverbs are intercepted, for what Soft-RoCE cannot be made to do. All is for
 * the calling process alone.
 */
#ifndef WEFT_VERBS_ADAPTER_H
#define WEFT_VERBS_ADAPTER_H

#include <infiniband/verbs.h>

#include "common/node.h"

/* So far. */
struct adapter_counts {
	unsigned int domains;
	unsigned int reliable; /* queue pairs */
	unsigned int unreliable;
	unsigned int exposed; /* queue pairs that let a peer do RDMA */
	unsigned int granted[2]; /* registrations for a peer to read, and to write */
	unsigned int refused; /* registrations */
	unsigned int blocked; /* calls, by adapter_block() */
	int registered; /* now */
	uint16_t pkey_index; /* of the last queue pair */
	uint8_t traffic_class; /* of the last path, in a queue pair or an address handle */
};

struct adapter_counts adapter_counts(void);

/* Puts the last queue pair that was connected into the error state. */
void adapter_break_queue_pair(void);
/* Has queue pairs connect to a number that nobody has, as if the path were cut. */
void adapter_use_bad_qpn(bool wanted);
/* Has the next change of a queue pair to @state take @duration seconds more. */
void adapter_stall(enum ibv_qp_state state, double duration);
/*
 * While this is wanted, the fabric answers nothing: the calls that resolve a peer's address block,
 * and no join of a group ends.
 */
void adapter_block(bool wanted);
/* Comes before the adapter is opened, and lets adapter_fail_rdma() see its completions. */
void adapter_watch_completions(void);
/*
 * The next RDMA operation that succeeds is reported as failed, as if its last acknowledgement had
 * been lost. @meanwhile is called after it has been carried out, in the thread that polls.
 */
void adapter_fail_rdma(void (*meanwhile)(void));
/* Gives the port this table of PKeys, which ends with 0. They all stand for its real one. */
void adapter_set_pkeys(const uint16_t *pkeys);
/* Has the adapter report an event, when it is next asked. */
void adapter_inject_event(enum ibv_event_type type);

/* One of the port's hardware counters, for the whole host. */
uint64_t adapter_counter(const char *name);

#endif
