/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/maps.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define USER_END (UINT64_C(1) << 63)

/* PROCMAP_QUERY of <linux/fs.h>, which older headers lack. */
struct query {
	uint64_t size;
	uint64_t flags;
	uint64_t address;
	uint64_t start;
	uint64_t end;
	uint64_t rights;
	uint64_t page_size;
	uint64_t offset;
	uint64_t inode;
	uint32_t major;
	uint32_t minor;
	uint64_t unused[3];
};

#define QUERY _IOWR('f', 17, struct query)
enum { QUERY_READABLE = 0x1, QUERY_WRITABLE = 0x2, QUERY_SHARED = 0x8, QUERY_OR_NEXT = 0x10 };

size_t weft_page_size(void)
{
	return (size_t)getpagesize();
}

struct weft_extent weft_extent_of(struct iovec range)
{
	const uintptr_t start = weft_min((uintptr_t)range.iov_base, USER_END);
	const uintptr_t end = start + weft_min(range.iov_len, USER_END - start);

	if (start == end)
		return (struct weft_extent){ 0 };
	return (struct weft_extent){ start & ~(weft_page_size() - 1),
				     weft_round_up(end, weft_page_size()) };
}

void weft_maps_open(struct weft_maps *maps, struct weft_extent within)
{
	*maps = (struct weft_maps){ .left = within };
	if (within.start == within.end)
		return;
	maps->file = fopen("/proc/thread-self/maps", "rec");
	maps->failed = !maps->file;
}

void weft_maps_close(const struct weft_maps *maps)
{
	if (maps->file)
		fclose(maps->file);
}

static bool query_next(struct weft_maps *maps, struct weft_mapping *mapping)
{
	struct query query = { sizeof(query), QUERY_OR_NEXT, .address = maps->left.start };

	if (ioctl(fileno(maps->file), QUERY, &query)) {
		maps->as_text = errno != ENOENT;
		return false;
	}
	*mapping = (struct weft_mapping){ .pages = { query.start, query.end },
					  .offset = query.offset,
					  .inode = query.inode,
					  .device = makedev(query.major, query.minor),
					  .readable = query.rights & QUERY_READABLE,
					  .writable = query.rights & QUERY_WRITABLE,
					  .shared = query.rights & QUERY_SHARED };
	return true;
}

/* Parses a line of the maps file: "START-END RIGHTS OFFSET DEVICE INODE PATH". */
static bool parse(const char *line, struct weft_mapping *mapping)
{
	unsigned int major;
	const char *field;
	char *rest;

	mapping->pages.start = strtoull(line, &rest, 16);
	if (*rest != '-')
		return false;
	mapping->pages.end = strtoull(rest + 1, &rest, 16);
	field = *rest == ' ' ? rest : NULL;
	for (int i = 0; field && i < 3; i++)
		field = strchr(field + 1, ' ');
	if (!field)
		return false;
	mapping->readable = rest[1] == 'r';
	mapping->writable = rest[2] == 'w';
	mapping->shared = rest[4] == 's';
	mapping->offset = strtoull(rest + 5, &rest, 16);
	major = (unsigned int)strtoul(rest, &rest, 16);
	mapping->device = makedev(major, (unsigned int)strtoul(rest + (*rest == ':'), NULL, 16));
	mapping->inode = strtoull(field, NULL, 10);
	return true;
}

static bool parse_next(struct weft_maps *maps, struct weft_mapping *mapping)
{
	char *line = NULL;
	size_t size = 0;
	bool found = false;

	while (!found && getline(&line, &size, maps->file) > 0 && parse(line, mapping))
		found = mapping->pages.end > maps->left.start;
	maps->failed = !found && !feof(maps->file);
	free(line);
	return found;
}

bool weft_maps_next(struct weft_maps *maps, struct weft_mapping *mapping)
{
	bool found;

	if (maps->failed || maps->left.start >= maps->left.end)
		return false;
	found = !maps->as_text && query_next(maps, mapping);
	if (maps->as_text)
		found = parse_next(maps, mapping);
	if (!found || mapping->pages.start >= maps->left.end)
		return false;
	mapping->whole = mapping->pages;
	mapping->pages.start = weft_max(mapping->pages.start, maps->left.start);
	mapping->pages.end = weft_min(mapping->pages.end, maps->left.end);
	maps->left.start = mapping->pages.end;
	return true;
}

int weft_mapping_path(const struct weft_mapping *mapping, char name[PATH_MAX])
{
	char entry[64];
	ssize_t len;

	snprintf(entry, sizeof(entry), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR,
		 mapping->whole.start, mapping->whole.end);
	len = readlink(entry, name, PATH_MAX);
	if (len < 0 || len == PATH_MAX)
		return len < 0 ? -errno : -ENAMETOOLONG;
	name[len] = '\0';
	return 0;
}
