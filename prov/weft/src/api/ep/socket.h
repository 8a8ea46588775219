/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls and attributes specific to FI_EP_SOCK_STREAM and FI_EP_SOCK_DGRAM endpoints. */
#ifndef WEFT_API_EP_SOCKET_H
#define WEFT_API_EP_SOCKET_H

#include "api/compat.h"
#include "api/objects.h"

static inline bool weft_is_socket_type(enum fi_ep_type type)
{
	return type == WEFT_EP_SOCK_STREAM || type == WEFT_EP_SOCK_DGRAM;
}

static inline bool weft_is_socket_info(const struct fi_info *info)
{
	return info->ep_attr && weft_is_socket_type(info->ep_attr->type);
}

/* Returns whether @info asks for a socket type with API version 2.0 or later, which has none. */
static inline bool weft_socket_type_removed(const struct fi_info *info, uint32_t version)
{
	return weft_is_socket_info(info) && FI_MAJOR(version) > 1;
}

/* Returns the op_flags that a socket endpoint allows as defaults for @side. */
static inline uint64_t weft_socket_op_flags(uint64_t side)
{
	return side == FI_SEND ? FI_INJECT | FI_INJECT_COMPLETE : 0;
}

/* Returns the name of a field of @hints that only other endpoint types can satisfy, or NULL. */
const char *weft_socket_unsupported(const struct fi_info *hints);
/*
 * Adjusts a result of fi_getinfo() for a socket type: sets its buffering, and clears what it lacks.
 */
void weft_socket_adjust_info(struct fi_info *info);

/* Installs the socket data calls in a new handle. */
void weft_socket_set_ops(struct weft_ep_handle *handle);
/* FI_GETWAIT and FI_GETWAITOBJ on a socket endpoint. Needs the control mutex. */
int weft_socket_control(struct weft_ep *ep, int command, void *arg);
/* fi_getpeer() for FI_EP_SOCK_DGRAM: returns the source of the last datagram received. */
int weft_socket_getpeer(struct weft_api_ep *ep, void *bytes, size_t *len);

#endif
