/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/open_ops.h"

#include "api/ext/blocks.h"
#include "api/ext/fabric_ops.h"
#include "api/ext/partition.h"
#include "api/ext/persist.h"

static int reg_blocks(struct fid_domain *domain, const struct fi_mr_attr *attr,
		      const struct fi_weft_block_attr *blocks, uint64_t flags, struct fid_mr **mr)
{
	if (!domain || !weft_is_domain(domain) || !blocks)
		return weft_api_error(
			MR, FI_EINVAL,
			"this call takes a domain of weft's, and a fi_weft_block_attr\n");
	return weft_mr_register(weft_container(domain, struct weft_domain, fid), attr, blocks,
				flags, mr);
}

static struct fi_weft_ops_mr mr_ops = {
	.size = sizeof(mr_ops),
	.window_open = weft_mw_open,
	.reg_blocks = reg_blocks,
	.bad_block = weft_blocks_get_bad_block,
	.read = weft_blocks_read,
	.write = weft_blocks_write,
};

static bool name_is(const char *name, const char *wanted)
{
	return name && !strcmp(name, wanted);
}

static int return_ops(void *table, uint64_t flags, void **ops)
{
	if (flags || !ops)
		return flags ? -FI_EBADFLAGS : -FI_EINVAL;
	*ops = table;
	return 0;
}

int weft_fabric_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context)
{
	if (name_is(name, FI_WEFT_FABRIC_OPS))
		return return_ops(&weft_ext_fabric_ops, flags, ops);
	if (name_is(name, FI_WEFT_PARTITION_OPS))
		return return_ops(&weft_partition_ops, flags, ops);
	return -FI_ENOSYS;
}

int weft_domain_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context)
{
	if (name_is(name, FI_WEFT_MR_OPS))
		return return_ops(&mr_ops, flags, ops);
	if (name_is(name, FI_WEFT_RMA_OPS))
		return return_ops(&weft_persist_ops, flags, ops);
	return -FI_ENOSYS;
}
