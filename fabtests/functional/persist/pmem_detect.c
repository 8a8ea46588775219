/* SPDX-License-Identifier: BSD-2-Clause */
/* Which devices count as persistent, against a sysfs that each test makes. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/disk.h"
#include "common/system.h"

#define PAGE (4 * KIB)
#define NFIT "LNXSYSTM:00/LNXSYBUS:00/ACPI0012:00/ndbus0/region0/"
#define CXL "platform/ACPI0017:00/root0/decoder0.0/region0/"
#define VIRTIO "pci0000:00/0000:00:04.0/virtio1/ndbus0/region0/"

struct device {
	const char *path; /* the device's directory under /sys/devices */
	/* Text that the log must have, or NULL if the device is persistent. */
	const char *error_text;
	const char *region_type; /* contents of devtype in the regionN under ndbus0 */
	const char *provider; /* contents of provider in ndbus0 */
};

static void write_attribute(const char *directory, const char *name, const char *value)
{
	char path[PATH_MAX + NAME_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	file = fopen(path, "we");
	CHECK(file && fprintf(file, "%s\n", value) > 0);
	OK(fclose(file));
}

/* Mounts a new /sys that has only @device. */
static void make_sysfs(const struct device *device, bool block, dev_t number)
{
	char path[PATH_MAX], link[64];

	OK(mount("none", "/sys", "tmpfs", 0, NULL));
	snprintf(path, sizeof(path), "/sys/devices/%s/", device->path);
	for (char *slash = path + strlen("/sys"); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		OK(mkdir(path, 0755));
		if (!strcmp(basename(path), "ndbus0"))
			write_attribute(path, "provider", device->provider);
		if (strstr(path, "ndbus0") && !strcmp(basename(path), "region0"))
			write_attribute(path, "devtype", device->region_type);
	}
	OK(mkdir("/sys/dev", 0755) || mkdir(block ? "/sys/dev/block" : "/sys/dev/char", 0755));
	snprintf(link, sizeof(link), "/sys/dev/%s/%u:%u", block ? "block" : "char", major(number),
		 minor(number));
	OK(symlink(path, link));
	OK(chdir(path));
	OK(symlink(block		       ? "/sys/class/block" :
		   strstr(device->path, "dax") ? "/sys/bus/dax" :
						 "/sys/class/mem",
		   "subsystem"));
	OK(chdir("/"));
}

static void check_devices(const struct device *devices, size_t count, bool block)
{
	const struct disk_file file = disk_file_open(PAGE);
	struct stat status;
	struct node node;

	enter_namespaces(CLONE_NEWNS);
	OK(setenv("FI_LOG_LEVEL", "warn", 1));
	node = node_open(&(struct setup){ .caps = FI_RMA });
	/*
	 * weft finds a mapping's file by name, so this mount makes the file look like a character
	 * device.
	 */
	if (!block)
		OK(mount("/dev/zero", file.path, NULL, MS_BIND, NULL));
	OK(stat(file.path, &status));
	for (const struct device *device = devices; device < devices + count; device++) {
		struct fid_mr *mr;
		const char *log;
		int ret;

		make_sysfs(device, block, block ? status.st_dev : status.st_rdev);
		start_capture();
		ret = fi_mr_reg(node.domain, file.bytes, PAGE, REMOTE, 0, 1, FI_RMA_PMEM, &mr,
				NULL);
		log = stop_capture();
		OK(umount("/sys"));
		if (device->error_text ? ret != -FI_EINVAL || !strstr(log, device->error_text) :
					 ret)
			test_fail(__FILE__, __LINE__, "%s gives %d: %s", device->path, ret, log);
		if (!ret)
			OK(fi_close(&mr->fid));
	}
	if (!block)
		OK(umount(file.path));
	node_close(&node);
}

TEST(a_dax_device_is_persistent_only_on_persistent_memory)
{
	static const struct device devices[] = {
#if defined(__x86_64__)
		{ NFIT "dax0.1/dax0.0", NULL, "nd_pmem", "ACPI.NFIT" },
		{ NFIT "dax0.1/dax/dax0.0", NULL, "nd_pmem", "ACPI.NFIT" },
		{ CXL "pmem_region0/ndbus0/region0/dax0.1/dax0.0", NULL, "nd_pmem", "CXL" },
#endif
		{ .path = "platform/hmem.0/dax0.0", .error_text = "volatile" },
		{ .path = CXL "dax_region0/dax0.0", .error_text = "volatile" },
		{ NFIT "dax0.1/dax0.0", "volatile", "nd_volatile", "ACPI.NFIT" },
		{ VIRTIO "dax0.1/dax0.0", "only by a sync", "nd_pmem", "virtio-pmem" },
		{ .path = "virtual/mem/zero", .error_text = "not a DAX" },
	};

	check_devices(devices, COUNT(devices), false);
}

TEST(a_file_on_a_volatile_block_device_is_not_persistent)
{
	static const struct device devices[] = {
		{ .path = "pci0000:00/0000:00:03.0/nvme/nvme0/nvme0n1/nvme0n1p1" },
		{ .path = "virtual/block/dm-0" },
		{ NFIT "pfn0.1/block/pmem0", NULL, "nd_pmem", "ACPI.NFIT" },
		{ VIRTIO "namespace0.0/block/pmem0", NULL, "nd_pmem", "virtio-pmem" },
		{ NFIT "pfn0.1/block/pmem0", "volatile", "nd_volatile", "ACPI.NFIT" },
		{ .path = "virtual/block/ram0/ram0p1", .error_text = "volatile" },
		{ .path = "virtual/block/zram0", .error_text = "volatile" },
	};

	check_devices(devices, COUNT(devices), true);
}
