/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The peers that may reach a region: those that proved one of its keys, perhaps at one address.
 *
 * A badge is a small number that stands for a key within one domain, so that a region's slot can
 * hold it. Badges only save time: a key that gets none is searched for.
 *
 * Threads: the caller serializes. An audience does not change, so any thread may consult it.
 */
#ifndef WEFT_MEM_MR_ACL_H
#define WEFT_MEM_MR_ACL_H

#include "base/net/addr.h"
#include "security/keys/secret.h"

#define WEFT_BADGES 255
/* The badge 0 is that of a peer that has none, and of a region that is open to all. */
#define WEFT_BADGE_NOBODYS WEFT_BADGES

struct weft_badges {
	const struct weft_secret *of[WEFT_BADGES];
	size_t holders[WEFT_BADGES];
};

struct weft_audience {
	size_t references;
	uint8_t badge; /* of peers that need no other check, or WEFT_BADGE_NOBODYS */
	struct weft_addr only; /* its version is 0 if any address will do */
	uint64_t host; /* our own */
	size_t count;
	const struct weft_secret *auths[]; /* in the order of their pointers */
};

/* A peer, as its connection knows it. */
struct weft_visitor {
	const struct weft_secret *auth; /* or NULL */
	const struct weft_addr *addr;
};

/* 0 for NULL, or if none is free. The caller keeps @auth until it gives the badge back. */
uint8_t weft_badge_take(struct weft_badges *badges, const struct weft_secret *auth);
void weft_badge_give_back(struct weft_badges *badges, uint8_t badge);

struct weft_audience_attr {
	const struct weft_secret *const *auths; /* NULL entries are skipped */
	size_t count;
	const struct weft_addr *only; /* or NULL */
	uint64_t host;
};

/* It takes references of its own. NULL if memory is short. */
struct weft_audience *weft_audience_create(struct weft_badges *badges,
					   const struct weft_audience_attr *attr);
/* These three take NULL, which admits everybody. The first returns @audience. */
struct weft_audience *weft_audience_hold(struct weft_audience *audience);
void weft_audience_put(struct weft_badges *badges, struct weft_audience *audience);
bool weft_audience_admits(const struct weft_audience *audience, struct weft_visitor visitor);

#endif
