/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Passing the shared UMEM's descriptors to another process. The client connects, receives a
 * challenge, answers with a credential, and is sent the layout and the descriptors. All endpoints
 * on the interface accept on the same listening socket.
 *
 * The credential also names the client's socket, so a fake server cannot relay it to a real one.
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

/* Version of these messages, and of everything that the processes share. */
#define REVISION 1
#define BACKLOG 256
/* Hex digits in the name that the kernel gives an autobound Unix socket. */
#define NAME_DIGITS 5

struct client {
	struct weft_list entry;
	uint64_t expected;
	int fd;
};

static struct weft_unix_name server_name(int ifindex)
{
	return weft_unix_name("weft-xdp:%d", ifindex);
}

int weft_fd_server_listen(int ifindex)
{
	return weft_unix_listen(server_name(ifindex), BACKLOG);
}

static int connect_to_server(int ifindex)
{
	const struct weft_unix_name name = server_name(ifindex);
	const int fd = weft_unix_socket();
	int ret;

	if (fd < 0)
		return fd;
	/* Binding with an empty name makes the kernel choose a unique one (autobind). */
	ret = (int)weft_syscall(SYS_bind, fd, &name.addr, sizeof(sa_family_t), 0, 0, 0);
	if (!ret)
		ret = (int)weft_syscall(SYS_connect, fd, &name.addr, name.len, 0, 0, 0);
	return weft_fd_close_on_error(fd, ret);
}

bool weft_fd_server_exists(int ifindex)
{
	int fd = connect_to_server(ifindex);
	const bool exists = fd >= 0 || fd == -EAGAIN;

	weft_fd_close(&fd);
	return exists;
}

static bool is_same_user(int fd)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) || peer.uid != geteuid())
		return false;
	weft_unix_accept_fds(fd);
	return true;
}

/*
 * Combines @challenge with the name of the client's socket into the value that the credential must
 * carry. @getname_syscall is getsockname on the client, and getpeername on the server. Returns
 * false if the socket is not autobound.
 */
static bool bind_challenge(int fd, long getname_syscall, uint64_t challenge, uint64_t *expected)
{
	struct sockaddr_un name = { 0 };
	socklen_t len = sizeof(name);

	if (weft_syscall(getname_syscall, fd, &name, &len, 0, 0, 0) || *name.sun_path ||
	    len != offsetof(struct sockaddr_un, sun_path) + 1 + NAME_DIGITS ||
	    strspn(name.sun_path + 1, "0123456789abcdef") != NAME_DIGITS)
		return false;
	*expected = challenge << 4 * NAME_DIGITS | strtoul(name.sun_path + 1, NULL, 16);
	return true;
}

static int receive_blocking(int fd, struct weft_fd_msg fd_msg, uint64_t deadline)
{
	for (;;) {
		const int ret = weft_fd_msg_receive(fd, fd_msg, 0);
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

static struct weft_fd_msg fds_message(struct weft_shared_umem *shared)
{
	return (struct weft_fd_msg){ &shared->layout, sizeof(shared->layout), shared->fds,
				     WEFT_SHARED_FDS };
}

static int client_handshake(struct weft_shared_umem *shared, int fd, uint64_t deadline)
{
	uint64_t words[2] = { 0 }, expected;
	int credential,
		ret = receive_blocking(fd, (struct weft_fd_msg){ words, sizeof(words), NULL, 0 },
				       deadline);

	if (ret || words[0] != REVISION ||
	    !bind_challenge(fd, SYS_getsockname, words[1], &expected))
		return ret ? ret : -EPROTO;
	credential = weft_xdp_credential(expected);
	if (credential < 0)
		return credential;
	ret = weft_fd_msg_send(fd, (struct weft_fd_msg){ words, 1, &credential, 1 }, deadline);
	weft_fd_close(&credential);
	return ret ? ret : receive_blocking(fd, fds_message(shared), deadline);
}

int weft_fd_server_fetch(struct weft_shared_umem *shared, int ifindex, uint64_t deadline)
{
	int fd = connect_to_server(ifindex);
	int ret = fd;

	if (fd >= 0)
		ret = is_same_user(fd) ? client_handshake(shared, fd, deadline) : -EUSERS;
	weft_fd_close(&fd);
	if (!ret && (shared->layout.ifindex != ifindex || !weft_umem_layout_valid(&shared->layout)))
		ret = -EPROTO;
	if (ret == -ECONNREFUSED || ret == -ECONNRESET)
		return -EAGAIN;
	return ret == -EPROTO ? -EUSERS : ret;
}

static void drop_client(struct weft_shared_umem *shared, struct client *client)
{
	weft_epoll_set(shared->epoll_fd, EPOLL_CTL_DEL, client->fd, 0, NULL);
	weft_fd_close(&client->fd);
	weft_list_remove(&client->entry);
	free(client);
}

static void send_challenge(struct weft_shared_umem *shared, int fd)
{
	uint64_t words[2] = { REVISION, weft_random() }, expected = 0;
	struct client *client = is_same_user(fd) && bind_challenge(fd, SYS_getpeername, words[1],
								   &expected) ?
					malloc(sizeof(*client)) :
					NULL;

	if (!client) {
		weft_fd_close(&fd);
		return;
	}
	*client = (struct client){ .expected = expected, .fd = fd };
	weft_list_append(&shared->clients, &client->entry);
	if (weft_epoll_set(shared->epoll_fd, EPOLL_CTL_ADD, fd, EPOLLIN, shared->context) ||
	    weft_fd_msg_send(fd, (struct weft_fd_msg){ words, sizeof(words), NULL, 0 }, 0))
		drop_client(shared, client);
}

static void check_credential(struct weft_shared_umem *shared, struct client *client)
{
	int credential = -1;
	uint8_t byte;
	const int ret = weft_fd_msg_receive(client->fd,
					    (struct weft_fd_msg){ &byte, 1, &credential, 1 }, 0);

	if (ret == -EAGAIN)
		return;
	/*
	 * The service thread must not block. If the send fails, the client sees a disconnect and
	 * retries.
	 */
	if (!ret && weft_xdp_credential_valid(credential, client->expected))
		weft_fd_msg_send(client->fd, fds_message(shared), 0);
	weft_fd_close(&credential);
	drop_client(shared, client);
}

void weft_fd_server_progress(struct weft_shared_umem *shared)
{
	weft_list_each(node, &shared->clients)
		check_credential(shared, weft_container(node, struct client, entry));
	for (int i = 0; i <= BACKLOG; i++) {
		const int fd = WEFT_FD((int)syscall(SYS_accept4, shared->fds[WEFT_SHARED_LISTENER],
						    NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

		if (fd < 0)
			return;
		send_challenge(shared, fd);
	}
}

void weft_fd_server_drop_clients(struct weft_shared_umem *shared)
{
	weft_list_each(node, &shared->clients)
		drop_client(shared, weft_container(node, struct client, entry));
}
