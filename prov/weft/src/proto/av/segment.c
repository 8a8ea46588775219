/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/av/segment.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "base/clock.h"
#include "base/os/process.h"
#include "security/crypto/siphash.h"
#include "security/keys/job_key.h"

/*
 * The mode and the size distinguish weft's segments from the user's others without attaching them.
 * The size also encodes a hash of the name, so that a search rarely attaches, and so keeps alive, a
 * segment with another name.
 */
#define MODE 0700
#define TOKEN_SIZE 0x57
#define HEADER_SIZE 4096
#define MIN_SIZE (HEADER_SIZE + WEFT_AV_SEGMENT_BYTES + TOKEN_SIZE)
#define SIZE_STEP 256
#define SIZES 65536

#define TIMEOUT (10 * WEFT_SECOND)
#define RETRY_DELAY (50 * WEFT_US)

/*
 * The values of header->state. Change them whenever the layout of the header or the table changes.
 */
#define PROPOSED UINT64_C(0x7765667461763070)
#define ADOPTED UINT64_C(0x7765667461763061)

struct weft_av_segment_header {
	/* PROPOSED or ADOPTED, stored after name; 0 before, or if withdrawn. */
	_Atomic uint64_t state;
	_Atomic uint32_t holder; /* the lock: the id of the holder's token plus one, or 0 */
	struct weft_av_segment_name name;
};
static_assert(sizeof(struct weft_av_segment_header) <= HEADER_SIZE, "the header fits its page");

struct search {
	const struct weft_av_segment_name *name;
	size_t size;
	bool writer;
	int own_id; /* the id of the segment that this process has proposed, or -1 */
	/* The results of scan_segments(). */
	struct weft_av_segment_header *adopted; /* the adopted segment, attached; or NULL */
	int other_id; /* the lowest id that another process has proposed, or -1 */
};

static size_t size_for(const struct weft_av_segment_name *name)
{
	static const uint64_t key[2];

	return MIN_SIZE + weft_siphash(key, name, sizeof(*name)) % SIZES * SIZE_STEP;
}

/*
 * Whether a segment is one of weft's, for this user. Checks the creator too, because anybody can
 * change a segment's owner to this user, but only the kernel sets its creator.
 */
static bool is_ours(const struct shmid_ds *info)
{
	const size_t extra = info->shm_segsz - MIN_SIZE;

	return info->shm_perm.cuid == geteuid() && info->shm_perm.uid == geteuid() &&
	       (info->shm_perm.mode & 0777) == MODE && info->shm_perm.__key == IPC_PRIVATE &&
	       (info->shm_segsz == TOKEN_SIZE ||
		(extra % SIZE_STEP == 0 && extra / SIZE_STEP < SIZES));
}

/*
 * Attaches a segment, and keeps it from forked children. Returns NULL, with errno set, on failure.
 */
static void *attach(int id, size_t size, bool writer)
{
	void *bytes;
	int error;

	weft_library_enter();
	bytes = shmat(id, NULL, writer ? 0 : SHM_RDONLY);
	error = errno;
	if ((intptr_t)bytes == -1)
		bytes = NULL;
	else
		madvise(bytes, size, MADV_DONTFORK);
	weft_library_leave();
	errno = error;
	return bytes;
}

static bool has_vanished(int error)
{
	return error == EINVAL || error == EIDRM;
}

/*
 * Creates and attaches a segment that is marked for removal. Returns its id, or a negative errno.
 */
static int create(size_t size, void **bytes)
{
	for (;;) {
		const int id = shmget(IPC_PRIVATE, size, IPC_CREAT | SHM_NORESERVE | MODE);
		int error;

		if (id < 0)
			return -errno;
		*bytes = attach(id, size, true);
		error = errno;
		shmctl(id, IPC_RMID, NULL);
		if (*bytes)
			return id;
		/* Retry if another process's scan removed the segment before it was attached. */
		if (!has_vanished(error))
			return -error;
	}
}

/* Attaches the segment @id, and records it in @search if it has the wanted name. */
static int examine(struct search *search, int id)
{
	struct weft_av_segment_header *header = attach(id, search->size, search->writer);
	struct shmid_ds info;
	uint64_t state = 0;

	if (!header)
		return has_vanished(errno) ? 0 : -errno;
	/* Check again: until the segment was attached, its id could have been reused. */
	if (!shmctl(id, IPC_STAT, &info) && is_ours(&info) && info.shm_segsz == search->size)
		state = atomic_load(&header->state);
	if (state && memcmp(&header->name, search->name, sizeof(header->name)) != 0)
		state = 0;
	if (state == ADOPTED) {
		search->adopted = header;
		return 0;
	}
	if (state == PROPOSED && (search->other_id < 0 || id < search->other_id))
		search->other_id = id;
	shmdt(header);
	return 0;
}

/* Searches all segments for the name. Also removes those leaked by a process killed in create(). */
static int scan_segments(struct search *search)
{
	struct shm_info totals;
	const int last = shmctl(0, SHM_INFO, (struct shmid_ds *)&totals);
	int ret = last < 0 ? -errno : 0;

	search->other_id = -1;
	for (int index = 0; index <= last && !ret; index++) {
		struct shmid_ds info;
		const int id = shmctl(index, SHM_STAT, &info);

		if (id < 0 || id == search->own_id || !is_ours(&info))
			continue;
		if (!info.shm_nattch)
			shmctl(id, IPC_RMID, NULL);
		else if (info.shm_segsz == search->size && !search->adopted)
			ret = examine(search, id);
	}
	return ret;
}

static int propose(struct search *search, struct weft_av_segment_header **own)
{
	void *bytes = NULL;
	const int id = create(search->size, &bytes);

	if (!bytes)
		return id;
	search->own_id = id;
	*own = bytes;
	(*own)->name = *search->name;
	atomic_store(&(*own)->state, PROPOSED);
	return 0;
}

static void withdraw(struct search *search, struct weft_av_segment_header **own)
{
	if (!*own)
		return;
	atomic_store(&(*own)->state, 0);
	shmdt(*own);
	*own = NULL;
	search->own_id = -1;
}

/*
 * Finds the adopted segment for the name, or elects one among concurrent writers.
 *
 * A writer proposes a segment, and adopts it only after a later scan has found no other proposal.
 * So of two overlapping proposers at least one sees the other, and the higher id withdraws. The
 * delays are random so that overlapping scans do not keep a dead process's proposal attached
 * forever.
 */
static int find_or_create(struct search *search)
{
	const uint64_t deadline = weft_now() + TIMEOUT;
	struct weft_av_segment_header *own = NULL;
	int ret = 0;

	while (!ret) {
		ret = scan_segments(search);
		if (ret || search->adopted)
			break;
		if (!search->writer)
			return -FI_ENOENT;
		if (search->other_id < 0 && own) {
			atomic_store(&own->state, ADOPTED);
			search->adopted = own;
			return 0;
		}
		if (search->other_id < 0) {
			ret = propose(search, &own);
			continue;
		}
		if (search->other_id < search->own_id)
			withdraw(search, &own);
		weft_sleep_ns(RETRY_DELAY + weft_random() % WEFT_MS);
		ret = weft_now() < deadline ? 0 : -FI_ETIMEDOUT;
	}
	withdraw(search, &own);
	return ret;
}

int weft_av_segment_open(struct weft_av_segment *segment, const struct weft_av_segment_name *name,
			 bool writer)
{
	struct search search = { name, size_for(name), writer, .own_id = -1 };
	uint64_t job;
	int ret = weft_job_key_of_user(geteuid(), &job);

	*segment = (struct weft_av_segment){ 0 };
	if (ret)
		return ret;
	/* A user id that the user namespace does not map is indistinguishable from other users. */
	if (!job)
		return -FI_EACCES;
	segment->token_id = writer ? create(TOKEN_SIZE, &segment->token) : 0;
	if (segment->token_id < 0)
		return segment->token_id;
	ret = find_or_create(&search);
	segment->header = search.adopted;
	if (ret)
		weft_av_segment_close(segment);
	else
		segment->bytes = (char *)segment->header + HEADER_SIZE;
	return ret;
}

void weft_av_segment_close(const struct weft_av_segment *segment)
{
	if (segment->header)
		shmdt(segment->header);
	if (segment->token)
		shmdt(segment->token);
}

/*
 * Whether the lock's holder is alive. A token is freed with its process's address space, so once
 * the token is gone, no thread of that process can still write.
 */
static bool is_alive(uint32_t holder)
{
	struct shmid_ds info;

	return holder && !shmctl((int)(holder - 1), IPC_STAT, &info) && is_ours(&info) &&
	       info.shm_segsz == TOKEN_SIZE;
}

int weft_av_segment_lock(const struct weft_av_segment *segment)
{
	const uint32_t self = (uint32_t)segment->token_id + 1;
	const uint64_t deadline = weft_now() + TIMEOUT;

	do {
		uint32_t holder = atomic_load(&segment->header->holder);

		if (holder != self && is_alive(holder))
			weft_sleep_ns(RETRY_DELAY);
		else if (atomic_compare_exchange_strong(&segment->header->holder, &holder, self))
			return 0;
	} while (weft_now() < deadline);
	return -FI_ETIMEDOUT;
}

void weft_av_segment_unlock(const struct weft_av_segment *segment)
{
	atomic_store(&segment->header->holder, 0);
}
