/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl's command line. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "echo.h"
#include "output.h"

#define TIMEOUT_MAX 86400

struct command {
	const char *name;
	int (*run)(const struct request *request);
	bool takes_operand;
	const char *summary; /* NULL keeps it out of the list */
	const char *help;
};

static const struct command commands[] = {
	{ "devices", run_devices, false, "what weft would use on this host, and why",
	  "usage: weftctl devices [--json]\n\n"
	  "Lists the devices that may carry traffic and the host's addresses, best first, each with\n"
	  "the reason for its place. A star marks the address that an endpoint would publish.\n" },
	{ "stat", run_stat, true, "the endpoints and peers of a running process",
	  "usage: weftctl stat [--json] PID\n\n"
	  "Shows the endpoints of one of your own processes, with their peers, devices, queue\n"
	  "depths, retransmissions and refusals.\n" },
	{ "ping", run_ping, true, "check the path between two hosts",
	  "usage: weftctl ping [--json] [-t SECONDS] --listen [HOST][:PORT]\n"
	  "       weftctl ping [--json] [-t SECONDS] [-c COUNT] [-s BYTES] HOST[:PORT]\n\n"
	  "Sends small and large messages to a listener, and checks what comes back. The listener\n"
	  "serves one run. PORT is " ECHO_PORT
	  " by default. With a port, IPv6 goes in brackets.\n\n"
	  "  -l, --listen           answer, instead of asking\n"
	  "  -c, --count COUNT      small round trips; as many large ones, up to 20 (default 100)\n"
	  "  -s, --size BYTES       of a large message (default 1048576)\n"
	  "  -t, --timeout SECONDS  to wait for each message (default 10, or 300 when listening)\n" },
	{ "doctor", run_doctor, false, "what would make weft slow or fail here, and the cure",
	  "usage: weftctl doctor [--json]\n\n"
	  "Checks the installation, the variables, the network and the kernel, and tries each device\n"
	  "over loopback. Exits 0 if weft can work, warnings or not.\n" },
	{ "trial-load", run_trial_load, false, NULL, "weftctl doctor runs this.\n" },
	{ "trial-transfer", run_trial_transfer, false, NULL, "weftctl doctor runs this.\n" },
};

bool parse_number(const char *text, unsigned long min, unsigned long max, unsigned long *value)
{
	if (!*text || text[strspn(text, "0123456789")])
		return false;
	errno = 0;
	*value = strtoul(text, NULL, 10);
	return !errno && *value >= min && *value <= max;
}

static int overview(void)
{
	printf("usage: weftctl COMMAND [--json] [--help] [ARGUMENT]...\n\n");
	for (size_t i = 0; i < COUNT(commands); i++) {
		if (commands[i].summary)
			printf("  %-9s%s\n", commands[i].name, commands[i].summary);
	}
	return 0;
}

static int take_number(const char *name, unsigned long max, unsigned long *value)
{
	if (parse_number(optarg, 1, max, value))
		return 0;
	return misuse("--%s takes a whole number from 1 to %lu, not \"%s\"", name, max, optarg);
}

static int take_option(int option, const char *word, struct request *request)
{
	switch (option) {
	case 'l':
		request->listen = true;
		return 0;
	case 'c':
		return take_number("count", ECHO_COUNT_MAX, &request->count);
	case 's':
		return take_number("size", ECHO_SIZE_MAX, &request->size);
	case 't':
		return take_number("timeout", TIMEOUT_MAX, &request->timeout);
	case ':':
		return misuse("%s needs a value", word);
	default:
		return optopt ? misuse("unknown option -%c", optopt) :
				misuse("unknown option %s", word);
	}
}

static int run(const struct command *command, int argc, char **argv)
{
	static const struct option options[] = {
		{ "listen", no_argument, NULL, 'l' },
		{ "count", required_argument, NULL, 'c' },
		{ "size", required_argument, NULL, 's' },
		{ "timeout", required_argument, NULL, 't' },
		{ "help", no_argument, NULL, 'h' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	/* The first four are ping's alone. */
	const bool ping = command->run == run_ping;
	struct request request = { 0 };
	int option, ret = 0;

	while (!ret && (option = getopt_long(argc, argv, ping ? ":lc:s:t:h" : ":h",
					     ping ? options : options + 4, NULL)) != -1) {
		if (option == 'h')
			return fputs(command->help, stdout) < 0;
		if (option == 'j')
			json_wanted = true;
		else
			ret = take_option(option, argv[optind - 1], &request);
	}
	if (ret)
		return ret;
	if (command->takes_operand && optind < argc)
		request.operand = argv[optind++];
	if (optind < argc)
		return misuse("unexpected argument \"%s\"", argv[optind]);
	return command->run(&request);
}

static int dispatch(int argc, char **argv)
{
	int first = 1;

	/* Even a mistake that comes before it is reported in JSON. */
	for (int i = 1; i < argc; i++)
		json_wanted |= !strcmp(argv[i], "--json");
	if (first < argc && !strcmp(argv[first], "--json"))
		first++;
	if (first >= argc)
		return misuse("a command is needed: devices, stat, ping or doctor");
	if (!strcmp(argv[first], "--help") || !strcmp(argv[first], "-h"))
		return overview();
	for (size_t i = 0; i < COUNT(commands); i++) {
		if (!strcmp(argv[first], commands[i].name))
			return run(&commands[i], argc - first, argv + first);
	}
	return misuse("unknown command \"%s\"", argv[first]);
}

int main(int argc, char **argv)
{
	const int status = dispatch(argc, argv);

	if (!fflush(stdout) && !ferror(stdout))
		return status;
	json_wanted = false;
	return fail("cannot write the output");
}
