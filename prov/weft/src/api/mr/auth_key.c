/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/mr/auth_key.h"

#include "api/compat.h"

static int create(struct weft_domain *domain, const struct weft_secret *auth,
		  const struct weft_addr *only, struct weft_audience **audience)
{
	const struct weft_audience_attr attr = { &auth, 1, only, domain->fabric->host.id };

	*audience = weft_audience_create(&domain->pd.badges, &attr);
	return *audience ? 0 : -FI_ENOMEM;
}

int weft_mr_audience_of_key(struct weft_domain *domain, const struct weft_secret *auth,
			    struct weft_audience **audience)
{
	*audience = NULL;
	return auth ? create(domain, auth, NULL, audience) : 0;
}

static int take_key(struct weft_api_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_domain *domain = mr->domain;
	const struct weft_secret *auth;
	int ret;

	if (!weft_has_auth_keys(domain->fabric->fid.api_version) || !attr->auth_key_size) {
		mr->region.audience = weft_audience_hold(domain->audience);
		return 0;
	}
	ret = weft_auth_key_get("fi_mr_attr", attr->auth_key, attr->auth_key_size, NULL, &auth);
	if (ret)
		return ret;
	ret = create(domain, auth, NULL, &mr->region.audience);
	weft_secret_put(auth);
	return ret;
}

static int take_source(struct weft_api_mr *mr, struct weft_api_av *av, fi_addr_t source,
		       uint64_t flags)
{
	const struct weft_secret *auth = weft_av_keys_at(&av->keys, source);
	struct weft_av_entry entry;

	if (!mr->domain->directs_regions)
		return weft_refuse(MR, FI_EINVAL,
				   "without FI_DIRECTED_RECV, src_addr must be FI_ADDR_UNSPEC\n");
	if ((flags & WEFT_AUTH_KEY) && auth)
		return create(mr->domain, auth, NULL, &mr->region.audience);
	if (!(flags & WEFT_AUTH_KEY) && weft_av_get(&av->av, source, &entry))
		return create(mr->domain, av->keys.keys[entry.key].auth, &entry.addr,
			      &mr->region.audience);
	return weft_refuse(MR, FI_EINVAL, "src_addr %#llx is no %s of the address vector\n",
			   (unsigned long long)source, flags & WEFT_AUTH_KEY ? "key" : "address");
}

static int take_from_av(struct weft_api_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	struct weft_mr_auth_key given;
	struct weft_api_av *av;

	if (attr->auth_key_size != sizeof(given) || !attr->auth_key)
		return weft_refuse(
			MR, FI_EINVAL,
			"FI_AV_AUTH_KEY: a region needs fi_mr_regattr and a struct fi_mr_auth_key\n");
	memcpy(&given, attr->auth_key, sizeof(given));
	av = given.av ? weft_av_from(&given.av->fid, mr->domain) : NULL;
	if (!av)
		return weft_refuse(MR, FI_EINVAL,
				   "fi_mr_auth_key needs an address vector of the same domain\n");
	if (mr->needs_enable) {
		mr->av = av;
		av->regions++;
	}
	if (given.src_addr != FI_ADDR_UNSPEC)
		return take_source(mr, av, given.src_addr, flags);
	mr->all_keys = true;
	mr->region.audience = weft_av_keys_audience(&av->keys);
	return mr->region.audience ? 0 : -FI_ENOMEM;
}

int weft_mr_auth_init(struct weft_api_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	if (mr->domain->clearance.by_av)
		return take_from_av(mr, attr, flags);
	if (flags & WEFT_AUTH_KEY)
		return weft_refuse(MR, FI_EBADFLAGS, "FI_AUTH_KEY needs FI_AV_AUTH_KEY\n");
	return take_key(mr, attr);
}

int weft_mr_auth_at_enable(struct weft_api_mr *mr, struct weft_audience **audience)
{
	if (mr->av && mr->ep && mr->ep->ep.av != &mr->av->av)
		return weft_refuse(
			MR, FI_EINVAL,
			"FI_MR_ENDPOINT: the region's address vector is not its endpoint's\n");
	*audience = mr->all_keys ? weft_av_keys_audience(&mr->av->keys) :
				   weft_audience_hold(mr->region.audience);
	if (mr->all_keys && !*audience)
		return -FI_ENOMEM;
	if (mr->av)
		mr->av->regions--;
	mr->av = NULL;
	return 0;
}

void weft_mr_auth_fini(const struct weft_api_mr *mr)
{
	if (mr->av)
		mr->av->regions--;
	weft_audience_put(&mr->domain->pd.badges, mr->region.audience);
}
