/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/service.h"

#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/thread.h"

#define CLIENT(node) weft_container(node, struct weft_service_client, entry)
#define BATCH 32
/* At exit, clients are drained at least this often. */
#define DRAIN_PERIOD (10 * WEFT_MS)
/*
 * The exiting thread gives up after EXIT_WAITS_MAX consecutive waits of EXIT_WAIT in which the
 * service thread made no progress.
 */
#define EXIT_WAIT (100 * WEFT_MS)
#define EXIT_WAITS_MAX 50

static struct {
	pthread_mutex_t life; /* serializes starting and stopping the thread; taken before mutex */
	pthread_mutex_t mutex; /* protects the client list */
	struct weft_list clients;
	pthread_t thread;
	/* Process that has the thread; a vfork() child shares this structure but not the thread. */
	pid_t pid;
	atomic_bool running;
	atomic_bool exiting;
	atomic_uint heartbeat; /* counts calls of drain() and end(), to show progress at exit */
	int epoll;
	int changed; /* eventfd, set when clients, running or exiting changes */
	int timer; /* timerfd for the clients' earliest deadline; mutex protects its setting */
	_Atomic uint64_t timer_expiry;
	_Atomic uint64_t postponed_at; /* when a client last had the timer postponed */
} service = {
	.life = PTHREAD_MUTEX_INITIALIZER,
	.mutex = PTHREAD_MUTEX_INITIALIZER,
	.clients = { &service.clients, &service.clients },
	.epoll = -1,
	.changed = -1,
	.timer = -1,
};

static _Thread_local bool ends_service;

/*
 * Returns the WEFT_SERVICE_* bits of @client's descriptors in @events. An epoll event may outlive
 * its client, so its pointer is only compared, never dereferenced.
 */
static unsigned int events_of(const struct weft_service_client *client,
			      const struct epoll_event *events, int count)
{
	unsigned int found = 0;

	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &client->control_fd)
			found |= WEFT_SERVICE_CONTROL;
		else if (events[i].data.ptr == &client->data_fd)
			found |= WEFT_SERVICE_DATA;
	}
	return found;
}

static void mute(struct weft_service_client *client)
{
	weft_epoll_set(service.epoll, EPOLL_CTL_DEL, client->control_fd, 0, NULL);
	weft_epoll_set(service.epoll, EPOLL_CTL_DEL, client->data_fd, 0, NULL);
	client->muted = true;
}

/* Calls every client's drain(). Returns whether all have finished. */
static bool drain_clients(void)
{
	bool drained = true;

	weft_list_each(node, &service.clients) {
		struct weft_service_client *client = CLIENT(node);

		if (client->drain)
			drained &= client->drain(client);
		else if (!client->muted)
			mute(client);
		service.heartbeat++;
	}
	return drained;
}

static void end_clients(void)
{
	weft_list_each(node, &service.clients) {
		if (CLIENT(node)->end)
			CLIENT(node)->end(CLIENT(node));
		mute(CLIENT(node));
		service.heartbeat++;
	}
}

/*
 * Runs the clients that have an event or are due. Returns the earliest time at which a client is
 * next due.
 */
static uint64_t run_clients(const struct epoll_event *events, int count)
{
	const uint64_t now = weft_now();
	uint64_t next = WEFT_NEVER;

	weft_list_each(node, &service.clients) {
		struct weft_service_client *client = CLIENT(node);
		const unsigned int found = events_of(client, events, count) |
					   (client->due <= now ? WEFT_SERVICE_TIME : 0);

		if (client->muted || service.exiting)
			continue;
		if (found)
			client->run(client, found);
		next = weft_min(next, client->due);
	}
	return next;
}

static void set_timer(uint64_t when)
{
	/* A time of 0 would stop the timer. */
	const struct itimerspec once = { .it_value = weft_timespec(when == WEFT_NEVER ? 0 :
											when | 1) };

	service.timer_expiry = when;
	timerfd_settime(service.timer, TFD_TIMER_ABSTIME, &once, NULL);
}

/* Walks all clients, so it is done only a few times in each postponement, whatever their number. */
static void postpone_timer(uint64_t now, uint64_t postponement)
{
	uint64_t next = WEFT_NEVER;

	if (now - service.postponed_at < postponement / 4 || pthread_mutex_trylock(&service.mutex))
		return;
	service.postponed_at = now;
	weft_list_each(node, &service.clients) {
		if (!CLIENT(node)->muted)
			next = weft_min(next, CLIENT(node)->due);
	}
	if (next > service.timer_expiry && !service.exiting)
		set_timer(next);
	pthread_mutex_unlock(&service.mutex);
}

bool weft_service_postpone(struct weft_service_client *client)
{
	const uint64_t postponement = client->postponement;
	const uint64_t now = postponement ? weft_now() : 0;

	if (postponement && client->due < now + postponement)
		client->due = now + 2 * postponement;
	if (postponement && service.timer_expiry < now + postponement)
		postpone_timer(now, postponement);
	return postponement;
}

void weft_service_schedule(struct weft_service_client *client, uint64_t when)
{
	client->due = when;
	/* The mutex's holder may be waiting for a lock that the caller holds. */
	if (pthread_mutex_trylock(&service.mutex)) {
		weft_event_set(service.changed);
		return;
	}
	if (when < service.timer_expiry)
		set_timer(when);
	pthread_mutex_unlock(&service.mutex);
}

static void *service_thread(void *unused)
{
	struct epoll_event events[BATCH];
	int count = 0;

	pthread_setname_np(pthread_self(), "weft");
	/*
	 * This thread may sleep in a lock's back-off while owners are kept out, and the default
	 * timer slack is longer than that sleep.
	 */
	prctl(PR_SET_TIMERSLACK, WEFT_US);
	pthread_mutex_lock(&service.mutex);
	for (;;) {
		uint64_t next;

		for (int i = 0; i < count; i++) {
			if (!events[i].data.ptr)
				weft_event_clear(service.changed);
		}
		/*
		 * Test running after clearing the eventfd, so that a request to stop is not lost.
		 */
		if (!service.running)
			break;
		/* Wait out a pending fork before starting any work. */
		weft_fork_block();
		weft_fork_unblock();
		if (!service.exiting)
			next = run_clients(events, count);
		else if (!drain_clients())
			next = weft_now() + DRAIN_PERIOD;
		else
			break;
		/* Setting a timer that has expired also clears it. */
		if (next != service.timer_expiry || next <= weft_now())
			set_timer(next);
		pthread_mutex_unlock(&service.mutex);
		count = epoll_wait(service.epoll, events, BATCH, -1);
		pthread_mutex_lock(&service.mutex);
	}
	if (service.exiting)
		end_clients();
	pthread_mutex_unlock(&service.mutex);
	return NULL;
}

static int spawn(void)
{
	int ret;

	service.pid = getpid();
	service.exiting = false;
	service.running = true;
	ret = weft_thread_start(&service.thread, service_thread, NULL);
	if (ret)
		service.running = false;
	return ret;
}

static void close_descriptors(void)
{
	weft_fd_close(&service.timer);
	weft_fd_close(&service.changed);
	weft_fd_close(&service.epoll);
}

static int start(void)
{
	int ret;

	service.epoll = weft_epoll_open();
	service.changed = service.epoll < 0 ? service.epoll : weft_event_open();
	service.timer = service.changed < 0 ? service.changed : weft_timer_open();
	service.timer_expiry = WEFT_NEVER;
	ret = service.timer < 0 ?
		      service.timer :
		      weft_epoll_set(service.epoll, EPOLL_CTL_ADD, service.changed, EPOLLIN, NULL);
	if (!ret)
		ret = weft_epoll_set(service.epoll, EPOLL_CTL_ADD, service.timer, EPOLLIN,
				     &service.timer);
	if (!ret)
		ret = spawn();
	if (ret)
		close_descriptors();
	return ret;
}

static void stop(void)
{
	if (!atomic_exchange(&service.running, false))
		return;
	weft_event_set(service.changed);
	pthread_join(service.thread, NULL);
	close_descriptors();
}

static void remove_client(struct weft_service_client *client)
{
	pthread_mutex_lock(&service.mutex);
	mute(client);
	weft_list_detach(&client->entry);
	pthread_mutex_unlock(&service.mutex);
	if (weft_list_empty(&service.clients))
		stop();
}

static int add_client(struct weft_service_client *client)
{
	int ret;

	pthread_mutex_lock(&service.mutex);
	client->muted = false;
	weft_list_append(&service.clients, &client->entry);
	ret = weft_epoll_set(service.epoll, EPOLL_CTL_ADD, client->data_fd, 0, &client->data_fd);
	if (!ret && client->control_fd >= 0)
		ret = weft_epoll_set(service.epoll, EPOLL_CTL_ADD, client->control_fd, 0,
				     &client->control_fd);
	weft_event_set(service.changed);
	pthread_mutex_unlock(&service.mutex);
	if (ret)
		remove_client(client);
	return ret;
}

int weft_service_join(struct weft_service_client *client)
{
	int ret;

	pthread_mutex_lock(&service.life);
	ret = service.running ? 0 : start();
	if (!ret)
		ret = add_client(client);
	pthread_mutex_unlock(&service.life);
	return ret;
}

void weft_service_leave(struct weft_service_client *client)
{
	pthread_mutex_lock(&service.life);
	remove_client(client);
	pthread_mutex_unlock(&service.life);
}

void weft_service_mute(struct weft_service_client *client)
{
	pthread_mutex_lock(&service.mutex);
	mute(client);
	pthread_mutex_unlock(&service.mutex);
}

void weft_service_watch_control(struct weft_service_client *client, bool watch)
{
	weft_epoll_set(service.epoll, EPOLL_CTL_MOD, client->control_fd, watch ? EPOLLIN : 0,
		       &client->control_fd);
}

void weft_service_watch_data(struct weft_service_client *client, bool watch)
{
	weft_epoll_set(service.epoll, EPOLL_CTL_MOD, client->data_fd,
		       watch ? EPOLLIN | EPOLLONESHOT : 0, &client->data_fd);
}

void weft_service_pause(void)
{
	pthread_mutex_lock(&service.mutex);
}

void weft_service_resume(void)
{
	pthread_mutex_unlock(&service.mutex);
}

static struct timespec real_time_after(uint64_t wait)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return weft_timespec((uint64_t)now.tv_sec * WEFT_SECOND + (uint64_t)now.tv_nsec + wait);
}

/*
 * Joins the service thread, or returns false if it is stuck. Waits are counted rather than timed,
 * so that a SIGSTOP of the whole process is not mistaken for a hang.
 */
static bool join_unless_stuck(void)
{
	unsigned int heartbeat = service.heartbeat;

	for (int waits = 0; waits < EXIT_WAITS_MAX; waits++) {
		const struct timespec deadline = real_time_after(EXIT_WAIT);

		if (!pthread_timedjoin_np(service.thread, NULL, &deadline))
			return true;
		if (service.heartbeat != heartbeat)
			waits = 0;
		heartbeat = service.heartbeat;
	}
	return false;
}

static bool drain_and_join(void)
{
	bool joined;

	ends_service = true;
	service.exiting = true;
	weft_event_set(service.changed);
	joined = join_unless_stuck();
	service.running = false;
	return joined;
}

/* Leaving a stuck service thread running is safe, because the library is never unmapped. */
void weft_service_fini(void)
{
	const struct timespec deadline = real_time_after(EXIT_WAITS_MAX * EXIT_WAIT);
	int cancel_state;
	bool stuck;

	if (!service.running || service.pid != getpid())
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	stuck = pthread_mutex_timedlock(&service.life, &deadline);
	if (!stuck) {
		stuck = service.running && !drain_and_join();
		pthread_mutex_unlock(&service.life);
	}
	if (stuck)
		weft_warn_always(
			"exit() has interrupted the holder of a lock that weft needs: any messages "
			"that have not been delivered yet are lost\n");
	pthread_setcancelstate(cancel_state, NULL);
}

bool weft_service_ended_by_other(void)
{
	return service.exiting && !ends_service;
}

void weft_service_reset_in_child(void)
{
	pthread_mutex_init(&service.life, NULL);
	pthread_mutex_init(&service.mutex, NULL);
	weft_list_init(&service.clients);
	service.running = false;
	service.exiting = false;
	service.epoll = -1;
	service.changed = -1;
	service.timer = -1;
}
