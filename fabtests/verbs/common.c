/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/common.h"

#include <stdlib.h>

#include "common/system.h"

void use_devices(const char *devices)
{
	if (!emulated())
		test_skip("this test runs only in the guest of fabtests/verbs/test");
	if (devices)
		OK(setenv("FI_WEFT_DEVICES", devices, 1));
}

void await_device(const struct node *node, fi_addr_t peer, const char *device)
{
	const double end = seconds() + WAIT_LIMIT;

	while (!uses_device(node, peer, device)) {
		CHECK(seconds() < end);
		progress(node);
		nap(0.002);
	}
}

void await_verbs(const struct node *node)
{
	exchange(node, !rank);
	await_device(node, !rank, "verbs");
	meet_with_progress(node, !rank);
}
