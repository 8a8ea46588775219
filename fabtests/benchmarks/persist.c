/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The speed of commits, and of regions of blocks. Rank 0 writes to rank 1, or reads from it.
 *
 * Reads are checked inside the timed loop. At the end rank 1 checks the last flag, and all that the
 * last round wrote.
 */
#include <errno.h>
#include <fcntl.h>
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "benchmarks/block_baseline.h"
#include "benchmarks/ofi.h"
#include "benchmarks/run.h"
#include "common/mr_attr.h"

#define KEY 1
#define BATCH 64
#define WINDOW 16

static struct fi_weft_block_attr blocks = { sizeof(blocks), .block_size = PAGE };
static const char *directory = "/var/tmp";
static char path[4096];
static struct backend_ofi ofi;
static struct fi_weft_ops_rma *rma;
static struct fi_weft_ops_mr *mrs;
static struct fid_mr *mr;
static uint8_t *stored;

static bool has_blocks(void)
{
	return blocks.dif_type || blocks.xts_key;
}

static void write_slot(struct run *run, size_t slot, uint64_t flags)
{
	const size_t size = run->options->size;
	const struct iovec iov = { run->out + slot * size, size };
	const struct fi_rma_iov target = { slot * size, size, KEY };
	const struct fi_msg_rma msg = { &iov, NULL, 1, ofi.addrs[1], &target, 1, backend_context(),
					0 };

	stamp(iov.iov_base, size, run->serial);
	POST(fi_writemsg(ofi.ep, &msg, flags));
}

static void flush(size_t at, size_t len, enum fi_weft_flush_type type, uint64_t flags)
{
	void *context = backend_context();

	POST(rma->flush(ofi.ep, ofi.addrs[1], at, len, KEY, type, flags, context));
}

static size_t flag_at(const struct run *run)
{
	return run->slots * run->options->size;
}

static void set_flag(const struct run *run, uint64_t flags)
{
	void *context = backend_context();

	POST(rma->atomic_write(ofi.ep, run->serial, ofi.addrs[1], flag_at(run), KEY, flags,
			       context));
}

static void commit_pipelined(struct run *run)
{
	write_slot(run, 0, FI_MORE);
	flush(0, run->options->size, FI_WEFT_FLUSH_VISIBLE, FI_MORE);
	set_flag(run, FI_MORE);
	flush(flag_at(run), sizeof(run->serial), FI_WEFT_FLUSH_VISIBLE, 0);
	backend_wait();
}

static void commit_without_hints(struct run *run)
{
	write_slot(run, 0, 0);
	flush(0, run->options->size, FI_WEFT_FLUSH_VISIBLE, 0);
	set_flag(run, 0);
	flush(flag_at(run), sizeof(run->serial), FI_WEFT_FLUSH_VISIBLE, 0);
	backend_wait();
}

static void commit_in_steps(struct run *run)
{
	write_slot(run, 0, 0);
	backend_wait();
	flush(0, run->options->size, FI_WEFT_FLUSH_VISIBLE, 0);
	backend_wait();
	backend_write(0, flag_at(run), &run->serial, sizeof(run->serial));
	backend_wait();
}

static void write_and_flush(struct run *run)
{
	for (size_t slot = 0; slot < BATCH; slot++)
		write_slot(run, slot, 0);
	flush(0, FI_WEFT_WHOLE_REGION, FI_WEFT_FLUSH_PERSISTENT, 0);
	backend_wait();
}

static void commit_each(struct run *run)
{
	for (size_t slot = 0; slot < BATCH; slot++) {
		write_slot(run, slot, FI_COMMIT_COMPLETE);
		backend_wait();
	}
}

static void commit_together(struct run *run)
{
	for (size_t slot = 0; slot < BATCH; slot++)
		write_slot(run, slot, FI_COMMIT_COMPLETE);
	backend_wait();
}

static void write_window(struct run *run)
{
	stamp(run->out, run->options->size, run->serial);
	for (size_t i = 0; i < WINDOW; i++)
		backend_write(0, 0, run->out, run->options->size);
	backend_wait();
}

static void read_window(struct run *run)
{
	stamp(run->in, run->options->size, 1);
	for (size_t i = 0; i < WINDOW; i++)
		backend_read(0, 0, run->in, run->options->size);
	backend_wait();
	check_stamps(run->in, run->options->size, 0);
}

enum kind { COMMITS, FILE_WRITES, WRITES, READS };

static const struct measurement {
	const char *name;
	enum kind kind;
	void (*round)(struct run *run);
} measurements[] = {
	{ "commit", COMMITS, commit_pipelined },
	{ "commit-unhinted", COMMITS, commit_without_hints },
	{ "commit-in-steps", COMMITS, commit_in_steps },
	{ "flushed", FILE_WRITES, write_and_flush },
	{ "committed", FILE_WRITES, commit_each },
	{ "committed-together", FILE_WRITES, commit_together },
	{ "write", WRITES, write_window },
	{ "read", READS, read_window },
	{ 0 },
}, *chosen;

static void one_round(struct run *run)
{
	run->serial++;
	if (!run->rank)
		chosen->round(run);
}

/* Creates and maps a file. Its blocks are written first, so that no sync has to allocate one. */
static uint8_t *map_file(const uint8_t *zeros, size_t len)
{
	void *bytes = MAP_FAILED;
	int fd;

	snprintf(path, sizeof(path), "%s/weft-bench.XXXXXX", directory);
	fd = mkstemp(path);
	if (fd >= 0 && write(fd, zeros, len) == (ssize_t)len && !fsync(fd))
		bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		die("cannot make a file in %s: %s", directory, strerror(errno));
	close(fd);
	return bytes;
}

static void expose(const struct run *run)
{
	const size_t len = flag_at(run), unit = blocks.block_size + (blocks.dif_type ? 8 : 0);
	struct iovec piece = { .iov_len = has_blocks() ? len / blocks.block_size * unit : len + 8 };
	const struct fi_mr_attr attr = { .mr_iov = &piece,
					 .iov_count = 1,
					 .access = FI_REMOTE_READ | FI_REMOTE_WRITE |
						   FI_WEFT_REMOTE_FLUSH,
					 .requested_key = KEY };

	piece.iov_base = stored = allocate(piece.iov_len);
	if (chosen->kind == FILE_WRITES)
		piece.iov_base = map_file(stored, piece.iov_len);
	stamp(run->out, run->options->size, 0);
	if (has_blocks()) {
		TRY(mrs->reg_blocks(ofi.domain, FULL_MR_ATTR(&attr), &blocks, 0, &mr));
		TRY(mrs->write(mr, 0, chosen->kind == READS ? run->out : NULL, len));
	} else {
		if (chosen->kind == READS)
			memcpy(stored, run->out, len);
		TRY(fi_mr_regattr(ofi.domain, FULL_MR_ATTR(&attr), *path ? FI_RMA_PMEM : 0, &mr));
	}
}

static void check_region(struct run *run)
{
	if (has_blocks() || *path)
		TRY(mrs->read(mr, 0, run->in, flag_at(run)));
	else
		memcpy(run->in, stored, flag_at(run));
	for (run->used = 0; run->used < run->slots; run->used++)
		check_stamps(run->in + run->used * run->options->size, run->options->size,
			     chosen->kind == READS ? 0 : run->serial);
	if (chosen->kind == COMMITS)
		check_stamps(stored + flag_at(run), sizeof(run->serial), run->serial);
	TRY(fi_close(&mr->fid));
	if (*path)
		unlink(path);
	free(stored);
}

/* Returns the seconds that a round takes. */
static double measure(const struct options *options)
{
	const int rank = team_start(options, 2);
	struct run run = prepare(options, rank, chosen->kind == FILE_WRITES ? BATCH : 1);
	struct backend_key key = { 0 };
	double took;

	team_load(options,
		  (struct backend_config){ "weft", .address = "127.0.0.1", .one_sided = true });
	team_connect();
	ofi = backend_ofi();
	TRY(fi_open_ops(&ofi.domain->fid, FI_WEFT_RMA_OPS, 0, (void **)&rma, NULL));
	TRY(fi_open_ops(&ofi.domain->fid, FI_WEFT_MR_OPS, 0, (void **)&mrs, NULL));
	memcpy(key.bytes, &(uint64_t){ KEY }, sizeof(uint64_t));
	if (rank)
		expose(&run);
	else
		backend_import_keys(1, &key, 1);
	took = time_warm(&run, one_round);
	run.used = chosen->kind == READS;
	if (rank)
		check_region(&run);
	check_and_free(&run);
	team_finish();
	return took;
}

static _Noreturn void usage(void)
{
	die("usage: [OPTION]... MEASUREMENT\n"
	    "  commit, commit-unhinted, commit-in-steps   data and a flag, flushed to be visible\n"
	    "  flushed, committed, committed-together     64 writes to a file\n"
	    "  write, read                                bandwidth\n"
	    "  -N HOST,HOST  network namespaces     -s BYTES  size (64)   -t MS  time (200)\n"
	    "  -D DIRECTORY  for the file (/var/tmp)\n"
	    "  -i  integrity   -x  encryption   -b BYTES  of a block (4096)\n"
	    "  -p library    what ISA-L or OpenSSL alone does with such blocks, in place of weft");
}

/* Parses the options. Returns true for -p library, which measures ISA-L or OpenSSL alone. */
static bool parse(int argc, char **argv, struct options *options)
{
	static const char key[64] = "a key whose two halves, as anybody can see, are not the same.";
	const char *provider = "weft";
	int option;

	while ((option = getopt(argc, argv, "p:N:s:t:D:b:ix")) != -1) {
		if (option == 'p') {
			provider = optarg;
		} else if (option == 'N') {
			options->hosts[0] = strsep(&optarg, ",");
			options->hosts[1] = optarg ? optarg : options->hosts[0];
		} else if (option == 's') {
			options->size = number(option, 8, 1 << 28);
		} else if (option == 't') {
			options->milliseconds = number(option, 1, 3600000);
		} else if (option == 'D') {
			directory = optarg;
		} else if (option == 'b') {
			blocks.block_size = (uint32_t)number(option, 512, PAGE);
		} else if (option == 'i') {
			blocks.dif_type = 1;
			blocks.dif_flags = FI_WEFT_DIF_STORED;
		} else if (option == 'x') {
			blocks.xts_key = key;
			blocks.xts_key_size = sizeof(key);
		} else {
			usage();
		}
	}
	for (chosen = measurements; optind == argc - 1 && chosen->name; chosen++) {
		if (!strcmp(chosen->name, argv[optind]))
			return provider && !strcmp(provider, "library");
	}
	usage();
}

int main(int argc, char **argv)
{
	struct options options = { .size = 64, .milliseconds = 200 };
	const bool library = parse(argc, argv, &options);

	if (options.size % (has_blocks() ? blocks.block_size : 8) ||
	    (has_blocks() && chosen->kind < WRITES) || (library && !has_blocks()))
		die("blocks go with write and read, and the size is whole blocks or words");
	/* The format is bin/bench's, with zeros for the two cache-line latencies. */
	if (library)
		printf("%.4g GB/s 0 0\n",
		       block_baseline_speed(&blocks, chosen->kind == WRITES, &options) / 1e9);
	else if (chosen->kind == COMMITS)
		printf("%.4g us 0 0\n", measure(&options) * 1e6);
	else if (chosen->kind == FILE_WRITES)
		printf("%.4g k/s 0 0\n", BATCH / measure(&options) / 1e3);
	else
		printf("%.4g GB/s 0 0\n",
		       (double)(WINDOW * options.size) / measure(&options) / 1e9);
	return EXIT_SUCCESS;
}
