/* SPDX-License-Identifier: BSD-2-Clause */
/* Scalable endpoints. */
#include <pthread.h>
#include <stdlib.h>

#include "common/region.h"
#include "common/testbed.h"

#define CONTEXTS 3
#define BITS 2

/* A scalable endpoint and its contexts. node.ep is the scalable endpoint, and node.cq is unused. */
struct sep {
	struct node node;
	struct node tx[CONTEXTS];
	struct node rx[CONTEXTS];
};

static struct node open_bare(struct setup setup, size_t tx_count, size_t rx_count)
{
	struct fi_av_attr attr = { .rx_ctx_bits = BITS };
	struct node node;

	setup.caps |= FI_NAMED_RX_CTX;
	setup.disabled = true;
	node = node_open(&setup);
	OK(fi_close(&node.ep->fid));
	OK(fi_close(&node.av->fid));
	OK(fi_av_open(node.domain, &attr, &node.av, NULL));
	node.info->ep_attr->tx_ctx_cnt = tx_count;
	node.info->ep_attr->rx_ctx_cnt = rx_count;
	OK(fi_scalable_ep(node.domain, node.info, &node.ep, NULL));
	OK(fi_scalable_ep_bind(node.ep, &node.av->fid, 0));
	return node;
}

static struct node open_context(const struct node *node, int index, uint64_t side)
{
	struct node view = node_view(node, NULL, cq_open(node));

	OK(side == FI_SEND ? fi_tx_context(node->ep, index, NULL, &view.ep, NULL) :
			     fi_rx_context(node->ep, index, NULL, &view.ep, NULL));
	OK(fi_ep_bind(view.ep, &view.cq->fid, side));
	OK(fi_enable(view.ep));
	return view;
}

static void close_context(const struct node *view)
{
	OK(fi_close(&view->ep->fid));
	OK(fi_close(&view->cq->fid));
}

static struct sep sep_join(struct setup setup)
{
	struct sep sep = { .node = open_bare(setup, CONTEXTS, CONTEXTS) };
	size_t len = NAME_BYTES;

	for (int i = 0; i < CONTEXTS; i++) {
		sep.tx[i] = open_context(&sep.node, i, FI_SEND);
		sep.rx[i] = open_context(&sep.node, i, FI_RECV);
	}
	OK(fi_enable(sep.node.ep));
	OK(fi_getname(&sep.node.ep->fid, board->names[rank], &len));
	barrier();
	for (int other = 0; other < team_size; other++)
		EQUAL(insert_rank(&sep.node, other), other);
	barrier();
	return sep;
}

static void sep_close(struct sep *sep)
{
	for (int i = 0; i < CONTEXTS; i++) {
		close_context(&sep->tx[i]);
		close_context(&sep->rx[i]);
	}
	node_close(&sep->node);
}

static fi_addr_t context_of(int other, int index)
{
	return fi_rx_addr((fi_addr_t)other, index, BITS);
}

static void send_between_all_contexts(struct setup setup, size_t len)
{
	struct sep sep = sep_join(setup);
	uint8_t *buf = pattern(len, 0);

	for (uint64_t pair = 0; pair < 2ULL * CONTEXTS * CONTEXTS; pair++) {
		const int from = (int)(pair / 2 % CONTEXTS), to = (int)(pair / 2 / CONTEXTS);

		if (rank == (int)pair % 2) {
			send_pattern(&sep.tx[from], context_of(!rank, to), len, pair);
			continue;
		}
		/*
		 * Whichever context sent the message, its source is the scalable endpoint's
		 * address.
		 */
		OK(fi_trecv(sep.rx[to].ep, buf, len, NULL, pair % 3 ? (fi_addr_t)!rank : ANY, 0,
			    UINT64_MAX, buf));
		EQUAL(EXPECT(&sep.rx[to], buf, 0).source, !rank);
		CHECK(has_pattern(buf, len, pair));
	}
	free(buf);
	barrier();
	sep_close(&sep);
}

static const char *const kinds[] = { "short", "long", "datagrams", "by socket address", NULL };

static struct setup setup_of_kind(void)
{
	return (struct setup){ .type = variant_has("datagrams") ? FI_EP_DGRAM : FI_EP_RDM,
			       .addr_format = variant_has("socket") ? FI_SOCKADDR_IN : 0 };
}

TEST_EACH(every_context_reaches_every_named_one, kinds)
{
	team(2);
	send_between_all_contexts(setup_of_kind(), variant_has("long") ? MIB : 8);
}

NET_TEST_EACH(contexts_are_reached_across_hosts, kinds)
{
	testbed_team("01");
	send_between_all_contexts(setup_of_kind(), variant_has("long") ? MIB : 8);
}

static void *ping_pong(void *arg)
{
	const struct sep *sep = ((void **)arg)[0];
	const int index = *(int *)((void **)arg)[1];
	const fi_addr_t to = context_of(!rank, index);
	uint64_t word;

	for (uint64_t i = 0; i < 500; i++) {
		OK(fi_recv(sep->rx[index].ep, &word, sizeof(word), NULL, ANY, &word));
		POST(&sep->tx[index],
		     fi_inject(sep->tx[index].ep, &(uint64_t){ i * CONTEXTS + (uint64_t)index },
			       sizeof(word), to));
		sleep_in_sread(&sep->rx[index], &word);
		EQUAL(word, i * CONTEXTS + (uint64_t)index);
	}
	return NULL;
}

TEST(threads_work_on_contexts_of_their_own)
{
	pthread_t threads[CONTEXTS];
	int indexes[CONTEXTS];
	void *args[CONTEXTS][2];
	struct sep sep;

	team(2);
	sep = sep_join((struct setup){ .threading = FI_THREAD_COMPLETION });
	for (int i = 0; i < CONTEXTS; i++) {
		indexes[i] = i;
		args[i][0] = &sep;
		args[i][1] = &indexes[i];
		OK(pthread_create(&threads[i], NULL, ping_pong, (void *)args[i]));
	}
	for (int i = 0; i < CONTEXTS; i++)
		OK(pthread_join(threads[i], NULL));
	barrier();
	sep_close(&sep);
}

static const char *const modes[] = { "SCALABLE", "ENDPOINT", NULL };

TEST_EACH(a_region_is_reached_through_any_context, modes)
{
	const struct setup setup = with_mr_mode(variant, (struct setup){ 0 });
	struct region region;
	struct remote at;
	uint64_t one = 1;
	struct sep sep;

	team(2);
	sep = sep_join(setup);
	region = region_open(&sep.node, KIB, REMOTE);
	at = exchange_keys(&sep.node, region.mr);
	for (int pair = 0; pair < CONTEXTS * CONTEXTS; pair++) {
		const struct node *tx = &sep.tx[pair % CONTEXTS];

		OK(fi_atomic(tx->ep, &one, 1, NULL, context_of(!rank, pair / CONTEXTS), at.addr,
			     at.key, FI_UINT64, FI_SUM, &one));
		EXPECT(tx, &one, 0);
	}
	barrier();
	for (int i = 0; i < CONTEXTS; i++)
		progress(&sep.rx[i]);
	EQUAL(*(const uint64_t *)region.bytes, CONTEXTS * CONTEXTS);
	release_key(&sep.node, at);
	region_close(&region);
	sep_close(&sep);
}

TEST(a_death_fails_directed_receives_on_every_context)
{
	struct sep sep;

	team(2);
	sep = sep_join((struct setup){ 0 });
	for (int i = 0; i < CONTEXTS; i++) {
		if (rank)
			send_pattern(&sep.tx[CONTEXTS - 1], context_of(0, i), 8, 1);
		else
			recv_pattern(&sep.rx[i], 1, 8, 1);
	}
	for (int i = 0; !rank && i < CONTEXTS; i++)
		OK(fi_trecv(sep.rx[i].ep, NULL, 0, NULL, 1, 2, 0, &sep));
	barrier();
	if (rank)
		perish();
	team_reap(1);
	for (int i = 0; i < CONTEXTS; i++) {
		const int error = next_completion(&sep.rx[i]).entry.err;

		CHECK(error == FI_ECONNRESET || error == FI_ECONNREFUSED);
	}
	sep_close(&sep);
}

static const char *const last_senders[] = { "0", "1", NULL };

TEST_EACH(what_any_context_sent_before_a_death_is_received, last_senders)
{
	struct sep sep;

	team(3);
	sep = sep_join((struct setup){ 0 });
	for (int i = 0; rank && i < 2; i++) {
		if (rank == 2)
			send_pattern(&sep.tx[i], 1, 8, 1);
		else
			recv_pattern(&sep.rx[0], 2, 8, 1);
	}
	if (rank == 1) {
		OK(fi_trecv(sep.rx[0].ep, NULL, 0, NULL, 2, 2, 0, &sep));
		OK(fi_trecv(sep.rx[0].ep, NULL, 0, NULL, 2, 3, 0, NULL));
	}
	barrier();
	if (rank == 2) {
		meet(0);
		OK(fi_tinject(sep.tx[variant_has("1")].ep, NULL, 0, 1, 2));
		nap(0.1);
		perish();
	}
	if (rank) {
		meet(0);
		nap(0.1);
		EXPECT(&sep.rx[0], &sep, 0);
		EXPECT(&sep.rx[0], NULL, FI_ECONNRESET);
	} else {
		team_stop(1);
		meet(2);
		team_reap(2);
		team_resume(1);
		meet(1);
	}
	sep_close(&sep);
}

TEST(a_context_closes_and_opens_again_while_the_other_direction_goes_on)
{
	struct sep sep;

	team(1);
	sep = sep_join((struct setup){ 0 });
	OK(fi_trecv(sep.rx[1].ep, NULL, 0, NULL, ANY, 1, 0, &sep));
	close_context(&sep.rx[1]);
	send_pattern(&sep.tx[1], context_of(0, 2), 8, 1);
	recv_pattern(&sep.rx[2], ANY, 8, 1);

	send_pattern(&sep.tx[0], context_of(0, 1), 8, 1);
	close_context(&sep.tx[1]);
	sep.rx[1] = open_context(&sep.node, 1, FI_RECV);
	recv_pattern(&sep.rx[1], ANY, 8, 1);
	sep.tx[1] = open_context(&sep.node, 1, FI_SEND);
	send_pattern(&sep.tx[1], context_of(0, 2), 8, 2);
	recv_pattern(&sep.rx[2], ANY, 8, 2);
	sep_close(&sep);
}

/*
 * Most of the peer's injects wait at their sender, and would fail if the close ended the
 * connection.
 */
TEST(closing_a_transmit_context_with_an_unmatched_send_spares_what_the_peer_has_sent)
{
	enum { INJECTS = 400, LEN = 4 * KIB };
	uint8_t *buf = pattern(MIB, 1);
	struct sep sep;

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	team(2);
	sep = sep_join((struct setup){ 0 });
	for (int i = 0; rank && i < INJECTS; i++)
		POST(&sep.tx[0], fi_tinject(sep.tx[0].ep, buf, LEN, context_of(0, 0), 1));
	meet_with_progress(&sep.tx[0], !rank);
	if (!rank) {
		POST(&sep.tx[0], fi_tsend(sep.tx[0].ep, buf, MIB, NULL, context_of(1, 0), 2, NULL));
		close_context(&sep.tx[0]);
		for (int i = 0; i < INJECTS; i++)
			recv_pattern(&sep.rx[0], ANY, LEN, 1);
		sep.tx[0] = open_context(&sep.node, 0, FI_SEND);
	}
	barrier();
	sep_close(&sep);
	free(buf);
}

TEST(a_scalable_endpoint_refuses_misuse)
{
	struct node node = open_bare((struct setup){ .caps = FI_RMA }, 1, 2);
	struct fi_av_attr av_attr = { .rx_ctx_bits = 33 };
	size_t len = NAME_BYTES;
	struct node tx, rx;
	struct fid_av *av;
	struct fid_ep *ep;

	EQUAL(fi_av_open(node.domain, &av_attr, &av, NULL), -FI_EINVAL);
	EQUAL(fi_tx_context(node.ep, 1, NULL, &ep, NULL), -FI_EINVAL);
	EQUAL(fi_rx_context(node.ep, -1, NULL, &ep, NULL), -FI_EINVAL);
	EQUAL(fi_rx_context(node.ep, 0, &(struct fi_rx_attr){ .iov_limit = 9 }, &ep, NULL),
	      -FI_EINVAL);
	EQUAL(fi_scalable_ep_bind(node.ep, &node.cq->fid, FI_RECV), -FI_EINVAL);
	OK(fi_tx_context(node.ep, 0, NULL, &ep, NULL));
	EQUAL(fi_ep_bind(ep, &node.cq->fid, FI_RECV), -FI_EBADFLAGS);
	EQUAL(fi_enable(ep), -FI_ENOCQ);
	EQUAL(fi_inject(ep, NULL, 0, 0), -FI_EOPBADSTATE);
	OK(fi_close(&ep->fid));

	tx = open_context(&node, 0, FI_SEND);
	rx = open_context(&node, 1, FI_RECV);
	OK(fi_getname(&rx.ep->fid, board->names[0], &len));
	EQUAL(insert_rank(&node, 0), 0);
	EQUAL(fi_tx_context(node.ep, 0, NULL, &ep, NULL), -FI_EBUSY);
	EQUAL(fi_tx_context(tx.ep, 0, NULL, &ep, NULL), -FI_EINVAL);
	EQUAL(fi_recv(tx.ep, NULL, 0, NULL, ANY, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_tinject(rx.ep, NULL, 0, 0, 0), -FI_EOPNOTSUPP);
	EQUAL(fi_inject_write(rx.ep, NULL, 0, 0, 0, 0), -FI_EOPNOTSUPP);
	EQUAL(fi_inject(node.ep, NULL, 0, 0), -FI_EOPNOTSUPP);
	EQUAL(fi_close(&node.ep->fid), -FI_EBUSY);
	EQUAL(fi_close(&tx.cq->fid), -FI_EBUSY);

	OK(fi_send(tx.ep, NULL, 0, NULL, context_of(0, 3), &tx));
	EXPECT(&tx, &tx, FI_ECONNREFUSED);
	send_pattern(&tx, context_of(0, 1), 8, 1);
	recv_pattern(&rx, 0, 8, 1);
	close_context(&tx);
	close_context(&rx);
	node_close(&node);
}

TEST(a_scalable_endpoint_has_as_many_contexts_as_it_says)
{
	struct node node = open_bare((struct setup){ 0 }, 64, 64);
	struct fid_ep *ep;

	EQUAL(node.info->domain_attr->max_ep_rx_ctx, 64);
	OK(fi_rx_context(node.ep, 63, NULL, &ep, NULL));
	OK(fi_close(&ep->fid));
	node.info->ep_attr->rx_ctx_cnt = 65;
	EQUAL(fi_scalable_ep(node.domain, node.info, &ep, NULL), -FI_EINVAL);
	node_close(&node);
}
