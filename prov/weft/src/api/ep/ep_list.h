/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The enabled endpoints of the whole process. While there are any, the host's interfaces are
 * watched and the owner may ask for statistics. An endpoint works on if either cannot start.
 *
 * Locks: adding and removing may hold a domain's control mutex, and no engine.
 * Fork:  a child starts with none.
 */
#ifndef WEFT_API_EP_EP_LIST_H
#define WEFT_API_EP_EP_LIST_H

#include "api/objects.h"

/* Each does nothing the second time. */
void weft_ep_list_add(struct weft_api_ep *ep);
void weft_ep_list_remove(struct weft_api_ep *ep);

/* Of roster_link. For the service thread, or a thread that has paused it. */
const struct weft_list *weft_ep_list(void);

#endif
