/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl doctor: reporting findings, and the checks of the provider, interfaces and devices. */
#include "doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "echo.h"
#include "log_capture.h"

#define PREFIX "FI_WEFT_"
#define FIX_VARIABLES "correct or unset it; fi_weft(7) describes each variable"

struct iface_summary {
	size_t seen;
	bool usable;
	bool loopback_down;
};

static size_t findings[FAILURE + 1];

void finding(enum verdict verdict, const char *check, const char *fix, const char *format, ...)
{
	static const char *const words[] = { "ok", "warning", "failure" };
	char text[TEXT_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	findings[verdict]++;
	if (verdict == GOOD)
		fix = NULL;

	print_line("%-8s%-12s%s", words[verdict], check, text);
	if (fix)
		print_line("%20sfix: %s", "", fix);
	json_open(NULL, '{');
	json_text("check", check);
	json_text("status", words[verdict]);
	json_text("detail", text);
	json_text("fix", fix);
	json_close('}');
}

/*
 * Writes to @fix what to do if applications do not find weft. It must run before provider_open(),
 * which changes the variables that it reads.
 */
static void advise_on_loading(char fix[TEXT_MAX])
{
	const char *install_dir = provider_install_dir(), *filter = getenv("FI_PROVIDER");

	snprintf(fix, TEXT_MAX, "%s%s%s",
		 install_dir ?
			 "export FI_PROVIDER_PATH=" :
			 "install weft, and set FI_PROVIDER_PATH to the directory of libweft-fi.so",
		 install_dir ? install_dir : "",
		 filter && *filter && strcmp(filter, "weft") != 0 ? " FI_PROVIDER=weft" : "");
}

static void report_unknown_variable(const char *warning)
{
	finding(WARNING, "variables", "fi_info -e lists the variables that there are", "%s",
		warning);
}

/* Checks that weft loads. Returns whether @provider has been opened. */
static bool check_loading(struct provider *provider)
{
	char fix[TEXT_MAX], errmsg[TEXT_MAX];
	const bool found = try_load();

	advise_on_loading(fix);
	on_unknown_variable = report_unknown_variable;
	if (!provider_open(provider, errmsg)) {
		if (strstr(errmsg, PREFIX))
			finding(FAILURE, "variables", FIX_VARIABLES, "%s", errmsg);
		else
			finding(FAILURE, "provider", fix, "%s", errmsg);
		return false;
	}
	if (!found)
		finding(WARNING, "provider", fix,
			"weftctl has found weft, but a program with this environment would not");
	else
		finding(GOOD, "provider", NULL, "libfabric %u.%u loads weft",
			FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	if (provider_getinfo(errmsg) && *errmsg)
		finding(FAILURE, "variables", FIX_VARIABLES, "%s", errmsg);
	return true;
}

static void check_build(uint64_t features)
{
	if (!(features & FI_WEFT_HAS_LIBNL))
		finding(WARNING, "build", "install libnl-route-3-dev, and build weft again",
			"without libnl, weft may publish the address of a tunnel or a container "
			"bridge, and has no FI_WEFT_IFACE");
	if (!(features & FI_WEFT_HAS_HWLOC))
		finding(WARNING, "build", "install libhwloc-dev, and build weft again",
			"without hwloc, weft does not prefer the NIC and memory near the caller");
	if (!(features & FI_WEFT_HAS_ISAL))
		finding(WARNING, "build", "install libisal-dev, and build weft again",
			"without ISA-L, weft has no regions with T10-DIF integrity");
	if ((features & FI_WEFT_HAS_LIBNL) && (features & FI_WEFT_HAS_HWLOC))
		finding(GOOD, "build", NULL, "weft has libnl and hwloc");
}

static void check_chosen(const struct fi_weft_iface *iface)
{
	if (!(iface->flags & FI_WEFT_IFACE_UP))
		finding(WARNING, "interface", "bring it up with ip link, or check its cable",
			"endpoints publish %s, but %s is down", iface->address, iface->name);
	else if (!strcmp(iface->kind, "network"))
		finding(GOOD, "interface", NULL, "endpoints publish %s on %s", iface->address,
			iface->name);
	else
		finding(WARNING, "interface",
			"bring up a network interface with an address, or name one in FI_WEFT_IFACE",
			"endpoints publish %s on %s, a %s address, so other hosts %s",
			iface->address, iface->name, iface->kind,
			strcmp(iface->kind, "loopback") ? "may reach them slowly or not at all" :
							  "cannot reach them");
}

static int check_iface(const struct fi_weft_iface *iface, void *context)
{
	const bool usable = iface->flags & FI_WEFT_IFACE_USABLE;
	const bool down = !(iface->flags & FI_WEFT_IFACE_UP);
	struct iface_summary *iface_summary = context;

	iface_summary->usable |= usable;
	iface_summary->loopback_down |= down && !strcmp(iface->kind, "loopback");
	if (!iface_summary->seen++ && usable)
		check_chosen(iface);
	else if (usable && down && !strcmp(iface->kind, "network"))
		finding(WARNING, "link", "bring it up with ip link, or check its cable",
			"%s has %s, but is down or has no carrier", iface->name, iface->address);
	return 0;
}

static struct iface_summary check_interfaces(const struct provider *provider)
{
	struct iface_summary iface_summary = { 0 };
	const int ret = provider->ops->interfaces(provider->fabric, check_iface, &iface_summary);

	if (ret)
		finding(WARNING, "interface", "allow AF_NETLINK in this sandbox or service",
			"cannot list the interfaces (%s), so other hosts cannot reach endpoints",
			fi_strerror(-ret));
	else if (!iface_summary.usable)
		finding(WARNING, "interface", "weftctl devices says what each lacks",
			"no address is usable, so other hosts cannot reach endpoints");
	return iface_summary;
}

static int fail_without_xdp(const struct fi_weft_adapter *adapter, void *context)
{
	if (strcmp(adapter->device, "xdp") != 0 || (adapter->flags & FI_WEFT_ADAPTER_USABLE))
		return 0;
	finding(FAILURE, "endpoint", "fix that, or add udp to FI_WEFT_DEVICES",
		"no endpoint opens without xdp on %s: %s", adapter->name, adapter->flaw);
	return 1;
}

/*
 * Opens an endpoint at the address that an application's would have, and sends nothing. If xdp is
 * allowed, the endpoint is not enabled, because that would attach an XDP program to the interface.
 */
static void check_endpoint(const struct provider *provider)
{
	const bool xdp = provider_allows(provider, "xdp");
	struct echo echo;

	if (xdp && !provider_allows(provider, "udp") && !provider_allows(provider, "tcp") &&
	    provider->ops->adapters(provider->fabric, fail_without_xdp, NULL) > 0)
		return;
	if (xdp ? echo_reserve(&echo, provider) : echo_open(&echo, provider, NULL, NULL, true, 0))
		finding(FAILURE, "endpoint",
			strstr(echo.errmsg, "FI_WEFT_PORT_RANGE") ?
				"widen FI_WEFT_PORT_RANGE, and keep it above 1023" :
				"run again with FI_LOG_LEVEL=warn for more",
			"%s", echo.errmsg);
	else
		finding(GOOD, "endpoint", NULL, "an endpoint opens at %s", echo.name);
	echo_close(&echo);
}

/* Counts the adapters of one device. */
struct adapter_counts {
	const char *device;
	size_t seen;
	size_t usable;
};

static int check_adapter(const struct fi_weft_adapter *adapter, void *context)
{
	const bool usable = adapter->flags & FI_WEFT_ADAPTER_USABLE;
	struct adapter_counts *adapter_counts = context;

	if (strcmp(adapter->device, adapter_counts->device) != 0)
		return 0;
	/* weft uses the first usable adapter, so the ones after it are not reported. */
	if (!adapter_counts->usable)
		finding(usable && !*adapter->fix ? GOOD : WARNING, adapter->device,
			*adapter->fix ? adapter->fix : NULL, "%s: %s", adapter->name,
			usable ? adapter->detail : adapter->flaw);
	adapter_counts->seen++;
	adapter_counts->usable += usable;
	return 0;
}

/* Reports the adapters of @device. Returns whether it has a usable one, or needs none. */
static bool check_adapters(const struct provider *provider, const char *device)
{
	struct adapter_counts adapter_counts = { .device = device };

	if (!strcmp(device, "shm") || !strcmp(device, "tcp") || !strcmp(device, "udp"))
		return true;
	provider->ops->adapters(provider->fabric, check_adapter, &adapter_counts);
	if (!adapter_counts.seen)
		finding(GOOD, device, NULL, "this host has no adapter for it, so it is not used");
	return adapter_counts.usable;
}

/* Tries a transfer on each allowed device. It is a failure only if no device works. */
static void check_transfers(const struct provider *provider, bool loopback_down)
{
	const char *device;
	char errmsg[TEXT_MAX];
	bool works = false;

	for (size_t i = 0; (device = provider->ops->device(provider->fabric, i)); i++) {
		bool good;

		if (!check_adapters(provider, device))
			continue;
		if (!strcmp(device, "xdp")) {
			works |= check_xdp();
			continue;
		}
		good = try_transfer(device, errmsg);
		works |= good;
		if (good)
			finding(GOOD, device, NULL, "messages of up to 1 MiB arrive intact");
		else if (!loopback_down && !strcmp(device, "verbs"))
			finding(WARNING, device,
				"check the port's GID and PKey; FI_LOG_LEVEL=warn shows more",
				"a transfer through the adapter failed: %s", errmsg);
		else
			finding(WARNING, device,
				loopback_down ?
					"as root: ip link set lo up" :
					"look for a firewall rule or a sandbox that stops it",
				"a transfer over loopback failed: %s", errmsg);
	}
	if (!works)
		finding(FAILURE, "devices", "fix one, or allow another in FI_WEFT_DEVICES",
			"no allowed device carried a message");
}

int run_doctor(const struct args *args)
{
	struct provider provider;

	json_open(NULL, '{');
	json_open("checks", '[');
	if (check_loading(&provider)) {
		struct iface_summary iface_summary;
		bool keys_work;

		check_build(provider.ops->features);
		check_security_build(provider.ops->features);
		keys_work = check_keys(&provider);
		iface_summary = check_interfaces(&provider);
		if (!findings[FAILURE])
			check_endpoint(&provider);
		if (keys_work)
			check_transfers(&provider, iface_summary.loopback_down);
		provider_close(&provider);
	}
	check_kernel();
	json_close(']');
	json_bool("works", !findings[FAILURE]);
	json_close('}');
	print_line("%s", "");
	print_line("weft %s work here. Failures: %zu. Warnings: %zu.",
		   findings[FAILURE] ? "cannot" : "can", findings[FAILURE], findings[WARNING]);
	return findings[FAILURE] != 0;
}
