/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A model of dev/active_set.c and dev/doorbell.h. It checks that a sleeping transport is woken for
 * every packet, without help from the audit. A lost wake-up shows as a process that never ends.
 *
 * The model leaves out the removal of idle channels by a sweep, which relies on elapsed time and is
 * backed by the audit. With NO_MEMBARRIER, writers always set their doorbell bit. Each FAULT_
 * switch removes a necessary step, and must make the check fail.
 */
#define WRITERS 2
#define TRANSPORT WRITERS
#define THREADS (WRITERS + 1)
#define PACKETS 2

#define SUMMARY 0
#define ASLEEP 1
#define BITS 2
#define WRITTEN(writer) (3 + (writer))
#define INACTIVE(writer) (3 + WRITERS + (writer))
#define WORDS (3 + 2 * WRITERS)

#include "memory.pml"

bool woken;

proctype writer(byte me) {
	byte packet, seen;

	for (packet : 1 .. PACKETS) {
		store(me, WRITTEN(me), packet);
#ifdef NO_MEMBARRIER
		seen = 1;
#else
		load(me, INACTIVE(me), seen);
#endif
		if
		:: seen ->
			d_step { drained(me); word[BITS] = word[BITS] | 1 << me };
			word[SUMMARY] = 1;
			if
			:: word[ASLEEP] -> d_step { seen = word[ASLEEP]; word[ASLEEP] = 0 }
			:: else -> seen = 0
			fi;
			woken = woken || seen
		:: else
		fi;
		seen = 0
	}
}

byte taken[WRITERS];
byte active_set, ready;

#define has(set, writer) ((set) & 1 << (writer))

inline poll() {
	if
	:: word[SUMMARY] ->
#ifdef FAULT_BITS_FIRST
		d_step { drained(TRANSPORT); ready = ready | word[BITS]; word[BITS] = 0 };
		word[SUMMARY] = 0
#else
		d_step { drained(TRANSPORT); word[SUMMARY] = 0 };
		d_step { ready = ready | word[BITS]; word[BITS] = 0 }
#endif
	:: else
	fi;
	for (i : 0 .. WRITERS - 1) {
		if
		:: has(active_set | ready, i) ->
			d_step { taken[i] = word[WRITTEN(i)]; ready = ready & ~(1 << i) };
			if
			:: !has(active_set, i) -> active_set = active_set | 1 << i; store(TRANSPORT, INACTIVE(i), 0)
			:: true
			fi
		:: else
		fi
	}
}

inline deactivate_all() {
	for (i : 0 .. WRITERS - 1) {
		if
		:: has(active_set, i) -> store(TRANSPORT, INACTIVE(i), 1)
		:: else
		fi
	}
#if defined(NO_MEMBARRIER) || defined(FAULT_NO_BARRIER)
	drained(TRANSPORT);
#else
	barrier_heavy(TRANSPORT, i);
#endif
	for (i : 0 .. WRITERS - 1) {
		ready = ready | (has(active_set, i) && word[WRITTEN(i)] != taken[i]) << i
	}
	active_set = 0
}

inline sleep() {
	woken = false;
	if
	:: active_set -> deactivate_all()
	:: else
	fi;
	d_step { drained(TRANSPORT); word[ASLEEP] = 1 };
	if
	:: !word[SUMMARY] && !ready -> woken
	:: else
	fi
}

proctype transport() {
	byte i;

	do
	:: taken[0] == PACKETS && taken[1] == PACKETS -> break
	:: else ->
		if
		:: poll()
		:: sleep()
		fi;
		i = 0
	od
}

init {
	byte i;

	atomic {
		for (i : 0 .. WRITERS - 1) {
			word[INACTIVE(i)] = 1;
			run drain(i);
			run writer(i)
		}
		run drain(TRANSPORT);
		run transport()
	}
}
