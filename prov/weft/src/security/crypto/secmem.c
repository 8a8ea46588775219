/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/crypto/secmem.h"

#include <string.h>
#include <sys/mman.h>

#include "base/large_stack.h"

/* Bytes wiped on the large stack: more than a TLS handshake uses. */
#define DEEP_WIPE_LEN (24 * WEFT_KIB)
/*
 * Bytes wiped on an ordinary stack: more than weft's own key handling uses, including a signal
 * frame's saved registers.
 */
#define SHALLOW_WIPE_LEN (4 * WEFT_KIB)

void *weft_secmem_alloc(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	if (!madvise(memory, size, MADV_DONTDUMP))
		return memory;
	munmap(memory, size);
	return NULL;
}

void *weft_secmem_alloc_locked(size_t size)
{
	void *memory = weft_secmem_alloc(size);

	if (memory)
		mlock(memory, size);
	return memory;
}

void weft_secmem_free(void *memory, size_t size)
{
	if (!memory)
		return;
	explicit_bzero(memory, size);
	munmap(memory, size);
}

/*
 * Clears the vector registers: the C library copies keys through them, and a core dump includes
 * them.
 */
static void clear_vectors(void)
{
#if defined(__x86_64__)
	__asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
			 "pxor %%xmm\\n, %%xmm\\n\n.endr"
			 :
			 :
			 : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
			   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
	if (__builtin_cpu_supports("avx"))
		__asm__ volatile("vzeroupper");
	if (__builtin_cpu_supports("avx512f"))
		__asm__ volatile(".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
				 "vpxord %zmm\\n, %zmm\\n, %zmm\\n\n.endr");
#endif
}

static WEFT_NOINLINE void wipe_deep(void)
{
	uint8_t below[DEEP_WIPE_LEN];

	explicit_bzero(below, sizeof(below));
}

static WEFT_NOINLINE void wipe_shallow(void)
{
	uint8_t below[SHALLOW_WIPE_LEN];

	explicit_bzero(below, sizeof(below));
}

void weft_secmem_wipe_stack(void)
{
	clear_vectors();
	if (weft_on_large_stack())
		wipe_deep();
	else
		wipe_shallow();
}
