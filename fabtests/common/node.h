/* SPDX-License-Identifier: BSD-2-Clause */
/* One endpoint with all that it needs, and checked ways to use it. Any failure ends the test. */
#ifndef WEFT_COMMON_NODE_H
#define WEFT_COMMON_NODE_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "common/harness.h"

#define ANY FI_ADDR_UNSPEC
/* How long a test waits for what must come. It is no measure of speed. */
#define WAIT_LIMIT 60.0
#define WAIT_LIMIT_MS ((int)WAIT_LIMIT * 1000)

/* The headers of 1.22 and 2.x lack these types. */
#define EP_SOCK_STREAM ((enum fi_ep_type)4)
#define EP_SOCK_DGRAM ((enum fi_ep_type)5)

/* Zeros give an endpoint as MPI would open it. */
struct setup {
	uint64_t caps; /* beyond messages, tags, directed receives and sources */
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
	const char *auth_key; /* the domain's, as text */
	const char *ep_auth_key;
	uint16_t partition; /* by the domain's name */
	uint16_t ep_partition; /* by fi_setopt(), for the first endpoint */
	bool av_keys; /* FI_AV_AUTH_KEY */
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

/* A completion, good or bad. */
struct completion {
	struct fi_cq_err_entry entry;
	uint64_t newer[8]; /* what later versions of libfabric add to the entry */
	fi_addr_t source;
};

struct fi_info *hints_for(const struct setup *setup);
/* The version of the API that it asks for. */
uint32_t version_for(const struct setup *setup);
/* Such an endpoint has messages alone, and is bound to no completion queue. */
bool is_socket(enum fi_ep_type type);
/* Has libfabric load the provider now, and opens nothing. */
void load_provider(void);
/* @given may be NULL. The node's name is put on the board. */
struct node node_open(const struct setup *given);
void node_close(struct node *node);
/* For one node of a process that exits with it open: keeps it reachable for the leak checker. */
void node_leave_open(const struct node *node);
/* Adds an enabled endpoint that shares the node's address vector and queue. */
struct fid_ep *node_add_ep(const struct node *node);

fi_addr_t insert_rank(const struct node *node, int other);
fi_addr_t insert_ep(const struct node *node, struct fid_ep *ep);
/* Gives each member of the team a node in which an fi_addr_t is a rank. */
struct node team_join(const struct setup *setup);
/* Forks a team, which then joins. */
struct node team_open(int size, const struct setup *setup);
/* Closes once all members are here. */
void team_close(struct node *node);

/* A further queue, of the format that next() reads. */
struct fid_cq *cq_open(const struct node *node);
/* What the calls that take a node need to use another endpoint and queue of it. */
struct node node_view(const struct node *node, struct fid_ep *ep, struct fid_cq *cq);

/* Repeats a call while it gives -FI_EAGAIN, making progress. */
#define POST(node, call) \
	do { \
		ssize_t posted; \
		while ((posted = (call)) == -FI_EAGAIN) \
			progress(node); \
		test_equal(posted, 0, #call, __FILE__, __LINE__); \
	} while (0)

/* Takes no completion. */
void progress(const struct node *node);
/* Meets @other, making progress. So what a peer did to our memory can be looked at afterwards. */
void meet_with_progress(const struct node *node, int other);
bool try_completion(const struct node *node, struct completion *comp);
struct completion next_completion(const struct node *node);

/* The next completion must be for @context, with @error, which is 0 or positive. */
struct completion expect_at(const struct node *node, const void *context, int error,
			    const char *file, int line);
#define EXPECT(node, context, error) expect_at(node, context, error, __FILE__, __LINE__)
/* The error that was read last must name @peer, in its data and in its text. */
void check_error_names_peer(const struct node *node, const struct completion *comp, fi_addr_t peer);
/* None comes for a little while. */
void expect_quiet_at(const struct node *node, const char *file, int line);
#define EXPECT_QUIET(node) expect_quiet_at(node, __FILE__, __LINE__)

/* Two ways to sleep until the next completion, which must be a good one for @context. */
void sleep_in_sread(const struct node *node, const void *context);
void sleep_in_poll(const struct node *node, const void *context);

/* Bytes that depend on @seed and on their place. They are freed with free(). */
uint8_t *pattern(size_t len, uint64_t seed);
void fill(uint8_t *buf, size_t len, uint64_t seed);
bool has_pattern(const uint8_t *buf, size_t len, uint64_t seed);

/* These wait, and the payload is the pattern of @tag. */
void send_pattern(const struct node *node, fi_addr_t to, size_t len, uint64_t tag);
void recv_pattern(const struct node *node, fi_addr_t from, size_t len, uint64_t tag);
/*
 * Both sides call it. They are connected afterwards, and each has all that the other sent before.
 */
void exchange(const struct node *node, fi_addr_t with);

/* The msg calls, for one buffer. */
ssize_t tsend_flags(const struct node *node, const void *buf, size_t len, fi_addr_t to,
		    uint64_t tag, void *context, uint64_t flags);
ssize_t trecv_flags(const struct node *node, void *buf, size_t len, fi_addr_t from, uint64_t tag,
		    void *context, uint64_t flags);
/* Peeks until the message is there. */
struct completion await_arrival(const struct node *node, fi_addr_t from, uint64_t tag);

#endif
