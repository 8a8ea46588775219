/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/qp_params.h"

#include <endian.h>

#include "base/param.h"

#define QPN_MAX 0xffffffU
/* Queue pairs 0 and 1 are the subnet's management. */
#define QPN_MIN 2
#define LID_MULTICAST 0xc000
#define HOPS 64

struct weft_qp_terms weft_qp_terms_swap(struct weft_qp_terms terms)
{
	terms.round = htole32(terms.round);
	terms.qpn = htole32(terms.qpn);
	terms.psn = htole32(terms.psn);
	terms.lid = htole16(terms.lid);
	terms.pkey = htole16(terms.pkey);
	return terms;
}

void weft_qp_terms_describe(struct weft_qp_terms *terms, const struct weft_berth *berth)
{
	terms->flags |= berth->needs_grh ? WEFT_TERMS_GLOBAL : 0;
	terms->fabric = berth->fabric;
	terms->mtu = berth->mtu;
	terms->lid = berth->lid;
	terms->pkey = berth->pkey;
	terms->reads = berth->reads_served;
	memcpy(terms->gid, berth->gid.raw, sizeof(terms->gid));
}

static bool is_one_port(const struct weft_qp_terms *terms)
{
	if (terms->fabric == WEFT_INFINIBAND)
		return terms->lid && terms->lid < LID_MULTICAST;
	return terms->fabric == WEFT_ROCE_IPV4 ? terms->gid[12] < 224 : terms->gid[0] != 0xff;
}

const char *weft_qp_terms_path(const struct weft_qp_terms *terms, const struct weft_berth *berth,
			       struct ibv_ah_attr *path)
{
	const bool infiniband = berth->fabric == WEFT_INFINIBAND;

	if (terms->fabric != berth->fabric)
		return "its adapter is on another kind of fabric";
	if (terms->mtu < IBV_MTU_1024 || terms->mtu > IBV_MTU_4096 || terms->qpn < QPN_MIN ||
	    terms->qpn >= QPN_MAX || !is_one_port(terms))
		return "its terms make no sense";
	if (infiniband &&
	    memcmp(terms->gid, berth->gid.raw, sizeof(berth->gid.global.subnet_prefix)) != 0)
		return "it is in another subnet";
	if ((terms->pkey ^ berth->pkey) & WEFT_PKEY_BASE)
		return "its adapter has another PKey";
	if (!((terms->pkey | berth->pkey) & WEFT_PKEY_FULL))
		return "both are limited members of their partition";

	*path = (struct ibv_ah_attr){
		.grh = { .sgid_index = berth->gid_index,
			 .hop_limit = HOPS,
			 .traffic_class = (uint8_t)weft_params.verbs_traffic_class },
		.dlid = infiniband ? terms->lid : 0,
		.sl = (uint8_t)weft_params.verbs_service_level,
		.is_global = !infiniband || berth->needs_grh || (terms->flags & WEFT_TERMS_GLOBAL),
		.port_num = berth->port
	};
	memcpy(path->grh.dgid.raw, terms->gid, sizeof(terms->gid));
	return NULL;
}
