/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <strings.h>

#include "api/ext/open_ops.h"
#include "api/info/getinfo.h"
#include "api/nosys.h"
#include "api/objects.h"

static int fabric_close(struct fid *fid)
{
	struct weft_fabric *fabric = weft_container(fid, struct weft_fabric, fid.fid);

	if (weft_fabric_inherited(fabric))
		return 0;
	if (fabric->users)
		return weft_api_error(FABRIC, FI_EBUSY,
				      "%zu objects of the fabric are still open\n",
				      (size_t)fabric->users);
	pthread_mutex_destroy(&fabric->mutex);
	weft_host_fini(&fabric->host);
	free(fabric);
	return 0;
}

static int trywait_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return weft_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return weft_cntr_trywait(fid);
	case FI_CLASS_EQ:
		return weft_eq_trywait(fid);
	case FI_CLASS_WAIT:
		return weft_waitset_trywait_fid(fid);
	default:
		return weft_api_error(FABRIC, FI_EINVAL,
				      "fi_trywait takes queues, counters and wait sets\n");
	}
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int ret = 0;

	if (count < 0 || (count && !fids))
		return weft_api_error(FABRIC, FI_EINVAL,
				      "fi_trywait needs an array for its count\n");
	for (int i = 0; i < count && !ret; i++)
		ret = trywait_one(fids[i]);
	return ret;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = fabric_close,
	.ops_open = weft_fabric_ops_open,
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = weft_domain_open,
	.passive_ep = weft_pep_open,
	.eq_open = weft_eq_open,
	.trywait = fabric_trywait,
	.wait_open = weft_waitset_open,
};

bool weft_is_fabric(const struct fid_fabric *fid)
{
	return fid->fid.ops == &fid_ops;
}

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	struct weft_fabric *fabric;
	int ret;

	if (attr->name && strcasecmp(attr->name, WEFT_NAME) != 0)
		return -FI_ENODATA;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	ret = weft_host_init(&fabric->host);
	if (ret) {
		free(fabric);
		return ret;
	}
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fid_ops };
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	fabric->generation = weft_process_generation();
	pthread_mutex_init(&fabric->mutex, NULL);
	weft_list_init(&fabric->cm_handles);
	*fid = &fabric->fid;
	return 0;
}
