/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/iov.h"

void weft_iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *from,
		      size_t len)
{
	for (size_t done = 0; done < len;) {
		const struct iovec segment = weft_iov_at(iov, count, offset + done);
		const size_t n = weft_min(segment.iov_len, len - done);

		if (!n)
			return;
		if (segment.iov_base != (const char *)from + done)
			weft_copy(segment.iov_base, (const char *)from + done, n);
		done += n;
	}
}

void weft_iov_gather(void *to, const struct iovec *iov, size_t count)
{
	for (size_t i = 0, done = 0; i < count; done += iov[i++].iov_len)
		weft_copy((char *)to + done, iov[i].iov_base, iov[i].iov_len);
}
