/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/qp_connector.h"

#include "base/os/thread.h"

void weft_connector_init(struct weft_connector *connector, const struct weft_pd_ref *pd_ref)
{
	*connector = (struct weft_connector){ .pd_ref = pd_ref,
					      .mutex = PTHREAD_MUTEX_INITIALIZER };
	weft_list_init(&connector->queued);
	weft_list_init(&connector->finished);
}

static struct weft_connect_request *pop(struct weft_list *list)
{
	struct weft_list *first = list->next;

	if (weft_list_empty(list))
		return NULL;
	weft_list_remove(first);
	return weft_container(first, struct weft_connect_request, entry);
}

static int execute(const struct weft_connector *connector, struct weft_connect_request *request)
{
	if (request->qp)
		return weft_qp_connect(request->qp, &request->remote);
	request->ah = ibv_create_ah(connector->pd_ref->pd, &request->remote.ah_attr);
	return request->ah ? 0 : -FI_EHOSTUNREACH;
}

static void *work(void *arg)
{
	struct weft_connect_worker *worker = arg;
	struct weft_connector *connector = worker->connector;
	struct weft_connect_request *request;

	pthread_setname_np(pthread_self(), "weft-connect");
	pthread_mutex_lock(&connector->mutex);
	while ((request = pop(&connector->queued))) {
		request->started = true;
		pthread_mutex_unlock(&connector->mutex);
		request->error = execute(connector, request);
		pthread_mutex_lock(&connector->mutex);
		weft_list_append(&connector->finished, &request->entry);
		weft_pd_ref_wake(connector->pd_ref);
	}
	worker->working = false;
	pthread_mutex_unlock(&connector->mutex);
	return NULL;
}

static void join(struct weft_connect_worker *worker)
{
	if (worker->joinable)
		weft_thread_join(worker->thread);
	worker->joinable = false;
}

/*
 * Joins the workers that have finished. Called with the mutex held, which is safe because a worker
 * that has cleared @working never takes the mutex again.
 */
static void join_idle(struct weft_connector *connector)
{
	for (size_t i = 0; i < WEFT_CONNECT_WORKERS; i++) {
		if (!connector->workers[i].working)
			join(&connector->workers[i]);
	}
}

/* Starts one more worker if possible. Returns 0 if any worker runs. Called with the mutex held. */
static int add_worker(struct weft_connector *connector)
{
	struct weft_connect_worker *idle = NULL;
	bool any = false;
	int ret;

	for (size_t i = 0; i < WEFT_CONNECT_WORKERS; i++) {
		if (connector->workers[i].working)
			any = true;
		else
			idle = &connector->workers[i];
	}
	if (!idle)
		return 0;
	join(idle);
	idle->connector = connector;
	ret = weft_thread_start(&idle->thread, work, idle);
	idle->working = idle->joinable = !ret;
	return any ? 0 : ret;
}

int weft_connector_submit(struct weft_connector *connector, struct weft_connect_request *request,
			  bool retry)
{
	int ret;

	pthread_mutex_lock(&connector->mutex);
	ret = add_worker(connector);
	if (!ret)
		weft_list_append(retry ? &connector->queued : connector->queued.next,
				 &request->entry);
	pthread_mutex_unlock(&connector->mutex);
	connector->outstanding += !ret;
	return ret;
}

bool weft_connector_cancel(struct weft_connector *connector, struct weft_connect_request *request)
{
	bool cancelled;

	pthread_mutex_lock(&connector->mutex);
	cancelled = !request->started;
	if (cancelled)
		weft_list_remove(&request->entry);
	pthread_mutex_unlock(&connector->mutex);
	connector->outstanding -= cancelled;
	return cancelled;
}

struct weft_connect_request *weft_connector_take(struct weft_connector *connector)
{
	struct weft_connect_request *request;

	pthread_mutex_lock(&connector->mutex);
	request = pop(&connector->finished);
	join_idle(connector);
	pthread_mutex_unlock(&connector->mutex);
	connector->outstanding -= request != NULL;
	return request;
}

void weft_connector_wait(struct weft_connector *connector)
{
	for (size_t i = 0; i < WEFT_CONNECT_WORKERS; i++)
		join(&connector->workers[i]);
}
