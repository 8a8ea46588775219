/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/buffered_rndv.h"

#include <stdlib.h>

#include "proto/core/ctrl.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rndv/xfer.h"

#define BUFFERED(pointer) weft_container(pointer, struct weft_buffered_rndv, xfer)

struct weft_buffered_rndv {
	struct weft_rndv_xfer xfer; /* active while the payload is arriving */
	struct weft_rndv_desc desc; /* from the RTS */
	struct weft_recv *recv; /* a receive that matched during the transfer, or NULL */
	int error; /* the negative error that ended the transfer, or 0 */
	bool discarded; /* the message was dropped during the transfer; free it afterwards */
	_Alignas(max_align_t) uint8_t payload[];
};

static void complete_recv(struct weft_ep *ep, struct weft_buffered_rndv *buffered,
			  struct weft_recv *recv)
{
	if (buffered->error || ep->exiting) {
		weft_recv_complete(ep, recv, buffered->error ? buffered->error : -FI_ECANCELED);
	} else if (recv->msg.kind & WEFT_PKT_ATOMIC) {
		weft_tagged_atomic_start(ep, recv, &buffered->desc, buffered->payload);
	} else {
		weft_recv_copy_in(recv, (struct weft_body){ buffered->payload, recv->msg.len });
		weft_recv_complete(ep, recv, 0);
	}
	free(buffered);
}

static void copy_in(struct weft_rndv_xfer *xfer, size_t offset, struct weft_body body)
{
	weft_copy(BUFFERED(xfer)->payload + offset, body.bytes, body.len);
}

static void xfer_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
		      int error)
{
	struct weft_buffered_rndv *buffered = BUFFERED(xfer);

	if (!error)
		weft_ctrl_send_fin(ep, peer, buffered->desc.id, WEFT_FIN_RECEIVED);
	buffered->error = error;
	if (buffered->recv)
		complete_recv(ep, buffered, buffered->recv);
	else if (buffered->discarded)
		free(buffered);
}

struct weft_buffered_rndv *weft_buffered_rndv_start(struct weft_ep *ep, struct weft_peer *peer,
						    const struct weft_rndv_desc *desc, size_t len)
{
	struct weft_buffered_rndv *buffered = malloc(sizeof(*buffered) + len);

	if (!buffered)
		return NULL;
	*buffered = (struct weft_buffered_rndv){ .xfer = { .copy_in = copy_in, .done = xfer_done },
						 .desc = *desc };
	if (!len) {
		weft_ctrl_send_fin(ep, peer, desc->id, WEFT_FIN_RECEIVED);
	} else if (!weft_rndv_xfer_recv(ep, peer, &buffered->xfer,
					&(struct weft_rndv_desc){ .id = desc->id }, len, NULL)) {
		free(buffered);
		return NULL;
	}
	return buffered;
}

void weft_buffered_rndv_deliver(struct weft_ep *ep, struct weft_buffered_rndv *buffered,
				struct weft_recv *recv)
{
	if (!weft_rndv_xfer_active(&buffered->xfer)) {
		complete_recv(ep, buffered, recv);
		return;
	}
	buffered->recv = recv;
	buffered->xfer.fills_recv = true;
}

void weft_buffered_rndv_discard(struct weft_buffered_rndv *buffered)
{
	if (weft_rndv_xfer_active(&buffered->xfer))
		buffered->discarded = true;
	else
		free(buffered);
}
