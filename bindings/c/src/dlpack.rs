//! DLPack's tensor, and its conversion to specs and views. The header declares these types by hand,
//! so that a host's own `dlpack.h` can stand in for them.

use std::ffi::c_void;

use oplane::{DType, Dynamic, MAX_RANK, Spec, ViewBase, access::Access};

use crate::foreign::{Few, array, with_room};
use crate::status::{Failure, OPLANE_ERROR_DTYPE, OPLANE_ERROR_SHAPE, Result, ensure};

/// Where a tensor's memory is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDevice {
    /// 1 for the CPU, or 3 or 11 for the host memory that CUDA or ROCm has pinned.
    pub device_type: i32,
    /// Ignored.
    pub device_id: i32,
}

/// The type of a tensor's elements.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDataType {
    /// 0 signed, 1 unsigned, 2 float, 4 bfloat or 6 bool.
    pub code: u8,
    /// The width of an element.
    pub bits: u8,
    /// Must be 1.
    pub lanes: u16,
}

/// A borrowed tensor.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLTensor {
    /// With `byte_offset`, the element whose index is all zeros.
    pub data: *mut c_void,
    /// Where the memory is.
    pub device: DLDevice,
    /// The rank.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The length of each axis.
    pub shape: *mut i64,
    /// The stride of each axis in elements, or null for row-major order.
    pub strides: *mut i64,
    /// Added to `data`.
    pub byte_offset: u64,
}

/// `kDLCPU`, `kDLCUDAHost` and `kDLROCMHost`.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

impl DLDataType {
    pub(crate) fn of(dtype: DType) -> Self {
        let code = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            _ => 1,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    #[inline]
    pub(crate) fn to_dtype(self) -> Result<DType> {
        let Self { code, bits, lanes } = self;
        DType::ALL.iter().copied().rfind(|&dtype| Self::of(dtype) == self).ok_or_else(|| {
            let message = format!("oplane has no dtype of code {code}, {bits} bits, {lanes} lanes");
            Failure::new(OPLANE_ERROR_DTYPE, message)
        })
    }
}

impl DLTensor {
    /// # Safety
    /// `first` must be null or have `ndim` entries.
    unsafe fn per_axis<T: TryFrom<i64>>(&self, first: *const i64, name: &str) -> Result<Few<T>> {
        let rank = self.ndim as usize;
        let ndim = self.ndim;
        ensure!(rank <= MAX_RANK, OPLANE_ERROR_SHAPE, "ndim is {ndim}, expected 0 to {MAX_RANK}");
        let mut converted = with_room(rank)?;
        // SAFETY: the caller's contract.
        for (axis, &value) in unsafe { array(first, rank, name) }?.iter().enumerate() {
            converted.push(T::try_from(value).map_err(|_| {
                Failure::new(OPLANE_ERROR_SHAPE, format_args!("{name}[{axis}] cannot be {value}"))
            })?);
        }
        Ok(converted)
    }

    /// # Safety
    /// `shape` must be null or have `ndim` entries.
    pub(crate) unsafe fn lengths(&self) -> Result<Few<usize>> {
        // SAFETY: the caller's contract.
        unsafe { self.per_axis(self.shape, "shape") }
    }

    /// # Safety
    /// `shape` and `strides` must each be null or have `ndim` entries.
    pub(crate) unsafe fn spec(&self) -> Result<Spec> {
        let device = self.device.device_type;
        ensure!(
            HOST_DEVICES.contains(&device),
            OPLANE_ERROR_DEVICE,
            "the device type is {device}, expected kDLCPU or pinned host memory"
        );
        // SAFETY: the caller's contract.
        let (dtype, shape) = (self.dtype.to_dtype()?, unsafe { self.lengths() }?);
        if self.strides.is_null() {
            return Ok(Spec::new(dtype, shape)?);
        }
        // SAFETY: the caller's contract.
        Ok(Spec::strided(dtype, shape, unsafe { self.per_axis(self.strides, "strides") }?)?)
    }

    /// The address of the element whose index is all zeros. Null data stays null.
    pub(crate) fn first(&self) -> Result<*mut u8> {
        let offset = self.byte_offset;
        let fits = isize::try_from(offset).is_ok();
        ensure!(fits, OPLANE_ERROR_LAYOUT, "byte_offset cannot be {offset}");
        let offset = if self.data.is_null() { 0 } else { offset as usize };
        Ok(self.data.cast::<u8>().wrapping_add(offset))
    }

    /// # Safety
    /// As [`Self::spec`] and [`ViewBase::from_raw_parts`].
    pub(crate) unsafe fn view<'a, A: Access>(&self) -> Result<ViewBase<'a, Dynamic, A>> {
        // SAFETY: the caller's contract.
        Ok(unsafe { ViewBase::from_raw_parts(self.first()?, self.spec()?) }?)
    }
}

/// Converts each tensor. A failure names the one at fault by `role` and its index.
pub(crate) fn convert_each<T>(
    tensors: &[DLTensor],
    role: &str,
    convert: impl Fn(&DLTensor) -> Result<T>,
) -> Result<Few<T>> {
    let mut converted = with_room(tensors.len())?;
    for (index, tensor) in tensors.iter().enumerate() {
        let name = |failure: Failure| failure.within(format_args!("{role} {index}"));
        converted.push(convert(tensor).map_err(name)?);
    }
    Ok(converted)
}
