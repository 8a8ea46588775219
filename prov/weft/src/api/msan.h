/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The API for a program that MemorySanitizer has instrumented, while weft is not.
 *
 * Each operation of an object is replaced by one that turns the sanitizer's checks of the C library
 * off, calls the real one, and marks its results as written. Other programs never get these, and so
 * pay nothing. Payloads are marked where they are copied (base/copy.h).
 */
#ifndef WEFT_API_MSAN_H
#define WEFT_API_MSAN_H

#include <rdma/fabric.h>

/* @out is where a pointer to a new object, or a list, has just been put for the program. */
void weft_msan_wrap_object(void *out);
void weft_msan_mark_info(struct fi_info **out);

#endif
