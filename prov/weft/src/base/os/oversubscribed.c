/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/oversubscribed.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/param.h"

#define PERIOD (8 * WEFT_MS)
/*
 * Time slices lengthen as ranks do more work in each, so oversubscription ends only when the switch
 * rate falls below this fraction of the threshold.
 */
#define HYSTERESIS 0.25

bool weft_oversubscribed(void)
{
	static _Thread_local struct {
		uint64_t when;
		long switches;
		bool oversubscribed;
	} last;
	const uint64_t now = weft_now();
	struct rusage usage;

	if (!weft_params.crowded_hz)
		return true;
	/*
	 * ru_nivcsw counts preemptions, and yields that let another thread run. It does not count
	 * sleeps.
	 */
	if (now - last.when >= PERIOD && !getrusage(RUSAGE_THREAD, &usage)) {
		const double hz = (double)(usage.ru_nivcsw - last.switches) * WEFT_SECOND /
				  (double)(now - last.when);

		last.oversubscribed = hz >= (double)weft_params.crowded_hz *
						    (last.oversubscribed ? HYSTERESIS : 1);
		last.when = now;
		last.switches = usage.ru_nivcsw;
	}
	return last.oversubscribed;
}
