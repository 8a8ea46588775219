/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Inspects the test's own process, and restricts it: namespaces, seccomp filters and other users.
 */
#ifndef WEFT_COMMON_SYSTEM_H
#define WEFT_COMMON_SYSTEM_H

#include <linux/capability.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Sanitizers multiply memory and time, so sizes shrink and memory bounds are not checked. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* Whether WEFT_TEST_EMULATED is set: the test runs in a throw-away QEMU guest, and sizes shrink. */
bool emulated(void);
#define SCALED_DOWN (SANITIZED || emulated())

/* The thread sanitizer cannot start a thread in the child of a process that had several. */
#if defined(__SANITIZE_THREAD__)
#define THREADS_AFTER_FORK false
#else
#define THREADS_AFTER_FORK true
#endif

#define XDP_CAPABILITIES \
	(1ULL << CAP_NET_RAW | 1ULL << CAP_NET_ADMIN | 1ULL << CAP_BPF | 1ULL << CAP_IPC_LOCK)

/* Returns the number of entries in @directory, not counting "." and "..". */
size_t count_entries(const char *directory);
size_t count_descriptors(void);
size_t count_threads(void);
size_t count_mappings(void);
size_t heap_bytes(void);
/* Returns resident memory without file-backed pages, which the kernel may evict at any time. */
size_t resident_bytes(void);
double processor_seconds(void);
/* Returns how often weft's service thread has gone to sleep, and so how often it has woken. */
size_t count_service_wakeups(void);

/*
 * Waits until @count() returns at most @limit, or fails the test. While an endpoint is open, weft's
 * thread may be closing a connection or reading the interfaces, so
 * a single reading proves nothing.
 */
void await_at_most(size_t (*count)(void), size_t limit, const char *text, const char *file,
		   int line);
#define AWAIT_AT_MOST(count, limit) await_at_most(count, limit, #count, __FILE__, __LINE__)

/* Waits until @threads threads of this process are blocked in poll(). */
void await_asleep(size_t threads);

/* Returns the start of the @index-th mapping whose name contains @name, or NULL. */
void *find_mapping(const char *name, size_t index);

/*
 * Returns a socket that is connected to the Unix socket of the endpoint at @port (big-endian); or,
 * with @listening, one that listens under that socket's name.
 */
int endpoint_socket(uint16_t port, bool listening);

/* From now on system call @number fails with EPERM, in every thread and child. */
void refuse_syscall(int number);
void limit_descriptors(size_t count);
/* Allows at least @count descriptors, or skips the test. Call it before team(). */
void require_descriptors(size_t count);

/*
 * Enters new namespaces, given as CLONE_NEW* flags, as their root; or skips the test. A new network
 * namespace has no interface up, except that a run over a network device gets loopback, with
 * Ethernet's MTU and the run's packet loss.
 */
void enter_namespaces(int flags);
/*
 * AF_XDP carries only what leaves by an interface. This gives the current network namespace a veth,
 * and routes the host's UDP to itself through that veth to another namespace, which sends it back.
 */
void start_hairpin(void);
/* Writes @value to the sysctl @name, which is a path below /proc/sys. */
void set_sysctl(const char *name, const char *value);
/* Skips the test unless it has the privileges that the xdp device needs. */
void require_xdp(void);
/* Drops all capabilities but those in @mask. */
void keep_capabilities(uint64_t mask);

/* Whether this process may switch to the user nobody. The root of a one-user namespace may not. */
bool can_become_nobody(void);
void become_nobody(void);
/*
 * Switches to the user and group @uid, which may be any number up to nobody's. Over xdp, the
 * process keeps the capabilities that the device needs.
 */
void become_user(uid_t uid);

/* Runs the test named @test again in a user namespace that maps no user, and returns only there. */
void become_unmapped_user(const char *test);

/* Redirects standard error into memory until stop_capture(), which returns the text. */
void start_capture(void);
const char *stop_capture(void);

#endif
