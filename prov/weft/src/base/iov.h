/* SPDX-License-Identifier: BSD-2-Clause */
/* Helpers for iovec arrays. */
#ifndef WEFT_BASE_IOV_H
#define WEFT_BASE_IOV_H

#include <sys/uio.h>

#include "base/copy.h"

/*
 * Returns the contiguous bytes that start at @offset in @iov, or an empty iovec if @offset is past
 * the end.
 */
static inline struct iovec weft_iov_at(const struct iovec *iov, size_t count, size_t offset)
{
	for (size_t i = 0; i < count; offset -= iov[i++].iov_len) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): a region may start at NULL */
		void *start = (void *)((uintptr_t)iov[i].iov_base + offset);

		if (offset < iov[i].iov_len)
			return (struct iovec){ start, iov[i].iov_len - offset };
	}
	return (struct iovec){ 0 };
}

/* Returns @iov cut to at most @len bytes. */
static inline struct iovec weft_iov_prefix(struct iovec iov, size_t len)
{
	return (struct iovec){ iov.iov_base, weft_min(iov.iov_len, len) };
}

/* Copies @len bytes into @iov, starting at @offset. Bytes that do not fit are dropped, and those
 * that are already in place are left alone. */
void weft_iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *from,
		      size_t len);
void weft_iov_gather(void *to, const struct iovec *iov, size_t count);

#endif
