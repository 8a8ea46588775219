/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/stack.h"

#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <string.h>

#include "common/node.h"
#include "common/system.h"

/*
 * Bytes that are filled with PAINT below the stack limit. No frame is as large, so a call cannot
 * skip them.
 */
#define PAINTED (32 * KIB)
#define PAINT UINT64_C(0x5ac35ac35ac35ac3)
/*
 * A factor on the limit: the sanitizers put red zones in each frame, and take 2 KiB for each
 * malloc() or memcpy().
 */
#define ALLOWANCE (SANITIZED ? 3 : 1)

size_t stack_limit;
atomic_size_t calls_measured;

/* The generic signature of an operation: its object, and at most 15 more arguments of one word. */
#define WORDS \
	long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, \
		long l, long m, long n, long o
#define PASS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o
typedef long op_fn(struct fid *object, WORDS);

#define SLOTS 20

/* Replaces one of libfabric's tables of operations, all of which start with a size. */
struct table {
	size_t size;
	op_fn *ops[SLOTS];
	op_fn *real[SLOTS];
};

/*
 * An object's pointers to its tables, which follow its struct fid. Only an endpoint has more than
 * OPS.
 */
enum field { OPS, CM, MSG, RMA, TAGGED, ATOMIC, FIELDS };

static struct table **tables_of(struct fid *object)
{
	return (struct table **)(void *)(object + 1);
}

static void instrument(struct fid *object);

__attribute__((no_sanitize("address", "thread", "undefined"), noinline)) static long measure(
	enum field field, size_t slot, struct fid *object, WORDS)
{
	/*
	 * The frame of this function, with the arguments that it passes on, counts as the callee's.
	 */
	volatile uint64_t *const top = (uint64_t *)__builtin_frame_address(0) -
				       stack_limit * ALLOWANCE / sizeof(*top);
	volatile uint64_t *const bottom = top - PAINTED / sizeof(*top);
	const size_t fclass = object->fclass;
	long ret;

	for (volatile uint64_t *word = bottom; word < top; word++)
		*word = PAINT;
	ret = tables_of(object)[field]->real[slot](object, PASS);
	for (volatile uint64_t *word = bottom; word < top; word++) {
		if (*word != PAINT)
			test_fail(__FILE__, __LINE__,
				  "operation %zu of table %d of class %zu used %zu bytes of stack",
				  slot, field, fclass,
				  stack_limit * ALLOWANCE + (size_t)(top - word) * sizeof(*word));
	}
	atomic_fetch_add_explicit(&calls_measured, 1, memory_order_relaxed);
	return ret;
}

/* clang-format off */
#define EACH_SLOT(X, field) \
	X(field, 0) X(field, 1) X(field, 2) X(field, 3) X(field, 4) X(field, 5) X(field, 6) \
	X(field, 7) X(field, 8) X(field, 9) X(field, 10) X(field, 11)
#define EACH(X) \
	EACH_SLOT(X, OPS) EACH_SLOT(X, MSG) EACH_SLOT(X, RMA) EACH_SLOT(X, TAGGED) EACH_SLOT(X, ATOMIC)
/* clang-format on */

#define MEASURER(field, slot) \
	static long measure_##field##_##slot(struct fid *object, WORDS) \
	{ \
		return measure(field, slot, object, PASS); \
	}
EACH(MEASURER)

#define ROW(field, slot) [field][slot] = measure_##field##_##slot,
static op_fn *const measurers[FIELDS][SLOTS] = { EACH(ROW) };

#define SLOT(type, member) (offsetof(struct type, member) / sizeof(void *) - 1)

/*
 * Wraps an operation that opens an object and returns it through argument @out, to instrument that
 * object.
 */
#define OPENER(type, member, out) \
	static long open_##member(struct fid *object, WORDS) \
	{ \
		const long ret = tables_of(object)[OPS]->real[SLOT(type, member)](object, PASS); \
\
		if (!(int)ret) \
			instrument(*(struct fid **)(out)); /* NOLINT(performance-no-int-to-ptr) */ \
		return ret; \
	}
/* clang-format off */
#define FABRIC_OPENERS(X) \
	X(fi_ops_fabric, domain, b) X(fi_ops_fabric, eq_open, b) X(fi_ops_fabric, wait_open, b)
#define DOMAIN_OPENERS(X) \
	X(fi_ops_domain, cq_open, b) X(fi_ops_domain, endpoint, b) X(fi_ops_domain, scalable_ep, b) \
	X(fi_ops_domain, cntr_open, b) X(fi_ops_domain, poll_open, b) X(fi_ops_domain, srx_ctx, b)
#define EP_OPENERS(X) X(fi_ops_ep, tx_ctx, c) X(fi_ops_ep, rx_ctx, c)
FABRIC_OPENERS(OPENER)
DOMAIN_OPENERS(OPENER)
EP_OPENERS(OPENER)
/* clang-format on */

#define USE_OPENER(type, member, out) table.ops[SLOT(type, member)] = open_##member;

/*
 * Returns a lasting copy of @table. Equal tables share one, so opening and closing objects uses no
 * memory.
 */
static struct table *intern(const struct table *table)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static struct table tables[64];
	struct table *found = tables;

	pthread_mutex_lock(&mutex);
	while (found->size && memcmp(found, table, sizeof(*table)) != 0)
		CHECK(++found < tables + COUNT(tables));
	if (!found->size)
		*found = *table;
	pthread_mutex_unlock(&mutex);
	return found;
}

/* Replaces one table of @object with a copy whose first @measured operations are measured. */
static void instrument_table(struct fid *object, enum field field, size_t measured)
{
	const struct table *real = tables_of(object)[field];
	struct table table = { .size = real->size };

	CHECK(real->size <= offsetof(struct table, real));
	memcpy(table.real, real->ops, real->size - sizeof(real->size));
	for (size_t slot = 0; slot < SLOTS; slot++)
		table.ops[slot] = slot < measured && measurers[field][slot] && table.real[slot] ?
					  measurers[field][slot] :
					  table.real[slot];
	if (object->fclass == FI_CLASS_FABRIC) {
		FABRIC_OPENERS(USE_OPENER)
	} else if (object->fclass == FI_CLASS_DOMAIN) {
		DOMAIN_OPENERS(USE_OPENER)
	} else if (object->fclass == FI_CLASS_SEP && field == OPS) {
		EP_OPENERS(USE_OPENER)
	}
	tables_of(object)[field] = intern(&table);
}

static void instrument(struct fid *object)
{
	switch (object->fclass) {
	case FI_CLASS_FABRIC:
	case FI_CLASS_DOMAIN:
	case FI_CLASS_SEP:
		instrument_table(object, OPS, 0);
		break;
	case FI_CLASS_EP:
	case FI_CLASS_TX_CTX:
	case FI_CLASS_RX_CTX:
	case FI_CLASS_SRX_CTX:
		instrument_table(object, OPS, SLOT(fi_ops_ep, cancel) + 1);
		for (enum field field = MSG; field < FIELDS; field++)
			instrument_table(object, field, SLOTS);
		break;
	case FI_CLASS_POLL:
		instrument_table(object, OPS, SLOT(fi_ops_poll, poll) + 1);
		break;
	default:
		instrument_table(object, OPS, SLOTS);
	}
}

void measure_stack_of(struct fid_fabric *fabric)
{
	if (stack_limit)
		instrument(&fabric->fid);
}
