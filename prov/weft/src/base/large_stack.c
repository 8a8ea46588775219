/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/large_stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/checker.h"

/* Generous, because the program's signal handlers and log callback may run on this stack too. */
#define STACK_LEN (256 * WEFT_KIB)
/* Size of the guard area: a whole number of pages on any architecture. */
#define GUARD_LEN (64 * WEFT_KIB)

struct stack {
	uint8_t guard[GUARD_LEN];
	uint8_t bytes[STACK_LEN];
	ucontext_t caller;
	ucontext_t callee;
	void (*run)(void *arg);
	void *arg;
	unsigned int checker_id;
};

static _Atomic(struct stack *) spare;
static _Thread_local struct stack *current;

static struct stack *create(void)
{
	struct stack *stack = mmap(NULL, sizeof(*stack), PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

	if (stack == MAP_FAILED)
		return NULL;
	if (mprotect(stack->guard, GUARD_LEN, PROT_NONE)) {
		munmap(stack, sizeof(*stack));
		return NULL;
	}
	madvise(stack, sizeof(*stack), MADV_DONTDUMP);
	stack->checker_id = weft_checker_add_stack(stack->bytes, STACK_LEN);
	return stack;
}

static void put(struct stack *stack)
{
	stack = atomic_exchange(&spare, stack);
	if (!stack)
		return;
	weft_checker_remove_stack(stack->checker_id);
	munmap(stack, sizeof(*stack));
}

void weft_large_stack_init(void)
{
	put(create());
}

bool weft_on_large_stack(void)
{
	return current &&
	       (uintptr_t)__builtin_frame_address(0) - (uintptr_t)current->bytes < STACK_LEN;
}

static void enter(void)
{
	current->run(current->arg);
}

/*
 * Runs stack->run on @stack. Avoids swapcontext(), which makes AddressSanitizer print a warning in
 * the user's program.
 */
static WEFT_NOINLINE void switch_to(struct stack *stack)
{
	volatile bool entered = false;

	getcontext(&stack->callee);
	stack->callee.uc_stack = (stack_t){ .ss_sp = stack->bytes, .ss_size = STACK_LEN };
	stack->callee.uc_link = &stack->caller;
	makecontext(&stack->callee, enter, 0);
	getcontext(&stack->caller);
	if (entered)
		return;
	entered = true;
	setcontext(&stack->callee);
}

void weft_with_large_stack(void (*run)(void *arg), void *arg)
{
	struct stack *stack = NULL;
	int cancel_state;

	if (!weft_on_large_stack()) {
		stack = atomic_exchange(&spare, NULL);
		if (!stack)
			stack = create();
	}
	if (!stack) {
		run(arg);
		return;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	stack->run = run;
	stack->arg = arg;
	current = stack;
	switch_to(stack);
	current = NULL;
	put(stack);
	pthread_setcancelstate(cancel_state, NULL);
}
