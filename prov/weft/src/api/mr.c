/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory regions. Messages need none, but programs written for any provider register their buffers
 * anyway. A region pins nothing and opens nothing to peers.
 */
#include <stdlib.h>

#include "api/nosys.h"
#include "api/objects.h"

struct region {
	struct fid_mr fid;
	struct weft_domain *domain;
};

static int mr_close(struct fid *fid)
{
	struct region *region = weft_container(fid, struct region, fid.fid);

	region->domain->users--;
	free(region);
	return 0;
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(mr_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	struct weft_domain *domain = weft_container(fid, struct weft_domain, fid.fid);
	struct region *region;

	if (flags)
		return weft_refuse(MR, FI_EBADFLAGS, "no registration flag is supported\n");
	if (count > WEFT_IOV_MAX || (count && !iov) || offset)
		return weft_refuse(MR, FI_EINVAL, "a region has up to %d pieces, and offset 0\n",
				   WEFT_IOV_MAX);
	region = malloc(sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	*region = (struct region){ { { FI_CLASS_MR, context, &fid_ops }, region, key }, domain };
	domain->users++;
	*mr = &region->fid;
	return 0;
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	const struct iovec iov = { (void *)buf, len };

	return mr_regv(fid, &iov, 1, access, offset, key, flags, mr, context);
}

/* Without FI_HMEM, the fields after context are not the caller's to set, and may not exist. */
static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	if (!attr)
		return -FI_EINVAL;
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr weft_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
