/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft offers, and whether that meets a caller's hints. */
#ifndef WEFT_API_INFO_GETINFO_H
#define WEFT_API_INFO_GETINFO_H

#include <rdma/fabric.h>

#include "proto/core/ep.h"

#define WEFT_NAME "weft"

#define WEFT_COMM (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define WEFT_TX_DEPTH 1024
/* These orders make sends wait, so they are given only on request. */
#define WEFT_ORDER_SEND_AFTER_RMA (FI_ORDER_SAW | FI_ORDER_SAR)

int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **result);

/* NULL if weft can do all that @hints ask for; otherwise the name of a field that it cannot. */
const char *weft_info_unsupported(const struct fi_info *hints);
/* These two describe an endpoint that is opened with @info, to which there is no objection. */
enum weft_ep_kind weft_info_kind(const struct fi_info *info);
uint64_t weft_info_ep_caps(const struct fi_info *info);

/* NULL if memory is short. @info is one that libfabric has allocated. */
struct fi_info *weft_info_dup(const struct fi_info *info);

/* To name neither FI_LOCAL_COMM nor FI_REMOTE_COMM is to have both. */
static inline uint64_t weft_comm_caps(uint64_t caps)
{
	return caps & WEFT_COMM ? caps & WEFT_COMM : WEFT_COMM;
}

#endif
