/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests whether memory can be accessed, without a signal handler and without changing any byte. */
#ifndef WEFT_MEM_PAGE_PROBE_H
#define WEFT_MEM_PAGE_PROBE_H

#include <sys/uio.h>

#include "base/compiler.h"

enum weft_page_state { WEFT_PAGES_USABLE, WEFT_PAGES_UNKNOWN, WEFT_PAGES_UNUSABLE };

/* Tests @range at registration. Does not fault in the pages of a long range. */
enum weft_page_state weft_pages_probe(struct iovec range, bool to_write);
/* Faults in the pages of @range just before an access. Returns false if the access would fault. */
bool weft_pages_fault_in(struct iovec range, bool to_write);

#endif
