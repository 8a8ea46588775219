/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/acl.h"

#include <stdlib.h>

#define AUTH_SIZE sizeof(const struct weft_secret *)

uint8_t weft_badge_take(struct weft_badges *badges, const struct weft_secret *auth)
{
	uint8_t found = 0;

	for (uint8_t badge = 1; auth && badge < WEFT_BADGES; badge++) {
		if (badges->holders[badge] && badges->of[badge] == auth) {
			found = badge;
			break;
		}
		if (!badges->holders[badge] && !found)
			found = badge;
	}
	if (found) {
		badges->of[found] = auth;
		badges->holders[found]++;
	}
	return found;
}

void weft_badge_give_back(struct weft_badges *badges, uint8_t badge)
{
	if (badge && badge != WEFT_BADGE_NOBODYS)
		badges->holders[badge]--;
}

static int compare(const void *a, const void *b)
{
	const struct weft_secret *const *left = a, *const *right = b;

	return ((uintptr_t)*left > (uintptr_t)*right) - ((uintptr_t)*left < (uintptr_t)*right);
}

struct weft_audience *weft_audience_create(struct weft_badges *badges,
					   const struct weft_audience_attr *attr)
{
	struct weft_audience *audience = malloc(sizeof(*audience) + attr->count * AUTH_SIZE);
	uint8_t badge = 0;

	if (!audience)
		return NULL;
	*audience = (struct weft_audience){ .references = 1, .host = attr->host };
	for (size_t i = 0; i < attr->count; i++) {
		if (attr->auths[i])
			audience->auths[audience->count++] = weft_secret_hold(attr->auths[i]);
	}
	qsort((void *)audience->auths, audience->count, AUTH_SIZE, compare);
	if (attr->only)
		audience->only = *attr->only;
	else if (audience->count == 1)
		badge = weft_badge_take(badges, audience->auths[0]);
	audience->badge = badge ? badge : WEFT_BADGE_NOBODYS;
	return audience;
}

struct weft_audience *weft_audience_hold(struct weft_audience *audience)
{
	if (audience)
		audience->references++;
	return audience;
}

void weft_audience_put(struct weft_badges *badges, struct weft_audience *audience)
{
	if (!audience || --audience->references)
		return;
	weft_badge_give_back(badges, audience->badge);
	for (size_t i = 0; i < audience->count; i++)
		weft_secret_put(audience->auths[i]);
	free(audience);
}

static bool is_at(const struct weft_audience *audience, const struct weft_addr *addr)
{
	const struct weft_addr *only = &audience->only;

	return !only->version || (weft_addr_same_place(only, addr, audience->host) &&
				  (!only->incarnation || only->incarnation == addr->incarnation));
}

bool weft_audience_admits(const struct weft_audience *audience, struct weft_visitor visitor)
{
	return !audience || (bsearch((const void *)&visitor.auth, (const void *)audience->auths,
				     audience->count, AUTH_SIZE, compare) &&
			     is_at(audience, visitor.addr));
}
