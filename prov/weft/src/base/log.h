/* SPDX-License-Identifier: BSD-2-Clause */
/* Logging. All of weft's output goes through libfabric's log. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdbool.h>

/*
 * Identifies weft to libfabric's log and parameter registry. fi_prov_ini() fills in the entry
 * points.
 */
extern struct fi_provider weft_provider;

/* Formats and logs a message, preserving errno. Out of line, since logging is rare. */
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

/*
 * Logs a warning regardless of FI_LOG_LEVEL. For configuration errors that would otherwise only
 * make the provider silently unavailable.
 */
#define weft_warn_always(...) weft_log_at(FI_LOG_WARN, FI_LOG_CORE, __func__, __LINE__, __VA_ARGS__)

#define WEFT_QUOTE_MAX 64

/*
 * Copies the start of user-supplied @text for a log line, replacing unprintable characters with
 * '?'. Returns @out.
 */
const char *weft_quote(char out[WEFT_QUOTE_MAX], const char *text);

#endif
