/* SPDX-License-Identifier: BSD-2-Clause */
/* Named address vectors (FI_SHARED_AV), which the processes of a host share. Errors are logged. */
#ifndef WEFT_API_AV_SHARED_H
#define WEFT_API_AV_SHARED_H

#include "api/objects.h"

/*
 * If @attr has a name, attaches the still empty address vector to the shared segment of that name.
 */
int weft_av_open_shared(struct weft_api_av *av, struct fi_av_attr *attr);

/*
 * Lock and unlock around a call that inserts or removes addresses. They take the domain's control
 * mutex and, for a named address vector, the lock of the shared segment. Locking fails if the
 * address vector was opened with FI_READ. Unlocking returns @ret.
 */
int weft_av_lock_update(struct weft_api_av *av);
int weft_av_unlock_update(struct weft_api_av *av, int ret);

#endif
