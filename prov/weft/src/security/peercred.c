/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/peercred.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"

/* Each repeat of a call is checked, and none of those connections is accepted. */
#define PROOF_CHECKS 512

static bool peer_of(int fd, struct ucred *cred)
{
	socklen_t len = sizeof(*cred);

	*cred = (struct ucred){ 0 };
	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, cred, &len);
}

static int job_of_peer(int fd, struct ucred *cred, uint64_t *job)
{
	*job = 0;
	return peer_of(fd, cred) ? weft_job_of_user(cred->uid, job) : 0;
}

int weft_cred_admit(int fd, pid_t *pid)
{
	struct ucred cred;
	uint64_t job;
	const int ret = job_of_peer(fd, &cred, &job);

	if (ret)
		return ret;
	if (!job || cred.uid != geteuid())
		return -FI_EACCES;
	*pid = cred.pid;
	return 0;
}

static int check_user(struct weft_pass *pass, int fd, pid_t *pid)
{
	char who[WEFT_CRED_TEXT_MAX], text[WEFT_WHY_MAX];
	struct ucred cred;
	const char *why;
	uint64_t job;
	const int ret = job_of_peer(fd, &cred, &job);

	if (ret)
		return ret;
	*pid = cred.pid;
	why = weft_pass_user_objection(pass, job, text);
	return why ? weft_pass_refuse(pass, weft_cred_text(fd, who), why) : 0;
}

int weft_cred_vet(struct weft_pass *pass, const struct weft_root *root, int fd, pid_t *pid)
{
	int ret;

	*pid = 0;
	if (weft_pass_checks_user(pass, root))
		return check_user(pass, fd, pid);
	ret = weft_cred_admit(fd, pid);
	return ret == -FI_EACCES ? 0 : ret;
}

const char *weft_cred_text(int fd, char out[WEFT_CRED_TEXT_MAX])
{
	struct ucred cred;

	peer_of(fd, &cred);
	snprintf(out, WEFT_CRED_TEXT_MAX, "process %d of user %u", cred.pid, cred.uid);
	return out;
}

static struct weft_unix_name name_of(const struct weft_proof *call)
{
	return weft_unix_name("weft-call:%016" PRIx64 ":%u:%u", call->id, ntohs(call->from),
			      ntohs(call->to));
}

int weft_cred_offer_proof(const struct weft_proof *call, int *fd)
{
	*fd = weft_unix_listen(name_of(call), PROOF_CHECKS);
	return *fd < 0 ? *fd : 0;
}

int weft_cred_check_proof(struct weft_pass *pass, const struct weft_proof *call)
{
	int ret, fd = weft_unix_socket();
	pid_t pid;

	if (fd < 0)
		return fd;
	ret = weft_unix_connect(fd, name_of(call));
	if (!ret) {
		ret = check_user(pass, fd, &pid);
	} else if (ret == -FI_ECONNREFUSED) {
		/* It is no sign of a stranger: repeats of a call may come after it has ended. */
		weft_info(EP_CTRL, "nobody on this host stands by a call from port %u\n",
			  ntohs(call->from));
		ret = -FI_EACCES;
	} else if (ret != -FI_EAGAIN) {
		ret = weft_pass_refuse(pass, "a caller on this host",
				       "it does not show the kernel who it is");
	}
	weft_fd_close(&fd);
	return ret;
}
