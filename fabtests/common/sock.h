/* SPDX-License-Identifier: BSD-2-Clause */
/* Using socket endpoints as a program with a poll() loop would. Any failure ends the test. */
#ifndef WEFT_COMMON_SOCK_H
#define WEFT_COMMON_SOCK_H

#include <poll.h>

#include "common/node.h"

/* From the first call on, the endpoint has a descriptor. */
int sock_fd(struct fid_ep *ep);
/* Which of @events come within the time. */
int sock_poll(struct fid_ep *ep, int events, int timeout_ms);

/* Each sleeps until the descriptor is ready, and makes one call, which must not give -FI_EAGAIN. */
ssize_t sock_send(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to);
ssize_t sock_recv(struct fid_ep *ep, void *buf, size_t len);
/* fi_recvmsg() for one buffer. It does not wait. */
ssize_t sock_recv_flags(struct fid_ep *ep, void *buf, size_t len, uint64_t flags);

/* Two ranks pass a number to and fro, and sleep for each. It fails if they are not woken. */
void sock_ping_pong(struct fid_ep *ep);

#endif
