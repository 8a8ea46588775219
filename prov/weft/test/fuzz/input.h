/* SPDX-License-Identifier: BSD-2-Clause */
/* A fuzzer's input, as the source of every choice that a test makes with pick_below(). */
#ifndef WEFT_TEST_FUZZ_INPUT_H
#define WEFT_TEST_FUZZ_INPUT_H

#include "../unit.h"

void input_start(const uint8_t *bytes, size_t len);
size_t input_left(void);
/* Copies the next @len bytes of input, padded with zeros past its end. */
void input_take(void *bytes, size_t len);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

#endif
