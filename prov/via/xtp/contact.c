/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long headers: first contact, and all that is said without a circuit. A first frame is delivered
 * at once only if it cannot be the replay of one that we have forgotten; otherwise its sender must
 * echo a cookie, for which we keep no state.
 *
 * Each side proves that it has the acceptor's ticket, by a hash of that and the opener's nonce. The
 * acceptor must too, since a stranger may have taken the port of an endpoint that has closed.
 */
#include <errno.h>
#include <via/buffer.h>

#include "xtp/circuit.h"

/* How old a first frame or a cookie may be: room for repeats, and for a clock that lags. */
#define RECENT_NS (10 * VIA_SECOND)

/* A cookie is its time of issue, in these units and bits, under a hash. */
enum { COOKIE_TIME_SHIFT = 16, COOKIE_TIME_BITS = 24 };
#define COOKIE_TIME_MASK ((UINT64_C(1) << COOKIE_TIME_BITS) - 1)

struct contact {
	struct xtp_long header; /* with the CRC cleared, as it was sealed */
	uint8_t greeting[VIA_GREETING_MAX];
	const uint8_t *body;
	size_t body_size;
	const struct via_origin *origin;
};

static size_t write_header(const struct via_xtp *xtp, struct xtp_long *header, uint8_t *to)
{
	header->version = XTP_VERSION;
	header->keyed = xtp_keyed(xtp);
	header->greeting_size = xtp->config.greeting_size;
	memcpy(to, header, sizeof(*header));
	via_copy(to + sizeof(*header), xtp->config.greeting, header->greeting_size);
	return sizeof(*header) + header->greeting_size;
}

/*
 * Masks the secret part of an opener's greeting with the ticket. The mask is an XOR, so a second
 * call removes it.
 */
static void mask(const struct via_xtp *xtp, uint8_t *greeting, uint64_t ticket, uint64_t nonce)
{
	for (size_t at = 0; ticket && at < xtp->config.secret_size; at += sizeof(uint64_t))
		via_store64(greeting + at,
			    via_load64(greeting + at) ^
				    via_ticket_proof(ticket, VIA_PROOF_MASK, nonce + at));
}

static size_t write_call(const struct via_xtp *xtp, struct xtp_long *header, uint64_t ticket,
			 uint8_t *to)
{
	size_t size;

	header->call_proof = via_ticket_proof(ticket, VIA_PROOF_CALL, header->from_nonce);
	size = write_header(xtp, header, to);
	mask(xtp, to + sizeof(*header), ticket, header->from_nonce);
	return size;
}

size_t xtp_write_long(const struct via_xtp_circuit *circuit, uint8_t *to)
{
	struct xtp_long header = {
		.type = circuit->state == XTP_OPENING ? XTP_OPEN : XTP_LONG,
		.detail = circuit->frame_ceiling,
		.from_nonce = circuit->nonce,
		.to_nonce = circuit->peer_nonce,
		.context = circuit->peer_context,
		.unanswered = circuit->unanswered,
		.listens = circuit->xtp->listens,
		.translated = circuit->translated,
		.from_id = circuit->id,
		.to_id = circuit->peer_id,
		.number = circuit->next_number,
		.opened_ns = circuit->opened_ns,
		.cookie = circuit->cookie,
	};

	if (header.type == XTP_OPEN)
		return write_call(circuit->xtp, &header, circuit->ticket, to);
	header.answer_proof = via_ticket_proof(circuit->ticket, VIA_PROOF_ANSWER, header.to_nonce);
	return write_header(circuit->xtp, &header, to);
}

static const struct via_batch *wrap(struct via_xtp *xtp, size_t length)
{
	uint32_t crc = via_crc(UINT32_MAX, xtp->scratch, length);

	memcpy(xtp->scratch + offsetof(struct xtp_long, crc), &crc, sizeof(crc));
	xtp->batch.lane = VIA_LANE_NORMAL;
	xtp->batch.frame_count = 1;
	xtp->batch.frames[0] = (struct via_batch_frame){ .iov_count = 1, .length = length };
	xtp->batch.iov[0] = (struct iovec){ xtp->scratch, length };
	return &xtp->batch;
}

const struct via_batch *via_xtp_datagram(struct via_xtp *xtp, uint64_t ticket,
					 const struct iovec *iov, size_t iov_count)
{
	struct xtp_long header = { .type = XTP_DATAGRAM, .from_nonce = xtp->datagram_nonce };
	size_t length = write_call(xtp, &header, ticket, xtp->scratch);

	if (xtp_keyed(xtp))
		return NULL;
	return wrap(xtp, length + via_gather(xtp->scratch + length, iov, iov_count));
}

/*
 * A reply is a bare header, no longer than the frame that it answers, so it is of no use for an
 * amplification attack.
 */
static void reply(struct via_xtp *xtp, const struct contact *contact, enum xtp_type type,
		  unsigned detail, uint64_t cookie)
{
	struct xtp_long header = { .type = type,
				   .version = XTP_VERSION,
				   .detail = detail,
				   .to_nonce = contact->header.from_nonce,
				   .to_id = contact->header.from_id,
				   .cookie = cookie };

	memcpy(xtp->scratch, &header, sizeof(header));
	xtp->config.callbacks->reply(xtp->config.owner, contact->origin, wrap(xtp, sizeof(header)));
}

static void refuse(struct via_xtp *xtp, const struct contact *contact, enum xtp_refusal refusal)
{
	reply(xtp, contact, XTP_REFUSE, refusal, 0);
}

static uint64_t make_cookie(const struct via_xtp *xtp, const struct contact *contact, uint64_t time)
{
	const uint64_t words[] = { contact->header.from_nonce,
				   via_address_key(&contact->origin->address),
				   contact->origin->link == VIA_LINK_TCP, time };

	return via_keyed_hash(xtp->config.seed, words, via_count_of(words)) << COOKIE_TIME_BITS |
	       (time & COOKIE_TIME_MASK);
}

static bool is_fresh(const struct via_xtp *xtp, const struct contact *contact, uint64_t time_ns)
{
	return time_ns <= xtp_wall_ns(xtp) && xtp_wall_ns(xtp) - time_ns < RECENT_NS &&
	       time_ns > xtp->tombstones_ns[via_hash(contact->header.from_nonce) % XTP_TOMBSTONES];
}

static bool has_cookie(const struct via_xtp *xtp, const struct contact *contact)
{
	uint64_t now = xtp_wall_ns(xtp) >> COOKIE_TIME_SHIFT, cookie = contact->header.cookie;
	uint64_t issued = now - ((now - cookie) & COOKIE_TIME_MASK);

	return cookie == make_cookie(xtp, contact, issued) &&
	       is_fresh(xtp, contact, issued << COOKIE_TIME_SHIFT);
}

/*
 * Under a job key, decrypts the contact's body into the scratch buffer. Returns false if it is not
 * authentic.
 */
static bool unseal(struct via_xtp *xtp, struct xtp_seal *seal, struct contact *contact)
{
	const uint8_t *tag = contact->body;

	if (!seal->cipher)
		return true;
	if (contact->body_size < XTP_TAG_SIZE)
		return false;
	contact->body = xtp->scratch;
	contact->body_size -= XTP_TAG_SIZE;
	return xtp_seal_decrypt(seal, contact->header.number, (const uint8_t *)contact,
				sizeof(contact->header) + contact->header.greeting_size, tag,
				contact->body_size, xtp->scratch);
}

static void challenge(struct via_xtp *xtp, const struct contact *contact)
{
	reply(xtp, contact, XTP_COOKIE, 0,
	      make_cookie(xtp, contact, xtp_wall_ns(xtp) >> COOKIE_TIME_SHIFT));
}

/*
 * Follows a peer to a new address. Such a peer misses our answers, and so soon sends long headers.
 * We move only for a frame that echoes our cookie and is the newest so far, so that nobody can
 * divert the circuit by replaying a frame from another address.
 */
static void follow(struct via_xtp_circuit *circuit, const struct contact *contact, bool newest)
{
	const struct via_xtp_callbacks *callbacks = circuit->xtp->config.callbacks;

	if (!callbacks->elsewhere || !callbacks->elsewhere(circuit->peer, contact->origin))
		return;
	if (!has_cookie(circuit->xtp, contact)) {
		challenge(circuit->xtp, contact);
	} else if (newest) {
		callbacks->moved(circuit->peer, contact->origin);
		via_xtp_rerouted(circuit);
	}
}

/*
 * The chunks are read before `follow` runs, since its challenge overwrites the scratch buffer,
 * which may hold the decrypted chunks.
 */
static void receive_body(struct via_xtp_circuit *circuit, const struct contact *contact)
{
	bool newest = contact->header.number > circuit->largest;

	circuit->ip_ns = circuit->xtp->now_ns;
	xtp_receive_chunks(circuit, contact->header.number, contact->body, contact->body_size);
	if (circuit->state < XTP_ENDED)
		follow(circuit, contact, newest);
}

static struct via_xtp_circuit *admit(struct via_xtp *xtp, struct contact *contact,
				     struct xtp_seal *opener, bool proven)
{
	const struct xtp_long *header = &contact->header;
	struct via_xtp_circuit *circuit = xtp_circuit_create(xtp);

	if (!circuit) {
		xtp_seal_clear(opener);
		return NULL;
	}
	mask(xtp, contact->greeting, xtp->config.ticket, header->from_nonce);
	circuit->opener = *opener;
	circuit->ticket = xtp->config.ticket;
	circuit->ip_ns = xtp->now_ns;
	circuit->state = XTP_ANSWERING;
	circuit->peer_nonce = header->from_nonce;
	circuit->peer_id = header->from_id & XTP_ID_MAX;
	circuit->opened_ns = header->opened_ns;
	circuit->peer_listens = header->listens;
	circuit->translated = header->translated;
	circuit->half_open = !proven;
	xtp->half_open += !proven;
	via_xtp_set_frame_size(circuit, header->detail);
	circuit->accepted = xtp_seal_init(&circuit->sealer, xtp->config.key, circuit->nonce,
					  circuit->peer_nonce) &&
			    via_table_put(&xtp->accepted, circuit->peer_nonce, circuit);
	if (circuit->accepted)
		circuit->peer = xtp->config.callbacks->accept(xtp->config.owner, contact->greeting,
							      header->greeting_size,
							      contact->origin, circuit);
	if (circuit->peer)
		return circuit;
	/* Nothing was delivered, so it needs no tombstone. */
	if (circuit->accepted)
		via_table_remove(&xtp->accepted, circuit->peer_nonce);
	circuit->accepted = false;
	xtp_circuit_destroy(circuit);
	return NULL;
}

static void receive_first(struct via_xtp *xtp, struct contact *contact)
{
	const struct xtp_long *header = &contact->header;
	bool proven = has_cookie(xtp, contact);
	struct via_xtp_circuit *circuit;
	struct xtp_seal opener;

	if (header->context != xtp->config.context) {
		uint16_t port = xtp->config.callbacks->locate(xtp->config.owner, header->context);

		if (port)
			reply(xtp, contact, XTP_REDIRECT, port, 0);
		else
			refuse(xtp, contact, XTP_REFUSE_CONTEXT);
	} else if (via_table_get(&xtp->retired_nonces, header->from_nonce)) {
		refuse(xtp, contact, XTP_REFUSE_UNKNOWN);
	} else if (xtp->time_wait_count >= XTP_TIME_WAIT_MAX) {
		/*
		 * Ending a TIME-WAIT early to make room could deliver that circuit's data twice. So
		 * drop this frame; the opener will retransmit it.
		 */
		return;
	} else if (!proven && (xtp_keyed(xtp) || xtp->half_open >= xtp->config.max_half_open ||
			       !is_fresh(xtp, contact, header->opened_ns))) {
		challenge(xtp, contact);
	} else if (!xtp_seal_init(&opener, xtp->config.key, header->from_nonce,
				  header->opened_ns)) {
		xtp->strays++;
	} else if (!unseal(xtp, &opener, contact)) {
		xtp_seal_clear(&opener);
		refuse(xtp, contact, XTP_REFUSE_KEY);
	} else if ((circuit = admit(xtp, contact, &opener, proven))) {
		xtp_receive_chunks(circuit, header->number, contact->body, contact->body_size);
	} else if (proven) {
		refuse(xtp, contact, XTP_REFUSE_FULL);
	} else {
		challenge(xtp, contact);
	}
}

static void receive_open(struct via_xtp *xtp, struct contact *contact)
{
	struct via_xtp_circuit *circuit = via_table_get(&xtp->accepted, contact->header.from_nonce);

	if (!circuit) {
		receive_first(xtp, contact);
	} else if (circuit->state >= XTP_ENDED) {
		/*
		 * Each retransmitted OPEN restarts TIME-WAIT, since an opener without a timeout may
		 * retry for ever.
		 */
		circuit->silence.elapsed_ns = 0;
		refuse(xtp, contact, XTP_REFUSE_UNKNOWN);
	} else if (unseal(xtp, &circuit->opener, contact)) {
		receive_body(circuit, contact);
	}
}

static bool take_answer(struct via_xtp_circuit *circuit, struct contact *contact)
{
	const struct xtp_long *header = &contact->header;
	struct via_xtp *xtp = circuit->xtp;

	if (header->answer_proof !=
		    via_ticket_proof(circuit->ticket, VIA_PROOF_ANSWER, circuit->nonce) ||
	    !xtp_seal_init(&circuit->opener, xtp->config.key, header->from_nonce, circuit->nonce) ||
	    !unseal(xtp, &circuit->opener, contact)) {
		xtp_seal_clear(&circuit->opener);
		return false;
	}
	circuit->state = XTP_OPEN_BOTH;
	circuit->peer_nonce = header->from_nonce;
	circuit->peer_id = header->from_id & XTP_ID_MAX;
	circuit->peer_listens = header->listens;
	circuit->translated |= header->translated;
	via_xtp_set_frame_size(circuit, header->detail);
	xtp->config.callbacks->answered(circuit->peer, contact->greeting, header->greeting_size,
					contact->origin);
	return true;
}

static void receive_known(struct via_xtp *xtp, struct via_xtp_circuit *circuit,
			  struct contact *contact)
{
	if (!circuit ||
	    (circuit->peer_nonce && circuit->peer_nonce != contact->header.from_nonce)) {
		refuse(xtp, contact, XTP_REFUSE_UNKNOWN);
		return;
	}
	if (circuit->state == XTP_OPENING ? !take_answer(circuit, contact)
					  : !unseal(xtp, &circuit->opener, contact))
		return;
	circuit->state = XTP_OPEN_BOTH;
	/* The peer probes because our frames do not reach it, so the answer is sent twice. */
	circuit->twice_due |= circuit->opener_heard_us && contact->header.unanswered;
	circuit->opener_heard_us = true;
	if (contact->header.unanswered && contact->header.number > circuit->largest)
		xtp->config.callbacks->route_failing(circuit->peer, "our answers do not reach it");
	xtp_circuit_proven(circuit);
	receive_body(circuit, contact);
}

static void receive_refusal(struct via_xtp_circuit *circuit, const struct xtp_long *header)
{
	if (circuit->state != XTP_OPENING) {
		if (header->detail != XTP_REFUSE_UNKNOWN)
			return;
		/*
		 * In two cases a refusal is only a hint, like an ICMP error. A NAT may have given
		 * the peer's port to another endpoint. And under a job key a refusal could be
		 * forged: it is not authenticated, since a stranger could then provoke one and test
		 * guesses of the key against it.
		 */
		if ((circuit->translated || xtp_keyed(circuit->xtp)) && !circuit->parting)
			via_xtp_port_closed(circuit, circuit->xtp->now_ns);
		else
			xtp_circuit_end(circuit, -ECONNRESET, "it has restarted, or closed");
	} else if (header->detail == XTP_REFUSE_VERSION) {
		xtp_circuit_end(
			circuit, -EPROTO,
			via_version_clash(circuit->xtp->clash, header->version, XTP_VERSION));
	} else if (header->detail == XTP_REFUSE_KEY) {
		xtp_circuit_end(circuit, -EKEYREJECTED,
				"its job key is not ours; give all hosts the same key or key file");
	} else if (header->detail == XTP_REFUSE_TICKET) {
		xtp_circuit_end(circuit, -EACCES, VIA_XTP_NO_TICKET);
	} else {
		xtp_circuit_end(circuit, -ECONNREFUSED,
				header->detail == XTP_REFUSE_CONTEXT ? "it has no such context"
				: header->detail == XTP_REFUSE_FULL  ? "it takes no more peers"
								     : "it has closed");
	}
}

/*
 * The peer answers each frame that we had in flight with a cookie. We act on the first, and ignore
 * the others for about half a round trip.
 */
static void receive_cookie(struct via_xtp_circuit *circuit, const struct contact *contact)
{
	struct via_xtp *xtp = circuit->xtp;

	if (xtp->now_ns < circuit->detour_ns)
		return;
	if (xtp->config.callbacks->challenged)
		xtp->config.callbacks->challenged(circuit->peer, contact->origin);
	circuit->cookie = contact->header.cookie;
	circuit->detour_ns = xtp->now_ns + xtp_congestion_patience(&circuit->congestion) / 2;
	if (circuit->state == XTP_OPENING)
		xtp_resend_all(circuit);
	via_xtp_introduce(circuit);
}

static void receive_redirect(struct via_xtp_circuit *circuit, const struct contact *contact)
{
	struct via_origin origin = *contact->origin;

	if (circuit->state != XTP_OPENING || circuit->redirected)
		return;
	circuit->redirected = true;
	via_address_set_port(&origin.address, contact->header.detail);
	circuit->xtp->config.callbacks->redirected(circuit->peer, &origin);
	xtp_resend_all(circuit);
}

static struct via_xtp_circuit *addressee(struct via_xtp *xtp, const struct xtp_long *header)
{
	struct via_xtp_circuit *circuit =
		header->to_id < xtp->id_count ? xtp->circuits[header->to_id] : NULL;

	return circuit && circuit->nonce == header->to_nonce && circuit->state < XTP_ENDED ? circuit
											   : NULL;
}

static bool parse(struct contact *contact, const uint8_t *frame, size_t length)
{
	struct xtp_long *header = &contact->header;
	uint32_t crc;

	if (length < sizeof(*header))
		return false;
	memcpy(header, frame, sizeof(*header));
	crc = header->crc;
	header->crc = 0;
	frame += sizeof(*header);
	length -= sizeof(*header);
	if (crc != via_crc(via_crc(UINT32_MAX, header, sizeof(*header)), frame, length))
		return false;
	if (header->version != XTP_VERSION)
		return true;
	if (header->greeting_size > via_min(length, VIA_GREETING_MAX))
		return false;
	via_copy(contact->greeting, frame, header->greeting_size);
	contact->body = frame + header->greeting_size;
	contact->body_size = length - header->greeting_size;
	return true;
}

/*
 * Handles an OPEN or a datagram. Both must prove our ticket, except a datagram to a multicast
 * group, whose address is public.
 */
static void receive_call(struct via_xtp *xtp, struct contact *contact)
{
	const struct xtp_long *header = &contact->header;
	bool to_group = header->type == XTP_DATAGRAM && contact->origin->to_group;
	uint64_t ticket = to_group ? 0 : xtp->config.ticket;

	if (header->call_proof != via_ticket_proof(ticket, VIA_PROOF_CALL, header->from_nonce)) {
		xtp->strays++;
		refuse(xtp, contact, XTP_REFUSE_TICKET);
	} else if (header->type == XTP_OPEN) {
		receive_open(xtp, contact);
	} else {
		mask(xtp, contact->greeting, ticket, header->from_nonce);
		xtp->config.callbacks->datagram(xtp->config.owner, contact->greeting,
						header->greeting_size, contact->body,
						contact->body_size, contact->origin);
	}
}

void xtp_receive_long(struct via_xtp *xtp, const uint8_t *frame, size_t length,
		      const struct via_origin *origin)
{
	struct contact contact = { .origin = origin };
	const struct xtp_long *header = &contact.header;
	struct via_xtp_circuit *circuit;
	bool foreign;

	if (!parse(&contact, frame, length)) {
		xtp->strays++;
		return;
	}
	circuit = addressee(xtp, header);
	foreign = header->version != XTP_VERSION;
	if (header->type == XTP_REFUSE && circuit) {
		receive_refusal(circuit, header);
	} else if (header->type == XTP_COOKIE && circuit && !foreign) {
		receive_cookie(circuit, &contact);
	} else if (header->type == XTP_REDIRECT && circuit && !foreign) {
		receive_redirect(circuit, &contact);
	} else if (foreign || header->keyed != xtp_keyed(xtp)) {
		xtp->strays++;
		if (header->type == XTP_OPEN)
			refuse(xtp, &contact, foreign ? XTP_REFUSE_VERSION : XTP_REFUSE_KEY);
	} else if (header->type == XTP_OPEN || (header->type == XTP_DATAGRAM && !header->keyed)) {
		receive_call(xtp, &contact);
	} else if (header->type == XTP_LONG) {
		receive_known(xtp, circuit, &contact);
	} else if (header->type == XTP_REFUSE && header->to_nonce == xtp->datagram_nonce &&
		   xtp->config.callbacks->datagram_refused) {
		xtp->config.callbacks->datagram_refused(xtp->config.owner, origin);
	} else {
		xtp->strays++;
	}
}
