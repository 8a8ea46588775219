/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Detecting a dead peer by connecting to its liveness port: a TCP socket that listens for as long
 * as the endpoint lives, and carries no data.
 *
 * Linux rate-limits the ICMP errors that report a closed UDP port, to about one a second for a
 * whole host. It does not rate-limit TCP resets. So when a peer goes silent, a TCP connect to its
 * liveness port shows whether it has died. The peer's kernel answers the probe by itself, and keeps
 * no state for it.
 */
#ifndef WEFT_DEV_UDP_LIVENESS_H
#define WEFT_DEV_UDP_LIVENESS_H
#include "base/net/addr.h"

struct weft_liveness_port {
	int fd; /* the listening socket, or -1 */
	uint16_t port; /* TCP port of the listening socket, or 0 */
	uint32_t probe_count; /* our probes of peers that are in progress */
};

struct weft_liveness_probe {
	int fd; /* the connecting TCP socket, or -1 if no probe is in progress */
	uint64_t deadline;
};

/* Listens on the IP address that @udp_fd is bound to. On failure the port stays 0. */
void weft_liveness_port_open(struct weft_liveness_port *liveness_port, int udp_fd);
void weft_liveness_port_close(struct weft_liveness_port *liveness_port);

/*
 * Starts a probe of TCP @port on the host of @to, or checks the probe in progress. Returns 0 if the
 * port is open; -ECONNREFUSED if it is closed; -EINPROGRESS, to be called again; -EAGAIN if no
 * probe can be started now; -ETIMEDOUT after @timeout nanoseconds; or another error.
 */
int weft_liveness_probe(struct weft_liveness_port *local, struct weft_liveness_probe *probe,
			union weft_sockaddr to, uint16_t port, uint64_t timeout);
void weft_liveness_probe_end(struct weft_liveness_port *local, struct weft_liveness_probe *probe);

#endif
