/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Congestion control: CUBIC, after RFC 9438, in bytes. It is what TCP on Linux uses by default,
 * and so shares a bottleneck with it.
 */
#ifndef WEFT_DEV_REL_CONGESTION_H
#define WEFT_DEV_REL_CONGESTION_H

#include "base/compiler.h"

struct weft_cubic {
	uint32_t window;
	uint32_t threshold; /* where slow start ends */
	uint64_t epoch; /* when the curve started, or 0 */
	uint64_t grown; /* when it was last followed */
	uint32_t prior; /* the window at the last loss */
	double exact; /* the window with its fraction */
	double summit; /* where the curve is flat */
	double reno; /* what Reno would have by now */
	double climb; /* seconds from the epoch to the summit */
};

/* Throughout, @unit is the payload of a full datagram. */
void weft_cubic_init(struct weft_cubic *cubic, uint32_t unit);
/* For bytes that were sent while the window was the limit. */
void weft_cubic_acked(struct weft_cubic *cubic, uint32_t bytes, uint32_t unit, uint64_t rtt,
		      uint64_t now);
/* Once for each round trip with loss. It is @severe if the path was silent for long as well. */
void weft_cubic_lost(struct weft_cubic *cubic, uint32_t unit, bool severe);
/* Nothing has been sent for so long that the window says little. */
void weft_cubic_idled(struct weft_cubic *cubic, uint32_t unit);

#endif
