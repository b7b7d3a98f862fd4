/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * `via run --key`. Launchers send the environment to other hosts over plain TCP, so it must hold no
 * secret. It holds the name of a private file of the user's, and a nonce. Each rank derives the
 * job's key from the two.
 */
#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/key.h>
#include <via/system.h>

#include "run.h"

enum { RANDOM_BYTES = 32, RANDOM_DIGITS = 2 * RANDOM_BYTES };

bool key_is_set(void)
{
	return getenv(KEY_VARIABLE) || getenv(KEY_FILE_VARIABLE);
}

static void random_digits(char text[RANDOM_DIGITS + 1])
{
	uint8_t bytes[RANDOM_BYTES];
	int error = via_random(bytes, sizeof(bytes));

	if (error)
		die(EXIT_PROBLEM, "cannot make a key: %s", strerror(-error));
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

/*
 * The file gets its name only once it is complete, and link() replaces nothing, on NFS either. So
 * jobs that start at once all take the key of the first.
 */
static void create(const char *path)
{
	char *draft = joined(path, ".", "XXXXXX"), text[RANDOM_DIGITS + 1];
	int fd, error = 0;

	random_digits(text);
	if ((fd = mkstemp(draft)) < 0)
		die(EXIT_PROBLEM, "cannot make %s: %s; name a key file in " KEY_FILE_VARIABLE, path,
		    strerror(errno));
	if (dprintf(fd, "%s\n", text) < 0 || fsync(fd) || link(draft, path))
		error = errno;
	close(fd);
	unlink(draft);
	free(draft);
	if (error && error != EEXIST)
		die(EXIT_PROBLEM, "cannot make %s: %s; name a key file in " KEY_FILE_VARIABLE, path,
		    strerror(error));
}

/* The name of ~/.via/key, which exists afterwards. */
static char *default_file(void)
{
	const char *home = variable_text("HOME");
	const struct passwd *user = *home ? NULL : getpwuid(geteuid());
	char *folder, *path;

	if (!*home && !user)
		die(EXIT_PROBLEM, "--key needs HOME, or a key file in " KEY_FILE_VARIABLE);
	folder = joined(user ? user->pw_dir : home, "/", ".via");
	path = joined(folder, "/", "key");
	if (access(path, F_OK)) {
		mkdir(folder, S_IRWXU);
		create(path);
	}
	free(folder);
	return path;
}

void key_prepare(void)
{
	const char *given = getenv(KEY_FILE_VARIABLE), *problem;
	char nonce[RANDOM_DIGITS + 1], folder[PATH_MAX] = "", *name, *path;
	struct via_key key;

	if (getenv(KEY_VARIABLE))
		die(EXIT_USAGE, KEY_VARIABLE " is set already; unset it, or leave out --key");
	name = given ? joined(given, "", "") : default_file();
	if ((problem = via_key_from_file(&key, name, true)))
		die(EXIT_PROBLEM, "%s: %s", name, problem);
	explicit_bzero(&key, sizeof(key));
	/* Ranks may start in another folder. Links stay, since their targets may differ by host. */
	if (*name != '/' && !getcwd(folder, sizeof(folder)))
		die(EXIT_PROBLEM, "cannot find the working folder: %s", strerror(errno));
	path = joined(folder, "/", name);
	must_set(KEY_FILE_VARIABLE, path);
	random_digits(nonce);
	must_set(NONCE_VARIABLE, nonce);
	free(name);
	free(path);
}
