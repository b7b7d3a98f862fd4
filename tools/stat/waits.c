/* SPDX-License-Identifier: BSD-2-Clause */
/* The short view: who has waited for whom, in sentences, with what matters most first. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#include "stat.h"

/* A working job has shorter waits all the time. */
enum { LONG_WAIT_MS = 1000 };
enum { LINES_MAX = 40, NAMES_MAX = 12, NAME_SIZE = 160 };

enum topic { TROUBLE, STALLED, IDLE, WAITING, HOLDING };

struct finding {
	enum topic topic;
	const struct process *who, *whom; /* the second may be NULL */
	uint64_t waited_ms;		  /* 0: it is no wait */
	size_t times;
	bool told;
	char text[640];
};

struct owner {
	const char *address;
	const struct process *process;
};

struct view {
	const struct job *job;
	struct owner *owners; /* sorted */
	struct finding *findings;
	size_t owner_count, count, unlisted;
	bool strangers; /* an address belongs to no process that we see */
};

static int compare_owners(const void *a, const void *b)
{
	return strcmp(((const struct owner *)a)->address, ((const struct owner *)b)->address);
}

static void list_owners(struct view *view)
{
	for (size_t i = 0; i < view->job->count; i++) {
		const struct process *process = &view->job->processes[i];

		for (size_t j = 0; j < process->count; j++) {
			if (!record_is(&process->records[j], "endpoint"))
				continue;
			view->owners = grow(view->owners, view->owner_count, sizeof(struct owner));
			view->owners[view->owner_count++] =
				(struct owner){ text_of(&process->records[j], "address"), process };
		}
	}
	if (view->owners)
		qsort(view->owners, view->owner_count, sizeof(struct owner), compare_owners);
}

/* Several hosts may have the same address. Then it means the asker's own, or cannot be told. */
static const struct process *owner_of(const struct view *view, const struct process *asker,
				      const char *address)
{
	struct owner key = { .address = address };
	const struct owner *first, *at;

	if (!view->owners ||
	    !(first = bsearch(&key, view->owners, view->owner_count, sizeof(key), compare_owners)))
		return NULL;
	while (first > view->owners && !compare_owners(first - 1, &key))
		first--;
	for (at = first; at < view->owners + view->owner_count && !compare_owners(at, &key); at++)
		if (!strcmp(at->process->host, asker->host))
			return at->process;
	return first->process == at[-1].process ? first->process : NULL;
}

static const char *name_of(const struct process *process, bool with_pid, char text[NAME_SIZE])
{
	if (process->rank < 0)
		snprintf(text, NAME_SIZE, "process %ld (%s)", process->pid, process->host);
	else if (with_pid)
		snprintf(text, NAME_SIZE, "rank %ld (%s, pid %ld)", process->rank, process->host,
			 process->pid);
	else
		snprintf(text, NAME_SIZE, "rank %ld (%s)", process->rank, process->host);
	return text;
}

/* Names the other side of a record, and returns its process if we see that. */
static const struct process *partner(struct view *view, const struct process *process,
				     const struct record *record, char text[NAME_SIZE])
{
	const char *address = text_of(record, *text_of(record, "name") ? "name" : "address");
	const struct process *other = owner_of(view, process, address);
	bool any = !strcmp(text_of(record, "source"), "any");

	if (other)
		name_of(other, false, text);
	else
		snprintf(text, NAME_SIZE, "%s",
			 *address ? address
			 : any	  ? "anyone"
				  : "an address that was removed");
	view->strangers |= *address && !other;
	return other;
}

/*
 * Each MPI keeps the user's tag in the low bits, but their number varies with its version and its
 * settings, so the tag is shown whole. The high bits that it ignores are its own flags.
 */
static const char *subject(const struct record *record, char text[NAME_SIZE])
{
	uint64_t ignore = number_of(record, "ignore"), tag = number_of(record, "tag") & ~ignore;
	const char *kind = text_of(record, "kind");

	if (strcmp(kind, "tagged") != 0)
		return strcmp(kind, "message") != 0 ? "a part of a collective" : "a message";
	if ((uint16_t)ignore == UINT16_MAX && !tag)
		return "any tag";
	if ((uint16_t)ignore == UINT16_MAX)
		snprintf(text, NAME_SIZE, "any tag with the high bits 0x%" PRIx64, tag);
	else if ((uint32_t)ignore)
		snprintf(text, NAME_SIZE, "tag 0x%" PRIx64 " ignoring 0x%" PRIx64, tag, ignore);
	else if (tag > 9 && tag < 1 << 20)
		snprintf(text, NAME_SIZE, "tag 0x%" PRIx64 " (%" PRIu64 ")", tag, tag);
	else
		snprintf(text, NAME_SIZE, "tag 0x%" PRIx64, tag);
	return text;
}

static bool say_the_same(const struct finding *a, const struct finding *b)
{
	return a->topic == b->topic && a->whom == b->whom && !strcmp(a->text, b->text);
}

static VIA_PRINTF(3, 4) void add(struct view *view, struct finding finding, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding.text, sizeof(finding.text), format, arguments);
	va_end(arguments);
	for (size_t i = view->count; i-- && view->findings[i].who == finding.who;) {
		if (say_the_same(&view->findings[i], &finding)) {
			view->findings[i].times++;
			return;
		}
	}
	finding.times = 1;
	view->findings = grow(view->findings, view->count, sizeof(finding));
	view->findings[view->count++] = finding;
}

/* What a message gets wrong for a receive, if that is only one thing. */
static const char *near_miss(const struct record *receive, const struct record *message)
{
	const char *source = text_of(receive, "source");
	bool right_source = !strcmp(source, "any") || !strcmp(source, text_of(message, "source"));
	bool right_tag = !((number_of(receive, "tag") ^ number_of(message, "tag")) &
			   ~number_of(receive, "ignore"));

	if (right_source == right_tag ||
	    strcmp(text_of(receive, "kind"), text_of(message, "kind")) != 0)
		return NULL;
	return right_source ? "tag" : "source";
}

/* Buffers that a library keeps posted for whatever may come. */
static bool is_standing(const struct process *process, const struct record *receive)
{
	return number_of(receive, "multi") ||
	       (process->rank >= 0 && !strcmp(text_of(receive, "kind"), "message") &&
		!strcmp(text_of(receive, "source"), "any"));
}

static void study_message(struct view *view, const struct process *process,
			  const struct record *message)
{
	char what[NAME_SIZE], whom[NAME_SIZE];
	struct finding finding = { .topic = HOLDING,
				   .who = process,
				   .whom = partner(view, process, message, whom) };
	const char *wrong = NULL;

	for (const struct record *at = message;
	     !wrong && at > process->records && !record_is(at, "endpoint"); at--)
		if (record_is(at, "posted") && number_of(at, "waited_ms") >= LONG_WAIT_MS)
			wrong = near_miss(at, message);
	if (wrong)
		finding.topic = WAITING;
	add(view, finding, "been sent %s by %s, %s%s", subject(message, what), whom,
	    wrong ? "which would match but for its " : "with no receive for it",
	    wrong ? wrong : "");
}

static void study(struct view *view, const struct process *process, const struct record *record)
{
	struct finding wait = { .topic = WAITING,
				.who = process,
				.waited_ms = number_of(record, record_is(record, "peer")
								       ? "stalled_ms"
								       : "waited_ms") };
	struct finding trouble = { .topic = TROUBLE, .who = process };
	char what[NAME_SIZE], whom[NAME_SIZE], more[NAME_SIZE] = "";

	if (record_is(record, "busy"))
		add(view, trouble, "a thread that stays inside via, and hides its endpoints");
	else if (number_of(record, "peers_lost"))
		add(view, trouble, "lost peers: %s", text_of(record, "peers_lost"));
	else if (record_is(record, "unexpected"))
		study_message(view, process, record);
	else if (record_is(record, "unlisted") && record > process->records &&
		 !is_standing(process, record - 1))
		view->unlisted += number_of(record, "count");
	if (wait.waited_ms < LONG_WAIT_MS || is_standing(process, record))
		return;
	wait.whom = partner(view, process, record, whom);
	if (record_is(record, "posted")) {
		add(view, wait, "to receive %s from %s", subject(record, what), whom);
	} else if (record_is(record, "unmatched")) {
		if (number_of(record, "count") > 1)
			snprintf(more, sizeof(more), "; %s sends wait in all",
				 text_of(record, "count"));
		add(view, wait, "to send %s (%s bytes) to %s, which has not matched it%s",
		    subject(record, what), text_of(record, "bytes"), whom, more);
	} else {
		wait.topic = STALLED;
		add(view, wait, "for %s, which is silent: %s", whom,
		    text_of(record, *text_of(record, "stalled") ? "stalled" : "oldest"));
	}
}

/* The findings of each process, which follow one another. */
struct node {
	size_t next, end;
	enum { UNSEEN, ON_PATH, DONE } state;
	bool waits, awaited;
};

static void print_cycle(const struct job *job, const size_t *members, size_t count)
{
	printf("%sA cycle of %zu:%s", colour("\033[1m"), count, colour("\033[0m"));
	for (size_t i = 0; i <= count; i++) {
		const struct process *process = &job->processes[members[i < count ? i : 0]];
		char name[NAME_SIZE];

		if (i < NAMES_MAX || i + 1 >= count)
			printf("%s %s",
			       !i	? ""
			       : i == 1 ? " waits for"
					: ", which waits for",
			       name_of(process, false, name));
		else if (i == NAMES_MAX)
			fputs(", ...", stdout);
	}
	putchar('\n');
}

/* Prints the first cycle that a depth-first search finds. */
static void find_cycle(const struct view *view, struct node *nodes)
{
	size_t *path = must_allocate(view->job->count * sizeof(*path));

	for (size_t root = 0; root < view->job->count; root++) {
		size_t depth = nodes[root].state == UNSEEN;

		for (path[0] = root; depth;) {
			struct node *node = &nodes[path[depth - 1]];
			const struct finding *edge;
			size_t to, start = 0;

			node->state = node->next == node->end ? DONE : ON_PATH;
			if (node->state == DONE) {
				depth--;
				continue;
			}
			edge = &view->findings[node->next++];
			if (!edge->waited_ms || !edge->whom)
				continue;
			to = edge->whom - view->job->processes;
			if (nodes[to].state == UNSEEN)
				path[depth++] = to;
			if (nodes[to].state != ON_PATH)
				continue;
			while (start + 1 < depth && path[start] != to)
				start++;
			print_cycle(view->job, path + start, depth - start);
			free(path);
			return;
		}
	}
	free(path);
}

/* Such as "ranks 0-5, 8". The findings are in the order of their ranks. */
static void print_ranks(const long *ranks, size_t count)
{
	size_t runs = 0;

	fputs("ranks", stdout);
	for (size_t first = 0, last; first < count; first = last + 1) {
		for (last = first; last + 1 < count && ranks[last + 1] == ranks[last] + 1;)
			last++;
		if (runs++ == NAMES_MAX) {
			printf(" and %zu more", count - first);
			return;
		}
		printf("%s %ld", first ? "," : "", ranks[first]);
		if (last > first)
			printf("-%ld", ranks[last]);
	}
}

/* One line for all ranks of which the same is to be said. */
static void tell(struct view *view, struct finding *first)
{
	long *ranks = must_allocate(view->count * sizeof(*ranks));
	uint64_t waited_ms = first->waited_ms;
	char name[NAME_SIZE];
	size_t count = 1;

	ranks[0] = first->who->rank;
	for (struct finding *at = first + 1; at < view->findings + view->count; at++) {
		if (ranks[0] < 0 || at->who->rank <= ranks[count - 1] || at->told ||
		    at->times != first->times || !say_the_same(first, at))
			continue;
		at->told = true;
		ranks[count++] = at->who->rank;
		waited_ms = via_min(waited_ms, at->waited_ms);
	}
	if (count > 1)
		print_ranks(ranks, count);
	else
		fputs(name_of(first->who, true, name), stdout);
	fputs(count > 1 ? " have " : " has ", stdout);
	if (waited_ms)
		printf("waited %.1f s ", (double)waited_ms / 1000);
	fputs(first->text, stdout);
	if (first->times > 1)
		printf(" (%zu times)", first->times);
	putchar('\n');
	free(ranks);
}

static void tell_all(struct view *view)
{
	size_t lines = 0;

	for (enum topic topic = TROUBLE; topic <= HOLDING; topic++) {
		for (size_t i = 0; i < view->count; i++) {
			struct finding *finding = &view->findings[i];

			if (finding->topic != topic || finding->told)
				continue;
			if (lines++ < LINES_MAX)
				tell(view, finding);
			else
				view->unlisted += finding->times;
		}
	}
}

void print_waits(const struct job *job)
{
	struct node *nodes = must_allocate(job->count * sizeof(*nodes));
	struct view view = { .job = job };
	size_t wanted = 0, waiting = 0;

	list_owners(&view);
	for (size_t i = 0; i < job->count; i++) {
		const struct process *process = &job->processes[i];

		nodes[i].next = view.count;
		for (size_t j = 0; process->wanted && j < process->count; j++)
			study(&view, process, &process->records[j]);
		nodes[i].end = view.count;
		for (size_t j = nodes[i].next; j < view.count; j++) {
			const struct finding *finding = &view.findings[j];

			nodes[i].waits |= finding->waited_ms > 0;
			if (finding->waited_ms && finding->whom)
				nodes[finding->whom - job->processes].awaited = true;
		}
		wanted += process->wanted;
		waiting += nodes[i].waits;
	}
	find_cycle(&view, nodes);
	for (size_t i = 0; i < job->count; i++)
		if (nodes[i].awaited && !nodes[i].waits && job->processes[i].wanted)
			add(&view, (struct finding){ .topic = IDLE, .who = &job->processes[i] },
			    "kept others waiting, with no long wait in via");
	tell_all(&view);
	printf("%zu of %zu process%s waited for a second or more.", waiting, wanted,
	       wanted == 1 ? "" : "es");
	if (view.unlisted)
		printf(" Entries left out: %zu.", view.unlisted);
	puts(" --full shows endpoints, peers and queues.");
	if (view.strangers)
		puts("A bare address is a process that has ended, is stopped, or is on a host that "
		     "--hosts did not reach.");
	free(view.findings);
	free(view.owners);
	free(nodes);
}
