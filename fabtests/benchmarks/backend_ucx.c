/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmark's backend for UCX, over shared memory or, between hosts, over TCP. */
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "benchmarks/backend.h"

#define TRY(call) check((call), #call)

static struct {
	ucp_context_h context;
	ucp_worker_h worker;
	ucp_ep_h *eps;
	size_t pending;
	uint64_t ignore;
	ucp_mem_h memory;
	ucp_ep_h target;
	ucp_rkey_h key;
	uint64_t addr;
	bool unflushed;
} ucx;

static void check(ucs_status_t status, const char *call)
{
	if (status != UCS_OK)
		die("%s: %s", call, ucs_status_string(status));
}

void backend_load(const struct backend_config *needs)
{
	const ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_TAG |
			    (needs->one_sided ? UCP_FEATURE_RMA | UCP_FEATURE_AMO64 : 0)
	};
	ucp_config_t *config;

	if (needs->type != BACKEND_RDM)
		die("UCX has one type of endpoint");
	if (needs->automatic)
		die("UCX has no automatic progress");
	ucx.ignore = needs->ignore;
	TRY(ucp_config_read(NULL, NULL, &config));
	TRY(ucp_config_modify(config, "TLS", needs->interface ? "tcp,self" : "sm,self"));
	if (needs->interface)
		TRY(ucp_config_modify(config, "NET_DEVICES", needs->interface));
	TRY(ucp_init(&params, config, &ucx.context));
	ucp_config_release(config);
}

void backend_open(struct backend_name *name)
{
	const ucp_worker_params_t params = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
					     .thread_mode = UCS_THREAD_MODE_SINGLE };
	ucp_worker_attr_t attr = { .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS };

	TRY(ucp_worker_create(ucx.context, &params, &ucx.worker));
	TRY(ucp_worker_query(ucx.worker, &attr));
	if (attr.address_length > sizeof(name->bytes))
		die("an address of %zu bytes is too long", attr.address_length);
	memcpy(name->bytes, attr.address, attr.address_length);
	ucp_worker_release_address(ucx.worker, attr.address);
}

void backend_connect(const struct backend_name *names, int count)
{
	ucx.eps = calloc((size_t)count, sizeof(ucp_ep_h));
	if (!ucx.eps)
		die("out of memory");
	for (int i = 0; i < count; i++) {
		const ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
						 .address = (const void *)names[i].bytes };

		TRY(ucp_ep_create(ucx.worker, &params, &ucx.eps[i]));
	}
}

void backend_close(void)
{
	if (ucx.key)
		ucp_rkey_destroy(ucx.key);
	ucp_worker_destroy(ucx.worker);
	if (ucx.memory)
		TRY(ucp_mem_unmap(ucx.context, ucx.memory));
	ucp_cleanup(ucx.context);
	free(ucx.eps);
}

void backend_progress(void)
{
	ucp_worker_progress(ucx.worker);
}

static void sent(void *request, ucs_status_t status, void *unused)
{
	check(status, "an operation");
	ucp_request_free(request);
	ucx.pending--;
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
		     void *unused)
{
	sent(request, status, NULL);
}

static void started(ucs_status_ptr_t request, const char *call)
{
	if (UCS_PTR_IS_ERR(request))
		check(UCS_PTR_STATUS(request), call);
	ucx.pending += request != NULL;
}

static const ucp_request_param_t when_sent = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
					       .cb.send = sent };

void backend_send(int peer, const void *buf, size_t len, uint64_t tag)
{
	started(ucp_tag_send_nbx(ucx.eps[peer], buf, len, tag, &when_sent), "ucp_tag_send_nbx");
}

void backend_recv(void *buf, size_t len, uint64_t tag)
{
	static const ucp_request_param_t param = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
						   .cb.recv = received };

	started(ucp_tag_recv_nbx(ucx.worker, buf, len, tag, ~ucx.ignore, &param),
		"ucp_tag_recv_nbx");
}

/*
 * Registers the program's own memory, as the libfabric backend does. Memory that UCX allocates
 * itself could be mapped by peers.
 */
void backend_register(void *buf, size_t len, struct backend_key *keys, size_t count)
{
	const ucp_mem_map_params_t params = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
							    UCP_MEM_MAP_PARAM_FIELD_LENGTH,
					      .address = buf,
					      .length = len };
	size_t packed_len;
	void *packed;

	TRY(ucp_mem_map(ucx.context, &params, &ucx.memory));
	TRY(ucp_rkey_pack(ucx.context, ucx.memory, &packed, &packed_len));
	if (count != 1 || packed_len > sizeof(keys->bytes))
		die("UCX is measured with one region, whose key is short");
	keys->addr = (uintptr_t)buf;
	memcpy(keys->bytes, packed, packed_len);
	ucp_rkey_buffer_release(packed);
}

void backend_import_keys(int peer, const struct backend_key *keys, size_t count)
{
	ucx.target = ucx.eps[peer];
	ucx.addr = keys->addr;
	TRY(ucp_ep_rkey_unpack(ucx.target, keys->bytes, &ucx.key));
}

void backend_write(size_t region, size_t offset, const void *buf, size_t len)
{
	started(ucp_put_nbx(ucx.target, buf, len, ucx.addr + offset, ucx.key, &when_sent),
		"ucp_put_nbx");
	ucx.unflushed = true;
}

void backend_read(size_t region, size_t offset, void *buf, size_t len)
{
	started(ucp_get_nbx(ucx.target, buf, len, ucx.addr + offset, ucx.key, &when_sent),
		"ucp_get_nbx");
}

void backend_fetch_add(size_t region, const uint64_t *operand, uint64_t *result)
{
	ucp_request_param_t param = when_sent;

	param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
	param.datatype = ucp_dt_make_contig(sizeof(*operand));
	param.reply_buffer = result;
	started(ucp_atomic_op_nbx(ucx.target, UCP_ATOMIC_OP_ADD, operand, 1, ucx.addr, ucx.key,
				  &param),
		"ucp_atomic_op_nbx");
}

bool backend_keyed(void)
{
	die("only weft reports whether it has a key");
}

size_t backend_pending(void)
{
	return ucx.pending;
}

void backend_wait(void)
{
	if (ucx.unflushed)
		started(ucp_ep_flush_nbx(ucx.target, &when_sent), "ucp_ep_flush_nbx");
	ucx.unflushed = false;
	while (ucx.pending)
		backend_progress();
}
