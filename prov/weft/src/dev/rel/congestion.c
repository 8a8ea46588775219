/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/congestion.h"

#include "base/clock.h"
#include "dev/rel/wire.h"

#define C 0.4
#define BETA 0.7
#define ALPHA (3 * (1 - BETA) / (1 + BETA))
#define APP_LIMITED_SLACK (10 * WEFT_MS)
#define INITIAL_SEGMENTS 10
#define MIN_SEGMENTS 2

static void set_cwnd(struct weft_cubic *cubic, double window)
{
	cubic->cwnd_exact = window < WEFT_CREDIT_MAX ? window : WEFT_CREDIT_MAX;
	cubic->cwnd = (uint32_t)cubic->cwnd_exact;
}

void weft_cubic_init(struct weft_cubic *cubic, uint32_t mss)
{
	*cubic = (struct weft_cubic){ .ssthresh = UINT32_MAX };
	set_cwnd(cubic, INITIAL_SEGMENTS * mss);
}

/* Returns the cube root by Newton's method, which avoids a dependency on libm. */
static double cube_root(double x)
{
	double root = 1;

	while (root * root * root < x)
		root *= 2;
	for (int i = 0; i < 8; i++)
		root = (2 * root + x / (root * root)) / 3;
	return root;
}

static void start_epoch(struct weft_cubic *cubic, uint32_t mss, uint64_t now)
{
	cubic->epoch = now;
	cubic->w_est = cubic->cwnd_exact;
	cubic->k = 0;
	if (cubic->w_max > cubic->cwnd_exact)
		cubic->k = cube_root((cubic->w_max - cubic->cwnd_exact) / mss / C);
	else
		cubic->w_max = cubic->cwnd_exact;
}

void weft_cubic_on_ack(struct weft_cubic *cubic, uint32_t bytes, uint32_t mss, uint64_t rtt,
		       uint64_t now)
{
	const double acked_fraction = bytes / cubic->cwnd_exact;
	double t, target;

	if (cubic->cwnd < cubic->ssthresh) {
		set_cwnd(cubic, (double)weft_min((size_t)cubic->cwnd + bytes, cubic->ssthresh));
		return;
	}
	if (!cubic->epoch)
		start_epoch(cubic, mss, now);
	/* Do not advance along the curve for the time in which cwnd was not the limit. */
	else if (now - cubic->last_update > 2 * rtt + APP_LIMITED_SLACK)
		cubic->epoch += now - cubic->last_update;
	cubic->last_update = now;
	t = (double)(now - cubic->epoch + rtt) / (double)WEFT_SECOND - cubic->k;
	target = cubic->w_max + C * t * t * t * mss;
	cubic->w_est += (cubic->w_est < cubic->cwnd_prior ? ALPHA : 1) * mss * acked_fraction;
	if (target < cubic->w_est)
		target = cubic->w_est;
	else
		target = cubic->cwnd_exact +
			 (target - cubic->cwnd_exact) * (acked_fraction < 1 ? acked_fraction : 1);
	if (target > cubic->cwnd_exact + bytes / 2.0)
		target = cubic->cwnd_exact + bytes / 2.0;
	if (target > cubic->cwnd_exact)
		set_cwnd(cubic, target);
}

void weft_cubic_on_loss(struct weft_cubic *cubic, uint32_t mss, bool severe)
{
	cubic->cwnd_prior = cubic->cwnd;
	/*
	 * Fast convergence: a loss below the last w_max suggests a new flow, so lower w_max
	 * further.
	 */
	cubic->w_max = cubic->cwnd_exact < cubic->w_max ? cubic->cwnd_exact * (1 + BETA) / 2 :
							  cubic->cwnd_exact;
	cubic->ssthresh = (uint32_t)weft_max((size_t)(cubic->cwnd_exact * BETA),
					     (size_t)MIN_SEGMENTS * mss);
	cubic->epoch = 0;
	set_cwnd(cubic, severe ? MIN_SEGMENTS * mss : cubic->ssthresh);
}

void weft_cubic_on_idle(struct weft_cubic *cubic, uint32_t mss)
{
	cubic->ssthresh = (uint32_t)weft_max(cubic->ssthresh, cubic->cwnd - cubic->cwnd / 4);
	cubic->epoch = 0;
	set_cwnd(cubic, (double)weft_min(cubic->cwnd, (size_t)INITIAL_SEGMENTS * mss));
}
