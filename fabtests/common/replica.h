/* SPDX-License-Identifier: BSD-2-Clause */
/* Two processes, of which rank 1 has a file as a persistent region, and rank 0 writes to it. */
#ifndef WEFT_COMMON_REPLICA_H
#define WEFT_COMMON_REPLICA_H

#include "common/disk.h"

#define REPLICA_LEN (4 * MIB)

struct replica {
	struct side side;
	struct disk_file file;
	struct disk *disk; /* rank 1's */
	struct fid_mr *mr; /* likewise */
	struct remote at;
};

/* Forks, in the mode that the test's variant names. @setup may be NULL. */
struct replica replica_open(const struct setup *setup);
/* Rank 1 serves until rank 0 is here too. */
void replica_close(struct replica *replica);

#endif
