/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/av/shared.h"

static const char *cause_of(int error)
{
	switch (error) {
	case -FI_ENOENT:
		return "FI_READ needs one that exists, and no process with this user and key has it open";
	case -FI_EINVAL:
		return "it has another address format, or kernel.shmmax is too small";
	case -FI_ETIMEDOUT:
		return "a process that is creating it does not go on";
	case -FI_ENOSPC:
		return "kernel.shmmni or kernel.shmall is used up";
	case -FI_EACCES:
		return "this user is not mapped in its namespace, or may not have shared memory";
	default:
		return fi_strerror(-error);
	}
}

int weft_av_take_name(struct weft_api_av *av, struct fi_av_attr *attr)
{
	const struct weft_clearance *clearance = &av->domain->clearance;
	struct weft_avshare_attr share = {
		.name.host = av->domain->fabric->host.id,
		.secrets = { .pkey = clearance->pkey,
			     .partition = clearance->partition,
			     .auths = &clearance->auth,
			     .auth_count = clearance->auth != NULL },
		.writer = !(attr->flags & FI_READ),
	};
	const size_t len = attr->name ? strnlen(attr->name, sizeof(share.name.text)) : 0;
	char quoted[WEFT_QUOTE_MAX];
	int ret;

	if (!attr->name)
		return attr->flags & FI_READ ?
			       weft_refuse(AV, FI_EINVAL, "FI_READ needs a name\n") :
			       0;
	if (!len || len > WEFT_COMMONS_NAME_MAX)
		return weft_refuse(AV, FI_EINVAL, "a name has 1 to %d bytes\n",
				   WEFT_COMMONS_NAME_MAX);
	if (clearance->by_av)
		return weft_refuse(
			AV, FI_EINVAL,
			"FI_AV_AUTH_KEY: an address vector with keys cannot be shared\n");
	memcpy(share.name.text, attr->name, len);
	ret = weft_av_share(&av->av, &share);
	if (ret)
		return weft_refuse(AV, -ret, "cannot open the address vector '%s': %s\n",
				   weft_quote(quoted, attr->name), cause_of(ret));
	if (!attr->map_addr)
		attr->map_addr = weft_avshare_handles(av->av.share);
	return 0;
}

int weft_av_begin_change(struct weft_api_av *av)
{
	const struct weft_avshare *share = av->av.share;
	int ret = weft_control_begin(av->domain);

	if (ret || !share)
		return ret;
	if (!share->commons.token)
		ret = weft_refuse(AV, FI_EACCES, "the address vector was opened with FI_READ\n");
	else if (weft_commons_lock(&share->commons))
		ret = weft_refuse(AV, FI_ETIMEDOUT,
				  "a process that is changing the address vector does not go on\n");
	return ret ? weft_control_end(av->domain, ret) : 0;
}

int weft_av_end_change(struct weft_api_av *av, int ret)
{
	if (av->av.share)
		weft_commons_unlock(&av->av.share->commons);
	return weft_control_end(av->domain, ret);
}
