/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/alt_dev.h"

#include "base/log.h"
#include "dev/table.h"

int weft_bypass_open(struct weft_port *port, struct weft_hub *hub, struct weft_bypass **bypass)
{
	const struct weft_device *device, *tried = NULL;
	int ret = -FI_ENODEV;

	*bypass = NULL;
	for (size_t i = 0; ret && (device = weft_device_allowed(i)) && !device->net; i++) {
		if (!device->bypass)
			continue;
		tried = device;
		ret = device->bypass->open(port, hub, bypass);
	}
	if (!ret || !tried || weft_devices_allow_kernel())
		return 0;
	weft_complain("cannot open the %s device (%s), and FI_WEFT_DEVICES allows no other way to "
		      "other hosts; see weftctl doctor\n",
		      tried->name, fi_strerror(-ret));
	return ret;
}

int weft_adapters_survey(const struct weft_addr *addr, weft_adapter_fn *each, void *context)
{
	const struct weft_device *device;
	int ret = 0;

	for (size_t i = 0; !ret && (device = weft_device_built(i)); i++) {
		if (device->bypass)
			ret = device->bypass->survey(addr, each, context);
	}
	return ret;
}
