/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmark's backend for any libfabric provider. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/ofi.h"

#define BATCH 32
/* FI_PROGRESS_CONTROL_UNIFIED, which lets newer providers drop their last locks. */
#define CONTROL_UNIFIED ((enum fi_progress)3)
#define CONNECT_MS 10000

struct region {
	uint64_t addr;
	uint64_t key;
};

static struct {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct backend_name name;
	fi_addr_t *addrs;
	bool untagged;
	uint64_t ignore;
	enum fi_wait_obj wait_obj;
	size_t inject_size;
	size_t pending;
	size_t contexts_used;
	struct fi_context2 *contexts;
	struct fid_mr **mrs;
	size_t mr_count;
	fi_addr_t target;
	struct region *regions;
} ofi;

void backend_load(const struct backend_config *needs)
{
	static const enum fi_ep_type types[] = {
		[BACKEND_RDM] = FI_EP_RDM, [BACKEND_MSG] = FI_EP_MSG, [BACKEND_DGRAM] = FI_EP_DGRAM
	};
	struct fi_info *hints = fi_allocinfo();

	ofi.ignore = needs->ignore;
	ofi.contexts = calloc(BACKEND_PENDING_MAX, sizeof(*ofi.contexts));
	if (!hints || !ofi.contexts)
		die("out of memory");
	ofi.untagged = needs->type == BACKEND_DGRAM;
	ofi.wait_obj = needs->sleeps ? FI_WAIT_UNSPEC : FI_WAIT_NONE;
	hints->caps = (ofi.untagged ? FI_MSG : FI_TAGGED) |
		      (needs->one_sided ? FI_RMA | FI_ATOMIC : 0);
	hints->tx_attr->op_flags = needs->delivered ? FI_DELIVERY_COMPLETE : 0;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = types[needs->type];
	hints->tx_attr->msg_order = ofi.untagged ? 0 : FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = needs->automatic ? FI_PROGRESS_AUTO :
							       FI_PROGRESS_MANUAL;
	if (FI_MAJOR(fi_version()) >= 2 && strcmp(needs->provider, "sockets") != 0)
		hints->domain_attr->control_progress = CONTROL_UNIFIED;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(needs->provider);
	/*
	 * The shm provider would take the address as its name, and verbs accepts only its
	 * adapter's.
	 */
	if (strcmp(needs->provider, "shm") != 0 && !strstr(needs->provider, "verbs"))
		TRY(fi_getinfo(fi_version(), needs->address, NULL, FI_SOURCE, hints, &ofi.info));
	else
		TRY(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &ofi.info));
	fi_freeinfo(hints);
	ofi.inject_size = ofi.info->tx_attr->inject_size;
}

static void open_ep(struct fi_info *info)
{
	TRY(fi_endpoint(ofi.domain, info, &ofi.ep, NULL));
	TRY(fi_ep_bind(ofi.ep, ofi.eq ? &ofi.eq->fid : &ofi.av->fid, 0));
	TRY(fi_ep_bind(ofi.ep, &ofi.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ofi.ep));
}

static void listen_for_peer(void)
{
	TRY(fi_eq_open(ofi.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &ofi.eq,
		       NULL));
	TRY(fi_passive_ep(ofi.fabric, ofi.info, &ofi.pep, NULL));
	TRY(fi_pep_bind(ofi.pep, &ofi.eq->fid, 0));
	TRY(fi_listen(ofi.pep));
}

void backend_open(struct backend_name *name)
{
	struct fi_av_attr av_attr = { .type = FI_AV_UNSPEC };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = ofi.wait_obj };
	size_t len = sizeof(name->bytes);

	TRY(fi_fabric(ofi.info->fabric_attr, &ofi.fabric, NULL));
	TRY(fi_domain(ofi.fabric, ofi.info, &ofi.domain, NULL));
	TRY(fi_av_open(ofi.domain, &av_attr, &ofi.av, NULL));
	TRY(fi_cq_open(ofi.domain, &cq_attr, &ofi.cq, NULL));
	if (ofi.info->ep_attr->type == FI_EP_MSG)
		listen_for_peer();
	else
		open_ep(ofi.info);
	TRY(fi_getname(ofi.pep ? &ofi.pep->fid : &ofi.ep->fid, ofi.name.bytes, &len));
	*name = ofi.name;
}

static struct fi_info *await(uint32_t expected)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	TRY(fi_eq_sread(ofi.eq, &event, &entry, sizeof(entry), CONNECT_MS, 0));
	if (event != expected)
		die("event %u came in place of %u", event, expected);
	return entry.info;
}

/* Both processes listen, but only the second connects, to the name @first. */
static void connect_pair(const struct backend_name *first)
{
	if (memcmp(first, &ofi.name, sizeof(*first)) != 0) {
		open_ep(ofi.info);
		TRY(fi_connect(ofi.ep, first->bytes, NULL, 0));
	} else {
		struct fi_info *request = await(FI_CONNREQ);

		open_ep(request);
		TRY(fi_accept(ofi.ep, NULL, 0));
		fi_freeinfo(request);
	}
	await(FI_CONNECTED);
}

void backend_connect(const struct backend_name *names, int count)
{
	ofi.addrs = calloc((size_t)count, sizeof(*ofi.addrs));
	if (!ofi.addrs)
		die("out of memory");
	if (ofi.pep) {
		connect_pair(names);
		return;
	}
	for (int i = 0; i < count; i++) {
		if (fi_av_insert(ofi.av, names[i].bytes, 1, &ofi.addrs[i], 0, NULL) != 1)
			die("cannot insert the address of process %d", i);
	}
}

void backend_close(void)
{
	TRY(fi_close(&ofi.ep->fid));
	if (ofi.pep) {
		TRY(fi_close(&ofi.pep->fid));
		TRY(fi_close(&ofi.eq->fid));
	}
	for (size_t i = 0; i < ofi.mr_count; i++)
		TRY(fi_close(&ofi.mrs[i]->fid));
	TRY(fi_close(&ofi.cq->fid));
	TRY(fi_close(&ofi.av->fid));
	TRY(fi_close(&ofi.domain->fid));
	TRY(fi_close(&ofi.fabric->fid));
	fi_freeinfo(ofi.info);
	free(ofi.regions);
	free(ofi.mrs);
	free(ofi.addrs);
	free(ofi.contexts);
}

static void fail_with_cq_error(void)
{
	/* The library's error entry may be longer than the one in these headers. */
	struct fi_cq_err_entry error[2] = { 0 };

	TRY(fi_cq_readerr(ofi.cq, error, 0));
	die("an operation failed: %s", fi_strerror(error->err));
}

/* @ret is the result of reading the completion queue. */
static void count_completions(ssize_t ret)
{
	if (ret > 0)
		ofi.pending -= (size_t)ret;
	else if (ret != -FI_EAGAIN && ret != -FI_EINTR)
		fail_with_cq_error();
}

void backend_progress(void)
{
	struct fi_cq_tagged_entry entries[BATCH];

	count_completions(fi_cq_read(ofi.cq, entries, BATCH));
}

void backend_sleep(int milliseconds)
{
	struct fi_cq_tagged_entry entries[BATCH];

	count_completions(fi_cq_sread(ofi.cq, entries, BATCH, NULL, milliseconds));
}

void *backend_context(void)
{
	ofi.pending++;
	return &ofi.contexts[ofi.contexts_used++ % BACKEND_PENDING_MAX];
}

struct backend_ofi backend_ofi(void)
{
	return (struct backend_ofi){ ofi.info, ofi.domain, ofi.av, ofi.ep, ofi.addrs };
}

void backend_send(int peer, const void *buf, size_t len, uint64_t tag)
{
	const fi_addr_t to = ofi.addrs[peer];

	if (len <= ofi.inject_size) {
		POST(ofi.untagged ? fi_inject(ofi.ep, buf, len, to) :
				    fi_tinject(ofi.ep, buf, len, to, tag));
	} else {
		void *context = backend_context();

		POST(ofi.untagged ? fi_send(ofi.ep, buf, len, NULL, to, context) :
				    fi_tsend(ofi.ep, buf, len, NULL, to, tag, context));
	}
}

void backend_recv(void *buf, size_t len, uint64_t tag)
{
	void *context = backend_context();

	if (ofi.untagged)
		TRY(fi_recv(ofi.ep, buf, len, NULL, FI_ADDR_UNSPEC, context));
	else
		TRY(fi_trecv(ofi.ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, ofi.ignore, context));
}

void backend_register(void *buf, size_t len, struct backend_key *keys, size_t count)
{
	ofi.mrs = calloc(count, sizeof(struct fid_mr *));
	if (!ofi.mrs)
		die("out of memory");
	for (size_t i = 0; i < count; i++, ofi.mr_count++) {
		uint64_t key;

		TRY(fi_mr_reg(ofi.domain, buf, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, i, 0,
			      &ofi.mrs[i], NULL));
		key = fi_mr_key(ofi.mrs[i]);
		memcpy(keys[i].bytes, &key, sizeof(key));
		keys[i].addr = ofi.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buf :
										  0;
	}
}

void backend_import_keys(int peer, const struct backend_key *keys, size_t count)
{
	ofi.target = ofi.addrs[peer];
	ofi.regions = calloc(count, sizeof(*ofi.regions));
	if (!ofi.regions)
		die("out of memory");
	for (size_t i = 0; i < count; i++) {
		ofi.regions[i].addr = keys[i].addr;
		memcpy(&ofi.regions[i].key, keys[i].bytes, sizeof(uint64_t));
	}
}

void backend_write(size_t region, size_t offset, const void *buf, size_t len)
{
	const struct region *to = &ofi.regions[region];
	void *context = backend_context();

	POST(fi_write(ofi.ep, buf, len, NULL, ofi.target, to->addr + offset, to->key, context));
}

void backend_read(size_t region, size_t offset, void *buf, size_t len)
{
	const struct region *from = &ofi.regions[region];
	void *context = backend_context();

	POST(fi_read(ofi.ep, buf, len, NULL, ofi.target, from->addr + offset, from->key, context));
}

void backend_fetch_add(size_t region, const uint64_t *operand, uint64_t *result)
{
	const struct region *at = &ofi.regions[region];
	void *context = backend_context();

	POST(fi_fetch_atomic(ofi.ep, operand, 1, NULL, result, NULL, ofi.target, at->addr, at->key,
			     FI_UINT64, FI_SUM, context));
}

struct key_stats {
	bool keyed;
	size_t connections;
};

static int record_ep(const struct fi_weft_ep_stat *ep, void *context)
{
	struct key_stats *key_stats = context;

	key_stats->keyed = ep->flags & FI_WEFT_EP_KEYED;
	return 0;
}

static int record_peer(const struct fi_weft_peer_stat *peer, void *context)
{
	struct key_stats *key_stats = context;

	key_stats->connections += *peer->device != '\0';
	if (*peer->device && strcmp(peer->device, "shm") != 0 &&
	    key_stats->keyed != (peer->keys_used > 0))
		die("the connection to %s is %s", peer->address,
		    key_stats->keyed ? "not encrypted" : "encrypted without a key");
	return 0;
}

bool backend_keyed(void)
{
	static const struct fi_weft_stat_calls calls = { sizeof(calls), record_ep, record_peer,
							 NULL };
	struct key_stats key_stats = { 0 };
	struct fi_weft_ops_fabric *ops;

	if (strcmp(ofi.info->fabric_attr->prov_name, "weft") != 0)
		die("only weft reports whether it has a key");
	TRY(fi_open_ops(&ofi.fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	TRY(ops->stat(ofi.fabric, 0, &calls, &key_stats));
	if (!key_stats.connections)
		die("no connection is up");
	return key_stats.keyed;
}

size_t backend_pending(void)
{
	return ofi.pending;
}

void backend_wait(void)
{
	while (ofi.pending)
		backend_progress();
	ofi.contexts_used = 0;
}
