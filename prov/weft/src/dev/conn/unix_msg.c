/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/unix_msg.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/unix.h"
#include "base/wire_version.h"

#define MAGIC "weft"
#define WIRE_VERSION 3
/* Bytes of an address without its instance id, which only a proof carries. */
#define ADDR_LEN offsetof(struct weft_addr, instance)
#define FDS_MAX WEFT_COUNT(((struct weft_chan_params *)NULL)->fds)

/*
 * A handshake message on the wire; little-endian. A later release may add fields at the end, which
 * this release truncates on receipt.
 */
struct wire {
	char magic[4];
	uint16_t version; /* changes only when releases cannot interoperate */
	uint16_t type;
	uint8_t features; /* optional behaviour, used where both sides set a bit; none is defined */
	struct weft_role role;
	uint32_t value;
	uint8_t from[ADDR_LEN];
	struct weft_addr_proof proof;
	uint64_t words[4];
	uint64_t nonce;
	uint16_t to_port;
	uint16_t data_len;
	uint8_t unused[3];
	uint8_t dialed_family;
	uint8_t dialed_ip[16];

	/* The remaining fields are sent only with a TLS flight or private data. */
	uint64_t job_key;
	uint64_t hint;
	uint64_t flight_len;
	uint8_t flight[WEFT_TLS_FLIGHT_MAX];
	uint8_t data[WEFT_PRIVATE_DATA_MAX];
};
#define PLAIN_LEN offsetof(struct wire, job_key)
static_assert(PLAIN_LEN == 128 && sizeof(struct wire) == 792, "the handshake's layout is fixed");

struct weft_unix_msg weft_unix_msg_make(enum weft_unix_msg_type type, const struct weft_addr *from,
					uint32_t value)
{
	return (struct weft_unix_msg){
		.type = type, .value = value, .from = *from, .params.fds = { -1, -1 }
	};
}

int weft_unix_msg_send(int socket, const struct weft_unix_msg *message)
{
	struct wire wire = {
		.magic = MAGIC,
		.version = htole16(WIRE_VERSION),
		.type = htole16((uint16_t)message->type),
		.role = message->role,
		.value = htole32(message->value),
		.proof = message->proof,
		.to_port = message->to_port,
		.dialed_family = message->dialed.family,
		.data_len = htole16(message->data.len),
		.nonce = htole64(message->nonce),
		.job_key = htole64(message->job_key),
		.hint = htole64(message->hint),
		.flight_len = htole64(message->flight.len),
	};
	struct iovec iov = { &wire,
			     message->flight.len || message->data.len ? sizeof(wire) : PLAIN_LEN };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	WEFT_SCM_RIGHTS_BUF(FDS_MAX) rights;
	size_t count = 0;

	for (size_t i = 0; i < WEFT_COUNT(wire.words); i++)
		wire.words[i] = htole64(message->params.words[i]);
	memcpy(wire.from, &message->from, sizeof(wire.from));
	memcpy(wire.dialed_ip, message->dialed.ip, sizeof(wire.dialed_ip));
	memcpy(wire.flight, message->flight.bytes, message->flight.len);
	memcpy(wire.data, message->data.bytes, message->data.len);
	while (count < FDS_MAX && message->params.fds[count] >= 0)
		count++;
	weft_scm_rights_put(&msg, &rights.header, message->params.fds, count);
	if (sendmsg(socket, &msg, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	/*
	 * The kernel limits the descriptors that one user's processes have in flight; retry later.
	 */
	if (errno == ETOOMANYREFS)
		return -EAGAIN;
	return errno == EPIPE ? -ECONNRESET : -errno;
}

static int take_rights(const struct msghdr *msg, struct weft_chan_params *params)
{
	const size_t count = weft_scm_rights_get(msg, params->fds, FDS_MAX);

	for (size_t i = 0; i < count; i++) {
		if (params->fds[i] < 0)
			return params->fds[i];
	}
	return msg->msg_flags & MSG_CTRUNC ? -EMFILE : 0;
}

static int read_wire(int socket, struct wire *wire, struct weft_chan_params *params)
{
	struct iovec iov = { wire, sizeof(*wire) };
	WEFT_SCM_RIGHTS_BUF(FDS_MAX) rights;
	struct msghdr msg = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = sizeof(rights),
	};
	ssize_t len;
	int ret;

	weft_fds_lock();
	len = recvmsg(socket, &msg, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	/*
	 * If the peer closed with our message unread, ECONNRESET is reported once, ahead of the
	 * peer's last message.
	 */
	if (len < 0 && errno == ECONNRESET)
		len = recvmsg(socket, &msg, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	ret = len < 0 ? -errno : take_rights(&msg, params);
	weft_fds_unlock();
	if (ret)
		return ret;
	if (!len)
		return -ECONNRESET;
	/*
	 * Another version has other lengths. Skip the length check, so that parse() logs the
	 * version.
	 */
	if (le16toh(wire->version) != WIRE_VERSION)
		return 0;
	return len == PLAIN_LEN || len == sizeof(*wire) ? 0 : -EPROTO;
}

static int parse(const struct wire *wire, enum weft_version_source source,
		 struct weft_unix_msg *message)
{
	const uint16_t type = le16toh(wire->type);

	if (memcmp(wire->magic, MAGIC, sizeof(wire->magic)) != 0)
		return -EPROTO;
	if (weft_version_check(source, le16toh(wire->version), WIRE_VERSION))
		return -EPROTO;
	memcpy(&message->from, wire->from, sizeof(wire->from));
	if (type < WEFT_UNIX_HELLO || type > WEFT_UNIX_AUTH ||
	    le64toh(wire->flight_len) > WEFT_TLS_FLIGHT_MAX ||
	    le16toh(wire->data_len) > sizeof(wire->data) || !weft_addr_valid(&message->from))
		return -EPROTO;
	message->type = type;
	message->value = le32toh(wire->value);
	message->proof = wire->proof;
	message->dialed = weft_addr_any(wire->dialed_family == 6 ? 6 : 4);
	memcpy(message->dialed.ip, wire->dialed_ip, sizeof(wire->dialed_ip));
	message->to_port = wire->to_port;
	message->nonce = le64toh(wire->nonce);
	message->role = wire->role;
	message->job_key = le64toh(wire->job_key);
	message->hint = le64toh(wire->hint);
	message->flight.len = le64toh(wire->flight_len);
	memcpy(message->flight.bytes, wire->flight, message->flight.len);
	weft_private_data_set(&message->data,
			      (struct iovec){ (void *)wire->data, le16toh(wire->data_len) });
	for (size_t i = 0; i < WEFT_COUNT(wire->words); i++)
		message->params.words[i] = le64toh(wire->words[i]);
	return 0;
}

int weft_unix_msg_receive(int socket, enum weft_version_source source,
			  struct weft_unix_msg *message)
{
	struct wire wire = { 0 };
	int ret;

	*message = (struct weft_unix_msg){ .params.fds = { -1, -1 } };
	ret = read_wire(socket, &wire, &message->params);
	if (!ret)
		ret = parse(&wire, source, message);
	if (ret)
		weft_unix_msg_close_fds(message);
	return ret;
}

void weft_unix_msg_close_fds(struct weft_unix_msg *message)
{
	for (size_t i = 0; i < FDS_MAX; i++)
		weft_fd_close(&message->params.fds[i]);
}
