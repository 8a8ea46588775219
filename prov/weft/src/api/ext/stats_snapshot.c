/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/stats_snapshot.h"

#include <errno.h>
#include <stdio.h>

#include "api/ep/ep_list.h"
#include "api/ext/stats_counters.h"
#include "base/checker.h"
#include "dev/stat.h"
#include "proto/core/peer.h"

/*
 * The most entries counted in a list. Lists store no length, and the engine stays locked meanwhile.
 */
#define COUNT_MAX 65536

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

enum { RECORD_EP = 1, RECORD_PEER, RECORD_COUNTER };

struct head {
	uint32_t kind;
	uint32_t len;
};

static_assert(FI_WEFT_ADDR_TEXT_LEN >= WEFT_ADDR_MAX && FI_WEFT_NAME_LEN >= WEFT_IFACE_NAME_MAX,
	      "the public fields have room");

static uint64_t list_length(const struct weft_list *head)
{
	uint64_t count = 0;

	for (const struct weft_list *node = head->next; node != head && count < COUNT_MAX;
	     node = node->next)
		count++;
	return count;
}

static void put_record(FILE *out, uint32_t kind, const void *record, uint32_t len)
{
	fwrite(&(struct head){ kind, len }, sizeof(struct head), 1, out);
	fwrite(record, len, 1, out);
}

static const char *state_of(const struct weft_peer *peer)
{
	if (peer->conn.state != WEFT_CONN_IDLE)
		return weft_peer_up(peer) ? "up" : "connecting";
	if (weft_peer_has_closed(peer))
		return "closed";
	return weft_peer_is_gone(peer) ? "gone" : "idle";
}

static void put_peer(FILE *out, const struct weft_peer *peer)
{
	const struct weft_chan *chan = weft_peer_up(peer) ? peer->conn.chan : NULL;
	struct weft_chan_stat chan_stat = { 0 };
	struct fi_weft_peer_stat stat;

	if (chan)
		weft_chan_stat(chan, &chan_stat);
	stat = (struct fi_weft_peer_stat){
		.size = sizeof(stat),
		.fi_addr = peer->id.av_index,
		.queued = peer->txq.count,
		.unfinished = peer->txq.open_msgs + list_length(&peer->rma.outstanding) +
			      list_length(&peer->persist.tx_commits),
		.serving = list_length(&peer->rma.target_ops) +
			   list_length(&peer->persist.rx_commits),
		.unexpected = peer->id.unexpected_refs,
		.bytes_sent = chan_stat.bytes_sent,
		.bytes_received = chan_stat.bytes_received,
		.retransmissions = chan_stat.retransmits,
		.probes = chan_stat.tail_probes,
		.duplicates = chan_stat.duplicates,
		.rtt_ns = chan_stat.rtt,
		.window = chan_stat.window,
		.in_flight = chan_stat.in_flight,
		.unsent = chan_stat.unsent,
		.datagram_max = chan_stat.datagram_max,
		.keys_used = chan_stat.keys_used,
	};
	weft_addr_text(&peer->conn.addr, stat.address);
	snprintf(stat.state, sizeof(stat.state), "%s", state_of(peer));
	snprintf(stat.device, sizeof(stat.device), "%s", chan ? chan_stat.device : "");
	put_record(out, RECORD_PEER, &stat, sizeof(stat));
}

static uint64_t unread_completions(const struct weft_ep *ep)
{
	return (ep->tx.cq ? weft_cq_queued(ep->tx.cq) : 0) +
	       (uint64_t)(ep->rx.cq && ep->rx.cq != ep->tx.cq ? weft_cq_queued(ep->rx.cq) : 0);
}

static void put_ep(FILE *out, const struct weft_ep *ep, const struct weft_netdev_state *netdev)
{
	struct weft_transport_stat transport = { 0 };
	struct fi_weft_ep_stat stat;

	weft_transport_stat(&ep->transport, &transport);
	stat = (struct fi_weft_ep_stat){
		.size = sizeof(stat),
		.flags = (ep->transport.link_down ? FI_WEFT_EP_LINK_DOWN : 0) |
			 (netdev->addr_lost ? FI_WEFT_EP_ADDR_LOST : 0) |
			 (transport.gso ? FI_WEFT_EP_GSO : 0) |
			 (transport.gro ? FI_WEFT_EP_GRO : 0) |
			 (ep->transport.creds.count ? FI_WEFT_EP_KEYED : 0),
		.mtu = netdev->dev.mtu,
		.transmits = ep->tx_count,
		.receives = list_length(&ep->match[0].posted) + list_length(&ep->match[1].posted),
		.unexpected_bytes = ep->unexpected_bytes,
		.completions = unread_completions(ep),
		.requests = ep->rma_requests,
		.refusals_sent = ep->naks_sent,
		.refusals_received = ep->naks_received,
		.calls_refused = transport.conns_rejected,
		.strays = transport.unmatched,
		.malformed = transport.malformed,
		.denied = ep->transport.creds.denied,
		.forged = transport.forged,
		.replayed = transport.replayed,
		.job_key = ep->transport.creds.job_key,
		.dropped = ep->datagrams_dropped,
		.buffer = transport.buffer,
	};
	weft_addr_text(&ep->transport.addr, stat.address);
	memcpy(stat.iface, netdev->dev.name, sizeof(netdev->dev.name));
	put_record(out, RECORD_EP, &stat, sizeof(stat));
	weft_list_each(node, &ep->all_peers)
		put_peer(out, weft_container(node, struct weft_peer, entry));
}

static void put_counter(const struct fi_weft_counter_stat *counter, void *out)
{
	put_record(out, RECORD_COUNTER, counter, sizeof(*counter));
}

int weft_stats_snapshot_take(struct weft_stats_snapshot *snapshot)
{
	FILE *out;
	bool failed;

	*snapshot = (struct weft_stats_snapshot){ 0 };
	out = open_memstream(&snapshot->bytes, &snapshot->len);
	if (!out)
		return -FI_ENOMEM;
	weft_list_each(node, weft_ep_list()) {
		struct weft_api_ep *ep = weft_container(node, struct weft_api_ep, list_entry);
		struct weft_engine *engine = weft_engine_lock_remote(&ep->ep.member);

		put_ep(out, &ep->ep, &ep->netdev);
		weft_engine_unlock_remote(engine);
	}
	if (!weft_list_empty(weft_ep_list()))
		weft_stats_counters_read(put_counter, out);
	failed = ferror(out);
	return fclose(out) || failed ? -FI_ENOMEM : 0;
}

static int dispatch_record(struct head head, const char *record,
			   const struct fi_weft_stat_calls *calls, void *context)
{
	struct fi_weft_counter_stat counter = { 0 };
	struct fi_weft_peer_stat peer = { 0 };
	struct fi_weft_ep_stat ep = { 0 };

	if (head.kind == RECORD_EP && calls->ep) {
		memcpy(&ep, record, weft_min(head.len, sizeof(ep)));
		ep.size = sizeof(ep);
		TERMINATE(ep.address);
		TERMINATE(ep.iface);
		weft_mark_defined(&ep, sizeof(ep));
		return calls->ep(&ep, context);
	}
	if (head.kind == RECORD_PEER && calls->peer) {
		memcpy(&peer, record, weft_min(head.len, sizeof(peer)));
		peer.size = sizeof(peer);
		TERMINATE(peer.address);
		TERMINATE(peer.state);
		TERMINATE(peer.device);
		weft_mark_defined(&peer, sizeof(peer));
		return calls->peer(&peer, context);
	}
	if (head.kind == RECORD_COUNTER &&
	    calls->size > offsetof(struct fi_weft_stat_calls, counter) && calls->counter) {
		memcpy(&counter, record, weft_min(head.len, sizeof(counter)));
		counter.size = sizeof(counter);
		TERMINATE(counter.title);
		TERMINATE(counter.name);
		weft_mark_defined(&counter, sizeof(counter));
		return calls->counter(&counter, context);
	}
	return 0;
}

int weft_stats_snapshot_parse(const struct weft_stats_snapshot *snapshot,
			      const struct fi_weft_stat_calls *calls, void *context)
{
	struct head head;
	int ret = 0;

	for (size_t at = 0; at < snapshot->len && !ret; at += sizeof(head) + head.len) {
		if (snapshot->len - at < sizeof(head))
			return -EPROTO;
		memcpy(&head, snapshot->bytes + at, sizeof(head));
		if (head.len > snapshot->len - at - sizeof(head) || (!at && head.kind != RECORD_EP))
			return -EPROTO;
		ret = dispatch_record(head, snapshot->bytes + at + sizeof(head), calls, context);
	}
	return ret;
}
