/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The err_data of error entries, and their text, for completion queues and event queues alike.
 *
 * fi_cq_strerror() is given no length. So whatever stands for text in a caller's buffer is always
 * terminated: it is empty if the error has none, and ends in dots if it was cut short. An error
 * that is never told with text, and has no data, leaves the buffer alone.
 */
#ifndef WEFT_API_COMPLETION_ERR_DATA_H
#define WEFT_API_COMPLETION_ERR_DATA_H

#include "proto/ep_types/cm.h"

#define WEFT_ERR_DATA_MAX WEFT_CM_DATA_MAX
static_assert(WEFT_ERR_DATA_MAX >= WEFT_ADDR_MAX, "it may be an address");

/*
 * Fills in an entry's err_data and err_data_size. @size is NULL if the caller's API version has
 * none. A caller that brings no buffer is lent @spare, which has room for @len.
 */
void weft_err_data_copy_out(const void *data, size_t len, bool is_text, uint8_t *fallback,
			    void **err_data, size_t *size);

/* @address may be NULL. With no @buf, the text lasts until the thread's next call. */
const char *weft_api_strerror(int prov_errno, const char *address, char *buf, size_t len);

#endif
