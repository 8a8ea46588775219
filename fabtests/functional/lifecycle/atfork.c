/* SPDX-License-Identifier: BSD-2-Clause */
/* A program's pthread_atfork() handlers that use libfabric, registered before or after weft's. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/system.h"

static struct node parents;
static size_t descriptors_without_weft;

/* Connects @node to a new endpoint, which needs the service thread, and sends a message to it. */
static void send_to_new_endpoint(const struct node *node, bool sleeping)
{
	struct fid_cq *cq = cq_open(node);
	struct node other = node_view(node, NULL, cq);
	uint8_t *out = pattern(100, 1), in[100];

	other.ep = node_add_ep(&other);
	OK(fi_trecv(other.ep, in, sizeof(in), NULL, ANY, 1, 0, in));
	POST(node, fi_tinject(node->ep, out, sizeof(in), insert_ep(node, other.ep), 1));
	if (sleeping) {
		struct fi_cq_tagged_entry entry;

		EQUAL(fi_cq_sread(cq, &entry, 1, NULL, WAIT_LIMIT_MS), 1);
	} else {
		EXPECT(&other, in, 0);
	}
	CHECK(has_pattern(in, sizeof(in), 1));
	OK(fi_close(&other.ep->fid));
	OK(fi_close(&cq->fid));
	free(out);
}

static void use_own_node(void)
{
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	const struct region region = region_open(&node, 4096, REMOTE);

	send_to_new_endpoint(&node, false);
	region_close(&region);
	node_close(&node);
}

static void in_parent(void)
{
	send_to_new_endpoint(&parents, true);
	use_own_node();
}

static void in_child(void)
{
	struct fi_cq_tagged_entry entry;

	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	EQUAL(fi_tinject(parents.ep, NULL, 0, 0, 2), -FI_EOPBADSTATE);
	EQUAL(fi_cq_read(parents.cq, &entry, 1), -FI_EOPBADSTATE);
	node_close(&parents);
	if (THREADS_AFTER_FORK)
		use_own_node();
	else
		load_provider();
}

/*
 * Forks a child and waits for it. After start_test(), the child checks that none of its parent's
 * endpoints' descriptors are left.
 */
static void fork_and_wait(void (*in_the_child)(void))
{
	const pid_t child = fork();
	int status = -1;

	if (!child) {
		if (in_the_child)
			in_the_child();
		if (descriptors_without_weft)
			EQUAL(count_descriptors(), descriptors_without_weft);
		_exit(EXIT_SUCCESS);
	}
	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
}

/*
 * Counts the descriptors before weft is loaded. Leaves out verbs, since libibverbs keeps its own
 * open in a child.
 */
static void start_test(void)
{
	without_device("verbs");
	descriptors_without_weft = count_descriptors();
}

static const char *const handlers[] = { "early prepare",
					"early parent",
					"early child",
					"late prepare",
					"late parent",
					"late child",
					"early prepare, parent and child",
					NULL };

static void register_handlers(void)
{
	OK(pthread_atfork(variant_has("prepare") ? in_parent : NULL,
			  variant_has("parent") ? in_parent : NULL,
			  variant_has("child") ? in_child : NULL));
}

TEST_EACH(an_atfork_handler_may_open_and_use_endpoints, handlers)
{
	start_test();
	if (variant_has("early"))
		register_handlers();
	parents = node_open(NULL);
	if (variant_has("late"))
		register_handlers();
	EQUAL(insert_rank(&parents, 0), 0);
	exchange(&parents, 0);
	fork_and_wait(NULL);
	/* The message that the child tried to send must not have arrived. */
	OK(fi_trecv(parents.ep, NULL, 0, NULL, ANY, 2, 0, NULL));
	EXPECT_QUIET(&parents);
	exchange(&parents, 0);
	node_close(&parents);
}

static void connect_by_polling(void)
{
	struct cm_node cm = cm_open(NULL);
	struct cm_event event;
	uint32_t type;
	ssize_t ret;

	cm_listen(&cm);
	cm.node.ep = cm_add_ep(&cm, NULL);
	OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
	while ((ret = fi_eq_read(cm.eq, &type, &event, sizeof(event), 0)) == -FI_EAGAIN)
		continue;
	CHECK(ret > 0 && type == FI_CONNREQ);
	OK(fi_reject(cm.pep, event.info->handle, NULL, 0));
	fi_freeinfo(event.info);
	cm_close(&cm);
}

TEST(an_atfork_handler_may_poll_an_event_queue)
{
	start_test();
	OK(pthread_atfork(connect_by_polling, NULL, NULL));
	load_provider();
	fork_and_wait(NULL);
}

static pthread_mutex_t programs_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool holding, preparing, forked;

static void lock_programs_mutex(void)
{
	preparing = true;
	OK(pthread_mutex_lock(&programs_mutex));
}

static void unlock_programs_mutex(void)
{
	OK(pthread_mutex_unlock(&programs_mutex));
}

static void *use_node_with_mutex_held(void *unused)
{
	OK(pthread_mutex_lock(&programs_mutex));
	for (holding = true; !preparing;)
		nap(1e-3);
	use_own_node();
	unlock_programs_mutex();
	/*
	 * Outlive the fork: the thread sanitizer would report a thread that has ended as leaked in
	 * the child.
	 */
	while (!forked)
		nap(1e-3);
	return NULL;
}

TEST(an_atfork_handler_may_wait_for_a_thread_that_calls_libfabric)
{
	pthread_t thread;

	start_test();
	OK(pthread_atfork(lock_programs_mutex, unlock_programs_mutex, NULL));
	load_provider();
	OK(pthread_create(&thread, NULL, use_node_with_mutex_held, NULL));
	while (!holding)
		nap(1e-3);
	fork_and_wait(NULL);
	forked = true;
	OK(pthread_join(thread, NULL));
}

static void open_parents_node(void)
{
	parents = node_open(NULL);
}

static void use_own_node_if_possible(void)
{
	EQUAL(fi_av_insert(parents.av, board->names[0], 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	if (THREADS_AFTER_FORK)
		use_own_node();
	else
		load_provider();
}

/* The C library runs none of weft's handlers for the fork during which weft is loaded. */
TEST(a_child_knows_itself_if_weft_was_first_loaded_by_a_prepare_handler)
{
	/* So nothing keeps the service thread out of the allocator, which then must lock itself. */
	if (SANITIZED)
		test_inapplicable("the sanitizers' allocators have no atfork handlers");
	without_device("verbs");
	OK(pthread_atfork(open_parents_node, NULL, NULL));
	fork_and_wait(use_own_node_if_possible);
	send_to_new_endpoint(&parents, false);
	node_close(&parents);
}

/*
 * No handler runs for _Fork(), so weft notices the fork only after the child has reused the
 * descriptor numbers.
 */
TEST(a_child_of_a_fork_without_handlers_keeps_the_files_that_it_opens)
{
	enum { FIRST = 3, COUNT = 64 };
	/*
	 * A disabled endpoint has no service thread, which could hold the allocator's lock across
	 * _Fork().
	 */
	struct node node = node_open(&(struct setup){ .disabled = true });
	const pid_t child = _Fork();
	int status = -1;

	if (!child) {
		for (int fd = FIRST; fd < FIRST + COUNT; fd++)
			EQUAL(dup2(STDERR_FILENO, fd), fd);
		load_provider();
		for (int fd = FIRST; fd < FIRST + COUNT; fd++)
			CHECK(fcntl(fd, F_GETFD) >= 0);
		_exit(EXIT_SUCCESS);
	}
	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
	node_close(&node);
}
