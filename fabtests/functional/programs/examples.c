/* SPDX-License-Identifier: BSD-2-Clause */
/* The programs of fabtests/examples, which are built beside this one. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/disk.h"

#define LOOPBACK "127.0.0.1"

/*
 * Starts a program that lies beside this one, and that ends with the test. @words ends with NULL.
 */
static pid_t run(const char *const *words, int input, int output)
{
	char self[PATH_MAX], path[2 * PATH_MAX];
	pid_t pid;

	CHECK(realpath("/proc/self/exe", self));
	snprintf(path, sizeof(path), "%s/%s", dirname(self), words[0]);
	pid = fork();
	CHECK(pid >= 0);
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(input, STDIN_FILENO);
	dup2(output, STDOUT_FILENO);
	execv(path, (char *const *)words);
	test_fail(__FILE__, __LINE__, "cannot run %s", path);
}

static pid_t start(const char *name, const char *port, int input, int output)
{
	return run((const char *[]){ name, LOOPBACK, port, NULL }, input, output);
}

/* Starts a server whose @words ask for port 0, and stores in @port the port that it reports. */
static pid_t start_server(const char *const *words, char port[8])
{
	char line[64] = "";
	int greeting[2];
	pid_t server;

	OK(pipe2(greeting, O_CLOEXEC));
	server = run(words, STDIN_FILENO, greeting[1]);
	close(greeting[1]);
	CHECK(read(greeting[0], line, sizeof(line) - 1) > 0);
	EQUAL(sscanf(line, "listening on port %7s", port), 1);
	close(greeting[0]);
	return server;
}

static int status_of(pid_t pid)
{
	int status;

	EQUAL(waitpid(pid, &status, 0), pid);
	return status;
}

struct client {
	pid_t pid;
	int output;
	size_t len;
};

static struct client start_client(const char *port, size_t len)
{
	struct client client = { .output = memfd_create("output", MFD_CLOEXEC), .len = len };
	const int input = memfd_create("input", MFD_CLOEXEC);
	uint8_t *bytes = pattern(len, len);

	EQUAL(pwrite(input, bytes, len, 0), len);
	free(bytes);
	client.pid = start("echo-client", port, input, client.output);
	close(input);
	return client;
}

static void check_echo(struct client client)
{
	uint8_t *bytes = malloc(client.len + 1);

	OK(status_of(client.pid));
	EQUAL(pread(client.output, bytes, client.len + 1, 0), client.len);
	CHECK(has_pattern(bytes, client.len, client.len));
	free(bytes);
	close(client.output);
}

TEST(the_socket_echo_example_serves_several_clients_at_once)
{
	static const size_t lens[] = { 5 * MIB, 0, 13, 3 * MIB + 1 };
	struct client clients[COUNT(lens)];
	char port[8], byte;
	int input[2], output[2];
	pid_t server, idler;

	CHECK(!pipe2(input, O_CLOEXEC) && !pipe2(output, O_CLOEXEC));
	server = start_server((const char *[]){ "echo-server", LOOPBACK, "0", NULL }, port);

	idler = start("echo-client", port, input[0], output[1]);
	close(output[1]);
	EQUAL(write(input[1], "?", 1), 1);
	EQUAL(read(output[0], &byte, 1), 1);
	for (size_t i = 0; i < COUNT(lens); i++)
		clients[i] = start_client(port, lens[i]);
	for (size_t i = 0; i < COUNT(lens); i++)
		check_echo(clients[i]);

	OK(kill(idler, SIGKILL));
	EQUAL(status_of(idler), SIGKILL);
	check_echo(start_client(port, 100));
	OK(kill(server, SIGKILL));
	EQUAL(status_of(server), SIGKILL);
}

/*
 * Runs "wal @verb" on the replicas at the ports @first and @second, which may be NULL. With @text
 * as its input, it must print @expected.
 */
static void wal_prints(const char *verb, const char *first, const char *second, const char *text,
		       const char *expected)
{
	const char *words[] = {
		"wal", verb, LOOPBACK, first, second ? LOOPBACK : NULL, second, NULL
	};
	const int input = memfd_create("input", MFD_CLOEXEC);
	const int output = memfd_create("output", MFD_CLOEXEC);
	char printed[64] = "";

	EQUAL(pwrite(input, text, strlen(text), 0), strlen(text));
	OK(status_of(run(words, input, output)));
	EQUAL(pread(output, printed, sizeof(printed) - 1, 0), strlen(expected));
	OK(strcmp(printed, expected));
	close(input);
	close(output);
}

TEST(the_log_example_recovers_a_replica_that_is_behind)
{
	char ports[2][8];
	pid_t servers[2];

	for (size_t i = 0; i < COUNT(servers); i++) {
		const struct disk_file file = disk_file_open(16 * MIB);

		servers[i] = start_server((const char *[]){ "wal", "serve", file.path, LOOPBACK,
							    "0", NULL },
					  ports[i]);
	}
	wal_prints("append", ports[0], ports[1], "one\ntwo\n", "4\n8\n");
	wal_prints("append", ports[1], NULL, "three\n", "14\n");
	wal_prints("read", ports[0], NULL, "", "one\ntwo\n");
	wal_prints("append", ports[0], ports[1], "four\n", "19\n");
	for (size_t i = 0; i < COUNT(servers); i++) {
		wal_prints("read", ports[i], NULL, "", "one\ntwo\nthree\nfour\n");
		OK(kill(servers[i], SIGKILL));
		EQUAL(status_of(servers[i]), SIGKILL);
	}
}
