/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/kernel/tun.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "ipd/packet/gro.h"

/* UDP segmentation offload, which headers before Linux 6.2 lack. */
#ifndef TUN_F_USO4
#define TUN_F_USO4 0x20
#define TUN_F_USO6 0x40
#endif
#ifndef VIRTIO_NET_HDR_GSO_UDP_L4
#define VIRTIO_NET_HDR_GSO_UDP_L4 5
#endif

static int add_queue(struct tun *tun, const char *name, bool several, const char **missing_feature)
{
	const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	struct ifreq request = { 0 };
	unsigned int features = 0;

	if (fd < 0)
		return -errno;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	request.ifr_flags = (short)(IFF_TUN | IFF_NO_PI | IFF_VNET_HDR |
				    (several ? IFF_MULTI_QUEUE : 0) |
				    (tun->queues ? 0 : IFF_TUN_EXCL));
	tun->fds[tun->queues++] = fd;
	if (several && (ioctl(fd, TUNGETFEATURES, &features) || !(features & IFF_MULTI_QUEUE))) {
		*missing_feature = "the kernel's TUN has only one queue";
		return -EOPNOTSUPP;
	}
	return ioctl(fd, TUNSETIFF, &request) ? -errno : 0;
}

static int ask_for_offloads(int fd, const char **missing_feature)
{
	const unsigned long tcp = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6;

	if (!ioctl(fd, TUNSETOFFLOAD, tcp | TUN_F_USO4 | TUN_F_USO6) ||
	    !ioctl(fd, TUNSETOFFLOAD, tcp))
		return 0;
	*missing_feature = "the kernel's TUN has no offloads";
	return -EOPNOTSUPP;
}

int tun_open(struct tun *tun, const char *name, size_t queues, bool offloads,
	     const char **missing_feature)
{
	int ret = 0;

	tun->queues = 0;
	while (!ret && tun->queues < queues)
		ret = add_queue(tun, name, queues > 1, missing_feature);
	if (!ret && offloads)
		ret = ask_for_offloads(tun->fds[0], missing_feature);
	if (ret)
		tun_close(tun);
	return ret;
}

void tun_close(struct tun *tun)
{
	while (tun->queues)
		close(tun->fds[--tun->queues]);
}

/* Before Linux 5.0 the ioctl fails: the carrier stays on, and the daemon drops the packets. */
void tun_set_carrier(const struct tun *tun, bool on)
{
	ioctl(tun->fds[0], TUNSETCARRIER, &(int){ on });
}

int tun_read(const struct tun *tun, size_t queue, uint8_t space[PACKET_MAX], struct packet *packet)
{
	struct virtio_net_hdr head;
	const struct iovec parts[] = { { &head, sizeof(head) }, { space, PACKET_MAX } };
	const ssize_t len = readv(tun->fds[queue], parts, 2) - (ssize_t)sizeof(head);
	struct offload offload = { 0 };

	if (len < 0)
		return -errno;
	if (head.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)
		offload = (struct offload){ 0, head.csum_start, head.csum_offset };
	if (head.gso_type != VIRTIO_NET_HDR_GSO_NONE)
		offload.segment = head.gso_size;
	return packet_parse(packet, space, (size_t)len, offload) ? 0 : -EPROTO;
}

static uint8_t gso_type_of(const struct packet *packet)
{
	if (!packet->offload.segment)
		return VIRTIO_NET_HDR_GSO_NONE;
	if (packet->protocol == IPPROTO_UDP)
		return VIRTIO_NET_HDR_GSO_UDP_L4;
	return packet->v6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
}

bool tun_write_parts(const struct tun *tun, const struct packet *packet, const struct iovec *parts,
		     size_t count)
{
	const struct offload *offload = &packet->offload;
	struct virtio_net_hdr head = {
		.flags = offload->sum_start ? VIRTIO_NET_HDR_F_NEEDS_CSUM : 0,
		.gso_type = gso_type_of(packet),
		.hdr_len = offload->segment ? (uint16_t)packet->payload : 0,
		.gso_size = offload->segment,
		.csum_start = offload->sum_start,
		.csum_offset = offload->sum_offset,
	};
	struct iovec all[1 + GRO_SEGMENTS_MAX];

	all[0] = (struct iovec){ &head, sizeof(head) };
	memcpy(all + 1, parts, count * sizeof(*parts));
	return writev(tun->fds[packet_flow(packet) % tun->queues], all, (int)count + 1) > 0;
}

static bool write_whole(const struct tun *tun, const struct packet *packet)
{
	return tun_write_parts(tun, packet, &(struct iovec){ packet->bytes, packet->len }, 1);
}

static bool write_segments(const struct tun *tun, const struct packet *packet)
{
	uint8_t *space = malloc(packet_wire_len(packet));
	struct packet piece;
	bool taken = space;

	for (size_t done = 0;
	     taken && packet_segment(packet, &done, packet_wire_len(packet), space, &piece);)
		taken = write_whole(tun, &piece);
	free(space);
	return taken;
}

/*
 * Falls back to one write per segment for a UDP GSO packet that the kernel rejects. The sender's
 * kernel may support UDP GSO although ours does not, or allow more segments.
 */
bool tun_write(const struct tun *tun, const struct packet *packet)
{
	return write_whole(tun, packet) ||
	       (errno == EINVAL && gso_type_of(packet) == VIRTIO_NET_HDR_GSO_UDP_L4 &&
		write_segments(tun, packet));
}
