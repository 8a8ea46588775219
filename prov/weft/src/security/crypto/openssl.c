/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Key derivation and the TLS handshake, using OpenSSL.
 *
 * weft has its own OSSL_LIB_CTX, so it neither uses nor changes the program's OpenSSL providers. It
 * leaves the thread's error queue as it found it.
 */
#include "security/crypto/openssl.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "base/large_stack.h"
#include "base/log.h"
#include "base/os/process.h"
#include "security/crypto/crypto.h"
#include "security/crypto/secmem.h"

#define SUITE "TLS_AES_128_GCM_SHA256"
#define IDENTITY "weft"
#define EXPORTER "EXPERIMENTAL weft seal"
/* Type of the TLS extension that carries the connection parameters, from the private-use range. */
#define CONN_PARAMS_EXTENSION 0xff77
#define INFO_MAX 512

struct weft_tls {
	SSL *ssl;
	SSL_SESSION *psk;
	struct iovec conn_params; /* connection parameters; valid during weft_tls_step() */
	/* The peer sent the extension and, on the client, it equals conn_params. */
	bool params_match;
};

/* These OpenSSL objects are never freed, since OpenSSL may already be shut down when weft ends. */
static OSSL_LIB_CTX *library;
static EVP_KDF *hkdf;
static SSL_CTX *context;

/*
 * Set once OpenSSL has shut down. If the program initialised OpenSSL itself, that happens in
 * exit(), while the service thread is still running.
 */
static atomic_bool ended;
static atomic_bool in_openssl;

static void on_openssl_exit(void)
{
	uint64_t deadline;

	/*
	 * Deliver pending sends now: encrypted messages that have already completed cannot be sent
	 * once OpenSSL is gone.
	 */
	weft_process_fini();
	deadline = weft_now() + WEFT_SECOND;
	/*
	 * Pairs with weft_openssl_enter(): either that thread sees ended, or this thread sees
	 * in_openssl.
	 */
	ended = true;
	while (in_openssl && weft_now() < deadline)
		sched_yield();
}

OSSL_LIB_CTX *weft_openssl_library(void)
{
	return library;
}

bool weft_openssl_enter(void)
{
	weft_library_enter();
	in_openssl = true;
	if (!ended) {
		ERR_set_mark();
		return true;
	}
	in_openssl = false;
	weft_library_leave();
	return false;
}

void weft_openssl_leave(void)
{
	ERR_pop_to_mark();
	in_openssl = false;
	weft_library_leave();
	weft_secmem_wipe_stack();
}

struct call {
	bool (*run)(void *arg);
	void *arg;
	bool done;
};

static void make_call(void *arg)
{
	struct call *call = arg;

	if (!weft_openssl_enter())
		return;
	call->done = call->run(call->arg);
	weft_openssl_leave();
}

/*
 * Calls @run on the large stack, since OpenSSL needs more stack than a data call may use. Returns
 * @run's result, or false if OpenSSL has shut down.
 */
static bool call_openssl(bool (*run)(void *arg), void *arg)
{
	struct call call = { .run = run, .arg = arg };

	weft_with_large_stack(make_call, &call);
	return call.done;
}

static int get_psk_session(const SSL *ssl, SSL_SESSION **session)
{
	const struct weft_tls *tls = SSL_get_app_data(ssl);

	*session = tls->psk;
	return SSL_SESSION_up_ref(tls->psk);
}

static int use_psk(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *len,
		   SSL_SESSION **session)
{
	*identity = (const unsigned char *)IDENTITY;
	*len = strlen(IDENTITY);
	return get_psk_session(ssl, session);
}

static int find_psk(SSL *ssl, const unsigned char *identity, size_t len, SSL_SESSION **session)
{
	return get_psk_session(ssl, session);
}

/*
 * The server sends its connection parameters in the extension; the client sends it empty, to
 * request them.
 */
/* NOLINTBEGIN(readability-non-const-parameter): OpenSSL dictates the signatures */
static int add_conn_params(SSL *ssl, unsigned int type, unsigned int message,
			   const unsigned char **out, size_t *len, X509 *certificate, size_t index,
			   int *alert, void *unused)
{
	const struct weft_tls *tls = SSL_get_app_data(ssl);

	*out = tls->conn_params.iov_base;
	*len = SSL_is_server(ssl) ? tls->conn_params.iov_len : 0;
	return 1;
}

static int check_conn_params(SSL *ssl, unsigned int type, unsigned int message,
			     const unsigned char *in, size_t len, X509 *certificate, size_t index,
			     int *alert, void *unused)
{
	struct weft_tls *tls = SSL_get_app_data(ssl);

	tls->params_match = SSL_is_server(ssl) ||
			    (len == tls->conn_params.iov_len &&
			     (!len || !memcmp(in, tls->conn_params.iov_base, len)));
	return 1;
}
/* NOLINTEND(readability-non-const-parameter) */

/*
 * Overrides the system's OpenSSL configuration, so that the handshake always has three flights that
 * fit WEFT_TLS_FLIGHT_MAX.
 */
static bool configure(SSL_CTX *ctx)
{
	SSL_CTX_clear_options(ctx, SSL_CTX_get_options(ctx));
	SSL_CTX_set_options(ctx, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
	SSL_CTX_set_session_cache_mode(ctx, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_mode(ctx, SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_psk_use_session_callback(ctx, use_psk);
	SSL_CTX_set_psk_find_session_callback(ctx, find_psk);
	return SSL_CTX_set_min_proto_version(ctx, TLS1_3_VERSION) &&
	       SSL_CTX_set_max_proto_version(ctx, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(ctx, SUITE) && SSL_CTX_set1_groups_list(ctx, "X25519") &&
	       SSL_CTX_set1_sigalgs_list(ctx, "ed25519") && SSL_CTX_set_num_tickets(ctx, 0) &&
	       SSL_CTX_add_custom_ext(ctx, CONN_PARAMS_EXTENSION,
				      SSL_EXT_CLIENT_HELLO | SSL_EXT_TLS1_3_ENCRYPTED_EXTENSIONS,
				      add_conn_params, NULL, NULL, check_conn_params, NULL);
}

static bool start(void)
{
	SSL_CTX *ctx;

	if (!library && OPENSSL_atexit(on_openssl_exit))
		library = OSSL_LIB_CTX_new();
	if (library && !hkdf)
		hkdf = EVP_KDF_fetch(library, OSSL_KDF_NAME_HKDF, NULL);
	ctx = hkdf && weft_gcm_start() ? SSL_CTX_new_ex(library, NULL, TLS_method()) : NULL;
	if (ctx && configure(ctx))
		context = ctx;
	else
		SSL_CTX_free(ctx);
	return context;
}

int weft_crypto_start(void)
{
	const char *reason;
	bool started;

	/*
	 * This must be the first OpenSSL call: any other would register OpenSSL's cleanup with
	 * atexit().
	 */
	if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) || !weft_openssl_enter())
		return -FI_ENOSYS;
	started = context || start();
	reason = started ? NULL : ERR_reason_error_string(ERR_peek_last_error());
	weft_openssl_leave();
	if (started)
		return 0;
	weft_warn_always("OpenSSL cannot provide TLS 1.3 with X25519 and AES-GCM: %s\n",
			 reason ? reason : "out of memory");
	return -FI_ENOSYS;
}

struct derivation {
	struct iovec out;
	const OSSL_PARAM *params;
};

static bool derive(void *arg)
{
	const struct derivation *args = arg;
	EVP_KDF_CTX *kdf = EVP_KDF_CTX_new(hkdf);
	const bool done = kdf && EVP_KDF_derive(kdf, args->out.iov_base, args->out.iov_len,
						args->params) > 0;

	EVP_KDF_CTX_free(kdf);
	return done;
}

bool weft_hkdf(struct iovec out, struct iovec key, const char *label, struct iovec more)
{
	const size_t lead = strlen(label) + 1;
	uint8_t info[INFO_MAX];
	const OSSL_PARAM params[] = {
		OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", sizeof("SHA256") - 1),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, key.iov_base, key.iov_len),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, info, lead + more.iov_len),
		OSSL_PARAM_END,
	};

	if (lead + more.iov_len > sizeof(info))
		return false;
	memcpy(info, label, lead);
	if (more.iov_len)
		memcpy(info + lead, more.iov_base, more.iov_len);
	return call_openssl(derive, &(struct derivation){ out, params });
}

struct open_args {
	struct weft_tls *tls;
	const uint8_t *psk;
	bool active;
};

static bool prepare(void *arg)
{
	static const uint8_t suite[] = { 0x13, 0x01 };
	const struct open_args *open_args = arg;
	struct weft_tls *tls = open_args->tls;
	const bool active = open_args->active;

	tls->ssl = SSL_new(context);
	tls->psk = SSL_SESSION_new();
	if (!tls->ssl || !tls->psk)
		return false;
	SSL_set0_rbio(tls->ssl, BIO_new(BIO_s_mem()));
	SSL_set0_wbio(tls->ssl, BIO_new(BIO_s_mem()));
	(active ? SSL_set_connect_state : SSL_set_accept_state)(tls->ssl);
	/*
	 * No certificate authority is trusted, so a server cannot authenticate with a certificate
	 * instead of the PSK.
	 */
	SSL_set_verify(tls->ssl, active ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
	return SSL_get_rbio(tls->ssl) && SSL_get_wbio(tls->ssl) &&
	       SSL_set_app_data(tls->ssl, tls) &&
	       SSL_SESSION_set1_master_key(tls->psk, open_args->psk, WEFT_DIGEST_LEN) &&
	       SSL_SESSION_set_cipher(tls->psk, SSL_CIPHER_find(tls->ssl, suite)) &&
	       SSL_SESSION_set_protocol_version(tls->psk, TLS1_3_VERSION);
}

struct weft_tls *weft_tls_open(const uint8_t psk[WEFT_DIGEST_LEN], bool active)
{
	struct weft_tls *tls = calloc(1, sizeof(*tls));

	if (tls && call_openssl(prepare, &(struct open_args){ tls, psk, active }))
		return tls;
	weft_tls_close(tls);
	return NULL;
}

static bool free_session(void *arg)
{
	struct weft_tls *tls = arg;

	SSL_free(tls->ssl);
	SSL_SESSION_free(tls->psk);
	return true;
}

void weft_tls_close(struct weft_tls *tls)
{
	if (tls)
		call_openssl(free_session, tls);
	free(tls);
}

static int step(struct weft_tls *tls, struct iovec in, struct weft_tls_flight *out)
{
	BIO *from_peer = SSL_get_rbio(tls->ssl), *to_peer = SSL_get_wbio(tls->ssl);
	const bool first = SSL_in_before(tls->ssl);
	bool done;

	if (in.iov_len > WEFT_TLS_FLIGHT_MAX ||
	    (in.iov_len && BIO_write(from_peer, in.iov_base, (int)in.iov_len) != (int)in.iov_len))
		return -FI_EACCES;
	done = SSL_do_handshake(tls->ssl) == 1;
	/*
	 * Each side must finish in exactly two steps, so a truncated flight is an error rather than
	 * a reason to wait.
	 */
	if (done == first || (!done && !SSL_want_read(tls->ssl)) ||
	    BIO_pending(to_peer) > WEFT_TLS_FLIGHT_MAX)
		return -FI_EACCES;
	if ((done || SSL_is_server(tls->ssl)) &&
	    (!SSL_session_reused(tls->ssl) || !tls->params_match))
		return -FI_EACCES;
	BIO_read_ex(to_peer, out->bytes, sizeof(out->bytes), &out->len);
	return done || out->len ? done : -FI_EACCES;
}

struct exchange {
	struct weft_tls *tls;
	struct iovec in;
	struct weft_tls_flight *out;
	int result;
};

static bool exchange_flights(void *arg)
{
	struct exchange *exchange = arg;

	exchange->result = step(exchange->tls, exchange->in, exchange->out);
	return true;
}

int weft_tls_step(struct weft_tls *tls, struct iovec in, struct iovec conn_params,
		  struct weft_tls_flight *out)
{
	struct exchange exchange = { tls, in, out, 0 };

	out->len = 0;
	tls->conn_params = conn_params;
	return call_openssl(exchange_flights, &exchange) ? exchange.result : -FI_EACCES;
}

struct key_export {
	SSL *ssl;
	struct iovec out;
};

static bool export_key(void *arg)
{
	const struct key_export *args = arg;

	return SSL_export_keying_material(args->ssl, args->out.iov_base, args->out.iov_len,
					  EXPORTER, strlen(EXPORTER), NULL, 0, 0) > 0;
}

bool weft_tls_export(struct weft_tls *tls, struct iovec out)
{
	return call_openssl(export_key, &(struct key_export){ tls->ssl, out });
}
