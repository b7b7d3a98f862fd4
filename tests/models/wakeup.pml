/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * shm_ext: a reader that goes to sleep misses no slot. The writer's mark may wait in its store buffer
 * while it reads `attended`; the reader's grace period outlasts that. A miss is a deadlock here.
 */
#define MESSAGES 3
byte written, buffered, taken;
bool attended = true, bell, asleep, datagram;

inline flush() { atomic { written = written + buffered; buffered = 0 } }

active proctype memory() { end: do :: buffered -> flush() od }

active proctype writer()
{
	byte sent;
	bool was_asleep;

	do
	:: sent < MESSAGES ->
		sent++; buffered++;
		if
		:: !attended ->
			flush(); bell = true;
			atomic { was_asleep = asleep; asleep = false }
			if :: was_asleep -> datagram = true :: else fi
		:: else
		fi
	:: else -> break
	od
}

active proctype reader()
{
	bool owed, rung, grace;

	do
	:: taken == MESSAGES -> break
	:: else ->
		atomic { rung = bell || owed; bell = false; owed = false }
		if :: attended || rung -> taken = written :: else fi;
		if :: rung && !asleep -> attended = true :: else fi;
		if
		:: taken < MESSAGES ->
			datagram = false; asleep = true;
			if :: attended -> attended = false; owed = written > taken; grace = true :: else fi;
			if
			:: bell || owed
			:: else ->
				if
				:: datagram
#ifndef BROKEN
				:: grace -> flush(); grace = false; owed = true
#endif
				fi
			fi
		:: true
		fi
	od
}
