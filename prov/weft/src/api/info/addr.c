/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info/addr.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "api/info/nic.h"
#include "base/net/iface_select.h"

/* The IPv4 wildcard is also what no wish at all looks like. */
bool weft_places_leave_family(const struct weft_addr *src, uint32_t format, bool has_dest)
{
	return src->family == 4 && weft_addr_is_wildcard(src) && !has_dest &&
	       !weft_addr_format_family(format);
}

static uint32_t choose_format(const struct fi_info *hints)
{
	const size_t len = hints->src_addr ? hints->src_addrlen : hints->dest_addrlen;

	if (hints->addr_format)
		return hints->addr_format;
	return (hints->src_addr || hints->dest_addr) && len != FI_WEFT_ADDR_LEN ? FI_SOCKADDR :
										  FI_ADDR_WEFT;
}

const char *weft_places_read(struct weft_places *places, const char *node, const char *service,
			     uint64_t flags, const struct fi_info *hints)
{
	const uint32_t format = choose_format(hints);
	const uint8_t family = weft_addr_format_family(format);
	struct weft_addr *named = flags & FI_SOURCE ? &places->src : &places->dest;

	*places = (struct weft_places){ .format = format };
	if ((node || service) &&
	    weft_addr_resolve(named, node, service, family, flags & FI_NUMERICHOST))
		return "node or service";
	if (hints->src_addr && !places->src.version &&
	    weft_addr_decode(&places->src, format, hints->src_addr, hints->src_addrlen) < 0)
		return "src_addr";
	if (hints->dest_addr && !places->dest.version &&
	    weft_addr_decode(&places->dest, format, hints->dest_addr, hints->dest_addrlen) < 0)
		return "dest_addr";
	if (!places->src.version)
		places->src = weft_addr_any(family ? family : places->dest.family);
	return NULL;
}

int weft_places_locate(struct weft_places *places)
{
	struct weft_addr published = places->src;
	const int ret = weft_ifaces_read_or_none(&places->list, true);

	if (ret)
		return ret;
	if (weft_places_leave_family(&published, places->format, places->dest.version))
		published.family = 0;
	if (weft_ifaces_choose(&places->list, &published))
		return -FI_ENODATA;
	places->iface = weft_ifaces_find(&places->list, &published);
	if (places->iface)
		places->src.family = published.family;
	return 0;
}

void weft_places_fini(struct weft_places *places)
{
	weft_ifaces_free(&places->list);
}

static bool give(const struct weft_addr *addr, uint32_t format, void **bytes, size_t *len)
{
	free(*bytes);
	*len = addr->version ? weft_addr_encode(addr, format, NULL, 0) : 0;
	*bytes = *len ? malloc(*len) : NULL;
	return !*len || (*bytes && weft_addr_encode(addr, format, *bytes, *len));
}

int weft_places_describe(struct fi_info *info, const struct weft_places *places)
{
	info->addr_format = places->format;
	if (places->iface)
		info->nic = weft_nic_describe(places->iface);
	if ((places->iface && !info->nic) ||
	    !give(&places->src, places->format, &info->src_addr, &info->src_addrlen) ||
	    !give(&places->dest, places->format, &info->dest_addr, &info->dest_addrlen))
		return -FI_ENOMEM;
	return 0;
}
