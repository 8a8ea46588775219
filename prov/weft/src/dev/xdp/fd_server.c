/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a process gets into a site: it connects, is given a challenge, answers with a credential, and
 * is sent the plan and the descriptors. All members listen on the one socket.
 *
 * The credential also names the caller's socket, so whoever poses as a door cannot pass one on.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/unix.h"
#include "base/syscall.h"
#include "dev/xdp/fd_msg.h"
#include "dev/xdp/shared_umem.h"

/* Of the messages, and of all that members share. */
#define REVISION 1
#define BACKLOG 256
/* Of the names that the kernel chooses. */
#define NAME_DIGITS 5

struct caller {
	struct weft_list link;
	uint64_t answer;
	int fd;
};

static struct weft_unix_name name_of(int index)
{
	return weft_unix_name("weft-xdp:%d", index);
}

int weft_door_make(int index)
{
	return weft_unix_listen(name_of(index), BACKLOG);
}

static int reach(int index)
{
	const struct weft_unix_name name = name_of(index);
	const int fd = weft_unix_socket();
	int ret;

	if (fd < 0)
		return fd;
	/* Given no name, the kernel chooses one. */
	ret = (int)weft_syscall(SYS_bind, fd, &name.addr, sizeof(sa_family_t), 0, 0, 0);
	if (!ret)
		ret = (int)weft_syscall(SYS_connect, fd, &name.addr, name.len, 0, 0, 0);
	return weft_fd_unless(fd, ret);
}

bool weft_door_exists(int index)
{
	int fd = reach(index);
	const bool exists = fd >= 0 || fd == -EAGAIN;

	weft_fd_close(&fd);
	return exists;
}

static bool trust(int fd)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) || peer.uid != geteuid())
		return false;
	weft_unix_trust(fd);
	return true;
}

/* What the credential must say. @call is the system call that gives the caller's name. */
static bool find_answer(int fd, long call, uint64_t challenge, uint64_t *answer)
{
	struct sockaddr_un name = { 0 };
	socklen_t len = sizeof(name);

	if (weft_syscall(call, fd, &name, &len, 0, 0, 0) || *name.sun_path ||
	    len != offsetof(struct sockaddr_un, sun_path) + 1 + NAME_DIGITS ||
	    strspn(name.sun_path + 1, "0123456789abcdef") != NAME_DIGITS)
		return false;
	*answer = challenge << 4 * NAME_DIGITS | strtoul(name.sun_path + 1, NULL, 16);
	return true;
}

static int await(int fd, struct weft_parcel parcel, uint64_t deadline)
{
	for (;;) {
		const int ret = weft_parcel_receive(fd, parcel, 0);
		const uint64_t now = weft_now();
		struct pollfd readable = { .fd = fd, .events = POLLIN };
		struct timespec left;

		if (ret != -EAGAIN)
			return ret;
		if (now >= deadline)
			return -ETIMEDOUT;
		left = weft_timespec(deadline - now);
		weft_syscall(SYS_ppoll, &readable, 1, &left, NULL, 0, 0);
	}
}

static struct weft_parcel welcome(struct weft_site *site)
{
	return (struct weft_parcel){ &site->plan, sizeof(site->plan), site->fds, WEFT_SITE_FDS };
}

static int converse(struct weft_site *site, int fd, uint64_t deadline)
{
	uint64_t words[2] = { 0 }, answer;
	int credential,
		ret = await(fd, (struct weft_parcel){ words, sizeof(words), NULL, 0 }, deadline);

	if (ret || words[0] != REVISION || !find_answer(fd, SYS_getsockname, words[1], &answer))
		return ret ? ret : -EPROTO;
	credential = weft_xdp_credential(answer);
	if (credential < 0)
		return credential;
	ret = weft_parcel_send(fd, (struct weft_parcel){ words, 1, &credential, 1 }, deadline);
	weft_fd_close(&credential);
	return ret ? ret : await(fd, welcome(site), deadline);
}

int weft_door_knock(struct weft_site *site, int index, uint64_t deadline)
{
	int fd = reach(index);
	int ret = fd;

	if (fd >= 0)
		ret = trust(fd) ? converse(site, fd, deadline) : -EUSERS;
	weft_fd_close(&fd);
	if (!ret && (site->plan.index != index || !weft_plan_valid(&site->plan)))
		ret = -EPROTO;
	if (ret == -ECONNREFUSED || ret == -ECONNRESET)
		return -EAGAIN;
	return ret == -EPROTO ? -EUSERS : ret;
}

static void drop(struct weft_site *site, struct caller *caller)
{
	weft_epoll_set(site->watcher, EPOLL_CTL_DEL, caller->fd, 0, NULL);
	weft_fd_close(&caller->fd);
	weft_list_remove(&caller->link);
	free(caller);
}

static void greet(struct weft_site *site, int fd)
{
	uint64_t words[2] = { REVISION, weft_random() }, answer = 0;
	struct caller *caller = trust(fd) && find_answer(fd, SYS_getpeername, words[1], &answer) ?
					malloc(sizeof(*caller)) :
					NULL;

	if (!caller) {
		weft_fd_close(&fd);
		return;
	}
	*caller = (struct caller){ .answer = answer, .fd = fd };
	weft_list_append(&site->callers, &caller->link);
	if (weft_epoll_set(site->watcher, EPOLL_CTL_ADD, fd, EPOLLIN, site->context) ||
	    weft_parcel_send(fd, (struct weft_parcel){ words, sizeof(words), NULL, 0 }, 0))
		drop(site, caller);
}

static void hear(struct weft_site *site, struct caller *caller)
{
	int credential = -1;
	uint8_t byte;
	const int ret = weft_parcel_receive(caller->fd,
					    (struct weft_parcel){ &byte, 1, &credential, 1 }, 0);

	if (ret == -EAGAIN)
		return;
	/*
	 * The service thread must not wait. If this fails, the caller sees a hang-up and retries.
	 */
	if (!ret && weft_xdp_credential_valid(credential, caller->answer))
		weft_parcel_send(caller->fd, welcome(site), 0);
	weft_fd_close(&credential);
	drop(site, caller);
}

void weft_door_answer(struct weft_site *site)
{
	weft_list_each(node, &site->callers)
		hear(site, weft_container(node, struct caller, link));
	for (int i = 0; i <= BACKLOG; i++) {
		const int fd = WEFT_FD((int)syscall(SYS_accept4, site->fds[WEFT_SITE_DOOR], NULL,
						    NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

		if (fd < 0)
			return;
		greet(site, fd);
	}
}

void weft_door_dismiss(struct weft_site *site)
{
	weft_list_each(node, &site->callers)
		drop(site, weft_container(node, struct caller, link));
}
