/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The dax bus has HBM (under hmem.N) and volatile CXL memory (under dax_regionN) as well as
 * persistent memory. Only persistent memory, on CXL or not, lies under a libnvdimm region of type
 * nd_pmem.
 */
#include "mem/pmem/device_check.h"

#include <fnmatch.h>
#include <limits.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/os/fd.h"

/* Properties found in a device's sysfs directory and its parent directories. */
struct traits {
	bool dax;
	bool ram_disk;
	bool nd_pmem;
	bool nd_volatile;
	bool virtio_pmem;
};

static bool is_dax(const char *link)
{
	char path[64], subsystem[PATH_MAX] = "";

	snprintf(path, sizeof(path), "%s/subsystem", link);
	return readlink(path, subsystem, sizeof(subsystem) - 1) > 0 &&
	       !strcmp(basename(subsystem), "dax");
}

/*
 * Sets *@found if the attribute @name of @directory equals @value. Returns 0, or a negative errno
 * if out of descriptors or memory.
 */
static int match(const char *directory, const char *name, const char *value, bool *found)
{
	char path[PATH_MAX], text[32];
	int ret;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	ret = weft_read_text(path, text, sizeof(text));
	*found |= !ret && !strcmp(text, value);
	return weft_is_resource_error(ret) ? ret : 0;
}

static int read_traits(const char *kind, dev_t device, struct traits *traits, const char **why)
{
	char link[48], *path;
	int ret = 0;

	snprintf(link, sizeof(link), "/sys/dev/%s/%u:%u", kind, major(device), minor(device));
	*traits = (struct traits){ .dax = is_dax(link) };
	*why = "out of descriptors or memory";
	path = realpath(link, NULL);
	if (!path)
		return weft_is_resource_error(-errno) ? -errno : 0;
	traits->ram_disk = !fnmatch("*/virtual/block/ram[0-9]*", path, 0) ||
			   !fnmatch("*/virtual/block/zram[0-9]*", path, 0);
	for (; !ret && *path; *strrchr(path, '/') = '\0') {
		ret = match(path, "devtype", "nd_pmem\n", &traits->nd_pmem);
		if (!ret)
			ret = match(path, "devtype", "nd_volatile\n", &traits->nd_volatile);
		if (!ret)
			ret = match(path, "provider", "virtio-pmem\n", &traits->virtio_pmem);
	}
	free(path);
	return ret;
}

int weft_char_device_check_persistent(dev_t device, const char **why)
{
	struct traits traits;
	const int ret = read_traits("char", device, &traits, why);

	if (ret)
		return ret;
	if (!traits.dax)
		*why = "it is a device, and not a DAX one";
	else if (!traits.nd_pmem)
		*why = "its DAX device is volatile memory, such as HBM or CXL RAM";
	else if (traits.virtio_pmem)
		*why = "virtio-pmem persists only by a sync, so use a file on it";
	else
		return 0;
	return -FI_EINVAL;
}

int weft_block_device_check_persistent(dev_t device, const char **why)
{
	struct traits traits;
	const int ret = read_traits("block", device, &traits, why);

	if (ret || !(traits.ram_disk || traits.nd_volatile))
		return ret;
	*why = "its block device is volatile memory";
	return -FI_EINVAL;
}
