/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The table of FI_VIA_* settings, and their parsers. libfabric holds each as a string, since its
 * own parsers would read "64K" as 64. Defaults are text too, and pass through the same parsers. A
 * value that makes no sense is an error, never a silent default.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <rdma/providers/fi_prov.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/log.h>
#include <via/quantity.h>
#include <via/settings.h>
#include <via/system.h>

#define FIELD(name) offsetof(struct via_settings, name)

/* Stores trimmed text in its field. Returns NULL, or what is wrong and what to do about it. */
typedef const char *parser(const char *text, struct via_settings *settings, void *field);

struct row {
	struct via_setting setting;
	parser *parse;
	size_t offset;
};

/* Returns the length of what is left. */
static size_t trim(const char **text, size_t length)
{
	while (length && isspace((unsigned char)(*text)[length - 1]))
		length--;
	for (; length && isspace((unsigned char)**text); length--)
		++*text;
	return length;
}

static int index_of(const char *text, const char *const *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcasecmp(text, words[i]))
			return (int)i;
	}
	return -1;
}

static const char *parse_switch(const char *text, struct via_settings *settings, void *field)
{
	static const char *const pairs[] = { "0",	"1",	  "off",      "on",	"no",
					     "yes",	"n",	  "y",	      "false",	"true",
					     "disable", "enable", "disabled", "enabled" };
	int index = index_of(text, pairs, via_count_of(pairs));

	(void)settings;
	*(bool *)field = index % 2;
	return index < 0 ? "use on or off" : NULL;
}

static const char *parse_link(const char *text, struct via_settings *settings, void *field)
{
	static const char *const kinds[] = {
		[VIA_LINK_AUTO] = "auto",   [VIA_LINK_RAW] = "raw", [VIA_LINK_UDP] = "udp",
		[VIA_LINK_VERBS] = "verbs", [VIA_LINK_TCP] = "tcp",
	};
	int index = index_of(text, kinds, via_count_of(kinds));

	(void)settings;
	if (index < 0)
		return "use auto, raw, udp, tcp or verbs";
	*(enum via_link_kind *)field = (enum via_link_kind)index;
	return NULL;
}

static const char *parse_admission(const char *text, struct via_settings *settings, void *field)
{
	static const char *const words[] = { "named", "anyone", "any", "all" };
	int index = index_of(text, words, via_count_of(words));

	(void)settings;
	*(bool *)field = index > 0;
	return index < 0 ? "use named or anyone" : NULL;
}

/* For an enumeration of off, on and auto, in that order. */
static const char *parse_choice(const char *text, struct via_settings *settings, void *field)
{
	bool automatic = !strcasecmp(text, "auto"), on = false;

	if (!automatic && parse_switch(text, settings, &on))
		return "use auto, on or off";
	*(unsigned *)field = automatic ? 2 : on;
	return NULL;
}

static const char *parse_collector(const char *text, struct via_settings *settings, void *field)
{
	(void)settings;
	return via_collector_parse(text, field) ? "only `via run --report` sets this; unset it"
						: NULL;
}

static const char *parse_text(const char *text, struct via_settings *settings, void *field)
{
	(void)settings;
	if (snprintf(field, VIA_SETTING_TEXT_MAX, "%s", text) >= VIA_SETTING_TEXT_MAX)
		return "too long; use at most 255 characters";
	return NULL;
}

static const char *parse_folder(const char *text, struct via_settings *settings, void *field)
{
	struct stat status;

	(void)settings;
	if (!realpath(text, field) || stat(field, &status) || !S_ISDIR(status.st_mode) ||
	    faccessat(AT_FDCWD, field, R_OK | W_OK | X_OK, AT_EACCESS))
		return "not a folder that this user can read and write; check its name and "
		       "permissions";
	return NULL;
}

/* Reads a whole number and the spaces around it. Returns -1 if there is none. */
static long take_number(const char **text)
{
	char *end;
	long number = strtol(*text, &end, 10);

	if (end == *text)
		return -1;
	*text = end + strspn(end, " \t");
	return number;
}

static const char *parse_ports(const char *text, struct via_settings *settings, void *field)
{
	long first = take_number(&text), last = first;

	(void)field;
	if (*text == '-' || *text == ':') {
		text++;
		last = take_number(&text);
	}
	if (*text || first < 1 || last < first || last > UINT16_MAX)
		return "use FIRST-LAST between 1 and 65535, such as 50000-50999";
	settings->port_first = (uint16_t)first;
	settings->port_last = (uint16_t)last;
	return NULL;
}

static const char *parse_cpu(const char *text, struct via_settings *settings, void *field)
{
	long cpu = -1;

	(void)settings;
	if (strcasecmp(text, "any") != 0) {
		cpu = take_number(&text);
		if (*text || cpu < 0 || cpu >= CPU_SETSIZE)
			return "use one CPU's number, as lscpu counts them, or any";
	}
	*(int *)field = (int)cpu;
	return NULL;
}

static bool means_unlimited(const char *text)
{
	static const char *const words[] = { "unlimited", "no limit", "inf", "infinite",
					     "infinity" };

	return index_of(text, words, via_count_of(words)) >= 0;
}

static bool means_off(const char *text)
{
	bool on = true;

	return !strcasecmp(text, "none") || !strcasecmp(text, "never") ||
	       (!parse_switch(text, NULL, &on) && !on);
}

static const char *parse_amount(const char *text, struct via_settings *settings, void *field)
{
	uint64_t amount;

	(void)settings;
	if (means_unlimited(text))
		amount = SSIZE_MAX;
	else if (!via_parse_size(text, &amount) || !amount || amount > SSIZE_MAX)
		return "use a number above 0, such as 4096, 64K or 1e6, or unlimited";
	*(size_t *)field = amount;
	return NULL;
}

static const char *parse_flows(const char *text, struct via_settings *settings, void *field)
{
	size_t count;

	if (parse_amount(text, settings, &count) || count > VIA_FLOWS_MAX)
		return "use a number from 1 to 8";
	*(unsigned *)field = count;
	return NULL;
}

static const char *parse_memory(const char *text, struct via_settings *settings, void *field)
{
	if (strcasecmp(text, "auto") != 0)
		return parse_amount(text, settings, field);
	*(size_t *)field = via_memory_share() / 8;
	return NULL;
}

static const char *parse_quota(const char *text, struct via_settings *settings, void *field)
{
	if (means_off(text)) {
		*(size_t *)field = 0;
		return NULL;
	}
	return parse_amount(text, settings, field)
		       ? "use a number, such as 64 or 1K, unlimited or off"
		       : NULL;
}

static const char *parse_timeout(const char *text, struct via_settings *settings, void *field)
{
	uint64_t *timeout_ns = field;

	(void)settings;
	/* "0" is refused, since it could mean "at once" as well as "never". */
	if (means_unlimited(text) || (means_off(text) && *text != '0'))
		*timeout_ns = VIA_TIMEOUT_OFF;
	else if (!via_parse_duration(text, timeout_ns) || *timeout_ns < VIA_MILLISECOND ||
		 *timeout_ns > 3600 * VIA_SECOND * 10000)
		return "use a time from 1ms to 10000h, such as 60, 0.5 or 10min, or off";
	return NULL;
}

static const char *parse_key(const char *text, struct via_settings *settings, void *field)
{
	(void)settings;
	return via_key_from_text(field, text, strlen(text));
}

/* With a nonce, the file is the secret behind all of a user's jobs, and so must be private. */
static const char *parse_key_file(const char *text, struct via_settings *settings, void *field)
{
	if (settings->job_key.size)
		return "FI_VIA_JOB_KEY is set too; use only one of them";
	return via_key_from_file(field, text, *settings->job_nonce);
}

#define ROW(name, fallback, parse, field, help)                                                    \
	{                                                                                          \
		{ VIA_SETTING_PREFIX name, fallback, help, false }, parse, FIELD(field)            \
	}

static const struct row rows[] = {
	ROW("LINK", "auto", parse_link, link,
	    "How data travels between hosts: auto, raw, udp, tcp or verbs"),
	ROW("IFACE", NULL, parse_text, iface,
	    "Interfaces to choose from: a comma-separated list of names, subnets and ^exclusions"),
	ROW("PORT_RANGE", NULL, parse_ports, port_first,
	    "UDP and TCP ports that endpoints may take, as FIRST-LAST"),
	ROW("ADMIT", "named", parse_admission, admits_anyone,
	    "Who may reach an endpoint: named (those who were given its whole name) or anyone"),
	ROW("OFFLOAD", "on", parse_switch, offload,
	    "Use UDP segmentation and receive offload for bulk data"),
	ROW("BUSY_POLL", "off", parse_switch, busy_poll,
	    "Poll the network card in each read of a UDP socket; untried on a real card"),
	ROW("SHM", "on", parse_switch, shm, "Reach peers on this host through shared memory"),
	ROW("SHM_DIR", NULL, parse_folder, shm_dir,
	    "A folder through which containers with separate networks on this host share memory"),
	ROW("CMA", "auto", parse_choice, cma,
	    "Copy long local messages once, by cross-memory attach: auto, on or off"),
	ROW("ALLOW_PTRACE", "off", parse_switch, allow_ptrace,
	    "Let this user's processes attach to this one, which cross-memory attach needs under "
	    "Yama"),
	ROW("HMEM", "auto", parse_choice, hmem,
	    "Take GPU memory: auto (if the program asks, and has loaded the driver), on or off"),
	ROW("ADOPT", "off", parse_switch, adopt,
	    "Move large, untouched registered regions onto memory that local peers can map"),
	ROW("VERIFY", "off", parse_switch, verify,
	    "Check every message and write from source buffer to destination buffer"),
	ROW("QUIET", "off", parse_switch, quiet, "Print no line for a fault that will end the job"),
	ROW("STATS", "off", parse_switch, stats, "Print an endpoint's counters when it closes"),
	{ { VIA_SETTING_PREFIX "REPORT_TO", NULL,
	    "Where `via run --report` learns what was sent; it sets this itself", true },
	  parse_collector,
	  FIELD(report_to) },
	ROW("PEER_TIMEOUT", "60", parse_timeout, peer_timeout_ns,
	    "Seconds of silence after which operations on a peer fail, or off"),
	ROW("YIELD", "auto", parse_choice, yield,
	    "Give the core away while polls find nothing: auto, on or off"),
	ROW("HELPER_CPU", "any", parse_cpu, helper_cpu, "The CPU that runs the progress thread"),
	ROW("UNEXPECTED_DATA", "256M", parse_amount, unexpected_data,
	    "Bytes of messages that may wait for a receive before senders keep the data"),
	ROW("UNEXPECTED_COUNT", "1M", parse_amount, unexpected_count,
	    "Datagrams that may wait for a receive, and completions that no post asked for"),
	ROW("MESSAGE_MEMORY", "auto", parse_memory, message_memory,
	    "The most memory for messages that wait beyond that; auto is an eighth of a rank's "
	    "share"),
	ROW("MAX_PEERS", "1M", parse_amount, max_peers, "Peers that an endpoint keeps state for"),
	ROW("MAX_HALF_OPEN", "64K", parse_amount, max_half_open,
	    "Peers that have made contact but not yet shown that they receive at their address"),
	ROW("MAX_STREAMS", "256", parse_quota, max_streams,
	    "TCP connections for bulk data that a process may have open, or off"),
	ROW("JOB_NONCE", NULL, parse_text, job_nonce,
	    "Public text that makes this job's key differ from others with the same secret"),
	ROW("FLOWS", "1", parse_flows, flows,
	    "TCP connections to each peer on one card, for bonds and for clouds that limit a flow"),
	{ { VIA_SETTING_PREFIX "JOB_KEY", NULL,
	    "A secret that encrypts and authenticates every frame", true },
	  parse_key,
	  FIELD(job_key) },
	ROW("JOB_KEY_FILE", NULL, parse_key_file, job_key, "A file that holds the job key"),
};

static const char *parameter_name(const struct via_setting *setting)
{
	return setting->variable + strlen(VIA_SETTING_PREFIX);
}

static void define_all(void)
{
	for (size_t i = 0; i < via_count_of(rows); i++) {
		const struct via_setting *setting = &rows[i].setting;

		fi_param_define(&via_provider, parameter_name(setting), FI_PARAM_STRING,
				"%s (default: %s)", setting->help,
				setting->fallback ? setting->fallback : "not set");
	}
}

void via_settings_define(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, define_all);
}

const struct via_setting *via_setting_at(size_t index)
{
	return index < via_count_of(rows) ? &rows[index].setting : NULL;
}

const char *via_setting_text(const struct via_setting *setting)
{
	char *text = NULL;

	/* fi_param_get logs the values that it reads, so a secret is read directly. */
	if (setting->secret)
		return getenv(setting->variable);
	via_settings_define();
	fi_param_get(&via_provider, parameter_name(setting), &text);
	return text ? text : setting->fallback;
}

static int load_row(const struct row *row, struct via_settings *settings,
		    char reason[VIA_REASON_MAX])
{
	const struct via_setting *setting = &row->setting;
	const char *given = via_setting_text(setting);
	const char *problem;
	size_t length;
	char *text;

	if (!given)
		return 0;
	length = trim(&given, strlen(given));
	/*
	 * A blank value means unset, except for the job key: an empty variable in a script must not
	 * switch encryption off.
	 */
	if (!length && row->offset != FIELD(job_key)) {
		if (!setting->fallback)
			return 0;
		given = setting->fallback;
		length = strlen(given);
	}
	text = strndup(given, length);
	if (!text) {
		snprintf(reason, VIA_REASON_MAX, "there is no memory to read %s",
			 setting->variable);
		return -ENOMEM;
	}
	problem = length < PATH_MAX ? row->parse(text, settings, (char *)settings + row->offset)
				    : "too long";
	if (problem)
		snprintf(reason, VIA_REASON_MAX, "%s=%.160s: %s", setting->variable,
			 setting->secret ? "(hidden)" : text, problem);
	explicit_bzero(text, length);
	free(text);
	return problem ? -EINVAL : 0;
}

/* The value of a switch that is off unless given, or `if_unclear` if the text is not understood. */
static bool is_on(const char *given, bool if_unclear)
{
	size_t length = given ? trim(&given, strlen(given)) : 0;
	char text[sizeof("disabled") + 1];
	bool on;

	if (!length)
		return false;
	snprintf(text, sizeof(text), "%.*s", (int)length, given);
	return parse_switch(text, NULL, &on) ? if_unclear : on;
}

int via_settings_load(struct via_settings *settings, char reason[VIA_REASON_MAX])
{
	int error = 0;

	memset(settings, 0, sizeof(*settings));
	/* The variable guards against wrong data, so a value that is not understood counts as set.
	 */
	settings->no_p2p = is_on(getenv("FI_HMEM_DISABLE_P2P"), true);
	for (size_t i = 0; !error && i < via_count_of(rows); i++)
		error = load_row(&rows[i], settings, reason);
	if (!error && *settings->job_nonce && !settings->job_key.size) {
		snprintf(reason, VIA_REASON_MAX,
			 "FI_VIA_JOB_NONCE is set, but no key; set FI_VIA_JOB_KEY_FILE too");
		return -EINVAL;
	}
	return error;
}

bool via_settings_quiet(void)
{
	const struct row *row = rows;

	while (row->offset != FIELD(quiet))
		row++;
	return is_on(via_setting_text(&row->setting), false);
}

bool via_setting_is_default(const struct via_setting *setting)
{
	const struct row *row = via_container_of(setting, struct row, setting);
	unsigned char *usual, *given;
	struct via_settings *both = calloc(2, sizeof(*both));
	char reason[VIA_REASON_MAX];
	bool same;

	if (!both)
		return false;
	usual = (unsigned char *)&both[0];
	given = (unsigned char *)&both[1];
	if (setting->fallback)
		row->parse(setting->fallback, &both[0], usual + row->offset);
	same = !load_row(row, &both[1], reason) && !memcmp(usual, given, sizeof(both[0]));
	explicit_bzero(both, 2 * sizeof(*both));
	free(both);
	return same;
}
