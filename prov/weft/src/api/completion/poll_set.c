/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/completion/poll_set.h"

#include <stdlib.h>

#include "api/nosys.h"
#include "api/objects.h"
#include "proto/ep/progress.h"

struct member {
	struct weft_list entry;
	struct fid *fid;
	struct weft_api_cq *cq; /* exactly one of cq and cntr is set */
	struct weft_api_cntr *cntr;
	struct weft_cntr_snapshot last_seen; /* the counter's state when this set last checked it */
};

struct pollset {
	struct fid_poll fid;
	struct weft_domain *domain;
	pthread_mutex_t mutex; /* protects members; changing the list needs the control mutex too */
	struct weft_list members;
};

static struct pollset *set_of(struct fid *fid)
{
	return weft_container(fid, struct pollset, fid.fid);
}

static size_t *users_of(const struct member *member)
{
	return member->cq ? &member->cq->users : &member->cntr->users;
}

/*
 * Returns whether a counter has changed since the last check. The application's own sets and adds
 * do not count.
 */
static bool cntr_changed(struct member *member)
{
	const struct weft_api_cntr *api = member->cntr;
	const struct weft_cntr_snapshot last = member->last_seen.edits == api->last_edit.edits ?
						       member->last_seen :
						       api->last_edit;

	member->last_seen = (struct weft_cntr_snapshot){ api->cntr.value, api->cntr.errors,
							 last.edits };
	return last.value != api->cntr.value || last.errors != api->cntr.errors;
}

/*
 * Progresses @member, and returns whether to report it. Without @room it returns false, and a later
 * call reports the member.
 */
static bool poll_member(struct member *member, bool room)
{
	struct weft_wait *wait = member->cq ? &member->cq->cq.wait : &member->cntr->cntr.wait;
	struct weft_engine *engine = weft_engine_lock(&wait->member);
	bool ready;

	weft_wait_poll(wait);
	weft_engine_flush_deferred(engine);
	ready = room && (member->cq ? weft_cq_is_readable(&member->cq->cq) : cntr_changed(member));
	if (ready)
		wait->idle = 0;
	weft_wait_unlock(wait, engine);
	return ready;
}

static int set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct pollset *set = set_of(&fid->fid);
	struct weft_list reported;
	int found = 0;

	if (weft_fabric_inherited(set->domain->fabric))
		return -FI_EOPBADSTATE;
	if (count < 0 || (count && !contexts))
		return weft_api_error(DOMAIN, FI_EINVAL, "fi_poll needs an array for its count\n");
	weft_list_init(&reported);
	pthread_mutex_lock(&set->mutex);
	weft_list_each(node, &set->members) {
		struct member *member = weft_container(node, struct member, entry);

		if (poll_member(member, found < count) && found < count) {
			contexts[found++] = member->fid->context;
			weft_list_remove(node);
			weft_list_append(&reported, node);
		}
	}
	/*
	 * Reported members go to the back, so that every member gets its turn when @count is small.
	 */
	weft_list_splice(&set->members, &reported);
	pthread_mutex_unlock(&set->mutex);
	return found;
}

static struct member *find(const struct pollset *set, const struct fid *fid)
{
	weft_list_each(node, &set->members) {
		struct member *member = weft_container(node, struct member, entry);

		if (member->fid == fid)
			return member;
	}
	return NULL;
}

static int add(struct pollset *set, struct fid *fid)
{
	struct weft_api_cq *cq = weft_cq_from(fid, set->domain);
	struct weft_api_cntr *cntr = weft_cntr_from(fid, set->domain);
	struct member *member;

	if (!cq && !cntr)
		return weft_api_error(
			DOMAIN, FI_EINVAL,
			"a poll set takes completion queues and counters of its domain\n");
	if (find(set, fid))
		return weft_api_error(DOMAIN, FI_EALREADY,
				      "the object is already in the poll set\n");
	member = malloc(sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	*member = (struct member){ .fid = fid, .cq = cq, .cntr = cntr };
	++*users_of(member);
	weft_list_append(&set->members, &member->entry);
	return 0;
}

static int del(struct pollset *set, struct fid *fid)
{
	struct member *member = find(set, fid);

	if (!member)
		return weft_api_error(DOMAIN, FI_ENOENT, "the object is not in the poll set\n");
	--*users_of(member);
	weft_list_remove(&member->entry);
	free(member);
	return 0;
}

static int change(struct pollset *set, struct fid *fid, uint64_t flags,
		  int (*op)(struct pollset *set, struct fid *fid))
{
	int ret;

	if (flags)
		return weft_api_error(DOMAIN, FI_EBADFLAGS, "changing a poll set takes no flags\n");
	if (!fid)
		return weft_api_error(DOMAIN, FI_EINVAL, "changing a poll set needs an object\n");
	ret = weft_control_lock(set->domain);
	if (ret)
		return ret;
	pthread_mutex_lock(&set->mutex);
	ret = op(set, fid);
	pthread_mutex_unlock(&set->mutex);
	return weft_control_unlock(set->domain, ret);
}

static int set_add(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	return change(set_of(&fid->fid), member, flags, add);
}

static int set_del(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	return change(set_of(&fid->fid), member, flags, del);
}

static int set_close(struct fid *fid)
{
	struct pollset *set = set_of(fid);
	struct weft_domain *domain = set->domain;

	if (weft_control_lock(domain))
		return 0;
	if (!weft_list_empty(&set->members))
		return weft_control_unlock(domain,
					   weft_api_error(DOMAIN, FI_EBUSY,
							  "the poll set still has members\n"));
	pthread_mutex_destroy(&set->mutex);
	free(set);
	domain->users--;
	return weft_control_unlock(domain, 0);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(set_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static struct fi_ops_poll poll_ops = {
	.size = sizeof(struct fi_ops_poll),
	.poll = set_poll,
	.poll_add = set_add,
	.poll_del = set_del,
};

int weft_pollset_open(struct fid_domain *domain_fid, struct fi_poll_attr *attr,
		      struct fid_poll **fid)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	struct pollset *set;

	if (weft_fabric_inherited(domain->fabric))
		return -FI_EOPBADSTATE;
	if (attr && attr->flags)
		return weft_api_error(DOMAIN, FI_EBADFLAGS, "a poll set takes no flags\n");
	set = malloc(sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	*set = (struct pollset){ .fid = { { FI_CLASS_POLL, NULL, &fid_ops }, &poll_ops },
				 .domain = domain };
	pthread_mutex_init(&set->mutex, NULL);
	weft_list_init(&set->members);
	domain->users++;
	*fid = &set->fid;
	return 0;
}
