/* SPDX-License-Identifier: BSD-2-Clause */
/* A test bed whose hosts use the xdp device. */
#ifndef WEFT_COMMON_XDP_H
#define WEFT_COMMON_XDP_H

#include <netinet/in.h>

#include "common/testbed.h"

/* An nftables match for the datagrams of a link that have data. */
#define NFT_DATA_PACKETS "@th,72,8 & 0x0f == 6"

/* As bed_team(), and the ranks will ask for xdp alone. */
void xdp_team(const char *placement);
/* The host's own stack drops all data, both ways, so that only AF_XDP can carry any. */
void xdp_block_kernel_path(int host);
/* "xdp" or "xdpgeneric" if the interface has a program, and otherwise "". */
const char *xdp_mode(int host, const char *iface);
void xdp_await_no_program(int host);

/* Puts the node's UDP port on the board, in words[rank]. */
void publish_port(const struct node *node);
struct sockaddr_in address_at(int host, uint16_t port);

#endif
