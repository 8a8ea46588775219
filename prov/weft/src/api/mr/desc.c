/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/mr/desc.h"

#include "api/mr/mr.h"

#define DOMAIN_BITS (64 - 8 - WEFT_DESC_SERIAL_BITS)

#define MR(node) weft_container(node, struct weft_api_mr, desc_entry)

static uint64_t hash_desc(const void *desc)
{
	return weft_mix((uintptr_t)desc);
}

static uint64_t hash_mr(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_desc(MR(node)->fid.mem_desc);
}

void weft_descs_init(struct weft_domain *domain)
{
	static atomic_uint domains;

	domain->desc_tag = WEFT_DESC_MARK << DOMAIN_BITS | domains++ % (1U << DOMAIN_BITS);
	weft_hash_init(&domain->descs, hash_mr);
}

void weft_descs_fini(struct weft_domain *domain)
{
	weft_hash_clear(&domain->descs);
}

void weft_desc_add(struct weft_api_mr *mr)
{
	struct weft_domain *domain = mr->domain;
	const uint64_t serial = domain->next_desc_serial++ % (UINT64_C(1) << WEFT_DESC_SERIAL_BITS);

	/* NOLINTNEXTLINE(performance-no-int-to-ptr): nobody follows it */
	mr->fid.mem_desc = (void *)(uintptr_t)(domain->desc_tag << WEFT_DESC_SERIAL_BITS | serial);
	if (domain->mr_mode & FI_MR_LOCAL)
		weft_hash_add(&domain->descs, &mr->desc_entry, hash_desc(mr->fid.mem_desc));
}

void weft_desc_remove(const struct weft_api_mr *mr)
{
	if (mr->domain->mr_mode & FI_MR_LOCAL)
		weft_hash_remove(&mr->domain->descs, &mr->desc_entry, hash_desc(mr->fid.mem_desc));
}

static const struct weft_region *find(const struct weft_domain *domain, const void *desc)
{
	weft_hash_each(node, &domain->descs, hash_desc(desc)) {
		if (MR(node)->fid.mem_desc == desc)
			return &MR(node)->region;
	}
	return NULL;
}

static const char *name_of(uint64_t right)
{
	if (right & (FI_SEND | FI_RECV))
		return right == FI_SEND ? "FI_SEND" : "FI_RECV";
	return right == FI_READ ? "FI_READ" : "FI_WRITE";
}

static int check_region(const struct weft_api_ep *ep, const struct weft_region *region,
			struct iovec buffer, uint64_t right)
{
	enum weft_nak nak;

	if (!region)
		return weft_api_error(
			MR, FI_EINVAL,
			"FI_MR_LOCAL: the descriptor is not that of an open region\n");
	if (!(region->access & right))
		return weft_api_error(MR, FI_EACCES,
				      "FI_MR_LOCAL: the descriptor's region lacks %s\n",
				      name_of(right));
	if (!weft_region_contains(region, buffer))
		return weft_api_error(
			MR, FI_EACCES,
			"FI_MR_LOCAL: the buffer lies outside the descriptor's region\n");
	nak = weft_region_check_state(region, ep->ep.mr_owner);
	if (!nak)
		nak = weft_region_check_pages(region, buffer, right & (FI_RECV | FI_READ));
	if (nak)
		return weft_api_error(MR, weft_nak_errno(nak), "FI_MR_LOCAL: %s\n",
				      weft_nak_strerror(nak));
	return 0;
}

static int check(const struct weft_api_ep *ep, struct iovec buffer, const void *desc,
		 uint64_t access)
{
	const uint64_t tag = (uintptr_t)desc >> WEFT_DESC_SERIAL_BITS;
	struct weft_domain *domain = ep->domain;
	int ret;

	if (weft_is_desc(desc) && tag != domain->desc_tag)
		return weft_api_error(MR, FI_EACCES, "the descriptor belongs to another domain\n");
	if (!ep->needs_descs || (!desc && (access & FI_INJECT)))
		return 0;
	if (!desc)
		return weft_api_error(MR, FI_EINVAL, "FI_MR_LOCAL: a buffer has no descriptor\n");
	if (weft_fabric_inherited(domain->fabric))
		return -FI_EOPBADSTATE;
	pthread_mutex_lock(&domain->lookup_mutex);
	ret = check_region(ep, find(domain, desc), buffer, access & ~FI_INJECT);
	pthread_mutex_unlock(&domain->lookup_mutex);
	return ret;
}

int weft_descs_check(const struct weft_api_ep *ep, const struct iovec *iov, void *const *descs,
		     size_t count, uint64_t access)
{
	int ret = 0;

	if (ep->needs_descs && count && weft_is_desc(descs))
		return weft_api_error(MR, FI_EINVAL,
				      "FI_MR_LOCAL: this call takes an array of descriptors\n");
	for (size_t i = 0; !ret && i < count; i++) {
		if (iov[i].iov_len)
			ret = check(ep, iov[i], weft_desc_at(descs, i), access);
	}
	return ret;
}
