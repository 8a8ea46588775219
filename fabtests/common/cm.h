/* SPDX-License-Identifier: BSD-2-Clause */
/* One end of connections, and checked ways to make them. Any failure ends the test. */
#ifndef WEFT_COMMON_CM_H
#define WEFT_COMMON_CM_H

#include "common/node.h"

#define CM_DATA_MAX 256

struct cm_node {
	struct node node; /* with no address vector, and at first no endpoint */
	struct fid_eq *eq;
	struct fid_pep *pep;
};

struct cm_event {
	struct fid *fid;
	struct fi_info *info;
	uint8_t data[CM_DATA_MAX + 1];
	size_t len; /* of the data */
};

/* @given may be NULL. The type is FI_EP_MSG, unless it names EP_SOCK_STREAM. */
struct cm_node cm_open(const struct setup *given);
void cm_close(struct cm_node *cm);
/* Puts the listener's name on the board. */
void cm_listen(struct cm_node *cm);
/* An endpoint that is bound to the end's queues. @info may be a request's, and is then freed. */
struct fid_ep *cm_add_ep(const struct cm_node *cm, struct fi_info *info);
/* These two wait until the connection stands. */
struct fid_ep *cm_connect(const struct cm_node *cm, int listener);
struct fid_ep *cm_accept(const struct cm_node *cm);
/* For a team of two: rank 0 listens, and each has its endpoint in node.ep. */
struct cm_node cm_connect_pair(const struct setup *setup);

/* The next event must be of @type, and about @fid. */
struct cm_event expect_event_at(const struct cm_node *cm, uint32_t type, const struct fid *fid,
				const char *file, int line);
#define EXPECT_EVENT(cm, type, fid) expect_event_at(cm, type, fid, __FILE__, __LINE__)
/* The next must be an error about @ep. Its data lasts until the one after. */
struct fi_eq_err_entry next_eq_error(const struct cm_node *cm, const struct fid_ep *ep);
bool has_no_event(const struct cm_node *cm);

#endif
