/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/table.h"

#include "base/log.h"
#include "base/param.h"
#include "dev/shm/shm.h"
#include "dev/udp/udp.h"

/* Best first. Rows are only ever added at the end. */
static const struct weft_device *const devices[] = { &weft_shm_device, &weft_udp_device };

static uint8_t order[WEFT_COUNT(devices)];
static size_t allowed;

int weft_devices_load(void)
{
	const char *names[WEFT_COUNT(devices)];
	const struct weft_list_param param = { "devices",
					       "Devices that may carry traffic, best first", names,
					       WEFT_COUNT(devices), true };
	int ret;

	for (size_t i = 0; i < WEFT_COUNT(devices); i++)
		names[i] = devices[i]->name;
	ret = weft_param_load_list(&param, order);
	if (ret < 0)
		return ret;
	allowed = (size_t)ret;
	return 0;
}

uint32_t weft_devices_allowed(void)
{
	uint32_t mask = 0;

	for (size_t i = 0; i < allowed; i++)
		mask |= 1U << order[i];
	return mask;
}

int weft_devices_choose(uint32_t theirs)
{
	for (size_t i = 0; i < allowed; i++) {
		if ((theirs & 1U << order[i]) && !devices[order[i]]->net)
			return order[i];
	}
	return -FI_ENODEV;
}

const struct weft_device *weft_device_get(uint32_t number)
{
	if (number >= WEFT_COUNT(devices) || !(weft_devices_allowed() & 1U << number) ||
	    devices[number]->net)
		return NULL;
	return devices[number];
}

uint32_t weft_device_number(const struct weft_device *device)
{
	uint32_t number = 0;

	while (number < WEFT_COUNT(devices) - 1 && devices[number] != device)
		number++;
	return number;
}

const struct weft_device *weft_device_for_net(void)
{
	for (size_t i = 0; i < allowed; i++) {
		if (devices[order[i]]->net)
			return devices[order[i]];
	}
	return NULL;
}

bool weft_devices_prefer_net(void)
{
	return devices[order[0]]->net;
}

const struct weft_device *weft_device_for_loop(void)
{
	return &weft_shm_device;
}
