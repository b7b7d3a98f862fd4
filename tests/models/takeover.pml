/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * core/strand.c: of a data call, a control call and the helper, only one is inside a biased
 * strand. The data call's store of `inside` may wait in its store buffer, until another's barrier.
 */
bool inside, claimed, locked, buffered, buffer;
byte occupants;

inline flush() { atomic { if :: buffered -> inside = buffer; buffered = false :: else fi } }
inline store(value) { flush(); atomic { buffer = value; buffered = true } }
inline occupy() { occupants++; assert(occupants == 1); occupants-- }

active proctype memory() { end: do :: buffered -> flush() od }

active proctype application()
{
	do
	:: store(true);
	   if
	   :: claimed ->
		store(false); flush();
		atomic { !locked -> locked = true }
		inside = true; claimed = false; locked = false
	   :: else
	   fi;
	   occupy();
	   store(false)
	od
}

active proctype helper()
{
	do
	:: atomic { !locked -> locked = true }
	   if
	   :: claimed -> occupy()
	   :: else ->
		claimed = true;
#ifndef BROKEN
		flush();
#endif
		if :: inside -> claimed = false :: else -> occupy() fi
	   fi;
	   locked = false
	od
}

active proctype control()
{
	do
	:: atomic { !locked -> locked = true }
	   if
	   :: claimed
	   :: else -> claimed = true; flush(); !inside
	   fi;
	   occupy();
	   locked = false
	od
}
