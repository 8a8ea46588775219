/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A way to one peer that passes the carrier by, and with it the kernel.
 *
 * The link stays on top, so a shortcut can be taken and left at any time, and nothing is lost. The
 * carrier keeps the handshake, the end, and every question to a peer that has not answered. So a
 * shortcut that fails in silence is never mistaken for a dead peer.
 *
 * What comes by one is given to the hub by its carrier, as a delivery that is marked bypassed.
 */
#ifndef WEFT_DEV_REL_ALT_PATH_H
#define WEFT_DEV_REL_ALT_PATH_H

#include "base/compiler.h"

/* The longest body of a TERMS. */
#define WEFT_TERMS_MAX 64U

struct weft_link;

struct weft_shortcut_ops {
	const char *name;
	/*
	 * As that of struct weft_carrier, and it makes no call on the link. Without a path of its
	 * own, it may return -ENOTCONN to leave the datagrams to the carrier.
	 */
	int (*send)(struct weft_link *link, const uint8_t *bytes, size_t len, size_t stride);
	/* The link is closing, and has sent its last. */
	void (*close)(struct weft_link *link);

	/* The rest are optional. */
	/* Its time has come. Returns 0, or the error that ends the link. */
	int (*tend)(struct weft_link *link);
	/* The peer has sent TERMS. */
	void (*told)(struct weft_link *link, const uint8_t *terms, size_t len);
	/* These two are for a path of its own: a trial has got through, or data does not. */
	void (*proved)(struct weft_link *link);
	void (*lost)(struct weft_link *link);
};

/* It starts, or lies in, a larger structure of its device's. */
struct weft_shortcut {
	const struct weft_shortcut_ops *ops;
	uint64_t due; /* of tend() */
	uint32_t gram_max; /* of a path of its own; 0 if it follows the carrier's */
	uint32_t credit; /* bytes that it can keep waiting, if more than the carrier */
	bool lossless; /* until it fails, and says so */
	bool sole; /* data waits for it, and never takes the carrier */

	/* The link's. */
	bool trying;
	uint32_t token; /* of the trial */
	uint32_t asked; /* the number that the last question has, at least */
	uint32_t first; /* the number of the first datagram that took it */
};

/* The link is up, and has none. It is not taken yet. */
void weft_link_add_shortcut(struct weft_link *link, struct weft_shortcut *shortcut);
/* These two do nothing if it is so already. */
void weft_link_take_shortcut(struct weft_link *link);
void weft_link_leave_shortcut(struct weft_link *link);
/* Has tend() called at @due. */
void weft_link_tend_at(struct weft_link *link, uint64_t due);
/* It has room again, after a send that gave -EAGAIN. */
void weft_link_resume(struct weft_link *link);

/* Sends TERMS once, by the carrier. */
void weft_link_tell(struct weft_link *link, const void *terms, size_t len);
/* Sends one of its longest datagrams by the shortcut. The peer's answer leads to proved(). */
void weft_link_try_shortcut(struct weft_link *link);
/* For tend(): has the peer asked for an ack. Returns whether it has answered since last time. */
bool weft_link_ask_again(struct weft_link *link);

#endif
