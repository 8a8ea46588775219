/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of devices. It includes every device, so nothing else in dev/ may include it. */
#ifndef WEFT_DEV_TABLE_H
#define WEFT_DEV_TABLE_H

/* Registers this build's devices, and returns as weft_devices_register() does. */
int weft_devices_load(void);

#endif
