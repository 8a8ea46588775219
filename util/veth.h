/* SPDX-License-Identifier: BSD-2-Clause */
/* Two private network namespaces, "near" and "far", joined by a veth pair. */
#ifndef WEFTCTL_VETH_H
#define WEFTCTL_VETH_H

#define VETH_NEAR "192.0.2.1"
#define VETH_FAR "192.0.2.2"

/*
 * Creates both namespaces, and moves the caller, which must be single-threaded, into the near one.
 * Returns a descriptor for the far namespace, or a negative errno.
 */
int veth_build(void);

#endif
