/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics on regions. */
#include <complex.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/system.h"

/* The datatypes and operations that libfabric 2 added, by value, since older headers lack them. */
enum { FLOAT16 = 16, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, DATATYPES };
enum { DIFF = 19, OPS };

enum family { BASE, FETCH, COMPARE, FAMILIES };

/*
 * The type of the reference arithmetic. Every value below is exact in it, and in the datatype under
 * test.
 */
typedef long double complex number;

/* clang-format off */
#define EACH_C_TYPE(X) \
	X(FI_INT8, int8_t) X(FI_UINT8, uint8_t) X(FI_INT16, int16_t) X(FI_UINT16, uint16_t) \
	X(FI_INT32, int32_t) X(FI_UINT32, uint32_t) X(FI_INT64, int64_t) X(FI_UINT64, uint64_t) \
	X(FI_INT128, __int128_t) X(FI_UINT128, __uint128_t) \
	X(FI_FLOAT, float) X(FI_DOUBLE, double) X(FI_LONG_DOUBLE, long double) \
	X(FI_FLOAT_COMPLEX, float complex) X(FI_DOUBLE_COMPLEX, double complex) \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex)
/* clang-format on */

#define SIZE(datatype, type) [datatype] = sizeof(type),
static const size_t sizes[DATATYPES] = { EACH_C_TYPE(SIZE)[FLOAT16] = 2, 2, 1, 1 };

static bool is_integer(int type)
{
	return type <= FI_UINT64 || type == FI_INT128 || type == FI_UINT128;
}

static bool is_complex(int type)
{
	return type == FI_FLOAT_COMPLEX || type == FI_DOUBLE_COMPLEX ||
	       type == FI_LONG_DOUBLE_COMPLEX;
}

static bool is_unsigned(int type)
{
	return is_integer(type) && type % 2;
}

static bool is_valid_atomic(enum family family, int type, int op)
{
	const bool compares = op >= FI_CSWAP && op <= FI_MSWAP;
	const bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	const bool orders = op <= FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	return type < DATATYPES && op < OPS && compares == (family == COMPARE) &&
	       (op != FI_ATOMIC_READ || family == FETCH) && (!bitwise || is_integer(type)) &&
	       (!orders || !is_complex(type)) && (op != DIFF || FI_MAJOR(fi_version()) >= 2);
}

/* Stores a whole number from -4 to 4 in one of the 8-bit and 16-bit float formats that C lacks. */
static void put_small(void *to, int type, int value)
{
	static const uint16_t bits[][5] = { { 0, 0x3c00, 0x4000, 0x4200, 0x4400 },
					    { 0, 0x3f80, 0x4000, 0x4040, 0x4080 },
					    { 0, 0x38, 0x40, 0x44, 0x48 },
					    { 0, 0x3c, 0x40, 0x42, 0x44 } };
	const uint16_t magnitude = bits[type - FLOAT16][abs(value)];

	if (sizes[type] == 2)
		*(uint16_t *)to = magnitude | (value < 0 ? 0x8000 : 0);
	else
		*(uint8_t *)to = (uint8_t)magnitude | (value < 0 ? 0x80 : 0);
}

#define PUT(datatype, type) \
	case datatype: \
		*(type *)to = (type)((type)(int)creall(value) + (type)(cimagl(value) * I)); \
		return;

static void put(void *to, int type, number value)
{
	switch (type) {
		EACH_C_TYPE(PUT)
	default:
		put_small(to, type, (int)creall(value));
	}
}

#define SAME(datatype, type) \
	case datatype: \
		return *(const type *)got == *(const type *)wanted;

static bool equals(const void *got, int type, number value)
{
	_Alignas(number) uint8_t bytes[sizeof(number)];
	const void *wanted = bytes;

	put(bytes, type, value);
	switch (type) {
		EACH_C_TYPE(SAME)
	default:
		/* Both +0 and -0 count as zero. */
		if (value == 0)
			return !(sizes[type] == 2 ? *(const uint16_t *)got & 0x7fff :
						    *(const uint8_t *)got & 0x7f);
		return !memcmp(got, wanted, sizes[type]);
	}
}

/* Returns the target's new value, by the formulas of fi_atomic(3). */
static number reference(int op, number addr, number buf, number compare)
{
	const int a = (int)creall(addr), b = (int)creall(buf), c = (int)creall(compare);
	const bool swaps[OPS] = {
		[FI_MIN] = b<a, [FI_MAX] = b> a,
		[FI_ATOMIC_WRITE] = true,
		[FI_CSWAP] = compare == addr,
		[FI_CSWAP_NE] = compare != addr,
		[FI_CSWAP_LE] = c <= a,
		[FI_CSWAP_LT] = c<a, [FI_CSWAP_GE] = c >= a, [FI_CSWAP_GT] = c> a,
	};

	switch (op) {
	case FI_SUM:
		return addr + buf;
	case DIFF:
		return addr - buf;
	case FI_PROD:
		return addr * buf;
	case FI_LOR:
		return addr != 0 || buf != 0;
	case FI_LAND:
		return addr != 0 && buf != 0;
	case FI_LXOR:
		return (addr != 0) != (buf != 0);
	case FI_BOR:
		return a | b;
	case FI_BAND:
		return a & b;
	case FI_BXOR:
		return a ^ b;
	case FI_MSWAP:
		return (b & c) | (a & ~c);
	default:
		return swaps[op] ? buf : addr;
	}
}

enum { VALUES = 4, ELEMENTS = VALUES * VALUES * VALUES, RUN = ELEMENTS * sizeof(number) };

/*
 * Returns an element's target (@role 0), operand (1) or compare value (2). Over all elements, the
 * three take every combination of values.
 */
static number value_of(int type, size_t element, size_t role)
{
	static const int reals[VALUES] = { 0, 1, 2, -2 };
	const size_t i = element >> (2 * role) & (VALUES - 1);

	if (is_complex(type))
		return (i == 3 ? 0 : reals[i]) + (i >= 2 ? I : 0);
	return i == 3 && is_unsigned(type) ? 7 : reals[i];
}

static ssize_t post(const struct side *side, enum family family, int type, int op, size_t first,
		    size_t count)
{
	const size_t offset = first * sizes[type];
	uint8_t *buf = side->own.bytes + RUN + offset, *compare = buf + RUN,
		*result = compare + RUN;
	const struct remote at = remote_offset(side->peer, offset);
	struct fid_ep *ep = side->node.ep;
	void *desc = side->own.desc;

	if (family == BASE)
		return fi_atomic(ep, buf, count, desc, side->other, at.addr, at.key, type, op,
				 NULL);
	if (family == FETCH)
		return fi_fetch_atomic(ep, op == FI_ATOMIC_READ ? NULL : buf, count, desc, result,
				       desc, side->other, at.addr, at.key, type, op, NULL);
	return fi_compare_atomic(ep, buf, count, desc, compare, desc, result, desc, side->other,
				 at.addr, at.key, type, op, NULL);
}

static void check_operation(const struct side *side, enum family family, int type, int op)
{
	const struct node *node = &side->node;
	const size_t size = sizes[type];
	uint8_t *own = side->own.bytes;

	memset(own + 3 * (size_t)RUN, 0x55, RUN);
	for (size_t i = 0; i < 3 * (size_t)ELEMENTS; i++)
		put(own + i / ELEMENTS * RUN + i % ELEMENTS * size, type,
		    value_of(type, i % ELEMENTS, i / ELEMENTS));
	POST(node, write_flags(side, 0, RUN, side->peer, NULL, 0));
	POST(node, post(side, family, type, op, 0, ELEMENTS - 1));
	POST(node, post(side, family, type, op, ELEMENTS - 1, 1));
	POST(node, read_flags(side, 4 * (size_t)RUN, RUN, side->peer, NULL, 0));
	EXPECT(node, NULL, 0);
	EQUAL(EXPECT(node, NULL, 0).entry.flags, FI_ATOMIC | (family == BASE ? FI_WRITE : FI_READ));
	EXPECT(node, NULL, 0);
	EXPECT(node, NULL, 0);
	for (size_t i = 0; i < ELEMENTS; i++) {
		const number before = value_of(type, i, 0);

		if (!equals(own + 4 * (size_t)RUN + i * size, type,
			    reference(op, before, value_of(type, i, 1), value_of(type, i, 2))) ||
		    (family != BASE && !equals(own + 3 * (size_t)RUN + i * size, type, before)))
			test_fail(__FILE__, __LINE__, "family %d, datatype %d, op %d, element %zu",
				  family, type, op, i);
	}
}

static void check_advertised(const struct side *side, enum family family, int type, int op)
{
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	int (*const valid[])(struct fid_ep *, enum fi_datatype, enum fi_op,
			     size_t *) = { fi_atomicvalid, fi_fetch_atomicvalid,
					   fi_compare_atomicvalid };
	const int expected = is_valid_atomic(family, type, op) ? 0 : -FI_EOPNOTSUPP;
	struct fi_atomic_attr attr;
	size_t count;

	EQUAL(valid[family](side->node.ep, type, op, &count), expected);
	EQUAL(fi_query_atomic(side->node.domain, type, op, &attr, flags[family] | FI_TAGGED),
	      expected);
	EQUAL(fi_query_atomic(side->node.domain, type, op, &attr, flags[family]), expected);
	if (!expected) {
		CHECK(attr.size == sizes[type] && attr.count == count);
		EQUAL(post(side, family, type, op, 0, count + 1), -FI_EMSGSIZE);
		EQUAL(post(side, family, type, op, 0, 0), -FI_EINVAL);
	} else if (type < DATATYPES) {
		EQUAL(post(side, family, type, op, 0, 1), expected);
	}
}

TEST_IN_EVERY_MODE(every_valid_atomic_is_supported_and_right)
{
	struct side side = side_open(256 * KIB, NULL);

	for (int i = 0; !rank && i < FAMILIES * (DATATYPES + 1) * (OPS + 1); i++) {
		const enum family family = i % FAMILIES;
		const int type = i / FAMILIES % (DATATYPES + 1),
			  op = i / FAMILIES / (DATATYPES + 1);

		check_advertised(&side, family, type, op);
		if (is_valid_atomic(family, type, op))
			check_operation(&side, family, type, op);
	}
	EQUAL(fi_query_atomic(side.node.domain, FI_INT8, FI_SUM, NULL,
			      FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC),
	      -FI_EBADFLAGS);
	side_close(&side);
}

/*
 * Writes *@value to the peer, applies one atomic to it there, and reads the result back into
 * *@value.
 */
static void apply(const struct side *side, int type, int op, void *value, const void *operand,
		  const void *compare)
{
	memcpy(side->own.bytes, value, sizes[type]);
	memcpy(side->own.bytes + RUN, operand, sizes[type]);
	memcpy(side->own.bytes + 2 * (size_t)RUN, compare ? compare : operand, sizes[type]);
	POST(&side->node, write_flags(side, 0, sizes[type], side->peer, NULL, 0));
	POST(&side->node, post(side, compare ? COMPARE : BASE, type, op, 0, 1));
	POST(&side->node, read_flags(side, 4 * (size_t)RUN, sizes[type], side->peer, NULL, 0));
	for (int i = 0; i < 3; i++)
		EXPECT(&side->node, NULL, 0);
	memcpy(value, side->own.bytes + 4 * (size_t)RUN, sizes[type]);
}

TEST(atomics_are_right_at_the_edges_of_their_datatypes)
{
	struct side side = side_open(64 * KIB, NULL);
	__uint128_t wide = UINT64_MAX;
	uint64_t natural = 1;
	int32_t whole = INT32_MAX;
	uint16_t half = UINT16_MAX;
	double real = 0.0;

	apply(&side, FI_INT32, FI_SUM, &whole, &(int32_t){ 1 }, NULL);
	EQUAL(whole, INT32_MIN);
	apply(&side, FI_UINT16, FI_PROD, &half, &(uint16_t){ UINT16_MAX }, NULL);
	EQUAL(half, 1);
	apply(&side, FI_UINT64, FI_MAX, &natural, &(uint64_t){ UINT64_MAX }, NULL);
	CHECK(natural == UINT64_MAX);
	apply(&side, FI_UINT128, FI_SUM, &wide, &(__uint128_t){ 1 }, NULL);
	CHECK(wide == (__uint128_t)1 << 64);
	apply(&side, FI_DOUBLE, FI_CSWAP, &real, &(double){ NAN }, &(double){ -0.0 });
	CHECK(isnan(real));
	apply(&side, FI_DOUBLE, FI_CSWAP, &real, &(double){ 1 }, &(double){ NAN });
	apply(&side, FI_DOUBLE, FI_MIN, &real, &(double){ 2 }, NULL);
	CHECK(isnan(real));
	apply(&side, FI_DOUBLE, FI_CSWAP_NE, &real, &(double){ 3 }, &(double){ NAN });
	CHECK(real == 3);
	side_close(&side);
}

TEST_IN_EVERY_MODE(the_longest_atomic_works_on_vectors_and_several_targets)
{
	enum { LEN = 64 * KIB, WORDS = LEN / 4 };
	struct side side = side_open(4 * (size_t)LEN, NULL);
	uint32_t *own = (void *)side.own.bytes, *shared = (void *)side.shared.bytes;
	const struct fi_ioc bufs[] = { { own, 5 }, { own + 5, WORDS - 5 } };
	const struct fi_ioc compares[] = { { own + WORDS, WORDS - 9 },
					   { own + 2L * WORDS - 9, 9 } };
	struct fi_ioc results[] = { { own + 2L * WORDS, 1 }, { own + 2L * WORDS + 1, WORDS - 1 } };
	const struct fi_rma_ioc targets[] = { { side.peer.addr, 100, side.peer.key },
					      { side.peer.addr + 400, WORDS - 100,
						side.peer.key } };
	void *descs[] = { side.own.desc, side.own.desc };
	const struct fi_msg_atomic msg = { bufs, descs,	    2,	      side.other, targets,
					   2,	 FI_UINT32, FI_CSWAP, NULL,	  0 };
	const struct remote at = side.peer;
	struct fid_ep *ep = side.node.ep;

	for (uint32_t i = 0; i < WORDS; i++) {
		own[i] = i;
		own[WORDS + i] = i % 2 ? 2 * i : 1;
	}
	EQUAL(fi_compare_atomicmsg(ep, &msg, compares, descs, 1, results, descs, 2, 0), -FI_EINVAL);
	POST(&side.node,
	     fi_atomicv(ep, bufs, descs, 2, side.other, at.addr, at.key, FI_UINT32, FI_SUM, NULL));
	POST(&side.node, fi_fetch_atomicv(ep, bufs, descs, 2, results, descs, 2, side.other,
					  at.addr, at.key, FI_UINT32, FI_SUM, NULL));
	POST(&side.node, fi_compare_atomicmsg(ep, &msg, compares, descs, 2, results, descs, 2, 0));
	for (int i = 0; i < 3; i++)
		EXPECT(&side.node, NULL, 0);
	meet_with_progress(&side.node, !rank);
	for (uint32_t i = 0; i < WORDS; i++)
		CHECK(own[2 * WORDS + i] == 2 * i && shared[i] == (i % 2 ? i : 2 * i));
	meet_with_progress(&side.node, !rank);
	POST(&side.node,
	     fi_compare_atomicv(ep, bufs, descs, 2, compares, descs, 2, results, descs, 2,
				side.other, at.addr, at.key, FI_UINT32, FI_CSWAP_LT, NULL));
	EXPECT(&side.node, NULL, 0);
	meet_with_progress(&side.node, !rank);
	for (uint32_t i = 0; i < WORDS; i++)
		EQUAL(shared[i], i);
	side_close(&side);
}

TEST(an_injected_compare_frees_its_operands_and_can_carry_cq_data)
{
	enum { WORDS = 512 };
	struct side side = side_open(64 * KIB, NULL);
	uint64_t buf[WORDS], compare[WORDS] = { 0 }, result[WORDS];
	const struct fi_rma_ioc target = { 0, WORDS, side.peer.key };
	const struct fi_msg_atomic msg = { &(struct fi_ioc){ buf, WORDS },
					   NULL,
					   1,
					   1,
					   &target,
					   1,
					   FI_UINT64,
					   FI_CSWAP,
					   result,
					   77 };

	if (rank) {
		const struct completion comp = EXPECT(&side.node, NULL, 0);

		CHECK(comp.entry.data == 77 && (comp.entry.flags & FI_ATOMIC));
		CHECK(has_pattern(side.shared.bytes, sizeof(buf), 1));
	} else {
		fill((uint8_t *)buf, sizeof(buf), 1);
		OK(fi_compare_atomicmsg(side.node.ep, &msg, &(struct fi_ioc){ compare, WORDS },
					NULL, 1, &(struct fi_ioc){ result, WORDS }, NULL, 1,
					FI_INJECT | FI_REMOTE_CQ_DATA));
		memset(buf, 1, sizeof(buf));
		memset(compare, 1, sizeof(compare));
		EXPECT(&side.node, result, 0);
		CHECK(all_zero((uint8_t *)result, sizeof(result)));
	}
	side_close(&side);
}

TEST(an_element_that_straddles_two_pieces_is_refused)
{
	struct side side = side_open(KIB, NULL);
	const struct iovec pieces[] = { { side.shared.bytes, 12 }, { side.shared.bytes + 64, 64 } };
	struct fid_mr *mr = mr_open(&side.node, pieces, 2, REMOTE, NULL);
	const struct remote remote = exchange_keys(&side.node, mr);
	const uint64_t ones[2] = { 1, 1 };

	POST(&side.node, fi_atomic(side.node.ep, ones, 2, NULL, side.other, 0, remote.key,
				   FI_UINT64, FI_SUM, NULL));
	EXPECT_REMOTE_ERROR(&side.node, NULL, FI_EINVAL, "aligned");
	meet_with_progress(&side.node, !rank);
	CHECK(all_zero(side.shared.bytes, KIB));
	OK(fi_close(&mr->fid));
	side_close(&side);
}

struct sums {
	_Atomic uint64_t wide;
	_Atomic double real;
	_Atomic uint8_t narrow;
	__uint128_t locked;
};

static void *poll_until_told(void *node)
{
	while (board->words[0] < 2)
		progress(node);
	return NULL;
}

static void add_ones(const struct node *node, fi_addr_t to, size_t rounds)
{
	const __uint128_t locked = 1;
	const uint64_t wide = 1;
	const uint8_t narrow = 1;
	const double real = 1;

	for (size_t i = 0; i < rounds; i++) {
		POST(node, fi_inject_atomic(node->ep, &wide, 1, to, offsetof(struct sums, wide), 1,
					    FI_UINT64, FI_SUM));
		POST(node, fi_inject_atomic(node->ep, &real, 1, to, offsetof(struct sums, real), 1,
					    FI_DOUBLE, FI_SUM));
		POST(node, fi_inject_atomic(node->ep, &narrow, 1, to, offsetof(struct sums, narrow),
					    1, FI_UINT8, FI_SUM));
		POST(node, fi_inject_atomic(node->ep, &locked, 1, to, offsetof(struct sums, locked),
					    1, FI_UINT128, FI_SUM));
	}
	POST(node, fi_read(node->ep, NULL, 0, NULL, to, 0, 1, NULL));
	EXPECT(node, NULL, 0);
}

/*
 * Three writers update the same memory: two domains, each with its own thread and initiator, and
 * the processor.
 */
TEST(atomics_are_atomic_against_the_processor_and_other_endpoints)
{
	const size_t rounds = SCALED_DOWN ? 5000 : 100000;
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	static struct sums sums;
	pthread_t threads[2];
	struct fid_mr *mrs[2];
	struct node nodes[2];
	uint64_t own = 0;

	/* The race that this test looks for needs two CPUs at the same instant. */
	run_alone();
	team(3);
	if (rank) {
		nodes[0] = node_open(&setup);
		meet(0);
		own = insert_rank(&nodes[0], 0);
		meet(0);
		add_ones(&nodes[0], own, rounds);
		board->words[0]++;
		node_close(&nodes[0]);
		return;
	}
	for (int i = 0; i < 2; i++) {
		nodes[i] = node_open(&setup);
		OK(fi_mr_reg(nodes[i].domain, &sums, sizeof(sums), REMOTE, 0, 1, 0, &mrs[i], NULL));
		OK(pthread_create(&threads[i], NULL, poll_until_told, &nodes[i]));
		meet(i + 1);
		meet(i + 1);
	}
	for (; board->words[0] < 2; own++) {
		double real = sums.real;

		sums.wide++;
		sums.narrow++;
		while (!atomic_compare_exchange_weak(&sums.real, &real, real + 1))
			continue;
	}
	for (int i = 0; i < 2; i++) {
		OK(pthread_join(threads[i], NULL));
		OK(fi_close(&mrs[i]->fid));
		node_close(&nodes[i]);
	}
	EQUAL(sums.wide, own + 2 * rounds);
	EQUAL(sums.real, own + 2 * rounds);
	EQUAL(sums.narrow, (uint8_t)(own + 2 * rounds));
	EQUAL(sums.locked, 2 * rounds);
}
