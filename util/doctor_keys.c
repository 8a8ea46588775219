/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl doctor's checks of keys and partitions. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "doctor.h"
#include "log_capture.h"

#define FIX_KEYS "do as it says, or unset the variable; see weft_partitions(7)"

struct bad_key_files {
	size_t count;
	uint16_t first;
};

void check_security_build(uint64_t features)
{
	if (!(features & FI_WEFT_HAS_OPENSSL))
		finding(WARNING, "build", "install libssl-dev, and build weft again",
			"without OpenSSL, weft has no keys, partitions or encryption");
	else if (features & FI_WEFT_HAS_IPSEC_MB)
		finding(GOOD, "build", NULL, "weft has OpenSSL, and encrypts with ipsec-mb");
	else
		finding(GOOD, "build", NULL, "weft has OpenSSL, and encrypts with it: no ipsec-mb");

	if (features & FI_WEFT_HAS_SELINUX)
		finding(GOOD, "build", NULL, "weft has libselinux");
	else if (access("/sys/fs/selinux/enforce", F_OK))
		finding(GOOD, "build", NULL, "weft has no libselinux, and SELinux is off");
	else
		finding(WARNING, "build", "install libselinux1-dev, and build weft again",
			"without libselinux, weft has no partitions where SELinux is on");
}

/*
 * Opens a domain, which makes weft read the authorization key. Only an error about the key is
 * reported here; other checks cover the rest.
 */
static bool check_auth_key(const struct provider *provider)
{
	struct fi_info *hints = provider_hints(), *info = NULL;
	struct fid_domain *domain;
	char errmsg[TEXT_MAX];

	log_capture_begin();
	if (hints && !fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info) &&
	    !fi_domain(provider->fabric, info, &domain, NULL))
		fi_close(&domain->fid);
	log_capture_end(errmsg);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	if (strstr(errmsg, "FI_WEFT_AUTH_KEY")) {
		finding(FAILURE, "keys", FIX_KEYS, "%s", errmsg);
		return false;
	}
	finding(GOOD, "keys", NULL, "domains have an authorization key by default");
	return true;
}

static int check_default(const struct fi_weft_partition *partition, void *context)
{
	if (partition->error)
		finding(FAILURE, "keys", FIX_KEYS, "FI_WEFT_PARTITION is 0x%04x, but %s",
			partition->pkey, partition->reason);
	else
		finding(GOOD, "keys", NULL, "endpoints join partition 0x%04x by default",
			partition->pkey);
	return partition->error;
}

/*
 * Counts a key file that is invalid or badly protected. One that this user merely may not read is
 * fine.
 */
static int count_bad_key_file(const struct fi_weft_partition *partition, void *context)
{
	const bool bad = *partition->warning || partition->error == -FI_EINVAL ||
			 partition->mode & (S_IROTH | S_IWOTH);
	struct bad_key_files *bad_key_files = context;

	if (bad && !bad_key_files->count++)
		bad_key_files->first = partition->pkey;
	return 0;
}

bool check_keys(const struct provider *provider)
{
	const bool keyed = getenv("FI_WEFT_AUTH_KEY") || getenv("FI_WEFT_AUTH_KEY_FILE");
	const uint16_t pkey = provider->partitions->default_pkey(provider->fabric);
	struct bad_key_files bad_key_files = { 0 };
	bool work = !pkey ||
		    !provider->partitions->check(provider->fabric, pkey, check_default, NULL);

	if (keyed && work)
		work = check_auth_key(provider);
	if (!keyed && !pkey)
		finding(GOOD, "keys", NULL,
			"none is set, so user ids keep jobs apart and traffic is not encrypted");
	provider->partitions->list(provider->fabric, count_bad_key_file, &bad_key_files);
	if (bad_key_files.count)
		finding(WARNING, "partitions", "weftctl partition check PKEY says what to do",
			"key files that are invalid or badly protected: %zu, the first for 0x%04x",
			bad_key_files.count, bad_key_files.first);
	return work;
}
