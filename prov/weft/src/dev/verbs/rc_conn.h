/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port's part of the verbs device, and its way to each peer.
 *
 * A port opens the adapter when it first meets a peer that has one. It closes it again when
 * anything happens to its berth, and all its ways then start anew. Their links go on meanwhile.
 */
#ifndef WEFT_DEV_VERBS_RC_CONN_H
#define WEFT_DEV_VERBS_RC_CONN_H

#include "dev/alt_dev.h"
#include "dev/verbs/qp_connector.h"

/* Any would do that has its top bit clear, since others are for the privileged. */
#define WEFT_QKEY 0x77656674U

struct weft_verbs {
	struct weft_bypass bypass;
	struct weft_port *port;
	struct weft_hub *hub;
	bool open; /* the tenancy and the queues are */
	bool stale; /* they are to be closed, once the hub and the connector have done with them */
	int watcher;
	int trouble; /* why they could last not be opened, or 0 */
	uint64_t wary; /* until when that is not tried again */
	struct weft_qp *common; /* an unreliable port's one queue pair */
	struct weft_list ways;
	struct weft_list holds;
	size_t hold_count;
	struct weft_tenancy tenancy;
	struct weft_connector connector;
	struct weft_queues queues;
};

enum weft_way_state {
	WEFT_WAY_RESTING,
	WEFT_WAY_OFFERED, /* it has a queue pair */
	WEFT_WAY_CONNECTING, /* in the connector */
	WEFT_WAY_CONNECTED, /* to the peer's */
	WEFT_WAY_TRYING, /* and that to ours */
	WEFT_WAY_OPEN,
};

struct weft_way {
	struct weft_shortcut shortcut;
	struct weft_qp *qp; /* NULL while it rests */
	const struct weft_target_qp *to; /* NULL if that is reliable */
	bool starved;
	struct weft_verbs *verbs;
	struct weft_link *link;
	struct weft_list node;
	struct weft_target_qp target;
	struct weft_rdma rdma;

	enum weft_way_state state;
	struct weft_connect_request *request; /* until the connector has finished it */
	int connect_error; /* its result */
	bool peer_ready; /* it has sent READY in this round */
	uint32_t round;
	uint8_t waits; /* in this round */
	uint8_t tries; /* of which the peer has heard */
	uint8_t failures; /* of rounds, in a row */
	uint8_t abilities; /* the peer's */
	uint64_t begun; /* when the last round was */
	uint64_t shut; /* when it was last open, or else was made */
};

/* What a way's adapter does for the peer, by their bits in TERMS. */
enum weft_ability { WEFT_SERVES_MOVES = 1 << 0, WEFT_SERVES_PLACING = 1 << 1 };

/* verbs.c */

/* Opens the tenancy and the queues, unless they are. */
int weft_verbs_provide(struct weft_verbs *verbs);

/* way.c */

int weft_way_open(struct weft_verbs *verbs, struct weft_chan *chan, struct weft_link *link);
/* Gives up its queue pair, and starts a new round shortly. */
void weft_way_break(struct weft_way *way, const char *why);
/* Takes the requests that the connector has finished. */
void weft_ways_take_connects(struct weft_verbs *verbs);
/* As that of struct weft_queues. */
void weft_way_stirred(struct weft_qp *qp);

/* hold.c */

extern const struct weft_rdma_ops weft_verbs_rdma_ops;
/* The iova at which to register a new grant whose first byte is at @address. */
uint64_t weft_next_iova(uintptr_t address);
/* The protection domain is about to go. */
void weft_holds_void(struct weft_verbs *verbs);

#endif
