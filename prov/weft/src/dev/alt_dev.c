/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/alt_dev.h"

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/registry.h"

int weft_alt_dev_open(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		      struct weft_alt_dev **alt_dev)
{
	const struct weft_device *device, *tried = NULL;
	int ret = -FI_ENODEV;

	*alt_dev = NULL;
	for (size_t i = 0; ret && (device = weft_device_allowed(i)) &&
			   weft_device_number(device) != WEFT_DEVICE_UDP;
	     i++) {
		if (!device->alt_dev)
			continue;
		tried = device;
		if (transport->alt_control_fd < 0)
			transport->alt_control_fd = weft_epoll_open();
		if (transport->alt_control_fd < 0)
			return transport->alt_control_fd;
		ret = device->alt_dev->open(transport, rel_ep, alt_dev);
	}
	if (!*alt_dev)
		weft_fd_close(&transport->alt_control_fd);
	if (!ret && *alt_dev)
		(*alt_dev)->device = tried;
	if (!ret || !tried || weft_devices_allow_udp() || weft_devices_allow_tcp())
		return 0;
	weft_warn_always(
		"cannot open the %s device (%s), and FI_WEFT_DEVICES allows no other device for "
		"other hosts; see weftctl doctor\n",
		tried->name, fi_strerror(-ret));
	return ret;
}

void weft_alt_dev_close(struct weft_transport *transport, struct weft_alt_dev *alt_dev)
{
	if (alt_dev)
		alt_dev->ops->close(alt_dev);
	weft_fd_close(&transport->alt_control_fd);
}

int weft_adapters_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context)
{
	const struct weft_device *device;
	int ret = 0;

	for (size_t i = 0; !ret && (device = weft_device_built(i)); i++) {
		if (device->alt_dev)
			ret = device->alt_dev->enumerate(addr, each, context);
	}
	return ret;
}
