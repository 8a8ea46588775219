/* SPDX-License-Identifier: BSD-2-Clause */
/* Each allocation and system call of setting up and connecting fails in turn. */
#include <stdio.h>
#include <stdlib.h>

#include "common/fault_inject.h"
#include "common/node.h"
#include "common/system.h"

#define LEN 20000

static int open_node(struct node *node, const struct fi_info *hints, uint32_t version)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	int ret = fi_getinfo(version, "127.0.0.1", NULL, FI_SOURCE, hints, &node->info);

	if (!ret)
		ret = fi_fabric(node->info->fabric_attr, &node->fabric, NULL);
	if (!ret)
		ret = fi_domain(node->fabric, node->info, &node->domain, NULL);
	if (!ret)
		ret = fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &node->av, NULL);
	if (!ret)
		ret = fi_cq_open(node->domain, &cq, &node->cq, NULL);
	if (!ret)
		ret = fi_endpoint(node->domain, node->info, &node->ep, NULL);
	if (!ret)
		ret = fi_ep_bind(node->ep, &node->av->fid, 0);
	if (!ret)
		ret = fi_ep_bind(node->ep, &node->cq->fid, FI_SEND | FI_RECV);
	return ret ? ret : fi_enable(node->ep);
}

#define CLOSE(object) OK((object) ? fi_close(&(object)->fid) : 0)

static void close_node(const struct node *node)
{
	CLOSE(node->ep);
	CLOSE(node->cq);
	CLOSE(node->av);
	CLOSE(node->domain);
	CLOSE(node->fabric);
	fi_freeinfo(node->info);
}

/*
 * Sends one message, and returns whether it arrived. A send that was posted must complete, and if
 * it succeeds, so must the receive.
 */
static bool send_one_message(const struct node nodes[2], const uint8_t *out, uint8_t *in)
{
	const double deadline = seconds() + WAIT_LIMIT;
	char name[NAME_BYTES];
	size_t len = sizeof(name);
	struct completion comp;
	fi_addr_t peer;
	ssize_t ret;

	OK(fi_getname(&nodes[1].ep->fid, name, &len));
	if (fi_av_insert(nodes[0].av, name, 1, &peer, 0, NULL) != 1 ||
	    fi_trecv(nodes[1].ep, in, LEN, NULL, ANY, 0, 0, in))
		return false;
	while ((ret = tsend_flags(&nodes[0], out, LEN, peer, 0, NULL, FI_MATCH_COMPLETE)) ==
	       -FI_EAGAIN)
		CHECK(seconds() < deadline);
	if (ret)
		return false;
	while (!try_completion(&nodes[0], &comp)) {
		progress(&nodes[1]);
		CHECK(seconds() < deadline);
	}
	if (comp.entry.err)
		return false;
	/* FI_EOVERRUN reports a completion for which there was no memory. */
	comp = next_completion(&nodes[1]);
	CHECK(comp.entry.err == FI_EOVERRUN || (!comp.entry.err && comp.entry.op_context == in));
	CHECK(has_pattern(in, LEN, 1));
	return !comp.entry.err;
}

static bool attempt(const struct fi_info *hints, uint32_t version)
{
	uint8_t *out = pattern(LEN, 1), *in = pattern(LEN, 2);
	struct node nodes[2] = { 0 };
	const bool worked = !open_node(&nodes[0], hints, version) &&
			    !open_node(&nodes[1], hints, version) &&
			    send_one_message(nodes, out, in);

	close_node(&nodes[0]);
	close_node(&nodes[1]);
	free(out);
	free(in);
	return worked;
}

static const char *const keyings[] = { "no key", "keyed", NULL };

TEST_EACH(each_allocation_and_system_call_of_connecting_may_fail, keyings)
{
	const struct setup setup = { .auth_key = variant_has("keyed") ? "a key for two" : NULL };
	struct fi_info *hints;
	size_t fds, failures = 0;

	/*
	 * With verbs and xdp each attempt would take long, and most of their calls are not the
	 * provider's own.
	 */
	without_device("verbs");
	without_device("xdp");
	setenv("FI_LOG_PROV", "none", 1);
	fault_inject_init();
	hints = hints_for(&setup);
	CHECK(attempt(hints, version_for(&setup)));
	fds = count_descriptors();
	for (long number = 1;; number++) {
		const char *failed;
		bool worked;

		fault_inject_start(number);
		worked = attempt(hints, version_for(&setup));
		failed = fault_inject_stop();
		if (count_descriptors() != fds)
			test_fail(__FILE__, __LINE__, "call %ld, of %s, leaves descriptors", number,
				  failed);
		if (!failed) {
			CHECK(worked && failures > 50);
			break;
		}
		failures += !worked;
	}
	fi_freeinfo(hints);
}
