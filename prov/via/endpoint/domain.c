/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain's strands. */
#include "endpoint/domain.h"

#include <via/fork.h>
#include <via/log.h>
#include <via/system.h>

#include "core/helper.h"
#include "endpoint/device/chunk.h"
#include "endpoint/ep.h"
#include "shm_ext/mappable.h"

int via_domain_init(struct via_domain *domain, bool serialised, bool automatic)
{
	char reason[VIA_REASON_MAX];
	int error;

	*domain = (struct via_domain){ .automatic = automatic, .mutex = PTHREAD_MUTEX_INITIALIZER };
	via_list_init(&domain->strands);
	via_list_init(&domain->triggers);
	error = via_settings_load(&domain->settings, reason);
	if (error) {
		via_alert(reason, reason);
		return error;
	}
	if (*domain->settings.job_nonce)
		error = via_key_mix(&domain->settings.job_key, domain->settings.job_nonce);
	if (!error)
		error = via_random(&domain->key_salt, sizeof(domain->key_salt));
	if (error)
		return error;
	if (serialised) {
		domain->only_strand = via_strand_create(&via_eps_ops, true, automatic);
		if (!domain->only_strand)
			return -ENOMEM;
		via_list_append(&domain->strands, &domain->only_strand->domain_node);
	}
	via_domain_open_directory(domain);
	return 0;
}

void via_domain_open_directory(struct via_domain *domain)
{
	domain->directory = NULL;
	domain->directory_generation = via_fork_generation();
	if (domain->settings.shm &&
	    !via_mappable_allocate(sizeof(*domain->directory), &domain->directory_memory))
		domain->directory = via_mappable_start(domain->directory_memory);
}

uint64_t via_domain_directory_offset(const struct via_domain *domain)
{
	/* A forked child has only a private copy, and the offset means another thing in its arena.
	 */
	return domain->directory && domain->directory_generation == via_fork_generation()
		       ? via_mappable_offset(domain->directory_memory)
		       : 0;
}

void via_domain_set_key(struct via_domain *domain, const struct via_key *key)
{
	domain->settings.job_key = *key;
}

bool via_hmem_is_offered(const struct via_settings *settings)
{
	return settings->hmem != VIA_HMEM_OFF && via_driver_is_there(settings->hmem == VIA_HMEM_ON);
}

int via_domain_take_devices(struct via_domain *domain)
{
	domain->devices = via_hmem_is_offered(&domain->settings);
	if (domain->devices)
		via_chunks_hold();
	return domain->devices ? 0 : -ENODEV;
}

void via_domain_clear(struct via_domain *domain)
{
	if (domain->devices)
		via_chunks_release();
	via_strand_release(domain->only_strand);
	if (domain->directory)
		via_mappable_release(domain->directory_memory);
	explicit_bzero(&domain->settings.job_key, sizeof(domain->settings.job_key));
}

struct via_strand *via_domain_strand(struct via_domain *domain)
{
	struct via_strand *strand;

	pthread_mutex_lock(&domain->mutex);
	if (domain->only_strand)
		strand = via_strand_hold(domain->only_strand);
	else if ((strand = via_strand_create(&via_eps_ops, false, domain->automatic)))
		via_list_append(&domain->strands, &strand->domain_node);
	pthread_mutex_unlock(&domain->mutex);
	return strand;
}

void via_domain_drop_strand(struct via_domain *domain, struct via_strand *strand)
{
	pthread_mutex_lock(&domain->mutex);
	via_strand_release(strand);
	pthread_mutex_unlock(&domain->mutex);
}

static struct via_strand *root_of(struct via_strand *strand)
{
	while (strand->merged_into)
		strand = strand->merged_into;
	return strand;
}

/* Strands are always locked in the order of the domain's list, on which the older come first. */
static void join(struct via_domain *domain, struct via_strand *a, struct via_strand *b)
{
	struct via_strand *older = a, *younger;

	if (a == b)
		return;
	via_for_each_strand(strand, domain) {
		if (strand == a || strand == b) {
			older = strand == a ? a : b;
			break;
		}
	}
	younger = older == a ? b : a;
	via_helper_pause();
	pthread_mutex_lock(&older->mutex);
	pthread_mutex_lock(&younger->mutex);
	via_strand_merge(older, younger);
	via_list_remove(&younger->domain_node);
	pthread_mutex_unlock(&younger->mutex);
	pthread_mutex_unlock(&older->mutex);
	via_helper_resume();
}

void via_domain_join_strands(struct via_domain *domain, struct via_strand *a, struct via_strand *b)
{
	pthread_mutex_lock(&domain->mutex);
	join(domain, root_of(a), root_of(b));
	pthread_mutex_unlock(&domain->mutex);
}

int via_domain_unite(struct via_domain *domain)
{
	int error = 0;

	pthread_mutex_lock(&domain->mutex);
	via_for_each_strand(strand, domain) {
		if (!domain->only_strand)
			domain->only_strand = via_strand_hold(strand);
		join(domain, domain->only_strand, strand);
	}
	if (!domain->only_strand)
		error = -EINVAL;
	pthread_mutex_unlock(&domain->mutex);
	return error;
}

void via_domain_lock(struct via_domain *domain)
{
	pthread_mutex_lock(&domain->mutex);
	via_for_each_strand(strand, domain)
		via_enter_control(strand);
}

void via_domain_unlock(struct via_domain *domain)
{
	via_for_each_strand(strand, domain)
		via_leave_control(strand);
	pthread_mutex_unlock(&domain->mutex);
}
