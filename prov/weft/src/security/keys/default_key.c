/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/default_key.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/log.h"
#include "base/param.h"
#include "security/crypto/secmem.h"

#define VARIABLE "FI_WEFT_AUTH_KEY"

static struct iovec key;
static char key_file[PATH_MAX];

/*
 * Returns whether @text lies in the environment block that the kernel set up at exec. A string
 * anywhere else belongs to the program, and may be read-only.
 */
static bool in_initial_environ(const char *text)
{
	const uintptr_t low = getauxval(AT_RANDOM);

	return low && (uintptr_t)text > low && (uintptr_t)text < getauxval(AT_EXECFN);
}

/*
 * Moves FI_WEFT_AUTH_KEY out of the block that core dumps and /proc/PID/environ show; children
 * still inherit it. Returns a second, writable copy of the value, which is never freed; or NULL if
 * out of memory.
 */
static char *hide_from_environ(char *value)
{
	const size_t len = strlen(value);
	const size_t size = sizeof(VARIABLE "=") + len;
	char *entry = weft_secmem_alloc_locked(2 * size);

	if (!entry)
		return NULL;
	memcpy(stpcpy(entry, VARIABLE "="), value, len + 1);
	memcpy(entry + size, value, len + 1);
	if (putenv(entry)) {
		weft_secmem_free(entry, 2 * size);
		return NULL;
	}
	if (in_initial_environ(value))
		explicit_bzero(value, len);
	return entry + size;
}

static int load_key(char *value, struct weft_errmsg *errmsg)
{
	value = hide_from_environ(value);
	if (!value)
		return weft_errmsg_set(errmsg, -FI_ENOMEM, "no memory for " VARIABLE);
	key = weft_key_extract((struct iovec){ value, strlen(value) });
	if (!key.iov_len)
		return weft_errmsg_set(errmsg, -FI_EINVAL,
				       VARIABLE " is set but empty: give it a key, or unset it");
	if (key.iov_len > WEFT_SECRET_MAX)
		return weft_errmsg_set(errmsg, -FI_EINVAL,
				       VARIABLE " is too long: use at most %d bytes",
				       WEFT_SECRET_MAX);
	return 0;
}

int weft_default_key_load(void)
{
	static const struct weft_path_param file = {
		.name = "auth_key_file",
		.help = "File that holds the authorization key of domains that are given none. "
			"Or " VARIABLE " holds the key itself",
	};
	/*
	 * The key is not registered as a libfabric parameter: libfabric would log it, and copy it
	 * for fi_info to print.
	 */
	char *value = getenv(VARIABLE);
	const int file_error = weft_param_load_path(&file, key_file);
	struct weft_errmsg errmsg;
	int ret = 0;

	if (value) {
		ret = load_key(value, &errmsg);
		weft_secmem_wipe_stack();
	}
	if (value && *key_file)
		ret = weft_errmsg_set(&errmsg, -FI_EINVAL,
				      VARIABLE " and " VARIABLE "_FILE are both set: unset one");
	if (!ret && (value || *key_file))
		ret = weft_keys_supported(&errmsg);
	if (ret)
		weft_warn_always("%s\n", errmsg.text);
	return ret ? ret : file_error;
}

bool weft_default_key_is_set(void)
{
	return key.iov_len || *key_file;
}

int weft_default_key_get(const struct weft_secret **secret)
{
	struct weft_errmsg errmsg;
	int ret;

	*secret = NULL;
	if (key.iov_base)
		return weft_secret_get(key.iov_base, key.iov_len, secret);
	if (!*key_file)
		return 0;
	ret = weft_keyfile_read(key_file, 1, secret, &errmsg);
	if (ret)
		weft_warn_always(VARIABLE "_FILE: %s\n", errmsg.text);
	return ret;
}
