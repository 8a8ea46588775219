/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The operations of fi_atomic(3), on memory of this process.
 *
 * Atomicity: an element of up to 8 bytes, aligned to its size, is updated with the CPU's atomic
 *            instructions. Any other is updated under a lock that the whole process shares.
 * Trust:     operands may lie where a peer can change them, so each is read once.
 */
#ifndef WEFT_MEM_ATOMIC_H
#define WEFT_MEM_ATOMIC_H

#include <rdma/fi_domain.h>

#include "base/compiler.h"

/* Datatypes and operations added in libfabric 2, defined by value so that older headers suffice. */
enum { WEFT_FLOAT16 = 16, WEFT_BFLOAT16, WEFT_FLOAT8_E4M3, WEFT_FLOAT8_E5M2, WEFT_DATATYPES };
enum { WEFT_DIFF = 19, WEFT_ATOMIC_OPS };

union weft_atomic_value;

enum weft_order { WEFT_LESS = 1, WEFT_EQUAL = 2, WEFT_GREATER = 4, WEFT_UNORDERED = 8 };

struct weft_datatype {
	uint8_t size; /* bytes in an element; a power of two */
	uint8_t align;
	bool integer;
	uint32_t ops; /* bitmask of the operations valid for this datatype */
	enum weft_order (*order)(const union weft_atomic_value *a,
				 const union weft_atomic_value *b);
	void (*compute)(unsigned int op, union weft_atomic_value *value,
			const union weft_atomic_value *operand);
	void (*set)(union weft_atomic_value *value, bool truth);
};

extern const struct weft_datatype weft_datatypes[WEFT_DATATYPES];

struct weft_atomic {
	uint8_t type;
	uint8_t op;
};

/*
 * Operand, compare and result arrays for consecutive elements. They need no alignment, and unused
 * ones may be NULL.
 */
struct weft_operands {
	const uint8_t *operand;
	const uint8_t *compare;
	uint8_t *result;
};

WEFT_INLINE bool weft_atomic_compares(unsigned int op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

/* Returns the number of input values (operand and compare) that @op takes for each element. */
WEFT_INLINE size_t weft_atomic_arity(unsigned int op)
{
	return (size_t)(op != FI_ATOMIC_READ) + weft_atomic_compares(op);
}

WEFT_INLINE uint64_t weft_atomic_rights(unsigned int op, bool fetches)
{
	return (op == FI_ATOMIC_READ ? 0 : FI_REMOTE_WRITE) | (fetches ? FI_REMOTE_READ : 0);
}

WEFT_INLINE bool weft_atomic_valid(unsigned int type, unsigned int op, bool fetches)
{
	return type < WEFT_DATATYPES && op < WEFT_ATOMIC_OPS &&
	       (weft_datatypes[type].ops >> op & 1) && (fetches || weft_atomic_arity(op) == 1);
}

/* Returns whether @target is aligned for the datatype, and @len is a whole number of elements. */
WEFT_INLINE bool weft_atomic_is_aligned(struct weft_atomic atomic, const void *target, size_t len)
{
	const struct weft_datatype *type = &weft_datatypes[atomic.type];

	return !(((uintptr_t)target & (type->align - 1U)) | (len & (type->size - 1U)));
}

/*
 * Applies @atomic to @len bytes at @target, and advances @operands past the values used. The caller
 * has checked weft_atomic_valid() and weft_atomic_is_aligned().
 */
void weft_atomic_apply(struct weft_atomic atomic, void *target, size_t len,
		       struct weft_operands *operands);

#endif
