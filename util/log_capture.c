/* SPDX-License-Identifier: BSD-2-Clause */
#include "log_capture.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MESSAGE_START "<warn> "
#define UNKNOWN_VARIABLE_START "weft has no variable "

void (*on_unknown_variable)(const char *warning);

static int real_stderr = -1;

void log_capture_begin(void)
{
	const int log = memfd_create("log", MFD_CLOEXEC);

	if (log < 0)
		return;
	real_stderr = dup(STDERR_FILENO);
	if (real_stderr >= 0)
		dup2(log, STDERR_FILENO);
	close(log);
}

static void filter_line(char *line, char text[TEXT_MAX])
{
	const char *message = strstr(line, MESSAGE_START);
	const char *unknown_variable = strstr(line, MESSAGE_START UNKNOWN_VARIABLE_START);
	const size_t used = strlen(text);

	if (unknown_variable && on_unknown_variable) {
		line[strcspn(line, "\n")] = '\0';
		on_unknown_variable(unknown_variable + strlen(MESSAGE_START));
		return;
	}
	if (!message || unknown_variable ||
	    !(strstr(message, "FI_WEFT_") || strstr(message, "join partition"))) {
		fputs(line, stderr);
		return;
	}
	line[strcspn(line, "\n")] = '\0';
	snprintf(text + used, TEXT_MAX - used, "%s%s", used ? "; " : "",
		 message + strlen(MESSAGE_START));
}

void log_capture_end(char text[TEXT_MAX])
{
	char line[TEXT_MAX];
	FILE *log;

	*text = '\0';
	if (real_stderr < 0)
		return;
	log = fdopen(dup(STDERR_FILENO), "r");
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	real_stderr = -1;
	if (!log)
		return;
	rewind(log);
	while (fgets(line, sizeof(line), log))
		filter_line(line, text);
	fclose(log);
}
