/* SPDX-License-Identifier: BSD-2-Clause */
/* The name of an address vector, and what follows from having one. Refusals are logged. */
#ifndef WEFT_API_AV_SHARED_H
#define WEFT_API_AV_SHARED_H

#include "api/objects.h"

/* Shares the table, which is still empty, if @attr has a name. */
int weft_av_open_shared(struct weft_api_av *av, struct fi_av_attr *attr);

/* These go round a call that inserts or removes, in place of weft_control_lock() and _end(). */
int weft_av_lock_update(struct weft_api_av *av);
int weft_av_unlock_update(struct weft_api_av *av, int ret);

#endif
