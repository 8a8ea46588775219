/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/mr/mode.h"

#include "api/compat.h"
#include "base/log.h"
#include "base/param.h"

#define BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* The names of the FI_MR_* bits, in order, starting at FI_MR_LOCAL. */
static const char *const names[] = { "LOCAL",	 "RAW",	       "VIRT_ADDR", "ALLOCATED",
				     "PROV_KEY", "MMU_NOTIFY", "RMA_EVENT", "ENDPOINT" };
static_assert(FI_MR_LOCAL << (WEFT_COUNT(names) - 1) == FI_MR_ENDPOINT, "the bits are adjacent");

static int forced;

int weft_mr_mode_load(void)
{
	static const struct weft_list_param param = {
		"mr_mode", "Registration modes to demand and enforce, as a strict NIC would", names,
		WEFT_COUNT(names), "none"
	};
	uint8_t picked[WEFT_COUNT(names)];
	const int count = weft_param_load_list(&param, picked);

	forced = 0;
	for (int i = 0; i < count; i++)
		forced |= FI_MR_LOCAL << picked[i];
	return count < 0 ? count : 0;
}

int weft_mr_mode_forced(void)
{
	return forced;
}

/*
 * Returns FI_MR_BASIC or FI_MR_SCALABLE if the application uses the modes of API versions before
 * 1.5, and otherwise 0. In those versions, an mr_mode of 0 allowed either.
 */
static int old_mode(const struct fi_info *hints, uint32_t version)
{
	const int wanted = hints && hints->domain_attr ? hints->domain_attr->mr_mode : 0;

	if (wanted == WEFT_MR_BASIC || wanted == WEFT_MR_SCALABLE)
		return wanted;
	if (FI_VERSION_GE(version, FI_VERSION(1, 5)))
		return 0;
	return forced & BASIC_BITS ? WEFT_MR_BASIC : WEFT_MR_SCALABLE;
}

static int allowed_by(const struct fi_info *hints, int old)
{
	const int local = !hints || (hints->mode & WEFT_LOCAL_MR) ? FI_MR_LOCAL : 0;

	if (old)
		return local | (old == WEFT_MR_BASIC ? BASIC_BITS : 0);
	return hints && hints->domain_attr ? hints->domain_attr->mr_mode : forced;
}

int weft_mr_mode_negotiate(struct fi_info *info, const struct fi_info *hints, uint32_t version)
{
	const int old = old_mode(hints, version);
	const int lacking = forced & ~allowed_by(hints, old);

	for (size_t i = 0; i < WEFT_COUNT(names); i++) {
		if (lacking & FI_MR_LOCAL << i)
			weft_warn(CORE, "FI_WEFT_MR_MODE demands FI_MR_%s, which the hints lack\n",
				  names[i]);
	}
	info->domain_attr->mr_mode = old ? old : forced;
	if (old && (forced & FI_MR_LOCAL))
		info->mode |= WEFT_LOCAL_MR;
	return lacking;
}

/*
 * A program passes addresses and keys as its fi_info says, so FI_MR_VIRT_ADDR and FI_MR_PROV_KEY
 * are honored even if the program has set them itself.
 */
int weft_mr_mode_of(const struct fi_domain_attr *attr)
{
	if (attr->mr_mode == WEFT_MR_BASIC)
		return forced | BASIC_BITS;
	return forced | (attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY));
}
