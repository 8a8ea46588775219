/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/creds.h"

#include <stdlib.h>

#include "api/compat.h"
#include "api/info/pkey.h"
#include "api/objects.h"
#include "security/keys/default_key.h"
#include "security/keys/partition.h"

static int check_has_crypto(const char *owner)
{
	if (WEFT_HAS_CRYPTO)
		return 0;
	return weft_api_error(CORE, FI_ENOSYS,
			      "%s->auth_key needs OpenSSL, and weft was built without it\n", owner);
}

static int check_key(const char *owner, const uint8_t *key, size_t size)
{
	if (!size)
		return 0;
	if (size > WEFT_SECRET_MAX)
		return weft_api_error(CORE, FI_EINVAL,
				      "%s->auth_key_size is %zu, and a key has at most %d bytes\n",
				      owner, size, WEFT_SECRET_MAX);
	if (!key)
		return weft_api_error(CORE, FI_EINVAL,
				      "%s->auth_key is NULL, and its size is not 0\n", owner);
	return check_has_crypto(owner);
}

static int check_av_auth_key(const struct fi_domain_attr *attr, uint32_t version)
{
	if (!WEFT_HAS_AV_KEYS)
		return weft_api_error(
			CORE, FI_ENOSYS,
			"FI_AV_AUTH_KEY needs weft built with the headers of libfabric 1.20 or later\n");
	if (FI_VERSION_LT(version, FI_VERSION(1, 20)))
		return weft_api_error(CORE, FI_EINVAL,
				      "FI_AV_AUTH_KEY needs version 1.20 of the API, or later\n");
	if (attr->auth_key)
		return weft_api_error(CORE, FI_EINVAL,
				      "FI_AV_AUTH_KEY: domain_attr->auth_key must be NULL\n");
	return check_has_crypto("domain_attr");
}

static int check_domain(const struct fi_domain_attr *attr, uint32_t version)
{
	if (attr->auth_key_size == WEFT_AV_AUTH_KEY)
		return check_av_auth_key(attr, version);
	return check_key("domain_attr", attr->auth_key, attr->auth_key_size);
}

static int check_ep(const struct fi_ep_attr *attr, bool by_av)
{
	if (by_av && (attr->auth_key || attr->auth_key_size))
		return weft_api_error(CORE, FI_EINVAL,
				      "FI_AV_AUTH_KEY: an endpoint has no auth_key of its own\n");
	return check_key("ep_attr", attr->auth_key, attr->auth_key_size);
}

int weft_auth_keys_check(const struct fi_info *info, uint32_t version)
{
	const struct fi_domain_attr *domain = info->domain_attr;
	int ret;

	if (!weft_has_auth_keys(version))
		return 0;
	ret = domain ? check_domain(domain, version) : 0;
	if (ret || !info->ep_attr)
		return ret;
	return check_ep(info->ep_attr, domain && domain->auth_key_size == WEFT_AV_AUTH_KEY);
}

static bool copy_key(uint8_t **copy, size_t *copy_size, const uint8_t *key, size_t size)
{
	*copy_size = size;
	if (!size || size == WEFT_AV_AUTH_KEY)
		return true;
	*copy = malloc(size);
	return *copy && memcpy(*copy, key, size);
}

bool weft_auth_keys_copy(struct fi_info *info, const struct fi_info *hints, uint32_t version)
{
	const struct fi_domain_attr *domain = hints->domain_attr;
	const struct fi_ep_attr *ep = hints->ep_attr;

	if (!weft_has_auth_keys(version))
		return true;
	if (domain && !copy_key(&info->domain_attr->auth_key, &info->domain_attr->auth_key_size,
				domain->auth_key, domain->auth_key_size))
		return false;
	return !ep || copy_key(&info->ep_attr->auth_key, &info->ep_attr->auth_key_size,
			       ep->auth_key, ep->auth_key_size);
}

static void wipe_key(uint8_t **key, size_t *size)
{
	if (*key)
		explicit_bzero(*key, *size);
	free(*key);
	*key = NULL;
	*size = 0;
}

void weft_auth_keys_wipe(const struct fi_info *info)
{
	if (info->domain_attr)
		wipe_key(&info->domain_attr->auth_key, &info->domain_attr->auth_key_size);
	if (info->ep_attr)
		wipe_key(&info->ep_attr->auth_key, &info->ep_attr->auth_key_size);
}

int weft_auth_key_get(const char *owner, const uint8_t *key, size_t size,
		      const struct weft_secret *inherited, const struct weft_secret **secret)
{
	const int ret = check_key(owner, key, size);

	if (size)
		return ret ? ret : weft_secret_get(key, size, secret);
	*secret = weft_secret_hold(inherited);
	return 0;
}

int weft_api_creds_set_partition(struct weft_api_creds *creds, uint16_t pkey)
{
	const struct weft_secret *partition = NULL;
	const int ret = pkey ? weft_partition_join(pkey, &partition) : 0;

	if (ret)
		return ret;
	weft_secret_put(creds->partition);
	creds->partition = partition;
	creds->pkey = pkey;
	return 0;
}

static int get_domain_key(struct weft_api_creds *creds, const struct fi_domain_attr *attr,
			  uint32_t version)
{
	int ret;

	creds->key_from_env = !weft_has_auth_keys(version) || !attr->auth_key_size;
	if (creds->key_from_env)
		return weft_default_key_get(&creds->auth);
	ret = check_domain(attr, version);
	creds->keys_from_av = attr->auth_key_size == WEFT_AV_AUTH_KEY;
	if (ret || creds->keys_from_av)
		return ret;
	return weft_secret_get(attr->auth_key, attr->auth_key_size, &creds->auth);
}

int weft_api_creds_init_domain(struct weft_api_creds *creds, const struct fi_info *info,
			       uint32_t version)
{
	const uint16_t pkey = weft_info_pkey(info);
	int ret;

	*creds = (struct weft_api_creds){ 0 };
	ret = get_domain_key(creds, info->domain_attr, version);
	if (ret)
		return ret;
	ret = weft_api_creds_set_partition(creds, pkey ? pkey : weft_partition_default());
	if (ret)
		weft_secret_put(creds->auth);
	return ret;
}

int weft_api_creds_init_ep(struct weft_api_creds *creds, const struct weft_api_creds *domain,
			   const struct fi_info *info, uint32_t version)
{
	static const struct fi_ep_attr none;
	const struct fi_ep_attr *attr = info->ep_attr && weft_has_auth_keys(version) ?
						info->ep_attr :
						&none;
	const uint16_t pkey = weft_info_pkey(info);
	int ret;

	if (pkey && pkey != domain->pkey)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "the fi_info is for partition %#06x, and the domain is not\n",
				      pkey);
	*creds = *domain;
	creds->key_from_env &= !attr->auth_key_size;
	ret = check_ep(attr, domain->keys_from_av);
	if (!ret)
		ret = weft_auth_key_get("ep_attr", attr->auth_key, attr->auth_key_size,
					domain->auth, &creds->auth);
	if (!ret)
		weft_secret_hold(creds->partition);
	return ret;
}

int weft_api_creds_from_listener(struct weft_api_creds *creds,
				 const struct weft_api_creds *listener,
				 const struct weft_api_creds *domain)
{
	const struct weft_secret *explicit_key = weft_api_creds_explicit_key(creds);

	if (creds->pkey && creds->pkey != listener->pkey && creds->pkey != domain->pkey)
		return weft_api_error(
			EP_CTRL, FI_EACCES,
			"the domain is for partition %#06x, and the listener is not\n",
			creds->pkey);
	if (explicit_key && explicit_key != listener->auth && explicit_key != domain->auth)
		return weft_api_error(EP_CTRL, FI_EACCES,
				      "the endpoint's auth_key is not that of its listener\n");
	weft_api_creds_fini(creds);
	*creds = *listener;
	creds->key_from_env &= !explicit_key;
	weft_secret_hold(creds->auth);
	weft_secret_hold(creds->partition);
	return 0;
}

void weft_api_creds_fini(const struct weft_api_creds *creds)
{
	weft_secret_put(creds->auth);
	weft_secret_put(creds->partition);
}
