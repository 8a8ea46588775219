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

void require_other_users(void)
{
	without_default_key();
	if (!can_become_nobody())
		test_skip("only root can become another user");
}

void make_key_dir(void)
{
	enter_namespaces(CLONE_NEWNS);
	OK(mount("tmpfs", KEY_DIR, "tmpfs", 0, "mode=755"));
	setenv("FI_WEFT_PARTITION_DIR", KEY_DIR, 1);
}

void write_key_file(const char *path, const char *text, uid_t owner)
{
	const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

	CHECK(fd >= 0);
	EQUAL(write(fd, text, strlen(text)), strlen(text));
	OK(fchown(fd, owner, owner));
	close(fd);
}

void assume_identity(const struct identity *identity)
{
	char text[64];

	if (identity->key)
		setenv("FI_WEFT_AUTH_KEY", identity->key, 1);
	if (identity->pkey) {
		make_key_dir();
		snprintf(text, sizeof(text), KEY_DIR "/%04x.key", identity->pkey);
		write_key_file(text, identity->secret, identity->uid);
		snprintf(text, sizeof(text), "%#x", identity->pkey);
		setenv("FI_WEFT_PARTITION", text, 1);
	}
	if (!identity->uid)
		return;
	become_user(identity->uid);
	/*
	 * Ranks that are different users cannot kill each other when one fails, so each limits its
	 * own time.
	 */
	alarm(2 * (unsigned int)WAIT_LIMIT);
}
