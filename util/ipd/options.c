/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/options.h"

#include <getopt.h>
#include <netdb.h>
#include <stdio.h>

#include "argument.h"
#include "ipd/packet/wire.h"
#include "output.h"

#define MTU_MIN 68
#define MTU_MIN_V6 1280
#define MTU_DEFAULT 1500
#define PORT_FIRST 30584

static const char help[] =
	"usage: weft-ipd --name NAME [--address ADDRESS/BITS]... [--partition PKEY]... [OPTION]...\n"
	"\n"
	"Carries IP over the fabric, on one interface for each partition, until SIGTERM.\n"
	"\n"
	"These describe an interface. A second --name or --partition starts another.\n"
	"  --name NAME             by default the first one's, with a dot and the PKey\n"
	"  --partition PKEY        such as 0x8001; by default FI_WEFT_PARTITION, or none\n"
	"  --address ADDRESS/BITS  of IPv4 or IPv6; may be repeated\n"
	"  --mtu BYTES             from 68 to 64504 (1500)\n"
	"  --netns NAME            put it in that network namespace, by name or path\n"
	"  --peer HOST[:PORT]      use no multicast, and broadcast to this host; may be repeated\n"
	"  --port PORT             where peers find it; with --peer 30584, 30585 and so on\n"
	"\n"
	"These are for the whole daemon.\n"
	"  --queues COUNT          from 1 to 64; by default one for each processor, up to 16\n"
	"  --legacy                one queue, and no offloads\n"
	"  --user NAME             become that user once the interfaces are there\n";

static const struct option long_options[] = {
	{ "name", required_argument, NULL, 'n' },    { "partition", required_argument, NULL, 'k' },
	{ "address", required_argument, NULL, 'a' }, { "mtu", required_argument, NULL, 'm' },
	{ "netns", required_argument, NULL, 's' },   { "peer", required_argument, NULL, 'e' },
	{ "port", required_argument, NULL, 'p' },    { "queues", required_argument, NULL, 'q' },
	{ "legacy", no_argument, NULL, 'l' },	     { "user", required_argument, NULL, 'u' },
	{ "help", no_argument, NULL, 'h' },	     { 0 },
};

static int take_name(struct config *config)
{
	const size_t len = strlen(optarg);
	bool valid = len && len < sizeof(config->name) && optarg[strspn(optarg, ".")];

	for (size_t i = 0; i < len; i++)
		valid &= optarg[i] > ' ' && optarg[i] <= '~' && !strchr("/:%", optarg[i]);
	if (!valid)
		return usage_error(
			"--name takes 1 to 15 characters of ASCII, with no space, /, : or %%, "
			"not \"%s\"",
			optarg);
	memcpy(config->name, optarg, len);
	return 0;
}

static int take_address(struct config *config)
{
	struct prefix prefix;

	if (!prefix_parse(optarg, &prefix) || !ip_is_unicast(&prefix.ip))
		return usage_error(
			"--address takes a host's address and the bits of its network, as in "
			"10.9.0.1/24, not \"%s\"",
			optarg);
	if (config->address_count == ADDRESSES_MAX)
		return usage_error("an interface may have %d addresses", ADDRESSES_MAX);
	config->addresses[config->address_count++] = prefix;
	return 0;
}

/* Splits the argument of --peer. *@port is 0 if it has no port. Returns false if it is invalid. */
static bool split_peer(const char *text, char host[NI_MAXHOST], unsigned long *port)
{
	const char *digits;

	*port = 0;
	return split_host(text, host, NI_MAXHOST, &digits) && *host &&
	       (!digits || parse_number(digits, 1, UINT16_MAX, port));
}

static int take_peer(struct config *config)
{
	const struct addrinfo hints = {
		.ai_family = config->peer_count ? ip_family(&config->peers->ip) : AF_UNSPEC,
		.ai_socktype = SOCK_DGRAM,
	};
	char host[NI_MAXHOST];
	struct addrinfo *found;
	struct ip_port ip_port;
	unsigned long port;
	union sockaddr_any name;
	int ret;

	if (!split_peer(optarg, host, &port))
		return usage_error("--peer takes HOST, HOST:PORT or [ADDRESS]:PORT, not \"%s\"",
				   optarg);
	if (config->peer_count == PEERS_MAX)
		return usage_error("an interface may have %d peers", PEERS_MAX);
	ret = getaddrinfo(host, NULL, &hints, &found);
	if (ret)
		return fail("cannot find the peer \"%s\"%s: %s", host,
			    config->peer_count ? " in the IP family of the first" : "",
			    gai_strerror(ret));
	memcpy(&name, found->ai_addr, MIN(sizeof(name), found->ai_addrlen));
	freeaddrinfo(found);
	ip_port = ip_port_of(&name);
	ip_port.port = (uint16_t)port;
	if (!ip_is_unicast(&ip_port.ip))
		return usage_error("the peer \"%s\" is no single host", host);
	config->peers[config->peer_count++] = ip_port;
	return 0;
}

static int take_interface_option(int option, struct config *config)
{
	size_t port = 0;
	int ret;

	switch (option) {
	case 'n':
		return take_name(config);
	case 'k':
		if (parse_pkey(optarg, &config->pkey))
			return 0;
		return usage_error(
			"--partition takes a PKey from 1 to 0xffff, such as 0x8001, not \"%s\"",
			optarg);
	case 'a':
		return take_address(config);
	case 'm':
		return parse_number_option("mtu", optarg, MTU_MIN, MTU_MAX, &config->mtu);
	case 's':
		config->netns = optarg;
		return 0;
	case 'e':
		return take_peer(config);
	default:
		ret = parse_number_option("port", optarg, 1, UINT16_MAX, &port);
		config->port = (uint16_t)port;
		return ret;
	}
}

static int take_option(int option, const char *word, struct options *options)
{
	struct config *config = &options->configs[options->count - 1];

	switch (option) {
	case 'q':
		return parse_number_option("queues", optarg, 1, QUEUES_MAX, &options->queues);
	case 'l':
		options->legacy = true;
		return 0;
	case 'u':
		options->user = optarg;
		return 0;
	case ':':
		return usage_error("%s needs a value", word);
	case '?':
		return usage_error("there is no option %s", word);
	default:
		break;
	}
	if (option == 'n' ? *config->name : option == 'k' && config->pkey) {
		if (options->count == NETS_MAX)
			return usage_error("there may be %d interfaces", NETS_MAX);
		config = &options->configs[options->count++];
	}
	return take_interface_option(option, config);
}

static void finalize_peers(struct config *config, size_t index)
{
	const size_t given = config->peer_count;

	if (given && !config->port)
		config->port = (uint16_t)(PORT_FIRST + index);
	config->peer_count = 0;
	for (size_t i = 0; i < given; i++) {
		struct ip_port peer = config->peers[i];
		bool known = false;

		peer.port = peer.port ? peer.port : config->port;
		for (size_t j = 0; j < config->peer_count; j++)
			known |= ip_port_same(&config->peers[j], &peer);
		if (!known)
			config->peers[config->peer_count++] = peer;
	}
}

static int finalize_config(struct options *options, size_t index)
{
	struct config *config = &options->configs[index];
	char name[2 * IF_NAMESIZE];

	if (!*config->name) {
		if (!index)
			return usage_error("the first interface needs a --name");
		if (snprintf(name, sizeof(name), "%s.%04x", options->configs->name, config->pkey) >=
		    IF_NAMESIZE)
			return usage_error("the name %s is too long: give that interface a --name",
					   name);
		memcpy(config->name, name, IF_NAMESIZE);
	}
	config->mtu = config->mtu ? config->mtu : MTU_DEFAULT;
	for (size_t i = 0; i < config->address_count; i++) {
		if (ip_is_v6(&config->addresses[i].ip) && config->mtu < MTU_MIN_V6)
			return usage_error("IPv6 needs an MTU of %d, and %s has less", MTU_MIN_V6,
					   config->name);
	}
	finalize_peers(config, index);
	return 0;
}

int options_read(struct options *options, int argc, char **argv)
{
	int ret = 0;

	drop_line_ends(argc, argv);
	options->count = 1;
	while (!ret && optind < argc) {
		const char *word = argv[optind];
		const int option = getopt_long(argc, argv, "+:h", long_options, NULL);

		if (option == -1)
			break;
		if (option == 'h')
			return fputs(help, stdout) < 0;
		ret = take_option(option, word, options);
	}
	if (!ret && optind < argc)
		ret = usage_error("\"%s\" belongs to no option", argv[optind]);
	if (!ret && options->legacy && options->queues > 1)
		ret = usage_error("--legacy has one queue, and does not go with --queues");
	for (size_t i = 0; !ret && i < options->count; i++)
		ret = finalize_config(options, i);
	return ret ? ret : -1;
}
