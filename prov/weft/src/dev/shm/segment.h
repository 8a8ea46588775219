/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory that two endpoints on one host share, and each endpoint's private state for it.
 *
 * The segment is one sealed memfd with a lane for each direction. A bounce buffer uses no memory
 * until it is first written.
 *
 * Trust: the peer can write every byte.
 */
#ifndef WEFT_DEV_SHM_SEGMENT_H
#define WEFT_DEV_SHM_SEGMENT_H

#include "dev/chan.h"
#include "dev/doorbell.h"

#define WEFT_SHM_BOUNCE_SIZE (256 * WEFT_KIB)
/* Aligns the bounce buffers so that they are whole pages at any page size. */
#define WEFT_SHM_ALIGN (64 * WEFT_KIB)
#define WEFT_SHM_COOP_SLOTS 8

enum weft_shm_store_mode {
	WEFT_SHM_STORE_CACHED,
	WEFT_SHM_STORE_NONTEMPORAL,
	WEFT_SHM_STORE_MODES
};

/* What a lane's reader tells the writer about reading the writer's memory by CMA. */
enum weft_shm_cma_advice { WEFT_SHM_MAY_READ, WEFT_SHM_PREFERS_READ, WEFT_SHM_CANNOT_READ };

struct weft_shm_lane {
	/* Written by the lane's reader, and seldom changed. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t want_nontemporal; /* requested store mode */
	_Atomic uint32_t closed; /* the reader has closed in order */
	_Atomic uint64_t guard_page; /* address of the reader's guard page (see cma.c), or 0 */
	_Atomic uint32_t reads_unguarded; /* only CMA writes need touch the guard page */
	_Atomic uint32_t cma_advice; /* enum weft_shm_cma_advice */

	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t bounce_consumed;

	/* Written by the lane's writer. in_cma is set while a copy may be past the guard page. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t in_cma;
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
	uint32_t seen_head; /* head when another channel last tried to evict this one */
	/* Bytes sent without a bounce buffer since the last eviction attempt. */
	size_t unbuffered_bytes;
	uint32_t fragments; /* fragments sent since the store mode changed */
	enum weft_shm_store_mode store_mode;
	uint32_t cost[WEFT_SHM_STORE_MODES]; /* ticks to write a KiB */
	struct weft_list holder_entry;
};

struct weft_shm_bounce_rx {
	uint8_t *buf;
	uint32_t tail;
	uint32_t fragments;
	uint32_t tx_head_at_rx; /* the channel's tx.head when the last fragment arrived */
	uint64_t started; /* ticks at the peek, if the current fragment is being timed; else 0 */
	enum weft_shm_store_mode store_mode; /* how the current fragment was written */
	enum weft_shm_store_mode best_mode;
	uint32_t cost[WEFT_SHM_STORE_MODES]; /* ticks to read a KiB */
};

struct weft_shm_cma {
	pid_t pid;
	/* Random value that the peer reads after our buffer, to check that the buffer was valid. */
	uint64_t cookie;
	uint64_t peer_cookie;
	uint64_t peer_cookie_addr;
	void *guard_page;
	bool guards_reads;
	bool revoked;
	bool warned; /* the warning about a copy that outlasts revocation has been logged */
	/* When the guard page was protected, in ns; 0 once no copy is past it. */
	uint64_t protected_at;
	bool can_read; /* the last CMA read succeeded */
	uint8_t failures; /* consecutive failed copies */
	uint64_t retry_at; /* when suspended CMA is tried again, in ns; or 0 */
	/* Initial value of each cooperative copy's shared word; 0 for a free slot. */
	uint64_t coop_initial[WEFT_SHM_COOP_SLOTS];
	uint32_t coop_serial;
};

struct weft_shm_chan {
	struct weft_chan chan;
	struct weft_doorbell *doorbell; /* the peer's doorbell page */
	uint32_t doorbell_bit;
	bool needs_full_barrier; /* the peer's membarrier() does not reach this process */
	int socket; /* Unix socket to the peer; -1 on a loopback channel */
	int memfd; /* the segment's descriptor, until it has been sent; then -1 */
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

/* bounce.c */
/*
 * Returns true if the channel has a bounce buffer, or gets one now. @len bytes count towards
 * evicting an idle channel.
 */
bool weft_shm_acquire_bounce(struct weft_shm_chan *shm, size_t len);
ssize_t weft_shm_put(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		     const void *body, size_t len);
bool weft_shm_bounce_peek(struct weft_chan *chan, struct weft_pkt *pkt);
void weft_shm_bounce_consume(struct weft_chan *chan, const struct weft_pkt *pkt);
void weft_shm_bounce_audit(struct weft_shm_chan *shm);

/* cma.c */
extern const struct weft_cma_ops weft_shm_cma_ops;
/* Tells a peer that is sending much whether we can, or would prefer to, read its buffers by CMA. */
void weft_shm_cma_advise(struct weft_shm_chan *shm);
void weft_shm_cma_audit(struct weft_shm_chan *shm);
/*
 * Revokes CMA, and waits for copies in progress. On return the peer's writes to our memory fail,
 * and its reads fail their cookie check.
 */
void weft_shm_cma_close(struct weft_shm_chan *shm);

#endif
