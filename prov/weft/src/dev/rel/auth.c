/* SPDX-License-Identifier: BSD-2-Clause */
/* A link with a secret in force: the proof of that, and the seal on its datagrams. */
#include <stdlib.h>

#include "dev/rel/internal.h"

static_assert(sizeof(struct weft_call) + WEFT_FLIGHT_MAX <= WEFT_GRAM_MIN, "any path carries it");

struct weft_proving *weft_proving_open(const struct weft_root *root, const struct weft_call *hello,
				       bool caller)
{
	struct weft_proving *proving = calloc(1, sizeof(*proving));
	struct weft_call terms = weft_call_terms(*hello);

	if (proving)
		proving->tls = weft_root_prove(root, (struct iovec){ &terms, sizeof(terms) },
					       caller);
	if (proving && !proving->tls)
		weft_proving_close(&proving);
	return proving;
}

void weft_proving_close(struct weft_proving **proving)
{
	if (*proving)
		weft_tls_close((*proving)->tls);
	free(*proving);
	*proving = NULL;
}

int weft_proving_step(struct weft_proving *proving, struct iovec flight,
		      const struct weft_call *welcome)
{
	struct weft_call terms = weft_call_terms(welcome ? *welcome : (struct weft_call){ 0 });

	return weft_tls_step(proving->tls, flight, (struct iovec){ &terms, sizeof(terms) },
			     &proving->flight);
}

bool weft_link_make_seal(struct weft_link *link, bool caller)
{
	struct weft_hub *hub = link->hub;

	if (!hub->sealed)
		hub->sealed = malloc(WEFT_BURST_BYTES);
	if (hub->sealed)
		link->seal = weft_seal_create(link->proving->tls, link->root, caller, link->number);
	weft_tls_close(link->proving->tls);
	link->proving->tls = NULL;
	return link->seal;
}

bool weft_link_unseal(struct weft_link *link, uint8_t *bytes)
{
	struct weft_header header = weft_header_get(bytes);
	struct weft_port_stat *stat = &link->hub->stat;
	enum weft_opening opening = WEFT_FORGED;

	if (weft_unlikely(!link->seal)) {
		stat->strays++;
		return false;
	}
	if (weft_likely(header.prefix.len >= WEFT_HEADER + WEFT_SEAL_TAG)) {
		header.prefix.len -= WEFT_SEAL_TAG;
		opening = weft_seal_open(link->seal,
					 &(struct weft_sealing){ header.prefix.number, bytes,
								 WEFT_HEADER, bytes + WEFT_HEADER,
								 bytes + WEFT_HEADER,
								 header.prefix.len - WEFT_HEADER },
					 header.prefix.type & WEFT_GRAM_PHASE);
	}
	if (weft_unlikely(opening != WEFT_OPENED)) {
		/* The peer has not moved: a copy from elsewhere has overtaken its datagram. */
		if (opening == WEFT_REPLAYED &&
		    weft_sockaddr_same(&link->hub->delivery.from, &link->source))
			link->challenged = 0;
		++*(opening == WEFT_FORGED ? &stat->forged : &stat->replayed);
		return false;
	}
	if (weft_unlikely(link->proving))
		weft_proving_close(&link->proving);
	weft_header_put(bytes, header);
	return true;
}

bool weft_link_seal(struct weft_link *link, struct weft_header header, const uint8_t *body,
		    uint8_t *out)
{
	const struct weft_sealing job = { header.prefix.number, out,
					  WEFT_HEADER,		body,
					  out + WEFT_HEADER,	header.prefix.len - WEFT_HEADER };

	if (weft_unlikely(!link->seal))
		return false;
	header.prefix.len += WEFT_SEAL_TAG;
	if (weft_seal_phase(link->seal, job.number, link->echo))
		header.prefix.type |= WEFT_GRAM_PHASE;
	weft_header_put(out, header);
	return weft_seal_put(link->seal, &job);
}
