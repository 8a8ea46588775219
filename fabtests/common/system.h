/* SPDX-License-Identifier: BSD-2-Clause */
/* Looking at the test's own process, and making its surroundings hostile. */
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

/* Whether WEFT_TEST_EMULATED says that this is a throw-away guest, where sizes shrink too. */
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

/* Without . and .. */
size_t count_entries(const char *directory);
size_t count_descriptors(void);
size_t count_threads(void);
size_t count_mappings(void);
size_t heap_bytes(void);
/* Without the pages of files, which come and go as the kernel pleases. */
size_t resident_bytes(void);
double processor_seconds(void);

/*
 * Waits for one of those counts to be at most @limit. While an endpoint is open, weft's thread may
 * be ending a connection, knocking at a witness or reading the interfaces, so one look proves
 * nothing.
 */
void await_at_most(size_t (*count)(void), size_t limit, const char *text, const char *file,
		   int line);
#define AWAIT_AT_MOST(count, limit) await_at_most(count, limit, #count, __FILE__, __LINE__)

/* Waits until so many of our threads are asleep in poll(). */
void await_asleep(size_t threads);

/* Finds the @index-th mapping whose name contains @name. NULL if there is none. */
void *find_mapping(const char *name, size_t index);

/* Connects to the Unix socket of the endpoint at @port, which is big-endian; or listens as that. */
int endpoint_socket(uint16_t port, bool listening);

/* From now on the system call fails with EPERM, in every thread and child. */
void refuse_syscall(int number);

/*
 * Enters new namespaces, given as CLONE_NEW* flags, as their root; or skips the test. A new network
 * has nothing up, except that a run over udp gets loopback, with Ethernet's MTU and the run's loss.
 */
void enter_namespaces(int flags);
/*
 * AF_XDP carries only what leaves by an interface. This gives a new network a veth, and routes the
 * host's UDP to itself over that to another namespace, which sends it back.
 */
void start_hairpin(void);
/* @name is a path below /proc/sys. */
void set_sysctl(const char *name, const char *value);
/* Skips the test unless it has the privileges for that device. */
void require_xdp(void);
/* Gives up all capabilities but those in the mask. */
void keep_capabilities(uint64_t mask);

/* The root of a namespace with one user cannot. */
bool can_become_nobody(void);
void become_nobody(void);
/*
 * The same for any number up to nobody's, as user and as group. Over xdp, it keeps what that needs.
 */
void become_user(uid_t uid);

/* Starts the test again in a user namespace that maps no user, and returns only there. */
void become_unmapped_user(const char *test);

/* Until stop_capture(), which returns the text, standard error goes into memory. */
void start_capture(void);
const char *stop_capture(void);

#endif
