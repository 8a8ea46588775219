/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl's command line. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "argument.h"
#include "commands.h"
#include "echo.h"
#include "output.h"

#define TIMEOUT_MAX 86400

struct syntax {
	const char *short_options;
	const struct option *long_options;
};

struct command {
	const char *name; /* one word, or two as in "partition list" */
	int (*run)(const struct args *args);
	bool takes_operand;
	const char *summary; /* NULL hides the command from --help */
	const char *help;
};

/* clang-format off */
#define COMMON_OPTIONS { "help", no_argument, NULL, 'h' }, { "json", no_argument, NULL, 'j' }, { 0 }
/* clang-format on */

static const struct option common_options[] = { COMMON_OPTIONS };

static const struct option ping_options[] = {
	{ "listen", no_argument, NULL, 'l' },
	{ "count", required_argument, NULL, 'c' },
	{ "size", required_argument, NULL, 's' },
	{ "timeout", required_argument, NULL, 't' },
	COMMON_OPTIONS,
};

static const struct option create_options[] = {
	{ "owner", required_argument, NULL, 'o' },
	{ "group", required_argument, NULL, 'g' },
	{ "label", required_argument, NULL, 'Z' },
	COMMON_OPTIONS,
};

static const struct command commands[] = {
	{ "devices", run_devices, false, "what weft would use on this host, and why",
	  "usage: weftctl devices [--json]\n\n"
	  "Lists the devices that may carry traffic and the host's addresses, best first, each with\n"
	  "the reason for its place. A star marks the address that an endpoint would publish.\n" },
	{ "stat", run_stat, true, "the endpoints and peers of a running process",
	  "usage: weftctl stat [--json] PID\n\n"
	  "Shows the endpoints of one of your own processes, with their peers, devices, queue\n"
	  "depths, retransmissions and access errors.\n" },
	{ "ping", run_ping, true, "check the path between two hosts",
	  "usage: weftctl ping [--json] [-t SECONDS] --listen [HOST][:PORT]\n"
	  "       weftctl ping [--json] [-t SECONDS] [-c COUNT] [-s BYTES] HOST[:PORT]\n\n"
	  "Sends small and large messages to a listener, and checks what comes back. The listener\n"
	  "serves one run. PORT is " ECHO_PORT
	  " by default. With a port, IPv6 goes in brackets.\n\n"
	  "  -l, --listen           run as the listener, which echoes messages\n"
	  "  -c, --count COUNT      small round trips; as many large ones, up to 20 (default 100)\n"
	  "  -s, --size BYTES       of a large message (default 1048576)\n"
	  "  -t, --timeout SECONDS  to wait for each message (default 10, or 300 when listening)\n" },
	{ "doctor", run_doctor, false, "what would make weft slow or fail here, and the fix",
	  "usage: weftctl doctor [--json]\n\n"
	  "Checks the installation, the variables, the network and the kernel, and tries each device\n"
	  "over loopback. Exits 0 if weft can work, warnings or not.\n" },
	{ "partition create", run_partition_create, true, "make a partition's key file",
	  "usage: weftctl partition create [--json] [-o USER] [-g GROUP] [-Z CONTEXT] PKEY\n\n"
	  "Makes a key file with a new random key, and never replaces one. Whoever can read it is a\n"
	  "member. Copy it to every host. PKEY is 1 to 0xffff, as 0x8001 or in decimal.\n\n"
	  "  -o, --owner USER     a name or a number (default: you)\n"
	  "  -g, --group GROUP    whose members may join (default: the owner alone may)\n"
	  "  -Z, --label CONTEXT  for SELinux (default: the PKey's ibpkeycon, if it has one)\n" },
	{ "partition list", run_partition_list, false, "the partitions, and which you may use",
	  "usage: weftctl partition list [--json]\n\n"
	  "Lists the key files in FI_WEFT_PARTITION_DIR, by default /etc/weft/partitions.\n" },
	{ "partition check", run_partition_check, true, "whether you may use one, and why not",
	  "usage: weftctl partition check [--json] [PKEY]\n\n"
	  "Exits 0 if you may use the partition, and says why if not. Warns of a set-up that protects\n"
	  "less than it seems to. PKEY is FI_WEFT_PARTITION by default.\n" },
	{ "partition remove", run_partition_remove, true, "delete a partition's key file",
	  "usage: weftctl partition remove [--json] PKEY\n\n"
	  "Deletes this host's key file. Processes that have joined keep the key.\n" },
	{ "trial-load", run_trial_load, false, NULL, "weftctl doctor runs this.\n" },
	{ "trial-transfer", run_trial_transfer, false, NULL, "weftctl doctor runs this.\n" },
	{ "trial-xdp", run_trial_xdp, false, NULL, "weftctl doctor runs this.\n" },
};

/* Lists the commands whose names start with @prefix. */
static int overview(const char *prefix)
{
	printf("usage: weftctl %sCOMMAND [--json] [--help] [ARGUMENT]...\n\n", prefix);
	for (size_t i = 0; i < COUNT(commands); i++) {
		if (commands[i].summary && !strncmp(commands[i].name, prefix, strlen(prefix)))
			printf("  %-18s%s\n", commands[i].name + strlen(prefix),
			       commands[i].summary);
	}
	return 0;
}

static int take_option(int option, const char *word, struct args *args)
{
	switch (option) {
	case 'l':
		args->listen = true;
		return 0;
	case 'c':
		return parse_number_option("count", optarg, 1, ECHO_COUNT_MAX, &args->count);
	case 's':
		return parse_size_option("size", optarg, 1, ECHO_SIZE_MAX, &args->size);
	case 't':
		return parse_number_option("timeout", optarg, 1, TIMEOUT_MAX, &args->timeout);
	case 'o':
		args->owner = optarg;
		return 0;
	case 'g':
		args->group = optarg;
		return 0;
	case 'Z':
		args->label = optarg;
		return 0;
	case ':':
		return usage_error("%s needs a value", word);
	default:
		return optopt ? usage_error("unknown option -%c", optopt) :
				usage_error("unknown option %s", word);
	}
}

static struct syntax syntax_of(const struct command *command)
{
	if (command->run == run_ping)
		return (struct syntax){ ":lc:s:t:h", ping_options };
	if (command->run == run_partition_create)
		return (struct syntax){ ":o:g:Z:h", create_options };
	return (struct syntax){ ":h", common_options };
}

static int run(const struct command *command, int argc, char **argv)
{
	const struct syntax syntax = syntax_of(command);
	struct args args = { 0 };
	int option, ret = 0;

	while (!ret && (option = getopt_long(argc, argv, syntax.short_options, syntax.long_options,
					     NULL)) != -1) {
		if (option == 'h')
			return fputs(command->help, stdout) < 0;
		if (option == 'j')
			json_wanted = true;
		else
			ret = take_option(option, argv[optind - 1], &args);
	}
	if (ret)
		return ret;
	if (command->takes_operand && optind < argc)
		args.operand = argv[optind++];
	if (optind < argc)
		return usage_error("unexpected argument \"%s\"", argv[optind]);
	return command->run(&args);
}

/* Returns @index, or the next index if the argument there is --json. */
static int skip_json(int argc, char **argv, int index)
{
	return index < argc && !strcmp(argv[index], "--json") ? index + 1 : index;
}

static int dispatch(int argc, char **argv)
{
	int first = skip_json(argc, argv, 1);
	const char *prefix = "";

	/*
	 * Look for --json first, so that an error in an earlier argument is reported in JSON too.
	 */
	for (int i = 1; i < argc; i++)
		json_wanted |= !strcmp(argv[i], "--json");
	if (first < argc && !strcmp(argv[first], "partition")) {
		prefix = "partition ";
		first = skip_json(argc, argv, first + 1);
	}
	if (first >= argc)
		return usage_error("a command is needed: %s",
				   *prefix ? "partition create, list, check or remove" :
					     "devices, stat, ping, doctor or partition");
	if (!strcmp(argv[first], "--help") || !strcmp(argv[first], "-h"))
		return overview(prefix);
	for (size_t i = 0; i < COUNT(commands); i++) {
		if (!strncmp(commands[i].name, prefix, strlen(prefix)) &&
		    !strcmp(commands[i].name + strlen(prefix), argv[first]))
			return run(&commands[i], argc - first, argv + first);
	}
	return usage_error("unknown command \"%s%s\"", prefix, argv[first]);
}

int main(int argc, char **argv)
{
	int status;

	drop_line_ends(argc, argv);
	status = dispatch(argc, argv);
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	json_wanted = false;
	return fail("cannot write the output");
}
