/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/mcast/dgram.h"

#include <endian.h>

#include "base/wire_version.h"

#define HEADER sizeof(struct weft_groupgram)
/* The bytes that a seal leaves readable. */
#define CLEAR offsetof(struct weft_groupgram, from.incarnation)

bool weft_groupgram_guard(const struct weft_port *port, struct weft_group *group)
{
	struct weft_addr name = weft_addr_any(group->addr.family);

	if (!port->pass.count)
		return true;
	name.port = group->addr.port;
	memcpy(name.ip, group->addr.ip, sizeof(name.ip));
	group->seal = weft_group_seal_create(port->pass.roots,
					     (struct iovec){ &name, sizeof(name) });
	return group->seal;
}

static struct weft_sealing sealing_of(uint8_t *bytes, uint32_t number, size_t len)
{
	return (struct weft_sealing){ number,	     bytes,	    CLEAR,
				      bytes + CLEAR, bytes + CLEAR, HEADER - CLEAR + len };
}

size_t weft_groupgram_wrap(const struct weft_port *port, const struct weft_group *group,
			   uint8_t *bytes, size_t len)
{
	const size_t whole = HEADER + len + (group->seal ? WEFT_SEAL_TAG : 0);
	struct weft_sealing sealing = sealing_of(bytes, 0, len);
	struct weft_groupgram header = {
		.magic = WEFT_GROUPGRAM_MAGIC,
		.version = WEFT_GROUPGRAM_VERSION,
		.flags = (group->seal ? WEFT_GROUPGRAM_SEALED : 0) |
			 (port->local ? WEFT_GROUPGRAM_LOCAL : 0) |
			 (port->remote ? WEFT_GROUPGRAM_REMOTE : 0),
		.context = port->role.context,
		.len = htole16((uint16_t)whole),
		.port = group->addr.port,
		.job = htole64(port->pass.job),
		.from = port->addr,
	};

	if (group->seal && !weft_group_seal_next(group->seal, &header.salt, &sealing.number))
		return 0;
	header.number = htole32(sealing.number);
	memcpy(bytes, &header, HEADER);
	return !group->seal || weft_group_seal_put(group->seal, &sealing) ? whole : 0;
}

static size_t overhead_of(const struct weft_groupgram *header)
{
	return HEADER + (header->flags & WEFT_GROUPGRAM_SEALED ? WEFT_SEAL_TAG : 0);
}

/* A sender must be at the IP address that it states, and on this host only if that address is. */
static bool is_sound(const struct weft_port *port, const struct weft_groupgram *header,
		     const struct weft_group_arrival *arrival)
{
	const struct weft_addr *from = &header->from;
	struct weft_addr source = arrival->source;

	if (header->magic != WEFT_GROUPGRAM_MAGIC ||
	    weft_version_check(WEFT_VERSION_OF_GROUP_SENDER, header->version,
			       WEFT_GROUPGRAM_VERSION) ||
	    le16toh(header->len) != arrival->len || arrival->len < overhead_of(header) ||
	    !weft_addr_valid(from) || !from->port || !from->host ||
	    !weft_addr_same_ip(from, &source))
		return false;
	weft_host_claim(port->host, &source);
	return (source.host == port->host->id) == (from->host == port->host->id);
}

static bool is_for_us(const struct weft_port *port, const struct weft_groupgram *header,
		      const struct weft_group *group)
{
	if (header->port != group->addr.port)
		return false;
	if (header->from.host == port->host->id)
		return port->local && (header->flags & WEFT_GROUPGRAM_LOCAL);
	return port->remote && (header->flags & WEFT_GROUPGRAM_REMOTE);
}

static bool is_admitted(struct weft_port *port, const struct weft_groupgram *header,
			const struct weft_group *group)
{
	char text[WEFT_WHY_MAX], who[WEFT_ADDR_MAX];
	const char *why = weft_pass_objection(&port->pass, port->pass.roots, le64toh(header->job),
					      header->flags & WEFT_GROUPGRAM_SEALED, text);

	if (!why && group->seal && !weft_group_seal_knows(group->seal, &header->salt))
		why = WEFT_WHY_KEY;
	if (why)
		weft_pass_refuse(&port->pass, weft_addr_text(&header->from, who), why);
	return !why;
}

static bool drop(uint64_t *count)
{
	++*count;
	return false;
}

bool weft_groupgram_unwrap(struct weft_port *port, const struct weft_group_arrival *arrival,
			   struct weft_group_packet *packet)
{
	const struct weft_group *group = arrival->group;
	struct weft_group_stat *stat = &port->group_stat;
	enum weft_opening opening = WEFT_OPENED;
	struct weft_groupgram header;
	struct weft_sealing sealing;
	size_t len;

	if (arrival->len < HEADER)
		return drop(&stat->malformed);
	memcpy(&header, arrival->bytes, HEADER);
	if (!is_sound(port, &header, arrival))
		return drop(&stat->malformed);
	if (!is_for_us(port, &header, group))
		return drop(&stat->strays);
	if (!is_admitted(port, &header, group))
		return false;
	len = arrival->len - overhead_of(&header);
	sealing = sealing_of(arrival->bytes, le32toh(header.number), len);
	if (group->seal)
		opening = weft_group_seal_open(group->seal, &header.salt, &sealing);
	if (opening != WEFT_OPENED)
		return drop(opening == WEFT_FORGED ? &stat->forged : &stat->replayed);
	memcpy(&header.from.incarnation, arrival->bytes + CLEAR, sizeof(header.from.incarnation));
	if (!header.from.incarnation)
		return drop(&stat->malformed);
	*packet = (struct weft_group_packet){ header.from, header.context, arrival->bytes + HEADER,
					      len };
	/* The sender knows the link by another number. */
	packet->from.scope = arrival->source.scope;
	return true;
}
