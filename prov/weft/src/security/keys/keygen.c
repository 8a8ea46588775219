/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/keygen.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "security/crypto/secmem.h"
#include "security/keys/keypath.h"
#include "security/keys/selinux.h"

#define KEY_BYTES 32
#define DIRECTORY_MODE 0755
/* Length of the temporary file's suffix: a dot and 16 hex digits. */
#define SUFFIX_LEN 17

struct new_key {
	uint8_t bytes[KEY_BYTES];
	char line[2 * KEY_BYTES + 1];
};

static int keygen_error(struct weft_errmsg *errmsg, int error, const char *action, const char *path)
{
	char name[WEFT_QUOTED_PATH_MAX];

	return weft_errmsg_set(errmsg, error, "cannot %s %s: %s", action,
			       weft_quote_path(name, path), strerror(-error));
}

/*
 * Creates a directory that the partition's members can search, whatever the umask. A user who can
 * write the parent could swap in a link or a private directory before chmod(), so the mode is set
 * only if no untrusted user can.
 */
static int make_directory(const char *path, struct weft_errmsg *errmsg)
{
	struct stat status;

	if (mkdir(path, DIRECTORY_MODE))
		return errno == EEXIST ? 0 :
					 keygen_error(errmsg, -errno, "make the directory", path);
	if (!weft_key_path_check(path, WEFT_NO_KEY_HOLDERS, &status, errmsg) &&
	    chmod(path, DIRECTORY_MODE))
		return keygen_error(errmsg, -errno, "set the mode of", path);
	return 0;
}

/*
 * Creates the missing parent directories of @path, but never below a directory that untrusted users
 * could redirect.
 */
static int make_parents(char *path, struct weft_key_holders holders, struct weft_errmsg *errmsg)
{
	for (char *slash = path;;) {
		struct stat status;
		int ret = weft_key_path_check(path, holders, &status, errmsg);

		if (ret != -ENOENT)
			return ret;
		slash = strchr(slash + 1, '/');
		if (!slash)
			return 0;
		*slash = '\0';
		ret = make_directory(path, errmsg);
		*slash = '/';
		if (ret)
			return ret;
	}
}

static int write_key(int fd)
{
	static const char digits[] = "0123456789abcdef";
	struct new_key *key = weft_secmem_alloc_locked(sizeof(*key));
	int ret = key ? weft_random_fill(key->bytes, sizeof(key->bytes)) : -ENOMEM;

	if (!ret) {
		for (size_t i = 0; i < KEY_BYTES; i++) {
			key->line[2 * i] = digits[key->bytes[i] >> 4];
			key->line[2 * i + 1] = digits[key->bytes[i] & 0xf];
		}
		key->line[sizeof(key->line) - 1] = '\n';
		errno = ENOSPC; /* the error to report for a short write */
		if (write(fd, key->line, sizeof(key->line)) != sizeof(key->line) || fsync(fd))
			ret = -errno;
	}
	weft_secmem_free(key, sizeof(*key));
	weft_secmem_wipe_stack();
	return ret;
}

/*
 * Sets the file's label, owner and mode first, so that the key is never readable by others, and
 * then writes the key.
 */
static int protect_and_write(int fd, const char *path, const struct fi_weft_partition_attr *attr,
			     struct weft_errmsg *errmsg)
{
	int ret = attr->label ? weft_selinux_relabel(fd, attr->label, errmsg) : 0;

	if (ret)
		return ret;
	/*
	 * Remove the ACL inherited from the directory's default ACL, which would add unintended
	 * members.
	 */
	fremovexattr(fd, "system.posix_acl_access");
	if (fchown(fd, attr->owner, attr->group))
		return keygen_error(errmsg, -errno, "set the owner and group of", path);
	if (fchmod(fd, attr->group == (gid_t)-1 ? 0600 : 0640))
		return keygen_error(errmsg, -errno, "set the mode of", path);
	ret = write_key(fd);
	return ret ? keygen_error(errmsg, ret, "write", path) : 0;
}

int weft_keygen(const char *path, const struct fi_weft_partition_attr *attr,
		struct weft_errmsg *errmsg)
{
	const size_t len = strlen(path);
	char temp_path[PATH_MAX];
	int fd, ret;

	if (len >= sizeof(temp_path) - SUFFIX_LEN)
		return keygen_error(errmsg, -ENAMETOOLONG, "create", path);
	memcpy(temp_path, path, len + 1);
	ret = make_parents(temp_path, (struct weft_key_holders){ attr->owner, attr->group },
			   errmsg);
	if (ret)
		return ret;
	snprintf(temp_path + len, sizeof(temp_path) - len, ".%016" PRIx64, weft_random());
	/*
	 * mkstemp() is avoided because it opens for reading too, and SELinux may let the caller
	 * only write the key.
	 */
	fd = WEFT_FD(open(temp_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	if (fd < 0)
		return keygen_error(errmsg, fd, "create", path);
	ret = protect_and_write(fd, path, attr, errmsg);
	weft_fd_close(&fd);
	/* Unlike rename(), link() never replaces an existing file, on any file system. */
	if (!ret && link(temp_path, path))
		ret = keygen_error(errmsg, -errno, "create", path);
	unlink(temp_path);
	return ret;
}
