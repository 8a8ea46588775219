/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets a program with MemorySanitizer use a libfabric that is not instrumented. It covers only the
 * core's own functions, through the linker's --wrap, and nothing that weft does in its objects.
 */
#include <rdma/fabric.h>
#include <sanitizer/msan_interface.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define UNCHECKED(call) \
	({ \
		__msan_scoped_disable_interceptor_checks(); \
		const __typeof__(call) result = call; \
		__msan_scoped_enable_interceptor_checks(); \
		result; \
	})

__typeof__(fi_getinfo) __real_fi_getinfo, __wrap_fi_getinfo;
__typeof__(fi_fabric) __real_fi_fabric, __wrap_fi_fabric;

int __wrap_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, struct fi_info **info)
{
	__msan_unpoison(info, sizeof(void *));
	return UNCHECKED(__real_fi_getinfo(version, node, service, flags, hints, info));
}

int __wrap_fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return UNCHECKED(__real_fi_fabric(attr, fabric, context));
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/*
 * libfabric may be linked with libnl, whose constructors MemorySanitizer would report before
 * main().
 */
__attribute__((section(".preinit_array"), used)) static void (*const before_libraries)(void) =
	__msan_scoped_disable_interceptor_checks;

__attribute__((constructor)) static void after_libraries(void)
{
	__msan_scoped_enable_interceptor_checks();
}
