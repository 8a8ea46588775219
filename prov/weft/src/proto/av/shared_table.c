/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/av/shared_table.h"

#include <rdma/fi_errno.h>
#include <string.h>

#define JOURNAL 4096
#define WORDS 9

union record {
	struct weft_addr addr; /* if encrypted, followed by the AEAD trailer */
	uint64_t words[WORDS];
};
static_assert(sizeof(struct weft_addr) + WEFT_RECORD_AEAD_TRAILER_LEN <= sizeof(union record),
	      "an encrypted address and its trailer fit a slot");

/*
 * One address. All accesses to the table are sequentially consistent, which is affordable because
 * only the load of table->begun is on a data path.
 */
struct slot {
	/* The number of the change that filled the slot, stored last; or 0. */
	_Atomic uint64_t stamp;
	_Atomic uint64_t words[WORDS];
};

struct weft_shared_av_table {
	/*
	 * The numbers of the last change begun and the last one finished, counting from 1. They
	 * differ during a change, and after a writer has died in one.
	 */
	_Atomic uint64_t begun;
	_Atomic uint64_t done;
	_Atomic uint32_t top; /* slots from this index up have never been used */
	_Atomic uint32_t format; /* the address format, set by the first writer */
	/* The slot index of each recent change, by change number. */
	_Atomic uint32_t journal[JOURNAL];
	struct slot slots[WEFT_SHARED_AV_MAX];
	fi_addr_t handles[WEFT_SHARED_AV_MAX]; /* for the application: weft never reads them */
};
static_assert(sizeof(struct slot) == 80, "processes of different builds share this layout");
static_assert(sizeof(struct weft_shared_av_table) <= WEFT_AV_SEGMENT_BYTES,
	      "the table fits its segment");

static int open_aead(struct weft_shared_av *shared, const struct weft_shared_av_attr *attr,
		     struct weft_av_segment_name *segment_name)
{
	const struct iovec text = { (void *)attr->name.text, strlen(attr->name.text) };

	*segment_name = attr->name;
	if (!attr->secrets.pkey && !attr->secrets.auth_count)
		return 0;
	*segment_name = (struct weft_av_segment_name){ .host = attr->name.host, .is_digest = true };
	return weft_record_aead_open(&shared->aead, &attr->secrets, text,
				     (uint8_t *)segment_name->text);
}

static bool agree_on_format(struct weft_shared_av_table *table, uint32_t format, bool writer)
{
	uint32_t existing = 0;

	if (writer)
		atomic_compare_exchange_strong(&table->format, &existing, format);
	else
		existing = table->format;
	return !existing || existing == format;
}

int weft_shared_av_open(struct weft_shared_av *shared, const struct weft_shared_av_attr *attr,
			uint32_t format)
{
	struct weft_av_segment_name name;
	int ret;

	*shared = (struct weft_shared_av){ 0 };
	ret = open_aead(shared, attr, &name);
	if (ret)
		return ret;
	ret = weft_av_segment_open(&shared->segment, &name, attr->writer);
	if (ret) {
		weft_record_aead_close(shared->aead);
		return ret;
	}
	shared->table = shared->segment.bytes;
	if (agree_on_format(shared->table, format, attr->writer))
		return 0;
	weft_shared_av_close(shared);
	return -FI_EINVAL;
}

void weft_shared_av_close(const struct weft_shared_av *shared)
{
	weft_av_segment_close(&shared->segment);
	weft_record_aead_close(shared->aead);
}

fi_addr_t *weft_shared_av_handles(const struct weft_shared_av *shared)
{
	return shared->table->handles;
}

bool weft_shared_av_changed(const struct weft_shared_av *shared)
{
	return shared->table->begun != shared->seen;
}

/*
 * Passes one slot to @take. A slot that changes during the read is reported as free: it was free at
 * some moment, and a later change reports its new address.
 */
static int read_slot(const struct weft_shared_av *shared, uint32_t index,
		     weft_shared_av_slot_fn *take, void *arg)
{
	const struct slot *slot = &shared->table->slots[index];
	const uint64_t stamp = slot->stamp;
	uint64_t aad[] = { index, stamp };
	union record record;
	bool used;

	for (size_t i = 0; i < WORDS; i++)
		record.words[i] = slot->words[i];
	used = stamp && slot->stamp == stamp &&
	       (!shared->aead ||
		weft_record_aead_decrypt(shared->aead, (struct iovec){ aad, sizeof(aad) }, &record,
					 sizeof(record.addr))) &&
	       weft_addr_valid(&record.addr) && record.addr.port;
	return take(arg, index, used ? stamp : 0, &record.addr);
}

int weft_shared_av_read(struct weft_shared_av *shared, uint32_t known, weft_shared_av_slot_fn *take,
			void *arg)
{
	const struct weft_shared_av_table *table = shared->table;
	const uint64_t seen = shared->seen;
	const uint64_t begun = table->begun;
	/* Writers hold a lock, so only the last change can be unfinished. */
	const uint64_t done = table->done == begun ? begun : begun - 1;
	const uint64_t count = begun - seen;
	int ret = 0;

	for (uint64_t i = 1; count < JOURNAL && i <= count && !ret; i++)
		ret = read_slot(shared, table->journal[(seen + i) % JOURNAL] % WEFT_SHARED_AV_MAX,
				take, arg);
	/* Reread all slots if the journal has wrapped, before or during the loop above. */
	if (count >= JOURNAL || table->begun - seen >= JOURNAL) {
		const uint32_t top = table->top;
		const uint32_t end = weft_min(weft_max(top, known), WEFT_SHARED_AV_MAX);

		for (uint32_t index = 0; index < end && !ret; index++)
			ret = read_slot(shared, index, take, arg);
	}
	if (!ret)
		shared->seen = done;
	return ret;
}

bool weft_shared_av_write(const struct weft_shared_av *shared, uint32_t index,
			  const struct weft_addr *addr)
{
	struct weft_shared_av_table *table = shared->table;
	struct slot *slot = &table->slots[index];
	const uint64_t change = table->begun + 1;
	uint64_t aad[] = { index, change };
	union record record = { .words = { 0 } };

	if (addr)
		memcpy(&record, addr, sizeof(*addr));
	if (addr && shared->aead &&
	    !weft_record_aead_encrypt(shared->aead, (struct iovec){ aad, sizeof(aad) }, &record,
				      sizeof(record.addr)))
		return false;
	if (index >= table->top)
		table->top = index + 1;
	table->journal[change % JOURNAL] = index;
	table->begun = change;
	slot->stamp = 0;
	if (addr) {
		for (size_t i = 0; i < WORDS; i++)
			slot->words[i] = record.words[i];
		table->handles[index] = index;
		slot->stamp = change;
	}
	table->done = change;
	return true;
}
