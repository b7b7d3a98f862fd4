/* SPDX-License-Identifier: BSD-2-Clause */
/* Parses sizes and durations. strtod would follow the application's locale, and take "nan". */
#include <ctype.h>
#include <strings.h>
#include <via/quantity.h>

struct unit {
	const char *spellings[5];
	uint64_t factor;
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* The factor of the unit that is all of `text`, or 0. */
static uint64_t factor_of(const char *text, const struct unit *unit)
{
	for (; unit->factor; unit++) {
		for (size_t i = 0; i < via_count_of(unit->spellings) && unit->spellings[i]; i++) {
			size_t length = strlen(unit->spellings[i]);

			if (!strncasecmp(text, unit->spellings[i], length) &&
			    !*skip_spaces(text + length))
				return unit->factor;
		}
	}
	return 0;
}

static bool parse(const char *text, const struct unit *units, uint64_t *result)
{
	uint64_t digits = 0, divisor = 1;
	bool any = false, fraction = false;
	unsigned __int128 value;
	uint64_t factor;

	for (text = skip_spaces(text);; text++) {
		if (*text == '.' && !fraction) {
			fraction = true;
			continue;
		}
		if (!isdigit((unsigned char)*text))
			break;
		if (__builtin_mul_overflow(digits, 10, &digits) ||
		    __builtin_add_overflow(digits, *text - '0', &digits) ||
		    __builtin_mul_overflow(divisor, fraction ? 10 : 1, &divisor))
			return false;
		any = true;
	}
	factor = factor_of(skip_spaces(text), units);
	value = (unsigned __int128)digits * factor;
	if (!any || !factor || value / divisor > UINT64_MAX)
		return false;
	*result = (uint64_t)(value / divisor);
	return true;
}

bool via_parse_size(const char *text, uint64_t *size)
{
	static const struct unit units[] = {
		{ { "", "b" }, 1 },
		{ { "k", "kb", "ki", "kib" }, UINT64_C(1) << 10 },
		{ { "m", "mb", "mi", "mib" }, UINT64_C(1) << 20 },
		{ { "g", "gb", "gi", "gib" }, UINT64_C(1) << 30 },
		{ { "t", "tb", "ti", "tib" }, UINT64_C(1) << 40 },
		{ { NULL }, 0 },
	};

	return parse(text, units, size);
}

bool via_parse_duration(const char *text, uint64_t *duration_ns)
{
	static const struct unit units[] = {
		{ { "us" }, VIA_MICROSECOND },
		{ { "ms" }, VIA_MILLISECOND },
		{ { "", "s", "sec", "second", "seconds" }, VIA_SECOND },
		{ { "m", "min", "minute", "minutes" }, 60 * VIA_SECOND },
		{ { "h", "hour", "hours" }, 3600 * VIA_SECOND },
		{ { NULL }, 0 },
	};

	return parse(text, units, duration_ns);
}
