/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/av/shared.h"

static const char *open_error_text(int error)
{
	switch (error) {
	case -FI_ENOENT:
		return "FI_READ needs an existing address vector, and no process with this user and key has it open";
	case -FI_EINVAL:
		return "it has another address format, or kernel.shmmax is too small";
	case -FI_ETIMEDOUT:
		return "timed out waiting for the process that is creating it";
	case -FI_ENOSPC:
		return "kernel.shmmni or kernel.shmall is used up";
	case -FI_EACCES:
		return "this user is not mapped in its namespace, or may not have shared memory";
	default:
		return fi_strerror(-error);
	}
}

int weft_av_open_shared(struct weft_api_av *av, struct fi_av_attr *attr)
{
	const struct weft_api_creds *creds = &av->domain->creds;
	struct weft_shared_av_attr share = {
		.name.host = av->domain->fabric->host.id,
		.secrets = { .pkey = creds->pkey,
			     .partition = creds->partition,
			     .auths = &creds->auth,
			     .auth_count = creds->auth != NULL },
		.writer = !(attr->flags & FI_READ),
	};
	const size_t len = attr->name ? strnlen(attr->name, sizeof(share.name.text)) : 0;
	char quoted[WEFT_QUOTE_MAX];
	int ret;

	if (!attr->name)
		return attr->flags & FI_READ ?
			       weft_api_error(AV, FI_EINVAL, "FI_READ needs a name\n") :
			       0;
	if (!len || len > WEFT_AV_SEGMENT_NAME_MAX)
		return weft_api_error(AV, FI_EINVAL, "a name has 1 to %d bytes\n",
				      WEFT_AV_SEGMENT_NAME_MAX);
	if (creds->keys_from_av)
		return weft_api_error(
			AV, FI_EINVAL,
			"FI_AV_AUTH_KEY: an address vector with keys cannot be shared\n");
	memcpy(share.name.text, attr->name, len);
	ret = weft_av_attach_shared(&av->av, &share);
	if (ret)
		return weft_api_error(AV, -ret, "cannot open the address vector '%s': %s\n",
				      weft_quote(quoted, attr->name), open_error_text(ret));
	if (!attr->map_addr)
		attr->map_addr = weft_shared_av_handles(av->av.shared);
	return 0;
}

int weft_av_lock_update(struct weft_api_av *av)
{
	const struct weft_shared_av *shared = av->av.shared;
	int ret = weft_control_lock(av->domain);

	if (ret || !shared)
		return ret;
	if (!shared->segment.token)
		ret = weft_api_error(AV, FI_EACCES, "the address vector was opened with FI_READ\n");
	else if (weft_av_segment_lock(&shared->segment))
		ret = weft_api_error(
			AV, FI_ETIMEDOUT,
			"timed out waiting for another process to unlock the address vector\n");
	return ret ? weft_control_unlock(av->domain, ret) : 0;
}

int weft_av_unlock_update(struct weft_api_av *av, int ret)
{
	if (av->av.shared)
		weft_av_segment_unlock(&av->av.shared->segment);
	return weft_control_unlock(av->domain, ret);
}
