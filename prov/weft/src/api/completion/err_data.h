/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The err_data and the text of error entries, for both completion queues and event queues.
 *
 * fi_cq_strerror() is given no length for err_data. So textual err_data in the application's buffer
 * is always terminated: it is empty if the error has none, and ends in "..." if truncated. For an
 * error whose err_data is not text and is empty, the buffer is left untouched.
 */
#ifndef WEFT_API_COMPLETION_ERR_DATA_H
#define WEFT_API_COMPLETION_ERR_DATA_H

#include "proto/ep_types/cm.h"

#define WEFT_ERR_DATA_MAX WEFT_PRIVATE_DATA_MAX
static_assert(WEFT_ERR_DATA_MAX >= WEFT_ADDR_MAX, "it may be an address");

/*
 * Copies @len bytes of @data to an error entry's *@err_data, and sets its err_data_size, *@size.
 * @size is NULL if the application's API version has no such field. If the application supplies no
 * buffer, *@err_data is pointed at a copy in @fallback, which must have room for @len bytes.
 */
void weft_err_data_copy_out(const void *data, size_t len, bool is_text, uint8_t *fallback,
			    void **err_data, size_t *size);

/*
 * Implements fi_cq_strerror() and fi_eq_strerror(): returns the error's text, followed by @address
 * unless that is NULL. Without @buf, the text is valid until the thread's next call.
 */
const char *weft_api_strerror(int prov_errno, const char *address, char *buf, size_t len);

#endif
