/* SPDX-License-Identifier: BSD-2-Clause */
#include "complaints.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MESSAGE_START "<warn> "
#define MISSPELLING_START "weft has no variable "

void (*on_misspelling)(const char *warning);

static int real_stderr = -1;

void complaints_begin(void)
{
	const int log = memfd_create("log", MFD_CLOEXEC);

	if (log < 0)
		return;
	real_stderr = dup(STDERR_FILENO);
	if (real_stderr >= 0)
		dup2(log, STDERR_FILENO);
	close(log);
}

static void sort_line(char *line, char text[TEXT_MAX])
{
	const char *message = strstr(line, MESSAGE_START);
	const char *misspelt = strstr(line, MESSAGE_START MISSPELLING_START);
	const size_t used = strlen(text);

	if (misspelt && on_misspelling) {
		line[strcspn(line, "\n")] = '\0';
		on_misspelling(misspelt + strlen(MESSAGE_START));
		return;
	}
	if (!message || misspelt ||
	    !(strstr(message, "FI_WEFT_") || strstr(message, "join partition"))) {
		fputs(line, stderr);
		return;
	}
	line[strcspn(line, "\n")] = '\0';
	snprintf(text + used, TEXT_MAX - used, "%s%s", used ? "; " : "",
		 message + strlen(MESSAGE_START));
}

void complaints_end(char text[TEXT_MAX])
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
		sort_line(line, text);
	fclose(log);
}
