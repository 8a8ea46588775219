/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Rejects a peer that has another version of the wire format.
 *
 * Threads: any.
 */
#ifndef WEFT_BASE_WIRE_VERSION_H
#define WEFT_BASE_WIRE_VERSION_H

enum weft_version_source {
	WEFT_VERSION_OF_ACTIVE_PEER,
	WEFT_VERSION_OF_PASSIVE_PEER,
	WEFT_VERSION_OF_MCAST_SENDER,
	WEFT_VERSION_SOURCES,
};

/*
 * Returns 0 if the versions are equal, and otherwise -EPROTO. A mismatch is logged once per process
 * for each @source, so that no peer can flood the log. It is logged at any log level, except when
 * the peer initiated the connection.
 */
int weft_version_check(enum weft_version_source source, unsigned int theirs, unsigned int ours);

#endif
