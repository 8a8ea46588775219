/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The mappings of this process, in order of address.
 *
 * Speed: from Linux 6.11 each step is one query. Before that it reads through all lower mappings.
 */
#ifndef WEFT_MEM_MAPS_H
#define WEFT_MEM_MAPS_H

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "base/compiler.h"

/* Whole pages. */
struct weft_extent {
	uintptr_t start;
	uintptr_t end;
};

struct weft_mapping {
	struct weft_extent pages;
	struct weft_extent whole; /* before it was cut */
	uint64_t offset; /* in its file, of the whole */
	uint64_t inode; /* 0 unless it has a file */
	dev_t device; /* of the inode */
	bool readable;
	bool writable;
	bool shared;
};

struct weft_maps {
	FILE *file;
	struct weft_extent left;
	bool as_text;
	bool failed; /* the kernel would not tell, so the walk ended early */
};

size_t weft_page_size(void);
/* The pages that hold @range, less any that lie beyond what a process can map. */
struct weft_extent weft_extent_of(struct iovec range);

void weft_maps_open(struct weft_maps *maps, struct weft_extent within);
/* Gives the next mapping, cut to the extent. */
bool weft_maps_next(struct weft_maps *maps, struct weft_mapping *mapping);
void weft_maps_close(const struct weft_maps *maps);

/* The kernel's name for its file, which may no longer lead there. Returns 0 or a negative errno. */
int weft_mapping_path(const struct weft_mapping *mapping, char name[PATH_MAX]);

#endif
