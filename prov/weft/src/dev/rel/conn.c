/* SPDX-License-Identifier: BSD-2-Clause */
/* A link that is up: what it makes of a datagram, and of the passing of time. */
#include <errno.h>

#include "dev/rel/internal.h"

#define FIRST_REORDER 3
#define PROBE_SLACK (40 * WEFT_US)
#define BACKOFF_MAX 20
#define CHALLENGE_GAP (10 * WEFT_MS)
#define TRIM_PERIOD (200 * WEFT_MS)
#define DOUBT (250 * WEFT_MS)
#define ERA (5 * WEFT_MS)

static void set_unit(struct weft_link *link)
{
	const uint32_t unit = link->path.size - link->out.overhead;

	/* The segment that is being filled ends here, so that none is longer than it should be. */
	if (unit != link->out.unit)
		link->out.room = 0;
	link->out.unit = unit;
}

uint32_t weft_link_ceiling(struct weft_link *link)
{
	const uint32_t mtu = link->hub->attr.carrier->mtu(link->hub, &link->to);

	return (uint32_t)weft_min(weft_path_payload(weft_link_family(link), mtu), link->gram_max);
}

void weft_link_shrink(struct weft_link *link, uint32_t bound)
{
	weft_path_fall(&link->path, bound);
	link->probed = link->number;
	set_unit(link);
}

void weft_link_reset_path(struct weft_link *link, uint32_t size)
{
	weft_path_init(&link->path, weft_link_family(link), link->gram_max);
	if (size)
		weft_path_fix(&link->path, size);
	link->probed = link->number;
	set_unit(link);
	weft_cubic_init(&link->cubic, link->out.unit);
}

/* Both streams, and both series of numbers, start from the id, so wrapping is an everyday event. */
void weft_link_start(struct weft_link *link)
{
	const uint32_t offset = (uint32_t)link->id, number = (uint32_t)(link->id >> 32);
	const uint32_t overhead = WEFT_HEADER + weft_link_trailer(link);

	weft_path_init(&link->path, weft_link_family(link), link->gram_max);
	weft_outbox_init(&link->out, &link->hub->stock, offset, link->path.size - overhead,
			 overhead);
	weft_inbox_init(&link->in, &link->hub->kept, offset);
	weft_cubic_init(&link->cubic, link->out.unit);
	link->credit = WEFT_CREDIT_FIRST;
	link->asked = link->limited = offset;
	link->number = link->recovery = link->probed = number;
	link->echo = link->newest = number - 1;
	link->reorder = FIRST_REORDER;
	link->heard = link->newest_at = link->advanced = link->hub->now;
	weft_link_meet_witness(link);
}

static void count_sender(struct weft_link *link)
{
	struct weft_hub *hub = link->hub;

	if (hub->now >= hub->era_end) {
		hub->senders_before = hub->now < hub->era_end + ERA ? hub->senders : 0;
		hub->senders = 0;
		hub->era++;
		hub->era_end = hub->now + ERA;
	}
	link->era = hub->era;
	hub->senders++;
	hub->credit = (uint32_t)weft_min(
		hub->attr.buffer / weft_max(hub->senders, hub->senders_before), WEFT_CREDIT_MAX);
}

WEFT_INLINE void take_data(struct weft_link *link, const struct weft_header *header,
			   const uint8_t *bytes)
{
	struct weft_hub *hub = link->hub;
	const uint32_t before = link->in.received;
	const enum weft_arrival arrival = weft_inbox_add(
		&link->in, header->offset, bytes + WEFT_HEADER, header->prefix.len - WEFT_HEADER);

	hub->active = hub->now;
	link->bytes_received += link->in.received - before;
	link->duplicates += arrival == WEFT_DUPLICATE;
	link->ack_due = arrival == WEFT_IN_ORDER ?
				weft_min(link->ack_due, hub->now + WEFT_ACK_DELAY) :
				0;
	if (weft_unlikely(link->era != hub->era || hub->now >= hub->era_end))
		count_sender(link);
}

static void take_probed(struct weft_link *link, const struct weft_header *header,
			const uint8_t *bytes)
{
	uint32_t size;

	memcpy(&size, bytes + WEFT_HEADER, sizeof(size));
	if (link->shortcut && link->shortcut->trying && header->offset == link->shortcut->token) {
		link->shortcut->ops->proved(link);
		return;
	}
	if (link->challenged && header->offset == link->challenge) {
		link->to = link->source = link->moved;
		link->challenged = 0;
		link->backoff = 0;
		weft_cubic_init(&link->cubic, link->out.unit);
		weft_link_meet_witness(link);
		return;
	}
	if (header->offset - link->probed >= link->number - link->probed)
		return;
	weft_path_confirm(&link->path, le32toh(size) + weft_link_trailer(link), link->hub->now);
	set_unit(link);
}

static bool is_sound(const struct weft_link *link, const struct weft_header *header)
{
	const size_t body = header->prefix.len - WEFT_HEADER;

	if (weft_before(link->out.sent, header->ack) || !weft_before(header->echo, link->number) ||
	    header->prefix.len > WEFT_GRAM_MAX)
		return false;
	switch (header->prefix.type & WEFT_GRAM_TYPE) {
	case WEFT_GRAM_DATA:
		return body;
	case WEFT_GRAM_ACK:
		return body % sizeof(struct weft_ack_range) == 0 &&
		       body <= WEFT_RANGES_MAX * sizeof(struct weft_ack_range);
	case WEFT_GRAM_PROBED:
		return body == sizeof(uint32_t);
	case WEFT_GRAM_TERMS:
		return body <= WEFT_TERMS_MAX;
	default:
		return true;
	}
}

/*
 * A host with several addresses may answer from another than we send to, which is no reason to
 * change. But one whose datagrams start to come from elsewhere has moved, once it has shown that it
 * can be reached there.
 */
static void follow(struct weft_link *link, const union weft_sockaddr *from)
{
	struct weft_hub *hub = link->hub;

	if (from->any.sa_family == AF_UNSPEC ||
	    weft_likely(weft_sockaddr_same(from, &link->source)) ||
	    hub->now - link->challenged < CHALLENGE_GAP || !(link->features & WEFT_FEATURE_PROBES))
		return;
	if (!link->challenged || !weft_sockaddr_same(from, &link->moved))
		link->challenge = (uint32_t)hub->attr.carrier->random(hub);
	link->moved = *from;
	link->challenged = hub->now;
	weft_link_challenge(link);
}

static void take_news(struct weft_link *link, const struct weft_header *header,
		      const uint8_t *bytes)
{
	const size_t ranges = (header->prefix.type & WEFT_GRAM_TYPE) == WEFT_GRAM_ACK ?
				      (header->prefix.len - WEFT_HEADER) /
					      sizeof(struct weft_ack_range) :
				      0;

	link->newest = header->prefix.number;
	link->newest_at = link->heard = link->hub->now;
	link->trouble = 0;
	if (link->out.acked == link->out.sent)
		link->backoff = 0;
	link->credit = (uint32_t)weft_min((size_t)header->credit * WEFT_CREDIT_UNIT,
					  WEFT_CREDIT_MAX);
	follow(link, &link->hub->delivery.from);
	if (header->ack != link->out.acked || header->echo != link->echo || ranges)
		weft_link_acked(link, header, bytes + WEFT_HEADER, ranges);
}

bool weft_link_receive(struct weft_link *link, const uint8_t *bytes)
{
	const struct weft_header header = weft_header_get(bytes);
	const uint8_t type = header.prefix.type & WEFT_GRAM_TYPE;

	if (weft_likely(weft_before(link->newest, header.prefix.number))) {
		if (weft_unlikely(!is_sound(link, &header)))
			return false;
		take_news(link, &header, bytes);
	} else if (link->newest - header.prefix.number >= WEFT_NUMBERS_KEPT) {
		link->duplicates++;
		return true;
	} else if (!is_sound(link, &header)) {
		return false;
	}

	if (weft_likely(type == WEFT_GRAM_DATA)) {
		take_data(link, &header, bytes);
	} else if (type == WEFT_GRAM_PROBE && header.prefix.len > link->probe_len) {
		link->probe_len = header.prefix.len;
		link->probe_token = header.offset;
	} else if (type == WEFT_GRAM_PROBED) {
		take_probed(link, &header, bytes);
	} else if (type == WEFT_GRAM_CLOSE) {
		link->verdict = header.offset == link->in.received &&
						!(header.prefix.type & WEFT_GRAM_ABRUPT) ?
					-ESHUTDOWN :
					-ECONNRESET;
	} else if (type == WEFT_GRAM_TERMS && link->shortcut && link->shortcut->ops->told) {
		link->shortcut->ops->told(link, bytes + WEFT_HEADER,
					  header.prefix.len - WEFT_HEADER);
	}
	if (header.prefix.type & WEFT_GRAM_ASK) {
		link->ack_due = 0;
		link->hailed |= !link->hub->delivery.bypassed;
	}
	weft_link_soil(link);
	return true;
}

static bool awaits_ack(const struct weft_link *link)
{
	return link->out.acked != link->out.sent;
}

static bool in_doubt(const struct weft_link *link)
{
	return weft_unlikely(link->trouble == -ECONNRESET);
}

int weft_link_doubt(struct weft_link *link)
{
	if (!link->seal || link->state != WEFT_LINK_UP)
		return -ECONNRESET;
	if (!in_doubt(link))
		link->doubt_end = link->hub->now + DOUBT + 4 * link->rtt;
	link->trouble = -ECONNRESET;
	return 0;
}

/* Probes come ever more slowly, but at least four times in the longest quiet. */
static uint64_t probe_due(const struct weft_link *link)
{
	const uint64_t quiet = weft_hub_quiet_max(link->hub);
	uint64_t wait;

	if (in_doubt(link))
		return link->sent_at + DOUBT / 16;
	if (!awaits_ack(link))
		return weft_max(link->heard + quiet, link->sent_at + quiet / 4);
	wait = link->rtt + weft_max(4 * link->rtt_spread, PROBE_SLACK) +
	       (link->asked == link->out.sent ? 0 : WEFT_ACK_DELAY);
	if (weft_link_lossless(link))
		wait = weft_max(wait, WEFT_LOSSLESS_PATIENCE);
	return link->sent_at +
	       weft_min(wait << link->backoff, weft_max(quiet / 4, weft_min(2 * link->rtt, quiet)));
}

/* A peer that answers, but never gets our data, is no more use than one that is silent. */
static uint64_t end_due(const struct weft_link *link)
{
	const uint64_t timeout = link->hub->attr.timeout;

	if (in_doubt(link))
		return link->doubt_end;
	if (!timeout)
		return WEFT_NEVER;
	return timeout + (awaits_ack(link) ? weft_min(link->heard, link->advanced) : link->heard);
}

uint64_t weft_link_due(const struct weft_link *link)
{
	const uint64_t end = weft_min(weft_max(end_due(link), link->hub->now + WEFT_MS),
				      link->shortcut ? link->shortcut->due : WEFT_NEVER);

	if (weft_unlikely(link->state != WEFT_LINK_UP))
		return weft_min(weft_call_due(link), end);
	return weft_min(weft_min(weft_min(link->ack_due, link->loss_due),
				 weft_min(link->retry_due, link->path.due)),
			weft_min(probe_due(link), weft_min(link->knock_due, end)));
}

/*
 * What is sent to a host that has vanished waits in the kernel for its neighbour, and takes room
 * that all links share. So when that is short, a peer that has been silent is asked less often.
 */
static bool gives_way(struct weft_link *link)
{
	struct weft_hub *hub = link->hub;

	if (link->backoff >= WEFT_UNANSWERED &&
	    hub->now - link->tried < 4 * weft_hub_quiet_max(hub) &&
	    hub->attr.carrier->congested(hub)) {
		link->sent_at = hub->now;
		link->backoff += link->backoff < BACKOFF_MAX;
		return true;
	}
	link->tried = hub->now;
	return false;
}

/*
 * The first probe carries data, which mends a lone loss. Later ones are empty, since the likeliest
 * cause is by then a peer that is computing.
 */
static void probe(struct weft_link *link)
{
	if (awaits_ack(link) && !link->backoff && !link->stranded && !weft_link_lossless(link)) {
		link->probes++;
		weft_link_probe_tail(link);
	} else {
		link->must_ask = true;
	}
	link->sent_at = link->hub->now;
	link->backoff += link->backoff < BACKOFF_MAX;
}

/* The timer runs at least once in each longest quiet, whatever else the link is doing. */
static void trim(struct weft_link *link)
{
	const struct weft_hub *hub = link->hub;

	if (hub->now - link->trimmed < TRIM_PERIOD || link->out.acked != link->out.written ||
	    hub->reading == link)
		return;
	weft_outbox_clear(&link->out);
	weft_inbox_trim(&link->in);
	link->trimmed = hub->now;
}

int weft_link_tick(struct weft_link *link)
{
	const uint64_t now = link->hub->now;
	/* The time for which we ourselves were away is not held against the peer. */
	const uint64_t late = now - link->timer.key;

	if (late > weft_hub_quiet_max(link->hub) / 4) {
		link->heard = weft_min(link->heard + late, now);
		link->doubt_end += late;
		link->advanced = awaits_ack(link) ? weft_min(link->advanced + late, now) :
						    link->advanced;
		link->must_ask = true;
	}
	/* Its answer may be waiting behind other peers' data. */
	if (link->hub->dry >= end_due(link) ||
	    now >= weft_add_or_max(end_due(link), weft_max(link->hub->attr.timeout, WEFT_SECOND)))
		return link->trouble ? link->trouble : -ETIMEDOUT;
	if (link->state != WEFT_LINK_UP) {
		if (now >= weft_call_due(link) && !gives_way(link))
			weft_call_send(link);
		return 0;
	}
	if (link->shortcut && now >= link->shortcut->due) {
		const int error = link->shortcut->ops->tend(link);

		if (error)
			return error;
	}
	if (now >= link->retry_due)
		link->retry_due = WEFT_NEVER;
	if (now >= link->loss_due)
		weft_link_find_losses(link);
	if (now >= link->path.due)
		weft_link_probe_path(link);
	if (now >= probe_due(link) && !gives_way(link))
		probe(link);
	weft_link_emit(link, true);
	trim(link);
	return weft_link_knock(link);
}
