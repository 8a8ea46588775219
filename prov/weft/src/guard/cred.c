/* SPDX-License-Identifier: BSD-2-Clause */
#include "guard/cred.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"

int weft_cred_admit(int fd, pid_t *pid)
{
	struct ucred cred;
	socklen_t len = sizeof(cred);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &cred, &len))
		return -FI_EACCES;
	if (cred.uid != geteuid()) {
		weft_warn(EP_CTRL, "refusing process %d: it belongs to user %u, and we to %u\n",
			  cred.pid, cred.uid, geteuid());
		return -FI_EACCES;
	}
	*pid = cred.pid;
	return 0;
}
