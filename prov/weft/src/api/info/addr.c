/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info/addr.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "api/info/nic.h"
#include "base/net/iface_select.h"

/* An unspecified source address is stored as the IPv4 wildcard, so the two are treated alike. */
bool weft_info_addrs_family_unspec(const struct weft_addr *src, uint32_t format, bool has_dest)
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

const char *weft_info_addrs_parse(struct weft_info_addrs *addrs, const char *node,
				  const char *service, uint64_t flags, const struct fi_info *hints)
{
	const uint32_t format = choose_format(hints);
	const uint8_t family = weft_addr_format_family(format);
	struct weft_addr *named = flags & FI_SOURCE ? &addrs->src : &addrs->dest;

	*addrs = (struct weft_info_addrs){ .format = format };
	if ((node || service) &&
	    weft_addr_resolve(named, node, service, family, flags & FI_NUMERICHOST))
		return "node or service";
	if (hints->src_addr && !addrs->src.version &&
	    weft_addr_decode(&addrs->src, format, hints->src_addr, hints->src_addrlen) < 0)
		return "src_addr";
	if (hints->dest_addr && !addrs->dest.version &&
	    weft_addr_decode(&addrs->dest, format, hints->dest_addr, hints->dest_addrlen) < 0)
		return "dest_addr";
	if (!addrs->src.version)
		addrs->src = weft_addr_any(family ? family : addrs->dest.family);
	return NULL;
}

int weft_info_addrs_find_iface(struct weft_info_addrs *addrs)
{
	struct weft_addr published = addrs->src;
	const int ret = weft_ifaces_read_or_none(&addrs->ifaces, true);

	if (ret)
		return ret;
	if (weft_info_addrs_family_unspec(&published, addrs->format, addrs->dest.version))
		published.family = 0;
	if (weft_ifaces_select(&addrs->ifaces, &published))
		return -FI_ENODATA;
	addrs->iface = weft_ifaces_find(&addrs->ifaces, &published);
	if (addrs->iface)
		addrs->src.family = published.family;
	return 0;
}

void weft_info_addrs_fini(struct weft_info_addrs *addrs)
{
	weft_ifaces_free(&addrs->ifaces);
}

static bool encode_addr(const struct weft_addr *addr, uint32_t format, void **bytes, size_t *len)
{
	free(*bytes);
	*len = addr->version ? weft_addr_encode(addr, format, NULL, 0) : 0;
	*bytes = *len ? malloc(*len) : NULL;
	return !*len || (*bytes && weft_addr_encode(addr, format, *bytes, *len));
}

int weft_info_addrs_fill(struct fi_info *info, const struct weft_info_addrs *addrs)
{
	info->addr_format = addrs->format;
	if (addrs->iface)
		info->nic = weft_nic_create(addrs->iface);
	if ((addrs->iface && !info->nic) ||
	    !encode_addr(&addrs->src, addrs->format, &info->src_addr, &info->src_addrlen) ||
	    !encode_addr(&addrs->dest, addrs->format, &info->dest_addr, &info->dest_addrlen))
		return -FI_ENOMEM;
	return 0;
}
