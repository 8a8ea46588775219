/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/congestion.h"

#include "base/clock.h"
#include "dev/rel/wire.h"

#define C 0.4
#define BETA 0.7
#define ALPHA (3 * (1 - BETA) / (1 + BETA))
#define STILL (10 * WEFT_MS)
#define FIRST_UNITS 10
#define MIN_UNITS 2

static void set_window(struct weft_cubic *cubic, double window)
{
	cubic->exact = window < WEFT_CREDIT_MAX ? window : WEFT_CREDIT_MAX;
	cubic->window = (uint32_t)cubic->exact;
}

void weft_cubic_init(struct weft_cubic *cubic, uint32_t unit)
{
	*cubic = (struct weft_cubic){ .threshold = UINT32_MAX };
	set_window(cubic, FIRST_UNITS * unit);
}

/* By Newton's method, which spares the library a dependency on libm. */
static double cube_root(double x)
{
	double root = 1;

	while (root * root * root < x)
		root *= 2;
	for (int i = 0; i < 8; i++)
		root = (2 * root + x / (root * root)) / 3;
	return root;
}

static void start_curve(struct weft_cubic *cubic, uint32_t unit, uint64_t now)
{
	cubic->epoch = now;
	cubic->reno = cubic->exact;
	cubic->climb = 0;
	if (cubic->summit > cubic->exact)
		cubic->climb = cube_root((cubic->summit - cubic->exact) / unit / C);
	else
		cubic->summit = cubic->exact;
}

void weft_cubic_acked(struct weft_cubic *cubic, uint32_t bytes, uint32_t unit, uint64_t rtt,
		      uint64_t now)
{
	const double share = bytes / cubic->exact;
	double t, target;

	if (cubic->window < cubic->threshold) {
		set_window(cubic,
			   (double)weft_min((size_t)cubic->window + bytes, cubic->threshold));
		return;
	}
	if (!cubic->epoch)
		start_curve(cubic, unit, now);
	/* The curve stands still while the window is not the limit. */
	else if (now - cubic->grown > 2 * rtt + STILL)
		cubic->epoch += now - cubic->grown;
	cubic->grown = now;
	t = (double)(now - cubic->epoch + rtt) / (double)WEFT_SECOND - cubic->climb;
	target = cubic->summit + C * t * t * t * unit;
	cubic->reno += (cubic->reno < cubic->prior ? ALPHA : 1) * unit * share;
	if (target < cubic->reno)
		target = cubic->reno;
	else
		target = cubic->exact + (target - cubic->exact) * (share < 1 ? share : 1);
	if (target > cubic->exact + bytes / 2.0)
		target = cubic->exact + bytes / 2.0;
	if (target > cubic->exact)
		set_window(cubic, target);
}

void weft_cubic_lost(struct weft_cubic *cubic, uint32_t unit, bool severe)
{
	cubic->prior = cubic->window;
	/* A summit below the last means that a newcomer needs room, so we aim lower still. */
	cubic->summit = cubic->exact < cubic->summit ? cubic->exact * (1 + BETA) / 2 : cubic->exact;
	cubic->threshold = (uint32_t)weft_max((size_t)(cubic->exact * BETA),
					      (size_t)MIN_UNITS * unit);
	cubic->epoch = 0;
	set_window(cubic, severe ? MIN_UNITS * unit : cubic->threshold);
}

void weft_cubic_idled(struct weft_cubic *cubic, uint32_t unit)
{
	cubic->threshold = (uint32_t)weft_max(cubic->threshold, cubic->window - cubic->window / 4);
	cubic->epoch = 0;
	set_window(cubic, (double)weft_min(cubic->window, (size_t)FIRST_UNITS * unit));
}
