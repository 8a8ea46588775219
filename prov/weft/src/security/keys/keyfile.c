/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/keyfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "security/crypto/crypto.h"
#include "security/crypto/secmem.h"
#include "security/keys/keypath.h"
#include "security/keys/posix_acl.h"

/* A key file must be shorter than this many bytes. */
#define FILE_SIZE_LIMIT (4 * WEFT_KIB)
#define TRIES_MAX 4
#define BOM "\xef\xbb\xbf"

static bool ends_line(uint8_t byte)
{
	return byte == '\r' || byte == '\n';
}

static bool is_blank(uint8_t byte)
{
	return byte == ' ' || byte == '\t' || ends_line(byte);
}

/*
 * Returns whether @bytes look like UTF-8 with no control characters, which a random binary key
 * hardly ever does.
 */
static bool is_text(const uint8_t *bytes, size_t len)
{
	int continuations = 0;

	for (const uint8_t *byte = bytes; byte < bytes + len; byte++) {
		if (((*byte & 0xc0) == 0x80) != (continuations > 0) ||
		    (*byte < ' ' && !is_blank(*byte)))
			return false;
		continuations = continuations ? continuations - 1 :
						(*byte >= 0xc0) + (*byte >= 0xe0) + (*byte >= 0xf0);
	}
	return !continuations;
}

/*
 * Joins the lines of @text in place, dropping each line's leading and trailing whitespace. Returns
 * the new length.
 */
static size_t join_lines(uint8_t *text, size_t len)
{
	size_t used = 0, kept = 0;
	bool in_line = false;

	for (size_t i = 0; i < len; i++) {
		const uint8_t byte = text[i];

		if (ends_line(byte)) {
			used = kept;
			in_line = false;
		} else if (!is_blank(byte)) {
			text[used++] = byte;
			kept = used;
			in_line = true;
		} else if (in_line) {
			text[used++] = byte;
		}
	}
	return kept;
}

struct iovec weft_key_extract(struct iovec content)
{
	uint8_t *key = content.iov_base;
	size_t len = content.iov_len;

	while (len && ends_line(key[len - 1]))
		len--;
	if (!is_text(key, len))
		return (struct iovec){ key, len };
	if (len >= strlen(BOM) && !memcmp(key, BOM, strlen(BOM))) {
		key += strlen(BOM);
		len -= strlen(BOM);
	}
	return (struct iovec){ key, join_lines(key, len) };
}

int weft_keys_supported(struct weft_errmsg *errmsg)
{
	if (WEFT_HAS_CRYPTO)
		return 0;
	return weft_errmsg_set(errmsg, -FI_ENOSYS,
			       "keys and partitions need OpenSSL, and weft was built without it: "
			       "install libssl-dev and build weft again");
}

/*
 * Returns whether @bytes start with a UTF-16 byte order mark and two ASCII characters. Only one
 * random key in 2^31 does.
 */
static bool is_utf16(const uint8_t *bytes, size_t len)
{
	return len >= 6 && ((!memcmp(bytes, "\xff\xfe", 2) && !bytes[3] && !bytes[5]) ||
			    (!memcmp(bytes, "\xfe\xff", 2) && !bytes[2] && !bytes[4]));
}

static int error_unreadable(const char *name, int error, struct weft_errmsg *errmsg)
{
	if (error == -ENOENT)
		return weft_errmsg_set(errmsg, error, "the key file %s does not exist on this host",
				       name);
	if (error == -EACCES)
		return weft_errmsg_set(
			errmsg, error,
			"user %u may not read the key file %s: ask its owner for access "
			"(ls -lZ shows its group, mode and label)",
			geteuid(), name);
	return weft_errmsg_set(errmsg, error, "cannot read the key file %s: %s", name,
			       strerror(-error));
}

static int error_not_regular(const char *name, struct weft_errmsg *errmsg)
{
	return weft_errmsg_set(errmsg, -FI_EINVAL, "the key file %s is not a regular file", name);
}

struct file_access {
	bool group_reads;
	bool non_reader_writes;
};

static int read_access(int fd, const struct stat *file, struct file_access *access)
{
	struct weft_posix_acl *acl = malloc(sizeof(*acl));
	const int ret = acl ? weft_posix_acl_read(NULL, fd, file, acl) : -ENOMEM;

	*access = (struct file_access){ 0 };
	for (size_t i = 0; !ret && i < acl->count; i++) {
		const struct weft_posix_acl_entry entry = acl->entries[i];

		access->group_reads |= entry.tag == ACL_GROUP_OBJ && entry.rights & ACL_READ;
		access->non_reader_writes |= (entry.rights & (ACL_READ | ACL_WRITE)) == ACL_WRITE;
	}
	free(acl);
	return ret;
}

/*
 * Returns the owner and group that may write the directories on a key file's path: those who share
 * the key with the caller through the file's group. In any other case the file's owner and group
 * prove nothing, since whoever replaces a file chooses them.
 */
static struct weft_key_holders holders_of(const struct stat *file, bool group_reads)
{
	const bool ours = !file->st_uid || file->st_uid == geteuid();

	if (group_reads && (ours || file->st_gid == getegid() || group_member(file->st_gid)))
		return (struct weft_key_holders){ file->st_uid, file->st_gid };
	return WEFT_NO_KEY_HOLDERS;
}

static int check_path(const char *path, const struct stat *opened, bool group_reads,
		      const char *name, struct weft_errmsg *errmsg)
{
	struct stat found;
	const int ret = weft_key_path_check(path, holders_of(opened, group_reads), &found, errmsg);

	if (ret || (found.st_dev == opened->st_dev && found.st_ino == opened->st_ino))
		return ret;
	return weft_errmsg_set(errmsg, -FI_EAGAIN, "the key file %s was replaced as it was opened",
			       name);
}

static int check_inode(int fd, const char *path, const char *name, struct weft_errmsg *errmsg)
{
	struct file_access access;
	struct stat status;
	int ret;

	if (fstat(fd, &status))
		return error_unreadable(name, -errno, errmsg);
	if (!S_ISREG(status.st_mode))
		return error_not_regular(name, errmsg);
	if (status.st_mode & (S_IROTH | S_IWOTH))
		return weft_errmsg_set(errmsg, -FI_EACCES,
				       "everyone can %s the key file %s: run chmod o-rwx %s",
				       status.st_mode & S_IROTH ? "read" : "write", name, name);
	ret = read_access(fd, &status, &access);
	if (ret)
		return error_unreadable(name, ret, errmsg);
	if (access.non_reader_writes)
		return weft_errmsg_set(errmsg, -FI_EACCES,
				       "users who may not read the key file %s can write it: "
				       "run chmod g-w %s",
				       name, name);
	return check_path(path, &status, access.group_reads, name, errmsg);
}

static ssize_t read_all(int fd, uint8_t *buf)
{
	size_t len = 0;

	while (len < FILE_SIZE_LIMIT) {
		const ssize_t got = TEMP_FAILURE_RETRY(read(fd, buf + len, FILE_SIZE_LIMIT - len));

		if (got < 0)
			return -errno;
		if (!got)
			break;
		len += (size_t)got;
	}
	return (ssize_t)len;
}

static int parse_key(struct iovec content, const char *name, size_t min,
		     const struct weft_secret **secret, struct weft_errmsg *errmsg)
{
	struct iovec key;
	int ret;

	if (is_utf16(content.iov_base, content.iov_len))
		return weft_errmsg_set(errmsg, -FI_EINVAL,
				       "the key file %s is UTF-16: save it as UTF-8", name);
	key = weft_key_extract(content);
	if (content.iov_len == FILE_SIZE_LIMIT || key.iov_len > WEFT_SECRET_MAX ||
	    key.iov_len < min)
		return weft_errmsg_set(errmsg, -FI_EINVAL,
				       "the key file %s is %s: it needs a key of %zu to %d bytes",
				       name,
				       content.iov_len == FILE_SIZE_LIMIT || key.iov_len >= min ?
					       "too long" :
				       key.iov_len ? "too short" :
						     "empty",
				       min, WEFT_SECRET_MAX);
	ret = secret ? weft_secret_get(key.iov_base, key.iov_len, secret) : 0;
	return ret ? error_unreadable(name, ret, errmsg) : 0;
}

static int read_key(int fd, const char *name, size_t min, const struct weft_secret **secret,
		    struct weft_errmsg *errmsg)
{
	uint8_t *buf = weft_secmem_alloc_locked(FILE_SIZE_LIMIT);
	const ssize_t len = buf ? read_all(fd, buf) : -ENOMEM;
	const int ret = len < 0 ? error_unreadable(name, (int)len, errmsg) :
				  parse_key((struct iovec){ buf, (size_t)len }, name, min, secret,
					    errmsg);

	weft_secmem_free(buf, FILE_SIZE_LIMIT);
	weft_secmem_wipe_stack();
	return ret;
}

static int open_and_read(const char *path, const char *name, size_t min,
			 const struct weft_secret **secret, struct weft_errmsg *errmsg)
{
	struct stat status;
	int fd, ret;

	/* Check the file type first, since merely opening a device may have side effects. */
	if (!stat(path, &status) && !S_ISREG(status.st_mode))
		return error_not_regular(name, errmsg);
	/* The path may have become a FIFO or a terminal since stat(), so open() must not block. */
	fd = WEFT_FD(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
	if (fd < 0)
		return error_unreadable(name, fd, errmsg);
	ret = check_inode(fd, path, name, errmsg);
	if (!ret)
		ret = read_key(fd, name, min, secret, errmsg);
	weft_fd_close(&fd);
	return ret;
}

int weft_keyfile_read(const char *path, size_t min, const struct weft_secret **secret,
		      struct weft_errmsg *errmsg)
{
	char name[WEFT_QUOTED_PATH_MAX];
	int tries = 0, ret = weft_keys_supported(errmsg);

	if (ret)
		return ret;
	weft_quote_path(name, path);
	/* Retry, since the key may be rotated between open() and the check of its path. */
	do
		ret = open_and_read(path, name, min, secret, errmsg);
	while (ret == -FI_EAGAIN && ++tries < TRIES_MAX);
	return ret;
}
