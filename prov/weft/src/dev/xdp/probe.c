/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/probe.h"

#include <errno.h>
#include <linux/capability.h>
#include <net/if_arp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/log.h"
#include "base/net/ethtool.h"
#include "base/os/fd.h"
#include "dev/xdp/neigh.h"
#include "dev/xdp/program.h"
#include "dev/xdp/shared_umem.h"
#include "dev/xdp/xdp.h"
#include "dev/xdp/xsk.h"

#define FIX_PRIVILEGES "run as root, or grant cap_net_raw, cap_net_admin, cap_bpf and cap_ipc_lock"
#define FIX_KERNEL "use Linux 6.6 or later, with CONFIG_XDP_SOCKETS, and let a sandbox allow bpf"
#define MANY_QUEUES 16

/* Fills in @problem, and returns @error. */
__attribute__((format(printf, 4, 5))) static int set_problem(struct weft_xdp_problem *problem,
							     int error, const char *fix,
							     const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(problem->text, sizeof(problem->text), format, args);
	va_end(args);
	problem->fix = fix;
	return error;
}

static bool capable(unsigned int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	syscall(SYS_capget, &header, sets);
	return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static size_t mebibytes(const struct weft_umem_layout *layout)
{
	return (weft_umem_total_size(layout) + WEFT_MIB - 1) / WEFT_MIB;
}

int weft_xdp_find_dev(const struct weft_addr *addr, struct weft_netdev *dev)
{
	const struct weft_iface *iface;
	struct weft_ifaces list;
	const int ret = weft_ifaces_read(&list, false);

	if (ret)
		return ret;
	iface = weft_ifaces_find(&list, addr);
	if (iface)
		*dev = iface->dev;
	weft_ifaces_free(&list);
	return iface ? 0 : -FI_ENODEV;
}

void weft_xdp_explain(int error, const struct weft_umem_layout *layout,
		      struct weft_xdp_problem *problem)
{
	if (error == -EBUSY)
		set_problem(problem, error,
			    "end what uses it, or name another interface in FI_WEFT_IFACE",
			    "it has an XDP program or an AF_XDP socket that is not weft's");
	else if (error == -ENOBUFS && !capable(CAP_IPC_LOCK))
		set_problem(
			problem, error, "grant it, raise ulimit -l, or lower FI_WEFT_XDP_ENDPOINTS",
			"the process lacks CAP_IPC_LOCK, and its memlock limit leaves less than %zu MiB",
			mebibytes(layout));
	else if (error == -EPERM)
		set_problem(problem, error,
			    FIX_PRIVILEGES ", outside any user namespace or sandbox",
			    "the kernel does not honour the process's CAP_BPF and CAP_NET_ADMIN");
	else
		set_problem(problem, error, "dmesg may say more", "%s", strerror(-error));
}

int weft_xdp_check_prereqs(const struct weft_netdev *dev, struct weft_xdp_problem *problem)
{
	const bool raw = capable(CAP_NET_RAW), admin = capable(CAP_NET_ADMIN);
	const bool bpf = capable(CAP_BPF) || capable(CAP_SYS_ADMIN);
	bool modern;
	int fd;

	if (dev->hw_type != ARPHRD_ETHER)
		return set_problem(problem, -FI_ENODEV,
				   "name an Ethernet interface in FI_WEFT_IFACE",
				   "it is not Ethernet");
	if (!raw || !admin || !bpf)
		return set_problem(problem, -FI_EACCES, FIX_PRIVILEGES, "the process lacks%s%s%s",
				   raw ? "" : " CAP_NET_RAW", admin ? "" : " CAP_NET_ADMIN",
				   bpf ? "" : " CAP_BPF");
	fd = weft_xsk_socket_unbound();
	if (fd < 0)
		return set_problem(problem, fd, FIX_KERNEL, "no AF_XDP socket can be made (%s)",
				   strerror(-fd));
	modern = weft_xsk_kernel_supported(fd);
	weft_fd_close(&fd);
	return modern ? 0 :
			set_problem(problem, -FI_ENOSYS, FIX_KERNEL,
				    "the kernel's AF_XDP is too old");
}

static int try_loading(const struct weft_umem_layout *layout)
{
	int fds[] = { weft_xdp_ports_map(), weft_xdp_sockets_map(layout->queues), -1 };
	int ret = fds[0] < 0 ? fds[0] : fds[1];

	if (ret >= 0)
		ret = fds[2] = weft_xdp_load_program(fds[0], fds[1], layout->queues);
	weft_fds_close(fds, WEFT_COUNT(fds));
	return ret < 0 ? ret : 0;
}

/*
 * Returns the error that the first endpoint on the interface would get: -EBUSY for another XDP
 * program, -ENOBUFS for too low a memlock limit; or 0.
 */
static int check_first_open(const struct weft_umem_layout *layout)
{
	struct rlimit locked = { 0 };
	struct weft_neigh neigh;
	const int ret = weft_neigh_open(&neigh, layout->ifindex);

	weft_neigh_close(&neigh);
	if (ret || neigh.has_program)
		return ret ? ret : -EBUSY;
	getrlimit(RLIMIT_MEMLOCK, &locked);
	return capable(CAP_IPC_LOCK) || locked.rlim_cur >= weft_umem_total_size(layout) ? 0 :
											  -ENOBUFS;
}

static int describe_adapter(const struct weft_netdev *dev, weft_adapter_fn *each, void *context)
{
	const struct weft_umem_layout layout = weft_umem_layout_choose(dev);
	const bool in_use = weft_fd_server_exists(dev->index);
	struct weft_xdp_problem problem = { 0 };
	int ret = weft_xdp_check_prereqs(dev, &problem);
	char detail[128];

	if (!ret) {
		ret = try_loading(&layout);
		if (!ret && !in_use)
			ret = check_first_open(&layout);
		if (ret)
			weft_xdp_explain(ret, &layout, &problem);
	}
	if (!ret && layout.queues > MANY_QUEUES)
		problem.fix = "every poll looks at each queue, so have fewer with ethtool -L";
	snprintf(detail, sizeof(detail), "%s, %u queue%s, %u endpoint%s in %zu MiB%s",
		 weft_ethtool_driver(dev).name, layout.queues, layout.queues == 1 ? "" : "s",
		 layout.slots, layout.slots == 1 ? "" : "s", mebibytes(&layout),
		 in_use ? ", in use by weft" : "");
	return each(&(struct weft_adapter){ &weft_xdp_device, dev->name, detail,
					    ret ? problem.text : NULL, problem.fix },
		    context);
}

int weft_xdp_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context)
{
	struct weft_netdev dev;

	if (weft_addr_is_loopback(addr) || weft_xdp_find_dev(addr, &dev))
		return 0;
	return describe_adapter(&dev, each, context);
}
