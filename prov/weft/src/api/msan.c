/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/msan.h"

#include <malloc.h>
#include <poll.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "api/compat.h"
#include "api/objects.h"
#include "base/checker.h"
#include "base/os/process.h"

/*
 * An operation takes its object and at most 15 more words, and returns a word. On the sanitizer's
 * platforms a function ignores further arguments, so one wrapper serves every signature.
 */
#define PARAMETERS \
	void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j, \
		void *k, void *l, void *m, void *n, void *o
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o
typedef void *op_fn(struct fid *object, PARAMETERS);

#define SLOTS 16
/* The most distinct operation tables that can be wrapped. weft has about 40. */
#define TABLES_MAX 96

/*
 * Identifies an operation table: first an object's, in the order of its pointers to them, then the
 * extensions'.
 */
enum table_id {
	FID,
	OPS,
	SECOND,
	MSG,
	RMA,
	TAGGED,
	ATOMIC,
	X_RMA,
	X_MR,
	X_FABRIC,
	X_PARTITION,
	TABLE_IDS
};

struct call {
	struct fid *object;
	const struct table *table;
	void *args[15]; /* the arguments that follow the object */
	void *result;
};

typedef void marker_fn(const struct call *call);

/* A wrapped operation table. It starts as libfabric's tables do: a size, then function pointers. */
struct table {
	size_t size;
	op_fn *ops[SLOTS];
	op_fn *real[SLOTS];
	marker_fn *const *markers; /* for each slot, the function that marks its results; or NULL */
	size_t entry_size; /* for a completion queue, the size of an entry */
	const void *patched; /* the original table, if it was overwritten in place */
};

static struct table tables[TABLES_MAX];
static atomic_size_t table_count;
static const struct table *_Atomic extensions[TABLE_IDS];

static void **pointer_to_table(struct fid *object, enum table_id table_id)
{
	return (void **)&object->ops + table_id;
}

static const struct table *find_patched(const void *original)
{
	for (size_t i = 0; i < table_count; i++) {
		if (tables[i].patched == original)
			return &tables[i];
	}
	return NULL;
}

static const struct table *table_of(struct fid *object, enum table_id table_id)
{
	if (table_id >= X_RMA)
		return extensions[table_id];
	return table_id == FID ? find_patched(object->ops) : *pointer_to_table(object, table_id);
}

static void *wrap(enum table_id table_id, size_t slot, struct fid *object, PARAMETERS)
{
	struct call call = { object, table_of(object, table_id), { ARGUMENTS }, NULL };

	weft_msan_enter();
	call.result = call.table->real[slot](object, ARGUMENTS);
	if (call.table->markers && call.table->markers[slot])
		call.table->markers[slot](&call);
	weft_msan_leave();
	return call.result;
}

/* clang-format off */
#define EACH_SLOT(X, table_id) \
	X(table_id, 0) X(table_id, 1) X(table_id, 2) X(table_id, 3) X(table_id, 4) X(table_id, 5) X(table_id, 6) \
	X(table_id, 7) X(table_id, 8) X(table_id, 9) X(table_id, 10) X(table_id, 11) X(table_id, 12) X(table_id, 13)
#define EACH(X) \
	EACH_SLOT(X, FID) EACH_SLOT(X, OPS) EACH_SLOT(X, SECOND) EACH_SLOT(X, MSG) \
	EACH_SLOT(X, RMA) EACH_SLOT(X, TAGGED) EACH_SLOT(X, ATOMIC) EACH_SLOT(X, X_RMA) \
	EACH_SLOT(X, X_MR) EACH_SLOT(X, X_FABRIC) EACH_SLOT(X, X_PARTITION)
/* clang-format on */

#define WRAPPER(table_id, slot) \
	static WEFT_COLD void *wrap_##table_id##_##slot(struct fid *object, PARAMETERS) \
	{ \
		return wrap(table_id, slot, object, ARGUMENTS); \
	}
EACH(WRAPPER)

#define ROW(table_id, slot) [table_id][slot] = wrap_##table_id##_##slot,
static op_fn *const wrappers[TABLE_IDS][SLOTS] = { EACH(ROW) };

static struct table wrapped(const void *real, enum table_id table_id, marker_fn *const *markers)
{
	struct table table = { .size = weft_min(*(const size_t *)real,
						offsetof(struct table, real)),
			       .markers = markers };

	memcpy(table.real, (const size_t *)real + 1, table.size - sizeof(size_t));
	for (size_t slot = 0; slot < SLOTS; slot++) {
		/* The first slot of fi_weft_ops_fabric holds its features, and not a function. */
		const bool is_op = table.real[slot] && (table_id != X_FABRIC || slot);

		table.ops[slot] = is_op && wrappers[table_id][slot] ? wrappers[table_id][slot] :
								      table.real[slot];
	}
	return table;
}

/*
 * Returns a permanent copy of @table, or NULL if tables[] is full. Call it inside
 * weft_library_enter().
 */
static struct table *intern(const struct table *table)
{
	for (size_t i = 0; i < table_count; i++) {
		if (!memcmp(&tables[i], table, sizeof(*table)))
			return &tables[i];
	}
	assert(table_count < TABLES_MAX);
	if (table_count == TABLES_MAX)
		return NULL;
	tables[table_count] = *table;
	return &tables[table_count++];
}

static const struct table *replace(void **pointer, struct table table)
{
	struct table *interned;

	weft_library_enter();
	interned = intern(&table);
	weft_library_leave();
	if (interned)
		*pointer = interned;
	return interned;
}

static void wrap_table(struct fid *object, enum table_id table_id, marker_fn *const *markers)
{
	void **pointer = pointer_to_table(object, table_id);

	replace(pointer, wrapped(*pointer, table_id, markers));
}

/* Markers: each marks as initialized what one operation has written to the application's memory. */

#define SLOT(type, member) (offsetof(struct type, member) / sizeof(void *) - 1)
#define MARKERS(name) static marker_fn *const name[SLOTS]
#define mark weft_checker_mark_defined

static size_t number(const struct call *call, size_t arg)
{
	return (size_t)call->args[arg];
}

static bool succeeded(const struct call *call)
{
	return !(int)(intptr_t)call->result;
}

/* Returns the result of a call that returns a number of entries or bytes; 0 for an error. */
static size_t returned_count(const struct call *call)
{
	return (int)(intptr_t)call->result > 0 ? (unsigned int)(uintptr_t)call->result : 0;
}

#define MARKER(name, marking) \
	static void name(const struct call *call) \
	{ \
		if (succeeded(call)) \
			(marking); \
	}

/* Marks the buffer in argument @arg, whose size the next argument points to. */
static void mark_sized(const struct call *call, size_t arg)
{
	mark(call->args[arg], *(size_t *)call->args[arg + 1]);
}

MARKER(object_in_1, weft_msan_wrap_object(call->args[1]))
MARKER(object_in_2, weft_msan_wrap_object(call->args[2]))
MARKER(object_in_3, weft_msan_wrap_object(call->args[3]))
MARKER(object_in_4, weft_msan_wrap_object(call->args[4]))
MARKER(object_in_6, weft_msan_wrap_object(call->args[6]))
MARKER(sized_in_0, mark_sized(call, 0))
MARKER(sized_in_1, mark_sized(call, 1))
MARKER(sized_in_2, mark_sized(call, 2))
MARKER(word_in_2, mark(call->args[2], sizeof(uint64_t)))
MARKER(atomic_attr_in_2, mark(call->args[2], sizeof(struct fi_atomic_attr)))
MARKER(bad_block_in_0, mark(call->args[0], sizeof(struct fi_weft_bad_block)))

static void text_in_result(const struct call *call)
{
	weft_mark_string_defined(call->result);
}

static void text_in_2(const struct call *call)
{
	if (!succeeded(call) && number(call, 3))
		weft_mark_string_defined(call->args[2]);
}

static void straddr(const struct call *call)
{
	if (call->result)
		mark(call->result, strnlen(call->result, *(size_t *)call->args[2]) + 1);
}

/*
 * Marks the results of an address vector insert. Argument @arg is the fi_addr_t array, and the
 * flags and the context follow it.
 */
static void mark_inserted(const struct call *call, size_t arg, size_t count)
{
	if ((int)(intptr_t)call->result < 0)
		return;
	mark(call->args[arg], count * sizeof(fi_addr_t));
	if (number(call, arg + 1) & FI_SYNC_ERR)
		mark(call->args[arg + 2], count * sizeof(int));
}

static void av_insert(const struct call *call)
{
	mark_inserted(call, 2, number(call, 1));
}

static void av_insertsvc(const struct call *call)
{
	mark_inserted(call, 2, 1);
}

static void av_insertsym(const struct call *call)
{
	mark_inserted(call, 4, number(call, 1) * number(call, 3));
}

static void cq_read(const struct call *call)
{
	mark(call->args[0], returned_count(call) * call->table->entry_size);
}

static void cq_readfrom(const struct call *call)
{
	cq_read(call);
	mark(call->args[2], returned_count(call) * sizeof(fi_addr_t));
}

static void cq_readerr(const struct call *call)
{
	const bool has_source = FI_VERSION_GE(fi_version(), FI_VERSION(1, 20));

	mark(call->args[0],
	     returned_count(call) * (WEFT_ERR_ENTRY_1_5 + has_source * sizeof(fi_addr_t)));
}

static void eq_read(const struct call *call)
{
	if (!returned_count(call))
		return;
	mark(call->args[0], sizeof(uint32_t));
	mark(call->args[1], returned_count(call));
}

static void eq_readerr(const struct call *call)
{
	mark(call->args[0], returned_count(call));
}

static void poll_contexts(const struct call *call)
{
	mark(call->args[0], returned_count(call) * sizeof(void *));
}

MARKERS(cq_markers) = {
	[SLOT(fi_ops_cq, read)] = cq_read,	    [SLOT(fi_ops_cq, readfrom)] = cq_readfrom,
	[SLOT(fi_ops_cq, readerr)] = cq_readerr,    [SLOT(fi_ops_cq, sread)] = cq_read,
	[SLOT(fi_ops_cq, sreadfrom)] = cq_readfrom, [SLOT(fi_ops_cq, strerror)] = text_in_result,
};

static void cq_open(const struct call *call)
{
	const struct fi_cq_attr *attr = call->args[0];
	struct fid_cq *cq;
	struct table table;

	if (!succeeded(call))
		return;
	weft_msan_wrap_object(call->args[1]);
	cq = *(struct fid_cq **)call->args[1];
	table = wrapped(cq->ops, OPS, cq_markers);
	table.entry_size = weft_cq_entry_size(attr->format);
	replace((void **)&cq->ops, table);
}

MARKERS(fabric_markers) = {
	[SLOT(fi_ops_fabric, domain)] = object_in_1,
	[SLOT(fi_ops_fabric, passive_ep)] = object_in_1,
	[SLOT(fi_ops_fabric, eq_open)] = object_in_1,
	[SLOT(fi_ops_fabric, wait_open)] = object_in_1,
};
MARKERS(domain_markers) = {
	[SLOT(fi_ops_domain, av_open)] = object_in_1,
	[SLOT(fi_ops_domain, cq_open)] = cq_open,
	[SLOT(fi_ops_domain, endpoint)] = object_in_1,
	[SLOT(fi_ops_domain, scalable_ep)] = object_in_1,
	[SLOT(fi_ops_domain, cntr_open)] = object_in_1,
	[SLOT(fi_ops_domain, poll_open)] = object_in_1,
	[SLOT(fi_ops_domain, stx_ctx)] = object_in_1,
	[SLOT(fi_ops_domain, srx_ctx)] = object_in_1,
	[SLOT(fi_ops_domain, query_atomic)] = atomic_attr_in_2,
};
MARKERS(mr_markers) = {
	[SLOT(fi_ops_mr, reg)] = object_in_6,
	[SLOT(fi_ops_mr, regv)] = object_in_6,
	[SLOT(fi_ops_mr, regattr)] = object_in_2,
};
MARKERS(av_markers) = {
	[SLOT(fi_ops_av, insert)] = av_insert,
	[SLOT(fi_ops_av, insertsvc)] = av_insertsvc,
	[SLOT(fi_ops_av, insertsym)] = av_insertsym,
	[SLOT(fi_ops_av, lookup)] = sized_in_1,
	[SLOT(fi_ops_av, straddr)] = straddr,
	/* The slots of insert_auth_key and lookup_auth_key, which older headers lack. */
	[SLOT(fi_ops_av, av_set) + 1] = word_in_2,
	[SLOT(fi_ops_av, av_set) + 2] = sized_in_1,
};
MARKERS(ep_markers) = {
	[SLOT(fi_ops_ep, getopt)] = sized_in_2,
	[SLOT(fi_ops_ep, tx_ctx)] = object_in_2,
	[SLOT(fi_ops_ep, rx_ctx)] = object_in_2,
};
MARKERS(cm_markers) = {
	[SLOT(fi_ops_cm, getname)] = sized_in_0,
	[SLOT(fi_ops_cm, getpeer)] = sized_in_0,
	[SLOT(fi_ops_cm, join)] = object_in_2,
};
MARKERS(atomic_markers) = {
	[SLOT(fi_ops_atomic, writevalid)] = word_in_2,
	[SLOT(fi_ops_atomic, readwritevalid)] = word_in_2,
	[SLOT(fi_ops_atomic, compwritevalid)] = word_in_2,
};
MARKERS(eq_markers) = {
	[SLOT(fi_ops_eq, read)] = eq_read,
	[SLOT(fi_ops_eq, readerr)] = eq_readerr,
	[SLOT(fi_ops_eq, sread)] = eq_read,
	[SLOT(fi_ops_eq, strerror)] = text_in_result,
};
MARKERS(poll_markers) = { [SLOT(fi_ops_poll, poll)] = poll_contexts };
MARKERS(x_mr_markers) = {
	[SLOT(fi_weft_ops_mr, window_open)] = object_in_4,
	[SLOT(fi_weft_ops_mr, reg_blocks)] = object_in_3,
	[SLOT(fi_weft_ops_mr, bad_block)] = bad_block_in_0,
};
MARKERS(x_fabric_markers) = { [SLOT(fi_weft_ops_fabric, publish)] = object_in_3 };
MARKERS(x_partition_markers) = {
	[SLOT(fi_weft_ops_partition, directory)] = text_in_result,
	[SLOT(fi_weft_ops_partition, create)] = text_in_2,
};

static void ops_open(const struct call *call)
{
	static const struct {
		const char *name;
		enum table_id place;
		marker_fn *const *markers;
	} known[] = {
		{ FI_WEFT_RMA_OPS, X_RMA, NULL },
		{ FI_WEFT_MR_OPS, X_MR, x_mr_markers },
		{ FI_WEFT_FABRIC_OPS, X_FABRIC, x_fabric_markers },
		{ FI_WEFT_PARTITION_OPS, X_PARTITION, x_partition_markers },
	};
	void **ops = call->args[2];

	for (size_t i = 0; succeeded(call) && i < WEFT_COUNT(known); i++) {
		mark(ops, sizeof(*ops));
		if (!strcmp(call->args[0], known[i].name))
			extensions[known[i].place] =
				replace(ops, wrapped(*ops, known[i].place, known[i].markers));
	}
}

static void mark_wait(struct fid *object, void *arg)
{
	const struct fi_wait_pollfd *list = arg;
	enum fi_wait_obj kind = FI_WAIT_FD;

	fi_control(object, FI_GETWAITOBJ, &kind);
	mark(arg, kind == FI_WAIT_POLLFD ? offsetof(struct fi_wait_pollfd, fd) : sizeof(int));
	if (kind == FI_WAIT_POLLFD)
		mark(list->fd, list->nfds * sizeof(*list->fd));
}

static void wrap_nic(struct fid_nic **out);

static void control(const struct call *call)
{
	const int command = (int)number(call, 0);
	void *arg = call->args[1];
	const struct fi_mr_raw_attr *raw = arg;

	if (!succeeded(call))
		return;
	if (command == FI_GETWAIT) {
		mark_wait(call->object, arg);
	} else if (command == FI_GETWAITOBJ) {
		mark(arg, sizeof(enum fi_wait_obj));
	} else if (command == FI_ALIAS) {
		weft_msan_wrap_object(((struct fi_alias *)arg)->fid);
	} else if (command == FI_DUP) {
		wrap_nic(arg);
	} else if (command == FI_MAP_RAW_MR) {
		mark(((struct fi_mr_map_raw *)arg)->key, sizeof(uint64_t));
	} else if (command == FI_GET_RAW_MR) {
		mark(raw->base_addr, sizeof(*raw->base_addr));
		mark(raw->raw_key, *raw->key_size);
	}
}

MARKERS(fid_markers) = { [SLOT(fi_ops, control)] = control, [SLOT(fi_ops, ops_open)] = ops_open };

/*
 * Wraps the object's struct fi_ops in place, because weft recognizes its objects by that table's
 * address.
 */
static void wrap_fid_ops(struct fid *object)
{
	struct table table;

	weft_library_enter();
	if (!find_patched(object->ops)) {
		table = wrapped(object->ops, FID, fid_markers);
		table.patched = object->ops;
		if (intern(&table))
			memcpy(object->ops, &table, table.size);
	}
	weft_library_leave();
}

void weft_msan_wrap_object(void *out)
{
	static const struct {
		size_t size;
		marker_fn *const *markers[2]; /* for the tables OPS and SECOND */
		enum table_id last;
	} classes[] = {
		[FI_CLASS_FABRIC] = { sizeof(struct fid_fabric), { fabric_markers }, OPS },
		[FI_CLASS_DOMAIN] = { sizeof(struct fid_domain),
				      { domain_markers, mr_markers },
				      SECOND },
		[FI_CLASS_EP] = { sizeof(struct fid_ep), { ep_markers, cm_markers }, ATOMIC },
		[FI_CLASS_SEP] = { sizeof(struct fid_ep), { ep_markers, cm_markers }, ATOMIC },
		[FI_CLASS_RX_CTX] = { sizeof(struct fid_ep), { ep_markers, cm_markers }, ATOMIC },
		[FI_CLASS_SRX_CTX] = { sizeof(struct fid_ep), { ep_markers, cm_markers }, ATOMIC },
		[FI_CLASS_TX_CTX] = { sizeof(struct fid_ep), { ep_markers, cm_markers }, ATOMIC },
		[FI_CLASS_STX_CTX] = { sizeof(struct fid_stx), { ep_markers }, OPS },
		[FI_CLASS_PEP] = { sizeof(struct fid_pep), { ep_markers, cm_markers }, SECOND },
		[FI_CLASS_AV] = { sizeof(struct fid_av), { av_markers }, OPS },
		[FI_CLASS_MR] = { sizeof(struct fid_mr), { NULL }, FID },
		[FI_CLASS_EQ] = { sizeof(struct fid_eq), { eq_markers }, OPS },
		[FI_CLASS_CQ] = { sizeof(struct fid_cq), { NULL }, FID }, /* cq_open() wraps OPS */
		[FI_CLASS_CNTR] = { sizeof(struct fid_cntr), { NULL }, OPS },
		[FI_CLASS_WAIT] = { sizeof(struct fid_wait), { NULL }, OPS },
		[FI_CLASS_POLL] = { sizeof(struct fid_poll), { poll_markers }, OPS },
		[FI_CLASS_MC] = { sizeof(struct fid_mc), { NULL }, FID },
	};
	struct fid *object;

	mark(out, sizeof(void *));
	object = *(struct fid **)out;
	mark(object, sizeof(*object));
	wrap_fid_ops(object);
	if (object->fclass >= WEFT_COUNT(classes))
		return;
	mark(object, classes[object->fclass].size);
	for (enum table_id table_id = OPS; table_id <= classes[object->fclass].last; table_id++)
		wrap_table(object, table_id,
			   table_id <= SECOND ? classes[object->fclass].markers[table_id - OPS] :
			   table_id == ATOMIC ? atomic_markers :
						NULL);
}

/* Marks a whole heap block. The sanitizer's malloc_usable_size() returns the exact size. */
static void mark_block(void *block)
{
	if (block)
		mark(block, malloc_usable_size(block));
}

static void wrap_nic(struct fid_nic **out)
{
	weft_msan_wrap_object(out);
	mark_block(*out);
}

void weft_msan_mark_info(struct fi_info **out)
{
	mark(out, sizeof(void *));
	for (struct fi_info *info = *out; info; info = info->next) {
		void *const blocks[] = {
			info,
			info->src_addr,
			info->dest_addr,
			info->tx_attr,
			info->rx_attr,
			info->ep_attr,
			info->ep_attr->auth_key,
			info->domain_attr,
			info->domain_attr->name,
			info->domain_attr->auth_key,
			info->fabric_attr,
			info->fabric_attr->name,
			info->fabric_attr->prov_name,
		};

		for (size_t i = 0; i < WEFT_COUNT(blocks); i++)
			mark_block(blocks[i]);
		if (info->nic)
			wrap_nic(&info->nic);
	}
}
