/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-ipd: start-up and shutdown. */
#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "ipd/manager.h"
#include "ipd/privilege.h"
#include "ipd/stats.h"
#include "log_capture.h"

/* Limit on the default number of queues: each queue costs a connection to every peer. */
#define QUEUES_DEFAULT_MAX 16
/*
 * malloc's trim threshold. It is high because send buffers are allocated and freed by the megabyte.
 */
#define HEAP_KEPT (16 << 20)

static struct options options;
static struct provider provider;
static struct net nets[NETS_MAX];
static struct stats stats[NETS_MAX];
static struct manager manager = { .shared.lock = PTHREAD_MUTEX_INITIALIZER, .nets = nets };
static struct shared *const shared = &manager.shared;

static bool prepare_process(void)
{
	struct rlimit files;
	sigset_t signals;

	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGPIPE, SIG_IGN);
	mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
	/* Linger only briefly: all queues stall while endpoints close, and IP tolerates loss. */
	setenv("FI_WEFT_LINGER_MS", "20", 0);
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	manager.signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	shared->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	manager.monitor = monitor_open();
	return (manager.signal_fd >= 0 && shared->wake_fd >= 0 && manager.monitor) ||
	       !fail("cannot start: %s", strerror(errno));
}

static uint16_t pkey_of(size_t index)
{
	const uint16_t pkey = options.configs[index].pkey;

	return pkey ? pkey : provider.partitions->default_pkey(provider.fabric);
}

static bool partitions_differ(void)
{
	for (size_t i = 0; i < options.count; i++) {
		for (size_t j = 0; j < i; j++) {
			if (pkey_of(i) == pkey_of(j))
				return !fail("%s and %s need a --partition each, and not the same",
					     options.configs[j].name, options.configs[i].name);
		}
	}
	return true;
}

static void fall_back_to_legacy(const char *missing_feature)
{
	print_line("%s, so this runs as with --legacy", missing_feature);
	shared->legacy = true;
	shared->queue_count = 1;
}

static bool choose_queues(void)
{
	struct fi_info *info = NULL;
	char errmsg[TEXT_MAX];
	cpu_set_t processors;
	size_t endpoints;
	int ret;

	shared->legacy = options.legacy;
	shared->queue_count = options.legacy ? 1 : options.queues;
	if (!shared->queue_count)
		shared->queue_count = sched_getaffinity(0, sizeof(processors), &processors) ?
					      QUEUES_DEFAULT_MAX :
					      MIN((size_t)CPU_COUNT(&processors),
						  QUEUES_DEFAULT_MAX);
	log_capture_begin();
	ret = queue_getinfo(true, NULL, &info);
	log_capture_end(errmsg);
	if (ret)
		return !fail("weft offers no datagram endpoint with multicast: %s",
			     *errmsg ? errmsg : fi_strerror(-ret));
	endpoints = info->domain_attr->ep_cnt;
	fi_freeinfo(info);
	if (shared->queue_count > 1 && endpoints < options.count * (shared->queue_count + 1)) {
		snprintf(errmsg, sizeof(errmsg),
			 "weft can open only %zu endpoints, too few for %zu queues (see "
			 "FI_WEFT_PORT_RANGE and ulimit -n)",
			 endpoints, shared->queue_count);
		fall_back_to_legacy(errmsg);
	}
	return true;
}

static void close_interfaces(void)
{
	for (size_t i = 0; i < options.count; i++)
		interface_close(&nets[i].interface);
}

static bool open_each_interface(const char **missing_feature)
{
	for (size_t i = 0; i < options.count; i++) {
		if (!interface_open(&nets[i].interface, &options.configs[i], shared->queue_count,
				    !shared->legacy, missing_feature))
			return false;
	}
	return true;
}

static bool open_interfaces(void)
{
	const char *missing_feature = NULL;

	if (open_each_interface(&missing_feature))
		return true;
	if (!missing_feature)
		return false;
	close_interfaces();
	fall_back_to_legacy(missing_feature);
	missing_feature = NULL;
	return open_each_interface(&missing_feature);
}

static int open_queues(void)
{
	int ret = queue_open(&shared->control, provider.fabric, true);

	manager.count = options.count;
	for (size_t i = 0; !ret && i < shared->queue_count; i++) {
		ret = queue_open(&shared->queues[i], provider.fabric, false);
		if (!ret)
			ret = worker_open(&manager.workers[i], shared, i, nets, options.count);
	}
	for (size_t i = 0; !ret && i < options.count; i++) {
		net_init(&nets[i], shared, &options.configs[i], pkey_of(i));
		manager.uplinks[i] = (struct uplink){ .provider = &provider,
						      .options = &options,
						      .net = &nets[i] };
		ret = stats_publish(&stats[i], &provider, &nets[i]);
	}
	return ret;
}

static void close_queues(void)
{
	for (size_t i = 0; i < options.count; i++) {
		stats_unpublish(&stats[i]);
		uplink_fini(&manager.uplinks[i]);
	}
	for (size_t i = 0; i < shared->queue_count; i++) {
		if (manager.workers[i])
			worker_close(manager.workers[i]);
		queue_close(&shared->queues[i]);
	}
	queue_close(&shared->control);
}

/* Sends @state to systemd, by the protocol of sd_notify(3). */
static void notify_systemd(const char *state)
{
	const char *path = getenv("NOTIFY_SOCKET");
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	const size_t len = path ? strlen(path) : 0;
	int fd;

	if (!len || len > sizeof(name.sun_path))
		return;
	memcpy(name.sun_path, path, len);
	if (*path == '@')
		*name.sun_path = '\0';
	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	sendto(fd, state, strlen(state), MSG_DONTWAIT, (const struct sockaddr *)&name,
	       (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len));
	close(fd);
}

static bool run_daemon(void)
{
	const int ret = open_queues();
	bool ok = !ret && manager_start(&manager);

	if (ok) {
		print_line("ready, with %zu %s and %s offloads", shared->queue_count,
			   shared->queue_count == 1 ? "queue" : "queues",
			   shared->legacy ? "no" : "all");
		notify_systemd("READY=1");
		ok = manager_run(&manager);
	}
	if (ret)
		fail("cannot open the queues: %s", fi_strerror(-ret));
	else
		manager_stop(&manager);
	close_queues();
	return ok;
}

int main(int argc, char **argv)
{
	const int status = options_read(&options, argc, argv);
	char errmsg[TEXT_MAX];
	bool ok;

	if (status >= 0)
		return status;
	if (!prepare_process())
		return EXIT_FAILURE;
	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	ok = partitions_differ() && choose_queues() && open_interfaces() &&
	     drop_privileges(&provider, options.user) && run_daemon();
	close_interfaces();
	provider_close(&provider);
	monitor_close(manager.monitor);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
