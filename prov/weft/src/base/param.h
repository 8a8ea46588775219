/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_WEFT_* environment variables. They are read once, when weft is loaded. */
#ifndef WEFT_BASE_PARAM_H
#define WEFT_BASE_PARAM_H

#include <linux/limits.h>

#include "base/parse.h"

/* The value of an unset parameter that has no default. It lies outside every parameter's range. */
#define WEFT_PARAM_UNSET SIZE_MAX

/*
 * The numeric parameters. One whose range is 0 to 1 is a boolean; one whose name ends in _ms or _us
 * is a time.
 */
/* clang-format off */
#define WEFT_PARAMS(X) /* name, default, min, max, help */ \
	X(eager_max, 65536, 64, 131072, \
	  "Longest message, in bytes, that is sent eagerly; if it is not set, 256K at times over tcp") \
	X(unexpected_max, 16 << 20, 0, (size_t)1 << 40, \
	  "Bytes of unexpected messages that an endpoint keeps before payloads wait at their senders") \
	X(linger_ms, WEFT_PARAM_UNSET, 0, 3600000, \
	  "Longest time, in milliseconds, that closing an endpoint or exiting waits for its sends") \
	X(spin_us, 50, 0, 1000000, \
	  "Time, in microseconds, that a blocking call polls before it sleeps") \
	X(yield_polls, 2048, 0, 1 << 30, \
	  "Empty polls in a row after which the processor is offered to other tasks; 0 means never") \
	X(crowded_hz, 2000, 0, 1 << 30, \
	  "Preemptions a second of one thread from which the host counts as oversubscribed") \
	X(shm_cma, 1, 0, 1, \
	  "Whether long messages may be copied straight between processes by cross-memory attach") \
	X(shm_bulk_areas, 6, 0, 4096, \
	  "Most same-host peers for which an endpoint group uses a 256 KiB bounce buffer") \
	X(timeout_ms, 30000, 0, 1 << 30, \
	  "Time, in milliseconds, after which an unresponsive peer counts as failed; 0 means never") \
	X(rekey, 1 << 22, 16, 1 << 22, \
	  "Datagrams or TCP records that are encrypted under one key before rekeying") \
	X(multicast_hops, 1, 1, 255, "Time to live of datagrams to multicast groups") \
	X(multicast_port, 30583, 1, 65535, "UDP port that carries all multicast groups") \
	X(verbs_extended, 1, 0, 1, \
	  "Whether the ibv_wr calls and extended completion queues are used where an adapter has them") \
	X(verbs_queue_pairs, 4096, 1, 65536, "Most queue pairs of an endpoint; further peers go by udp") \
	X(verbs_rdma_min, 256 << 10, 4096, (size_t)1 << 46, \
	  "Shortest payload, in bytes, that is registered and moved by RDMA rather than copied") \
	X(verbs_receives, 256, 8, 1024, "Receive buffers of 8 KiB that an endpoint posts to its adapter") \
	X(verbs_service_level, 0, 0, 15, "Service level of what the verbs device sends") \
	X(verbs_traffic_class, 0, 0, 255, "Traffic class on the verbs device; DSCP is its high six bits") \
	X(udp_buffer, 4 << 20, 16 << 10, 1 << 29, \
	  "Bytes of socket buffer to ask for in each direction") \
	X(udp_hold_us, 200, 0, 100000, \
	  "Longest time, in microseconds, that a short message waits to be coalesced with others") \
	X(udp_offload, 1, 0, 1, \
	  "Whether UDP segmentation and receive offload (GSO and GRO) are used") \
	X(xdp_busy_poll, 0, 0, 1, \
	  "Whether an empty poll of the xdp device busy-polls the NIC's driver") \
	X(xdp_endpoints, 16, 1, 128, \
	  "Most endpoints that use AF_XDP on one interface at once; any more use the kernel's socket")
/* clang-format on */

#define WEFT_PARAM_FIELD(name, ...) size_t name;

struct weft_params {
	WEFT_PARAMS(WEFT_PARAM_FIELD)
	bool eager_max_set; /* the user has chosen eager_max, so no message beyond it is eager */
};

extern struct weft_params weft_params;

/*
 * Registers and reads all of WEFT_PARAMS. Returns 0, or logs each bad value and returns -FI_EINVAL.
 */
int weft_params_load(void);

struct weft_list_param {
	const char *name;
	const char *help;
	const char *const *choices;
	size_t count;
	const char *unset; /* the default, as shown in the help text */
};

/*
 * Registers and reads a comma-separated list of choices, and stores their indices in @picked.
 * Returns their number, or 0 if the variable is unset; or logs and returns -FI_EINVAL.
 */
int weft_param_load_list(const struct weft_list_param *param, uint8_t *picked);

struct weft_text_param {
	const char *name;
	const char *help;
	const char *accepted;
	bool (*parse)(const char *text);
};

/*
 * Registers a variable with no default, and parses it if it is set and not blank. Returns 0, or
 * logs and returns -FI_EINVAL.
 */
int weft_param_load_text(const struct weft_text_param *param);
/*
 * Like weft_param_load_text(), for a variable that enables a security feature: a blank value is
 * parsed, not treated as unset.
 */
int weft_param_load_strict(const struct weft_text_param *param);

struct weft_path_param {
	const char *name;
	const char *help;
	const char *unset; /* the default path, or NULL */
};

/*
 * Registers and reads a path, and makes it absolute. @path is "" if there is none. Returns 0; or
 * logs and returns -FI_EINVAL if the value is blank or too long.
 */
int weft_param_load_path(const struct weft_path_param *param, char path[PATH_MAX]);

#endif
