/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker has one endpoint, whose threads all post to any worker and read each other's
 * completions.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "common/testbed.h"
#include "soak/soak.h"

#define THREADS 2
#define SLOTS 16
#define RECEIVES 16
#define LEN_MAX (300 * KIB)
#define INJECT_MAX 4096
#define FIRST_PORT 7000
#define KEY 1
/* For this long after a worker has ended or started, operations to it may fail. */
#define GRACE_SECONDS 5
#define TAGS_KEPT 65536

enum step { SEND, SEND_DELIVERED, INJECT, READ, WRITE, ADD, SWAP, STEPS, READ_BACK, RECEIVE };
enum state { FREE, TAKEN, POSTED };

/*
 * The target of one slot's writes and atomics. Every region has an area for each slot of each
 * worker.
 */
struct area {
	uint64_t count;
	uint8_t bytes[LEN_MAX];
};

struct slot {
	_Atomic enum state state;
	enum step step;
	fi_addr_t peer;
	unsigned int instance; /* the peer's instance number when the operation was posted */
	_Atomic double posted;
	size_t len;
	uint64_t tag;
	uint64_t operands[2];
	uint64_t fetched;
	struct known {
		unsigned int instance; /* instance of the peer for which @count holds, or 0 */
		uint64_t count;
	} known[WORKERS];
	uint8_t bytes[LEN_MAX];
};

static struct region {
	uint8_t fixed[LEN_MAX];
	struct area areas[WORKERS][SLOTS];
} region;

static struct slot slots[SLOTS + RECEIVES];
static struct soak_state *soak_state;
static struct node node;
static atomic_uint serial;
static atomic_ullong seen_tags[WORKERS][TAGS_KEPT];

static uint64_t area_offset(const struct slot *slot)
{
	return (uint64_t)((uint8_t *)&region.areas[rank][slot - slots] - (uint8_t *)&region);
}

static ssize_t start(struct slot *slot)
{
	const uint64_t area = area_offset(slot), bytes = area + offsetof(struct area, bytes);
	const size_t len = slot->len;

	switch (slot->step) {
	case SEND:
	case SEND_DELIVERED:
	case INJECT:
		return tsend_flags(&node, slot->bytes, len, slot->peer, slot->tag, slot,
				   (const uint64_t[]){ 0, FI_DELIVERY_COMPLETE,
						       FI_INJECT }[slot->step]);
	case READ:
	case READ_BACK:
		return fi_read(node.ep, slot->bytes, len, NULL, slot->peer,
			       slot->step == READ ? 0 : bytes, KEY, slot);
	case WRITE:
		return fi_write(node.ep, slot->bytes, len, NULL, slot->peer, bytes, KEY, slot);
	case ADD:
		return fi_fetch_atomic(node.ep, slot->operands, 1, NULL, &slot->fetched, NULL,
				       slot->peer, area, KEY, FI_UINT64, FI_SUM, slot);
	default:
		return fi_compare_atomic(node.ep, slot->operands, 1, NULL, slot->operands + 1, NULL,
					 &slot->fetched, NULL, slot->peer, area, KEY, FI_UINT64,
					 FI_CSWAP, slot);
	}
}

/* Posts the slot's operation. On -FI_EAGAIN the slot becomes free again. */
static void post(struct slot *slot)
{
	ssize_t ret;

	slot->posted = seconds();
	slot->state = POSTED;
	ret = start(slot);
	CHECK(!ret || ret == -FI_EAGAIN);
	if (ret)
		slot->state = FREE;
}

static void begin(struct slot *slot, uint64_t *random)
{
	const uint64_t sizes[] = { 64, INJECT_MAX, 64 * KIB, LEN_MAX };

	slot->step = (enum step)(next_random(random) % STEPS);
	slot->peer = next_random(random) % WORKERS;
	slot->instance = soak_state->workers[slot->peer].instance;
	slot->len = 1 + next_random(random) %
				sizes[next_random(random) % (slot->step == INJECT ? 2 : 4)];
	slot->tag = (uint64_t)rank << 56 | (uint64_t)soak_state->workers[rank].instance << 32 |
		    serial++;
	slot->operands[1] = slot->known[slot->peer].count;
	slot->operands[0] = slot->step == ADD ? 1 : slot->operands[1] + 1;
	fill(slot->bytes, slot->len, slot->tag);
	post(slot);
}

static void post_receive(struct slot *slot)
{
	slot->step = RECEIVE;
	slot->state = POSTED;
	OK(fi_trecv(node.ep, slot->bytes, LEN_MAX, NULL, ANY, 0, UINT64_MAX, slot));
}

static void check_message(struct slot *slot, const struct fi_cq_err_entry *entry)
{
	/* A receive may fail, since its sender may die before the whole message has arrived. */
	if (!entry->err) {
		CHECK(has_pattern(slot->bytes, entry->len, entry->tag));
		CHECK(atomic_exchange(&seen_tags[entry->tag >> 56][entry->tag % TAGS_KEPT],
				      entry->tag) != entry->tag);
	}
	post_receive(slot);
}

/*
 * Checks the value that an atomic fetched. An atomic that ran twice, or not at all, shows in the
 * next one.
 */
static void check_count(struct slot *slot, bool same_instance)
{
	struct known *known = &slot->known[slot->peer];
	const bool added = slot->step == ADD || slot->fetched == slot->operands[1];

	if (same_instance && known->instance == slot->instance)
		EQUAL(slot->fetched, known->count);
	*known = (struct known){ same_instance ? slot->instance : 0, slot->fetched + added };
}

static void check_failure(struct slot *slot, int error)
{
	const struct worker_status *worker = &soak_state->workers[slot->peer];

	if (worker->instance % 2 && slot->posted > worker->changed + GRACE_SECONDS)
		test_fail(__FILE__, __LINE__, "step %d to worker %d failed: %s", slot->step,
			  (int)slot->peer, fi_strerror(error));
	slot->known[slot->peer].instance = 0;
	soak_state->workers[rank].failed++;
}

static void complete(const struct fi_cq_err_entry *entry)
{
	struct slot *slot = entry->op_context;
	bool same_instance;

	/* An error with no context reports that messages may have been lost with a peer. */
	if (!slot && entry->err)
		return;
	CHECK(slot && atomic_exchange(&slot->state, TAKEN) == POSTED);
	if (slot->step == RECEIVE) {
		check_message(slot, entry);
		return;
	}
	same_instance = slot->instance % 2 &&
			slot->instance == soak_state->workers[slot->peer].instance;
	soak_state->workers[rank].done++;
	if (entry->err) {
		check_failure(slot, entry->err);
	} else if (slot->step == WRITE) {
		slot->step = READ_BACK;
		memset(slot->bytes, 0, slot->len);
		post(slot);
		return;
	} else if (slot->step == READ || (slot->step == READ_BACK && same_instance)) {
		CHECK(has_pattern(slot->bytes, slot->len, slot->step == READ ? 0 : slot->tag));
	} else if (slot->step == ADD || slot->step == SWAP) {
		check_count(slot, same_instance);
	}
	slot->state = FREE;
}

static void *run(void *seed)
{
	const struct worker_status *worker = &soak_state->workers[rank];
	uint64_t random = *(const uint64_t *)seed;
	struct completion comp;

	while (!worker->leave) {
		for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
			enum state state = FREE;

			if (next_random(&random) % 8 == 0 &&
			    atomic_compare_exchange_strong(&slot->state, &state, TAKEN))
				begin(slot, &random);
			else if (slot->state == POSTED && seconds() > slot->posted + WAIT_LIMIT)
				test_fail(__FILE__, __LINE__, "an operation does not complete");
		}
		while (try_completion(&node, &comp))
			complete(&comp.entry);
		nap(2e-3);
		if (next_random(&random) % 256)
			continue;
		soak_state->workers[rank].resident = resident_bytes();
		/*
		 * If the other thread sleeps too, this exercises async progress by weft's thread.
		 */
		nap(0.1);
	}
	return NULL;
}

static void insert_workers(void)
{
	for (int i = 0; i < WORKERS; i++) {
		const struct sockaddr_in name = { .sin_family = AF_INET,
						  .sin_port = htons((uint16_t)(FIRST_PORT + i)),
						  .sin_addr.s_addr = inet_addr(i < 2 ? NET4 "1" :
										       NET4 "2") };

		EQUAL(fi_av_insert(node.av, &name, 1, NULL, 0, NULL), 1);
	}
}

void run_worker(struct soak_state *shared, uint64_t seed)
{
	pthread_t threads[THREADS];
	uint64_t seeds[THREADS];
	struct fid_mr *mr;
	char service[16];

	soak_state = shared;
	snprintf(service, sizeof(service), "%d", FIRST_PORT + rank);
	node = node_open(&(struct setup){ .caps = FI_RMA | FI_ATOMIC,
					  .addr_format = FI_SOCKADDR_IN,
					  .node = rank < 2 ? NET4 "1" : NET4 "2",
					  .service = service,
					  .threading = FI_THREAD_SAFE,
					  .tx_flags = FI_DELIVERY_COMPLETE,
					  .disabled = true });
	/* Touch all of the worker's memory now, so that later growth can only be weft's. */
	memset(&region, 0, sizeof(region));
	memset(slots, 0, sizeof(slots));
	memset(seen_tags, 0, sizeof(seen_tags));
	fill(region.fixed, LEN_MAX, 0);
	OK(fi_mr_reg(node.domain, &region, sizeof(region), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY,
		     0, &mr, NULL));
	insert_workers();
	OK(fi_enable(node.ep));
	for (size_t i = 0; i < RECEIVES; i++)
		post_receive(&slots[SLOTS + i]);
	soak_state->workers[rank].changed = seconds();
	soak_state->workers[rank].instance++;
	for (size_t i = 0; i < THREADS; i++) {
		seeds[i] = next_random(&seed);
		OK(pthread_create(&threads[i], NULL, run, &seeds[i]));
	}
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	OK(fi_close(&mr->fid));
	node_close(&node);
}
