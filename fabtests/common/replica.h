/* SPDX-License-Identifier: BSD-2-Clause */
/* Two processes: rank 1 registers a file as a persistent region, and rank 0 writes to it. */
#ifndef WEFT_COMMON_REPLICA_H
#define WEFT_COMMON_REPLICA_H

#include "common/disk.h"

#define REPLICA_LEN (4 * MIB)

struct replica {
	struct side side;
	struct disk_file file;
	struct disk *disk; /* watches rank 1's syncs */
	struct fid_mr *mr; /* the persistent region; NULL in rank 0 */
	struct remote at;
};

/* Forks the pair, in the registration mode that the test's variant names. @setup may be NULL. */
struct replica replica_open(const struct setup *setup);
/* Drives progress until the other rank, if it is alive, calls this too. Then closes everything. */
void replica_close(struct replica *replica);

#endif
