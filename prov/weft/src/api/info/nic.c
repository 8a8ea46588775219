/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info/nic.h"

#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/nosys.h"
#include "base/log.h"
#include "base/net/ethtool.h"
#include "base/os/fd.h"

#define ID_MAX 16
#define MEGA 1000000

/* A fid_nic with all its attributes and strings, in one allocation. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;

	char name[WEFT_IFACE_NAME_MAX];
	struct weft_driver_info driver;
	char device_id[ID_MAX];
	char revision[ID_MAX];
	char vendor_id[ID_MAX];
	char address[3 * WEFT_HW_ADDR_MAX];
	char network[ID_MAX];
};

static const struct nic *nic_of(const struct fid *fid)
{
	return weft_container(fid, struct nic, fid.fid);
}

static char *or_null(char *text)
{
	return *text ? text : NULL;
}

static struct fid_nic *copy(const struct nic *from)
{
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	*nic = *from;
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	nic->device = (struct fi_device_attr){
		.name = nic->name,
		.device_id = or_null(nic->device_id),
		.device_version = or_null(nic->revision),
		.vendor_id = or_null(nic->vendor_id),
		.driver = or_null(nic->driver.name),
		.firmware = or_null(nic->driver.firmware),
	};
	nic->link.address = or_null(nic->address);
	nic->link.network_type = or_null(nic->network);
	return &nic->fid;
}

static int nic_close(struct fid *fid)
{
	free(weft_container(fid, struct nic, fid.fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct fid_nic **result = arg;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	if (!result)
		return -FI_EINVAL;
	*result = copy(nic_of(fid));
	return *result ? 0 : -FI_ENOMEM;
}

/* Appends the NIC's description to the string in @buf, indented as a part of an fi_info. */
static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct nic *nic = nic_of(fid);
	const bool pci = nic->bus.bus_type == FI_BUS_PCI;
	const size_t used = strnlen(buf, len);
	char name[WEFT_QUOTE_MAX];

	snprintf(buf + used, len - used,
		 "    nic:\n"
		 "        fi_device_attr:\n"
		 "            name: %s\n"
		 "            device_id: %s\n"
		 "            device_version: %s\n"
		 "            vendor_id: %s\n"
		 "            driver: %s\n"
		 "            firmware: %s\n"
		 "        fi_bus_attr:\n"
		 "            bus_type: %s%s\n"
		 "        fi_link_attr:\n"
		 "            address: %s\n"
		 "            mtu: %zu\n"
		 "            speed: %zu\n"
		 "            state: %s\n"
		 "            network_type: %s\n",
		 weft_quote(name, nic->name), nic->device_id, nic->revision, nic->vendor_id,
		 nic->driver.name, nic->driver.firmware,
		 pci ? "FI_BUS_PCI\n            pci: " : "FI_BUS_UNKNOWN",
		 pci ? nic->driver.bus : "", nic->address, nic->link.mtu, nic->link.speed,
		 nic->link.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN", nic->network);
	return 0;
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(nic_close),
	WEFT_NOSYS(fi_ops, bind),
	.control = nic_control,
	.tostr = nic_tostr,
};

/*
 * Parses a hexadecimal number of at most @max, which @delim must end, and advances *@text past
 * both.
 */
static bool parse_hex(const char **text, char delim, unsigned long max, unsigned long *value)
{
	const char *start = *text;
	char *end;

	*value = strtoul(start, &end, 16);
	*text = end + 1;
	return end != start && *end == delim && *value <= max;
}

static void read_id(const char *bus, const char *file, char id[ID_MAX])
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/%s", bus, file);
	weft_read_text(path, id, ID_MAX);
	id[strcspn(id, "\n")] = '\0';
}

static void describe_bus(struct nic *nic)
{
	unsigned long domain, bus, device, function;
	const char *text = nic->driver.bus;

	if (!parse_hex(&text, ':', UINT16_MAX, &domain) ||
	    !parse_hex(&text, ':', UINT8_MAX, &bus) || !parse_hex(&text, '.', UINT8_MAX, &device) ||
	    !parse_hex(&text, '\0', UINT8_MAX, &function))
		return;
	nic->bus.bus_type = FI_BUS_PCI;
	nic->bus.attr.pci = (struct fi_pci_attr){ (uint16_t)domain, (uint8_t)bus, (uint8_t)device,
						  (uint8_t)function };
	read_id(nic->driver.bus, "device", nic->device_id);
	read_id(nic->driver.bus, "revision", nic->revision);
	read_id(nic->driver.bus, "vendor", nic->vendor_id);
}

static const char *network_of(uint16_t hw_type)
{
	switch (hw_type) {
	case ARPHRD_ETHER:
		return "Ethernet";
	case ARPHRD_INFINIBAND:
		return "InfiniBand";
	case ARPHRD_LOOPBACK:
		return "Loopback";
	default:
		return "IP";
	}
}

struct fid_nic *weft_nic_create(const struct weft_iface *iface)
{
	const struct weft_netdev *dev = &iface->dev;
	const size_t speed = iface->speed ? iface->speed : weft_ethtool_speed(dev);
	struct nic nic = {
		.fid.fid = { FI_CLASS_NIC, NULL, &fid_ops },
		.link = { .mtu = dev->mtu,
			  .speed = speed * MEGA,
			  .state = dev->up ? FI_LINK_UP : FI_LINK_DOWN },
		.driver = weft_ethtool_driver(dev),
	};
	size_t used = 0;

	memcpy(nic.name, dev->name, sizeof(nic.name));
	snprintf(nic.network, sizeof(nic.network), "%s", network_of(dev->hw_type));
	for (size_t i = 0; i < dev->hw_len; i++)
		used += (size_t)snprintf(nic.address + used, sizeof(nic.address) - used, "%s%02x",
					 i ? ":" : "", dev->hw_addr[i]);
	describe_bus(&nic);
	return copy(&nic);
}
