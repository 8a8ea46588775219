/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Round trips between two endpoints, for ping and for the doctor.
 *
 * The listener sends each tagged message back as it came, until it is bid goodbye. The caller
 * checks every byte that returns, so both directions are covered.
 *
 * Errors: a call that fails returns a negative errno, and leaves a sentence in why.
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
	int timeout; /* seconds, for each message */
	fi_addr_t peer;
	uint64_t round_trips;
	char name[FI_WEFT_ADDR_TEXT_LEN];
	char peer_name[FI_WEFT_ADDR_TEXT_LEN];
	char errmsg[TEXT_MAX];
};

/* Comes before provider_open() in a process that will send. */
void echo_prepare(void);

/*
 * @host and @port are the listener's, and either may be NULL for the listener itself. Whatever it
 * returns, echo_close() follows.
 */
int echo_open(struct echo *echo, const struct provider *provider, const char *host,
	      const char *port, bool listener, int timeout);
/* The same for a listener that only takes its address, and is never enabled. */
int echo_reserve(struct echo *echo, const struct provider *provider);
void echo_close(struct echo *echo);

int echo_serve(struct echo *echo);

int echo_round_trip(struct echo *echo, size_t len, double *seconds);
/* What weft knows of the connection to the listener. All zeros if there is none. */
struct fi_weft_peer_stat echo_connection(const struct echo *echo);
void echo_send_quit(struct echo *echo);

#endif
