/* SPDX-License-Identifier: BSD-2-Clause */
#include "options.h"

#include <getopt.h>
#include <netdb.h>
#include <stdio.h>

#include "argument.h"
#include "output.h"
#include "wire.h"

#define MTU_MIN 68
#define MTU_MIN_V6 1280
#define MTU_USUAL 1500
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

static const struct option words[] = {
	{ "name", required_argument, NULL, 'n' },    { "partition", required_argument, NULL, 'k' },
	{ "address", required_argument, NULL, 'a' }, { "mtu", required_argument, NULL, 'm' },
	{ "netns", required_argument, NULL, 's' },   { "peer", required_argument, NULL, 'e' },
	{ "port", required_argument, NULL, 'p' },    { "queues", required_argument, NULL, 'q' },
	{ "legacy", no_argument, NULL, 'l' },	     { "user", required_argument, NULL, 'u' },
	{ "help", no_argument, NULL, 'h' },	     { 0 },
};

static int take_name(struct plan *plan)
{
	const size_t len = strlen(optarg);
	bool fit = len && len < sizeof(plan->name) && optarg[strspn(optarg, ".")];

	for (size_t i = 0; i < len; i++)
		fit &= optarg[i] > ' ' && optarg[i] <= '~' && !strchr("/:%", optarg[i]);
	if (!fit)
		return misuse(
			"--name takes 1 to 15 characters of ASCII, with no space, /, : or %%, "
			"not \"%s\"",
			optarg);
	memcpy(plan->name, optarg, len);
	return 0;
}

static int take_address(struct plan *plan)
{
	struct prefix prefix;

	if (!prefix_parse(optarg, &prefix) || !ip_is_unicast(&prefix.ip))
		return misuse("--address takes a host's address and the bits of its network, as in "
			      "10.9.0.1/24, not \"%s\"",
			      optarg);
	if (plan->address_count == ADDRESSES_MAX)
		return misuse("an interface may have %d addresses", ADDRESSES_MAX);
	plan->addresses[plan->address_count++] = prefix;
	return 0;
}

/* The port is 0 if there is none. */
static bool split_peer(const char *text, char host[NI_MAXHOST], unsigned long *port)
{
	const char *digits;

	*port = 0;
	return split_host(text, host, NI_MAXHOST, &digits) && *host &&
	       (!digits || parse_number(digits, 1, UINT16_MAX, port));
}

static int take_peer(struct plan *plan)
{
	const struct addrinfo hints = {
		.ai_family = plan->peer_count ? ip_family(&plan->peers->ip) : AF_UNSPEC,
		.ai_socktype = SOCK_DGRAM,
	};
	char host[NI_MAXHOST];
	struct addrinfo *found;
	struct place place;
	unsigned long port;
	union name name;
	int ret;

	if (!split_peer(optarg, host, &port))
		return misuse("--peer takes HOST, HOST:PORT or [ADDRESS]:PORT, not \"%s\"", optarg);
	if (plan->peer_count == PEERS_MAX)
		return misuse("an interface may have %d peers", PEERS_MAX);
	ret = getaddrinfo(host, NULL, &hints, &found);
	if (ret)
		return fail("cannot find the peer \"%s\"%s: %s", host,
			    plan->peer_count ? " in the IP family of the first" : "",
			    gai_strerror(ret));
	memcpy(&name, found->ai_addr, MIN(sizeof(name), found->ai_addrlen));
	freeaddrinfo(found);
	place = place_of(&name);
	place.port = (uint16_t)port;
	if (!ip_is_unicast(&place.ip))
		return misuse("the peer \"%s\" is no single host", host);
	plan->peers[plan->peer_count++] = place;
	return 0;
}

static int take_for_plan(int option, struct plan *plan)
{
	size_t port = 0;
	int ret;

	switch (option) {
	case 'n':
		return take_name(plan);
	case 'k':
		if (parse_pkey(optarg, &plan->pkey))
			return 0;
		return misuse(
			"--partition takes a PKey from 1 to 0xffff, such as 0x8001, not \"%s\"",
			optarg);
	case 'a':
		return take_address(plan);
	case 'm':
		return take_number("mtu", optarg, MTU_MIN, MTU_MAX, &plan->mtu);
	case 's':
		plan->netns = optarg;
		return 0;
	case 'e':
		return take_peer(plan);
	default:
		ret = take_number("port", optarg, 1, UINT16_MAX, &port);
		plan->port = (uint16_t)port;
		return ret;
	}
}

static int take_option(int option, const char *word, struct options *options)
{
	struct plan *plan = &options->plans[options->count - 1];

	switch (option) {
	case 'q':
		return take_number("queues", optarg, 1, QUEUES_MAX, &options->queues);
	case 'l':
		options->legacy = true;
		return 0;
	case 'u':
		options->user = optarg;
		return 0;
	case ':':
		return misuse("%s needs a value", word);
	case '?':
		return misuse("there is no option %s", word);
	default:
		break;
	}
	if (option == 'n' ? *plan->name : option == 'k' && plan->pkey) {
		if (options->count == NETS_MAX)
			return misuse("there may be %d interfaces", NETS_MAX);
		plan = &options->plans[options->count++];
	}
	return take_for_plan(option, plan);
}

static void settle_peers(struct plan *plan, size_t index)
{
	const size_t given = plan->peer_count;

	if (given && !plan->port)
		plan->port = (uint16_t)(PORT_FIRST + index);
	plan->peer_count = 0;
	for (size_t i = 0; i < given; i++) {
		struct place peer = plan->peers[i];
		bool known = false;

		peer.port = peer.port ? peer.port : plan->port;
		for (size_t j = 0; j < plan->peer_count; j++)
			known |= place_same(&plan->peers[j], &peer);
		if (!known)
			plan->peers[plan->peer_count++] = peer;
	}
}

static int settle(struct options *options, size_t index)
{
	struct plan *plan = &options->plans[index];
	char name[2 * IF_NAMESIZE];

	if (!*plan->name) {
		if (!index)
			return misuse("the first interface needs a --name");
		if (snprintf(name, sizeof(name), "%s.%04x", options->plans->name, plan->pkey) >=
		    IF_NAMESIZE)
			return misuse("the name %s is too long: give that interface a --name",
				      name);
		memcpy(plan->name, name, IF_NAMESIZE);
	}
	plan->mtu = plan->mtu ? plan->mtu : MTU_USUAL;
	for (size_t i = 0; i < plan->address_count; i++) {
		if (ip_is_six(&plan->addresses[i].ip) && plan->mtu < MTU_MIN_V6)
			return misuse("IPv6 needs an MTU of %d, and %s has less", MTU_MIN_V6,
				      plan->name);
	}
	settle_peers(plan, index);
	return 0;
}

int options_read(struct options *options, int argc, char **argv)
{
	int ret = 0;

	drop_line_ends(argc, argv);
	options->count = 1;
	while (!ret && optind < argc) {
		const char *word = argv[optind];
		const int option = getopt_long(argc, argv, "+:h", words, NULL);

		if (option == -1)
			break;
		if (option == 'h')
			return fputs(help, stdout) < 0;
		ret = take_option(option, word, options);
	}
	if (!ret && optind < argc)
		ret = misuse("\"%s\" belongs to no option", argv[optind]);
	if (!ret && options->legacy && options->queues > 1)
		ret = misuse("--legacy has one queue, and does not go with --queues");
	for (size_t i = 0; !ret && i < options->count; i++)
		ret = settle(options, i);
	return ret ? ret : -1;
}
