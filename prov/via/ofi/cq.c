/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cq(3). */
#include "core/waiting.h"
#include "ofi/object.h"

static struct via_cq *core_of(struct fid_cq *cq)
{
	return &via_fid_cast(via_fid_cq, cq)->core;
}

/*
 * via_cq_read is inlined here, because an empty poll is so short that one more jump is measurable.
 */
__attribute__((flatten)) static ssize_t cq_read(struct fid_cq *cq, void *buffer, size_t count)
{
	return via_cq_read(core_of(cq), buffer, count, NULL);
}

static ssize_t cq_readfrom(struct fid_cq *cq, void *buffer, size_t count, fi_addr_t *sources)
{
	return via_cq_read(core_of(cq), buffer, count, sources);
}

static ssize_t timed_readfrom(struct fid_cq *cq, void *buffer, size_t count, fi_addr_t *sources)
{
	uint64_t start_ns = via_now_ns();
	ssize_t result = cq_readfrom(cq, buffer, count, sources);

	via_waiting_polled(start_ns, via_now_ns(), result != -FI_EAGAIN);
	return result;
}

static ssize_t timed_read(struct fid_cq *cq, void *buffer, size_t count)
{
	return timed_readfrom(cq, buffer, count, NULL);
}

static ssize_t cq_readerr(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
	const struct via_fid_fabric *fabric = via_fid_cast(via_fid_cq, cq)->domain->fabric;
	fi_addr_t source;
	ssize_t result = via_cq_read_error(core_of(cq), entry, via_fid_since_1_5(fabric), &source);

	/* Since 1.20 the entry ends with src_addr, which older headers lack. */
	if (result > 0 && !FI_VERSION_LT(fabric->fid.api_version, FI_VERSION(1, 20)))
		via_store64((char *)entry + offsetof(struct fi_cq_err_entry, err_data_size) +
				    sizeof(size_t),
			    source);
	return result;
}

/*
 * `condition` is ignored. Its threshold is only a hint, and callers disagree on whether to pass it
 * by value or by address.
 */
static ssize_t cq_sreadfrom(struct fid_cq *cq, void *buffer, size_t count, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	return via_cq_sread(core_of(cq), buffer, count, sources, timeout);
}

static ssize_t cq_sread(struct fid_cq *cq, void *buffer, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(cq, buffer, count, NULL, condition, timeout);
}

static int cq_signal(struct fid_cq *cq)
{
	via_cq_signal(core_of(cq));
	return 0;
}

static const char *cq_strerror(struct fid_cq *cq, int prov_errno, const void *err_data,
			       char *buffer, size_t size)
{
	return via_fid_describe_error(prov_errno, err_data, buffer, size);
}

static int cq_close(struct fid *fid)
{
	struct via_fid_cq *cq = via_fid_cast(via_fid_cq, fid);
	int result;

	if (!via_fid_object_may_close(&cq->object, &result))
		return result;
	via_cq_clear(&cq->core);
	via_domain_drop_strand(&cq->domain->core, cq->core.wait.strand);
	via_fid_object_clear(&cq->object);
	free(cq);
	return 0;
}

static struct fi_ops fid_ops = VIA_FID_OPS(cq_close, via_fid_no_bind, via_fid_wait_control);

#define CQ_OPS(read_call, readfrom_call)                                                           \
	{                                                                                          \
		.size = sizeof(struct fi_ops_cq), .read = (read_call),                             \
		.readfrom = (readfrom_call), .readerr = cq_readerr, .sread = cq_sread,             \
		.sreadfrom = cq_sreadfrom, .signal = cq_signal, .strerror = cq_strerror            \
	}

static struct fi_ops_cq cq_ops = CQ_OPS(cq_read, cq_readfrom);
static struct fi_ops_cq timed_ops = CQ_OPS(timed_read, timed_readfrom);

int via_fid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		    void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct via_strand *strand;
	struct via_fid_cq *cq;
	int error;

	if (!attr || attr->format >= via_count_of(entry_sizes) || attr->flags & FI_PEER)
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	cq = via_fid_allocate(sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &fid_ops },
				   via_waiting_is_timed() ? &timed_ops : &cq_ops };
	cq->domain = via_fid_cast(via_fid_domain, domain);
	via_fid_object_init(&cq->object, &cq->domain->object);
	via_fid_guard_against_forks(&cq->object, &cq->fid.fid, false);
	strand = via_domain_strand(&cq->domain->core);
	error = via_cq_init(&cq->core, strand, entry_sizes[attr->format],
			    via_max(attr->size, cq->domain->core.settings.unexpected_count),
			    attr->wait_obj, via_fid_wait_set_of(attr->wait_set));
	if (error || !strand) {
		cq_close(&cq->fid.fid);
		return error ? error : -FI_ENOMEM;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	*opened = &cq->fid;
	return 0;
}
