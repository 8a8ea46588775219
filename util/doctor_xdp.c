/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weftctl doctor's trial of the xdp device. The device attaches a program to its interface, and
 * carries no traffic within one host. So the trial runs between two private network namespaces.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "doctor.h"
#include "echo.h"
#include "veth.h"

#define NOT_TRIED "no transfer was tried"

/* Runs the listener or the client. The listener writes a byte to @ready once it is listening. */
static int run_side(bool listener, int ready)
{
	struct provider provider;
	char errmsg[TEXT_MAX];
	struct echo echo;
	int ret;

	if (!provider_open(&provider, errmsg))
		return trial_failed(errmsg);
	ret = echo_open(&echo, &provider, VETH_FAR, ECHO_PORT, listener, MESSAGE_SECONDS);
	if (ret)
		trial_failed(echo.errmsg);
	else if (listener)
		ret = write(ready, "", 1) != 1 || echo_serve(&echo);
	else
		ret = run_round_trips(&echo, "xdp");
	echo_close(&echo);
	provider_close(&provider);
	return ret != 0;
}

int run_trial_xdp(const struct args *args)
{
	const int far = veth_build();
	int ready[2], status = 1;
	pid_t pid;

	if (far < 0) {
		print_line(NOT_TRIED
			   ", since that takes CAP_SYS_ADMIN and veth for a private network (%s)",
			   strerror(-far));
		return 1;
	}
	echo_prepare();
	pid = pipe2(ready, O_CLOEXEC) ? -1 : fork();
	if (pid < 0)
		return trial_failed(strerror(errno));
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return setns(far, CLONE_NEWNET) ? trial_failed(strerror(errno)) :
						  run_side(true, ready[1]);
	}
	close(ready[1]);
	if (read(ready[0], &(char){ 0 }, 1) == 1)
		status = run_side(false, -1);
	waitpid(pid, NULL, 0);
	return status;
}

bool check_xdp(void)
{
	char errmsg[TEXT_MAX];

	if (run_trial("trial-xdp", "xdp", errmsg)) {
		finding(GOOD, "xdp", NULL,
			"messages of up to 1 MiB arrive intact, on a private veth");
		return true;
	}
	if (!strncmp(errmsg, NOT_TRIED, strlen(NOT_TRIED))) {
		finding(GOOD, "xdp", NULL, "%s", errmsg);
		return true;
	}
	finding(WARNING, "xdp", "run weftctl ping with FI_LOG_LEVEL=info for more",
		"a transfer over a private veth failed: %s", errmsg);
	return false;
}
