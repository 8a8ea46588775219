/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Measures how much one endpoint's memory grows for each address, and for each idle peer on another
 * host. Rank 0 has that endpoint. The other ranks open the peers, many each. They take turns and
 * are stopped in between.
 */
#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "benchmarks/ofi.h"
#include "benchmarks/run.h"

#define ADDRESSES 100000
#define PEERS_A_PROCESS 250
#define PEERS_MAX 20000
#define IDLE_SECONDS 2
/* How long a process waits before it stops, so that its last acknowledgements leave. */
#define ACK_DELAY_US 20000

struct name {
	char bytes[FI_WEFT_ADDR_LEN];
};

struct peer {
	struct fid_ep *ep;
	struct fid_cq *cq;
};

/* Inserts addresses to which nothing is sent, from the range that RFC 2544 keeps for benchmarks. */
static void insert_unused_addresses(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char node[INET_ADDRSTRLEN];

		inet_ntop(AF_INET, &(uint32_t){ htonl(0xc6120000 + (uint32_t)i) }, node,
			  sizeof(node));
		if (fi_av_insertsvc(backend_ofi().av, node, "7000", NULL, 0, NULL) != 1)
			die("cannot insert %s", node);
	}
}

static void answer_peer(void)
{
	const struct backend_ofi ofi = backend_ofi();
	struct name name;
	fi_addr_t addr;

	backend_recv(&name, sizeof(name), TAG_DATA);
	backend_wait();
	if (fi_av_insert(ofi.av, &name, 1, &addr, 0, NULL) != 1)
		die("cannot insert the address of a peer");
	POST(fi_tinject(ofi.ep, &name, sizeof(name), addr, TAG_DATA));
}

static pid_t await_stop(void)
{
	int status;
	const pid_t pid = waitpid(-1, &status, WUNTRACED);

	if (pid < 0 || !WIFSTOPPED(status))
		die("a process of peers has ended");
	return pid;
}

static void measure(size_t peers)
{
	const size_t processes = peers / PEERS_A_PROCESS;
	pid_t pids[PEERS_MAX / PEERS_A_PROCESS];
	double empty, filled, end;

	for (size_t i = 0; i < processes; i++)
		pids[i] = await_stop();
	empty = pss_bytes();
	insert_unused_addresses(ADDRESSES);
	filled = pss_bytes();
	for (size_t i = 0; i < processes; i++) {
		kill(pids[i], SIGCONT);
		for (size_t j = 0; j < PEERS_A_PROCESS; j++)
			answer_peer();
		await_stop();
	}
	for (end = seconds() + IDLE_SECONDS; seconds() < end;)
		backend_progress();
	printf("%.1f B an address, %.0f B a peer\n", (filled - empty) / ADDRESSES,
	       (pss_bytes() - filled) / (double)peers);
	for (size_t i = 0; i < processes; i++)
		kill(pids[i], SIGCONT);
}

/* Opens the endpoint of @peer, sends its name to rank 0, and waits for the echo. */
static void open_and_ping(struct peer *peer)
{
	const struct backend_ofi ofi = backend_ofi();
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC };
	struct name name, echo;
	struct fi_context2 context;
	struct fi_cq_entry entry;
	ssize_t ret;

	TRY(fi_cq_open(ofi.domain, &attr, &peer->cq, NULL));
	TRY(fi_endpoint(ofi.domain, ofi.info, &peer->ep, NULL));
	TRY(fi_ep_bind(peer->ep, &ofi.av->fid, 0));
	TRY(fi_ep_bind(peer->ep, &peer->cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(peer->ep));
	TRY(fi_getname(&peer->ep->fid, &name, &(size_t){ sizeof(name) }));
	TRY(fi_trecv(peer->ep, &echo, sizeof(echo), NULL, FI_ADDR_UNSPEC, TAG_DATA, 0, &context));
	while ((ret = fi_tinject(peer->ep, &name, sizeof(name), ofi.addrs[0], TAG_DATA)) ==
	       -FI_EAGAIN)
		fi_cq_read(peer->cq, NULL, 0);
	check(ret, "fi_tinject");
	TRY(fi_cq_sread(peer->cq, &entry, 1, NULL, -1));
	if (memcmp(&name, &echo, sizeof(name)) != 0)
		die("an answer is corrupt");
}

static void run_peers(void)
{
	static struct peer peers[PEERS_A_PROCESS];

	team_set_wait_mode(SLEEPING);
	raise(SIGSTOP);
	for (size_t i = 0; i < PEERS_A_PROCESS; i++)
		open_and_ping(&peers[i]);
	usleep(ACK_DELAY_US);
	raise(SIGSTOP);
	for (size_t i = 0; i < PEERS_A_PROCESS; i++) {
		TRY(fi_close(&peers[i].ep->fid));
		TRY(fi_close(&peers[i].cq->fid));
	}
}

int main(int argc, char **argv)
{
	struct options options = { .hosts = { "host1", "host1" } };
	size_t peers = 10000;
	int option, rank;

	while ((option = getopt(argc, argv, "n:")) == 'n')
		peers = number(option, PEERS_A_PROCESS, PEERS_MAX);
	if (option != -1 || optind != argc || peers % PEERS_A_PROCESS) {
		fprintf(stderr, "usage, inside scripts/testbed: %s [-n PEERS, a multiple of %d]\n",
			argv[0], PEERS_A_PROCESS);
		return 2;
	}
	raise_descriptor_limit();
	setenv("FI_WEFT_TIMEOUT_MS", "0", 1);

	rank = team_start(&options, 1 + peers / PEERS_A_PROCESS);
	if (rank)
		options.hosts[0] = options.hosts[1] = "host2";
	team_load(&options, (struct backend_config){ .provider = "weft" });
	team_connect();
	if (rank)
		run_peers();
	else
		measure(peers);
	team_finish();
	return EXIT_SUCCESS;
}
