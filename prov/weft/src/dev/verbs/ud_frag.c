/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/ud_frag.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

#define HEAD sizeof(struct weft_piece_head)

size_t weft_pieces_len(size_t len, size_t stride)
{
	return len + HEAD * ((len + stride - HEAD - 1) / (stride - HEAD));
}

void weft_pieces_cut(uint8_t *out, struct iovec gram, size_t stride, const struct weft_addr *group,
		     uint64_t id)
{
	struct weft_piece_head head = { .id = htole64(id),
					.total = htole16((uint16_t)gram.iov_len),
					.port = group->port };

	memcpy(head.ip, group->ip, sizeof(head.ip));
	for (size_t done = 0; done < gram.iov_len; done += stride - HEAD, out += stride) {
		head.offset = htole16((uint16_t)done);
		memcpy(out, &head, HEAD);
		memcpy(out + HEAD, (const uint8_t *)gram.iov_base + done,
		       weft_min(stride - HEAD, gram.iov_len - done));
	}
}

void weft_assemblies_fini(struct weft_assemblies *assemblies)
{
	for (size_t i = 0; i < WEFT_ASSEMBLIES; i++)
		free(assemblies->all[i].bytes);
}

static struct weft_assembly *find(struct weft_assemblies *assemblies, uint64_t id)
{
	for (size_t i = 0; i < WEFT_ASSEMBLIES; i++) {
		if (assemblies->all[i].next.id == id)
			return &assemblies->all[i];
	}
	return NULL;
}

static struct weft_assembly *start(struct weft_assemblies *assemblies,
				   const struct weft_piece_head *head)
{
	struct weft_assembly *assembly = find(assemblies, 0);

	if (!assembly)
		assembly = &assemblies->all[assemblies->turn++ % WEFT_ASSEMBLIES];
	if (!assembly->bytes)
		assembly->bytes = malloc(UINT16_MAX);
	if (!assembly->bytes)
		return NULL;
	assembly->next = *head;
	return assembly;
}

int weft_assemblies_add(struct weft_assemblies *assemblies, struct iovec piece,
			struct weft_piece_head *head, struct iovec *gram)
{
	const size_t len = piece.iov_len - HEAD;
	struct weft_assembly *assembly;

	if (piece.iov_len <= HEAD)
		return -EPROTO;
	memcpy(head, piece.iov_base, HEAD);
	head->offset = le16toh(head->offset);
	head->total = le16toh(head->total);
	if (!head->id || head->offset + len > head->total)
		return -EPROTO;
	*gram = (struct iovec){ (uint8_t *)piece.iov_base + HEAD, len };
	if (len == head->total)
		return 1;
	assembly = head->offset ? find(assemblies, head->id) : start(assemblies, head);
	if (!assembly)
		return -EPROTO;
	if (memcmp(&assembly->next, head, HEAD) != 0) {
		assembly->next.id = 0;
		return -EPROTO;
	}
	memcpy(assembly->bytes + head->offset, gram->iov_base, len);
	assembly->next.offset += (uint16_t)len;
	if (assembly->next.offset < head->total)
		return 0;
	assembly->next.id = 0;
	*gram = (struct iovec){ assembly->bytes, head->total };
	return 1;
}
