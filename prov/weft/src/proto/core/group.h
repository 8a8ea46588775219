/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint group: running endpoints that are polled, slept on and served by the service thread
 * as one. They share a poller, and so its descriptors, doorbell and timers.
 *
 * Endpoints that start with the same queues and counters join one group, since reading any of those
 * would progress them all anyway. Threads that have queues of their own therefore share nothing.
 *
 * Threads: the engine lock protects a group's state.
 */
#ifndef WEFT_PROTO_CORE_GROUP_H
#define WEFT_PROTO_CORE_GROUP_H

#include "base/os/service.h"
#include "base/ptr_set.h"
#include "dev/poller.h"
#include "proto/core/engine.h"

/* Two queues, and a counter for each enum weft_cntr_role. */
#define WEFT_BINDINGS_MAX 8

struct weft_ep;
struct weft_wait;

/* What an endpoint is bound to, with NULL for each queue or counter that it lacks. */
struct weft_group_key {
	struct weft_wait *waits[WEFT_BINDINGS_MAX];
};

struct weft_group {
	struct weft_list busy_peers; /* peers with work that progress must do unprompted */
	_Atomic uint32_t polls; /* poll count; shows the service thread that others poll */
	struct weft_poller poller;

	uint64_t rma_requests; /* RMA and atomic requests received from peers */
	struct weft_list active_target_ops; /* peers' unfinished RMA operations */
	struct weft_list rkey_caches; /* the rkey caches of the peers that have one */
	struct weft_list eps;
	struct weft_list mcast_eps; /* the endpoints that have joined a multicast group */
	struct weft_member member;
	struct weft_ptr_set waits; /* the queues and counters that poll the group */
	struct weft_group_key key; /* only compared: the objects may have been closed */
	struct weft_list target_entry; /* in pd->target_groups, or on no list */
	size_t users; /* endpoints that point here; the control mutex protects this */
	struct weft_ep
		*socket_ep; /* a socket endpoint, which shares its group with none; or NULL */
	bool auto_progress; /* FI_PROGRESS_AUTO */
	/* Endpoints that await connection management packets, while the application reads an EQ. */
	_Atomic uint32_t connecting;

	/* The service thread's state. See ep/async_progress.h. */
	struct weft_service_client service;
	_Atomic uint32_t polls_seen; /* polls at the service thread's last check, or postponement */
	uint8_t postponed; /* idle checks in a row that found the engine locked */
	bool peer_asked; /* a peer has asked for progress since the application last polled */
	uint64_t audit_period; /* ns between audits during async progress; grows with each */
	uint64_t rma_requests_seen; /* rma_requests after the last round of async progress */
	uint32_t async_rounds; /* rounds of async progress to run even if the application polls */
	uint64_t idle_check_period; /* ns between checks of polls; 0 during async progress */
	uint64_t lock_busy_since; /* when attempts to lock the engine began to time out; or 0 */
	uint64_t exit_deadline; /* during exit(): when to give up on locking the engine */
};

#endif
