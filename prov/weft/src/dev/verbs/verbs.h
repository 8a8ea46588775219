/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs device: InfiniBand and RoCE, through libibverbs. */
#ifndef WEFT_DEV_VERBS_VERBS_H
#define WEFT_DEV_VERBS_VERBS_H

#include "dev/chan.h"

extern const struct weft_device weft_verbs_device;

#endif
