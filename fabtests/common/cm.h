/* SPDX-License-Identifier: BSD-2-Clause */
/* Connection management: connected endpoints and listeners. Any failure ends the test. */
#ifndef WEFT_COMMON_CM_H
#define WEFT_COMMON_CM_H

#include "common/node.h"

#define CM_DATA_MAX 256

struct cm_node {
	struct node node; /* has no address vector, and at first no endpoint */
	struct fid_eq *eq;
	struct fid_pep *pep;
};

struct cm_event {
	struct fid *fid;
	struct fi_info *info;
	uint8_t data[CM_DATA_MAX + 1];
	size_t len; /* bytes of private data in @data */
};

/*
 * Opens a domain with its queues. @given may be NULL. The endpoint type is FI_EP_MSG, unless @given
 * asks for EP_SOCK_STREAM.
 */
struct cm_node cm_open(const struct setup *given);
void cm_close(struct cm_node *cm);
/* Opens a passive endpoint, listens, and puts its name on the board. */
void cm_listen(struct cm_node *cm);
/*
 * Opens an endpoint that is bound to the queues of @cm. @info is NULL, or comes from an FI_CONNREQ
 * event and is then freed.
 */
struct fid_ep *cm_add_ep(const struct cm_node *cm, struct fi_info *info);
/* cm_connect() and cm_accept() return a new endpoint once FI_CONNECTED has arrived. */
struct fid_ep *cm_connect(const struct cm_node *cm, int listener);
struct fid_ep *cm_accept(const struct cm_node *cm);
/* Connects a team of two: rank 0 listens and accepts. Each rank's endpoint is in node.ep. */
struct cm_node cm_connect_pair(const struct setup *setup);

/* Waits for the next event, which must be of @type and about @fid. */
struct cm_event expect_event_at(const struct cm_node *cm, uint32_t type, const struct fid *fid,
				const char *file, int line);
#define EXPECT_EVENT(cm, type, fid) expect_event_at(cm, type, fid, __FILE__, __LINE__)
/*
 * Waits for the next event, which must be an error, and about @ep unless that is NULL. The entry's
 * err_data is valid until the next error is read.
 */
struct fi_eq_err_entry next_eq_error(const struct cm_node *cm, const struct fid_ep *ep);
bool has_no_event(const struct cm_node *cm);

#endif
