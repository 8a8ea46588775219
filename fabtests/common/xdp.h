/* SPDX-License-Identifier: BSD-2-Clause */
/* A test bed whose hosts use the xdp device. */
#ifndef WEFT_COMMON_XDP_H
#define WEFT_COMMON_XDP_H

#include <netinet/in.h>

#include "common/testbed.h"

/* An nftables match for the datagrams of a reliable connection that carry data. */
#define NFT_DATA_PACKETS "@th,72,8 & 0x0f == 6"

/* As testbed_team(), with FI_WEFT_DEVICES set to xdp alone. */
void xdp_team(const char *placement);
/*
 * Makes the kernel stack of @host drop all data packets, both ways, so that only AF_XDP carries
 * any.
 */
void xdp_block_kernel_path(int host);
/* Returns "xdp" or "xdpgeneric" if the interface has an XDP program, and otherwise "". */
const char *xdp_mode(int host, const char *iface);
void xdp_await_no_program(int host);

/* Puts the node's UDP port on the board, in words[rank]. */
void publish_port(const struct node *node);
struct sockaddr_in address_at(int host, uint16_t port);

#endif
