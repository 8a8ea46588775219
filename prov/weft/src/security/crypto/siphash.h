/* SPDX-License-Identifier: BSD-2-Clause */
/* SipHash-2-4, by Aumasson and Bernstein: a keyed hash (MAC) for short inputs. */
#ifndef WEFT_SECURITY_CRYPTO_SIPHASH_H
#define WEFT_SECURITY_CRYPTO_SIPHASH_H

#include "base/compiler.h"

uint64_t weft_siphash(const uint64_t key[2], const void *bytes, size_t len);

#endif
