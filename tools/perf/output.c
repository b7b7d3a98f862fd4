/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: a table, JSON, and an SVG plot. */
#include <math.h>

#include "perf.h"

#define EMULATED "The CUDA driver is an emulator, so these timings mean nothing."

enum {
	PANEL_WIDTH = 420,
	PANEL_HEIGHT = 280,
	LEFT = 56,
	RIGHT = 16,
	TOP = 30,
	BOTTOM = 40,
	LEGEND = 28
};

const char *size_label(size_t size, char text[24])
{
	const char *unit = size && size % VIA_MIB == 0	 ? "M"
			   : size && size % VIA_KIB == 0 ? "K"
							 : "";

	snprintf(text, 24, "%zu%s", size / (*unit == 'M' ? VIA_MIB : *unit ? VIA_KIB : 1), unit);
	return text;
}

struct lead {
	double latency, rate;
};

/* The first provider's, over another. */
static bool lead_over(const struct sweep *sweep, size_t provider, enum operation operation,
		      size_t size, struct lead *lead)
{
	const struct result *first = &sweep->results[0][operation][size];
	const struct result *other = &sweep->results[provider][operation][size];

	if (!provider || !first->measured || first->median_us <= 0 || other->rate <= 0)
		return false;
	*lead = (struct lead){ other->median_us / first->median_us, first->rate / other->rate };
	return true;
}

static void print_row(const struct sweep *sweep, enum operation operation, size_t size)
{
	struct lead lead;
	char label[24];

	for (size_t i = 0; i < sweep->provider_count; i++) {
		const struct result *result = &sweep->results[i][operation][size];

		if (!result->measured)
			continue;
		printf("%-7s %7s  %-12s %10.2f %10.2f %10.2f %10.3f %9.3f",
		       operation_names[operation], size_label(sweep->sizes[size], label),
		       sweep->labels[i], result->median_us, result->p99_us, result->p999_us,
		       result->rate / 1e6, result->rate * (double)sweep->sizes[size] / 1e9);
		if (lead_over(sweep, i, operation, size, &lead))
			printf(" %11.2fx %9.2fx", lead.latency, lead.rate);
		putchar('\n');
	}
}

void perf_print_table(const struct sweep *sweep)
{
	printf("%s%-7s %7s  %-12s %10s %10s %10s %10s %9s%s%s\n", colour("\033[1m"), "", "bytes",
	       "provider", "median us", "99% us", "99.9% us", "million/s", "GB/s",
	       sweep->provider_count > 1 ? " latency lead  rate lead" : "", colour("\033[0m"));
	for (enum operation operation = 0; operation < OPERATIONS; operation++)
		for (size_t size = 0; size < sweep->size_count; size++)
			print_row(sweep, operation, size);
	if (sweep->provider_count > 1)
		printf("\nA lead is how many times faster %s is than that row's provider.\n",
		       sweep->labels[0]);
	if (sweep->emulated)
		puts("\n" EMULATED);
}

void perf_print_json(const struct sweep *sweep)
{
	const char *separator = "";

	fputs("{\"results\": [", stdout);
	for (size_t i = 0; i < sweep->provider_count * OPERATIONS * SIZES_MAX; i++) {
		size_t provider = i / SIZES_MAX / OPERATIONS,
		       operation = i / SIZES_MAX % OPERATIONS;
		const struct result *result = &sweep->results[provider][operation][i % SIZES_MAX];
		size_t size = sweep->sizes[i % SIZES_MAX];
		struct lead lead;

		if (!result->measured)
			continue;
		printf("%s\n  {\"provider\": ", separator);
		print_json_string(sweep->providers[provider]);
		printf(", \"memory\": \"%s\"", memory_names[sweep->memories[provider]]);
		printf(", \"operation\": \"%s\", \"bytes\": %zu, \"median_us\": %.3f, \"p99_us\": "
		       "%.3f, "
		       "\"p999_us\": %.3f, \"operations_per_s\": %.0f, \"bytes_per_s\": %.0f",
		       operation_names[operation], size, result->median_us, result->p99_us,
		       result->p999_us, result->rate, result->rate * (double)size);
		if (lead_over(sweep, provider, operation, i % SIZES_MAX, &lead))
			printf(", \"latency_lead\": %.4g, \"rate_lead\": %.4g", lead.latency,
			       lead.rate);
		putchar('}');
		separator = ",";
	}
	printf("\n], \"cpus_shared\": %s, \"emulated\": %s}\n",
	       sweep->cpus_shared ? "true" : "false", sweep->emulated ? "true" : "false");
}

/* Told apart with any colour vision. */
static const char *const inks[PROVIDERS_MAX] = { "#0072b2", "#d55e00", "#009e73", "#cc79a7",
						 "#e69f00", "#56b4e9", "#000000", "#999999" };

/* Latency on a logarithmic axis, or bandwidth on a linear one. */
struct panel {
	const struct sweep *sweep;
	enum operation operation;
	bool bandwidth;
	double low, high, step;
};

static double height_of(const struct panel *panel, size_t provider, size_t size)
{
	const struct result *result = &panel->sweep->results[provider][panel->operation][size];

	if (!result->measured)
		return NAN;
	return panel->bandwidth ? result->rate * (double)panel->sweep->sizes[size] / 1e9
				: log10(fmax(result->median_us, 0.001));
}

static double x_of(const struct panel *panel, size_t size)
{
	return LEFT + (PANEL_WIDTH - LEFT - RIGHT) * ((double)size + 0.5) /
			      (double)panel->sweep->size_count;
}

static double y_of(const struct panel *panel, double height)
{
	return TOP +
	       (PANEL_HEIGHT - TOP - BOTTOM) * (panel->high - height) / (panel->high - panel->low);
}

static void choose_axis(struct panel *panel)
{
	double low = INFINITY, high = -INFINITY;

	for (size_t i = 0; i < panel->sweep->provider_count * SIZES_MAX; i++) {
		low = fmin(low, height_of(panel, i / SIZES_MAX, i % SIZES_MAX));
		high = fmax(high, height_of(panel, i / SIZES_MAX, i % SIZES_MAX));
	}
	panel->step = panel->bandwidth && high > 0 ? pow(10, floor(log10(high) - 0.2)) : 1;
	if (panel->bandwidth && high / panel->step > 7)
		panel->step *= 2;
	panel->low = panel->bandwidth || isinf(low) ? 0 : floor(low);
	panel->high = fmax(ceil(high / panel->step) * panel->step, panel->low + panel->step);
}

static void draw_panel(struct panel *panel, FILE *out)
{
	const struct sweep *sweep = panel->sweep;
	char label[24];

	choose_axis(panel);
	fprintf(out, "<text x='%d' y='18' font-weight='bold'>%s: %s</text>\n", LEFT,
		operation_names[panel->operation],
		panel->bandwidth ? "bandwidth, GB/s" : "median latency, \u00b5s");
	for (int i = 0; i <= (int)lround((panel->high - panel->low) / panel->step); i++) {
		double height = panel->low + i * panel->step, y = y_of(panel, height);

		fprintf(out,
			"<path d='M%d %.1fH%d' stroke='#ddd'/><text x='%d' y='%.1f' "
			"text-anchor='end'>%g</text>\n",
			LEFT, y, PANEL_WIDTH - RIGHT, LEFT - 6, y + 4,
			panel->bandwidth ? height : pow(10, height));
	}
	for (size_t size = 0; size < sweep->size_count; size += sweep->size_count / 11 + 1)
		fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
			x_of(panel, size), PANEL_HEIGHT - BOTTOM + 16,
			size_label(sweep->sizes[size], label));
	fprintf(out, "<text x='%d' y='%d' text-anchor='middle'>bytes</text>\n",
		(PANEL_WIDTH + LEFT) / 2, PANEL_HEIGHT - 8);
	for (size_t provider = 0; provider < sweep->provider_count; provider++) {
		fprintf(out, "<polyline fill='none' stroke-width='2' stroke='%s' points='",
			inks[provider]);
		for (size_t size = 0; size < sweep->size_count; size++)
			if (!isnan(height_of(panel, provider, size)))
				fprintf(out, "%.1f,%.1f ", x_of(panel, size),
					y_of(panel, height_of(panel, provider, size)));
		fputs("'/>\n", out);
	}
}

void perf_plot(const struct sweep *sweep, FILE *out)
{
	int rows = 0, row = 0;

	for (enum operation operation = 0; operation < OPERATIONS; operation++)
		rows += sweep->operations[operation];
	fprintf(out,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
		"font-family='sans-serif' "
		"font-size='12'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
		2 * PANEL_WIDTH, LEGEND + rows * PANEL_HEIGHT);
	for (size_t i = 0; i < sweep->provider_count; i++)
		fprintf(out,
			"<text x='%zu' y='18' font-weight='bold' fill='%s'>\u2014 %.*s</text>\n",
			LEFT + 98 * i, inks[i], (int)strcspn(sweep->labels[i], "<>&"),
			sweep->labels[i]);
	if (sweep->emulated)
		fprintf(out, "<text x='%d' y='%d' fill='red'>" EMULATED "</text>\n", 2 * LEFT,
			LEGEND + 2 * TOP);
	for (enum operation operation = 0; operation < OPERATIONS;
	     row += sweep->operations[operation++]) {
		for (int column = 0; sweep->operations[operation] && column < 2; column++) {
			fprintf(out, "<g transform='translate(%d %d)'>\n", column * PANEL_WIDTH,
				LEGEND + row * PANEL_HEIGHT);
			draw_panel(&(struct panel){ .sweep = sweep,
						    .operation = operation,
						    .bandwidth = column },
				   out);
			fputs("</g>\n", out);
		}
	}
	fputs("</svg>\n", out);
}
