/* SPDX-License-Identifier: BSD-2-Clause */
/* A counter of completions. The engine covers it. */
#ifndef WEFT_PROTO_CNTR_H
#define WEFT_PROTO_CNTR_H

#include "proto/wait.h"

struct weft_cntr {
	struct weft_wait wait;
	uint64_t value;
	uint64_t errors;
};

/* @cntr may be NULL. */
WEFT_INLINE void weft_cntr_count(struct weft_cntr *cntr, bool failed)
{
	if (!cntr)
		return;
	if (failed)
		cntr->errors++;
	else
		cntr->value++;
	weft_wait_changed(&cntr->wait);
}

#endif
