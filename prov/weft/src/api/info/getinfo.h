/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_getinfo(): the attributes that weft offers, and the checks of an application's hints against
 * them.
 */
#ifndef WEFT_API_INFO_GETINFO_H
#define WEFT_API_INFO_GETINFO_H

#include <rdma/fabric.h>

#include "proto/core/ep.h"

#define WEFT_NAME "weft"

#define WEFT_COMM (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define WEFT_TX_DEPTH 1024
/* Send-after-write and send-after-read ordering delays sends, so it is granted only on request. */
#define WEFT_ORDER_SEND_AFTER_RMA (FI_ORDER_SAW | FI_ORDER_SAR)

int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **result);

/*
 * Returns the name of the first field of @hints that weft cannot satisfy, or NULL if there is none.
 */
const char *weft_info_unsupported(const struct fi_info *hints);
/*
 * Return the kind and the capabilities of an endpoint opened with @info, which must have passed
 * weft_info_unsupported().
 */
enum weft_ep_kind weft_info_kind(const struct fi_info *info);
uint64_t weft_info_ep_caps(const struct fi_info *info);

/*
 * Like fi_dupinfo(), but also copies the domain attributes that weft's headers lack. @info must
 * have been allocated by libfabric. Returns NULL if out of memory.
 */
struct fi_info *weft_info_dup(const struct fi_info *info);

/* Returns the FI_LOCAL_COMM and FI_REMOTE_COMM bits of @caps, or both if @caps has neither. */
static inline uint64_t weft_comm_caps(uint64_t caps)
{
	return caps & WEFT_COMM ? caps & WEFT_COMM : WEFT_COMM;
}

#endif
