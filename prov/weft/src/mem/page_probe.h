/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding out, with no signal handler, whether memory can be touched. No byte is changed. */
#ifndef WEFT_MEM_PAGE_PROBE_H
#define WEFT_MEM_PAGE_PROBE_H

#include <sys/uio.h>

#include "base/compiler.h"

enum weft_page_state { WEFT_PAGES_USABLE, WEFT_PAGES_UNKNOWN, WEFT_PAGES_UNUSABLE };

/* For registration. It leaves a long range sparse. */
enum weft_page_state weft_pages_probe(struct iovec range, bool to_write);
/* For an access that is about to be made. It brings the pages in. */
bool weft_pages_fault_in(struct iovec range, bool to_write);

#endif
