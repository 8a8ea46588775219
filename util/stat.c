/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl stat: shows the endpoints, peers and counters of a running process. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "argument.h"
#include "commands.h"
#include "provider.h"

#define FIELD(record, name) json_number(#name, (record)->name)
#define LINE_WIDTH 100
#define PEER_TEXTS "  %-28s %-10s %-6s"

struct listing {
	pid_t pid;
	size_t eps;
	size_t peers; /* peers shown so far for the current endpoint */
	bool counting; /* all endpoints have been shown, and counters follow */
	char line[TEXT_MAX]; /* buffered line of counters, not yet printed */
};

static const char *strip_scheme(const char *address)
{
	const char *separator = strstr(address, "://");

	return separator ? separator + strlen("://") : address;
}

static void end_line(struct listing *listing)
{
	if (*listing->line)
		print_line(" %s", listing->line);
	*listing->line = '\0';
}

/* Finishes the output of the current endpoint or set of counters. */
static void end_entry(struct listing *listing)
{
	end_line(listing);
	json_close(listing->counting ? '}' : ']');
	json_close('}');
}

/* Describes @job_key in @text, and returns @text. */
static const char *format_job_key(uint64_t job_key, char text[FI_WEFT_ADDR_TEXT_LEN])
{
	const uint64_t bucket = FI_WEFT_JOB_BUCKET(job_key);

	if (bucket == FI_WEFT_JOB_NONE)
		snprintf(text, FI_WEFT_ADDR_TEXT_LEN, "none");
	else if (bucket == FI_WEFT_JOB_PARTITION)
		snprintf(text, FI_WEFT_ADDR_TEXT_LEN, "partition 0x%04x", (uint32_t)job_key);
	else
		snprintf(text, FI_WEFT_ADDR_TEXT_LEN, "user %u", (uint32_t)job_key);
	return text;
}

static void print_ep(const struct fi_weft_ep_stat *ep)
{
	char job[FI_WEFT_ADDR_TEXT_LEN];

	print_line("endpoint %s%s%s%s%s", ep->address, *ep->iface ? " on " : "", ep->iface,
		   ep->flags & FI_WEFT_EP_LINK_DOWN ? ", LINK DOWN" : "",
		   ep->flags & FI_WEFT_EP_ADDR_LOST ? ", ADDRESS REMOVED" : "");
	print_line("  queues:    %" PRIu64 " transmits, %" PRIu64 " receives, %" PRIu64
		   " unread completions, %" PRIu64 " unexpected bytes",
		   ep->transmits, ep->receives, ep->completions, ep->unexpected_bytes);
	print_line("  accesses:  %" PRIu64 " by peers, %" PRIu64 " of them refused; %" PRIu64
		   " of its own refused",
		   ep->requests, ep->refusals_sent, ep->refusals_received);
	print_line("  dropped:   %" PRIu64 " connection requests, %" PRIu64
		   " unmatched datagrams, %" PRIu64 " malformed, %" PRIu64 " with no room or peer",
		   ep->calls_refused, ep->strays, ep->malformed, ep->dropped);
	print_line("  security:  job key %s, %s", format_job_key(ep->job_key, job),
		   ep->flags & FI_WEFT_EP_KEYED ? "keyed" : "not keyed");
	print_line("  rejected:  %" PRIu64 " peers denied, %" PRIu64 " forged datagrams, %" PRIu64
		   " replayed",
		   ep->denied, ep->forged, ep->replayed);
	print_line("  socket:    MTU %" PRIu64 ", buffer %" PRIu64 ", GSO %s, GRO %s", ep->mtu,
		   ep->buffer, ep->flags & FI_WEFT_EP_GSO ? "on" : "off",
		   ep->flags & FI_WEFT_EP_GRO ? "on" : "off");
}

static int show_ep(const struct fi_weft_ep_stat *ep, void *context)
{
	struct listing *listing = context;

	if (listing->counting)
		return -EPROTO;
	if (listing->eps++) {
		end_entry(listing);
		print_line("%s", "");
	} else {
		json_open(NULL, '{');
		json_number("pid", (uint64_t)listing->pid);
		json_open("endpoints", '[');
	}
	listing->peers = 0;
	print_ep(ep);

	json_open(NULL, '{');
	json_text("address", ep->address);
	json_text("interface", ep->iface);
	json_bool("link_down", ep->flags & FI_WEFT_EP_LINK_DOWN);
	json_bool("address_lost", ep->flags & FI_WEFT_EP_ADDR_LOST);
	json_bool("gso", ep->flags & FI_WEFT_EP_GSO);
	json_bool("gro", ep->flags & FI_WEFT_EP_GRO);
	json_bool("keyed", ep->flags & FI_WEFT_EP_KEYED);
	FIELD(ep, job_key);
	FIELD(ep, mtu);
	FIELD(ep, buffer);
	FIELD(ep, transmits);
	FIELD(ep, receives);
	FIELD(ep, unexpected_bytes);
	FIELD(ep, completions);
	FIELD(ep, requests);
	FIELD(ep, refusals_sent);
	FIELD(ep, refusals_received);
	FIELD(ep, calls_refused);
	FIELD(ep, strays);
	FIELD(ep, malformed);
	FIELD(ep, dropped);
	FIELD(ep, denied);
	FIELD(ep, forged);
	FIELD(ep, replayed);
	json_open("peers", '[');
	return 0;
}

static int show_peer(const struct fi_weft_peer_stat *peer, void *context)
{
	struct listing *listing = context;

	if (listing->counting)
		return -EPROTO;
	if (!listing->peers++)
		print_line(PEER_TEXTS " %6s %10s %10s %12s %12s %7s %8s %4s", "PEER", "STATE",
			   "DEVICE", "QUEUED", "UNFINISHED", "UNEXPECTED", "SENT", "RECEIVED",
			   "RESENT", "RTT(us)", "KEYS");
	print_line(PEER_TEXTS " %6" PRIu64 " %10" PRIu64 " %10" PRIu64 " %12" PRIu64 " %12" PRIu64
			      " %7" PRIu64 " %8.1f %4" PRIu64,
		   strip_scheme(peer->address), peer->state, *peer->device ? peer->device : "-",
		   peer->queued, peer->unfinished, peer->unexpected, peer->bytes_sent,
		   peer->bytes_received, peer->retransmissions + peer->probes,
		   (double)peer->rtt_ns / 1e3, peer->keys_used);

	json_open(NULL, '{');
	json_text("address", peer->address);
	json_text("state", peer->state);
	json_text("device", peer->device);
	if (peer->fi_addr == FI_ADDR_NOTAVAIL)
		json_text("fi_addr", NULL);
	else
		FIELD(peer, fi_addr);
	FIELD(peer, queued);
	FIELD(peer, unfinished);
	FIELD(peer, serving);
	FIELD(peer, unexpected);
	FIELD(peer, bytes_sent);
	FIELD(peer, bytes_received);
	FIELD(peer, retransmissions);
	FIELD(peer, probes);
	FIELD(peer, duplicates);
	FIELD(peer, rtt_ns);
	FIELD(peer, window);
	FIELD(peer, in_flight);
	FIELD(peer, unsent);
	FIELD(peer, datagram_max);
	FIELD(peer, keys_used);
	json_close('}');
	return 0;
}

static void start_counters(struct listing *listing, const char *title)
{
	end_entry(listing);
	if (!listing->counting) {
		json_close(']');
		json_open("counters", '[');
		print_line("%s", "");
	}
	listing->counting = true;
	print_line("counters of %s", title);
	json_open(NULL, '{');
	json_text("title", title);
	json_open("values", '{');
}

static int show_counter(const struct fi_weft_counter_stat *counter, void *context)
{
	struct listing *listing = context;
	char text[2 * FI_WEFT_COUNTER_TEXT_LEN];
	const int len = snprintf(text, sizeof(text), " %s=%" PRIu64, counter->name, counter->value);

	if (!listing->counting || !counter->index)
		start_counters(listing, counter->title);
	if (strlen(listing->line) + (size_t)len >= LINE_WIDTH)
		end_line(listing);
	memcpy(listing->line + strlen(listing->line), text, (size_t)len + 1);
	json_number(counter->name, counter->value);
	return 0;
}

static int explain(int error, pid_t pid)
{
	switch (-error) {
	case ESRCH:
		return fail("there is no process %d", pid);
	case FI_EACCES:
		return fail("process %d belongs to another user, and only its owner may ask", pid);
	case FI_ENOENT:
		return fail("process %d has no enabled weft endpoint", pid);
	case FI_ENETUNREACH:
		return fail("process %d is in another network namespace: "
			    "try nsenter -t %d -n weftctl stat %d",
			    pid, pid, pid);
	case FI_EOPBADSTATE:
		return fail("process %d is stopped, and cannot answer until it is continued", pid);
	case FI_ETIMEDOUT:
		return fail("process %d gave no answer: it may be frozen, or out of descriptors",
			    pid);
	case ETOOMANYREFS:
		return fail("process %d cannot answer: its user has more descriptors in flight on "
			    "Unix sockets than its ulimit -n allows",
			    pid);
	default:
		return fail("cannot ask process %d: %s", pid, fi_strerror(-error));
	}
}

int run_stat(const struct args *args)
{
	static const struct fi_weft_stat_calls calls = { sizeof(calls), show_ep, show_peer,
							 show_counter };
	struct listing listing = { 0 };
	struct provider provider;
	char errmsg[TEXT_MAX];
	unsigned long pid;
	int ret;

	if (!args->operand || !parse_number(args->operand, 1, INT32_MAX, &pid))
		return usage_error("stat needs a process id");
	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	listing.pid = (pid_t)pid;
	ret = provider.ops->stat(provider.fabric, listing.pid, &calls, &listing);
	provider_close(&provider);
	if (!listing.eps)
		return explain(ret, listing.pid);
	end_entry(&listing);
	json_close(']');
	if (ret)
		json_text("error", fi_strerror(-ret));
	json_close('}');
	return ret && !json_wanted ? explain(ret, listing.pid) : ret != 0;
}
