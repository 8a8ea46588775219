/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/program.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/fd.h"
#include "dev/rel/wire.h"
#include "dev/xdp/headers.h"

/* BPF_F_XDP_HAS_FRAGS, which headers before Linux 5.18 lack. */
#define HAS_FRAGS (1U << 5)
#define NAME "weft"

/* A value in the ports map, whose key is the UDP port in network byte order. */
struct target {
	uint64_t ip[2]; /* the endpoint's address; for IPv4, ip[0] is 0 and ip[1] holds it */
	uint32_t first;
};

static int bpf(enum bpf_cmd command, union bpf_attr *attr)
{
	return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

/*
 * Zeroes @attr. The kernel requires zeros in every byte that a command does not use, and an
 * initializer clears only one member of a union.
 */
static union bpf_attr *cleared(union bpf_attr *attr)
{
	return memset(attr, 0, sizeof(*attr));
}

static int make_map(enum bpf_map_type type, size_t value_size, uint32_t entries, const char *name)
{
	union bpf_attr attr;

	cleared(&attr)->map_type = type;
	attr.key_size = sizeof(uint32_t);
	attr.value_size = (uint32_t)value_size;
	attr.max_entries = entries;
	snprintf(attr.map_name, sizeof(attr.map_name), "%s", name);
	return WEFT_FD(bpf(BPF_MAP_CREATE, &attr));
}

int weft_xdp_ports_map(void)
{
	return make_map(BPF_MAP_TYPE_ARRAY, sizeof(struct target), UINT16_MAX + 1, NAME "_ports");
}

int weft_xdp_sockets_map(uint32_t sockets)
{
	return make_map(BPF_MAP_TYPE_XSKMAP, sizeof(int), WEFT_XDP_KEY_SOCKETS + sockets,
			NAME "_sockets");
}

/* BPF registers r0 to r10. Helper calls take their arguments from r1 on, and preserve r6 to r9. */
enum { RESULT, ARG1, ARG2, ARG3, WORD, PACKET, CONTEXT, IP_HIGH, IP_LOW, STACK = 10 };
enum label { IPV6, UDP, PASS, LABELS };

#define INSN(code, dst, src, off, imm) ((struct bpf_insn){ code, dst, src, off, (int32_t)(imm) })
#define SET(dst, value) INSN(BPF_ALU64 | BPF_MOV | BPF_K, dst, 0, 0, value)
#define COPY(dst, src) INSN(BPF_ALU64 | BPF_MOV | BPF_X, dst, src, 0, 0)
#define ADD(dst, value) INSN(BPF_ALU64 | BPF_ADD, dst, 0, 0, value)
#define ADD_REG(dst, src) INSN(BPF_ALU64 | BPF_ADD | BPF_X, dst, src, 0, 0)
#define NTOHS(dst) INSN(BPF_ALU | BPF_END | BPF_TO_BE, dst, 0, 0, 16)
#define LOAD(size, dst, src, off) INSN(BPF_LDX | BPF_MEM | (size), dst, src, off, 0)
#define STORE(size, dst, off, src) INSN(BPF_STX | BPF_MEM | (size), dst, src, off, 0)
#define MAP(dst, fd) INSN(BPF_DW | BPF_IMM, dst, BPF_PSEUDO_MAP_FD, 0, fd), INSN(0, 0, 0, 0, 0)
#define CALL(helper) INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define EXIT INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)
/*
 * A jump's offset holds a label number, and a label is a pseudo-instruction, until assemble()
 * resolves the jumps and removes the labels.
 */
#define IF(dst, test, value, label) INSN(BPF_JMP | (test), dst, 0, label, value)
#define IF_REG(dst, test, src, label) INSN(BPF_JMP | (test) | BPF_X, dst, src, label, 0)
#define GOTO(label) IF(0, BPF_JA, 0, label)
#define LABEL(label) INSN(UINT8_MAX, 0, 0, label, 0)

#define AT(field) (offsetof(struct weft_headers, field) - offsetof(struct weft_headers, eth))
#define KEY (-(int)sizeof(uint32_t))
#define LOOK_UP(map) MAP(ARG1, map), COPY(ARG2, STACK), ADD(ARG2, KEY), CALL(map_lookup_elem)

static uint32_t assemble(struct bpf_insn *insns, size_t count)
{
	int label_offsets[LABELS] = { 0 }, len = 0;

	for (size_t i = 0; i < count; i++) {
		if (insns[i].code == UINT8_MAX)
			label_offsets[insns[i].off] = len;
		else
			insns[len++] = insns[i];
	}
	for (int i = 0; i < len; i++) {
		const int op = BPF_OP(insns[i].code);

		if (BPF_CLASS(insns[i].code) == BPF_JMP && op != BPF_CALL && op != BPF_EXIT)
			insns[i].off = (int16_t)(label_offsets[insns[i].off] - i - 1);
	}
	return (uint32_t)len;
}

int weft_xdp_load_program(int ports, int sockets, uint32_t queues)
{
	struct bpf_insn insns[] = {
		COPY(CONTEXT, ARG1),
		LOAD(BPF_W, PACKET, CONTEXT, offsetof(struct xdp_md, data)),
		LOAD(BPF_W, ARG2, CONTEXT, offsetof(struct xdp_md, data_end)),
		COPY(WORD, PACKET),
		ADD(WORD, WEFT_HEADERS_V6),
		IF_REG(WORD, BPF_JGT, ARG2, PASS),
		LOAD(BPF_H, WORD, PACKET, AT(eth.h_proto)),
		IF(WORD, BPF_JEQ, htons(ETH_P_IPV6), IPV6),
		IF(WORD, BPF_JNE, htons(ETH_P_IP), PASS),

		/* IPv4: accept only packets with no options that are not fragments. */
		LOAD(BPF_B, WORD, PACKET, AT(v4.ip)),
		IF(WORD, BPF_JNE, 0x45, PASS),
		LOAD(BPF_H, WORD, PACKET, AT(v4.ip.frag_off)),
		IF(WORD, BPF_JSET, htons(IP_MF | IP_OFFMASK), PASS),
		LOAD(BPF_B, WORD, PACKET, AT(v4.ip.protocol)),
		SET(IP_HIGH, 0),
		LOAD(BPF_W, IP_LOW, PACKET, AT(v4.ip.daddr)),
		ADD(PACKET, AT(v4.udp)),
		GOTO(UDP),

		LABEL(IPV6),
		LOAD(BPF_B, WORD, PACKET, AT(v6.ip.ip6_nxt)),
		LOAD(BPF_DW, IP_HIGH, PACKET, AT(v6.ip.ip6_dst)),
		LOAD(BPF_DW, IP_LOW, PACKET, AT(v6.ip.ip6_dst) + sizeof(uint64_t)),
		ADD(PACKET, AT(v6.udp)),

		/* A datagram longer than the maximum is an unsegmented GSO burst: pass it on. */
		LABEL(UDP),
		IF(WORD, BPF_JNE, IPPROTO_UDP, PASS),
		LOAD(BPF_H, WORD, PACKET, offsetof(struct udphdr, len)),
		NTOHS(WORD),
		IF(WORD, BPF_JGT, sizeof(struct udphdr) + WEFT_REL_DGRAM_MAX, PASS),
		LOAD(BPF_H, WORD, PACKET, offsetof(struct udphdr, dest)),
		STORE(BPF_W, STACK, KEY, WORD),

		/*
		 * Redirect only if the UDP port has a sentinel, and the destination is the address
		 * of that port's endpoint.
		 */
		LOOK_UP(sockets),
		IF(RESULT, BPF_JEQ, 0, PASS),
		LOOK_UP(ports),
		IF(RESULT, BPF_JEQ, 0, PASS),
		LOAD(BPF_DW, WORD, RESULT, offsetof(struct target, ip[0])),
		IF_REG(WORD, BPF_JNE, IP_HIGH, PASS),
		LOAD(BPF_DW, WORD, RESULT, offsetof(struct target, ip[1])),
		IF_REG(WORD, BPF_JNE, IP_LOW, PASS),

		LOAD(BPF_W, ARG2, CONTEXT, offsetof(struct xdp_md, rx_queue_index)),
		IF(ARG2, BPF_JGE, queues, PASS),
		LOAD(BPF_W, WORD, RESULT, offsetof(struct target, first)),
		ADD_REG(ARG2, WORD),
		MAP(ARG1, sockets),
		SET(ARG3, XDP_PASS),
		CALL(redirect_map),
		EXIT,

		LABEL(PASS),
		SET(RESULT, XDP_PASS),
		EXIT,
	};
	union bpf_attr attr;

	cleared(&attr)->prog_type = BPF_PROG_TYPE_XDP;
	attr.expected_attach_type = BPF_XDP;
	attr.prog_flags = HAS_FRAGS;
	attr.insn_cnt = assemble(insns, WEFT_COUNT(insns));
	attr.insns = (uintptr_t)insns;
	attr.license = (uintptr_t) "BSD-2-Clause";
	memcpy(attr.prog_name, NAME, sizeof(NAME));
	/* Retry on EAGAIN, which the verifier returns when a signal is pending. */
	for (;;) {
		const int fd = WEFT_FD(bpf(BPF_PROG_LOAD, &attr));

		if (fd != -EAGAIN)
			return fd;
	}
}

int weft_xdp_attach(int program, int ifindex, bool generic)
{
	union bpf_attr attr;
	int link;

	cleared(&attr)->link_create.prog_fd = (uint32_t)program;
	attr.link_create.target_ifindex = (uint32_t)ifindex;
	attr.link_create.attach_type = BPF_XDP;
	attr.link_create.flags = generic ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;
	link = WEFT_FD(bpf(BPF_LINK_CREATE, &attr));
	/* EEXIST means that a program is attached in the other mode (native or generic). */
	return link == -EEXIST ? -EBUSY : link;
}

static int map_command(enum bpf_cmd command, int map, uint32_t key, const void *value,
		       uint64_t flags)
{
	union bpf_attr attr;

	cleared(&attr)->map_fd = (uint32_t)map;
	attr.key = (uintptr_t)&key;
	attr.value = (uintptr_t)value;
	attr.flags = flags;
	return bpf(command, &attr) ? -errno : 0;
}

int weft_xskmap_insert(int sockets, uint32_t key, int socket, bool replace)
{
	return map_command(BPF_MAP_UPDATE_ELEM, sockets, key, &socket,
			   replace ? BPF_ANY : BPF_NOEXIST);
}

void weft_xskmap_delete(int sockets, uint32_t key)
{
	map_command(BPF_MAP_DELETE_ELEM, sockets, key, NULL, 0);
}

int weft_xdp_steer(int ports, int sockets, const struct weft_addr *addr, uint32_t first,
		   int sentinel)
{
	struct target target;
	uint32_t word;
	int ret;

	memset(&target, 0, sizeof(target));
	target.first = first;
	memcpy(&word, addr->ip, sizeof(word));
	if (addr->family == 4)
		target.ip[1] = word;
	else
		memcpy(target.ip, addr->ip, sizeof(target.ip));
	ret = map_command(BPF_MAP_UPDATE_ELEM, ports, addr->port, &target, BPF_ANY);
	return ret ? ret :
		     weft_xskmap_insert(sockets, WEFT_XDP_KEY_PORTS + addr->port, sentinel, true);
}

static const char *challenge_name(uint64_t challenge, char name[BPF_OBJ_NAME_LEN])
{
	snprintf(name, BPF_OBJ_NAME_LEN, "%015" PRIx64, challenge & UINT64_MAX >> 4);
	return name;
}

int weft_xdp_credential(uint64_t challenge)
{
	char name[BPF_OBJ_NAME_LEN];

	return make_map(BPF_MAP_TYPE_XSKMAP, sizeof(int), 1, challenge_name(challenge, name));
}

/*
 * Returns whether @fd is a BPF map. The info structure of a program or a link could be made to look
 * like a map's, so the credential check needs this too. If @fd is a map, the caller has already
 * seen that it is an XSKMAP, so its key fits in 32 bits.
 */
static bool is_map(int fd)
{
	uint32_t key;
	union bpf_attr attr;

	cleared(&attr)->map_fd = (uint32_t)fd;
	attr.next_key = (uintptr_t)&key;
	return !bpf(BPF_MAP_GET_NEXT_KEY, &attr);
}

bool weft_xdp_credential_valid(int credential, uint64_t challenge)
{
	struct bpf_map_info info = { 0 };
	char name[BPF_OBJ_NAME_LEN];
	union bpf_attr attr;

	cleared(&attr)->info.bpf_fd = (uint32_t)credential;
	attr.info.info_len = offsetof(struct bpf_map_info, name) + sizeof(info.name);
	attr.info.info = (uintptr_t)&info;
	return !bpf(BPF_OBJ_GET_INFO_BY_FD, &attr) && info.type == BPF_MAP_TYPE_XSKMAP &&
	       !strncmp(info.name, challenge_name(challenge, name), sizeof(name)) &&
	       is_map(credential);
}
