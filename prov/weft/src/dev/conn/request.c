/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/request.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/conn/unix_handshake.h"
#include "security/aead.h"

/* Descriptors that a listener leaves free, for finishing the handshakes of the requests it has. */
#define FDS_RESERVED 8

int weft_request_hold(struct weft_conn *conn, int socket, struct iovec data)
{
	char text[WEFT_ADDR_MAX];

	if ((rlim_t)socket + FDS_RESERVED >= weft_fd_limit()) {
		weft_warn(EP_CTRL, "refusing %s: RLIMIT_NOFILE allows no more connections\n",
			  weft_addr_text(&conn->addr, text));
		return -FI_EMFILE;
	}
	conn->state = WEFT_CONN_HELD;
	return conn->transport->callbacks->requested(conn->transport, conn, data) ?
		       0 :
		       -FI_ECONNREFUSED;
}

void weft_request_reject(struct weft_conn *conn, struct iovec data)
{
	if (conn->state != WEFT_CONN_HELD)
		return;
	if (conn->chan)
		conn->chan->device->net->request_ops->reject(conn->chan, data);
	else
		weft_unix_handshake_reject_request(conn, data);
	weft_conn_close(conn->transport, conn, false);
}

/* A peer sends nothing while it waits for the answer. */
static bool is_waiting(int socket)
{
	char byte;

	return recv(socket, &byte, sizeof(byte), MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN;
}

struct weft_request weft_request_take(struct weft_conn *conn)
{
	struct weft_request request = { .addr = conn->addr, .socket = -1 };

	if (conn->state != WEFT_CONN_HELD)
		return request;
	if (conn->chan) {
		request.net = conn->chan->device->net;
		request.net->request_ops->take(conn->chan, &request);
	} else {
		request.socket = conn->unix_peer.socket;
		request.pid = conn->unix_peer.pid;
		request.nonce = conn->nonce;
		request.device = conn->device;
		conn->unix_peer.socket = -1;
	}
	weft_poller_unwatch(conn->transport->poller, request.socket);
	weft_conn_close(conn->transport, conn, false);
	return request;
}

static int accept_socket(struct weft_conn *conn, struct weft_request *request)
{
	const struct weft_transport *transport = conn->transport;
	struct weft_net *net = request->net ? transport->nets.by_kind[request->net->kind] : NULL;

	if (request->socket < 0 || !is_waiting(request->socket) ||
	    !weft_transport_reaches(transport, &request->addr) || (request->net && !net))
		return -FI_ECONNREFUSED;
	conn->state = WEFT_CONN_OFFER_SENT;
	if (net)
		return net->ops->request_ops->accept(net, conn, request);
	conn->unix_peer = (struct weft_unix_peer){ request->socket, request->pid };
	conn->nonce = request->nonce;
	request->socket = -1;
	return weft_unix_handshake_accept_request(conn, request->device);
}

void weft_request_accept(struct weft_conn *conn, struct weft_request *request)
{
	const int ret = accept_socket(conn, request);

	weft_request_drop(request);
	if (ret)
		weft_conn_fail(conn->transport, conn, ret);
}

void weft_request_drop(struct weft_request *request)
{
	/* A same-host caller would take a bare hang-up for a transient error, and call again. */
	if (request->socket >= 0 && !request->net)
		weft_unix_handshake_abort_request(request->socket);
	weft_fd_close(&request->socket);
	weft_aead_destroy(request->aead);
	request->aead = NULL;
}
