/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/wire_version.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/log.h"

#define MISMATCH \
	"%s speaks version %u of the wire format, and we speak %u: " \
	"run the same release of weft in all processes\n"

int weft_version_check(enum weft_version_source source, unsigned int theirs, unsigned int ours)
{
	static const char *const names[WEFT_VERSION_SOURCES] = {
		[WEFT_VERSION_OF_ACTIVE_PEER] = "a peer that connected to us",
		[WEFT_VERSION_OF_PASSIVE_PEER] = "a peer that we connected to",
		[WEFT_VERSION_OF_MCAST_SENDER] = "a sender to a multicast group",
	};
	static atomic_bool logged[WEFT_VERSION_SOURCES];

	if (theirs == ours)
		return 0;
	if (atomic_exchange(&logged[source], true))
		return -EPROTO;
	if (source == WEFT_VERSION_OF_ACTIVE_PEER)
		weft_warn(EP_CTRL, MISMATCH, names[source], theirs, ours);
	else
		weft_warn_always(MISMATCH, names[source], theirs, ours);
	return -EPROTO;
}
