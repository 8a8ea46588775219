/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The XDP program, and the two BPF maps that it steers packets by.
 *
 * The program redirects an unfragmented UDP datagram that is addressed to a live endpoint to that
 * endpoint's AF_XDP socket, and passes everything else to the kernel.
 *
 * The kernel removes an AF_XDP socket from every XSKMAP when the socket closes. So each endpoint
 * keeps an unbound socket, its sentinel, and claims things by inserting the sentinel into the map.
 * The claims are released however the endpoint ends.
 *
 * Errors: negative errnos.
 */
#ifndef WEFT_DEV_XDP_PROGRAM_H
#define WEFT_DEV_XDP_PROGRAM_H

#include "base/net/addr.h"

#define WEFT_XDP_SLOTS_MAX 128U
#define WEFT_XDP_QUEUES_MAX 128U

/* Key ranges of the XSKMAP. */
enum {
	WEFT_XDP_KEY_PORTS = 0, /* by UDP port: the sentinel of the port's endpoint */
	WEFT_XDP_KEY_LOCK = UINT16_MAX + 1, /* lock, held while claiming a slot */
	WEFT_XDP_KEY_SLOTS, /* by slot: the sentinel of the slot's owner */
	/* The bound sockets, by slot and then by queue. */
	WEFT_XDP_KEY_SOCKETS = WEFT_XDP_KEY_SLOTS + WEFT_XDP_SLOTS_MAX,
};

/* These create the ports map, create the XSKMAP, and load the program. Each returns an fd. */
int weft_xdp_ports_map(void);
int weft_xdp_sockets_map(uint32_t sockets);
int weft_xdp_load_program(int ports, int sockets, uint32_t queues);
/*
 * Attaches @program to the interface, and returns the fd of a BPF link. The program stays attached
 * until the last copy of that fd is closed. Returns -EBUSY if the interface already has a program.
 */
int weft_xdp_attach(int program, int ifindex, bool generic);

/* Inserts @socket into the XSKMAP. Unless @replace is set, an occupied @key returns -EEXIST. */
int weft_xskmap_insert(int sockets, uint32_t key, int socket, bool replace);
void weft_xskmap_delete(int sockets, uint32_t key);
/*
 * Redirects datagrams for @addr to the sockets whose XSKMAP keys start at @first, for as long as
 * @sentinel stays open.
 */
int weft_xdp_steer(int ports, int sockets, const struct weft_addr *addr, uint32_t first,
		   int sentinel);

/*
 * Returns an fd that proves the caller's privileges: an XSKMAP named after @challenge, which only a
 * process that may attach XDP programs can create.
 */
int weft_xdp_credential(uint64_t challenge);
bool weft_xdp_credential_valid(int credential, uint64_t challenge);

#endif
