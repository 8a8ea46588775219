/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fi_av_insert() family. Inserting only records an address: a peer is connected on first use.
 */
#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/av/av.h"
#include "api/av/shared.h"

#define INSERT_FLAGS (FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID)

/* The state of one insert call, while it goes through its addresses. */
struct batch {
	struct weft_api_av *av;
	fi_addr_t *indices;
	int *errors;
	bool has_ids; /* FI_AV_USER_ID: on entry, indices[] holds the user ids */
	size_t done;
	int inserted;
};

static int check_ids(const struct weft_api_av *av, const fi_addr_t *ids, size_t count)
{
	if (av->av.user_ids_only || weft_av_has_keys(av))
		return weft_api_error(
			AV, FI_EINVAL,
			"with FI_AV_USER_ID at fi_av_open, or FI_AV_AUTH_KEY, use fi_av_set_user_id\n");
	if (count && !ids)
		return weft_api_error(AV, FI_EINVAL, "FI_AV_USER_ID needs the ids in fi_addr\n");
	return 0;
}

static int batch_begin(struct batch *batch, struct fid_av *fid, size_t count, fi_addr_t *indices,
		       uint64_t flags, void *context)
{
	*batch = (struct batch){
		.av = weft_api_av_of(fid),
		.errors = flags & FI_SYNC_ERR ? context : NULL,
		.has_ids = flags & FI_AV_USER_ID,
	};
	batch->indices = indices;
	if (flags & ~(INSERT_FLAGS | (weft_av_has_keys(batch->av) ? WEFT_AUTH_KEY : 0)))
		return weft_api_error(
			AV, FI_EBADFLAGS,
			"inserting takes FI_MORE, FI_SYNC_ERR, FI_AV_USER_ID and, with FI_AV_AUTH_KEY, FI_AUTH_KEY\n");
	if (batch->has_ids && check_ids(batch->av, indices, count))
		return -FI_EINVAL;
	if (weft_av_has_keys(batch->av) && count && (!(flags & WEFT_AUTH_KEY) || !indices))
		return weft_api_error(
			AV, FI_EINVAL,
			"FI_AV_AUTH_KEY: each address needs FI_AUTH_KEY, and a key in fi_addr\n");
	if (count > INT_MAX)
		return weft_api_error(AV, FI_EINVAL, "one call can insert %d addresses\n", INT_MAX);
	return weft_av_lock_update(batch->av);
}

static int insert_with_key(struct weft_api_av *av, const struct weft_addr *addr, fi_addr_t handle,
			   fi_addr_t *index)
{
	const uint32_t key = (uint32_t)(handle - WEFT_FIRST_KEY_HANDLE);
	int ret;

	if (!weft_av_keys_at(&av->keys, handle))
		return weft_av_error_not_found("key", handle);
	ret = weft_av_insert(&av->av, addr, key, index);
	if (!ret)
		weft_av_keys_add_address(&av->keys, key);
	return ret;
}

static int insert(const struct batch *batch, const struct weft_addr *addr, fi_addr_t *index)
{
	if (!addr->port)
		return -FI_EINVAL;
	if (weft_av_has_keys(batch->av))
		return insert_with_key(batch->av, addr, batch->indices[batch->done], index);
	if (batch->has_ids)
		return weft_av_insert_as(&batch->av->av, addr, batch->indices[batch->done], index);
	return weft_av_insert(&batch->av->av, addr, 0, index);
}

/*
 * Inserts the next address of @batch and records the outcome. If @ret is negative, that error is
 * recorded instead, and @addr is not read.
 */
static void batch_add(struct batch *batch, const struct weft_addr *addr, int ret)
{
	fi_addr_t index = FI_ADDR_NOTAVAIL;

	if (ret >= 0)
		ret = insert(batch, addr, &index);
	if (ret)
		weft_warn(AV, "cannot insert address %zu of this call: %s\n", batch->done,
			  fi_strerror(-ret));
	if (batch->indices)
		batch->indices[batch->done] = index;
	if (batch->errors)
		batch->errors[batch->done] = -ret;
	batch->done++;
	batch->inserted += !ret;
}

static int batch_end(const struct batch *batch)
{
	return weft_av_unlock_update(batch->av, batch->inserted);
}

/*
 * Decodes the address at *@cursor, and advances the cursor even if the address is malformed.
 * Returns a negative errno on failure.
 */
static int decode_next(struct weft_addr *addr, uint32_t format, const char **cursor, bool pointers)
{
	const char *bytes = *cursor;
	int len;

	if (pointers) {
		memcpy(&bytes, *cursor, sizeof(bytes));
		*cursor += sizeof(bytes);
		return bytes ? weft_addr_decode(addr, format, bytes, SIZE_MAX) : -FI_EINVAL;
	}
	len = weft_addr_decode(addr, format, bytes, SIZE_MAX);
	if (len > 0)
		*cursor += len;
	else if (format == FI_ADDR_STR)
		*cursor += strlen(bytes) + 1;
	else if (format == FI_ADDR_WEFT)
		*cursor += FI_WEFT_ADDR_LEN;
	else
		*cursor += format == FI_SOCKADDR_IN6 ? sizeof(struct sockaddr_in6) :
						       sizeof(struct sockaddr_in);
	return len;
}

/*
 * Returns whether an FI_ADDR_STR argument is an array of pointers, as fi_av(3) specifies. Many
 * programs pass the text itself, as fi_getname() wrote it. A pointer has a zero among its high
 * bytes, and no address string is that short.
 */
static bool holds_pointers(const char *bytes)
{
	return strnlen(bytes, sizeof(void *)) < sizeof(void *);
}

int weft_api_av_insert(struct fid_av *fid, const void *addrs, size_t count, fi_addr_t *indices,
		       uint64_t flags, void *context)
{
	const uint32_t format = weft_api_av_of(fid)->av.format;
	const char *cursor = addrs;
	struct batch batch;
	bool pointers;
	int ret;

	if (count && !addrs)
		return -FI_EINVAL;
	ret = batch_begin(&batch, fid, count, indices, flags, context);
	if (ret)
		return ret;
	pointers = count && format == FI_ADDR_STR && holds_pointers(addrs);
	for (size_t i = 0; i < count; i++) {
		struct weft_addr addr;

		batch_add(&batch, &addr, decode_next(&addr, format, &cursor, pointers));
	}
	return batch_end(&batch);
}

static bool add_to_ip(struct weft_addr *addr, size_t step)
{
	for (size_t i = addr->family == 4 ? sizeof(struct in_addr) : sizeof(addr->ip);
	     i-- && step;) {
		step += addr->ip[i];
		addr->ip[i] = (uint8_t)step;
		step >>= CHAR_BIT;
	}
	return !step;
}

/*
 * Adds @step to the number that ends a host name: "node08" and 3 give "node11". Returns false if
 * the name ends in no number, or is too long.
 */
static bool add_to_name(char out[NI_MAXHOST], const char *name, size_t step)
{
	const size_t len = strlen(name);
	size_t prefix_len = len;

	while (prefix_len && isdigit((unsigned char)name[prefix_len - 1]))
		prefix_len--;
	return prefix_len < len && len < NI_MAXHOST &&
	       snprintf(out, NI_MAXHOST, "%.*s%0*llu", (int)prefix_len, name,
			(int)(len - prefix_len),
			strtoull(name + prefix_len, NULL, 10) + step) < NI_MAXHOST;
}

static int resolve_nth(struct weft_addr *addr, const char *node, size_t n, const char *service,
		       uint8_t family)
{
	char name[NI_MAXHOST];

	if (!n)
		return weft_addr_resolve(addr, node, service, family, false);
	if (!weft_addr_resolve(addr, node, service, family, true))
		return add_to_ip(addr, n) ? 0 : -FI_EINVAL;
	return add_to_name(name, node, n) ? weft_addr_resolve(addr, name, service, family, false) :
					    -FI_EINVAL;
}

struct lookup {
	struct weft_addr addr;
	int error;
};

/*
 * Resolves @nodes consecutive host names or IP addresses. Returns an array for the caller to free,
 * or NULL if out of memory. A name server may take seconds, so no lock may be held.
 */
static struct lookup *look_up_names(const char *node, size_t nodes, const char *service,
				    uint8_t family)
{
	struct lookup *lookups = calloc(nodes, sizeof(*lookups));

	for (size_t n = 0; lookups && n < nodes; n++)
		lookups[n].error = resolve_nth(&lookups[n].addr, node, n, service, family);
	return lookups;
}

int weft_api_av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			  size_t services, fi_addr_t *indices, uint64_t flags, void *context)
{
	const uint8_t family = weft_addr_format_family(weft_api_av_of(fid)->av.format);
	struct lookup *lookups = NULL;
	struct batch batch;
	size_t count;
	int ret;

	if (!node || __builtin_mul_overflow(nodes, services, &count))
		return -FI_EINVAL;
	if (count && count <= INT_MAX && !(lookups = look_up_names(node, nodes, service, family)))
		return -FI_ENOMEM;
	ret = batch_begin(&batch, fid, count, indices, flags, context);
	for (size_t n = 0; !ret && lookups && n < nodes; n++) {
		struct weft_addr addr = lookups[n].addr;
		const size_t first = ntohs(addr.port);

		for (size_t port = first; port < first + services; port++) {
			addr.port = htons((uint16_t)port);
			batch_add(&batch, &addr,
				  port <= UINT16_MAX ? lookups[n].error : -FI_EINVAL);
		}
	}
	free(lookups);
	return ret ? ret : batch_end(&batch);
}

int weft_api_av_insertsvc(struct fid_av *fid, const char *node, const char *service,
			  fi_addr_t *index, uint64_t flags, void *context)
{
	return weft_api_av_insertsym(fid, node, 1, service, 1, index, flags, context);
}
