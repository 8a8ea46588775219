/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/fault_inject.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/node.h"

/* clang-format off */
/*
 * The functions that can be failed, each with its return value on failure. None has over six
 * arguments.
 */
#define FUNCTIONS(X) \
	X(malloc, 0) X(calloc, 0) X(realloc, 0) X(reallocarray, 0) X(aligned_alloc, 0) \
	X(strdup, 0) X(fopen, 0) X(opendir, 0) X(mmap64, -1) \
	X(mmap, -1) X(memfd_create, -1) X(ftruncate, -1) X(fcntl, -1) X(fstat, -1) X(open, -1) \
	X(socket, -1) X(bind, -1) X(listen, -1) X(connect, -1) X(accept4, -1) \
	X(setsockopt, -1) X(getsockopt, -1) X(getsockname, -1) \
	X(socketpair, -1) X(sendmsg, -1) X(shmget, -1) X(shmat, -1) X(madvise, -1) X(mlock, -1) \
	X(epoll_create1, -1) X(epoll_ctl, -1) X(eventfd, -1) X(timerfd_create, -1) X(pipe2, -1) \
	X(pthread_create, ENOMEM)
/* clang-format on */

typedef long function_fn(long, long, long, long, long, long);

static atomic_long countdown;
static const char *_Atomic failed;

static bool should_fail(const char *name)
{
	if (countdown <= 0 || --countdown)
		return false;
	failed = name;
	errno = ENOMEM;
	return true;
}

/*
 * Defines the wrapper of one function. Of epoll_ctl(), only EPOLL_CTL_ADD fails: the rest need no
 * memory.
 */
#define WRAPPER(name, failure) \
	static function_fn *real_##name; \
	static long wrap_##name(long a, long b, long c, long d, long e, long f) \
	{ \
		const bool exempt = !strcmp(#name, "epoll_ctl") && (int)b != EPOLL_CTL_ADD; \
\
		return !exempt && should_fail(#name) ? (failure) : real_##name(a, b, c, d, e, f); \
	}
FUNCTIONS(WRAPPER)

static function_fn *real_timerfd_settime;
static atomic_size_t timer_calls;

static long count_timer_call(long a, long b, long c, long d, long e, long f)
{
	timer_calls++;
	return real_timerfd_settime(a, b, c, d, e, f);
}

#define ROW(name, failure) { #name, &real_##name, wrap_##name },
static const struct row {
	const char *name;
	function_fn **real;
	function_fn *wrapper;
} rows[] = { { "timerfd_settime", &real_timerfd_settime, count_timer_call }, FUNCTIONS(ROW) };

static char *at(uintptr_t address)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader keeps them so */
	return (char *)address;
}

static uintptr_t entry_of(const struct link_map *library, ElfW(Sxword) tag)
{
	const ElfW(Dyn) *entry = library->l_ld;

	while (entry->d_tag != tag && entry->d_tag != DT_NULL)
		entry++;
	return entry->d_un.d_ptr;
}

static void replace(const char *name, uintptr_t slot)
{
	const uintptr_t page = (uintptr_t)getpagesize();

	for (const struct row *row = rows; row < rows + COUNT(rows); row++) {
		if (strcmp(row->name, name) != 0)
			continue;
		*row->real = (function_fn *)dlsym(RTLD_DEFAULT, name);
		OK(mprotect(at(slot / page * page), page, PROT_READ | PROT_WRITE));
		memcpy(at(slot), &row->wrapper, sizeof(row->wrapper));
	}
}

void fault_inject_init(void)
{
	const struct link_map *library = _r_debug.r_map;
	const ElfW(Rela) * imports;
	const ElfW(Sym) * symbols;

	load_provider();
	while (library && !strstr(library->l_name, "/libweft-fi.so"))
		library = library->l_next;
	CHECK(library);
	imports = (const ElfW(Rela) *)at(entry_of(library, DT_JMPREL));
	symbols = (const ElfW(Sym) *)at(entry_of(library, DT_SYMTAB));
	for (size_t i = 0; i < entry_of(library, DT_PLTRELSZ) / sizeof(*imports); i++)
		replace(at(entry_of(library, DT_STRTAB)) +
				symbols[ELF64_R_SYM(imports[i].r_info)].st_name,
			library->l_addr + imports[i].r_offset);
}

void fault_inject_start(long number)
{
	failed = NULL;
	countdown = number;
}

const char *fault_inject_stop(void)
{
	countdown = 0;
	return failed;
}

size_t count_timer_calls(void)
{
	return timer_calls;
}
