/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-ipd: putting the daemon together, and taking it apart. */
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

#include "complaints.h"
#include "manager.h"
#include "privilege.h"
#include "tallies.h"

/* Each costs a connection to every peer. */
#define QUEUES_USUAL_MAX 16
/* Parcels come and go by the megabyte. */
#define HEAP_KEPT (16 << 20)

static struct options options;
static struct provider provider;
static struct net nets[NETS_MAX];
static struct tallies tallies[NETS_MAX];
static struct manager manager = { .site.lock = PTHREAD_MUTEX_INITIALIZER, .nets = nets };
static struct site *const site = &manager.site;

static bool prepare_process(void)
{
	struct rlimit files;
	sigset_t signals;

	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGPIPE, SIG_IGN);
	mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
	/* All queues stand still while endpoints close, and IP does not mind a loss. */
	setenv("FI_WEFT_LINGER_MS", "20", 0);
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	manager.signals = signalfd(-1, &signals, SFD_CLOEXEC);
	site->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	manager.news = news_open();
	return (manager.signals >= 0 && site->bell >= 0 && manager.news) ||
	       !fail("cannot start: %s", strerror(errno));
}

static uint16_t pkey_of(size_t index)
{
	const uint16_t pkey = options.plans[index].pkey;

	return pkey ? pkey : provider.partitions->default_pkey(provider.fabric);
}

static bool partitions_differ(void)
{
	for (size_t i = 0; i < options.count; i++) {
		for (size_t j = 0; j < i; j++) {
			if (pkey_of(i) == pkey_of(j))
				return !fail("%s and %s need a --partition each, and not the same",
					     options.plans[j].name, options.plans[i].name);
		}
	}
	return true;
}

static void fall_back(const char *lack)
{
	say("%s, so this runs as with --legacy", lack);
	site->legacy = true;
	site->queue_count = 1;
}

static bool choose_queues(void)
{
	struct fi_info *info = NULL;
	char why[TEXT_MAX];
	cpu_set_t processors;
	size_t endpoints;
	int ret;

	site->legacy = options.legacy;
	site->queue_count = options.legacy ? 1 : options.queues;
	if (!site->queue_count)
		site->queue_count = sched_getaffinity(0, sizeof(processors), &processors) ?
					    QUEUES_USUAL_MAX :
					    MIN((size_t)CPU_COUNT(&processors), QUEUES_USUAL_MAX);
	complaints_begin();
	ret = queue_describe(true, NULL, &info);
	complaints_end(why);
	if (ret)
		return !fail("weft offers no datagram endpoint with multicast: %s",
			     *why ? why : fi_strerror(-ret));
	endpoints = info->domain_attr->ep_cnt;
	fi_freeinfo(info);
	if (site->queue_count > 1 && endpoints < options.count * (site->queue_count + 1)) {
		snprintf(why, sizeof(why),
			 "weft can open only %zu endpoints, too few for %zu queues (see "
			 "FI_WEFT_PORT_RANGE and ulimit -n)",
			 endpoints, site->queue_count);
		fall_back(why);
	}
	return true;
}

static void close_interfaces(void)
{
	for (size_t i = 0; i < options.count; i++)
		interface_close(&nets[i].interface);
}

static bool open_each_interface(const char **lack)
{
	for (size_t i = 0; i < options.count; i++) {
		if (!interface_open(&nets[i].interface, &options.plans[i], site->queue_count,
				    !site->legacy, lack))
			return false;
	}
	return true;
}

static bool open_interfaces(void)
{
	const char *lack = NULL;

	if (open_each_interface(&lack))
		return true;
	if (!lack)
		return false;
	close_interfaces();
	fall_back(lack);
	lack = NULL;
	return open_each_interface(&lack);
}

static int open_site(void)
{
	int ret = queue_open(&site->control, provider.fabric, true);

	manager.count = options.count;
	for (size_t i = 0; !ret && i < site->queue_count; i++) {
		ret = queue_open(&site->queues[i], provider.fabric, false);
		if (!ret)
			ret = worker_open(&manager.workers[i], site, i, nets, options.count);
	}
	for (size_t i = 0; !ret && i < options.count; i++) {
		net_init(&nets[i], site, &options.plans[i], pkey_of(i));
		manager.uplinks[i] = (struct uplink){ .provider = &provider,
						      .options = &options,
						      .net = &nets[i] };
		ret = tallies_publish(&tallies[i], &provider, &nets[i]);
	}
	return ret;
}

static void close_site(void)
{
	for (size_t i = 0; i < options.count; i++) {
		tallies_withdraw(&tallies[i]);
		uplink_fini(&manager.uplinks[i]);
	}
	for (size_t i = 0; i < site->queue_count; i++) {
		if (manager.workers[i])
			worker_close(manager.workers[i]);
		queue_close(&site->queues[i]);
	}
	queue_close(&site->control);
}

/* As sd_notify(3) describes. */
static void tell_systemd(const char *state)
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

static bool run_site(void)
{
	const int ret = open_site();
	bool well = !ret && manager_start(&manager);

	if (well) {
		say("ready, with %zu %s and %s offloads", site->queue_count,
		    site->queue_count == 1 ? "queue" : "queues", site->legacy ? "no" : "all");
		tell_systemd("READY=1");
		well = manager_run(&manager);
	}
	if (ret)
		fail("cannot open the queues: %s", fi_strerror(-ret));
	else
		manager_stop(&manager);
	close_site();
	return well;
}

int main(int argc, char **argv)
{
	const int status = options_read(&options, argc, argv);
	char why[TEXT_MAX];
	bool well;

	if (status >= 0)
		return status;
	if (!prepare_process())
		return EXIT_FAILURE;
	if (!provider_open(&provider, why))
		return fail("%s", why);
	well = partitions_differ() && choose_queues() && open_interfaces() &&
	       drop_privileges(&provider, options.user) && run_site();
	close_interfaces();
	provider_close(&provider);
	news_close(manager.news);
	return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
