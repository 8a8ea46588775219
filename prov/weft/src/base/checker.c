/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/checker.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(bytes, len) (void)0
#define VALGRIND_DISABLE_ERROR_REPORTING (void)0
#define VALGRIND_ENABLE_ERROR_REPORTING (void)0
#define VALGRIND_STACK_REGISTER(start, end) 0
#define VALGRIND_STACK_DEREGISTER(id) (void)0
#endif

/* Weak symbols: a program built with MemorySanitizer exports them, and otherwise they are NULL. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer's names */
#define IMPORTED extern __attribute__((weak, visibility("default")))
IMPORTED void __msan_unpoison(const volatile void *bytes, size_t len);
IMPORTED void __msan_unpoison_string(const volatile char *text);
IMPORTED void __msan_scoped_disable_interceptor_checks(void);
IMPORTED void __msan_scoped_enable_interceptor_checks(void);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

bool weft_checker_active;

void weft_checker_init(void)
{
	weft_checker_active = RUNNING_ON_VALGRIND || weft_checker_is_msan();
}

bool weft_checker_is_msan(void)
{
	return __msan_unpoison && __msan_scoped_disable_interceptor_checks;
}

void weft_checker_mark_defined(const void *bytes, size_t len)
{
	if (!bytes)
		return;
	VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(bytes, len);
	if (weft_checker_is_msan())
		__msan_unpoison(bytes, len);
}

void weft_mark_string_defined(const char *text)
{
	if (text && weft_checker_is_msan())
		__msan_unpoison_string(text);
}

void weft_msan_enter(void)
{
	if (weft_checker_is_msan())
		__msan_scoped_disable_interceptor_checks();
}

void weft_msan_leave(void)
{
	if (weft_checker_is_msan())
		__msan_scoped_enable_interceptor_checks();
}

void weft_memcheck_pause(void)
{
	VALGRIND_DISABLE_ERROR_REPORTING;
}

void weft_memcheck_resume(void)
{
	VALGRIND_ENABLE_ERROR_REPORTING;
}

unsigned int weft_checker_add_stack(const void *start, size_t len)
{
	return VALGRIND_STACK_REGISTER(start, (const char *)start + len - 1);
}

void weft_checker_remove_stack(unsigned int id)
{
	VALGRIND_STACK_DEREGISTER(id);
}
