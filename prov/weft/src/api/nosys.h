/* SPDX-License-Identifier: BSD-2-Clause */
/* Stubs for the calls that weft, or one of its objects, does not support. */
#ifndef WEFT_API_NOSYS_H
#define WEFT_API_NOSYS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

/*
 * Returns -FI_ENOSYS. It reads no argument and its result suits any integer type, so on every Linux
 * ABI it can fill any slot of an operation table.
 */
long weft_nosys(void);
/*
 * A stub like weft_nosys(), for a data call in a direction that the handle lacks. Returns
 * -FI_EOPNOTSUPP.
 */
long weft_wrong_direction(void);

#define WEFT_STUB_CAST(pointer, function) ((__typeof__(pointer))(void (*)(void))(function))

/* An initializer that sets @member of struct @table to weft_nosys(). */
#define WEFT_NOSYS(table, member) \
	.member = WEFT_STUB_CAST(((struct table *)NULL)->member, weft_nosys)

/* The initializers of a struct fi_ops, except for bind and control. */
#define WEFT_FID_OPS(close_fn) \
	.size = sizeof(struct fi_ops), .close = (close_fn), WEFT_NOSYS(fi_ops, ops_open)

extern struct fi_ops_collective weft_no_collective;
/* Tables of weft_wrong_direction() stubs, for a handle that cannot initiate RMA or atomics. */
extern struct fi_ops_rma weft_no_rma;
extern struct fi_ops_atomic weft_no_atomic;

#endif
