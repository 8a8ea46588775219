/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/splice.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/param.h"
#include "base/syscall.h"

/* Before Linux 6.5, a splice went into a socket page by page. */
void weft_splicer_init(struct weft_splicer *splicer)
{
	*splicer = (struct weft_splicer){
		.pipe = { -1, -1 }, .usable = weft_params.udp_splice && !weft_kernel_before("6.5")
	};
}

void weft_splicer_fini(struct weft_splicer *splicer)
{
	weft_fd_close(&splicer->pipe[0]);
	weft_fd_close(&splicer->pipe[1]);
}

static bool open_pipe(struct weft_splicer *splicer)
{
	return !WEFT_FD_PAIR(splicer->pipe, pipe2(splicer->pipe, O_CLOEXEC | O_NONBLOCK));
}

int weft_splice(struct weft_splicer *splicer, int socket, const void *bytes, size_t len)
{
	const struct iovec iov = { (void *)bytes, len };
	long ret = -EOPNOTSUPP;

	splicer->usable = (splicer->pipe[0] >= 0 || open_pipe(splicer)) &&
			  weft_syscall(SYS_vmsplice, splicer->pipe[1], &iov, 1, SPLICE_F_NONBLOCK,
				       0, 0) == (long)len;
	if (splicer->usable)
		ret = weft_syscall(SYS_splice, splicer->pipe[0], NULL, socket, NULL, len,
				   SPLICE_F_NONBLOCK);
	if (weft_likely(ret == (long)len))
		return 0;
	/* That is the way to empty it. */
	weft_splicer_fini(splicer);
	if (ret >= 0 || ret == -ENOSYS || ret == -EOPNOTSUPP)
		splicer->usable = false;
	return ret >= 0 ? -EPROTO : (int)ret;
}
