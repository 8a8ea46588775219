/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * libfabric's objects, each wrapped round the protocol's.
 *
 * Lifetime: an object that others use refuses to close, with -FI_EBUSY.
 * Fork:     in a child, closing an inherited object does nothing, and using one gives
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
	unsigned int generation;
	atomic_size_t users;
	/* Covers the list, and who has each request. Only a queue's mutex is taken under it. */
	pthread_mutex_t mutex;
	struct weft_list cm_handles; /* what an fi_info may name: listeners and their requests */
};

struct weft_domain {
	struct fid_domain fid;
	struct weft_fabric *fabric;
	struct weft_pd pd;
	int mr_mode;
	uint32_t addr_format;
	uint64_t comm_caps; /* FI_LOCAL_COMM, FI_REMOTE_COMM or both */
	bool auto_progress;
	bool directed_recv; /* FI_DIRECTED_RECV */
	struct weft_api_creds creds;
	struct weft_mr_acl *default_acl; /* of regions that have no key of their own */
	_Atomic(struct fid *) eq;
	atomic_size_t users;

	uint64_t desc_tag; /* the top of each of its descriptors */
	atomic_bool uses_raw_keys; /* it has mapped keys, or demands them */
	/* Covers what follows, and what a check of a descriptor reads of a region. */
	pthread_mutex_t lookup_mutex;
	struct weft_hash descs; /* regions, with FI_MR_LOCAL */
	uint64_t next_desc_serial;
	struct weft_hash raw_keys;
};

struct weft_api_av {
	struct fid_av fid;
	struct weft_domain *domain;
	struct weft_list eps;
	struct weft_av av;
	struct weft_av_keys keys;
	size_t pending_mrs; /* that will take its keys when they are enabled */
};

struct weft_api_cq {
	struct fid_cq fid;
	struct weft_cq cq;
	struct weft_domain *domain;
	struct weft_waitobj waitobj;
	size_t users;
	uint8_t err_data[WEFT_ADDR_MAX]; /* of the last error, for a caller with no buffer */
};

/* A counter at some moment. */
struct weft_cntr_snapshot {
	uint64_t value;
	uint64_t errors;
	uint64_t edits; /* how often the application had changed it */
};

struct weft_api_cntr {
	struct fid_cntr fid;
	struct weft_cntr cntr;
	struct weft_domain *domain;
	struct weft_waitobj waitobj;
	size_t users;
	struct weft_cntr_snapshot last_edit; /* after the last such change */
	/* What the application has been told of. */
	uint64_t value_seen;
	uint64_t errors_seen;
	uint64_t errors_signaled; /* errors that fi_trywait() has announced, and that may be unread
				   */
};

/* What an application holds: an endpoint, an alias, a context or a shared receive context. */
struct weft_ep_handle {
	struct fid_ep fid;
	struct weft_api_ep *ep;
	_Atomic uint64_t tx_flags; /* of calls that take none */
	_Atomic uint64_t rx_flags;
	uint64_t sides; /* FI_SEND, FI_RECV, both, or for a scalable endpoint neither */
	struct weft_ep_handle *parent; /* NULL for an endpoint's own */
	size_t users; /* handles whose parent it is, and whatever else keeps it from closing */
	struct fi_ops_msg msg;
	struct fi_ops_tagged tagged;
};

/* What an endpoint knows of its connection. An unknown address has version 0. */
struct weft_cm_info {
	struct weft_addr listener_addr; /* of the listener that it was accepted from */
	struct weft_addr peer_addr;
	struct weft_connreq *connreq; /* that it has yet to answer */
	struct weft_addr return_addr; /* to the peer that made the request */
};

/*
 * A scalable endpoint is a chain of these, each a transmit and a receive context of one index. The
 * first has the handle, and the event queue.
 */
struct weft_api_ep {
	struct weft_domain *domain;
	bool needs_descs; /* FI_MR_LOCAL */
	struct weft_ep ep;
	struct weft_ep_handle handle;
	struct weft_api_ep *next;
	uint64_t ctx_sides; /* in a scalable endpoint, the contexts that it stands for */
	uint64_t open_ctx_sides; /* and those of them that have handles */
	struct fid *event_fid; /* of its events, or NULL for none */
	size_t bound_mrs; /* bound with FI_MR_ENDPOINT */
	struct weft_list av_entry;
	_Atomic(struct fid *) eq;
	struct weft_stx *stx;
	struct weft_list list_entry;
	struct weft_netdev_state netdev;
	struct weft_api_creds creds;
	int partition_error; /* why it may not have the partition that was last asked for, or 0 */
	struct weft_cm_info cm_info;
	struct weft_socket socket; /* if ep.socket points here */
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

/* Of its chain. */
static inline struct weft_api_ep *weft_api_ep_first(const struct weft_api_ep *ep)
{
	return weft_api_ep_from_proto(ep->ep.mr_owner);
}

/* Where an endpoint's events go, or NULL. */
static inline struct fid *weft_api_ep_eq(const struct weft_api_ep *ep)
{
	return ep->eq ? ep->eq : ep->domain->eq;
}

static inline bool weft_fabric_inherited(const struct weft_fabric *fabric)
{
	return fabric->generation != weft_process_generation();
}

/* Takes the domain's control mutex, unless it returns an error. */
static inline int weft_control_lock(struct weft_domain *domain)
{
	if (weft_fabric_inherited(domain->fabric))
		return -FI_EOPBADSTATE;
	pthread_mutex_lock(&domain->pd.engines.control);
	return 0;
}

/* Returns @ret. */
static inline int weft_control_unlock(struct weft_domain *domain, int ret)
{
	pthread_mutex_unlock(&domain->pd.engines.control);
	return ret;
}

/* Logs why a call is refused, and is @error. */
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

/* Each gives -FI_EINVAL for an object that is not one of weft's of that class. */
int weft_eq_trywait(struct fid *fid);
int weft_cq_trywait(struct fid *fid);
size_t weft_cq_entry_size(enum fi_cq_format format);
int weft_cntr_trywait(struct fid *fid);

bool weft_is_fabric(const struct fid_fabric *fid);
bool weft_is_domain(const struct fid_domain *fid);

/* NULL unless @fid is such an object of @domain. */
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
