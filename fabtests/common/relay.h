/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two endpoints that talk through a relay. Ranks 0 and 1 are on hosts 0 and 1. Rank 2, on host 2,
 * is the relay, which rank 1 takes for rank 0.
 */
#ifndef WEFT_COMMON_RELAY_H
#define WEFT_COMMON_RELAY_H

#include <netinet/in.h>

#include "common/node.h"

#define RELAY 2

/* Bytes that the relay has read from a TCP connection, and is about to forward to rank @to. */
struct relay_chunk {
	int to;
	uint8_t *bytes;
	size_t len; /* may be lowered, to forward only the start */
};

/* What the relay does with a TCP connection after it has forwarded a chunk. */
enum relay_action {
	RELAY_CONTINUE,
	RELAY_RESET, /* both ranks get a reset */
	RELAY_END, /* both ranks get the end of their input */
	RELAY_HALF_OPEN, /* rank 0 gets a reset; rank 1 gets one only if it sends */
};

/*
 * Builds the test bed, and forks the team. Returns only in ranks 0 and 1. The relay calls @start,
 * and then calls @step, which must not block for long, until both ranks have called relay_stop().
 */
void relay_team(void (*start)(void), void (*step)(void));
/* As relay_team(), with a relay of TCP connections that shows each chunk to @inspect. */
void relay_team_tcp(enum relay_action (*inspect)(struct relay_chunk *chunk));
void relay_stop(void);

/* Returns the address of @host, with the port of rank @other. */
struct sockaddr_in relay_address(int host, int other);
/* Ranks 0 and 1 call this. Returns a node with RMA that is connected through the relay. */
struct node relay_connect(void);

#endif
