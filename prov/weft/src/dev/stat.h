/* SPDX-License-Identifier: BSD-2-Clause */
/* Statistics of a transport and its channels. A device leaves at 0 what it does not count. */
#ifndef WEFT_DEV_STAT_H
#define WEFT_DEV_STAT_H

#include "base/compiler.h"

struct weft_chan_stat {
	const char *device; /* name of the device that carries the channel now */
	uint64_t bytes_sent; /* not counting retransmissions */
	uint64_t bytes_received;
	uint64_t retransmits; /* datagrams retransmitted after loss was detected */
	uint64_t tail_probes; /* datagrams retransmitted because no ack arrived in time */
	uint64_t duplicates; /* datagrams received that held no new data */
	uint64_t rtt; /* smoothed round-trip time, in ns */
	uint64_t window; /* bytes allowed in flight: the smaller of cwnd and credit */
	uint64_t in_flight;
	uint64_t unsent;
	uint64_t datagram_max; /* bytes of UDP payload that the path is known to carry */
	uint64_t keys_used; /* AEAD keys used so far */
};

/* Counts of multicast datagrams that a transport has dropped, by reason. */
struct weft_mcast_stat {
	uint64_t unmatched;
	uint64_t malformed;
	uint64_t forged;
	uint64_t replayed;
};

struct weft_transport_stat {
	uint64_t unmatched; /* datagrams that belong to none of our connections or groups */
	uint64_t malformed;
	uint64_t forged;
	uint64_t replayed;
	uint64_t conns_rejected;
	uint64_t buffer; /* bytes of socket receive buffer that the kernel granted */
	bool gso;
	bool gro;
};

/* Adds a device's counts of dropped input and rejected connections to @sum. */
static inline void weft_transport_stat_add(struct weft_transport_stat *sum,
					   const struct weft_transport_stat *stat)
{
	sum->unmatched += stat->unmatched;
	sum->malformed += stat->malformed;
	sum->forged += stat->forged;
	sum->replayed += stat->replayed;
	sum->conns_rejected += stat->conns_rejected;
}

#endif
