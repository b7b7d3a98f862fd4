/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * shm_ext/cma.c: a transfer that is taken has both halves, read while the writer's memory was valid,
 * and nobody writes to the reader's memory once the reader has recalled or returned it.
 */
mtype = { OFFERED, SHARED, HELPING, HELPED, UNHELPED, RECALLED, TAKEN, DECLINED };
mtype state = OFFERED;
bool source_valid = true, target_valid = true, first_good, second_good;

inline move(from, to, moved) { atomic { moved = state == from; if :: moved -> state = to :: else fi } }
inline copy(good) { atomic { assert(target_valid); good = source_valid } }

active proctype writer()
{
	bool moved;

	do
	:: move(SHARED, HELPING, moved);
		if
		:: moved -> copy(second_good); state = HELPED
		:: moved -> state = UNHELPED
		:: else
		fi
	:: atomic { state != TAKEN && state != DECLINED -> state = RECALLED }; break
	:: state == TAKEN || state == DECLINED -> break
	od;
	source_valid = false
}

active proctype reader()
{
	bool moved, whole;
	mtype seen;

	move(OFFERED, SHARED, moved);
	if
	:: moved -> copy(first_good); whole = true
	:: true
	fi;
	move(SHARED, UNHELPED, moved);
	if
	::
#ifndef BROKEN
		state != HELPING;
#endif
		target_valid = false; whole = false
	:: true
	fi;
	atomic { state != HELPING -> seen = state };
	if
	:: whole && seen == UNHELPED -> copy(second_good)
	:: else -> whole = whole && seen == HELPED
	fi;
	if
	:: whole -> move(seen, TAKEN, whole)
	:: else
	fi;
	if
	:: whole -> assert(first_good && second_good)
	:: else -> state = DECLINED
	fi;
	target_valid = false
}
