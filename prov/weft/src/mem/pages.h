/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding out, with no signal handler, whether memory can be touched. */
#ifndef WEFT_MEM_PAGES_H
#define WEFT_MEM_PAGES_H

#include <sys/uio.h>

#include "base/compiler.h"

/* It changes no byte, but may bring the pages of a short range in. */
bool weft_pages_usable(struct iovec range, bool to_write);

#endif
