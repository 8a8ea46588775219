/* SPDX-License-Identifier: BSD-2-Clause */
/* What a port and its channels tell an onlooker. A device leaves at 0 what it does not have. */
#ifndef WEFT_DEV_STAT_H
#define WEFT_DEV_STAT_H

#include "base/compiler.h"

struct weft_chan_stat {
	const char *device; /* that carries it now */
	uint64_t bytes_sent; /* each once, however often it went */
	uint64_t bytes_received;
	uint64_t retransmits; /* datagrams sent again because they were lost */
	uint64_t tail_probes; /* and because no word of them came */
	uint64_t duplicates; /* datagrams received that held nothing new */
	uint64_t rtt; /* nanoseconds */
	uint64_t window; /* bytes that may be in flight */
	uint64_t in_flight;
	uint64_t unsent;
	uint64_t datagram_max; /* bytes of UDP payload that the path is known to carry */
	uint64_t keys_used; /* to seal with */
};

/* Datagrams to its groups that a port has dropped. */
struct weft_mcast_stat {
	uint64_t unmatched;
	uint64_t malformed;
	uint64_t forged;
	uint64_t replayed;
};

struct weft_transport_stat {
	uint64_t unmatched; /* datagrams for no connection of ours */
	uint64_t malformed;
	uint64_t forged;
	uint64_t replayed;
	uint64_t conns_rejected;
	uint64_t buffer; /* bytes of receive buffer that the kernel gave */
	bool gso;
	bool gro;
};

#endif
