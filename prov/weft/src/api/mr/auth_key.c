/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/mr/auth_key.h"

#include "api/compat.h"

static int create_acl(struct weft_domain *domain, const struct weft_secret *auth,
		      const struct weft_addr *only, struct weft_mr_acl **acl)
{
	const struct weft_mr_acl_attr attr = { &auth, 1, only, domain->fabric->host.id };

	*acl = weft_mr_acl_create(&domain->pd.key_ids, &attr);
	return *acl ? 0 : -FI_ENOMEM;
}

int weft_mr_acl_from_key(struct weft_domain *domain, const struct weft_secret *auth,
			 struct weft_mr_acl **acl)
{
	*acl = NULL;
	return auth ? create_acl(domain, auth, NULL, acl) : 0;
}

static int acl_from_attr(struct weft_api_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_domain *domain = mr->domain;
	const struct weft_secret *auth;
	int ret;

	if (!weft_has_auth_keys(domain->fabric->fid.api_version) || !attr->auth_key_size) {
		mr->region.acl = weft_mr_acl_hold(domain->default_acl);
		return 0;
	}
	ret = weft_auth_key_get("fi_mr_attr", attr->auth_key, attr->auth_key_size, NULL, &auth);
	if (ret)
		return ret;
	ret = create_acl(domain, auth, NULL, &mr->region.acl);
	weft_secret_put(auth);
	return ret;
}

static int acl_from_source(struct weft_api_mr *mr, struct weft_api_av *av, fi_addr_t source,
			   uint64_t flags)
{
	const struct weft_secret *auth = weft_av_keys_at(&av->keys, source);
	struct weft_av_entry entry;

	if (!mr->domain->directed_recv)
		return weft_api_error(
			MR, FI_EINVAL,
			"without FI_DIRECTED_RECV, src_addr must be FI_ADDR_UNSPEC\n");
	if ((flags & WEFT_AUTH_KEY) && auth)
		return create_acl(mr->domain, auth, NULL, &mr->region.acl);
	if (!(flags & WEFT_AUTH_KEY) && weft_av_get(&av->av, source, &entry))
		return create_acl(mr->domain, av->keys.keys[entry.key].auth, &entry.addr,
				  &mr->region.acl);
	return weft_api_error(MR, FI_EINVAL, "src_addr %#llx matches no %s of the address vector\n",
			      (unsigned long long)source,
			      flags & WEFT_AUTH_KEY ? "key" : "address");
}

/* With FI_AV_AUTH_KEY, sets the ACL from the struct fi_mr_auth_key in attr->auth_key. */
static int acl_from_av(struct weft_api_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	struct weft_mr_auth_key given;
	struct weft_api_av *av;

	if (attr->auth_key_size != sizeof(given) || !attr->auth_key)
		return weft_api_error(
			MR, FI_EINVAL,
			"FI_AV_AUTH_KEY: a region needs fi_mr_regattr and a struct fi_mr_auth_key\n");
	memcpy(&given, attr->auth_key, sizeof(given));
	av = given.av ? weft_av_from(&given.av->fid, mr->domain) : NULL;
	if (!av)
		return weft_api_error(
			MR, FI_EINVAL,
			"fi_mr_auth_key needs an address vector of the same domain\n");
	if (mr->needs_enable) {
		mr->av = av;
		av->pending_mrs++;
	}
	if (given.src_addr != FI_ADDR_UNSPEC)
		return acl_from_source(mr, av, given.src_addr, flags);
	mr->all_keys = true;
	mr->region.acl = weft_av_keys_acl(&av->keys);
	return mr->region.acl ? 0 : -FI_ENOMEM;
}

int weft_mr_auth_init(struct weft_api_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	if (mr->domain->creds.keys_from_av)
		return acl_from_av(mr, attr, flags);
	if (flags & WEFT_AUTH_KEY)
		return weft_api_error(MR, FI_EBADFLAGS, "FI_AUTH_KEY needs FI_AV_AUTH_KEY\n");
	return acl_from_attr(mr, attr);
}

int weft_mr_auth_at_enable(struct weft_api_mr *mr, struct weft_mr_acl **acl)
{
	if (mr->av && mr->ep && mr->ep->ep.av != &mr->av->av)
		return weft_api_error(
			MR, FI_EINVAL,
			"FI_MR_ENDPOINT: the region's address vector is not its endpoint's\n");
	*acl = mr->all_keys ? weft_av_keys_acl(&mr->av->keys) : weft_mr_acl_hold(mr->region.acl);
	if (mr->all_keys && !*acl)
		return -FI_ENOMEM;
	if (mr->av)
		mr->av->pending_mrs--;
	mr->av = NULL;
	return 0;
}

void weft_mr_auth_fini(const struct weft_api_mr *mr)
{
	if (mr->av)
		mr->av->pending_mrs--;
	weft_mr_acl_put(&mr->domain->pd.key_ids, mr->region.acl);
}
