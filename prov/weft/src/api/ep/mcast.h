/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_join(). An open multicast group keeps the endpoint handle that joined it from closing. */
#ifndef WEFT_API_EP_MCAST_H
#define WEFT_API_EP_MCAST_H

#include <rdma/fi_cm.h>

int weft_api_mcast_join(struct fid_ep *fid, const void *bytes, uint64_t flags,
			struct fid_mc **joined, void *context);

#endif
