/* SPDX-License-Identifier: BSD-2-Clause */
/* One measurement of tagged messages between processes on this host. */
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
} measurements[] = {
	{ "latency", "us", measure_latency, "half a round trip" },
	{ "rate", "M/s", measure_rate, "messages a second, each from its own buffer" },
	{ "bandwidth", "GB/s", measure_bandwidth,
	  "bytes a second, from one buffer or from a span" },
	{ "match", "ns", measure_match,
	  "time to post and match each of a window of tags, sent shuffled" },
	{ "memory", "MiB", measure_memory,
	  "growth per process over a window of all-to-all rounds" },
};

#define MEASUREMENTS (sizeof(measurements) / sizeof(measurements[0]))

static _Noreturn void usage(FILE *out, int status)
{
	fprintf(out, "usage: %s [options] MEASUREMENT\n\n", program_invocation_short_name);
	for (size_t i = 0; i < MEASUREMENTS; i++)
		fprintf(out, "  %-10s %s (%s)\n", measurements[i].name, measurements[i].help,
			measurements[i].unit);
	fputs("\n  -p NAME    libfabric provider (weft)\n"
	      "  -s BYTES   message size (8)\n"
	      "  -w COUNT   window (64)\n"
	      "  -S BYTES   span of buffers to cycle through, to defeat the cache (none)\n"
	      "  -n COUNT   processes, for memory (64)\n"
	      "  -t MS      time to measure for (200)\n"
	      "  -r COUNT   rounds to measure, in place of a time\n\n"
	      "Prints the figure, its unit, and the one-way time in us of a cache line between the\n"
	      "two processors before and after. Use taskset to choose them.\n",
	      out);
	exit(status);
}

static size_t number(int option, size_t min, size_t max)
{
	char *end;
	const unsigned long long value = strtoull(optarg, &end, 10);

	if (*optarg < '0' || *optarg > '9' || *end || value < min || value > max)
		die("-%c takes a whole number from %zu to %zu", option, min, max);
	return value;
}

static void parse(struct options *options, int argc, char **argv)
{
	static const struct option help[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	const size_t gib = (size_t)1 << 30;
	int option;

	while ((option = getopt_long(argc, argv, "p:s:w:S:n:t:r:h", help, NULL)) != -1) {
		switch (option) {
		case 'p':
			options->provider = optarg;
			break;
		case 's':
			options->size = number(option, 0, gib);
			break;
		case 'w':
			options->window = number(option, 1, LINK_PENDING_MAX - 1);
			break;
		case 'S':
			options->span = number(option, 0, 16 * gib);
			break;
		case 'n':
			options->processes = number(option, 2, TEAM_MAX);
			break;
		case 't':
			options->milliseconds = number(option, 1, 3600000);
			break;
		case 'r':
			options->rounds = number(option, 1, gib);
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
		.processes = 64,
		.milliseconds = 200,
	};
	const struct measurement *chosen = NULL;
	double before, figure, after;
	int rank;

	parse(&options, argc, argv);
	for (size_t i = 0; i < MEASUREMENTS && optind == argc - 1; i++) {
		if (!strcmp(argv[optind], measurements[i].name))
			chosen = &measurements[i];
	}
	if (!chosen)
		usage(stderr, 2);

	rank = team_start(chosen->run == measure_memory ? options.processes : 2);
	link_load(options.provider);
	before = team_line_time();
	figure = chosen->run(&options, rank);
	after = team_line_time();
	team_finish();
	printf("%.4g %s %.3f %.3f\n", figure, chosen->unit, before, after);
	return EXIT_SUCCESS;
}
