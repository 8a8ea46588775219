/* SPDX-License-Identifier: BSD-2-Clause */
/* All the links of an endpoint: finding a datagram's link, and their timers. */
#include <errno.h>
#include <stdlib.h>

#include "dev/rel/internal.h"

#define DELIVERIES_MAX 32
#define TICKS_MAX 64
/* More than any carrier keeps waiting. */
#define DOOM_DELIVERIES 65536
#define CLOSE_COPIES 3

/* A dead process is found out only by sending to it. With many peers that has to be rarer. */
#define QUIET (400 * WEFT_MS)
#define QUIET_PER_LINK (400 * WEFT_US)

/* A peer chooses ids, so it must not be able to choose their buckets. */
static uint64_t hash_id(const struct weft_hub *hub, uint64_t id)
{
	return weft_mix(id ^ hub->salt);
}

static uint64_t hash_link(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_id(weft_container(table, struct weft_hub, links),
		       weft_container(node, struct weft_link, by_id)->id);
}

void weft_hub_init(struct weft_hub *hub, const struct weft_hub_attr *attr)
{
	memset(hub, 0, offsetof(struct weft_hub, stock));
	hub->attr = *attr;
	hub->hold_due = WEFT_NEVER;
	hub->credit = WEFT_CREDIT_FIRST;
	hub->salt = attr->carrier->random(hub);
	for (size_t i = 0; i < WEFT_COUNT(hub->secret); i++)
		hub->secret[i] = attr->carrier->random(hub);
	weft_list_init(&hub->dirty);
	weft_list_init(&hub->doomed);
	weft_hash_init(&hub->links, hash_link);
	weft_stock_init(&hub->stock);
}

void weft_hub_fini(struct weft_hub *hub)
{
	free(hub->sealed);
	weft_stock_fini(&hub->stock);
	weft_heap_fini(&hub->timers);
	weft_hash_clear(&hub->links);
}

uint64_t weft_hub_quiet_max(const struct weft_hub *hub)
{
	const uint64_t quiet = weft_max(QUIET, hub->links.count * QUIET_PER_LINK);

	return hub->attr.timeout ? weft_min(quiet, hub->attr.timeout / 4) : quiet;
}

bool weft_link_init(struct weft_hub *hub, struct weft_link *link, uint64_t id,
		    const union weft_sockaddr *to)
{
	*link = (struct weft_link){ .id = id,
				    .lone_max = 1,
				    .loss_due = WEFT_NEVER,
				    .retry_due = WEFT_NEVER,
				    .heard = hub->now,
				    .ack_due = WEFT_NEVER,
				    .timer.key = hub->now,
				    .to = *to };
	if (!weft_heap_add(&hub->timers, &link->timer))
		return false;
	link->hub = hub;
	weft_outbox_init(&link->out, &hub->stock, 0, 0, 0);
	weft_inbox_init(&link->in, &hub->kept, 0);
	weft_list_init(&link->dirty);
	weft_list_init(&link->doomed);
	weft_hash_add(&hub->links, &link->by_id, hash_id(hub, id));
	return true;
}

void weft_link_rename(struct weft_link *link, uint64_t id)
{
	struct weft_hub *hub = link->hub;

	weft_hash_remove(&hub->links, &link->by_id, hash_id(hub, link->id));
	link->id = id;
	weft_hash_add(&hub->links, &link->by_id, hash_id(hub, id));
}

struct weft_link *weft_hub_find(struct weft_hub *hub, uint64_t id)
{
	if (weft_likely(hub->recent && hub->recent->id == id))
		return hub->recent;
	weft_hash_each(node, &hub->links, hash_id(hub, id)) {
		struct weft_link *link = weft_container(node, struct weft_link, by_id);

		if (link->id == id)
			return hub->recent = link;
	}
	return NULL;
}

static struct weft_prefix reset_for(uint64_t id)
{
	return weft_prefix_swap((struct weft_prefix){ WEFT_WIRE_MAGIC, WEFT_GRAM_RESET,
						      sizeof(struct weft_prefix), 0, id });
}

/* Nobody stays to hear whether a CLOSE came, so it goes several times. */
void weft_link_close(struct weft_link *link, bool orderly)
{
	struct weft_hub *hub = link->hub;
	const bool tells = orderly ? link->state != WEFT_LINK_CALLING :
				     link->state == WEFT_LINK_UP && !link->verdict;

	if (!hub)
		return;
	for (int i = 0; tells && i < CLOSE_COPIES; i++)
		weft_link_signal(link, WEFT_GRAM_CLOSE | (orderly ? 0 : WEFT_GRAM_ABRUPT));
	if (link->shortcut)
		link->shortcut->ops->close(link);
	if (hub->reading == link)
		hub->reading = NULL;
	hub->recent = NULL;
	weft_list_remove(&link->dirty);
	weft_list_remove(&link->doomed);
	weft_hash_remove(&hub->links, &link->by_id, hash_id(hub, link->id));
	weft_heap_remove(&hub->timers, &link->timer);
	weft_outbox_clear(&link->out);
	weft_inbox_clear(&link->in);
	weft_proving_close(&link->proving);
	weft_seal_destroy(link->seal);
	link->seal = NULL;
}

void weft_link_stat(const struct weft_link *link, struct weft_chan_stat *stat)
{
	*stat = (struct weft_chan_stat){
		.device = link->bypassing ? link->shortcut->ops->name : NULL,
		.bytes_sent = link->bytes_sent,
		.bytes_received = link->bytes_received,
		.resent = link->resent,
		.probes = link->probes,
		.duplicates = link->duplicates,
		.rtt = link->rtt,
		.window = weft_min(link->cubic.window, link->credit),
		.in_flight = link->out.sent - link->out.acked,
		.unsent = link->out.written - link->out.sent,
		.datagram_max = link->path.size,
		.keys_used = link->seal ? weft_seal_keys_used(link->seal) : 0,
	};
}

/* The heap has room for a node that has just left it. */
static void set_timer(struct weft_link *link, uint64_t due)
{
	weft_heap_remove(&link->hub->timers, &link->timer);
	link->timer.key = weft_max(due, link->hub->now + 1);
	weft_heap_add(&link->hub->timers, &link->timer);
}

/* A timer that has become early is left to run out, so a busy link seldom touches the heap. */
void weft_link_schedule(struct weft_link *link)
{
	const uint64_t due = weft_link_due(link);

	if (due < link->timer.key)
		set_timer(link, due);
}

/* What the peer sent before it went may still be waiting, so the end comes after that. */
void weft_link_doom(struct weft_link *link, int error)
{
	struct weft_hub *hub = link->hub;

	if (!link->verdict)
		link->verdict = error;
	if (weft_list_empty(&hub->doomed))
		hub->doom_in = DOOM_DELIVERIES;
	weft_list_move(&hub->doomed, &link->doomed);
}

static void take_rumour(struct weft_link *link)
{
	const int error = weft_link_doubt(link);

	if (error)
		weft_link_doom(link, error);
	else
		weft_link_schedule(link);
}

static void bury(struct weft_hub *hub)
{
	while (!weft_list_empty(&hub->doomed)) {
		struct weft_link *link = weft_list_first(&hub->doomed, struct weft_link, doomed);

		hub->attr.user->down(hub, link, link->verdict);
	}
}

void weft_hub_reply(struct weft_hub *hub, const void *bytes, size_t len)
{
	if (!hub->replied)
		hub->attr.carrier->send(hub, &hub->delivery.from, bytes, len, len);
	hub->replied = true;
}

void weft_hub_reset(struct weft_hub *hub, uint64_t id)
{
	const struct weft_prefix reset = reset_for(id);

	hub->stat.strays++;
	weft_hub_reply(hub, &reset, sizeof(reset));
}

/* A stream that makes no sense yields nothing more. */
WEFT_INLINE bool next_record(struct weft_hub *hub, struct weft_link *link)
{
	const int ret = weft_inbox_next(&link->in);

	hub->reading = ret > 0 ? link : NULL;
	if (weft_unlikely(ret < 0)) {
		link->broken = true;
		weft_link_doom(link, ret);
	}
	return ret > 0;
}

static void take_for_link(struct weft_hub *hub, struct weft_link *link, uint8_t *bytes)
{
	if (weft_unlikely(link->broken) || link->state == WEFT_LINK_CALLING) {
		hub->stat.strays++;
		return;
	}
	if (link->root && !weft_link_unseal(link, bytes))
		return;
	if (weft_unlikely(!weft_link_receive(link, bytes))) {
		hub->stat.malformed++;
		return;
	}
	if (weft_unlikely(link->state == WEFT_LINK_CALLED)) {
		weft_link_measure(link, hub->now - link->sent_at);
		link->state = WEFT_LINK_UP;
		link->backoff = 0;
		hub->attr.user->up(hub, link);
	}
	if (weft_unlikely(link->verdict))
		weft_link_doom(link, link->verdict);
	next_record(hub, link);
}

/* Returns the datagram that the delivery starts with, and leaves the rest; or NULL. */
WEFT_INLINE uint8_t *cut(struct weft_delivery *delivery, struct weft_prefix *prefix)
{
	uint8_t *bytes = delivery->bytes;

	if (weft_unlikely(!weft_prefix_get(prefix, bytes, delivery->len) ||
			  prefix->len > delivery->len))
		return NULL;
	delivery->bytes += prefix->len;
	delivery->len -= prefix->len;
	return bytes;
}

/* False if it is malformed. */
static bool take_datagram(struct weft_hub *hub)
{
	struct weft_prefix prefix;
	uint8_t *bytes = cut(&hub->delivery, &prefix);
	struct weft_link *link;
	uint8_t type;

	if (!bytes)
		return false;
	if ((prefix.type >= WEFT_GRAM_HELLO && prefix.type <= WEFT_GRAM_REFUSE) ||
	    prefix.type == WEFT_GRAM_PROOF)
		return weft_call_receive(hub, bytes, prefix.len);
	link = weft_hub_find(hub, prefix.id);
	if (prefix.type == WEFT_GRAM_RESET) {
		if (link)
			take_rumour(link);
		hub->stat.strays += !link;
		return true;
	}
	type = prefix.type & WEFT_GRAM_TYPE;
	if (type < WEFT_GRAM_DATA || (type > WEFT_GRAM_CLOSE && type != WEFT_GRAM_TERMS) ||
	    prefix.len < WEFT_HEADER)
		return false;
	if (link)
		take_for_link(hub, link, bytes);
	else if (type != WEFT_GRAM_CLOSE)
		weft_hub_reset(hub, prefix.id);
	return true;
}

/* Only who has seen a datagram can quote its id. */
static void take_bounce(struct weft_hub *hub)
{
	const struct weft_delivery *bounce = &hub->delivery;
	struct weft_prefix prefix;
	struct weft_link *link = weft_prefix_get(&prefix, bounce->bytes, bounce->len) ?
					 weft_hub_find(hub, prefix.id) :
					 NULL;
	uint32_t bound;

	if (!link)
		return;
	if (bounce->error == -ECONNREFUSED && link->state == WEFT_LINK_CALLING) {
		weft_link_doom(link, -ECONNREFUSED);
	} else if (bounce->error == -ECONNREFUSED) {
		take_rumour(link);
	} else if (bounce->error != -EMSGSIZE) {
		link->trouble = bounce->error;
	} else if (link->state == WEFT_LINK_UP && !weft_link_off_path(link)) {
		bound = weft_path_payload(weft_link_family(link), bounce->mtu);
		if (bound < link->path.size)
			weft_link_shrink(link, bound);
		else if (bound < link->path.ceiling && link->path.due != WEFT_NEVER)
			weft_path_search(&link->path, bound, hub->now);
		weft_link_soil(link);
	}
}

static bool refill(struct weft_hub *hub)
{
	struct weft_delivery *delivery = &hub->delivery;

	if (!hub->attr.carrier->receive(hub, delivery)) {
		delivery->len = 0;
		hub->dry = hub->now;
		bury(hub);
		return false;
	}
	hub->replied = delivery->from.any.sa_family == AF_UNSPEC;
	if (weft_unlikely(delivery->error)) {
		take_bounce(hub);
		delivery->len = 0;
	} else if (weft_unlikely(!delivery->len)) {
		hub->stat.malformed++;
	}
	if (weft_unlikely(!weft_list_empty(&hub->doomed)) && !hub->doom_in--)
		bury(hub);
	return true;
}

static void run_timers(struct weft_hub *hub)
{
	for (int i = 0; i < TICKS_MAX && weft_hub_due(hub) <= hub->now; i++) {
		struct weft_link *link = weft_container(hub->timers.nodes[0], struct weft_link,
							timer);
		const int error = link->verdict ? 0 : weft_link_tick(link);

		if (error)
			weft_link_doom(link, error);
		set_timer(link, link->verdict ? WEFT_NEVER : weft_link_due(link));
	}
}

bool weft_hub_poll(struct weft_hub *hub, bool unattended)
{
	int deliveries = 0;

	hub->now = hub->attr.carrier->now(hub);
	hub->polls++;
	/* What has been held is not kept waiting for a look at the carrier. */
	if (hub->hold_due != WEFT_NEVER || hub->deferring)
		weft_hub_end_hold(hub, unattended);
	hub->batching = true;
	while (!hub->reading) {
		if (hub->delivery.len) {
			if (weft_likely(take_datagram(hub)))
				continue;
			hub->stat.malformed++;
			hub->delivery.len = 0;
		}
		if (deliveries == DELIVERIES_MAX || !refill(hub))
			break;
		deliveries++;
	}
	if (weft_hub_due(hub) <= hub->now)
		run_timers(hub);
	return deliveries;
}

bool weft_hub_consume(struct weft_hub *hub)
{
	struct weft_link *link = hub->reading;
	struct weft_prefix prefix;

	if (next_record(hub, link))
		return true;
	/* The rest of a burst is taken here, since it can need no callback. */
	while (!hub->reading && weft_prefix_get(&prefix, hub->delivery.bytes, hub->delivery.len) &&
	       prefix.id == link->id && (prefix.type & WEFT_GRAM_TYPE) == WEFT_GRAM_DATA &&
	       prefix.len >= WEFT_HEADER && prefix.len <= hub->delivery.len)
		take_for_link(hub, link, cut(&hub->delivery, &prefix));
	return hub->reading;
}

bool weft_hub_drained(struct weft_hub *hub)
{
	bool drained = true;

	hub->now = hub->attr.carrier->now(hub);
	for (size_t i = 0; i < hub->timers.count; i++) {
		struct weft_link *link = weft_container(hub->timers.nodes[i], struct weft_link,
							timer);

		if (link->out.acked == link->out.written)
			continue;
		drained = false;
		link->must_ask |= link->asked != link->out.written && !link->out.sending;
		weft_link_soil(link);
	}
	weft_hub_flush(hub);
	return drained;
}
