/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The XDP program, and the two maps by which it steers.
 *
 * It redirects a whole UDP datagram to the address and port of a live endpoint, and passes all else
 * to the kernel.
 *
 * The kernel takes an AF_XDP socket out of every map as it closes. So each endpoint keeps one that
 * carries nothing, its pulse, and what it holds by that is let go however the endpoint ends.
 *
 * Errors: negative errnos.
 */
#ifndef WEFT_DEV_XDP_PROGRAM_H
#define WEFT_DEV_XDP_PROGRAM_H

#include "base/net/addr.h"

#define WEFT_XDP_SLOTS_MAX 128U
#define WEFT_XDP_QUEUES_MAX 128U

/* The keys of the map of sockets. */
enum {
	WEFT_XDP_KEY_PORTS = 0, /* a pulse for each UDP port */
	WEFT_XDP_KEY_LOCK = UINT16_MAX + 1, /* that of the endpoint that is taking a seat */
	WEFT_XDP_KEY_SLOTS, /* that of each seat's holder */
	WEFT_XDP_KEY_SOCKETS = WEFT_XDP_KEY_SLOTS + WEFT_XDP_SLOTS_MAX, /* by seat, then by queue */
};

/* These three return descriptors. */
int weft_xdp_ports_map(void);
int weft_xdp_sockets_map(uint32_t sockets);
int weft_xdp_load_program(int ports, int sockets, uint32_t queues);
/*
 * Returns a link, and the program stays until the last copy of that is closed; or -EBUSY if the
 * interface has a program already.
 */
int weft_xdp_attach(int program, int ifindex, bool generic);

/* Enters a socket under @key. Unless it is to @replace, another that is there gives -EEXIST. */
int weft_xskmap_insert(int sockets, uint32_t key, int socket, bool replace);
void weft_xskmap_delete(int sockets, uint32_t key);
/* While @pulse lasts, datagrams to @addr go to the sockets from key @first on. */
int weft_xdp_steer(int ports, int sockets, const struct weft_addr *addr, uint32_t first,
		   int sentinel);

/* A descriptor that only who may attach programs can make, in answer to @challenge. */
int weft_xdp_credential(uint64_t challenge);
bool weft_xdp_credential_valid(int credential, uint64_t challenge);

#endif
