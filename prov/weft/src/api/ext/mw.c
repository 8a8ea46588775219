/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory windows: fi_weft_ops_mr.window_open() of <rdma/fi_ext_weft.h>. */
#include <stdlib.h>

#include "api/mr/mr.h"

/*
 * Stores the iovecs that make up @span in @pieces, unless that is NULL, and returns their number. A
 * window on a block region has none.
 */
static size_t span_to_iov(const struct weft_span *span, struct iovec *pieces)
{
	size_t count = 0;

	if (weft_span_backend(span) && weft_span_backend(span)->codec)
		return 0;
	for (size_t done = 0; done < span->len; count++) {
		const struct iovec piece = weft_spans_at(span, 1, done);

		if (pieces)
			pieces[count] = piece;
		done += piece.iov_len;
	}
	return count;
}

static int open_on(struct weft_api_mr *parent, const struct weft_span *span, uint64_t access,
		   struct fid_mr **fid, void *context)
{
	struct weft_api_mr *window = weft_mr_create(parent->domain, span_to_iov(span, NULL), access,
						    context);
	int ret;

	if (!window)
		return -FI_ENOMEM;
	span_to_iov(span, window->pieces);
	window->parent = parent;
	window->region.root = parent->region.root;
	window->region.backend = weft_span_backend(span);
	window->region.root_offset = weft_span_root_offset(span);
	window->region.len = span->len;
	if (parent->domain->mr_mode & FI_MR_VIRT_ADDR)
		window->region.base_addr = parent->region.base_addr + span->offset;
	ret = weft_mr_publish(window, NULL);
	if (ret) {
		free(window);
		return ret;
	}
	parent->windows++;
	*fid = &window->fid;
	return 0;
}

int weft_mw_open(struct fid_mr *mr, uint64_t offset, size_t len, uint64_t access, uint64_t flags,
		 struct fid_mr **window, void *context)
{
	struct weft_api_mr *parent = mr ? weft_mr_from(&mr->fid) : NULL;
	int ret;

	if (!parent || !window)
		return weft_api_error(MR, FI_EINVAL,
				      "a window must be opened on one of weft's regions\n");
	if (flags)
		return weft_api_error(MR, FI_EBADFLAGS, "a window takes no flags\n");
	if (!access || (access & ~(parent->region.access & WEFT_REMOTE_ACCESS_FLAGS)))
		return weft_api_error(
			MR, FI_EACCES,
			"a window's access must be a nonempty subset of its region's remote rights\n");
	if (offset > parent->region.len || len > parent->region.len - offset)
		return weft_api_error(MR, FI_EINVAL, "the window reaches outside its region\n");
	ret = weft_control_lock(parent->domain);
	if (ret)
		return ret;
	ret = open_on(parent, &(struct weft_span){ &parent->region, offset, len }, access, window,
		      context);
	return weft_control_unlock(parent->domain, ret);
}
