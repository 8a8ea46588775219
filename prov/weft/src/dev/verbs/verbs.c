/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs device's operations as an alternate device: opening the adapter, and receiving. */
#include "dev/verbs/verbs.h"

#include <sys/epoll.h>

#include "base/alloc.h"
#include "base/large_stack.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/param.h"
#include "dev/registry.h"
#include "dev/verbs/mcast.h"
#include "dev/verbs/rc_conn.h"

/* Most receive slots for a transport that has only one peer. */
#define SINGLE_PEER_RX_SLOTS 64
#define OPEN_RETRY_GAP (500 * WEFT_MS)

static struct weft_verbs *verbs_of(struct weft_alt_dev *alt_dev)
{
	return weft_container(alt_dev, struct weft_verbs, alt_dev);
}

static int epoll_ctl_cq(const struct weft_verbs *verbs, int epoll_fd, int op)
{
	if (epoll_fd < 0 || !verbs->queues.channel)
		return 0;
	return weft_epoll_set(epoll_fd, op, verbs->queues.channel->fd, EPOLLIN,
			      &verbs->transport->udp_event);
}

static void close_adapter(struct weft_verbs *verbs)
{
	/* Keep the serial number, so that later queue pairs do not reuse the ids of these. */
	const uint32_t qp_serial = verbs->queues.qp_serial;

	weft_verbs_dereg_all(verbs);
	epoll_ctl_cq(verbs, verbs->epoll_fd, EPOLL_CTL_DEL);
	weft_cq_srq_close(&verbs->queues);
	weft_pd_ref_close(&verbs->pd_ref);
	verbs->queues.qp_serial = qp_serial;
	verbs->ud_qp = NULL;
	verbs->open = verbs->stale = false;
}

static int open_queues(struct weft_verbs *verbs)
{
	const struct weft_transport *transport = verbs->transport;
	const size_t receives = weft_min(weft_params.verbs_receives,
					 transport->private_data ? SINGLE_PEER_RX_SLOTS : SIZE_MAX);
	const uint32_t qp_serial = verbs->queues.qp_serial;
	const int ret = weft_cq_srq_open(&verbs->queues, &verbs->pd_ref, (uint32_t)receives,
					 transport->unreliable);

	verbs->queues.qp_serial = qp_serial;
	verbs->queues.on_completion = weft_rc_conn_on_completion;
	if (ret)
		return ret;
	if (transport->unreliable && !(verbs->ud_qp = weft_qp_create_ud(&verbs->queues, WEFT_QKEY)))
		return -FI_EIO;
	return epoll_ctl_cq(verbs, verbs->epoll_fd, EPOLL_CTL_ADD);
}

/* Opens the adapter and its queues, and stores the result in verbs->open_error. */
static void open_adapter(void *arg)
{
	struct weft_verbs *verbs = arg;
	const struct weft_ib_hints hints = weft_ib_hints_of(verbs->transport);
	int ret = weft_pd_ref_open(&verbs->pd_ref, verbs->transport, &hints);

	if (!ret)
		ret = open_queues(verbs);
	if (ret == -FI_ENOMEM && ret != verbs->open_error)
		weft_warn(EP_CTRL, "cannot lock memory for the verbs device; raise ulimit -l\n");
	verbs->open_error = ret;
	verbs->open = !ret;
	if (ret) {
		close_adapter(verbs);
		verbs->retry_time = verbs->rel_ep->now + OPEN_RETRY_GAP;
	}
}

int weft_verbs_ensure_open(struct weft_verbs *verbs)
{
	if (verbs->open)
		return verbs->stale ? -FI_EAGAIN : 0;
	/*
	 * libibverbs lists adapters through libnl, which needs more stack than a progress call has.
	 */
	if (!verbs->open_error || verbs->rel_ep->now >= verbs->retry_time)
		weft_with_large_stack(open_adapter, verbs);
	return verbs->open_error;
}

static WEFT_COLD void reset_all(struct weft_verbs *verbs)
{
	weft_list_each(node, &verbs->rc_conns) {
		struct weft_rc_conn *rc = weft_container(node, struct weft_rc_conn, entry);

		if (rc->qp)
			weft_rc_conn_reset(rc, "the adapter or its port has changed");
	}
	if (!verbs->connector.outstanding)
		close_adapter(verbs);
}

static bool verbs_receive(struct weft_alt_dev *alt_dev, struct weft_rx_batch *batch)
{
	struct weft_verbs *verbs = verbs_of(alt_dev);
	struct iovec dgram;

	if (weft_unlikely(verbs->stale))
		reset_all(verbs);
	if (!verbs->open || !weft_cq_srq_receive(&verbs->queues, verbs->rel_ep->now, &dgram))
		return false;
	batch->bytes = dgram.iov_base;
	batch->len = dgram.iov_len;
	batch->from.any.sa_family = AF_UNSPEC;
	batch->error = 0;
	return true;
}

static int verbs_add_conn(struct weft_alt_dev *alt_dev, struct weft_chan *chan,
			  struct weft_rel_conn *rel)
{
	const bool verbs_only = !weft_devices_allow_udp();
	char text[WEFT_ADDR_MAX];

	if (rel->features & WEFT_FEATURE_QUEUE_PAIRS)
		return weft_rc_conn_open(verbs_of(alt_dev), chan, rel);
	if (!verbs_only)
		return 0;
	weft_warn(EP_CTRL, "%s has no verbs device, and FI_WEFT_DEVICES does not allow udp\n",
		  weft_addr_text(&rel->peer, text));
	return -FI_ENODEV;
}

static int verbs_set_epoll(struct weft_alt_dev *alt_dev, int epoll_fd)
{
	struct weft_verbs *verbs = verbs_of(alt_dev);
	const int ret = epoll_ctl_cq(verbs, epoll_fd, EPOLL_CTL_ADD);

	if (ret)
		return ret;
	epoll_ctl_cq(verbs, verbs->epoll_fd, EPOLL_CTL_DEL);
	verbs->epoll_fd = epoll_fd;
	return 0;
}

static bool verbs_arm(struct weft_alt_dev *alt_dev)
{
	struct weft_verbs *verbs = verbs_of(alt_dev);

	if (verbs->stale && !verbs->connector.outstanding)
		return false;
	return !verbs->open || weft_cq_srq_arm(&verbs->queues);
}

static void verbs_control(struct weft_alt_dev *alt_dev)
{
	struct weft_verbs *verbs = verbs_of(alt_dev);
	const struct weft_ib_hints hints = weft_ib_hints_of(verbs->transport);

	if (verbs->open && !weft_pd_ref_check(&verbs->pd_ref, &hints))
		verbs->stale = true;
	weft_rc_conns_reap_connects(verbs);
	if (alt_dev->mcast_ops && verbs->transport->mcast)
		weft_verbs_mcast_control(verbs->transport->mcast);
}

static void verbs_close(struct weft_alt_dev *alt_dev)
{
	struct weft_verbs *verbs = verbs_of(alt_dev);

	weft_connector_wait(&verbs->connector);
	weft_rc_conns_reap_connects(verbs);
	close_adapter(verbs);
	free(verbs);
}

/*
 * A job on one host never needs the adapter, so this only checks that one exists. If verbs is the
 * only network device allowed, it also checks that an adapter port is usable.
 */
static int verbs_open(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		      struct weft_alt_dev **alt_dev)
{
	const bool verbs_only = !weft_devices_allow_udp();
	const struct weft_ib_hints hints = weft_ib_hints_of(transport);
	struct weft_verbs *verbs;
	struct weft_ib_port ib_port;
	const int ret = verbs_only	      ? weft_ib_port_choose(&hints, &ib_port) :
			weft_ib_ports_exist() ? 0 :
						-FI_ENODEV;

	if (ret)
		return ret;
	verbs = weft_alloc_cache_aligned(sizeof(*verbs));
	if (!verbs)
		return -FI_ENOMEM;
	/*
	 * Multicast uses verbs only if udp is not allowed: a group has no handshake that could show
	 * whether all its members have an adapter.
	 */
	verbs->alt_dev = (struct weft_alt_dev){ .ops = weft_verbs_device.alt_dev,
						.features = WEFT_FEATURE_QUEUE_PAIRS,
						.mcast_ops = verbs_only && transport->remote ?
								     &weft_verbs_mcast_ops :
								     NULL };
	verbs->transport = transport;
	verbs->rel_ep = rel_ep;
	verbs->epoll_fd = -1;
	weft_list_init(&verbs->rc_conns);
	weft_list_init(&verbs->mrs);
	weft_connector_init(&verbs->connector, &verbs->pd_ref);
	*alt_dev = &verbs->alt_dev;
	return 0;
}

static int verbs_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context)
{
	return weft_ib_ports_enumerate(&(struct weft_ib_hints){ .addr = addr }, &weft_verbs_device,
				       each, context);
}

static const struct weft_alt_dev_ops ops = {
	.open = verbs_open,
	.close = verbs_close,
	.add_conn = verbs_add_conn,
	.receive = verbs_receive,
	.set_epoll = verbs_set_epoll,
	.arm = verbs_arm,
	.control = verbs_control,
	.enumerate = verbs_enumerate,
};

const struct weft_device weft_verbs_device = { .name = "verbs",
					       .load = weft_ib_port_load_param,
					       .alt_dev = &ops };
