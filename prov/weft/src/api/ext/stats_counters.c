/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/stats_counters.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/nosys.h"
#include "api/objects.h"

#define COUNTERS_MAX 256

struct tally {
	struct fid fid;
	struct weft_list link;
	struct weft_fabric *fabric;
	const uint64_t *values;
	size_t count;
	char title[FI_WEFT_COUNTER_TEXT_LEN];
	char names[][FI_WEFT_COUNTER_TEXT_LEN];
};

/* It changes only while the service is paused. */
static struct weft_list tallies = { &tallies, &tallies };

static int tally_close(struct fid *fid)
{
	struct tally *tally = weft_container(fid, struct tally, fid);

	if (weft_fabric_inherited(tally->fabric))
		return 0;
	weft_service_pause();
	weft_list_remove(&tally->link);
	weft_service_resume();
	tally->fabric->users--;
	free(tally);
	return 0;
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(tally_close),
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
	struct tally *tally;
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
	tally = calloc(1, sizeof(*tally) + count * sizeof(*tally->names));
	if (!tally)
		return -FI_ENOMEM;
	tally->fid = (struct fid){ FI_CLASS_UNSPEC, NULL, &fid_ops };
	tally->fabric = owner;
	tally->values = values;
	tally->count = count;
	snprintf(tally->title, sizeof(tally->title), "%s", title);
	for (size_t i = 0; i < count; i++)
		snprintf(tally->names[i], sizeof(tally->names[i]), "%s", names[i]);
	owner->users++;
	weft_service_pause();
	weft_list_append(&tallies, &tally->link);
	weft_service_resume();
	*fid = &tally->fid;
	return 0;
}

void weft_stats_counters_read(void (*each)(const struct fi_weft_counter_stat *counter,
					   void *context),
			      void *context)
{
	weft_list_each(node, &tallies) {
		const struct tally *tally = weft_container(node, struct tally, link);
		struct fi_weft_counter_stat counter = { .size = sizeof(counter) };

		memcpy(counter.title, tally->title, sizeof(counter.title));
		for (size_t i = 0; i < tally->count && !weft_fabric_inherited(tally->fabric); i++) {
			memcpy(counter.name, tally->names[i], sizeof(counter.name));
			counter.index = i;
			counter.value = __atomic_load_n(&tally->values[i], __ATOMIC_RELAXED);
			each(&counter, context);
		}
	}
}
