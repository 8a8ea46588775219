/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ibpkeycon statements of the running SELinux policy. The kernel has no call that gives a
 * PKey's label, so they are taken from its copy of the whole policy.
 *
 * Threads: inside weft_library_enter().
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

/* @list starts empty. Returns 0, or a negative errno and leaves it so. */
int weft_ibpkeys_read(struct weft_ibpkeys *list);
void weft_ibpkeys_free(struct weft_ibpkeys *list);

/*
 * Walks the rules that label @pkey, from a NULL @after until it returns NULL. As in the kernel,
 * only the first that matches counts in each subnet.
 */
const struct weft_ibpkey *weft_ibpkeys_next(const struct weft_ibpkeys *list, uint16_t pkey,
					    const struct weft_ibpkey *after);

#endif
