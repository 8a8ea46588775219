/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Event queues. Errors are read before any event. The queue's size limits only fi_eq_write() and
 * errors that can repeat; the number of other entries is bounded by the objects that they refer to.
 */
#include "api/completion/eq.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "api/completion/err_data.h"
#include "api/nosys.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/os/fd.h"

#define SIZE_MIN 1024

/* The start of an event and of an error. */
struct entry {
	struct weft_list order; /* in events or errors */
	struct weft_list by_object; /* unless object is NULL */
	struct fid *object; /* NULL for an event from fi_eq_write() */
	struct fi_info *info; /* with FI_CONNREQ; the reader becomes its owner */
};

struct event {
	struct entry entry;
	uint32_t type;
	size_t min_len; /* bytes that the reader's buffer must hold; the rest may be truncated */
	size_t len;
	uint8_t bytes[];
};

struct error {
	struct entry entry;
	int err;
	size_t len;
	uint8_t data[WEFT_ERR_DATA_MAX];
};

struct eq {
	struct fid_eq fid;
	struct weft_fabric *fabric;
	enum fi_wait_obj wait_obj;
	struct weft_waitset_member set_member;
	bool writable;
	atomic_size_t users;
	pthread_mutex_t mutex;
	struct weft_list events;
	struct weft_list errors;
	struct weft_hash by_object;
	size_t count; /* entries in events and errors together */
	size_t size;
	int fd; /* eventfd, readable while count is not 0 */
	/* The last error's err_data, for a reader that supplies no buffer. */
	uint8_t err_data[WEFT_ERR_DATA_MAX];
};

static struct eq *eq_of(struct fid *fid)
{
	return weft_container(fid, struct eq, fid.fid);
}

static uint64_t hash_object(const struct fid *object)
{
	return weft_mix((uintptr_t)object);
}

static uint64_t hash_entry(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_object(weft_container(node, struct entry, by_object)->object);
}

static void add_entry(struct eq *eq, struct weft_list *list, struct entry *entry)
{
	weft_list_append(list, &entry->order);
	if (entry->object)
		weft_hash_add(&eq->by_object, &entry->by_object, hash_object(entry->object));
	if (!eq->count++)
		weft_event_set(eq->fd);
}

static void remove_entry(struct eq *eq, struct entry *entry)
{
	weft_list_remove(&entry->order);
	if (entry->object)
		weft_hash_remove(&eq->by_object, &entry->by_object, hash_object(entry->object));
	free(entry);
	if (!--eq->count)
		weft_event_clear(eq->fd);
}

static ssize_t read_event(struct eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct event *event = weft_list_first(&eq->events, struct event, entry.order);

	if (!eq->count)
		return -FI_EAGAIN;
	if (!weft_list_empty(&eq->errors))
		return -FI_EAVAIL;
	if (len < event->min_len)
		return -FI_ETOOSMALL;
	len = weft_min(len, event->len);
	if (type)
		*type = event->type;
	if (len)
		memcpy(buf, event->bytes, len);
	if (!(flags & FI_PEEK))
		remove_entry(eq, &event->entry);
	return (ssize_t)len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct eq *eq = eq_of(&fid->fid);
	ssize_t ret;

	if (weft_fabric_inherited(eq->fabric))
		return -FI_EOPBADSTATE;
	/* An atfork handler may be polling for an event that the service thread has to deliver. */
	weft_fork_yield();
	pthread_mutex_lock(&eq->mutex);
	ret = read_event(eq, type, buf, len, flags);
	pthread_mutex_unlock(&eq->mutex);
	return ret;
}

static bool err_data_is_peer_name(int prov_errno)
{
	return prov_errno != FI_ECONNREFUSED && prov_errno != -FI_ECONNREFUSED;
}

/*
 * Implements fi_eq_readerr(). Before API version 1.5, the caller's structure has no err_data_size.
 */
static ssize_t read_error(struct eq *eq, struct fi_eq_err_entry *out, uint64_t flags)
{
	const bool has_size = FI_VERSION_GE(eq->fabric->fid.api_version, FI_VERSION(1, 5));
	struct error *error = weft_list_first(&eq->errors, struct error, entry.order);

	if (weft_list_empty(&eq->errors))
		return -FI_EAGAIN;
	out->fid = error->entry.object;
	out->context = error->entry.object->context;
	out->data = 0;
	out->err = error->err;
	out->prov_errno = error->err;
	weft_err_data_copy_out(error->data, error->len, err_data_is_peer_name(error->err),
			       eq->err_data, &out->err_data, has_size ? &out->err_data_size : NULL);
	if (!(flags & FI_PEEK))
		remove_entry(eq, &error->entry);
	return has_size ? sizeof(*out) : offsetof(struct fi_eq_err_entry, err_data_size);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct eq *eq = eq_of(&fid->fid);
	ssize_t ret;

	if (weft_fabric_inherited(eq->fabric))
		return -FI_EOPBADSTATE;
	pthread_mutex_lock(&eq->mutex);
	ret = read_error(eq, entry, flags);
	pthread_mutex_unlock(&eq->mutex);
	return ret;
}

/* Allocates an event whose data is @head followed by @tail. Returns NULL if out of memory. */
static struct event *make_event(uint32_t type, struct weft_body head, struct weft_body tail)
{
	struct event *event = malloc(sizeof(*event) + head.len + tail.len);

	if (!event)
		return NULL;
	*event = (struct event){ .type = type, .min_len = head.len, .len = head.len + tail.len };
	weft_copy(event->bytes, head.bytes, head.len);
	weft_copy(event->bytes + head.len, tail.bytes, tail.len);
	return event;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct eq *eq = eq_of(&fid->fid);
	struct event *event;
	bool fits;

	if (weft_fabric_inherited(eq->fabric))
		return -FI_EOPBADSTATE;
	if (!eq->writable)
		return weft_api_error(EQ, FI_EINVAL,
				      "the event queue was opened without FI_WRITE\n");
	event = len < INT32_MAX ?
			make_event(type, (struct weft_body){ buf, len }, (struct weft_body){ 0 }) :
			NULL;
	if (!event)
		return -FI_ENOMEM;

	pthread_mutex_lock(&eq->mutex);
	fits = eq->count < eq->size;
	if (fits)
		add_entry(eq, &eq->events, &event->entry);
	pthread_mutex_unlock(&eq->mutex);
	if (fits)
		return (ssize_t)len;
	free(event);
	return -FI_EAGAIN;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct pollfd fd = { .fd = eq_of(&fid->fid)->fd, .events = POLLIN };
	const uint64_t deadline = weft_deadline(timeout);
	ssize_t ret;

	do
		ret = eq_read(fid, type, buf, len, flags);
	while (ret == -FI_EAGAIN && poll(&fd, 1, weft_timeout_ms(deadline)) > 0);
	return ret;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return weft_api_strerror(prov_errno, err_data_is_peer_name(prov_errno) ? err_data : NULL,
				 buf, len);
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	const struct eq *eq = eq_of(fid);

	if (weft_fabric_inherited(eq->fabric))
		return -FI_EOPBADSTATE;
	if (eq->set_member.set)
		return weft_waitset_control(eq->set_member.set, command, arg);
	return weft_waitobj_get(eq->wait_obj, eq->fd, command, arg);
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = eq_of(fid);

	if (weft_fabric_inherited(eq->fabric))
		return 0;
	if (eq->users)
		return weft_api_error(EQ, FI_EBUSY,
				      "an object is still bound to the event queue\n");
	weft_waitset_leave(&eq->set_member);
	weft_list_each(node, &eq->events)
		free(weft_container(node, struct event, entry.order));
	weft_hash_clear(&eq->by_object);
	weft_fd_close(&eq->fd);
	pthread_mutex_destroy(&eq->mutex);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(eq_close),
	WEFT_NOSYS(fi_ops, bind),
	.control = eq_control,
};

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

static enum weft_wait_status poll_member(struct weft_waitset_member *member, bool arm)
{
	struct eq *eq = weft_container(member, struct eq, set_member);

	return eq_read(&eq->fid, NULL, NULL, 0, FI_PEEK) == -FI_EAGAIN ? WEFT_WAIT_ARMED :
									 WEFT_WAIT_READY;
}

int weft_eq_trywait(struct fid *fid)
{
	struct eq *eq = eq_of(fid);

	if (fid->ops != &fid_ops)
		return -FI_EINVAL;
	if (weft_fabric_inherited(eq->fabric))
		return -FI_EOPBADSTATE;
	if (eq->set_member.set)
		return weft_waitset_trywait(eq->set_member.set);
	if (!weft_waitobj_has_fd(eq->wait_obj))
		return weft_api_error(EQ, FI_EINVAL,
				      "fi_trywait needs an object with a descriptor\n");
	return poll_member(&eq->set_member, true) == WEFT_WAIT_ARMED ? 0 : -FI_EAGAIN;
}

int weft_eq_bind(const struct weft_fabric *fabric, _Atomic(struct fid *) *slot, struct fid *eq)
{
	if (!eq || eq->ops != &fid_ops || eq_of(eq)->fabric != fabric || *slot)
		return weft_api_error(EQ, FI_EINVAL,
				      "only one event queue, of the same fabric, can be bound\n");
	eq_of(eq)->users++;
	*slot = eq;
	return 0;
}

void weft_eq_unbind(struct fid *eq)
{
	if (eq)
		eq_of(eq)->users--;
}

static bool post(struct eq *eq, struct event *event, struct fid *object, struct fi_info *info)
{
	if (!event) {
		weft_warn(EQ, "out of memory: an event is lost\n");
		return false;
	}
	event->entry.object = object;
	event->entry.info = info;
	pthread_mutex_lock(&eq->mutex);
	add_entry(eq, &eq->events, &event->entry);
	pthread_mutex_unlock(&eq->mutex);
	return true;
}

bool weft_eq_post_cm(struct fid *fid, uint32_t type, struct fid *object, struct fi_info *info,
		     struct weft_body data)
{
	const struct fi_eq_cm_entry entry = { object, info };
	const struct weft_body head = { (const void *)&entry, sizeof(entry) };

	return post(eq_of(fid), make_event(type, head, data), object, info);
}

bool weft_eq_post_event(struct fid *fid, uint32_t type, struct fid *object)
{
	const struct fi_eq_entry entry = { .fid = object, .context = object->context };
	const struct weft_body head = { (const void *)&entry, sizeof(entry) };

	return post(eq_of(fid), make_event(type, head, (struct weft_body){ 0 }), object, NULL);
}

static void post_error(struct eq *eq, struct fid *object, int err, struct weft_body data)
{
	struct error *error = malloc(sizeof(*error));
	bool fits;

	pthread_mutex_lock(&eq->mutex);
	/*
	 * Only FI_EADDRNOTAVAIL can repeat without bound. Its limit is twice the queue's size, so
	 * that fi_eq_write() cannot use up the room.
	 */
	fits = error && (err != FI_EADDRNOTAVAIL || eq->count < 2 * eq->size);
	if (fits) {
		*error = (struct error){ .entry.object = object, .err = err, .len = data.len };
		weft_copy(error->data, data.bytes, data.len);
		add_entry(eq, &eq->errors, &error->entry);
	}
	pthread_mutex_unlock(&eq->mutex);
	if (fits)
		return;
	weft_warn(EQ, "the event queue has no room: an error is lost\n");
	free(error);
}

void weft_eq_post_error(struct fid *fid, struct fid *object, int err, const struct weft_addr *addr)
{
	char text[WEFT_ADDR_MAX];

	weft_addr_text(addr, text);
	post_error(eq_of(fid), object, err,
		   (struct weft_body){ (const void *)text, strlen(text) + 1 });
}

void weft_eq_post_reject(struct fid *fid, struct fid *object, struct weft_body data)
{
	post_error(eq_of(fid), object, FI_ECONNREFUSED, data);
}

static struct entry *find_entry(const struct eq *eq, const struct fid *object)
{
	weft_hash_each(node, &eq->by_object, hash_object(object)) {
		struct entry *entry = weft_container(node, struct entry, by_object);

		if (entry->object == object)
			return entry;
	}
	return NULL;
}

void weft_eq_purge(struct fid *fid, const struct fid *object)
{
	struct entry *entry;
	struct eq *eq;

	if (!fid)
		return;
	eq = eq_of(fid);
	pthread_mutex_lock(&eq->mutex);
	while ((entry = find_entry(eq, object))) {
		fi_freeinfo(entry->info);
		remove_entry(eq, entry);
	}
	pthread_mutex_unlock(&eq->mutex);
}

int weft_eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context)
{
	struct weft_fabric *fabric = weft_container(fabric_fid, struct weft_fabric, fid);
	int ret = attr ? weft_waitobj_check(attr->wait_obj) : -FI_EINVAL;
	struct eq *eq;

	if (ret)
		return ret;
	if (weft_fabric_inherited(fabric))
		return -FI_EOPBADSTATE;
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return weft_api_error(EQ, FI_EBADFLAGS,
				      "an event queue takes FI_WRITE and FI_AFFINITY\n");
	eq = malloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	*eq = (struct eq){
		.fid = { { FI_CLASS_EQ, context, &fid_ops }, &eq_ops },
		.fabric = fabric,
		.wait_obj = attr->wait_obj,
		.writable = attr->flags & FI_WRITE,
		.size = weft_max(attr->size, SIZE_MIN),
		.fd = weft_event_open(),
	};
	if (eq->fd < 0) {
		ret = eq->fd;
		free(eq);
		return ret;
	}
	pthread_mutex_init(&eq->mutex, NULL);
	weft_list_init(&eq->events);
	weft_list_init(&eq->errors);
	weft_hash_init(&eq->by_object, hash_entry);
	fabric->users++;
	eq->set_member = (struct weft_waitset_member){ .fd = eq->fd, .poll = poll_member };
	if (attr->wait_obj == FI_WAIT_SET)
		ret = weft_waitset_join(&eq->set_member, attr->wait_set, fabric);
	if (ret) {
		eq_close(&eq->fid.fid);
		return ret;
	}
	/* FI_AFFINITY is advisory. Clearing it shows the caller that it is not in force. */
	if (attr->flags & FI_AFFINITY)
		attr->flags &= ~FI_AFFINITY;
	*fid = &eq->fid;
	return 0;
}
