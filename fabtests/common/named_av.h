/* SPDX-License-Identifier: BSD-2-Clause */
/* Named address vectors, filled with numbered addresses to which nothing is ever sent. */
#ifndef WEFT_COMMON_NAMED_AV_H
#define WEFT_COMMON_NAMED_AV_H

#include <netinet/in.h>

#include "common/node.h"

#define AV_NAME "the team's addresses"

/* Forks a team in a new IPC namespace, so that it sees only its own System V shared memory. */
void named_av_team(int size);
size_t count_segments(void);

/*
 * Opens an FI_SOCKADDR_IN node whose own address vector has no name. @key is its auth key, or NULL.
 */
struct node numbered_node(const char *key);
int named_av_try_open(const struct node *node, const char *name, uint64_t flags,
		      struct fid_av **av);
struct fid_av *named_av_open(const struct node *node, uint64_t flags);

struct sockaddr_in numbered_addr(uint32_t number);
fi_addr_t insert_numbered(struct fid_av *av, uint32_t number);
/* Returns the number of the address at @index, or -1 if that entry is free. */
int64_t number_at(struct fid_av *av, fi_addr_t index);

#endif
