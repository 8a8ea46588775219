/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory device. */
#ifndef WEFT_DEV_SHM_SHM_H
#define WEFT_DEV_SHM_SHM_H

#include "dev/chan.h"

extern const struct weft_device weft_shm_device;

#endif
