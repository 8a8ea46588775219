/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process's spare descriptor. When descriptors have run out, closing it makes room for one that
 * is needed for a moment, such as to accept a peer and tell it why it is rejected.
 *
 * Threads: any. Another thread may take the room first.
 */
#ifndef WEFT_BASE_OS_SPARE_FD_H
#define WEFT_BASE_OS_SPARE_FD_H

/* The descriptor is open while it has users. Returns 0, or a negative errno and adds no user. */
int weft_spare_fd_get(void);
void weft_spare_fd_put(void);

/* A user calls these before and after it needs the room. */
void weft_spare_fd_close(void);
void weft_spare_fd_reopen(void);

#endif
