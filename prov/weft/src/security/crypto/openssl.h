/* SPDX-License-Identifier: BSD-2-Clause */
/* For the files that call OpenSSL, once weft_crypto_start() has succeeded. */
#ifndef WEFT_SECURITY_CRYPTO_OPENSSL_H
#define WEFT_SECURITY_CRYPTO_OPENSSL_H

#include <openssl/types.h>

#include "base/compiler.h"

OSSL_LIB_CTX *weft_openssl_library(void);
/* They go round calls that take OpenSSL's locks. False if the program has ended OpenSSL. */
bool weft_openssl_enter(void);
void weft_openssl_leave(void);

#endif
