/* SPDX-License-Identifier: BSD-2-Clause */
/* bin/bench and bin/bench-ucx: each run makes one measurement between processes on this machine. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/bench.h"

static const struct measurement {
	const char *name;
	const char *unit;
	double (*run)(const struct options *options, int rank);
	const char *help;
	bool one_sided;
} measurements[] = {
	{ "latency", "us", measure_latency, "half a round trip", false },
	{ "poll", "ns", measure_poll, "time of a poll that finds nothing", false },
	{ "rate", "M/s", measure_rate, "messages a second, each from its own buffer", false },
	{ "bandwidth", "GB/s", measure_bandwidth, "bytes a second, from one buffer or from a span",
	  false },
	{ "both-ways", "GB/s", measure_both_ways,
	  "bytes a second in all, with a window going each way at once", false },
	{ "halo", "us", measure_halo, "time that two exchanges add to 0.5 ms of work", false },
	{ "after-pause", "us", measure_after_pause,
	  "time to send a message and hear of its arrival, after 250 ms of silence", false },
	{ "after-connect", "us", measure_after_connect,
	  "the same, after only an empty message each way", false },
	{ "goodput", "GB/s", measure_goodput,
	  "bytes received a second in a set time, with the window kept full", false },
	{ "match", "ns", measure_match,
	  "time to post and match each of a window of tags, sent shuffled", false },
	{ "memory", "MiB", measure_memory, "growth per process over a window of all-to-all rounds",
	  false },
	{ "write", "us", measure_write, "time until a write is delivered", true },
	{ "read", "us", measure_read, "time of a read", true },
	{ "fetch-add", "us", measure_fetch_add, "time of an 8-byte fetch-and-add", true },
	{ "write-rate", "M/s", measure_write_rate, "writes a second", true },
	{ "write-bandwidth", "GB/s", measure_write_bandwidth, "bytes written a second", true },
	{ "read-bandwidth", "GB/s", measure_read_bandwidth, "bytes read a second", true },
};

#define MEASUREMENTS (sizeof(measurements) / sizeof(measurements[0]))

static _Noreturn void usage(FILE *out, int status)
{
	fprintf(out, "usage: %s [options] MEASUREMENT\n\n", program_invocation_short_name);
	for (size_t i = 0; i < MEASUREMENTS; i++)
		fprintf(out, "  %-16s %s (%s)\n", measurements[i].name, measurements[i].help,
			measurements[i].unit);
	fputs("\n  -p NAME    libfabric provider (weft)\n"
	      "  -e TYPE    of endpoint: rdm, or for latency and rate msg or dgram (rdm)\n"
	      "  -s BYTES   message size (8)\n"
	      "  -w COUNT   window (64)\n"
	      "  -S BYTES   span of buffers to cycle through, to defeat the cache (none)\n"
	      "  -n COUNT   processes, for memory (64)\n"
	      "  -R COUNT   regions, used in a shuffled order (1)\n"
	      "  -U COUNT   how many of them to use (all)\n"
	      "  -T MANNER  of a one-sided target: polling, computing or sleeping (polling)\n"
	      "  -d         ask for FI_DELIVERY_COMPLETE, as write always does\n"
	      "  -L         for halo: work four times, and after each exchange 8 B within the host\n"
	      "  -M         receives ignore the top 24 tag bits, as if for MPI_ANY_TAG\n"
	      "  -K yes|no  fail unless weft had a key in force, or none (either)\n"
	      "  -t MS      time to measure for (200)\n"
	      "  -r COUNT   rounds to measure, in place of a time\n"
	      "  -A TIME    when goodput starts to count, in seconds since 1970 (after a warm-up)\n"
	      "  -N ONE,TWO network namespaces of the two processes, as in scripts/testbed (none)\n"
	      "  -B COUNT   bystanders: further peers, which connect and sleep (0, or 1 with -I)\n"
	      "  -I NAME    their network namespace (that of the first process)\n\n"
	      "Prints the figure, its unit, and the one-way time in us of a cache line between the\n"
	      "two processors before and after. Use taskset to choose them.\n",
	      out);
	exit(status);
}

/* Returns the index of optarg among the three @words, or exits. */
static int parse_choice(int option, const char *const words[3])
{
	for (int i = 0; i < 3; i++) {
		if (!strcmp(optarg, words[i]))
			return i;
	}
	die("-%c takes %s, %s or %s", option, words[0], words[1], words[2]);
}

static enum wait_mode parse_wait_mode(void)
{
	static const char *const names[] = {
		[POLLING] = "polling", [COMPUTING] = "computing", [SLEEPING] = "sleeping"
	};

	return (enum wait_mode)parse_choice('T', names);
}

static enum backend_type parse_type(void)
{
	static const char *const names[] = {
		[BACKEND_RDM] = "rdm", [BACKEND_MSG] = "msg", [BACKEND_DGRAM] = "dgram"
	};

	return (enum backend_type)parse_choice('e', names);
}

static void parse_hosts(struct options *options, char *list)
{
	options->hosts[0] = strsep(&list, ",");
	options->hosts[1] = strsep(&list, ",");
	if (!options->hosts[1] || list)
		die("-N takes two names with a comma between them");
}

static void parse(struct options *options, int argc, char **argv)
{
	static const struct option help[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	const size_t gib = (size_t)1 << 30;
	int option;

	while ((option = getopt_long(argc, argv, "p:e:s:w:S:n:R:U:T:dLMK:t:r:A:N:B:I:h", help,
				     NULL)) != -1) {
		switch (option) {
		case 'p':
			options->provider = optarg;
			break;
		case 'e':
			options->type = parse_type();
			break;
		case 's':
			options->size = number(option, 0, gib);
			break;
		case 'w':
			options->window = number(option, 1, BACKEND_PENDING_MAX - 1);
			break;
		case 'S':
			options->span = number(option, 0, 16 * gib);
			break;
		case 'n':
			options->processes = number(option, 2, TEAM_MAX);
			break;
		case 'R':
			options->regions = number(option, 1, 1 << 20);
			break;
		case 'U':
			options->regions_used = number(option, 1, 1 << 20);
			break;
		case 'T':
			options->target = parse_wait_mode();
			break;
		case 'd':
			options->delivered = true;
			break;
		case 'L':
			options->neighbour = true;
			break;
		case 'M':
			options->wide_mask = true;
			break;
		case 'K':
			options->keying = parse_keying();
			break;
		case 't':
			options->milliseconds = number(option, 1, 3600000);
			break;
		case 'r':
			options->rounds = number(option, 1, gib);
			break;
		case 'A':
			options->start = number(option, 1, SIZE_MAX);
			break;
		case 'N':
			parse_hosts(options, optarg);
			break;
		case 'B':
			options->bystanders = number(option, 0, BYSTANDERS_MAX);
			break;
		case 'I':
			options->bystander_host = optarg;
			options->bystanders += !options->bystanders;
			break;
		case 'h':
			usage(stdout, EXIT_SUCCESS);
		default:
			usage(stderr, 2);
		}
	}
}

int main(int argc, char **argv)
{
	struct options options = {
		.provider = "weft",
		.size = 8,
		.window = 64,
		.regions = 1,
		.processes = 64,
		.milliseconds = 200,
	};
	const struct measurement *chosen = NULL;
	struct backend_config needs = { .address = "127.0.0.1" };
	double before, figure, after;
	int rank;

	parse(&options, argc, argv);
	for (size_t i = 0; i < MEASUREMENTS && optind == argc - 1; i++) {
		if (!strcmp(argv[optind], measurements[i].name))
			chosen = &measurements[i];
	}
	if (!chosen)
		usage(stderr, 2);
	if (options.bystander_host && !options.hosts[0])
		die("-I needs -N");
	if (options.type != BACKEND_RDM &&
	    (options.bystanders || (chosen->run != measure_latency && chosen->run != measure_rate)))
		die("-e msg and -e dgram measure latency and rate, and take no -B or -I");

	rank = team_start(&options, chosen->run == measure_memory ? options.processes : 2);
	needs.provider = options.provider;
	needs.type = options.type;
	needs.one_sided = chosen->one_sided;
	needs.delivered = options.delivered || chosen->run == measure_write;
	needs.automatic = rank && options.target != POLLING;
	team_load(&options, needs);
	before = team_cache_line_latency();
	figure = chosen->run(&options, rank);
	after = team_cache_line_latency();
	check_keying(&options);
	team_finish();
	printf("%.4g %s %.3f %.3f\n", figure, chosen->unit, before, after);
	return EXIT_SUCCESS;
}
