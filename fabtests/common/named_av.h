/* SPDX-License-Identifier: BSD-2-Clause */
/* Named address vectors, filled with numbered addresses to which nothing is ever sent. */
#ifndef WEFT_COMMON_NAMED_AV_H
#define WEFT_COMMON_NAMED_AV_H

#include <netinet/in.h>

#include "common/node.h"

#define AV_NAME "the team's addresses"

/* Forks a team that has all System V shared memory to itself. */
void named_av_team(int size);
size_t count_segments(void);

/* A node for numbered addresses, whose own address vector has no name. @key may be NULL. */
struct node numbered_node(const char *key);
int named_av_try_open(const struct node *node, const char *name, uint64_t flags,
		      struct fid_av **av);
struct fid_av *named_av_open(const struct node *node, uint64_t flags);

struct sockaddr_in numbered_addr(uint32_t number);
fi_addr_t insert_numbered(struct fid_av *av, uint32_t number);
/* -1 if the entry is free. */
int64_t number_at(struct fid_av *av, fi_addr_t index);

#endif
