/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/fabric_ops.h"

#include <unistd.h>

#include "api/ext/stats_counters.h"
#include "api/ext/stats_socket.h"
#include "api/objects.h"
#include "base/checker.h"
#include "base/net/iface_select.h"
#include "dev/adapter.h"
#include "dev/registry.h"

static const char *const kinds[] = {
	[WEFT_IFACE_NETWORK] = "network",	 [WEFT_IFACE_LINK_LOCAL] = "link-local",
	[WEFT_IFACE_TUNNEL] = "tunnel",		 [WEFT_IFACE_HOST_ONLY] = "host-only",
	[WEFT_IFACE_LINK_LOCAL6] = "link-local", [WEFT_IFACE_LOOPBACK] = "loopback",
};

static const char *device(struct fid_fabric *fabric, size_t index)
{
	return weft_device_allowed(index) ? weft_device_allowed(index)->name : NULL;
}

static int interfaces(struct fid_fabric *fabric,
		      int (*each)(const struct fi_weft_iface *iface, void *context), void *context)
{
	char cidr[WEFT_ADDR_MAX];
	struct weft_ifaces list;
	int ret = each ? weft_ifaces_read(&list, true) : -FI_EINVAL;

	if (ret)
		return ret;
	weft_ifaces_sort(&list, 0);
	for (size_t i = 0; i < list.count && !ret; i++) {
		const struct weft_iface *iface = &list.entries[i];
		const struct fi_weft_iface out = {
			.size = sizeof(out),
			.name = iface->dev.name,
			.address = weft_iface_cidr(iface, cidr),
			.kind = kinds[iface->dev.kind],
			.reason = iface->reason,
			.flags = (iface->unusable ? 0 : FI_WEFT_IFACE_USABLE) |
				 (iface->dev.up ? FI_WEFT_IFACE_UP : 0) |
				 (iface->dev.default_route ? FI_WEFT_IFACE_DEFAULT_ROUTE : 0),
			.mtu = iface->dev.mtu,
			.speed = iface->speed,
		};

		weft_mark_defined(&out, sizeof(out));
		weft_mark_string_defined(out.name);
		weft_mark_string_defined(out.address);
		ret = each(&out, context);
	}
	weft_ifaces_free(&list);
	return ret;
}

struct adapter_callback {
	int (*each)(const struct fi_weft_adapter *adapter, void *context);
	void *context;
};

static int report_adapter(const struct weft_adapter *adapter, void *context)
{
	const struct adapter_callback *adapter_callback = context;
	const bool allowed = weft_devices_allowed() & 1U << weft_device_number(adapter->device);
	const struct fi_weft_adapter out = {
		.size = sizeof(out),
		.device = adapter->device->name,
		.name = adapter->name,
		.detail = adapter->detail,
		.flaw = adapter->problem ? adapter->problem : "",
		.fix = adapter->remedy ? adapter->remedy : "",
		.flags = (adapter->problem ? 0 : FI_WEFT_ADAPTER_USABLE) |
			 (allowed ? FI_WEFT_ADAPTER_ALLOWED : 0),
	};

	weft_mark_defined(&out, sizeof(out));
	weft_mark_string_defined(out.name);
	weft_mark_string_defined(out.detail);
	weft_mark_string_defined(out.flaw);
	weft_mark_string_defined(out.fix);
	return adapter_callback->each(&out, adapter_callback->context);
}

static int adapters(struct fid_fabric *fabric,
		    int (*each)(const struct fi_weft_adapter *adapter, void *context),
		    void *context)
{
	struct adapter_callback adapter_callback = { .each = each, .context = context };
	struct weft_addr addr = { .version = WEFT_ADDR_VERSION };
	struct weft_ifaces list;
	int ret = each ? weft_ifaces_read_or_none(&list, true) : -FI_EINVAL;

	if (ret)
		return ret;
	ret = weft_ifaces_select(&list, &addr);
	weft_ifaces_free(&list);
	return ret ? ret : weft_adapters_enumerate(&addr, report_adapter, &adapter_callback);
}

static int stat_process(struct fid_fabric *fabric, pid_t pid,
			const struct fi_weft_stat_calls *calls, void *context)
{
	struct weft_stats_snapshot snapshot;
	int ret;

	if (pid < 0 || !calls ||
	    calls->size < offsetof(struct fi_weft_stat_calls, peer) + sizeof(calls->peer))
		return -FI_EINVAL;
	weft_process_reset_if_child();
	if (pid && pid != getpid()) {
		ret = weft_stats_query(pid, &snapshot);
	} else {
		weft_service_pause();
		ret = weft_stats_snapshot_take(&snapshot);
		weft_service_resume();
	}
	if (!ret)
		ret = snapshot.len ? weft_stats_snapshot_parse(&snapshot, calls, context) :
				     -FI_ENOENT;
	free(snapshot.bytes);
	return ret;
}

struct fi_weft_ops_fabric weft_ext_fabric_ops = {
	.size = sizeof(weft_ext_fabric_ops),
	.features = 0
#ifdef HAVE_LIBNL
		    | FI_WEFT_HAS_LIBNL
#endif
#ifdef HAVE_HWLOC
		    | FI_WEFT_HAS_HWLOC
#endif
#ifdef HAVE_OPENSSL
		    | FI_WEFT_HAS_OPENSSL
#endif
#ifdef HAVE_IPSEC_MB
		    | FI_WEFT_HAS_IPSEC_MB
#endif
#ifdef HAVE_ISAL
		    | FI_WEFT_HAS_ISAL
#endif
#ifdef HAVE_SELINUX
		    | FI_WEFT_HAS_SELINUX
#endif
	,
	.device = device,
	.interfaces = interfaces,
	.stat = stat_process,
	.adapters = adapters,
	.publish = weft_stats_counters_publish,
};
