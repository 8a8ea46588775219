/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Round trips between two endpoints, for weftctl ping and weftctl doctor.
 *
 * The listener sends each tagged message back unchanged, until it receives a quit message. The
 * client checks every byte that returns, so both directions are tested.
 *
 * Errors: a call that fails returns a negative errno, and leaves a description in errmsg.
 */
#ifndef WEFTCTL_ECHO_H
#define WEFTCTL_ECHO_H

#include <rdma/fi_endpoint.h>

#include "provider.h"

#define ECHO_PORT "7471"
#define ECHO_COUNT_MAX 1000000
#define ECHO_SIZE_MAX (16 << 20)

struct echo {
	const struct provider *provider;
	struct fi_info *info;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	uint8_t *out;
	uint8_t *in;
	int timeout; /* seconds to wait for each message */
	fi_addr_t peer;
	uint64_t round_trips;
	char name[FI_WEFT_ADDR_TEXT_LEN];
	char peer_name[FI_WEFT_ADDR_TEXT_LEN];
	char errmsg[TEXT_MAX];
};

/* Unsets FI_WEFT_MR_MODE. A process that will send must call this before provider_open(). */
void echo_prepare(void);

/*
 * Opens a listener or a client. @host and @port are the listener's; a listener may pass NULL for
 * either. Call echo_close() even after a failure.
 */
int echo_open(struct echo *echo, const struct provider *provider, const char *host,
	      const char *port, bool listener, int timeout);
/* Like echo_open(), for a listener that only binds its address and is never enabled. */
int echo_reserve(struct echo *echo, const struct provider *provider);
void echo_close(struct echo *echo);

int echo_serve(struct echo *echo);

int echo_round_trip(struct echo *echo, size_t len, double *seconds);
/* Returns weft's statistics for the connection to the listener, or all zeros if there is none. */
struct fi_weft_peer_stat echo_connection(const struct echo *echo);
void echo_send_quit(struct echo *echo);

#endif
