/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/group_ops.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "proto/core/cntr.h"
#include "proto/ep/async_progress.h"

static void on_lazy_ended(struct weft_poller *poller)
{
	weft_async_progress_resume(weft_container(poller, struct weft_group, poller));
}

static void destroy(struct weft_group *group, struct weft_engines *engines)
{
	struct weft_engine *engine = weft_engine_lock_remote(&group->member);

	while (group->waits.count)
		weft_wait_detach(group->waits.items[0], group);
	weft_engine_unlock_remote(engine);
	weft_list_remove(&group->target_entry);
	weft_member_fini(engines, &group->member);
	weft_poller_close(&group->poller);
	weft_ptr_set_fini(&group->waits);
	free(group);
}

static int create(struct weft_ep *ep, const struct weft_group_key *key)
{
	struct weft_group *group = weft_alloc_cache_aligned(sizeof(*group));
	int ret = group ? weft_poller_open(&group->poller, on_lazy_ended) : -FI_ENOMEM;

	if (ret) {
		free(group);
		return ret;
	}
	weft_list_init(&group->busy_peers);
	weft_list_init(&group->active_target_ops);
	weft_list_init(&group->rkey_caches);
	weft_list_init(&group->eps);
	weft_list_init(&group->target_entry);
	weft_list_init(&group->mcast_eps);
	group->key = *key;
	group->socket_ep = ep->socket ? ep : NULL;
	group->auto_progress = ep->attr.auto_progress;
	group->connecting = ep->cm.state == WEFT_CM_LISTENING;
	weft_async_progress_init(group);
	weft_member_init_beside(&group->member, &ep->member);

	ret = weft_service_join(&group->service);
	if (ret) {
		destroy(group, &ep->pd->engines);
		return ret;
	}
	weft_service_watch_control(&group->service, true);
	ep->group = group;
	return 0;
}

static struct weft_group_key key_of(const struct weft_ep *ep)
{
	struct weft_group_key key = { { ep->tx.cq ? &ep->tx.cq->wait : NULL,
					ep->rx.cq ? &ep->rx.cq->wait : NULL } };

	static_assert(WEFT_BINDINGS_MAX == 2 + WEFT_CNTR_ROLES, "a key has every binding");
	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++)
		key.waits[2 + role] = ep->cntrs[role] ? &ep->cntrs[role]->wait : NULL;
	return key;
}

/* Searches the groups of that queue or counter in @key which has the fewest. */
static struct weft_group *find(const struct weft_group_key *key)
{
	const struct weft_wait *fewest = NULL;

	for (size_t i = 0; i < WEFT_BINDINGS_MAX; i++) {
		if (key->waits[i] &&
		    (!fewest || key->waits[i]->groups.count < fewest->groups.count))
			fewest = key->waits[i];
	}
	for (uint32_t i = 0; fewest && i < fewest->groups.count; i++) {
		struct weft_group *group = weft_wait_group(fewest, i);

		if (!group->socket_ep && !memcmp(&group->key, key, sizeof(*key)))
			return group;
	}
	return NULL;
}

static int attach_waits(const struct weft_ep *ep, const struct weft_group_key *key)
{
	int ret = 0;

	for (size_t i = 0; i < WEFT_BINDINGS_MAX && !ret; i++)
		ret = key->waits[i] ? weft_wait_attach(key->waits[i], ep->group) : 0;
	return ret;
}

int weft_group_get(struct weft_ep *ep)
{
	const struct weft_group_key key = key_of(ep);
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);
	int ret = 0;

	ep->group = ep->socket ? NULL : find(&key);
	if (!ep->group) {
		weft_engine_unlock_remote(engine);
		ret = create(ep, &key);
		if (ret) {
			weft_warn(EP_CTRL, "cannot enable an endpoint: %s\n", strerror(-ret));
			return ret;
		}
		engine = weft_engine_lock_remote(&ep->member);
	}
	ep->group->users++;
	ret = attach_waits(ep, &key);
	weft_engine_unlock_remote(engine);
	return ret;
}

void weft_group_put(struct weft_ep *ep)
{
	struct weft_group *group = ep->group;

	if (group && !--group->users) {
		weft_service_leave(&group->service);
		destroy(group, &ep->pd->engines);
	}
	ep->group = NULL;
}
