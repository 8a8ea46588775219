/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "api/completion/eq.h"
#include "api/completion/poll_set.h"
#include "api/ext/open_ops.h"
#include "api/info/getinfo.h"
#include "api/mr/auth_key.h"
#include "api/mr/mode.h"
#include "api/mr/mr.h"
#include "api/nosys.h"
#include "api/xfer/rma_common.h"
#include "api/xfer/trigger.h"
#include "proto/ep/pd_ops.h"

static struct weft_domain *domain_of(struct fid *fid)
{
	return weft_container(fid, struct weft_domain, fid.fid);
}

static int domain_close(struct fid *fid)
{
	struct weft_domain *domain = domain_of(fid);

	if (weft_fabric_inherited(domain->fabric))
		return 0;
	if (domain->users)
		return weft_api_error(DOMAIN, FI_EBUSY,
				      "%zu objects of the domain are still open\n",
				      (size_t)domain->users);
	if (domain->raw_keys.count && (domain->mr_mode & FI_MR_RAW))
		return weft_api_error(MR, FI_EBUSY, "FI_MR_RAW: %zu keys have not been unmapped\n",
				      domain->raw_keys.count);
	weft_eq_unbind(domain->eq);
	weft_raw_keys_fini(domain);
	weft_descs_fini(domain);
	pthread_mutex_destroy(&domain->lookup_mutex);
	weft_mr_acl_put(&domain->pd.key_ids, domain->default_acl);
	weft_pd_fini(&domain->pd);
	weft_api_creds_fini(&domain->creds);
	domain->fabric->users--;
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct weft_domain *domain = domain_of(fid);
	int ret;

	if (flags)
		return weft_api_error(DOMAIN, FI_EBADFLAGS,
				      "registration cannot be made asynchronous\n");
	ret = weft_control_lock(domain);
	return ret ? ret :
		     weft_control_unlock(domain, weft_eq_bind(domain->fabric, &domain->eq, eq));
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	struct weft_domain *domain = domain_of(fid);
	int ret = weft_control_lock(domain);

	if (ret)
		return ret;
	if (command == FI_QUEUE_WORK || command == FI_CANCEL_WORK || command == FI_FLUSH_WORK)
		ret = weft_deferred_work_control(domain, command, arg);
	else if (command == FI_MAP_RAW_MR)
		ret = arg ? weft_raw_key_map(domain, arg) : -FI_EINVAL;
	else if (command == FI_UNMAP_KEY)
		ret = arg ? weft_raw_key_unmap(domain, *(const uint64_t *)arg) : -FI_EINVAL;
	else
		ret = -FI_ENOSYS;
	return weft_control_unlock(domain, ret);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = domain_control,
	.ops_open = weft_domain_ops_open,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = weft_av_open,
	.cq_open = weft_cq_open,
	.endpoint = weft_ep_open,
	.cntr_open = weft_cntr_open,
	.scalable_ep = weft_sep_open,
	.poll_open = weft_pollset_open,
	.stx_ctx = weft_stx_open,
	.srx_ctx = weft_srx_open,
	.query_atomic = weft_query_atomic,
	WEFT_NOSYS(fi_ops_domain, query_collective),
};

bool weft_is_domain(const struct fid_domain *fid)
{
	return fid->fid.ops == &fid_ops;
}

int weft_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **fid,
		     void *context)
{
	struct weft_fabric *fabric = weft_container(fabric_fid, struct weft_fabric, fid);
	const char *field = info && info->domain_attr ? weft_info_unsupported(info) : "domain_attr";
	struct weft_api_creds creds;
	struct weft_domain *domain;
	int ret;

	if (weft_fabric_inherited(fabric))
		return -FI_EOPBADSTATE;
	if (field)
		return weft_api_error(DOMAIN, FI_EINVAL, "cannot open a domain with this %s\n",
				      field);
	ret = weft_api_creds_init_domain(&creds, info, fabric_fid->api_version);
	if (ret)
		return ret;
	domain = malloc(sizeof(*domain));
	if (!domain) {
		weft_api_creds_fini(&creds);
		return -FI_ENOMEM;
	}
	*domain = (struct weft_domain){
		.fid = { { FI_CLASS_DOMAIN, context, &fid_ops }, &domain_ops, &weft_mr_ops },
		.fabric = fabric,
		.mr_mode = weft_mr_mode_of(info->domain_attr),
		.addr_format = info->addr_format ? info->addr_format : FI_ADDR_WEFT,
		.comm_caps = weft_comm_caps(info->domain_attr->caps),
		.auto_progress = info->domain_attr->data_progress == FI_PROGRESS_AUTO,
		.directed_recv = (info->caps | info->domain_attr->caps) & FI_DIRECTED_RECV,
		.creds = creds,
	};
	weft_pd_init(&domain->pd, info->domain_attr->threading == FI_THREAD_DOMAIN,
		     domain->mr_mode & FI_MR_VIRT_ADDR);
	domain->pd.tclass = info->domain_attr->tclass;
	if (weft_mr_acl_from_key(domain, weft_api_creds_explicit_key(&creds),
				 &domain->default_acl)) {
		weft_pd_fini(&domain->pd);
		weft_api_creds_fini(&creds);
		free(domain);
		return -FI_ENOMEM;
	}
	pthread_mutex_init(&domain->lookup_mutex, NULL);
	weft_descs_init(domain);
	weft_raw_keys_init(domain);
	fabric->users++;
	*fid = &domain->fid;
	return 0;
}
