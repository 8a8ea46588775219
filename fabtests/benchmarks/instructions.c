/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Counts the instructions that a message costs its sender and its receiver together. The two take
 * turns, and one polls only when what the other sent has had time to arrive, so no waiting is
 * counted.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/insn_count.h"
#include "benchmarks/run.h"

#define WARM_UP_MESSAGES 1024
#define ARRIVAL_US 20000
/* How far the stopped clock advances for each message, and for each turn. */
#define MESSAGE_NS 100
#define TURN_NS 1000
#define STEPS_PER_MESSAGE_MAX 100000

static void post_receives(const struct run *run)
{
	const size_t size = run->options->size;

	for (size_t i = 0; i < run->slots; i++)
		backend_recv(run->in + i * size, size, TAG_DATA);
}

static void send_window(const struct run *run)
{
	const size_t size = run->options->size;

	for (size_t i = 0; i < run->slots; i++)
		backend_send(!run->rank, run->out + i * size, size, TAG_DATA);
	/* A provider may hold messages back until it is polled. */
	backend_progress();
}

static void await(const struct run *run)
{
	backend_wait();
}

static void perform(const struct run *run, void (*work)(const struct run *), bool counted)
{
	if (counted)
		insn_count_resume(STEPS_PER_MESSAGE_MAX * run->slots);
	work(run);
	insn_count_pause();
}

static void take_turn(struct run *run, int sender, bool counted)
{
	const size_t size = run->options->size;

	if (run->rank != sender)
		perform(run, post_receives, counted);
	team_barrier();
	if (run->rank == sender) {
		for (size_t i = 0; i < run->slots; i++)
			stamp(run->out + i * size, size, run->serial + i);
		perform(run, send_window, counted);
	}
	if (counted) {
		team_barrier();
		usleep(ARRIVAL_US + 1000 * (useconds_t)run->slots);
		insn_count_advance_clock(TURN_NS + MESSAGE_NS * run->slots);
	}
	perform(run, await, counted);
	for (size_t i = 0; run->rank != sender && i < run->slots; i++)
		check_stamps(run->in + i * size, size, run->serial + i);
	run->serial += run->slots;
	team_barrier();
}

static void exchange(struct run *run, size_t messages, bool counted)
{
	for (size_t turn = 0; turn * run->slots < messages; turn++)
		take_turn(run, (int)(turn % 2), counted);
}

static _Noreturn void usage(FILE *out, int status)
{
	fprintf(out,
		"usage: %s [options]\n\n"
		"  -p NAME     libfabric provider (weft)\n"
		"  -s BYTES    message size, which must need no answer from the receiver (8)\n"
		"  -w COUNT    messages in each turn (1)\n"
		"  -r COUNT    messages to count (128)\n\n"
		"Prints the instructions for one message in libfabric and its providers, and then in\n"
		"other libraries, such as libibverbs.\n",
		program_invocation_short_name);
	exit(status);
}

static void parse(struct options *options, int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "p:s:w:r:h")) != -1;) {
		if (option == 'p')
			options->provider = optarg;
		else if (option == 's')
			options->size = number(option, 0, 1 << 16);
		else if (option == 'w')
			options->window = number(option, 1, 64);
		else if (option == 'r')
			options->rounds = number(option, 1, 1 << 20);
		else
			usage(option == 'h' ? stdout : stderr, option == 'h' ? EXIT_SUCCESS : 2);
	}
	if (optind != argc)
		usage(stderr, 2);
}

int main(int argc, char **argv)
{
	struct options options = { .provider = "weft", .size = 8, .window = 1, .rounds = 128 };
	double messages, fabric, driver;
	struct insn_count insn_count;
	struct run run;
	int rank;

	parse(&options, argc, argv);
	rank = team_start(&options, 2);
	team_load(&options, (struct backend_config){ options.provider, .address = "127.0.0.1" });
	run = prepare(&options, rank, options.window);
	run.used = run.slots;
	team_connect();
	exchange(&run, WARM_UP_MESSAGES, false);

	team_set_wait_mode(COMPUTING);
	team_barrier();
	run.serial = 0;
	insn_count_open();
	exchange(&run, options.rounds, true);
	insn_count = insn_count_close();
	team_set_wait_mode(POLLING);

	messages = (double)run.serial;
	fabric = team_sum((double)insn_count.fabric) / messages;
	driver = team_sum((double)insn_count.driver) / messages;
	check_and_free(&run);
	team_finish();
	printf("%.0f %.0f\n", fabric, driver);
	return EXIT_SUCCESS;
}
