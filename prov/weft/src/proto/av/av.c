/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/av/av.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "proto/av/keyring.h"

#define FIRST_SIZE 16

void weft_av_init(struct weft_av *av, const struct weft_host *host, uint32_t format)
{
	*av = (struct weft_av){ .host = host, .format = format };
	pthread_mutex_init(&av->mutex, NULL);
}

void weft_av_fini(struct weft_av *av)
{
	pthread_mutex_destroy(&av->mutex);
	free(av->entries);
	free(av->buckets);
	free(av->holes);
	free(av->ids.ids);
	free(av->key_ids.ids);
	free(av->history);
	if (av->shared)
		weft_shared_av_close(av->shared);
	free(av->shared);
}

int weft_av_attach_shared(struct weft_av *av, const struct weft_shared_av_attr *attr)
{
	struct weft_shared_av *shared = malloc(sizeof(*shared));
	const int ret = shared ? weft_shared_av_open(shared, attr, av->format) : -FI_ENOMEM;

	if (ret)
		free(shared);
	else
		av->shared = shared;
	return ret;
}

static uint32_t *bucket(const struct weft_av *av, const struct weft_addr *addr, uint32_t key)
{
	return &av->buckets[(weft_addr_hash_ip_port(addr, av->host->id) + key) & (av->size - 1)];
}

static void link_entry(struct weft_av *av, uint32_t index)
{
	uint32_t *first = bucket(av, &av->entries[index].addr, av->entries[index].key);

	av->entries[index].next = *first;
	*first = index + 1;
}

/* Doubles the table. The old holes need no copying: a full table has none, nor does a named AV. */
static int grow(struct weft_av *av)
{
	const size_t size = av->size ? 2 * av->size : FIRST_SIZE;
	struct weft_av_entry *entries = realloc(av->entries, size * sizeof(*entries));
	uint32_t *buckets = calloc(size, sizeof(*buckets));
	uint32_t *holes = malloc(size * sizeof(*holes));
	struct weft_av_history *history = av->shared ?
						  realloc(av->history, size * sizeof(*history)) :
						  NULL;

	if (entries)
		av->entries = entries;
	if (history)
		av->history = history;
	if (!entries || !buckets || !holes || (av->shared && !history)) {
		free(buckets);
		free(holes);
		return -FI_ENOMEM;
	}
	free(av->buckets);
	free(av->holes);
	av->buckets = buckets;
	av->holes = holes;
	av->size = size;
	for (uint32_t i = 0; i < av->top; i++) {
		if (av->entries[i].addr.version)
			link_entry(av, i);
	}
	return 0;
}

static void push_hole(struct weft_av *av, uint32_t hole)
{
	size_t i = av->hole_count++;

	for (; i && av->holes[(i - 1) / 2] > hole; i = (i - 1) / 2)
		av->holes[i] = av->holes[(i - 1) / 2];
	av->holes[i] = hole;
}

static uint32_t pop_hole(struct weft_av *av)
{
	const uint32_t lowest = av->holes[0];
	const uint32_t last = av->holes[--av->hole_count];
	size_t i = 0;

	for (size_t child = 1; child < av->hole_count; i = child, child = 2 * i + 1) {
		child += child + 1 < av->hole_count && av->holes[child + 1] < av->holes[child];
		if (last <= av->holes[child])
			break;
		av->holes[i] = av->holes[child];
	}
	av->holes[i] = last;
	return lowest;
}

static struct weft_av_entry *entry_at(const struct weft_av *av, fi_addr_t index)
{
	return index < av->top && av->entries[index].addr.version ? &av->entries[index] : NULL;
}

static fi_addr_t default_id(const struct weft_av *av, fi_addr_t index)
{
	return av->user_ids_only ? FI_ADDR_NOTAVAIL : index;
}

static int reserve_id(const struct weft_av *av, struct weft_av_ids *table, size_t index)
{
	const size_t size = weft_max(2 * index, FIRST_SIZE);
	fi_addr_t *ids;

	if (index < table->size)
		return 0;
	ids = realloc(table->ids, size * sizeof(*ids));
	if (!ids)
		return -FI_ENOMEM;
	for (size_t i = table->size; i < size; i++)
		ids[i] = default_id(av, i);
	*table = (struct weft_av_ids){ ids, size };
	return 0;
}

static void fill_entry(struct weft_av *av, uint32_t index, const struct weft_addr *addr,
		       uint32_t key)
{
	av->entries[index].addr = *addr;
	av->entries[index].key = key;
	weft_host_mark_local(av->host, &av->entries[index].addr);
	link_entry(av, index);
	av->inserts++;
}

static void free_entry(struct weft_av *av, uint32_t index)
{
	struct weft_av_entry *entry = &av->entries[index];
	uint32_t *link = bucket(av, &entry->addr, entry->key);

	while (*link != index + 1)
		link = &av->entries[*link - 1].next;
	*link = entry->next;
	entry->addr.version = 0;
	if (index < av->ids.size)
		av->ids.ids[index] = default_id(av, index);
}

static int copy_slot(void *arg, uint32_t index, uint64_t stamp, const struct weft_addr *addr)
{
	struct weft_av *av = arg;

	if (stamp == (index < av->top ? av->history[index].stamp : 0))
		return 0;
	while (index >= av->size) {
		if (grow(av))
			return -FI_ENOMEM;
	}
	for (; av->top <= index; av->top++) {
		av->entries[av->top].addr.version = 0;
		av->history[av->top] = (struct weft_av_history){ 0 };
	}
	if (av->history[index].stamp) {
		free_entry(av, index);
		av->history[index].removal = ++av->removals;
		av->first_free = weft_min(av->first_free, index);
		/* A removal invalidates the cached results of successful searches too. */
		av->inserts++;
	}
	if (stamp)
		fill_entry(av, index, addr, 0);
	av->history[index].stamp = stamp;
	return 0;
}

static int update_copy(struct weft_av *av)
{
	if (!av->shared || !weft_shared_av_changed(av->shared))
		return 0;
	return weft_shared_av_read(av->shared, av->top, copy_slot, av);
}

/*
 * Locks the mutex, even on error, and updates a named AV's copy. If that returns -FI_ENOMEM, a
 * caller that only reads may use the outdated copy.
 */
static int lock_and_update(struct weft_av *av)
{
	pthread_mutex_lock(&av->mutex);
	return update_copy(av);
}

void weft_av_refresh(struct weft_av *av)
{
	if (!weft_shared_av_changed(av->shared))
		return;
	lock_and_update(av);
	pthread_mutex_unlock(&av->mutex);
}

bool weft_av_removed(struct weft_av *av, fi_addr_t index, uint64_t since)
{
	bool removed;

	pthread_mutex_lock(&av->mutex);
	removed = index < av->top && av->history[index].removal > since;
	pthread_mutex_unlock(&av->mutex);
	return removed;
}

static uint32_t lowest_free(struct weft_av *av)
{
	if (!av->shared)
		return av->hole_count ? av->holes[0] : av->top;
	while (entry_at(av, av->first_free))
		av->first_free++;
	return av->first_free;
}

static int insert_locked(struct weft_av *av, struct weft_addr addr, uint32_t key,
			 const fi_addr_t *id, fi_addr_t *index)
{
	const uint32_t i = lowest_free(av);

	if (i == (av->shared ? WEFT_SHARED_AV_MAX : WEFT_AV_MAX))
		return -FI_ENOSPC;
	if ((i == av->size && grow(av)) || (id && reserve_id(av, &av->ids, i)))
		return -FI_ENOMEM;
	if (av->shared) {
		weft_host_mark_local(av->host, &addr);
		if (!weft_shared_av_write(av->shared, i, &addr))
			return -FI_ENOMEM;
		update_copy(av);
	} else {
		fill_entry(av, av->hole_count ? pop_hole(av) : av->top++, &addr, key);
	}
	if (id)
		av->ids.ids[i] = *id;
	*index = i;
	return 0;
}

static int insert(struct weft_av *av, const struct weft_addr *addr, uint32_t key,
		  const fi_addr_t *id, fi_addr_t *index)
{
	int ret = lock_and_update(av);

	if (!ret)
		ret = insert_locked(av, *addr, key, id, index);
	pthread_mutex_unlock(&av->mutex);
	return ret;
}

int weft_av_insert(struct weft_av *av, const struct weft_addr *addr, uint32_t key, fi_addr_t *index)
{
	return insert(av, addr, key, NULL, index);
}

int weft_av_insert_as(struct weft_av *av, const struct weft_addr *addr, fi_addr_t id,
		      fi_addr_t *index)
{
	return insert(av, addr, 0, &id, index);
}

bool weft_av_remove(struct weft_av *av, fi_addr_t index)
{
	bool found;

	lock_and_update(av);
	found = entry_at(av, index);
	if (found && av->shared) {
		weft_shared_av_write(av->shared, (uint32_t)index, NULL);
		update_copy(av);
	} else if (found) {
		free_entry(av, (uint32_t)index);
		push_hole(av, (uint32_t)index);
	}
	pthread_mutex_unlock(&av->mutex);
	return found;
}

bool weft_av_get(struct weft_av *av, fi_addr_t index, struct weft_av_entry *copy)
{
	const struct weft_av_entry *entry;

	lock_and_update(av);
	entry = entry_at(av, index);
	if (entry)
		*copy = *entry;
	pthread_mutex_unlock(&av->mutex);
	return entry != NULL;
}

fi_addr_t weft_av_find(struct weft_av *av, const struct weft_addr *addr, uint32_t key)
{
	fi_addr_t found = FI_ADDR_NOTAVAIL;

	lock_and_update(av);
	for (uint32_t i = av->size ? *bucket(av, addr, key) : 0; i; i = av->entries[i - 1].next) {
		const struct weft_addr *entry = &av->entries[i - 1].addr;

		if (av->entries[i - 1].key == key &&
		    weft_addr_same_ip_port(entry, addr, av->host->id) &&
		    (!entry->instance || entry->instance == addr->instance))
			found = weft_min(found, i - 1);
	}
	pthread_mutex_unlock(&av->mutex);
	return found;
}

static fi_addr_t get_id(struct weft_av *av, const struct weft_av_ids *table, fi_addr_t index)
{
	fi_addr_t id;

	pthread_mutex_lock(&av->mutex);
	id = index < table->size ? table->ids[index] : default_id(av, index);
	pthread_mutex_unlock(&av->mutex);
	return id;
}

fi_addr_t weft_av_id(struct weft_av *av, fi_addr_t index)
{
	return get_id(av, &av->ids, index);
}

fi_addr_t weft_av_key_id(struct weft_av *av, uint32_t key)
{
	return av->user_ids_only ? get_id(av, &av->key_ids, key) : WEFT_FIRST_KEY_HANDLE + key;
}

static int set_id(const struct weft_av *av, struct weft_av_ids *table, size_t index, fi_addr_t id)
{
	const int ret = reserve_id(av, table, index);

	if (!ret)
		table->ids[index] = id;
	return ret;
}

int weft_av_set_id(struct weft_av *av, fi_addr_t index, fi_addr_t id)
{
	int ret = lock_and_update(av);

	if (!ret)
		ret = entry_at(av, index) ? set_id(av, &av->ids, index, id) : -FI_EINVAL;
	pthread_mutex_unlock(&av->mutex);
	return ret;
}

int weft_av_set_key_id(struct weft_av *av, uint32_t key, fi_addr_t id)
{
	int ret;

	pthread_mutex_lock(&av->mutex);
	ret = set_id(av, &av->key_ids, key, id);
	pthread_mutex_unlock(&av->mutex);
	return ret;
}
