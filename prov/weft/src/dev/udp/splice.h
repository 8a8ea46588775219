/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending pages into a connected socket without the kernel's copying them.
 *
 * That also spares it allocating and clearing pages of its own, which can cost more than the copy.
 * MSG_ZEROCOPY would not do: it copies after all when the receiver is a container on the same
 * kernel.
 */
#ifndef WEFT_DEV_UDP_SPLICE_H
#define WEFT_DEV_UDP_SPLICE_H

#include "base/compiler.h"

struct weft_splicer {
	int pipe[2]; /* opened when first needed, and empty between calls */
	bool usable;
};

void weft_splicer_init(struct weft_splicer *splicer);
void weft_splicer_fini(struct weft_splicer *splicer);

/*
 * @bytes lie within 64 KiB that start a page. Returns 0; -EPROTO if the socket may have been left
 * with a part of them; or another error, and then nothing has gone.
 */
int weft_splice(struct weft_splicer *splicer, int socket, const void *bytes, size_t len);

#endif
