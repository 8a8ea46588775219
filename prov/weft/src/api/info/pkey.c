/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info/pkey.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "api/info/getinfo.h"
#include "security/keys/partition.h"

#define NAME_PREFIX WEFT_NAME "."
#define DIGITS 4

struct info_list {
	const struct fi_info *first;
	struct fi_info *last;
};

uint16_t weft_pkey_from_domain_name(const char *name)
{
	if (!name || strncasecmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
		return 0;
	name += strlen(NAME_PREFIX);
	if (strspn(name, "0123456789abcdefABCDEF") != DIGITS || name[DIGITS])
		return 0;
	return (uint16_t)strtoul(name, NULL, 16);
}

uint16_t weft_info_pkey(const struct fi_info *info)
{
	return info->domain_attr ? weft_pkey_from_domain_name(info->domain_attr->name) : 0;
}

char *weft_domain_name(uint16_t pkey)
{
	char *name;

	if (!pkey)
		return strdup(WEFT_NAME);
	return asprintf(&name, NAME_PREFIX "%0*x", DIGITS, pkey) < 0 ? NULL : name;
}

static int append(uint16_t pkey, void *context)
{
	struct info_list *info_list = context;
	struct fi_info *info = weft_info_dup(info_list->first);

	if (!info)
		return -FI_ENOMEM;
	info_list->last->next = info;
	info_list->last = info;
	free(info->domain_attr->name);
	info->domain_attr->name = weft_domain_name(pkey);
	return info->domain_attr->name ? 0 : -FI_ENOMEM;
}

/*
 * Returns whether the application is only enumerating domains. Other callers get no entries for
 * partitions: listing reads every key file, and libraries spread their ranks over the entries. Each
 * MPICH rank starts with no hints, exactly as the fi_info tool does, so only the program's name
 * tells the two apart.
 */
static bool is_enumerating(const struct fi_info *hints)
{
	const struct fi_domain_attr *domain = hints ? hints->domain_attr : NULL;

	if (domain && (domain->name || domain->domain))
		return false;
	return (hints && !hints->caps) || !strcmp(program_invocation_short_name, "fi_info");
}

static int check_member(uint16_t pkey)
{
	const struct weft_secret *secret;

	if (weft_partition_join(pkey, &secret))
		return -FI_ENODATA;
	weft_secret_put(secret);
	return 0;
}

int weft_info_list_partitions(struct fi_info *info, const struct fi_info *hints)
{
	const uint16_t pkey = weft_info_pkey(info);
	struct info_list info_list = { info, info };

	if (pkey)
		return check_member(pkey);
	while (info_list.last->next)
		info_list.last = info_list.last->next;
	return is_enumerating(hints) ? weft_partitions_each(append, &info_list) : 0;
}
