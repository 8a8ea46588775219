/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "api/nosys.h"
#include "api/objects.h"
#include "base/clock.h"
#include "proto/ep/progress.h"
#include "proto/ep/sleep.h"
#include "proto/ep/trigger.h"

enum field { VALUE, ERRORS };
enum change { ADD, SET };

struct wait_args {
	struct weft_api_cntr *api;
	uint64_t threshold;
	uint64_t errors;
	bool started;
};

static struct weft_api_cntr *cntr_of(struct fid *fid)
{
	return weft_container(fid, struct weft_api_cntr, fid.fid);
}

static uint64_t *field_of(struct weft_api_cntr *api, enum field field)
{
	return field == VALUE ? &api->cntr.value : &api->cntr.errors;
}

/* Records that the application has seen the current @field. Returns whether it had changed. */
static bool mark_seen(struct weft_api_cntr *api, enum field field)
{
	uint64_t *seen = field == VALUE ? &api->value_seen : &api->errors_seen;
	const bool changed = *seen != *field_of(api, field);

	*seen = *field_of(api, field);
	return changed;
}

static bool is_ready(struct weft_wait *wait)
{
	struct weft_api_cntr *api = weft_container(wait, struct weft_api_cntr, cntr.wait);
	const uint64_t errors = api->cntr.errors;
	const bool failures = errors != api->errors_seen && errors != api->errors_signaled;

	api->errors_signaled = errors;
	return mark_seen(api, VALUE) || failures;
}

static uint64_t read_field(struct weft_api_cntr *api, enum field field)
{
	struct weft_wait *wait = &api->cntr.wait;
	struct weft_engine *engine = weft_engine_lock(&wait->member);
	uint64_t number;

	if (!engine)
		return *field_of(api, field);
	weft_wait_poll(wait);
	weft_engine_flush_deferred(engine);
	number = *field_of(api, field);
	if (mark_seen(api, field))
		wait->idle = 0;
	weft_wait_unlock(wait, engine);
	return number;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return read_field(cntr_of(&fid->fid), VALUE);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return read_field(cntr_of(&fid->fid), ERRORS);
}

static int change(struct fid_cntr *fid, enum field field, enum change op, uint64_t amount)
{
	struct weft_api_cntr *api = cntr_of(&fid->fid);
	struct weft_engine *engine = weft_engine_lock(&api->cntr.wait.member);
	uint64_t *number = field_of(api, field);

	if (!engine)
		return -FI_EOPBADSTATE;
	*number = op == ADD ? *number + amount : amount;
	if (field == ERRORS && op == SET)
		api->errors_seen = api->errors_signaled = amount;
	api->last_edit = (struct weft_cntr_snapshot){ api->cntr.value, api->cntr.errors,
						      api->last_edit.edits + 1 };
	weft_cntr_changed(&api->cntr);
	weft_engine_unlock(engine);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, VALUE, ADD, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, VALUE, SET, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, ERRORS, ADD, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, ERRORS, SET, value);
}

/*
 * One attempt of fi_cntr_wait(). The service thread can count an error at any time, so an unread
 * error from before the call also ends the wait.
 */
static ssize_t try_wait(void *arg)
{
	struct wait_args *wait_args = arg;
	struct weft_cntr *cntr = &wait_args->api->cntr;

	if (!wait_args->started)
		wait_args->errors = wait_args->api->errors_seen;
	wait_args->started = true;
	weft_wait_poll(&cntr->wait);
	if (cntr->value >= wait_args->threshold)
		return 0;
	if (cntr->errors == wait_args->errors)
		return -FI_EAGAIN;
	mark_seen(wait_args->api, ERRORS);
	return -FI_EAVAIL;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct wait_args wait_args = { .api = cntr_of(&fid->fid), .threshold = threshold };
	const uint64_t deadline = weft_deadline(timeout);
	ssize_t ret;

	do
		ret = weft_wait_for(&wait_args.api->cntr.wait, try_wait, &wait_args, deadline);
	while (ret == -FI_EINTR);
	return (int)ret;
}

static int cntr_control(struct fid *fid, int command, void *arg)
{
	return weft_waitobj_control(&cntr_of(fid)->waitobj, command, arg);
}

static bool has_triggered_work(struct weft_cntr *cntr)
{
	struct weft_engine *engine = weft_engine_lock_remote(&cntr->wait.member);
	const bool found = cntr->trigger_count || cntr->pending_updates;

	weft_engine_unlock_remote(engine);
	return found;
}

static int cntr_close(struct fid *fid)
{
	struct weft_api_cntr *cntr = cntr_of(fid);
	struct weft_domain *domain = cntr->domain;

	if (weft_control_lock(domain))
		return 0;
	if (cntr->users || has_triggered_work(&cntr->cntr))
		return weft_control_unlock(
			domain,
			weft_api_error(
				CNTR, FI_EBUSY,
				"an endpoint, region, trigger or poll set still has the counter\n"));
	weft_waitobj_fini(&cntr->waitobj);
	weft_list_remove(&cntr->cntr.entry);
	weft_triggers_fini(&cntr->cntr);
	weft_wait_fini(&cntr->cntr.wait, &domain->pd.engines);
	free(cntr);
	domain->users--;
	return weft_control_unlock(domain, 0);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(cntr_close),
	WEFT_NOSYS(fi_ops, bind),
	.control = cntr_control,
};

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int weft_cntr_trywait(struct fid *fid)
{
	return fid->ops == &fid_ops ? weft_waitobj_trywait(&cntr_of(fid)->waitobj) : -FI_EINVAL;
}

struct weft_api_cntr *weft_cntr_from(struct fid *fid, const struct weft_domain *domain)
{
	return fid->ops == &fid_ops && cntr_of(fid)->domain == domain ? cntr_of(fid) : NULL;
}

static int check_attr(const struct fi_cntr_attr *attr)
{
	if (!attr || attr->events != FI_CNTR_EVENTS_COMP)
		return weft_api_error(CNTR, FI_EINVAL,
				      "a counter counts FI_CNTR_EVENTS_COMP alone\n");
	if (attr->flags)
		return weft_api_error(CNTR, FI_EBADFLAGS, "a counter takes no flags\n");
	return weft_waitobj_check(attr->wait_obj);
}

int weft_cntr_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		   void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	struct weft_api_cntr *cntr;
	int ret = check_attr(attr);

	if (!ret)
		ret = weft_control_lock(domain);
	if (ret)
		return ret;
	cntr = weft_alloc_cache_aligned(sizeof(*cntr));
	if (!cntr)
		return weft_control_unlock(domain, -FI_ENOMEM);
	ret = weft_wait_init(&cntr->cntr.wait, &domain->pd.engines,
			     attr->wait_obj != FI_WAIT_YIELD);
	if (ret)
		goto free_cntr;
	cntr->waitobj = (struct weft_waitobj){ .wait = &cntr->cntr.wait,
					       .kind = attr->wait_obj,
					       .is_ready = is_ready };
	ret = weft_waitobj_init(&cntr->waitobj, attr->wait_set, domain->fabric);
	if (ret)
		goto fini_wait;

	cntr->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &fid_ops }, &cntr_ops };
	cntr->domain = domain;
	weft_list_append(&domain->pd.cntrs, &cntr->cntr.entry);
	domain->users++;
	*fid = &cntr->fid;
	return weft_control_unlock(domain, 0);

fini_wait:
	weft_wait_fini(&cntr->cntr.wait, &domain->pd.engines);
free_cntr:
	free(cntr);
	return weft_control_unlock(domain, ret);
}
