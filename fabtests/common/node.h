/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A node is one endpoint with its fabric, domain, address vector and completion queue. These are
 * checked ways to use one: any failure ends the test.
 */
#ifndef WEFT_COMMON_NODE_H
#define WEFT_COMMON_NODE_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "common/harness.h"

#define ANY FI_ADDR_UNSPEC
/* How many seconds a test waits for something that must happen. It is no measure of speed. */
#define WAIT_LIMIT 60.0
#define WAIT_LIMIT_MS ((int)WAIT_LIMIT * 1000)

/* FI_EP_SOCK_STREAM and FI_EP_SOCK_DGRAM, which the headers of libfabric 1.22 and 2.x lack. */
#define EP_SOCK_STREAM ((enum fi_ep_type)4)
#define EP_SOCK_DGRAM ((enum fi_ep_type)5)

/* How to open a node. All zeros give an endpoint as MPI would open it. */
struct setup {
	uint64_t caps; /* added to FI_MSG, FI_TAGGED, FI_DIRECTED_RECV and FI_SOURCE */
	uint32_t version;
	enum fi_ep_type type;
	uint32_t addr_format;
	int mr_mode;
	const char *node;
	const char *service;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_av_type av_type;
	const char *av_name;
	uint64_t av_flags;
	struct fi_cq_attr cq;
	uint64_t bind_flags;
	uint64_t tx_flags;
	uint64_t order;
	uint32_t tclass;
	uint32_t domain_tclass;
	const char *auth_key; /* the domain's authorization key, as text */
	const char *ep_auth_key;
	uint16_t partition; /* PKey, chosen through the domain's name */
	uint16_t ep_partition; /* PKey, set with fi_setopt() on the first endpoint */
	bool av_keys; /* ask for FI_AV_AUTH_KEY */
	bool disabled;
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

/* A completion, successful or not. */
struct completion {
	struct fi_cq_err_entry entry;
	uint64_t newer[8]; /* room for the fields that later versions of libfabric add to @entry */
	fi_addr_t source;
};

struct fi_info *hints_for(const struct setup *setup);
/* Returns the API version to pass to fi_getinfo() for @setup. */
uint32_t version_for(const struct setup *setup);
/* Whether @type is a socket type, whose endpoints have only FI_MSG and bind no completion queue. */
bool is_socket(enum fi_ep_type type);
/* Makes libfabric load the provider now, and opens nothing. */
void load_provider(void);
/* Opens a node, and puts its endpoint's name on the board. @given may be NULL. */
struct node node_open(const struct setup *given);
void node_close(struct node *node);
/*
 * Keeps a node that stays open at exit reachable for the leak checker. One node for each process.
 */
void node_leave_open(const struct node *node);
/* Adds an enabled endpoint that shares the node's address vector and queue. */
struct fid_ep *node_add_ep(const struct node *node);

fi_addr_t insert_rank(const struct node *node, int other);
fi_addr_t insert_ep(const struct node *node, struct fid_ep *ep);
/* Called by the whole team: opens a node and inserts every rank, so that an fi_addr_t is a rank. */
struct node team_join(const struct setup *setup);
/* Forks a team of @size, and returns this rank's node from team_join(). */
struct node team_open(int size, const struct setup *setup);
/* Waits at a barrier for the whole team, and closes the node. */
void team_close(struct node *node);

/* Opens another completion queue, of the format that next_completion() reads. */
struct fid_cq *cq_open(const struct node *node);
/*
 * Returns a copy of @node with another endpoint and queue, to pass to the functions that take a
 * node.
 */
struct node node_view(const struct node *node, struct fid_ep *ep, struct fid_cq *cq);

/* Repeats @call while it returns -FI_EAGAIN, driving progress. It must then return 0. */
#define POST(node, call) \
	do { \
		ssize_t posted; \
		while ((posted = (call)) == -FI_EAGAIN) \
			progress(node); \
		test_equal(posted, 0, #call, __FILE__, __LINE__); \
	} while (0)

/* Drives progress once, and consumes no completion. */
void progress(const struct node *node);
/* Drives progress for @duration seconds. */
void progress_for(const struct node *node, double duration);
/*
 * As meet(), but drives progress while waiting. Afterwards, the results of the peer's completed RMA
 * operations can be read from local memory.
 */
void meet_with_progress(const struct node *node, int other);
bool try_completion(const struct node *node, struct completion *comp);
struct completion next_completion(const struct node *node);

/* Waits for the next completion, which must be for @context, with @error (0 or positive). */
struct completion expect_at(const struct node *node, const void *context, int error,
			    const char *file, int line);
#define EXPECT(node, context, error) expect_at(node, context, error, __FILE__, __LINE__)
/* Checks that the error completion just read names @peer, in its err_data and in its text. */
void check_error_names_peer(const struct node *node, const struct completion *comp, fi_addr_t peer);
/* Checks that no completion arrives for about 30 ms. */
void expect_quiet_at(const struct node *node, const char *file, int line);
#define EXPECT_QUIET(node) expect_quiet_at(node, __FILE__, __LINE__)

/*
 * Block in fi_cq_sread(), or in poll() after fi_trywait(), until the next completion, which must be
 * a successful one for @context.
 */
void sleep_in_sread(const struct node *node, const void *context);
void sleep_in_poll(const struct node *node, const void *context);

/*
 * A pattern is bytes that depend on @seed and on their offset. pattern() allocates one, to be freed
 * with free(); fill() writes one; has_pattern() compares with one.
 */
uint8_t *pattern(size_t len, uint64_t seed);
void fill(uint8_t *buf, size_t len, uint64_t seed);
bool has_pattern(const uint8_t *buf, size_t len, uint64_t seed);

/* Send or receive one tagged message whose payload is the pattern of @tag, and wait for it. */
void send_pattern(const struct node *node, fi_addr_t to, size_t len, uint64_t tag);
void recv_pattern(const struct node *node, fi_addr_t from, size_t len, uint64_t tag);
/*
 * Two peers both call this, to swap empty messages. Afterwards they are connected, and each has
 * received all that the other sent before.
 */
void exchange(const struct node *node, fi_addr_t with);

/* fi_tsendmsg() and fi_trecvmsg() for one buffer. The send's CQ data is ~@tag. */
ssize_t tsend_flags(const struct node *node, const void *buf, size_t len, fi_addr_t to,
		    uint64_t tag, void *context, uint64_t flags);
ssize_t trecv_flags(const struct node *node, void *buf, size_t len, fi_addr_t from, uint64_t tag,
		    void *context, uint64_t flags);
/* Repeats an FI_PEEK until a matching message has arrived, and returns the peek's completion. */
struct completion await_arrival(const struct node *node, fi_addr_t from, uint64_t tag);

#endif
