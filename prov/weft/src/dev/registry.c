/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/registry.h"

#include "base/log.h"
#include "base/param.h"
#include "dev/net.h"

/* The default of FI_WEFT_DEVICES, best first. Any other device is used only on request. */
static const uint8_t default_order[] = { WEFT_DEVICE_SHM, WEFT_DEVICE_VERBS, WEFT_DEVICE_TCP,
					 WEFT_DEVICE_UDP };

static const struct weft_device_row *rows;
static uint8_t order[WEFT_DEVICES];
static size_t allowed;

int weft_devices_register(const struct weft_device_row table[WEFT_DEVICES])
{
	const char *names[WEFT_DEVICES];
	const struct weft_list_param param = { "devices",
					       "Devices that may carry traffic, best first", names,
					       WEFT_DEVICES, "shm,verbs,tcp,udp" };
	int count, ret = 0;

	rows = table;
	for (size_t i = 0; i < WEFT_DEVICES; i++) {
		names[i] = rows[i].name;
		if (rows[i].device && rows[i].device->load && rows[i].device->load())
			ret = -FI_EINVAL;
	}
	count = weft_param_load_list(&param, order);
	if (count < 0 || ret)
		return -FI_EINVAL;
	for (allowed = 0; allowed < (size_t)count; allowed++) {
		if (rows[order[allowed]].device)
			continue;
		weft_warn_always("FI_WEFT_DEVICES names %s, but weft was built without %s\n",
				 rows[order[allowed]].name, rows[order[allowed]].needs);
		return -FI_EINVAL;
	}
	for (size_t i = 0; !count && i < WEFT_COUNT(default_order); i++) {
		if (rows[default_order[i]].device)
			order[allowed++] = default_order[i];
	}
	return 0;
}

const struct weft_device *weft_device_allowed(size_t index)
{
	return index < allowed ? rows[order[index]].device : NULL;
}

const struct weft_device *weft_device_built(size_t index)
{
	for (size_t i = 0; i < WEFT_DEVICES; i++) {
		if (rows[i].device && !index--)
			return rows[i].device;
	}
	return NULL;
}

uint32_t weft_devices_allowed(void)
{
	uint32_t mask = 0;

	for (size_t i = 0; i < allowed; i++)
		mask |= 1U << order[i];
	return mask;
}

static bool is_local(const struct weft_device *device)
{
	return !device->net && !device->alt_dev;
}

int weft_devices_choose(uint32_t theirs)
{
	for (size_t i = 0; i < allowed; i++) {
		if ((theirs & 1U << order[i]) && is_local(weft_device_allowed(i)))
			return order[i];
	}
	return -FI_ENODEV;
}

const struct weft_device *weft_device_get(uint32_t number)
{
	if (number >= WEFT_DEVICES || !(weft_devices_allowed() & 1U << number) ||
	    !is_local(rows[number].device))
		return NULL;
	return rows[number].device;
}

uint32_t weft_device_number(const struct weft_device *device)
{
	uint32_t number = 0;

	while (number < WEFT_DEVICES - 1 && rows[number].device != device)
		number++;
	return number;
}

const struct weft_device *weft_device_for_net(size_t index)
{
	uint32_t seen = 0;

	for (size_t i = 0; i < allowed; i++) {
		const struct weft_device *device = weft_device_allowed(i);
		const uint32_t number = device->alt_dev ? WEFT_DEVICE_UDP : order[i];

		if (is_local(device) || (seen & 1U << number))
			continue;
		seen |= 1U << number;
		if (!index--)
			return rows[number].device;
	}
	return NULL;
}

size_t weft_device_rank(const struct weft_device *device)
{
	size_t rank = 0;

	while (rank < allowed && weft_device_allowed(rank) != device)
		rank++;
	return rank;
}

bool weft_device_is_allowed(const struct weft_device *device)
{
	return weft_devices_allowed() & 1U << weft_device_number(device);
}

bool weft_devices_carry_mcast(void)
{
	const struct weft_device *device;

	for (size_t i = 0; (device = weft_device_for_net(i)); i++) {
		if (device->net->mcast_ops)
			return true;
	}
	return false;
}

bool weft_devices_allow_udp(void)
{
	return weft_devices_allowed() & 1U << WEFT_DEVICE_UDP;
}

bool weft_devices_allow_tcp(void)
{
	return weft_devices_allowed() & 1U << WEFT_DEVICE_TCP;
}

bool weft_devices_prefer_net(void)
{
	return !is_local(weft_device_allowed(0));
}

const struct weft_device *weft_device_for_loopback(void)
{
	return rows[WEFT_DEVICE_SHM].device;
}
