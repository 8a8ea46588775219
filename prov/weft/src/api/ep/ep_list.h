/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The list of all enabled endpoints in the process. While it is not empty, the service thread
 * monitors the host's interfaces and answers queries for statistics. Endpoints still work if either
 * service fails to start.
 *
 * Locks: the caller of add and remove may hold a domain's control mutex, but no engine.
 * Fork:  a child starts with an empty list.
 */
#ifndef WEFT_API_EP_EP_LIST_H
#define WEFT_API_EP_EP_LIST_H

#include "api/objects.h"

/* Add an endpoint to the list, and remove it. Repeating either call does nothing. */
void weft_ep_list_add(struct weft_api_ep *ep);
void weft_ep_list_remove(struct weft_api_ep *ep);

/*
 * Returns the list, which is linked through weft_api_ep.list_entry. Only the service thread, or a
 * thread that has paused it, may walk the list.
 */
const struct weft_list *weft_ep_list(void);

#endif
