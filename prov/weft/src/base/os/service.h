/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The service thread, which does background work for its clients, such as endpoints. It exists
 * while it has clients, blocks all signals, and sleeps until a client's descriptor is readable or
 * its deadline has come.
 *
 * Locks: run() is called with the service's mutex held and may take other locks, so no lock that
 *        run() takes may be held across weft_service_join() or weft_service_leave().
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
	 * Optional. At exit, drain() is called instead of run() until it returns true for all
	 * clients in one round. Then end() is called once.
	 */
	bool (*drain)(struct weft_service_client *client);
	void (*end)(struct weft_service_client *client);
	int control_fd; /* polled after weft_service_watch_control(); or negative */
	int data_fd; /* polled for one event after each weft_service_watch_data() */
	_Atomic uint64_t due; /* time at which run() is next called; run() updates it */
	_Atomic uint64_t postponement; /* for weft_service_postpone(), in ns; run() updates it */

	bool muted;
	struct weft_list entry;
};

int weft_service_join(struct weft_service_client *client);
/* Removes @client. On return, its run() is not running and will not be called again. */
void weft_service_leave(struct weft_service_client *client);
/*
 * Stops calls of run() as weft_service_leave() does, but @client stays registered and its drain()
 * is still called at exit.
 */
void weft_service_mute(struct weft_service_client *client);
void weft_service_watch_control(struct weft_service_client *client, bool watch);
/* Arms or disarms polling of data_fd for one event. Call only from run(). */
void weft_service_watch_data(struct weft_service_client *client, bool watch);

/*
 * Keeps @client's deadline at least its postponement away, and at most twice that, without waking
 * the thread. Returns false, having done nothing, if the postponement is 0. Any lock may be held.
 */
bool weft_service_postpone(struct weft_service_client *client);
/* Sets client->due from any thread, for a client that has joined. */
void weft_service_schedule(struct weft_service_client *client, uint64_t when);

/* Take and release the service's mutex, so that no client's run() executes in between. */
void weft_service_pause(void);
void weft_service_resume(void);

/*
 * At process exit, makes the service thread drain and end all its clients together. May be called
 * from a signal handler that has interrupted the holder of any lock, including malloc()'s. So the
 * caller does none of the work itself, and stops waiting if the service thread is stuck.
 */
void weft_service_fini(void);
/* Returns whether another thread has called weft_service_fini(). */
bool weft_service_ended_by_other(void);
void weft_service_reset_in_child(void);

#endif
