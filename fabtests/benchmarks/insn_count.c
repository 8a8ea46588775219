/* SPDX-License-Identifier: BSD-2-Clause */
#include "benchmarks/insn_count.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "benchmarks/backend.h"

#define SECOND INT64_C(1000000000)
#define TRAP_FLAG 0x100
#define RANGES_MAX 256

enum owner { PROGRAM, CALLER, FABRIC, DRIVER };

struct range {
	uintptr_t start;
	size_t len;
	enum owner owner;
};

static struct range ranges[RANGES_MAX];
static size_t range_count;
static struct insn_count insn_count;
static volatile sig_atomic_t stepping;
static uint64_t steps_left;

/*
 * Nanoseconds by which the fake clock runs ahead of the kernel's. Timers then never expire, so none
 * wakes a thread that would share the work.
 */
static _Atomic int64_t clock_offset = 3600 * SECOND;
static _Atomic int64_t stopped_at;
static int (*real_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void find_clock(void)
{
	*(void **)&real_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

static int64_t real_time(void)
{
	struct timespec now;

	real_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

/*
 * Replaces the C library's clock_gettime(). It calls the real one even while the clock is stopped,
 * so that the cost counts.
 */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int64_t now;

	if (!real_gettime)
		find_clock();
	if (clock_id != CLOCK_MONOTONIC)
		return real_gettime(clock_id, tp);
	now = real_time() + clock_offset;
	if (stopped_at)
		now = stopped_at;
	*tp = (struct timespec){ .tv_sec = now / SECOND, .tv_nsec = now % SECOND };
	return 0;
}

static enum owner owner_named(const char *path)
{
	const char *name = basename(path);

	if (!*name)
		return PROGRAM;
	if (strstr(name, "libc.so") || strstr(name, "ld-linux") || strstr(name, "vdso"))
		return CALLER;
	return strstr(name, "libfabric.so") || strstr(name, "-fi.so") ? FABRIC : DRIVER;
}

static int record_object(struct dl_phdr_info *object, size_t size, void *context)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		if (range_count == RANGES_MAX)
			die("more than %d libraries are loaded", RANGES_MAX);
		ranges[range_count++] = (struct range){ object->dlpi_addr + segment->p_vaddr,
							segment->p_memsz,
							owner_named(object->dlpi_name) };
	}
	return 0;
}

static enum owner owner_at(uintptr_t at)
{
	for (size_t i = 0; i < range_count; i++) {
		if (at - ranges[i].start < ranges[i].len)
			return ranges[i].owner;
	}
	die("an instruction is in no library");
}

static void count(uintptr_t at)
{
	static enum owner caller = FABRIC;
	static uintptr_t previous;
	const enum owner owner = owner_at(at);

	/* An instruction with a rep prefix traps at each iteration, but counts once. */
	if (at == previous)
		return;
	previous = at;
	if (owner == PROGRAM)
		return;
	if (owner != CALLER)
		caller = owner;
	++*(caller == FABRIC ? &insn_count.fabric : &insn_count.driver);
	if (!steps_left--)
		die("a call seems to wait for the other process, so its count would mean nothing");
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	if (stepping) {
		registers[REG_EFL] |= TRAP_FLAG;
		count((uintptr_t)registers[REG_RIP]);
	} else {
		registers[REG_EFL] &= ~(greg_t)TRAP_FLAG;
	}
}

void insn_count_open(void)
{
	const struct sigaction action = { .sa_sigaction = on_trap, .sa_flags = SA_SIGINFO };

	range_count = 0;
	dl_iterate_phdr(record_object, NULL);
	sigaction(SIGTRAP, &action, NULL);
	insn_count = (struct insn_count){ 0 };
	stopped_at = real_time() + clock_offset;
}

struct insn_count insn_count_close(void)
{
	clock_offset = stopped_at - real_time();
	stopped_at = 0;
	return insn_count;
}

void insn_count_advance_clock(uint64_t ns)
{
	stopped_at += (int64_t)ns;
}

void insn_count_resume(uint64_t limit)
{
	steps_left = limit;
	stepping = 1;
	__asm__ volatile("int3" ::: "memory");
}

void insn_count_pause(void)
{
	stepping = 0;
}
