/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/selinux.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/process.h"

#define XATTR "security.selinux"

void weft_selinux_file_label(const char *path, char label[WEFT_LABEL_MAX])
{
	const ssize_t len = getxattr(path, XATTR, label, WEFT_LABEL_MAX - 1);

	label[len < 0 ? 0 : len] = '\0';
}

/*
 * Returns whether an SELinux policy with the infiniband_pkey class is loaded. is_selinux_enabled()
 * would return false in a container that has no /etc/selinux/config.
 */
static bool policy_has_pkeys(void)
{
	return !access("/sys/fs/selinux/class/infiniband_pkey", F_OK) || errno == EACCES;
}

#ifdef HAVE_SELINUX
#include <selinux/selinux.h>

#include "base/clock.h"
#include "security/keys/ibpkey.h"

/* The cached rules, and libselinux's class table, are protected by weft_library_enter(). */
static struct weft_ibpkeys ibpkeys;
static unsigned int ibpkeys_seqno; /* sequence number of the policy that ibpkeys came from, or 0 */

/*
 * Asks the policy whether context @self has @permission on @label. Returns 0, -FI_EACCES if it is
 * denied, or -FI_EIO if the query fails.
 */
static int check_permission(const char *self, const char *label, const char *class_name,
			    const char *permission, struct av_decision *decision)
{
	const security_class_t class = string_to_security_class(class_name);
	const access_vector_t wanted = class ? string_to_av_perm(class, permission) : 0;

	if (!wanted || security_compute_av_flags_raw(self, label, class, wanted, decision))
		return -FI_EIO;
	if (decision->allowed & wanted || decision->flags & SELINUX_AVD_FLAGS_PERMISSIVE)
		return 0;
	return security_getenforce() ? -FI_EACCES : 0;
}

/*
 * Rereads the ibpkeycon rules. A failed read may be slow and a listing retries for each partition,
 * so the error is cached for a second.
 */
static int read_labels(void)
{
	static uint64_t retry_at;
	static int error;

	weft_ibpkeys_free(&ibpkeys);
	if (!error || weft_now() >= retry_at) {
		error = weft_ibpkeys_read(&ibpkeys);
		retry_at = weft_now() + WEFT_SECOND;
	}
	return error;
}

/*
 * Rereads the ibpkeycon rules if the policy has changed, as shown by the sequence number in any
 * access decision.
 */
static int refresh(const char *self, struct weft_errmsg *errmsg)
{
	struct av_decision decision;
	int ret = check_permission(self, self, "infiniband_pkey", "access", &decision);

	if (ret == -FI_EIO) {
		ret = -EACCES;
	} else if (ibpkeys_seqno && ibpkeys_seqno == decision.seqno) {
		return 0;
	} else {
		selinux_flush_class_cache();
		ret = read_labels();
		ibpkeys_seqno = ret ? 0 : decision.seqno;
	}
	if (ret == -EACCES)
		return weft_errmsg_set(errmsg, ret,
				       "SELinux does not let %s read the PKeys' labels: "
				       "call weft_user for it in the policy",
				       self);
	return ret ? weft_errmsg_set(errmsg, ret, "cannot read the PKeys' labels from SELinux: %s",
				     strerror(-ret)) :
		     0;
}

/*
 * Calls weft_library_enter(), stores the process's context (or NULL) in *@self, and refreshes the
 * rules. The caller must call leave(), even on failure.
 */
static int enter(char **self, struct weft_errmsg *errmsg)
{
	weft_library_enter();
	*self = NULL;
	if (getcon_raw(self) || !*self)
		return weft_errmsg_set(errmsg, -FI_EIO,
				       "cannot learn the process's SELinux context: mount /proc");
	return refresh(*self, errmsg);
}

static void leave(char *self)
{
	freecon(self);
	weft_library_leave();
}

int weft_selinux_check_pkey(uint16_t pkey, struct weft_errmsg *errmsg)
{
	const struct weft_ibpkey *rule = NULL;
	struct av_decision decision;
	char *self;
	int ret;

	if (!policy_has_pkeys())
		return 0;
	ret = enter(&self, errmsg);
	while (!ret && (rule = weft_ibpkeys_next(&ibpkeys, pkey, rule))) {
		if (check_permission(self, rule->label, "infiniband_pkey", "access", &decision))
			ret = weft_errmsg_set(errmsg, -FI_EACCES,
					      "SELinux denies %s infiniband_pkey access to %s: "
					      "call weft_member for them in the policy",
					      self, rule->label);
	}
	leave(self);
	return ret;
}

void weft_selinux_explain(const char *path, struct weft_errmsg *errmsg)
{
	char label[WEFT_LABEL_MAX], name[WEFT_QUOTED_PATH_MAX];
	struct av_decision decision;
	char *self = NULL;

	if (!policy_has_pkeys())
		return;
	weft_selinux_file_label(path, label);
	weft_library_enter();
	if (*label && !getcon_raw(&self) && self &&
	    check_permission(self, label, "file", "read", &decision) == -FI_EACCES)
		weft_errmsg_set(errmsg, 0,
				"SELinux does not let %s read the key file %s, which is %s: "
				"call weft_member for them in the policy",
				self, weft_quote_path(name, path), label);
	leave(self);
}

int weft_selinux_pkey_label(uint16_t pkey, char label[WEFT_LABEL_MAX], struct weft_errmsg *errmsg)
{
	const struct weft_ibpkey *rule;
	char *self;
	int ret;

	*label = '\0';
	if (!policy_has_pkeys())
		return 0;
	ret = enter(&self, errmsg);
	rule = ret ? NULL : weft_ibpkeys_next(&ibpkeys, pkey, NULL);
	if (rule && snprintf(label, WEFT_LABEL_MAX, "%s", rule->label) >= WEFT_LABEL_MAX)
		ret = weft_errmsg_set(errmsg, -FI_EINVAL, "the PKey's SELinux label is too long");
	leave(self);
	return ret;
}

/*
 * Validates @label first: root can store a label that the policy does not know, or with no policy
 * loaded, and such a label protects nothing.
 */
int weft_selinux_relabel(int fd, const char *label, struct weft_errmsg *errmsg)
{
	if (security_getenforce() < 0)
		return weft_errmsg_set(errmsg, -FI_ENOSYS,
				       "a label needs SELinux, which is off here");
	if (security_check_context_raw(label) || fsetxattr(fd, XATTR, label, strlen(label) + 1, 0))
		return weft_errmsg_set(
			errmsg, -errno,
			"cannot give a key file the label %s (%s): the policy must call "
			"weft_partition for its type and weft_admin for the caller",
			label, strerror(errno));
	return 0;
}

/* Returns the type and level of an SELinux context, skipping the user and role. */
static const char *tail_of(const char *label)
{
	const char *role = strchr(label, ':');
	const char *type = role ? strchr(role + 1, ':') : NULL;

	return type ? type : label;
}

void weft_selinux_compare(const char *file_label, const char *pkey_label,
			  struct weft_errmsg *warning)
{
	if (strcmp(tail_of(file_label), tail_of(pkey_label)) != 0)
		weft_errmsg_set(
			warning, 0,
			"the key file's label does not enforce the PKey's, which a modified "
			"weft could ignore: run chcon %s on it",
			pkey_label);
	else if (!security_getenforce())
		weft_errmsg_set(warning, 0, "SELinux is permissive, so no label is enforced");
}

#else

static int not_built(const char *what, struct weft_errmsg *errmsg)
{
	return weft_errmsg_set(errmsg, -FI_ENOSYS,
			       "%s need libselinux, and weft was built without it: "
			       "install libselinux1-dev and build weft again",
			       what);
}

/*
 * Without libselinux, fail if a policy is loaded: it may label the PKey, and continuing would
 * ignore that label.
 */
int weft_selinux_check_pkey(uint16_t pkey, struct weft_errmsg *errmsg)
{
	return policy_has_pkeys() ? not_built("partitions under SELinux", errmsg) : 0;
}

void weft_selinux_explain(const char *path, struct weft_errmsg *errmsg)
{
}

int weft_selinux_pkey_label(uint16_t pkey, char label[WEFT_LABEL_MAX], struct weft_errmsg *errmsg)
{
	*label = '\0';
	return weft_selinux_check_pkey(pkey, errmsg);
}

int weft_selinux_relabel(int fd, const char *label, struct weft_errmsg *errmsg)
{
	return not_built("labels", errmsg);
}

void weft_selinux_compare(const char *file_label, const char *pkey_label,
			  struct weft_errmsg *warning)
{
}

#endif
