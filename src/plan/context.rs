//! The choices that turn a call into a plan: backend, device, tier and threads.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;

use smallvec::SmallVec;

use super::{Plan, PlanParts, RunOptions, Subject};
use crate::backend::{CPU, Kernel, Miss, REFERENCE, Registry, Request};
use crate::error::{Error, Result, ensure, error};
use crate::kernels::simd::Tier;
use crate::memory::try_zeros;
use crate::ops::{Definition, Operator, Pass};
use crate::tensor::{Output, RawView, Spec, Specs, View};
use crate::work::Executor;
use crate::{cpu, reference};

/// Plans and runs operators on one backend. Clones keep every setting.
#[derive(Clone, Default)]
pub struct Context {
    /// `None` stands for [`Registry::new`], which the built-in backend can do without.
    registry: Option<Arc<Registry>>,
    backend: Option<Arc<str>>,
    strict: bool,
    device: usize,
    tier: Option<Tier>,
    pub(crate) executor: Option<Arc<dyn Executor>>,
}

/// Configures a [`Context`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder(Context);

impl ContextBuilder {
    /// Looks kernels up in `registry`, in place of [`Registry::new`].
    pub fn registry(self, registry: impl Into<Arc<Registry>>) -> Self {
        Self(Context { registry: Some(registry.into()), ..self.0 })
    }

    /// Asks this backend first. The default is [`CPU`].
    pub fn backend(self, name: &str) -> Self {
        Self(Context { backend: Some(name.into()), ..self.0 })
    }

    /// Refuses a call that the named backend has no kernel for, where the default is to fall back to
    /// the built-in one.
    pub fn strict(self, strict: bool) -> Self {
        Self(Context { strict, ..self.0 })
    }

    /// Sets the device index that candidates see. The default is 0, and the built-in backend ignores it.
    pub fn device(self, device: usize) -> Self {
        Self(Context { device, ..self.0 })
    }

    /// Uses no tier above `cap`.
    pub fn tier(self, cap: Tier) -> Self {
        Self(Context { tier: Some(cap), ..self.0 })
    }

    /// Spreads large calls over the executor's threads. The results do not change.
    pub fn executor(self, executor: impl Executor + 'static) -> Self {
        Self(Context { executor: Some(Arc::new(executor)), ..self.0 })
    }

    /// Makes the context.
    pub fn build(self) -> Context {
        let Self(mut context) = self;
        if context.backend() != CPU {
            context.registry.get_or_insert_default();
        }
        context
    }
}

impl Registry {
    /// A registry that holds the [`CPU`] and [`REFERENCE`] backends.
    pub fn new() -> Self {
        let mut registry = Self::empty();
        registry.register_all(CPU, true, cpu::variants(), cpu::plan);
        registry.register_all(REFERENCE, false, cpu::variants(), reference::plan);
        registry
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// The built-in backend, on the calling thread, at the best tier. It costs nothing to make.
    pub const fn new() -> Self {
        Self { registry: None, backend: None, strict: false, device: 0, tier: None, executor: None }
    }

    /// The scalar [`REFERENCE`] backend, to test against.
    pub fn reference() -> Self {
        Self::builder().backend(REFERENCE).strict(true).build()
    }

    /// Starts from the settings of [`Self::new`].
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The backend that is asked first.
    pub fn backend(&self) -> &str {
        self.backend.as_deref().unwrap_or(CPU)
    }

    /// The device index that candidates see.
    pub fn device(&self) -> usize {
        self.device
    }

    /// The best tier that the machine has, and that this context and `OPLANE_TIER` allow.
    ///
    /// # Errors
    /// If `OPLANE_TIER` is set and names no tier. Every call then fails the same way.
    #[inline]
    pub fn tier(&self) -> Result<Tier> {
        let allowed = cpu::allowed_tier()?;
        Ok(self.tier.map_or(allowed, |cap| cap.min(allowed)))
    }

    /// Validates a call and chooses its kernel.
    ///
    /// # Errors
    /// If the specs do not suit the operator, if the backend is unknown, or if no kernel accepts. A
    /// missing dtype pair lists the pairs that there are.
    pub fn plan(&self, op: &impl Operator, inputs: &[Spec], outputs: &[Spec]) -> Result<Plan> {
        self.plan_copied(op.erase(), Specs::Planned(inputs), Specs::Planned(outputs))
    }

    fn plan_copied(
        &self,
        op: Arc<dyn Definition>,
        inputs: Specs<'_>,
        outputs: Specs<'_>,
    ) -> Result<Plan> {
        let copy = |specs: Specs<'_>| specs.to_vec().map_err(|error| error.within(op.id()));
        let (inputs, outputs) = (copy(inputs)?, copy(outputs)?);
        self.plan_shared(op, inputs, outputs)
    }

    pub(crate) fn plan_shared(
        &self,
        op: Arc<dyn Definition>,
        inputs: Vec<Spec>,
        outputs: Vec<Spec>,
    ) -> Result<Plan> {
        let id = op.id();
        let chosen = op.check(Specs::Planned(&inputs), Specs::Planned(&outputs)).and_then(|()| {
            outputs.iter().try_for_each(Spec::check_no_self_overlap)?;
            self.choose_kernel(&Request {
                op: &op,
                inputs: &inputs,
                outputs: &outputs,
                device: self.device,
                tier: self.tier()?,
                threads: self.threads(),
            })
        });
        let (backend, kernel) = chosen.map_err(|error| error.within(id))?;
        let (backend, scratch_bytes) = (backend.into(), kernel.scratch_bytes());
        let (subject, executor) = (Subject::Operator(op), self.executor.clone());
        Ok(Plan(Arc::new(PlanParts {
            id,
            subject,
            inputs,
            outputs,
            backend,
            scratch_bytes,
            kernel,
            executor,
        })))
    }

    pub(crate) fn threads(&self) -> usize {
        self.executor.as_ref().map_or(1, |executor| executor.threads().max(1))
    }

    fn choose_kernel(&self, request: &Request<'_>) -> Result<(&str, Box<dyn Kernel>)> {
        let Some(registry) = &self.registry else {
            return cpu::plan(request).map(|kernel| (CPU, kernel));
        };
        let backend = self.backend();
        let Miss { error, declined } = match registry.plan(backend, request) {
            Ok(kernel) => return Ok((backend, kernel)),
            Err(miss) => miss,
        };
        let known = registry.has_backend(backend);
        ensure!(known, Backend, "no backend is registered under the name {backend:?}");
        if self.strict || backend == CPU {
            return Err(error);
        }
        registry.plan(CPU, request).map(|kernel| (CPU, kernel)).map_err(|fallback| {
            if declined {
                fallback.error.within(format_args!("{error}; falling back"))
            } else {
                fallback.error
            }
        })
    }

    /// Whether [`Self::choose_kernel`] would ask no one before the built-in backend.
    #[inline]
    pub(crate) fn chooses_built_in(&self, op: &dyn Definition, tensors: [&Spec; 2]) -> bool {
        self.registry.as_ref().is_none_or(|registry| {
            let first = |backend| registry.candidates(backend, op, tensors).next();
            let falls_back = || !self.strict && registry.has_backend(self.backend());
            let first = first(self.backend()).or_else(|| first(CPU).filter(|_| falls_back()));
            first.is_some_and(|entry| entry.is_built_in)
        })
    }

    /// Plans and runs in one call, for shapes that keep changing.
    ///
    /// Unless a candidate other than the built-in backend's has to be asked, this allocates nothing but
    /// [scratch memory](Plan::scratch_bytes) that is needed and not lent.
    ///
    /// # Errors
    /// As [`Self::plan`] and [`Plan::run`].
    #[inline]
    pub fn run(
        &self,
        op: &impl Operator,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
    ) -> Result<()> {
        self.run_with(op, inputs, outputs, RunOptions::new())
    }

    /// As [`Self::run`], with options.
    ///
    /// # Errors
    /// As [`Self::plan`] and [`Plan::run_with`].
    #[inline]
    pub fn run_with(
        &self,
        op: &impl Operator,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> Result<()> {
        // SAFETY: the views are borrowed, the outputs exclusively.
        unsafe { self.run_raw(op, View::raw_slice(inputs), Output::raw_slice(outputs), options) }
    }

    /// # Safety
    /// The inputs must be readable, and the outputs writable and not otherwise in use.
    #[inline]
    pub(super) unsafe fn run_raw(
        &self,
        op: &impl Operator,
        inputs: &[RawView],
        outputs: &[RawView],
        options: RunOptions<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.run_once(op, &|| op.erase(), inputs, outputs, options) }
    }

    /// # Safety
    /// As [`Self::run_raw`].
    unsafe fn run_once(
        &self,
        op: &dyn Definition,
        share: &dyn Fn() -> Arc<dyn Definition>,
        inputs: &[RawView],
        outputs: &[RawView],
        options: RunOptions<'_>,
    ) -> Result<()> {
        let within = |error: Error| error.within(op.id());
        if !options.in_place_pairs.is_empty() {
            return Err(within(error!(Argument, "only a graph has several outputs in place")));
        }
        let with_aliased: SmallVec<[RawView; 3]>;
        let all_inputs = match (options.in_place, outputs) {
            (None, _) => inputs,
            (Some(aliased), [output]) if op.has_in_place_form() && aliased <= inputs.len() => {
                with_aliased = inputs[..aliased]
                    .iter()
                    .chain([output])
                    .chain(&inputs[aliased..])
                    .cloned()
                    .collect();
                &with_aliased
            }
            (Some(input), _) => {
                let reason =
                    "expected an operator that runs in place, its other inputs and one output";
                return Err(within(error!(Argument, "in place over input {input}: {reason}")));
            }
        };
        let (input_specs, output_specs) = (Specs::Viewed(all_inputs), Specs::Viewed(outputs));
        op.check(input_specs, output_specs).map_err(within)?;
        let key = op.key(input_specs, output_specs);
        if self.chooses_built_in(op, key) && cpu::has_variant(op, key) {
            let (tier, is_backward) = (self.tier()?, op.id().pass == Pass::Backward);
            // SAFETY: the caller lends the views.
            let call = unsafe {
                options.into_call(is_backward, inputs, outputs, self.executor.as_deref())
            };
            // SAFETY: the specs are checked, and have a variant.
            return unsafe { cpu::run(op, tier, input_specs, None, &mut call.map_err(within)?) }
                .map_err(within);
        }
        let plan = self.plan_copied(share(), input_specs, output_specs)?;
        let (mut scratch, mut options) = (Vec::new(), options);
        if options.scratch.len() < plan.scratch_bytes() {
            scratch = try_zeros(plan.scratch_bytes()).map_err(within)?;
        }
        let lent = core::mem::take(&mut options.scratch);
        let options = options.scratch(if scratch.is_empty() { lent } else { &mut scratch });
        // SAFETY: the caller's contract.
        unsafe { plan.run_raw(inputs, outputs, options) }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("backend", &self.backend())
            .field("strict", &self.strict)
            .field("device", &self.device)
            .field("tier", &self.tier)
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
