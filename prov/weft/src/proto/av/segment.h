/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A shared AV segment: memory that the processes of one user find by name, with a lock that is
 * released when its holder dies.
 *
 * The memory is a System V segment without a key, marked for removal as soon as it is attached. So
 * the kernel frees it when its last process detaches or dies, and there is no name that another
 * user could take first. To open a segment, a process searches the kernel's list for segments that
 * its own user created.
 *
 * Trust:   the user's other processes can write every byte.
 * Threads: the caller serializes the calls on one struct weft_av_segment.
 * Memory:  a forked child does not inherit the mappings, and must not call these functions.
 */
#ifndef WEFT_PROTO_AV_SEGMENT_H
#define WEFT_PROTO_AV_SEGMENT_H

#include "base/compiler.h"

#define WEFT_AV_SEGMENT_NAME_MAX 255
/* The usable bytes of a segment. They start as zeros, and only touched pages take memory. */
#define WEFT_AV_SEGMENT_BYTES ((size_t)92 << 20)

/* A segment's name. Names are compared with memcmp(), so unused bytes must be zero. */
struct weft_av_segment_name {
	uint64_t host; /* the host id */
	uint64_t is_digest; /* text is a digest; keeps a plain name from imitating one */
	char text[WEFT_AV_SEGMENT_NAME_MAX + 1];
};

struct weft_av_segment {
	struct weft_av_segment_header *header;
	void *bytes; /* the WEFT_AV_SEGMENT_BYTES after the header */
	/*
	 * A writer's own small segment, which exists as long as the writer's process does. The lock
	 * stores the id of its holder's token. NULL for a reader.
	 */
	void *token;
	int token_id;
};

/*
 * Attaches the segment with @name, which a writer creates if it does not exist. Returns 0 or a
 * negative error: -FI_ENOENT if a reader finds no segment.
 */
int weft_av_segment_open(struct weft_av_segment *segment, const struct weft_av_segment_name *name,
			 bool writer);
void weft_av_segment_close(const struct weft_av_segment *segment);

/* Takes the writers' lock. Returns 0, or -FI_ETIMEDOUT if a live process holds it for 10 s. */
int weft_av_segment_lock(const struct weft_av_segment *segment);
void weft_av_segment_unlock(const struct weft_av_segment *segment);

#endif
