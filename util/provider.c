/* SPDX-License-Identifier: BSD-2-Clause */
#include "provider.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "log_capture.h"

#ifndef WEFT_PROVIDER_DIR
#define WEFT_PROVIDER_DIR "/usr/local/lib/libfabric"
#endif

#define LIBRARY "libweft-fi.so"

static bool has_provider(const char *directory)
{
	char path[PATH_MAX + sizeof(LIBRARY) + 1];

	snprintf(path, sizeof(path), "%s/" LIBRARY, directory);
	return !access(path, R_OK);
}

/* Looks relative to the executable first, since the prefix may have moved after installation. */
const char *provider_install_dir(void)
{
	static char found[PATH_MAX];
	char self[PATH_MAX], guess[2 * PATH_MAX];

	if (realpath("/proc/self/exe", self)) {
		*strrchr(self, '/') = '\0';
		snprintf(guess, sizeof(guess), "%s/../lib/libfabric", self);
		if (realpath(guess, found) && has_provider(found))
			return found;
	}
	return has_provider(WEFT_PROVIDER_DIR) ? WEFT_PROVIDER_DIR : NULL;
}

struct fi_info *provider_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		return NULL;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | FI_MR_RAW | FI_MR_MMU_NOTIFY |
				      FI_MR_RMA_EVENT | FI_MR_ENDPOINT;
	hints->fabric_attr->prov_name = strdup("weft");
	if (hints->fabric_attr->prov_name)
		return hints;
	fi_freeinfo(hints);
	return NULL;
}

int provider_getinfo(char errmsg[TEXT_MAX])
{
	struct fi_info *hints, *info = NULL;
	int ret;

	log_capture_begin();
	hints = provider_hints();
	ret = hints ? fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info) : -FI_ENOMEM;
	log_capture_end(errmsg);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return ret;
}

static void explain_absence(char errmsg[TEXT_MAX])
{
	const char *path = getenv("FI_PROVIDER_PATH");

	if (path && *path)
		snprintf(errmsg, TEXT_MAX,
			 "libfabric loaded no " LIBRARY " from FI_PROVIDER_PATH=%s", path);
	else
		snprintf(errmsg, TEXT_MAX,
			 LIBRARY " is neither beside %s nor in libfabric's own directory",
			 program_invocation_short_name);
}

/* The fabric is opened by name, because fi_getinfo() fails while FI_WEFT_IFACE matches nothing. */
bool provider_open(struct provider *provider, char errmsg[TEXT_MAX])
{
	char name[] = "weft";
	struct fi_fabric_attr attr = { .name = name,
				       .prov_name = name,
				       .api_version = API_VERSION };
	const char *path = getenv("FI_PROVIDER_PATH"), *install_dir = provider_install_dir();
	int ret;

	*provider = (struct provider){ 0 };
	if (install_dir && !(path && *path))
		setenv("FI_PROVIDER_PATH", install_dir, 1);
	setenv("FI_PROVIDER", name, 1);
	log_capture_begin();
	ret = fi_fabric(&attr, &provider->fabric, NULL);
	log_capture_end(errmsg);
	if (ret == -FI_ENODEV)
		explain_absence(errmsg);
	else if (ret && !*errmsg)
		snprintf(errmsg, TEXT_MAX, "weft cannot open its fabric: %s", fi_strerror(-ret));
	if (ret)
		return false;
	if (!fi_open_ops(&provider->fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&provider->ops,
			 NULL) &&
	    provider->ops->size >= sizeof(*provider->ops) &&
	    !fi_open_ops(&provider->fabric->fid, FI_WEFT_PARTITION_OPS, 0,
			 (void **)&provider->partitions, NULL) &&
	    provider->partitions->size >= sizeof(*provider->partitions))
		return true;
	snprintf(errmsg, TEXT_MAX, "the " LIBRARY " that libfabric loaded is older than %s",
		 program_invocation_short_name);
	provider_close(provider);
	return false;
}

void provider_close(struct provider *provider)
{
	fi_close(&provider->fabric->fid);
}

bool provider_allows(const struct provider *provider, const char *device)
{
	const char *name;

	for (size_t i = 0; (name = provider->ops->device(provider->fabric, i)); i++) {
		if (!strcmp(name, device))
			return true;
	}
	return false;
}
