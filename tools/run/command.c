/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the words of a command that change which variables its ranks get. The launcher may stand
 * behind a wrapper such as `time`. What a script does is beyond our sight.
 */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "../identify.h"
#include "run.h"

/* The first word that names such a program, or else the NULL at the command's end. */
static char **find_program(char **command, const char *name)
{
	while (*command && !begins(basename(*command), name))
		command++;
	return command;
}

/* Launchers take -NAME, --NAME and -NAME=VALUE. */
static bool is_option(const char *word, const char *name)
{
	const char *at = word + strspn(word, "-");

	return at > word && strcspn(at, "=") == strlen(name) && begins(at, name);
}

static bool is_in_name(char letter)
{
	return isalnum((unsigned char)letter) || letter == '_';
}

/* Where a value ends within a line for a shell, or within srun's list of NAME=VALUE. */
static size_t value_length(const char *value)
{
	size_t length = strcspn(value, " \t\n;&|)'\"");

	for (size_t comma = 0; comma < length; comma++) {
		size_t end = comma + 1;

		while (is_in_name(value[end]))
			end++;
		if (value[comma] == ',' && value[end] == '=')
			return comma;
	}
	return length;
}

char *command_setting(char **command, const char *variable)
{
	const char *value = variable_text(variable);
	size_t length = strlen(variable);
	char *copy;

	for (char **word = command + 1; *word; word++) {
		for (const char *at = *word; (at = strstr(at, variable)); at++) {
			if (at > *word && is_in_name(at[-1]))
				continue;
			if (at[length] == '=')
				value = at + length + 1 + strspn(at + length + 1, "'\"");
			else if (!at[length] && word[1] &&
				 (is_option(word[-1], "genv") || is_option(word[-1], "env")))
				value = word[1];
		}
	}
	copy = joined(value, "", "");
	copy[value_length(copy)] = 0;
	return copy;
}

/* Whether the word after this one may be its value, if this is an option of srun's. */
static bool may_take_value(const char *word)
{
	return begins(word, "--") ? !strchr(word, '=') : *word == '-' && strlen(word) == 2;
}

bool command_drops_variables(char **command)
{
	const char *list = getenv("SRUN_EXPORT_ENV");
	char **word = find_program(command, "srun");
	bool among_options = true;

	if (!*word)
		return false;
	if (!list)
		list = getenv("SLURM_EXPORT_ENV");
	/* The program's own arguments go on until a colon. */
	while (*++word) {
		if (among_options && is_option(*word, "export"))
			list = strchr(*word, '=') ? strchr(*word, '=') + 1 : word[1];
		else if (!among_options || (**word != '-' && !may_take_value(word[-1])))
			among_options = !strcmp(*word, ":");
	}
	return list && strcasecmp(list, "ALL") != 0 && strncasecmp(list, "ALL,", 4) != 0 &&
	       !strcasestr(list, ",ALL");
}

/* How many of the following words belong to an option of Hydra's. */
static int count_values(char **option)
{
	static const char *const flags[] = { "genvnone", "genvall", "envnone",	    "envall",
					     "l",	 "v",	    "prepend-rank", "verbose" };

	for (size_t i = 0; i < via_count_of(flags); i++)
		if (is_option(*option, flags[i]))
			return 0;
	if (!option[1] || *option[1] == '-' || strchr(*option, '='))
		return 0;
	if (is_option(*option, "genv") || is_option(*option, "env"))
		return strchr(option[1], '=') || !option[2] ? 1 : 2;
	return 1;
}

/* Adds the names of the variables that put a rank of Hydra's on via to a list. */
static char *with_our_names(const char *list)
{
	static const char *const starts[] = { "FI_PROVIDER",
					      "FI_VIA_",
					      "MPIR_CVAR_CH4_NETMOD=",
					      "MPIR_CVAR_CH4_OFI_ENABLE_HMEM=",
					      "MPIR_CVAR_POSIX_POLL_FREQUENCY=",
					      "I_MPI_OFFLOAD" };
	char *names = joined(list, "", "");

	for (char **entry = environ; *entry; entry++) {
		for (size_t i = 0; i < via_count_of(starts); i++) {
			char *longer;

			if (!begins(*entry, starts[i]))
				continue;
			longer = joined(names, ",", *entry);
			longer[strlen(longer) - strlen(*entry) + strcspn(*entry, "=")] = 0;
			free(names);
			names = longer;
		}
	}
	return names;
}

/* Copies one option of Hydra's and its values, with our names added. Returns the copy's end. */
static char **copy_option(char **to, char **option, int values)
{
	bool global = is_option(*option, "genvnone") || is_option(*option, "genvlist");
	const char *attached = strchr(*option, '=');

	if (!global && !is_option(*option, "envnone") && !is_option(*option, "envlist"))
		return mempcpy(to, option, (1 + values) * sizeof(*option));
	*to++ = global ? "-genvlist" : "-envlist";
	*to++ = with_our_names(attached ? attached + 1 : values ? option[1] : "");
	return to;
}

char **command_pass_variables(char **command)
{
	char **launcher = find_program(command, "mpiexec"), **word, **copy, **to;
	bool among_options = true, chooses = false;
	const char *policy = getenv("HYDRA_ENV");
	size_t count = 0;

	if (!*launcher && !*(launcher = find_program(command, "mpirun")))
		launcher = find_program(command, "oshrun");
	if (!*launcher)
		return command;
	for (word = command; *word; word++, count++)
		chooses |= is_option(*word, "genvnone") || is_option(*word, "genvlist") ||
			   is_option(*word, "genvall");
	/* Each word becomes two at most, and HYDRA_ENV adds two. */
	copy = must_allocate((2 * count + 3) * sizeof(*copy));
	to = mempcpy(copy, command, (launcher + 1 - command) * sizeof(*copy));
	if (policy && strcmp(policy, "all") != 0 && !chooses && is_mpich_launcher(*launcher))
		to = copy_option(to, (char *[]){ "-genvnone", NULL }, 0);
	/* The first word that is no option is a program. Its arguments go on until a colon. */
	for (word = launcher + 1; *word; word++) {
		if (among_options && **word == '-') {
			int values = count_values(word);

			to = copy_option(to, word, values);
			word += values;
		} else {
			among_options = !strcmp(*word, ":");
			*to++ = *word;
		}
	}
	*to = NULL;
	return copy;
}
