/* SPDX-License-Identifier: BSD-2-Clause */
/* Where a key file may lie, for FI_WEFT_AUTH_KEY_FILE and for partitions. */
#include <endian.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <rdma/fi_ext_weft.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/identity.h"
#include "common/node.h"
#include "common/system.h"

#define NAME "0001.key"
#define SECRET "a secret of more than 16 bytes"

/* The reader is in the groups TEAM and STAFF. Each user also has a group of the same number. */
enum { ROOT, READER = 60001, COLLEAGUE, STRANGER, TEAM = 60010, STAFF };

struct node_at {
	const char *path;
	mode_t mode;
	uid_t owner;
	gid_t group;
	const char *target; /* what a symbolic link points to; with a mode, a hard link */
	uid_t acl_user;
	/* Rights of @acl_user; @mode has the group's rights, not the ACL mask. */
	uint16_t acl_user_rights;
};

struct layout {
	const char *error_text; /* text that the log must have, or NULL if the key is accepted */
	struct node_at nodes[5]; /* files to create; the key is NAME in the directory "keys" */
	const char *home;
	/* Contents of /etc/passwd, as @group is of /etc/group; empty by default. */
	const char *passwd;
	const char *group;
	bool as_root;
	bool in_user_namespace;
	bool relative;
};

#define DIR(at, bits, uid, gid) \
	{ \
		.path = (at), .mode = S_IFDIR | (bits), .owner = (uid), .group = (gid) \
	}
#define KEY(in, bits, uid, gid) \
	{ \
		.path = in "/" NAME, .mode = S_IFREG | (bits), .owner = (uid), .group = (gid) \
	}
#define LINK(at, to, uid) \
	{ \
		.path = (at), .owner = (uid), .target = (to) \
	}
#define OWN_KEY(in) KEY(in, 0600, READER, READER)
#define TEAM_KEY(in) KEY(in, 0640, COLLEAGUE, TEAM)
#define ACL(at, bits, uid, gid, user, rights) \
	{ \
		.path = (at), .mode = (bits), .owner = (uid), .group = (gid), .acl_user = (user), \
		.acl_user_rights = (rights) \
	}

#define ACCOUNTS \
	"reader:x:60001:60001::/:\n" \
	"colleague:x:60002:60010::/:\n" \
	"stranger:x:60003:60003::/:\n"
#define PRIVATE_GROUP "reader:x:60001:\n"

static const char *const key_sources[] = { "file", "partition", NULL };

static struct posix_acl_xattr_entry acl_entry(uint16_t tag, uint16_t rights, uint32_t id)
{
	return (struct posix_acl_xattr_entry){ htole16(tag), htole16(rights), htole32(id) };
}

static void set_acl(const struct node_at *node)
{
	const uint16_t group = node->mode >> 3 & 7;
	const struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[5];
	} acl = { { htole32(POSIX_ACL_XATTR_VERSION) },
		  { acl_entry(ACL_USER_OBJ, node->mode >> 6 & 7, 0),
		    acl_entry(ACL_USER, node->acl_user_rights, node->acl_user),
		    acl_entry(ACL_GROUP_OBJ, group, 0),
		    acl_entry(ACL_MASK, group | node->acl_user_rights, 0),
		    acl_entry(ACL_OTHER, node->mode & 7, 0) } };

	OK(setxattr(node->path, "system.posix_acl_access", &acl, sizeof(acl), 0));
}

/*
 * Mounts @text over @path. Only this process sees it, since make_key_dir() has entered a mount
 * namespace.
 */
static void replace_database(const char *path, const char *text)
{
	write_key_file("database", text ? text : "", ROOT);
	OK(chmod("database", 0644));
	OK(mount("database", path, NULL, MS_BIND, NULL));
	OK(unlink("database"));
}

static void make_node(const struct node_at *node)
{
	if (node->target)
		OK((node->mode ? link : symlink)(node->target, node->path));
	else if (S_ISDIR(node->mode))
		OK(mkdir(node->path, 0));
	else
		write_key_file(node->path, SECRET, ROOT);
	OK(lchown(node->path, node->owner, node->group));
	if (node->mode)
		OK(chmod(node->path, node->mode & ALLPERMS));
	if (node->acl_user)
		set_acl(node);
}

/*
 * Enters a user namespace as "unshare -r" does: every other user, root included, is unmapped there.
 */
static void enter_user_namespace(void)
{
	FILE *map;
	int status;
	/* unshare() refuses a process with threads, and the thread sanitizer always adds one. */
	const pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);

	if (pid < 0)
		test_skip("user namespaces are not allowed");
	if (pid) {
		EQUAL(waitpid(pid, &status, 0), pid);
		_exit(status != 0);
	}
	map = fopen("/proc/self/uid_map", "we");
	CHECK(map && fprintf(map, "0 %d 1", READER) > 0);
	OK(fclose(map));
}

/* Opens a domain and an endpoint with the key. Returns the first error, or 0. */
static int open_domain(void)
{
	struct fi_info *info, *hints = hints_for(&(struct setup){ 0 });
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_ep *ep;
	int ret;

	OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	ret = fi_domain(fabric, info, &domain, NULL);
	return ret ? ret : fi_endpoint(domain, info, &ep, NULL);
}

static void try_layout(const struct layout *layout, size_t index)
{
	const char *log;
	int ret;

	make_key_dir();
	OK(chdir(KEY_DIR));
	replace_database("/etc/passwd", layout->passwd);
	replace_database("/etc/group", layout->group);
	for (const struct node_at *node = layout->nodes; node->path; node++)
		make_node(node);
	setenv("HOME", layout->home ? layout->home : "/nonexistent", 1);
	if (variant_has("file")) {
		setenv("FI_WEFT_AUTH_KEY_FILE", layout->relative ? NAME : KEY_DIR "/keys/" NAME, 1);
	} else {
		setenv("FI_WEFT_PARTITION_DIR", layout->relative ? "." : KEY_DIR "/keys", 1);
		setenv("FI_WEFT_PARTITION", "1", 1);
	}
	if (layout->relative)
		OK(chdir("keys"));
	load_provider();
	if (!layout->as_root) {
		OK(setgroups(2, (gid_t[]){ TEAM, STAFF }) || setgid(READER) || setuid(READER));
		OK(prctl(PR_SET_DUMPABLE, 1));
	}
	if (layout->in_user_namespace)
		enter_user_namespace();
	start_capture();
	ret = open_domain();
	log = stop_capture();
	if (layout->error_text ? ret != -FI_EACCES || !strstr(log, layout->error_text) : ret)
		test_fail(__FILE__, __LINE__, "layout %zu gives %d: %s", index, ret, log);
}

/* Tries each layout in a process of its own, since weft reads its variables once. */
static void try_layouts(const struct layout *layouts, size_t count)
{
	size_t failures = 0;

	require_other_users();
	for (size_t i = 0; i < count; i++) {
		const pid_t pid = fork();
		int status;

		if (!pid) {
			try_layout(&layouts[i], i);
			_exit(EXIT_SUCCESS);
		}
		EQUAL(waitpid(pid, &status, 0), pid);
		failures += status != 0;
	}
	EQUAL(failures, 0);
}

SHM_TEST_EACH(a_key_file_that_others_could_have_put_there_is_refused, key_sources)
{
	static const struct layout layouts[] = {
		{ "chmod go-w", .nodes = { DIR("keys", 0777, ROOT, ROOT), OWN_KEY("keys") } },
		{ "chmod g-w", .nodes = { DIR("keys", 0775, ROOT, STAFF), TEAM_KEY("keys") } },
		{ "chmod g-w", .nodes = { DIR("keys", 0775, ROOT, READER), OWN_KEY("keys") } },
		{ "chmod g-w", .nodes = { ACL("keys", S_IFDIR | 0755, ROOT, TEAM, STRANGER, 7),
					  TEAM_KEY("keys") } },
		{ "user 60003 owns",
		  .nodes = { DIR("keys", 0755, STRANGER, STRANGER), TEAM_KEY("keys") } },
		{ "user 60003 owns", .as_root = true,
		  .nodes = { DIR("keys", 0755, STRANGER, STRANGER),
			     KEY("keys", 0640, STRANGER, STRANGER) } },
		/* The owner of a directory or of the key need not be in its group. */
		{ "user 60003 owns",
		  .nodes = { DIR("keys", 02755, STRANGER, TEAM), KEY("keys", 0640, ROOT, TEAM) } },
		{ "user 60003 owns", .as_root = true,
		  .nodes = { DIR("keys", 0755, STRANGER, ROOT), KEY("keys", 0640, ROOT, ROOT) } },
		{ "user 60003 owns", .passwd = ACCOUNTS,
		  .nodes = { DIR("keys", 02775, STRANGER, TEAM), TEAM_KEY("keys") } },
		{ "user 60003 owns", .passwd = ACCOUNTS,
		  .nodes = { DIR("keys", 02755, STRANGER, TEAM),
			     KEY("keys", 0640, STRANGER, TEAM) } },
		/* The key's mode shows the ACL's mask, although the group may not read the key. */
		{ "chmod g-w", .nodes = { DIR("keys", 0775, ROOT, TEAM),
					  ACL("keys/" NAME, S_IFREG | 0600, READER, TEAM, COLLEAGUE,
					      ACL_READ) } },
		/* The reader's primary group has another name, or other members. */
		{ "chmod g-w", .passwd = ACCOUNTS, .group = "users:x:60001:\n",
		  .nodes = { DIR("keys", 0775, READER, READER), OWN_KEY("keys") } },
		{ "chmod g-w", .passwd = ACCOUNTS, .group = "reader:x:60001:stranger\n",
		  .nodes = { DIR("keys", 0775, READER, READER), OWN_KEY("keys") } },
		{ "chmod g-w", .passwd = ACCOUNTS "guest:x:60004:60001::/:\n",
		  .group = PRIVATE_GROUP,
		  .nodes = { DIR("keys", 0775, READER, READER), OWN_KEY("keys") } },
		/* In a user namespace, all unmapped groups have the same id. */
		{ "chmod g-w", .in_user_namespace = true,
		  .nodes = { DIR("keys", 0775, ROOT, STAFF), KEY("keys", 0640, READER, TEAM) } },
		/* The key file itself can be written by users who cannot read it. */
		{ "can write it",
		  .nodes = { DIR("keys", 0755, ROOT, ROOT), KEY("keys", 0620, READER, TEAM) } },
		{ "can write it", .nodes = { DIR("keys", 0755, ROOT, ROOT),
					     ACL("keys/" NAME, S_IFREG | 0640, READER, TEAM,
						 STRANGER, ACL_WRITE) } },
		/*
		 * Everyone can write to an ancestor: of a link's target, of the link, or of the
		 * working directory.
		 */
		{ "chmod o-w " KEY_DIR "/a\n",
		  .nodes = { DIR("a", 0757, ROOT, ROOT), DIR("a/b", 0755, ROOT, ROOT),
			     OWN_KEY("a/b"), LINK("keys", KEY_DIR "/a/b", ROOT) } },
		{ "everyone can write", .nodes = { DIR("a", 0755, ROOT, ROOT), OWN_KEY("a"),
						   DIR("keys", 0777, ROOT, ROOT),
						   LINK("keys/" NAME, "../a/" NAME, READER) } },
		{ "everyone can write", .relative = true,
		  .nodes = { DIR("a", 0777, ROOT, ROOT), DIR("a/b", 0755, ROOT, ROOT),
			     OWN_KEY("a/b"), LINK("keys", "a/b", ROOT) } },
		/*
		 * A sticky directory holds another user's file, directory, symbolic link or hard
		 * link.
		 */
		{ "sticky", .nodes = { DIR("keys", 01777, ROOT, ROOT), TEAM_KEY("keys") } },
		{ "sticky",
		  .nodes = { DIR("a", 01777, ROOT, ROOT), DIR("a/b", 0755, COLLEAGUE, TEAM),
			     TEAM_KEY("a/b"), LINK("keys", "a/b", ROOT) } },
		{ "sticky", .nodes = { DIR("a", 0755, ROOT, ROOT), OWN_KEY("a"),
				       DIR("keys", 01777, ROOT, ROOT),
				       LINK("keys/" NAME, "../a/" NAME, STRANGER) } },
		{ "sticky", .nodes = { DIR("a", 0755, ROOT, ROOT),
				       OWN_KEY("a"),
				       DIR("keys", 01777, ROOT, ROOT),
				       { "keys/" NAME, 0600, READER, .target = "a/" NAME } } },
		{ "sticky", .in_user_namespace = true,
		  .nodes = { DIR("keys", 01777, ROOT, ROOT), TEAM_KEY("keys") } },
	};

	try_layouts(layouts, COUNT(layouts));
}

SHM_TEST_EACH(a_key_file_that_only_its_holders_can_replace_is_accepted, key_sources)
{
	static const struct layout layouts[] = {
		{ .nodes = { DIR("keys", 0700, READER, READER), OWN_KEY("keys") },
		  .relative = true },
		{ .nodes = { DIR("keys", 01777, ROOT, ROOT), OWN_KEY("keys") } },
		{ .nodes = { DIR("keys", 0711, ROOT, ROOT), OWN_KEY("keys") }, .as_root = true },
		{ .nodes = { DIR("keys", 0755, ROOT, ROOT), TEAM_KEY("keys") } },
		{ .nodes = { DIR("keys", 0755, COLLEAGUE, COLLEAGUE), TEAM_KEY("keys") } },
		{ .nodes = { DIR("keys", 02770, STRANGER, TEAM), TEAM_KEY("keys") } },
		{ .nodes = { DIR("keys", 0750, COLLEAGUE, TEAM), TEAM_KEY("keys") },
		  .passwd = ACCOUNTS },
		{ .nodes = { DIR("keys", 0750, STRANGER, TEAM), KEY("keys", 0660, ROOT, TEAM) },
		  .passwd = ACCOUNTS,
		  .group = "team:x:60010:stranger\n" },
		{ .nodes = { DIR("keys", 0775, READER, READER), OWN_KEY("keys") },
		  .passwd = ACCOUNTS,
		  .group = PRIVATE_GROUP },
		{ .nodes = { DIR("keys", 0775, ROOT, TEAM),
			     ACL("keys/" NAME, S_IFREG | 0640, ROOT, TEAM, COLLEAGUE,
				 ACL_READ | ACL_WRITE) } },
		{ .nodes = { ACL("keys", S_IFDIR | 0755, ROOT, ROOT, COLLEAGUE, 7),
			     TEAM_KEY("keys") } },
		{ .nodes = { DIR("a", 0755, ROOT, ROOT), TEAM_KEY("a"),
			     DIR("keys", 0755, ROOT, ROOT),
			     LINK("keys/" NAME, ".././a//" NAME, ROOT) } },
		{ .nodes = { DIR("a", 0775, STRANGER, STAFF), DIR("a/b", 0700, READER, READER),
			     OWN_KEY("a/b"), LINK("keys", KEY_DIR "/a/b", ROOT) },
		  .home = KEY_DIR "/a/b" },
		{ .nodes = { DIR("keys", 0755, ROOT, ROOT), TEAM_KEY("keys") },
		  .in_user_namespace = true },
		{ .nodes = { DIR("keys", 01777, ROOT, ROOT), OWN_KEY("keys") },
		  .in_user_namespace = true },
	};

	try_layouts(layouts, COUNT(layouts));
}

static int record_warning(const struct fi_weft_partition *partition, void *warned)
{
	*(bool *)warned = *partition->warning;
	return partition->error;
}

SHM_TEST(a_partition_directory_that_everyone_can_write_gets_a_warning_unless_it_is_sticky)
{
	struct fi_weft_ops_partition *ops;
	struct node node;
	bool warned;

	require_other_users();
	make_key_dir();
	write_key_file(KEY_DIR "/" NAME, SECRET, ROOT);
	node = node_open(NULL);
	OK(fi_open_ops(&node.fabric->fid, FI_WEFT_PARTITION_OPS, 0, (void **)&ops, NULL));
	OK(chmod(KEY_DIR, 0777));
	EQUAL(ops->check(node.fabric, 1, record_warning, &warned), -FI_EACCES);
	CHECK(warned);
	OK(chmod(KEY_DIR, 01777));
	OK(ops->check(node.fabric, 1, record_warning, &warned));
	CHECK(!warned);
	node_close(&node);
}

TEST(a_key_file_may_be_an_inherited_descriptor)
{
	const int fd = memfd_create("key", 0);
	char path[32];
	struct node node;

	without_default_key();
	CHECK(dprintf(fd, SECRET) > 0);
	OK(fchmod(fd, 0400));
	snprintf(path, sizeof(path), "/dev/fd/%d", fd);
	setenv("FI_WEFT_AUTH_KEY_FILE", path, 1);
	node = node_open(NULL);
	node_close(&node);
}
