/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info/getinfo.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>

#include "api/compat.h"
#include "api/completion/err_data.h"
#include "api/creds.h"
#include "api/ep/socket.h"
#include "api/info/addr.h"
#include "api/info/pkey.h"
#include "api/mr/mode.h"
#include "api/mr/raw_key.h"
#include "base/net/iface_filter.h"
#include "base/param.h"
#include "dev/registry.h"
#include "dev/tclass.h"
#include "proto/core/wire.h"
#include "security/creds.h"

#define MESSAGES (FI_MSG | FI_TAGGED)
#define KINDS (MESSAGES | WEFT_ONE_SIDED)
#define INITIATOR_DIRECTIONS (FI_READ | FI_WRITE)
#define TX_DIRECTIONS (FI_SEND | INITIATOR_DIRECTIONS)
#define RX_DIRECTIONS (FI_RECV | WEFT_REMOTE)
#define TX_EXTRAS (FI_RMA_PMEM | FI_FENCE | FI_TRIGGER | FI_NAMED_RX_CTX | FI_MULTICAST)
#define RX_EXTRAS \
	(FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | \
	 FI_RMA_PMEM | FI_TRIGGER)
#define DOMAIN_EXTRAS (WEFT_HAS_AV_KEYS ? FI_DIRECTED_RECV : 0)
#define AV_CAPS (FI_SHARED_AV | FI_AV_USER_ID)
#define ALL_CAPS \
	(AV_CAPS | KINDS | TX_DIRECTIONS | RX_DIRECTIONS | TX_EXTRAS | RX_EXTRAS | WEFT_COMM)
#define SOCKET_UNSUPPORTED (ALL_CAPS & ~(FI_MSG | WEFT_BOTH_SIDES | WEFT_COMM))

#define ONE_SIDED_ORDERS \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_RAS | FI_ORDER_WAS | \
	 FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | \
	 FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define ALL_ORDERS (FI_ORDER_SAS | ONE_SIDED_ORDERS | WEFT_ORDER_SEND_AFTER_RMA)

#define TAG_FORMAT 0xaaaaaaaaaaaaaaaaULL
#define PROTOCOL_VERSION 1
#define RX_DEPTH 65536
/*
 * The object counts that weft reports. Only memory and file descriptors really limit them, and for
 * endpoints also UDP ports.
 */
#define OBJECTS_MAX (1 << 20)
#define ENDPOINTS_MAX 16384
/*
 * File descriptors that an endpoint with queues of its own needs. It works without those that it
 * may open later.
 */
#define ENDPOINT_FDS 9
/* File descriptors set aside for weft's per-process state and for the program itself. */
#define RESERVED_FDS 32
#define EP_KEYS_MAX (!WEFT_HAS_CRYPTO ? 0U : WEFT_HAS_AV_KEYS ? WEFT_CREDS_KEYS_MAX : 1U)

/* The properties of each endpoint type, in the order in which fi_getinfo() lists the types. */
static const struct type {
	enum fi_ep_type name;
	enum weft_ep_kind kind;
	uint64_t unsupported_caps; /* capabilities that the type does not have */
	/* Capabilities that have no effect on the type; granted only on request. */
	uint64_t inert_caps;
	size_t msg_max;
	size_t contexts;
} types[] = {
	{ FI_EP_RDM, WEFT_EP_RDM, FI_MULTICAST, 0, WEFT_MSG_MAX, WEFT_CONTEXTS_MAX },
	{ FI_EP_MSG, WEFT_EP_MSG, FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_MULTICAST,
	  FI_DIRECTED_RECV | FI_SOURCE, WEFT_MSG_MAX, 1 },
	{ FI_EP_DGRAM, WEFT_EP_DGRAM,
	  WEFT_ONE_SIDED | INITIATOR_DIRECTIONS | WEFT_REMOTE | FI_RMA_EVENT | FI_RMA_PMEM |
		  FI_FENCE,
	  0, WEFT_DGRAM_MAX, WEFT_CONTEXTS_MAX },
	{ WEFT_EP_SOCK_STREAM, WEFT_EP_STREAM, SOCKET_UNSUPPORTED, 0, WEFT_MSG_MAX, 1 },
	{ WEFT_EP_SOCK_DGRAM, WEFT_EP_DGRAM, SOCKET_UNSUPPORTED, 0, WEFT_DGRAM_MAX, 1 },
};

/*
 * Returns the endpoint type that @info asks for (FI_EP_RDM if none), or NULL if it is unsupported.
 */
static const struct type *type_of(const struct fi_info *info)
{
	const enum fi_ep_type name = info->ep_attr ? info->ep_attr->type : FI_EP_UNSPEC;

	for (size_t i = 0; i < WEFT_COUNT(types); i++) {
		if (name == types[i].name || name == FI_EP_UNSPEC)
			return &types[i];
	}
	return NULL;
}

/* A failed check stores its field's name in *bad_field, unless an earlier check has failed. */
#define REQUIRE(condition, field) require(bad_field, condition, field)
#define AT_MOST(attr, field, limit) REQUIRE((attr)->field <= (limit), #attr "->" #field)
#define WITHIN(attr, field, bits) REQUIRE(!((attr)->field & ~(uint64_t)(bits)), #attr "->" #field)

static void require(const char **bad_field, bool met, const char *field)
{
	if (!met && !*bad_field)
		*bad_field = field;
}

static bool is_ours(const char *name)
{
	return !name || !strcasecmp(name, WEFT_NAME);
}

static void check_tx(const char **bad_field, const struct type *type,
		     const struct fi_tx_attr *tx_attr)
{
	WITHIN(tx_attr, caps, ALL_CAPS & ~type->unsupported_caps);
	WITHIN(tx_attr, op_flags, WEFT_TX_OP_FLAGS | (FI_MULTICAST & ~type->unsupported_caps));
	WITHIN(tx_attr, msg_order, ALL_ORDERS);
	WITHIN(tx_attr, comp_order, 0);
	AT_MOST(tx_attr, inject_size, WEFT_INJECT_MAX);
	AT_MOST(tx_attr, size, WEFT_OPS_MAX);
	AT_MOST(tx_attr, iov_limit, WEFT_IOV_MAX);
	AT_MOST(tx_attr, rma_iov_limit, WEFT_TARGETS_MAX);
	REQUIRE(weft_tclass_is_valid(tx_attr->tclass), "tx_attr->tclass");
}

static void check_rx(const char **bad_field, const struct type *type,
		     const struct fi_rx_attr *rx_attr)
{
	WITHIN(rx_attr, caps, ALL_CAPS & ~type->unsupported_caps);
	WITHIN(rx_attr, op_flags, WEFT_RX_OP_FLAGS);
	WITHIN(rx_attr, msg_order, ALL_ORDERS);
	WITHIN(rx_attr, comp_order, 0);
	AT_MOST(rx_attr, size, WEFT_OPS_MAX);
	AT_MOST(rx_attr, iov_limit, WEFT_IOV_MAX);
}

static void check_ep(const char **bad_field, const struct type *type,
		     const struct fi_ep_attr *ep_attr)
{
	REQUIRE(!ep_attr->protocol || ep_attr->protocol == FI_PROTO_WEFT, "ep_attr->protocol");
	AT_MOST(ep_attr, protocol_version, PROTOCOL_VERSION);
	AT_MOST(ep_attr, max_msg_size, type->msg_max);
	if (ep_attr->tx_ctx_cnt != FI_SHARED_CONTEXT)
		AT_MOST(ep_attr, tx_ctx_cnt, type->contexts);
	if (ep_attr->rx_ctx_cnt != FI_SHARED_CONTEXT)
		AT_MOST(ep_attr, rx_ctx_cnt, type->contexts);
}

static void check_counts(const char **bad_field, const struct fi_domain_attr *domain_attr)
{
	AT_MOST(domain_attr, cq_cnt, OBJECTS_MAX);
	AT_MOST(domain_attr, cntr_cnt, OBJECTS_MAX);
	AT_MOST(domain_attr, mr_cnt, OBJECTS_MAX);
	AT_MOST(domain_attr, ep_cnt, ENDPOINTS_MAX);
	AT_MOST(domain_attr, tx_ctx_cnt, ENDPOINTS_MAX);
	AT_MOST(domain_attr, rx_ctx_cnt, ENDPOINTS_MAX);
	AT_MOST(domain_attr, max_ep_tx_ctx, WEFT_CONTEXTS_MAX);
	AT_MOST(domain_attr, max_ep_rx_ctx, WEFT_CONTEXTS_MAX);
	AT_MOST(domain_attr, max_ep_stx_ctx, ENDPOINTS_MAX);
	AT_MOST(domain_attr, max_ep_srx_ctx, ENDPOINTS_MAX);
}

static size_t key_size(void)
{
	return weft_mr_mode_forced() & FI_MR_RAW ? WEFT_RAW_KEY_LEN : sizeof(uint64_t);
}

static void check_domain(const char **bad_field, const struct fi_domain_attr *domain_attr)
{
	REQUIRE(is_ours(domain_attr->name) || weft_pkey_from_domain_name(domain_attr->name),
		"domain_attr->name");
	REQUIRE(!domain_attr->domain || weft_is_domain(domain_attr->domain), "domain_attr->domain");
	AT_MOST(domain_attr, threading, FI_THREAD_ENDPOINT);
	AT_MOST(domain_attr, control_progress, (enum fi_progress)WEFT_PROGRESS_CONTROL_UNIFIED);
	AT_MOST(domain_attr, data_progress, (enum fi_progress)WEFT_PROGRESS_CONTROL_UNIFIED);
	AT_MOST(domain_attr, resource_mgmt, FI_RM_ENABLED);
	AT_MOST(domain_attr, av_type, FI_AV_TABLE);
	AT_MOST(domain_attr, mr_key_size, key_size());
	AT_MOST(domain_attr, cq_data_size, sizeof(uint64_t));
	AT_MOST(domain_attr, mr_iov_limit, WEFT_REGION_IOV_MAX);
	WITHIN(domain_attr, caps, WEFT_COMM | DOMAIN_EXTRAS | AV_CAPS);
	AT_MOST(domain_attr, max_err_data, WEFT_ERR_DATA_MAX);
	REQUIRE(weft_tclass_is_valid(domain_attr->tclass), "domain_attr->tclass");
	check_counts(bad_field, domain_attr);
}

static const char *unsupported_for_type(const struct type *type, const struct fi_info *hints)
{
	const uint64_t caps = hints->caps | (hints->rx_attr ? hints->rx_attr->caps : 0);
	const char *field = NULL;
	const char **bad_field = &field;

	REQUIRE(!(hints->caps & (~ALL_CAPS | type->unsupported_caps)), "caps");
	REQUIRE(!(caps & FI_SOURCE_ERR) || (caps & FI_SOURCE), "caps");
	REQUIRE(!hints->fabric_attr || !hints->fabric_attr->fabric ||
			weft_is_fabric(hints->fabric_attr->fabric),
		"fabric_attr->fabric");
	REQUIRE(!hints->addr_format || weft_addr_format_known(hints->addr_format), "addr_format");
	REQUIRE(!hints->fabric_attr || is_ours(hints->fabric_attr->name), "fabric_attr->name");
	if (hints->tx_attr)
		check_tx(bad_field, type, hints->tx_attr);
	if (hints->rx_attr)
		check_rx(bad_field, type, hints->rx_attr);
	if (hints->ep_attr)
		check_ep(bad_field, type, hints->ep_attr);
	if (hints->domain_attr)
		check_domain(bad_field, hints->domain_attr);
	return !field && weft_is_socket_type(type->name) ? weft_socket_unsupported(hints) : field;
}

const char *weft_info_unsupported(const struct fi_info *hints)
{
	return type_of(hints) ? unsupported_for_type(type_of(hints), hints) : "ep_attr->type";
}

enum weft_ep_kind weft_info_kind(const struct fi_info *info)
{
	return type_of(info)->kind;
}

/*
 * Adds every direction for each kind of transfer (messages; RMA and atomics) of which @caps names
 * none.
 */
static uint64_t add_default_directions(uint64_t caps)
{
	if ((caps & MESSAGES) && !(caps & (FI_SEND | FI_RECV)))
		caps |= FI_SEND | FI_RECV;
	if ((caps & WEFT_ONE_SIDED) && !(caps & (INITIATOR_DIRECTIONS | WEFT_REMOTE)))
		caps |= INITIATOR_DIRECTIONS | WEFT_REMOTE;
	return caps;
}

/*
 * Returns the capabilities granted for @wanted. FI_SOURCE_ERR changes how receives behave, so it is
 * granted only on request.
 */
static uint64_t caps_for(const struct type *type, uint64_t wanted)
{
	uint64_t caps = wanted | weft_comm_caps(wanted);

	if (!wanted)
		caps |= (FI_DIRECTED_RECV | FI_SOURCE | FI_RMA_EVENT | TX_EXTRAS) &
			~type->inert_caps;
	if (!(caps & KINDS) && (caps & (FI_SEND | FI_RECV)))
		caps |= MESSAGES |
			(caps & (INITIATOR_DIRECTIONS | WEFT_REMOTE) ? WEFT_ONE_SIDED : 0);
	if (!(caps & KINDS))
		caps |= caps & (INITIATOR_DIRECTIONS | WEFT_REMOTE) ? WEFT_ONE_SIDED : KINDS;
	caps = add_default_directions(caps);
	if ((caps & FI_MSG) && (caps & FI_RECV))
		caps |= FI_MULTI_RECV;
	if (!(caps & FI_MSG) || !weft_devices_carry_mcast())
		caps &= ~FI_MULTICAST;
	return caps & ~type->unsupported_caps;
}

/*
 * Sandia OpenSHMEM sets only the remote directions in info->caps, and FI_READ and FI_WRITE in
 * tx_attr->caps.
 */
uint64_t weft_info_ep_caps(const struct fi_info *info)
{
	const uint64_t caps = caps_for(type_of(info), info->caps);
	const uint64_t tx = info->tx_attr ? add_default_directions(info->tx_attr->caps) : 0;

	return caps & WEFT_ONE_SIDED ?
		       caps | (caps & INITIATOR_DIRECTIONS ? 0 : tx & INITIATOR_DIRECTIONS) :
		       caps & ~(INITIATOR_DIRECTIONS | WEFT_REMOTE);
}

static uint64_t comm_for(const struct fi_info *hints)
{
	return weft_comm_caps(hints->caps) &
	       weft_comm_caps(hints->domain_attr ? hints->domain_attr->caps : 0);
}

/*
 * The checks that apply to hints only. In the fi_info that opens an object, the program may have
 * narrowed the caps, and the structures may be as short as the program's headers make them.
 */
static void check_hints(const char **bad_field, const struct type *type,
			const struct fi_info *hints)
{
	const uint64_t absent = (KINDS | FI_MULTICAST) & ~caps_for(type, hints->caps);
	struct weft_domain_attr_tail tail = { 0 };

	if (hints->domain_attr)
		tail = weft_domain_attr_tail_get(hints->domain_attr);
	REQUIRE(tail.max_ep_auth_key <= EP_KEYS_MAX, "domain_attr->max_ep_auth_key");
	REQUIRE(!(hints->caps & absent), "caps");
	REQUIRE(comm_for(hints), "domain_attr->caps");
	REQUIRE(!tail.max_group_id, "domain_attr->max_group_id");
	REQUIRE(!hints->tx_attr || !(hints->tx_attr->caps & absent), "tx_attr->caps");
	REQUIRE(!hints->rx_attr || !(hints->rx_attr->caps & absent), "rx_attr->caps");
}

/*
 * Returns the transmit or the receive part of @caps, narrowed to @wanted, the hints for that side.
 */
static uint64_t side_caps(uint64_t caps, uint64_t wanted, uint64_t directions, uint64_t extras)
{
	if (wanted)
		caps &= wanted | directions | (wanted & KINDS ? 0 : KINDS);
	if (!(caps & directions & (FI_SEND | FI_RECV)))
		caps &= ~MESSAGES;
	if (!(caps & directions & (INITIATOR_DIRECTIONS | WEFT_REMOTE)))
		caps &= ~WEFT_ONE_SIDED;
	if (!(caps & WEFT_ONE_SIDED))
		caps &= ~(INITIATOR_DIRECTIONS | WEFT_REMOTE);
	return caps & directions ? caps & (KINDS | directions | extras) : 0;
}

/*
 * Returns the mode bits to report. weft needs none, but some programs that offer FI_MSG_PREFIX run
 * only if it is kept, and a prefix of 0 bytes costs nothing.
 */
static uint64_t mode_for(uint64_t offered)
{
	return offered == UINT64_MAX ? 0 : offered & FI_MSG_PREFIX;
}

static void fill_tx_rx_attr(struct fi_info *info, const struct type *type,
			    const struct fi_info *hints)
{
	const struct fi_tx_attr tx = hints->tx_attr ? *hints->tx_attr : (struct fi_tx_attr){ 0 };
	const struct fi_rx_attr rx = hints->rx_attr ? *hints->rx_attr : (struct fi_rx_attr){ 0 };
	uint64_t order = FI_ORDER_SAS | tx.msg_order | rx.msg_order;

	info->caps = (caps_for(type, hints->caps) & ~WEFT_COMM) | comm_for(hints) |
		     (rx.caps & RX_EXTRAS) | (tx.caps & TX_EXTRAS);
	info->mode = mode_for(hints->mode);
	if (info->caps & WEFT_ONE_SIDED)
		order |= ONE_SIDED_ORDERS;
	*info->tx_attr = (struct fi_tx_attr){
		.caps = side_caps(info->caps, tx.caps, TX_DIRECTIONS, TX_EXTRAS),
		.mode = info->mode,
		.op_flags = tx.op_flags,
		.msg_order = order,
		.inject_size = WEFT_INJECT_MAX,
		.size = weft_max(tx.size, WEFT_TX_DEPTH),
		.iov_limit = WEFT_IOV_MAX,
		.rma_iov_limit = WEFT_TARGETS_MAX,
		.tclass = tx.tclass,
	};
	*info->rx_attr = (struct fi_rx_attr){
		.caps = side_caps(info->caps, rx.caps, RX_DIRECTIONS, RX_EXTRAS),
		.mode = info->mode,
		.op_flags = rx.op_flags,
		.msg_order = order,
		.total_buffered_recv = weft_params.unexpected_max,
		.size = weft_max(rx.size, RX_DEPTH),
		.iov_limit = WEFT_IOV_MAX,
	};
}

/*
 * Fills in @attr field by field, because libfabric's structure may be longer than in weft's
 * headers.
 */
static void fill_ep_attr(struct fi_ep_attr *attr, const struct type *type,
			 const struct fi_ep_attr *wanted)
{
	attr->type = type->name;
	attr->protocol = FI_PROTO_WEFT;
	attr->protocol_version = PROTOCOL_VERSION;
	attr->max_msg_size = type->msg_max;
	attr->max_order_raw_size = SIZE_MAX;
	attr->max_order_war_size = SIZE_MAX;
	attr->max_order_waw_size = SIZE_MAX;
	attr->mem_tag_format = wanted && wanted->mem_tag_format ? wanted->mem_tag_format :
								  TAG_FORMAT;
	attr->tx_ctx_cnt = wanted && wanted->tx_ctx_cnt ? wanted->tx_ctx_cnt : 1;
	attr->rx_ctx_cnt = wanted && wanted->rx_ctx_cnt ? wanted->rx_ctx_cnt : 1;
}

/* Returns how many endpoints the current RLIMIT_NOFILE and the allowed UDP ports suffice for. */
static size_t endpoints_possible(void)
{
	const struct weft_port_range ports = weft_allowed_ports();
	const size_t most = ports.low ? weft_min(ports.high - ports.low + 1U, ENDPOINTS_MAX) :
					ENDPOINTS_MAX;
	struct rlimit fds;

	if (getrlimit(RLIMIT_NOFILE, &fds))
		return most;
	return weft_min(most, (weft_max(fds.rlim_cur, RESERVED_FDS + ENDPOINT_FDS) - RESERVED_FDS) /
				      ENDPOINT_FDS);
}

static void fill_domain_attr(struct fi_info *info, const struct type *type,
			     const struct fi_domain_attr *wanted)
{
	const size_t endpoints = endpoints_possible();
	static const struct fi_domain_attr no_hints;
	struct fi_domain_attr *attr = info->domain_attr;

	if (!wanted)
		wanted = &no_hints;
	attr->domain = wanted->domain;
	attr->name = weft_domain_name(weft_pkey_from_domain_name(wanted->name));
	attr->threading = wanted->threading ? wanted->threading : FI_THREAD_SAFE;
	attr->control_progress = wanted->control_progress ? wanted->control_progress :
							    FI_PROGRESS_AUTO;
	attr->data_progress = wanted->data_progress ? wanted->data_progress : FI_PROGRESS_MANUAL;
	attr->resource_mgmt = wanted->resource_mgmt ? wanted->resource_mgmt : FI_RM_ENABLED;
	attr->av_type = wanted->av_type;
	attr->mr_key_size = key_size();
	attr->cq_data_size = sizeof(uint64_t);
	attr->cq_cnt = OBJECTS_MAX;
	attr->cntr_cnt = OBJECTS_MAX;
	attr->mr_cnt = OBJECTS_MAX;
	attr->ep_cnt = weft_max(wanted->ep_cnt, endpoints);
	attr->tx_ctx_cnt = weft_max(wanted->tx_ctx_cnt, endpoints);
	attr->rx_ctx_cnt = weft_max(wanted->rx_ctx_cnt, endpoints);
	attr->max_ep_tx_ctx = weft_min(weft_max(wanted->max_ep_tx_ctx, endpoints), type->contexts);
	attr->max_ep_rx_ctx = weft_min(weft_max(wanted->max_ep_rx_ctx, endpoints), type->contexts);
	attr->max_ep_stx_ctx = weft_max(wanted->max_ep_stx_ctx, endpoints);
	attr->max_ep_srx_ctx = weft_max(wanted->max_ep_srx_ctx, endpoints);
	attr->mr_iov_limit = WEFT_REGION_IOV_MAX;
	attr->caps = (wanted->caps & WEFT_COMM ? wanted->caps : info->caps) & WEFT_COMM;
	attr->caps |= (wanted->caps & DOMAIN_EXTRAS) | AV_CAPS;
	attr->max_err_data = WEFT_ERR_DATA_MAX;
	attr->tclass = wanted->tclass;
	weft_domain_attr_tail_set(
		attr, &(struct weft_domain_attr_tail){ .max_ep_auth_key = EP_KEYS_MAX,
						       .max_cntr_value = UINT64_MAX,
						       .max_err_cntr_value = UINT64_MAX });
}

/* The parsed arguments of one fi_getinfo() call. */
struct query {
	uint32_t version;
	const struct fi_info *app_hints; /* the application's hints, or NULL */
	const struct fi_info *hints;
	struct weft_info_addrs addrs;
};

static int fill_info(struct fi_info *info, const struct type *type, const struct query *query)
{
	const struct fi_info *hints = query->hints;

	fill_tx_rx_attr(info, type, hints);
	fill_ep_attr(info->ep_attr, type, hints->ep_attr);
	fill_domain_attr(info, type, hints->domain_attr);
	if (weft_is_socket_type(type->name))
		weft_socket_adjust_info(info);
	if (weft_mr_mode_negotiate(info, query->app_hints, query->version))
		return -FI_ENODATA;
	info->handle = hints->handle;
	info->fabric_attr->fabric = hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
	info->fabric_attr->name = strdup(WEFT_NAME);
	if (!info->fabric_attr->name || !info->domain_attr->name ||
	    !weft_auth_keys_copy(info, hints, query->version))
		return -FI_ENOMEM;
	return weft_info_addrs_fill(info, &query->addrs);
}

/*
 * Stores the endpoint types that satisfy @hints in @chosen. Returns the name of the first field
 * that ruled a type out, for the log in case no type is left.
 */
static const char *choose_types(const struct fi_info *hints, const struct type **chosen)
{
	const bool any = !hints->ep_attr || hints->ep_attr->type == FI_EP_UNSPEC;
	const char *first = NULL;

	for (const struct type *type = types; type < types + WEFT_COUNT(types); type++) {
		const char *field;

		if (any ? weft_is_socket_type(type->name) : type != type_of(hints))
			continue;
		field = unsupported_for_type(type, hints);
		check_hints(&field, type, hints);
		if (!field)
			*chosen++ = type;
		require(&first, !field, field);
	}
	return first ? first : "ep_attr->type";
}

static int build_list(struct fi_info **head, const struct type *const *chosen,
		      const struct query *query)
{
	struct fi_info **next = head;
	int ret = 0;

	for (; *chosen && !ret; chosen++, next = &(*next)->next) {
		*next = fi_allocinfo();
		if (!*next)
			return -FI_ENOMEM;
		ret = fill_info(*next, *chosen, query);
	}
	return ret ? ret : weft_info_list_partitions(*head, query->app_hints);
}

int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **result)
{
	static const struct fi_info no_hints;
	struct query query = { version, hints, .hints = hints ? hints : &no_hints };
	const struct type *chosen[WEFT_COUNT(types) + 1] = { NULL };
	struct fi_info *head = NULL;
	const char *field;
	int ret;

	/*
	 * Refuse utility providers: they add nothing that weft lacks, and would be listed ahead of
	 * it.
	 */
	if (flags & WEFT_GETINFO_CORE_ONLY)
		return -FI_ENODATA;
	field = choose_types(query.hints, chosen);
	if (weft_socket_type_removed(query.hints, version))
		field = "ep_attr->type";
	else if (*chosen && weft_auth_keys_check(query.hints, version))
		field = "auth_key";
	else if (*chosen)
		field = weft_info_addrs_parse(&query.addrs, node, service, flags, query.hints);
	if (field) {
		weft_info(CORE, "cannot meet the hints: %s\n", field);
		return -FI_ENODATA;
	}
	ret = weft_info_addrs_find_iface(&query.addrs);
	if (!ret)
		ret = build_list(&head, chosen, &query);
	weft_info_addrs_fini(&query.addrs);
	if (!ret) {
		*result = head;
		return 0;
	}
	for (const struct fi_info *info = head; info; info = info->next)
		weft_auth_keys_wipe(info);
	fi_freeinfo(head);
	return ret;
}

struct fi_info *weft_info_dup(const struct fi_info *info)
{
	const struct weft_domain_attr_tail tail = weft_domain_attr_tail_get(info->domain_attr);
	struct fi_info *copy = fi_dupinfo(info);

	/* fi_dupinfo() copies only the members that weft's headers declare. */
	if (copy)
		weft_domain_attr_tail_set(copy->domain_attr, &tail);
	return copy;
}
