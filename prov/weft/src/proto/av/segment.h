/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory that the processes of one user find by name, and a lock on it that a death releases.
 *
 * It is a System V segment with no key, marked for removal as soon as it is attached. So the kernel
 * frees it with its last user, however that ends, and there is no name for anybody to take first.
 * Openers search the kernel's list for segments that their own user created.
 *
 * Trust:   the user's other processes can write every byte.
 * Threads: the caller serializes the calls on one struct weft_av_segment.
 * Fork:    a child has none of it mapped, and makes no call on it.
 */
#ifndef WEFT_PROTO_AV_SEGMENT_H
#define WEFT_PROTO_AV_SEGMENT_H

#include "base/compiler.h"

#define WEFT_AV_SEGMENT_NAME_MAX 255
/* What each holds. It starts as zeros, and only pages that are touched take memory. */
#define WEFT_AV_SEGMENT_BYTES ((size_t)92 << 20)

/* It is compared as bytes. */
struct weft_av_segment_name {
	uint64_t host;
	uint64_t is_digest; /* so that no text can pose as one */
	char text[WEFT_AV_SEGMENT_NAME_MAX + 1];
};

struct weft_av_segment {
	struct weft_av_segment_header *header;
	void *bytes;
	/* A writer's own small segment. The lock holds its id, which is valid while we live. */
	void *token;
	int token_id;
};

/* Only a writer creates it: a reader gets -FI_ENOENT. */
int weft_av_segment_open(struct weft_av_segment *segment, const struct weft_av_segment_name *name,
			 bool writer);
void weft_av_segment_close(const struct weft_av_segment *segment);

/* For writers. -FI_ETIMEDOUT if a process that lives keeps the lock for long. */
int weft_av_segment_lock(const struct weft_av_segment *segment);
void weft_av_segment_unlock(const struct weft_av_segment *segment);

#endif
