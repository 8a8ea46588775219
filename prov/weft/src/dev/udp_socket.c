/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp_socket.h"

#include <errno.h>
#include <linux/errqueue.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/socket.h"
#include "base/os/topology.h"
#include "base/param.h"
#include "base/syscall.h"

#define MESSAGES_MAX 16
/*
 * Attempts at each send or receive. A pending ICMP error for an earlier datagram, to any peer,
 * fails one call on the socket, so a failed call is repeated.
 */
#define TRIES 3

static bool set_ip(int fd, uint8_t family)
{
	if (family == 4)
		return weft_socket_set(fd, IPPROTO_IP, IP_RECVERR, 1) &&
		       weft_socket_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
	return weft_socket_set(fd, IPPROTO_IPV6, IPV6_RECVERR, 1) &&
	       weft_socket_set(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE) &&
	       weft_socket_set(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
}

bool weft_udp_socket_configure(struct weft_udp_socket *udp, int fd, uint8_t family)
{
	const int wanted = (int)weft_params.udp_buffer;
	socklen_t len = sizeof(int);
	int buffer;

	if (!set_ip(fd, family) || !weft_socket_set(fd, SOL_SOCKET, SO_RCVBUF, wanted) ||
	    !weft_socket_set(fd, SOL_SOCKET, SO_SNDBUF, wanted) ||
	    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, &len))
		return false;
	*udp = (struct weft_udp_socket){
		.fd = fd,
		.gso = weft_params.udp_offload && weft_socket_set(fd, SOL_UDP, UDP_SEGMENT, 0),
		.gro = weft_params.udp_offload && weft_socket_set(fd, SOL_UDP, UDP_GRO, 1),
		.rcvbuf_size = (size_t)buffer,
	};
	return true;
}

int weft_udp_socket_init(struct weft_udp_socket *udp, int fd, uint8_t family)
{
	if (!weft_udp_socket_configure(udp, fd, family))
		return -errno;
	udp->rx_buf = mmap(NULL, WEFT_UDP_RX_BUF, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (udp->rx_buf == MAP_FAILED)
		return -errno;
	weft_numa_prefer_local(udp->rx_buf, WEFT_UDP_RX_BUF);
	return 0;
}

void weft_udp_socket_fini(const struct weft_udp_socket *udp)
{
	munmap(udp->rx_buf, WEFT_UDP_RX_BUF);
}

static socklen_t name_len(const union weft_sockaddr *name)
{
	if (!name)
		return 0;
	return name->any.sa_family == AF_INET ? sizeof(name->in) : sizeof(name->in6);
}

/*
 * Binds @fd to the address and UDP port of @other. SO_REUSEPORT is set only during the bind, and
 * even then the kernel lets only our own user share the port.
 */
static bool bind_same_port(int fd, int other)
{
	union weft_sockaddr name;
	socklen_t len = sizeof(name);
	const bool bound = !getsockname(other, &name.any, &len) &&
			   weft_socket_set(other, SOL_SOCKET, SO_REUSEPORT, 1) &&
			   weft_socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
			   !bind(fd, &name.any, len);

	weft_socket_set(other, SOL_SOCKET, SO_REUSEPORT, 0);
	return bound && weft_socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 0);
}

void weft_udp_socket_open_connected(struct weft_udp_socket *sock, const struct weft_udp_socket *udp,
				    const union weft_sockaddr *peer)
{
	const bool v6 = peer->any.sa_family == AF_INET6;
	int fd = WEFT_FD(socket(peer->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0 || (v6 && !weft_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
	    !weft_udp_socket_configure(sock, fd, v6 ? 6 : 4) || !bind_same_port(fd, udp->fd) ||
	    weft_syscall(SYS_connect, fd, peer, name_len(peer), 0, 0, 0))
		weft_fd_close(&fd);
	sock->fd = fd;
	sock->peer = peer;
	sock->gso &= udp->gso;
	sock->rx_buf = udp->rx_buf;
}

WEFT_INLINE int send_one(int fd, const union weft_sockaddr *to, const uint8_t *bytes, size_t len)
{
	const long ret = weft_syscall(SYS_sendto, fd, bytes, len, MSG_DONTWAIT, to, name_len(to));

	return ret < 0 ? (int)ret : 1;
}

static int send_gso(int fd, const union weft_sockaddr *to, struct iovec bytes, uint16_t stride)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(stride))];
	} control = { .space = "" };
	const struct msghdr msg = { .msg_name = (void *)to,
				    .msg_namelen = name_len(to),
				    .msg_iov = &bytes,
				    .msg_iovlen = 1,
				    .msg_control = &control,
				    .msg_controllen = sizeof(control) };
	long ret;

	control.header.cmsg_level = SOL_UDP;
	control.header.cmsg_type = UDP_SEGMENT;
	control.header.cmsg_len = CMSG_LEN(sizeof(stride));
	memcpy(CMSG_DATA(&control.header), &stride, sizeof(stride));
	ret = weft_syscall(SYS_sendmsg, fd, &msg, MSG_DONTWAIT, 0, 0, 0);
	return ret < 0 ? (int)ret : (int)((bytes.iov_len + stride - 1) / stride);
}

/*
 * Sends at most the first MESSAGES_MAX datagrams of @bytes, because the headers for a whole burst
 * would take 5 KiB of stack. Returns the number sent, or a negative errno.
 */
static WEFT_NOINLINE int send_mmsg(int fd, const union weft_sockaddr *to, struct iovec bytes,
				   size_t stride)
{
	struct mmsghdr msgs[MESSAGES_MAX];
	struct iovec iovs[MESSAGES_MAX];
	unsigned int count = 0;

	for (size_t at = 0; at < bytes.iov_len && count < MESSAGES_MAX; at += stride, count++) {
		iovs[count] = (struct iovec){ (uint8_t *)bytes.iov_base + at,
					      weft_min(stride, bytes.iov_len - at) };
		msgs[count].msg_hdr = (struct msghdr){ .msg_name = (void *)to,
						       .msg_namelen = name_len(to),
						       .msg_iov = &iovs[count],
						       .msg_iovlen = 1 };
	}
	return (int)weft_syscall(SYS_sendmmsg, fd, msgs, count, MSG_DONTWAIT, 0, 0);
}

static int send_each(int fd, const union weft_sockaddr *to, struct iovec bytes, size_t stride)
{
	int sent = 0, ret = MESSAGES_MAX;

	for (size_t at = 0; at < bytes.iov_len && ret == MESSAGES_MAX;
	     at += MESSAGES_MAX * stride) {
		ret = send_mmsg(fd, to,
				(struct iovec){ (uint8_t *)bytes.iov_base + at,
						bytes.iov_len - at },
				stride);
		if (ret > 0)
			sent += ret;
	}
	return sent ? sent : ret;
}

static WEFT_NOINLINE int send_burst(struct weft_udp_socket *udp, const union weft_sockaddr *to,
				    struct iovec bytes, size_t stride)
{
	const int first = udp->gso ? send_gso(udp->fd, to, bytes, (uint16_t)stride) : -EIO;
	int ret;

	/*
	 * Fall back to sendmmsg() after EIO or EINVAL, which mean a route that cannot do GSO or, on
	 * some kernels, too long a segment.
	 */
	if (first != -EIO && first != -EINVAL)
		return first;
	ret = send_each(udp->fd, to, bytes, stride);
	udp->errqueue_pending |= ret > 0 && (size_t)ret * stride < bytes.iov_len;
	if (udp->gso && ret > 0) {
		weft_info(EP_DATA, "the kernel refuses GSO (%s); sending datagrams one by one\n",
			  strerror(-first));
		udp->gso = false;
	}
	return ret;
}

static bool is_unreachable(int error)
{
	return error == EHOSTUNREACH || error == ENETUNREACH || error == EHOSTDOWN ||
	       error == ENETDOWN || error == ENONET || error == EACCES || error == EINVAL ||
	       error == EADDRNOTAVAIL;
}

int weft_udp_send(struct weft_udp_socket *udp, const union weft_sockaddr *to, const uint8_t *bytes,
		  size_t len, size_t stride)
{
	int ret;

	for (int tries = TRIES;;) {
		if (len <= stride)
			ret = send_one(udp->fd, to, bytes, len);
		else
			ret = send_burst(udp, to, (struct iovec){ (void *)bytes, len }, stride);
		/*
		 * ENOBUFS is a full device queue and EPERM a firewall. Both count as ordinary
		 * packet loss, so the send is not repeated.
		 */
		if (weft_likely(ret > 0) || ret == -EAGAIN || ret == -ENOBUFS || ret == -EPERM)
			return ret;
		udp->errqueue_pending = true;
		if (!--tries)
			return is_unreachable(-ret) ? -EHOSTUNREACH : ret;
	}
}

bool weft_udp_congested(const struct weft_udp_socket *udp)
{
	uint32_t memory[SK_MEMINFO_VARS];
	socklen_t len = sizeof(memory);

	return !getsockopt(udp->fd, SOL_SOCKET, SO_MEMINFO, memory, &len) &&
	       memory[SK_MEMINFO_WMEM_ALLOC] > memory[SK_MEMINFO_SNDBUF] / 8;
}

/*
 * Fills in the error of an error-queue message. A local (non-ICMP) error was already returned by
 * the call that failed, so it is reported with a length of 0.
 */
static void parse_sock_error(struct weft_rx_batch *batch, const struct msghdr *msg)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(msg);
	struct sock_extended_err error = { 0 };

	if (header && header->cmsg_len >= CMSG_LEN(sizeof(error)))
		memcpy(&error, CMSG_DATA(header), sizeof(error));
	if (error.ee_origin != SO_EE_ORIGIN_ICMP && error.ee_origin != SO_EE_ORIGIN_ICMP6)
		batch->len = 0;
	batch->error = error.ee_errno == ECONNREFUSED || error.ee_errno == EMSGSIZE ?
			       -(int)error.ee_errno :
			       -EHOSTUNREACH;
	batch->mtu = error.ee_info;
}

static WEFT_COLD bool receive_sock_error(struct weft_udp_socket *udp, struct weft_rx_batch *batch)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(struct sock_extended_err) +
				      sizeof(union weft_sockaddr))];
	} control;
	struct iovec iov = { udp->rx_buf, sizeof(struct weft_dgram_prefix) };
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = &control,
			      .msg_controllen = sizeof(control) };
	const long len = weft_syscall(SYS_recvmsg, udp->fd, &msg, MSG_ERRQUEUE | MSG_DONTWAIT, 0, 0,
				      0);

	udp->errqueue_pending = len >= 0;
	if (len < 0)
		return false;
	*batch = (struct weft_rx_batch){ .bytes = udp->rx_buf, .len = (size_t)len };
	parse_sock_error(batch, &msg);
	return true;
}

bool weft_udp_receive(struct weft_udp_socket *udp, struct weft_rx_batch *batch)
{
	for (int tries = TRIES; tries--;) {
		socklen_t from_len = sizeof(batch->from);
		long len;

		if (weft_unlikely(udp->errqueue_pending) && receive_sock_error(udp, batch))
			return true;
		len = weft_syscall(SYS_recvfrom, udp->fd, udp->rx_buf, WEFT_UDP_RX_BUF,
				   MSG_DONTWAIT, udp->known_source ? NULL : &batch->from,
				   &from_len);
		if (len >= 0) {
			batch->bytes = udp->rx_buf;
			batch->len = (size_t)len;
			batch->error = 0;
			if (udp->known_source)
				batch->from = *udp->known_source;
			return true;
		}
		if (weft_likely(len == -EAGAIN)) {
			udp->known_source = udp->peer;
			break;
		}
		udp->errqueue_pending = true;
	}
	return false;
}
