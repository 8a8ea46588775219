/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/atomic.h"

#include <sched.h>

#include "base/checker.h"
#include "base/copy.h"
#include "base/os/process.h"
#include "mem/minifloat.h"

/* clang-format off */
#define DATATYPES(X) /* datatype, name, C type, family, the family's arguments */ \
	X(FI_INT8,		  i8,   int8_t,		      INTEGER, 0) \
	X(FI_UINT8,		  u8,   uint8_t,	      INTEGER, 0) \
	X(FI_INT16,		  i16,  int16_t,	      INTEGER, 0) \
	X(FI_UINT16,		  u16,  uint16_t,	      INTEGER, 0) \
	X(FI_INT32,		  i32,  int32_t,	      INTEGER, 0) \
	X(FI_UINT32,		  u32,  uint32_t,	      INTEGER, 0) \
	X(FI_INT64,		  i64,  int64_t,	      INTEGER, 0) \
	X(FI_UINT64,		  u64,  uint64_t,	      INTEGER, 0) \
	X(FI_INT128,		  i128, __int128_t,	      INTEGER, 0) \
	X(FI_UINT128,		  u128, __uint128_t,	      INTEGER, 0) \
	X(FI_FLOAT,		  f,    float,		      REAL,    0) \
	X(FI_DOUBLE,		  d,    double,		      REAL,    0) \
	X(FI_LONG_DOUBLE,	  l,    long double,	      REAL,    0) \
	X(FI_FLOAT_COMPLEX,	  fc,   _Complex float,	      COMPLEX, 0) \
	X(FI_DOUBLE_COMPLEX,	  dc,   _Complex double,      COMPLEX, 0) \
	X(FI_LONG_DOUBLE_COMPLEX, lc,   _Complex long double, COMPLEX, 0) \
	X(WEFT_FLOAT16,		  h,    uint16_t,	      MINI,    5, 10, false) \
	X(WEFT_BFLOAT16,	  b,    uint16_t,	      MINI,    8, 7,  false) \
	X(WEFT_FLOAT8_E4M3,	  e4,   uint8_t,	      MINI,    4, 3,  true) \
	X(WEFT_FLOAT8_E5M2,	  e5,   uint8_t,	      MINI,    5, 2,  false)

#define OP(op) (1U << (op))
#define COMPLEX_OPS \
	(OP(FI_SUM) | OP(WEFT_DIFF) | OP(FI_PROD) | OP(FI_LOR) | OP(FI_LAND) | OP(FI_LXOR) | \
	 OP(FI_ATOMIC_READ) | OP(FI_ATOMIC_WRITE) | OP(FI_CSWAP) | OP(FI_CSWAP_NE))
#define REAL_OPS \
	(COMPLEX_OPS | OP(FI_MIN) | OP(FI_MAX) | \
	 OP(FI_CSWAP_LE) | OP(FI_CSWAP_LT) | OP(FI_CSWAP_GE) | OP(FI_CSWAP_GT))
#define MINI_OPS REAL_OPS
#define INTEGER_OPS (REAL_OPS | OP(FI_BOR) | OP(FI_BAND) | OP(FI_BXOR) | OP(FI_MSWAP))

/*
 * Each family of datatypes defines how to load (GET), store (PUT), compare (ORDER) and combine
 * (COMPUTE) values.
 */
#define AS_IS(x, ...) (x)
#define INTEGER_GET AS_IS
#define INTEGER_PUT AS_IS
#define REAL_GET AS_IS
#define REAL_PUT AS_IS
#define COMPLEX_GET AS_IS
#define COMPLEX_PUT AS_IS
#define MINI_GET(x, ...) weft_minifloat_value((struct weft_minifloat){ __VA_ARGS__ }, x)
#define MINI_PUT(x, ...) weft_minifloat_bits((struct weft_minifloat){ __VA_ARGS__ }, x)

#define REAL_ORDER(x, y) order_of((x) < (y), (x) == (y), (x) > (y))
#define INTEGER_ORDER REAL_ORDER
#define MINI_ORDER REAL_ORDER
#define COMPLEX_ORDER(x, y) order_of(false, (x) == (y), false)

#define REAL_COMPUTE(op, x, y) \
	((x) = (op) == FI_SUM ? (x) + (y) : (op) == FI_PROD ? (x) * (y) : (x) - (y))
#define COMPLEX_COMPUTE REAL_COMPUTE
#define MINI_COMPUTE REAL_COMPUTE
/* Integer arithmetic wraps around, also for signed types. */
#define INTEGER_COMPUTE(op, x, y) \
	(void)((op) == FI_SUM ? __builtin_add_overflow(x, y, &(x)) : \
	       (op) == FI_PROD ? __builtin_mul_overflow(x, y, &(x)) : \
				 __builtin_sub_overflow(x, y, &(x)))

#define MEMBER(datatype, name, type, ...) type name;

#define FUNCTIONS(datatype, name, type, family, ...) \
	static enum weft_order order_##name(const union weft_atomic_value *a, const union weft_atomic_value *b) \
	{ \
		return family##_ORDER(family##_GET(a->name, __VA_ARGS__), \
				      family##_GET(b->name, __VA_ARGS__)); \
	} \
	static void compute_##name(unsigned int op, union weft_atomic_value *value, \
				   const union weft_atomic_value *operand) \
	{ \
		__auto_type x = family##_GET(value->name, __VA_ARGS__); \
		const __auto_type y = family##_GET(operand->name, __VA_ARGS__); \
		\
		family##_COMPUTE(op, x, y); \
		value->name = (type)family##_PUT(x, __VA_ARGS__); \
	} \
	static void set_##name(union weft_atomic_value *value, bool truth) \
	{ \
		value->name = (type)family##_PUT(truth, __VA_ARGS__); \
	}

#define ROW(datatype, name, type, family, ...) \
	[datatype] = { sizeof(type), _Alignof(type), !!(family##_OPS & OP(FI_BOR)), family##_OPS, \
		       order_##name, compute_##name, set_##name },
/* clang-format on */

union weft_atomic_value {
	uint8_t bytes[sizeof(_Complex long double)];
	DATATYPES(MEMBER)
};

static enum weft_order order_of(bool less, bool equal, bool greater)
{
	if (equal)
		return WEFT_EQUAL;
	if (less)
		return WEFT_LESS;
	return greater ? WEFT_GREATER : WEFT_UNORDERED;
}

DATATYPES(FUNCTIONS)

const struct weft_datatype weft_datatypes[WEFT_DATATYPES] = { DATATYPES(ROW) };

/* An atomic operation with its input values, for one element. */
struct element_op {
	const struct weft_datatype *type;
	unsigned int op;
	union weft_atomic_value operand;
	union weft_atomic_value compare;
};

static bool is_true(const struct weft_datatype *type, const union weft_atomic_value *value)
{
	static const union weft_atomic_value zero;

	return type->order(value, &zero) != WEFT_EQUAL;
}

static void combine_logical(const struct element_op *element_op, union weft_atomic_value *value)
{
	const int truths = is_true(element_op->type, value) +
			   is_true(element_op->type, &element_op->operand);

	if (element_op->op == FI_LOR)
		element_op->type->set(value, truths != 0);
	else
		element_op->type->set(value, truths == (element_op->op == FI_LAND ? 2 : 1));
}

static void combine_bits(const struct element_op *element_op, union weft_atomic_value *value)
{
	const __uint128_t operand = element_op->operand.u128;

	if (element_op->op == FI_BOR)
		value->u128 |= operand;
	else if (element_op->op == FI_BAND)
		value->u128 &= operand;
	else if (element_op->op == FI_BXOR)
		value->u128 ^= operand;
	else
		value->u128 ^= (value->u128 ^ operand) & element_op->compare.u128;
}

/* Returns whether a write, min, max or compare-and-swap replaces @value with the operand. */
static bool swaps(const struct element_op *element_op, const union weft_atomic_value *value)
{
	static const uint8_t orders[WEFT_ATOMIC_OPS] = {
		[FI_MIN] = WEFT_LESS,
		[FI_MAX] = WEFT_GREATER,
		[FI_CSWAP] = WEFT_EQUAL,
		[FI_CSWAP_NE] = WEFT_LESS | WEFT_GREATER | WEFT_UNORDERED,
		[FI_CSWAP_LE] = WEFT_LESS | WEFT_EQUAL,
		[FI_CSWAP_LT] = WEFT_LESS,
		[FI_CSWAP_GE] = WEFT_GREATER | WEFT_EQUAL,
		[FI_CSWAP_GT] = WEFT_GREATER,
	};
	const union weft_atomic_value *other = weft_atomic_compares(element_op->op) ?
						       &element_op->compare :
						       &element_op->operand;

	return element_op->op == FI_ATOMIC_WRITE ||
	       (element_op->type->order(other, value) & orders[element_op->op]);
}

/* Computes the element's new value in @value. Returns false if the element is not to be written. */
static bool combine(const struct element_op *element_op, union weft_atomic_value *value)
{
	switch (element_op->op) {
	case FI_ATOMIC_READ:
		return false;
	case FI_SUM:
	case FI_PROD:
	case WEFT_DIFF:
		element_op->type->compute(element_op->op, value, &element_op->operand);
		return true;
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		combine_logical(element_op, value);
		return true;
	case FI_BOR:
	case FI_BAND:
	case FI_BXOR:
	case FI_MSWAP:
		combine_bits(element_op, value);
		return true;
	default:
		if (!swaps(element_op, value))
			return false;
		*value = element_op->operand;
		return true;
	}
}

/*
 * Defines apply_BITS(), which updates one aligned word and stores its previous value in @old.
 * Integer sums, the usual case, need no compare-and-swap loop.
 */
#define DEFINE_APPLY(bits) \
	static void apply_##bits(const struct element_op *element_op, void *target, \
				 union weft_atomic_value *old) \
	{ \
		_Atomic uint##bits##_t *word = target; \
		union weft_atomic_value value = { { 0 } }; \
\
		if (element_op->op == FI_SUM && element_op->type->integer) { \
			old->u##bits = atomic_fetch_add(word, element_op->operand.u##bits); \
			return; \
		} \
		old->u##bits = atomic_load(word); \
		do \
			value.u##bits = old->u##bits; \
		while (combine(element_op, &value) && \
		       !atomic_compare_exchange_weak(word, &old->u##bits, value.u##bits)); \
	}

DEFINE_APPLY(8)
DEFINE_APPLY(16)
DEFINE_APPLY(32)
DEFINE_APPLY(64)

/*
 * Takes and returns the spin lock for @target's cache line. A held lock stores the process
 * generation, so one that a forked child inherits in the held state counts as free.
 */
static atomic_uint *lock_for(const void *target)
{
	static struct {
		_Alignas(WEFT_CACHE_LINE) atomic_uint holder;
	} locks[64];
	const unsigned int owner = weft_process_generation() + 1;
	atomic_uint *lock = &locks[(uintptr_t)target / WEFT_CACHE_LINE % WEFT_COUNT(locks)].holder;

	/* Pairs with the release in apply_locked(). */
	while (atomic_exchange_explicit(lock, owner, memory_order_acquire) == owner)
		sched_yield();
	return lock;
}

static void apply_locked(const struct element_op *element_op, void *target,
			 union weft_atomic_value *old)
{
	atomic_uint *lock = lock_for(target);
	union weft_atomic_value value;

	memcpy(old, target, element_op->type->size);
	value = *old;
	if (combine(element_op, &value))
		weft_copy_exact(target, &value, element_op->type->size);
	atomic_store_explicit(lock, 0, memory_order_release);
}

WEFT_INLINE void read_operand(union weft_atomic_value *value, const uint8_t **from, size_t size)
{
	weft_copy_once(value, *from, size);
	*from += size;
}

/*
 * Applies @atomic to each element. Always inlined with a constant @apply_one, so each element size
 * gets a specialised loop.
 */
WEFT_INLINE void apply_all(struct weft_atomic atomic, uint8_t *target, size_t len,
			   struct weft_operands *operands, size_t size,
			   void (*apply_one)(const struct element_op *, void *,
					     union weft_atomic_value *))
{
	struct element_op element_op = {
		&weft_datatypes[atomic.type], atomic.op, { { 0 } }, { { 0 } }
	};
	union weft_atomic_value old = { { 0 } };

	for (size_t done = 0; done < len; done += size) {
		if (atomic.op != FI_ATOMIC_READ)
			read_operand(&element_op.operand, &operands->operand, size);
		if (weft_atomic_compares(atomic.op))
			read_operand(&element_op.compare, &operands->compare, size);
		apply_one(&element_op, target + done, &old);
		if (operands->result) {
			memcpy(operands->result, &old, size);
			operands->result += size;
		}
	}
}

void weft_atomic_apply(struct weft_atomic atomic, void *target, size_t len,
		       struct weft_operands *operands)
{
	const size_t size = weft_datatypes[atomic.type].size;

	if (weft_unlikely(weft_checker_active) && atomic.op == FI_ATOMIC_WRITE)
		weft_checker_mark_defined(target, len);
	if (size == 8 && (uintptr_t)target % 8 == 0)
		apply_all(atomic, target, len, operands, 8, apply_64);
	else if (size == 4)
		apply_all(atomic, target, len, operands, 4, apply_32);
	else if (size == 2)
		apply_all(atomic, target, len, operands, 2, apply_16);
	else if (size == 1)
		apply_all(atomic, target, len, operands, 1, apply_8);
	else
		apply_all(atomic, target, len, operands, size, apply_locked);
}
