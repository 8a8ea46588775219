/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/ibpkey.h"

#include <errno.h>
#include <sepol/debug.h>
#include <sepol/ibpkeys.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define POLICY "/sys/fs/selinux/policy"
#define RETRY_US 10000
#define RETRIES 3000

struct collect_args {
	sepol_handle_t *handle;
	struct weft_ibpkeys *list;
};

/*
 * Retries on EBUSY: only one process at a time may have the policy file open, and the ranks of a
 * job start together.
 */
static FILE *open_policy(void)
{
	for (int tries = 0;; tries++) {
		FILE *file = fopen(POLICY, "re");

		if (file || errno != EBUSY || tries == RETRIES)
			return file;
		usleep(RETRY_US);
	}
}

/*
 * Copies the policy into memory, so that the file is closed, and free for the next process, before
 * the slow parsing starts.
 */
static int copy_policy(struct iovec *image)
{
	FILE *file = open_policy();
	struct stat status;
	int ret = -EIO;

	if (!file)
		return -errno;
	if (!fstat(fileno(file), &status) && status.st_size > 0) {
		image->iov_len = (size_t)status.st_size;
		image->iov_base = malloc(image->iov_len);
		if (!image->iov_base)
			ret = -ENOMEM;
		else if (fread(image->iov_base, image->iov_len, 1, file) == 1)
			ret = 0;
	}
	fclose(file);
	return ret;
}

static int collect_rule(const sepol_ibpkey_t *record, void *context)
{
	const struct collect_args *collect_args = context;
	struct weft_ibpkey *rule = &collect_args->list->rules[collect_args->list->count];

	rule->subnet = sepol_ibpkey_get_subnet_prefix_bytes(record);
	rule->low = sepol_ibpkey_get_low(record);
	rule->high = sepol_ibpkey_get_high(record);
	if (sepol_context_to_string(collect_args->handle, sepol_ibpkey_get_con(record),
				    &rule->label))
		return -1;
	collect_args->list->count++;
	return 0;
}

/*
 * Iterates over all rules, because sepol_ibpkey_query() would miss a PKey that lies inside a range.
 */
static int collect_rules(sepol_handle_t *handle, const sepol_policydb_t *policy,
			 struct weft_ibpkeys *list)
{
	struct collect_args collect_args = { handle, list };
	unsigned int count = 0;

	sepol_ibpkey_count(handle, policy, &count);
	if (!count)
		return 0;
	list->rules = calloc(count, sizeof(*list->rules));
	return !list->rules || sepol_ibpkey_iterate(handle, policy, collect_rule, &collect_args) ?
		       -ENOMEM :
		       0;
}

static int parse(struct iovec image, struct weft_ibpkeys *list)
{
	sepol_handle_t *handle = sepol_handle_create();
	sepol_policy_file_t *file = NULL;
	sepol_policydb_t *policy = NULL;
	int ret = -ENOMEM;

	if (handle && !sepol_policy_file_create(&file) && !sepol_policydb_create(&policy)) {
		sepol_msg_set_callback(handle, NULL, NULL);
		sepol_policy_file_set_handle(file, handle);
		sepol_policy_file_set_mem(file, image.iov_base, image.iov_len);
		ret = sepol_policydb_read(policy, file) ? -EPROTO :
							  collect_rules(handle, policy, list);
		sepol_policydb_free(policy);
	}
	sepol_policy_file_free(file);
	sepol_handle_destroy(handle);
	return ret;
}

int weft_ibpkeys_read(struct weft_ibpkeys *list)
{
	struct iovec image = { 0 };
	int ret = copy_policy(&image);

	if (!ret)
		ret = parse(image, list);
	free(image.iov_base);
	if (ret)
		weft_ibpkeys_free(list);
	return ret;
}

void weft_ibpkeys_free(struct weft_ibpkeys *list)
{
	while (list->count)
		free(list->rules[--list->count].label);
	free(list->rules);
	list->rules = NULL;
}

static bool covers(const struct weft_ibpkey *rule, uint16_t pkey)
{
	return rule->low <= pkey && pkey <= rule->high;
}

static bool is_shadowed(const struct weft_ibpkeys *list, size_t index, uint16_t pkey)
{
	for (size_t i = 0; i < index; i++) {
		if (covers(&list->rules[i], pkey) &&
		    list->rules[i].subnet == list->rules[index].subnet)
			return true;
	}
	return false;
}

const struct weft_ibpkey *weft_ibpkeys_next(const struct weft_ibpkeys *list, uint16_t pkey,
					    const struct weft_ibpkey *after)
{
	for (size_t i = after ? (size_t)(after - list->rules) + 1 : 0; i < list->count; i++) {
		if (covers(&list->rules[i], pkey) && !is_shadowed(list, i, pkey))
			return &list->rules[i];
	}
	return NULL;
}
