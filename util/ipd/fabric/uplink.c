/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/fabric/uplink.h"

#include <stdlib.h>

struct host_addr {
	struct ipaddr ip;
	bool found;
	bool up;
	bool network; /* a real network interface, not loopback or a tunnel */
};

struct addr_search {
	const struct uplink *uplink;
	struct host_addr ours; /* the address that the endpoints have, or last had */
	struct host_addr best;
};

static bool is_our_interface(const struct options *options, const char *name)
{
	for (size_t i = 0; i < options->count; i++) {
		if (!options->configs[i].netns && !strcmp(options->configs[i].name, name))
			return true;
	}
	return false;
}

/* The addresses that daemons exchange have no scope id. */
static bool needs_scope(const struct ipaddr *ip)
{
	struct in6_addr in6;

	memcpy(&in6, ip->bytes, sizeof(in6));
	return IN6_IS_ADDR_LINKLOCAL(&in6);
}

static int consider_address(const struct fi_weft_iface *iface, void *context)
{
	struct addr_search *addr_search = context;
	const struct net *net = addr_search->uplink->net;
	const struct config *config = net->config;
	struct prefix prefix;
	struct host_addr host_addr;

	if (!(iface->flags & FI_WEFT_IFACE_USABLE) || !prefix_parse(iface->address, &prefix) ||
	    needs_scope(&prefix.ip) ||
	    is_our_interface(addr_search->uplink->options, iface->name) ||
	    (config->peer_count && ip_is_v6(&config->peers->ip) != ip_is_v6(&prefix.ip)))
		return 0;
	host_addr = (struct host_addr){ prefix.ip, true, iface->flags & FI_WEFT_IFACE_UP,
					!strcmp(iface->kind, "network") };
	if (!addr_search->best.found)
		addr_search->best = host_addr;
	if (!addr_search->ours.found && ip_same(&prefix.ip, &net->control.addr.ip))
		addr_search->ours = host_addr;
	return 0;
}

/*
 * Chooses the fabric address. The current one is kept even while its link is down, since the next
 * best may be on a management network; only loopback or a tunnel is given up for a better one.
 */
static int choose_address(const struct uplink *uplink, struct host_addr *host_addr)
{
	const struct provider *provider = uplink->provider;
	struct addr_search seen = { .uplink = uplink };
	const int ret = provider->ops->interfaces(provider->fabric, consider_address, &seen);
	const bool better = !seen.ours.network && seen.best.network && seen.best.up;

	*host_addr = seen.ours.found && !better ? seen.ours : seen.best;
	return ret;
}

static void follow_link_state(struct net *net, bool up)
{
	if (up == net->link_up)
		return;
	print_line("%s: the fabric's link is %s", net->config->name, up ? "up" : "down");
	net_set_link(net, up);
}

void uplink_check_link(struct uplink *uplink)
{
	struct net *net = uplink->net;
	struct host_addr host_addr;

	if (uplink->key_refused || uplink->retired || choose_address(uplink, &host_addr))
		return;
	if (!net_is_open(net))
		uplink->outdated |= host_addr.found;
	else if (host_addr.found && ip_same(&host_addr.ip, &net->control.addr.ip))
		follow_link_state(net, host_addr.up);
	else
		uplink->outdated = true;
}

static struct stat stat_key_file(const struct uplink *uplink)
{
	struct stat key;

	return uplink->key_path && !stat(uplink->key_path, &key) ? key : (struct stat){ 0 };
}

void uplink_check_key(struct uplink *uplink)
{
	const struct stat key = stat_key_file(uplink), *known = &uplink->key;

	if (uplink->retired)
		return;
	uplink->outdated |= key.st_dev != known->st_dev || key.st_ino != known->st_ino ||
			    key.st_size != known->st_size ||
			    key.st_ctim.tv_sec != known->st_ctim.tv_sec ||
			    key.st_ctim.tv_nsec != known->st_ctim.tv_nsec;
}

struct key_check {
	struct uplink *uplink;
	char errmsg[TEXT_MAX];
};

/* Records the key file's status before an endpoint reads the file, so that no change is missed. */
static int note_partition(const struct fi_weft_partition *partition, void *context)
{
	const bool foreign = partition->error == -FI_EACCES && partition->mode &&
			     !(partition->mode & (S_IROTH | S_IWOTH));
	struct key_check *key_check = context;
	struct uplink *uplink = key_check->uplink;

	if (!uplink->key_path && !(uplink->key_path = strdup(partition->path)))
		return -FI_ENOMEM;
	uplink->key = stat_key_file(uplink);
	uplink->key_refused = partition->error;
	snprintf(key_check->errmsg, sizeof(key_check->errmsg), "%s%s", partition->reason,
		 foreign ? "; weft-ipd has given up root's right to read any file, and --user can "
			   "make it a member" :
			   "");
	return partition->error;
}

static void explain(const struct uplink *uplink, const char *step, const char *errmsg)
{
	const struct net *net = uplink->net;

	if (uplink->key_refused)
		fail("%s: cannot join partition 0x%04x: %s", net->config->name, net->pkey, errmsg);
	else if (uplink->error == -FI_EADDRINUSE && net->config->port)
		fail("%s: cannot %s: port %u, or all of FI_WEFT_PORT_RANGE, is in use",
		     net->config->name, step, net->config->port);
	else
		fail("%s: cannot %s: %s", net->config->name, step, fi_strerror(-uplink->error));
}

static int join(struct uplink *uplink, struct key_check *key_check, const char **step)
{
	const struct provider *provider = uplink->provider;
	struct net *net = uplink->net;
	char text[ADDR_TEXT_MAX], partition[sizeof("partition 0xffff")] = "no partition";
	struct host_addr host_addr = { 0 };
	int ret = 0;

	*step = "find an address on the fabric";
	if (net->pkey)
		ret = provider->partitions->check(provider->fabric, net->pkey, note_partition,
						  key_check);
	if (!ret)
		ret = choose_address(uplink, &host_addr);
	if (!ret)
		ret = host_addr.found ? net_open(net, &host_addr.ip, step) : -FI_EADDRNOTAVAIL;
	if (ret)
		return ret;
	if (net->pkey)
		snprintf(partition, sizeof(partition), "partition 0x%04x", net->pkey);
	print_line("%s: in %s, at %s", net->config->name, partition,
		   ip_port_text(&net->control.addr, text));
	follow_link_state(net, host_addr.up);
	return 0;
}

bool uplink_reopen(struct uplink *uplink)
{
	struct key_check key_check = { .uplink = uplink };
	const int before = uplink->error;
	const char *step;

	uplink->outdated = false;
	net_close(uplink->net);
	if (uplink->retired)
		return false;
	uplink->error = join(uplink, &key_check, &step);
	if (uplink->error && uplink->error != before)
		explain(uplink, step, key_check.errmsg);
	return !uplink->error;
}

void uplink_fini(struct uplink *uplink)
{
	free(uplink->key_path);
}
