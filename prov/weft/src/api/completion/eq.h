/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the rest of the provider binds event queues and posts events to them.
 *
 * Threads: any thread may call these, with any lock held.
 */
#ifndef WEFT_API_COMPLETION_EQ_H
#define WEFT_API_COMPLETION_EQ_H

#include "api/objects.h"

/*
 * Stores the event queue @eq in the empty *@slot and takes a reference to it. weft_eq_unbind()
 * drops the reference, and accepts NULL.
 */
int weft_eq_bind(const struct weft_fabric *fabric, _Atomic(struct fid *) *slot, struct fid *eq);
void weft_eq_unbind(struct fid *eq);

/*
 * Queues FI_CONNREQ, FI_CONNECTED or FI_SHUTDOWN. On success the queue owns @info. Returns false if
 * out of memory.
 */
bool weft_eq_post_cm(struct fid *fid, uint32_t type, struct fid *object, struct fi_info *info,
		     struct weft_body data);
/* Queues an event that is a struct fi_eq_entry. Returns false if out of memory. */
bool weft_eq_post_event(struct fid *fid, uint32_t type, struct fid *object);
/* Queues the error @err, a positive errno, for @object. Its err_data is @addr as text. */
void weft_eq_post_error(struct fid *fid, struct fid *object, int err, const struct weft_addr *addr);
/*
 * Queues FI_ECONNREFUSED. Its err_data is @data, from the listener's fi_reject(), and is never
 * treated as text.
 */
void weft_eq_post_reject(struct fid *fid, struct fid *object, struct weft_body data);
/* Discards the unread events and errors of the closing @object. @fid may be NULL. */
void weft_eq_purge(struct fid *fid, const struct fid *object);

#endif
