/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * dev/active_set.c and dev/doorbell.h: a port that sleeps is woken for every packet, with no help from the
 * audit. One that is not woken never ends, which is the error to look for.
 *
 * A channel that a sweep stops watching is left out: that counts on time, and has the audit behind it.
 * With FENCED there is no membarrier, and writers always ring. The FAULT_ switches must break it.
 */
#define WRITERS 2
#define PORT WRITERS
#define THREADS (WRITERS + 1)
#define PACKETS 2

#define SUMMARY 0
#define ASLEEP 1
#define BITS 2
#define WRITTEN(writer) (3 + (writer))
#define UNWATCHED(writer) (3 + WRITERS + (writer))
#define WORDS (3 + 2 * WRITERS)

#include "memory.pml"

bool kicked;

proctype writer(byte me) {
	byte packet, seen;

	for (packet : 1 .. PACKETS) {
		store(me, WRITTEN(me), packet);
#ifdef FENCED
		seen = 1;
#else
		load(me, UNWATCHED(me), seen);
#endif
		if
		:: seen ->
			d_step { drained(me); word[BITS] = word[BITS] | 1 << me };
			word[SUMMARY] = 1;
			if
			:: word[ASLEEP] -> d_step { seen = word[ASLEEP]; word[ASLEEP] = 0 }
			:: else -> seen = 0
			fi;
			kicked = kicked || seen
		:: else
		fi;
		seen = 0
	}
}

byte taken[WRITERS];
byte watched, ready;

#define has(set, writer) ((set) & 1 << (writer))

inline poll() {
	if
	:: word[SUMMARY] ->
#ifdef FAULT_BITS_FIRST
		d_step { drained(PORT); ready = ready | word[BITS]; word[BITS] = 0 };
		word[SUMMARY] = 0
#else
		d_step { drained(PORT); word[SUMMARY] = 0 };
		d_step { ready = ready | word[BITS]; word[BITS] = 0 }
#endif
	:: else
	fi;
	for (i : 0 .. WRITERS - 1) {
		if
		:: has(watched | ready, i) ->
			d_step { taken[i] = word[WRITTEN(i)]; ready = ready & ~(1 << i) };
			if
			:: !has(watched, i) -> watched = watched | 1 << i; store(PORT, UNWATCHED(i), 0)
			:: true
			fi
		:: else
		fi
	}
}

inline unwatch_all() {
	for (i : 0 .. WRITERS - 1) {
		if
		:: has(watched, i) -> store(PORT, UNWATCHED(i), 1)
		:: else
		fi
	}
#if defined(FENCED) || defined(FAULT_NO_FENCE)
	drained(PORT);
#else
	fence_heavy(PORT, i);
#endif
	for (i : 0 .. WRITERS - 1) {
		ready = ready | (has(watched, i) && word[WRITTEN(i)] != taken[i]) << i
	}
	watched = 0
}

inline sleep() {
	kicked = false;
	if
	:: watched -> unwatch_all()
	:: else
	fi;
	d_step { drained(PORT); word[ASLEEP] = 1 };
	if
	:: !word[SUMMARY] && !ready -> kicked
	:: else
	fi
}

proctype port() {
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
			word[UNWATCHED(i)] = 1;
			run drain(i);
			run writer(i)
		}
		run drain(PORT);
		run port()
	}
}
