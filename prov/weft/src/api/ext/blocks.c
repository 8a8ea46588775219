/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/blocks.h"

#include <stdlib.h>

#define DIF_TUPLE_FLAGS (FI_WEFT_DIF_STORED | FI_WEFT_DIF_WIRE)

static int check_integrity(const struct fi_weft_block_attr *attr)
{
	if (!attr->dif_type &&
	    (attr->dif_flags || attr->ref_tag || attr->app_tag || attr->app_ignore))
		return weft_api_error(MR, FI_EINVAL, "tags and dif_flags need a dif_type\n");
	if (!attr->dif_type)
		return 0;
	if (attr->dif_type > 3)
		return weft_api_error(MR, FI_EINVAL, "dif_type is %u, and not 1, 2 or 3\n",
				      attr->dif_type);
	if (!(attr->dif_flags & DIF_TUPLE_FLAGS) ||
	    (attr->dif_flags & ~(DIF_TUPLE_FLAGS | FI_WEFT_DIF_ESCAPE)))
		return weft_api_error(
			MR, FI_EBADFLAGS,
			"dif_flags has FI_WEFT_DIF_STORED, _WIRE or both, and perhaps _ESCAPE\n");
	if (attr->dif_type == 1 && attr->ref_tag)
		return weft_api_error(MR, FI_EINVAL,
				      "type 1 takes its reference tags from first_block\n");
	return WEFT_HAS_T10_DIF ? 0 :
				  weft_api_error(MR, FI_ENOSYS,
						 "integrity needs ISA-L, which this build lacks\n");
}

static int check_key(const struct fi_weft_block_attr *attr)
{
	const size_t half = attr->xts_key_size / 2;

	if (!attr->xts_key && !attr->xts_key_size)
		return attr->dif_type ?
			       0 :
			       weft_api_error(MR, FI_EINVAL,
					      "blocks need a dif_type, an xts_key or both\n");
	if (!attr->xts_key || (attr->xts_key_size != 32 && attr->xts_key_size != 64))
		return weft_api_error(MR, FI_EINVAL, "an xts_key has 32 or 64 bytes\n");
	if (!memcmp(attr->xts_key, (const char *)attr->xts_key + half, half))
		return weft_api_error(MR, FI_EKEYREJECTED,
				      "the halves of an xts_key must differ\n");
	return WEFT_HAS_CRYPTO ?
		       0 :
		       weft_api_error(MR, FI_ENOSYS,
				      "encryption needs OpenSSL, which this build lacks\n");
}

static size_t block_len(const struct fi_weft_block_attr *attr, uint32_t dif_flag)
{
	return attr->block_size + (attr->dif_flags & dif_flag ? WEFT_DIF_TUPLE_LEN : 0);
}

static int check(const struct fi_weft_block_attr *attr, size_t len)
{
	size_t unit;
	int ret;

	if (attr->size != sizeof(*attr))
		return weft_api_error(MR, FI_EINVAL, "a fi_weft_block_attr has size %zu, not %zu\n",
				      sizeof(*attr), attr->size);
	if (attr->block_size != 512 && attr->block_size != 4096)
		return weft_api_error(MR, FI_EINVAL, "block_size is %u, and not 512 or 4096\n",
				      attr->block_size);
	ret = check_integrity(attr);
	if (!ret)
		ret = check_key(attr);
	if (ret)
		return ret;
	unit = block_len(attr, FI_WEFT_DIF_STORED);
	if (len % unit)
		return weft_api_error(MR, FI_EINVAL, "%zu bytes are not whole blocks of %zu\n", len,
				      unit);
	if (len && len / unit - 1 > UINT64_MAX - attr->first_block)
		return weft_api_error(MR, FI_EINVAL, "the blocks' numbers do not fit 64 bits\n");
	return 0;
}

int weft_blocks_create_codec(const struct fi_weft_block_attr *attr, size_t len,
			     struct weft_codec **out)
{
	const int ret = check(attr, len);
	struct weft_codec *codec = ret ? NULL : malloc(sizeof(*codec));

	if (!codec)
		return ret ? ret : -FI_ENOMEM;
	*codec = (struct weft_codec){
		.data_len = attr->block_size,
		.wire_len = block_len(attr, FI_WEFT_DIF_WIRE),
		.stored_len = block_len(attr, FI_WEFT_DIF_STORED),
		.xts = attr->xts_key ? weft_xts_open(attr->xts_key, attr->xts_key_size) : NULL,
		.first_tweak = attr->first_block,
		.first_ref = attr->dif_type == 1 ? (uint32_t)attr->first_block : attr->ref_tag,
		.ref_increments = attr->dif_type != 3,
		.escapes = attr->dif_flags & FI_WEFT_DIF_ESCAPE,
		.app_tag = attr->app_tag,
		.app_ignore = attr->app_ignore,
	};
	if (attr->xts_key && !codec->xts) {
		free(codec);
		return weft_api_error(MR, FI_ENOSYS, "OpenSSL does not provide AES-XTS\n");
	}
	*out = codec;
	return 0;
}

static int region_of(struct fid_mr *fid, const struct weft_region **region)
{
	const struct weft_api_mr *mr = fid ? weft_mr_from(&fid->fid) : NULL;

	if (!mr || mr->parent || !mr->region.backend)
		return weft_api_error(
			MR, FI_EINVAL,
			"this call takes a region that is persistent or has blocks\n");
	*region = &mr->region;
	return weft_fabric_inherited(mr->domain->fabric) ? -FI_EOPBADSTATE : 0;
}

int weft_blocks_get_bad_block(struct fid_mr *fid, struct fi_weft_bad_block *out)
{
	const struct weft_region *region;
	const int ret = region_of(fid, &region);
	struct weft_bad_block bad = { 0 };

	if (ret)
		return ret;
	if (!out || out->size < sizeof(*out))
		return weft_api_error(MR, FI_EINVAL, "a fi_weft_bad_block needs its size set\n");
	if (region->backend->codec)
		bad = weft_mr_backend_take_bad_block(region->backend);
	if (!bad.field)
		return -FI_ENOENT;
	*out = (struct fi_weft_bad_block){
		.size = sizeof(*out),
		.block = bad.index,
		.field = FI_WEFT_GUARD + (bad.field - WEFT_NAK_GUARD),
		.expected = bad.expected,
		.found = bad.found,
		.stored = !bad.arriving,
	};
	return 0;
}

/*
 * Writes @len bytes of zeros at @offset, with valid DIF tuples if the codec expects them from
 * writers. @run is scratch space of at least @len bytes.
 */
static enum weft_nak write_zeros(struct weft_mr_backend *backend, size_t offset, uint8_t *run,
				 size_t len)
{
	const struct weft_codec *codec = backend->codec;

	memset(run, 0, len);
	for (size_t at = 0; codec && weft_codec_wire_has_dif(codec) && at < len;
	     at += codec->wire_len)
		weft_codec_zero_block(codec, (offset + at) / codec->wire_len, run + at);
	return weft_mr_backend_write(backend, offset, run, len);
}

static int copy_range(struct weft_mr_backend *backend, size_t offset, uint8_t *buf, size_t len,
		      bool writes)
{
	uint8_t *scratch = buf ? NULL : malloc(WEFT_MR_BACKEND_CHUNK);
	enum weft_nak nak = WEFT_NAK_NONE;

	if (!buf && !scratch)
		return -FI_ENOMEM;
	if (writes && !weft_mr_backend_write_aligned(backend, offset, len))
		nak = WEFT_NAK_PART_BLOCK;
	for (size_t done = 0; !nak && done < len;) {
		const size_t at = offset + done,
			     run = weft_mr_backend_chunk_len(backend, at, len - done);

		if (!writes)
			nak = weft_mr_backend_read(backend, at, buf ? buf + done : scratch, run);
		else if (buf)
			nak = weft_mr_backend_write(backend, at, buf + done, run);
		else
			nak = write_zeros(backend, at, scratch, run);
		done += run;
	}
	free(scratch);
	return nak ? weft_api_error(MR, weft_nak_errno(nak), "%s\n", weft_nak_strerror(nak)) : 0;
}

static int access_region(struct fid_mr *fid, uint64_t offset, void *buf, size_t len, bool writes)
{
	const struct weft_region *region;
	const int ret = region_of(fid, &region);

	if (ret)
		return ret;
	if (offset > region->len || len > region->len - offset)
		return weft_api_error(MR, FI_EINVAL, "%s\n", weft_nak_strerror(WEFT_NAK_RANGE));
	return copy_range(region->backend, offset, buf, len, writes);
}

int weft_blocks_read(struct fid_mr *fid, uint64_t offset, void *buf, size_t len)
{
	return access_region(fid, offset, buf, len, false);
}

int weft_blocks_write(struct fid_mr *fid, uint64_t offset, const void *buf, size_t len)
{
	return access_region(fid, offset, (void *)buf, len, true);
}
