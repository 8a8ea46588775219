/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/safe_copy.h"

#include <linux/futex.h>
#include <sys/prctl.h>

#include "base/barrier.h"
#include "base/checker.h"
#include "base/copy.h"
#include "base/os/thread.h"
#include "base/syscall.h"

/*
 * On newer kernels, get_robust_list() mistakes a list address from this value up for an error code.
 */
#define FIRST_ERRNO (-UINT64_C(4095))

/*
 * Copies within this process by cross-memory attach. The memory that may fault is always the call's
 * local side, which the kernel accesses through ordinary page faults. The remote side is pinned
 * instead, which would modify a file's pages without write-back noticing.
 */
static bool copy(long call, const void *may_fault, const void *valid, size_t len)
{
	const struct iovec local = { (void *)may_fault, len }, remote = { (void *)valid, len };
	long ret;

	weft_memcheck_pause();
	ret = weft_syscall(call, gettid(), &local, 1, &remote, 1, 0);
	weft_memcheck_resume();
	return ret == (long)len;
}

bool weft_safe_copy_from(void *to, const void *from, size_t len)
{
	return copy(SYS_process_vm_writev, from, to, len);
}

/*
 * Storing a word without tearing. The kernel's copy routines may move a word byte by byte. But the
 * kernel stores two caller-chosen addresses to user memory with a single instruction: the thread's
 * robust list head and its clear_child_tid. So the word is briefly installed as one of these
 * addresses, and read back into the destination. The kernel dereferences them only if the thread is
 * killed meanwhile; each function below says why that does no harm.
 */
static_assert(sizeof(uintptr_t) == sizeof(uint64_t), "a word can be passed as an address");

struct word_store {
	void *to;
	uint64_t word;
	bool done;
};

/*
 * Stores @word by way of clear_child_tid. If the thread died, the kernel would clear 4 bytes at
 * address @word, so @word must not be a user address. Returns false on a kernel without
 * CONFIG_CHECKPOINT_RESTORE.
 */
static bool store_as_tid_address(void *to, uint64_t word)
{
	int *own = NULL;
	long ret;

	if (weft_syscall(SYS_prctl, PR_GET_TID_ADDRESS, &own, 0, 0, 0, 0) ||
	    weft_syscall(SYS_set_tid_address, word, 0, 0, 0, 0, 0) < 0)
		return false;
	ret = weft_syscall(SYS_prctl, PR_GET_TID_ADDRESS, to, 0, 0, 0, 0);
	weft_syscall(SYS_set_tid_address, own, 0, 0, 0, 0, 0);
	return !ret;
}

static bool holds_robust_mutex(const struct robust_list_head *head)
{
	return head && (head->list.next != &head->list || head->list_op_pending);
}

/*
 * Stores @word by way of the robust list head. If the thread died, the kernel would change only
 * futexes that hold this thread's id, but would miss the robust mutexes that the thread really
 * holds. So if it holds any, stores nothing and returns -EBUSY. Otherwise returns 0 or a negative
 * errno.
 */
static long store_as_robust_list(void *to, uint64_t word)
{
	struct robust_list_head *own;
	size_t size;
	long ret = weft_syscall(SYS_get_robust_list, 0, &own, &size, 0, 0, 0);

	if (!ret && holds_robust_mutex(own))
		return -EBUSY;
	weft_memcheck_pause();
	if (!ret)
		ret = weft_syscall(SYS_set_robust_list, word, size, 0, 0, 0, 0);
	weft_memcheck_resume();
	if (ret)
		return ret;
	ret = weft_syscall(SYS_get_robust_list, 0, to, &size, 0, 0, 0);
	weft_syscall(SYS_set_robust_list, own, sizeof(*own), 0, 0, 0, 0);
	return ret;
}

static void *store_on_new_thread(void *arg)
{
	struct word_store *store = arg;

	store->done = !store_as_robust_list(store->to, store->word);
	return NULL;
}

static bool store_word(void *to, uint64_t word)
{
	struct word_store store = { to, word, false };
	long ret;

	weft_barrier_stores();
	if (word >= FIRST_ERRNO)
		return store_as_tid_address(to, word) ||
		       copy(SYS_process_vm_readv, to, &word, sizeof(word));
	ret = store_as_robust_list(to, word);
	if (ret == -EBUSY)
		return !weft_thread_run(store_on_new_thread, &store) && store.done;
	return !ret;
}

bool weft_safe_copy_to(void *to, const void *from, size_t len)
{
	uint64_t word;

	if (len != sizeof(word) || (uintptr_t)to % sizeof(word))
		return copy(SYS_process_vm_readv, to, from, len);
	weft_copy_once(&word, from, sizeof(word));
	return store_word(to, word);
}

const char *weft_safe_copy_missing_call(void)
{
	uint64_t a = 0, b = 0;

	if (!weft_safe_copy_to(&a, &b, 1) || !weft_safe_copy_from(&a, &b, 1))
		return "process_vm_readv and process_vm_writev";
	return store_word(&a, 0) ? NULL : "get_robust_list and set_robust_list";
}
