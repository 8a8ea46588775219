/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl's commands. Each returns the exit status. */
#ifndef WEFTCTL_COMMANDS_H
#define WEFTCTL_COMMANDS_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A command's parsed arguments. An option that was not given is 0 or NULL. */
struct args {
	const char *operand; /* the positional argument */
	const char *owner; /* owner, group and label are for "partition create" */
	const char *group;
	const char *label;
	bool listen;
	size_t count;
	size_t size;
	size_t timeout;
};

int run_devices(const struct args *args);
int run_stat(const struct args *args);
int run_ping(const struct args *args);
int run_doctor(const struct args *args);
int run_partition_create(const struct args *args);
int run_partition_list(const struct args *args);
int run_partition_check(const struct args *args);
int run_partition_remove(const struct args *args);

/*
 * Hidden commands that weftctl doctor runs. libfabric reads its environment variables only once, so
 * each trial needs a fresh process.
 */
int run_trial_load(const struct args *args);
int run_trial_transfer(const struct args *args);
int run_trial_xdp(const struct args *args);

#endif
