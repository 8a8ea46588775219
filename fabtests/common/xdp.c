/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/xdp.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "common/stats.h"
#include "common/system.h"

void xdp_team(const char *placement)
{
	require_xdp();
	setenv("FI_WEFT_DEVICES", "xdp", 1);
	testbed_team(placement);
}

void xdp_block_kernel_path(int host)
{
	testbed_run(host,
		    "nft add table inet bar; "
		    "add chain inet bar in { type filter hook input priority 0; }; "
		    "add chain inet bar out { type filter hook output priority 0; }; "
		    "add rule inet bar in iif != lo meta l4proto udp " NFT_DATA_PACKETS " drop; "
		    "add rule inet bar out oif != lo meta l4proto udp " NFT_DATA_PACKETS " drop");
}

const char *xdp_mode(int host, const char *iface)
{
	const char *text = testbed_run(host, "ip link show %s", iface);

	if (strstr(text, " xdpgeneric"))
		return "xdpgeneric";
	return strstr(text, " xdp") ? "xdp" : "";
}

void xdp_await_no_program(int host)
{
	for (const double deadline = seconds() + WAIT_LIMIT; *xdp_mode(host, "eth0"); nap(1e-3))
		CHECK(seconds() < deadline);
}

void publish_port(const struct node *node)
{
	const struct fi_weft_ep_stat ep = ep_stats_of(node);
	const char *colon = strrchr(ep.address, ':');

	CHECK(colon);
	board->words[rank] = strtoul(colon + 1, NULL, 10);
}

struct sockaddr_in address_at(int host, uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr.s_addr =
					     htonl(ntohl(inet_addr(NET4 "1")) + (uint32_t)host) };
}
