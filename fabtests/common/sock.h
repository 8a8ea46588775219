/* SPDX-License-Identifier: BSD-2-Clause */
/* Uses socket endpoints as a program with a poll() loop would. Any failure ends the test. */
#ifndef WEFT_COMMON_SOCK_H
#define WEFT_COMMON_SOCK_H

#include <poll.h>

#include "common/node.h"

/* Returns the endpoint's pollable descriptor, which the first call creates. */
int sock_fd(struct fid_ep *ep);
/* Polls the endpoint's descriptor for @events, and returns revents. */
int sock_poll(struct fid_ep *ep, int events, int timeout_ms);

/*
 * sock_send() and sock_recv() sleep until the descriptor is ready, and then make one call, which
 * must not return -FI_EAGAIN. They return that call's result.
 */
ssize_t sock_send(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to);
ssize_t sock_recv(struct fid_ep *ep, void *buf, size_t len);
/* fi_recvmsg() for one buffer. It does not block. */
ssize_t sock_recv_flags(struct fid_ep *ep, void *buf, size_t len, uint64_t flags);

/*
 * Two ranks send a number back and forth, sleeping in poll() for each. Fails if wake-ups are lost.
 */
void sock_ping_pong(struct fid_ep *ep);

#endif
