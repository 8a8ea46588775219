/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider's entry point, fi_prov_ini(), which is the library's only exported symbol. */
#include "api/info/getinfo.h"
#include "api/mr/mode.h"
#include "api/msan.h"
#include "api/objects.h"
#include "base/checker.h"
#include "base/net/iface_filter.h"
#include "base/param.h"
#include "base/param_typo.h"
#include "dev/table.h"
#include "security/keys/default_key.h"
#include "security/keys/partition.h"

/*
 * The error from loading the configuration, or 0. libfabric silently drops a provider that fails to
 * load, so weft loads anyway and fails later calls.
 */
static int load_error;
/*
 * A key or partition is configured. load_error then fails fi_fabric() and not fi_getinfo(), so that
 * a program does not silently fall back to another provider.
 */
static bool has_secrets;

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	int ret;

	weft_process_reset_if_child();
	if (load_error && !has_secrets)
		return -FI_ENODATA;
	weft_msan_enter();
	ret = weft_getinfo(version, node, service, flags, hints, info);
	if (!ret && weft_checker_is_msan())
		weft_msan_mark_info(info);
	weft_msan_leave();
	return ret;
}

static int fabric(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	int ret;

	weft_process_reset_if_child();
	weft_msan_enter();
	ret = load_error ? load_error : weft_fabric_open(attr, fid, context);
	if (!ret && weft_checker_is_msan())
		weft_msan_wrap_object(fid);
	weft_msan_leave();
	return ret;
}

static void load(void)
{
	const int errors[] = { weft_process_init(), weft_params_load(), weft_devices_load(),
			       weft_mr_mode_load(), weft_iface_filter_load() };
	const int auth_error = weft_default_key_load();
	const int partition_error = weft_partitions_load();

	weft_param_typo_check();
	load_error = auth_error ? auth_error : partition_error;
	has_secrets = load_error || weft_default_key_is_set() || weft_partition_default();
	for (size_t i = 0; i < WEFT_COUNT(errors); i++) {
		if (errors[i])
			load_error = errors[i];
	}
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	weft_msan_enter();
	load();
	weft_msan_leave();
	weft_provider.version = FI_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR);
	/*
	 * Claim the running library's version: libfabric skips a provider that is older than the
	 * version asked for. See compat.h.
	 */
	weft_provider.fi_version = fi_version();
	weft_provider.getinfo = getinfo;
	weft_provider.fabric = fabric;
	weft_provider.cleanup = weft_process_fini;
	return &weft_provider;
}
