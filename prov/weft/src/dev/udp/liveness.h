/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A TCP socket that listens for as long as the process lives, and carries nothing.
 *
 * Linux rations the ICMP errors that tell of a closed UDP port, to about one a second for a whole
 * host. It does not ration TCP's resets. So a silent peer's death is learnt by knocking at its
 * witness. The kernel answers a knock by itself, and keeps nothing of it.
 */
#ifndef WEFT_DEV_UDP_LIVENESS_H
#define WEFT_DEV_UDP_LIVENESS_H
#include "base/net/addr.h"

struct weft_liveness_port {
	int fd; /* or -1 */
	uint16_t port; /* or 0 */
	uint32_t probe_count; /* ours, that are under way */
};

struct weft_liveness_probe {
	int fd; /* -1 unless it is under way */
	uint64_t deadline;
};

/* Listens where @udp_fd is bound, if it can. */
void weft_liveness_port_open(struct weft_liveness_port *liveness_port, int udp_fd);
void weft_liveness_port_close(struct weft_liveness_port *liveness_port);

/*
 * Starts a knock at @port on the host of @to, or looks at the one that is under way. Returns as
 * weft_rel_callbacks.knock() does.
 */
int weft_liveness_probe(struct weft_liveness_port *local, struct weft_liveness_probe *probe,
			union weft_sockaddr to, uint16_t port, uint64_t timeout);
void weft_liveness_probe_end(struct weft_liveness_port *local, struct weft_liveness_probe *probe);

#endif
