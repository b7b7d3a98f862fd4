/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_mr(3). */
#include "ofi/object.h"

/* 2.x's FI_MR_DMABUF, which changes the meaning of the attributes. */
#define REGISTER_DMABUF (UINT64_C(1) << 40)

static int mr_close(struct fid *fid)
{
	struct via_fid_mr *mr = via_fid_cast(via_fid_mr, fid);
	int result;

	if (!via_fid_object_may_close(&mr->object, &result))
		return result;
	via_region_close(&mr->core);
	via_fid_object_clear(&mr->object);
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct via_fid_counter *counter = via_fid_cast(via_fid_counter, other);
	struct via_fid_mr *mr = via_fid_cast(via_fid_mr, fid);
	int error;

	/* A region belongs to its whole domain, so binding it to an endpoint changes nothing. */
	if (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP ||
	    other->fclass == FI_CLASS_RX_CTX || other->fclass == FI_CLASS_TX_CTX)
		return 0;
	if (other->fclass != FI_CLASS_CNTR || mr->core.counter ||
	    &counter->domain->object != mr->object.parent)
		return -FI_EINVAL;
	if (flags & ~FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	error = via_fid_object_use(&mr->object, &counter->object);
	return error ? error : via_region_bind(&mr->core, &counter->core);
}

static int give_raw_key(const struct via_fid_mr *mr, struct fi_mr_raw_attr *attr)
{
	size_t room = *attr->key_size;

	*attr->key_size = sizeof(mr->fid.key);
	if (room < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	*attr->base_addr = mr->core.segment.start;
	memcpy(attr->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	if (command == FI_GET_RAW_MR)
		return argument ? give_raw_key(via_fid_cast(via_fid_mr, fid), argument)
				: -FI_EINVAL;
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = VIA_FID_OPS(mr_close, mr_bind, mr_control);

static int finish(struct via_fid_domain *domain, struct via_fid_mr *mr, void *context, int error)
{
	if (error) {
		free(mr);
		return error;
	}
	mr->fid = (struct fid_mr){ { FI_CLASS_MR, context, &fid_ops }, mr, mr->core.segment.key };
	via_fid_object_init(&mr->object, &domain->object);
	return 0;
}

int via_fid_mr_allocate(struct via_fid_domain *domain, size_t size, int device,
			struct via_fid_mr **made)
{
	struct via_fid_mr *mr = calloc(1, sizeof(*mr));
	int error;

	if (!mr)
		return -FI_ENOMEM;
	error = finish(
		domain, mr, NULL,
		via_region_allocate(&mr->core, &domain->core, size, device, domain->region_flags));
	if (!error)
		*made = mr;
	return error;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **made,
		   void *context)
{
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	struct via_fid_mr *mr = calloc(1, sizeof(*mr));
	unsigned rights = (access & FI_REMOTE_READ ? VIA_RIGHT_READ : 0) |
			  (access & FI_REMOTE_WRITE ? VIA_RIGHT_WRITE : 0);
	struct via_buffer memory;
	int error;

	if (!mr)
		return -FI_ENOMEM;
	if (offset || !via_buffer_set(&memory, iov, count))
		error = -FI_EINVAL;
	else
		error = via_region_register(&mr->core, &domain->core, &memory, key, rights,
					    domain->region_flags);
	error = finish(domain, mr, context, error == -ENOKEY ? -FI_ENOKEY : error);
	if (error)
		return error;
	*made = &mr->fid;
	if (domain->registration_eq)
		via_eq_post(&domain->registration_eq->core, FI_MR_COMPLETE,
			    &(struct fi_eq_entry){ &mr->fid.fid, context, 0 },
			    sizeof(struct fi_eq_entry), NULL, 0);
	return 0;
}

static int mr_reg(struct fid *fid, const void *start, size_t size, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	return mr_regv(fid, &(struct iovec){ (void *)start, size }, 1, access, offset, key, flags,
		       mr, context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	const struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	const struct via_key *key = &domain->core.settings.job_key;

	if (!attr || flags & REGISTER_DMABUF)
		return attr ? -FI_EBADFLAGS : -FI_EINVAL;
	/*
	 * via asks the CUDA driver where memory lies, so `iface` serves only to refuse the memory
	 * of other kinds of device.
	 */
	if (domain->core.devices &&
	    !FI_VERSION_LT(domain->fabric->fid.api_version, FI_VERSION(1, 9)) &&
	    attr->iface != FI_HMEM_SYSTEM && attr->iface != FI_HMEM_CUDA)
		return -FI_ENOSYS;
	/*
	 * In via an authorization key protects endpoints, and not regions. Refuse a different key,
	 * so that the caller does not believe that it protects the region.
	 */
	if (via_fid_since_1_5(domain->fabric) && attr->auth_key_size && attr->auth_key &&
	    (attr->auth_key_size != key->size ||
	     memcmp(attr->auth_key, key->bytes, key->size) != 0))
		return -FI_EKEYREJECTED;
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr via_fid_registration_ops = {
	.size = sizeof(via_fid_registration_ops),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
