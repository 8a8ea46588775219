/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Uses userfaultfd registration to detect that a mapping has been replaced: a new mapping at the
 * same address is not registered.
 *
 * Mappings are registered in write-protect mode. No page is ever protected, so no fault is ever
 * delivered.
 */
#ifndef WEFT_MEM_MONITOR_UFFD_H
#define WEFT_MEM_MONITOR_UFFD_H

#include "mem/maps.h"

/* Returns a new userfaultfd, or a negative errno. */
int weft_uffd_open(void);

/* For weft_uffd_is_registered() and weft_uffd_register(), @pages must lie within one mapping. */
bool weft_uffd_is_registered(int uffd, struct weft_extent pages);
bool weft_uffd_register(int uffd, struct weft_extent pages);

/*
 * weft_uffd_all_registered() and weft_uffd_unregister() accept any range, and skip its unmapped
 * parts.
 */
bool weft_uffd_all_registered(int uffd, struct weft_extent pages);
void weft_uffd_unregister(int uffd, struct weft_extent pages);

#endif
