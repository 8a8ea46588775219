/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weftctl doctor's checks of the kernel. Where possible, each check makes the system call itself.
 */
#include <errno.h>
#include <linux/membarrier.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "doctor.h"

/* The default of FI_WEFT_UDP_BUFFER. */
#define BUFFER_WANTED (4 << 20)
#define DESCRIPTORS_WANTED 1024
#define SEGMENT 1200

/* Requests BUFFER_WANTED, and returns the bytes granted. getsockopt() reports twice that number. */
static int buffer_granted(int fd, int option)
{
	int bytes = BUFFER_WANTED;
	socklen_t len = sizeof(bytes);

	setsockopt(fd, SOL_SOCKET, option, &bytes, len);
	return getsockopt(fd, SOL_SOCKET, option, &bytes, &len) ? 0 : bytes / 2;
}

static void check_buffers(int fd)
{
	const int in = buffer_granted(fd, SO_RCVBUF), out = buffer_granted(fd, SO_SNDBUF);

	if (in >= BUFFER_WANTED && out >= BUFFER_WANTED)
		finding(GOOD, "buffers", NULL, "sockets may have 4 MiB each way");
	else
		finding(WARNING, "buffers",
			"as root: sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304",
			"sockets get %d KiB to receive and %d KiB to send, which limits udp's bandwidth on "
			"long paths and with many senders",
			in / 1024, out / 1024);
}

/*
 * Returns whether a boolean variable is off. weft has already accepted the value, so it is one of
 * the boolean words, perhaps in quotes.
 */
static bool is_off(const char *setting)
{
	return strchr(setting, '0') || strcasestr(setting, "off") || strcasestr(setting, "no") ||
	       strcasestr(setting, "false");
}

static void check_offload(int fd)
{
	const char *setting = getenv("FI_WEFT_UDP_OFFLOAD");
	const int segment = SEGMENT, on = 1;
	const bool gso = !setsockopt(fd, SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment));
	const bool gro = !setsockopt(fd, SOL_UDP, UDP_GRO, &on, sizeof(on));

	if (!gso || !gro)
		finding(WARNING, "offload",
			"use Linux 5.0 or later, outside sandboxes that hide them",
			"the kernel has no UDP %s, so udp's bandwidth is several times lower",
			gso ? "GRO" : "GSO");
	else if (setting && is_off(setting))
		finding(WARNING, "offload", "unset FI_WEFT_UDP_OFFLOAD",
			"GSO and GRO are turned off, so udp's bandwidth is several times lower");
	else
		finding(GOOD, "offload", NULL, "the kernel has UDP GSO and GRO");
}

static void check_udp(void)
{
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0) {
		finding(FAILURE, "sockets", "allow AF_INET in this sandbox or service",
			"cannot make a UDP socket, and every endpoint has one: %s",
			strerror(errno));
		return;
	}
	check_buffers(fd);
	check_offload(fd);
	close(fd);
}

static int ptrace_scope(void)
{
	FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	const int digit = file ? getc(file) : '0';

	if (file)
		fclose(file);
	return digit - '0';
}

static void check_cma(void)
{
	char from = 0, to;
	const struct iovec local = { &to, 1 }, remote = { &from, 1 };
	const int scope = ptrace_scope();

	if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) < 0)
		finding(WARNING, "ptrace",
			"allow process_vm_readv and _writev in the seccomp profile",
			"cross-memory attach is refused (%s), so long messages on this host wait for "
			"both ends to run",
			strerror(errno));
	else if (scope > 0)
		finding(WARNING, "ptrace", "as root: sysctl -w kernel.yama.ptrace_scope=0",
			"ptrace_scope is %d, so without CAP_SYS_PTRACE long messages on this host "
			"wait for both ends to run",
			scope);
	else
		finding(GOOD, "ptrace", NULL, "cross-memory attach is allowed");
}

static void check_membarrier(void)
{
	const long needed = MEMBARRIER_CMD_PRIVATE_EXPEDITED | MEMBARRIER_CMD_GLOBAL_EXPEDITED;
	const long offered = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);

	if (offered >= 0 && (offered & needed) == needed)
		finding(GOOD, "membarrier", NULL, "membarrier is allowed");
	else
		finding(WARNING, "membarrier",
			"use Linux 4.16 or later, and allow membarrier in the seccomp profile",
			"membarrier is unavailable, so each call costs a lock and a barrier");
}

static void check_memfd(void)
{
	const int fd = memfd_create("weftctl", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0) {
		finding(FAILURE, "memfd", "allow memfd_create in the seccomp profile",
			"cannot make shared memory, and every endpoint has some: %s",
			strerror(errno));
		return;
	}
	finding(GOOD, "memfd", NULL, "shared memory can be made");
	close(fd);
}

static void check_descriptors(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	finding(limit.rlim_cur < DESCRIPTORS_WANTED ? WARNING : GOOD, "descriptors",
		"ulimit -n 4096",
		"a process may have %ju, and each peer on this host or over tcp takes one",
		(uintmax_t)limit.rlim_cur);
}

void check_kernel(void)
{
	check_udp();
	check_cma();
	check_membarrier();
	check_memfd();
	check_descriptors();
}
