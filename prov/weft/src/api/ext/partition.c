/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/partition.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checker.h"
#include "security/keys/keygen.h"
#include "security/keys/partition.h"
#include "security/keys/selinux.h"

struct callback {
	fi_weft_partition_fn *each;
	void *context;
};

static const char *directory(struct fid_fabric *fabric)
{
	return weft_partition_directory();
}

static uint16_t default_pkey(struct fid_fabric *fabric)
{
	return weft_partition_default();
}

/*
 * Warns if everyone can write to the partition directory. A sticky directory is safe, because
 * another user's key file in it is refused.
 */
static void check_directory(struct weft_errmsg *warning)
{
	const char *path = weft_partition_directory();
	char name[WEFT_QUOTED_PATH_MAX];
	struct stat status;

	if (!stat(path, &status) && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
		weft_errmsg_set(warning, 0, "everyone can put a key file there: run chmod o-w %s",
				weft_quote_path(name, path));
}

static int report_partition(uint16_t pkey, void *context)
{
	const struct callback *callback = context;
	char path[WEFT_PARTITION_PATH_MAX], label[WEFT_LABEL_MAX], pkey_label[WEFT_LABEL_MAX];
	struct weft_errmsg reason, warning;
	struct fi_weft_partition out = {
		.size = sizeof(out),
		.pkey = pkey,
		.path = weft_partition_path(pkey, path),
		.reason = reason.text,
		.warning = warning.text,
		.label = label,
		.pkey_label = pkey_label,
	};
	struct stat status;

	*reason.text = *warning.text = '\0';
	out.error = weft_partition_check_access(pkey, NULL, &reason);
	weft_selinux_file_label(path, label);
	weft_selinux_pkey_label(pkey, pkey_label, &warning);
	if (!stat(path, &status)) {
		out.owner = status.st_uid;
		out.group = status.st_gid;
		out.mode = status.st_mode;
		if (*pkey_label)
			weft_selinux_compare(label, pkey_label, &warning);
	}
	if (!*warning.text)
		check_directory(&warning);
	weft_mark_defined(&out, sizeof(out));
	weft_mark_string_defined(out.path);
	weft_mark_string_defined(out.reason);
	weft_mark_string_defined(out.warning);
	weft_mark_string_defined(out.label);
	weft_mark_string_defined(out.pkey_label);
	return callback->each(&out, callback->context);
}

static int list(struct fid_fabric *fabric, fi_weft_partition_fn *each, void *context)
{
	struct callback callback = { each, context };

	return each ? weft_partition_files_each(report_partition, &callback) : -FI_EINVAL;
}

static int check(struct fid_fabric *fabric, uint16_t pkey, fi_weft_partition_fn *each,
		 void *context)
{
	struct callback callback = { each, context };

	return pkey && each ? report_partition(pkey, &callback) : -FI_EINVAL;
}

static int copy_errmsg(int error, const struct weft_errmsg *errmsg, char *text, size_t size)
{
	if (text)
		snprintf(text, size, "%s", error ? errmsg->text : "");
	return error;
}

static int create_key_file(uint16_t pkey, struct fi_weft_partition_attr attr,
			   struct weft_errmsg *errmsg)
{
	char path[WEFT_PARTITION_PATH_MAX], label[WEFT_LABEL_MAX];
	int ret = weft_keys_supported(errmsg);

	if (!ret && !attr.label) {
		ret = weft_selinux_pkey_label(pkey, label, errmsg);
		attr.label = *label ? label : NULL;
	}
	return ret ? ret : weft_keygen(weft_partition_path(pkey, path), &attr, errmsg);
}

static int create(struct fid_fabric *fabric, uint16_t pkey,
		  const struct fi_weft_partition_attr *attr, char *text, size_t size)
{
	struct weft_errmsg errmsg = { "a PKey and attributes are needed" };
	const bool valid = pkey && attr &&
			   attr->size >= offsetof(struct fi_weft_partition_attr, label) +
						 sizeof(attr->label);

	return copy_errmsg(valid ? create_key_file(pkey, *attr, &errmsg) : -FI_EINVAL, &errmsg,
			   text, size);
}

static int remove_file(struct fid_fabric *fabric, uint16_t pkey)
{
	char path[WEFT_PARTITION_PATH_MAX];

	if (!pkey)
		return -FI_EINVAL;
	return unlink(weft_partition_path(pkey, path)) ? -errno : 0;
}

struct fi_weft_ops_partition weft_partition_ops = {
	.size = sizeof(weft_partition_ops),
	.directory = directory,
	.default_pkey = default_pkey,
	.list = list,
	.check = check,
	.create = create,
	.remove = remove_file,
};
