/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/pd_ops.h"

#include "proto/rma/rkey_cache.h"
#include "proto/rma/target_op.h"

#define TARGET(node) weft_container(node, struct weft_ep, target_entry)
#define GROUP(node) weft_container(node, struct weft_group, target_entry)
#define CNTR(node) weft_container(node, struct weft_cntr, entry)

void weft_pd_init(struct weft_pd *pd, bool serialized, bool by_address)
{
	weft_key_table_init(&pd->keys, by_address);
	weft_engines_init(&pd->engines, serialized);
	weft_list_init(&pd->targets);
	weft_list_init(&pd->target_groups);
	weft_list_init(&pd->cntrs);
	pd->key_ids = (struct weft_key_ids){ 0 };
	pd->findings = (struct weft_host_findings){ 0 };
}

void weft_pd_fini(struct weft_pd *pd)
{
	weft_engines_fini(&pd->engines);
	weft_key_table_fini(&pd->keys);
}

/* Only the control mutex's holder ever locks two engines, so the order of locking is free. */
void weft_pd_stop(struct weft_pd *pd)
{
	weft_list_each(node, &pd->target_groups) {
		struct weft_engine *engine = weft_engine_of(&GROUP(node)->member);

		if (!engine->stopped)
			weft_engine_lock_remote(&GROUP(node)->member);
		engine->stopped = true;
	}
}

void weft_pd_resume(struct weft_pd *pd)
{
	weft_list_each(node, &pd->target_groups) {
		struct weft_engine *engine = weft_engine_of(&GROUP(node)->member);

		if (engine->stopped)
			weft_engine_unlock_remote(engine);
		engine->stopped = false;
	}
}

void weft_pd_revoke_rkeys(struct weft_pd *pd, const struct weft_region *region)
{
	weft_list_each(node, &pd->target_groups)
		weft_rkeys_revoke(GROUP(node), region);
}

bool weft_pd_abort_accesses(struct weft_pd *pd, const struct weft_region *region)
{
	bool aborted = false;

	weft_pd_revoke_rkeys(pd, region);
	weft_list_each(node, &pd->target_groups)
		aborted |= weft_target_ops_abort(GROUP(node), region);
	return aborted;
}

static bool cma_in_flight(struct weft_pd *pd)
{
	bool in_flight = false;

	weft_list_each(node, &pd->target_groups) {
		struct weft_engine *engine = weft_engine_lock_remote(&GROUP(node)->member);

		weft_list_each(entry, &GROUP(node)->eps)
			in_flight |= weft_peers_cma_in_flight(
				weft_container(entry, struct weft_ep, group_entry));
		weft_engine_unlock_remote(engine);
	}
	return in_flight;
}

void weft_pd_await_cma(struct weft_pd *pd)
{
	while (cma_in_flight(pd)) {
		pthread_mutex_unlock(&pd->engines.control);
		weft_sleep_ns(WEFT_MS);
		pthread_mutex_lock(&pd->engines.control);
	}
}

static int share(struct weft_pd *pd, struct weft_cntr *cntr, struct weft_ep *ep)
{
	struct weft_engine *engine;
	int ret;

	weft_members_join(&pd->engines, &cntr->wait.member, &ep->member);
	engine = weft_engine_lock_remote(&ep->member);
	ret = weft_wait_attach(&cntr->wait, ep->group);
	weft_engine_unlock_remote(engine);
	return ret;
}

int weft_pd_add_target(struct weft_pd *pd, struct weft_ep *ep)
{
	weft_list_each(node, &pd->cntrs) {
		const int ret = CNTR(node)->shared ? share(pd, CNTR(node), ep) : 0;

		if (ret)
			return ret;
	}
	weft_list_move(&pd->targets, &ep->target_entry);
	weft_list_move(&pd->target_groups, &ep->group->target_entry);
	return 0;
}

int weft_pd_share_cntr(struct weft_pd *pd, struct weft_cntr *cntr)
{
	if (cntr->shared)
		return 0;
	weft_list_each(node, &pd->targets) {
		const int ret = share(pd, cntr, TARGET(node));

		if (ret)
			return ret;
	}
	cntr->shared = true;
	return 0;
}
