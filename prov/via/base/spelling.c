/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds FI_VIA_* variables that name no setting, and suggests the setting that was meant. */
#include <stdio.h>
#include <strings.h>
#include <unistd.h>
#include <via/settings.h>

enum { NAME_MAX_COMPARED = 48, SUGGESTION_DISTANCE = 4, PART_MIN = 3 };

static size_t edit_distance(const char *a, const char *b)
{
	size_t row[NAME_MAX_COMPARED + 1], a_length = strlen(a);

	for (size_t i = 0; i <= a_length; i++)
		row[i] = i;
	for (; *b; b++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= a_length; i++) {
			size_t replaced = diagonal + !!strncasecmp(a + i - 1, b, 1);

			diagonal = row[i];
			row[i] = via_min(replaced, via_min(row[i], row[i - 1]) + 1);
		}
	}
	return row[a_length];
}

/*
 * The setting whose name is nearest, or NULL if none is near. A name that is part of a setting's,
 * such as TIMEOUT, counts as nearer than one with two typing errors.
 */
static const char *nearest(const char *name)
{
	const char *part = name + strlen(VIA_SETTING_PREFIX), *best = NULL;
	size_t least = via_min(SUGGESTION_DISTANCE, strlen(part) / 2) + 1;
	const struct via_setting *setting;

	for (size_t i = 0; (setting = via_setting_at(i)); i++) {
		size_t distance = edit_distance(name, setting->variable);

		if (strlen(part) >= PART_MIN && strcasestr(setting->variable, part))
			distance = via_min(distance, 1);
		if (distance < least) {
			least = distance;
			best = setting->variable;
		}
	}
	return best;
}

void via_settings_find_unknown(void (*found)(const char *what, const char *remedy))
{
	for (char **variable = environ; variable && *variable; variable++) {
		char name[NAME_MAX_COMPARED + 1], what[128], remedy[96];
		const char *meant;

		if (strncasecmp(*variable, VIA_SETTING_PREFIX, strlen(VIA_SETTING_PREFIX)) != 0)
			continue;
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(*variable, "="), *variable);
		meant = nearest(name);
		if (meant && !strcmp(name, meant))
			continue;
		snprintf(what, sizeof(what), "%s is no setting of via's, and has no effect", name);
		if (meant)
			snprintf(remedy, sizeof(remedy), "did you mean %s?", meant);
		found(what, meant ? remedy : "fi_via(7) lists the settings");
	}
}
