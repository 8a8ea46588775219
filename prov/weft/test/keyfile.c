/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of key files, as weft_partitions(7) specifies them. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "security/crypto/crypto.h"
#include "security/keys/keyfile.h"
#include "security/keys/keygen.h"
#include "unit.h"

#define BYTES(literal) ((struct iovec){ (void *)(literal), sizeof(literal) - 1 })
#define KEY "sixteen byte key"
#define MIN 16
#define FILE_MAX 4095

/*
 * While replace is set, mkdir() at once replaces each new directory, by symlink() or rename() of
 * other.
 */
static int (*replace)(const char *other, const char *path);
static const char *other;

int mkdir(const char *path, mode_t mode)
{
	const int ret = mkdirat(AT_FDCWD, path, mode);

	return ret || !replace ? ret : rmdir(path) || replace(other, path);
}

static char path[] = "/tmp/weft-key-XXXXXX";

static int make_file(void **state)
{
	return close(mkstemp(path));
}

static int remove_file(void **state)
{
	return unlink(path);
}

static void store(struct iovec content)
{
	FILE *file = fopen(path, "we");

	assert_non_null(file);
	assert_int_equal(fwrite(content.iov_base, 1, content.iov_len, file), content.iov_len);
	assert_int_equal(fclose(file), 0);
}

static void assert_gives(struct iovec content, struct iovec key)
{
	const struct weft_secret *secret;
	const uint8_t *bytes;
	struct weft_errmsg errmsg;
	size_t len;

	store(content);
	assert_int_equal(weft_keyfile_read(path, MIN, &secret, &errmsg), 0);
	bytes = weft_secret_bytes(secret, &len);
	assert_int_equal(len, key.iov_len);
	assert_memory_equal(bytes, key.iov_base, len);
	weft_secret_put(secret);
}

static void assert_refused(const char *name, int error, const char *words)
{
	const struct weft_secret *secret = NULL;
	struct weft_errmsg errmsg;

	assert_int_equal(weft_keyfile_read(name, MIN, &secret, &errmsg), error);
	assert_null(secret);
	assert_non_null(strstr(errmsg.text, name));
	assert_non_null(strstr(errmsg.text, words));
	assert_null(strstr(errmsg.text, KEY));
}

static void assert_unfit(struct iovec content, const char *words)
{
	store(content);
	assert_refused(path, -FI_EINVAL, words);
}

/* Reads a copy of the sample, because a checkout makes the sample itself world-readable. */
static void assert_sample_gives(const char *name, struct iovec key)
{
	FILE *file = fopen(name, "re");
	char content[FILE_MAX];
	size_t len;

	assert_non_null(file);
	len = fread(content, 1, sizeof(content), file);
	fclose(file);
	assert_gives((struct iovec){ content, len }, key);
}

/*
 * Sites keep key files for years, on hosts that are upgraded one by one. Never change these
 * samples.
 */
static void stored_key_files_give_the_keys_that_they_always_have(void **state)
{
	assert_sample_gives(
		SAMPLES "/created.key",
		BYTES("000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"));
	assert_sample_gives(SAMPLES "/windows.key",
			    BYTES("AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="));
	assert_sample_gives(SAMPLES "/binary.key", BYTES(" \0\1\r\n\xff\xfe raw key bytes \t"));
}

static void a_text_key_survives_editors_and_wrapping(void **state)
{
	assert_gives(BYTES(KEY), BYTES(KEY));
	assert_gives(BYTES(KEY "\n"), BYTES(KEY));
	assert_gives(BYTES(KEY "\r\n"), BYTES(KEY));
	assert_gives(BYTES("\xef\xbb\xbf\n \t" KEY " \n\n"), BYTES(KEY));
	assert_gives(BYTES("six\rteen by \r\n\r\n\tte key"), BYTES(KEY));
	assert_gives(BYTES(" caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x94\x91 \n" KEY),
		     BYTES("caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x94\x91" KEY));
}

static void a_binary_key_loses_only_its_last_line_ends(void **state)
{
	assert_gives(BYTES(" \1\n" KEY " \r\n\n"), BYTES(" \1\n" KEY " "));
	assert_gives(BYTES(" \x80\n" KEY), BYTES(" \x80\n" KEY));
	assert_gives(BYTES(" \xc3\n" KEY), BYTES(" \xc3\n" KEY));
	assert_gives(BYTES(" " KEY "\xc3\n"), BYTES(" " KEY "\xc3"));
}

static void a_key_file_of_the_wrong_size_or_encoding_is_refused(void **state)
{
	const struct iovec longest = { (char[WEFT_SECRET_MAX]){ 0 }, WEFT_SECRET_MAX };
	char padded[FILE_MAX + 1] = KEY;

	assert_unfit(BYTES(""), "is empty");
	assert_unfit(BYTES(" \r\n"), "is empty");
	assert_unfit(BYTES("fifteen bytes..\n"), "too short");
	assert_gives(longest, longest);
	assert_unfit((struct iovec){ padded, WEFT_SECRET_MAX + 1 }, "too long");
	memset(padded + strlen(KEY), '\n', sizeof(padded) - strlen(KEY));
	assert_gives((struct iovec){ padded, FILE_MAX }, BYTES(KEY));
	assert_unfit((struct iovec){ padded, FILE_MAX + 1 }, "too long");
	assert_unfit(BYTES("\xff\xfes\0i\0x\0t\0e\0e\0n\0!\0"), "save it as UTF-8");
	assert_unfit(BYTES("\xfe\xff\0s\0i\0x\0t\0e\0e\0n\0!"), "save it as UTF-8");
}

static void a_key_file_that_is_open_to_everyone_is_refused_with_the_remedy(void **state)
{
	store(BYTES(KEY));
	assert_int_equal(chmod(path, 0604), 0);
	assert_refused(path, -FI_EACCES, "everyone can read");
	assert_refused(path, -FI_EACCES, "run chmod o-rwx /tmp/weft-key-");
	assert_int_equal(chmod(path, 0602), 0);
	assert_refused(path, -FI_EACCES, "everyone can write");
	assert_int_equal(chmod(path, 0660), 0);
	assert_gives(BYTES(KEY), BYTES(KEY));
}

static mode_t mode_of(const char *name)
{
	struct stat status;

	assert_int_equal(stat(name, &status), 0);
	return status.st_mode & ALLPERMS;
}

/* Generates a key in a new directory, whose parent is writable by the key's group. */
static int keygen_while_replacing(int (*how)(const char *, const char *), mode_t mode)
{
	const struct fi_weft_partition_attr attr = { sizeof(attr), (uid_t)-1, getegid(), NULL };
	char parent[] = "/tmp/weft-keys-XXXXXX", old[] = "/tmp/weft-old-XXXXXX";
	char name[sizeof(parent) + sizeof("/new/0001.key")];
	struct weft_errmsg errmsg;
	int ret;

	assert_true(mkdtemp(parent) && mkdtemp(old));
	assert_false(chmod(parent, 0770) || chmod(old, mode));
	snprintf(name, sizeof(name), "%s/new/0001.key", parent);
	replace = how;
	other = old;
	ret = weft_keygen(name, &attr, &errmsg);
	replace = NULL;
	assert_int_equal(unlink(name), ret ? -1 : 0);
	assert_int_equal(mode_of(dirname(name)), mode);
	assert_false(remove(name) || rmdir(parent) || (how == symlink && rmdir(old)));
	return ret;
}

static void what_replaces_a_new_directory_keeps_its_mode_and_gets_no_key_if_exposed(void **state)
{
	static const mode_t modes[] = { 0700, 0750, 01700, 01770, 01777, 0777 };

	for (size_t i = 0; i < WEFT_COUNT(modes); i++) {
		const int expected = modes[i] == 0777 ? -FI_EACCES : 0;

		assert_int_equal(keygen_while_replacing(rename, modes[i]), expected);
		assert_int_equal(keygen_while_replacing(symlink, modes[i]), expected);
	}
}

static void what_is_no_key_file_is_refused_without_waiting(void **state)
{
	assert_refused("/tmp", -FI_EINVAL, "not a regular file");
	assert_int_equal(unlink(path), 0);
	assert_refused(path, -FI_ENOENT, "does not exist");
	assert_int_equal(mkfifo(path, 0600), 0);
	assert_refused(path, -FI_EINVAL, "not a regular file");
	/* open() on a socket fails with a different errno, which must give the same message. */
	assert_int_equal(unlink(path), 0);
	assert_int_equal(mknod(path, S_IFSOCK | 0600, 0), 0);
	assert_refused(path, -FI_EINVAL, "not a regular file");
}

int test_keyfile(void)
{
	const struct CMUnitTest keyfile[] = {
		cmocka_unit_test(stored_key_files_give_the_keys_that_they_always_have),
		cmocka_unit_test(a_text_key_survives_editors_and_wrapping),
		cmocka_unit_test(a_binary_key_loses_only_its_last_line_ends),
		cmocka_unit_test(a_key_file_of_the_wrong_size_or_encoding_is_refused),
		cmocka_unit_test(a_key_file_that_is_open_to_everyone_is_refused_with_the_remedy),
		cmocka_unit_test(
			what_replaces_a_new_directory_keeps_its_mode_and_gets_no_key_if_exposed),
		cmocka_unit_test(what_is_no_key_file_is_refused_without_waiting),
	};

	return WEFT_HAS_CRYPTO ? RUN_GROUP(keyfile, make_file, remove_file) : 0;
}
