/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors: open, close, remove, lookup, user ids and the calls for authorization keys. */
#include "api/av/av.h"

#include <stdlib.h>

#include "api/av/shared.h"
#include "api/compat.h"
#include "api/nosys.h"
#include "proto/ep/setup.h"
#include "security/crypto/secmem.h"

#define OPEN_FLAGS (FI_SYMMETRIC | FI_READ | FI_AV_USER_ID)

static int remove_key(struct weft_api_av *av, fi_addr_t handle)
{
	if (!weft_av_keys_at(&av->keys, handle))
		return weft_av_error_not_found("key", handle);
	weft_list_each(node, &av->eps) {
		const struct weft_keyring *keyring =
			&weft_container(node, struct weft_api_ep, av_entry)->ep.keyring;

		if (keyring->by_av && weft_keyring_at(keyring, handle - WEFT_FIRST_KEY_HANDLE))
			return weft_api_error(AV, FI_EBUSY,
					      "an endpoint that has the key %#llx is still open\n",
					      (unsigned long long)handle);
	}
	weft_av_keys_remove(&av->keys, handle);
	if (av->av.user_ids_only && !weft_av_keys_at(&av->keys, handle))
		weft_av_set_key_id(&av->av, (uint32_t)(handle - WEFT_FIRST_KEY_HANDLE),
				   FI_ADDR_NOTAVAIL);
	return 0;
}

static int remove_address(struct weft_api_av *av, fi_addr_t index)
{
	struct weft_av_entry entry;

	index = weft_av_index(&av->av, index);
	if (!weft_av_get(&av->av, index, &entry))
		return weft_av_error_not_found("address", index);
	weft_av_remove(&av->av, index);
	if (weft_av_has_keys(av))
		weft_av_keys_drop_address(&av->keys, entry.key);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct weft_api_av *av = weft_api_av_of(fid);
	int ret;

	if (flags & ~(weft_av_has_keys(av) ? WEFT_AUTH_KEY : 0))
		return weft_api_error(AV, FI_EBADFLAGS,
				      "removing takes only FI_AUTH_KEY, with FI_AV_AUTH_KEY\n");
	ret = count && !indices ? -FI_EINVAL : weft_av_lock_update(av);
	if (ret)
		return ret;
	for (size_t i = 0; i < count; i++) {
		const int error = (flags ? remove_key : remove_address)(av, indices[i]);

		ret = ret ? ret : error;
	}
	if (flags)
		return weft_av_unlock_update(av, ret);
	weft_list_each(node, &av->eps)
		weft_ep_av_removed(&weft_container(node, struct weft_api_ep, av_entry)->ep, indices,
				   count);
	return weft_av_unlock_update(av, ret);
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *bytes, size_t *len)
{
	struct weft_api_av *av = weft_api_av_of(fid);
	struct weft_av_entry entry;

	if (weft_fabric_inherited(av->domain->fabric))
		return -FI_EOPBADSTATE;
	if (!len || (*len && !bytes) ||
	    !weft_av_get(&av->av, weft_av_index(&av->av, index), &entry))
		return -FI_EINVAL;
	*len = weft_addr_encode(&entry.addr, av->av.format, bytes, *len);
	return 0;
}

#if WEFT_HAS_AV_KEYS
static int lock_if_has_keys(const struct weft_api_av *av)
{
	if (!weft_av_has_keys(av))
		return weft_api_error(AV, FI_EINVAL,
				      "the domain was not opened with FI_AV_AUTH_KEY\n");
	return weft_control_lock(av->domain);
}

static int av_insert_key(struct fid_av *fid, const void *bytes, size_t len, fi_addr_t *handle,
			 uint64_t flags)
{
	struct weft_api_av *av = weft_api_av_of(fid);
	int ret;

	if (flags)
		return weft_api_error(AV, FI_EBADFLAGS, "inserting a key takes no flags\n");
	ret = handle ? lock_if_has_keys(av) : -FI_EINVAL;
	if (ret)
		return ret;
	return weft_control_unlock(av->domain, weft_av_keys_insert(&av->keys, bytes, len, handle));
}

static int look_up_key(struct weft_api_av *av, fi_addr_t index, void *bytes, size_t *len)
{
	const struct weft_secret *auth = weft_av_keys_at(&av->keys, index);
	const size_t room = *len;
	struct weft_av_entry entry;
	const uint8_t *key;

	if (!auth && !weft_av_get(&av->av, index, &entry))
		return weft_av_error_not_found("key or address", index);
	key = weft_secret_bytes(auth ? auth : av->keys.keys[entry.key].auth, len);
	if (room)
		memcpy(bytes, key, weft_min(room, *len));
	weft_secmem_wipe_stack();
	return 0;
}

static int av_lookup_key(struct fid_av *fid, fi_addr_t index, void *bytes, size_t *len)
{
	struct weft_api_av *av = weft_api_av_of(fid);
	const int ret = len && (bytes || !*len) ? lock_if_has_keys(av) : -FI_EINVAL;

	return ret ? ret : weft_control_unlock(av->domain, look_up_key(av, index, bytes, len));
}
#endif

static int set_key_id(struct weft_api_av *av, fi_addr_t handle, fi_addr_t id)
{
	if (!weft_av_keys_at(&av->keys, handle))
		return weft_av_error_not_found("key", handle);
	return weft_av_set_key_id(&av->av, (uint32_t)(handle - WEFT_FIRST_KEY_HANDLE), id);
}

static int set_address_id(struct weft_api_av *av, fi_addr_t addr, fi_addr_t id)
{
	const fi_addr_t index = weft_av_index(&av->av, addr);
	const int ret = weft_av_set_id(&av->av, index, id);

	if (ret)
		return ret == -FI_EINVAL ? weft_av_error_not_found("address", addr) : ret;
	weft_list_each(node, &av->eps)
		weft_ep_update_user_id(&weft_container(node, struct weft_api_ep, av_entry)->ep,
				       index);
	return 0;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t addr, fi_addr_t id, uint64_t flags)
{
	struct weft_api_av *av = weft_api_av_of(fid);
	int ret;

	if (flags & ~(weft_av_has_keys(av) ? WEFT_AUTH_KEY : 0))
		return weft_api_error(
			AV, FI_EBADFLAGS,
			"setting an id takes only FI_AUTH_KEY, with FI_AV_AUTH_KEY\n");
	if (!av->av.user_ids_only)
		return weft_api_error(AV, FI_EINVAL,
				      "the address vector was not opened with FI_AV_USER_ID\n");
	ret = weft_control_lock(av->domain);
	if (ret)
		return ret;
	return weft_control_unlock(av->domain, (flags ? set_key_id : set_address_id)(av, addr, id));
}

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *buf, size_t *len)
{
	struct weft_addr addr;

	if (!bytes || !len ||
	    weft_addr_decode(&addr, weft_api_av_of(fid)->av.format, bytes, SIZE_MAX) < 0)
		return NULL;
	*len = weft_addr_encode(&addr, FI_ADDR_STR, buf, buf ? *len : 0);
	return buf;
}

static int av_close(struct fid *fid)
{
	struct weft_api_av *av = weft_container(fid, struct weft_api_av, fid.fid);
	struct weft_domain *domain = av->domain;

	if (weft_control_lock(domain))
		return 0;
	if (!weft_list_empty(&av->eps) || av->pending_mrs)
		return weft_control_unlock(
			domain,
			weft_api_error(AV, FI_EBUSY,
				       "an endpoint or region still has the address vector\n"));
	weft_av_keys_fini(&av->keys);
	weft_av_fini(&av->av);
	free(av);
	domain->users--;
	return weft_control_unlock(domain, 0);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(av_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static struct weft_ops_av av_ops = {
	.base.size = sizeof(struct weft_ops_av),
	.base.insert = weft_api_av_insert,
	.base.insertsvc = weft_api_av_insertsvc,
	.base.insertsym = weft_api_av_insertsym,
	.base.remove = av_remove,
	.base.lookup = av_lookup,
	.base.straddr = av_straddr,
#if WEFT_HAS_AV_KEYS
	.base.insert_auth_key = av_insert_key,
	.base.lookup_auth_key = av_lookup_key,
	.base.set_user_id = av_set_user_id,
#else
	.set_user_id = av_set_user_id,
#endif
};

struct weft_api_av *weft_av_from(struct fid *fid, const struct weft_domain *domain)
{
	struct weft_api_av *av = weft_container(fid, struct weft_api_av, fid.fid);

	return fid->ops == &fid_ops && av->domain == domain ? av : NULL;
}

int weft_av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **fid,
		 void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	struct weft_api_av *av;
	int ret;

	if (weft_fabric_inherited(domain->fabric))
		return -FI_EOPBADSTATE;
	if (!attr || attr->type > FI_AV_TABLE)
		return weft_api_error(AV, FI_EINVAL,
				      "the type must be FI_AV_UNSPEC, _MAP or _TABLE\n");
	if (attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > WEFT_AV_CONTEXT_BITS_MAX)
		return weft_api_error(AV, FI_EINVAL, "rx_ctx_bits is at most %d\n",
				      WEFT_AV_CONTEXT_BITS_MAX);
	if (attr->flags & WEFT_AV_EVENT)
		return weft_api_error(AV, FI_ENOSYS, "insertion cannot be made asynchronous\n");
	if (attr->flags & ~OPEN_FLAGS)
		return weft_api_error(
			AV, FI_EBADFLAGS,
			"an address vector takes FI_SYMMETRIC, FI_READ and FI_AV_USER_ID\n");
	av = calloc(1, sizeof(*av));
	if (!av || weft_av_keys_init(&av->keys, &domain->pd.key_ids, domain->creds.keys_from_av)) {
		free(av);
		return -FI_ENOMEM;
	}
	av->fid = (struct fid_av){ { FI_CLASS_AV, context, &fid_ops }, &av_ops.base };
	av->domain = domain;
	weft_list_init(&av->eps);
	weft_av_init(&av->av, &domain->fabric->host, domain->addr_format);
	av->av.context_bits = (uint32_t)attr->rx_ctx_bits;
	av->av.user_ids_only = attr->flags & FI_AV_USER_ID;
	domain->users++;
	ret = weft_av_open_shared(av, attr);
	if (ret) {
		av_close(&av->fid.fid);
		return ret;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	*fid = &av->fid;
	return 0;
}
