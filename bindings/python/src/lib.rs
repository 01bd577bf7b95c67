//! The native module of the `oplane` Python package.

mod args;
mod arguments;
mod array;
mod call;
mod dlpack;
mod dtype;
mod error;
mod fuse;
mod openmp;
mod operands;
mod ops;
mod remembered;
mod run;
mod threads;
mod trace;

use pyo3::prelude::*;

/// The instruction set in use: "scalar", "portable", "avx2" or "avx512".
///
/// It is the best that the machine has, unless the environment variable ``OPLANE_TIER`` caps it.
#[pyfunction]
fn tier() -> PyResult<String> {
    Ok(oplane::Context::new().tier().map_err(error::raise)?.to_string())
}

// Reading an array's header, and forking safely beside `threads`, both rely on the GIL.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::ops::movement::{
        cast, cast_backward, concat, concat_backward, pad, pad_backward, split, split_backward,
        transpose, transpose_backward,
    };
    #[pymodule_export]
    use crate::ops::norm::{
        group_norm, group_norm_backward, layer_norm, layer_norm_backward, log_softmax,
        log_softmax_backward, rms_norm, rms_norm_backward, softmax, softmax_backward,
    };
    #[pymodule_export]
    use crate::ops::pool::{
        adaptive_avg_pool, adaptive_avg_pool_backward, adaptive_max_pool,
        adaptive_max_pool_backward, avg_pool, avg_pool_backward, global_avg_pool,
        global_avg_pool_backward, global_max_pool, global_max_pool_backward, max_pool,
        max_pool_backward,
    };
    #[pymodule_export]
    use crate::ops::sample::{gather, gather_backward, resize, resize_backward};
    #[pymodule_export]
    use crate::{fuse::fuse, threads::get_num_threads, threads::set_num_threads, tier};

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // The package's own Python uses these, and they stay out of `__all__`.
        module.setattr("_as_array", wrap_pyfunction!(crate::array::_as_array, module)?)?;
        module.setattr("_fuse_beside", wrap_pyfunction!(crate::fuse::_fuse_beside, module)?)?;
        module.setattr("_from_torch", wrap_pyfunction!(crate::dlpack::_from_torch, module)?)?;
        module.setattr("_view", wrap_pyfunction!(crate::trace::_view, module)?)?;
        module.setattr("Fused", module.py().get_type::<crate::fuse::Fused>())?;
        crate::ops::elementwise::add_functions(module)?;
        crate::ops::reduce::add_functions(module)
    }
}
