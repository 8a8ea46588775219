/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/xfer.h"

#include "base/log.h"
#include "base/param.h"
#include "proto/msg/send.h"
#include "proto/rndv/rndv_recv.h"

bool weft_loan_pays(struct weft_chan *chan, size_t len)
{
	return chan->dma && len >= chan->device->dma->min_len &&
	       (len > weft_params.eager_max || chan->device->dma->preferred(chan, len));
}

bool weft_loan_can_guard(struct weft_chan *chan)
{
	return chan->dma && chan->device->dma->guard_reads(chan);
}

bool weft_loan_lend(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		    struct iovec bytes, bool exposed, struct weft_offer *offer)
{
	const struct weft_op op = { &bytes, 1, .len = bytes.iov_len };
	struct weft_send *send = ep->tx_count < WEFT_OPS_MAX ? weft_send_create(ep, peer, &op) :
							       NULL;

	if (!send)
		return false;
	send->state = WEFT_SEND_OFFERED;
	send->loan = loan;
	weft_list_append(&peer->offered, &send->turn.link);
	loan->lent = send;
	*offer = exposed ? weft_send_expose(ep, send) :
			   (struct weft_offer){ .id = weft_pool_number(&ep->sends, send) };
	return true;
}

bool weft_loan_borrow(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		      const struct weft_offer *offer, size_t len, void *whole)
{
	struct weft_recv *recv = weft_pool_get(&ep->borrowings);

	if (!recv)
		return false;
	recv->size = len;
	recv->iov_count = whole != NULL;
	recv->iov[0] = (struct iovec){ whole, len };
	recv->msg = (struct weft_envelope){ .peer = peer, .len = len };
	recv->loan = loan;
	loan->borrowed = recv;
	weft_fetch_start(ep, recv, offer);
	return true;
}

void weft_loan_call_in(struct weft_peer *peer, struct weft_loan *loan)
{
	struct weft_chan *chan = peer->conn.chan;
	bool exposed = loan->lent;

	weft_hold_release(&loan->hold);
	if (loan->lent)
		loan->lent->called_in = true;
	if (loan->borrowed)
		exposed = weft_fetch_leave_buffer(loan->borrowed);
	if (!exposed)
		return;
	weft_info(EP_DATA, "a buffer was taken back under DMA; streaming from now on\n");
	weft_chan_revoke_dma(chan);
}
