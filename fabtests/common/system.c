/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/command.h"
#include "common/node.h"

#define HAIRPIN "hairpin"
#define HAIRPIN_NET "198.51.100."
#define NOBODY 65534
#define UNMAPPED_USER "FABTESTS_NAMELESS"

static int real_stderr;

bool emulated(void)
{
	return getenv("WEFT_TEST_EMULATED");
}

size_t count_entries(const char *directory)
{
	DIR *dir = opendir(directory);
	size_t count = 0;

	CHECK(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count - 2;
}

size_t count_descriptors(void)
{
	return count_entries("/proc/self/fd");
}

size_t count_threads(void)
{
	return count_entries("/proc/self/task");
}

size_t count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;

	CHECK(maps);
	for (int c; (c = getc(maps)) != EOF;)
		count += c == '\n';
	fclose(maps);
	return count;
}

size_t heap_bytes(void)
{
	return mallinfo2().uordblks;
}

/*
 * Reads smaps_rollup, which walks the page tables. The counters behind statm lag by some pages per
 * processor.
 */
size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	size_t bytes = 0;
	char line[256];

	CHECK(file);
	while (fgets(line, sizeof(line), file)) {
		const char *value = strchr(line, ' ');

		if (value && (strstr(line, "Anonymous:") || strstr(line, "Pss_Shmem:")))
			bytes += strtoul(value, NULL, 10) * KIB;
	}
	fclose(file);
	CHECK(bytes);
	return bytes;
}

double processor_seconds(void)
{
	struct timespec used;

	OK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

/* Reads the start of a file in the /proc directory of a thread; or nothing, if that has ended. */
static void read_thread_file(const char *thread, const char *name, char *text, size_t size)
{
	char path[320];
	ssize_t len;
	int fd;

	snprintf(path, sizeof(path), "/proc/self/task/%s/%s", thread, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	len = fd < 0 ? 0 : read(fd, text, size - 1);
	text[len > 0 ? len : 0] = '\0';
	if (fd >= 0)
		close(fd);
}

size_t count_service_wakeups(void)
{
	static const char name[] = "Name:\tweft\n", label[] = "\nvoluntary_ctxt_switches:";
	DIR *dir = opendir("/proc/self/task");
	const char *found = NULL;
	char status[4096];

	CHECK(dir);
	for (const struct dirent *entry; !found && (entry = readdir(dir));) {
		read_thread_file(entry->d_name, "status", status, sizeof(status));
		if (entry->d_name[0] != '.' && !strncmp(status, name, strlen(name)))
			found = strstr(status, label);
	}
	closedir(dir);
	CHECK(found);
	return strtoul(found + strlen(label), NULL, 10);
}

void await_at_most(size_t (*count)(void), size_t limit, const char *text, const char *file,
		   int line)
{
	const double deadline = seconds() + WAIT_LIMIT;

	for (size_t got; (got = count()) > limit; nap(1e-3)) {
		if (seconds() > deadline)
			test_fail(file, line, "%s() stays at %zu, above %zu", text, got, limit);
	}
}

static bool is_in_poll(const char *thread)
{
	char text[32];
	long call;

	read_thread_file(thread, "syscall", text, sizeof(text));
	call = strtol(text, NULL, 10);
#ifdef SYS_poll
	if (call == SYS_poll)
		return true;
#endif
	return call == SYS_ppoll;
}

void await_asleep(size_t threads)
{
	for (size_t asleep = 0; asleep < threads; nap(1e-3)) {
		DIR *dir = opendir("/proc/self/task");
		const struct dirent *entry;

		CHECK(dir);
		for (asleep = 0; (entry = readdir(dir));)
			asleep += entry->d_name[0] != '.' && is_in_poll(entry->d_name);
		closedir(dir);
	}
}

void *find_mapping(const char *name, size_t index)
{
	FILE *file = fopen("/proc/self/maps", "re");
	void *start = NULL;
	char line[1024];

	CHECK(file);
	while (!start && fgets(line, sizeof(line), file)) {
		if (strstr(line, name) && !index--)
			EQUAL(sscanf(line, "%p", &start), 1);
	}
	fclose(file);
	return start;
}

int endpoint_socket(uint16_t port, bool listening)
{
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	const int len = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft:%u",
				 ntohs(port));
	const socklen_t size =
		(socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);

	OK((listening ? bind : connect)(fd, (struct sockaddr *)&name, size));
	if (listening)
		OK(listen(fd, 1));
	return fd;
}

void refuse_syscall(int number)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned int)number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { COUNT(steps), steps };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program))
		test_skip("seccomp filters are not allowed");
	CHECK(syscall(number, 0, 0, 0, 0, 0, 0) == -1 && errno == EPERM);
}

void limit_descriptors(size_t count)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ count, count }));
}

void require_descriptors(size_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < count)
		test_skip("the hard limit on descriptors is too low");
	limit_descriptors(limit.rlim_max);
}

static bool write_map(const char *path, unsigned int outside)
{
	const int fd = open(path, O_WRONLY | O_CLOEXEC);
	const bool written = (strstr(path, "_map") ? dprintf(fd, "0 %u 1", outside) :
						     dprintf(fd, "deny")) > 0;

	close(fd);
	return written;
}

static void add_loss_at_hook(const char *hook)
{
	require("nft add table inet loss; "
		"add chain inet loss %s { type filter hook %s priority 0; }; "
		"add rule inet loss %s meta l4proto %s numgen random mod 100 < %d drop",
		hook, hook, hook, device_is("tcp") ? "tcp" : "udp", loss_percent);
}

static void start_loopback(void)
{
	require("ip link set lo mtu 1500 up");
	if (!loss_percent)
		return;
	/* With segmentation offload, a batch of segments would only ever be lost whole. */
	require("ethtool -K lo tx-udp-segmentation off tso off");
	add_loss_at_hook("input");
}

void set_sysctl(const char *name, const char *value)
{
	char path[128];
	int fd;

	snprintf(path, sizeof(path), "/proc/sys/%s", name);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	CHECK(fd >= 0 && dprintf(fd, "%s", value) > 0);
	close(fd);
}

void require_xdp(void)
{
	if (!can_become_nobody())
		test_skip("only the machine's own root may load an XDP program");
}

/*
 * Creates the namespace that sends packets back. It lasts as long as the test's processes, which
 * keep it open.
 */
static void start_mirror(int own_netns)
{
	OK(unshare(CLONE_NEWNET));
	CHECK(open("/proc/thread-self/ns/net", O_RDONLY) >= 0);
	require("ip link add mirror up type veth peer name " HAIRPIN " netns /proc/self/fd/%d",
		own_netns);
	command("ip address add " HAIRPIN_NET "2/24 dev mirror");
	set_sysctl("net/ipv4/ip_forward", "1");
	set_sysctl("net/ipv4/conf/all/send_redirects", "0");
	set_sysctl("net/ipv4/conf/mirror/send_redirects", "0");
	if (loss_percent)
		add_loss_at_hook("forward");
	OK(setns(own_netns, CLONE_NEWNET));
}

void start_hairpin(void)
{
	const int own_netns = open("/proc/thread-self/ns/net", O_RDONLY);

	require_xdp();
	start_mirror(own_netns);
	close(own_netns);
	set_sysctl("net/ipv4/conf/" HAIRPIN "/accept_local", "1");
	command("ip address add " HAIRPIN_NET "1/24 dev " HAIRPIN);
	command("ip link set " HAIRPIN " addrgenmode none up");
	command("ip route add " HAIRPIN_NET "1 via " HAIRPIN_NET "2 table 1");
	require("ip rule add priority 1 iif lo ipproto udp table 1");
	command("ip rule add priority 2 table local");
	command("ip rule delete priority 0");
	while (!strstr(command("ip link show " HAIRPIN), "state UP"))
		nap(1e-3);
}

void enter_namespaces(int flags)
{
	const uid_t uid = geteuid();
	const gid_t gid = getegid();

	if (unshare(flags) &&
	    (unshare(flags | CLONE_NEWUSER) || !write_map("/proc/self/uid_map", uid) ||
	     !write_map("/proc/self/setgroups", 0) || !write_map("/proc/self/gid_map", gid)))
		test_skip("namespaces are not allowed");
	if ((flags & CLONE_NEWNS) && mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL))
		test_skip("mounts cannot be made private");
	if ((flags & CLONE_NEWNET) && over_net)
		start_loopback();
}

bool can_become_nobody(void)
{
	FILE *file = fopen("/proc/self/uid_map", "re");
	char line[64];

	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	return !geteuid() && strtoul(strrchr(line, ' '), NULL, 10) > NOBODY;
}

void keep_capabilities(uint64_t mask)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	for (size_t i = 0; i < COUNT(sets); i++)
		sets[i].permitted = sets[i].effective = (uint32_t)(mask >> 32 * i);
	OK(syscall(SYS_capset, &header, sets));
}

/* Loads the provider first, since the new user may not be able to read the library. */
void become_user(uid_t uid)
{
	load_provider();
	OK(setgroups(0, NULL));
	OK(setgid(uid));
	if (device_is("xdp"))
		OK(prctl(PR_SET_KEEPCAPS, 1));
	OK(setuid(uid));
	if (device_is("xdp"))
		keep_capabilities(XDP_CAPABILITIES);
	/*
	 * Changing users makes a process undumpable, which would shut out even its own leak
	 * checker.
	 */
	OK(prctl(PR_SET_DUMPABLE, 1));
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

void become_nobody(void)
{
	become_user(NOBODY);
}

/*
 * Uses clone(), since unshare() refuses a process with threads, and the thread sanitizer always
 * adds one.
 */
void become_unmapped_user(const char *test)
{
	int status;
	pid_t pid;

	if (getenv(UNMAPPED_USER))
		return;
	setenv(UNMAPPED_USER, "1", 1);
	/* The new namespace has no privileges for xdp, so allow the fallback to udp. */
	if (over_xdp)
		setenv("FI_WEFT_DEVICES", "xdp,udp", 1);
	pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
	if (pid < 0)
		test_skip("user namespaces are not allowed");
	if (!pid) {
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
		execl("/proc/self/exe", "functional", "-p", provider, test, NULL);
		_exit(EXIT_FAILURE);
	}
	EQUAL(waitpid(pid, &status, 0), pid);
	EQUAL(status, 0);
	_exit(EXIT_SUCCESS);
}

void start_capture(void)
{
	const int fd = memfd_create("stderr", MFD_CLOEXEC);

	real_stderr = dup(STDERR_FILENO);
	EQUAL(dup2(fd, STDERR_FILENO), STDERR_FILENO);
	close(fd);
}

const char *stop_capture(void)
{
	static char text[16384];
	const ssize_t len = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);

	CHECK(len >= 0);
	text[len] = '\0';
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	return text;
}
