/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared state of the files that call OpenSSL. Valid once weft_crypto_start() has succeeded. */
#ifndef WEFT_SECURITY_CRYPTO_OPENSSL_H
#define WEFT_SECURITY_CRYPTO_OPENSSL_H

#include <openssl/types.h>

#include "base/compiler.h"

OSSL_LIB_CTX *weft_openssl_library(void);
/*
 * Bracket calls that take OpenSSL's locks. weft_openssl_enter() returns false, with nothing held,
 * if the program has shut OpenSSL down.
 */
bool weft_openssl_enter(void);
void weft_openssl_leave(void);

#endif
