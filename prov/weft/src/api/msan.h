/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * API wrappers for a program that is instrumented by MemorySanitizer, while weft is not.
 *
 * Each operation of an object is replaced by a wrapper that turns off the sanitizer's checks of C
 * library calls, calls the real operation, and marks its results as initialized. Other programs
 * never get the wrappers, and so pay nothing. Payloads are marked where they are copied
 * (base/copy.h).
 */
#ifndef WEFT_API_MSAN_H
#define WEFT_API_MSAN_H

#include <rdma/fabric.h>

/*
 * Mark a new object, or a list of fi_info, as initialized, and wrap the objects' operations. @out
 * is the application's pointer, which has just been set.
 */
void weft_msan_wrap_object(void *out);
void weft_msan_mark_info(struct fi_info **out);

#endif
