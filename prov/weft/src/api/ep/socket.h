/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_SOCK_STREAM and FI_EP_SOCK_DGRAM: the calls and attributes that set them apart. */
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

/* Whether @info names a socket type, and that version of the API has none. */
static inline bool weft_socket_type_removed(const struct fi_info *info, uint32_t version)
{
	return weft_is_socket_info(info) && FI_MAJOR(version) > 1;
}

/* Those that can be defaults for one side. */
static inline uint64_t weft_socket_op_flags(uint64_t side)
{
	return side == FI_SEND ? FI_INJECT | FI_INJECT_COMPLETE : 0;
}

/* A field of @hints that other types could meet and a socket cannot; or NULL. */
const char *weft_socket_unsupported(const struct fi_info *hints);
/* Takes out of a description what a socket lacks. */
void weft_socket_adjust_info(struct fi_info *info);

/* Gives a new handle of a socket endpoint its data calls. */
void weft_socket_set_ops(struct weft_ep_handle *handle);
/* FI_GETWAIT and FI_GETWAITOBJ, with the control mutex held. */
int weft_socket_control(struct weft_ep *ep, int command, void *arg);
/* fi_getpeer() for datagrams. */
int weft_socket_getpeer(struct weft_api_ep *ep, void *bytes, size_t *len);

#endif
