/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An iterator over this process's memory mappings (/proc/self/maps), in address order.
 *
 * Speed: from Linux 6.11 each step is one PROCMAP_QUERY ioctl. On older kernels the iterator parses
 * the text of all lower mappings first.
 */
#ifndef WEFT_MEM_MAPS_H
#define WEFT_MEM_MAPS_H

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "base/compiler.h"

/* A page-aligned range of addresses, [start, end). */
struct weft_extent {
	uintptr_t start;
	uintptr_t end;
};

struct weft_mapping {
	struct weft_extent pages;
	/* The entire mapping, of which "pages" is the part iterated over. */
	struct weft_extent whole;
	uint64_t offset; /* file offset of whole.start */
	uint64_t inode; /* inode number; 0 for anonymous memory */
	dev_t device; /* device that holds the inode */
	bool readable;
	bool writable;
	bool shared;
};

struct weft_maps {
	FILE *file;
	struct weft_extent left;
	bool as_text;
	bool failed; /* the maps file could not be read, so the iteration ended early */
};

size_t weft_page_size(void);
/* Returns the pages that contain @range, excluding any beyond the user address space. */
struct weft_extent weft_extent_of(struct iovec range);

void weft_maps_open(struct weft_maps *maps, struct weft_extent within);
/*
 * Stores the next mapping, clipped to the iterator's extent, in *@mapping. Returns false at the end
 * or on failure.
 */
bool weft_maps_next(struct weft_maps *maps, struct weft_mapping *mapping);
void weft_maps_close(const struct weft_maps *maps);

/*
 * Fills @name with the kernel's path for the mapping's file; the path may no longer lead to that
 * file. Returns 0 or a negative errno.
 */
int weft_mapping_path(const struct weft_mapping *mapping, char name[PATH_MAX]);

#endif
