/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/peercred.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"

/*
 * Listen backlog of a proof socket. Each retransmitted connect request causes one connection to it,
 * and none is ever accepted.
 */
#define PROOF_BACKLOG 512

static bool get_peercred(int fd, struct ucred *cred)
{
	socklen_t len = sizeof(*cred);

	*cred = (struct ucred){ 0 };
	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, cred, &len);
}

static int peer_job_key(int fd, struct ucred *cred, uint64_t *job_key)
{
	*job_key = 0;
	return get_peercred(fd, cred) ? weft_job_key_of_user(cred->uid, job_key) : 0;
}

int weft_peercred_same_user(int fd, pid_t *pid)
{
	struct ucred cred;
	uint64_t job_key;
	const int ret = peer_job_key(fd, &cred, &job_key);

	if (ret)
		return ret;
	if (!job_key || cred.uid != geteuid())
		return -FI_EACCES;
	*pid = cred.pid;
	return 0;
}

static int check_user(struct weft_creds *creds, int fd, pid_t *pid)
{
	char who[WEFT_PEERCRED_TEXT_MAX], text[WEFT_REJECT_REASON_MAX];
	struct ucred cred;
	const char *why;
	uint64_t job_key;
	const int ret = peer_job_key(fd, &cred, &job_key);

	if (ret)
		return ret;
	*pid = cred.pid;
	why = weft_creds_user_reject_reason(creds, job_key, text);
	return why ? weft_creds_reject(creds, weft_peercred_text(fd, who), why) : 0;
}

int weft_peercred_check(struct weft_creds *creds, const struct weft_psk *psk, int fd, pid_t *pid)
{
	int ret;

	*pid = 0;
	if (weft_creds_checks_user(creds, psk))
		return check_user(creds, fd, pid);
	ret = weft_peercred_same_user(fd, pid);
	return ret == -FI_EACCES ? 0 : ret;
}

const char *weft_peercred_text(int fd, char out[WEFT_PEERCRED_TEXT_MAX])
{
	struct ucred cred;

	get_peercred(fd, &cred);
	snprintf(out, WEFT_PEERCRED_TEXT_MAX, "process %d of user %u", cred.pid, cred.uid);
	return out;
}

struct weft_unix_name weft_peercred_udp_proof(uint64_t id, uint16_t from, uint16_t to)
{
	return weft_unix_name("weft-call:%016" PRIx64 ":%u:%u", id, ntohs(from), ntohs(to));
}

struct weft_unix_name weft_peercred_tcp_proof(bool active_side, uint64_t challenge,
					      const struct weft_addr *listener)
{
	uint64_t ip[2];

	memcpy(ip, listener->ip, sizeof(ip));
	return weft_unix_name("weft-%s:%016" PRIx64 ":%016" PRIx64 "%016" PRIx64 ":%u",
			      active_side ? "active" : "passive", challenge, be64toh(ip[0]),
			      be64toh(ip[1]), ntohs(listener->port));
}

int weft_peercred_proof_listen(const struct weft_unix_name *proof, int *fd)
{
	*fd = weft_unix_listen(*proof, PROOF_BACKLOG);
	return *fd < 0 ? *fd : 0;
}

int weft_peercred_proof_check(struct weft_creds *creds, const struct weft_unix_name *proof)
{
	int ret, fd = weft_unix_socket();
	pid_t pid;

	if (fd < 0)
		return fd;
	ret = weft_unix_connect(fd, *proof);
	if (!ret) {
		ret = check_user(creds, fd, &pid);
	} else if (ret == -FI_ECONNREFUSED) {
		/*
		 * Not counted as a rejection: a retransmitted connect request may arrive after its
		 * proof socket has closed.
		 */
		weft_info(EP_CTRL, "no local process confirms a connection from or to this host\n");
		ret = -FI_EACCES;
	} else if (ret != -FI_EAGAIN) {
		ret = weft_creds_reject(creds, "a process on this host",
					"its user id cannot be verified");
	}
	weft_fd_close(&fd);
	return ret;
}
