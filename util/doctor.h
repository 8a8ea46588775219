/* SPDX-License-Identifier: BSD-2-Clause */
/* Declarations shared by the checks of weftctl doctor. A check may report several findings. */
#ifndef WEFTCTL_DOCTOR_H
#define WEFTCTL_DOCTOR_H

#include "provider.h"

enum verdict {
	GOOD,
	WARNING, /* weft is slower, or reaches fewer peers */
	FAILURE, /* weft cannot work */
};

/* Prints and counts one finding. @fix is advice for the user, or NULL. */
PRINTF(4)
void finding(enum verdict verdict, const char *check, const char *fix, const char *format, ...);

/* doctor_kernel.c */
void check_kernel(void);

/* doctor_keys.c */
void check_security_build(uint64_t features);
/* Returns whether the key and the partition that the environment names are usable. */
bool check_keys(const struct provider *provider);

/* doctor_trial.c. A trial runs in a fresh weftctl process, with a time limit. */

/* Returns whether libfabric finds weft with the user's environment, unmodified. */
bool try_load(void);
bool try_transfer(const char *device, char errmsg[TEXT_MAX]);
/*
 * Runs the hidden @command, limited to @device unless that is NULL. Returns whether it succeeded,
 * and its first line of output in @errmsg. The caller must be single-threaded.
 */
bool run_trial(const char *command, const char *device, char errmsg[TEXT_MAX]);

/* For use inside a trial process. A trial that fails prints why to stdout, and exits with 1. */
#define MESSAGE_SECONDS 3
struct echo;
int trial_failed(const char *errmsg);
int run_round_trips(struct echo *client, const char *device);

/* doctor_xdp.c */

/* Tries a transfer on the xdp device, and reports the finding. Returns false if it failed. */
bool check_xdp(void);

#endif
