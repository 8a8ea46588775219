/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/completion/wait_set.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "api/nosys.h"
#include "api/objects.h"
#include "base/clock.h"
#include "base/os/fd.h"

struct weft_waitset {
	struct fid_wait fid;
	struct weft_fabric *fabric;
	enum fi_wait_obj wait_obj;
	int fd; /* an epoll descriptor for the members' fds and for event_fd */
	int event_fd; /* an eventfd that members signal, and that only poll_members() clears */
	pthread_mutex_t mutex;
	struct weft_list members;
};

static struct weft_waitset *set_of(struct fid *fid)
{
	return weft_container(fid, struct weft_waitset, fid.fid);
}

static bool may_sleep(const struct weft_waitset *set)
{
	return weft_waitobj_has_fd(set->wait_obj);
}

/* Polls every member, so that a busy one cannot starve the others, and returns the set's status. */
static enum weft_wait_status poll_members(struct weft_waitset *set)
{
	enum weft_wait_status status = may_sleep(set) ? WEFT_WAIT_ARMED : WEFT_WAIT_POLL_AGAIN;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&set->mutex);
	if (may_sleep(set))
		weft_event_clear(set->event_fd);
	weft_list_each(node, &set->members) {
		struct weft_waitset_member *member =
			weft_container(node, struct weft_waitset_member, entry);
		const enum weft_wait_status found = member->poll(member, status == WEFT_WAIT_ARMED);

		if (found > status)
			status = found;
	}
	pthread_mutex_unlock(&set->mutex);
	pthread_setcancelstate(cancel_state, NULL);
	return status;
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct weft_waitset *set = set_of(&fid->fid);
	struct pollfd event = { .fd = set->fd, .events = POLLIN };
	const uint64_t deadline = weft_deadline(timeout);

	if (weft_fabric_inherited(set->fabric))
		return -FI_EOPBADSTATE;
	for (;;) {
		const enum weft_wait_status status = poll_members(set);

		if (status == WEFT_WAIT_READY)
			return 0;
		if (weft_now() >= deadline)
			return -FI_ETIMEDOUT;
		if (status == WEFT_WAIT_ARMED) {
			poll(&event, 1, weft_timeout_ms(deadline));
		} else {
			pthread_testcancel();
			sched_yield();
		}
	}
}

int weft_waitset_trywait(struct weft_waitset *set)
{
	if (weft_fabric_inherited(set->fabric))
		return -FI_EOPBADSTATE;
	if (!may_sleep(set))
		return weft_api_error(FABRIC, FI_EINVAL,
				      "fi_trywait needs a wait set with a descriptor\n");
	return poll_members(set) == WEFT_WAIT_ARMED ? 0 : -FI_EAGAIN;
}

int weft_waitset_control(const struct weft_waitset *set, int command, void *arg)
{
	if (weft_fabric_inherited(set->fabric))
		return -FI_EOPBADSTATE;
	return weft_waitobj_get(set->wait_obj, set->fd, command, arg);
}

static int set_control(struct fid *fid, int command, void *arg)
{
	return weft_waitset_control(set_of(fid), command, arg);
}

static int set_close(struct fid *fid)
{
	struct weft_waitset *set = set_of(fid);
	bool used;

	if (weft_fabric_inherited(set->fabric))
		return 0;
	pthread_mutex_lock(&set->mutex);
	used = !weft_list_empty(&set->members);
	pthread_mutex_unlock(&set->mutex);
	if (used)
		return weft_api_error(FABRIC, FI_EBUSY,
				      "a queue or counter of the wait set is still open\n");
	weft_fd_close(&set->event_fd);
	weft_fd_close(&set->fd);
	pthread_mutex_destroy(&set->mutex);
	set->fabric->users--;
	free(set);
	return 0;
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(set_close),
	WEFT_NOSYS(fi_ops, bind),
	.control = set_control,
};

static struct fi_ops_wait wait_ops = {
	.size = sizeof(struct fi_ops_wait),
	.wait = set_wait,
};

int weft_waitset_trywait_fid(struct fid *fid)
{
	return fid->ops == &fid_ops ? weft_waitset_trywait(set_of(fid)) : -FI_EINVAL;
}

int weft_waitset_join(struct weft_waitset_member *member, struct fid_wait *fid,
		      const struct weft_fabric *fabric)
{
	struct weft_waitset *set;
	int ret;

	if (!fid || fid->fid.ops != &fid_ops || set_of(&fid->fid)->fabric != fabric)
		return weft_api_error(FABRIC, FI_EINVAL,
				      "FI_WAIT_SET needs a wait_set of the same fabric\n");
	set = set_of(&fid->fid);
	ret = weft_epoll_set(set->fd, EPOLL_CTL_ADD, member->fd, EPOLLIN, NULL);
	if (ret)
		return weft_api_error(FABRIC, -ret, "cannot add to the wait set: %s\n",
				      fi_strerror(-ret));
	pthread_mutex_lock(&set->mutex);
	member->set = set;
	if (member->set_event_fd)
		*member->set_event_fd = set->event_fd;
	weft_list_append(&set->members, &member->entry);
	/*
	 * Arm the new member now, because a thread that already sleeps on the set has not armed it.
	 */
	member->poll(member, may_sleep(set));
	pthread_mutex_unlock(&set->mutex);
	return 0;
}

void weft_waitset_leave(struct weft_waitset_member *member)
{
	struct weft_waitset *set = member->set;

	if (!set)
		return;
	pthread_mutex_lock(&set->mutex);
	weft_epoll_set(set->fd, EPOLL_CTL_DEL, member->fd, 0, NULL);
	weft_list_remove(&member->entry);
	pthread_mutex_unlock(&set->mutex);
	member->set = NULL;
}

static int check_attr(const struct fi_wait_attr *attr)
{
	if (!attr || attr->wait_obj == FI_WAIT_NONE || attr->wait_obj == FI_WAIT_SET)
		return weft_api_error(FABRIC, FI_EINVAL,
				      "a wait set needs a wait object of its own\n");
	if (attr->flags)
		return weft_api_error(FABRIC, FI_EBADFLAGS, "a wait set takes no flags\n");
	return weft_waitobj_check(attr->wait_obj);
}

int weft_waitset_open(struct fid_fabric *fabric_fid, struct fi_wait_attr *attr,
		      struct fid_wait **fid)
{
	struct weft_fabric *fabric = weft_container(fabric_fid, struct weft_fabric, fid);
	int ret = weft_fabric_inherited(fabric) ? -FI_EOPBADSTATE : check_attr(attr);
	struct weft_waitset *set;

	if (ret)
		return ret;
	set = malloc(sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	*set = (struct weft_waitset){
		.fid = { { FI_CLASS_WAIT, NULL, &fid_ops }, &wait_ops },
		.fabric = fabric,
		.wait_obj = attr->wait_obj,
		.fd = weft_epoll_open(),
		.event_fd = weft_event_open(),
	};
	if (set->fd < 0 || set->event_fd < 0)
		ret = set->fd < 0 ? set->fd : set->event_fd;
	else
		ret = weft_epoll_set(set->fd, EPOLL_CTL_ADD, set->event_fd, EPOLLIN, NULL);
	if (ret) {
		weft_fd_close(&set->event_fd);
		weft_fd_close(&set->fd);
		free(set);
		return ret;
	}
	pthread_mutex_init(&set->mutex, NULL);
	weft_list_init(&set->members);
	fabric->users++;
	*fid = &set->fid;
	return 0;
}
