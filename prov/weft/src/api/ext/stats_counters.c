/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/stats_counters.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/nosys.h"
#include "api/objects.h"

#define COUNTERS_MAX 256

struct counter_set {
	struct fid fid;
	struct weft_list entry;
	struct weft_fabric *fabric;
	const uint64_t *values;
	size_t count;
	char title[FI_WEFT_COUNTER_TEXT_LEN];
	char names[][FI_WEFT_COUNTER_TEXT_LEN];
};

/* All published sets of counters. The list changes only while the service thread is paused. */
static struct weft_list counter_sets = { &counter_sets, &counter_sets };

static int counter_set_close(struct fid *fid)
{
	struct counter_set *counter_set = weft_container(fid, struct counter_set, fid);

	if (weft_fabric_inherited(counter_set->fabric))
		return 0;
	weft_service_pause();
	weft_list_remove(&counter_set->entry);
	weft_service_resume();
	counter_set->fabric->users--;
	free(counter_set);
	return 0;
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(counter_set_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static bool fits(const char *text)
{
	return text && *text && strnlen(text, FI_WEFT_COUNTER_TEXT_LEN) < FI_WEFT_COUNTER_TEXT_LEN;
}

int weft_stats_counters_publish(struct fid_fabric *fabric, const char *title,
				const char *const *names, const uint64_t *values, struct fid **fid)
{
	struct weft_fabric *owner = weft_container(fabric, struct weft_fabric, fid);
	struct counter_set *counter_set;
	size_t count = 0;

	if (weft_fabric_inherited(owner))
		return -FI_EOPBADSTATE;
	while (names && count < COUNTERS_MAX && fits(names[count]))
		count++;
	if (!count || names[count] || !fits(title) || !values || !fid)
		return weft_api_error(
			FABRIC, FI_EINVAL,
			"publishing takes a title and 1 to %d names, of 1 to %d bytes each\n",
			COUNTERS_MAX, FI_WEFT_COUNTER_TEXT_LEN - 1);
	counter_set = calloc(1, sizeof(*counter_set) + count * sizeof(*counter_set->names));
	if (!counter_set)
		return -FI_ENOMEM;
	counter_set->fid = (struct fid){ FI_CLASS_UNSPEC, NULL, &fid_ops };
	counter_set->fabric = owner;
	counter_set->values = values;
	counter_set->count = count;
	snprintf(counter_set->title, sizeof(counter_set->title), "%s", title);
	for (size_t i = 0; i < count; i++)
		snprintf(counter_set->names[i], sizeof(counter_set->names[i]), "%s", names[i]);
	owner->users++;
	weft_service_pause();
	weft_list_append(&counter_sets, &counter_set->entry);
	weft_service_resume();
	*fid = &counter_set->fid;
	return 0;
}

void weft_stats_counters_read(void (*each)(const struct fi_weft_counter_stat *counter,
					   void *context),
			      void *context)
{
	weft_list_each(node, &counter_sets) {
		const struct counter_set *counter_set = weft_container(node, struct counter_set,
								       entry);
		struct fi_weft_counter_stat counter = { .size = sizeof(counter) };

		memcpy(counter.title, counter_set->title, sizeof(counter.title));
		for (size_t i = 0;
		     i < counter_set->count && !weft_fabric_inherited(counter_set->fabric); i++) {
			memcpy(counter.name, counter_set->names[i], sizeof(counter.name));
			counter.index = i;
			counter.value = __atomic_load_n(&counter_set->values[i], __ATOMIC_RELAXED);
			each(&counter, context);
		}
	}
}
