/* SPDX-License-Identifier: BSD-2-Clause */
/* Entry points for what weft, or one of its objects, does not offer. */
#ifndef WEFT_API_NOSYS_H
#define WEFT_API_NOSYS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

/*
 * It reads no argument and its result suits any integer type, so on every Linux ABI it can stand
 * for any call of an operation table.
 */
long weft_nosys(void);
/* Likewise, for a data call on a handle that lacks its direction: -FI_EOPNOTSUPP. */
long weft_wrong_direction(void);

#define WEFT_STUB_CAST(pointer, function) ((__typeof__(pointer))(void (*)(void))(function))

/* An initializer for @member of struct @table. */
#define WEFT_NOSYS(table, member) \
	.member = WEFT_STUB_CAST(((struct table *)NULL)->member, weft_nosys)

/* The initializers of a struct fi_ops, less its bind and control. */
#define WEFT_FID_OPS(close_fn) \
	.size = sizeof(struct fi_ops), .close = (close_fn), WEFT_NOSYS(fi_ops, ops_open)

extern struct fi_ops_collective weft_no_collective;
/* For a handle that does not transmit. */
extern struct fi_ops_rma weft_no_rma;
extern struct fi_ops_atomic weft_no_atomic;

#endif
