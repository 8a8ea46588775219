/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl ping: checks the path to another host, and measures round trips. */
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
#define TIMEOUT_CLIENT 10
#define TIMEOUT_LISTENER 300

struct target {
	char text[512];
	const char *host; /* NULL if no host was given */
	const char *port;
};

/* The results of @count round trips of @len bytes. Times are in microseconds. */
struct times {
	size_t len;
	size_t count;
	double min;
	double median;
	double max;
};

/* Parses HOST[:PORT]. A listener may omit the host, and may give port 0 to take any port. */
static bool parse_target(const char *operand, bool listener, struct target *target)
{
	const char *digits;
	unsigned long port;

	if (strlen(operand) >= sizeof(target->text) ||
	    !split_host(operand, target->text, sizeof(target->text), &digits) ||
	    (digits && !parse_number(digits, listener ? 0 : 1, UINT16_MAX, &port)))
		return false;
	target->port = digits ? digits : ECHO_PORT;
	target->host = *target->text ? target->text : NULL;
	return listener || target->host;
}

static int run_listener(struct echo *echo)
{
	print_line("listening at %s", echo->name);
	fflush(stdout);
	if (echo_serve(echo))
		return fail("%s", echo->errmsg);
	print_line("echoed %" PRIu64 " messages for %s", echo->round_trips, echo->peer_name);
	json_open(NULL, '{');
	json_text("address", echo->name);
	json_text("peer", echo->peer_name);
	json_number("echoed", echo->round_trips);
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
		const int ret = echo_round_trip(echo, times->len, &seconds[i]);

		if (ret)
			return ret;
	}
	qsort(seconds, times->count, sizeof(*seconds), compare);
	times->min = seconds[0] * 1e6;
	times->median = seconds[times->count / 2] * 1e6;
	times->max = seconds[times->count - 1] * 1e6;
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
			return "Small messages pass, so the path may drop long packets: "
			       "compare the MTUs along it";
		return connected ?
			       "The endpoint there is no weftctl ping, or it or the path has stopped" :
			       "The host or a link is down, or a firewall drops TCP and UDP to that port";
	default:
		return "weftctl doctor on both hosts may tell why";
	}
}

static void show_times(const char *key, const struct times *times)
{
	print_line("%zu round trips of %zu bytes: least %.1f us, median %.1f us, most %.1f us",
		   times->count, times->len, times->min, times->median, times->max);
	json_open(key, '{');
	json_number("bytes", times->len);
	json_number("count", times->count);
	json_real("least_us", times->min);
	json_real("median_us", times->median);
	json_real("most_us", times->max);
	json_close('}');
}

static void show(const struct echo *echo, const struct times *first, const struct times *small,
		 const struct times *large)
{
	const struct fi_weft_peer_stat conn = echo_connection(echo);
	const double bandwidth = 2 * (double)large->len / large->median;

	print_line("%s answers over %s; connecting took %.0f us", echo->peer_name, conn.device,
		   first->median);
	json_open(NULL, '{');
	json_text("address", echo->name);
	json_text("peer", echo->peer_name);
	json_text("device", conn.device);
	json_real("connect_us", first->median);
	show_times("small", small);
	show_times("large", large);
	print_line("bandwidth %.1f MB/s, one message at a time; every byte came back unchanged",
		   bandwidth);
	if (conn.datagram_max)
		print_line("datagrams of up to %" PRIu64 " bytes; %" PRIu64
			   " retransmissions and %" PRIu64 " probes from this end",
			   conn.datagram_max, conn.retransmissions, conn.probes);
	else if (!strcmp(conn.device, "tcp"))
		print_line("%" PRIu64 " retransmissions from this end", conn.retransmissions);
	json_real("bandwidth_mb_s", bandwidth);
	json_number("datagram_max", conn.datagram_max);
	json_number("retransmissions", conn.retransmissions);
	json_number("probes", conn.probes);
	json_close('}');
}

static int run_client(struct echo *echo, const struct args *args)
{
	const size_t count = args->count ? args->count : COUNT_DEFAULT;
	struct times runs[] = {
		{ .len = SMALL, .count = 1 },
		{ .len = SMALL, .count = count },
		{ .len = args->size ? args->size : LARGE,
		  .count = count < LARGE_COUNT_MAX ? count : LARGE_COUNT_MAX },
	};

	for (size_t i = 0; i < COUNT(runs); i++) {
		const int ret = measure(echo, &runs[i]);

		if (ret)
			return fail("%s. %s", echo->errmsg,
				    likely_cause(ret, i || *echo_connection(echo).device,
						 runs[i].len > SMALL));
	}
	show(echo, &runs[0], &runs[1], &runs[2]);
	echo_send_quit(echo);
	return 0;
}

static int ping(const struct provider *provider, const struct args *args,
		const struct target *target)
{
	const int default_timeout = args->listen ? TIMEOUT_LISTENER : TIMEOUT_CLIENT;
	struct echo echo;
	int status;

	if (!echo_open(&echo, provider, target->host, target->port, args->listen,
		       args->timeout ? (int)args->timeout : default_timeout))
		status = args->listen ? run_listener(&echo) : run_client(&echo, args);
	else if (args->listen)
		status = fail("cannot listen on port %s: %s", target->port, echo.errmsg);
	else
		status = fail("%s", echo.errmsg);
	fflush(stdout);
	echo_close(&echo);
	return status;
}

int run_ping(const struct args *args)
{
	struct provider provider;
	struct target target;
	char errmsg[TEXT_MAX];
	int status;

	if (!parse_target(args->operand ? args->operand : "", args->listen, &target))
		return usage_error(
			"ping needs --listen, or a HOST[:PORT] with a port from 1 to 65535");
	if (args->listen && (args->count || args->size))
		return usage_error("--count and --size cannot be used with --listen");
	echo_prepare();
	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	status = ping(&provider, args, &target);
	provider_close(&provider);
	return status;
}
