/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake.
 *
 * The called side keeps nothing until a HELLO brings back its COOKIE, which shows that the caller
 * is where it says. Its WELCOME names a new id, so that no datagram of an earlier link can pass for
 * one of this. It is up only once the caller has used that id.
 *
 * That HELLO and the WELCOME each carry a proof of the receiver's incarnation
 * (security/addr_proof.h). The cookie is the called side's challenge, and the HELLO's id the
 * caller's. No other datagram depends on an incarnation.
 *
 * With a secret in force, that HELLO, the WELCOME and a PROOF carry the three flights of TLS. The
 * user hears of no call whose first flight is wrong.
 */
#include <errno.h>
#include <rdma/fi_errno.h>

#include "base/wire_version.h"
#include "dev/rel/internal.h"
#include "security/crypto/siphash.h"

#define FIRST_WAIT (2 * WEFT_MS)
#define BACKOFF_MAX 10
#define WELCOME_WAIT (200 * WEFT_MS)
#define COOKIE_LIFE (16 * WEFT_SECOND)

static uint32_t features_of(const struct weft_hub *hub)
{
	return hub->attr.features | WEFT_FEATURE_PROBES |
	       (BYTE_ORDER == BIG_ENDIAN ? WEFT_FEATURE_BIG_OPERANDS : 0);
}

/* By their numbers on the wire. The first stands for any other. */
static const int reasons[] = { -FI_ECONNABORTED, -FI_EAGAIN, -FI_ECONNREFUSED, -FI_EACCES,
			       -FI_ENODEV,	 -FI_ENOSPC, -FI_ENOMEM,       -EPROTO,
			       -FI_EISCONN,	 -FI_EMFILE };

static uint8_t reason_for(int error)
{
	uint8_t reason = WEFT_COUNT(reasons) - 1;

	while (reason && reasons[reason] != error)
		reason--;
	return reason;
}

static struct weft_call call_for(uint8_t type, uint64_t id)
{
	return (struct weft_call){ .prefix = { WEFT_WIRE_MAGIC, type, sizeof(struct weft_call), 0,
					       id },
				   .version = WEFT_WIRE_VERSION };
}

static struct weft_call own_call(const struct weft_hub *hub, const struct weft_root *root,
				 uint8_t type, uint64_t id)
{
	struct weft_call call = call_for(type, id);

	call.gram_max = WEFT_GRAM_MAX;
	call.witness = hub->attr.witness;
	call.from = hub->attr.addr;
	call.job = weft_pass_job(hub->attr.pass, root);
	call.hint = root ? weft_root_hint(root, id) : 0;
	return call;
}

/* What the proof of an incarnation covers. */
struct transcript {
	struct weft_call terms;
	struct weft_addr source; /* HELLO: the to of its COOKIE. WELCOME: zeros */
};
static_assert(sizeof(struct transcript) <= WEFT_ADDR_TRANSCRIPT_MAX, "it can be proved");

static struct transcript transcript_of(const struct weft_call *call, struct weft_addr source)
{
	struct transcript transcript = { weft_call_terms(*call), source };

	transcript.terms.from.incarnation = 0;
	transcript.terms.to.incarnation = 0;
	return transcript;
}

static struct weft_addr_proof proof_in(const struct weft_call *call)
{
	return (struct weft_addr_proof){ call->from.incarnation, call->to.incarnation };
}

/* Replaces the two incarnations with their proof. */
static struct weft_call with_proof(struct weft_call call, struct weft_addr source)
{
	struct transcript transcript = transcript_of(&call, source);
	const struct weft_addr_proof proof =
		weft_addr_proof_make(call.from.incarnation, call.to.incarnation,
				     (struct iovec){ &transcript, sizeof(transcript) });

	call.from.incarnation = proof.sender;
	call.to.incarnation = proof.mac;
	return call;
}

static struct weft_call hello_for(const struct weft_link *link)
{
	struct weft_call call = own_call(link->hub, link->root, WEFT_GRAM_HELLO, link->id);

	call.features = features_of(link->hub);
	call.value = (uint8_t)link->hub->attr.devices;
	call.role = link->role;
	call.token = link->token;
	call.to = link->peer;
	if (link->token)
		return with_proof(call, link->seen_as);
	/* There is no challenge to answer yet. The id only keeps the field from being zero. */
	call.from.incarnation = htole64(link->id);
	call.to.incarnation = 0;
	return call;
}

/* It is made both before there is a link, and from one. */
struct answer {
	const struct weft_root *root;
	uint64_t id;
	uint64_t hello_id;
	uint32_t features;
	const struct weft_addr *to;
};

static struct weft_call welcome_for(const struct weft_hub *hub, const struct answer *answer)
{
	struct weft_call call = own_call(hub, answer->root, WEFT_GRAM_WELCOME, answer->id);

	call.features = answer->features;
	call.value = (uint8_t)hub->attr.device;
	call.token = answer->hello_id;
	call.to = *answer->to;
	return with_proof(call, (struct weft_addr){ 0 });
}

static void transmit(struct weft_link *link, struct weft_call call)
{
	uint8_t bytes[sizeof(call) + WEFT_FLIGHT_MAX];
	const size_t len = sizeof(call) + (link->proving ? link->proving->flight.len : 0);

	call.prefix.len = (uint16_t)len;
	call.flight = (uint16_t)(len - sizeof(call));
	if (call.flight)
		memcpy(bytes + sizeof(call), link->proving->flight.bytes, call.flight);
	call = weft_call_swap(call);
	memcpy(bytes, &call, sizeof(call));
	if (link->hub->attr.carrier->send(link->hub, &link->to, bytes, len, len) == -EHOSTUNREACH)
		link->trouble = -EHOSTUNREACH;
}

void weft_call_send(struct weft_link *link)
{
	const struct answer answer = { link->root, link->id, link->token, link->features,
				       &link->peer };

	transmit(link, link->state == WEFT_LINK_CALLING ? hello_for(link) :
							  welcome_for(link->hub, &answer));
	link->sent_at = link->hub->now;
	link->backoff += link->backoff < BACKOFF_MAX;
}

uint64_t weft_call_due(const struct weft_link *link)
{
	return link->sent_at +
	       weft_min(FIRST_WAIT / 2 << link->backoff, weft_hub_quiet_max(link->hub) / 4);
}

int weft_link_dial(struct weft_hub *hub, struct weft_link *link, const struct weft_addr *peer,
		   const union weft_sockaddr *to, const struct weft_secret *auth,
		   struct weft_role role)
{
	if (hub->links.count >= WEFT_HUB_LINKS)
		return -FI_ENOSPC;
	hub->active = hub->now = hub->attr.carrier->now(hub);
	if (!weft_link_init(hub, link, hub->attr.carrier->random(hub), to))
		return -FI_ENOMEM;
	link->state = WEFT_LINK_CALLING;
	link->root = weft_pass_root(hub->attr.pass, auth);
	link->peer = *peer;
	link->role = role;
	weft_call_send(link);
	return 0;
}

static struct weft_addr source_of(const struct weft_hub *hub)
{
	struct weft_addr source;

	weft_addr_decode(&source, FI_SOCKADDR, &hub->delivery.from, sizeof(hub->delivery.from));
	return source;
}

/*
 * A wrong host could relay our challenge to a peer that calls it, and bring back the answer. So the
 * proof also covers where the HELLO comes from, and a caller proves only a source that is its own.
 */
static struct weft_addr source_to_prove(const struct weft_hub *hub)
{
	struct weft_addr source = source_of(hub);

	source.scope = 0;
	return hub->attr.pass->demands_address ? source : (struct weft_addr){ 0 };
}

static void send_cookie(struct weft_hub *hub, const struct weft_call *hello, uint64_t cookie)
{
	struct weft_call call = call_for(WEFT_GRAM_COOKIE, hello->prefix.id);

	call.token = cookie;
	call.to = source_to_prove(hub);
	call = weft_call_swap(call);
	weft_hub_reply(hub, &call, sizeof(call));
}

static void send_refusal(struct weft_hub *hub, const struct weft_call *hello, int error)
{
	struct weft_call call = call_for(WEFT_GRAM_REFUSE, hello->prefix.id);

	hub->stat.calls_refused += error != -FI_EAGAIN;
	call.value = reason_for(error);
	call = weft_call_swap(call);
	weft_hub_reply(hub, &call, sizeof(call));
}

static uint64_t cookie_for(const struct weft_hub *hub, const struct weft_call *hello, uint64_t when)
{
	struct {
		struct weft_addr source;
		uint64_t id;
		uint64_t period;
	} input = { source_of(hub), hello->prefix.id, when / COOKIE_LIFE };

	return weft_siphash(hub->secret, &input, sizeof(input)) | 1;
}

static int deny(struct weft_hub *hub, const char *why)
{
	const struct weft_addr source = source_of(hub);
	char text[WEFT_ADDR_MAX];

	return weft_pass_refuse(hub->attr.pass, weft_addr_text(&source, text), why);
}

static int check_version(const struct weft_call *call)
{
	return weft_version_check(call->prefix.type == WEFT_GRAM_HELLO ? WEFT_VERSION_OF_CALLER :
									 WEFT_VERSION_OF_CALLED,
				  call->version, WEFT_WIRE_VERSION);
}

/* Puts the caller's incarnation into @hello, in place of its proof. */
static int open_hello(struct weft_hub *hub, struct weft_call *hello)
{
	struct transcript transcript = transcript_of(hello, source_to_prove(hub));
	const int ret = weft_pass_check_address(hub->attr.pass, hub->attr.addr.incarnation,
						proof_in(hello),
						(struct iovec){ &transcript, sizeof(transcript) },
						&hello->from.incarnation);

	return ret == -FI_EACCES ? deny(hub, WEFT_WHY_ADDRESS) : ret;
}

/* Likewise the called side's. */
static int open_welcome(const struct weft_link *link, struct weft_call *welcome)
{
	struct transcript transcript = transcript_of(welcome, (struct weft_addr){ 0 });

	return weft_addr_proof_check_answer(proof_in(welcome), link->hub->attr.addr.incarnation,
					    link->peer.incarnation,
					    (struct iovec){ &transcript, sizeof(transcript) },
					    &welcome->from.incarnation);
}

/* Why we and the sender of a HELLO or a WELCOME cannot work together, or 0. */
static int mismatch(struct weft_hub *hub, const struct weft_call *call,
		    const struct weft_root *root)
{
	char text[WEFT_WHY_MAX];
	const char *why = weft_pass_objection(hub->attr.pass, root, call->job, call->hint, text);

	if (((call->features ^ features_of(hub)) & ~(uint32_t)WEFT_FEATURES_OPTIONAL) ||
	    call->gram_max < WEFT_GRAM_MIN)
		return -EPROTO;
	return why ? deny(hub, why) : 0;
}

static void agree(struct weft_link *link, const struct weft_call *call)
{
	link->peer = call->from;
	link->source = link->hub->delivery.from;
	link->witness = call->witness;
	link->features = call->features & features_of(link->hub);
	link->gram_max = (uint32_t)weft_min(call->gram_max, WEFT_GRAM_MAX);
	link->backoff = 0;
	link->trouble = 0;
	weft_link_start(link);
}

/* It leaves our flight in *@proving, which is to be closed whatever it returns. */
static int check_secret(struct weft_hub *hub, const struct weft_call *hello, struct iovec flight,
			const struct answer *answer, struct weft_proving **proving)
{
	struct weft_call welcome;

	*proving = weft_proving_open(answer->root, hello, false);
	if (!*proving)
		return -FI_ENOMEM;
	welcome = welcome_for(hub, answer);
	return weft_proving_step(*proving, flight, &welcome) ? deny(hub, WEFT_WHY_KEY) : 0;
}

/* On success the link takes *@proving, unless the HELLO is a repeat. */
static int make_link(struct weft_hub *hub, const struct weft_call *hello,
		     const struct answer *answer, struct weft_proving **proving)
{
	struct weft_link *link = NULL;
	const int ret = hub->attr.user->called(hub, hello, answer->root ? answer->root->auth : NULL,
					       &hub->delivery.from, &link);

	if (ret && link && link->state != WEFT_LINK_CALLING && link->token == hello->prefix.id)
		return 0;
	/* If the peer has forgotten the link that is in the way, its RESET makes room. */
	if (ret && link && link->state == WEFT_LINK_UP) {
		link->must_ask = true;
		weft_link_soil(link);
	}
	if (ret)
		return ret;

	if (!weft_link_init(hub, link, answer->id, &hub->delivery.from)) {
		hub->attr.user->down(hub, link, -FI_ENOMEM);
		return -FI_ENOMEM;
	}
	link->state = WEFT_LINK_CALLED;
	link->token = hello->prefix.id;
	link->root = answer->root;
	link->proving = *proving;
	*proving = NULL;
	agree(link, hello);
	weft_call_send(link);
	return 0;
}

/*
 * A sealed link has fresh keys, so its id need not be fresh. It follows from the HELLO, so that a
 * repeat of that is known without the cost of TLS.
 */
static uint64_t id_for(struct weft_hub *hub, const struct weft_call *hello)
{
	const uint64_t input[] = { hello->prefix.id, hello->token };

	return hello->hint ? weft_siphash(hub->secret, input, sizeof(input)) | 1 :
			     hub->attr.carrier->random(hub);
}

static int admit(struct weft_hub *hub, const struct weft_call *hello, struct iovec flight)
{
	struct weft_call opened = *hello;
	struct answer answer = { .hello_id = hello->prefix.id,
				 .features = hello->features & features_of(hub),
				 .to = &opened.from };
	struct weft_proving *proving = NULL;
	int ret = open_hello(hub, &opened);

	if (ret)
		return ret;
	answer.root = weft_pass_find(hub->attr.pass, hello->prefix.id, hello->hint);
	ret = mismatch(hub, hello, answer.root);
	if (!ret && !(hello->value & 1U << hub->attr.device))
		ret = -FI_ENODEV;
	if (ret)
		return ret;
	answer.id = id_for(hub, hello);
	if (weft_hub_find(hub, answer.id))
		return 0;
	if (hub->links.count >= WEFT_HUB_LINKS)
		return -FI_ENOSPC;
	if (hello->hint)
		ret = check_secret(hub, hello, flight, &answer, &proving);
	if (!ret)
		ret = make_link(hub, &opened, &answer, &proving);
	weft_proving_close(&proving);
	return ret;
}

static void on_hello(struct weft_hub *hub, const struct weft_call *hello, struct iovec flight)
{
	const uint64_t cookie = cookie_for(hub, hello, hub->now);
	int ret;

	/* One UDP payload buys one answer, and one run of TLS. */
	if (hub->replied)
		return;
	ret = check_version(hello);
	if (!ret && hello->token != cookie &&
	    hello->token != cookie_for(hub, hello, hub->now - COOKIE_LIFE)) {
		send_cookie(hub, hello, cookie);
		return;
	}
	if (!ret)
		ret = admit(hub, hello, flight);
	hub->replied = !ret;
	if (ret)
		send_refusal(hub, hello, ret);
}

static struct weft_link *find_call(struct weft_hub *hub, uint64_t id)
{
	struct weft_link *link = weft_hub_find(hub, id);

	return link && link->state == WEFT_LINK_CALLING ? link : NULL;
}

static void on_welcome(struct weft_hub *hub, const struct weft_call *welcome, struct iovec flight)
{
	struct weft_link *link = weft_hub_find(hub, welcome->prefix.id);
	struct weft_call opened = *welcome;
	int ret;

	if (link) {
		if (link->state == WEFT_LINK_UP && link->proving)
			transmit(link, call_for(WEFT_GRAM_PROOF, link->id));
		link->must_ask = link->state == WEFT_LINK_UP;
		weft_link_soil(link);
		return;
	}
	link = find_call(hub, welcome->token);
	if (!link) {
		weft_hub_reset(hub, welcome->prefix.id);
		return;
	}
	ret = welcome->value != hub->attr.device ? -EPROTO : check_version(welcome);
	if (!ret)
		ret = open_welcome(link, &opened);
	if (!ret)
		ret = mismatch(hub, welcome, link->root);
	if (!ret && link->root &&
	    (!link->proving || weft_proving_step(link->proving, flight, welcome) != 1))
		ret = deny(hub, WEFT_WHY_KEY);
	if (ret) {
		hub->attr.user->down(hub, link, ret);
		return;
	}
	weft_link_measure(link, hub->now - link->sent_at);
	weft_link_rename(link, welcome->prefix.id);
	agree(link, &opened);
	if (link->root && !weft_link_make_seal(link, true)) {
		hub->attr.user->down(hub, link, -FI_ENOMEM);
		return;
	}
	if (link->root)
		transmit(link, call_for(WEFT_GRAM_PROOF, link->id));
	link->state = WEFT_LINK_UP;
	link->token = 0;
	link->ack_due = 0;
	weft_link_soil(link);
	hub->attr.user->up(hub, link);
}

static void on_proof(struct weft_hub *hub, const struct weft_call *proof, struct iovec flight)
{
	struct weft_link *link = weft_hub_find(hub, proof->prefix.id);

	if (!link || link->state != WEFT_LINK_CALLED || !link->root || link->seal)
		hub->stat.strays++;
	else if (weft_proving_step(link->proving, flight, NULL) != 1)
		hub->attr.user->down(hub, link, deny(hub, WEFT_WHY_KEY));
	else if (!weft_link_make_seal(link, false))
		hub->attr.user->down(hub, link, -FI_ENOMEM);
}

/* The flight vouches for the cookie, so a copy of it is no good from elsewhere or for long. */
static int start_proving(struct weft_link *link)
{
	const struct weft_call hello = hello_for(link);

	link->proving = weft_proving_open(link->root, &hello, true);
	if (!link->proving || weft_proving_step(link->proving, (struct iovec){ 0 }, NULL))
		return -FI_ENOMEM;
	link->proving->since = link->hub->now;
	return 0;
}

/* See source_to_prove(). A call without an incarnation proves nothing, and so can go on. */
static int check_source(struct weft_link *link, const struct weft_addr *source)
{
	struct weft_hub *hub = link->hub;
	int ret;

	if (!source->version || !link->peer.incarnation)
		return 0;
	ret = weft_addr_valid(source) ? hub->attr.user->check_source(hub, link, source) : -EPROTO;
	if (ret != -FI_EADDRNOTAVAIL)
		return ret;
	return deny(hub, "our datagrams reach it from an address that is not ours: "
			 "a relay or address translation lies between");
}

static int take_cookie(struct weft_link *link, const struct weft_call *cookie)
{
	/* Only the first is answered at once, so that no peer can keep us in a loop. */
	const bool first = !link->token;
	int ret;

	if (!cookie->token || cookie->token == link->token)
		return 0;
	/* A WELCOME for our flight may be on its way. If none comes, its cookie is stale. */
	if (link->proving)
		return link->hub->now - link->proving->since < WELCOME_WAIT ? 0 : -FI_EAGAIN;
	ret = check_source(link, &cookie->to);
	if (ret)
		return ret;
	link->seen_as = cookie->to;
	link->token = cookie->token;
	link->trouble = 0;
	if (link->root && start_proving(link))
		return -FI_ENOMEM;
	if (first) {
		link->backoff = 0;
		weft_call_send(link);
		weft_link_schedule(link);
	}
	return 0;
}

bool weft_call_receive(struct weft_hub *hub, const uint8_t *bytes, size_t len)
{
	struct weft_link *link;
	struct weft_call call;
	struct iovec flight;
	int ret;

	if (len < sizeof(call) || hub->delivery.from.any.sa_family == AF_UNSPEC)
		return false;
	memcpy(&call, bytes, sizeof(call));
	call = weft_call_swap(call);
	if (call.flight > len - sizeof(call))
		return false;
	flight = (struct iovec){ (void *)(bytes + len - call.flight), call.flight };
	if (call.prefix.type == WEFT_GRAM_PROOF) {
		on_proof(hub, &call, flight);
		return true;
	}
	if (call.prefix.type == WEFT_GRAM_HELLO || call.prefix.type == WEFT_GRAM_WELCOME) {
		if (!weft_addr_valid(&call.from) || !call.from.incarnation || !call.from.host ||
		    !call.prefix.id)
			return false;
		(call.prefix.type == WEFT_GRAM_HELLO ? on_hello : on_welcome)(hub, &call, flight);
		return true;
	}
	link = find_call(hub, call.prefix.id);
	if (!link) {
		hub->stat.strays++;
		return true;
	}
	ret = check_version(&call);
	if (!ret && call.prefix.type == WEFT_GRAM_REFUSE)
		ret = reasons[call.value < WEFT_COUNT(reasons) ? call.value : 0];
	else if (!ret)
		ret = take_cookie(link, &call);
	if (ret)
		hub->attr.user->down(hub, link, ret);
	return true;
}
