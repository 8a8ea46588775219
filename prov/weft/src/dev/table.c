/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/table.h"

#include "dev/registry.h"
#include "dev/shm/shm.h"
#include "dev/tcp/tcp.h"
#include "dev/udp/udp.h"
#include "dev/verbs/verbs.h"
#include "dev/xdp/xdp.h"

static const struct weft_device_row rows[WEFT_DEVICES] = {
	[WEFT_DEVICE_SHM] = { "shm", &weft_shm_device, NULL },
	[WEFT_DEVICE_TCP] = { "tcp", &weft_tcp_device, NULL },
	[WEFT_DEVICE_UDP] = { "udp", &weft_udp_device, NULL },
#ifdef HAVE_LIBNL
	[WEFT_DEVICE_XDP] = { "xdp", &weft_xdp_device, NULL },
#else
	[WEFT_DEVICE_XDP] = { "xdp", NULL, "libnl" },
#endif
#ifdef HAVE_VERBS
	[WEFT_DEVICE_VERBS] = { "verbs", &weft_verbs_device, NULL },
#else
	[WEFT_DEVICE_VERBS] = { "verbs", NULL, "libibverbs and librdmacm" },
#endif
};

int weft_devices_load(void)
{
	return weft_devices_register(rows);
}
