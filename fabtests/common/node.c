/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/node.h"

#include <poll.h>
#include <rdma/fi_ext_weft.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/stack.h"

#define TAG_EXCHANGE 0x7e57000000000000ULL

static void set_auth_key(uint8_t **key, size_t *size, const char *text)
{
	*key = text ? (uint8_t *)strdup(text) : NULL;
	*size = text ? strlen(text) : 0;
}

bool is_socket(enum fi_ep_type type)
{
	return type == EP_SOCK_STREAM || type == EP_SOCK_DGRAM;
}

uint32_t version_for(const struct setup *setup)
{
	if (setup->version)
		return setup->version;
	return is_socket(setup->type) ? FI_VERSION(1, 17) : fi_version();
}

struct fi_info *hints_for(const struct setup *setup)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE | setup->caps;
	if (is_socket(setup->type))
		hints->caps = FI_MSG | setup->caps;
	hints->addr_format = setup->addr_format;
	hints->ep_attr->type = setup->type ? setup->type : FI_EP_RDM;
	hints->tx_attr->op_flags = setup->tx_flags;
	hints->tx_attr->msg_order = setup->order;
	hints->tx_attr->tclass = setup->tclass;
	hints->domain_attr->tclass = setup->domain_tclass;
	hints->domain_attr->mr_mode = setup->mr_mode;
	hints->domain_attr->threading = setup->threading ? setup->threading : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = setup->progress;
	hints->fabric_attr->prov_name = strdup(provider);
	set_auth_key(&hints->domain_attr->auth_key, &hints->domain_attr->auth_key_size,
		     setup->auth_key);
	set_auth_key(&hints->ep_attr->auth_key, &hints->ep_attr->auth_key_size, setup->ep_auth_key);
	if (setup->av_keys)
		hints->domain_attr->auth_key_size = SIZE_MAX;
	if (setup->partition)
		CHECK(asprintf(&hints->domain_attr->name, "weft.%04x", setup->partition) > 0);
	return hints;
}

void load_provider(void)
{
	struct fi_info *info;

	OK(fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
}

static struct fid_ep *open_ep(const struct node *node, uint64_t bind_flags)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &node->av->fid, 0));
	if (!is_socket(node->info->ep_attr->type))
		OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | bind_flags));
	return ep;
}

struct node node_open(const struct setup *given)
{
	const struct setup setup = given ? *given : (struct setup){ 0 };
	struct fi_av_attr av_attr = { .type = setup.av_type,
				      .name = setup.av_name,
				      .flags = setup.av_flags };
	struct fi_cq_attr cq_attr = setup.cq;
	struct fi_info *hints = hints_for(&setup);
	size_t len = NAME_BYTES;
	struct node node;

	if (!cq_attr.format)
		cq_attr.format = FI_CQ_FORMAT_TAGGED;
	OK(fi_getinfo(version_for(&setup), setup.node, setup.service,
		      setup.node || setup.service ? FI_SOURCE : 0, hints, &node.info));
	fi_freeinfo(hints);
	OK(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	measure_stack_of(node.fabric);
	OK(fi_domain(node.fabric, node.info, &node.domain, NULL));
	OK(fi_av_open(node.domain, &av_attr, &node.av, NULL));
	OK(fi_cq_open(node.domain, &cq_attr, &node.cq, NULL));
	node.ep = open_ep(&node, setup.bind_flags);
	if (setup.ep_partition)
		OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_WEFT_OPT_PARTITION,
			     &setup.ep_partition, sizeof(setup.ep_partition)));
	if (!setup.disabled)
		OK(fi_enable(node.ep));
	OK(fi_getname(&node.ep->fid, board->names[rank], &len));
	return node;
}

struct fid_ep *node_add_ep(const struct node *node)
{
	struct fid_ep *ep = open_ep(node, 0);

	OK(fi_enable(ep));
	return ep;
}

void node_leave_open(const struct node *node)
{
	static volatile struct node kept;

	kept = *node;
	CHECK(kept.info);
}

void node_close(struct node *node)
{
	if (node->ep)
		OK(fi_close(&node->ep->fid));
	OK(fi_close(&node->cq->fid));
	OK(fi_close(&node->av->fid));
	OK(fi_close(&node->domain->fid));
	OK(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
}

static fi_addr_t insert_name(const struct node *node, const char *name)
{
	fi_addr_t addr;

	EQUAL(fi_av_insert(node->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

fi_addr_t insert_rank(const struct node *node, int other)
{
	return insert_name(node, board->names[other]);
}

fi_addr_t insert_ep(const struct node *node, struct fid_ep *ep)
{
	char name[NAME_BYTES];
	size_t len = sizeof(name);

	OK(fi_getname(&ep->fid, name, &len));
	return insert_name(node, name);
}

struct node team_join(const struct setup *setup)
{
	const struct node node = node_open(setup);

	barrier();
	for (int other = 0; other < team_size; other++)
		EQUAL(insert_rank(&node, other), other);
	barrier();
	return node;
}

struct node team_open(int size, const struct setup *setup)
{
	team(size);
	return team_join(setup);
}

void team_close(struct node *node)
{
	barrier();
	node_close(node);
}

struct fid_cq *cq_open(const struct node *node)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cq *cq;

	OK(fi_cq_open(node->domain, &attr, &cq, NULL));
	return cq;
}

struct node node_view(const struct node *node, struct fid_ep *ep, struct fid_cq *cq)
{
	return (struct node){ node->info, node->fabric, node->domain, node->av, cq, ep };
}

void progress(const struct node *node)
{
	const ssize_t ret = fi_cq_read(node->cq, NULL, 0);

	CHECK(ret == 0 || ret == -FI_EAGAIN || ret == -FI_EAVAIL);
	share_cpu();
}

void progress_for(const struct node *node, double duration)
{
	const double end = seconds() + duration;

	do
		progress(node);
	while (seconds() < end);
}

static void progress_of(const void *node)
{
	progress(node);
}

void meet_with_progress(const struct node *node, int other)
{
	meet_busily(other, progress_of, node);
}

bool try_completion(const struct node *node, struct completion *comp)
{
	ssize_t ret;

	*comp = (struct completion){ .source = FI_ADDR_NOTAVAIL };
	ret = fi_cq_readfrom(node->cq, &comp->entry, 1, &comp->source);
	if (ret == -FI_EAGAIN) {
		share_cpu();
		return false;
	}
	if (ret == -FI_EAVAIL) {
		ret = fi_cq_readerr(node->cq, &comp->entry, 0);
		/* Another thread has read the error entry first. */
		if (ret == -FI_EAGAIN && node->info->domain_attr->threading == FI_THREAD_SAFE)
			return false;
		CHECK(comp->entry.err > 0);
	}
	EQUAL(ret, 1);
	return true;
}

static struct completion next_at(const struct node *node, const char *file, int line)
{
	const double deadline = seconds() + WAIT_LIMIT;
	struct completion comp;

	while (!try_completion(node, &comp))
		test_check(seconds() < deadline, "a completion comes", file, line);
	return comp;
}

struct completion next_completion(const struct node *node)
{
	return next_at(node, __FILE__, __LINE__);
}

struct completion expect_at(const struct node *node, const void *context, int error,
			    const char *file, int line)
{
	const struct completion comp = next_at(node, file, line);

	test_equal(comp.entry.err, error, "the completion's error", file, line);
	test_check(comp.entry.op_context == context, "the completion's context", file, line);
	return comp;
}

void check_error_names_peer(const struct node *node, const struct completion *comp, fi_addr_t peer)
{
	const struct fi_cq_err_entry *entry = &comp->entry;
	char name[NAME_BYTES], wanted[NAME_BYTES], text[2 * NAME_BYTES];
	size_t len = sizeof(name);

	OK(fi_av_lookup(node->av, peer, name, &len));
	len = sizeof(wanted);
	fi_av_straddr(node->av, name, wanted, &len);
	EQUAL(entry->err_data_size, len);
	CHECK(!strcmp(entry->err_data, wanted));
	CHECK(strstr(fi_cq_strerror(node->cq, entry->prov_errno, entry->err_data, text,
				    sizeof(text)),
		     wanted));
}

void expect_quiet_at(const struct node *node, const char *file, int line)
{
	struct completion comp;

	for (int i = 0; i < 30; i++) {
		test_check(!try_completion(node, &comp), "no completion comes", file, line);
		nap(1e-3);
	}
}

void sleep_in_sread(const struct node *node, const void *context)
{
	struct fi_cq_tagged_entry entry;

	EQUAL(fi_cq_sread(node->cq, &entry, 1, NULL, WAIT_LIMIT_MS), 1);
	CHECK(entry.op_context == context);
}

void sleep_in_poll(const struct node *node, const void *context)
{
	struct pollfd fd = { .events = POLLIN };
	struct fid *fid = &node->cq->fid;
	struct completion comp;

	OK(fi_control(fid, FI_GETWAIT, &fd.fd));
	while (!try_completion(node, &comp)) {
		const int ret = fi_trywait(node->fabric, &fid, 1);

		if (ret)
			EQUAL(ret, -FI_EAGAIN);
		else
			EQUAL(poll(&fd, 1, WAIT_LIMIT_MS), 1);
	}
	CHECK(!comp.entry.err && comp.entry.op_context == context);
}

/*
 * Generates a run of the pattern without sanitizer checks. The sanitizer checks the caller's
 * memcpy() of the whole run, which is far cheaper than checking each word.
 */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void make_words(
	uint64_t *words, size_t offset, size_t len, uint64_t seed)
{
	for (size_t at = offset; at < offset + len; at += sizeof(*words))
		*words++ = (at + 1) * 0x9e3779b97f4a7c15ULL + seed * 0xd1b54a32d192ed03ULL;
}

void fill(uint8_t *buf, size_t len, uint64_t seed)
{
	uint64_t words[512];

	for (size_t at = 0; at < len; at += sizeof(words)) {
		const size_t run = len - at < sizeof(words) ? len - at : sizeof(words);

		make_words(words, at, run, seed);
		memcpy(buf + at, words, run);
	}
}

uint8_t *pattern(size_t len, uint64_t seed)
{
	uint8_t *buf = malloc(len ? len : 1);

	CHECK(buf);
	fill(buf, len, seed);
	return buf;
}

bool has_pattern(const uint8_t *buf, size_t len, uint64_t seed)
{
	uint8_t *wanted = pattern(len, seed);
	const bool same = !memcmp(buf, wanted, len);

	free(wanted);
	return same;
}

void send_pattern(const struct node *node, fi_addr_t to, size_t len, uint64_t tag)
{
	uint8_t *buf = pattern(len, tag);

	POST(node, tsend_flags(node, buf, len, to, tag, buf, FI_COMPLETION));
	EXPECT(node, buf, 0);
	free(buf);
}

void recv_pattern(const struct node *node, fi_addr_t from, size_t len, uint64_t tag)
{
	uint8_t *buf = pattern(len, ~tag);

	POST(node, trecv_flags(node, buf, len, from, tag, buf, FI_COMPLETION));
	EQUAL(EXPECT(node, buf, 0).entry.len, len);
	CHECK(has_pattern(buf, len, tag));
	free(buf);
}

void exchange(const struct node *node, fi_addr_t with)
{
	POST(node, fi_tinject(node->ep, NULL, 0, with, TAG_EXCHANGE));
	recv_pattern(node, with, 0, TAG_EXCHANGE);
}

ssize_t tsend_flags(const struct node *node, const void *buf, size_t len, fi_addr_t to,
		    uint64_t tag, void *context, uint64_t flags)
{
	const struct iovec iov = { (void *)buf, len };
	const struct fi_msg_tagged msg = { &iov, NULL, 1, to, tag, 0, context, ~tag };

	return fi_tsendmsg(node->ep, &msg, flags);
}

ssize_t trecv_flags(const struct node *node, void *buf, size_t len, fi_addr_t from, uint64_t tag,
		    void *context, uint64_t flags)
{
	const struct iovec iov = { buf, len };
	const struct fi_msg_tagged msg = { &iov, NULL, 1, from, tag, 0, context, 0 };

	return fi_trecvmsg(node->ep, &msg, flags);
}

struct completion await_arrival(const struct node *node, fi_addr_t from, uint64_t tag)
{
	const double deadline = seconds() + WAIT_LIMIT;
	struct fi_context context;

	for (;;) {
		struct completion comp;

		OK(trecv_flags(node, NULL, 0, from, tag, &context, FI_PEEK | FI_COMPLETION));
		comp = next_completion(node);
		CHECK(comp.entry.op_context == &context);
		if (!comp.entry.err)
			return comp;
		EQUAL(comp.entry.err, FI_ENOMSG);
		CHECK(seconds() < deadline);
		sched_yield();
	}
}
