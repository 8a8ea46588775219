/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What sysfs tells of whether a device keeps its contents without power.
 *
 * Each call returns 0, -FI_EINVAL for a device that does not, or a shortage. A failure comes with
 * the reason in *@why.
 *
 * Threads: any.
 */
#ifndef WEFT_MEM_PMEM_DEVICE_CHECK_H
#define WEFT_MEM_PMEM_DEVICE_CHECK_H

#include <sys/types.h>

/* Accepts only a DAX device that is known to persist once the cache has been written back. */
int weft_char_device_check_persistent(dev_t device, const char **why);
/* Refuses only a device that is known to be volatile. A network file system has none at all. */
int weft_block_device_check_persistent(dev_t device, const char **why);

#endif
