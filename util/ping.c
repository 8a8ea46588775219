/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl ping */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "argument.h"
#include "commands.h"
#include "echo.h"

#define SMALL 8
#define LARGE (1 << 20)
#define COUNT_DEFAULT 100
#define LARGE_COUNT_MAX 20
#define TIMEOUT_CALLER 10
#define TIMEOUT_LISTENER 300

struct place {
	char text[512];
	const char *host; /* or NULL */
	const char *port;
};

/* In microseconds. */
struct times {
	size_t len;
	size_t count;
	double least;
	double median;
	double most;
};

/* A listener may leave the host out, and take any port. */
static bool parse_place(const char *operand, bool listener, struct place *place)
{
	const char *digits;
	unsigned long port;

	if (strlen(operand) >= sizeof(place->text) ||
	    !split_host(operand, place->text, sizeof(place->text), &digits) ||
	    (digits && !parse_number(digits, listener ? 0 : 1, UINT16_MAX, &port)))
		return false;
	place->port = digits ? digits : ECHO_PORT;
	place->host = *place->text ? place->text : NULL;
	return listener || place->host;
}

static int serve(struct echo *echo)
{
	say("listening at %s", echo->name);
	fflush(stdout);
	if (echo_serve(echo))
		return fail("%s", echo->why);
	say("echoed %" PRIu64 " messages for %s", echo->trips, echo->peer_name);
	json_open(NULL, '{');
	json_text("address", echo->name);
	json_text("peer", echo->peer_name);
	json_number("echoed", echo->trips);
	json_close('}');
	return 0;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static int measure(struct echo *echo, struct times *times)
{
	static double seconds[ECHO_COUNT_MAX];

	for (size_t i = 0; i < times->count; i++) {
		const int ret = echo_trip(echo, times->len, &seconds[i]);

		if (ret)
			return ret;
	}
	qsort(seconds, times->count, sizeof(*seconds), compare);
	times->least = seconds[0] * 1e6;
	times->median = seconds[times->count / 2] * 1e6;
	times->most = seconds[times->count - 1] * 1e6;
	return 0;
}

static const char *likely_cause(int error, bool connected, bool large)
{
	switch (-error) {
	case FI_ECONNREFUSED:
		return "Nothing listens on that port, or a firewall rejects it: "
		       "run weftctl ping --listen there";
	case FI_EHOSTUNREACH:
	case FI_ENETUNREACH:
		return "No route leads there, or the host is down: see weftctl devices and ip route";
	case FI_EACCES:
		return "The two ends differ in user, key or partition: give both the same "
		       "FI_WEFT_AUTH_KEY or FI_WEFT_PARTITION, and compare their key files";
	case FI_ENODEV:
		return "The two ends have no device in common: compare their FI_WEFT_DEVICES";
	case FI_ECONNRESET:
	case FI_ESHUTDOWN:
		return "The listener has ended";
	case FI_EIO:
		return "A NIC, a switch or memory on the path corrupts data";
	case FI_ETIMEDOUT:
		if (large)
			return "Small messages pass, so the path may drop long datagrams: "
			       "compare the MTUs along it";
		return connected ?
			       "The endpoint there is no weftctl ping, or it or the path has stopped" :
			       "The host or a link is down, or a firewall drops UDP to that port";
	default:
		return "weftctl doctor on both hosts may tell why";
	}
}

static void show_times(const char *key, const struct times *times)
{
	say("%zu round trips of %zu bytes: least %.1f us, median %.1f us, most %.1f us",
	    times->count, times->len, times->least, times->median, times->most);
	json_open(key, '{');
	json_number("bytes", times->len);
	json_number("count", times->count);
	json_real("least_us", times->least);
	json_real("median_us", times->median);
	json_real("most_us", times->most);
	json_close('}');
}

static void show(const struct echo *echo, const struct times *first, const struct times *small,
		 const struct times *large)
{
	const struct fi_weft_peer_stat link = echo_connection(echo);
	const double bandwidth = 2 * (double)large->len / large->median;

	say("%s answers over %s; connecting took %.0f us", echo->peer_name, link.device,
	    first->median);
	json_open(NULL, '{');
	json_text("address", echo->name);
	json_text("peer", echo->peer_name);
	json_text("device", link.device);
	json_real("connect_us", first->median);
	show_times("small", small);
	show_times("large", large);
	say("bandwidth %.1f MB/s, one message at a time; every byte came back unchanged",
	    bandwidth);
	if (link.datagram_max)
		say("datagrams of up to %" PRIu64 " bytes; %" PRIu64 " retransmissions and %" PRIu64
		    " probes from this end",
		    link.datagram_max, link.retransmissions, link.probes);
	json_real("bandwidth_mb_s", bandwidth);
	json_number("datagram_max", link.datagram_max);
	json_number("retransmissions", link.retransmissions);
	json_number("probes", link.probes);
	json_close('}');
}

static int call(struct echo *echo, const struct request *request)
{
	const size_t count = request->count ? request->count : COUNT_DEFAULT;
	struct times runs[] = {
		{ .len = SMALL, .count = 1 },
		{ .len = SMALL, .count = count },
		{ .len = request->size ? request->size : LARGE,
		  .count = count < LARGE_COUNT_MAX ? count : LARGE_COUNT_MAX },
	};

	for (size_t i = 0; i < COUNT(runs); i++) {
		const int ret = measure(echo, &runs[i]);

		if (ret)
			return fail("%s. %s", echo->why,
				    likely_cause(ret, i || *echo_connection(echo).device,
						 runs[i].len > SMALL));
	}
	show(echo, &runs[0], &runs[1], &runs[2]);
	echo_goodbye(echo);
	return 0;
}

static int ping(const struct provider *provider, const struct request *request,
		const struct place *place)
{
	const int usual = request->listen ? TIMEOUT_LISTENER : TIMEOUT_CALLER;
	struct echo echo;
	int status;

	if (!echo_open(&echo, provider, place->host, place->port, request->listen,
		       request->timeout ? (int)request->timeout : usual))
		status = request->listen ? serve(&echo) : call(&echo, request);
	else if (request->listen)
		status = fail("cannot listen on port %s: %s", place->port, echo.why);
	else
		status = fail("%s", echo.why);
	fflush(stdout);
	echo_close(&echo);
	return status;
}

int run_ping(const struct request *request)
{
	struct provider provider;
	struct place place;
	char why[TEXT_MAX];
	int status;

	if (!parse_place(request->operand ? request->operand : "", request->listen, &place))
		return misuse("ping needs --listen, or a HOST[:PORT] with a port from 1 to 65535");
	if (request->listen && (request->count || request->size))
		return misuse("--count and --size are for the end that asks");
	echo_prepare();
	if (!provider_open(&provider, why))
		return fail("%s", why);
	status = ping(&provider, request, &place);
	provider_close(&provider);
	return status;
}
