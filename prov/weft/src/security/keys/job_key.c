/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/job_key.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/os/fd.h"

/* Lowest uid of an ordinary user. All hosts must agree on it, so it is not read from login.defs. */
#define FIRST_USER 1000
#define OVERFLOW_ID 65534
/* A server checks a user for each connection, and the setting is seldom changed after boot. */
#define OVERFLOW_LIFE (100 * WEFT_MS)
#define ALL_IDS " 4294967295\n"

struct id_kind {
	const char *overflow_path;
	const char *map_path;
	/* Last overflow id read; used until expiry, and while out of descriptors or memory. */
	_Atomic long last_overflow;
	_Atomic uint64_t expiry;
};

static struct id_kind uids = { "/proc/sys/kernel/overflowuid", "/proc/self/uid_map", -1, 0 };
static struct id_kind gids = { "/proc/sys/kernel/overflowgid", "/proc/self/gid_map", -1, 0 };

/*
 * Returns the overflow id, which the kernel reports for every id that the user namespace does not
 * map; or a negative errno.
 */
static long overflow_id(struct id_kind *kind)
{
	char text[32];
	int ret;

	if (weft_now() < kind->expiry)
		return kind->last_overflow;
	ret = weft_read_text(kind->overflow_path, text, sizeof(text));
	if (!weft_is_resource_error(ret)) {
		kind->last_overflow = ret ? OVERFLOW_ID : strtol(text, NULL, 10);
		kind->expiry = weft_now() + OVERFLOW_LIFE;
	}
	return kind->last_overflow < 0 ? ret : kind->last_overflow;
}

static int is_unmapped(struct id_kind *kind, id_t id)
{
	const long overflow = overflow_id(kind);
	char text[128];
	int ret;

	if (overflow < 0)
		return (int)overflow;
	if (id != (id_t)overflow)
		return 0;
	ret = weft_read_text(kind->map_path, text, sizeof(text));
	if (weft_is_resource_error(ret))
		return ret;
	return ret || !strstr(text, ALL_IDS);
}

int weft_uid_is_unmapped(uid_t uid)
{
	return is_unmapped(&uids, uid);
}

int weft_gid_is_unmapped(gid_t gid)
{
	return is_unmapped(&gids, gid);
}

int weft_job_key_of_user(uid_t uid, uint64_t *job_key)
{
	const uint64_t bucket = uid < FIRST_USER ? FI_WEFT_JOB_SYSTEM : FI_WEFT_JOB_USER;
	const int ret = weft_uid_is_unmapped(uid);

	*job_key = ret ? 0 : (uid ? bucket : FI_WEFT_JOB_ADMIN) << 32 | uid;
	return ret < 0 ? ret : 0;
}

uint64_t weft_job_key_of_partition(uint16_t pkey)
{
	return (uint64_t)FI_WEFT_JOB_PARTITION << 32 | pkey;
}

const char *weft_job_key_text(uint64_t job_key, char out[WEFT_JOB_KEY_TEXT_MAX])
{
	if (!job_key)
		snprintf(out, WEFT_JOB_KEY_TEXT_MAX, "no user or partition");
	else if (FI_WEFT_JOB_BUCKET(job_key) == FI_WEFT_JOB_PARTITION)
		snprintf(out, WEFT_JOB_KEY_TEXT_MAX, "partition 0x%04x", (uint32_t)job_key);
	else
		snprintf(out, WEFT_JOB_KEY_TEXT_MAX, "user %u", (uint32_t)job_key);
	return out;
}
