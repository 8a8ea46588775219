/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/identity.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "common/node.h"
#include "common/system.h"

void need_users(void)
{
	without_default_key();
	if (!can_become_nobody())
		test_skip("only root can become another user");
}

void make_tenant_dir(void)
{
	enter_namespaces(CLONE_NEWNS);
	OK(mount("tmpfs", TENANT_DIR, "tmpfs", 0, "mode=755"));
	setenv("FI_WEFT_PARTITION_DIR", TENANT_DIR, 1);
}

void write_key_file(const char *path, const char *text, uid_t owner)
{
	const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

	CHECK(fd >= 0);
	EQUAL(write(fd, text, strlen(text)), strlen(text));
	OK(fchown(fd, owner, owner));
	close(fd);
}

void become_tenant(const struct tenant *tenant)
{
	char text[64];

	if (tenant->key)
		setenv("FI_WEFT_AUTH_KEY", tenant->key, 1);
	if (tenant->pkey) {
		make_tenant_dir();
		snprintf(text, sizeof(text), TENANT_DIR "/%04x.key", tenant->pkey);
		write_key_file(text, tenant->secret, tenant->uid);
		snprintf(text, sizeof(text), "%#x", tenant->pkey);
		setenv("FI_WEFT_PARTITION", text, 1);
	}
	if (!tenant->uid)
		return;
	become_user(tenant->uid);
	/* Members that are different users cannot kill each other when one fails. */
	alarm(2 * (unsigned int)PATIENCE);
}
