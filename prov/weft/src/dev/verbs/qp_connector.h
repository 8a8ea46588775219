/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Worker threads for the verbs calls that resolve a peer's address.
 *
 * On RoCE, moving a queue pair to RTR and creating an address handle both wait in the kernel for
 * the peer's MAC address, for a second if the peer is unreachable. So neither may run in a progress
 * call or on the service thread. A worker exists only while there are requests.
 *
 * Threads: the caller serializes all calls. Only weft_connector_wait() blocks.
 */
#ifndef WEFT_DEV_VERBS_QP_CONNECTOR_H
#define WEFT_DEV_VERBS_QP_CONNECTOR_H

#include <pthread.h>

#include "dev/verbs/qp.h"

/*
 * Workers per transport. If this many peers are unreachable at once, queue-pair set-up for other
 * peers is delayed, and they use udp meanwhile.
 */
#define WEFT_CONNECT_WORKERS 8

/* From submission until the request is taken or cancelled, the caller may touch only @owner. */
struct weft_connect_request {
	void *owner;
	struct weft_qp *qp; /* RC queue pair to connect, or NULL to create an address handle */
	struct weft_remote_qp remote;

	struct ibv_ah *ah;
	int error;

	struct weft_list entry;
	bool started;
};

struct weft_connector {
	const struct weft_pd_ref *pd_ref;
	size_t outstanding; /* requests not yet taken; pd_ref and their QPs must outlive them */

	pthread_mutex_t mutex; /* protects the fields below */
	struct weft_list queued;
	struct weft_list finished;
	struct weft_connect_worker {
		struct weft_connector *connector;
		pthread_t thread;
		bool joinable;
		bool working; /* the thread will check the queue again before it exits */
	} workers[WEFT_CONNECT_WORKERS];
};

void weft_connector_init(struct weft_connector *connector, const struct weft_pd_ref *pd_ref);
/*
 * Queues @request; weft_pd_ref_wake() is called when it finishes. A @retry queues behind all first
 * attempts. Fails only if no thread can be started.
 */
int weft_connector_submit(struct weft_connector *connector, struct weft_connect_request *request,
			  bool retry);
/* Returns false if a worker has already started @request, which must then still be taken. */
bool weft_connector_cancel(struct weft_connector *connector, struct weft_connect_request *request);
/* Removes and returns a finished request, or NULL if there is none. */
struct weft_connect_request *weft_connector_take(struct weft_connector *connector);
/* Waits until all requests have finished and no worker is left. */
void weft_connector_wait(struct weft_connector *connector);

#endif
