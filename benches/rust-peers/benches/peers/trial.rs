//! One peer's turn at one case.

use criterion::BenchmarkId;

use crate::cases::{Case, Result, Workload};
use crate::harness::Group;

pub struct Trial<'a, 'c> {
    group: &'a mut Group<'c>,
    peer: &'a str,
    /// Its output holds oplane's answer.
    workload: &'a Workload,
    pub case: &'a Case,
}

impl<'a, 'c> Trial<'a, 'c> {
    pub fn new(
        group: &'a mut Group<'c>,
        peer: &'a str,
        case: &'a Case,
        workload: &'a Workload,
    ) -> Self {
        Self { group, peer, workload, case }
    }

    /// The shape and the elements of each input.
    pub fn inputs(&self) -> impl Iterator<Item = (&'a [usize], &'a [f32])> + use<'a> {
        let values = self.workload.inputs.iter().map(|input| bytemuck::cast_slice(input.bytes()));
        self.case.shapes.iter().map(Vec::as_slice).zip(values)
    }

    pub fn output_shape(&self) -> Vec<usize> {
        self.workload.outputs[0].spec().shape().to_vec()
    }

    pub fn perm(&self) -> Vec<usize> {
        self.case.perm.iter().map(|&axis| axis as usize).collect()
    }

    pub fn axis(&self) -> usize {
        self.case.axis.unwrap_or_default() as usize
    }

    /// Whether this is pooling, channels first, over whole planes.
    pub fn is_global_pool(&self) -> bool {
        !self.case.channels_last && self.case.shapes[0].get(2..) == Some(&self.case.kernel)
    }

    /// Fails unless `answer` is oplane's, but for rounding.
    pub fn check(&self, answer: &[f32]) -> Result<()> {
        let expected: &[f32] = bytemuck::cast_slice(self.workload.outputs[0].bytes());
        let close = answer.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs());
        if close && answer.len() == expected.len() {
            Ok(())
        } else {
            Err("the answers differ".into())
        }
    }

    pub fn time<R>(&mut self, mut call: impl FnMut() -> R) {
        let id = BenchmarkId::new(&self.case.name, self.peer);
        self.group.bench_function(id, |bencher| bencher.iter(&mut call));
    }

    /// Checks and times a call that writes to memory of the caller's.
    pub fn time_into(&mut self, mut call: impl FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let mut output = vec![0.0; self.workload.outputs[0].spec().len()];
        call(&mut output)?;
        self.check(&output)?;
        self.time(|| call(std::hint::black_box(&mut output)));
        Ok(())
    }
}
