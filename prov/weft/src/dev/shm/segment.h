/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory that two endpoints on one host share, and each one's view of it.
 *
 * The segment is one sealed memfd with a lane for each direction. A bulk area costs nothing until
 * it is first written.
 *
 * Trust: the peer can write every byte.
 */
#ifndef WEFT_DEV_SHM_SEGMENT_H
#define WEFT_DEV_SHM_SEGMENT_H

#include "dev/chan.h"
#include "dev/doorbell.h"

#define WEFT_SHM_BOUNCE_SIZE (256 * WEFT_KIB)
/* Bulk areas are whole pages at any page size. */
#define WEFT_SHM_ALIGN (64 * WEFT_KIB)
#define WEFT_SHM_COOP_SLOTS 8

enum weft_shm_store_mode {
	WEFT_SHM_STORE_CACHED,
	WEFT_SHM_STORE_NONTEMPORAL,
	WEFT_SHM_STORE_MODES
};

/* What a reader says about reading from the writer's memory. */
enum weft_shm_cma_advice { WEFT_SHM_MAY_READ, WEFT_SHM_PREFERS_READ, WEFT_SHM_CANNOT_READ };

struct weft_shm_lane {
	/* The reader's, and seldom changed. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t
		want_nontemporal; /* it asks for streaming stores */
	_Atomic uint32_t closed; /* it has left in order */
	_Atomic uint64_t guard_page; /* the page that admits the writer to the reader's memory */
	_Atomic uint32_t reads_unguarded; /* the gate is for writes alone */
	_Atomic uint32_t cma_advice; /* enum weft_shm_cma_advice */

	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t bounce_consumed;

	/* The writer's. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t in_cma; /* it may be past the gate */
	_Atomic uint32_t write_cost[WEFT_SHM_STORE_MODES];

	_Alignas(WEFT_LINE_PAIR) _Atomic uint64_t coop_words[WEFT_SHM_COOP_SLOTS];

	struct weft_ring ring;
};

struct weft_shm_segment {
	struct weft_shm_lane lanes[2];
	uint8_t unused[WEFT_SHM_ALIGN - 2 * sizeof(struct weft_shm_lane)];
	uint8_t bounce[2][WEFT_SHM_BOUNCE_SIZE];
};

struct weft_shm_bounce_tx {
	uint8_t *buf;
	uint32_t head;
	uint32_t limit;
	uint32_t seen_head; /* when another channel last wanted our area's place */
	size_t unbuffered_bytes; /* bytes that found no area */
	uint32_t fragments; /* since the way changed */
	enum weft_shm_store_mode store_mode;
	uint32_t cost[WEFT_SHM_STORE_MODES]; /* ticks to write a KiB */
	struct weft_list holder_entry;
};

struct weft_shm_bounce_rx {
	uint8_t *buf;
	uint32_t tail;
	uint32_t fragments;
	uint32_t tx_head_at_rx; /* the channel's tx.head when the last body came */
	uint64_t started; /* ticks, if the present body is being timed */
	enum weft_shm_store_mode store_mode; /* of the present body */
	enum weft_shm_store_mode best_mode;
	uint32_t cost[WEFT_SHM_STORE_MODES]; /* ticks to read a KiB */
};

struct weft_shm_cma {
	pid_t pid;
	uint64_t cookie; /* the peer reads it after our bytes, to know that they were on offer */
	uint64_t peer_cookie;
	uint64_t peer_cookie_addr;
	void *guard_page;
	bool guards_reads;
	bool revoked;
	bool warned; /* that a move outlasts the revocation */
	uint64_t protected_at; /* when, while a move may still be past the gate; or 0 */
	bool can_read; /* the last read worked */
	uint8_t failures; /* of moves, in a row */
	uint64_t retry_at; /* when DMA that has kept failing is tried again; or 0 */
	uint64_t coop_initial[WEFT_SHM_COOP_SLOTS]; /* what each share's word started as; 0 if it is
						       free */
	uint32_t coop_serial;
};

struct weft_shm_chan {
	struct weft_chan chan;
	struct weft_doorbell *doorbell; /* the peer's */
	uint32_t doorbell_bit;
	bool needs_full_barrier; /* the peer's heavy fence does not reach us */
	int socket; /* or -1 on a channel to ourselves */
	int memfd; /* until the peer has it */
	struct weft_shm_segment *segment;
	struct weft_shm_lane *out;
	struct weft_shm_lane *in;
	struct weft_shm_bounce_tx bounce_tx;
	struct weft_shm_bounce_rx bounce_rx;
	struct weft_shm_cma cma;
};

static inline struct weft_shm_chan *weft_shm_chan(const struct weft_chan *chan)
{
	return weft_container(chan, struct weft_shm_chan, chan);
}

/* shm.c */
bool weft_shm_find_room(struct weft_chan *chan, uint32_t lines);

/* bulk.c */
/* Whether the channel has a bulk area, or can get one now that it has @len more bytes to send. */
bool weft_shm_acquire_bounce(struct weft_shm_chan *shm, size_t len);
ssize_t weft_shm_put(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		     const void *body, size_t len);
bool weft_shm_bounce_peek(struct weft_chan *chan, struct weft_pkt *pkt);
void weft_shm_bounce_consume(struct weft_chan *chan, const struct weft_pkt *pkt);
void weft_shm_bounce_audit(struct weft_shm_chan *shm);

/* cma.c */
extern const struct weft_cma_ops weft_shm_cma_ops;
/* The peer is sending much. Tells it whether we can, or would rather, do the copying. */
void weft_shm_cma_advise(struct weft_shm_chan *shm);
void weft_shm_cma_audit(struct weft_shm_chan *shm);
/* When it returns, the peer can neither write our memory nor believe what it reads there. */
void weft_shm_cma_close(struct weft_shm_chan *shm);

#endif
