/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ibpkeycon statements of the running SELinux policy. No kernel call returns a PKey's label, so
 * they are parsed from the kernel's copy of the whole policy.
 *
 * Threads: call inside weft_library_enter().
 */
#ifndef WEFT_SECURITY_KEYS_IBPKEY_H
#define WEFT_SECURITY_KEYS_IBPKEY_H
#include "base/compiler.h"

struct weft_ibpkey {
	uint64_t subnet;
	int low;
	int high;
	char *label;
};

struct weft_ibpkeys {
	struct weft_ibpkey *rules; /* in the policy's order */
	size_t count;
};

/* Fills @list, which must be empty. Returns 0, or a negative errno and leaves @list empty. */
int weft_ibpkeys_read(struct weft_ibpkeys *list);
void weft_ibpkeys_free(struct weft_ibpkeys *list);

/*
 * Returns the next rule after @after that labels @pkey (the first if @after is NULL), or NULL at
 * the end. As in the kernel, only the first matching rule of each subnet counts.
 */
const struct weft_ibpkey *weft_ibpkeys_next(const struct weft_ibpkeys *list, uint16_t pkey,
					    const struct weft_ibpkey *after);

#endif
