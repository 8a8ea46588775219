/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl devices: lists the devices, network interfaces and adapters that weft would use. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "provider.h"

#define ROW "%c %-15s %-*s %-10s %-4s %5s %6s  %s"
#define ADAPTER_ROW "  %-7s %-15s %-11s %s"

struct table {
	int width; /* characters in the address column */
	size_t rows;
	bool chosen; /* some row is marked as the chosen interface */
};

static const char *purpose_of(const char *device)
{
	if (!strcmp(device, "shm"))
		return "peers on this host, through shared memory";
	if (!strcmp(device, "tcp"))
		return "any peer that no better device reaches, by a TCP connection";
	if (!strcmp(device, "udp"))
		return "any peer that no better device reaches, by UDP datagrams";
	if (!strcmp(device, "verbs"))
		return "peers that have an RDMA adapter too, by InfiniBand or RoCE";
	if (!strcmp(device, "xdp"))
		return "the same datagrams as udp, past the kernel's stack";
	return "";
}

static void list_devices(const struct provider *provider)
{
	const char *name;

	print_line("Devices, best first:");
	json_open("devices", '[');
	for (size_t i = 0; (name = provider->ops->device(provider->fabric, i)); i++) {
		print_line("  %-7s%s", name, purpose_of(name));
		json_text(NULL, name);
	}
	json_close(']');
}

static int measure(const struct fi_weft_iface *iface, void *context)
{
	struct table *table = context;

	if ((int)strlen(iface->address) > table->width)
		table->width = (int)strlen(iface->address);
	return 0;
}

static int list_iface(const struct fi_weft_iface *iface, void *context)
{
	struct table *table = context;
	const bool chosen = !table->rows++ && (iface->flags & FI_WEFT_IFACE_USABLE);
	char mtu[24], speed[24] = "-";

	table->chosen |= chosen;
	snprintf(mtu, sizeof(mtu), "%" PRIu64, iface->mtu);
	if (iface->speed)
		snprintf(speed, sizeof(speed), "%" PRIu64, iface->speed);
	print_line(ROW, chosen ? '*' : ' ', iface->name, table->width,
		   *iface->address ? iface->address : "-", iface->kind,
		   iface->flags & FI_WEFT_IFACE_UP ? "up" : "down", mtu, speed, iface->reason);

	json_open(NULL, '{');
	json_text("name", iface->name);
	json_text("address", iface->address);
	json_text("kind", iface->kind);
	json_bool("chosen", chosen);
	json_bool("usable", iface->flags & FI_WEFT_IFACE_USABLE);
	json_bool("up", iface->flags & FI_WEFT_IFACE_UP);
	json_bool("default_route", iface->flags & FI_WEFT_IFACE_DEFAULT_ROUTE);
	json_number("mtu", iface->mtu);
	json_number("speed_mbit", iface->speed);
	json_text("reason", iface->reason);
	json_close('}');
	return 0;
}

static int list_adapter(const struct fi_weft_adapter *adapter, void *context)
{
	size_t *rows = context;
	const bool usable = adapter->flags & FI_WEFT_ADAPTER_USABLE;
	const bool allowed = adapter->flags & FI_WEFT_ADAPTER_ALLOWED;

	if (!(*rows)++) {
		print_line("%s", "");
		print_line(ADAPTER_ROW, "DEVICE", "ADAPTER", "STATE", "WHY");
	}
	print_line(ADAPTER_ROW, adapter->device, adapter->name,
		   !usable ? "unusable" :
		   allowed ? "usable" :
			     "on request",
		   usable ? adapter->detail : adapter->flaw);

	json_open(NULL, '{');
	json_text("device", adapter->device);
	json_text("name", adapter->name);
	json_bool("usable", usable);
	json_bool("allowed", allowed);
	json_text("detail", adapter->detail);
	json_text("flaw", adapter->flaw);
	json_text("fix", adapter->fix);
	json_close('}');
	return 0;
}

static int list(const struct provider *provider)
{
	struct table table = { .width = sizeof("ADDRESS") };
	int ret = provider->ops->interfaces(provider->fabric, measure, &table);
	char errmsg[TEXT_MAX];

	if (ret)
		return fail("cannot list the interfaces: %s", fi_strerror(-ret));
	json_open(NULL, '{');
	json_bool("libnl", provider->ops->features & FI_WEFT_HAS_LIBNL);
	json_bool("hwloc", provider->ops->features & FI_WEFT_HAS_HWLOC);
	list_devices(provider);
	print_line("%s", "");
	print_line(ROW, ' ', "INTERFACE", table.width, "ADDRESS", "KIND", "LINK", "MTU", "MBIT/S",
		   "WHY");
	json_open("interfaces", '[');
	provider->ops->interfaces(provider->fabric, list_iface, &table);
	json_close(']');
	/*
	 * Capture any warning now: weft logs it only once, and listing adapters would use that up.
	 */
	ret = !table.chosen && provider_getinfo(errmsg) && *errmsg;
	json_open("adapters", '[');
	provider->ops->adapters(provider->fabric, list_adapter, &(size_t){ 0 });
	json_close(']');

	if (ret)
		json_text("error", errmsg);
	else if (!table.chosen)
		print_line(
			"No address is usable, so endpoints publish 127.0.0.1 and reach only this host.");
	json_close('}');
	return ret && !json_wanted ? fail("%s", errmsg) : ret;
}

int run_devices(const struct args *args)
{
	struct provider provider;
	char errmsg[TEXT_MAX];
	int status;

	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	status = list(&provider);
	provider_close(&provider);
	return status;
}
