/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions: register, bind, enable, refresh and close. */
#include "api/mr/mr.h"

#include <stdlib.h>

#include "api/compat.h"
#include "api/ext/blocks.h"
#include "api/mr/auth_key.h"
#include "api/mr/desc.h"
#include "api/mr/mode.h"
#include "api/mr/raw_key.h"
#include "api/nosys.h"
#include "proto/ep/pd_ops.h"

static struct weft_api_mr *mr_of(struct fid *fid)
{
	return weft_container(fid, struct weft_api_mr, fid.fid);
}

static bool has_remote_access(const struct weft_api_mr *mr)
{
	return mr->region.access & WEFT_REMOTE_ACCESS_FLAGS;
}

/* Locks out every reader of the region: peers' accesses, and checks of local descriptors. */
static void lock_region(const struct weft_api_mr *mr)
{
	if (has_remote_access(mr))
		weft_pd_stop(&mr->domain->pd);
	pthread_mutex_lock(&mr->domain->lookup_mutex);
}

static void unlock_region(const struct weft_api_mr *mr)
{
	pthread_mutex_unlock(&mr->domain->lookup_mutex);
	if (has_remote_access(mr))
		weft_pd_resume(&mr->domain->pd);
}

static void commit_and_unlock(const struct weft_api_mr *mr)
{
	if (has_remote_access(mr)) {
		weft_key_table_update(&mr->domain->pd.keys, &mr->region);
		weft_pd_revoke_rkeys(&mr->domain->pd, &mr->region);
	}
	unlock_region(mr);
}

/*
 * Releases the control mutex, frees the region and returns @ret. The mutex goes first, because the
 * last sync of a persistent region may take long.
 */
static int destroy(struct weft_api_mr *mr, int ret)
{
	if (mr->region.monitored)
		weft_remap_unwatch(&mr->region.remap);
	weft_mr_auth_fini(mr);
	weft_control_unlock(mr->domain, ret);
	if (!mr->parent)
		weft_mr_backend_close(mr->region.backend);
	/* Clear the fid, so that find_base() does not mistake a stale pointer for a region. */
	explicit_bzero(&mr->fid, sizeof(mr->fid));
	free(mr);
	return ret;
}

static int mr_close(struct fid *fid)
{
	struct weft_api_mr *mr = mr_of(fid);
	struct weft_domain *domain = mr->domain;
	bool evicted = false;

	if (weft_control_lock(domain))
		return 0;
	if (mr->windows || mr->sub_regions)
		return weft_control_unlock(
			domain, weft_api_error(MR, FI_EBUSY, "the region still has %s open\n",
					       mr->windows ? "windows" : "sub-regions"));
	lock_region(mr);
	weft_desc_remove(mr);
	if (has_remote_access(mr)) {
		weft_key_table_remove(&domain->pd.keys, &mr->region);
		evicted = weft_pd_abort_accesses(&domain->pd, &mr->region);
	}
	unlock_region(mr);
	if (evicted)
		weft_pd_await_cma(&domain->pd);
	if (!mr->parent && mr->region.backend && mr->region.backend->syncer)
		weft_syncer_retire(mr->region.backend->syncer);

	if (mr->parent)
		mr->parent->windows--;
	if (mr->base)
		mr->base->sub_regions--;
	if (mr->ep)
		mr->ep->bound_mrs--;
	if (mr->region.cntr)
		weft_container(mr->region.cntr, struct weft_api_cntr, cntr)->users--;
	domain->users--;
	return destroy(mr, 0);
}

static int bind_cntr(struct weft_api_mr *mr, struct weft_api_cntr *cntr, uint64_t flags)
{
	int ret;

	if (flags != FI_REMOTE_WRITE)
		return weft_api_error(MR, FI_EBADFLAGS, "a region counts FI_REMOTE_WRITE alone\n");
	if ((mr->domain->mr_mode & FI_MR_RMA_EVENT) && !mr->rma_event)
		return weft_api_error(
			MR, FI_EINVAL,
			"FI_MR_RMA_EVENT: the region was registered without FI_RMA_EVENT\n");
	if (mr->region.cntr)
		return weft_api_error(MR, FI_EINVAL, "the region already has a counter\n");
	ret = weft_pd_share_cntr(&mr->domain->pd, &cntr->cntr);
	if (ret)
		return ret;
	cntr->users++;
	lock_region(mr);
	mr->region.cntr = &cntr->cntr;
	commit_and_unlock(mr);
	return 0;
}

static int bind_ep(struct weft_api_mr *mr, struct weft_api_ep *ep, uint64_t flags)
{
	if (flags)
		return weft_api_error(MR, FI_EBADFLAGS, "an endpoint is bound with no flags\n");
	if (!(mr->domain->mr_mode & FI_MR_ENDPOINT))
		return 0;
	if (mr->ep)
		return weft_api_error(MR, FI_EINVAL, "the region already has an endpoint\n");
	mr->ep = ep;
	ep->bound_mrs++;
	return 0;
}

static int bind_any(struct weft_api_mr *mr, struct fid *other, uint64_t flags)
{
	struct weft_api_cntr *cntr = weft_cntr_from(other, mr->domain);
	const struct weft_ep_handle *handle = weft_ep_handle_from(other, mr->domain);

	if (mr->parent)
		return weft_api_error(MR, FI_EINVAL,
				      "a window cannot be bound: it uses its region's bindings\n");
	if (!cntr && (!handle || handle->ep->ep.attr.is_srx))
		return weft_api_error(
			MR, FI_EINVAL,
			"a region binds a counter or an endpoint of its own domain\n");
	if (mr->needs_enable && mr->region.enabled)
		return weft_api_error(MR, FI_EOPBADSTATE,
				      "fi_mr_bind must come before fi_mr_enable\n");
	return cntr ? bind_cntr(mr, cntr, flags) :
		      bind_ep(mr, weft_api_ep_first(handle->ep), flags);
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_api_mr *mr = mr_of(fid);
	const int ret = other ? weft_control_lock(mr->domain) : -FI_EINVAL;

	return ret ? ret : weft_control_unlock(mr->domain, bind_any(mr, other, flags));
}

static int enable(struct weft_api_mr *mr)
{
	struct weft_mr_acl *old_acl = mr->region.acl, *acl;
	int ret;

	if (mr->region.enabled)
		return 0;
	if ((mr->domain->mr_mode & FI_MR_ENDPOINT) && !mr->ep)
		return weft_api_error(
			MR, FI_EOPBADSTATE,
			"FI_MR_ENDPOINT: the region has not been bound to an endpoint\n");
	ret = weft_mr_auth_at_enable(mr, &acl);
	if (ret)
		return ret;
	lock_region(mr);
	mr->region.ep = mr->ep ? &mr->ep->ep : NULL;
	mr->region.acl = acl;
	mr->region.enabled = true;
	commit_and_unlock(mr);
	weft_mr_acl_put(&mr->domain->pd.key_ids, old_acl);
	return 0;
}

static bool needs_page_checks(const struct weft_api_mr *mr)
{
	return mr->region.probe_pages ||
	       (has_remote_access(mr) &&
		weft_region_probe(&mr->region, mr->region.access & FI_REMOTE_WRITE) !=
			WEFT_PAGES_USABLE);
}

static int refresh(struct weft_api_mr *mr, const struct fi_mr_modify *modify)
{
	struct weft_region *region = &mr->region;
	const bool whole = !modify->attr.mr_iov || !modify->attr.iov_count;
	const struct iovec *ranges = whole ? region->iov : modify->attr.mr_iov;
	const size_t count = whole ? region->count : modify->attr.iov_count;
	bool checked;

	if (modify->flags)
		return weft_api_error(MR, FI_EBADFLAGS, "fi_mr_refresh takes no flags\n");
	if (mr->parent)
		return weft_api_error(MR, FI_EINVAL,
				      "a window cannot be refreshed: refresh its region\n");
	if (region->backend)
		return weft_api_error(
			MR, FI_EOPNOTSUPP,
			"a persistent or block region cannot be refreshed: register it again\n");
	for (size_t i = 0; i < count; i++) {
		if (ranges[i].iov_len && !weft_region_contains(region, ranges[i]))
			return weft_api_error(MR, FI_EINVAL,
					      "range %zu to refresh is outside the region\n", i);
	}
	for (size_t i = 0; region->monitored && i < count; i++)
		weft_remap_refresh(&region->remap, ranges[i]);
	checked = needs_page_checks(mr);
	lock_region(mr);
	region->probe_pages = checked;
	commit_and_unlock(mr);
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	struct weft_api_mr *mr = mr_of(fid);
	int ret = weft_control_lock(mr->domain);

	if (ret)
		return ret;
	if (command == FI_ENABLE)
		ret = enable(mr);
	else if (command == FI_REFRESH)
		ret = arg ? refresh(mr, arg) : -FI_EINVAL;
	else if (command == FI_GET_RAW_MR)
		ret = arg ? weft_raw_key_get(&mr->region, arg) : -FI_EINVAL;
	else
		ret = -FI_ENOSYS;
	return weft_control_unlock(mr->domain, ret);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(mr_close),
	.bind = mr_bind,
	.control = mr_control,
};

struct weft_api_mr *weft_mr_from(struct fid *fid)
{
	return fid->ops == &fid_ops ? mr_of(fid) : NULL;
}

struct weft_api_mr *weft_mr_create(struct weft_domain *domain, size_t count, uint64_t access,
				   void *context)
{
	struct weft_api_mr *mr = calloc(1, sizeof(*mr) + count * sizeof(*mr->pieces));

	if (!mr)
		return NULL;
	mr->fid.fid = (struct fid){ FI_CLASS_MR, context, &fid_ops };
	mr->domain = domain;
	mr->region.root = &mr->region;
	mr->region.iov = mr->pieces;
	mr->region.count = count;
	mr->region.access = access;
	mr->region.raw_only = domain->mr_mode & FI_MR_RAW;
	mr->region.enabled = true;
	return mr;
}

/*
 * Sets the region's key, to *@wanted or at random, and its raw key's secret. Closed regions' keys
 * are not tracked: the chance that a new random key repeats a given one is 2^-64.
 */
static int choose_key(struct weft_api_mr *mr, const uint64_t *wanted)
{
	const struct weft_key_table *keys = &mr->domain->pd.keys;
	uint64_t random[2];

	if (wanted && has_remote_access(mr) && *wanted == FI_KEY_NOTAVAIL)
		return weft_api_error(MR, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL cannot be a key\n");
	if (wanted && has_remote_access(mr) && weft_key_table_find(keys, *wanted))
		return weft_api_error(MR, FI_ENOKEY, "the key %#llx is in use\n",
				      (unsigned long long)*wanted);
	do {
		const int ret = weft_random_fill(random, sizeof(random));

		if (ret)
			return weft_api_error(MR, -ret,
					      "cannot generate a key: getrandom failed\n");
	} while (!random[1] || random[0] == FI_KEY_NOTAVAIL ||
		 weft_key_table_find(keys, random[0]));
	mr->region.key = wanted ? *wanted : random[0];
	mr->region.secret = random[1];
	return 0;
}

int weft_mr_publish(struct weft_api_mr *mr, const uint64_t *key)
{
	const int ret = choose_key(mr, key);
	bool added;

	if (ret)
		return ret;
	mr->fid.key = mr->region.raw_only ? FI_KEY_NOTAVAIL : mr->region.key;
	lock_region(mr);
	added = !has_remote_access(mr) || weft_key_table_add(&mr->domain->pd.keys, &mr->region);
	if (added)
		weft_desc_add(mr);
	unlock_region(mr);
	mr->domain->users += added;
	return added ? 0 : -FI_ENOMEM;
}

static int check_attr(const struct fi_mr_attr *attr, uint64_t flags)
{
	size_t len = 0;

	if (flags & ~(FI_RMA_EVENT | FI_RMA_PMEM | WEFT_AUTH_KEY))
		return weft_api_error(
			MR, FI_EBADFLAGS,
			"the registration flags are FI_RMA_EVENT, FI_RMA_PMEM and FI_AUTH_KEY\n");
	if (attr->iov_count > WEFT_REGION_IOV_MAX || (attr->iov_count && !attr->mr_iov) ||
	    attr->offset)
		return weft_api_error(MR, FI_EINVAL,
				      "a region takes up to %d iovecs, and its offset must be 0\n",
				      WEFT_REGION_IOV_MAX);
	for (size_t i = 0; i < attr->iov_count; i++) {
		const struct iovec piece = attr->mr_iov[i];

		if (piece.iov_len > UINTPTR_MAX - (uintptr_t)piece.iov_base ||
		    __builtin_add_overflow(len, piece.iov_len, &len))
			return weft_api_error(MR, FI_EINVAL,
					      "iovec %zu runs past the end of the address space\n",
					      i);
	}
	return 0;
}

/*
 * Copies the iovecs into the region. Adjacent ones are merged, so that a buffer or an atomic
 * element may span them.
 */
static void merge_iov(struct weft_api_mr *mr, const struct iovec *pieces)
{
	size_t count = 0;

	for (size_t i = 0; i < mr->region.count; i++) {
		struct iovec *last = count ? &mr->pieces[count - 1] : NULL;

		if (last &&
		    (uintptr_t)last->iov_base + last->iov_len == (uintptr_t)pieces[i].iov_base)
			last->iov_len += pieces[i].iov_len;
		else if (pieces[i].iov_len)
			mr->pieces[count++] = pieces[i];
		mr->region.len += pieces[i].iov_len;
	}
	mr->region.count = count;
}

static int init_region(struct weft_api_mr *mr, const struct iovec *pieces, uint64_t flags)
{
	struct weft_region *region = &mr->region;
	const bool written = region->access & (FI_RECV | FI_READ | FI_REMOTE_WRITE);
	const int mode = mr->domain->mr_mode;

	if ((mode & FI_MR_VIRT_ADDR) && region->count)
		region->base_addr = (uintptr_t)pieces[0].iov_base;
	merge_iov(mr, pieces);
	if ((mode & FI_MR_ALLOCATED) && weft_region_probe(region, written) == WEFT_PAGES_UNUSABLE)
		return weft_api_error(
			MR, FI_EFAULT,
			"FI_MR_ALLOCATED: not all of the region is mapped for its access\n");
	region->probe_pages = needs_page_checks(mr);
	mr->rma_event = flags & FI_RMA_EVENT;
	mr->needs_enable = (mode & FI_MR_ENDPOINT) || ((mode & FI_MR_RMA_EVENT) && mr->rma_event);
	region->enabled = !mr->needs_enable;
	/*
	 * Detecting remapped pages costs system calls on every access, so it is done only if
	 * FI_WEFT_MR_MODE asks to emulate a strict NIC.
	 */
	region->monitored = (weft_mr_mode_forced() & (FI_MR_MMU_NOTIFY | FI_MR_ALLOCATED)) &&
			    (has_remote_access(mr) || (mode & FI_MR_LOCAL));
	if (region->monitored)
		weft_remap_watch(&region->remap, region->iov, region->count);
	return 0;
}

static int open_backend(struct weft_region *region, const struct fi_weft_block_attr *blocks,
			bool persistent)
{
	struct weft_codec *codec = NULL;
	int ret;

	if (blocks && (region->access & ~WEFT_REMOTE_ACCESS_FLAGS))
		return weft_api_error(MR, FI_EINVAL, "a region of blocks has only remote rights\n");
	ret = blocks ? weft_blocks_create_codec(blocks, region->len, &codec) : 0;
	if (!ret && (codec || persistent))
		ret = weft_mr_backend_open(region->iov, region->count, persistent, codec,
					   &region->backend);
	if (!ret && codec)
		region->len = region->len / codec->stored_len * codec->wire_len;
	return ret;
}

/*
 * Returns attr->base_mr, or NULL. A program that was built with older headers, but asks for
 * fi_version(), has other bytes in the place of base_mr. So a value that points to no region counts
 * as NULL.
 */
static struct fid_mr *find_base(const struct weft_domain *domain, const struct fi_mr_attr *attr)
{
	struct fid_mr *base = weft_mr_attr_base(attr, domain->fabric->fid.api_version);

	if (!base || (!((uintptr_t)base % _Alignof(struct fid_mr)) &&
		      weft_pages_fault_in((struct iovec){ base, sizeof(*base) }, false) &&
		      base->fid.fclass == FI_CLASS_MR))
		return base;
	weft_warn(MR, "base_mr is not an open region, and is ignored: were the program's headers "
		      "older than the API version that it asked for?\n");
	return NULL;
}

/*
 * Makes @mr a sub-region of @fid. A sub-region of a persistent region is persistent too, so *@flags
 * may gain FI_RMA_PMEM.
 */
static int set_base(struct weft_api_mr *mr, const struct iovec *pieces, struct fid_mr *fid,
		    uint64_t *flags)
{
	struct weft_api_mr *base = weft_mr_from(&fid->fid);

	if (!base || base->domain != mr->domain)
		return weft_api_error(MR, FI_EINVAL, "base_mr is a region of another domain\n");
	if (base->region.backend && base->region.backend->codec)
		return weft_api_error(MR, FI_EINVAL,
				      "base_mr has blocks, so open a window on it\n");
	for (size_t i = 0; i < mr->region.count; i++) {
		if (pieces[i].iov_len && !weft_region_contains(&base->region, pieces[i]))
			return weft_api_error(
				MR, FI_EINVAL,
				"iovec %zu lies outside base_mr, or the program's headers are older than the API version that it asked for\n",
				i);
	}
	if (base->region.backend)
		*flags |= FI_RMA_PMEM;
	mr->base = base;
	return 0;
}

/* Registers a region. Reads no field of @attr past auth_key. @base and @blocks may be NULL. */
static int open_region(struct weft_domain *domain, const struct fi_mr_attr *attr,
		       struct fid_mr *base, const struct fi_weft_block_attr *blocks, uint64_t flags,
		       struct fid_mr **fid)
{
	const bool provider_key = domain->mr_mode & (FI_MR_PROV_KEY | FI_MR_RAW);
	struct weft_api_mr *mr;
	int ret = fid ? check_attr(attr, flags) : -FI_EINVAL;

	if (!ret)
		ret = weft_control_lock(domain);
	if (ret)
		return ret;
	mr = weft_mr_create(domain, attr->iov_count, attr->access, attr->context);
	if (!mr)
		return weft_control_unlock(domain, -FI_ENOMEM);
	if (base)
		ret = set_base(mr, attr->mr_iov, base, &flags);
	if (!ret)
		ret = init_region(mr, attr->mr_iov, flags);
	if (!ret)
		ret = open_backend(&mr->region, blocks, flags & FI_RMA_PMEM);
	if (!ret)
		ret = weft_mr_auth_init(mr, attr, flags);
	if (!ret)
		ret = weft_mr_publish(mr, provider_key ? NULL : &attr->requested_key);
	if (ret)
		return destroy(mr, ret);
	if (mr->base)
		mr->base->sub_regions++;
	*fid = &mr->fid;
	return weft_control_unlock(domain, 0);
}

int weft_mr_register(struct weft_domain *domain, const struct fi_mr_attr *attr,
		     const struct fi_weft_block_attr *blocks, uint64_t flags, struct fid_mr **fid)
{
	return attr ? open_region(domain, attr, find_base(domain, attr), blocks, flags, fid) :
		      -FI_EINVAL;
}

static struct weft_domain *domain_of(struct fid *fid)
{
	return weft_container(fid, struct weft_domain, fid.fid);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	return weft_mr_register(domain_of(fid), attr, NULL, flags, mr);
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	const struct fi_mr_attr attr = { .mr_iov = iov,
					 .iov_count = count,
					 .access = access,
					 .offset = offset,
					 .requested_key = key,
					 .context = context };

	return open_region(domain_of(fid), &attr, NULL, NULL, flags, mr);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	const struct iovec iov = { (void *)buf, len };

	return mr_regv(fid, &iov, 1, access, offset, key, flags, mr, context);
}

struct fi_ops_mr weft_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
