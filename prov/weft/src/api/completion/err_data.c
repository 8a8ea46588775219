/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/completion/err_data.h"

#include <stdio.h>
#include <string.h>

#include "base/checker.h"
#include "mem/nak.h"

#define ADDRESS_START "fi_sockaddr"
#define DOTS "..."
#define TEXT_MAX 192

void weft_err_data_copy_out(const void *data, size_t len, bool is_text, uint8_t *spare,
			    void **err_data, size_t *size)
{
	char *own = size && *size ? *err_data : NULL;
	const size_t given = own ? weft_min(len, *size) : len;
	const size_t marked = weft_min(given, sizeof(DOTS));

	if (size)
		*size = given;
	if (!own) {
		*err_data = len ? memcpy(spare, data, len) : NULL;
		weft_mark_defined(spare, len);
		return;
	}
	memcpy(own, data, given);
	/* Not before the copy: GCC 12 drops a store that even an empty one follows. */
	if (is_text && !given)
		*own = '\0';
	if (is_text && given < len)
		memcpy(own + given - marked, &DOTS[sizeof(DOTS) - marked], marked);
	weft_mark_defined(own, weft_max(given, is_text));
}

const char *weft_api_strerror(int prov_errno, const char *address, char *buf, size_t len)
{
	static _Thread_local char spare[TEXT_MAX];
	const char *text = weft_nak_strerror(prov_errno < 0 ? -prov_errno : prov_errno);
	const bool named = address && !strncmp(address, ADDRESS_START, strlen(ADDRESS_START));

	if (!buf || !len) {
		if (!named)
			return text;
		buf = spare;
		len = sizeof(spare);
	}
	snprintf(buf, len, "%s%s%.*s", text, named ? ": " : "", WEFT_ADDR_MAX - 1,
		 named ? address : "");
	return buf;
}
