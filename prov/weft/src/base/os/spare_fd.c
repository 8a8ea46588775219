/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/spare_fd.h"

#include <pthread.h>

#include "base/os/fd.h"
#include "base/os/process.h"

static struct {
	pthread_mutex_t mutex;
	size_t users;
	int fd;
} spare = { PTHREAD_MUTEX_INITIALIZER, 0, -1 };

static void reset_in_child(bool owns_fds)
{
	pthread_mutex_init(&spare.mutex, NULL);
	spare.users = 0;
	spare.fd = -1;
}

__attribute__((constructor)) static void hook_fork(void)
{
	static struct weft_child_hook hook = { .reset = reset_in_child };

	weft_child_hook_add(&hook);
}

static int ensure_open(void)
{
	if (spare.fd < 0)
		spare.fd = weft_event_open();
	return spare.fd < 0 ? spare.fd : 0;
}

int weft_spare_fd_get(void)
{
	int ret;

	pthread_mutex_lock(&spare.mutex);
	ret = ensure_open();
	spare.users += !ret;
	pthread_mutex_unlock(&spare.mutex);
	return ret;
}

void weft_spare_fd_put(void)
{
	pthread_mutex_lock(&spare.mutex);
	if (!--spare.users)
		weft_fd_close(&spare.fd);
	pthread_mutex_unlock(&spare.mutex);
}

void weft_spare_fd_close(void)
{
	pthread_mutex_lock(&spare.mutex);
	weft_fd_close(&spare.fd);
	pthread_mutex_unlock(&spare.mutex);
}

void weft_spare_fd_reopen(void)
{
	pthread_mutex_lock(&spare.mutex);
	ensure_open();
	pthread_mutex_unlock(&spare.mutex);
}
