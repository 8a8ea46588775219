/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/ethtool.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/os/fd.h"

static bool ethtool_ioctl(const struct weft_netdev *dev, void *cmd)
{
	int fd = WEFT_FD(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	struct ifreq request = { .ifr_data = cmd };
	bool ok;

	memcpy(request.ifr_name, dev->name, sizeof(dev->name));
	ok = fd >= 0 && !ioctl(fd, SIOCETHTOOL, &request);
	weft_fd_close(&fd);
	return ok;
}

uint32_t weft_ethtool_speed(const struct weft_netdev *dev)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	uint32_t speed;

	if (!ethtool_ioctl(dev, &settings))
		return 0;
	speed = (uint32_t)settings.speed_hi << 16 | settings.speed;
	return speed == (uint32_t)SPEED_UNKNOWN ? 0 : speed;
}

struct weft_driver_info weft_ethtool_driver(const struct weft_netdev *dev)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct weft_driver_info driver = { 0 };

	if (ethtool_ioctl(dev, &info)) {
		memcpy(driver.name, info.driver, sizeof(driver.name) - 1);
		memcpy(driver.firmware, info.fw_version, sizeof(driver.firmware) - 1);
		memcpy(driver.bus, info.bus_info, sizeof(driver.bus) - 1);
	}
	return driver;
}

struct weft_netdev_queues weft_ethtool_queues(const struct weft_netdev *dev)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };

	ethtool_ioctl(dev, &channels);
	return (struct weft_netdev_queues){ channels.rx_count + channels.combined_count,
					    channels.tx_count + channels.combined_count };
}
