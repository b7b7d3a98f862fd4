/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads a key. A key file holds the key and nothing else; users keep such files across releases. */
#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/descriptor.h>
#include <via/key.h>

const char *via_key_from_text(struct via_key *key, const char *text, size_t size)
{
	while (size && isspace((unsigned char)text[size - 1]))
		size--;
	for (; size && isspace((unsigned char)*text); size--)
		text++;
	if (!size || size > VIA_KEY_MAX)
		return "a key has 1 to 256 bytes; `openssl rand -hex 32` makes one";
	memcpy(key->bytes, text, size);
	key->size = size;
	return NULL;
}

static const char *check_private(const struct stat *status)
{
	if (status->st_uid != geteuid())
		return "belongs to another user; use a key file of your own";
	if (status->st_mode & (S_IRWXG | S_IRWXO))
		return "open to other users; `chmod 600` it, or replace it if they may have read "
		       "it";
	return NULL;
}

/* Only a regular file will do: a pipe would give its key to the first of several readers only. */
const char *via_key_from_file(struct via_key *key, const char *path, bool must_be_private)
{
	const char *problem = "not a file that this user can read here; check its name, or copy it "
			      "to this host with `scp -p`";
	int fd = via_fd_lift(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
	char text[2 * VIA_KEY_MAX];
	struct stat status;
	ssize_t size = -1;

	if (fd < 0)
		return problem;
	if (!fstat(fd, &status) && S_ISREG(status.st_mode))
		size = read(fd, text, sizeof(text));
	close(fd);
	if (size >= 0)
		problem = must_be_private ? check_private(&status) : NULL;
	if (!problem)
		problem = via_key_from_text(key, text, status.st_size > size ? 0 : (size_t)size);
	explicit_bzero(text, sizeof(text));
	return problem;
}
