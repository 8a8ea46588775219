/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/tx_dispatch.h"

#include "proto/core/peer_map.h"
#include "proto/ep_types/dgram.h"
#include "proto/ep_types/mcast.h"
#include "proto/msg/send.h"

ssize_t weft_send(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_peer *peer = weft_ep_peer(ep, op->addr);
	int ret = weft_ep_check_side(ep, &ep->tx);

	if (weft_unlikely(!peer || (op->flags & FI_MULTICAST)) && !ret) {
		if (weft_is_mc_send(ep, op))
			return weft_mc_send(ep, op);
		ret = weft_peer_map_resolve(ep, op->addr, &peer);
	}
	if (ret)
		return ret;
	if (!weft_ep_cq_has_room(ep) && !(op->flags & WEFT_OP_TRIGGERED))
		return -FI_EAGAIN;
	return ep->attr.kind == WEFT_EP_DGRAM ? weft_ep_dgram_send(ep, peer, op) :
						weft_send_to(ep, peer, op);
}
