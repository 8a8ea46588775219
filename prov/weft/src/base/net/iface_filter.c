/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/iface_filter.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/param.h"

#define ITEMS_MAX 32
#define SEPARATORS ", \t\r\n"
#define ADDRESS_LIST_MAX 700

/* One item of FI_WEFT_IFACE: an interface name or, if name is empty, a network prefix. */
struct item {
	char name[WEFT_IFACE_ALTNAME_MAX];
	struct weft_addr network;
	size_t prefix;
};

static struct item items[ITEMS_MAX];
static size_t item_count;
static char as_given[WEFT_QUOTE_MAX];
static struct weft_port_range ports;

static bool parse_number(const char *text, size_t max, size_t *value)
{
	return !text[strspn(text, "0123456789 ")] && weft_parse_size(text, value) && *value <= max;
}

static bool parse_item(char *text, struct item *item)
{
	const char *ip = strsep(&text, "/");
	const bool v6 = strchr(ip, ':');
	size_t len = strlen(ip);

	*item = (struct item){ .network = weft_addr_any(v6 ? 6 : 4), .prefix = v6 ? 128 : 32 };
	if (inet_pton(v6 ? AF_INET6 : AF_INET, ip, item->network.ip) == 1)
		return !text || parse_number(text, item->prefix, &item->prefix);
	/* Drop a trailing colon: "ip addr" prints one after a name, and no name ends in one. */
	if (len && ip[len - 1] == ':')
		len--;
	/* A name with a colon is an address label, such as eth0:1, which must fit IFNAMSIZ. */
	if (text || !len || strstr(ip, "::") ||
	    len >= (memchr(ip, ':', len) ? WEFT_IFACE_NAME_MAX : sizeof(item->name)))
		return false;
	memcpy(item->name, ip, len);
	return true;
}

static bool parse_ifaces(const char *text)
{
	weft_quote(as_given, text);
	item_count = 0;
	for (text += strspn(text, SEPARATORS); *text; text += strspn(text, SEPARATORS)) {
		const size_t len = strcspn(text, SEPARATORS);
		char copy[WEFT_IFACE_ALTNAME_MAX + 1] = "";

		if (len >= sizeof(copy) || item_count == ITEMS_MAX ||
		    !parse_item(memcpy(copy, text, len), &items[item_count++]))
			return false;
		text += len;
	}
	return item_count;
}

static bool parse_ports(const char *text)
{
	char copy[32], *rest = copy;
	size_t low, high;

	if ((size_t)snprintf(copy, sizeof(copy), "%s", text) >= sizeof(copy) ||
	    !parse_number(strsep(&rest, "-:"), UINT16_MAX, &low) || !rest ||
	    !parse_number(rest, UINT16_MAX, &high) || !low || low > high)
		return false;
	ports = (struct weft_port_range){ (uint16_t)low, (uint16_t)high };
	return true;
}

static const char *list_addresses(const struct weft_ifaces *list, char out[ADDRESS_LIST_MAX])
{
	char name[WEFT_QUOTE_MAX], cidr[WEFT_ADDR_MAX];
	size_t used = 0;

	snprintf(out, ADDRESS_LIST_MAX, "no address");
	for (size_t i = 0; i < list->count && used < ADDRESS_LIST_MAX; i++) {
		const struct weft_iface *iface = &list->entries[i];

		if (iface->addr.version)
			used += (size_t)snprintf(
				out + used, ADDRESS_LIST_MAX - used, "%s%s %s", used ? ", " : "",
				weft_quote(name, *iface->label ? iface->label : iface->dev.name),
				weft_iface_cidr(iface, cidr));
	}
	return out;
}

static int load_ifaces(void)
{
	static const struct weft_text_param param = {
		"iface", "Interfaces whose addresses an endpoint may bind, best first",
		"up to 32 interface names or networks such as 10.1.0.0/16, separated by commas",
		parse_ifaces
	};
	char text[ADDRESS_LIST_MAX];
	struct weft_ifaces list;

	if (weft_param_load_text(&param)) {
		if (!weft_ifaces_read(&list, false))
			weft_warn_always("for FI_WEFT_IFACE, this host has %s\n",
					 list_addresses(&list, text));
		weft_ifaces_free(&list);
		return -FI_EINVAL;
	}
#ifndef HAVE_LIBNL
	if (item_count) {
		weft_warn_always("FI_WEFT_IFACE is set, but this weft was built without libnl\n");
		return -FI_EINVAL;
	}
#endif
	return 0;
}

int weft_iface_filter_load(void)
{
	static const struct weft_text_param param = {
		"port_range", "UDP ports from which an endpoint that names none takes one",
		"LOW-HIGH, in that order, from 1 to 65535", parse_ports
	};
	const int ret = load_ifaces();

	return weft_param_load_text(&param) ? -FI_EINVAL : ret;
}

bool weft_iface_filter_is_set(void)
{
	return item_count;
}

static bool is_in_network(const struct item *item, const struct weft_iface *iface)
{
	return weft_addr_same_network(&iface->addr, &item->network, item->prefix);
}

/*
 * Returns the index of the interface called @name, or 0. Accepts the parent or peer suffix that "ip
 * addr" prints, as in veth0@if5.
 */
static int find_index(const struct weft_ifaces *list, const char *name)
{
	const char *at = strrchr(name, '@');

	for (size_t i = 0; i < list->count; i++) {
		if (!strcmp(name, list->entries[i].dev.name))
			return list->entries[i].dev.index;
	}
	for (size_t i = 0; at && i < list->count; i++) {
		const struct weft_netdev *dev = &list->entries[i].dev;

		if (strlen(dev->name) == (size_t)(at - name) &&
		    !strncmp(name, dev->name, (size_t)(at - name)))
			return dev->index;
	}
	return strchr(name, ':') ? 0 : weft_netdev_index(name);
}

void weft_iface_filter_apply(struct weft_ifaces *list)
{
	for (size_t i = 0; i < list->count; i++)
		list->entries[i].preference = item_count ? WEFT_IFACE_EXCLUDED : 0;
	for (uint32_t position = 0; position < item_count; position++) {
		const struct item *item = &items[position];
		const int index = *item->name ? find_index(list, item->name) : 0;

		for (size_t i = 0; i < list->count; i++) {
			struct weft_iface *iface = &list->entries[i];

			if (*item->name ?
				    iface->dev.index == index || !strcmp(item->name, iface->label) :
				    is_in_network(item, iface))
				iface->preference = (uint32_t)weft_min(iface->preference, position);
		}
	}
}

/*
 * MPI libraries call fi_getinfo() many times, so the message is repeated only if warnings are
 * enabled.
 */
void weft_iface_filter_warn_no_match(const struct weft_ifaces *list, uint8_t family)
{
	static atomic_flag logged = ATOMIC_FLAG_INIT;
	char text[ADDRESS_LIST_MAX], name[8] = "IP";

	if (atomic_flag_test_and_set(&logged) &&
	    !fi_log_enabled(&weft_provider, FI_LOG_WARN, FI_LOG_CORE))
		return;
	if (family)
		snprintf(name, sizeof(name), "IPv%u", family);
	weft_warn_always("FI_WEFT_IFACE=\"%s\" matches no usable %s address: this host has %s\n",
			 as_given, name, list_addresses(list, text));
}

struct weft_port_range weft_allowed_ports(void)
{
	return ports;
}
