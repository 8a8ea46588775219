/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A model of base/lock.c. It checks mutual exclusion, that each holder sees the previous holder's
 * stores, and that every thread gets the lock. Callers take the fast side of the lock, and remote
 * lockers use weft_lock_remote().
 *
 * With PLAIN the lock is not biased, and two callers compete. Each FAULT_ switch removes a
 * necessary step, and must make the check fail.
 */
#ifdef PLAIN
#define CALLERS 2
#define REMOTES 1
#else
#define CALLERS 1
#define REMOTES 2
#endif
#define THREADS (CALLERS + REMOTES)
#define ROUNDS 2

#define HELD 0
#define FLAGS 1
#define WAITERS 2
#define DATA 3
#define WORDS 4

#define REMOTE 1
#define REVOKED 2
#define REMOTE_WANTS (word[FLAGS] & REMOTE)

#include "memory.pml"

bool remote_mutex;
byte inside, entries;

inline work() {
	d_step { inside++; assert(inside == 1) };
	load(me, DATA, seen);
	assert(seen == entries);
	store(me, DATA, seen + 1);
	d_step { entries++; inside--; seen = 0 }
}

inline seize() {
	d_step { drained(me) && !word[HELD]; word[HELD] = 1 }
}

inline add_waiter(change) {
	d_step { drained(me); word[WAITERS] = word[WAITERS] + change }
}

inline enter_biased() {
	load(me, FLAGS, seen);
	if
	:: !seen ->
		store(me, HELD, 1);
#ifndef FAULT_NO_RECHECK
		load(me, FLAGS, seen);
#endif
		if
		:: !seen -> break
		:: else -> store(me, HELD, 0)
		fi
	:: else
	fi
}

proctype caller(byte me) {
	byte round, seen;
	bool counted;

	for (round : 1 .. ROUNDS) {
		do
		:: true ->
#ifdef PLAIN
			if
			:: !REMOTE_WANTS -> seize(); break
			:: else
			fi;
#else
			if
			:: word[FLAGS] == REVOKED -> d_step { drained(me); word[FLAGS] = word[FLAGS] & REMOTE }
			:: else
			fi;
			enter_biased();
#endif
			if
			:: !counted && REMOTE_WANTS -> add_waiter(1); counted = true
			:: counted || !REMOTE_WANTS
			fi;
			!REMOTE_WANTS
		od;
		if
		:: counted -> add_waiter(-1); counted = false
		:: else
		fi;
		work();
		store(me, HELD, 0)
	}
}

proctype remote_locker(byte me) {
	byte round, seen;

	for (round : 1 .. ROUNDS) {
		d_step { drained(me) && !remote_mutex; remote_mutex = true };
		!word[WAITERS];
#ifdef PLAIN
		d_step { drained(me); word[FLAGS] = REMOTE };
		seize();
#else
		d_step { drained(me); seen = word[FLAGS]; word[FLAGS] = REMOTE | REVOKED };
#ifndef FAULT_NO_BARRIER
		if
		:: !seen -> barrier_heavy(me, seen)
		:: else
		fi;
#endif
		!word[HELD];
#endif
		work();
		d_step { drained(me); word[FLAGS] = word[FLAGS] & REVOKED };
#ifdef PLAIN
		store(me, HELD, 0);
#endif
		d_step { drained(me); remote_mutex = false }
	}
}

init {
	byte i;

	atomic {
		for (i : 0 .. THREADS - 1) {
			run drain(i);
			if
			:: i < CALLERS -> run caller(i)
			:: else -> run remote_locker(i)
			fi
		}
	}
}
