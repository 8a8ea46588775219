/* SPDX-License-Identifier: BSD-2-Clause */
#include "guard/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"

/* Hosts must agree, so this is not read from login.defs. */
#define FIRST_USER 1000
#define OVERFLOW_UID 65534
#define ALL_UIDS " 4294967295\n"

/* In a user namespace, the kernel reports every user that is not mapped as this one. */
static long overflow_uid(void)
{
	/* It stands in during a shortage. */
	static _Atomic long last = -1;
	char text[32];
	const int ret = weft_read_text("/proc/sys/kernel/overflowuid", text, sizeof(text));

	if (!weft_is_shortage(ret))
		last = ret ? OVERFLOW_UID : strtol(text, NULL, 10);
	return last < 0 ? ret : last;
}

/* Returns 1, 0 or a shortage. */
static int stands_for_strangers(uid_t uid)
{
	const long overflow = overflow_uid();
	char text[128];
	int ret;

	if (overflow < 0)
		return (int)overflow;
	if (uid != (uid_t)overflow)
		return 0;
	ret = weft_read_text("/proc/self/uid_map", text, sizeof(text));
	if (weft_is_shortage(ret))
		return ret;
	return ret || !strstr(text, ALL_UIDS);
}

int weft_job_of_user(uid_t uid, uint64_t *job)
{
	const uint64_t bucket = uid < FIRST_USER ? FI_WEFT_JOB_SYSTEM : FI_WEFT_JOB_USER;
	const int ret = stands_for_strangers(uid);

	*job = ret ? 0 : (uid ? bucket : FI_WEFT_JOB_ADMIN) << 32 | uid;
	return ret < 0 ? ret : 0;
}

uint64_t weft_job_of_partition(uint16_t pkey)
{
	return (uint64_t)FI_WEFT_JOB_PARTITION << 32 | pkey;
}

const char *weft_job_text(uint64_t job, char out[WEFT_JOB_TEXT_MAX])
{
	if (!job)
		snprintf(out, WEFT_JOB_TEXT_MAX, "no user or partition");
	else if (FI_WEFT_JOB_BUCKET(job) == FI_WEFT_JOB_PARTITION)
		snprintf(out, WEFT_JOB_TEXT_MAX, "partition 0x%04x", (uint32_t)job);
	else
		snprintf(out, WEFT_JOB_TEXT_MAX, "user %u", (uint32_t)job);
	return out;
}
