/* SPDX-License-Identifier: BSD-2-Clause */
/* What the doctor tries in processes of their own. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "complaints.h"
#include "doctor.h"
#include "echo.h"

#define LOOPBACK "127.0.0.1"
#define TRIAL_SECONDS 30

int give_up(const char *why)
{
	say("%s", why);
	return 1;
}

/* The doctor reports these itself. */
static void ignore_misspelling(const char *warning)
{
}

/* A weft that complains has been found. */
int run_trial_load(const struct request *request)
{
	char why[TEXT_MAX];

	on_misspelling = ignore_misspelling;
	return provider_ask(why) && !*why;
}

static void *serve(void *listener)
{
	echo_serve(listener);
	return NULL;
}

int make_trips(struct echo *caller, const char *device)
{
	static const size_t lens[] = { 8, 4096, 1 << 20 };
	struct fi_weft_peer_stat link;
	double seconds;

	for (size_t i = 0; i < COUNT(lens); i++) {
		if (echo_trip(caller, lens[i], &seconds))
			return give_up(caller->why);
	}
	link = echo_connection(caller);
	echo_goodbye(caller);
	return device && strcmp(link.device, device) != 0 ? give_up("another device was used") : 0;
}

static int converse(struct echo *caller, struct echo *listener, const char *device)
{
	pthread_t thread;
	int ret = pthread_create(&thread, NULL, serve, listener);

	if (ret)
		return give_up(strerror(ret));
	ret = make_trips(caller, device);
	pthread_join(thread, NULL);
	return ret;
}

int run_trial_transfer(const struct request *request)
{
	struct echo listener, caller;
	struct provider provider;
	char why[TEXT_MAX];
	int status;

	on_misspelling = ignore_misspelling;
	echo_prepare();
	if (!provider_open(&provider, why))
		return give_up(why);
	if (echo_open(&listener, &provider, LOOPBACK, "0", true, MESSAGE_SECONDS)) {
		status = give_up(listener.why);
	} else {
		status = echo_open(&caller, &provider, listener.name, NULL, false,
				   MESSAGE_SECONDS) ?
				 give_up(caller.why) :
				 converse(&caller, &listener, getenv("FI_WEFT_DEVICES"));
		echo_close(&caller);
	}
	echo_close(&listener);
	provider_close(&provider);
	return status;
}

/* The variables that say where endpoints go have checks of their own. */
static _Noreturn void become(const char *command, const char *device, int output)
{
	if (device) {
		setenv("FI_WEFT_DEVICES", device, 1);
		unsetenv("FI_WEFT_IFACE");
		unsetenv("FI_WEFT_PORT_RANGE");
	}
	dup2(output, STDOUT_FILENO);
	alarm(TRIAL_SECONDS);
	execl("/proc/self/exe", "weftctl", command, NULL);
	dprintf(STDOUT_FILENO, "cannot run weftctl again: %s\n", strerror(errno));
	_exit(1);
}

bool run_trial(const char *command, const char *device, char why[TEXT_MAX])
{
	int ends[2] = { -1, -1 }, status = 0;
	ssize_t len;
	pid_t pid;

	signal(SIGCHLD, SIG_DFL);
	pid = pipe2(ends, O_CLOEXEC) ? -1 : fork();
	if (!pid)
		become(command, device, ends[1]);
	if (pid < 0)
		snprintf(why, TEXT_MAX, "cannot start a process: %s", strerror(errno));
	close(ends[1]);
	if (pid > 0) {
		waitpid(pid, &status, 0);
		len = read(ends[0], why, TEXT_MAX - 1);
		why[len < 0 ? 0 : len] = '\0';
		why[strcspn(why, "\n")] = '\0';
	}
	close(ends[0]);
	if (WIFSIGNALED(status))
		snprintf(why, TEXT_MAX, "the trial ended with the signal \"%s\"",
			 strsignal(WTERMSIG(status)));
	return pid > 0 && !status;
}

bool try_load(void)
{
	char why[TEXT_MAX];

	return run_trial("trial-load", NULL, why);
}

bool try_transfer(const char *device, char why[TEXT_MAX])
{
	return run_trial("trial-transfer", device, why);
}
