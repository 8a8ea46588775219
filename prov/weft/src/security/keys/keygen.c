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
/* A dot and 16 hex digits. */
#define SUFFIX_LEN 17

struct fresh {
	uint8_t bytes[KEY_BYTES];
	char line[2 * KEY_BYTES + 1];
};

static int failed(struct weft_why *why, int error, const char *action, const char *path)
{
	char name[WEFT_SHOWN_MAX];

	return weft_because(why, error, "cannot %s %s: %s", action, weft_path_shown(name, path),
			    strerror(-error));
}

/*
 * Members must be able to look into it, whatever the umask. But whoever can write to its parent may
 * have put a link or a private directory in its place. So the mode is set only if nobody could.
 */
static int make_directory(const char *path, struct weft_why *why)
{
	struct stat status;

	if (mkdir(path, DIRECTORY_MODE))
		return errno == EEXIST ? 0 : failed(why, -errno, "make the directory", path);
	if (!weft_key_path_check(path, WEFT_NO_KEY_HOLDERS, &status, why) &&
	    chmod(path, DIRECTORY_MODE))
		return failed(why, -errno, "set the mode of", path);
	return 0;
}

/* Makes the directories of @path, and never anything where untrusted users could redirect it. */
static int make_parents(char *path, struct weft_key_holders holders, struct weft_why *why)
{
	for (char *slash = path;;) {
		struct stat status;
		int ret = weft_key_path_check(path, holders, &status, why);

		if (ret != -ENOENT)
			return ret;
		slash = strchr(slash + 1, '/');
		if (!slash)
			return 0;
		*slash = '\0';
		ret = make_directory(path, why);
		*slash = '/';
		if (ret)
			return ret;
	}
}

static int write_key(int fd)
{
	static const char digits[] = "0123456789abcdef";
	struct fresh *key = weft_vault_alloc_locked(sizeof(*key));
	int ret = key ? weft_random_fill(key->bytes, sizeof(key->bytes)) : -ENOMEM;

	if (!ret) {
		for (size_t i = 0; i < KEY_BYTES; i++) {
			key->line[2 * i] = digits[key->bytes[i] >> 4];
			key->line[2 * i + 1] = digits[key->bytes[i] & 0xf];
		}
		key->line[sizeof(key->line) - 1] = '\n';
		errno = ENOSPC; /* which is what a short write means */
		if (write(fd, key->line, sizeof(key->line)) != sizeof(key->line) || fsync(fd))
			ret = -errno;
	}
	weft_vault_free(key, sizeof(*key));
	weft_vault_sweep();
	return ret;
}

/* Every guard is in place before there is anything to read. */
static int furnish(int fd, const char *path, const struct fi_weft_partition_attr *attr,
		   struct weft_why *why)
{
	int ret = attr->label ? weft_selinux_relabel(fd, attr->label, why) : 0;

	if (ret)
		return ret;
	/* The directory's default ACL would add members whom nobody named. */
	fremovexattr(fd, "system.posix_acl_access");
	if (fchown(fd, attr->owner, attr->group))
		return failed(why, -errno, "set the owner and group of", path);
	if (fchmod(fd, attr->group == (gid_t)-1 ? 0600 : 0640))
		return failed(why, -errno, "set the mode of", path);
	ret = write_key(fd);
	return ret ? failed(why, ret, "write", path) : 0;
}

int weft_mint(const char *path, const struct fi_weft_partition_attr *attr, struct weft_why *why)
{
	const size_t len = strlen(path);
	char draft[PATH_MAX];
	int fd, ret;

	if (len >= sizeof(draft) - SUFFIX_LEN)
		return failed(why, -ENAMETOOLONG, "create", path);
	memcpy(draft, path, len + 1);
	ret = make_parents(draft, (struct weft_key_holders){ attr->owner, attr->group }, why);
	if (ret)
		return ret;
	snprintf(draft + len, sizeof(draft) - len, ".%016" PRIx64, weft_random());
	/* Not mkstemp(): SELinux may let the caller write the key and not read it. */
	fd = WEFT_FD(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	if (fd < 0)
		return failed(why, fd, "create", path);
	ret = furnish(fd, path, attr, why);
	weft_fd_close(&fd);
	/* Unlike rename(), it replaces nothing, on any file system. */
	if (!ret && link(draft, path))
		ret = failed(why, -errno, "create", path);
	unlink(draft);
	return ret;
}
