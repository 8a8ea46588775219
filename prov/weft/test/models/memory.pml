/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory with total store order, as on x86: a thread's stores wait in its buffer, where only it
 * sees them, and reach memory in order at any later time. The includer defines THREADS and WORDS.
 *
 * A read-modify-write is a d_step on word[] that starts with drained().
 */
#define DEPTH 3

typedef Buffer {
	byte count;
	byte at[DEPTH];
	byte value[DEPTH];
};

byte word[WORDS];
Buffer buffer[THREADS];
hidden byte scan;

#define drained(thread) (buffer[thread].count == 0)

inline store(thread, where, what) {
	d_step {
		buffer[thread].count < DEPTH;
		buffer[thread].at[buffer[thread].count] = where;
		buffer[thread].value[buffer[thread].count] = what;
		buffer[thread].count++
	}
}

inline load(thread, where, into) {
	d_step {
		into = word[where];
		for (scan : 0 .. DEPTH - 1) {
			if
			:: scan < buffer[thread].count && buffer[thread].at[scan] == where ->
				into = buffer[thread].value[scan]
			:: else
			fi
		}
		scan = 0
	}
}

/* membarrier(2): the caller runs a full barrier, and then so does each other thread. */
inline barrier_heavy(thread, other) {
	drained(thread);
	for (other : 0 .. THREADS - 1) {
		drained(other)
	}
	other = 0
}

proctype drain(byte thread) {
end:	do
	:: d_step {
		!drained(thread);
		word[buffer[thread].at[0]] = buffer[thread].value[0];
		for (scan : 1 .. DEPTH - 1) {
			buffer[thread].at[scan - 1] = buffer[thread].at[scan];
			buffer[thread].value[scan - 1] = buffer[thread].value[scan]
		}
		scan = 0;
		buffer[thread].at[DEPTH - 1] = 0;
		buffer[thread].value[DEPTH - 1] = 0;
		buffer[thread].count--
	}
	od
}
