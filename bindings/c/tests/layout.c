// Compiles only if the header's own DLTensor and DLPack's agree, and no struct ends in padding.
#include <oplane.h>

#define ASSERT(name, condition) typedef char name[(condition) ? 1 : -1]
#define ENDS_WITH(type, field) \
  ASSERT(type##_has_no_tail, offsetof(type, field) + sizeof(((type *)0)->field) == sizeof(type))

enum { WORD = sizeof(void *) };
ASSERT(device_at, offsetof(DLTensor, device) == WORD && offsetof(DLDevice, device_id) == 4);
ASSERT(ndim_at, offsetof(DLTensor, ndim) == WORD + 8);
ASSERT(dtype_at, offsetof(DLTensor, dtype) == WORD + 12);
ASSERT(dtype_fields_at, offsetof(DLDataType, bits) == 1 && offsetof(DLDataType, lanes) == 2);
ASSERT(shape_at, offsetof(DLTensor, shape) == WORD + 16);
ASSERT(strides_at, offsetof(DLTensor, strides) == 2 * WORD + 16);
ASSERT(codes, kDLCPU == 1 && kDLInt == 0 && kDLUInt == 1 && kDLFloat == 2 && kDLBfloat == 4);
ENDS_WITH(DLTensor, byte_offset);

ENDS_WITH(OplanePadAttrs, mode);
ENDS_WITH(OplaneConcatAttrs, axis);
ENDS_WITH(OplaneSplitAttrs, sizes);
ENDS_WITH(OplaneTransposeAttrs, perm);
ENDS_WITH(OplanePoolAttrs, indices);
ENDS_WITH(OplaneAdaptivePoolAttrs, sizes);
ENDS_WITH(OplanePlanOptions, pool);
ENDS_WITH(OplaneRunOptions, flags);
