/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/table.h"

#include "base/log.h"
#include "base/param.h"
#include "dev/shm/shm.h"
#include "dev/udp/udp.h"
#include "dev/verbs/verbs.h"
#include "dev/xdp/xdp.h"

/* The handshake sends these device numbers, so new ones are only ever added at the end. */
enum { SHM, UDP, XDP, VERBS, DEVICES };

static const struct row {
	const char *name;
	const struct weft_device *device; /* NULL if this build lacks the device */
	const char *needs; /* libraries that the device needs to be built */
} rows[DEVICES] = {
	[SHM] = { "shm", &weft_shm_device, NULL },
	[UDP] = { "udp", &weft_udp_device, NULL },
#ifdef HAVE_LIBNL
	[XDP] = { "xdp", &weft_xdp_device, NULL },
#else
	[XDP] = { "xdp", NULL, "libnl" },
#endif
#ifdef HAVE_VERBS
	[VERBS] = { "verbs", &weft_verbs_device, NULL },
#else
	[VERBS] = { "verbs", NULL, "libibverbs and librdmacm" },
#endif
};

/* The default of FI_WEFT_DEVICES, best first. Any other device is used only on request. */
static const uint8_t default_order[] = { SHM, VERBS, UDP };

static uint8_t order[DEVICES];
static size_t allowed;

int weft_devices_load(void)
{
	const char *names[DEVICES];
	const struct weft_list_param param = { "devices",
					       "Devices that may carry traffic, best first", names,
					       DEVICES, "shm,verbs,udp" };
	int count, ret = 0;

	for (size_t i = 0; i < DEVICES; i++) {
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
	for (size_t i = 0; i < DEVICES; i++) {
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
	if (number >= DEVICES || !(weft_devices_allowed() & 1U << number) ||
	    !is_local(rows[number].device))
		return NULL;
	return rows[number].device;
}

uint32_t weft_device_number(const struct weft_device *device)
{
	uint32_t number = 0;

	while (number < DEVICES - 1 && rows[number].device != device)
		number++;
	return number;
}

const struct weft_device *weft_device_for_net(void)
{
	for (size_t i = 0; i < allowed; i++) {
		if (!is_local(weft_device_allowed(i)))
			return rows[UDP].device;
	}
	return NULL;
}

bool weft_devices_allow_udp(void)
{
	return weft_devices_allowed() & 1U << UDP;
}

bool weft_devices_prefer_net(void)
{
	return !is_local(weft_device_allowed(0));
}

const struct weft_device *weft_device_for_loop(void)
{
	return rows[SHM].device;
}
