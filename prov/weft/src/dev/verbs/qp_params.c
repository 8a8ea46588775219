/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/qp_params.h"

#include <endian.h>

#include "base/param.h"

#define QPN_MAX 0xffffffU
/* Queue pairs 0 and 1 are reserved for subnet management and general services. */
#define QPN_MIN 2
#define LID_MULTICAST 0xc000
#define HOP_LIMIT 64

struct weft_qp_params weft_qp_params_swap(struct weft_qp_params params)
{
	params.attempt = htole32(params.attempt);
	params.qpn = htole32(params.qpn);
	params.psn = htole32(params.psn);
	params.lid = htole16(params.lid);
	params.pkey = htole16(params.pkey);
	return params;
}

void weft_qp_params_set_port(struct weft_qp_params *params, const struct weft_ib_port *ib_port)
{
	params->flags |= ib_port->needs_grh ? WEFT_QP_PARAMS_GLOBAL : 0;
	params->link_layer = ib_port->link_layer;
	params->mtu = ib_port->mtu;
	params->lid = ib_port->lid;
	params->pkey = ib_port->pkey;
	params->responder_resources = ib_port->responder_resources;
	memcpy(params->gid, ib_port->gid.raw, sizeof(params->gid));
}

static bool is_unicast(const struct weft_qp_params *params)
{
	if (params->link_layer == WEFT_INFINIBAND)
		return params->lid && params->lid < LID_MULTICAST;
	return params->link_layer == WEFT_ROCE_IPV4 ? params->gid[12] < 224 :
						      params->gid[0] != 0xff;
}

const char *weft_qp_params_to_ah_attr(const struct weft_qp_params *params,
				      const struct weft_ib_port *ib_port,
				      struct ibv_ah_attr *ah_attr)
{
	const bool infiniband = ib_port->link_layer == WEFT_INFINIBAND;

	if (params->link_layer != ib_port->link_layer)
		return "its adapter has another link layer or GID type";
	if (params->mtu < IBV_MTU_1024 || params->mtu > IBV_MTU_4096 || params->qpn < QPN_MIN ||
	    params->qpn >= QPN_MAX || !is_unicast(params))
		return "its queue-pair parameters are invalid";
	if (infiniband &&
	    memcmp(params->gid, ib_port->gid.raw, sizeof(ib_port->gid.global.subnet_prefix)) != 0)
		return "it is in another subnet";
	if ((params->pkey ^ ib_port->pkey) & WEFT_PKEY_BASE)
		return "its adapter has another PKey";
	if (!((params->pkey | ib_port->pkey) & WEFT_PKEY_FULL))
		return "both are limited members of their partition";

	*ah_attr = (struct ibv_ah_attr){
		.grh = { .sgid_index = ib_port->gid_index,
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = (uint8_t)weft_params.verbs_traffic_class },
		.dlid = infiniband ? params->lid : 0,
		.sl = (uint8_t)weft_params.verbs_service_level,
		.is_global = !infiniband || ib_port->needs_grh ||
			     (params->flags & WEFT_QP_PARAMS_GLOBAL),
		.port_num = ib_port->port_num
	};
	memcpy(ah_attr->grh.dgid.raw, params->gid, sizeof(params->gid));
	return NULL;
}
