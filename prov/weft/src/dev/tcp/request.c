/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The end of a connected endpoint's handshake: its REQUEST, and the listener's ACCEPT or DECLINE.
 * Each carries private data, which with a PSK is encrypted as the first record of its direction.
 */
#include "dev/conn/request.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/socket.h"
#include "dev/tcp/handshake.h"
#include "dev/tcp/tcp.h"

#define TAIL_MAX (WEFT_PRIVATE_DATA_MAX + WEFT_AEAD_TAG_LEN)
static_assert(TAIL_MAX <= WEFT_TLS_FLIGHT_MAX, "private data fits a handshake message");

static int send_private_data(struct weft_tcp_chan *tcp, uint8_t type, struct iovec data)
{
	struct weft_aead *aead = tcp->rx.parser.aead;
	uint8_t bytes[WEFT_HANDSHAKE_MAX], sealed[TAIL_MAX];

	if (aead) {
		if (!weft_aead_encrypt(aead, &(struct weft_aead_op){ 0, &type, sizeof(type),
								     data.iov_base, sealed,
								     data.iov_len }))
			return -FI_ENOMEM;
		data = (struct iovec){ sealed, data.iov_len + WEFT_AEAD_TAG_LEN };
	}
	tcp->tx.records = tcp->rx.parser.records = 1;
	return weft_tcp_send_handshake(
		tcp->fd, bytes,
		weft_handshake_encode_with(bytes, weft_handshake_empty(type, 0), data),
		type == WEFT_DGRAM_ACCEPT ? MSG_MORE : 0);
}

/* Turns the @tail of a message into its private data, in place. Returns false if it is invalid. */
static bool open_private_data(const struct weft_tcp_chan *tcp, uint8_t type, struct iovec *tail)
{
	struct weft_aead *aead = tcp->rx.parser.aead;
	const size_t overhead = aead ? WEFT_AEAD_TAG_LEN : 0;

	if (tail->iov_len < overhead || tail->iov_len > overhead + WEFT_PRIVATE_DATA_MAX)
		return false;
	tail->iov_len -= overhead;
	return !aead ||
	       weft_aead_decrypt(aead,
				 &(struct weft_aead_op){ 0, &type, sizeof(type), tail->iov_base,
							 tail->iov_base, tail->iov_len },
				 false) == WEFT_AEAD_OK;
}

int weft_tcp_send_request(struct weft_tcp_chan *tcp)
{
	/* The listener's user may see this request, so it must not be made again. */
	tcp->base.chan.conn->requested = false;
	tcp->handshake->expected = WEFT_DGRAM_ACCEPT;
	weft_fd_close(&tcp->base.proof_fd);
	return send_private_data(tcp, WEFT_DGRAM_REQUEST,
				 weft_private_data_get(tcp->ep->base.transport->private_data));
}

static int on_request(struct weft_tcp_chan *tcp, struct iovec data)
{
	const int ret = weft_request_hold(tcp->base.chan.conn, tcp->fd, data);

	tcp->handshake->expected = 0;
	weft_fd_close(&tcp->base.proof_fd);
	if (ret) {
		tcp->ep->stat.conns_rejected++;
		weft_tcp_send_msg(tcp->fd, weft_handshake_reject(0, ret), NULL);
	}
	return ret;
}

int weft_tcp_on_private_data(struct weft_tcp_chan *tcp, uint8_t type, struct iovec tail)
{
	struct weft_private_data *kept = tcp->ep->base.transport->private_data;

	if (!open_private_data(tcp, type, &tail))
		return -EPROTO;
	if (type == WEFT_DGRAM_REQUEST)
		return on_request(tcp, tail);
	weft_private_data_set(kept, tail);
	kept->rejected = type == WEFT_DGRAM_DECLINE;
	return kept->rejected ? -FI_ECONNREFUSED : weft_tcp_establish(tcp);
}

static void reject(struct weft_chan *chan, struct iovec data)
{
	send_private_data(weft_tcp_chan(chan), WEFT_DGRAM_DECLINE, data);
}

static void take(struct weft_chan *chan, struct weft_request *request)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	request->socket = tcp->fd;
	request->name = tcp->peer;
	request->aead = tcp->rx.parser.aead;
	tcp->fd = -1;
	tcp->rx.parser.aead = NULL;
}

static int accept_request(struct weft_net *base, struct weft_conn *conn,
			  struct weft_request *request)
{
	struct weft_transport *transport = base->transport;
	struct weft_tcp_chan *tcp = weft_tcp_chan_create(weft_tcp_ep(base), request->socket,
							 &request->name, 0);
	int ret;

	request->socket = -1;
	if (!tcp)
		return -FI_ENOMEM;
	tcp->rx.parser.aead = request->aead;
	request->aead = NULL;
	tcp->handshake->peer_instance = request->addr.instance;
	weft_net_chan_attach(transport, conn, &tcp->base, &weft_tcp_device);
	weft_socket_set_tos(tcp->fd, weft_sockaddr_family(&tcp->peer),
			    weft_tclass_byte(transport->tclass, 0));
	ret = send_private_data(tcp, WEFT_DGRAM_ACCEPT,
				weft_private_data_get(transport->private_data));
	if (!ret)
		ret = weft_tcp_establish(tcp);
	/*
	 * Setting TCP_NODELAY sends the ACCEPT, which MSG_MORE has held back. So the connection is
	 * reported before the peer can react, for example with another request.
	 */
	weft_socket_set(tcp->fd, IPPROTO_TCP, TCP_NODELAY, 1);
	return ret;
}

const struct weft_request_ops weft_tcp_request_ops = { reject, take, accept_request };
