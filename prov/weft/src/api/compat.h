/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Differences between versions of libfabric. One binary runs with 1.17 to 2.x, whichever headers it
 * was built with, so whatever was added or removed in that span is defined here by its value.
 */
#ifndef WEFT_API_COMPAT_H
#define WEFT_API_COMPAT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <string.h>

#include "mem/atomic.h"
#include "proto/av/keyring.h"

#define WEFT_HEADER_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)

/*
 * Set in the flags of fi_getinfo() when a utility provider looks for a core provider to layer over.
 */
#define WEFT_GETINFO_CORE_ONLY (1ULL << 59)

/* FI_MR_BASIC, FI_MR_SCALABLE, FI_LOCAL_MR and the AV flag FI_EVENT, deprecated in 2.0. */
enum { WEFT_MR_BASIC = 1, WEFT_MR_SCALABLE = 2 };
#define WEFT_LOCAL_MR (1ULL << 55)
#define WEFT_AV_EVENT (1ULL << 24)

/*
 * The socket endpoint types. The headers of 1.22 lack them, and define FI_EP_SOCK_STREAM as
 * FI_EP_UNSPEC.
 */
#define WEFT_EP_SOCK_STREAM ((enum fi_ep_type)4)
#define WEFT_EP_SOCK_DGRAM ((enum fi_ep_type)5)
#if WEFT_HEADER_VERSION == FI_VERSION(1, 17)
static_assert(FI_EP_SOCK_STREAM == WEFT_EP_SOCK_STREAM && FI_EP_SOCK_DGRAM == WEFT_EP_SOCK_DGRAM,
	      "the socket types");
#endif

/* FI_AV_AUTH_KEY came in 1.20. weft offers it only if built with headers that declare its calls. */
#define WEFT_HAS_AV_KEYS (WEFT_HEADER_VERSION >= FI_VERSION(1, 20))
#define WEFT_AV_AUTH_KEY SIZE_MAX

/* struct fi_ops_av with the members added in 1.20, even if the headers are older. */
struct weft_ops_av {
	struct fi_ops_av base;
#if !WEFT_HAS_AV_KEYS
	void (*key_calls[2])(void);
	int (*set_user_id)(struct fid_av *av, fi_addr_t addr, fi_addr_t id, uint64_t flags);
#endif
};

struct weft_mr_auth_key {
	struct fid_av *av;
	fi_addr_t src_addr;
};

/* Enum values added between 1.21 and 2.0. */
enum {
	WEFT_PROGRESS_CONTROL_UNIFIED = 3,
	WEFT_OPT_MAX_MSG_SIZE = 12,
	WEFT_OPT_MAX_TAGGED_SIZE = 13,
	WEFT_OPT_MAX_RMA_SIZE = 14,
	WEFT_OPT_MAX_ATOMIC_SIZE = 15,
	WEFT_OPT_INJECT_MSG_SIZE = 16,
	WEFT_OPT_INJECT_TAGGED_SIZE = 17,
	WEFT_OPT_INJECT_RMA_SIZE = 18,
	WEFT_OPT_INJECT_ATOMIC_SIZE = 19,
};

/* The size of struct fi_cq_err_entry before 1.5, and from 1.5 until src_addr was added in 1.20. */
#define WEFT_ERR_ENTRY_1_0 offsetof(struct fi_cq_err_entry, err_data_size)
#define WEFT_ERR_ENTRY_1_5 (WEFT_ERR_ENTRY_1_0 + sizeof(size_t))

/* The members appended to struct fi_domain_attr in 1.20, 2.0 and 2.5. */
struct weft_domain_attr_tail {
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value;
	uint64_t max_err_cntr_value;
};

#define WEFT_DOMAIN_ATTR_1_17 (offsetof(struct fi_domain_attr, tclass) + sizeof(size_t))

/* Returns how many bytes of struct weft_domain_attr_tail the running libfabric allocates. */
static inline size_t weft_domain_attr_tail_len(void)
{
	if (FI_VERSION_GE(fi_version(), FI_VERSION(2, 5)))
		return sizeof(struct weft_domain_attr_tail);
	if (FI_VERSION_GE(fi_version(), FI_VERSION(2, 0)))
		return offsetof(struct weft_domain_attr_tail, max_cntr_value);
	return FI_VERSION_GE(fi_version(), FI_VERSION(1, 20)) ? sizeof(size_t) : 0;
}

static inline struct weft_domain_attr_tail weft_domain_attr_tail_get(
	const struct fi_domain_attr *attr)
{
	struct weft_domain_attr_tail tail = { 0 };

	memcpy(&tail, (const char *)attr + WEFT_DOMAIN_ATTR_1_17, weft_domain_attr_tail_len());
	return tail;
}

static inline void weft_domain_attr_tail_set(struct fi_domain_attr *attr,
					     const struct weft_domain_attr_tail *tail)
{
	memcpy((char *)attr + WEFT_DOMAIN_ATTR_1_17, tail, weft_domain_attr_tail_len());
}

/* The members appended to struct fi_mr_attr in 1.19, 1.22 and 2.0. */
struct weft_mr_attr_tail {
	void *hmem_data;
	size_t page_size;
	const struct fid_mr *base_mr;
};

#define WEFT_MR_ATTR_BASE_MR \
	(offsetof(struct fi_mr_attr, device) + sizeof(uint64_t) + \
	 offsetof(struct weft_mr_attr_tail, base_mr))

/*
 * Returns attr->base_mr, or NULL before API version 2.0. The program allocates @attr, so its size
 * depends on the API version that the program asked for.
 */
static inline void *weft_mr_attr_base(const struct fi_mr_attr *attr, uint32_t api_version)
{
	void *base = NULL;

	if (FI_VERSION_GE(api_version, FI_VERSION(2, 0)))
		memcpy(&base, (const char *)attr + WEFT_MR_ATTR_BASE_MR, sizeof(base));
	return base;
}

#if WEFT_HEADER_VERSION >= FI_VERSION(2, 0)
static_assert(offsetof(struct fi_mr_attr, base_mr) == WEFT_MR_ATTR_BASE_MR, "base_mr");
#endif
#if WEFT_HEADER_VERSION >= FI_VERSION(2, 5)
static_assert(offsetof(struct fi_domain_attr, max_cntr_value) ==
		      WEFT_DOMAIN_ATTR_1_17 +
			      offsetof(struct weft_domain_attr_tail, max_cntr_value),
	      "the tail");
#endif
#if WEFT_HEADER_VERSION >= FI_VERSION(2, 6)
static_assert((int)FI_DIFF == WEFT_DIFF && (int)FI_FLOAT16 == WEFT_FLOAT16 &&
		      (int)FI_BFLOAT16 == WEFT_BFLOAT16 &&
		      (int)FI_FLOAT8_E4M3 == WEFT_FLOAT8_E4M3 &&
		      (int)FI_FLOAT8_E5M2 == WEFT_FLOAT8_E5M2,
	      "so are those of mem/atomic.h");
#endif
#if WEFT_HEADER_VERSION >= FI_VERSION(1, 20)
static_assert(offsetof(struct fi_cq_err_entry, src_addr) == WEFT_ERR_ENTRY_1_5, "src_addr");
static_assert(offsetof(struct fi_ops_av, set_user_id) ==
		      offsetof(struct fi_ops_av, av_set) + 3 * sizeof(void (*)(void)),
	      "set_user_id");
static_assert(FI_AUTH_KEY == WEFT_AUTH_KEY && FI_AV_AUTH_KEY == WEFT_AV_AUTH_KEY &&
		      sizeof(struct fi_mr_auth_key) == sizeof(struct weft_mr_auth_key),
	      "keys per address");
#endif
#if WEFT_HEADER_VERSION >= FI_VERSION(2, 0)
static_assert((int)FI_PROGRESS_CONTROL_UNIFIED == WEFT_PROGRESS_CONTROL_UNIFIED &&
		      (int)FI_OPT_MAX_MSG_SIZE == WEFT_OPT_MAX_MSG_SIZE &&
		      (int)FI_OPT_MAX_TAGGED_SIZE == WEFT_OPT_MAX_TAGGED_SIZE &&
		      (int)FI_OPT_INJECT_MSG_SIZE == WEFT_OPT_INJECT_MSG_SIZE &&
		      (int)FI_OPT_INJECT_TAGGED_SIZE == WEFT_OPT_INJECT_TAGGED_SIZE &&
		      (int)FI_OPT_MAX_RMA_SIZE == WEFT_OPT_MAX_RMA_SIZE &&
		      (int)FI_OPT_MAX_ATOMIC_SIZE == WEFT_OPT_MAX_ATOMIC_SIZE &&
		      (int)FI_OPT_INJECT_RMA_SIZE == WEFT_OPT_INJECT_RMA_SIZE &&
		      (int)FI_OPT_INJECT_ATOMIC_SIZE == WEFT_OPT_INJECT_ATOMIC_SIZE,
	      "the values above are libfabric's");
#endif

#endif
