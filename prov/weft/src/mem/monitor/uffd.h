/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Marks on mappings, which a new mapping in the same place lacks.
 *
 * A mapping is marked by registering it with a userfaultfd for write protection. No page is ever
 * protected, so no fault comes.
 */
#ifndef WEFT_MEM_MONITOR_UFFD_H
#define WEFT_MEM_MONITOR_UFFD_H

#include "mem/maps.h"

/* Returns the descriptor that holds the marks, or a negative errno. */
int weft_uffd_open(void);

/* For part of one mapping. */
bool weft_uffd_is_registered(int uffd, struct weft_extent pages);
bool weft_uffd_register(int uffd, struct weft_extent pages);

/* For any range. They pass over what is not mapped. */
bool weft_uffd_all_registered(int uffd, struct weft_extent pages);
void weft_uffd_unregister(int uffd, struct weft_extent pages);

#endif
