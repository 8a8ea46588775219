/* SPDX-License-Identifier: BSD-2-Clause */
/* Detects misspelt FI_WEFT_* variables in the environment. */
#ifndef WEFT_BASE_PARAM_TYPO_H
#define WEFT_BASE_PARAM_TYPO_H

/*
 * Records a valid variable's @name, without the FI_WEFT_ prefix and in either case. @name is not
 * copied.
 */
void weft_param_typo_add_name(const char *name);
/*
 * Warns, at any log level, of each unknown FI_WEFT_* variable. The warning suggests the nearest
 * valid name, and omits the value.
 */
void weft_param_typo_check(void);

#endif
