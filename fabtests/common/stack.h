/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Measures the stack that data and progress calls use, by painting it before each.
 *
 * The operations of a fabric's objects are replaced by ones that do that and call the real ones.
 */
#ifndef WEFT_COMMON_STACK_H
#define WEFT_COMMON_STACK_H

#include <rdma/fabric.h>
#include <stdatomic.h>

/* A call that goes deeper ends the test. 0, as without -s, measures nothing. */
extern size_t stack_limit;
extern atomic_size_t calls_measured;

/* Covers the objects that are opened from @fabric later. */
void measure_stack_of(struct fid_fabric *fabric);

#endif
