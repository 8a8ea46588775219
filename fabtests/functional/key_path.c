/* SPDX-License-Identifier: BSD-2-Clause */
/* Where a key file may lie, for FI_WEFT_AUTH_KEY_FILE and for partitions. */
#include <endian.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/node.h"
#include "common/system.h"
#include "common/tenant.h"

#define NAME "0001.key"
#define SECRET "a secret of more than 16 bytes"

/* The reader is in the groups TEAM and STAFF. Each user also has a group of the same number. */
enum { ROOT, READER = 60001, COLLEAGUE, STRANGER, TEAM = 60010, STAFF };

struct node_at {
	const char *path;
	mode_t mode;
	uid_t owner;
	gid_t group;
	const char *target; /* of a symbolic link; or of a hard one, if it has a mode */
	uid_t acl_writer;
};

struct layout {
	const char *refusal; /* words of the log, or NULL if the key is accepted */
	struct node_at nodes[5]; /* the key is NAME in the directory "keys" */
	const char *home;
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

static const char *const key_sources[] = { "file", "partition", NULL };

static struct posix_acl_xattr_entry acl_entry(uint16_t tag, uint16_t rights, uint32_t id)
{
	return (struct posix_acl_xattr_entry){ htole16(tag), htole16(rights), htole32(id) };
}

static void let_write(const char *path, uid_t uid)
{
	const struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[5];
	} acl = { { htole32(POSIX_ACL_XATTR_VERSION) },
		  { acl_entry(ACL_USER_OBJ, 7, 0), acl_entry(ACL_USER, 7, uid),
		    acl_entry(ACL_GROUP_OBJ, 5, 0), acl_entry(ACL_MASK, 7, 0),
		    acl_entry(ACL_OTHER, 5, 0) } };

	OK(setxattr(path, "system.posix_acl_access", &acl, sizeof(acl), 0));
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
	if (node->acl_writer)
		let_write(node->path, node->acl_writer);
}

/* As "unshare -r" does: every other user, root included, is unmapped there. */
static void enter_user_namespace(void)
{
	FILE *map;
	int status;
	/* unshare() would refuse a process with threads, which the thread sanitizer makes of any.
	 */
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

/* Returns the first error in opening a domain with the key. */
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

	make_tenant_dir();
	OK(chdir(TENANT_DIR));
	for (const struct node_at *node = layout->nodes; node->path; node++)
		make_node(node);
	setenv("HOME", layout->home ? layout->home : "/nonexistent", 1);
	if (variant_has("file")) {
		setenv("FI_WEFT_AUTH_KEY_FILE", layout->relative ? NAME : TENANT_DIR "/keys/" NAME,
		       1);
	} else {
		setenv("FI_WEFT_PARTITION_DIR", layout->relative ? "." : TENANT_DIR "/keys", 1);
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
	if (layout->refusal ? ret != -FI_EACCES || !strstr(log, layout->refusal) : ret)
		test_fail(__FILE__, __LINE__, "layout %zu gives %d: %s", index, ret, log);
}

/* Each has a process of its own, since weft reads its variables once. */
static void try_layouts(const struct layout *layouts, size_t count)
{
	need_users();
	for (size_t i = 0; i < count; i++) {
		const pid_t pid = fork();
		int status;

		if (!pid) {
			try_layout(&layouts[i], i);
			_exit(EXIT_SUCCESS);
		}
		EQUAL(waitpid(pid, &status, 0), pid);
		EQUAL(status, 0);
	}
}

SHM_TEST_EACH(a_key_file_that_others_could_have_put_there_is_refused, key_sources)
{
	static const struct layout layouts[] = {
		{ "chmod go-w", .nodes = { DIR("keys", 0777, ROOT, ROOT), OWN_KEY("keys") } },
		{ "chmod g-w", .nodes = { DIR("keys", 0775, ROOT, STAFF), TEAM_KEY("keys") } },
		{ "chmod g-w", .nodes = { DIR("keys", 0775, ROOT, READER), OWN_KEY("keys") } },
		{ "chmod g-w",
		  .nodes = { { "keys", S_IFDIR | 0755, ROOT, TEAM, .acl_writer = STRANGER },
			     TEAM_KEY("keys") } },
		{ "user 60003 owns",
		  .nodes = { DIR("keys", 0755, STRANGER, STRANGER), TEAM_KEY("keys") } },
		{ "user 60003 owns", .as_root = true,
		  .nodes = { DIR("keys", 0755, STRANGER, STRANGER),
			     KEY("keys", 0640, STRANGER, STRANGER) } },
		/* An ancestor: of a link's target, of the link, and of the working directory. */
		{ "chmod o-w " TENANT_DIR "/a\n",
		  .nodes = { DIR("a", 0757, ROOT, ROOT), DIR("a/b", 0755, ROOT, ROOT),
			     OWN_KEY("a/b"), LINK("keys", TENANT_DIR "/a/b", ROOT) } },
		{ "everyone can write", .nodes = { DIR("a", 0755, ROOT, ROOT), OWN_KEY("a"),
						   DIR("keys", 0777, ROOT, ROOT),
						   LINK("keys/" NAME, "../a/" NAME, READER) } },
		{ "everyone can write", .relative = true,
		  .nodes = { DIR("a", 0777, ROOT, ROOT), DIR("a/b", 0755, ROOT, ROOT),
			     OWN_KEY("a/b"), LINK("keys", "a/b", ROOT) } },
		/* Another's file, directory, symbolic link or hard link in a sticky directory. */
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
		{ .nodes = { { "keys", S_IFDIR | 0755, ROOT, ROOT, .acl_writer = COLLEAGUE },
			     TEAM_KEY("keys") } },
		{ .nodes = { DIR("a", 0755, ROOT, ROOT), TEAM_KEY("a"),
			     DIR("keys", 0755, ROOT, ROOT),
			     LINK("keys/" NAME, ".././a//" NAME, ROOT) } },
		{ .nodes = { DIR("a", 0775, STRANGER, STAFF), DIR("a/b", 0700, READER, READER),
			     OWN_KEY("a/b"), LINK("keys", TENANT_DIR "/a/b", ROOT) },
		  .home = TENANT_DIR "/a/b" },
		{ .nodes = { DIR("keys", 0755, ROOT, ROOT), TEAM_KEY("keys") },
		  .in_user_namespace = true },
		{ .nodes = { DIR("keys", 01777, ROOT, ROOT), OWN_KEY("keys") },
		  .in_user_namespace = true },
	};

	try_layouts(layouts, COUNT(layouts));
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
