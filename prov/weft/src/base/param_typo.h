/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds FI_WEFT_ variables in the environment that weft does not have. */
#ifndef WEFT_BASE_PARAM_TYPO_H
#define WEFT_BASE_PARAM_TYPO_H

/* @name is a real variable's, without the prefix and in either case. It is not copied. */
void weft_param_typo_add_name(const char *name);
/*
 * Warns of each other variable at any log level, with the nearest real name and without its value.
 */
void weft_param_typo_check(void);

#endif
