/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/replica.h"

struct replica replica_open(const struct setup *setup)
{
	struct setup wanted = with_mr_mode(variant, setup ? *setup : (struct setup){ 0 });
	struct replica replica = { .file = disk_file_open(REPLICA_LEN), .disk = disk_open() };
	const struct iovec whole = { replica.file.bytes, REPLICA_LEN };

	wanted.caps |= FI_RMA_PMEM;
	team(2);
	if (rank)
		disk_watch(replica.disk);
	replica.side = side_on(team_join(&wanted), REPLICA_LEN);
	if (rank)
		replica.mr = mr_open_ext(&replica.side.node, &whole, 1, NULL, FI_RMA_PMEM, NULL);
	replica.at = share_with_rank_0(&replica.side.node, replica.mr);
	fill(replica.side.own.bytes, REPLICA_LEN, 1);
	return replica;
}

void replica_close(struct replica *replica)
{
	if (board->pids[!rank])
		meet_with_progress(&replica->side.node, !rank);
	if (replica->mr)
		OK(fi_close(&replica->mr->fid));
	if (!rank)
		release_key(&replica->side.node, replica->at);
	side_close(&replica->side);
}
