/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The background thread that serves endpoints. It exists while it has clients, blocks all signals,
 * and sleeps until a client's descriptor is readable or its time has come.
 *
 * Locks: run() is called with the service's own lock held and may take others, so nothing that
 *        run() takes may be held while joining or leaving.
 */
#ifndef WEFT_BASE_OS_SERVICE_H
#define WEFT_BASE_OS_SERVICE_H

#include "base/list.h"

enum weft_service_event {
	WEFT_SERVICE_CONTROL = 1 << 0,
	WEFT_SERVICE_DATA = 1 << 1,
	WEFT_SERVICE_TIME = 1 << 2,
};

struct weft_service_client {
	void (*run)(struct weft_service_client *client, unsigned int events);
	/*
	 * Optional. At exit drain() takes the place of run(), until it returns true for all clients
	 * in one round. Then end() is called once.
	 */
	bool (*drain)(struct weft_service_client *client);
	void (*end)(struct weft_service_client *client);
	int control_fd; /* watched from weft_service_watch_control() on; or negative */
	int data_fd; /* watched for one event after each weft_service_watch_data() */
	uint64_t due; /* run() sets the next */

	bool muted;
	struct weft_list entry;
};

int weft_service_join(struct weft_service_client *client);
/* When it returns, run() is not running and will not be called again. */
void weft_service_leave(struct weft_service_client *client);
/* The same, but it stays a client, and drain() is still called at exit. */
void weft_service_mute(struct weft_service_client *client);
void weft_service_watch_control(struct weft_service_client *client, bool watch);
/* For run() alone. */
void weft_service_watch_data(struct weft_service_client *client, bool watch);

/* Between these no client's run() is running. They take and give the service's lock. */
void weft_service_pause(void);
void weft_service_resume(void);

/*
 * The process is ending: has the thread drain and end its clients, all at once. It may be called
 * from a signal handler that has interrupted the holder of any lock, the allocator's included. So
 * the caller does none of the work, and gives up on a thread that is stuck.
 */
void weft_service_fini(void);
/* Whether another thread has called that. */
bool weft_service_ended_by_other(void);
void weft_service_reset_in_child(void);

#endif
