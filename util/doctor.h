/* SPDX-License-Identifier: BSD-2-Clause */
/* What the parts of weftctl doctor share. A check may give several findings. */
#ifndef WEFTCTL_DOCTOR_H
#define WEFTCTL_DOCTOR_H

#include "provider.h"

enum verdict {
	GOOD,
	WARNING, /* weft is slower, or reaches fewer peers */
	FAILURE, /* weft cannot work */
};

/* @fix may be NULL. */
PRINTF(4)
void finding(enum verdict verdict, const char *check, const char *fix, const char *format, ...);

/* kernel.c */
void check_kernel(void);

/* keys.c */
void check_security_build(uint64_t features);
/* Returns whether the keys that the environment names can be had. */
bool check_keys(const struct provider *provider);

/* trial.c. Each runs a fresh weftctl for a bounded time. */

/* Whether a program would find weft, with the environment as it is and no help. */
bool try_load(void);
bool try_transfer(const char *device, char errmsg[TEXT_MAX]);
/* Returns whether the @command succeeded. The caller has no other thread. */
bool run_trial(const char *command, const char *device, char errmsg[TEXT_MAX]);

/* For a trial itself. One that fails says why on its standard output, and returns 1. */
#define MESSAGE_SECONDS 3
struct echo;
int trial_failed(const char *errmsg);
int run_round_trips(struct echo *client, const char *device);

/* xdp.c */

/* In place of try_transfer(), with its own finding. Returns false if the device has failed. */
bool check_xdp(void);

#endif
