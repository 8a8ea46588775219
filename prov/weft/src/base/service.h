/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The background thread that serves endpoints. It exists while it has clients, blocks all signals,
 * and sleeps until a client's descriptor is readable or its time has come.
 *
 * Locks: run() is called with the service's own lock held and may take others, so nothing that
 *        run() takes may be held while joining or leaving.
 */
#ifndef WEFT_BASE_SERVICE_H
#define WEFT_BASE_SERVICE_H

#include "base/list.h"

enum weft_service_event {
	WEFT_SERVICE_CONTROL = 1 << 0,
	WEFT_SERVICE_DATA = 1 << 1,
	WEFT_SERVICE_TIME = 1 << 2,
};

struct weft_service_client {
	void (*run)(struct weft_service_client *client, unsigned int events);
	int control_fd; /* watched from weft_service_watch_control() on; or negative */
	int data_fd; /* watched for one event after each weft_service_watch_data() */
	uint64_t due; /* run() sets the next */

	struct weft_list link;
};

int weft_service_join(struct weft_service_client *client);
/* When it returns, run() is not running and will not be called again. */
void weft_service_leave(struct weft_service_client *client);
void weft_service_watch_control(struct weft_service_client *client);
/* For run() alone. */
void weft_service_watch_data(struct weft_service_client *client, bool watch);

/* Between these no client's run() is running. They take and give the service's lock. */
void weft_service_pause(void);
void weft_service_resume(void);

/* Ends the thread although clients remain, because the process is ending. */
void weft_service_fini(void);
void weft_service_reset_in_child(void);

#endif
