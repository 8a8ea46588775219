/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Worker threads for the verbs calls that resolve a peer's address.
 *
 * On RoCE, moving a queue pair to RTR and creating an address handle both wait in the kernel for
 * the peer's link address, for a second if it cannot be reached. So neither may run in a progress
 * call or on the service thread. A worker exists only while there are requests.
 *
 * Threads: the caller serializes all calls. Only weft_connector_wait() blocks.
 */
#ifndef WEFT_DEV_VERBS_QP_CONNECTOR_H
#define WEFT_DEV_VERBS_QP_CONNECTOR_H

#include <pthread.h>

#include "dev/verbs/qp.h"

/* For each port. So many unreachable peers at once delay the set-up of others, which use udp. */
#define WEFT_CONNECT_WORKERS 8

/* From its submission until it is taken or cancelled, the caller may touch only its owner. */
struct weft_connect_request {
	void *owner;
	struct weft_qp *qp; /* to be connected; or NULL to create an address handle */
	struct weft_remote_qp remote;

	struct ibv_ah *ah;
	int error;

	struct weft_list entry;
	bool started;
};

struct weft_connector {
	const struct weft_pd_ref *pd_ref;
	size_t outstanding; /* requests; the tenancy and their queue pairs must outlast them */

	pthread_mutex_t mutex; /* the rest */
	struct weft_list queued;
	struct weft_list finished;
	struct weft_connect_worker {
		struct weft_connector *connector;
		pthread_t thread;
		bool joinable;
		bool working; /* it will look at the queue again */
	} workers[WEFT_CONNECT_WORKERS];
};

void weft_connector_init(struct weft_connector *connector, const struct weft_pd_ref *pd_ref);
/*
 * When the request finishes, the tenancy is woken. A @retry queues behind all first attempts. Fails
 * only if no thread can be started.
 */
int weft_connector_submit(struct weft_connector *connector, struct weft_connect_request *request,
			  bool retry);
/* False if a worker has started it. It then still has to be taken. */
bool weft_connector_cancel(struct weft_connector *connector, struct weft_connect_request *request);
/* A request that has finished, or NULL. */
struct weft_connect_request *weft_connector_take(struct weft_connector *connector);
/* Waits until all requests have finished and no worker is left. */
void weft_connector_wait(struct weft_connector *connector);

#endif
