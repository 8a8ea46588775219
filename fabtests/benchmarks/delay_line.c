/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * bin/delay-line: creates two TAP interfaces, and passes each frame from one to the other after a
 * fixed time. scripts/testbed uses it for --delay, since many kernels lack netem. It goes into the
 * background once the interfaces exist.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND 1000000
#define SECOND 1000000000
#define DELAY_MS_MAX 1000
/* The most frames on their way in one direction. Further ones wait in the interface's queue. */
#define FRAMES 16384

struct frame {
	int64_t due;
	size_t len;
	char bytes[ETH_FRAME_LEN];
};

struct direction {
	int from;
	int to;
	size_t entered;
	size_t left;
	struct frame frames[FRAMES];
};

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int create_tap(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
		err(EXIT_FAILURE, "cannot create %s with /dev/net/tun", name);
	return fd;
}

static bool has_room(const struct direction *way)
{
	return way->entered - way->left < FRAMES;
}

static void receive_frames(struct direction *way, int64_t delay)
{
	for (; has_room(way); way->entered++) {
		struct frame *frame = &way->frames[way->entered % FRAMES];
		const ssize_t len = read(way->from, frame->bytes, sizeof(frame->bytes));

		if (len < 0 && errno == EAGAIN)
			return;
		if (len < 0)
			err(EXIT_FAILURE, "read");
		frame->len = (size_t)len;
		frame->due = now() + delay;
	}
}

/* Sends the frames that are due, and returns the nanoseconds until the next is, up to a second. */
static int64_t send_frames(struct direction *way)
{
	for (; way->left != way->entered; way->left++) {
		const struct frame *frame = &way->frames[way->left % FRAMES];
		const int64_t wait = frame->due - now();

		if (wait > 0)
			return wait;
		/* An interface that is not up yet refuses the frame with EIO. */
		if (write(way->to, frame->bytes, frame->len) < 0 && errno != EIO)
			err(EXIT_FAILURE, "write");
	}
	return SECOND;
}

static _Noreturn void forward(struct direction ways[2], int64_t delay)
{
	for (;;) {
		struct pollfd fds[2];
		int64_t wait = SECOND;

		for (int i = 0; i < 2; i++) {
			int64_t next;

			receive_frames(&ways[i], delay);
			next = send_frames(&ways[i]);
			wait = next < wait ? next : wait;
			fds[i] = (struct pollfd){ .fd = has_room(&ways[i]) ? ways[i].from : -1,
						  .events = POLLIN };
		}
		ppoll(fds, 2, &(struct timespec){ wait / SECOND, wait % SECOND }, NULL);
	}
}

int main(int argc, char **argv)
{
	static struct direction ways[2];
	char *end = NULL;
	const long milliseconds = argc == 4 ? strtol(argv[3], &end, 10) : 0;

	if (milliseconds < 1 || milliseconds > DELAY_MS_MAX || *end)
		errx(2, "usage: delay-line INTERFACE INTERFACE MILLISECONDS (1 to %d)",
		     DELAY_MS_MAX);
	ways[0].from = ways[1].to = create_tap(argv[1]);
	ways[1].from = ways[0].to = create_tap(argv[2]);
	if (daemon(0, 1))
		err(EXIT_FAILURE, "daemon");
	forward(ways, milliseconds * MILLISECOND);
}
