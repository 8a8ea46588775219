/* SPDX-License-Identifier: BSD-2-Clause */
/* The checks that weftctl doctor runs in child processes: loading weft, and transfers. */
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
#include "doctor.h"
#include "echo.h"
#include "log_capture.h"

#define LOOPBACK "127.0.0.1"
#define TRIAL_SECONDS 30

int trial_failed(const char *errmsg)
{
	print_line("%s", errmsg);
	return 1;
}

/* The parent process already reports unknown variables. */
static void ignore_unknown_variable(const char *warning)
{
}

/* Exits with 0 if libfabric finds weft. A warning from weft also proves that it was found. */
int run_trial_load(const struct args *args)
{
	char errmsg[TEXT_MAX];

	on_unknown_variable = ignore_unknown_variable;
	return provider_getinfo(errmsg) && !*errmsg;
}

static void *serve(void *listener)
{
	echo_serve(listener);
	return NULL;
}

int run_round_trips(struct echo *client, const char *device)
{
	static const size_t lens[] = { 8, 4096, 1 << 20 };
	struct fi_weft_peer_stat conn;
	double seconds;

	for (size_t i = 0; i < COUNT(lens); i++) {
		if (echo_round_trip(client, lens[i], &seconds))
			return trial_failed(client->errmsg);
	}
	conn = echo_connection(client);
	echo_send_quit(client);
	return device && strcmp(conn.device, device) != 0 ?
		       trial_failed("another device was used") :
		       0;
}

static int run_echo_pair(struct echo *client, struct echo *listener, const char *device)
{
	pthread_t thread;
	int ret = pthread_create(&thread, NULL, serve, listener);

	if (ret)
		return trial_failed(strerror(ret));
	ret = run_round_trips(client, device);
	pthread_join(thread, NULL);
	return ret;
}

int run_trial_transfer(const struct args *args)
{
	struct echo listener, client;
	struct provider provider;
	char errmsg[TEXT_MAX];
	int status;

	on_unknown_variable = ignore_unknown_variable;
	echo_prepare();
	if (!provider_open(&provider, errmsg))
		return trial_failed(errmsg);
	if (echo_open(&listener, &provider, LOOPBACK, "0", true, MESSAGE_SECONDS)) {
		status = trial_failed(listener.errmsg);
	} else {
		status = echo_open(&client, &provider, listener.name, NULL, false,
				   MESSAGE_SECONDS) ?
				 trial_failed(client.errmsg) :
				 run_echo_pair(&client, &listener, getenv("FI_WEFT_DEVICES"));
		echo_close(&client);
	}
	echo_close(&listener);
	provider_close(&provider);
	return status;
}

/*
 * Executes the trial in the child. FI_WEFT_IFACE and FI_WEFT_PORT_RANGE are unset for a transfer,
 * because other checks cover them.
 */
static _Noreturn void exec_trial(const char *command, const char *device, int output)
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

bool run_trial(const char *command, const char *device, char errmsg[TEXT_MAX])
{
	int ends[2] = { -1, -1 }, status = 0;
	ssize_t len;
	pid_t pid;

	signal(SIGCHLD, SIG_DFL);
	pid = pipe2(ends, O_CLOEXEC) ? -1 : fork();
	if (!pid)
		exec_trial(command, device, ends[1]);
	if (pid < 0)
		snprintf(errmsg, TEXT_MAX, "cannot start a process: %s", strerror(errno));
	close(ends[1]);
	if (pid > 0) {
		waitpid(pid, &status, 0);
		len = read(ends[0], errmsg, TEXT_MAX - 1);
		errmsg[len < 0 ? 0 : len] = '\0';
		errmsg[strcspn(errmsg, "\n")] = '\0';
	}
	close(ends[0]);
	if (WIFSIGNALED(status))
		snprintf(errmsg, TEXT_MAX, "the trial ended with the signal \"%s\"",
			 strsignal(WTERMSIG(status)));
	return pid > 0 && !status;
}

bool try_load(void)
{
	char errmsg[TEXT_MAX];

	return run_trial("trial-load", NULL, errmsg);
}

bool try_transfer(const char *device, char errmsg[TEXT_MAX])
{
	return run_trial("trial-transfer", device, errmsg);
}
