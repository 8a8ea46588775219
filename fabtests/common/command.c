/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/command.h"

#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/harness.h"

#define WORDS_MAX 128

static char line[COMMAND_BYTES];
static char output[4096];

/* Spawns a program from PATH or an sbin directory. Returns 0 or an errno. */
static int start(pid_t *pid, char *const *words, int output_fd)
{
	static const char *const places[] = { "", "/usr/sbin/", "/sbin/" };
	posix_spawn_file_actions_t actions;
	int error = ENOENT;

	OK(posix_spawn_file_actions_init(&actions));
	OK(posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO));
	OK(posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO));
	for (size_t i = 0; error && i < COUNT(places); i++) {
		char path[COMMAND_BYTES];

		snprintf(path, sizeof(path), "%s%s", places[i], words[0]);
		error = posix_spawnp(pid, path, &actions, NULL, words, environ);
	}
	OK(posix_spawn_file_actions_destroy(&actions));
	return error;
}

static bool succeeds(const char *format, va_list args)
{
	const int fd = memfd_create("output", MFD_CLOEXEC);
	char copy[COMMAND_BYTES], *rest = copy, *words[WORDS_MAX] = { NULL };
	int error, status = -1;
	pid_t pid;

	CHECK(fd >= 0 && vsnprintf(line, sizeof(line), format, args) < COMMAND_BYTES);
	memcpy(copy, line, sizeof(copy));
	for (size_t i = 0; (words[i] = strtok_r(rest, " ", &rest)); i++)
		CHECK(i + 1 < WORDS_MAX);
	error = start(&pid, words, fd);
	if (error)
		dprintf(fd, "%s", strerror(error));
	else
		EQUAL(waitpid(pid, &status, 0), pid);
	memset(output, 0, sizeof(output));
	CHECK(pread(fd, output, sizeof(output) - 1, 0) >= 0);
	close(fd);
	return !status;
}

const char *command(const char *format, ...)
{
	va_list args;
	bool good;

	va_start(args, format);
	good = succeeds(format, args);
	va_end(args);
	if (!good)
		test_fail(__FILE__, __LINE__, "%s: %s", line, output);
	return output;
}

void require(const char *format, ...)
{
	char reason[256];
	va_list args;
	bool good;

	va_start(args, format);
	good = succeeds(format, args);
	va_end(args);
	if (good)
		return;
	snprintf(reason, sizeof(reason), "%.60s: %.160s", line, strsep(&(char *){ output }, "\n"));
	test_skip(reason);
}
