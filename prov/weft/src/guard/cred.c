/* SPDX-License-Identifier: BSD-2-Clause */
#include "guard/cred.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"

/* Each repeat of a call is checked, and none of those connections is accepted. */
#define PROOF_CHECKS 512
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

static int proof_socket(const struct weft_proof *call, struct sockaddr_un *name, socklen_t *len)
{
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	*len = offsetof(struct sockaddr_un, sun_path) + 1 +
	       (socklen_t)snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
				   "weft-call:%016" PRIx64 ":%u:%u", call->id, ntohs(call->from),
				   ntohs(call->to));
	return WEFT_FD(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int weft_cred_offer_proof(const struct weft_proof *call, int *fd)
{
	struct sockaddr_un name;
	socklen_t len;

	*fd = proof_socket(call, &name, &len);
	if (*fd < 0)
		return *fd;
	return bind(*fd, (struct sockaddr *)&name, len) || listen(*fd, PROOF_CHECKS) ? -errno : 0;
}

int weft_cred_check_proof(const struct weft_proof *call)
{
	struct sockaddr_un name;
	socklen_t len;
	int fd = proof_socket(call, &name, &len);
	int ret = fd;
	pid_t pid;

	if (fd >= 0 && connect(fd, (struct sockaddr *)&name, len))
		ret = errno == EAGAIN ? -FI_EAGAIN : -FI_EACCES;
	else if (fd >= 0)
		ret = weft_cred_admit(fd, &pid);
	weft_fd_close(&fd);
	return ret;
}
