/* SPDX-License-Identifier: BSD-2-Clause */
/* Entry points for what weft does not offer. Each returns -FI_ENOSYS. */
#ifndef WEFT_API_NOSYS_H
#define WEFT_API_NOSYS_H

#include <rdma/fi_collective.h>

/*
 * It reads no argument and its result suits any integer type, so on every Linux ABI it can stand
 * for any call of an operation table.
 */
long weft_nosys(void);

/* An initializer for @member of struct @table. */
#define WEFT_NOSYS(table, member) \
	.member = (__typeof__(((struct table *)NULL)->member))(void (*)(void))weft_nosys

/* The initializers of a struct fi_ops, less its bind and control. */
#define WEFT_FID_OPS(close_fn) \
	.size = sizeof(struct fi_ops), .close = (close_fn), WEFT_NOSYS(fi_ops, ops_open)

extern struct fi_ops_collective weft_no_collective;

#endif
