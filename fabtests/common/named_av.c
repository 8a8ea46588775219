/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/named_av.h"

#include <sched.h>
#include <sys/shm.h>

#include "common/system.h"

#define LOOPBACK_NET 0x7f000000U
#define PORTS 50000

void named_av_team(int size)
{
	enter_namespaces(CLONE_NEWIPC);
	team(size);
}

size_t count_segments(void)
{
	struct shm_info totals;

	CHECK(shmctl(0, SHM_INFO, (struct shmid_ds *)&totals) >= 0);
	return (size_t)totals.used_ids;
}

struct node numbered_node(const char *key)
{
	return node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN, .auth_key = key });
}

int named_av_try_open(const struct node *node, const char *name, uint64_t flags, struct fid_av **av)
{
	struct fi_av_attr attr = { .name = name, .flags = flags };

	return fi_av_open(node->domain, &attr, av, NULL);
}

struct fid_av *named_av_open(const struct node *node, uint64_t flags)
{
	struct fid_av *av;

	OK(named_av_try_open(node, AV_NAME, flags, &av));
	return av;
}

/* Encodes @number in both the IP address and the port, so that a torn address can be detected. */
struct sockaddr_in numbered_addr(uint32_t number)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons((uint16_t)(1 + number % PORTS)),
				     .sin_addr.s_addr = htonl(LOOPBACK_NET | number) };
}

fi_addr_t insert_numbered(struct fid_av *av, uint32_t number)
{
	const struct sockaddr_in addr = numbered_addr(number);
	fi_addr_t index;

	EQUAL(fi_av_insert(av, &addr, 1, &index, 0, NULL), 1);
	return index;
}

int64_t number_at(struct fid_av *av, fi_addr_t index)
{
	struct sockaddr_in addr;
	const int ret = fi_av_lookup(av, index, &addr, &(size_t){ sizeof(addr) });
	uint32_t number;

	if (ret == -FI_EINVAL)
		return -1;
	OK(ret);
	number = ntohl(addr.sin_addr.s_addr) ^ LOOPBACK_NET;
	EQUAL(addr.sin_port, numbered_addr(number).sin_port);
	return number;
}
