/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A multi-queue TUN device. The kernel deletes it when all its queues have been closed.
 *
 * Threads: any thread may read and write at any time.
 */
#ifndef IPD_KERNEL_TUN_H
#define IPD_KERNEL_TUN_H

#include <sys/uio.h>

#include "ipd/packet/packet.h"

struct tun {
	int fds[QUEUES_MAX];
	size_t queues;
};

/*
 * Returns 0 or a negative errno. If the kernel lacks multi-queue or offloads, @missing_feature says
 * so.
 */
int tun_open(struct tun *tun, const char *name, size_t queues, bool offloads,
	     const char **missing_feature);
void tun_close(struct tun *tun);
void tun_set_carrier(const struct tun *tun, bool on);

/*
 * Reads a packet. Returns 0, -EPROTO if it is malformed, -EAGAIN if there is none, or another
 * error.
 */
int tun_read(const struct tun *tun, size_t queue, uint8_t space[PACKET_MAX], struct packet *packet);

/*
 * Both write a packet, and return false if the kernel refuses it. The flow's hash selects the
 * queue, whichever thread writes, and the kernel then sends that flow's outgoing packets to the
 * same queue.
 */
bool tun_write(const struct tun *tun, const struct packet *packet);
bool tun_write_parts(const struct tun *tun, const struct packet *packet, const struct iovec *parts,
		     size_t count);

#endif
