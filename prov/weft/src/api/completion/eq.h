/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the provider puts into event queues.
 *
 * Threads: any, holding anything.
 */
#ifndef WEFT_API_COMPLETION_EQ_H
#define WEFT_API_COMPLETION_EQ_H

#include "api/objects.h"

/* Binds the event queue @eq into *@slot, and lets go of one that may be NULL. */
int weft_eq_bind(const struct weft_fabric *fabric, _Atomic(struct fid *) *slot, struct fid *eq);
void weft_eq_unbind(struct fid *eq);

/*
 * Queues FI_CONNREQ, FI_CONNECTED or FI_SHUTDOWN. The queue takes @info over, unless memory is
 * short and it returns false.
 */
bool weft_eq_post_cm(struct fid *fid, uint32_t type, struct fid *object, struct fi_info *info,
		     struct weft_body data);
/* Queues an event with a struct fi_eq_entry. False if memory is short. */
bool weft_eq_post_event(struct fid *fid, uint32_t type, struct fid *object);
/* Queues an error, a positive errno, that befell the object @about at @addr. */
void weft_eq_post_error(struct fid *fid, struct fid *object, int err, const struct weft_addr *addr);
/* Queues FI_ECONNREFUSED, whose err_data is what the listener said and never text. */
void weft_eq_post_reject(struct fid *fid, struct fid *object, struct weft_body data);
/* Takes back what is unread about an object that is closing. The queue may be NULL. */
void weft_eq_purge(struct fid *fid, const struct fid *object);

#endif
