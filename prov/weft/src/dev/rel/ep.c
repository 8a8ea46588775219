/* SPDX-License-Identifier: BSD-2-Clause */
/* All the reliable connections of an endpoint: dispatch of datagrams, timers and deferred close. */
#include <errno.h>
#include <stdlib.h>

#include "dev/rel/internal.h"

#define BATCHES_MAX 32
#define TIMERS_MAX 64
/* Bounds the wait of a deferred close. It exceeds the batches that any device can queue. */
#define CLOSE_BATCHES_MAX 65536
#define CLOSE_COPIES 3

/* Salts the hash: peers choose connection ids, and must not be able to choose their buckets. */
static uint64_t hash_id(const struct weft_rel_ep *rel_ep, uint64_t id)
{
	return weft_mix(id ^ rel_ep->salt);
}

static uint64_t hash_conn(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_id(weft_container(table, struct weft_rel_ep, conns),
		       weft_container(node, struct weft_rel_conn, hash_entry)->id);
}

void weft_rel_ep_init(struct weft_rel_ep *rel_ep, const struct weft_rel_ep_attr *attr)
{
	memset(rel_ep, 0, offsetof(struct weft_rel_ep, pool));
	rel_ep->attr = *attr;
	rel_ep->coalesce_due = rel_ep->review_due = WEFT_NEVER;
	rel_ep->credit = WEFT_CREDIT_INITIAL;
	rel_ep->salt = attr->dgram_ops->random(rel_ep);
	for (size_t i = 0; i < WEFT_COUNT(rel_ep->cookie_secret); i++)
		rel_ep->cookie_secret[i] = attr->dgram_ops->random(rel_ep);
	weft_list_init(&rel_ep->dirty);
	weft_list_init(&rel_ep->closing);
	weft_list_init(&rel_ep->watched);
	weft_hash_init(&rel_ep->conns, hash_conn);
	weft_block_pool_init(&rel_ep->pool);
}

void weft_rel_ep_fini(struct weft_rel_ep *rel_ep)
{
	free(rel_ep->encrypt_buf);
	weft_block_pool_fini(&rel_ep->pool);
	weft_heap_fini(&rel_ep->timers);
	weft_hash_clear(&rel_ep->conns);
}

bool weft_rel_init(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, uint64_t id,
		   const union weft_sockaddr *to)
{
	*rel = (struct weft_rel_conn){ .id = id,
				       .coalescer.immediate_max = 1,
				       .loss_due = WEFT_NEVER,
				       .retry_due = WEFT_NEVER,
				       .ack_due = WEFT_NEVER,
				       .timer.key = rel_ep->now,
				       .to = *to };
	if (!weft_heap_add(&rel_ep->timers, &rel->timer))
		return false;
	rel->rel_ep = rel_ep;
	weft_sndbuf_init(&rel->sndbuf, &rel_ep->pool, 0, 0, 0);
	weft_rcvbuf_init(&rel->rcvbuf, &rel_ep->reorder_bytes, 0);
	weft_list_init(&rel->dirty_entry);
	weft_list_init(&rel->closing_entry);
	weft_rel_start_watch(rel);
	weft_hash_add(&rel_ep->conns, &rel->hash_entry, hash_id(rel_ep, id));
	return true;
}

void weft_rel_set_id(struct weft_rel_conn *rel, uint64_t id)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	weft_hash_remove(&rel_ep->conns, &rel->hash_entry, hash_id(rel_ep, rel->id));
	rel->id = id;
	weft_hash_add(&rel_ep->conns, &rel->hash_entry, hash_id(rel_ep, id));
}

struct weft_rel_conn *weft_rel_ep_find(struct weft_rel_ep *rel_ep, uint64_t id)
{
	if (weft_likely(rel_ep->last_found && rel_ep->last_found->id == id))
		return rel_ep->last_found;
	weft_hash_each(node, &rel_ep->conns, hash_id(rel_ep, id)) {
		struct weft_rel_conn *rel = weft_container(node, struct weft_rel_conn, hash_entry);

		if (rel->id == id)
			return rel_ep->last_found = rel;
	}
	return NULL;
}

static struct weft_dgram_prefix reset_for(uint64_t id)
{
	return weft_dgram_prefix_swap((struct weft_dgram_prefix){
		WEFT_WIRE_MAGIC, WEFT_DGRAM_RESET, sizeof(struct weft_dgram_prefix), 0, id });
}

/* A CLOSE is neither acknowledged nor retransmitted, so several copies are sent. */
void weft_rel_close(struct weft_rel_conn *rel, bool orderly)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;
	const bool send_close = orderly ? rel->state != WEFT_REL_HELLO_SENT :
					  rel->state == WEFT_REL_UP && !rel->close_error;

	if (!rel_ep)
		return;
	for (int i = 0; send_close && i < CLOSE_COPIES; i++)
		weft_rel_send_ctrl(rel, WEFT_DGRAM_CLOSE | (orderly ? 0 : WEFT_DGRAM_ABORT));
	if (rel->alt_path)
		rel->alt_path->ops->close(rel);
	if (rel_ep->reading == rel)
		rel_ep->reading = NULL;
	rel_ep->last_found = NULL;
	weft_list_remove(&rel->dirty_entry);
	weft_list_remove(&rel->closing_entry);
	weft_rel_end_watch(rel);
	weft_hash_remove(&rel_ep->conns, &rel->hash_entry, hash_id(rel_ep, rel->id));
	weft_heap_remove(&rel_ep->timers, &rel->timer);
	weft_sndbuf_clear(&rel->sndbuf);
	weft_rcvbuf_clear(&rel->rcvbuf);
	weft_handshake_auth_close(&rel->auth);
	weft_aead_destroy(rel->aead);
	rel->aead = NULL;
}

void weft_rel_stat(const struct weft_rel_conn *rel, struct weft_chan_stat *stat)
{
	*stat = (struct weft_chan_stat){
		.device = rel->on_alt_path ? rel->alt_path->ops->name : NULL,
		.bytes_sent = rel->bytes_sent,
		.bytes_received = rel->bytes_received,
		.retransmits = rel->retransmits,
		.tail_probes = rel->tail_probes,
		.duplicates = rel->duplicates,
		.rtt = rel->srtt,
		.window = weft_min(rel->cubic.cwnd, rel->credit),
		.in_flight = rel->sndbuf.sent - rel->sndbuf.acked,
		.unsent = rel->sndbuf.written - rel->sndbuf.sent,
		.datagram_max = rel->pmtu.size,
		.keys_used = rel->aead ? weft_aead_keys_used(rel->aead) : 0,
	};
}

/* weft_heap_add() cannot fail here: the node has just been removed, so the heap has room. */
void weft_rel_set_timer(struct weft_rel_conn *rel, uint64_t due)
{
	weft_heap_remove(&rel->rel_ep->timers, &rel->timer);
	rel->timer.key = weft_max(due, rel->rel_ep->now + 1);
	weft_heap_add(&rel->rel_ep->timers, &rel->timer);
}

/*
 * A timer is never moved later here, only left to expire, so a busy connection seldom touches the
 * heap.
 */
void weft_rel_schedule(struct weft_rel_conn *rel)
{
	const uint64_t due = weft_rel_next_timer(rel);

	if (due < rel->timer.key)
		weft_rel_set_timer(rel, due);
}

/* The peer's last datagrams may still be queued in the device, so the close waits for them. */
void weft_rel_defer_close(struct weft_rel_conn *rel, int error)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (!rel->close_error)
		rel->close_error = error;
	if (weft_list_empty(&rel_ep->closing))
		rel_ep->close_countdown = CLOSE_BATCHES_MAX;
	weft_list_move(&rel_ep->closing, &rel->closing_entry);
}

static void handle_reset(struct weft_rel_conn *rel)
{
	const int error = weft_rel_suspect_reset(rel);

	if (error)
		weft_rel_defer_close(rel, error);
	else
		weft_rel_schedule(rel);
}

static void finish_closing(struct weft_rel_ep *rel_ep)
{
	while (!weft_list_empty(&rel_ep->closing)) {
		struct weft_rel_conn *rel = weft_list_first(&rel_ep->closing, struct weft_rel_conn,
							    closing_entry);

		rel_ep->attr.callbacks->down(rel_ep, rel, rel->close_error);
	}
}

void weft_rel_ep_reply(struct weft_rel_ep *rel_ep, const void *bytes, size_t len)
{
	if (!rel_ep->replied)
		rel_ep->attr.dgram_ops->send(rel_ep, &rel_ep->batch.from, bytes, len, len);
	rel_ep->replied = true;
}

void weft_rel_ep_send_reset(struct weft_rel_ep *rel_ep, uint64_t id)
{
	const struct weft_dgram_prefix reset = reset_for(id);

	rel_ep->stat.unmatched++;
	weft_rel_ep_reply(rel_ep, &reset, sizeof(reset));
}

/*
 * Finds the connection's next record, and returns true if there is one. A malformed stream ends the
 * connection.
 */
WEFT_INLINE bool next_record(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel)
{
	const int ret = weft_rcvbuf_next(&rel->rcvbuf);

	rel_ep->reading = ret > 0 ? rel : NULL;
	if (weft_unlikely(ret < 0)) {
		rel->corrupt = true;
		weft_rel_defer_close(rel, ret);
	}
	return ret > 0;
}

static void receive_for_conn(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, uint8_t *bytes)
{
	if (weft_unlikely(rel->corrupt) || rel->state == WEFT_REL_HELLO_SENT) {
		rel_ep->stat.unmatched++;
		return;
	}
	if (rel->psk && !weft_rel_decrypt(rel, bytes))
		return;
	if (weft_unlikely(!weft_rel_receive(rel, bytes))) {
		rel_ep->stat.malformed++;
		return;
	}
	if (weft_unlikely(rel->state == WEFT_REL_WELCOME_SENT)) {
		weft_rel_update_rtt(rel, rel_ep->now - rel->last_tx);
		rel->state = WEFT_REL_UP;
		rel->backoff = 0;
		rel_ep->attr.callbacks->up(rel_ep, rel);
	}
	if (weft_unlikely(rel->close_error))
		weft_rel_defer_close(rel, rel->close_error);
	next_record(rel_ep, rel);
}

/* Removes the first datagram from @batch and returns it; or returns NULL if it is malformed. */
WEFT_INLINE uint8_t *next_dgram(struct weft_rx_batch *batch, struct weft_dgram_prefix *prefix)
{
	uint8_t *bytes = batch->bytes;

	if (weft_unlikely(!weft_dgram_prefix_get(prefix, bytes, batch->len) ||
			  prefix->len > batch->len))
		return NULL;
	batch->bytes += prefix->len;
	batch->len -= prefix->len;
	return bytes;
}

/* Handles the next datagram of the batch. Returns false if the datagram is malformed. */
static bool dispatch_dgram(struct weft_rel_ep *rel_ep)
{
	struct weft_dgram_prefix prefix;
	uint8_t *bytes = next_dgram(&rel_ep->batch, &prefix);
	struct weft_rel_conn *rel;
	uint8_t type;

	if (!bytes)
		return false;
	if ((prefix.type >= WEFT_DGRAM_HELLO && prefix.type <= WEFT_DGRAM_REJECT) ||
	    prefix.type == WEFT_DGRAM_AUTH)
		return weft_handshake_receive(rel_ep, bytes, prefix.len);
	rel = weft_rel_ep_find(rel_ep, prefix.id);
	if (prefix.type == WEFT_DGRAM_RESET) {
		if (rel)
			handle_reset(rel);
		rel_ep->stat.unmatched += !rel;
		return true;
	}
	type = prefix.type & WEFT_DGRAM_TYPE_MASK;
	if (type < WEFT_DGRAM_DATA || (type > WEFT_DGRAM_CLOSE && type != WEFT_DGRAM_ALT_PARAMS) ||
	    prefix.len < WEFT_DGRAM_HDR_LEN)
		return false;
	if (rel)
		receive_for_conn(rel_ep, rel, bytes);
	else if (type != WEFT_DGRAM_CLOSE)
		weft_rel_ep_send_reset(rel_ep, prefix.id);
	return true;
}

/* Handles an ICMP error. The error must quote a connection id, which an off-path attacker lacks. */
static void handle_icmp_error(struct weft_rel_ep *rel_ep)
{
	const struct weft_rx_batch *icmp = &rel_ep->batch;
	struct weft_dgram_prefix prefix;
	struct weft_rel_conn *rel = weft_dgram_prefix_get(&prefix, icmp->bytes, icmp->len) ?
					    weft_rel_ep_find(rel_ep, prefix.id) :
					    NULL;
	uint32_t bound;

	if (!rel)
		return;
	if (icmp->error == -ECONNREFUSED && rel->state == WEFT_REL_HELLO_SENT) {
		weft_rel_defer_close(rel, -ECONNREFUSED);
	} else if (icmp->error == -ECONNREFUSED) {
		handle_reset(rel);
	} else if (icmp->error != -EMSGSIZE) {
		rel->soft_error = icmp->error;
	} else if (rel->state == WEFT_REL_UP && !weft_rel_on_separate_path(rel)) {
		bound = weft_pmtu_payload(weft_rel_family(rel), icmp->mtu);
		if (bound < rel->pmtu.size)
			weft_rel_lower_pmtu(rel, bound);
		else if (bound < rel->pmtu.ceiling && rel->pmtu.due != WEFT_NEVER)
			weft_pmtu_search(&rel->pmtu, bound, rel_ep->now);
		weft_rel_mark_dirty(rel);
	}
}

static bool receive_batch(struct weft_rel_ep *rel_ep)
{
	struct weft_rx_batch *batch = &rel_ep->batch;

	if (!rel_ep->attr.dgram_ops->receive(rel_ep, batch)) {
		batch->len = 0;
		rel_ep->last_rx_empty = rel_ep->now;
		finish_closing(rel_ep);
		return false;
	}
	rel_ep->replied = batch->from.any.sa_family == AF_UNSPEC;
	if (weft_unlikely(batch->error)) {
		handle_icmp_error(rel_ep);
		batch->len = 0;
	} else if (weft_unlikely(!batch->len)) {
		rel_ep->stat.malformed++;
	}
	if (weft_unlikely(!weft_list_empty(&rel_ep->closing)) && !rel_ep->close_countdown--)
		finish_closing(rel_ep);
	return true;
}

static void run_timers(struct weft_rel_ep *rel_ep)
{
	/* The review comes first, since it cancels the keepalives that are not needed. */
	if (rel_ep->review_due <= rel_ep->now)
		weft_rel_ep_review_watches(rel_ep);
	for (int i = 0; i < TIMERS_MAX && rel_ep->timers.nodes[0]->key <= rel_ep->now; i++) {
		struct weft_rel_conn *rel = weft_container(rel_ep->timers.nodes[0],
							   struct weft_rel_conn, timer);
		const int error = rel->close_error ? 0 : weft_rel_run_timers(rel);

		if (error)
			weft_rel_defer_close(rel, error);
		weft_rel_set_timer(rel, rel->close_error ? WEFT_NEVER : weft_rel_next_timer(rel));
	}
}

bool weft_rel_ep_poll(struct weft_rel_ep *rel_ep, bool unattended)
{
	int batches = 0;

	rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
	rel_ep->polls++;
	/* Send coalesced records first, so that they do not wait for the receive system call. */
	if (rel_ep->coalesce_due != WEFT_NEVER || rel_ep->deferring)
		weft_rel_ep_end_coalescing(rel_ep, unattended);
	rel_ep->batching = true;
	while (!rel_ep->reading) {
		if (rel_ep->batch.len) {
			if (weft_likely(dispatch_dgram(rel_ep)))
				continue;
			rel_ep->stat.malformed++;
			rel_ep->batch.len = 0;
		}
		if (batches == BATCHES_MAX || !receive_batch(rel_ep))
			break;
		batches++;
	}
	if (weft_rel_ep_next_timer(rel_ep) <= rel_ep->now)
		run_timers(rel_ep);
	return batches;
}

bool weft_rel_ep_consume(struct weft_rel_ep *rel_ep)
{
	struct weft_rel_conn *rel = rel_ep->reading;
	struct weft_dgram_prefix prefix;

	if (next_record(rel_ep, rel))
		return true;
	/* Go on with this connection's DATA datagrams in the batch, since they need no callback. */
	while (!rel_ep->reading &&
	       weft_dgram_prefix_get(&prefix, rel_ep->batch.bytes, rel_ep->batch.len) &&
	       prefix.id == rel->id && (prefix.type & WEFT_DGRAM_TYPE_MASK) == WEFT_DGRAM_DATA &&
	       prefix.len >= WEFT_DGRAM_HDR_LEN && prefix.len <= rel_ep->batch.len)
		receive_for_conn(rel_ep, rel, next_dgram(&rel_ep->batch, &prefix));
	return rel_ep->reading;
}

bool weft_rel_ep_drained(struct weft_rel_ep *rel_ep)
{
	bool drained = true;

	rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
	for (size_t i = 0; i < rel_ep->timers.count; i++) {
		struct weft_rel_conn *rel = weft_container(rel_ep->timers.nodes[i],
							   struct weft_rel_conn, timer);

		if (rel->sndbuf.acked == rel->sndbuf.written)
			continue;
		drained = false;
		rel->ack_req_pending |= rel->ack_req_offset != rel->sndbuf.written &&
					!rel->sndbuf.sending;
		weft_rel_mark_dirty(rel);
	}
	weft_rel_ep_flush(rel_ep);
	return drained;
}
