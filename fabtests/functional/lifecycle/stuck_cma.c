/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's cross-memory copy that is stuck in the kernel, waiting for a page of the peer's own. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/region.h"
#include "common/system.h"

#define LEN (64 * MIB)

enum { STUCK, SERVED }; /* indexes into board->words */

static void *release_page(void *arg)
{
	const int fd = *(int *)arg;
	struct uffd_msg fault;

	EQUAL(read(fd, &fault, sizeof(fault)), sizeof(fault));
	board->words[STUCK] = true;
	while (!board->words[SERVED])
		nap(1e-3);
	close(fd);
	return NULL;
}

/*
 * Sends or writes a payload whose last page userfaultfd holds back, so that a copy from it blocks
 * in the kernel.
 */
static void send_from_slow_memory(const struct side *side)
{
	const size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uint8_t *buf = side->own.bytes;
	struct uffdio_register range = { { (uintptr_t)buf + LEN - page, page },
					 UFFDIO_REGISTER_MODE_MISSING,
					 0 };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	pthread_t thread;

	madvise(buf, LEN, MADV_NOHUGEPAGE);
	memset(buf, 1, LEN - page);
	OK(madvise(buf + LEN - page, page, MADV_DONTNEED));
	OK(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	OK(ioctl(fd, UFFDIO_REGISTER, &range));
	OK(pthread_create(&thread, NULL, release_page, &fd));
	if (variant_has("region"))
		OK(write_flags(side, 0, LEN, side->peer, buf, 0));
	else
		OK(fi_tsend(side->node.ep, buf, LEN, NULL, 0, 1, buf));
	CHECK(next_completion(&side->node).entry.op_context == buf);
	OK(pthread_join(thread, NULL));
}

/*
 * Uses another endpoint of the closing process. The stuck copy is released only after that has
 * worked.
 */
static void *use_other_endpoint(void *arg)
{
	const struct node *node = arg;
	struct node sender;

	/* By then the close is waiting. If it is not, the test shows less, but still passes. */
	nap(0.3);
	sender = node_open(NULL);
	send_pattern(&sender, insert_ep(&sender, node->ep), 100, 5);
	recv_pattern(node, ANY, 100, 5);
	node_close(&sender);
	board->words[SERVED] = true;
	return NULL;
}

static const char *const closings[] = { "an endpoint", "a region", NULL };

SHM_TEST_EACH(close_outwaits_a_write_that_is_stuck_in_the_kernel_and_holds_up_nothing, closings)
{
	const struct setup setup = with_mr_mode("SCALABLE",
						(struct setup){ .threading = FI_THREAD_SAFE });
	const int probe = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	struct node other;
	static struct side side; /* static, since it stays open at exit */
	pthread_t thread;
	uint8_t *buf;

	if (probe < 0)
		test_skip("userfaultfd is not allowed");
	OK(close(probe));
	side = side_on(team_open(2, &setup), LEN);
	exchange(&side.node, !rank);
	if (rank) {
		send_from_slow_memory(&side);
		barrier();
		return;
	}
	other = node_view(&side.node, node_add_ep(&side.node), side.node.cq);
	buf = side.shared.bytes;
	if (variant_has("endpoint")) {
		await_arrival(&side.node, ANY, 1);
		OK(fi_trecv(side.node.ep, buf, LEN, NULL, ANY, 1, 0, buf));
	}
	while (!board->words[STUCK]) {
		progress(&side.node);
		nap(1e-3);
	}
	OK(pthread_create(&thread, NULL, use_other_endpoint, &other));
	OK(fi_close(variant_has("region") ? &side.shared.mr->fid : &side.node.ep->fid));
	CHECK(board->words[SERVED]);
	memset(buf + LEN - MIB, 7, MIB);
	barrier();
	CHECK(buf[LEN - 1] == 7 && !memcmp(buf + LEN - MIB, buf + LEN - MIB + 1, MIB - 1));
	OK(pthread_join(thread, NULL));
}
