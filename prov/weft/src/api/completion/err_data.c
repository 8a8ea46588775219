/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/completion/err_data.h"

#include <stdio.h>
#include <string.h>

#include "base/checker.h"
#include "mem/nak.h"

#define ADDRESS_PREFIX "fi_sockaddr"
#define DOTS "..."
#define TEXT_MAX 192

void weft_err_data_copy_out(const void *data, size_t len, bool is_text, uint8_t *fallback,
			    void **err_data, size_t *size)
{
	char *app_buf = size && *size ? *err_data : NULL;
	const size_t copied = app_buf ? weft_min(len, *size) : len;
	const size_t dots_len = weft_min(copied, sizeof(DOTS));

	if (size)
		*size = copied;
	if (!app_buf) {
		*err_data = len ? memcpy(fallback, data, len) : NULL;
		weft_mark_defined(fallback, len);
		return;
	}
	memcpy(app_buf, data, copied);
	/*
	 * This store must follow the memcpy(): GCC 12 drops it if even a zero-length copy comes
	 * after it.
	 */
	if (is_text && !copied)
		*app_buf = '\0';
	if (is_text && copied < len)
		memcpy(app_buf + copied - dots_len, &DOTS[sizeof(DOTS) - dots_len], dots_len);
	weft_mark_defined(app_buf, weft_max(copied, is_text));
}

const char *weft_api_strerror(int prov_errno, const char *address, char *buf, size_t len)
{
	static _Thread_local char fallback[TEXT_MAX];
	const char *text = weft_nak_strerror(prov_errno < 0 ? -prov_errno : prov_errno);
	const bool has_address = address &&
				 !strncmp(address, ADDRESS_PREFIX, strlen(ADDRESS_PREFIX));

	if (!buf || !len) {
		if (!has_address)
			return text;
		buf = fallback;
		len = sizeof(fallback);
	}
	snprintf(buf, len, "%s%s%.*s", text, has_address ? ": " : "", WEFT_ADDR_MAX - 1,
		 has_address ? address : "");
	return buf;
}
