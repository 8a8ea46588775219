/* SPDX-License-Identifier: BSD-2-Clause */
/* libfabric's traffic classes, and the DSCP with which each class marks a packet. */
#ifndef WEFT_DEV_TCLASS_H
#define WEFT_DEV_TCLASS_H

#include <rdma/fabric.h>

#include "base/compiler.h"

#define WEFT_DSCP_MAX 63U

static inline bool weft_tclass_is_valid(uint32_t tclass)
{
	return tclass == FI_TC_UNSPEC || (tclass & ~WEFT_DSCP_MAX) == FI_TC_DSCP ||
	       (tclass >= FI_TC_BEST_EFFORT && tclass <= FI_TC_NETWORK_CTRL);
}

/*
 * Returns the IPv4 type of service, or the traffic class of IPv6 or a GRH, for a valid @tclass.
 * @base is the byte that the device sends by default, whose ECN bits are kept.
 */
static inline uint8_t weft_tclass_byte(uint32_t tclass, uint8_t base)
{
	/* The code points of RFC 4594 and RFC 8622. */
	static const uint8_t named[] = {
		[FI_TC_LOW_LATENCY - FI_TC_LABEL] = 18, /* AF21 */
		[FI_TC_DEDICATED_ACCESS - FI_TC_LABEL] = 46, /* EF */
		[FI_TC_BULK_DATA - FI_TC_LABEL] = 10, /* AF11 */
		[FI_TC_SCAVENGER - FI_TC_LABEL] = 1, /* LE */
		[FI_TC_NETWORK_CTRL - FI_TC_LABEL] = 48, /* CS6 */
	};
	uint8_t dscp;

	if (tclass == FI_TC_UNSPEC || tclass == FI_TC_BEST_EFFORT)
		return base;
	dscp = tclass & FI_TC_DSCP ? fi_tc_dscp_get(tclass) : named[tclass - FI_TC_LABEL];
	return (uint8_t)(dscp << 2 | (base & 3));
}

#endif
