/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * ops/direct.c: a store through a mapping that is reported as done is in the memory that the owner
 * keeps when it closes an adopted region.
 */
bool published = true, shared, kept, buffered, reported, closed;

inline flush() { atomic { shared = shared || buffered; buffered = false } }

active proctype memory() { end: do :: buffered -> flush() od }

active proctype initiator()
{
	if
	:: published ->
		buffered = true;
#ifndef BROKEN
		flush();
#endif
		reported = published
	:: else
	fi;
	closed -> assert(!reported || kept)
}

active proctype owner()
{
	published = false;
	kept = shared;
	closed = true
}
