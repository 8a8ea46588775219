/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks that a secret does not leak. Rank 1 uses one, and rank 0 searches rank 1's log, address
 * and memory. The secret is made after the fork, or before an exec, so the test itself leaves no
 * copy in rank 1.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/disk.h"
#include "common/flow.h"
#include "common/identity.h"
#include "common/system.h"

#define KEY_FILE KEY_DIR "/8001.key"
#define RESTARTED "FABTESTS_RESTARTED"
#define TEXT_LEN 48
/* The search is for pieces of this many bytes, since free() overwrites only the start of a copy. */
#define PIECE 12
#define SECRET_SEED 1
#define DECOY_SEED 2
/*
 * Under a sanitizer, mappings of this length or more hold shadow memory, and none of the program's
 * bytes.
 */
#define SHADOW_MIN (64 * MIB)

struct text {
	char bytes[TEXT_LEN + 1];
};

/*
 * Counts the mappings that hold a piece of a text: those in a core dump, those not, and those not
 * locked.
 */
struct matches {
	size_t dumped;
	size_t undumpable;
	size_t unlocked;
};

static void make_text(struct text *text, uint64_t seed)
{
	for (size_t i = 0; i < TEXT_LEN; i++)
		text->bytes[i] = (char)('A' + next_random(&seed) % 26);
	text->bytes[TEXT_LEN] = '\0';
}

/* Whether @bytes has any piece of @text as it is, or its first piece in hexadecimal. */
static bool holds(const void *bytes, size_t len, const struct text *text)
{
	char hex[2 * PIECE + 1];

	for (size_t at = 0; at < TEXT_LEN; at += PIECE) {
		if (memmem(bytes, len, text->bytes + at, PIECE))
			return true;
	}
	for (size_t i = 0; i < PIECE; i++)
		snprintf(hex + 2 * i, 3, "%02x", (uint8_t)text->bytes[i]);
	return memmem(bytes, len, hex, sizeof(hex) - 1);
}

/*
 * Searches a range of @fd. It reads overlapping runs into one buffer, since fresh memory is costly
 * under a sanitizer.
 */
static bool file_holds(int fd, off_t start, size_t len, const struct text *text)
{
	static char copy[64 * KIB];

	for (size_t at = 0; at < len; at += sizeof(copy) - TEXT_LEN) {
		const size_t run = len - at < sizeof(copy) ? len - at : sizeof(copy);

		EQUAL(pread(fd, copy, run, start + (off_t)at), run);
		if (holds(copy, run, text))
			return true;
	}
	return false;
}

static int open_of_holder(const char *name)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/%s", board->pids[1], name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	CHECK(fd >= 0);
	return fd;
}

/*
 * Searches all of rank 1's writable memory. The kernel leaves mappings with the flag dd out of a
 * core dump.
 */
static struct matches search_memory(const struct text *text)
{
	FILE *maps = fdopen(open_of_holder("smaps"), "r");
	const int memory = open_of_holder("mem");
	struct matches matches = { 0 };
	char line[1024];
	bool held = false;

	CHECK(maps);
	team_stop(1);
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		const uint64_t start = strtoull(line, &rest, 16);

		if (*rest == '-') {
			const size_t len = strtoull(rest + 1, &rest, 16) - start;

			held = !strncmp(rest, " rw", 3) && !(SANITIZED && len >= SHADOW_MIN) &&
			       file_holds(memory, (off_t)start, len, text);
		} else if (held && !strncmp(line, "VmFlags:", 8)) {
			++*(strstr(line, " dd") ? &matches.undumpable : &matches.dumped);
			matches.unlocked += !strstr(line, " lo");
		}
	}
	team_resume(1);
	close(memory);
	fclose(maps);
	return matches;
}

/*
 * Opens a node with a key that the program supplies, and then wipes its own copy as a careful
 * program would.
 */
static struct node open_with_own_key(void)
{
	struct node node = node_open(&(struct setup){ .disabled = true });
	struct fi_ep_attr *attr = node.info->ep_attr;
	const int fd = open(KEY_FILE, O_RDONLY | O_CLOEXEC);
	size_t len = NAME_BYTES;
	uint8_t key[TEXT_LEN];

	EQUAL(read(fd, key, sizeof(key)), sizeof(key));
	close(fd);
	OK(fi_close(&node.ep->fid));
	attr->auth_key = key;
	attr->auth_key_size = sizeof(key);
	node.ep = node_add_ep(&node);
	attr->auth_key = NULL;
	attr->auth_key_size = 0;
	explicit_bzero(key, sizeof(key));
	OK(fi_getname(&node.ep->fid, board->names[rank], &len));
	return node;
}

/* Returns with the two ranks connected, after rank 1 has also refused a peer with another key. */
static struct node use_secret(void)
{
	struct node node = variant_has("program") ? open_with_own_key() : node_open(NULL);

	barrier();
	EQUAL(insert_rank(&node, 0), 0);
	EQUAL(insert_rank(&node, 1), 1);
	barrier();
	flow_both(&node, !rank, 20);
	meet_with_progress(&node, !rank);
	if (!rank) {
		struct node stranger = node_open(&(struct setup){ .auth_key = "another key" });

		OK(fi_send(stranger.ep, NULL, 0, NULL, insert_rank(&stranger, 1), NULL));
		EXPECT(&stranger, NULL, FI_EACCES);
		node_close(&stranger);
	}
	meet_with_progress(&node, !rank);
	return node;
}

static void hold_secret(int log)
{
	struct text *decoy = malloc(sizeof(*decoy));
	struct node node;

	CHECK(decoy);
	make_text(decoy, DECOY_SEED);
	setenv("FI_LOG_LEVEL", "debug", 1);
	EQUAL(dup2(log, STDERR_FILENO), STDERR_FILENO);
	dprintf(STDERR_FILENO, "%s\n", decoy->bytes);
	meet(0);
	node = use_secret();
	meet(0);
	node_close(&node);
	barrier();
	meet(0);
	free(decoy);
}

static void check_log(int log, const struct text *secret, const struct text *decoy)
{
	const size_t len = (size_t)lseek(log, 0, SEEK_END);
	const char *text = mmap(NULL, len, PROT_READ, MAP_SHARED, log, 0);

	CHECK(text != MAP_FAILED);
	CHECK(memmem(text, len, "connected to", 12) && memmem(text, len, "refusing", 8));
	CHECK(holds(text, len, decoy) && !holds(text, len, secret));
}

/* Whether weft can lock its secrets in memory. A sanitizer makes mlock() do nothing. */
static bool can_lock(void)
{
	struct rlimit limit;

	return !SANITIZED && !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur >= MIB;
}

static void search_holder(int log)
{
	/* A sanitizer reads /proc/self/environ into memory of its own. */
	const bool copied = SANITIZED && variant_has("variable");
	struct text secret, decoy;
	struct matches matches;
	struct node node;

	make_text(&secret, SECRET_SEED);
	make_text(&decoy, DECOY_SEED);
	write_key_file(KEY_FILE, secret.bytes, 0);
	meet(1);
	node = use_secret();
	CHECK(!holds(board->names[1], NAME_BYTES, &secret));
	matches = search_memory(&secret);
	CHECK(copied || !matches.dumped);
	CHECK(matches.undumpable > 0);
	if (can_lock())
		EQUAL(matches.unlocked, 0);
	CHECK(search_memory(&decoy).dumped > 0);
	meet(1);
	node_close(&node);

	barrier();
	matches = search_memory(&secret);
	CHECK(copied || !matches.dumped);
	/* A key from the environment stays there, for the process's children. */
	EQUAL(matches.undumpable, variant_has("variable"));
	meet(1);
	team_reap(1);
	check_log(log, &secret, &decoy);
}

static void use_and_search(void)
{
	const int log = memfd_create("log", MFD_CLOEXEC);

	make_key_dir();
	team(2);
	(rank ? hold_secret : search_holder)(log);
}

static const char *const sources[] = { "file", "partition", "program", NULL };

TEST_EACH(a_secret_is_in_no_log_address_or_core_dump_and_is_wiped_on_close, sources)
{
	without_default_key();
	if (variant_has("file"))
		setenv("FI_WEFT_AUTH_KEY_FILE", KEY_FILE, 1);
	if (variant_has("partition"))
		setenv("FI_WEFT_PARTITION", "0x8001", 1);
	use_and_search();
}

/*
 * The test executes itself again, so that the variable is on the initial stack, where the kernel
 * puts it.
 */
TEST(a_secret_from_the_environment_is_in_no_log_address_or_core_dump)
{
	struct text secret;

	without_default_key();
	if (getenv(RESTARTED)) {
		variant = "variable";
		use_and_search();
		return;
	}
	/*
	 * Skip now if namespaces are not allowed: after the exec, a skip would look like a failure.
	 */
	enter_namespaces(CLONE_NEWNS);
	make_text(&secret, SECRET_SEED);
	setenv("FI_WEFT_AUTH_KEY", secret.bytes, 1);
	setenv(RESTARTED, "1", 1);
	dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
	OK(execl("/proc/self/exe", "functional", "-p", provider, "-d",
		 over_net ? only_device : "shm", __func__, NULL));
}

static void hold_block_key(void)
{
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	const struct iovec pages = { map_pages(4 * KIB), 4 * KIB };
	struct fid_mr *mr;
	struct text key;

	make_text(&key, SECRET_SEED);
	mr = mr_open_ext(&node, &pages, 1,
			 &(struct fi_weft_block_attr){ .size = sizeof(struct fi_weft_block_attr),
						       .block_size = 512,
						       .xts_key = key.bytes,
						       .xts_key_size = 32 },
			 0, NULL);
	explicit_bzero(&key, sizeof(key));
	OK(mr_ops(&node)->write(mr, 0, NULL, pages.iov_len));
	OK(mr_ops(&node)->read(mr, 0, NULL, pages.iov_len));
	meet(0);
	meet(0);
	OK(fi_close(&mr->fid));
	meet(0);
	meet(0);
	node_close(&node);
}

TEST(the_key_of_encrypted_blocks_is_in_no_core_dump_and_is_wiped_on_close)
{
	struct text key;

	team(2);
	if (rank) {
		hold_block_key();
		return;
	}
	make_text(&key, SECRET_SEED);
	for (int open = 1; open >= 0; open--) {
		struct matches matches;

		meet(1);
		matches = search_memory(&key);
		EQUAL(matches.dumped, 0);
		EQUAL(matches.undumpable, open);
		meet(1);
	}
}

/* "fi_info -e" prints the values of the parameters. */
TEST(a_secret_from_the_environment_is_not_among_the_parameters)
{
	struct fi_param *params;
	int count, mentions = 0;

	without_default_key();
	OK(setenv("FI_WEFT_AUTH_KEY", "hush-hush", 1));
	OK(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++) {
		CHECK(!params[i].value || !strstr(params[i].value, "hush"));
		mentions += strstr(params[i].help_string, "FI_WEFT_AUTH_KEY ") != NULL;
	}
	fi_freeparams(params);
	EQUAL(mentions, 1);
}

/*
 * If weft trimmed this key in place, it would then start with a byte order mark, and give a child
 * another key.
 */
TEST(a_secret_stays_in_the_environment_as_it_was_given)
{
	static const char given[] = "\n\xef\xbb\xbf six\r\nteen byte key \n";
	const char *left;
	struct node node;

	without_default_key();
	OK(setenv("FI_WEFT_AUTH_KEY", given, 1));
	node = node_open(NULL);
	left = getenv("FI_WEFT_AUTH_KEY");
	CHECK(left && !strcmp(left, given));
	node_close(&node);
}
