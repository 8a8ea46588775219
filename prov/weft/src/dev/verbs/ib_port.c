/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/ib_port.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/topology.h"
#include "base/param.h"

#define SPARE_FDS 4
#define CANDIDATES_MAX 64
/* An address vector has eight bits for the GID index. */
#define GIDS_MAX 256
/* Most entries for ibv_query_gid_table(): the kernel takes a buffer of less than 64 KiB. */
#define GID_TABLE_MAX (UINT16_MAX / sizeof(struct ibv_gid_entry))
#define READS_MAX 16
/* Broadcom's library fills in only the last request of an ibv_wr batch, so that API is avoided. */
#define VENDOR_BROADCOM 0x14e4
/* With a lower RLIMIT_MEMLOCK, registrations soon fail and long messages stop using RDMA. */
#define MEMLOCK_AMPLE (256 * WEFT_MIB)

/* How suitable a GID is, best first. */
enum gid_score { OUR_ADDRESS, OUR_FAMILY, ROUTABLE, LINK_LOCAL, UNROUTED, USELESS };

struct candidate {
	struct weft_ib_port ib_port;
	const char *problem;
	const char *fix;
	uint32_t score; /* lower is better */
};

static struct {
	char adapter[IBV_SYSFS_NAME_MAX];
	uint8_t port;
} allowed;

static bool parse_allowed(const char *text)
{
	size_t len;
	char *end;

	text += strspn(text, WEFT_BLANKS);
	len = strcspn(text, ":/" WEFT_BLANKS);
	if (!len || len >= sizeof(allowed.adapter))
		return false;
	memcpy(allowed.adapter, text, len);
	text += len;
	/* rdma(8) shows a port as mlx5_0/1. */
	if (*text == ':' || *text == '/') {
		const unsigned long port = strtoul(text + 1, &end, 10);

		if (!isdigit((unsigned char)text[1]) || !port || port > UINT8_MAX)
			return false;
		allowed.port = (uint8_t)port;
		text = end;
	}
	return !text[strspn(text, WEFT_BLANKS)];
}

int weft_ib_port_load_param(void)
{
	static const struct weft_text_param param = {
		"verbs_port", "The RDMA adapter to use",
		"a name such as mlx5_0, or mlx5_0:1 with a port", parse_allowed
	};

	memset(&allowed, 0, sizeof(allowed));
	return weft_param_load_text(&param);
}

/*
 * Returns 0 if a few descriptors are free, or the error. libibverbs opens files as it goes, and
 * treats one that it cannot open as absent. A driver that once fails to load stays unavailable to
 * the whole process.
 */
static int check_descriptors(void)
{
	int fds[SPARE_FDS], ret = 0;

	for (size_t i = 0; i < SPARE_FDS; i++) {
		fds[i] = WEFT_FD(eventfd(0, EFD_CLOEXEC));
		ret = fds[i] < 0 ? fds[i] : ret;
	}
	for (size_t i = 0; i < SPARE_FDS; i++)
		weft_fd_close(&fds[i]);
	return ret;
}

static struct ibv_device **list_devices(void)
{
	struct ibv_device **devices;

	if (check_descriptors())
		return NULL;
	weft_library_enter();
	devices = ibv_get_device_list(NULL);
	weft_library_leave();
	return devices;
}

bool weft_ib_ports_exist(void)
{
	struct ibv_device **devices = list_devices();
	bool found = false;

	if (!devices)
		return false;
	for (size_t i = 0; devices[i]; i++)
		found |= devices[i]->transport_type == IBV_TRANSPORT_IB;
	ibv_free_device_list(devices);
	return found;
}

static enum weft_link_layer link_layer_of(const struct ibv_gid_entry *entry)
{
	struct in6_addr ip;

	memcpy(&ip, entry->gid.raw, sizeof(ip));
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return entry->gid_type == IBV_GID_TYPE_IB ? WEFT_INFINIBAND : WEFT_ROCE_V1;
	return IN6_IS_ADDR_V4MAPPED(&ip) ? WEFT_ROCE_IPV4 : WEFT_ROCE_IPV6;
}

static enum gid_score score_gid(const struct ibv_gid_entry *entry, const struct weft_addr *addr)
{
	const uint8_t *raw = entry->gid.raw;

	switch (link_layer_of(entry)) {
	case WEFT_INFINIBAND:
		return OUR_ADDRESS;
	case WEFT_ROCE_IPV4:
		if (addr->family != 4)
			return ROUTABLE;
		return memcmp(raw + 12, addr->ip, 4) ? OUR_FAMILY : OUR_ADDRESS;
	case WEFT_ROCE_IPV6:
		if (raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80)
			return LINK_LOCAL;
		if (addr->family != 6)
			return ROUTABLE;
		return memcmp(raw, addr->ip, 16) ? OUR_FAMILY : OUR_ADDRESS;
	default:
		return UNROUTED;
	}
}

static enum gid_score choose_gid(struct ibv_context *context, const struct weft_ib_hints *hints,
				 size_t room, struct weft_ib_port *ib_port)
{
	struct ibv_gid_entry *entries = calloc(room, sizeof(*entries));
	const ssize_t count = entries ? ibv_query_gid_table(context, entries, room, 0) : 0;
	enum gid_score best = USELESS;

	for (ssize_t i = 0; i < count; i++) {
		const struct ibv_gid_entry *entry = &entries[i];

		if (entry->port_num != ib_port->port_num || entry->gid_index >= GIDS_MAX ||
		    score_gid(entry, hints->addr) >= best)
			continue;
		best = score_gid(entry, hints->addr);
		ib_port->gid = entry->gid;
		ib_port->gid_index = (uint8_t)entry->gid_index;
		ib_port->link_layer = (uint8_t)link_layer_of(entry);
	}
	free(entries);
	return best;
}

/*
 * Chooses the PKey @wanted, preferably with full membership; if the table lacks it, the first valid
 * entry. Returns false if the table has no valid PKey.
 */
static bool choose_pkey(struct ibv_context *context, uint16_t wanted, uint16_t table_len,
			struct weft_ib_port *ib_port)
{
	for (uint16_t i = 0; i < table_len; i++) {
		__be16 entry;
		uint16_t pkey;

		if (ibv_query_pkey(context, ib_port->port_num, i, &entry))
			break;
		pkey = be16toh(entry);
		if (!(pkey & WEFT_PKEY_BASE) ||
		    (ib_port->pkey && ((pkey ^ wanted) & WEFT_PKEY_BASE)))
			continue;
		ib_port->pkey = pkey;
		ib_port->pkey_index = i;
		if (!wanted || pkey == (wanted | WEFT_PKEY_FULL))
			break;
	}
	return ib_port->pkey;
}

static void reject(struct candidate *candidate, const char *why, const char *fix)
{
	candidate->problem = why;
	candidate->fix = fix;
	candidate->score = UINT32_MAX;
}

static void query_port(struct ibv_context *context, const struct ibv_device_attr *device,
		       const struct weft_ib_hints *hints, struct candidate *candidate)
{
	struct weft_ib_port *ib_port = &candidate->ib_port;
	struct ibv_port_attr port;
	enum gid_score gid_score;

	if (ibv_query_port(context, ib_port->port_num, &port) || port.state != IBV_PORT_ACTIVE) {
		reject(candidate, "the port is not active",
		       "check its cable, and on InfiniBand that a subnet manager runs");
		return;
	}
	gid_score = choose_gid(
		context, hints,
		weft_min((size_t)port.gid_tbl_len * device->phys_port_cnt, GID_TABLE_MAX), ib_port);
	ib_port->lid = port.lid;
	ib_port->mtu = (uint8_t)port.active_mtu;
	ib_port->message_max = port.max_msg_sz;
	ib_port->needs_grh = port.flags & IBV_QPF_GRH_REQUIRED;
	ib_port->no_wr_api = device->vendor_id == VENDOR_BROADCOM;
	ib_port->responder_resources = (uint8_t)weft_min((size_t)device->max_qp_rd_atom, READS_MAX);
	ib_port->initiator_depth = (uint8_t)weft_min((size_t)device->max_qp_init_rd_atom,
						     READS_MAX);
	candidate->score = (uint32_t)gid_score << 2 | (ib_port->link_layer != WEFT_INFINIBAND) << 1;
	if (!device->max_srq)
		reject(candidate, "it has no shared receive queues", NULL);
	else if (gid_score == USELESS)
		reject(candidate, "it has no GID", "give its network interface an address");
	else if (!choose_pkey(context, hints->pkey, port.pkey_tbl_len, ib_port))
		reject(candidate, "it has no PKey",
		       "have the subnet manager put it in a partition");
	else if (port.active_mtu < IBV_MTU_1024)
		reject(candidate, "its MTU is below 1024",
		       "raise the MTU of the port or its interface");
}

static bool is_wanted(const struct weft_ib_hints *hints, const struct weft_ib_port *ib_port)
{
	if (hints->adapter)
		return !strcmp(hints->adapter, ib_port->adapter) &&
		       hints->port_num == ib_port->port_num;
	return !*allowed.adapter || (!strcmp(allowed.adapter, ib_port->adapter) &&
				     (!allowed.port || allowed.port == ib_port->port_num));
}

/* Adds a candidate for each port of @device, up to @room. Returns the number added. */
static size_t add_ports(struct ibv_device *device, const struct weft_ib_hints *hints,
			struct candidate *candidates, size_t room)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_device_attr attr = { .phys_port_cnt = 1 };
	const bool opened = context && !ibv_query_device(context, &attr);
	const size_t count = weft_min(attr.phys_port_cnt, room);

	for (size_t i = 0; i < count; i++) {
		struct candidate *candidate = memset(&candidates[i], 0, sizeof(*candidate));
		struct weft_ib_port *ib_port = &candidate->ib_port;

		snprintf(ib_port->adapter, sizeof(ib_port->adapter), "%s",
			 ibv_get_device_name(device));
		ib_port->port_num = (uint8_t)(i + 1);
		if (!is_wanted(hints, ib_port))
			reject(candidate, "FI_WEFT_VERBS_PORT names another", NULL);
		else if (device->transport_type != IBV_TRANSPORT_IB)
			reject(candidate, "it is neither InfiniBand nor RoCE", NULL);
		else if (!opened)
			reject(candidate, "it cannot be opened",
			       "let this user read and write /dev/infiniband/uverbs*");
		else
			query_port(context, &attr, hints, candidate);
		candidate->score |= weft_netdev_distance(ib_port->adapter) == WEFT_FAR;
	}
	if (context)
		ibv_close_device(context);
	return count;
}

/* Lists all adapter ports, best first; ties keep libibverbs's order. Returns their number. */
static size_t list_candidates(const struct weft_ib_hints *hints,
			      struct candidate candidates[CANDIDATES_MAX])
{
	struct ibv_device **devices = list_devices();
	size_t count = 0;

	if (!devices)
		return 0;
	for (size_t i = 0; devices[i]; i++)
		count += add_ports(devices[i], hints, candidates + count, CANDIDATES_MAX - count);
	ibv_free_device_list(devices);
	for (size_t i = 1; i < count; i++) {
		const struct candidate moved = candidates[i];
		size_t at = i;

		for (; at && candidates[at - 1].score > moved.score; at--)
			candidates[at] = candidates[at - 1];
		candidates[at] = moved;
	}
	return count;
}

/* The candidates are on the heap: this may run in a progress call, whose stack use is limited. */
int weft_ib_port_choose(const struct weft_ib_hints *hints, struct weft_ib_port *ib_port)
{
	struct candidate *candidates;
	int ret = check_descriptors();

	if (ret)
		return ret;
	candidates = malloc(CANDIDATES_MAX * sizeof(*candidates));
	if (!candidates)
		return -FI_ENOMEM;
	if (list_candidates(hints, candidates) && !candidates->problem)
		*ib_port = candidates->ib_port;
	else
		ret = -FI_ENODEV;
	free(candidates);
	return ret;
}

bool weft_ib_port_unchanged(struct ibv_context *context, const struct weft_ib_hints *hints,
			    const struct weft_ib_port *ib_port)
{
	struct candidate now = { .ib_port.port_num = ib_port->port_num };
	struct ibv_device_attr attr;

	memcpy(now.ib_port.adapter, ib_port->adapter, sizeof(ib_port->adapter));
	if (ibv_query_device(context, &attr))
		return false;
	query_port(context, &attr, hints, &now);
	return !now.problem && !memcmp(&now.ib_port, ib_port, sizeof(*ib_port));
}

static const char *advise_on_memlock(void)
{
	struct rlimit limit;

	if (!geteuid() || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur >= MEMLOCK_AMPLE)
		return NULL;
	return "raise the limit on locked memory (ulimit -l unlimited), or long messages are copied";
}

static const char *describe(const struct weft_ib_port *ib_port, char *text, size_t size)
{
	static const char *const link_layers[] = { [WEFT_INFINIBAND] = "InfiniBand",
						   [WEFT_ROCE_V1] = "RoCE v1",
						   [WEFT_ROCE_IPV4] = "RoCE v2",
						   [WEFT_ROCE_IPV6] = "RoCE v2" };
	char gid[INET6_ADDRSTRLEN];

	snprintf(text, size, "%s, GID %u (%s), PKey 0x%04x, MTU %u",
		 link_layers[ib_port->link_layer], ib_port->gid_index,
		 inet_ntop(AF_INET6, ib_port->gid.raw, gid, sizeof(gid)), ib_port->pkey,
		 weft_mtu_bytes(ib_port->mtu));
	return text;
}

int weft_ib_ports_enumerate(const struct weft_ib_hints *hints, const struct weft_device *device,
			    weft_adapter_fn *each, void *context)
{
	struct candidate candidates[CANDIDATES_MAX];
	const size_t count = list_candidates(hints, candidates);
	int ret = 0;

	for (const struct candidate *it = candidates; it < candidates + count && !ret; it++) {
		char name[IBV_SYSFS_NAME_MAX + 8], detail[128];

		snprintf(name, sizeof(name), "%s:%u", it->ib_port.adapter, it->ib_port.port_num);
		ret = each(
			&(struct weft_adapter){
				device, name,
				it->problem ? "" : describe(&it->ib_port, detail, sizeof(detail)),
				it->problem, it->problem ? it->fix : advise_on_memlock() },
			context);
	}
	return ret;
}
