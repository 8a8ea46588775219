/* SPDX-License-Identifier: BSD-2-Clause */
#include "examples/wal.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY 1
#define HEADER 4096
#define CAPACITY (WAL_FILE_SIZE - HEADER)

struct wal {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_weft_ops_rma *ops;
	size_t pending;

	size_t count; /* number of replicas, whose fi_addr_t are 0 and up */
	uint64_t held[WAL_REPLICAS_MAX];
	uint64_t len;
	char log[CAPACITY];
};

static void must(ssize_t ret, const char *call)
{
	if (ret < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-ret));
}
#define MUST(call) must(call, #call)

static struct wal *open_endpoint(const char *host, const char *port)
{
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct wal *wal = calloc(1, sizeof(*wal));
	struct fi_info *hints = fi_allocinfo();

	if (!wal || !hints)
		errx(1, "out of memory");
	hints->caps = FI_RMA | FI_RMA_PMEM;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->fabric_attr->prov_name = strdup("weft");
	MUST(fi_getinfo(FI_VERSION(1, 17), host, port, host ? FI_SOURCE : 0, hints, &wal->info));
	fi_freeinfo(hints);
	MUST(fi_fabric(wal->info->fabric_attr, &wal->fabric, NULL));
	MUST(fi_domain(wal->fabric, wal->info, &wal->domain, NULL));
	MUST(fi_open_ops(&wal->domain->fid, FI_WEFT_RMA_OPS, 0, (void **)&wal->ops, NULL));
	MUST(fi_av_open(wal->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &wal->av, NULL));
	MUST(fi_cq_open(wal->domain, &cq_attr, &wal->cq, NULL));
	MUST(fi_endpoint(wal->domain, wal->info, &wal->ep, NULL));
	MUST(fi_ep_bind(wal->ep, &wal->av->fid, 0));
	MUST(fi_ep_bind(wal->ep, &wal->cq->fid, FI_TRANSMIT));
	return wal;
}

/*
 * Creates or opens a replica's file, and maps it. A flush persists only a file's bytes, so the size
 * and the directory entry are synced here.
 */
static void *map_file(const char *path)
{
	const int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	char *copy = strdup(path);
	const int directory = copy ? open(dirname(copy), O_RDONLY | O_CLOEXEC) : -1;
	struct stat status;
	void *bytes;

	if (fd < 0 || directory < 0 || fstat(fd, &status))
		err(1, "%s", path);
	if (S_ISREG(status.st_mode) && !status.st_size &&
	    (errno = posix_fallocate(fd, 0, WAL_FILE_SIZE)))
		err(1, "cannot make room in %s", path);
	if (S_ISREG(status.st_mode) && (fsync(fd) || fsync(directory)))
		err(1, "cannot sync %s", path);
	bytes = mmap(NULL, WAL_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		err(1, "cannot map %s", path);
	close(directory);
	close(fd);
	free(copy);
	return bytes;
}

unsigned int wal_serve(const char *path, const char *host, const char *port)
{
	const struct wal *wal = open_endpoint(host, port);
	const uint64_t rights = FI_REMOTE_READ | FI_REMOTE_WRITE | FI_WEFT_REMOTE_FLUSH;
	struct sockaddr_in name;
	struct fid_mr *mr;

	MUST(fi_mr_reg(wal->domain, map_file(path), WAL_FILE_SIZE, rights, 0, KEY, FI_RMA_PMEM, &mr,
		       NULL));
	MUST(fi_enable(wal->ep));
	MUST(fi_getname(&wal->ep->fid, &name, &(size_t){ sizeof(name) }));
	return ntohs(name.sin_port);
}

/*
 * At most four operations are ever outstanding for a replica, so a post never returns -FI_EAGAIN.
 */
#define POST(wal, call) (MUST(call), (wal)->pending++)

static void finish(struct wal *wal)
{
	while (wal->pending) {
		struct fi_cq_err_entry error = { 0 };
		struct fi_cq_entry entry;
		const ssize_t ret = fi_cq_sread(wal->cq, &entry, 1, NULL, -1);

		if (ret == -FI_EAVAIL && fi_cq_readerr(wal->cq, &error, 0) == 1)
			errx(1, "a replica has failed: %s",
			     fi_cq_strerror(wal->cq, error.prov_errno, error.err_data, NULL, 0));
		if (ret != -FI_EAGAIN)
			must(ret, "fi_cq_sread");
		wal->pending -= ret == 1;
	}
}

/*
 * Posts a write, a flush, an atomic write and a flush to each replica, without waiting in between.
 * The replica stores the new length only once the bytes that it covers are persistent.
 */
uint64_t wal_commit(struct wal *wal)
{
	const struct fi_weft_ops_rma *ops = wal->ops;
	struct fid_ep *ep = wal->ep;

	for (fi_addr_t to = 0; to < wal->count; to++) {
		const uint64_t from = wal->held[to], len = wal->len - from;

		POST(wal, fi_write(ep, wal->log + from, len, NULL, to, HEADER + from, KEY, NULL));
		POST(wal, ops->flush(ep, to, HEADER + from, len, KEY, FI_WEFT_FLUSH_PERSISTENT,
				     FI_MORE, NULL));
		POST(wal, ops->atomic_write(ep, wal->len, to, 0, KEY, FI_MORE, NULL));
		POST(wal, ops->flush(ep, to, 0, sizeof(wal->len), KEY, FI_WEFT_FLUSH_PERSISTENT, 0,
				     NULL));
		wal->held[to] = wal->len;
	}
	finish(wal);
	return wal->len;
}

/*
 * A crash can leave some replicas one commit ahead. That commit is complete there, so it is copied
 * to the rest.
 */
static void recover(struct wal *wal)
{
	fi_addr_t longest = 0;

	for (fi_addr_t i = 0; i < wal->count; i++)
		POST(wal, fi_read(wal->ep, &wal->held[i], sizeof(wal->len), NULL, i, 0, KEY, NULL));
	finish(wal);
	for (fi_addr_t i = 0; i < wal->count; i++) {
		if (wal->held[i] > wal->held[longest])
			longest = i;
	}
	wal->len = wal->held[longest];
	if (wal->len > CAPACITY)
		errx(1, "replica %zu does not hold a log", (size_t)longest + 1);
	POST(wal, fi_read(wal->ep, wal->log, wal->len, NULL, longest, HEADER, KEY, NULL));
	finish(wal);
	wal_commit(wal);
}

struct wal *wal_open(char *const *places, size_t count)
{
	struct wal *wal = open_endpoint(NULL, NULL);

	if (!count || count > WAL_REPLICAS_MAX)
		errx(1, "a log has 1 to %d replicas", WAL_REPLICAS_MAX);
	MUST(fi_enable(wal->ep));
	for (; wal->count < count; wal->count++, places += 2) {
		if (fi_av_insertsvc(wal->av, places[0], places[1], NULL, 0, NULL) != 1)
			errx(1, "%s %s is no host and port", places[0], places[1]);
	}
	recover(wal);
	return wal;
}

void wal_close(struct wal *wal)
{
	MUST(fi_close(&wal->ep->fid));
	MUST(fi_close(&wal->cq->fid));
	MUST(fi_close(&wal->av->fid));
	MUST(fi_close(&wal->domain->fid));
	MUST(fi_close(&wal->fabric->fid));
	fi_freeinfo(wal->info);
	free(wal);
}

const char *wal_bytes(const struct wal *wal, uint64_t *len)
{
	*len = wal->len;
	return wal->log;
}

void wal_append(struct wal *wal, const void *bytes, size_t len)
{
	if (len > CAPACITY - wal->len)
		errx(1, "the log is full");
	memcpy(wal->log + wal->len, bytes, len);
	wal->len += len;
}
