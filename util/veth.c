/* SPDX-License-Identifier: BSD-2-Clause */
#include "veth.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sched.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define NAME "trial"
#define CARRIER_MS 5000

/*
 * An RTM_NEWLINK request for a veth pair. Each nested attribute extends to the end of the request.
 */
struct request {
	struct nlmsghdr header;
	struct ifinfomsg near;
	struct rtattr near_name;
	char near_text[8];
	struct rtattr info, kind;
	char kind_text[8];
	struct rtattr data, peer;
	struct ifinfomsg far;
	struct rtattr far_name;
	char far_text[8];
	struct rtattr place;
	int namespace;
};

#define REST(member) (sizeof(struct request) - offsetof(struct request, member))

static int add_pair(int far)
{
	const struct request request = {
		.header = { .nlmsg_len = sizeof(request),
			    .nlmsg_type = RTM_NEWLINK,
			    .nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK },
		.near_name = { RTA_LENGTH(sizeof(NAME)), IFLA_IFNAME },
		.near_text = NAME,
		.info = { REST(info), IFLA_LINKINFO },
		.kind = { RTA_LENGTH(sizeof("veth")), IFLA_INFO_KIND },
		.kind_text = "veth",
		.data = { REST(data), IFLA_INFO_DATA },
		.peer = { REST(peer), VETH_INFO_PEER },
		.far_name = { RTA_LENGTH(sizeof(NAME)), IFLA_IFNAME },
		.far_text = NAME,
		.place = { REST(place), IFLA_NET_NS_FD },
		.namespace = far,
	};
	struct {
		struct nlmsghdr header;
		int error;
	} reply = { 0 };
	const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0 ||
	    recv(fd, &reply, sizeof(reply), 0) < 0)
		reply.error = -errno;
	close(fd);
	return reply.error;
}

/* Moves the process into a new network namespace. Returns a socket there, or a negative errno. */
static int enter_new_netns(void)
{
	const int fd = unshare(CLONE_NEWNET) ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

static int bring_up(int fd, const char *ip)
{
	const struct sockaddr_in name = { .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(ip) };
	struct ifreq address = { .ifr_name = NAME };
	struct ifreq flags = { .ifr_name = NAME, .ifr_flags = IFF_UP };

	memcpy(&address.ifr_addr, &name, sizeof(name));
	return ioctl(fd, SIOCSIFADDR, &address) || ioctl(fd, SIOCSIFFLAGS, &flags) ? -errno : 0;
}

/* Waits for IFF_RUNNING, which the kernel sets asynchronously after the carrier comes up. */
static int await_carrier(int fd)
{
	struct ifreq flags = { .ifr_name = NAME };

	for (int i = 0; i < CARRIER_MS; i++) {
		if (ioctl(fd, SIOCGIFFLAGS, &flags))
			return -errno;
		if (flags.ifr_flags & IFF_RUNNING)
			return 0;
		usleep(1000);
	}
	return -ENETDOWN;
}

static int connect_namespaces(int near_socket, int far_socket, int far)
{
	int ret = add_pair(far);

	if (!ret)
		ret = bring_up(near_socket, VETH_NEAR);
	if (!ret)
		ret = bring_up(far_socket, VETH_FAR);
	if (!ret)
		ret = await_carrier(near_socket);
	return ret ? ret : await_carrier(far_socket);
}

int veth_build(void)
{
	const int far_socket = enter_new_netns();
	int far, near_socket, ret;

	if (far_socket < 0)
		return far_socket;
	far = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	near_socket = far < 0 ? -errno : enter_new_netns();
	ret = near_socket < 0 ? near_socket : connect_namespaces(near_socket, far_socket, far);
	close(near_socket);
	close(far_socket);
	if (ret)
		close(far);
	return ret ? ret : far;
}
