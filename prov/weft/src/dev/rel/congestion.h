/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Congestion control: CUBIC, after RFC 9438, counted in bytes. TCP on Linux uses CUBIC by default,
 * so the two share a bottleneck fairly.
 */
#ifndef WEFT_DEV_REL_CONGESTION_H
#define WEFT_DEV_REL_CONGESTION_H

#include "base/compiler.h"

struct weft_cubic {
	uint32_t cwnd;
	uint32_t ssthresh; /* cwnd at which slow start ends */
	uint64_t epoch; /* when the current cubic curve started, in ns; or 0 */
	uint64_t last_update; /* when cwnd last followed the curve, in ns */
	uint32_t cwnd_prior; /* cwnd at the last loss */
	double cwnd_exact; /* cwnd with its fraction */
	double w_max; /* cwnd at the plateau of the curve */
	double w_est; /* the cwnd that Reno would have by now */
	double k; /* seconds from epoch until the curve reaches w_max */
};

/* In all these functions, @mss is the payload of a full datagram, in bytes. */
void weft_cubic_init(struct weft_cubic *cubic, uint32_t mss);
/* Grows cwnd for acknowledged @bytes that were sent while cwnd was the limit. */
void weft_cubic_on_ack(struct weft_cubic *cubic, uint32_t bytes, uint32_t mss, uint64_t rtt,
		       uint64_t now);
/*
 * Reduces cwnd, once for each round trip with loss. With @severe, which means that acks were also
 * absent for long, cwnd drops to its minimum.
 */
void weft_cubic_on_loss(struct weft_cubic *cubic, uint32_t mss, bool severe);
/* Limits cwnd to its initial value after an idle period, which has made cwnd stale. */
void weft_cubic_on_idle(struct weft_cubic *cubic, uint32_t mss);

#endif
