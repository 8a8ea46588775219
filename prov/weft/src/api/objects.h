/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * libfabric's objects. Each pairs a fid with the protocol layer's object of the same kind.
 *
 * Lifetime: closing an object that others still use returns -FI_EBUSY.
 * Fork:     in a child, closing an inherited object does nothing, and using one returns
 *           -FI_EOPBADSTATE.
 */
#ifndef WEFT_API_OBJECTS_H
#define WEFT_API_OBJECTS_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "api/av/auth_key.h"
#include "api/completion/wait_obj.h"
#include "api/creds.h"
#include "api/ep/netdev_state.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/os/process.h"
#include "proto/core/ep.h"
#include "proto/ep_types/socket.h"

struct weft_fabric {
	struct fid_fabric fid;
	struct weft_host host;
	unsigned int generation; /* weft_process_generation() when the fabric was opened */
	atomic_size_t users;
	/*
	 * Protects cm_handles, and which endpoint owns each connection request. Only an event
	 * queue's mutex is taken under it.
	 */
	pthread_mutex_t mutex;
	/* Valid values of fi_info.handle: passive endpoints and their requests. */
	struct weft_list cm_handles;
};

struct weft_domain {
	struct fid_domain fid;
	struct weft_fabric *fabric;
	struct weft_pd pd;
	int mr_mode;
	uint32_t addr_format;
	uint64_t comm_caps; /* FI_LOCAL_COMM, FI_REMOTE_COMM or both */
	bool auto_progress;
	/* FI_DIRECTED_RECV: a region may be restricted to one key or source address. */
	bool directed_recv;
	struct weft_api_creds creds;
	/* The ACL of regions that have no key of their own, or NULL. */
	struct weft_mr_acl *default_acl;
	_Atomic(struct fid *) eq;
	atomic_size_t users;

	uint64_t desc_tag; /* the upper bits of each of the domain's descriptors */
	atomic_bool uses_raw_keys; /* raw_keys is not empty, or FI_MR_RAW is in force */
	/* Protects the fields below, and the fields of a region that a descriptor check reads. */
	pthread_mutex_t lookup_mutex;
	struct weft_hash descs; /* with FI_MR_LOCAL, the regions, hashed by descriptor */
	uint64_t next_desc_serial;
	struct weft_hash raw_keys; /* the keys mapped with fi_mr_map_raw() */
};

struct weft_api_av {
	struct fid_av fid;
	struct weft_domain *domain;
	struct weft_list eps;
	struct weft_av av;
	struct weft_av_keys keys;
	/* Disabled regions that will take their keys from this address vector. */
	size_t pending_mrs;
};

struct weft_api_cq {
	struct fid_cq fid;
	struct weft_cq cq;
	struct weft_domain *domain;
	struct weft_waitobj waitobj;
	size_t users;
	/* The last error's err_data, for a reader that supplies no buffer. */
	uint8_t err_data[WEFT_ADDR_MAX];
};

/* The state of a counter at one moment. */
struct weft_cntr_snapshot {
	uint64_t value;
	uint64_t errors;
	uint64_t edits; /* how many times the application had set or added to the counter */
};

struct weft_api_cntr {
	struct fid_cntr fid;
	struct weft_cntr cntr;
	struct weft_domain *domain;
	struct weft_waitobj waitobj;
	size_t users;
	struct weft_cntr_snapshot last_edit; /* the state after the application's last set or add */
	/* The value and the error count that the application has last seen. */
	uint64_t value_seen;
	uint64_t errors_seen;
	/* The error count at the last fi_trywait(); those errors may be unread. */
	uint64_t errors_signaled;
};

/*
 * The fid_ep that an application holds: an endpoint, an alias, a transmit or receive context, or a
 * shared receive context.
 */
struct weft_ep_handle {
	struct fid_ep fid;
	struct weft_api_ep *ep;
	_Atomic uint64_t tx_flags; /* default op_flags, for the calls that take no flags */
	_Atomic uint64_t rx_flags;
	/* The handle's directions: FI_SEND, FI_RECV, both, or neither for a scalable endpoint. */
	uint64_t sides;
	/* The handle that an alias or a context was opened from; or NULL. */
	struct weft_ep_handle *parent;
	/* Aliases, contexts, multicast groups and sharing endpoints that keep the handle open. */
	size_t users;
	struct fi_ops_msg msg;
	struct fi_ops_tagged tagged;
};

/* The connection management state of a connected endpoint. An unset address has version 0. */
struct weft_cm_info {
	/* Set only if the endpoint was opened for a connection request. */
	struct weft_addr listener_addr;
	struct weft_addr peer_addr;
	struct weft_connreq *connreq; /* the request not yet accepted or rejected, or NULL */
	struct weft_addr return_addr; /* the address at which the requesting peer can be reached */
};

/*
 * An endpoint. A scalable endpoint is a chain of these, each holding the transmit and the receive
 * context of one index. The first of the chain has the scalable endpoint's handle and event queue.
 */
struct weft_api_ep {
	struct weft_domain *domain;
	bool needs_descs; /* FI_MR_LOCAL is in force */
	struct weft_ep ep;
	struct weft_ep_handle handle;
	struct weft_api_ep *next; /* in a scalable endpoint, the next context index */
	/* In a scalable endpoint, which contexts this index has: FI_SEND, FI_RECV. */
	uint64_t ctx_sides;
	uint64_t open_ctx_sides; /* the contexts in ctx_sides that are open */
	struct fid *event_fid; /* the fid in the endpoint's events, or NULL for no events */
	size_t bound_mrs; /* regions bound with FI_MR_ENDPOINT */
	struct weft_list av_entry;
	_Atomic(struct fid *) eq;
	struct weft_stx *stx;
	struct weft_list list_entry; /* in weft_ep_list(), once enabled */
	struct weft_netdev_state netdev;
	struct weft_api_creds creds;
	/* The error of the last FI_WEFT_OPT_PARTITION, or 0; it makes fi_enable() fail. */
	int partition_error;
	struct weft_cm_info cm_info;
	struct weft_socket socket; /* socket state; in use only if ep.socket points here */
};

WEFT_INLINE struct weft_ep_handle *weft_ep_handle_of(struct fid_ep *fid)
{
	return weft_container(fid, struct weft_ep_handle, fid);
}

WEFT_INLINE struct weft_api_ep *weft_api_ep_of(struct fid_ep *fid)
{
	return weft_ep_handle_of(fid)->ep;
}

static inline struct weft_api_ep *weft_api_ep_from_proto(const struct weft_ep *ep)
{
	return weft_container(ep, struct weft_api_ep, ep);
}

/* Returns the first endpoint of a scalable endpoint's chain; for any other endpoint, @ep. */
static inline struct weft_api_ep *weft_api_ep_first(const struct weft_api_ep *ep)
{
	return weft_api_ep_from_proto(ep->ep.mr_owner);
}

/* Returns the endpoint's event queue, or else its domain's, or NULL. */
static inline struct fid *weft_api_ep_eq(const struct weft_api_ep *ep)
{
	return ep->eq ? ep->eq : ep->domain->eq;
}

/* Returns whether this process is a forked child of the one that opened @fabric. */
static inline bool weft_fabric_inherited(const struct weft_fabric *fabric)
{
	return fabric->generation != weft_process_generation();
}

/* Takes the domain's control mutex. In a forked child, returns -FI_EOPBADSTATE instead. */
static inline int weft_control_lock(struct weft_domain *domain)
{
	if (weft_fabric_inherited(domain->fabric))
		return -FI_EOPBADSTATE;
	pthread_mutex_lock(&domain->pd.engines.control);
	return 0;
}

/* Releases the domain's control mutex, and returns @ret. */
static inline int weft_control_unlock(struct weft_domain *domain, int ret)
{
	pthread_mutex_unlock(&domain->pd.engines.control);
	return ret;
}

/* Logs why a call fails, and evaluates to -@error. */
#define weft_api_error(subsystem, error, ...) (weft_warn(subsystem, __VA_ARGS__), -(error))

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context);
int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		     void *context);
int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context);
int weft_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		 void *context);
int weft_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		 void *context);
int weft_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		   void *context);
int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		 void *context);
int weft_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
		  void *context);
int weft_sep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context);
int weft_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
		  void *context);
int weft_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
		  void *context);

/*
 * fi_trywait() on one object. Each returns -FI_EINVAL unless @fid is weft's object of that class.
 */
int weft_eq_trywait(struct fid *fid);
int weft_cq_trywait(struct fid *fid);
size_t weft_cq_entry_size(enum fi_cq_format format);
int weft_cntr_trywait(struct fid *fid);

bool weft_is_fabric(const struct fid_fabric *fid);
bool weft_is_domain(const struct fid_domain *fid);

/* Each returns the object of @fid, or NULL unless @fid is of that class and belongs to @domain. */
struct weft_api_av *weft_av_from(struct fid *fid, const struct weft_domain *domain);
struct weft_api_cq *weft_cq_from(struct fid *fid, const struct weft_domain *domain);
struct weft_api_cntr *weft_cntr_from(struct fid *fid, const struct weft_domain *domain);
struct weft_ep_handle *weft_ep_handle_from(struct fid *fid, const struct weft_domain *domain);
bool weft_is_ep_handle(const struct fid *fid);

extern struct fi_ops_mr weft_mr_ops;
extern const struct fi_ops_msg weft_msg_ops;
extern const struct fi_ops_tagged weft_tagged_ops;
extern struct fi_ops_rma weft_rma_ops;
extern struct fi_ops_atomic weft_atomic_ops;

#endif
