/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An alternate path: a route for one connection's datagrams, over verbs or XDP, that bypasses the
 * primary path (the UDP socket) and so the kernel's network stack.
 *
 * Reliability stays above both paths, so a connection can switch at any time without losing data.
 * The primary path keeps the handshake, CLOSE, and every probe of a peer that has not answered. So
 * an alternate path that fails silently is never mistaken for a dead peer.
 *
 * Datagrams from an alternate path reach the endpoint through weft_dgram_ops.receive(), in a batch
 * with via_alt_path set.
 */
#ifndef WEFT_DEV_REL_ALT_PATH_H
#define WEFT_DEV_REL_ALT_PATH_H

#include "base/compiler.h"

/* The longest body of an ALT_PARAMS datagram, in bytes. */
#define WEFT_ALT_PARAMS_MAX 64U

struct weft_rel_conn;

struct weft_alt_path_ops {
	const char *name;
	/*
	 * Same contract as weft_dgram_ops.send(); it must not call back into the connection. A path
	 * with dgram_max 0 may return -ENOTCONN to leave the datagrams to the primary path.
	 */
	int (*send)(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len, size_t stride);
	/* Frees the path. The connection is closing, and has sent its last datagram. */
	void (*close)(struct weft_rel_conn *rel);

	/* The remaining operations are optional. */
	/* Called at alt_path->due. Returns 0, or the error that ends the connection. */
	int (*timer)(struct weft_rel_conn *rel);
	/* Handles the body of an ALT_PARAMS datagram from the peer. */
	void (*params_received)(struct weft_rel_conn *rel, const uint8_t *params, size_t len);
	/*
	 * For a path with its own dgram_max. probe_acked() reports that weft_rel_probe_alt_path()
	 * got through; lost() reports that data keeps being lost.
	 */
	void (*probe_acked)(struct weft_rel_conn *rel);
	void (*lost)(struct weft_rel_conn *rel);
};

/* One connection's alternate path. It is embedded in a structure of its device. */
struct weft_alt_path {
	const struct weft_alt_path_ops *ops;
	uint64_t due; /* when to call timer(), in ns */
	/* Longest datagram on a separate route; 0 if the route is the primary path's. */
	uint32_t dgram_max;
	/* Bytes that the path can queue on receive, if more than the primary path. */
	uint32_t credit;
	bool lossless; /* loses nothing, except in a failure that the device detects */
	bool no_fallback; /* data waits for this path, and never uses the primary path */

	/* The remaining fields belong to dev/rel. */
	bool probing;
	uint32_t token; /* identifies the PROBE of weft_rel_probe_alt_path() */
	uint32_t ack_req_seq; /* the last ack request has this sequence number, or a later one */
	uint32_t first_seq; /* sequence number of the first datagram on this path */
};

/* Gives an established connection its alternate path, without switching to that path yet. */
void weft_rel_add_alt_path(struct weft_rel_conn *rel, struct weft_alt_path *alt_path);
/* Switch data to the alternate path, and back. Each is harmless if repeated. */
void weft_rel_use_alt_path(struct weft_rel_conn *rel);
void weft_rel_leave_alt_path(struct weft_rel_conn *rel);
/* Schedules the path's timer() for @due. */
void weft_rel_set_alt_path_timer(struct weft_rel_conn *rel, uint64_t due);
/* Resumes sending, when the path has room again after its send() returned -EAGAIN. */
void weft_rel_resume(struct weft_rel_conn *rel);

/* Sends one ALT_PARAMS datagram on the primary path, with no retransmission. */
void weft_rel_send_alt_params(struct weft_rel_conn *rel, const void *params, size_t len);
/* Sends a PROBE of maximum length on the alternate path. The peer's answer calls probe_acked(). */
void weft_rel_probe_alt_path(struct weft_rel_conn *rel);
/* For timer(): requests an ack from the peer. Returns true if the previous request was answered. */
bool weft_rel_request_ack(struct weft_rel_conn *rel);

#endif
