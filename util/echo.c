/* SPDX-License-Identifier: BSD-2-Clause */
#include "echo.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "log_capture.h"

#define TAG_ECHO 0x7765667470696e00ULL
#define TAG_QUIT (TAG_ECHO + 1)

struct search {
	const char *ep;
	bool inside;
	struct fi_weft_peer_stat found;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Formats a description into echo->errmsg, and returns @error. */
static PRINTF(3) int set_error(struct echo *echo, int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(echo->errmsg, sizeof(echo->errmsg), format, args);
	va_end(args);
	return error;
}

static int checked(struct echo *echo, ssize_t ret, const char *call)
{
	return ret ? set_error(echo, (int)ret, "%s: %s", call, fi_strerror((int)-ret)) : 0;
}

static int get_info(struct echo *echo, const char *host, const char *port, bool listener)
{
	struct fi_info *hints = provider_hints();
	int ret;

	if (!hints)
		return checked(echo, -FI_ENOMEM, "fi_allocinfo");
	hints->caps = FI_TAGGED | FI_SOURCE | (listener ? FI_SOURCE_ERR : 0);
	/*
	 * A listener uses a socket address. With a native address and port 0, it would reject
	 * clients that know only its port.
	 */
	hints->addr_format = listener ? FI_SOCKADDR : FI_ADDR_WEFT;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	ret = fi_getinfo(API_VERSION, host, port, listener ? FI_SOURCE : 0, hints, &echo->info);
	fi_freeinfo(hints);
	if (ret == -FI_ENODATA && host)
		return set_error(echo, ret, "cannot find an address for \"%s\"", host);
	return checked(echo, ret, "fi_getinfo");
}

static int open_objects(struct echo *echo, bool enable)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_av_attr av_attr = { 0 };
	int ret = fi_domain(echo->provider->fabric, echo->info, &echo->domain, NULL);

	if (!ret)
		ret = fi_av_open(echo->domain, &av_attr, &echo->av, NULL);
	if (!ret)
		ret = fi_cq_open(echo->domain, &cq_attr, &echo->cq, NULL);
	if (!ret)
		ret = fi_endpoint(echo->domain, echo->info, &echo->ep, NULL);
	if (!ret)
		ret = fi_ep_bind(echo->ep, &echo->av->fid, 0);
	if (!ret)
		ret = fi_ep_bind(echo->ep, &echo->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!ret && enable)
		ret = fi_enable(echo->ep);
	return checked(echo, ret, "cannot open an endpoint");
}

static void format_addr(const struct echo *echo, const void *addr, char text[FI_WEFT_ADDR_TEXT_LEN])
{
	size_t len = FI_WEFT_ADDR_TEXT_LEN;

	fi_av_straddr(echo->av, addr, text, &len);
}

static int insert_peer(struct echo *echo, const void *addr)
{
	format_addr(echo, addr, echo->peer_name);
	if (fi_av_insert(echo->av, addr, 1, &echo->peer, 0, NULL) == 1)
		return 0;
	return set_error(echo, -FI_EINVAL, "cannot use the address %s", echo->peer_name);
}

/* The echo buffers are not registered, so FI_WEFT_MR_MODE must not turn on FI_MR_LOCAL. */
void echo_prepare(void)
{
	unsetenv("FI_WEFT_MR_MODE");
}

static int set_up(struct echo *echo, const struct provider *provider, const char *host,
		  const char *port, bool listener, int timeout, bool enable)
{
	char name[FI_WEFT_ADDR_LEN], logged[TEXT_MAX];
	size_t len = sizeof(name);
	int ret;

	*echo = (struct echo){ .provider = provider,
			       .timeout = timeout,
			       .out = malloc(ECHO_SIZE_MAX),
			       .in = malloc(ECHO_SIZE_MAX) };
	if (!echo->out || !echo->in)
		return checked(echo, -FI_ENOMEM, "malloc");
	log_capture_begin();
	ret = get_info(echo, host, port, listener);
	if (!ret)
		ret = open_objects(echo, enable);
	log_capture_end(logged);
	if (ret)
		return *logged ? set_error(echo, ret, "%s", logged) : ret;
	ret = checked(echo, fi_getname(&echo->ep->fid, name, &len), "fi_getname");
	if (ret)
		return ret;
	format_addr(echo, name, echo->name);
	return listener ? 0 : insert_peer(echo, echo->info->dest_addr);
}

int echo_open(struct echo *echo, const struct provider *provider, const char *host,
	      const char *port, bool listener, int timeout)
{
	return set_up(echo, provider, host, port, listener, timeout, true);
}

int echo_reserve(struct echo *echo, const struct provider *provider)
{
	return set_up(echo, provider, NULL, NULL, true, 0, false);
}

void echo_close(struct echo *echo)
{
	if (echo->ep)
		fi_close(&echo->ep->fid);
	if (echo->cq)
		fi_close(&echo->cq->fid);
	if (echo->av)
		fi_close(&echo->av->fid);
	if (echo->domain)
		fi_close(&echo->domain->fid);
	fi_freeinfo(echo->info);
	free(echo->in);
	free(echo->out);
}

/*
 * Reads a CQ error. With FI_SOURCE_ERR, a message from an unknown sender completes as an error that
 * carries the sender's address, which is then inserted as the peer.
 */
static int read_cq_error(struct echo *echo, struct fi_cq_tagged_entry *entry)
{
	struct fi_cq_err_entry error = { 0 };
	const ssize_t ret = fi_cq_readerr(echo->cq, &error, 0);

	if (ret < 0)
		return checked(echo, ret, "fi_cq_readerr");
	*entry = (struct fi_cq_tagged_entry){ .flags = error.flags,
					      .len = error.len,
					      .tag = error.tag };
	if (error.err == FI_EADDRNOTAVAIL && (error.flags & FI_RECV) && error.err_data_size)
		return insert_peer(echo, error.err_data);
	return set_error(echo, -error.err, "%s: %s", echo->peer_name,
			 fi_cq_strerror(echo->cq, error.prov_errno, NULL, NULL, 0));
}

/* Waits for one completion. The sender of a received message becomes echo->peer. */
static int complete(struct echo *echo, struct fi_cq_tagged_entry *entry, double deadline)
{
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	ssize_t ret = -FI_EAGAIN;

	for (double left; ret == -FI_EAGAIN && (left = deadline - now()) > 0;)
		ret = fi_cq_sreadfrom(echo->cq, entry, 1, &source, NULL, (int)(left * 1e3) + 1);
	if (ret == -FI_EAVAIL)
		return read_cq_error(echo, entry);
	if (ret == -FI_EAGAIN)
		return set_error(echo, -FI_ETIMEDOUT, "%s: nothing came for %d s",
				 *echo->peer_name ? echo->peer_name : echo->name, echo->timeout);
	if (ret == 1 && (entry->flags & FI_RECV) && source != FI_ADDR_NOTAVAIL)
		echo->peer = source;
	return checked(echo, ret == 1 ? 0 : ret, "fi_cq_sreadfrom");
}

/* At most one receive and one send are outstanding, so posting never returns -FI_EAGAIN. */
static int post_receive(struct echo *echo)
{
	return checked(echo,
		       fi_trecv(echo->ep, echo->in, ECHO_SIZE_MAX, NULL, FI_ADDR_UNSPEC, TAG_ECHO,
				TAG_ECHO ^ TAG_QUIT, NULL),
		       "fi_trecv");
}

static int post_send(struct echo *echo, const void *buf, size_t len, uint64_t tag)
{
	return checked(echo, fi_tsend(echo->ep, buf, len, NULL, echo->peer, tag, NULL), "fi_tsend");
}

/* Waits for the completions in @flags (FI_SEND, FI_RECV). The receive's is stored in @received. */
static int await(struct echo *echo, uint64_t flags, struct fi_cq_tagged_entry *received)
{
	const double deadline = now() + echo->timeout;
	struct fi_cq_tagged_entry entry = { 0 };

	while (flags) {
		const int ret = complete(echo, &entry, deadline);

		if (ret)
			return ret;
		if (entry.flags & FI_RECV)
			*received = entry;
		flags &= ~entry.flags;
	}
	return 0;
}

/* The two buffers alternate, so a receive is posted while the last message is being echoed. */
int echo_serve(struct echo *echo)
{
	struct fi_cq_tagged_entry entry = { 0 };
	int ret = post_receive(echo);

	if (!ret)
		ret = await(echo, FI_RECV, &entry);
	while (!ret && entry.tag != TAG_QUIT) {
		uint8_t *full = echo->in;

		echo->in = echo->out;
		echo->out = full;
		echo->round_trips++;
		ret = post_send(echo, echo->out, entry.len, TAG_ECHO);
		if (!ret)
			ret = post_receive(echo);
		if (!ret)
			ret = await(echo, FI_SEND | FI_RECV, &entry);
	}
	/*
	 * A client that sent the quit message has received its last echo, so ignore a send error.
	 */
	return entry.tag == TAG_QUIT ? 0 : ret;
}

static void fill(uint8_t *buf, size_t len, uint64_t seed)
{
	for (size_t i = 0; i < len; i++) {
		seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
		buf[i] = (uint8_t)(seed >> 56);
	}
}

int echo_round_trip(struct echo *echo, size_t len, double *seconds)
{
	struct fi_cq_tagged_entry entry = { 0 };
	int ret = post_receive(echo);
	double start;

	fill(echo->out, len, ++echo->round_trips);
	memset(echo->in, 0, len);
	start = now();
	if (!ret)
		ret = post_send(echo, echo->out, len, TAG_ECHO);
	if (!ret)
		ret = await(echo, FI_SEND | FI_RECV, &entry);
	*seconds = now() - start;
	if (!ret && (entry.len != len || memcmp(echo->in, echo->out, len) != 0))
		return set_error(echo, -FI_EIO, "%s: a message of %zu bytes came back changed",
				 echo->peer_name, len);
	return ret;
}

static int match_ep(const struct fi_weft_ep_stat *ep, void *context)
{
	struct search *search = context;

	search->inside = !strcmp(ep->address, search->ep);
	return 0;
}

static int match_peer(const struct fi_weft_peer_stat *peer, void *context)
{
	struct search *search = context;

	if (search->inside && *peer->device)
		search->found = *peer;
	return 0;
}

struct fi_weft_peer_stat echo_connection(const struct echo *echo)
{
	static const struct fi_weft_stat_calls calls = { sizeof(calls), match_ep, match_peer,
							 NULL };
	struct search search = { .ep = echo->name };

	echo->provider->ops->stat(echo->provider->fabric, 0, &calls, &search);
	return search.found;
}

/* The completion is not awaited: closing the endpoint lingers until the message is sent. */
void echo_send_quit(struct echo *echo)
{
	post_send(echo, NULL, 0, TAG_QUIT);
}
