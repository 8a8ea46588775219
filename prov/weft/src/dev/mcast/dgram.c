/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/mcast/dgram.h"

#include <endian.h>

#include "base/wire_version.h"

#define HEADER sizeof(struct weft_mcast_hdr)
/* The leading header bytes that are authenticated but not encrypted. */
#define AAD_LEN offsetof(struct weft_mcast_hdr, from.instance)

bool weft_mcast_init_aead(const struct weft_transport *transport, struct weft_mcast_group *group)
{
	struct weft_addr name = weft_addr_any(group->addr.family);

	if (!transport->creds.count)
		return true;
	name.port = group->addr.port;
	memcpy(name.ip, group->addr.ip, sizeof(name.ip));
	group->aead = weft_mcast_aead_create(transport->creds.psks,
					     (struct iovec){ &name, sizeof(name) });
	return group->aead;
}

static struct weft_aead_op aead_op_of(uint8_t *bytes, uint32_t seq, size_t len)
{
	return (struct weft_aead_op){
		seq, bytes, AAD_LEN, bytes + AAD_LEN, bytes + AAD_LEN, HEADER - AAD_LEN + len
	};
}

size_t weft_mcast_encode(const struct weft_transport *transport,
			 const struct weft_mcast_group *group, uint8_t *bytes, size_t len)
{
	const size_t total = HEADER + len + (group->aead ? WEFT_AEAD_TAG_LEN : 0);
	struct weft_aead_op op = aead_op_of(bytes, 0, len);
	struct weft_mcast_hdr header = {
		.magic = WEFT_MCAST_MAGIC,
		.version = WEFT_MCAST_VERSION,
		.flags = (group->aead ? WEFT_MCAST_ENCRYPTED : 0) |
			 (transport->local ? WEFT_MCAST_LOCAL : 0) |
			 (transport->remote ? WEFT_MCAST_REMOTE : 0),
		.context = transport->role.context,
		.len = htole16((uint16_t)total),
		.port = group->addr.port,
		.job_key = htole64(transport->creds.job_key),
		.from = transport->addr,
	};

	if (group->aead && !weft_mcast_aead_next(group->aead, &header.salt, &op.number))
		return 0;
	header.seq = htole32(op.number);
	memcpy(bytes, &header, HEADER);
	return !group->aead || weft_mcast_aead_encrypt(group->aead, &op) ? total : 0;
}

static size_t overhead_of(const struct weft_mcast_hdr *header)
{
	return HEADER + (header->flags & WEFT_MCAST_ENCRYPTED ? WEFT_AEAD_TAG_LEN : 0);
}

/*
 * Returns true if the header is well formed, the sender's stated IP address is the datagram's
 * source, and the sender claims to be on this host exactly if that address is.
 */
static bool is_valid(const struct weft_transport *transport, const struct weft_mcast_hdr *header,
		     const struct weft_mcast_rx *rx)
{
	const struct weft_addr *from = &header->from;
	struct weft_addr source = rx->source;

	if (header->magic != WEFT_MCAST_MAGIC ||
	    weft_version_check(WEFT_VERSION_OF_MCAST_SENDER, header->version, WEFT_MCAST_VERSION) ||
	    le16toh(header->len) != rx->len || rx->len < overhead_of(header) ||
	    !weft_addr_valid(from) || !from->port || !from->host ||
	    !weft_addr_same_ip(from, &source))
		return false;
	weft_host_mark_local(transport->host, &source);
	return (source.host == transport->host->id) == (from->host == transport->host->id);
}

static bool is_for_us(const struct weft_transport *transport, const struct weft_mcast_hdr *header,
		      const struct weft_mcast_group *group)
{
	if (header->port != group->addr.port)
		return false;
	if (header->from.host == transport->host->id)
		return transport->local && (header->flags & WEFT_MCAST_LOCAL);
	return transport->remote && (header->flags & WEFT_MCAST_REMOTE);
}

static bool is_authorized(struct weft_transport *transport, const struct weft_mcast_hdr *header,
			  const struct weft_mcast_group *group)
{
	char text[WEFT_REJECT_REASON_MAX], who[WEFT_ADDR_MAX];
	const char *why = weft_creds_reject_reason(&transport->creds, transport->creds.psks,
						   le64toh(header->job_key),
						   header->flags & WEFT_MCAST_ENCRYPTED, text);

	if (!why && group->aead && !weft_mcast_aead_check_salt(group->aead, &header->salt))
		why = WEFT_REJECT_REASON_KEY;
	if (why)
		weft_creds_reject(&transport->creds, weft_addr_text(&header->from, who), why);
	return !why;
}

static bool drop(uint64_t *count)
{
	++*count;
	return false;
}

bool weft_mcast_decode(struct weft_transport *transport, const struct weft_mcast_rx *rx,
		       struct weft_mcast_packet *packet)
{
	const struct weft_mcast_group *group = rx->group;
	struct weft_mcast_stat *stat = &transport->mcast_stat;
	enum weft_aead_result result = WEFT_AEAD_OK;
	struct weft_mcast_hdr header;
	struct weft_aead_op op;
	size_t len;

	if (rx->len < HEADER)
		return drop(&stat->malformed);
	memcpy(&header, rx->bytes, HEADER);
	if (!is_valid(transport, &header, rx))
		return drop(&stat->malformed);
	if (!is_for_us(transport, &header, group))
		return drop(&stat->unmatched);
	if (!is_authorized(transport, &header, group))
		return false;
	len = rx->len - overhead_of(&header);
	op = aead_op_of(rx->bytes, le32toh(header.seq), len);
	if (group->aead)
		result = weft_mcast_aead_decrypt(group->aead, &header.salt, &op);
	if (result != WEFT_AEAD_OK)
		return drop(result == WEFT_AEAD_FORGED ? &stat->forged : &stat->replayed);
	memcpy(&header.from.instance, rx->bytes + AAD_LEN, sizeof(header.from.instance));
	if (!header.from.instance)
		return drop(&stat->malformed);
	*packet = (struct weft_mcast_packet){ header.from, header.context, rx->bytes + HEADER,
					      len };
	/* An IPv6 scope id is local to a host, so use ours and not the sender's. */
	if (weft_addr_is_scoped(&packet->from))
		packet->from.scope = rx->source.scope;
	return true;
}
