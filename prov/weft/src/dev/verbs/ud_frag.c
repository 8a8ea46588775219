/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/ud_frag.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

#define HDR_LEN sizeof(struct weft_frag_hdr)

size_t weft_frag_total_len(size_t len, size_t stride)
{
	return len + HDR_LEN * ((len + stride - HDR_LEN - 1) / (stride - HDR_LEN));
}

void weft_frag_split(uint8_t *out, struct iovec dgram, size_t stride, const struct weft_addr *group,
		     uint64_t id)
{
	struct weft_frag_hdr hdr = { .id = htole64(id),
				     .total = htole16((uint16_t)dgram.iov_len),
				     .port = group->port };

	memcpy(hdr.ip, group->ip, sizeof(hdr.ip));
	for (size_t done = 0; done < dgram.iov_len; done += stride - HDR_LEN, out += stride) {
		hdr.offset = htole16((uint16_t)done);
		memcpy(out, &hdr, HDR_LEN);
		memcpy(out + HDR_LEN, (const uint8_t *)dgram.iov_base + done,
		       weft_min(stride - HDR_LEN, dgram.iov_len - done));
	}
}

void weft_reassembler_fini(struct weft_reassembler *reassembler)
{
	for (size_t i = 0; i < WEFT_REASSEMBLIES; i++)
		free(reassembler->all[i].bytes);
}

static struct weft_reassembly *find(struct weft_reassembler *reassembler, uint64_t id)
{
	for (size_t i = 0; i < WEFT_REASSEMBLIES; i++) {
		if (reassembler->all[i].next.id == id)
			return &reassembler->all[i];
	}
	return NULL;
}

static struct weft_reassembly *start(struct weft_reassembler *reassembler,
				     const struct weft_frag_hdr *hdr)
{
	struct weft_reassembly *reassembly = find(reassembler, 0);

	if (!reassembly)
		reassembly = &reassembler->all[reassembler->next_victim++ % WEFT_REASSEMBLIES];
	if (!reassembly->bytes)
		reassembly->bytes = malloc(UINT16_MAX);
	if (!reassembly->bytes)
		return NULL;
	reassembly->next = *hdr;
	return reassembly;
}

int weft_reassembler_add(struct weft_reassembler *reassembler, struct iovec frag,
			 struct weft_frag_hdr *hdr, struct iovec *dgram)
{
	const size_t len = frag.iov_len - HDR_LEN;
	struct weft_reassembly *reassembly;

	if (frag.iov_len <= HDR_LEN)
		return -EPROTO;
	memcpy(hdr, frag.iov_base, HDR_LEN);
	hdr->offset = le16toh(hdr->offset);
	hdr->total = le16toh(hdr->total);
	if (!hdr->id || hdr->offset + len > hdr->total)
		return -EPROTO;
	*dgram = (struct iovec){ (uint8_t *)frag.iov_base + HDR_LEN, len };
	if (len == hdr->total)
		return 1;
	reassembly = hdr->offset ? find(reassembler, hdr->id) : start(reassembler, hdr);
	if (!reassembly)
		return -EPROTO;
	if (memcmp(&reassembly->next, hdr, HDR_LEN) != 0) {
		reassembly->next.id = 0;
		return -EPROTO;
	}
	memcpy(reassembly->bytes + hdr->offset, dgram->iov_base, len);
	reassembly->next.offset += (uint16_t)len;
	if (reassembly->next.offset < hdr->total)
		return 0;
	reassembly->next.id = 0;
	*dgram = (struct iovec){ reassembly->bytes, hdr->total };
	return 1;
}
