/* SPDX-License-Identifier: BSD-2-Clause */
/* All that weft prints goes through libfabric's log. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdbool.h>

/* Names weft to the log and to the parameter registry. fi_prov_ini() adds the entry points. */
extern struct fi_provider weft_provider;

/* Logging is rare, so it stays out of line. It leaves errno as it was. */
__attribute__((cold, format(printf, 5, 6))) void weft_log_at(enum fi_log_level level,
							     enum fi_log_subsys subsystem,
							     const char *function, int line,
							     const char *format, ...);
__attribute__((cold)) bool weft_log_enabled(enum fi_log_level level, enum fi_log_subsys subsystem);

#define weft_log(level, subsystem, ...) \
	((void)(weft_log_enabled(level, subsystem) && \
		(weft_log_at(level, subsystem, __func__, __LINE__, __VA_ARGS__), true)))
#define weft_warn(subsystem, ...) weft_log(FI_LOG_WARN, FI_LOG_##subsystem, __VA_ARGS__)
#define weft_info(subsystem, ...) weft_log(FI_LOG_INFO, FI_LOG_##subsystem, __VA_ARGS__)

/* Printed at any FI_LOG_LEVEL: for a user's mistake that would otherwise just hide weft. */
#define weft_warn_always(...) weft_log_at(FI_LOG_WARN, FI_LOG_CORE, __func__, __LINE__, __VA_ARGS__)

#define WEFT_QUOTE_MAX 64

/* The start of a user's @text, fit for one line of a log. Returns @out. */
const char *weft_quote(char out[WEFT_QUOTE_MAX], const char *text);

#endif
