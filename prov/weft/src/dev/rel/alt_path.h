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
#define WEFT_ALT_PARAMS_MAX 64U

struct weft_rel_conn;

struct weft_alt_path_ops {
	const char *name;
	/*
	 * As that of struct weft_dgram_ops, and it makes no call on the link. Without a path of its
	 * own, it may return -ENOTCONN to leave the datagrams to the carrier.
	 */
	int (*send)(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len, size_t stride);
	/* The link is closing, and has sent its last. */
	void (*close)(struct weft_rel_conn *rel);

	/* The rest are optional. */
	/* Its time has come. Returns 0, or the error that ends the link. */
	int (*timer)(struct weft_rel_conn *rel);
	/* The peer has sent TERMS. */
	void (*params_received)(struct weft_rel_conn *rel, const uint8_t *params, size_t len);
	/* These two are for a path of its own: a trial has got through, or data does not. */
	void (*probe_acked)(struct weft_rel_conn *rel);
	void (*lost)(struct weft_rel_conn *rel);
};

/* It starts, or lies in, a larger structure of its device's. */
struct weft_alt_path {
	const struct weft_alt_path_ops *ops;
	uint64_t due; /* of tend() */
	uint32_t dgram_max; /* of a path of its own; 0 if it follows the carrier's */
	uint32_t credit; /* bytes that it can keep waiting, if more than the carrier */
	bool lossless; /* until it fails, and says so */
	bool no_fallback; /* data waits for it, and never takes the carrier */

	/* The link's. */
	bool probing;
	uint32_t token; /* of the trial */
	uint32_t ack_req_seq; /* the number that the last question has, at least */
	uint32_t first_seq; /* the number of the first datagram that took it */
};

/* The link is up, and has none. It is not taken yet. */
void weft_rel_add_alt_path(struct weft_rel_conn *rel, struct weft_alt_path *alt_path);
/* These two do nothing if it is so already. */
void weft_rel_use_alt_path(struct weft_rel_conn *rel);
void weft_rel_leave_alt_path(struct weft_rel_conn *rel);
/* Has tend() called at @due. */
void weft_rel_set_alt_path_timer(struct weft_rel_conn *rel, uint64_t due);
/* It has room again, after a send that gave -EAGAIN. */
void weft_rel_resume(struct weft_rel_conn *rel);

/* Sends TERMS once, by the carrier. */
void weft_rel_send_alt_params(struct weft_rel_conn *rel, const void *params, size_t len);
/* Sends one of its longest datagrams by the shortcut. The peer's answer leads to proved(). */
void weft_rel_probe_alt_path(struct weft_rel_conn *rel);
/* For tend(): has the peer asked for an ack. Returns whether it has answered since last time. */
bool weft_rel_request_ack(struct weft_rel_conn *rel);

#endif
