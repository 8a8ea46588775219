/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/fabric/queue.h"

#include <stdio.h>
#include <stdlib.h>

#include "ipd/address.h"
#include "provider.h"

#define RECEIVES 32
#define COMPLETIONS 64
#define JOIN_MS 5000

int queue_getinfo(bool control, const struct ip_port *ip_port, struct fi_info **info)
{
	struct fi_info *hints = provider_hints();
	char node[ADDR_TEXT_MAX], service[sizeof("65535")];
	int ret;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_MSG | (control ? FI_MULTICAST | FI_SOURCE | FI_SOURCE_ERR : 0);
	hints->addr_format = FI_SOCKADDR;
	hints->ep_attr->type = FI_EP_DGRAM;
	hints->ep_attr->max_msg_size = MESSAGE_MAX;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	/* The address goes in node and service: libfabric 1.17 would clear a port in the hints. */
	snprintf(service, sizeof(service), "%u", ip_port ? ip_port->port : 0);
	ret = ip_port ? fi_getinfo(API_VERSION, ip_text(&ip_port->ip, node), service,
				   FI_SOURCE | FI_NUMERICHOST, hints, info) :
			fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return ret;
}

#define CLOSE(object) \
	do { \
		if (object) \
			fi_close(&(object)->fid); \
		(object) = NULL; \
	} while (0)

int queue_open(struct queue *queue, struct fid_fabric *fabric, bool control)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD };
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_info *info = NULL;
	int ret = queue_getinfo(control, NULL, &info);

	*queue = (struct queue){ .fabric = fabric };
	STAILQ_INIT(&queue->received);
	if (!ret && !tx_queue_init(&queue->tx_queue))
		ret = -FI_ENOMEM;
	if (!ret)
		ret = fi_domain(fabric, info, &queue->domain, NULL);
	if (!ret)
		ret = fi_cq_open(queue->domain, &cq, &queue->cq, NULL);
	if (!ret)
		ret = fi_control(&queue->cq->fid, FI_GETWAIT, &queue->fd);
	if (!ret && control)
		ret = fi_eq_open(fabric, &eq, &queue->eq, NULL);
	fi_freeinfo(info);
	if (ret)
		queue_close(queue);
	return ret;
}

void queue_close(struct queue *queue)
{
	CLOSE(queue->eq);
	CLOSE(queue->cq);
	CLOSE(queue->domain);
	tx_queue_fini(&queue->tx_queue);
}

static int post(struct rx_buf *rx_buf)
{
	return (int)fi_recv(rx_buf->endpoint->ep, rx_buf->bytes, sizeof(rx_buf->bytes), NULL,
			    FI_ADDR_UNSPEC, rx_buf);
}

static void add_received(struct queue *queue, struct rx_buf *rx_buf, size_t len,
			 const union sockaddr_any *from)
{
	rx_buf->len = len;
	rx_buf->from = from ? ip_port_of(from) : (struct ip_port){ 0 };
	STAILQ_INSERT_TAIL(&queue->received, rx_buf, entry);
}

/*
 * Reads one CQ error, and returns false if there is none. With FI_SOURCE_ERR, a message from a
 * sender that is not in the address vector completes as an error that carries its address.
 */
static bool take_error(struct queue *queue)
{
	union sockaddr_any from = { 0 };
	struct fi_cq_err_entry error = { .err_data = &from, .err_data_size = sizeof(from) };

	if (fi_cq_readerr(queue->cq, &error, 0) != 1)
		return false;
	if (!error.op_context)
		return true;
	if (!(error.flags & FI_RECV))
		tx_queue_complete(&queue->tx_queue, error.op_context, error.err);
	else if (error.err == FI_EADDRNOTAVAIL)
		add_received(queue, error.op_context, error.len, &from);
	else
		add_received(queue, error.op_context, 0, NULL);
	return true;
}

static bool take_completions(struct queue *queue)
{
	struct fi_cq_msg_entry entries[COMPLETIONS];
	fi_addr_t sources[COMPLETIONS];
	const ssize_t count = fi_cq_readfrom(queue->cq, entries, COMPLETIONS, sources);
	size_t errors = 0;

	for (ssize_t i = 0; i < count; i++) {
		struct rx_buf *rx_buf = entries[i].op_context;
		size_t len = sizeof(union sockaddr_any);
		union sockaddr_any from;

		if (!(entries[i].flags & FI_RECV))
			tx_queue_complete(&queue->tx_queue, entries[i].op_context, 0);
		else if (queue->eq && rx_buf->endpoint->av &&
			 !fi_av_lookup(rx_buf->endpoint->av, sources[i], &from, &len))
			add_received(queue, rx_buf, entries[i].len, &from);
		else
			add_received(queue, rx_buf, entries[i].len, NULL);
	}
	while (count == -FI_EAVAIL && errors < COMPLETIONS && take_error(queue))
		errors++;
	return count > 0 || errors;
}

bool queue_poll(struct queue *queue)
{
	const bool completed = take_completions(queue);

	return tx_queue_progress(&queue->tx_queue) || completed || !STAILQ_EMPTY(&queue->received);
}

void queue_repost(struct queue *queue)
{
	struct rx_buf *rx_buf;

	STAILQ_FOREACH(rx_buf, &queue->received, entry) {
		if (rx_buf->endpoint->ep)
			post(rx_buf);
	}
	STAILQ_INIT(&queue->received);
}

int queue_trywait(struct queue *queue)
{
	struct fid *cq = &queue->cq->fid;

	return fi_trywait(queue->fabric, &cq, 1) ? 0 : tx_queue_timeout(&queue->tx_queue);
}

void endpoint_init(struct endpoint *endpoint, struct queue *queue, struct net *net)
{
	*endpoint = (struct endpoint){ .queue = queue, .net = net };
	dests_init(&endpoint->dests, &queue->tx_queue, &endpoint->counters);
}

static int open_endpoint(struct endpoint *endpoint, uint16_t pkey, struct fi_info *info)
{
	const struct queue *queue = endpoint->queue;
	struct fi_av_attr av = { .type = FI_AV_TABLE };
	int ret = fi_av_open(queue->domain, &av, &endpoint->av, NULL);

	if (!ret)
		ret = fi_endpoint(queue->domain, info, &endpoint->ep, NULL);
	if (!ret)
		ret = fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_WEFT_OPT_PARTITION, &pkey,
				sizeof(pkey));
	if (!ret)
		ret = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
	if (!ret)
		ret = fi_ep_bind(endpoint->ep, &queue->cq->fid, FI_SEND | FI_RECV);
	if (!ret && queue->eq)
		ret = fi_ep_bind(endpoint->ep, &queue->eq->fid, 0);
	return ret ? ret : fi_enable(endpoint->ep);
}

static int start_receiving(struct endpoint *endpoint)
{
	int ret = 0;

	endpoint->rx_bufs = aligned_alloc(_Alignof(struct rx_buf),
					  RECEIVES * sizeof(struct rx_buf));
	if (!endpoint->rx_bufs)
		return -FI_ENOMEM;
	for (size_t i = 0; i < RECEIVES && !ret; i++) {
		endpoint->rx_bufs[i].endpoint = endpoint;
		ret = post(&endpoint->rx_bufs[i]);
	}
	return ret;
}

int endpoint_open(struct endpoint *endpoint, uint16_t pkey, const struct ip_port *ip_port)
{
	struct fi_info *info = NULL;
	union sockaddr_any name = { 0 };
	size_t len = sizeof(name);
	int ret = queue_getinfo(endpoint->queue->eq, ip_port, &info);

	if (!ret)
		ret = open_endpoint(endpoint, pkey, info);
	if (!ret)
		ret = fi_getname(&endpoint->ep->fid, &name, &len);
	if (!ret)
		ret = start_receiving(endpoint);
	fi_freeinfo(info);
	endpoint->addr = ret ? *ip_port : ip_port_of(&name);
	endpoint->pkey = pkey;
	dests_open(&endpoint->dests, endpoint->ep, endpoint->av);
	if (ret)
		endpoint_close(endpoint);
	return ret;
}

/*
 * Drains the CQ and drops the messages of a closed endpoint; those of other endpoints stay. No
 * receive is posted meanwhile, so the drain terminates.
 */
static void discard_received(const struct endpoint *endpoint)
{
	struct queue *queue = endpoint->queue;
	struct rx_buf *rx_buf, *next;

	while (take_completions(queue))
		continue;
	rx_buf = STAILQ_FIRST(&queue->received);
	STAILQ_INIT(&queue->received);
	for (; rx_buf; rx_buf = next) {
		next = STAILQ_NEXT(rx_buf, entry);
		if (rx_buf->endpoint != endpoint)
			STAILQ_INSERT_TAIL(&queue->received, rx_buf, entry);
	}
}

void endpoint_close(struct endpoint *endpoint)
{
	CLOSE(endpoint->ep);
	CLOSE(endpoint->av);
	discard_received(endpoint);
	dests_close(&endpoint->dests);
	free(endpoint->rx_bufs);
	endpoint->rx_bufs = NULL;
}

/*
 * Waits for the join of @mc. Other events report address changes, and are ignored here because the
 * manager gets those from netlink.
 */
static int await_join(struct fid_eq *eq, const struct fid_mc *mc)
{
	for (;;) {
		struct fi_eq_err_entry error = { 0 };
		struct fi_eq_entry entry;
		uint32_t event;
		ssize_t ret = fi_eq_sread(eq, &event, &entry, sizeof(entry), JOIN_MS, 0);

		if (ret >= 0 && event == FI_JOIN_COMPLETE && entry.fid == &mc->fid)
			return 0;
		if (ret == -FI_EAVAIL)
			ret = fi_eq_readerr(eq, &error, 0);
		if (ret < 0 || error.fid == &mc->fid)
			return ret < 0 ? (int)ret : -error.err;
	}
}

int endpoint_join(struct endpoint *endpoint, const struct ip_port *group, bool full,
		  struct dest **dest)
{
	struct fid_mc *mc = NULL;
	union sockaddr_any name;
	int ret;

	ip_port_to_sockaddr(group, &name);
	ret = fi_join(endpoint->ep, &name, full ? 0 : FI_SEND, &mc, NULL);
	if (!ret)
		ret = await_join(endpoint->queue->eq, mc);
	if (!ret && !(*dest = dest_of_group(&endpoint->dests, mc)))
		ret = -FI_ENOMEM;
	if (ret)
		CLOSE(mc);
	return ret;
}
