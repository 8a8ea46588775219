/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/disk.h"

#include <limits.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static struct disk_file disk_files[4];
static size_t disk_file_count;
static pid_t creator;
static int listener;

static void remove_disk_files(void)
{
	for (size_t i = 0; getpid() == creator && i < disk_file_count; i++)
		unlink(disk_files[i].path);
}

struct disk_file disk_file_open(size_t len)
{
	const char *chosen = getenv("WEFT_TEST_DISK"), *directory = chosen ? chosen : "/var/tmp";
	struct disk_file file = { .len = len };
	struct statfs system;

	if (statfs(directory, &system) || system.f_type == TMPFS_MAGIC)
		test_skip("WEFT_TEST_DISK must name a directory on a disk");
	snprintf(file.path, sizeof(file.path), "%s/weft-test.XXXXXX", directory);
	file.fd = mkstemp(file.path);
	CHECK(file.fd >= 0 && disk_file_count < COUNT(disk_files));
	if (!disk_file_count)
		OK(atexit(remove_disk_files));
	creator = getpid();
	disk_files[disk_file_count++] = file;
	OK(ftruncate(file.fd, (off_t)len));
	file.bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd, 0);
	CHECK(file.bytes != MAP_FAILED);
	return file;
}

struct disk *disk_open(void)
{
	struct disk *disk = mmap(NULL, sizeof(*disk), PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(disk != MAP_FAILED);
	disk_release(disk);
	return disk;
}

/*
 * Returns the file offset that is mapped at @address. weft syncs through a mapping of its own, so
 * the address alone says nothing.
 */
static size_t file_offset_of(uint64_t address)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t offset = SIZE_MAX;
	char line[PATH_MAX];

	CHECK(maps);
	while (offset == SIZE_MAX && fgets(line, sizeof(line), maps)) {
		char *rest;
		const uint64_t start = strtoull(line, &rest, 16);

		if (start <= address && address < strtoull(rest + 1, &rest, 16))
			offset = strtoull(rest + strlen(" rw-s"), NULL, 16) + address - start;
	}
	fclose(maps);
	return offset;
}

static void *handle_msync_calls(void *arg)
{
	struct disk *disk = arg;

	for (;;) {
		struct seccomp_notif call = { 0 };
		struct seccomp_notif_resp response = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		if (call.data.args[2] & MS_SYNC) {
			disk->start = file_offset_of(call.data.args[0]);
			disk->len = call.data.args[1];
			for (const unsigned int number = ++disk->syncs; number > disk->allowed;)
				nap(0.001);
			response.error = -disk->error;
		}
		response.id = call.id;
		response.flags = response.error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
	}
	return NULL;
}

void disk_watch(struct disk *disk)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_msync, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { COUNT(code), code };
	pthread_t thread;

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
				SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
	if (listener < 0)
		test_skip("seccomp cannot hand system calls over");
	OK(pthread_create(&thread, NULL, handle_msync_calls, disk));
	OK(pthread_detach(thread));
}

void disk_hold(struct disk *disk)
{
	disk->allowed = disk->syncs;
}

void disk_release(struct disk *disk)
{
	disk->allowed = UINT_MAX;
}

void disk_await(const struct disk *disk, const struct node *node, unsigned int syncs)
{
	for (const double end = seconds() + WAIT_LIMIT; disk->syncs < syncs && seconds() < end;)
		progress(node);
	EQUAL(disk->syncs, syncs);
}

static const void *ops_named(const struct node *node, const char *name)
{
	void *ops;

	OK(fi_open_ops(&node->domain->fid, name, 0, &ops, NULL));
	return ops;
}

const struct fi_weft_ops_mr *mr_ops(const struct node *node)
{
	return ops_named(node, FI_WEFT_MR_OPS);
}

const struct fi_weft_ops_rma *rma_ops(const struct node *node)
{
	return ops_named(node, FI_WEFT_RMA_OPS);
}

struct fid_mr *mr_open_ext(const struct node *node, const struct iovec *pieces, size_t count,
			   const struct fi_weft_block_attr *blocks, uint64_t flags,
			   struct fid_cntr *cntr)
{
	static uint64_t keys = 1 << 20;
	const struct fi_mr_attr attr = {
		.mr_iov = pieces, .iov_count = count, .access = FLUSHABLE, .requested_key = keys++
	};
	struct fid_mr *mr;

	flags |= cntr ? FI_RMA_EVENT : 0;
	OK(blocks ?
		   mr_ops(node)->reg_blocks(node->domain, FULL_MR_ATTR(&attr), blocks, flags, &mr) :
		   fi_mr_regattr(node->domain, FULL_MR_ATTR(&attr), flags, &mr));
	mr_make_ready(node, mr, cntr);
	return mr;
}

struct remote share_with_rank_0(const struct node *node, struct fid_mr *mr)
{
	struct remote remote = { 0 };

	if (rank)
		publish_key(mr);
	meet_with_progress(node, !rank);
	if (!rank)
		remote = import_key(node, 1);
	meet_with_progress(node, !rank);
	return remote;
}

void post_write(const struct side *side, size_t len, struct remote at, void *context,
		uint64_t flags)
{
	POST(&side->node, write_flags(side, 0, len, at, context, flags));
}

void post_flush(const struct side *side, struct remote at, size_t len, void *context)
{
	POST(&side->node, rma_ops(&side->node)
				  ->flush(side->node.ep, side->other, at.addr, len, at.key,
					  FI_WEFT_FLUSH_PERSISTENT, 0, context));
}

void post_atomic_write(const struct side *side, struct remote at, uint64_t value, void *context)
{
	POST(&side->node, rma_ops(&side->node)
				  ->atomic_write(side->node.ep, value, side->other, at.addr, at.key,
						 0, context));
}

void expect_completions(const struct node *node, size_t count)
{
	while (count--) {
		const struct completion comp = next_completion(node);

		EQUAL(comp.entry.err, *(const int *)comp.entry.op_context);
	}
}
