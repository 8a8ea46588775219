/* SPDX-License-Identifier: BSD-2-Clause */
#include "guard/cred.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"

#define OVERFLOW_UID 65534
#define ALL_UIDS " 4294967295\n"

/* In a user namespace, the kernel reports every user that is not mapped as this one. */
static bool stands_for_strangers(uid_t uid)
{
	char text[128];

	if (uid != (weft_read_text("/proc/sys/kernel/overflowuid", text, sizeof(text)) ?
			    OVERFLOW_UID :
			    strtoul(text, NULL, 10)))
		return false;
	return weft_read_text("/proc/self/uid_map", text, sizeof(text)) || !strstr(text, ALL_UIDS);
}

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
	if (stands_for_strangers(cred.uid)) {
		weft_warn(EP_CTRL,
			  "refusing process %d: in this user namespace, %u may be anyone\n",
			  cred.pid, cred.uid);
		return -FI_EACCES;
	}
	*pid = cred.pid;
	return 0;
}
