/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The message rate of threads that each have a pair of contexts of one scalable endpoint. A thread
 * sends to its own receive context, so that two threads need no more than two processors.
 */
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/ofi.h"
#include "benchmarks/run.h"

#define CONTEXT_BITS 6
#define THREADS_MAX (1 << CONTEXT_BITS)
#define WINDOW 64
#define WARM_UP_SECONDS 0.05

struct worker {
	_Alignas(128) pthread_t thread;
	struct fid_ep *tx;
	struct fid_ep *rx;
	struct fid_cq *cq;
	fi_addr_t addr;
	uint64_t serial;
	uint64_t in[WINDOW];
	double rate;
};

static struct worker workers[THREADS_MAX];
static pthread_barrier_t start;
static double duration = 0.2;

static size_t reap(const struct worker *worker)
{
	struct fi_cq_entry entries[WINDOW];
	const ssize_t ret = fi_cq_read(worker->cq, entries, WINDOW);

	if (ret == -FI_EAGAIN)
		return 0;
	check(ret, "fi_cq_read");
	return (size_t)ret;
}

static void send_window(struct worker *worker)
{
	size_t received = 0;

	for (size_t i = 0; i < WINDOW; i++)
		TRY(fi_trecv(worker->rx, &worker->in[i], sizeof(uint64_t), NULL, FI_ADDR_UNSPEC, 0,
			     0, NULL));
	for (uint64_t serial = worker->serial; serial < worker->serial + WINDOW; serial++) {
		ssize_t ret;

		while ((ret = fi_tinject(worker->tx, &serial, sizeof(serial), worker->addr, 0)) ==
		       -FI_EAGAIN)
			received += reap(worker);
		check(ret, "fi_tinject");
	}
	while (received < WINDOW)
		received += reap(worker);
	for (size_t i = 0; i < WINDOW; i++)
		check_stamps((const uint8_t *)&worker->in[i], sizeof(uint64_t), worker->serial++);
}

/* Sends for @time seconds, and returns the rate in messages a second. */
static double send_for(struct worker *worker, double time)
{
	const uint64_t first = worker->serial;
	const double began = seconds();
	double took;

	do {
		send_window(worker);
	} while ((took = seconds() - began) < time);
	return (double)(worker->serial - first) / took;
}

static void *run_worker(void *argument)
{
	struct worker *worker = argument;

	send_for(worker, WARM_UP_SECONDS);
	pthread_barrier_wait(&start);
	worker->rate = send_for(worker, duration);
	return NULL;
}

static struct fi_info *get_info(const char *provider, size_t threads)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	if (!hints)
		die("out of memory");
	hints->caps = FI_TAGGED | FI_NAMED_RX_CTX;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->tx_ctx_cnt = threads;
	hints->ep_attr->rx_ctx_cnt = threads;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(provider);
	TRY(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static void open_worker(struct worker *worker, struct fid_domain *domain, struct fid_ep *sep,
			int index)
{
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &worker->cq,
		       NULL));
	TRY(fi_tx_context(sep, index, NULL, &worker->tx, NULL));
	TRY(fi_rx_context(sep, index, NULL, &worker->rx, NULL));
	TRY(fi_ep_bind(worker->tx, &worker->cq->fid, FI_TRANSMIT));
	TRY(fi_ep_bind(worker->rx, &worker->cq->fid, FI_RECV));
	TRY(fi_enable(worker->tx));
	TRY(fi_enable(worker->rx));
}

static void close_worker(const struct worker *worker)
{
	TRY(fi_close(&worker->tx->fid));
	TRY(fi_close(&worker->rx->fid));
	TRY(fi_close(&worker->cq->fid));
}

static double run_workers(fi_addr_t self, int threads)
{
	double rate = 0;

	pthread_barrier_init(&start, NULL, (unsigned int)threads);
	for (int i = 0; i < threads; i++) {
		workers[i].addr = fi_rx_addr(self, i, CONTEXT_BITS);
		if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]))
			die("cannot start a thread");
	}
	for (int i = 0; i < threads; i++) {
		pthread_join(workers[i].thread, NULL);
		rate += workers[i].rate;
	}
	return rate;
}

static double measure(struct fi_info *info, int threads)
{
	struct backend_name name;
	size_t len = sizeof(name.bytes);
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *sep;
	fi_addr_t self;
	double rate;

	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ .rx_ctx_bits = CONTEXT_BITS }, &av, NULL));
	TRY(fi_scalable_ep(domain, info, &sep, NULL));
	TRY(fi_scalable_ep_bind(sep, &av->fid, 0));
	for (int i = 0; i < threads; i++)
		open_worker(&workers[i], domain, sep, i);
	TRY(fi_enable(sep));
	TRY(fi_getname(&sep->fid, name.bytes, &len));
	if (fi_av_insert(av, name.bytes, 1, &self, 0, NULL) != 1)
		die("cannot insert the endpoint's own address");

	rate = run_workers(self, threads);

	for (int i = 0; i < threads; i++)
		close_worker(&workers[i]);
	TRY(fi_close(&sep->fid));
	TRY(fi_close(&av->fid));
	TRY(fi_close(&domain->fid));
	TRY(fi_close(&fabric->fid));
	return rate;
}

int main(int argc, char **argv)
{
	const char *provider = "weft";
	struct fi_info *info;
	int threads = 1;
	int option;

	while ((option = getopt(argc, argv, "p:n:t:")) != -1) {
		if (option == 'p')
			provider = optarg;
		else if (option == 'n')
			threads = (int)number(option, 1, THREADS_MAX);
		else if (option == 't')
			duration = (double)number(option, 1, 3600000) / 1e3;
		else
			break;
	}
	if (option != -1 || optind != argc)
		die("the options are -p PROVIDER (weft), -n THREADS (1) and -t MS (200)");
	info = get_info(provider, (size_t)threads);
	/* The format is bin/bench's, with zeros for the two cache-line latencies. */
	printf("%.4g M/s 0 0\n", measure(info, threads) / 1e6);
	fi_freeinfo(info);
	return EXIT_SUCCESS;
}
