/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Congestion control: CUBIC, after RFC 9438, in bytes. It is what TCP on Linux uses by default,
 * and so shares a bottleneck with it.
 */
#ifndef WEFT_DEV_REL_CONGESTION_H
#define WEFT_DEV_REL_CONGESTION_H

#include "base/compiler.h"

struct weft_cubic {
	uint32_t cwnd;
	uint32_t ssthresh; /* where slow start ends */
	uint64_t epoch; /* when the curve started, or 0 */
	uint64_t last_update; /* when it was last followed */
	uint32_t cwnd_prior; /* the window at the last loss */
	double cwnd_exact; /* the window with its fraction */
	double w_max; /* where the curve is flat */
	double w_est; /* what Reno would have by now */
	double k; /* seconds from the epoch to the summit */
};

/* Throughout, @unit is the payload of a full datagram. */
void weft_cubic_init(struct weft_cubic *cubic, uint32_t mss);
/* For bytes that were sent while the window was the limit. */
void weft_cubic_on_ack(struct weft_cubic *cubic, uint32_t bytes, uint32_t mss, uint64_t rtt,
		       uint64_t now);
/* Once for each round trip with loss. It is @severe if the path was silent for long as well. */
void weft_cubic_on_loss(struct weft_cubic *cubic, uint32_t mss, bool severe);
/* Nothing has been sent for so long that the window says little. */
void weft_cubic_on_idle(struct weft_cubic *cubic, uint32_t mss);

#endif
