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
#define WIRE_VERSION 2
/* An address without its incarnation, which only a proof carries. */
#define ADDR_LEN offsetof(struct weft_addr, incarnation)
#define FDS_MAX WEFT_COUNT(((struct weft_terms *)NULL)->fds)

/* Little-endian. A later release may add to the end; the longer message is then cut to this. */
struct wire {
	char magic[4];
	uint16_t version; /* changes only when releases cannot work together */
	uint16_t step;
	uint8_t features; /* optional behaviour, used only where both sides set a bit; none yet */
	struct weft_role role;
	uint32_t value;
	uint8_t from[ADDR_LEN];
	struct weft_addr_proof proof;
	uint64_t words[4];
	uint64_t nonce;
	uint16_t to_port;
	uint8_t unused[6];

	/* Only with a flight. */
	uint64_t job;
	uint64_t hint;
	uint64_t flight_len;
	uint8_t flight[WEFT_FLIGHT_MAX];
};
#define PLAIN_LEN offsetof(struct wire, job)
static_assert(PLAIN_LEN == 112 && sizeof(struct wire) == 520, "the handshake's layout is fixed");

struct weft_hello weft_hello_make(enum weft_step step, const struct weft_addr *from, uint32_t value)
{
	return (struct weft_hello){
		.step = step, .value = value, .from = *from, .terms.fds = { -1, -1 }
	};
}

int weft_hello_send(int socket, const struct weft_hello *hello)
{
	struct wire wire = {
		.magic = MAGIC,
		.version = htole16(WIRE_VERSION),
		.step = htole16((uint16_t)hello->step),
		.role = hello->role,
		.value = htole32(hello->value),
		.proof = hello->proof,
		.to_port = hello->to_port,
		.nonce = htole64(hello->nonce),
		.job = htole64(hello->job),
		.hint = htole64(hello->hint),
		.flight_len = htole64(hello->flight.len),
	};
	struct iovec iov = { &wire, hello->flight.len ? sizeof(wire) : PLAIN_LEN };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	WEFT_RIGHTS(FDS_MAX) rights;
	size_t count = 0;

	for (size_t i = 0; i < WEFT_COUNT(wire.words); i++)
		wire.words[i] = htole64(hello->terms.words[i]);
	memcpy(wire.from, &hello->from, sizeof(wire.from));
	memcpy(wire.flight, hello->flight.bytes, hello->flight.len);
	while (count < FDS_MAX && hello->terms.fds[count] >= 0)
		count++;
	weft_rights_put(&msg, &rights.header, hello->terms.fds, count);
	if (sendmsg(socket, &msg, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	/* The kernel limits the descriptors that all of a user's processes have in flight. */
	if (errno == ETOOMANYREFS)
		return -EAGAIN;
	return errno == EPIPE ? -ECONNRESET : -errno;
}

static int take_rights(const struct msghdr *msg, struct weft_terms *terms)
{
	const size_t count = weft_rights_take(msg, terms->fds, FDS_MAX);

	for (size_t i = 0; i < count; i++) {
		if (terms->fds[i] < 0)
			return terms->fds[i];
	}
	return msg->msg_flags & MSG_CTRUNC ? -EMFILE : 0;
}

static int read_wire(int socket, struct wire *wire, struct weft_terms *terms)
{
	struct iovec iov = { wire, sizeof(*wire) };
	WEFT_RIGHTS(FDS_MAX) rights;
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
	/* A peer that closes with our message unread is reported once, ahead of what it sent. */
	if (len < 0 && errno == ECONNRESET)
		len = recvmsg(socket, &msg, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	ret = len < 0 ? -errno : take_rights(&msg, terms);
	weft_fds_unlock();
	if (ret)
		return ret;
	if (!len)
		return -ECONNRESET;
	/* Another version has other lengths, and parse() names it. */
	if (le16toh(wire->version) != WIRE_VERSION)
		return 0;
	return len == PLAIN_LEN || len == sizeof(*wire) ? 0 : -EPROTO;
}

static int parse(const struct wire *wire, enum weft_version_source source, struct weft_hello *hello)
{
	const uint16_t step = le16toh(wire->step);

	if (memcmp(wire->magic, MAGIC, sizeof(wire->magic)) != 0)
		return -EPROTO;
	if (weft_version_check(source, le16toh(wire->version), WIRE_VERSION))
		return -EPROTO;
	memcpy(&hello->from, wire->from, sizeof(wire->from));
	if (step < WEFT_HELLO || step > WEFT_PROOF || le64toh(wire->flight_len) > WEFT_FLIGHT_MAX ||
	    !weft_addr_valid(&hello->from))
		return -EPROTO;
	hello->step = step;
	hello->value = le32toh(wire->value);
	hello->proof = wire->proof;
	hello->to_port = wire->to_port;
	hello->nonce = le64toh(wire->nonce);
	hello->role = wire->role;
	hello->job = le64toh(wire->job);
	hello->hint = le64toh(wire->hint);
	hello->flight.len = le64toh(wire->flight_len);
	memcpy(hello->flight.bytes, wire->flight, hello->flight.len);
	for (size_t i = 0; i < WEFT_COUNT(wire->words); i++)
		hello->terms.words[i] = le64toh(wire->words[i]);
	return 0;
}

int weft_hello_receive(int socket, enum weft_version_source source, struct weft_hello *hello)
{
	struct wire wire = { 0 };
	int ret;

	*hello = (struct weft_hello){ .terms.fds = { -1, -1 } };
	ret = read_wire(socket, &wire, &hello->terms);
	if (!ret)
		ret = parse(&wire, source, hello);
	if (ret)
		weft_hello_done(hello);
	return ret;
}

void weft_hello_done(struct weft_hello *hello)
{
	for (size_t i = 0; i < FDS_MAX; i++)
		weft_fd_close(&hello->terms.fds[i]);
}
