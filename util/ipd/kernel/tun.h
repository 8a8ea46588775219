/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A TUN device with its queues. It is gone when they have been closed.
 *
 * Threads: any may read and write at any time.
 */
#ifndef IPD_KERNEL_TUN_H
#define IPD_KERNEL_TUN_H

#include <sys/uio.h>

#include "ipd/packet/packet.h"

struct tun {
	int fds[QUEUES_MAX];
	size_t queues;
};

/* Returns 0 or a negative errno. If that is for what the kernel lacks, @lack names it. */
int tun_open(struct tun *tun, const char *name, size_t queues, bool offloads,
	     const char **missing_feature);
void tun_close(struct tun *tun);
void tun_set_carrier(const struct tun *tun, bool on);

/* Returns 0, -EPROTO for a malformed packet, -EAGAIN if there is none, or another error. */
int tun_read(const struct tun *tun, size_t queue, uint8_t space[PACKET_MAX], struct packet *packet);

/*
 * Each is false if the kernel refuses it. The queue follows from the flow, whoever writes, and the
 * kernel then sends the flow's own packets to that queue.
 */
bool tun_write(const struct tun *tun, const struct packet *packet);
bool tun_write_parts(const struct tun *tun, const struct packet *packet, const struct iovec *parts,
		     size_t count);

#endif
