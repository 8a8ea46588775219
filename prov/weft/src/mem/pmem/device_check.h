/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks in sysfs whether a device keeps its contents without power.
 *
 * Each call returns 0; -FI_EINVAL for a volatile device; or another negative errno if out of
 * descriptors or memory. On failure, *@why is the reason.
 *
 * Threads: any.
 */
#ifndef WEFT_MEM_PMEM_DEVICE_CHECK_H
#define WEFT_MEM_PMEM_DEVICE_CHECK_H

#include <sys/types.h>

/* Accepts only a DAX device that is known to persist data once the CPU cache has been flushed. */
int weft_char_device_check_persistent(dev_t device, const char **why);
/*
 * Rejects only a block device that is known to be volatile, since a network file system has no
 * block device at all.
 */
int weft_block_device_check_persistent(dev_t device, const char **why);

#endif
