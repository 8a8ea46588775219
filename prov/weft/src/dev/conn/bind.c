/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding a transport's address: its UDP socket, a TCP listener, and a Unix socket named for the
 * port. */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/large_stack.h"
#include "base/log.h"
#include "base/net/iface_filter.h"
#include "base/net/iface_select.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/socket.h"
#include "base/os/unix.h"
#include "dev/registry.h"
#include "dev/transport.h"

/*
 * Attempts with a port that the kernel picks. Another endpoint may hold the same port number on
 * another IP address, and with it the Unix socket's name.
 */
#define BIND_TRIES 16
/* How long a client may reuse the choice of an IP address. */
#define FINDINGS_LIFE (100 * WEFT_MS)
/* Attempts to find enough consecutive free port numbers. */
#define CONSECUTIVE_TRIES 256

static struct weft_unix_name name_of(const struct weft_addr *addr, bool by_ip)
{
	char ip[INET6_ADDRSTRLEN];

	if (!by_ip)
		return weft_unix_name("weft:%u", ntohs(addr->port));
	inet_ntop(weft_addr_af(addr), addr->ip, ip, sizeof(ip));
	return weft_unix_name("weft:%u:%s", ntohs(addr->port), ip);
}

int weft_transport_connect_unix(const struct weft_addr *addr, bool named, bool by_ip)
{
	const int fd = weft_unix_socket();
	int ret = 0;

	if (fd < 0)
		return fd;
	if (named)
		ret = weft_unix_bind(fd, weft_unix_name("weft-dial:%016" PRIx64, weft_random()));
	return weft_fd_close_on_error(fd, ret ? ret : weft_unix_connect(fd, name_of(addr, by_ip)));
}

static int probe_name(const struct weft_addr *addr, bool by_ip)
{
	int fd = weft_transport_connect_unix(addr, false, by_ip);
	const int ret = fd < 0 ? fd : 0;

	weft_fd_close(&fd);
	return ret;
}

bool weft_ip_name_exists(const struct weft_addr *addr)
{
	const int ret = probe_name(addr, true);

	return !ret || ret == -EAGAIN;
}

bool weft_is_listening_here(const struct weft_addr *addr)
{
	return probe_name(addr, false) != -ECONNREFUSED || probe_name(addr, true) != -ECONNREFUSED;
}

/* Loopback also stands for the host as a whole, which is how fi_getinfo() names it by default. */
bool weft_transport_answers_at(const struct weft_transport *transport,
			       const struct weft_addr *dialed)
{
	const struct weft_addr *own = &transport->addr;

	if ((own->version & WEFT_ADDR_ALL_IPS) || weft_addr_has_ip(own, dialed))
		return true;
	if (transport->has_ip_name)
		return false;
	return weft_addr_is_wildcard(dialed) ||
	       (weft_addr_is_loopback(dialed) &&
		(!weft_addr_is_loopback(own) || own->family != dialed->family) &&
		!weft_ip_name_exists(dialed));
}

/* Returns a socket of @type bound to @addr, or a negative errno. Stores the bound port in @addr. */
static int bind_socket(struct weft_addr *addr, int type, bool both_families)
{
	union weft_sockaddr name;
	socklen_t len = (socklen_t)weft_addr_encode(addr, FI_SOCKADDR, &name, sizeof(name));
	const int fd = WEFT_FD(socket(name.any.sa_family, type | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return fd;
	/* The connections of an earlier listener on the port may still be in TIME_WAIT. */
	if (type != SOCK_DGRAM)
		weft_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if ((addr->family == 6 &&
	     !weft_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, !both_families)) ||
	    bind(fd, &name.any, len) || getsockname(fd, &name.any, &len))
		return weft_fd_close_on_error(fd, -errno);
	addr->port = addr->family == 4 ? name.in.sin_port : name.in6.sin6_port;
	return fd;
}

/*
 * Listens at @addr, or on the wildcard if the @published address has alternates. Peers that connect
 * before the endpoint is enabled wait in the backlog, which the kernel caps.
 */
static int listen_tcp(struct weft_addr addr, const struct weft_addr *published)
{
	struct weft_addr each[WEFT_ADDR_IPS_MAX];
	const size_t count = weft_addr_split(published, each);
	const bool both_families = each[count - 1].family != addr.family;
	const uint16_t port = addr.port;
	int fd;

	if (count > 1)
		addr = weft_addr_any(both_families ? 6 : addr.family);
	addr.port = port;
	fd = bind_socket(&addr, SOCK_STREAM | SOCK_NONBLOCK, both_families);
	return fd < 0 ? fd : weft_fd_close_on_error(fd, listen(fd, INT_MAX) ? -errno : 0);
}

/*
 * Servers that name both their IP address and their port can share the port number. The first has
 * the port's name, and marks it as shared with a second name, which it keeps in *@sharing_fd. Those
 * that find the mark listen at a name with their IP address, and set *@by_ip.
 */
static int listen_unix(const struct weft_addr *addr, bool shares, int *sharing_fd, bool *by_ip)
{
	if (shares) {
		const int fd = weft_unix_socket();
		const struct weft_unix_name mark = weft_unix_name("weft-shared:%u",
								  ntohs(addr->port));

		*sharing_fd = fd < 0 ? fd : weft_fd_close_on_error(fd, weft_unix_bind(fd, mark));
		*by_ip = *sharing_fd == -EADDRINUSE;
		if (*sharing_fd < 0 && !*by_ip)
			return *sharing_fd;
	}
	return weft_unix_listen(name_of(addr, *by_ip), WEFT_BACKLOG_MAX);
}

static void close_sockets(struct weft_transport *transport)
{
	weft_fd_close(&transport->listen_fd);
	weft_fd_close(&transport->sharing_fd);
	weft_fd_close(&transport->tcp_fd);
	weft_fd_close(&transport->udp_fd);
}

/*
 * Binds @addr for a transport whose addr has the IP addresses to publish. With @named, the
 * application chose the port number, and may use that TCP port itself.
 */
static int bind_all(struct weft_transport *transport, struct weft_addr addr, bool named)
{
	const bool listens = transport->binding == WEFT_BIND_ALL;
	bool uses_tcp = listens && weft_devices_allow_tcp();
	int udp = bind_socket(&addr, SOCK_DGRAM, false);
	int tcp = udp >= 0 && uses_tcp ? listen_tcp(addr, &transport->addr) : -1;
	int listener = udp < 0 ? udp : tcp;
	int sharing_fd = -1;
	bool by_ip = false;

	if (tcp == -EADDRINUSE && named && weft_devices_allow_udp()) {
		weft_warn(EP_CTRL, "TCP port %u is taken: peers can connect by UDP only\n",
			  ntohs(addr.port));
		uses_tcp = false;
	}
	/* A security policy may allow UDP sockets alone. */
	if ((tcp == -EACCES || tcp == -EPERM) && udp >= 0 && uses_tcp && weft_devices_allow_udp()) {
		weft_warn(EP_CTRL, "cannot listen on TCP (%s): peers can connect by UDP only\n",
			  strerror(-tcp));
		uses_tcp = false;
	}
	if (listens && udp >= 0 && (tcp >= 0 || !uses_tcp))
		listener = listen_unix(&addr, named && !weft_addr_is_wildcard(&addr), &sharing_fd,
				       &by_ip);
	if (listener < 0 && (listens || udp < 0)) {
		weft_fd_close(&sharing_fd);
		weft_fd_close(&tcp);
		weft_fd_close(&udp);
		return listener;
	}

	close_sockets(transport);
	transport->udp_fd = udp;
	transport->tcp_fd = uses_tcp ? tcp : -1;
	transport->listen_fd = listener;
	transport->sharing_fd = sharing_fd;
	transport->bound = addr;
	/* fi_getname() takes no lock, and a client binds its port again on the service thread. */
	if (transport->addr.port != addr.port)
		transport->addr.port = addr.port;
	transport->has_ip_name = by_ip;
	return 0;
}

/*
 * Binds a free port of @range. The search starts at a random port, so that ranks that start
 * together do not race for each port.
 */
static int bind_in_range(struct weft_transport *transport, struct weft_addr addr,
			 struct weft_port_range range)
{
	const uint32_t count = range.high - range.low + 1U;
	const uint32_t start = (uint32_t)(weft_random() % count);
	int ret = -EADDRINUSE;

	for (uint32_t i = 0; i < count && ret == -EADDRINUSE; i++) {
		addr.port = htons((uint16_t)(range.low + (start + i) % count));
		ret = bind_all(transport, addr, false);
	}
	if (ret == -EADDRINUSE)
		weft_warn_always(
			"every port of FI_WEFT_PORT_RANGE=%u-%u is taken: each endpoint on "
			"this host needs one\n",
			range.low, range.high);
	else if (ret == -EACCES)
		weft_warn_always("FI_WEFT_PORT_RANGE=%u-%u has ports that this user may not bind\n",
				 range.low, range.high);
	return ret;
}

static int bind_any_port(struct weft_transport *transport, struct weft_addr addr)
{
	const struct weft_port_range range = weft_allowed_ports();
	int ret = -EADDRINUSE;

	if (!addr.port && range.low)
		return bind_in_range(transport, addr, range);
	for (int tries = addr.port ? 1 : BIND_TRIES; tries && ret == -EADDRINUSE; tries--)
		ret = bind_all(transport, addr, addr.port);
	return ret;
}

/* Chooses the IP address to publish. Rereads the interfaces, which may have changed. */
static int read_and_choose_ip(const struct weft_transport *transport, struct weft_addr *addr)
{
	const bool chooses = weft_addr_is_wildcard(addr);
	/* A server, or an endpoint that is confined, opens no port on a family that was not asked
	 * for. */
	const bool both_families = transport->native && !addr->port && !weft_iface_filter_is_set();
	struct weft_ifaces list;
	int ret = weft_ifaces_read_or_none(&list, chooses);

	if (!ret)
		ret = weft_host_set_ips(transport->host, &list);
	if (!ret)
		ret = weft_ifaces_select(&list, addr);
	if (!ret && chooses)
		weft_ifaces_add_alternates(&list, addr, both_families && weft_devices_allow_tcp());
	weft_ifaces_free(&list);
	return ret;
}

static int choose_ip(const struct weft_transport *transport, struct weft_addr *addr)
{
	struct weft_host_findings *findings = transport->findings;
	const struct weft_addr asked = *addr;
	int ret;

	if (transport->binding == WEFT_BIND_UDP && weft_now() < findings->expiry &&
	    !memcmp(&asked, &findings->asked, sizeof(asked))) {
		*addr = findings->published;
		return 0;
	}
	ret = read_and_choose_ip(transport, addr);
	if (!ret) {
		findings->asked = asked;
		findings->published = *addr;
		findings->expiry = weft_now() + FINDINGS_LIFE;
	}
	return ret;
}

static bool is_bound_to(const struct weft_transport *transport, const struct weft_addr *addr)
{
	return transport->udp_fd >= 0 && addr->port == transport->addr.port &&
	       addr->family == transport->bound.family &&
	       (weft_addr_is_wildcard(addr) || weft_addr_same_ip(addr, &transport->bound) ||
		(weft_addr_is_wildcard(&transport->bound) &&
		 weft_addr_same_ip(addr, &transport->addr)));
}

/* Binds the second and later transports to the port numbers that follow that of the first. */
static int bind_rest(struct weft_transport *const *transports, size_t count, struct weft_addr addr)
{
	const struct weft_port_range range = weft_allowed_ports();
	const bool named = addr.port;
	const size_t first = ntohs(transports[0]->addr.port);
	int ret = first + count - 1 > (range.low && !addr.port ? range.high : UINT16_MAX) ?
			  -EADDRINUSE :
			  0;

	/* Release the old ports first: one transport may hold the port that another needs. */
	for (size_t i = 1; i < count; i++)
		close_sockets(transports[i]);
	for (size_t i = 1; i < count && !ret; i++) {
		addr.port = htons((uint16_t)(first + i));
		ret = bind_all(transports[i], addr, named);
	}
	return ret;
}

static int bind_consecutive(struct weft_transport *const *transports, size_t count,
			    struct weft_addr addr)
{
	int ret = -EADDRINUSE;

	for (int tries = addr.port ? 1 : CONSECUTIVE_TRIES; tries && ret == -EADDRINUSE; tries--) {
		ret = is_bound_to(transports[0], &addr) ? 0 : bind_any_port(transports[0], addr);
		if (ret)
			return ret;
		ret = bind_rest(transports, count, addr);
	}
	return ret;
}

/* Generates a nonzero instance id. The id is a secret, so getrandom() has no fallback here. */
static int generate_instance(uint64_t *instance)
{
	int ret;

	do
		ret = weft_random_fill(instance, sizeof(*instance));
	while (!ret && !(*instance & ~WEFT_INSTANCE_TCP));
	if (ret)
		weft_warn_always(
			"an endpoint's address needs random bits, and getrandom fails: %s\n",
			strerror(-ret));
	return ret;
}

int weft_transports_bind_consecutive(struct weft_transport *const *transports, size_t count,
				     const struct weft_addr *addr)
{
	struct weft_addr each[WEFT_ADDR_IPS_MAX], published, bound;
	const struct weft_addr before = transports[0]->addr;
	char text[WEFT_ADDR_MAX];
	uint64_t instance;
	int ret = generate_instance(&instance);

	if (ret)
		return ret;
	weft_addr_split(addr, each);
	each[0].version = WEFT_ADDR_VERSION;
	published = bound = each[0];
	ret = choose_ip(transports[0], &published);
	if (ret) {
		weft_warn(EP_CTRL, "cannot choose an address: %s\n", strerror(-ret));
		return ret;
	}
	bound.family = published.family;
	weft_addr_split(&published, each);
	if (weft_iface_filter_is_set())
		bound = each[0];
	/* Another endpoint can have the port on another IP address only if both have named it. */
	if (weft_addr_is_wildcard(&bound) || !addr->port)
		published.version |= WEFT_ADDR_ALL_IPS;
	for (size_t i = 0; i < count; i++)
		weft_addr_set_ips(&transports[i]->addr, &published);
	ret = bind_consecutive(transports, count, bound);
	if (ret) {
		for (size_t i = 0; i < count; i++)
			weft_addr_set_ips(&transports[i]->addr, &before);
		weft_warn(EP_CTRL, "cannot bind %s%s: %s\n", weft_addr_text(&bound, text),
			  count > 1 ? " and a port after it for each further context" : "",
			  strerror(-ret));
		return ret;
	}
	instance |= WEFT_INSTANCE_TCP;
	for (size_t i = 0; i < count; i++) {
		if (transports[i]->tcp_fd < 0)
			instance &= ~WEFT_INSTANCE_TCP;
	}
	for (size_t i = 0; i < count; i++) {
		transports[i]->addr.host = transports[i]->host->id;
		transports[i]->addr.instance = instance;
		transports[i]->explicit_port = addr->port != 0;
	}
	return 0;
}

int weft_transport_rebind(struct weft_transport *transport, const struct weft_addr *addr)
{
	if (!is_bound_to(transport, addr))
		return weft_transports_bind_consecutive(&transport, 1, addr);
	transport->explicit_port = true;
	return 0;
}

struct ip_search {
	const struct weft_addr *addr;
	int result;
};

static void search_ifaces(void *arg)
{
	struct ip_search *search = arg;
	struct weft_ifaces list;

	search->result = weft_ifaces_read_or_none(&list, false);
	if (!search->result && !weft_ifaces_find(&list, search->addr))
		search->result = -FI_EADDRNOTAVAIL;
	weft_ifaces_free(&list);
}

/*
 * The host's cached list of addresses may be stale, so on a miss the interfaces are read again. A
 * trial bind() would prove nothing: with ip_nonlocal_bind it succeeds for any address.
 */
int weft_transport_check_own_ip(const struct weft_transport *transport, struct weft_addr addr)
{
	struct ip_search search = { &addr, 0 };

	addr.port = 0;
	addr.host = 0;
	weft_host_mark_local(transport->host, &addr);
	if (!addr.host && !weft_addr_same_ip(&addr, &transport->addr))
		weft_with_large_stack(search_ifaces, &search);
	return search.result;
}

void weft_transport_take_address(struct weft_transport *transport, struct weft_transport *listener)
{
	const struct weft_addr addr = listener->addr, bound = listener->bound;
	const bool explicit_port = listener->explicit_port;
	const int udp_fd = listener->udp_fd;

	listener->udp_fd = -1;
	close_sockets(listener);
	listener->addr = transport->addr;
	listener->bound = transport->bound;
	listener->explicit_port = transport->explicit_port;
	listener->has_ip_name = transport->has_ip_name;
	listener->udp_fd = transport->udp_fd;
	listener->tcp_fd = transport->tcp_fd;
	listener->listen_fd = transport->listen_fd;
	listener->sharing_fd = transport->sharing_fd;

	transport->addr = addr;
	transport->bound = bound;
	transport->explicit_port = explicit_port;
	transport->udp_fd = udp_fd;
	transport->tcp_fd = transport->listen_fd = transport->sharing_fd = -1;
	transport->binding = WEFT_BIND_UDP;
}

/* Another socket may have taken the port meanwhile. Unless the application chose it, any will do.
 */
int weft_transport_rebind_udp(struct weft_transport *transport)
{
	struct weft_addr bound = transport->bound;
	int ret = bind_all(transport, bound, false);

	bound.port = 0;
	if (ret == -EADDRINUSE && !transport->explicit_port)
		ret = bind_any_port(transport, bound);
	return ret;
}
