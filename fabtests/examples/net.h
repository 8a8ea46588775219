/* SPDX-License-Identifier: BSD-2-Clause */
/* What the echo server and its client need beyond the calls that sockets have too. */
#ifndef WEFT_EXAMPLES_NET_H
#define WEFT_EXAMPLES_NET_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

struct net {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq; /* reports connection events */
};

/* Ends the program if @ret is an error, and otherwise returns it. */
ssize_t must(ssize_t ret, const char *what);
#define MUST(call) must(call, #call)

/* Takes the place of getaddrinfo(). FI_SOURCE in @flags corresponds to AI_PASSIVE. */
struct net net_open(const char *host, const char *port, uint64_t flags);
void net_close(struct net *net);
/* Takes the place of socket(). On success, *@fd is the descriptor to poll. */
int net_socket(const struct net *net, struct fi_info *info, struct fid_ep **ep, int *fd);

#endif
