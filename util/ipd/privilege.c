/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/privilege.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BIT(capability) (UINT64_C(1) << (capability))

static int is_used_verbs(const struct fi_weft_adapter *adapter, void *context)
{
	const uint64_t used = FI_WEFT_ADAPTER_USABLE | FI_WEFT_ADAPTER_ALLOWED;

	return !strcmp(adapter->device, "verbs") && (adapter->flags & used) == used;
}

static uint64_t needed_by(const struct provider *provider)
{
	if (provider_allows(provider, "xdp"))
		return BIT(CAP_NET_RAW) | BIT(CAP_NET_ADMIN) | BIT(CAP_BPF) | BIT(CAP_IPC_LOCK);
	return provider->ops->adapters(provider->fabric, is_used_verbs, NULL) > 0 ?
		       BIT(CAP_IPC_LOCK) :
		       0;
}

static bool switch_user(const char *user)
{
	const struct passwd *entry = getpwnam(user);

	if (!entry)
		return !fail("there is no user \"%s\"", user);
	if (prctl(PR_SET_KEEPCAPS, 1) || initgroups(user, entry->pw_gid) || setgid(entry->pw_gid) ||
	    setuid(entry->pw_uid))
		return !fail("cannot become the user \"%s\": %s", user, strerror(errno));
	return true;
}

static bool keep_only(uint64_t capabilities)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	if (syscall(SYS_capget, &header, sets))
		return false;
	for (size_t i = 0; i < _LINUX_CAPABILITY_U32S_3; i++) {
		const uint32_t kept = sets[i].permitted & (uint32_t)(capabilities >> 32 * i);

		sets[i] = (struct __user_cap_data_struct){ kept, kept, 0 };
	}
	return !syscall(SYS_capset, &header, sets);
}

/* PR_SET_NO_NEW_PRIVS keeps even root from regaining a capability by executing a program. */
bool drop_privileges(const struct provider *provider, const char *user)
{
	const uint64_t needed = needed_by(provider);

	if (user && !switch_user(user))
		return false;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || !keep_only(needed))
		return !fail("cannot drop privileges: %s", strerror(errno));
	return true;
}
