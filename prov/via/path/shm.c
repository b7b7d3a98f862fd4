/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory path: what an endpoint is called there, and the calls that come back from it.
 */
#include <stdio.h>
#include <via/log.h>

#include "endpoint/rx.h"

static const char *name_for(char name[VIA_SHM_NAME_MAX], const union via_address *address,
			    unsigned number)
{
	char text[VIA_ADDRESS_TEXT_MAX];

	snprintf(name, VIA_SHM_NAME_MAX, "via/%s/%u", via_address_format(address, text), number);
	return name;
}

static void *accept_peer(void *owner, const void *greeting, size_t size, struct via_shm_pair *pair)
{
	struct via_peer *peer = via_peer_admit(owner, greeting, size, NULL);

	if (peer)
		peer->pair = pair;
	return peer;
}

static void answered(void *peer, const void *greeting, size_t size)
{
	via_peer_greeted(peer, greeting, size);
}

/*
 * A peer that cannot share memory with us can still be reached as if it were on another host. If
 * its key is the reason, the network says so.
 */
static void ended(void *pointer, int error, const char *cause)
{
	struct via_peer *peer = pointer;

	if (peer->answered || error == -EPROTO || error == -ECONNRESET) {
		via_tx_collect(peer);
		via_peer_end(peer, -error, cause);
		return;
	}
	via_info("shared memory with a local peer failed (%s); trying the network", cause);
	peer->rerouting = true;
	via_peer_make_busy(peer);
}

static const struct via_shm_callbacks callbacks = { accept_peer, answered,     via_rx_deliver,
						    ended,	 via_rx_place, via_rx_placed };

int via_local_open(struct via_ep *ep)
{
	union via_address address = ep->bound;
	char name[VIA_SHM_NAME_MAX];

	via_address_set_port(&address, via_address_port(&ep->greeting.name));
	return via_shm_open(&(struct via_shm_config){ &callbacks, ep,
						      name_for(name, &address, ep->greeting.ep),
						      &ep->greeting, sizeof(ep->greeting),
						      ep->domain->settings.cma, &ep->key },
			    &ep->shm);
}

/* If we already have a peer there under another address, *peer becomes that one. */
int via_local_dial(struct via_ep *ep, struct via_peer **peer)
{
	const union via_address *address = &(*peer)->sender->reached;
	union via_address bindings[] = { *address, via_address_wildcard(address) };
	int error = -ECONNREFUSED;
	char name[VIA_SHM_NAME_MAX];
	struct via_shm_pair *pair;

	if (!ep->shm || via_address_is_multicast(address) || !via_address_is_local(address))
		return error;
	for (size_t i = 0; i < via_count_of(bindings) && error == -ECONNREFUSED; i++)
		error = via_shm_connect(ep->shm, name_for(name, &bindings[i], (*peer)->number),
					*peer, &pair);
	if (!error)
		(*peer)->pair = pair;
	else if (error == -EISCONN && !((struct via_peer *)pair->peer)->ended)
		*peer = pair->peer;
	else {
		via_info("no shared memory with %s (%s); trying the network", name,
			 strerror(-error));
		return error;
	}
	return 0;
}
