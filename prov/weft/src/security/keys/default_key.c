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

/* Anywhere else a string belongs to the program, and may be read-only. */
static bool made_by_kernel(const char *text)
{
	const uintptr_t low = getauxval(AT_RANDOM);

	return low && (uintptr_t)text > low && (uintptr_t)text < getauxval(AT_EXECFN);
}

/*
 * Moves the variable out of the block that core dumps and /proc/PID/environ show. Children still
 * inherit it. Returns a second copy of the value, which is ours to change and never freed, or NULL.
 */
static char *hide(char *value)
{
	const size_t len = strlen(value);
	const size_t size = sizeof(VARIABLE "=") + len;
	char *entry = weft_vault_alloc_locked(2 * size);

	if (!entry)
		return NULL;
	memcpy(stpcpy(entry, VARIABLE "="), value, len + 1);
	memcpy(entry + size, value, len + 1);
	if (putenv(entry)) {
		weft_vault_free(entry, 2 * size);
		return NULL;
	}
	if (made_by_kernel(value))
		explicit_bzero(value, len);
	return entry + size;
}

static int load_key(char *value, struct weft_why *why)
{
	value = hide(value);
	if (!value)
		return weft_because(why, -FI_ENOMEM, "no memory for " VARIABLE);
	key = weft_key_within((struct iovec){ value, strlen(value) });
	if (!key.iov_len)
		return weft_because(why, -FI_EINVAL,
				    VARIABLE " is set but empty: give it a key, or unset it");
	if (key.iov_len > WEFT_SECRET_MAX)
		return weft_because(why, -FI_EINVAL, VARIABLE " is too long: use at most %d bytes",
				    WEFT_SECRET_MAX);
	return 0;
}

int weft_auth_load(void)
{
	static const struct weft_path_param file = {
		.name = "auth_key_file",
		.help = "File that holds the authorization key of domains that are given none. "
			"Or " VARIABLE " holds the key itself",
	};
	/* It is no parameter to libfabric, which would log it, and copy it for fi_info to print. */
	char *value = getenv(VARIABLE);
	const int file_error = weft_param_load_path(&file, key_file);
	struct weft_why why;
	int ret = 0;

	if (value) {
		ret = load_key(value, &why);
		weft_vault_sweep();
	}
	if (value && *key_file)
		ret = weft_because(&why, -FI_EINVAL,
				   VARIABLE " and " VARIABLE "_FILE are both set: unset one");
	if (!ret && (value || *key_file))
		ret = weft_keys_possible(&why);
	if (ret)
		weft_complain("%s\n", why.text);
	return ret ? ret : file_error;
}

bool weft_auth_has_default(void)
{
	return key.iov_len || *key_file;
}

int weft_auth_default(const struct weft_secret **secret)
{
	struct weft_why why;
	int ret;

	*secret = NULL;
	if (key.iov_base)
		return weft_secret_get(key.iov_base, key.iov_len, secret);
	if (!*key_file)
		return 0;
	ret = weft_keyfile_read(key_file, 1, secret, &why);
	if (ret)
		weft_complain(VARIABLE "_FILE: %s\n", why.text);
	return ret;
}
