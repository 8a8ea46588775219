/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/stats_socket.h"

#include <errno.h>
#include <poll.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/unix.h"
#include "security/peercred.h"

/*
 * The pause after each response, which limits the service thread's time that any client can take.
 */
#define RESPONSE_PAUSE (5 * WEFT_MS)
#define BACKLOG 64
#define QUERY_TIMEOUT (5 * WEFT_SECOND)
#define RETRY_PAUSE (20 * WEFT_MS)
#define SNAPSHOT_MAX ((off_t)1 << 30)
#define ERRNO_MAX 4095

/*
 * Returns the inode of the @kind namespace of @pid (0 for this process), or 0 if it is not visible.
 */
static ino_t namespace_of(pid_t pid, const char *kind)
{
	struct stat file;
	char path[64];

	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
	else
		snprintf(path, sizeof(path), "/proc/thread-self/ns/%s", kind);
	return stat(path, &file) ? 0 : file.st_ino;
}

/* Returns the id of @pid in its own PID namespace, the last one on its NSpid line; or else @pid. */
static long inner_pid(pid_t pid)
{
	char text[8192];
	char *line;

	snprintf(text, sizeof(text), "/proc/%d/status", pid);
	line = weft_read_text(text, text, sizeof(text)) ? NULL : strstr(text, "\nNSpid:\t");
	if (!line)
		return pid;
	*strchrnul(line + 1, '\n') = '\0';
	line = strrchr(line, '\t');
	return line ? strtol(line, NULL, 10) : pid;
}

/*
 * Returns the name of the socket of @pid (0 for this process). The name includes the PID namespace,
 * because containers that share the host's network can have the same process ids.
 */
static struct weft_unix_name socket_name(pid_t pid)
{
	const ino_t ours = namespace_of(0, "pid"), theirs = namespace_of(pid, "pid");
	const bool other_ns = theirs && theirs != ours;
	const long id = pid ? pid : getpid();

	return weft_unix_name("weft-stat:%ju:%ld", (uintmax_t)(other_ns ? theirs : ours),
			      other_ns ? inner_pid(pid) : id);
}

/* Returns a memfd that holds a new snapshot, or a negative errno. */
static int write_snapshot(void)
{
	struct weft_stats_snapshot snapshot;
	int fd = weft_stats_snapshot_take(&snapshot);

	if (!fd)
		fd = WEFT_FD(memfd_create("weft-stat", MFD_CLOEXEC));
	if (fd >= 0 && write(fd, snapshot.bytes, snapshot.len) != (ssize_t)snapshot.len) {
		weft_fd_close(&fd);
		fd = -FI_ENOSPC;
	}
	free(snapshot.bytes);
	return fd;
}

/* Sends the descriptor @fd or, if @fd is negative, that error. */
static int send_response(int socket, int fd)
{
	int32_t error = fd < 0 ? -fd : 0;
	struct iovec iov = { &error, sizeof(error) };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	WEFT_SCM_RIGHTS_BUF(1) rights;

	weft_scm_rights_put(&msg, &rights.header, &fd, !error);
	return sendmsg(socket, &msg, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void respond(int socket)
{
	pid_t pid;
	const int denied = weft_peercred_same_user(socket, &pid);
	int fd = denied ? denied : write_snapshot();
	const int ret = send_response(socket, fd);

	if (ret)
		send_response(socket, ret);
	weft_fd_close(&fd);
}

static void run(struct weft_service_client *client, unsigned int events)
{
	int socket;

	if (!(events & WEFT_SERVICE_DATA)) {
		client->due = WEFT_NEVER;
		weft_service_watch_data(client, true);
		return;
	}
	socket = WEFT_FD(accept4(client->data_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	if (socket >= 0)
		respond(socket);
	/*
	 * If accept() fails for lack of descriptors, the connection stays pending and would keep
	 * waking the thread, so pause longer.
	 */
	client->due = weft_now() + (socket < 0 ? WEFT_SECOND : RESPONSE_PAUSE);
	weft_fd_close(&socket);
}

int weft_stats_server_start(struct weft_service_client *client)
{
	int fd = weft_unix_listen(socket_name(0), BACKLOG);
	int ret;

	if (fd < 0)
		return fd;
	*client = (struct weft_service_client){ .run = run, .control_fd = -1, .data_fd = fd };
	ret = weft_service_join(client);
	if (ret)
		weft_fd_close(&fd);
	return ret;
}

void weft_stats_server_stop(struct weft_service_client *client)
{
	weft_service_leave(client);
	weft_fd_close(&client->data_fd);
}

/* Returns the error that explains why @pid has no statistics socket in this network namespace. */
static int no_server_error(pid_t pid)
{
	const ino_t theirs = namespace_of(pid, "net");

	if (kill(pid, 0))
		return errno == ESRCH ? -ESRCH : -FI_EACCES;
	return theirs && theirs != namespace_of(0, "net") ? -FI_ENETUNREACH : -FI_ENOENT;
}

static int connect_server(int socket, pid_t pid)
{
	pid_t listener;
	int ret;

	/*
	 * Allow descriptors to be passed now: the response may arrive before the server's
	 * credentials are checked.
	 */
	weft_unix_accept_fds(socket);
	ret = weft_unix_connect(socket, socket_name(pid));
	if (ret == -ECONNREFUSED)
		return no_server_error(pid);
	if (ret)
		return ret == -EAGAIN ? -FI_EBUSY : ret;
	ret = weft_peercred_same_user(socket, &listener);
	if (ret)
		return ret;
	return listener == pid ? 0 : no_server_error(pid);
}

static int await_response(int socket, pid_t pid, uint64_t deadline)
{
	struct pollfd ready = { .fd = socket, .events = POLLIN };

	while (poll(&ready, 1, 100) <= 0) {
		if (weft_process_stopped(pid))
			return -FI_EOPBADSTATE;
		if (weft_now() >= deadline)
			return -FI_ETIMEDOUT;
	}
	return 0;
}

/* Receives the response. Returns its memfd, or a negative errno. */
static int recv_response(int socket)
{
	int32_t error = 0;
	WEFT_SCM_RIGHTS_BUF(1) rights;
	struct iovec iov = { &error, sizeof(error) };
	struct msghdr msg = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = CMSG_LEN(sizeof(int)),
	};
	ssize_t len;
	int fd = -EPROTO;

	weft_fds_lock();
	len = recvmsg(socket, &msg, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (len >= 0)
		weft_scm_rights_get(&msg, &fd, 1);
	weft_fds_unlock();
	if (fd >= 0)
		return fd;
	if (len <= 0)
		return -FI_ECONNRESET;
	if (msg.msg_flags & MSG_CTRUNC)
		return -FI_EMFILE;
	return error > 0 && error <= ERRNO_MAX ? -error : fd;
}

static int read_snapshot(int fd, struct weft_stats_snapshot *snapshot)
{
	struct stat file;

	if (fstat(fd, &file) || !S_ISREG(file.st_mode) || file.st_size > SNAPSHOT_MAX)
		return -EPROTO;
	snapshot->len = (size_t)file.st_size;
	snapshot->bytes = malloc(snapshot->len + 1);
	if (!snapshot->bytes)
		return -FI_ENOMEM;
	return pread(fd, snapshot->bytes, snapshot->len, 0) == file.st_size ? 0 : -EPROTO;
}

static int query_once(pid_t pid, struct weft_stats_snapshot *snapshot, uint64_t deadline)
{
	int socket = weft_unix_socket();
	int ret = socket < 0 ? socket : connect_server(socket, pid);
	int fd;

	*snapshot = (struct weft_stats_snapshot){ 0 };
	/* A stopped process's backlog fills up with the connections of clients that gave up. */
	if (ret == -FI_EBUSY && weft_process_stopped(pid))
		ret = -FI_EOPBADSTATE;
	if (!ret)
		ret = await_response(socket, pid, deadline);
	fd = ret ? ret : recv_response(socket);
	ret = fd < 0 ? fd : read_snapshot(fd, snapshot);
	weft_fd_close(&fd);
	weft_fd_close(&socket);
	return ret;
}

int weft_stats_query(pid_t pid, struct weft_stats_snapshot *snapshot)
{
	const uint64_t deadline = weft_now() + QUERY_TIMEOUT;

	/*
	 * Retry on ETOOMANYREFS: the kernel limits a user's descriptors in flight, and the shortage
	 * is transient.
	 */
	for (;; weft_sleep_ns(RETRY_PAUSE)) {
		const int ret = query_once(pid, snapshot, deadline);

		if (ret != -ETOOMANYREFS || weft_now() >= deadline)
			return ret;
	}
}
