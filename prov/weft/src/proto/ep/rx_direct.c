/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/rx_direct.h"

#include "proto/msg/rx_msg.h"
#include "proto/rma/response.h"
#include "proto/rma/rx_request.h"
#include "proto/rndv/rndv_recv.h"

uint16_t weft_pkt_continuation(uint16_t kind)
{
	if ((kind & (WEFT_PKT_TYPE | WEFT_PKT_LONG)) == (WEFT_PKT_MSG | WEFT_PKT_LONG) ||
	    (kind & WEFT_PKT_TYPE) == WEFT_PKT_PUSH)
		return WEFT_PKT_MSG_CONT;
	if (kind == WEFT_PKT_RMA_RESP)
		return WEFT_PKT_RMA_RESP_DATA;
	return kind == WEFT_PKT_MSG_CONT || kind == WEFT_PKT_RNDV_DATA ||
			       kind == WEFT_PKT_RMA_DATA ?
		       kind :
		       0;
}

struct iovec weft_pkt_body_dest(const struct weft_conn *conn, uint16_t kind)
{
	const struct weft_peer *peer = weft_peer_of(conn);

	switch (kind) {
	case WEFT_PKT_MSG_CONT:
		return weft_rx_msg_cont_dest(peer);
	case WEFT_PKT_RNDV_DATA:
		return weft_rndv_data_dest(peer);
	case WEFT_PKT_RMA_DATA:
		return weft_rma_data_dest(peer);
	case WEFT_PKT_RMA_RESP_DATA:
		return weft_rma_response_dest(peer);
	default:
		return (struct iovec){ 0 };
	}
}
