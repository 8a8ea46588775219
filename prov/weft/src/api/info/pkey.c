/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info/pkey.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "api/info/getinfo.h"
#include "security/keys/partition.h"

#define STEM WEFT_NAME "."
#define DIGITS 4

struct listing {
	const struct fi_info *plain;
	struct fi_info *last;
};

uint16_t weft_pkey_from_domain_name(const char *name)
{
	if (!name || strncasecmp(name, STEM, strlen(STEM)) != 0)
		return 0;
	name += strlen(STEM);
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
	return asprintf(&name, STEM "%0*x", DIGITS, pkey) < 0 ? NULL : name;
}

static int append(uint16_t pkey, void *context)
{
	struct listing *listing = context;
	struct fi_info *info = weft_info_dup(listing->plain);

	if (!info)
		return -FI_ENOMEM;
	listing->last->next = info;
	listing->last = info;
	free(info->domain_attr->name);
	info->domain_attr->name = weft_domain_name(pkey);
	return info->domain_attr->name ? 0 : -FI_ENOMEM;
}

/*
 * Listing reads every key file, and libraries spread their ranks over the entries. Each rank of
 * MPICH starts with no hints, exactly as the fi_info tool does, so only the name tells those apart.
 */
static bool only_inquires(const struct fi_info *hints)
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
	struct listing listing = { info, info };

	if (pkey)
		return check_member(pkey);
	while (listing.last->next)
		listing.last = listing.last->next;
	return only_inquires(hints) ? weft_partitions_each(append, &listing) : 0;
}
