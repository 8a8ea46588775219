/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A poller: the descriptors, doorbell and timers that a group of transports share, and the choice
 * of the channels that their user polls.
 *
 * A few busy channels are polled always (the active set), and the others when their peers set a
 * doorbell bit or their device marks them ready. So neither an empty poll nor a sleep costs more
 * with more transports or channels.
 *
 * Threads: the caller serializes all calls on a poller and on its transports.
 */
#ifndef WEFT_DEV_POLLER_H
#define WEFT_DEV_POLLER_H

#include "base/clock.h"
#include "base/heap.h"
#include "dev/chan.h"
#include "dev/doorbell.h"
#include "dev/net.h"

#define WEFT_ACTIVE_SET_MAX 8
/* The most channels with rings. Beyond WEFT_DOORBELL_BITS, several share a bit. */
#define WEFT_POLLER_RINGS_MAX (16 * WEFT_DOORBELL_BITS)

/* The epoll data pointer of a descriptor in control_fd. It is a member of its owner. */
struct weft_event {
	void (*handle)(struct weft_event *event);
};

/* A timer, which expires inside weft_poller_control(). It is a member of its owner. */
struct weft_timer {
	struct weft_heap_node node; /* its key is the time of expiry, or WEFT_NEVER */
	void (*expire)(struct weft_timer *timer); /* NULL while the timer is in no poller */
};

/* The sockets of a network device, which are polled while this is in poller->polled. */
struct weft_polled {
	const struct weft_poll_ops *ops;
	struct weft_list entry;
};

struct weft_poll_ops {
	/*
	 * Receives, and marks channels ready. Returns the number of the user's polls until the next
	 * call.
	 */
	uint32_t (*poll)(struct weft_polled *polled);
	/*
	 * Sends acks and responses, after poll() and the handling of packets. Returns true to be
	 * polled again at once.
	 */
	bool (*flush)(struct weft_polled *polled);
	/* The device's part of weft_poller_arm(), with the same return value. */
	bool (*arm)(struct weft_polled *polled);
};

struct weft_poller {
	/* Fields that every poll reads. */
	struct weft_doorbell *doorbell;
	uint32_t active_count;
	/* Counted down by each of the user's polls; at 0 the user calls weft_poller_progress(). */
	uint32_t polls_until_progress;
	/* Average cost that network polling adds to a poll, in idle polls. */
	uint32_t net_poll_cost;
	struct weft_list ready; /* channels outside the active set that may have packets */
	struct weft_chan *active[WEFT_ACTIVE_SET_MAX];

	struct weft_chan **rings; /* the channels with rings, by slot */
	uint32_t rings_size;
	uint32_t first_free_slot; /* no lower slot is free */
	uint32_t progress_interval; /* value from which polls_until_progress counts down */
	uint32_t polls_since_sweep;
	uint32_t next_audit; /* slot at which the next audit starts */
	uint32_t arm_count; /* calls of weft_poller_arm() so far */
	bool active_set_full; /* a busy channel has found no room since the last sweep */
	bool armed; /* weft_poller_wake() must signal wake_fd */
	bool lazy; /* armed lazily, and no device has needed more since */
	bool peer_waiting; /* a peer has asked for progress; the user clears it */
	/* For a user that arms lazily: it must now poll or arm again, although not at once. */
	void (*lazy_ended)(struct weft_poller *poller);

	struct weft_list polled;
	uint32_t polled_count;
	struct weft_polled *shared[WEFT_NETS]; /* a device's state for all transports, or NULL */
	struct weft_list failed; /* connections whose channel has an unreported error */
	/* The shm channels that hold one of the limited bounce buffers. */
	struct weft_list bounce_holders;

	/* What earlier connections have shown of the network; see conn/net_choice.h. */
	bool net_passes[WEFT_NETS]; /* a connection has come up on the device */
	uint8_t net_misses; /* connections in a row for which the best network device was silent */
	uint8_t route_misses; /* connections in a row that needed a later route than the first */
	uint8_t last_route; /* the place of that route */

	struct weft_heap timers;
	uint64_t timer_expiry; /* when timer_fd expires, or WEFT_NEVER */
	bool expiring; /* timers are being run, after which timer_fd is set */
	struct weft_event timer_event;

	int control_fd; /* readable when weft_poller_control() has work */
	int data_fd; /* after weft_poller_arm(), readable when a poll may find work */
	int wake_fd; /* eventfd in data_fd, for waking ourselves */
	int timer_fd;
	int doorbell_fd; /* memfd of the doorbell page, which peers map */
};

/* poller.c */

int weft_poller_open(struct weft_poller *poller, void (*lazy_ended)(struct weft_poller *poller));
/* Closes a poller whose transports have all been stopped. */
void weft_poller_close(struct weft_poller *poller);

/* Handles the events on control_fd: new peers, handshake messages, hang-ups and timers. */
void weft_poller_control(struct weft_poller *poller);
/* Calls epoll_ctl() on control_fd. Returns 0 or a negative errno. */
int weft_poller_watch(const struct weft_poller *poller, int op, int fd, uint32_t events,
		      struct weft_event *event);
/* Removes @fd from control_fd. close() alone would not, while a child that is forked shares it. */
void weft_poller_unwatch(const struct weft_poller *poller, int fd);

/* Adds a timer that is not set. Returns 0 or -FI_ENOMEM. */
int weft_timer_add(struct weft_poller *poller, struct weft_timer *timer,
		   void (*expire)(struct weft_timer *timer));
/* Removes a timer, which may also be zeroed or removed already. */
void weft_timer_remove(struct weft_poller *poller, struct weft_timer *timer);
/* Makes the timer expire once, at @when; or not at all, for WEFT_NEVER. */
void weft_timer_set(struct weft_poller *poller, struct weft_timer *timer, uint64_t when);

static inline uint64_t weft_timer_expiry(const struct weft_timer *timer)
{
	return timer->node.key;
}

/* Makes the timer expire no later than @when. */
static inline void weft_timer_reduce(struct weft_poller *poller, struct weft_timer *timer,
				     uint64_t when)
{
	if (when < weft_timer_expiry(timer))
		weft_timer_set(poller, timer, when);
}

/* Start and stop polling a device's sockets. Either may be repeated. */
void weft_poller_add_polled(struct weft_poller *poller, struct weft_polled *polled);
void weft_poller_remove_polled(struct weft_poller *poller, struct weft_polled *polled);

/* active_set.c */

/* Returns a free slot for a channel with rings, or a negative errno. */
int weft_poller_find_slot(struct weft_poller *poller);

static inline uint32_t weft_slot_doorbell_bit(uint32_t slot)
{
	return slot % WEFT_DOORBELL_BITS;
}

void weft_poller_add_chan(struct weft_poller *poller, struct weft_chan *chan);
void weft_poller_remove_chan(struct weft_poller *poller, struct weft_chan *chan);
void weft_poller_mark_ready(struct weft_poller *poller, struct weft_chan *chan);
/* Has data_fd report the wake-up bytes on the socket of @peer, which is in data_fd already. */
void weft_poller_expect_wakeups(const struct weft_poller *poller, struct weft_unix_peer *peer);

/*
 * Drains the doorbell, polls the network devices and sweeps the active set as they fall due, and
 * reports failed channels. Channels may be added to the ready list.
 */
void weft_poller_progress(struct weft_poller *poller);
/*
 * Schedules weft_poller_progress() within @polls polls, for a user that has polled the network
 * itself, and accounts for that cost.
 */
void weft_poller_progress_within(struct weft_poller *poller, uint32_t polls);
/* Called after polling a channel of the ready list. Moves a busy channel into the active set. */
void weft_poller_chan_polled(struct weft_poller *poller, struct weft_chan *chan);
/* Checks every channel with rings for lost doorbell bits and overwritten packets. */
void weft_poller_audit(struct weft_poller *poller);

/*
 * Arranges for data_fd to become readable when a packet arrives or a peer makes room. Returns
 * false, and leaves data_fd readable, if a packet is already waiting. With @lazy, a device whose
 * peers set peer_waiting when they need progress may leave its input out.
 */
bool weft_poller_arm(struct weft_poller *poller, bool lazy);
/* Makes data_fd readable if the poller is armed, for work that no peer will signal. */
void weft_poller_wake(struct weft_poller *poller);

/* Ends a lazy arming, for a device that has sent: room or a reply may now have to be awaited. */
static inline void weft_poller_end_lazy(struct weft_poller *poller)
{
	if (weft_unlikely(poller->lazy))
		poller->lazy_ended(poller);
	poller->lazy = false;
}

/* Counts one poll. Returns true if the caller must now call weft_poller_progress(). */
WEFT_INLINE bool weft_poller_progress_due(struct weft_poller *poller)
{
	return !--poller->polls_until_progress || weft_doorbell_pending(poller->doorbell);
}

/* Makes the next poll call weft_poller_progress(). */
static inline void weft_poller_request_progress(struct weft_poller *poller)
{
	poller->progress_interval -= poller->polls_until_progress - 1;
	poller->polls_until_progress = 1;
}

/*
 * Sends acks and responses in one batch, after weft_poller_progress() and the user's handling of
 * packets. Returns true, only with @may_repeat, if more input has been waiting for long; the user
 * then repeats progress, handling and flush.
 */
static inline bool weft_poller_flush(struct weft_poller *poller, bool may_repeat)
{
	bool behind = false;

	weft_list_each(node, &poller->polled) {
		struct weft_polled *polled = weft_container(node, struct weft_polled, entry);

		behind |= polled->ops->flush(polled);
	}
	if (!behind || !may_repeat)
		return false;
	weft_poller_request_progress(poller);
	poller->polls_until_progress = 0;
	return true;
}

#endif
