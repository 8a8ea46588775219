/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Measures the stack that data and progress calls use, by filling it with a pattern before each
 * call.
 *
 * The operations of a fabric's objects are replaced by wrappers that do that and call the real
 * ones.
 */
#ifndef WEFT_COMMON_STACK_H
#define WEFT_COMMON_STACK_H

#include <rdma/fabric.h>
#include <stdatomic.h>

/*
 * A call that uses more bytes of stack ends the test. 0, the default without -s, measures nothing.
 */
extern size_t stack_limit;
extern atomic_size_t calls_measured;

/* Wraps the operations of every object that is later opened from @fabric. */
void measure_stack_of(struct fid_fabric *fabric);

#endif
